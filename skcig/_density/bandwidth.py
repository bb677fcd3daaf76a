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
# Many distinct values are first merged into this many groups, whose quantile is nearly
# the same. Its multiples are then tried in turn: the first two mostly end the search.
_N_GROUPS = 2**12
_NEAR = 1 + np.array([4.137e-4, -4.713e-4, 5.171e-3, -5.317e-3])


def pairwise_quantile(column: Column, quantile: float) -> float:
    """The ``inverted_cdf`` quantile, to 0.1%; 0 if no two values differ.

    A pair weighs the product of its weights. The pairs are counted, never listed.
    """
    values, weights = _distinct(column)
    if len(values) < 2:
        return 0.0
    guesses = np.empty(0)
    total = _weight_of_pairs(weights)
    if len(values) > 4 * _N_GROUPS:
        bounds = np.arange(_N_GROUPS + 1) * len(values) // _N_GROUPS
        middles = values[(bounds[:-1] + bounds[1:]) // 2]
        sums = np.add.reduceat(weights, bounds[:-1])
        # The pairs inside a group are lost, and taken to be among the closest.
        goal = quantile * total - (total - _weight_of_pairs(sums))
        guesses = _NEAR * _bisect(middles, sums, goal, guesses, _TOLERANCE / 10)
    return float(_bisect(values, weights, quantile * total, guesses, _TOLERANCE))


def _distinct(column: Column) -> tuple[Array, Array]:
    """The values in order, without NaN, and the weight of each."""
    weights = column.weights
    if (weights == weights[:1]).all():  # Sorting is far quicker than finding the order.
        values, counts = np.unique(column.values, return_counts=True)
        weights = counts * weights[:1]
    else:
        values, places = np.unique(column.values, return_inverse=True)
        weights = np.bincount(places, weights).astype(np.float64)
    n = np.searchsorted(values, np.nan)
    return values[:n], weights[:n]


@jit()
def _weight_of_pairs(weights: Array) -> float:
    total = earlier = 0.0
    for weight in weights:
        total, earlier = total + weight * earlier, earlier + weight
    return total


@jit()
def _bisect(
    values: Array, weights: Array, goal: float, guesses: Array, tolerance: float
) -> float:
    """The least distance within which the pairs weigh ``goal``."""
    # Invariant: the answer lies in [low, high], and high is a pair's distance.
    low, high = 0.0, min(values[-1] - values[0], _LARGEST)  # the range can overflow
    cumulative = np.cumsum(weights)
    while high - low > tolerance * high:
        guesses = guesses[(low < guesses) & (guesses < high)]
        trial = guesses[0] if len(guesses) else low + _SPLIT * (high - low)
        within, below, above = _count_pairs(values, weights, cumulative, trial)
        if within >= goal * (1 - 1e-12):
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
