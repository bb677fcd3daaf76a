import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sksurv.ensemble import (
    ComponentwiseGradientBoostingSurvivalAnalysis,
    ExtraSurvivalTrees,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
from sksurv.preprocessing import OneHotEncoder
from sksurv.tree import SurvivalTree
from sksurv.util import Surv

from skcig import IGExplainer
from tests.conformance.data import (
    CATEGORIES,
    POSITIVE,
    STRINGS,
    TRAIN,
    TRAIN_STRINGS,
    N,
    X,
)
from tests.conformance.example import Example
from tests.conformance.properties import regressor

OUTCOMES = Surv.from_arrays(np.arange(N) % 4 > 0, 100 * POSITIVE)


@regressor("linear")
def cox():
    return Example(CoxPHSurvivalAnalysis(alpha=0.1).fit(TRAIN, OUTCOMES))


@regressor("trees")
def boosting():
    model = GradientBoostingSurvivalAnalysis(
        loss="ipcwls", n_estimators=8, dropout_rate=0.2, random_state=0
    ).fit(TRAIN, OUTCOMES)
    return Example(model, margin=lambda X: np.log(model.predict(X)))


@regressor("trees")
def forest():
    model = RandomSurvivalForest(4, min_samples_leaf=8, random_state=0)
    return Example(model.fit(TRAIN_STRINGS[X.columns], OUTCOMES), STRINGS[X.columns])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (CoxnetSurvivalAnalysis(), "log hazard ratio"),
        (ComponentwiseGradientBoostingSurvivalAnalysis(), "log hazard ratio"),
        (GradientBoostingSurvivalAnalysis(n_estimators=4), "log hazard ratio"),
        (GradientBoostingSurvivalAnalysis(loss="squared"), "survival time"),
        (IPCRidge(), "survival time"),
        (ExtraSurvivalTrees(3, low_memory=True), "risk score"),
        (SurvivalTree(), "risk score"),
    ],
)
def test_the_other_models_are_exact_and_named(model, name):
    explainer = IGExplainer(model.fit(X.to_numpy(), OUTCOMES)).fit(X)
    assert explainer.engine_ in ("linear", "trees")
    explanation = explainer.explain(X)
    assert explanation.output_name == name
    assert_allclose(explanation.outputs, model.predict(X.to_numpy()))
    assert_allclose(explanation.residuals, 0, atol=1e-9)


@pytest.mark.parametrize("output", ["auto", "margin"])
def test_the_factors_of_cox_are_hazard_ratios(output):
    rows = CATEGORIES.drop(columns="b")
    model = make_pipeline(OneHotEncoder(), CoxPHSurvivalAnalysis()).fit(rows, OUTCOMES)
    explainer = IGExplainer(model, baseline=rows[:1], output=output).fit(rows)
    explanation = explainer.explain(rows[1:2])
    hazards = model.predict_cumulative_hazard_function(rows[:2], return_array=True)
    assert_allclose(explanation.factors().prod(), hazards[1, -1] / hazards[0, -1])
    assert_allclose(explanation.factors()[0, -1], np.exp(model[-1].coef_[-2]))
