"""What is inferred about a model may pick a faster route, but never the answer."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from tests import awkward

rng = np.random.default_rng(0)


def returning(step, X, column, gain=1.0):
    """A Pipeline whose prediction is one column that the step makes, times a gain."""
    made = np.asarray(step(X), dtype=float)
    return make_pipeline(FunctionTransformer(step), LinearRegression()).fit(
        X, gain * made[:, column]
    )


def between(model, X, start, end):
    explainer = IGExplainer(model, baseline=[start]).fit(X)
    explanation = explainer.explain(end)
    assert_allclose(explanation.residuals, 0, atol=1e-9)
    assert_allclose(deepcopy(explainer).explain(end).values, explanation.values)
    return explanation.values


@pytest.mark.parametrize("n_missing", [0, 1, 500])
@pytest.mark.parametrize("inside", [False, True], ids=["alone", "in a branch"])
def test_a_fill_from_another_column_credits_that_column(n_missing, inside):
    X = pd.DataFrame(rng.uniform(10, 90, (2000, 2)), columns=["declared", "estimated"])
    X.iloc[1001 : 1001 + n_missing, 0] = np.nan
    model = returning(
        lambda X: X["declared"].fillna(X["estimated"]).to_frame(), X, 0, 2
    )
    if inside:
        model.steps[0] = "columns", make_column_transformer((model[0], list(X))).fit(X)
        model[-1].fit(model[0].transform(X), 2 * X["declared"].fillna(X["estimated"]))
    assert_allclose(between(model, X, [np.nan, 50], [np.nan, 80]), [0, 60], atol=1e-9)
    assert_allclose(between(model, X, [20, 50], [30, 80]), [20, 0], atol=1e-9)


def halved_in_2020(X):
    return X.assign(amount=X["amount"].where(X["year"] != 2020, X["amount"] / 2))


@pytest.mark.parametrize("n_rare", [0, 1, 200])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_a_rare_branch_is_credited_to_its_condition(n_rare, order):
    years = np.r_[
        np.sort(rng.integers(2010, 2020, 1997 - n_rare)), [2020] * n_rare, [2021] * 3
    ]
    X = pd.DataFrame({"year": years, "amount": rng.uniform(50, 150, 2000)})
    X = X if order == "sorted" else X.sample(frac=1, random_state=0)
    model = returning(halved_in_2020, X, 1)
    assert_allclose(between(model, X, [2019, 100], [2020, 100]), [-50, 0], atol=1e-9)


def test_the_order_of_the_training_rows_changes_nothing():
    def step(X):
        return np.log(halved_in_2020(X))

    X = pd.DataFrame(
        {"year": 2010 + np.arange(3000) % 9, "amount": rng.uniform(50, 150, 3000)}
    )
    X.loc[1, "year"] = 2020
    model = make_pipeline(FunctionTransformer(step), DecisionTreeRegressor(max_depth=4))
    model.fit(X, X["year"] * X["amount"] % 7)
    first, second = (
        CIGExplainer(model, n_baselines=8).fit(data)
        for data in (X, X[1:].combine_first(X)[::-1])
    )
    third = CIGExplainer(model, n_baselines=8).fit(pd.concat([X[1:], X[:1]]))
    assert_allclose(second.transform(X[:5]), first.transform(X[:5]), atol=1e-9)
    assert_allclose(third.transform(X[:5]), first.transform(X[:5]), atol=1e-9)


@pytest.mark.parametrize("explainer", [IGExplainer, DFAXExplainer])
@pytest.mark.parametrize("step", [lambda X: X.rank(pct=True), lambda X: X - X.mean()])
def test_a_step_that_depends_on_the_batch_is_refused(step, explainer):
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    steps = make_column_transformer(
        (FunctionTransformer(step), ["a"]), remainder="passthrough"
    )
    with pytest.raises(ValueError, match="depends on the other rows of the batch"):
        explainer(make_pipeline(steps, LogisticRegression()).fit(X, X["a"] > 0)).fit(X)


def test_a_step_that_drops_incomplete_rows():
    X = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    model = returning(lambda X: X.dropna(), X, 1, 3)
    assert_allclose(between(model, X, [0, 0], [1, 2]), [0, 6], atol=1e-9)
    with pytest.raises(ValueError, match="Remove the rows that it drops"):
        IGExplainer(model).fit(X).explain(X.mask(X > 1))


class Swapping(StandardScaler):
    def transform(self, X):
        return super().transform(X)[:, ::-1]


class Adding(SelectKBest):
    def transform(self, X):
        return super().transform(X) + X[:, 2:]


def patched():
    scaler = StandardScaler().fit(X3)
    scaler.transform = lambda X: X[:, ::-1] * X
    return scaler


X3 = rng.uniform(1, 2, size=(200, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Swapping().fit(X3),
        lambda: Adding(f_regression, k=1).fit(X3, X3[:, 0] + X3[:, 1] / 9),
        patched,
    ],
)
def test_a_subclass_or_a_patch_of_a_step_is_not_taken_for_its_parent(make):
    step = make()
    model = make_pipeline(step, Ridge().fit(step.transform(X3), X3 @ [1, 2, 3]))
    values = IGExplainer(model, baseline=X3[:1]).fit(X3).transform(X3[1:2])[0]
    assert_allclose(
        values, awkward.staircase(model.predict, X3[1], X3[:1], [1]), atol=1e-8
    )


class Capped(DecisionTreeRegressor):
    def predict(self, X):
        return super().predict(X) * np.where(X[:, 2] > 5, 0.5, 1)


def test_a_subclass_that_differs_only_at_the_baseline():
    model = Capped(max_depth=2).fit(X3, X3[:, 0])
    with pytest.warns(UserWarning, match="The black box is used"):
        values = between(model, X3, [1.9, 1, 9], [1.9, 1, 1])
    assert_allclose(
        values, [0, 0, model.predict(np.array([[1.9, 1, 1]]))[0] / 2], atol=1e-9
    )


@pytest.mark.parametrize("seed", range(12))
def test_awkward_pipelines_credit_each_column_as_their_own_predict_does(seed):
    case = awkward.make_case(seed)
    assert awkward.error_of(case) < awkward.TOLERANCE, case.name
