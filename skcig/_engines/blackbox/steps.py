"""The stretches between knots, and how much effort each of them gets."""

from dataclasses import dataclass

import numpy as np

from .calls import Model
from .draws import Keys, derive
from .knots import Knots, Trips
from .lines import Array, Indices, Mask

#: Every coalition of this many flips is tried: if nothing else moves, and otherwise.
EXACT_ALONE, EXACT_MIXED = 10, 5


@dataclass(frozen=True, eq=False)
class Steps:
    """N steps or halves of steps, which together cover the lines.

    Attributes
    ----------
    line : ndarray of shape (N,)
    start, end : ndarray of shape (N, w)
    slope : ndarray of shape (N, K)
        The link's mean slope across the step. A point's *height* is the product of
        its scores with this.
    low, high : ndarray of shape (N,)
        The heights of ``start`` and ``end``.
    n_walks : ndarray of shape (N,)
        How many orders of the features to try: 1, or some and their reverses.
    n_exact : ndarray of shape (N,)
        With no more players than this, try every coalition whatever it costs.
    keys, backward : ndarray of shape (N,)
        Two halves have one key, and the second takes the first's orders backward.
        That cancels the bias of an order as well as walking the whole step both
        ways would, for the same calls, and strays half as far from the path.
    """

    line: Indices
    start: Array
    end: Array
    slope: Array
    low: Array
    high: Array
    n_walks: Indices
    n_exact: Indices
    keys: Keys
    backward: Mask

    @classmethod
    def between(cls, knots: Knots, model: Model, trips: Trips) -> "Steps":
        points = model.lines.at(knots.line, knots.times, knots.flipped)
        scores = model(knots.line, points)
        first = np.flatnonzero(knots.line[:-1] == knots.line[1:])
        line, last = knots.line[first], first + 1
        before, after = scores.take(first, axis=0), scores.take(last, axis=0)
        slope = trips.link.mean_slope(before, after, trips.contrast.take(line, axis=0))
        low, high = heights(before, slope), heights(after, slope)

        is_flip = knots.flipped[first] != knots.flipped[last]
        is_flip &= (model.lines.n_flipping > 0)[line]
        alone = (model.lines.n_gliding == 0)[line]
        whole = np.cumsum(~knots.halfway)
        starts, ends = whole[knots.times == 0], whole[knots.times == 1]
        n_steps = np.where(alone, trips.n_steps[line], (ends - starts)[line])
        # A jump in which several features take part stays whole however narrow its
        # step is. Only more orders share it better, so they go where the change is.
        # The flips count as a large change even if they cancel.
        change = np.abs(high - low)
        part = change / np.maximum(np.bincount(line, change), 1e-300)[line]
        part[is_flip] = np.where(alone[is_flip], 2, np.maximum(part[is_flip], 0.5))
        n_pairs = (0.51 * part * n_steps).astype(np.intp)
        return cls(
            line=line,
            start=points.take(first, axis=0),
            end=points.take(last, axis=0),
            slope=slope,
            low=low,
            high=high,
            n_walks=_count_walks(n_pairs, np.flatnonzero(knots.halfway[first])),
            n_exact=is_flip * np.where(alone, EXACT_ALONE, EXACT_MIXED),
            keys=derive(trips.keys[line], whole[first] - starts[line]),
            backward=knots.halfway[first],
        )


def heights(scores: Array, slope: Array) -> Array:
    """Equal scores get equal heights to the last bit, unlike with a matrix product."""
    return (scores * slope).sum(axis=-1)


def _count_walks(n_pairs: Indices, second_halves: Indices) -> Indices:
    """Every walk has its reverse: in the same step, or else in the other half."""
    n_walks = 2 * np.maximum(n_pairs, 1)
    quiet = second_halves[n_pairs[second_halves] + n_pairs[second_halves - 1] == 0]
    n_walks[quiet] = n_walks[quiet - 1] = 1
    return n_walks
