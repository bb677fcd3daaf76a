"""Exact integrated gradients for a forest, in chunks of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._types import Array, Indices, Mask, Matrix, issparse
from ..base import Engine, Layout, Member, Paths, Segments
from ..links import Affine
from ..objective import Objective
from .arrays import Forest, mixed, rounding_noise, side_by_side
from .buffers import BLOCK, Block, Pairs, empty_scratch, in_blocks, lanes_of
from .crossings import walk
from .linked import crossing_times, walk_linked, walk_pairs_linked
from .pairs import walk_pairs
from .reading import Reading, Readings
from .routing import add_leaves

#: The numbers, rows times used columns, to hold densely at once.
CHUNK = 2**18
# Rows times nodes in one call of a kernel, which Ctrl-C cannot end: under a second.
_WORK = 2**25


@dataclass(frozen=True, eq=False)
class TreeEngine(Engine):
    """The engine for any model whose scores are a sum of trees."""

    name = "trees"

    forest: Forest
    reading: Reading | Readings
    rounding: float = Engine.rounding
    shares_jumps: bool = True

    def scores(self, points: Matrix, layout: Layout) -> Array:
        chunks = self._chunks(points.shape[0])
        return np.vstack([self._scores(self._read(points[c], layout)) for c in chunks])

    def attribute(self, paths: Paths) -> Matrix:
        layout, n = paths.layout, paths.rows.shape[0]
        owners, players = self._players(layout)
        if issparse(paths.rows):
            parts = [
                sparse.csr_array(self._totals(paths.of_rows(rows), players))
                for rows in self._chunks(n)
            ]
            used = sparse.vstack(parts, format="csr")
            return sparse.csr_array(
                (used.data, owners[used.indices], used.indptr), (n, layout.n_features)
            )
        values = np.zeros((n, layout.n_features))
        for rows in self._chunks(n):
            values[rows, owners] = self._totals(paths.of_rows(rows), players)
        return values

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        layout, moves, middle = segments.layout, segments.moves, segments.middle
        used, credits = np.unique(self.forest.columns), np.zeros(moves.shape)
        points = self._read(segments.points, layout)
        for some in self._chunks(len(moves)):
            own, first = objective.take(some), segments.first[some]
            pairs = self._pairs(points, segments, some, own.contrast)
            credits[some, used] = self._pair_totals(pairs, points, first, own)
        slopes = np.divide(credits, moves, out=np.zeros(moves.shape), where=moves != 0)
        # Of a feature's columns, only those that the trees use can have a slope.
        moves = moves[middle] * np.isin(range(moves.shape[1]), used)
        slopes[middle] = layout.slopes_of(layout.fold(credits[middle]), moves)
        return slopes

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        points = self._read(segments.points, segments.layout)
        pairs = self._pairs(points, segments, slice(None), np.empty((0, 0)))
        scratch = empty_scratch(self.forest, len(self.forest.columns))
        return crossing_times(self.forest, pairs, scratch, len(segments.first))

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

    def _totals(self, paths: Paths, players: Indices) -> Array:
        """The attributions of some rows, for the owners of the used columns."""
        forest, objective = self.forest, paths.objective
        ends = self._read(paths.rows, paths.layout)
        n_players = int(players.max(initial=0))
        totals = np.zeros((len(ends), 1 + n_players))
        scratch = empty_scratch(forest, n_players)
        # Fresh arrays all have one Numba type, so the kernel compiles once.
        block_from = partial(
            Block,
            rows=ends,
            contrast=np.array(objective.contrast, np.float64, order="C"),
            players=players.astype(np.uint64),
            flips=self._flips(paths.layout),
        )
        for starts, weights in self._baselines(paths):
            block = block_from(starts=starts.T.copy(), weights=weights.astype(float))
            if objective.is_linear:
                walk(forest, block, scratch, totals, None)
            else:
                origins = self._scores(starts)
                walk_linked(forest, block, scratch, totals, objective, origins)
        return totals[:, 1:]

    def _pairs(
        self, points: Array, segments: Segments, some: slice, contrast: Array
    ) -> Pairs:
        """A column is its own player; in the middle, one column plays for its owner."""
        first, (used, own) = (
            segments.first[some],
            np.unique(self.forest.columns, return_inverse=True),
        )
        _, leaders, owner = np.unique(
            segments.layout.owners[used], return_index=True, return_inverse=True
        )
        players = 1 + np.array([own, leaders[owner][own]])
        return Pairs(
            starts=in_blocks(points, first),
            ends=in_blocks(points, first + 1),
            lanes=lanes_of(np.ones(len(first), dtype=bool)),
            middle=lanes_of(segments.middle[some]),
            contrast=np.array(contrast, np.float64, order="C"),
            players=players.astype(np.uint64),
            flips=self._flips(segments.layout),
        )

    def _pair_totals(
        self, pairs: Pairs, points: Array, first: Indices, objective: Objective
    ) -> Array:
        """The credits on the segments that start at ``points[first]``."""
        n_players = int(pairs.players.max(initial=0))
        totals = np.zeros((len(first), 1 + n_players))
        scratch = empty_scratch(self.forest, n_players)
        if objective.is_linear:
            walk_pairs(self.forest, pairs, scratch, totals, None)
        else:
            walk_pairs_linked(
                *(self.forest, pairs, scratch, totals, objective),
                scores_at_starts=lambda chosen: self._scores(points[first[chosen]]),
                follows=np.diff(first, prepend=-2) == 1,
            )
        return totals[:, 1:]

    def _players(self, layout: Layout) -> tuple[Indices, Indices]:
        """The owners of the used columns; and which each column's is, from 1."""
        owners, players = np.unique(
            layout.owners[self.forest.columns], return_inverse=True
        )
        return owners, players + 1

    def _flips(self, layout: Layout) -> Mask:
        columns = self.forest.columns
        return layout.flips[columns] | self.reading.is_categorical(columns)

    def _baselines(self, paths: Paths) -> Iterator[tuple[Array, Array]]:
        """The baselines and their weights, a block at a time."""
        for chunk in self._chunks(len(paths.weights)):
            starts = self._read(paths.baselines[chunk], paths.layout)
            weights = paths.weights[chunk]
            for first in range(0, len(weights), BLOCK):
                yield starts[first : first + BLOCK], weights[first : first + BLOCK]

    def _read(self, points: Matrix, layout: Layout) -> Array:
        return self.reading(points, layout.levels, self.forest.columns)

    def _scores(self, points: Array) -> Array:
        scores = np.tile(self.forest.intercept, (len(points), 1))
        add_leaves(self.forest, points, scores)
        ends = scores > 0.5
        return np.where(
            np.abs(scores - ends) < rounding_noise(self.forest), ends, scores
        )

    def _chunks(self, n: int) -> Iterator[slice]:
        width = max(len(self.forest.columns), len(self.forest.intercept), 16)
        most = min(CHUNK // width, _WORK // len(self.forest.nodes))
        return slices(n, BLOCK * max(most // BLOCK, 1))
