"""The weighted median of AdaBoost's members, at many points along a path."""

import numpy as np

from ..._jit import jit
from ..._types import Array

_FAR = np.finfo(np.float64).max


def weighted_median(weights: Array, values: Array) -> Array:
    """Of each row: the least value with half of the weight at or below it."""
    medians = np.empty((len(values), 1))
    _fill(*(np.require(a, float, ["C", "W"]) for a in (weights, values)), medians)
    return medians


@jit(fastmath=True)
def _fill(weights: Array, values: Array, medians: Array) -> None:
    """Each search starts at the row before's median, which is seldom far off.

    To sort every row would take most of an explanation's time.
    """
    half, median = weights.sum() / 2, 0.0
    for i in range(len(values)):
        row = values[i]
        for _ in range(len(row) + 1):
            below = up_to = 0.0
            for k in range(len(row)):
                below += weights[k] if row[k] < median else 0.0
                up_to += weights[k] if row[k] <= median else 0.0
            if below < half <= up_to:
                break
            # On to the nearest value, on the side that has more of the weight.
            side, nearest = (-1.0 if below >= half else 1.0), _FAR
            for k in range(len(row)):
                value = side * row[k] if side * row[k] > side * median else _FAR
                nearest = value if value < nearest else nearest
            median = side * nearest
        medians[i, 0] = median
