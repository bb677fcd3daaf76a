"""The mean of approximate paths, and its error, from a second look at some of them.

One path in eight is integrated again, with twice the steps and other random numbers.
How much these paths change tells the noise, which averages out over the baselines.
How far they change alike tells the bias, which does not.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._types import Array, Indices, Matrix, issparse
from .base import Estimate, PathBatch, Paths

_SHARE_CHECKED, _FEWEST_CHECKED = 1 / 8, 4
# Twice the steps remove half of a bias that falls as 1/n, and 3/4 if it falls as 1/n².
_BIAS_PER_CHANGE = 1.5
_CELLS = 2**19  # in the attributions of the paths that are held together

#: ``rule(batch, finer)`` is each path's attribution times its weight, of shape
#: (n_paths, n_features). If ``finer``, the rule takes twice its usual steps, or more
#: where those are too few for the error to have begun to fall.
Rule: TypeAlias = Callable[[PathBatch, bool], Matrix]


def integrate(
    rule: Rule, paths: Paths, *, is_exact: bool = False, keeps_sparse: bool = False
) -> Estimate:
    """Sum each row's paths; and unless the rule is exact, estimate the sums' errors.

    A rule that ``keeps_sparse`` rows sparse can be given more of them at once.
    """
    d, is_checked = paths.layout.n_features, paths.measures_error and not is_exact
    width = paths.width if keeps_sparse and issparse(paths.rows) else d
    batches = paths.batches(_CELLS // max(width, 8), max(_CELLS // d, 16))
    parts: list[list[Matrix]] = []
    for rows, group in groupby(batches, key=lambda item: item[0]):
        sums: list[Matrix] = [0] * 5
        for _, _, batch in group:
            values = rule(batch, False)
            totals = [_by_row(values, batch.row, rows)]
            if is_checked:
                totals += _check(rule, batch, values, rows)
            sums = [a + b for a, b in zip(sums, totals)]
        parts.append([*sums[:2], _biases(*sums[2:])] if is_checked else sums)
    return Estimate(*map(_stack, zip(*parts)))


def integrate_pairs(rule: Rule, pairs: Paths) -> Array:
    """What :meth:`Engine.pairs` returns."""
    each = np.arange(len(pairs.weights))
    return dense(rule(PathBatch(pairs, each, each), False)) / pairs.weights[:, None]


def share_checked(n_baselines: int) -> float:
    """The share of a row's paths that are integrated again, at most."""
    return float(np.clip(_FEWEST_CHECKED / n_baselines, _SHARE_CHECKED, 1))


def squared_norms(values: Matrix) -> Array:
    """Of each row."""
    squares = values.power(2) if issparse(values) else values**2
    return np.asarray(squares @ np.ones(values.shape[1]))


def _check(rule: Rule, batch: PathBatch, values: Matrix, rows: slice) -> list[Matrix]:
    """Integrate some paths again. For each row: the variance, and what `_biases` takes.

    A checked path stands for 1 / chance of them.
    """
    chosen, chances = _sample(batch, values, rows.stop - rows.start)
    changes = values[chosen]
    if len(chosen):
        reseeded = replace(batch.paths, seed=batch.paths.seed + 2**32)
        changes = changes - rule(replace(batch.take(chosen), paths=reseeded), True)
    scaled = _times(1 / chances, changes)
    terms = scaled * changes, scaled, scaled**2, scaled**4
    return [_by_row(term, batch.row[chosen], rows) for term in terms]


def _sample(batch: PathBatch, values: Matrix, n_rows: int) -> tuple[Indices, Array]:
    """The paths to check, and the chance that each had, by systematic sampling.

    Large paths are likelier. One that grazes a jump has huge and opposite shares,
    and can hold most of its row's error.
    """
    weights = batch.weights.reshape(n_rows, -1)
    share = share_checked(len(batch.paths.weights))
    sizes = squared_norms(values).reshape(n_rows, -1) / weights
    # A path that seems flat may have stepped over a bump, so it keeps a chance.
    sizes = 0.8 * _normalised(sizes) + 0.2 * _normalised(weights)
    chances = np.minimum(share * sizes.shape[1] * _normalised(sizes), 1)
    if share == 1:
        chances[:] = 1
    offset = np.random.default_rng([batch.paths.seed, batch.baseline[0]]).random()
    counts = np.floor(offset + chances.cumsum(axis=1))
    chosen = np.flatnonzero(np.diff(counts, axis=1, prepend=0))
    return chosen, chances.ravel()[chosen]


def _by_row(values: Matrix, row: Indices, rows: slice) -> Matrix:
    """For each of ``rows``, the sum of the ``values`` whose ``row`` it is."""
    starts = np.searchsorted(row, np.arange(rows.start, rows.stop + 1))
    members = np.ones(len(row)), np.arange(len(row)), starts
    return sparse.csr_array(members, shape=(len(starts) - 1, len(row))) @ values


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
