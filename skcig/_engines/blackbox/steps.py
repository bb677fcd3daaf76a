"""Where each path is cut, and how much effort each of its steps gets."""

from dataclasses import dataclass

import numpy as np

from ..._models.links import Link
from .calls import Model
from .draws import Keys, derive, uniform
from .lines import Array, Indices, Mask, ramps

#: The pilot looks at the output on this many equal parts of the path.
PILOT_CELLS = 8
#: The share of the steps that follows the output's change; the rest is spread evenly.
FOCUS = 0.5
#: A feature that jumps this close to t = ½ is taken to jump together with the flips.
WINDOW = 2.0**-13
#: All coalitions of this many flips are tried: when nothing else moves, and otherwise.
EXACT_ALONE, EXACT_FLIPS = 10, 5


@dataclass(frozen=True, eq=False)
class Trips:
    """What each of P lines explains, and the steps and the randomness that it gets."""

    contrast: Array
    link: Link
    n_steps: Indices
    keys: Keys


@dataclass(frozen=True, eq=False)
class Steps:
    """N stretches of the lines, which together cover them.

    Attributes
    ----------
    line : ndarray of shape (N,)
    start, end : ndarray of shape (N, w)
    slope : ndarray of shape (N, K)
        The link's mean slope across the step. A point's *height* is its scores'
        product with this.
    low, high : ndarray of shape (N,)
        The heights of ``start`` and ``end``.
    n_orders : ndarray of shape (N,)
        How many orders of the features to sample, each with its reverse.
    n_exact : ndarray of shape (N,)
        With no more players than this, try every coalition whatever it costs.
    keys : ndarray of shape (N,)
    """

    line: Indices
    start: Array
    end: Array
    slope: Array
    low: Array
    high: Array
    n_orders: Indices
    n_exact: Indices
    keys: Keys


def heights(scores: Array, slope: Array) -> Array:
    """Equal scores get equal heights to the last bit, unlike with a matrix product."""
    return (scores * slope).sum(axis=-1)


def cut(model: Model, trips: Trips) -> Steps:
    """Cut the lines into steps, one of which holds the flips."""
    lines = model.lines
    glides, flips = lines.velocity.any(axis=1), lines.flips.any(axis=1)
    line, index, times, flipped = _knots(model, trips, glides, flips)
    points = lines.at(line, times, flipped)
    scores = model(line, points)

    first = np.flatnonzero(line[:-1] == line[1:])
    line, last = line[first], first + 1
    before, after = scores.take(first, axis=0), scores.take(last, axis=0)
    slope = trips.link.mean_slope(before, after, trips.contrast.take(line, axis=0))
    low, high = heights(before, slope), heights(after, slope)

    # A jump in which several features take part stays whole however narrow its step
    # is. Only more orders share it better, so they go where the change is.
    change = np.abs(high - low)
    share = change / np.maximum(np.bincount(line, change), 1e-300)[line]
    is_flip = flips[line] & (flipped[first] != flipped[last])
    share[is_flip] = np.where(glides, np.float64(0.5), 2.0)[line[is_flip]]
    return Steps(
        line=line,
        start=points.take(first, axis=0),
        end=points.take(last, axis=0),
        slope=slope,
        low=low,
        high=high,
        n_orders=np.maximum(0.51 * share * trips.n_steps[line], 1).astype(np.intp),
        n_exact=is_flip * np.where(glides, EXACT_FLIPS, EXACT_ALONE)[line],
        keys=derive(trips.keys[line], index[first]),
    )


def _knots(
    model: Model, trips: Trips, glides: Mask, flips: Mask
) -> tuple[Indices, Indices, Array, Mask]:
    """The ends of the steps: their line, number on it, time, and side of the flip."""
    both = glides & flips
    n_steps = np.where(glides, np.maximum(trips.n_steps, 1 + both), 1)
    line, index = ramps(n_steps + 1)
    # A random shift keeps the knots off round times, where they would part features
    # that jump together, and lets the errors of different baselines cancel.
    shift = uniform(trips.keys) - 0.5
    times = (index + shift[line]) / n_steps[line]
    last = np.cumsum(n_steps + 1) - 1
    times[last - n_steps], times[last] = 0, 1
    piloted = (n_steps > 2) & (np.count_nonzero(model.lines.velocity, axis=1) > 3)
    if piloted.any():
        inner = piloted[line] & (index > 0) & (times < 1)
        progress = _progress(model, trips, np.flatnonzero(piloted), flips)
        times[inner] = _invert(
            progress, np.cumsum(piloted)[line[inner]] - 1, times[inner]
        )
    if not both.any():
        return line, index, times, times > 0.5

    # The inner knot nearest to t = ½ becomes two, one on each side of the flip.
    mixed = np.flatnonzero(both)
    n_early = np.bincount(line, times < 0.5).astype(np.intp)[mixed]
    origin = (last - n_steps)[mixed]
    late = origin + n_early
    nearest = late - (0.5 - times[late - 1] < times[late] - 0.5)
    nearest = np.clip(nearest, origin + 1, last[mixed] - 1)
    window = WINDOW * _jumps_with_flips(model, trips, mixed)
    flipped = times > 0.5
    times[nearest], flipped[nearest] = 0.5 + window, True
    line, index = ramps(n_steps + 1 + both)
    return (
        line,
        index,
        np.insert(times, nearest, 0.5 - window),
        np.insert(flipped, nearest, False),
    )


def _progress(model: Model, trips: Trips, chosen: Indices, flips: Mask) -> Array:
    """The share of the steps that should lie before each time of an even grid."""
    grid = np.linspace(0, 1, PILOT_CELLS + 1)
    line, times = np.repeat(chosen, len(grid)), np.tile(grid, len(chosen))
    scores = model(line, model.lines.at(line, times, times > 0.5))
    outputs = heights(trips.link(scores), trips.contrast[line])
    change = np.abs(np.diff(outputs.reshape(len(chosen), -1)))
    middle = PILOT_CELLS // 2
    # The flip has a step of its own, so its cell goes by the neighbouring ones.
    around = (change[:, middle - 1] + change[:, middle + 1]) / 2
    change[:, middle] = np.where(flips[chosen], around, change[:, middle])
    typical = np.maximum(change.mean(axis=1, keepdims=True), 1e-300)
    progress = np.cumsum(FOCUS * change / typical + 1 - FOCUS, axis=1)
    return np.pad(progress / progress[:, -1:], [(0, 0), (1, 0)])


def _invert(progress: Array, row: Indices, levels: Array) -> Array:
    """The times at which the given rows of ``progress`` reach ``levels``."""
    cell = (progress[row, 1:-1] <= levels[:, None]).sum(axis=1)
    low, high = progress[row, cell], progress[row, cell + 1]
    return (cell + (levels - low) / (high - low)) / PILOT_CELLS


def _jumps_with_flips(model: Model, trips: Trips, chosen: Indices) -> Mask:
    """Whether the model also jumps in a gradual column at t = ½.

    Trees often do, as they split midway between two values. Each probe is a corner
    of the window around t = ½, compared with the corner that has the same flips and
    is opposite in every gradual column.
    """
    lines = model.lines
    n_probes = 2 + trips.n_steps[chosen] // 4
    group, probe = ramps(n_probes)
    line, half = chosen[group], np.full(len(group), 0.5)
    early = lines.at(line, half - WINDOW, np.zeros(len(line), dtype=bool))
    late = lines.at(line, half + WINDOW, np.ones(len(line), dtype=bool))
    owners = lines.owners(line[:, None], np.arange(lines.width))
    ahead = uniform(derive(derive(~trips.keys[line], probe)[:, None], owners)) < 0.5
    ahead[probe < 2] = (probe[probe < 2] == 1)[:, None]
    corners = [ahead, ahead == lines.flips[line]]
    scores = model(
        np.tile(line, 2), np.vstack([np.where(c, late, early) for c in corners])
    )
    ends = model(
        np.tile(chosen, 2), np.vstack([lines.start[chosen], lines.end[chosen]])
    )
    one, other = np.split(scores, 2)
    firsts = np.cumsum(n_probes) - n_probes
    jump = np.maximum.reduceat(np.abs(one - other).max(axis=1), firsts)
    # A smooth model changes across the window by about 2·WINDOW of its range.
    spread = np.ptp([*np.split(ends, 2), one[firsts], one[firsts + 1]], axis=0)
    return jump > 20 * WINDOW * spread.max(axis=1)
