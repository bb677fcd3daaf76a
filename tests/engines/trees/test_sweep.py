"""The kernel for fans, against the one for segments, which times every crossing."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer
from skcig._engines.trees import engine, linked, sweep
from tests import datasets
from tests.engines.trees.test_crossings import attribute, small_integers
from tests.oracles import staircase


def assert_close(values, expected):
    """Each row is held to its own size."""
    size = np.abs(expected).max(axis=-1, keepdims=True)
    assert (np.abs(values - expected) <= 1e-10 * size).all()


@pytest.fixture
def assert_kernels_agree(monkeypatch):
    def check(model, rows, baselines, **settings):
        swept = attribute(model, rows, baselines, **settings)
        with monkeypatch.context() as patch:
            patch.setattr(engine, "has_lanes", lambda: False)
            patch.delattr(engine, "sweep")
            patch.delattr(engine, "sweep_linked")
            patch.delattr(engine, "sweep_logistic")
            expected = attribute(model, rows, baselines, **settings)
        assert_close(swept, expected)

    return check


def test_each_column_gets_the_credit_of_a_fine_staircase():
    X, y = make_friedman1(300, 6, random_state=0)
    model = GradientBoostingRegressor(n_estimators=5, max_depth=5, random_state=0)
    model.fit(X, y)
    weights = np.full(3, 1 / 3)
    expected = staircase(model.predict, X[0], X[1:4], weights, n_steps=5000)
    assert_close(attribute(model, X[:1], X[1:4])[0], expected)


@pytest.mark.parametrize("n_baselines", [1, 63, 64, 130, 300])
def test_any_number_of_baselines(n_baselines, assert_kernels_agree):
    X, y = make_friedman1(400, 6, random_state=0)
    model = LGBMRegressor(n_estimators=10, min_child_samples=3, verbose=-1).fit(X, y)
    assert_kernels_agree(model, X[:70], X[-n_baselines:])


@pytest.mark.parametrize("output", ["margin", "probability"])
def test_more_trees_than_one_group(output, assert_kernels_agree):
    X, y = make_friedman1(400, 6, random_state=0)
    model = LGBMClassifier(n_estimators=350, min_child_samples=1, verbose=-1)
    model.set_params(learning_rate=0.01).fit(X, y > 14)
    n_leaves = [tree["num_leaves"] for tree in model.booster_.dump_model()["tree_info"]]
    assert 2 * sum(n_leaves) - len(n_leaves) > sweep.GROUP + 100
    assert_kernels_agree(model, X[:5], X[-8:], output=output)


@pytest.mark.parametrize("most_shared", [0, 1000])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["booster", "forest"])
def test_ties_under_a_link(
    name, n_classes, most_shared, assert_kernels_agree, monkeypatch
):
    monkeypatch.setattr(engine, "_MOST_SHARED", most_shared)
    monkeypatch.setattr(linked, "CHUNK", 1000)  # less than a row, so the lanes vary
    X, y = small_integers(missing=0.1)
    model, output = {
        "booster": (LGBMClassifier(n_estimators=4, verbose=-1), "probability"),
        "forest": (RandomForestClassifier(3, random_state=0), "auto"),
    }[name]
    model.fit(X, np.digitize(y, [-2, 2][: n_classes - 1]))
    assert_kernels_agree(model, X[:4], X[-80:], output=output)


def test_categories_and_missing_values_of_real_data(assert_kernels_agree):
    X, y = datasets.credit()
    model = LGBMClassifier(n_estimators=20, verbose=-1).fit(X, y)
    assert_kernels_agree(model, X[:100], X[-70:])


def test_several_classes(assert_kernels_agree):
    X, y = make_classification(300, 8, n_informative=5, n_classes=4, random_state=0)
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)
    assert_kernels_agree(model, X[:50], X[-40:], output="margin")


@pytest.mark.parametrize(("unit", "shift"), [(1e-30, 0), (1e32, 0), (1, 1.7e12)])
def test_columns_of_any_size(unit, shift, assert_kernels_agree):
    X, y = make_friedman1(300, 5, random_state=0)
    X[:, 0] = shift + unit * X[:, 0]
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(X, y)
    assert_kernels_agree(model, X[:30], X[-40:])


@pytest.mark.parametrize(("unit", "shift"), [(1e60, 0), (1e-5, 0), (1, 1e6)])
def test_leaves_of_any_size(unit, shift, assert_kernels_agree):
    X, y = make_friedman1(300, 5, random_state=0)
    model = DecisionTreeRegressor(max_depth=7, random_state=0).fit(X, shift + unit * y)
    assert_kernels_agree(model, X[:30], X[-40:])


@pytest.mark.parametrize("size", [1e9, 1e30])
def test_a_huge_leaf_does_not_spoil_the_rows_that_never_meet_it(size):
    X, y = make_friedman1(300, 5, random_state=0)
    X[0] = 5
    model = DecisionTreeRegressor(max_depth=7, random_state=0)
    model.fit(X, np.where(X[:, 0] == 5, 1000, y))
    expected = attribute(model, X[1:30], X[-64:])
    values = model.tree_.value
    values[values == 1000] = size
    assert model.predict(X[:1]) == size
    assert_close(attribute(model, X[1:30], X[-64:]), expected)


def test_crossings_that_nearly_tie_keep_their_order(assert_kernels_agree):
    X, y = small_integers()
    model = GradientBoostingRegressor(n_estimators=10, max_depth=5, random_state=0)
    rng = np.random.default_rng(0)
    noise = rng.normal(size=X.shape) * 10 ** rng.uniform(-6, -3, (len(X), 1))
    assert_kernels_agree(model.fit(X, y), (X + noise)[:40], (X + noise)[-64:])


def test_columns_that_move_together_share_their_ties(assert_kernels_agree):
    X, y = make_friedman1(300, 5, random_state=0)
    X = np.column_stack([X, 4 * X])
    model = GradientBoostingRegressor(n_estimators=20, max_depth=5, random_state=0)
    assert_kernels_agree(model.fit(X, y), X[:30], X[-40:])


def test_a_row_gets_the_same_numbers_alone():
    X, y = make_friedman1(300, 5, random_state=0)
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(X, y)
    explainer = IGExplainer(model, baseline=X[-100:]).fit(X)
    assert_array_equal(explainer.transform(X[70:71]), explainer.transform(X)[70:71])
