"""A Pipeline's steps, where they stand in the middle of a path.

A step is an engine whose scores are the next stage's columns. Most of those come from
one input each, and hand their credit back to it. The others are *mixed*: their inputs
move one at a time, in order and then in reverse, and each gets the change it makes.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Engine, Estimate, Layout, Levels, Paths, Segments, differs
from ..objective import Objective
from .segments import Composed, Roughness

#: In place of a source, for a column that is made of several.
MIXED = -1

_CELLS = 2**20  # in one call of a step


class Transformer(Composed):
    """An engine whose scores may be columns of any kind, for a later stage to read."""

    @abstractmethod
    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        """The output columns, and the levels of those that hold codes."""

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return self.transform(dense(points), layout)[0]

    def pull_back(self, segments: Segments, outputs: Segments, slopes: Array) -> Array:
        """The slopes on ``segments``, given those on what they are transformed to."""
        return self.slopes(segments, Objective(slopes))

    def strays(self, segments: Segments, outputs: Segments) -> Mask:
        """The segments on which an output is not the copy that it was taken for."""
        return np.zeros(len(segments.first), dtype=bool)


def transform(engine: Engine, points: Array, layout: Layout) -> tuple[Array, Levels]:
    """The columns that any engine hands to a later stage, and their levels."""
    if isinstance(engine, Transformer):
        return engine.transform(points, layout)
    return engine.scores(points, layout), {}


@dataclass(frozen=True, eq=False)
class Passthrough(Transformer):
    """The columns themselves."""

    def roughness(self, objective: Objective) -> Roughness:
        return Roughness.SMOOTH

    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        return points, layout.levels

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        return objective.mean_slope(segments.starts, segments.ends)

    def estimate(self, paths: Paths) -> Estimate:
        if not paths.objective.is_linear:
            return super().estimate(paths)
        moves = dense(paths.rows) - paths.weights @ paths.baselines
        return Estimate(paths.layout.fold(moves * paths.objective.contrast))


@dataclass(frozen=True, eq=False)
class Step(Transformer):
    """A step that can only be called."""

    #: Maps points, their layout, the levels already in use for the output, and the
    #: outputs that are wanted, or None for all; to those outputs and their levels.
    function: Callable[[Array, Layout, Levels, Indices | None], tuple[Array, Levels]]
    #: The one input behind each output, or MIXED.
    sources: Indices  # (q,)
    #: None if the sources are certain. Otherwise they, and this mask of the inputs
    #: behind the mixed outputs, are guesses that save calls. An output counts as its
    #: source's only on a segment where it equals it at both ends; and the other inputs
    #: take a turn together, to show that they change nothing.
    mixes: Mask | None = None  # (p,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_opaque", self.mixes is not None)

    def strays(self, segments: Segments, outputs: Segments) -> Mask:
        copies = self._mixed(segments, outputs)[:, self.sources != MIXED]
        return np.logical_or.reduce(copies, axis=1)

    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        return self.function(points, layout, {}, None)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        points, levels = self.transform(segments.points, segments.layout)
        layout = replace(Layout.plain(len(self.sources)), levels=levels)
        outputs = replace(segments, points=points, layout=layout)
        slopes = objective.mean_slope(outputs.starts, outputs.ends)
        return self.pull_back(segments, outputs, slopes)

    def pull_back(self, segments: Segments, outputs: Segments, slopes: Array) -> Array:
        is_mixed, p = self._mixed(segments, outputs), segments.points.shape[1]
        by_source = Layout(np.maximum(self.sources, 0), p, outputs.layout.flips)
        credits = by_source.fold(np.where(is_mixed, 0, slopes * outputs.moves))
        if self.mixes is not None:
            credits += self._share(segments, outputs, slopes * is_mixed)
        moves = segments.moves
        result = np.divide(credits, moves, out=np.zeros(moves.shape), where=moves != 0)
        for j in segments.layout.mixed:
            wanted = slopes * (is_mixed | (self.sources == j)) * ~outputs.layout.flips
            is_still = (moves[:, j] == 0) & np.isfinite(segments.starts[:, j])
            still = np.flatnonzero(is_still & wanted.any(axis=1))
            if len(still) and not segments.layout.flips[j]:
                result[still, j] = self._derivative(
                    segments.take(still), j, wanted[still]
                )
        return result

    def _mixed(self, segments: Segments, outputs: Segments) -> Mask:
        """For each segment, the outputs that need their inputs moved one at a time."""
        is_mixed = np.tile(self.sources == MIXED, (len(segments.first), 1))
        if self.mixes is None:
            return is_mixed
        for k in np.flatnonzero(self.sources != MIXED).tolist():
            j, levels = self.sources[k], outputs.layout.levels.get(k)
            codes = recoded(outputs.points[:, k], levels, segments.layout.levels.get(j))
            is_odd = differs(codes, segments.points[:, j])
            is_mixed[:, k] = is_odd[segments.first] | is_odd[segments.first + 1]
        return is_mixed

    def _share(self, segments: Segments, outputs: Segments, slopes: Array) -> Array:
        """The inputs' credits for the outputs that have ``slopes``."""
        assert self.mixes is not None
        moving, credits = segments.moves != 0, np.zeros(segments.moves.shape)
        is_live = (outputs.moves != 0) | (moving & self.mixes).any(axis=1)[:, None]
        slopes = slopes * is_live
        pending = np.flatnonzero(slopes.any(axis=1))
        for players in (self.mixes, np.ones_like(self.mixes)):
            turns = np.flatnonzero(players & moving[pending].any(axis=0))
            width = 2 * max(len(turns), 1) * max(moving.shape[1], slopes.shape[1])
            failed = np.zeros(len(pending), dtype=bool)
            for some in slices(len(pending), _CELLS // width):
                i = pending[some]
                shares, failed[some] = self._walk(
                    segments, outputs, slopes[i], i, turns
                )
                credits[i[:, None], turns] = shares
            pending = pending[failed]
        return credits

    def _walk(
        self,
        segments: Segments,
        outputs: Segments,
        slopes: Array,
        chosen: Indices,
        turns: Indices,
    ) -> tuple[Array, Mask]:
        """The credits of the inputs ``turns``; and where the other inputs matter."""
        (n, p), q = (len(chosen), segments.points.shape[1]), len(turns)
        if q == 0:
            return np.empty((n, 0)), np.ones(n, dtype=bool)
        wanted = np.flatnonzero(slopes.any(axis=0))
        slopes = slopes[:, wanted]
        rank = np.full(p, q)
        rank[turns] = range(q)
        has_moved = rank < np.arange(1, q + 1)[:, None]
        has_moved = np.concatenate([has_moved, ~has_moved])[:, None]
        corners = np.where(has_moved, segments.ends[chosen], segments.starts[chosen])
        values, _ = self.function(
            corners.reshape(-1, p), segments.layout, outputs.layout.levels, wanted
        )
        start, end, move = (
            part[chosen[:, None], wanted]
            for part in (outputs.starts, outputs.ends, outputs.moves)
        )
        values = values.reshape(2, q, n, -1)
        # After all the turns forward, and before any in reverse, only the other
        # inputs differ from the segment's ends.
        others_matter = _apart(values[0, -1], end) | _apart(values[1, -1], start)

        is_coded = np.isin(wanted, list(outputs.layout.levels))
        progress = _progress(values, start, end, move, is_coded)
        if len(still := np.flatnonzero(((move == 0) & (slopes != 0)).any(axis=0))):
            slopes[:, still] *= (move[:, still] != 0) | ~_is_edge(progress[..., still])
        heights, whole = np.vecdot(progress, slopes), np.vecdot(move, slopes)
        heights[0, -1], heights[1, -1] = whole, 0
        forward = np.diff(heights[0], axis=0, prepend=0)
        backward = -np.diff(heights[1], axis=0, prepend=whole[None])
        return (forward + backward).T / 2, (others_matter & (slopes != 0)).any(axis=1)

    def _derivative(self, segments: Segments, j: int, slopes: Array) -> Array:
        """The slope in an input that stands still; 0 at a jump."""
        points = np.tile(segments.starts, (3, 1, 1))
        reach = 1e-6 * np.maximum(np.abs(points[0, :, j]), 1e-2)
        points[:, :, j] += np.outer([-1, 0, 1], reach)
        values, _ = self.transform(points.reshape(-1, points.shape[2]), segments.layout)
        changes = np.nan_to_num(np.diff(values.reshape(3, *slopes.shape), axis=0))
        left, right = np.vecdot(changes, slopes) / reach
        return np.median([left, right, 0 * left], axis=0)


def recoded(codes: Array, levels: pd.Index | None, others: pd.Index | None) -> Array:
    """A column's codes among ``others``, or -1; a column of numbers as it is."""
    if levels is None or others is None:
        return codes
    lookup = np.append(others.get_indexer(levels), np.nan)
    return lookup[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _is_edge(progress: Array) -> Mask:
    """Which outputs, of those that stand still, do so along the edge of a jump.

    The flag a >= b does while a equals b. Stepping off the path then finds a jump that
    the path never makes, and the two orders disagree about it.
    """
    forward, backward = np.diff(progress, axis=1, prepend=0)
    disagreement = np.abs(forward + backward).sum(axis=0)
    return 2 * disagreement > np.abs(forward - backward).sum(axis=0)


def _apart(a: Array, b: Array) -> Mask:
    return ~np.isclose(a, b, rtol=1e-9, atol=0, equal_nan=True)


def _progress(
    values: Array, start: Array, end: Array, move: Array, is_coded: Mask
) -> Array:
    """How far the outputs have come. A third level, or a gap, counts as half-way."""
    with np.errstate(invalid="ignore"):
        progress = values - start
        is_odd = is_coded | ~np.isfinite(end - start)
        if is_odd.any() or not np.isfinite(progress.sum()):
            share = (1.0 + differs(values, start) - differs(values, end)) / 2
            return np.where(is_odd | ~np.isfinite(progress), share * move, progress)
    return progress
