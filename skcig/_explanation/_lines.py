"""Symmetric matrices of interactions, held as the lines of some named features.

A pair without a named feature is 0, so these lines and the diagonal are all there is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._storage import record
from .._types import Array, Indices
from . import _cells

_MOST_CELLS = 2**28


def check_size(n_rows: int, n_features: int, n_lines: int) -> None:
    """Refuse lines that are too large to hold."""
    if (n_cells := n_rows * n_lines * n_features) > _MOST_CELLS:
        n_most = _MOST_CELLS // (n_lines * n_features)
        raise ValueError(
            f"The interactions of {n_features:,} features in {n_rows:,} rows would "
            f"take {8e-9 * n_cells:,.1f} GB, and the limit is "
            f"{8e-9 * _MOST_CELLS:.1f} GB. "
            + f"Take at most {n_most:,} rows at a time, or name" * (n_most > 0)
            + "Name" * (n_most == 0)
            + " a few features with features= and read the result with top or group."
        )


@record("lines")
@dataclass(frozen=True, eq=False)
class NamedLines:
    """The matrices of n rows, or of a single row without that axis."""

    #: The positions of the named features, in increasing order.
    named: Indices  # (k,)
    #: Their lines.
    cells: Array  # (n, k, d)
    diagonal: Array  # (n, d)

    @classmethod
    def whole(cls, matrices: Array) -> "NamedLines":
        """Every line, without a copy."""
        diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
        return cls(np.arange(matrices.shape[-1]), matrices, diagonal)

    @classmethod
    def of(cls, named: Indices, cells: Array, totals: Array) -> "NamedLines":
        """Fill in the diagonal, so that each feature's line adds up to its total.

        A pair of two named features gets the mean of its two cells.
        """
        order = np.argsort(named)
        named, cells = np.asarray(named)[order], cells[:, order]
        own, among = np.arange(len(named)), cells[:, :, named]
        cells[:, :, named] = (among + among.transpose(0, 2, 1)) / 2
        cells[:, own, named] = 0
        diagonal = totals - _line_sums(named, cells)
        cells[:, own, named] = diagonal[:, named]
        return cls(named, cells, diagonal)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole matrices."""
        return (*self.diagonal.shape, self.diagonal.shape[-1])

    @property
    def is_whole(self) -> bool:
        return len(self.named) == self.shape[-1]

    def map(self, change: Callable[[Array], Array]) -> "NamedLines":
        """Select, add or reduce rows."""
        return NamedLines(self.named, change(self.cells), change(self.diagonal))

    def chunks(self) -> list[slice]:
        """Split the rows into runs that are small enough to be copied."""
        n, k, d = self.cells.shape
        return _cells.row_chunks((n, k * d))

    def matrices(self) -> Array:
        """Write out the whole matrices."""
        if self.is_whole:
            return self.cells
        d = self.shape[-1]
        check_size(self.diagonal.size // d, d, d)
        matrices = np.zeros(self.shape)
        matrices[..., np.arange(d), np.arange(d)] = self.diagonal
        matrices[..., self.named, :] = self.cells
        matrices[..., :, self.named] = self.cells.swapaxes(-1, -2)
        return matrices

    def line(self, j: int) -> Array:
        """Every feature's interaction with feature j, in an array of shape (n, d)."""
        if j in self.named:
            return self.cells[..., np.searchsorted(self.named, j), :]
        line = np.zeros(self.diagonal.shape)
        line[..., self.named], line[..., j] = self.cells[..., j], self.diagonal[..., j]
        return line

    def pairs(self) -> tuple[Indices, Indices]:
        """The line and the column of one cell for each pair, in the features' order."""
        features = np.arange(self.shape[-1])
        is_listed = (features > self.named[:, None]) | ~np.isin(features, self.named)
        lines, columns = np.nonzero(is_listed)
        ends = self.named[lines], columns
        order = np.lexsort((np.maximum(*ends), np.minimum(*ends)))
        return lines[order], columns[order]

    def grouped(self, groups: list[list[int]]) -> "NamedLines":
        """Add up the cells between each two groups. A group within is its diagonal."""
        n, k, d = self.cells.shape
        owner = np.empty(d, np.intp)
        for g, members in enumerate(groups):
            owner[members] = g
        named, line_of = np.unique(owner[self.named], return_inverse=True)
        totals = _line_sums(self.named, self.cells)
        unnamed = np.setdiff1d(np.arange(d), self.named)
        totals[:, unnamed] += self.diagonal[:, unnamed]
        # `of` takes the mean of the two cells of named groups. A pair with an unnamed
        # feature is in only one of them, so there it must count twice.
        times = np.ones(d)
        times[unnamed] += np.isin(owner[unnamed], named)
        cells = np.zeros((n, len(named), len(groups)))
        for a in range(k):
            cells[:, line_of[a]] += _cells.sum_columns(self.cells[:, a] * times, groups)
        return NamedLines.of(named, cells, _cells.sum_columns(totals, groups))


def _line_sums(named: Indices, cells: Array) -> Array:
    """What ``cells`` hold of each feature's line, added up."""
    sums = cells.sum(axis=1)
    sums[:, named] = cells.sum(axis=2)
    return sums
