import pickle
from itertools import combinations
from math import comb

import numpy as np
import pytest
import shap
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from xgboost import XGBRegressor

from skcig import CIGExplainer, IGExplainer
from tests.attribution import cases
from tests.attribution.cases import BASELINES, X
from tests.datasets import credit
from tests.oracles import assert_near, staircase

OFF = ~np.eye(4, dtype=bool)


def effects_by_staircases(f, x):
    """The definition: hold one feature at either end, and integrate the others."""
    effects = np.zeros((4, 4))
    for j, held in enumerate(np.eye(4, dtype=bool)):
        for b in BASELINES:
            for sign, value in (1, x), (-1, b):
                start, end = np.where(held, value, b), np.where(held, value, x)
                effects[j] += sign * staircase(
                    f, end, start[None], np.ones(1), n_steps=1001
                )
    return effects / len(BASELINES)


def by_staircases(f, x):
    effects = effects_by_staircases(f, x)
    return (effects + effects.T) / 4


def shapley_interactions(f, x, b):
    """Off the diagonal, by enumerating the coalitions of the other features."""
    d = len(x)
    values = np.zeros((d, d))
    for i, j in combinations(range(d), 2):
        others = set(range(d)) - {i, j}
        for size in range(d - 1):
            for c in combinations(others, size):
                coalitions = (*c, i, j), (*c, i), (*c, j), c
                points = np.array(
                    [np.where(np.isin(range(d), s), x, b) for s in coalitions]
                )
                values[i, j] += (
                    f(points) @ [1, -1, -1, 1] / (2 * (d - 1) * comb(d - 2, size))
                )
    return values + values.T


def assert_follows_the_definition(explainer, f, **target):
    values = explainer.explain_interactions(X[:2], **target).values
    explanation = explainer.explain(X[:2], **target)
    assert_allclose(values.sum(axis=2), explanation.values, atol=1e-12)
    assert_array_equal(values, values.transpose(0, 2, 1))
    expected = np.array([by_staircases(f, x) for x in X[:2]])
    if np.abs(expected[:, OFF]).max() < 1e-9:
        assert_allclose(values[:, OFF], 0, atol=1e-9)
    else:
        assert_near(values[:, OFF], expected[:, OFF], 0.03)


@pytest.mark.parametrize("name", cases.REGRESSORS)
def test_every_engine_follows_the_definition(name):
    model, predict = cases.regressor(name)
    assert_follows_the_definition(
        IGExplainer(model, baseline=BASELINES).fit(X), predict
    )


@pytest.mark.parametrize("name", cases.CLASSIFIERS)
def test_so_does_every_link(name):
    model = cases.classifier(name, 3)
    explainer = IGExplainer(model, baseline=BASELINES, output="probability").fit(X)
    assert_follows_the_definition(
        explainer, lambda X: model.predict_proba(X)[:, 2], target=2
    )


def test_a_product_in_closed_form():
    def f(X):
        return X[:, 0] * X[:, 1] + X[:, 2] ** 2

    row = IGExplainer(f, baseline="zeros").fit(X).explain_interactions([2.0, 3, 5, 7])
    expected = [[0, 3, 0, 0], [3, 0, 0, 0], [0, 0, 25, 0], [0, 0, 0, 0]]
    assert_allclose(row.values, expected, atol=1e-9)


@pytest.mark.parametrize("engine", ["trees", "blackbox"])
def test_discrete_features_get_shapley_interaction_values(engine):
    Z = np.random.default_rng(0).integers(0, 3, (400, 5)).astype(float)
    y = Z[:, :3].prod(axis=1) + Z[:, 3] * (Z[:, 4] > 0)
    model = LGBMRegressor(n_estimators=10, min_child_samples=3, verbose=-1).fit(Z, y)
    settings = {"baseline": Z[-4:], "categorical_features": range(5), "engine": engine}
    values = IGExplainer(model, **settings).fit(Z).explain_interactions(Z[:2]).values
    for x, own in zip(Z, values):
        expected = np.mean(
            [shapley_interactions(model.predict, x, b) for b in Z[-4:]], 0
        )
        assert_allclose(own - np.diag(own.diagonal()), expected, atol=1e-9)


def test_many_baselines_give_the_mean_of_few():
    Z, y = make_friedman1(400, 6, random_state=0)
    Z = Z.round(2)  # so that some baselines lie on a threshold
    model = XGBRegressor(n_estimators=10, max_depth=4, n_jobs=1).fit(Z, y)

    def values(baselines):
        return (
            IGExplainer(model, baseline=baselines)
            .fit(Z)
            .explain_interactions(Z[:20])
            .values
        )

    parts = [values(part) for part in np.split(Z[-64:], 4)]
    assert_allclose(values(Z[-64:]), np.mean(parts, axis=0), atol=1e-5)


def test_they_resemble_shaps_on_boosted_trees():
    Z, y = make_friedman1(1000, 6, random_state=0)
    model = XGBRegressor(n_estimators=40, max_depth=4, n_jobs=1).fit(Z, y)
    ours = IGExplainer(model, baseline=Z[-200:]).fit(Z).explain_interactions(Z[:50])
    theirs = shap.TreeExplainer(model).shap_interaction_values(Z[:50])
    off = ~np.eye(6, dtype=bool)
    assert np.corrcoef(ours.values[:, off].ravel(), theirs[:, off].ravel())[0, 1] > 0.85


def test_features_keeps_the_named_pairs_of_raw_columns():
    frame, y = credit()
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(frame, y)
    explainer = CIGExplainer(model, context="Records", n_baselines=8, n_jobs=2).fit(
        frame
    )
    every = explainer.explain_interactions(frame[25:35])
    some = pickle.loads(
        pickle.dumps(explainer.explain_interactions(frame[25:35], "Job"))
    )
    is_job, off = frame.columns == "Job", ~np.eye(frame.shape[1], dtype=bool)
    named = is_job | is_job[:, None]
    pairs = [each.values[:, named & off].ravel() for each in (some, every)]
    assert np.corrcoef(pairs)[0, 1] > 0.95  # they hold one feature, or both in turn
    assert_array_equal(some.values[:, off & ~named], 0)
    assert np.abs(every.values[:, off & ~named]).max() > 0
    assert_allclose(
        some.values.sum(axis=2), explainer.transform(frame[25:35]), atol=1e-12
    )
    with pytest.raises(ValueError, match=r"features names \['Jobs'\]"):
        explainer.explain_interactions(frame[:1], ["Jobs"])


def test_a_named_feature_is_held_at_either_end():
    explainer = IGExplainer(cases.function, baseline=BASELINES).fit(X)
    line = explainer.explain_interactions(X[0], [2]).values[2]
    expected = effects_by_staircases(cases.function, X[0])[2] / 2
    assert_allclose(line[OFF[2]], expected[OFF[2]], atol=1e-3)


def test_a_row_of_the_black_box_gets_the_same_alone():
    explainer = IGExplainer(cases.function, baseline=BASELINES).fit(X)
    alone, among = (
        explainer.explain_interactions(rows).values for rows in (X[2], X[:3])
    )
    assert_allclose(alone, among[2], atol=1e-12)
    assert explainer.explain_interactions(X[:0]).shape == (0, 4, 4)


def test_a_result_too_large_to_hold_is_refused():
    wide = np.random.default_rng(0).random((20, 5000))
    explainer = IGExplainer(Ridge()).fit(wide, wide[:, 0])
    with pytest.raises(ValueError, match=r"at most 10 rows.*features="):
        explainer.explain_interactions(wide)
