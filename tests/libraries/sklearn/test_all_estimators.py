"""Every model in scikit-learn is explained completely, or refused with a reason."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.base import is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import (
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks import model_table
from skcig import CIGExplainer, IGExplainer
from tests import datasets, oracles

REFUSED = {
    "OutputCodeClassifier": "DFAXExplainer",
}
# Neighbours and votes jump across oblique boundaries, where the error is 10% or more.
JUMPS = ("KNeighbors", "RadiusNeighbors", "OneVsOne", "SVC", "NuSVC")
may_be_rough = pytest.mark.filterwarnings("ignore:The attributions are approximate")
CASES = [
    pytest.param(case, marks=[may_be_rough] if case.name.startswith(JUMPS) else [])
    for case in model_table.cases()
]


def own_output(model, X, targets, name):
    """What should be explained, from the model's public methods alone.

    Where a probability is 0 or 1 it has no logit, and the result is NaN.
    """
    rows = np.arange(len(X))
    if is_regressor(model):
        return model.predict(X).reshape(len(X), -1)[:, -1]
    if np.ndim(model.predict(X)) == 2:
        p = model.predict_proba(X)
        p = p[1][:, 1] if isinstance(p, list) else p[:, 1]
        return p if name == "probability" else logit(p)
    column = np.searchsorted(model.classes_, targets)
    if name == "probability":
        return model.predict_proba(X)[rows, column]
    if hasattr(model, "predict_proba"):
        p = model.predict_proba(X)
        scores = np.log(np.where(p.min(axis=1, keepdims=True) > 1 / 100, p, np.nan))
    else:
        scores = model.decision_function(X)
        scores = scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])
    if len(model.classes_) == 2:
        return scores[rows, column] - scores[rows, 1 - column]
    return scores[rows, column] - scores.mean(axis=1)


def assert_explains(explanation, model, X):
    total = explanation.base_values + explanation.values.sum(axis=1)
    outputs = own_output(model, X, explanation.targets, explanation.output_name)
    expected = np.where(np.isnan(outputs), explanation.outputs, outputs)
    assert_allclose(total, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_explained_completely_or_refused(case):
    model = case.fit()
    if case.name in REFUSED:
        with pytest.raises(ValueError, match=REFUSED[case.name]):
            model_table.explain(case, model)
        return
    explainer, explanation = model_table.explain(case, model)
    assert_explains(explanation, model, case.data()[0][:3])
    assert case.name.startswith("Dummy") or np.abs(explanation.values).max() > 1e-3
    if case.name == "ClassifierChain":
        return  # the black box cannot settle across a label's oblique boundary
    if "trees" in set(explainer.stages_["engine"]):
        assert model_table.disagreement(case, model, n_steps=2000) < 0.02
    elif explainer.engine_ != "blackbox":
        assert model_table.disagreement(case, model, n_steps=200) < 1e-3


def encoded(model):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    is_category = make_column_selector(dtype_include="category")
    columns = make_column_transformer((levels, is_category), remainder=numbers)
    return make_pipeline(columns, model)


def members(wrap):
    forest = RandomForestClassifier(10, min_samples_leaf=10, random_state=0)
    return [("forest", wrap(forest)), ("linear", wrap(LogisticRegression()))]


WRAPPERS = {
    "sigmoid": lambda wrap: CalibratedClassifierCV(wrap(LinearSVC()), cv=2),
    "isotonic": lambda wrap: CalibratedClassifierCV(
        wrap(LogisticRegression()), method="isotonic", cv=2
    ),
    "stacking": lambda wrap: StackingClassifier(members(wrap), cv=2),
    "voting": lambda wrap: VotingClassifier(members(wrap), voting="soft"),
    "neighbours": lambda wrap: wrap(KNeighborsClassifier(15)),
}


@pytest.mark.parametrize("pipeline", ["inside", "outside"])
@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_on_raw_data_is_explained_by_its_own_output(wrapper, pipeline):
    X, y = datasets.credit()
    X, y = X[:400], y[:400]
    model = wrapper(encoded) if pipeline == "inside" else encoded(wrapper(lambda m: m))
    is_rough = wrapper is WRAPPERS["neighbours"]
    settings = {"n_baselines": 16, "n_steps": 2 if is_rough else None}
    explainer = CIGExplainer(model.fit(X, y), **settings).fit(X)
    rows = X.iloc[[0, 1, np.flatnonzero(X["Income"].isna())[0]]]
    with pytest.warns(UserWarning, match="approximate") if is_rough else nullcontext():
        explanation = explainer.explain(rows)
    assert explainer.engine_ == ("blackbox" if is_rough else "composed")
    assert list(explanation.feature_names) == list(X.columns)
    assert_explains(explanation, model, rows)


@pytest.mark.parametrize("name", ["sigmoid", "voting"])
def test_a_wrapper_credits_the_right_raw_columns(name):
    X, y = datasets.credit()
    X, y = X[:400], y[:400]
    model = WRAPPERS[name](encoded).fit(X, y)
    categories = X.select_dtypes("category").columns
    codes = X.assign(**{c: X[c].cat.codes for c in categories}).to_numpy(float)

    def probability(Z):
        frame = dict(zip(X.columns, Z.T))
        for c in categories:
            frame[c] = pd.Categorical.from_codes(frame[c].astype(int), dtype=X[c].dtype)
        return model.predict_proba(pd.DataFrame(frame))[:, 1]

    row, discrete = np.flatnonzero(X["Income"].isna())[0], X.columns.isin(categories)
    # Each member's path is straight after its imputer.
    end = np.where(np.isnan(codes[row]), np.nanmean(codes, axis=0), codes[row])
    expected = oracles.staircase(
        probability, end, codes[:2], [0.5] * 2, n_orders=8, discrete=discrete
    )
    explainer = IGExplainer(model, baseline=X[:2], output="probability").fit(X)
    values = explainer.transform(X.iloc[[row]])[0]
    assert np.linalg.norm(values - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_support_vector_machine_with_ten_classes(calibrated):
    X, y = load_digits(return_X_y=True)
    X, y = X[:200, 24:40], y[:200]
    model = CalibratedClassifierCV(SVC(), ensemble=False) if calibrated else SVC()
    explainer = IGExplainer(model.fit(X, y), baseline=X[2:6]).fit(X)
    with pytest.warns(UserWarning, match="approximate"):  # its scores count votes
        explanation = explainer.explain(X[:2])
    assert_explains(explanation, model, X[:2])
    assert_allclose(explanation.values[:, np.ptp(X[:6], axis=0) == 0], 0, atol=0)


def test_hard_voting_is_refused():
    X, y = model_table.Case("VotingClassifier", "binary").data()
    model = VotingClassifier(members(lambda m: m)).fit(X, y)
    with pytest.raises(ValueError, match="DFAXExplainer"):
        CIGExplainer(model).fit(X)


def test_category_codes_are_not_interpolated():
    case = model_table.Case("CategoricalNB", "binary")
    model, (X, _) = case.fit(), case.data()
    values = IGExplainer(model, baseline=X[:4]).fit(X).transform(X[4:5])
    expected = oracles.shapley(
        lambda Z: logit(model.predict_proba(Z)[:, 1]), X[4], X[:4], np.full(4, 0.25)
    )
    assert_allclose(values[0], expected, atol=1e-12)
