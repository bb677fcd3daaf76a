"""From the mean gradients at a network's first layer to attributions.

With g the mean gradient along a path with respect to the first layer's levels, and W
that layer's matrix, the path's attribution is (x - b) ⊙ (W g).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Matrix, Sparse, issparse
from ..base import Mergeable
from ..links import Affine
from ..objective import Objective
from ..paths import Estimate, Paths
from ..quadrature import Pullback
from ..smooth import SmoothEngine
from .integrals import in_pairs, to_rows
from .layers import RELU, Head

_BLOCK = 2**17  # numbers in a block of mean gradients, which should stay in cache
_MAX_CELLS = 2**22  # in a dense copy of rows or baselines
_MAX_ROWS = 256
_MANY_ROWS = 16  # enough to repay a matrix product for each baseline


@dataclass(frozen=True, eq=False)
class NetworkEngine(SmoothEngine, Mergeable):
    """Integrated gradients of ``head(first(x))``."""

    name = "network"

    first: Affine
    head: Head
    tolerance: float = SmoothEngine.tolerance
    rounding: float = SmoothEngine.rounding

    @property
    def cost(self) -> float:  # type: ignore[override]
        layers = self.head.layers
        has_closed_form = self.head.activation is RELU and len(layers) <= 2
        n_weights = sum(layer.matrix.size for layer in layers)
        return n_weights * (4e-4 if has_closed_form else 1.5e-3)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        scores, pullback = self.head.linearise(self.first(points))
        return scores, lambda slopes: pullback(slopes) @ self.first.matrix.T

    def after(self, affine: Affine) -> "NetworkEngine":
        return replace(self, first=affine.then(self.first))

    def n_pairs(self, p: int) -> int:
        """The levels at both ends stay in cache."""
        most = _BLOCK // (2 * len(self.first.offset))
        return max(1, min(most, super().n_pairs(p)))

    def mean_gradients(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        n_steps: int | None = None,
    ) -> Array:
        levels = self.first(starts), self.first(ends)
        return in_pairs(self.head, *levels, objective) @ self.first.matrix.T

    def estimate(self, paths: Paths) -> Estimate:
        (n, p), m = paths.rows.shape, paths.baselines.shape[0]
        values = np.zeros((n, paths.layout.n_features))
        n_baselines = 4096 if issparse(paths.rows) else min(4096, _MAX_CELLS // p)
        for some in slices(m, n_baselines):
            baselines = _Baselines(
                self.first, paths.baselines[some], paths.weights[some]
            )
            for i in slices(n, min(_MAX_ROWS, _MAX_CELLS // p)):
                chunk = paths.of_rows(i)
                values[i] += paths.layout.fold(self._attribute(chunk, baselines))
        return Estimate(values)

    def _attribute(self, paths: Paths, baselines: "_Baselines") -> Array:
        """Σ w (x - b) ⊙ W g, as (x - c) ⊙ W Σ w g less Σ w (b - c) ⊙ W g."""
        levels = self.first(paths.rows)
        toward = to_rows(self.head, levels, baselines.levels, paths.objective)
        total = np.zeros(levels.size)
        shares = np.zeros(paths.rows.shape[::-1])
        for block in slices(len(baselines.weights), _BLOCK // levels.size):
            gradients = toward(block)
            total += baselines.weights[block] @ gradients.reshape(-1, levels.size)
            baselines.add_shares(block, gradients, shares)
        mean = total.reshape(levels.shape) @ self.first.matrix.T
        return (dense(paths.rows) - baselines.centre) * mean - shares.T


@dataclass(frozen=True, eq=False)
class _Baselines:
    """Weighted baselines, measured from a centre c that makes them sparse."""

    first: Affine
    points: Matrix
    weights: Array

    @cached_property
    def levels(self) -> Array:
        return self.first(self.points)

    @cached_property
    def centre(self) -> Array:
        """A median, which for a one-hot column is its commoner value."""
        if issparse(self.points):
            return np.zeros(self.points.shape[1])
        sample = np.sort(self.points[:15], axis=0)
        return sample[len(sample) // 2]

    @cached_property
    def offsets(self) -> Matrix:
        """w (b - c)."""
        if issparse(self.points):
            return sparse.csr_array(self.points.multiply(self.weights[:, None]))
        return self.weights[:, None] * (self.points - self.centre)

    @cached_property
    def sparse_offsets(self) -> Sparse:
        return sparse.csr_array(self.offsets)

    def add_shares(self, block: slice, gradients: Array, shares: Array) -> None:
        """Add Σ w (b - c) ⊙ W g over a block of baselines to ``shares``, (p, n)."""
        matrix = self.first.matrix
        if shares.shape[1] < _MANY_ROWS:
            offsets = self.offsets[block].T
            for i in range(shares.shape[1]):
                shares[:, i] += np.vecdot(offsets @ gradients[:, i], matrix)
            return
        stored = self.sparse_offsets
        for b, gradient in enumerate(gradients, block.start):
            entries = slice(stored.indptr[b], stored.indptr[b + 1])
            columns = stored.indices[entries]
            product = matrix[columns] @ gradient.T
            product *= stored.data[entries, None]
            shares[columns] += product
