"""Where the black box cuts each path into steps, and how much effort each gets."""

from dataclasses import dataclass

import numpy as np

from ..._types import Array, Indices, Mask
from ..draws import Keys, derive, uniform
from ..lines import WINDOW, Knots, ramps
from ..objective import Objective
from .calls import ModelOnLines

#: Every coalition of this many flips is tried: if nothing else moves, and otherwise.
EXACT_ALONE, EXACT_MIXED = 10, 5
#: Splits that are met within this share of a path count as met together. Much
#: less, and a model's single precision would part some that are.
NARROWEST = 2.0**-16
# A first look at the output along a path divides it into this many equal parts.
_PILOT_CELLS = 16


@dataclass(frozen=True, eq=False)
class Trips:
    """What each of P lines explains, and the steps and the randomness that it gets.

    If ``adaptive``, a line along which the output is smooth takes fewer steps.
    """

    objective: Objective
    n_steps: Indices
    adaptive: bool
    keys: Keys
    #: How far the inner knots are moved, as a share of a step from -½ to ½.
    shifts: Array
    #: Whether the model jumps only at splits, so that steps may be halved at will.
    has_splits: bool = False


@dataclass(frozen=True, eq=False)
class Steps:
    """N steps or halves of steps, which together cover the lines."""

    line: Indices  # (N,)
    start: Array  # (N, w)
    end: Array  # (N, w)
    #: At ``start`` and at ``end``.
    scores: Array  # (N, 2, K)
    objective: Objective
    #: The objective's mean slope across the step.
    slope: Array  # (N, K)
    #: How many orders of the features to try: 1, or some and their reverses.
    n_walks: Indices  # (N,)
    #: With no more players than this, try every coalition whatever it costs.
    n_exact: Indices  # (N,)
    #: Two halves have one key, and the second takes the first's orders backward. That
    #: cancels the bias of an order as well as walking the whole step both ways would,
    #: for the same calls, and strays half as far from the path.
    keys: Keys  # (N,)
    backward: Mask  # (N,)
    #: The share of its line that each covers; 0 for the instant t = ½.
    spans: Array  # (N,)

    @classmethod
    def of(cls, model: ModelOnLines, trips: Trips) -> "Steps":
        knots = _place_knots(model, trips)
        points = model.lines.at(knots.line, knots.times, knots.flipped)
        first = knots.first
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
        if trips.has_splits:  # halving does more there
            n_pairs *= is_middle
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
            spans=np.diff(knots.times)[first] * ~is_middle,
        )

    def halved(self, model: ModelOnLines, chosen: Indices, n_pairs: Indices) -> "Steps":
        """The halves of some steps. The narrowest get more orders instead."""
        start, end, both = self.start[chosen], self.end[chosen], np.tile(chosen, 2)
        middle = np.where(start == end, start, (start + end) / 2)
        scores, n = self.scores[both], len(chosen)
        scores[:n, 1] = scores[n:, 0] = model(self.line[chosen], middle)
        objective, spans = self.objective.take(both), self.spans[both] / 2
        return Steps(
            line=self.line[both],
            start=np.vstack([start, middle]),
            end=np.vstack([middle, end]),
            scores=scores,
            objective=objective,
            slope=objective.mean_slope(scores[:, 0], scores[:, 1]),
            n_walks=2 * np.where(spans > NARROWEST, 1, n_pairs[self.line[both]]),
            n_exact=self.n_exact[both],
            keys=derive(self.keys[both], np.arange(2 * n) // n + 2**32),
            backward=self.backward[both],
            spans=spans,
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


def _place_knots(model: ModelOnLines, trips: Trips) -> Knots:
    """Cut each line into its steps, and give the flips a step of their own."""
    lines = model.lines
    # Many splits are met together at t = ½, where no halving could part them.
    mixed = (lines.n_gliding > 0) & ((lines.n_flipping > 0) | trips.has_splits)
    n_steps = np.where(lines.n_gliding > 0, np.maximum(trips.n_steps, 1 + mixed), 1)
    # With three columns or fewer, every order is tried, and a step costs a few calls.
    is_expensive = (lines.n_gliding > 3) & (n_steps > 1) & (not trips.has_splits)
    if trips.adaptive and is_expensive.any():
        share = _share_needed(model, np.flatnonzero(is_expensive), trips.objective)
        usual = n_steps[is_expensive]
        fewest = np.clip(np.ceil(usual / 3), 2, 4)
        n_steps[is_expensive] = np.maximum(np.round(share * usual), fewest)

    # Steps that crowd toward a jump would be biased if it lies across an oblique
    # boundary: the wider steps beside it would reach over to it too often.
    knots = Knots.even(n_steps, trips.shifts)
    if mixed.any():
        chosen = np.flatnonzero(mixed)
        windows = np.where(_jumps_with_flips(model, trips, chosen), WINDOW, 0.0)
        knots = _isolate_flips(knots, chosen, windows)
    if is_expensive.any():
        first, line = knots.first, knots.line[knots.first]
        is_flip = mixed[line] & (knots.flipped[first] != knots.flipped[first + 1])
        knots = knots.halved(first[is_expensive[line] & ~is_flip])
    return knots


def _jumps_with_flips(model: ModelOnLines, trips: Trips, chosen: Indices) -> Mask:
    """Whether the model also jumps in a gliding column at t = ½.

    Trees often do, as they split midway between two values. Each probe is a corner
    of the window around t = ½, compared with the corner that has the same flips and
    is opposite in every gliding column. The first two are the window's ends.
    """
    lines = model.lines
    n_probes = 2 + trips.n_steps[chosen] // 4
    group, probe = ramps(n_probes)
    line, after = chosen[group], np.ones(len(group), dtype=bool)
    early = lines.at(line, np.full(len(line), 0.5 - WINDOW), ~after)
    late = lines.at(line, np.full(len(line), 0.5 + WINDOW), after)
    owners = lines.owners(line[:, None], np.arange(lines.width))
    ahead = uniform(derive(derive(~trips.keys[line], probe)[:, None], owners)) < 0.5
    ahead[probe == 0], ahead[probe == 1] = False, True

    corners = model(line, np.where(ahead, late, early))
    opposite = model(line, np.where(ahead == lines.flips[line], late, early))
    first = np.cumsum(n_probes) - n_probes
    jump = np.maximum.reduceat(np.abs(corners - opposite).max(axis=1), first)
    ends = [model(chosen, lines.start[chosen]), model(chosen, lines.end[chosen])]
    spread = np.ptp([*ends, corners[first], corners[first + 1]], axis=0).max(axis=1)
    # A smooth model changes across the window by about 2·WINDOW of its spread.
    return jump > 20 * WINDOW * spread


def _isolate_flips(knots: Knots, chosen: Indices, windows: Array) -> Knots:
    """Replace the inner knot nearest to t = ½ by one on each side of the flips."""
    times, flipped = knots.times.copy(), knots.flipped.copy()
    before = np.flatnonzero(~flipped[:-1] & flipped[1:])[chosen]
    later_is_nearer = times[before] + times[before + 1] < 1
    nearest = before + later_is_nearer
    times[nearest], flipped[nearest] = 0.5 - windows, False
    knots = Knots(knots.line, times, flipped, knots.halfway)
    return knots.insert(nearest, 0.5 + windows, ~flipped[nearest], halfway=False)


def _share_needed(model: ModelOnLines, chosen: Indices, objective: Objective) -> Array:
    """The share of the default steps that each chosen line needs, at a first look.

    Relative to first differences, third differences are about 2 for trees, 0.1 for
    ReLU networks and 0.001 for smooth models. A flat line counts as rough.
    """
    grid = np.linspace(0, 1, _PILOT_CELLS + 1)
    line, times = np.repeat(chosen, len(grid)), np.tile(grid, len(chosen))
    scores = model(line, model.lines.at(line, times, times > 0.5))
    outputs = objective.take(line)(scores)
    change = np.diff(outputs.reshape(len(chosen), -1))
    # The flips have a step of their own, so their cell goes by its neighbours.
    flips, middle = model.lines.n_flipping[chosen] > 0, _PILOT_CELLS // 2
    change[flips, middle] = change[:, [middle - 1, middle + 1]][flips].mean(axis=1)
    bends = np.abs(np.diff(change, 2)).sum(axis=1) + 1e-300
    roughness = bends / (2 * np.abs(change).sum(axis=1) + 1e-300)
    return np.clip(roughness**0.15, 0.3, 1)


def _count_walks(n_pairs: Indices, second_halves: Indices) -> Indices:
    """Every walk has its reverse: in the same step, or else in the other half."""
    n_walks = 2 * np.maximum(n_pairs, 1)
    quiet = second_halves[n_pairs[second_halves] + n_pairs[second_halves - 1] == 0]
    n_walks[quiet] = n_walks[quiet - 1] = 1
    return n_walks
