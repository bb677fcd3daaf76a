"""Measures of the quality of attributions."""

from ._agreement import agreement
from ._curves import (
    FidelityCurve,
    deletion_curve,
    deletion_score,
    insertion_curve,
    insertion_score,
    make_fidelity_scorer,
)
from ._variance import baseline_variance

__all__ = [
    "FidelityCurve",
    "agreement",
    "baseline_variance",
    "deletion_curve",
    "deletion_score",
    "insertion_curve",
    "insertion_score",
    "make_fidelity_scorer",
]
