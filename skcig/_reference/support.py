"""Supports: the rows that paths start from, with exactly neutral weights."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from .._types import Array, Indices
from .projection import project


@dataclass(frozen=True, eq=False)
class Support:
    """Baselines, as positions among the rows that were weighted."""

    #: Increasing positions.
    rows: Indices  # (m,)
    #: Positive, with sum 1.
    weights: Array  # (m,)

    def subset(self, part: "Support") -> "Support":
        """``part``, whose positions count this support's rows, in the original ones."""
        return Support(self.rows[part.rows], part.weights)


def full_support(weights: Array) -> Support:
    """Every row that has weight."""
    rows = np.flatnonzero(weights)
    return Support(rows, weights[rows] / weights.sum())


def mass_support(
    weights: Array, gaps: Array, frequencies: Array, mass: float
) -> Support:
    """The heaviest rows that hold ``mass`` of Σw², and more if they can't be neutral.

    Rows that tie with the last one are all kept, so that their order does not matter.
    """
    full = full_support(weights)
    if mass >= 1:
        return full
    gaps = centre(gaps[full.rows], full.weights)
    heaviness = full.weights / frequencies[full.rows]
    order = np.argsort(-heaviness)
    held = np.cumsum((full.weights * heaviness)[order])
    size = int(np.searchsorted(held, mass * held[-1])) + 1
    while size < len(order):
        heavy = heaviness >= heaviness[order[size - 1]] * (1 - 1e-12)
        refitted = project(full.weights * heavy, gaps)
        if refitted is not None:
            return full.subset(full_support(refitted))
        size += max(1, size // 4)
    return full


def spare_rows(own: Array, gaps: Array) -> Indices:
    """Rows of ``gaps`` across 0, in the outputs where ``own`` has none across."""
    highest, lowest = gaps.argmax(axis=0), gaps.argmin(axis=0)
    return np.union1d(highest[own.max(axis=0) < 0], lowest[own.min(axis=0) > 0])


def neutral_subset(weights: Array, gaps: Array) -> Support:
    """The nearest weights under which ``gaps``, of shape (n,), average to 0.

    Neutrality in K outputs at once takes K + 1 rows. With many classes, a smaller
    support is reweighted instead, for whichever class is explained.

    If the rows with weight are all on one side, a spare row, whose weight is 0, takes
    the place of the lightest. If none can, the weights stay as they are.
    """
    # Eq. 22 is far quicker, and the same as long as no weight changes by its own size.
    mean = weights @ gaps
    spread = weights @ (gaps - mean) ** 2
    if spread > np.abs(mean * (gaps - mean)).max():
        return full_support(weights * (1 - mean * (gaps - mean) / spread))
    refitted = project(weights, gaps[:, None])
    if refitted is None:
        prior, spare = weights.copy(), np.argmin(gaps * np.sign(weights @ gaps))
        lightest = np.where(weights > 0, weights, np.inf).argmin()
        prior[[spare, lightest]] = prior[[lightest, spare]]
        refitted = project(prior, gaps[:, None])
    return full_support(weights if refitted is None else refitted)


def centre(gaps: Array, weights: Array) -> Array:
    """Remove the rounding that neutral weights leave in the mean gap.

    Otherwise a constant model's gaps, all 1e-16, would look impossible to balance.
    """
    # Subtracting a row first makes equal gaps exactly 0.
    gaps = gaps - gaps[weights.argmax()]
    return gaps - weights @ gaps


def thin(weights: Array, size: int) -> Support:
    """At most ``size`` rows that stand for all, chosen without randomness.

    Rows heavier than a threshold keep their weight. The others are sampled
    systematically, and each one drawn carries the threshold.
    """
    if len(weights) <= size:
        return full_support(weights)
    ascending = np.sort(weights)
    # If the k heaviest are kept, the rest share size - k places.
    thresholds = np.cumsum(ascending)[::-1][:size] / np.arange(size, 0, -1)
    threshold = thresholds[np.argmax(ascending[::-1][:size] <= thresholds)]
    places = np.floor(np.cumsum(np.minimum(weights / threshold, 1)) + 0.5)
    drawn = np.diff(places, prepend=0) > 0
    return full_support(np.maximum(weights, threshold) * drawn)


def thinned_size(weights: Array, noise: float) -> int:
    """The fewest rows that :func:`thin` can keep, and add only so much to Σw²."""
    thresholds = np.sort(weights)
    light = np.cumsum(thresholds)
    k = np.count_nonzero(thresholds * light - np.cumsum(thresholds**2) <= noise) - 1
    return ceil(len(weights) - 1 - k + light[k] / thresholds[k])
