"""A Pipeline's steps, where they stand in the middle of a path.

A step is an engine whose scores are the next stage's columns. Most of those come from
one input each, and hand their credit back to it. The others are *mixed*: their inputs
move one at a time, in order and then in reverse, and each gets the change it makes.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Engine
from ..lines import Lines
from ..objective import Objective
from ..paths import Estimate, Layout, Levels, Paths, Segments, differs
from .corners import Corners, orders_disagree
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
class PassthroughEngine(Transformer):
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


class Transform(Protocol):
    def __call__(
        self,
        points: Array,
        layout: Layout,
        known: Levels,
        wanted: Indices | None = None,
        *,
        singles: bool = False,
    ) -> tuple[Array, Levels]:
        """The ``wanted`` outputs, or all; and their levels, which extend the ``known``.

        With ``singles``, a step gets its inputs of single precision as such.
        """


@dataclass(frozen=True, eq=False)
class Step(Transformer):
    """A step that can only be called."""

    function: Transform
    #: The one input behind each output, or MIXED.
    sources: Indices  # (q,)
    #: None if the sources are certain. Otherwise they, and this mask of the inputs
    #: behind the mixed outputs, are guesses that save calls. An output counts as its
    #: source's only on a segment where it equals it at both ends; and the other inputs
    #: take a turn together, to show that they change nothing.
    mixes: Mask | None = None  # (p,)
    #: The inputs in whose single precision real rows are transformed, since a later
    #: split may lie exactly on such a row's output.
    singles: Mask | None = None  # (p,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_opaque", self.mixes is not None)

    def strays(self, segments: Segments, outputs: Segments) -> Mask:
        copies = self._mixed(segments, outputs)[:, self.sources != MIXED]
        return np.logical_or.reduce(copies, axis=1)

    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        outputs, levels = self.function(points, layout, {})
        if self._rounds:
            cells = points[:, self.singles]
            if (real := ~differs(cells, cells.astype(np.float32)).any(axis=1)).any():
                own, levels = self.function(points[real], layout, levels, singles=True)
                outputs[real] = own
        return outputs, levels

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        points, levels = self.transform(segments.points, segments.layout)
        layout = replace(Layout.plain(len(self.sources)), levels=levels)
        outputs = replace(segments, points=points, layout=layout)
        slopes = objective.mean_slope(outputs.starts, outputs.ends)
        return self.pull_back(segments, outputs, slopes)

    def pull_back(self, segments: Segments, outputs: Segments, slopes: Array) -> Array:
        if self._rounds:  # the same credits, shared as in double precision
            ends = segments.points, segments.layout, outputs.layout.levels
            credits = slopes * outputs.moves
            outputs = replace(outputs, points=self.function(*ends)[0])
            moves = outputs.moves
            slopes = np.divide(credits, moves, out=slopes.copy(), where=moves != 0)
        is_mixed, p = self._mixed(segments, outputs), segments.points.shape[1]
        by_source = Layout(np.maximum(self.sources, 0), p, outputs.layout.flips)
        credits = by_source.fold(np.where(is_mixed, 0, slopes * outputs.moves))
        if self.mixes is not None:
            credits += self._share(segments, outputs, slopes * is_mixed)
        moves = segments.moves
        result = np.divide(credits, moves, out=np.zeros(moves.shape), where=moves != 0)
        # A mixed input can stand still while its features move, and so needs a slope.
        mixed = [j for j in segments.layout.mixed if not segments.layout.flips[j]]
        # If each output has one source for certain, one call finds all those slopes.
        for j in [mixed] if self.mixes is None and mixed else np.c_[mixed]:
            is_own = is_mixed | np.isin(self.sources, j)
            wanted = slopes * is_own * ~outputs.layout.flips
            is_still = (moves[:, j] == 0) & np.isfinite(segments.starts[:, j])
            if len(i := np.flatnonzero(is_still.any(axis=1) & wanted.any(axis=1))):
                own = self._derivatives(segments.take(i), np.asarray(j), wanted[i])
                result[i[:, None], j] += np.where(is_still[i], own, 0)
        return result

    @property
    def _rounds(self) -> bool:
        return self.singles is not None and bool(self.singles.any())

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
        lines = Lines.between(
            segments.starts[chosen], segments.ends[chosen], segments.layout
        )
        start, end, move = (
            part[chosen[:, None], wanted]
            for part in (outputs.starts, outputs.ends, outputs.moves)
        )
        is_coded = np.isin(wanted, list(outputs.layout.levels))

        def values_at(points: Array) -> Array:
            flat, levels = points.reshape(-1, p), outputs.layout.levels
            values, _ = self.function(flat, segments.layout, levels, wanted)
            return values.reshape(*points.shape[:2], -1)

        inputs = lines.start, lines.velocity, segments.spans[chosen]
        corners = Corners(values_at, has_moved, is_coded, *inputs, start, end, move)
        middles = corners.middles()
        values = values_at(
            np.vstack([np.where(has_moved, lines.end, lines.start), middles])
        )
        # After all the turns forward, and before any in reverse, only the other
        # inputs differ from the segment's ends.
        others_matter = _apart(values[q - 1], end) | _apart(values[2 * q - 1], start)
        progress = corners.progress(values)
        progress, halfway = progress[: 2 * q].reshape(2, q, n, -1), progress[2 * q :]

        # The flag a >= b stands still while a equals b, or is just below. A corner
        # then finds a jump that the path does not make.
        is_still = np.isclose(start, end, rtol=1e-13, atol=0, equal_nan=True)
        if len(still := np.flatnonzero((is_still & (slopes != 0)).any(axis=0))):
            is_edge = orders_disagree(progress[..., still])
            slopes[:, still] *= ~(is_still[:, still] & is_edge)
        glides = ~lines.flips[:, turns].any(axis=1, keepdims=True)
        failed = corners.mind_jumps(progress, halfway, slopes * glides)
        failed |= (others_matter & (slopes != 0)).any(axis=1)

        heights, whole = np.vecdot(progress, slopes), np.vecdot(move, slopes)
        heights[0, -1], heights[1, -1] = whole, 0
        forward = np.diff(heights[0], axis=0, prepend=0)
        backward = -np.diff(heights[1], axis=0, prepend=whole[None])
        return (forward + backward).T / 2, failed

    def _derivatives(self, segments: Segments, j: Indices, slopes: Array) -> Array:
        """The slopes in one input, or in several that share no output; 0 at a jump."""
        points = np.tile(segments.starts, (3, 1, 1))
        reach = 1e-6 * np.maximum(np.abs(points[0][:, j]), 1e-2)
        points[:, :, j] += np.multiply.outer([-1, 0, 1], reach)
        flat = points.reshape(-1, points.shape[2])
        values, _ = self.function(flat, segments.layout, {})
        changes = np.nan_to_num(np.diff(values.reshape(3, *slopes.shape), axis=0))
        is_own = (self.sources[:, None] == j) | (len(j) == 1)
        left, right = (changes * slopes) @ is_own / reach
        # The median of these two and 0.
        return np.clip(left, np.minimum(right, 0), np.maximum(right, 0))


def recoded(codes: Array, levels: pd.Index | None, others: pd.Index | None) -> Array:
    """A column's codes among ``others``, or -1; a column of numbers as it is."""
    if levels is None or others is None:
        return codes
    lookup = np.append(others.get_indexer(levels), np.nan)
    return lookup[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _apart(a: Array, b: Array) -> Mask:
    return ~np.isclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
