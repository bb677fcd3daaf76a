"""Few positive weights that make a quadratic small, by matching pursuit."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from .._types import Array, Indices
from .support import Support

NO_ROWS = Support(np.empty(0, dtype=np.intp), np.empty(0))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The objective vᵀ·matrix·v − 2·target·v, over the candidates' weights v.

    A step costs the cube of the number of rows in use, so each adds or drops a share
    of them. The last few steps then take most of the time.
    """

    matrix: Array
    target: Array

    def grow(self, herd: Support, size: int) -> Support:
        """Add the rows of steepest descent until there are ``size``, or none helps."""
        for _ in range(200):
            descent = self.target - herd.weights @ self.matrix[herd.rows]
            descent[herd.rows] = 0
            helpful = int(np.count_nonzero(descent > 1e-10))
            batch = min(1 + len(herd.rows) // 8, size - len(herd.rows), helpful)
            if batch <= 0:
                break
            herd, _ = self._solve(np.union1d(herd.rows, np.argsort(-descent)[:batch]))
        return herd

    def prune(self, herd: Support, size: int) -> Support:
        """Drop the rows that the others best make up for, until there are ``size``."""
        own = Quadratic(self._among(herd.rows), self.target[herd.rows])
        kept, factor = own._solve(np.arange(len(herd.rows)))
        while (excess := len(kept.rows) - size) > 0:
            inverse = dtrtri(factor, lower=True, overwrite_c=True)[0]
            # How much the objective rises without a row, once the rest are reweighted.
            losses = kept.weights**2 / np.vecdot(inverse.T, inverse.T)
            batch = 1 + min(excess // 2, len(kept.rows) // 6)
            kept, factor = own._solve(np.delete(kept.rows, np.argsort(losses)[:batch]))
        return herd.subset(kept)

    def _solve(self, rows: Indices) -> tuple[Support, Array]:
        """The best weights on ``rows``, less those whose weights would be negative.

        Also returns the Cholesky factor of the matrix among the rows that are left.
        """
        while True:
            matrix = self._among(rows).T
            factor = cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
            weights = cho_solve((factor, True), self.target[rows], check_finite=False)
            if (weights > 0).all():
                return Support(rows, weights), factor
            rows = rows[weights > 0]

    def _among(self, rows: Indices) -> Array:
        return self.matrix.take(rows, axis=0).take(rows, axis=1)
