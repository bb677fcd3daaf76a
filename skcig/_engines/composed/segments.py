"""Attributions by the chain rule over segments, for compositions with no exact route.

The path is cut at knots, and the engine gives its mean slope on each segment. The sum
is complete for any knots, and tends to the integrated gradients as they close up. So
a segment is halved while a step bends it, or while it holds much of a coupled change.
"""

from enum import IntEnum
from functools import partial

import numpy as np

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Cuts, Engine
from ..draws import Keys, derive, uniform
from ..errors import integrate, integrate_pairs
from ..lines import WINDOW, Knots, Lines
from ..objective import Objective
from ..paths import Estimate, Layout, PathBatch, Paths, Segments

# The paths' errors are nearly independent, so a baseline of weight w gets
# _STEPS * sqrt(w) segments to start with: 12, if it is one of 64.
_STEPS, _FEWEST_STEPS = 96, 6
# With more segments than this, the limits on bends are tighter too.
_USUAL_STEPS = 12
# A segment is bent if its middle is off its chord by more than both of these: a share
# of the chord, and a share of a typical value. There is a pair for each roughness. A
# split that the path only grazes has shares without bound, so jumps need the turning
# points found; and under a rough link, the order of all the crossings matters too.
_BENDS = (0.06, 2e-2), (0.03, 3e-6), (0.005, 1e-5)
# How often a segment may be halved: for a bend, such as a ratio near a denominator
# of 0, and for a change, which at a jump never shrinks.
_BEND_DEPTH, _CHANGE_DEPTH = 14, 6
# A step's own jump need only be parted from its others, if no later stage jumps.
_JUMP_DEPTH = 4
_MOST_GROWTH = 32  # in a path's number of segments
_NARROW = 2.0**-17  # half of a segment around a crossing, whose time is rounded
_FEW_CROSSINGS = 8  # for each step
_CELLS = 2**19  # in the first knots of the paths that are worked on together
_COUPLED_CELLS = 2**17  # in segments of which each of many stages holds a copy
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
        """Be as inexact as the worst of these parts, and cost as much as all."""
        for name in _INHERITED.split():
            worst = max(getattr(part, name, False) for part in parts)
            object.__setattr__(self, name, worst)  # since the dataclasses are frozen
        object.__setattr__(self, "cost", sum(part.cost for part in parts))
        object.__setattr__(self, "shares_jumps", all(p.shares_jumps for p in parts))


# A member may be a plain model, which knows nothing of composition. These ask either.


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


def by_segments(engine: Engine, batch: PathBatch, effort: float) -> Array:
    """The :class:`Rule` of an engine that has slopes."""
    paths = batch.paths
    p, m = paths.rows.shape[1], len(paths.weights)
    cuts = engine.cuts(paths.objective)
    n_steps = np.maximum(np.round(_STEPS * np.sqrt(paths.weights)), _FEWEST_STEPS)
    n_steps = np.full(m, paths.n_steps or n_steps if cuts else 1)
    slack = np.minimum(_USUAL_STEPS / n_steps, 1) / effort  # in the limits on bends
    is_once_rough = roughness_of(engine, paths.objective) is Roughness.ONE_JUMPS
    if paths.n_steps is None and cuts is Cuts.BENDS and is_once_rough:
        n_steps = n_steps / 2  # the strict limit on bends adds those that are needed
    n_steps = np.ceil(effort * n_steps).astype(np.intp)
    # Each baseline has its own random numbers, whatever rows are explained with it.
    keys = derive(derive(np.zeros(1, np.uint64), paths.seed), np.arange(m))
    values = np.empty((len(batch.row), paths.layout.n_features))

    def crossings_of(some: PathBatch) -> tuple[Indices, Array]:
        if Cuts.COUPLING not in cuts:
            return np.empty(0, np.intp), np.empty(0)
        whole = Segments.between(dense(some.starts), dense(some.ends), paths.layout)
        steps = n_steps[some.baseline]
        return _crossings_that_matter(engine, whole, steps, some.objective)

    few = batch.take(slice(None, None, -(-len(values) // 16)))
    n_knots = n_steps[batch.baseline].mean() + 3
    n_knots += 2 * len(crossings_of(few)[0]) / len(few.row)
    for pairs in slices(len(values), int(_CELLS / (max(p, 16) * n_knots))):
        some = batch.take(pairs)
        lines = Lines.between(dense(some.starts), dense(some.ends), paths.layout)
        objective, baseline = some.objective, some.baseline
        steps, own_keys = n_steps[baseline], keys[baseline]
        knots, at = _first_knots(
            lines, steps, own_keys, bool(cuts), *crossings_of(some)
        )
        if cuts:
            knots = _refined(
                knots, at, lines, steps, slack[baseline], engine, objective
            )
        credits = _credits(engine, objective, *_segments(knots, lines, own_keys))
        values[pairs] = paths.layout.fold(credits * some.weights[:, None])
    return values


def _credits(
    engine: Engine, objective: Objective, segments: Segments, path: Indices
) -> Array:
    """Each path's credits, a few paths at a time if refinement has made them long."""
    is_coupled = Cuts.COUPLING in engine.cuts(objective)
    cells, parts = _COUPLED_CELLS if is_coupled else _CELLS, []
    size = cells // max(segments.points.shape[1], 16)
    edges = np.unique(np.searchsorted(path, path[:: max(size, 1)]))
    for chosen in np.split(np.arange(len(path)), edges[1:]):
        some, own = segments.take(chosen), path[chosen]
        credits = engine.slopes(some, objective.take(own)) * some.moves
        parts.append(np.add.reduceat(credits, np.flatnonzero(np.diff(own, prepend=-1))))
    return np.vstack(parts)


def _crossings_that_matter(
    engine: Engine, paths: Segments, n_steps: Indices, objective: Objective
) -> tuple[Indices, Array]:
    """The members' jumps that can carry the function of their scores far.

    Two of those in one segment could cancel, and so hide from refinement. Many jumps
    on a path are small ones, which matter only if that function jumps too. A finer
    look takes more of them, and so finds out if they do.
    """
    path, times = engine.crossings(paths)
    is_rough = roughness_of(engine, objective) is Roughness.BOTH_JUMP
    matters = is_rough | (np.bincount(path)[path] <= _FEW_CROSSINGS * n_steps[path])
    return path[matters], times[matters]


def _first_knots(
    lines: Lines,
    n_steps: Indices,
    keys: Keys,
    is_cut: bool,
    crossed: Indices,
    when: Array,
) -> tuple[Knots, Indices]:
    """Even steps, and narrow segments around t = ½ and around some lines' crossings.

    Trees often split midway between two values, which is when the flips happen. Also
    returns the segments that may be halved: not the narrow ones, which are instants.
    """
    glides = lines.n_gliding > 0
    even = Knots.even(np.where(glides, n_steps, 1), 0.9 * (uniform(keys) - 0.5))
    kept = np.abs(even.times - 0.5) > 2 * WINDOW
    parts = [(even.line[kept], even.times[kept], glides[even.line[kept]])]
    middle = np.flatnonzero(glides & (is_cut | (lines.n_flipping > 0)))
    for side in (-1, 1):
        times = when + side * _NARROW
        kept = (np.abs(times - 0.5) > WINDOW) & (times > 0) & (times < 1)
        line = np.append(middle, crossed[kept])
        times = np.append(np.full(len(middle), 0.5 + side * WINDOW), times[kept])
        parts.append((line, times, np.full(len(line), side > 0)))
    # Crossings that are close, but apart, must not share their narrow segment.
    order = np.lexsort((when, crossed))
    crossed, when = crossed[order], when[order]
    gaps, between = np.diff(when), (when[:-1] + when[1:]) / 2
    close = (np.diff(crossed) == 0) & (gaps > 0) & (gaps < 2 * _NARROW)
    close &= np.abs(between - 0.5) > WINDOW
    parts.append((crossed[1:][close], between[close], np.zeros(close.sum(), bool)))
    line, times, may_halve = map(np.concatenate, zip(*parts))
    order = np.lexsort((times, line))
    at = np.flatnonzero((may_halve & (times < 1))[order])
    return Knots.at(line[order], times[order]), at


def _refined(
    knots: Knots,
    at: Indices,
    lines: Lines,
    n_steps: Indices,
    slack: Array,
    engine: Engine,
    objective: Objective,
) -> Knots:
    """Halve the segments ``at`` until each is resolved, on its own path's evidence."""
    cuts, layout = engine.cuts(objective), lines.layout
    roughness = roughness_of(engine, objective)

    def observe(path: Indices, times: Array, depth: int) -> Array:
        """The objective, where it counts, and then the values that should not bend."""
        points = lines.at(path, times, times > 0.5)
        outputs = np.zeros(len(path))
        if Cuts.COUPLING in cuts and depth < _CHANGE_DEPTH:
            outputs = objective.take(path)(engine.scores(points, layout))
        return np.column_stack([outputs, bends_of(engine, points, layout)])

    seen = observe(knots.line, knots.times, 0)
    travel = np.bincount(knots.line[knots.first], abs(np.diff(seen[:, 0]))[knots.first])
    most = np.bincount(knots.line) + _MOST_GROWTH * n_steps
    for depth in range(_BEND_DEPTH):
        has_room = np.bincount(knots.line) < most
        at = at[has_room[knots.line[at]]]
        if not len(at):
            break
        path = knots.line[at]
        start, end = seen[at], seen[at + 1]
        middle = observe(path, knots.middles(at), depth)
        values = start[:, 1:], middle[:, 1:], end[:, 1:]
        is_bent = _is_bent(*values, _BENDS[roughness], slack[path])
        if roughness is Roughness.SMOOTH and depth >= _JUMP_DEPTH:
            is_bent &= (values[1] != values[0]) & (values[1] != values[2])
        rough = is_bent.any(axis=1)
        if depth < _CHANGE_DEPTH:
            change = abs(middle[:, 0] - start[:, 0]) + abs(end[:, 0] - middle[:, 0])
            rough |= change > travel[path] / (2 * n_steps[path])
        at = at[rough]
        knots, seen = knots.halved(at), np.insert(seen, at + 1, middle[rough], axis=0)
        at = ((at + np.arange(len(at)))[:, None] + [0, 1]).ravel()  # both new halves
    return knots


def _is_bent(
    start: Array,
    middle: Array,
    end: Array,
    limits: tuple[float, float],
    slack: Array,
) -> Mask:
    with np.errstate(invalid="ignore"):
        bend, chord = np.abs(middle - (start + end) / 2), np.abs(end - start)
        scale = slack[:, None]
        is_bent = bend > np.maximum(limits[0] * scale * chord, limits[1] * scale**2)
    return is_bent | (np.isfinite(start) != np.isfinite(end))


def _segments(knots: Knots, lines: Lines, keys: Keys) -> tuple[Segments, Indices]:
    """The segments between the knots, and the path of each."""
    points = lines.at(knots.line, knots.times, knots.times > 0.5)
    first = knots.first
    path, times = knots.line[first], knots.times[first]
    middle = (times == 0.5 - WINDOW) | (lines.n_gliding == 0)[path]
    keys = derive(keys[path], times * 2**40)
    spans = knots.times[first + 1] - times
    return Segments(points, first, middle, keys, spans, lines.layout), path
