"""The columns in which the path from baseline to row is straight."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._inputs import Encoding, Matrix, Schema, dense


@dataclass(frozen=True, eq=False)
class Space:
    """The p columns that leave a Pipeline's column-wise steps.

    Attributes
    ----------
    encoding : Encoding
        The meaning of the numbers in a point. ``encoding.levels`` lists the values
        behind the codes of each column that does not hold numbers. It may grow from
        one batch of rows to the next.
    owners : ndarray of shape (p,)
        The input feature that each column came from. Columns with one owner move
        together, and are one player under Shapley's rule.
    n_features : int
        The number of input features. One that owns no column gets 0.
    flips : ndarray of shape (p,)
        The columns that jump at t = ½ rather than move gradually. Any other column
        does too on a path where it is NaN at either end.
    """

    encoding: Encoding
    owners: NDArray[np.intp]
    n_features: int
    flips: NDArray[np.bool_]

    @classmethod
    def of(cls, X: Any) -> "Space":
        """The space of a model that takes ``X`` itself: each column is a feature."""
        schema, table = Schema.learn(X)
        encoding = Encoding.learn(schema, table)
        owners = np.arange(table.shape[1])
        return cls(
            encoding, owners, len(owners), np.isin(owners, list(encoding.levels))
        )

    def decode(self, points: Matrix) -> Any:
        """The input that the rest of the model takes for these points."""
        return self.encoding.decode(points, whole=self.flips)

    def fold(self, values: Matrix) -> Matrix:
        """Sum values of shape (n, p) over each owner, to shape (n, n_features)."""
        p = len(self.owners)
        if p == self.n_features and np.array_equal(self.owners, np.arange(p)):
            return values
        membership = sparse.csr_array(
            (np.ones(p), self.owners, np.arange(p + 1)), shape=(p, self.n_features)
        )
        return values @ membership


@dataclass(frozen=True, eq=False)
class Affine:
    """Steps that mix columns linearly: ``points @ matrix + offset``."""

    matrix: Matrix
    offset: NDArray[np.float64]

    def __call__(self, points: Matrix) -> NDArray[np.float64]:
        return dense(points @ self.matrix) + self.offset

    def densified(self) -> "Affine":
        """The same map with a dense matrix, as engines take it."""
        return Affine(self.matrix.toarray(), self.offset)
