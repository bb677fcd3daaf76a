"""scikit-survival's models, whose ``predict`` is a risk or a time."""

from dataclasses import replace
from typing import Any

import numpy as np
from sksurv.ensemble import (
    ComponentwiseGradientBoostingSurvivalAnalysis,
    ExtraSurvivalTrees,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
from sksurv.tree import SurvivalTree

from .._engines.trees.arrays import Tree
from .._model.pieces import Description, Linear, Trees
from .._model.predictor import Predictor
from .._types import Array
from .sklearn.library import ScikitLearn
from .sklearn.trees import read_tree

_COX = CoxPHSurvivalAnalysis | CoxnetSurvivalAnalysis


class Survival(ScikitLearn):
    def n_features(self) -> int | None:
        return getattr(self.model, "n_features_in_", None)

    def predictor(self, X: Any) -> Predictor:
        model, loss = self.model, getattr(self.model, "loss", None)
        if isinstance(model, _COX) or loss == "coxph":
            return Predictor(value=model.predict, noun="log hazard ratio")
        is_regression = isinstance(model, IPCRidge) or loss in ("squared", "ipcwls")
        if is_regression or getattr(model, "rank_ratio", 1) < 1:
            times = Predictor(value=model.predict, noun="survival time")
            return replace(times, margin=lambda X: np.log(model.predict(X)))
        return Predictor(value=model.predict, noun="risk score")

    def read(self, X: Any, engine: str) -> Description | None:
        model = self.model
        match model:
            case CoxPHSurvivalAnalysis() | IPCRidge():
                return Linear(model.coef_)
            case CoxnetSurvivalAnalysis():  # it predicts with the last of its penalties
                return Linear(model.coef_[:, -1])
            case ComponentwiseGradientBoostingSurvivalAnalysis():
                return Linear(model.coef_[1:])
            case GradientBoostingSurvivalAnalysis():
                trees = [read_tree(member) for member in model.estimators_[:, 0]]
                # Dropout gives each tree a weight, which no public attribute holds.
                weights = getattr(model, "_scale", np.ones(len(trees)))
                return _weighted(trees, model.learning_rate * weights)
            case RandomSurvivalForest() | ExtraSurvivalTrees() | SurvivalTree():
                trees = list(map(_risks, getattr(model, "estimators_", [model])))
                return _weighted(trees, np.full(len(trees), 1 / len(trees)))
        return None


def _risks(member: SurvivalTree) -> Tree:
    """A leaf's risk is its cumulative hazard, summed over the times of events."""
    hazards = member.tree_.value[:, :, 0]
    risks = hazards if member.low_memory else hazards @ member.is_event_time_
    return replace(read_tree(member), values=risks)


def _weighted(trees: list[Tree], weights: Array) -> Trees:
    scaled = [replace(t, values=w * t.values) for t, w in zip(trees, weights)]
    return Trees(scaled, dtype=np.float32)
