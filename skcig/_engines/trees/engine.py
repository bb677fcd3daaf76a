"""Exact integrated gradients for a forest, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._inputs import Matrix
from ..._models.space import Space
from ..base import Engine, Paths
from .arrays import Forest
from .buffers import BLOCK, Block, empty_scratch
from .crossings import walk
from .linked import walk_linked
from .reading import Reading
from .routing import add_leaves

#: The numbers, rows times used columns, to hold densely at once.
CHUNK = 2**18


@dataclass(frozen=True, eq=False)
class TreeEngine(Engine):
    """The engine for any model whose scores are a sum of trees."""

    name: ClassVar[str] = "trees"

    forest: Forest
    reading: Reading
    tolerance: float = 1e-9

    def scores(self, points: Matrix, space: Space) -> NDArray[np.float64]:
        chunks = self._chunks(points.shape[0])
        return np.vstack([self._scores(self._read(points[c], space)) for c in chunks])

    def attribute(self, paths: Paths) -> Matrix:
        space, n = paths.space, paths.rows.shape[0]
        owners, players = np.unique(
            space.owners[self.forest.columns], return_inverse=True
        )
        if sparse.issparse(paths.rows):
            parts = [
                sparse.csr_array(self._totals(paths, rows, players))
                for rows in self._chunks(n)
            ]
            used = sparse.vstack(parts, format="csr")
            return sparse.csr_array(
                (used.data, owners[used.indices], used.indptr), (n, space.n_features)
            )
        values = np.zeros((n, space.n_features))
        for rows in self._chunks(n):
            values[rows, owners] = self._totals(paths, rows, players)
        return values

    def _totals(
        self, paths: Paths, rows: slice, players: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """The attributions of some rows, for the owners of the used columns."""
        forest, space = self.forest, paths.space
        flips = space.flips.copy()
        flips[list(self.reading.categorical)] = True
        ends = self._read(paths.rows[rows], space)
        n_players = int(players.max(initial=-1)) + 1
        totals = np.zeros((len(ends), 1 + n_players))
        scratch = empty_scratch(forest, n_players)
        # Fresh arrays all have one Numba type, so the kernel compiles once.
        block_from = partial(
            Block,
            rows=ends,
            contrast=np.array(paths.contrast[rows], np.float64, order="C"),
            players=(players + 1).astype(np.uint64),
            flips=flips[forest.columns],
        )
        for starts, weights in self._baselines(paths):
            block = block_from(starts=starts.T.copy(), weights=weights.astype(float))
            if paths.link.is_identity:
                walk(forest, block, scratch, totals, None)
            else:
                origins = self._scores(starts)
                walk_linked(forest, block, scratch, totals, paths.link, origins)
        return totals[:, 1:]

    def _baselines(
        self, paths: Paths
    ) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """The baselines and their weights, a block at a time."""
        for chunk in self._chunks(len(paths.weights)):
            starts = self._read(paths.baselines[chunk], paths.space)
            weights = paths.weights[chunk]
            for first in range(0, len(weights), BLOCK):
                yield starts[first : first + BLOCK], weights[first : first + BLOCK]

    def _read(self, points: Matrix, space: Space) -> NDArray[np.float64]:
        return self.reading(points, space, self.forest.columns)

    def _scores(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        scores = np.tile(self.forest.intercept, (len(points), 1))
        add_leaves(self.forest, points, scores)
        return scores

    def _chunks(self, n: int) -> Iterator[slice]:
        width = max(len(self.forest.columns), len(self.forest.intercept), 16)
        size = BLOCK * max(CHUNK // (BLOCK * width), 1)
        return (slice(first, first + size) for first in range(0, max(n, 1), size))
