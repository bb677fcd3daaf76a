"""The mean of approximate paths, and its error, from a second look at some of them.

One path in eight is integrated again, with twice the steps and other random numbers.
How much these paths change tells the noise, which averages out over the baselines.
How far they change alike tells the bias, which does not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from .._chunks import slices
from .._types import Array, Indices, Matrix, issparse
from .base import Estimate, Paths

_SHARE_CHECKED, _FEWEST_CHECKED = 1 / 8, 4
# Twice the steps remove half of a bias that falls as 1/n, and 3/4 if it falls as 1/n².
_BIAS_PER_CHANGE = 1.5
_CELLS = 2**19  # in the attributions of the paths that are held together


class Rule(Protocol):
    """Integrates the path from each ``baseline[i]`` to ``row[i]``, times its weight.

    The result has shape (len(row), n_features). If ``finer``, the rule takes twice its
    usual steps, or more where those are too few for the error to have begun to fall.
    """

    def __call__(
        self, paths: Paths, row: Indices, baseline: Indices, /, *, finer: bool
    ) -> Matrix: ...


def integrate(rule: Rule, paths: Paths, width: int | None = None) -> Matrix:
    """Sum each row's paths. If they are sparse, each has at most ``width`` numbers."""
    return _stack(
        [
            sum(block.total(block.values) for block in _blocks(rule, some, size))
            for some, size in _chunks(paths, width)
        ]
    )


def integrate_with_errors(
    rule: Rule, paths: Paths, width: int | None = None
) -> Estimate:
    """The same, with the errors of the sums."""
    parts = [_estimate(rule, some, size) for some, size in _chunks(paths, width)]
    return Estimate(*map(_stack, zip(*parts)))


def share_checked(n_baselines: int) -> float:
    """The share of a row's paths that are integrated again, at most."""
    return float(np.clip(_FEWEST_CHECKED / n_baselines, _SHARE_CHECKED, 1))


def squared_norms(values: Matrix) -> Array:
    """Of each row."""
    squares = values.power(2) if issparse(values) else values**2
    return np.asarray(squares @ np.ones(values.shape[1]))


@dataclass(frozen=True, eq=False)
class _Block:
    """The paths from a run of baselines to each of n rows, listed row after row."""

    n: int
    row: Indices
    baseline: Indices
    values: Matrix

    def total(self, values: Matrix, among: Indices | slice = slice(None)) -> Matrix:
        """Each row's sum of ``values``, which belong to some of the paths."""
        row = self.row[among]
        starts = np.searchsorted(row, np.arange(self.n + 1))
        members = np.ones(len(row)), np.arange(len(row)), starts
        return sparse.csr_array(members, shape=(self.n, len(row))) @ values

    def sample(self, paths: Paths) -> tuple[Indices, Array]:
        """The paths to check, and the chance that each had, by systematic sampling.

        Large paths are likelier. One that grazes a jump has huge and opposite shares,
        and can hold most of its row's error.
        """
        weights = paths.weights[self.baseline].reshape(self.n, -1)
        share = share_checked(len(paths.weights))
        sizes = squared_norms(self.values).reshape(self.n, -1) / weights
        # A path that seems flat may have stepped over a bump, so it keeps a chance.
        sizes = 0.8 * _normalised(sizes) + 0.2 * _normalised(weights)
        chances = np.minimum(share * sizes.shape[1] * _normalised(sizes), 1)
        if share == 1:
            chances[:] = 1
        offset = np.random.default_rng([paths.seed, self.baseline[0]]).random()
        counts = np.floor(offset + chances.cumsum(axis=1))
        chosen = np.flatnonzero(np.diff(counts, axis=1, prepend=0))
        return chosen, chances.ravel()[chosen]


def _chunks(paths: Paths, width: int | None) -> Iterator[tuple[Paths, int]]:
    """A few rows at a time, and how many baselines to take at a time.

    The latter decides which paths are checked, so it must not depend on the rows.
    """
    d = paths.layout.n_features
    size = min(max(_CELLS // d, 16), len(paths.weights))
    width = width if width and issparse(paths.rows) else d
    for rows in slices(paths.rows.shape[0], _CELLS // (size * max(width, 8))):
        yield paths.of_rows(rows), size


def _blocks(rule: Rule, paths: Paths, size: int) -> Iterator[_Block]:
    n = paths.rows.shape[0]
    for run in slices(len(paths.weights), size):
        row, baseline = np.mgrid[:n, run].reshape(2, -1)
        yield _Block(n, row, baseline, rule(paths, row, baseline, finer=False))


def _estimate(rule: Rule, paths: Paths, size: int) -> tuple[Matrix, Matrix, Matrix]:
    """Values, variances and biases. A checked path stands for 1 / chance of them."""
    again = replace(paths, seed=paths.seed + 2**32)
    sums: list[Matrix] = [0] * 5
    for block in _blocks(rule, paths, size):
        chosen, chances = block.sample(paths)
        changes = block.values[chosen]
        if len(chosen):
            pairs = block.row[chosen], block.baseline[chosen]
            changes = changes - rule(again, *pairs, finer=True)
        scaled = _times(1 / chances, changes)
        terms = scaled * changes, scaled, scaled**2, scaled**4
        totals = block.total(block.values), *(block.total(t, chosen) for t in terms)
        sums = [a + b for a, b in zip(sums, totals)]
    values, variances, *moments = sums
    return values, variances, _biases(*moments)


def _biases(sums: Matrix, squares: Matrix, fourths: Matrix) -> Matrix:
    """What is left of the changes' sum, once that which chance explains is removed.

    The squared bias is estimated by the products of different paths' changes. Without
    bias they add up to about 0, and one standard deviation of that is taken off.
    """
    ones, size = np.ones(sums.shape[1]), squared_norms(sums)
    products = size - squares @ ones
    noise = np.sqrt(2 * np.maximum(squared_norms(squares) - fourths @ ones, 0))
    share = np.maximum(products - noise, 0) / np.where(size > 0, size, 1)
    return _times(_BIAS_PER_CHANGE * np.sqrt(share), sums)


def _normalised(sizes: Array) -> Array:
    totals = sizes.sum(axis=1, keepdims=True)
    return sizes / np.where(totals > 0, totals, 1)


def _times(factors: Array, values: Matrix) -> Matrix:
    """Each row times its factor."""
    if issparse(values):
        return sparse.csr_array(values.multiply(factors[:, None]))
    return factors[:, None] * values


def _stack(parts: Sequence[Matrix]) -> Matrix:
    if issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts)
