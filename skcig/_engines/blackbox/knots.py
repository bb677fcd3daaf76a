"""The times at which each path is cut."""

from dataclasses import dataclass

import numpy as np

from ..._types import Array, Indices, Mask
from ..objective import Objective
from .calls import Model
from .draws import Keys, derive, uniform
from .lines import ramps
from .pilot import need

#: A feature that jumps this close to t = ½ is taken to jump together with the flips.
WINDOW = 2.0**-13


@dataclass(frozen=True, eq=False)
class Trips:
    """What each of P lines explains, and the steps and the randomness that it gets.

    If ``adaptive``, a line along which the output is smooth takes fewer steps.
    """

    objective: Objective
    n_steps: Indices
    adaptive: bool
    keys: Keys


@dataclass(frozen=True, eq=False)
class Knots:
    """Points that cut the lines, listed line after line from t = 0 to t = 1.

    Attributes
    ----------
    line, times : ndarray
    flipped : ndarray of bool
        Whether the flips have happened. Two knots at t = ½ can differ in this alone.
    halfway : ndarray of bool
        Whether the knot parts two halves of a step.
    """

    line: Indices
    times: Array
    flipped: Mask
    halfway: Mask

    def insert(self, at: Indices, times: Array, halfway: bool) -> "Knots":
        """Add a knot after each of the knots ``at``, on the same side of the flips."""
        return Knots(
            np.insert(self.line, at + 1, self.line[at]),
            np.insert(self.times, at + 1, times),
            np.insert(self.flipped, at + 1, self.flipped[at]),
            np.insert(self.halfway, at + 1, halfway),
        )


def place(model: Model, trips: Trips) -> Knots:
    """Cut each line into its steps, and give the flips a step of their own."""
    lines = model.lines
    mixed = (lines.n_gliding > 0) & (lines.n_flipping > 0)
    n_steps = np.where(lines.n_gliding > 0, np.maximum(trips.n_steps, 1 + mixed), 1)
    # With three columns or fewer, every order is tried, and a step costs a few calls.
    costly = (lines.n_gliding > 3) & (n_steps > 1)
    if trips.adaptive and costly.any():
        share = need(model, np.flatnonzero(costly), trips.objective)
        n_steps[costly] = np.maximum(np.round(share * n_steps[costly]), 4)

    line, times = _shifted_grid(n_steps, trips.keys)
    knots = Knots(line, times, times > 0.5, np.zeros(len(line), dtype=bool))
    if mixed.any():
        chosen = np.flatnonzero(mixed)
        windows = np.where(_jumps_with_flips(model, trips, chosen), WINDOW, 0.0)
        knots = _isolate_flips(knots, chosen, windows)
    if costly.any():
        knots = _halve(knots, costly, mixed)
    return knots


def _shifted_grid(n_steps: Indices, keys: Keys) -> tuple[Indices, Array]:
    """Even steps, whose inner knots are shifted at random by up to half a step.

    The shift keeps knots off round times, where they would part features that jump
    together, and it lets the errors of different baselines cancel. Steps that
    crowd toward a jump would be biased if it lies across an oblique boundary, as in
    isotonic calibration: the wider steps beside it would reach over to it too often.
    """
    line, index = ramps(n_steps + 1)
    times = (index + (uniform(keys) - 0.5)[line]) / n_steps[line]
    last = np.cumsum(n_steps + 1) - 1
    times[last - n_steps], times[last] = 0, 1
    return line, times


def _jumps_with_flips(model: Model, trips: Trips, chosen: Indices) -> Mask:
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
    knots = knots.insert(nearest, 0.5 + windows, halfway=False)
    knots.flipped[nearest + 1 + np.arange(len(nearest))] = True
    return knots


def _halve(knots: Knots, chosen: Mask, has_flips: Mask) -> Knots:
    """Part each step of the chosen lines in the middle, except that of the flips."""
    line, times, flipped = knots.line[:-1], knots.times, knots.flipped
    is_flip = has_flips[line] & (flipped[:-1] != flipped[1:])
    at = np.flatnonzero(chosen[line] & (line == knots.line[1:]) & ~is_flip)
    return knots.insert(at, (times[at] + times[at + 1]) / 2, halfway=True)
