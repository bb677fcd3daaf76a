"""The kernel for a booster's probability."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import make_friedman1

from skcig import CIGExplainer, IGExplainer
from skcig._engines.lanes import load, store
from skcig._engines.trees import engine, logistic
from skcig._engines.trees.routing import kernel
from tests.engines.trees.test_crossings import attribute, by_instants, small_integers


def booster(X, y, **settings):
    return LGBMRegressor(objective="cross_entropy", verbose=-1, **settings).fit(X, y)


@pytest.fixture(autouse=True)
def only_this_kernel(monkeypatch):
    monkeypatch.delattr(engine, "sweep_linked")


@pytest.fixture
def by_any_link(monkeypatch):
    """Make a call with the kernel for segments, which knows nothing of the sigmoid."""

    def call(function, *args):
        with monkeypatch.context() as patch:
            patch.setattr(engine, "has_lanes", lambda: False)
            return function(*args)

    return call


def test_each_instant_is_shared_and_then_carried_through_the_sigmoid():
    X, y = small_integers(missing=0.1)
    model = booster(X, y > 2, n_estimators=10)

    def margin(points):
        return model.predict(points, raw_score=True)

    expected = [by_instants(margin, x, X[3:7], link=expit) for x in X[:3]]
    assert_allclose(attribute(model, X[:3], X[3:7]), expected, atol=1e-8)


@pytest.mark.parametrize(("n_trees", "n_baselines"), [(1, 1), (10, 130), (150, 33)])
def test_any_number_of_crossings_and_baselines(n_trees, n_baselines, by_any_link):
    X, y = make_friedman1(600, 20, random_state=0)
    model = booster(X, expit(y / 5 - 3), n_estimators=n_trees, min_child_samples=2)
    splits = model.booster_.trees_to_dataframe()[["split_feature", "threshold"]]
    assert (len(splits.drop_duplicates()) > 2**11) == (n_trees == 150)  # the long keys
    case = model, X[:3], X[-n_baselines:]
    assert_allclose(attribute(*case), by_any_link(attribute, *case), atol=1e-11)


def test_paths_can_be_kept_apart_and_a_feature_held(by_any_link):
    X, y = small_integers(missing=0.1)
    model = booster(X, y > 2, n_estimators=5)

    def interactions():
        # The baselines are chosen by the attributions of single paths.
        explainer = CIGExplainer(model, n_baselines=8).fit(X[:150])
        return explainer.explain_interactions(X[:2]).values

    assert_allclose(interactions(), by_any_link(interactions), atol=1e-9)


def test_a_row_gets_the_same_numbers_alone():
    X, y = small_integers(missing=0.1)
    explainer = IGExplainer(booster(X, y > 2, n_estimators=5), baseline=X[-70:]).fit(X)
    assert_array_equal(explainer.transform(X[9:10]), explainer.transform(X[:20])[9:10])


def test_the_sigmoid_is_exact_to_rounding():
    sigmoid = logistic._sigmoid

    @kernel
    def in_place(margins):
        for k in range(0, len(margins), 32):
            store(margins, (k,), sigmoid(load(margins, (k,))))

    margins = np.r_[np.linspace(-70, 70, 3198), -1e300, 1e300]
    expected, is_usual = expit(margins), np.abs(margins) < 32
    in_place(margins)
    assert_allclose(margins, expected, rtol=0, atol=1e-14)
    assert_allclose(margins[is_usual], expected[is_usual], rtol=1e-13)
