"""Scale-free coordinates, in which the distance between two rows means something."""

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._types import Array, Mask, Matrix, issparse

# A matrix with no more cells than this is faster to multiply dense.
DENSE_CELLS = 2**22
_LARGEST = 1e100  # so that a square is finite


def scale_free(points: Matrix, weights: Array, coded: Mask | None) -> Matrix:
    """Rescale each column, and give each category and each NaN an indicator."""
    if issparse(points):
        points = sparse.csr_array(points)
        if np.prod(points.shape) <= DENSE_CELLS:
            points = points.toarray()
    if coded is None:
        coded = np.zeros(points.shape[1], dtype=bool)
    numbers, missing = _fill(points[:, ~coded], weights)
    values = numbers.data if issparse(numbers) else numbers
    np.clip(values, -_LARGEST, _LARGEST, out=values)
    numbers = numbers * (1 / _units(numbers, weights))
    if not issparse(numbers):
        numbers -= weights @ numbers
    blocks = [numbers, missing]
    blocks += [_one_hot(codes) for codes in dense(points[:, coded]).T]
    n_cells = len(weights) * sum(block.shape[1] for block in blocks)
    if n_cells <= max(DENSE_CELLS, 4 * numbers.size):
        return np.hstack([dense(block) for block in blocks])
    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")


def _fill(numbers: Matrix, weights: Array) -> tuple[Matrix, Matrix]:
    """Replace NaN by its column's mean; return the indicators of where it was."""
    if issparse(numbers):
        filled = numbers.copy()
        filled.data[np.isnan(filled.data)] = 0
        return filled, np.empty((len(weights), 0))
    missing = ~np.isfinite(numbers)
    known = np.maximum(weights @ ~missing, np.finfo(float).tiny)
    means = weights @ np.where(missing, 0, numbers) / known
    return np.where(missing, means, numbers), missing[:, missing.any(axis=0)]


def _units(numbers: Matrix, weights: Array) -> Array:
    """The size of a typical change in each column.

    The standard deviation would make a rare category or a rare word outweigh every
    other column. So a column with two values is measured by their difference, and
    any other by its variance per non-zero entry.
    """
    low, high = (dense(end).ravel() for end in (numbers.min(0), numbers.max(0)))
    means = weights @ numbers
    if issparse(numbers):
        # Sparse columns stay uncentred, and rounding drowns a spread below the floor.
        variances = np.maximum(weights @ numbers**2 - means**2, 1e-10 * means**2)
    else:
        variances = weights @ (numbers - means) ** 2
    # The Bhatia-Davis bound on the variance is reached only by two-valued columns.
    two_valued = variances >= (1 - 1e-6) * (high - means) * (means - low)
    non_zero = np.maximum(weights @ (numbers != 0), np.finfo(float).tiny)
    spans = np.maximum(high - low, np.sqrt(variances))
    units = np.where(two_valued, spans, np.sqrt(variances / non_zero))
    return np.where((high > low) & (units > 0), units, np.inf)


def _one_hot(codes: Array) -> Matrix:
    levels = np.unique(codes, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), levels)))
