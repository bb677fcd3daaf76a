"""Exact integrated gradients for a forest, in chunks of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._types import Array, Indices, Mask, Matrix, Sparse, issparse
from ..base import Engine, Member, Mergeable
from ..composed.segments import by_segments
from ..errors import integrate_pairs
from ..lanes import has_lanes
from ..links import Affine
from ..objective import Objective
from ..paths import Estimate, Layout, Paths, Segments
from .arrays import (
    UNSHARED,
    Forest,
    SharedSplits,
    column_uses,
    mixed,
    rounding_noise,
    shared_splits,
    side_by_side,
)
from .buffers import MOST_BLOCKS, Fan, empty_workspace, in_lanes
from .credits import EARLY, LATE
from .linked import crossing_times, sweep_linked, walk_pairs_linked
from .logistic import is_logistic, sweep_logistic
from .pairs import Pairs, walk_pairs
from .reading import Reading, Readings
from .routing import BLOCK, add_leaves
from .sweep import sweep

#: The numbers, rows times used columns, to hold densely at once.
CHUNK = 2**18
# Rows times nodes in one call of a kernel, which Ctrl-C cannot end: about a second.
_WORK = 2**23
# Each shared split takes an account of up to 4 kB.
_MOST_SHARED = 2**13


@dataclass(frozen=True, eq=False)
class TreeEngine(Engine, Mergeable):
    """The engine for any model whose scores are a sum of trees."""

    name = "trees"

    forest: Forest
    reading: Reading | Readings
    rounding: float = Engine.rounding
    shares_jumps: bool = True

    @cached_property
    def cost(self) -> float:  # type: ignore[override]
        return 0.0018 * float((self.forest.sizes ** (2 / 3)).sum())

    def scores(self, points: Matrix, layout: Layout) -> Array:
        chunks = self._chunks(points.shape[0])
        return np.vstack([self._scores(self._read(points[c], layout)) for c in chunks])

    def estimate(self, paths: Paths) -> Estimate:
        layout, n = paths.layout, paths.rows.shape[0]
        owners, players = self._players(layout)
        parts = (self._totals(paths.of_rows(i), players)[:, 0] for i in self._chunks(n))
        if issparse(paths.rows):
            used = sparse.vstack([*map(sparse.csr_array, parts)], format="csr")
            entries = used.data, owners[used.indices], used.indptr
            return Estimate(sparse.csr_array(entries, (n, layout.n_features)))
        values = np.zeros((n, layout.n_features))
        for rows, part in zip(self._chunks(n), parts):
            values[rows, owners] = part
        return Estimate(values)

    def per_path(self, paths: Paths) -> Array:
        owners, players = self._players(paths.layout)
        n, m = paths.rows.shape[0], len(paths.weights)
        values = np.zeros((n, m, paths.layout.n_features))
        paths = replace(paths, weights=np.ones(m))
        for rows in self._chunks(n):
            totals = self._totals(paths.of_rows(rows), players, apart=True)
            values[rows, :, owners] = totals
        return values

    def pairs(self, paths: Paths) -> Matrix:
        return integrate_pairs(partial(by_segments, self), paths)

    def effect_of(self, feature: int, paths: Paths) -> Array:
        """A feature is held at one end of the paths by jumping at the other."""
        owners, players = self._players(paths.layout)
        effects = np.zeros((paths.rows.shape[0], paths.layout.n_features))
        for rows in self._chunks(len(effects)) if feature in owners else ():
            early, late = (
                self._totals(paths.of_rows(rows), players, held=(feature, when))[:, 0]
                for when in (EARLY, LATE)
            )
            effects[rows, owners] = early - late
        return effects

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        layout, moves, middle = segments.layout, segments.moves, segments.middle
        used, credits = np.unique(self.forest.columns), np.zeros(moves.shape)
        points = self._read(segments.points, layout)
        for some in self._chunks(len(moves)):
            own = objective.take(some)
            pairs = self._pairs(points, segments, some, own.contrast)
            follows = np.diff(segments.first[some], prepend=-2) == 1
            credits[some, used] = self._pair_totals(pairs, follows, own)
        slopes = np.divide(credits, moves, out=np.zeros(moves.shape), where=moves != 0)
        # Of a feature's columns, only those that the trees use can have a slope.
        moves = moves[middle] * np.isin(range(moves.shape[1]), used)
        slopes[middle] = layout.slopes_of(layout.fold(credits[middle]), moves)
        return slopes

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        points = self._read(segments.points, segments.layout)
        pairs = self._pairs(points, segments, slice(None), np.empty((0, 0)))
        return crossing_times(self.forest, pairs)

    def then(self, affine: Affine) -> "TreeEngine":
        return replace(self, forest=mixed(self.forest, affine.matrix, affine.offset))

    @property
    def n_scores(self) -> int:
        return len(self.forest.intercept)

    @classmethod
    def merged(cls, members: Sequence[Member], p: int) -> "TreeEngine":
        engines = [m.engine for m in members if isinstance(m.engine, cls)]
        columns, positions, readings = Readings.merge(
            [(e.reading, e.forest.columns, m.columns) for e, m in zip(engines, members)]
        )
        forest = side_by_side([engine.forest for engine in engines], positions, columns)
        return cls(forest, readings, max(engine.rounding for engine in engines))

    def _totals(
        self,
        paths: Paths,
        players: Indices,
        *,
        apart: bool = False,
        held: tuple[int, float] = (-1, 0.5),
    ) -> Array:
        """The attributions of some rows, for the owners of the used columns.

        They have an axis for the baselines, of length 1 unless those are kept apart.
        ``held`` is a feature that jumps, and when. Without a link, the trees that do
        not use it are then left out, since when it jumps is nothing to them.
        """
        forest, objective = self.forest, paths.objective
        ends = self._read(paths.rows, paths.layout)
        n_kept = len(paths.weights) if apart else 1
        totals = np.zeros((len(ends), n_kept, players.max(initial=-1) + 1))
        is_held = paths.layout.owners[forest.columns] == held[0]
        trees = np.ones(len(forest.roots), dtype=bool)
        if objective.is_linear and is_held.any():
            trees = self._uses @ is_held > 0
        for some, starts in self._baselines(paths):
            # Fresh arrays all have one Numba type, so the kernels compile once.
            fan = Fan(
                rows=ends,
                starts=in_lanes(starts.T),
                weights=paths.weights[some].astype(float),
                trees=trees,
                contrast=np.array(objective.contrast, np.float64, order="C"),
                players=players.astype(np.uint64),
                flips=self._flips(paths.layout) | is_held,
                jumps=np.where(is_held, held[1], 0.5),
                shared=UNSHARED if objective.is_linear else self._shared,
            )
            own = np.zeros(totals[:, some].shape) if apart else totals
            if not has_lanes():
                self._add_as_segments(fan, objective, own)
            elif objective.is_linear:
                sweep(forest, fan, empty_workspace(forest, fan), own, None)
            elif is_logistic(forest, fan, objective):
                sweep_logistic(forest, fan, own, self._scores(starts))
            else:
                sweep_linked(forest, fan, own, objective, self._scores(starts))
            if apart:
                totals[:, some] = own
        return totals

    def _add_as_segments(self, fan: Fan, objective: Objective, totals: Array) -> None:
        """What ``sweep`` does, more slowly, for a Numba that cannot compile it."""
        n, players = len(fan.rows), np.array([fan.players, fan.players])
        none = np.zeros(n, dtype=bool)
        for i, weight in enumerate(fan.weights):
            starts = np.tile(fan.starts[:, i], (n, 1))
            rules = fan.contrast, players, fan.flips, fan.jumps
            pairs = Pairs(starts, fan.rows, none, *rules)
            credits = self._pair_totals(pairs, none, objective)
            totals[:, i % totals.shape[1]] += weight * credits

    @cached_property
    def _shared(self) -> SharedSplits:
        return shared_splits(self.forest, _MOST_SHARED)

    @cached_property
    def _uses(self) -> Sparse:
        return column_uses(self.forest)

    def _pairs(
        self, points: Array, segments: Segments, some: slice, contrast: Array
    ) -> Pairs:
        """A column is its own player; in the middle, one column plays for its owner."""
        first = segments.first[some]
        used, own = np.unique(self.forest.columns, return_inverse=True)
        _, leaders, owner = np.unique(
            segments.layout.owners[used], return_index=True, return_inverse=True
        )
        return Pairs(
            starts=points[first],
            ends=points[first + 1],
            middle=segments.middle[some].copy(),
            contrast=np.array(contrast, np.float64, order="C"),
            players=np.array([own, leaders[owner][own]], np.uint64),
            flips=self._flips(segments.layout),
            jumps=np.full(len(own), 0.5),
        )

    def _pair_totals(self, pairs: Pairs, follows: Mask, objective: Objective) -> Array:
        """``follows`` marks the segments that start where the one before ends."""
        forest = self.forest
        totals = np.zeros((len(follows), len(np.unique(pairs.players))))
        if objective.is_linear:
            walk_pairs(forest, pairs, totals, None)
        else:
            walk_pairs_linked(forest, pairs, totals, objective, self._scores, follows)
        return totals

    def _players(self, layout: Layout) -> tuple[Indices, Indices]:
        """The owners of the used columns, and which of them each column's is."""
        return np.unique(layout.owners[self.forest.columns], return_inverse=True)

    def _flips(self, layout: Layout) -> Mask:
        columns = self.forest.columns
        return layout.flips[columns] | self.reading.is_categorical(columns)

    def _baselines(self, paths: Paths) -> Iterator[tuple[Indices, Array]]:
        """The baselines, a fan at a time, and where each lies among them."""
        n_blocks = np.clip(CHUNK // BLOCK // self._width, 1, MOST_BLOCKS)
        for some in slices(len(paths.weights), int(BLOCK * n_blocks)):
            starts = self._read(paths.baselines[some], paths.layout)
            # Neighbours in the busiest column go the same way, so more blocks are idle.
            order = np.argsort(starts[:, self._busiest].sum(axis=1), kind="stable")
            yield some.start + order, starts[order]

    @cached_property
    def _busiest(self) -> Indices:
        """The column with the most splits, if there are any."""
        return np.argsort(self._uses.sum(axis=0))[-1:]

    def _read(self, points: Matrix, layout: Layout) -> Array:
        return self.reading(points, layout.levels, self.forest.columns)

    def _scores(self, points: Array) -> Array:
        scores = np.tile(self.forest.intercept, (len(points), 1))
        add_leaves(self.forest, points, scores)
        # A probability of 0 or 1 must be exactly that, or its logit is all rounding.
        ends, noise = scores > 0.5, rounding_noise(self.forest)
        return np.where(np.abs(scores - ends) < noise, ends, scores)

    @property
    def _width(self) -> int:
        return max(len(self.forest.columns), len(self.forest.intercept), 16)

    def _chunks(self, n: int) -> Iterator[slice]:
        most = min(CHUNK // self._width, _WORK // len(self.forest.nodes))
        return slices(n, BLOCK * max(most // BLOCK, 1))
