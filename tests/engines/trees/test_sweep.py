"""The vector kernel, which these tests force on whatever the processor and the data."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer
from skcig._engines.trees import engine, sweep
from tests import datasets
from tests.engines.trees.test_crossings import (
    REGRESSORS,
    attribute,
    by_instants,
    small_integers,
)
from tests.oracles import staircase


@pytest.fixture
def use(monkeypatch):
    def use(sweeps):
        monkeypatch.setattr(engine, "has_avx512", lambda: sweeps)
        monkeypatch.setattr(engine, "_FEWEST_LANES", 1)
        monkeypatch.setattr(engine, "_MOST_TIES", 2)

    use(True)
    return use


def assert_close(values, expected):
    assert_allclose(values, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


def assert_kernels_agree(use, model, rows, baselines, **settings):
    swept = attribute(model, rows, baselines, **settings)
    use(False)
    walked = attribute(model, rows, baselines, **settings)
    assert_close(swept, walked)
    return swept, walked


@pytest.mark.parametrize("name", REGRESSORS)
def test_ties_and_missing_values_get_their_shapley_values(name, use):
    X, y = small_integers(missing=0.0 if name == "boosting" else 0.12)
    model = REGRESSORS[name]().fit(X, y)
    expected = [by_instants(model.predict, x, X[10:14]) for x in X[:2]]
    assert_close(attribute(model, X[:2], X[10:14]), expected)


def test_each_column_gets_the_credit_of_a_fine_staircase(use):
    X, y = make_friedman1(300, 6, random_state=0)
    model = GradientBoostingRegressor(n_estimators=5, max_depth=5, random_state=0)
    model.fit(X, y)
    weights = np.full(3, 1 / 3)
    expected = staircase(model.predict, X[0], X[1:4], weights, n_steps=5000)
    assert_close(attribute(model, X[:1], X[1:4])[0], expected)


@pytest.mark.parametrize("n_baselines", [1, 63, 64, 130])
def test_any_number_of_rows_and_baselines(n_baselines, use, monkeypatch):
    monkeypatch.setattr(sweep, "_GROUP", 1)
    X, y = make_friedman1(400, 6, random_state=0)
    model = LGBMRegressor(n_estimators=30, min_child_samples=3, verbose=-1).fit(X, y)
    swept, walked = assert_kernels_agree(use, model, X[:150], X[-n_baselines:])
    assert (swept != walked).any()  # or the vector kernel did not run


def test_categories_and_missing_values_of_real_data(use):
    X, y = datasets.credit()
    model = LGBMClassifier(n_estimators=20, verbose=-1).fit(X, y)
    assert_kernels_agree(use, model, X[:100], X[-70:])


def test_several_classes(use):
    X, y = make_classification(300, 8, n_informative=5, n_classes=4, random_state=0)
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)
    assert_kernels_agree(use, model, X[:50], X[-40:], output="margin")


@pytest.mark.parametrize(("unit", "shift"), [(1e-30, 0), (1e32, 0), (1, 1.7e12)])
def test_columns_of_any_size(unit, shift, use):
    X, y = make_friedman1(300, 5, random_state=0)
    X[:, 0] = shift + unit * X[:, 0]
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(X, y)
    assert_kernels_agree(use, model, X[:30], X[-40:])


@pytest.mark.parametrize(("unit", "shift"), [(1e60, 0), (1e-5, 0), (1, 1e6)])
def test_leaves_of_any_size(unit, shift, use):
    X, y = make_friedman1(300, 5, random_state=0)
    model = DecisionTreeRegressor(max_depth=7, random_state=0).fit(X, shift + unit * y)
    assert_kernels_agree(use, model, X[:30], X[-40:])


def test_columns_that_move_together_share_their_ties(use):
    X, y = make_friedman1(300, 5, random_state=0)
    X = np.column_stack([X, 4 * X])
    model = GradientBoostingRegressor(n_estimators=20, max_depth=5, random_state=0)
    assert_kernels_agree(use, model.fit(X, y), X[:30], X[-40:])


def test_a_row_gets_the_same_numbers_alone():
    X, y = make_friedman1(300, 5, random_state=0)
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(X, y)
    explainer = IGExplainer(model, baseline=X[-100:]).fit(X)
    assert_array_equal(explainer.transform(X[70:71]), explainer.transform(X)[70:71])
