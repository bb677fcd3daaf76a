"""The stretches between knots, and how much effort each of them gets."""

from dataclasses import dataclass

import numpy as np

from ..._types import Array, Indices, Mask
from ..objective import Objective
from .calls import Model
from .draws import Keys, derive
from .knots import Knots, Trips

#: Every coalition of this many flips is tried: if nothing else moves, and otherwise.
EXACT_ALONE, EXACT_MIXED = 10, 5


@dataclass(frozen=True, eq=False)
class Steps:
    """N steps or halves of steps, which together cover the lines.

    Attributes
    ----------
    line : ndarray of shape (N,)
    start, end : ndarray of shape (N, w)
    scores : ndarray of shape (N, 2, K)
        At ``start`` and at ``end``.
    objective : Objective
    slope : ndarray of shape (N, K)
        The objective's mean slope across the step.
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
    scores: Array
    objective: Objective
    slope: Array
    n_walks: Indices
    n_exact: Indices
    keys: Keys
    backward: Mask

    @classmethod
    def between(cls, knots: Knots, model: Model, trips: Trips) -> "Steps":
        points = model.lines.at(knots.line, knots.times, knots.flipped)
        first = np.flatnonzero(knots.line[:-1] == knots.line[1:])
        line, last = knots.line[first], first + 1
        scores = model(knots.line, points).take(np.column_stack([first, last]), axis=0)
        objective = trips.objective.take(line)
        slope = objective.mean_slope(scores[:, 0], scores[:, 1])

        is_middle = knots.flipped[first] != knots.flipped[last]
        is_flip = is_middle & (model.lines.n_flipping > 0)[line]
        alone = (model.lines.n_gliding == 0)[line]
        number = np.cumsum(~knots.halfway)
        starts, ends = number[knots.times == 0], number[knots.times == 1]
        n_steps = np.where(alone, trips.n_steps[line], (ends - starts)[line])

        # A jump in which several features take part stays whole however narrow its
        # step is. Only more orders share it better, so they go where the change is.
        change = np.abs((slope * (scores[:, 1] - scores[:, 0])).sum(axis=1))
        effort = change / np.maximum(np.bincount(line, change), 1e-300)[line]
        # Such jumps can also cancel, above all at t = ½: flips, and splits of 0 from 1.
        effort = np.maximum(
            effort, np.select([alone, is_flip, is_middle], [2, 0.5, 0.125])
        )
        n_pairs = (0.51 * effort * n_steps).astype(np.intp)
        return cls(
            line=line,
            start=points.take(first, axis=0),
            end=points.take(last, axis=0),
            scores=scores,
            objective=objective,
            slope=slope,
            n_walks=_count_walks(n_pairs, np.flatnonzero(knots.halfway[first])),
            n_exact=is_flip * np.where(alone, EXACT_ALONE, EXACT_MIXED),
            keys=derive(trips.keys[line], number[first] - starts[line]),
            backward=knots.halfway[first],
        )

    def heights(self, step: Indices, scores: Array) -> Array:
        """What is shared out, of shape (n, c), for scores of shape (n, c, K).

        A jump is shared on the scale of the scores, and carried through the link by
        the step's slope. A step that is walked once holds no large jump; there each
        move is carried by its own slope, which has the same limit and less error.

        Sums, unlike matrix products, give equal scores equal heights to the last bit.
        """
        heights = (scores * self.slope.take(step, axis=0)[:, None]).sum(axis=2)
        if not self.objective.is_linear and (once := self.n_walks[step] == 1).any():
            _, c, n_scores = scores.shape
            objective = self.objective.take(step[once].repeat(c))
            heights[once] = objective(scores[once].reshape(-1, n_scores)).reshape(-1, c)
        return heights


def _count_walks(n_pairs: Indices, second_halves: Indices) -> Indices:
    """Every walk has its reverse: in the same step, or else in the other half."""
    n_walks = 2 * np.maximum(n_pairs, 1)
    quiet = second_halves[n_pairs[second_halves] + n_pairs[second_halves - 1] == 0]
    n_walks[quiet] = n_walks[quiet - 1] = 1
    return n_walks
