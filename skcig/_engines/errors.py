"""The mean of approximate paths, refined until it is good enough; and its error.

Every path is integrated with twice the steps and other random numbers, again and again,
until its row changes by little enough. If the user has set the steps, only one path in
eight gets a second look, and that serves only to measure the error.

How much the paths change tells the noise, which averages out over the baselines. How
far they change alike tells the bias, which does not.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix, issparse
from .base import Estimate, PathBatch, Paths

_SHARE_CHECKED, _FEWEST_CHECKED = 1 / 8, 4
# Twice the steps remove half of a bias that falls as 1/n, and 3/4 if it falls as 1/n².
_BIAS_PER_CHANGE = 1.5
_CELLS = 2**19  # in the attributions of the paths that are held together

# The effort that is usually enough for this error, and the most that is spent on it.
_USUAL_TOL, _MOST_EFFORT = 0.02, 4
# The error that remains after a doubling, as a share of the change that it made, by how
# that change compares with the one before: a third if the error falls as 1/n², 0.6 for
# noise that falls as 1/√n, and 0.7 for noise that does not fall.
_FALLS, _REMAINS, _USUAL_FALL = (0.25, 0.7, 1), (0.4, 0.6, 0.7), 0.7
_STALLED = 0.85
# An error above this share of a row may fall too slowly for a doubling to show it.
_LARGE = 0.04

#: ``rule(batch, effort)`` is each path's attribution times its weight, of shape
#: (n_paths, n_features), with ``effort`` times the usual steps. Above 1, a rule takes
#: more where the user's ``n_steps`` are too few for the error to have begun to fall.
Rule: TypeAlias = Callable[[PathBatch, float], Matrix]


def integrate(
    rule: Rule, paths: Paths, *, is_exact: bool = False, keeps_sparse: bool = False
) -> Estimate:
    """Sum each row's paths; and unless the rule is exact, estimate the sums' errors.

    A rule that ``keeps_sparse`` rows sparse can be given more of them at once.
    """
    d = paths.layout.n_features
    width = paths.width if keeps_sparse and issparse(paths.rows) else d
    batches = paths.batches(_CELLS // max(width, 8), max(_CELLS // d, 16))
    parts: list[list[Matrix]] = []
    for rows, group in groupby(batches, key=lambda item: item[0]):
        sums: list[Matrix] = [0] * 3
        for _, _, batch in group:
            if is_exact or not paths.measures_error:
                totals = [_by_row(rule(batch, 1), batch.row, rows)]
            else:
                totals = (_checked if paths.n_steps else _refined)(rule, batch, rows)
            sums = [a + b for a, b in zip(sums, totals)]
        parts.append(sums)
    return Estimate(*map(_stack, zip(*parts)))


def integrate_pairs(rule: Rule, pairs: Paths) -> Array:
    """What :meth:`Engine.pairs` returns."""
    each = np.arange(len(pairs.weights))
    return dense(rule(PathBatch(pairs, each, each), 1)) / pairs.weights[:, None]


def usual_walks(n_steps: int | None, n_baselines: int) -> float:
    """The usual cost of :func:`integrate`, in walks along each path."""
    return 1 + 2 * share_checked(n_baselines) if n_steps else 3.5


def share_checked(n_baselines: int) -> float:
    """The share of a row's paths that are integrated again, at most."""
    return float(np.clip(_FEWEST_CHECKED / n_baselines, _SHARE_CHECKED, 1))


def squared_norms(values: Matrix) -> Array:
    """Of each row."""
    squares = values.power(2) if issparse(values) else values**2
    return np.asarray(squares @ np.ones(values.shape[1]))


def _refined(rule: Rule, batch: PathBatch, rows: slice) -> list[Matrix]:
    """The rows' values, variances and biases, each with the effort that it needs."""
    tol, n = batch.paths.tol, rows.stop - rows.start
    effort = min(_USUAL_TOL / tol, 1) / 2
    values, before = rule(batch, effort), np.zeros(n)
    totals: list[Matrix] = [0] * 3
    for look in count(1):
        effort *= 2
        finer = rule(_reseeded(batch, look), effort)
        sums = _by_row(finer, batch.row, rows)
        spread = [*_spread(finer - values, np.ones(len(batch.row)), batch, rows)]
        change = _relative(sums, *spread)
        fall = np.divide(change, before, out=np.full(n, _USUAL_FALL), where=before > 0)
        remains = np.interp(fall, _FALLS, _REMAINS)

        is_poor = remains * change > tol
        goes_on = (
            is_poor & (fall < _STALLED) & (effort * tol < _MOST_EFFORT * _USUAL_TOL)
        )
        is_large = is_poor & ~goes_on & (remains * change > _LARGE)
        factors = ~goes_on * remains ** np.c_[[0, 2, 1]]
        sums, *spread = map(_times, factors, (sums, *spread))
        spread = _deepened(spread, is_large, rule, batch, finer, rows, effort)
        totals = [a + b for a, b in zip(totals, [sums, *spread])]
        if not goes_on.any():
            break
        kept = np.flatnonzero(goes_on[batch.row - rows.start])
        batch, values, before = batch.take(kept), finer[kept], change
    return totals


def _checked(rule: Rule, batch: PathBatch, rows: slice) -> list[Matrix]:
    """The rows' values, variances and biases, with the steps that the user has set."""
    values = rule(batch, 1)
    sums = _by_row(values, batch.row, rows)
    variances, biases = _second_look(rule, batch, values, rows, 2)
    spread = [variances, _BIAS_PER_CHANGE * biases]
    is_large = _relative(sums, *spread) > _LARGE
    return [sums, *_deepened(spread, is_large, rule, batch, values, rows, 1)]


def _deepened(
    spread: list[Matrix],
    is_large: Mask,
    rule: Rule,
    batch: PathBatch,
    values: Matrix,
    rows: slice,
    effort: float,
) -> list[Matrix]:
    """The variances and biases, raised where a far finer look finds more."""
    if not is_large.any():
        return spread
    i = np.flatnonzero(is_large[batch.row - rows.start])
    effort = 2 * max(effort, 1 / share_checked(len(batch.paths.weights)))
    deep = _second_look(rule, batch.take(i), values[i], rows, effort)
    # It takes only some paths, and so may miss an error that sits in one.
    is_larger = _norms(*deep) > _norms(*spread)
    return [_times(~is_larger, a) + _times(is_larger, b) for a, b in zip(spread, deep)]


def _second_look(
    rule: Rule, batch: PathBatch, values: Matrix, rows: slice, effort: float
) -> tuple[Matrix, Matrix]:
    """The variances and biases of the changes when some paths get this effort."""
    chosen, chances = _sample(batch, values, len(np.unique(batch.row)))
    changes, some = values[chosen], batch.take(chosen)
    if len(chosen):
        changes = changes - rule(_reseeded(some, 100), effort)
    return _spread(changes, chances, some, rows)


def _norms(variances: Matrix, biases: Matrix) -> Array:
    """Of each row's errors."""
    return np.sqrt(variances @ np.ones(biases.shape[1]) + squared_norms(biases))


def _relative(sums: Matrix, variances: Matrix, biases: Matrix) -> Array:
    return _norms(variances, biases) / np.sqrt(np.maximum(squared_norms(sums), 1e-200))


def _reseeded(batch: PathBatch, look: int) -> PathBatch:
    seed = batch.paths.seed + look * 2**32
    return replace(batch, paths=replace(batch.paths, seed=seed))


def _spread(
    changes: Matrix, chances: Array, batch: PathBatch, rows: slice
) -> tuple[Matrix, Matrix]:
    """The variance and the bias in each row's changes. A path stands for 1 / chance."""
    scaled = _times(1 / chances, changes)
    terms = scaled * changes, scaled, scaled**2, scaled**4
    variances, *powers = (_by_row(term, batch.row, rows) for term in terms)
    return variances, _biases(*powers)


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
    return _times(np.sqrt(share), sums)


def _normalised(sizes: Array) -> Array:
    totals = sizes.sum(axis=1, keepdims=True)
    return sizes / np.where(totals > 0, totals, 1)


def _times(factors: Array | Mask, values: Matrix) -> Matrix:
    """Each row times its factor."""
    if issparse(values):
        return sparse.csr_array(values.multiply(factors[:, None]))
    return factors[:, None] * values


def _stack(parts: Sequence[Matrix]) -> Matrix:
    if issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts)
