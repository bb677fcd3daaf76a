"""A feature's bandwidth: a quantile of its non-zero pairwise distances.

Unlike a rule built on the standard deviation, it ignores outliers, and it stays
positive however many of the values are equal.
"""

import numpy as np

from .._jit import jit
from .._types import Array
from .points import Column

_TOLERANCE = 1e-3
_LARGEST = np.finfo(np.float64).max
# Just off a half, so that on evenly spaced values a trial never equals a distance,
# where rounding, and hence the feature's units, would decide the comparison.
_SPLIT = 0.4987


def pairwise_quantile(column: Column, quantile: float) -> float:
    """The ``inverted_cdf`` quantile, to 0.1%; 0 if no two values differ.

    A pair weighs the product of its weights. The pairs are counted, never listed.
    """
    order = np.argsort(column.values)
    values = column.values[order]
    values = values[: np.searchsorted(values, np.nan)]
    if len(values) == 0 or values[0] == values[-1]:
        return 0.0
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    weights = np.add.reduceat(column.weights[order[: len(values)]], starts)
    return float(_bisect(values[starts], weights, np.cumsum(weights), quantile))


@jit()
def _bisect(values: Array, weights: Array, cumulative: Array, quantile: float) -> float:
    # Invariant: the quantile lies in [low, high], and high is a pair's distance.
    total, high, _ = _count_pairs(values, weights, cumulative, np.inf)
    low, high = 0.0, min(high, _LARGEST)  # the range of finite values can overflow
    while high - low > _TOLERANCE * high:
        trial = low + _SPLIT * (high - low)
        within, below, above = _count_pairs(values, weights, cumulative, trial)
        if within >= quantile * total * (1 - 1e-12):
            high = below
        else:
            low = above
    return high


@jit()
def _count_pairs(
    values: Array, weights: Array, cumulative: Array, reach: float
) -> tuple[float, float, float]:
    """The weight of the pairs within ``reach``, and the distances on either side."""
    within, below, above = 0.0, 0.0, np.inf
    n, last = len(values), 0
    for i in range(n):
        while last + 1 < n and values[last + 1] - values[i] <= reach:
            last += 1
        within += weights[i] * (cumulative[last] - cumulative[i])
        below = max(below, values[last] - values[i])
        if last + 1 < n:
            above = min(above, values[last + 1] - values[i])
    return within, below, above
