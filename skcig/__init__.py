"""scikit-learn estimators that explain a model's predictions."""

from . import extend, metrics, plot
from ._cig import CIGExplainer
from ._dfax import DFAXExplainer
from ._explain import cross_val_explain, explain
from ._explanation.explanation import Explanation
from ._explanation.interactions import Interactions
from ._ig import IGExplainer
from ._reference import NeutralityWarning
from ._report import Report

__version__ = "0.1.0"

__all__ = [
    "CIGExplainer",
    "DFAXExplainer",
    "Explanation",
    "IGExplainer",
    "Interactions",
    "NeutralityWarning",
    "Report",
    "cross_val_explain",
    "explain",
    "extend",
    "metrics",
    "plot",
]
