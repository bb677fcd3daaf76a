"""Attributions by the chain rule over segments, for compositions with no exact route.

The path is cut at knots, and the engine gives its mean slope on each segment. The sum
is complete for any knots, and tends to the integrated gradients as they close up. So
a segment is halved while a step bends it, or while it holds much of a coupled change.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Cuts, Engine, Estimate, Layout, PathBatch, Paths, Segments
from ..blackbox.draws import Keys, derive, uniform
from ..blackbox.knots import WINDOW
from ..blackbox.lines import Lines, ramps
from ..errors import integrate, integrate_pairs
from ..objective import Objective

# The paths' errors are nearly independent, so a baseline of weight w gets
# _STEPS * sqrt(w) segments to start with: 12, if it is one of 64.
_STEPS, _FEWEST_STEPS = 96, 6
# Fewer segments than this are halved for the same bends, so they tell nothing new.
_USUAL_STEPS = 12
# A segment is bent if its middle is off its chord by more than both of these: a share
# of the chord, and a share of a typical value. There is a pair for each roughness. A
# split that the path only grazes has shares without bound, so jumps need the turning
# points found; and under a rough link, the order of all the crossings matters too.
_BENDS = (0.06, 2e-2), (0.06, 1e-5), (0.005, 1e-5)
# How often a segment may be halved: for a bend, such as a ratio near a denominator
# of 0, and for a change, which at a jump never shrinks.
_BEND_DEPTH, _CHANGE_DEPTH = 14, 6
_MOST_GROWTH = 32  # in a path's number of segments
_NARROW = 2.0**-17  # half of a segment around a crossing, whose time is rounded
_USUAL_CROSSINGS = 256
_CELLS = 2**18  # in the first knots of the paths that are worked on together
_INHERITED = "tolerance rounding is_sampled takes_steps may_bend is_opaque"


class Roughness(IntEnum):
    """Which of two things can jump: a model's scores, and a function of them."""

    SMOOTH, ONE_JUMPS, BOTH_JUMP = range(3)

    def under(self, other: "Roughness") -> "Roughness":
        """That of a function, as rough as ``other``, of scores as rough as this."""
        return Roughness(min(self + other, Roughness.BOTH_JUMP))


class Composed(Engine):
    """A part of a composed model. It can say where a path needs short segments."""

    #: Whether it holds a step of which nothing is known but what it returns.
    is_opaque: bool = False
    #: Whether :meth:`bends` has any columns.
    may_bend: bool = False

    def estimate(self, paths: Paths) -> Estimate:
        is_exact = not self.may_err(paths.objective)
        return integrate(partial(by_segments, self), paths, is_exact=is_exact)

    def pairs(self, paths: Paths) -> Matrix:
        return integrate_pairs(partial(by_segments, self), paths)

    def roughness(self, objective: Objective) -> Roughness:
        return Roughness(1 + (not objective.is_smooth))

    def entangles(self, segments: Segments) -> Mask:
        """The segments in which a step mixes a column that flips with others."""
        return np.zeros(len(segments.first), dtype=bool)

    def bends(self, points: Array, layout: Layout) -> Array:
        """Values that should run nearly straight along a segment, in typical units."""
        raise NotImplementedError

    def _inherit(self, *parts: Engine) -> None:
        """Be as inexact as the worst of these parts, and as costly as all together."""
        for name in _INHERITED.split():
            worst = max(getattr(part, name, False) for part in parts)
            object.__setattr__(self, name, worst)  # since the dataclasses are frozen
        object.__setattr__(self, "cost", sum(part.cost for part in parts))
        object.__setattr__(self, "shares_jumps", all(p.shares_jumps for p in parts))


def roughness_of(engine: Engine, objective: Objective) -> Roughness:
    if isinstance(engine, Composed):
        return engine.roughness(objective)
    return Roughness((not engine.has_gradient) + (not objective.is_smooth))


def entangled_by(engine: Engine, segments: Segments) -> Mask:
    if isinstance(engine, Composed):
        return engine.entangles(segments)
    return np.zeros(len(segments.first), dtype=bool)


def bends_of(engine: Engine, points: Array, layout: Layout) -> Array:
    if isinstance(engine, Composed) and engine.may_bend:
        return engine.bends(points, layout)
    return np.empty((len(points), 0))


@dataclass(frozen=True, eq=False)
class _Knots:
    """Times on the paths, listed path after path from t = 0 to t = 1.

    ``is_open`` marks the knots that start a segment which may still be halved.
    """

    path: Indices
    times: Array
    is_open: Mask

    def halved(self, at: Indices) -> "_Knots":
        """With the segments ``at`` halved, and only their halves open."""
        is_open = np.zeros(len(self.path), dtype=bool)
        is_open[at] = True
        return _Knots(
            np.insert(self.path, at + 1, self.path[at]),
            np.insert(self.times, at + 1, self.middles(at)),
            np.insert(is_open, at + 1, True),
        )

    def around(self, path: Indices, times: Array) -> "_Knots":
        """With a narrow segment around each of these times."""
        is_open = np.concatenate([self.is_open, np.repeat([False, True], len(path))])
        path = np.concatenate([self.path, path, path])
        times = np.concatenate([self.times, times - _NARROW, times + _NARROW])
        is_kept = (np.abs(times - 0.5) > WINDOW) & (times > 0) & (times < 1)
        is_kept[: len(self.path)] = True
        order = np.flatnonzero(is_kept)[np.lexsort((times[is_kept], path[is_kept]))]
        return _Knots(path[order], times[order], is_open[order])

    def middles(self, at: Indices) -> Array:
        return (self.times[at] + self.times[at + 1]) / 2


def by_segments(engine: Engine, batch: PathBatch, finer: bool) -> Array:
    """The :class:`Rule` of an engine that has slopes."""
    paths = batch.paths
    p, m = paths.rows.shape[1], len(paths.weights)
    cuts = engine.cuts(paths.objective)
    n_steps = np.maximum(np.round(_STEPS * np.sqrt(paths.weights)), _FEWEST_STEPS)
    n_steps = np.full(m, paths.n_steps or n_steps if cuts else 1).astype(np.intp)
    if finer:
        n_steps = 2 * np.maximum(n_steps, _USUAL_STEPS if cuts else 2)
    keys = derive(derive(np.zeros(1, np.uint64), paths.seed), np.arange(m))
    values = np.empty((len(batch.row), paths.layout.n_features))
    # A member's jump can carry a rough link across a step, and the next one back again.
    at_crossings = Cuts.COUPLING in cuts and (
        roughness_of(engine, paths.objective) is Roughness.BOTH_JUMP
    )
    n_knots = n_steps[batch.baseline].mean() + 3 + at_crossings * _USUAL_CROSSINGS
    for pairs in slices(len(batch.row), int(_CELLS / (max(p, 16) * n_knots))):
        some = batch.take(pairs)
        starts, ends, baseline = dense(some.starts), dense(some.ends), some.baseline
        lines = Lines.between(starts, ends, paths.layout)
        objective = some.objective
        knots = _even_knots(lines, n_steps[baseline], bool(cuts), keys[baseline])
        if at_crossings:
            whole = Segments.between(starts, ends, paths.layout)
            knots = knots.around(*engine.crossings(whole))
        if cuts:
            knots = _refined(knots, lines, n_steps[baseline], engine, objective)
        segments, path = _segments(knots, lines, keys[baseline])
        credits = engine.slopes(segments, objective.take(path)) * segments.moves
        credits = np.add.reduceat(credits, np.searchsorted(path, range(len(ends))))
        values[pairs] = paths.layout.fold(credits * some.weights[:, None])
    return values


def _even_knots(lines: Lines, n_steps: Indices, is_cut: bool, keys: Keys) -> _Knots:
    """Even steps, and a narrow segment around t = ½.

    Trees often split midway between two values, which is when the flips happen. The
    other knots are shifted off round times, where they would part what jumps together.
    """
    glides = lines.n_gliding > 0
    n_steps = np.where(glides, n_steps, 1)
    path, index = ramps(n_steps + 1)
    times = (index + 0.9 * (uniform(keys) - 0.5)[path]) / n_steps[path]
    times = np.where(index % n_steps[path] == 0, index / n_steps[path], times)
    kept = np.abs(times - 0.5) > 2 * WINDOW
    middle = np.flatnonzero(glides & (is_cut | (lines.n_flipping > 0)))
    path = np.concatenate([path[kept], middle, middle])
    around = np.repeat([0.5 - WINDOW, 0.5 + WINDOW], len(middle))
    times = np.concatenate([times[kept], around])
    order = np.lexsort((times, path))
    path, times = path[order], times[order]
    return _Knots(path, times, glides[path] & (times < 1) & (times != 0.5 - WINDOW))


def _refined(
    knots: _Knots, lines: Lines, n_steps: Indices, engine: Engine, objective: Objective
) -> _Knots:
    """Halve segments until each is resolved, on the evidence of its own path alone."""
    cuts, layout = engine.cuts(objective), lines.layout
    limits = _BENDS[roughness_of(engine, objective)]

    def observe(path: Indices, times: Array, depth: int) -> Array:
        """The objective, where it counts, and then the values that should not bend."""
        points = lines.at(path, times, times > 0.5)
        outputs = np.zeros(len(path))
        if Cuts.COUPLING in cuts and depth < _CHANGE_DEPTH:
            outputs = objective.take(path)(engine.scores(points, layout))
        return np.column_stack([outputs, bends_of(engine, points, layout)])

    seen = observe(knots.path, knots.times, 0)
    at = np.flatnonzero(knots.times < 1)
    travel = np.bincount(knots.path[at], np.abs(seen[at + 1, 0] - seen[at, 0]))
    most = np.bincount(knots.path) + _MOST_GROWTH * n_steps
    for depth in range(_BEND_DEPTH):
        has_room = np.bincount(knots.path) < most
        at = np.flatnonzero(knots.is_open & has_room[knots.path])
        if not len(at):
            break
        path = knots.path[at]
        start, end = seen[at], seen[at + 1]
        middle = observe(path, knots.middles(at), depth)
        rough = _is_bent(start[:, 1:], middle[:, 1:], end[:, 1:], limits, n_steps[path])
        if depth < _CHANGE_DEPTH:
            change = np.abs(
                np.diff([start[:, 0], middle[:, 0], end[:, 0]], axis=0)
            ).sum(0)
            rough |= change > travel[path] / (2 * n_steps[path])
        knots = knots.halved(at[rough])
        seen = np.insert(seen, at[rough] + 1, middle[rough], axis=0)
    return knots


def _is_bent(
    start: Array,
    middle: Array,
    end: Array,
    limits: tuple[float, float],
    n_steps: Indices,
) -> Mask:
    with np.errstate(invalid="ignore"):
        bend, chord = np.abs(middle - (start + end) / 2), np.abs(end - start)
        scale = np.minimum(_USUAL_STEPS / n_steps, 1)[:, None]  # more ask for more
        is_bent = bend > np.maximum(limits[0] * scale * chord, limits[1] * scale**2)
    return (is_bent | (np.isfinite(start) != np.isfinite(end))).any(axis=1)


def _segments(knots: _Knots, lines: Lines, keys: Keys) -> tuple[Segments, Indices]:
    """The segments between the knots, and the path of each."""
    points = lines.at(knots.path, knots.times, knots.times > 0.5)
    first = np.flatnonzero(knots.times < 1)
    path, times = knots.path[first], knots.times[first]
    middle = (times == 0.5 - WINDOW) | (lines.n_gliding == 0)[path]
    keys = derive(keys[path], times * 2**40)
    return Segments(points, first, middle, keys, lines.layout), path
