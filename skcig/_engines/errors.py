"""The mean of approximate paths, refined until it is good enough; and its error.

Every path is integrated once. A sample of the paths then gets a *second look*, with far
more steps and other random numbers, and what that changes stands for the error. A row
whose error is above ``tol`` starts again with more steps, unless the user has set them.

How much the paths change tells the noise, which averages out over the baselines. How
far they change alike tells the bias, which does not.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix, issparse
from .paths import Estimate, PathBatch, Paths

_SHARE_CHECKED, _FEWEST_CHECKED = 1 / 8, 4
# The second look repeats some of the error, and a sample tends to miss the worst path.
_ERROR_PER_CHANGE = 1.2
_CELLS = 2**19  # in the attributions of the paths that are held together

# At the usual tol, a row's first effort is doubled at most so often.
_USUAL_TOL, _MOST_DOUBLINGS = 0.02, 3
# An error above this share of a row may only begin to fall at many times the steps.
_LARGE, _FAR_FINER = 0.1, 16

#: ``rule(batch, effort)`` is each path's attribution times its weight, of shape
#: (n_paths, n_features), with ``effort`` times the usual steps. Above 1, a rule takes
#: more where the user's ``n_steps`` are too few for the error to have begun to fall.
Rule: TypeAlias = Callable[[PathBatch, float], Matrix]


def integrate(
    rule: Rule,
    paths: Paths,
    *,
    is_exact: bool = False,
    keeps_sparse: bool = False,
    screens: bool = False,
) -> Estimate:
    """Sum each row's paths; and unless the rule is exact, estimate the sums' errors.

    A rule that ``keeps_sparse`` rows sparse can be given more of them at once. One that
    ``screens`` also takes each path in one step, to see which deserve the second look.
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
                totals = _refined(rule, batch, rows, screens)
            sums = [a + b for a, b in zip(sums, totals)]
        parts.append(sums)
    return Estimate(*map(_stack, zip(*parts)))


def integrate_pairs(rule: Rule, pairs: Paths) -> Array:
    """What :meth:`Engine.pairs` returns."""
    each = np.arange(len(pairs.weights))
    return dense(rule(PathBatch(pairs, each, each), 1)) / pairs.weights[:, None]


def usual_walks(n_steps: int | None, n_baselines: int) -> float:
    """The usual cost of :func:`integrate`, in walks along each path."""
    share, finer = _second_look_at(n_baselines)
    return (1 + share * finer) * (1 if n_steps else 2)


def excess_over(tol: float, estimate: Estimate) -> Array:
    """Each row's squared error, as a multiple of what ``tol`` allows."""
    allowed = np.maximum(tol**2 * squared_norms(estimate.values), 1e-200)
    return squared_norms(estimate.std_errors) / allowed


def squared_norms(values: Matrix) -> Array:
    """Of each row."""
    squares = values.power(2) if issparse(values) else values**2
    return np.asarray(squares @ np.ones(values.shape[1]))


def _second_look_at(n_baselines: int) -> tuple[float, float]:
    """The share of a row's paths that get one, and with how many times the steps."""
    share = float(np.clip(_FEWEST_CHECKED / n_baselines, _SHARE_CHECKED, 1))
    return share, 4 if share < 0.5 else 2


def _refined(rule: Rule, batch: PathBatch, rows: slice, screens: bool) -> list[Matrix]:
    """The rows' values, variances and biases, each with the effort that it needs."""
    tol, first, most = batch.paths.tol, 1.0, 0
    if batch.paths.n_steps is None:
        # Without screening, a coarser start hides errors and saves no time.
        first = (0.5 if screens else 1) * min(_USUAL_TOL / tol, 1)
        most = _MOST_DOUBLINGS + max(int(np.ceil(np.log2(_USUAL_TOL / tol))), 0)
    share, finer = _second_look_at(len(batch.paths.weights))
    if most and len(batch.paths.weights) == 1 and not screens:
        finer = 4  # both looks may miss the same turn, and no other path shows that
    crude = None
    if screens and share < 1:
        crude = rule(_reseeded(batch, 200, n_steps=1), 1)
    totals: list[Matrix] = [0] * 3
    doublings = np.zeros(rows.stop - rows.start)  # that each row is thought to need
    for k in range(most + 1):
        i = np.flatnonzero(doublings[batch.row - rows.start] == k)
        if not len(i):
            continue
        due, effort = _reseeded(batch.take(i), k), first * 2**k
        values = rule(due, effort)
        signs = [values] if crude is None else [values, values - crude[i]]
        chosen, chances = _sample(due, signs, share)
        some, sums = due.take(chosen), _by_row(values, due.row, rows)
        spread = _second_look(rule, some, values[chosen], chances, rows, finer * effort)
        is_large = excess_over(_LARGE, Estimate(sums, *spread)) > 1
        if batch.paths.n_steps and is_large.any():  # no more steps will follow
            j = np.flatnonzero(is_large[some.row - rows.start])
            again = some.take(j), values[chosen[j]], chances[j]
            deep = _second_look(rule, *again, rows, _FAR_FINER)
            spread = [_times(~is_large, a) + b for a, b in zip(spread, deep)]
        found = sums, *spread

        excess = excess_over(tol, Estimate(*found))
        is_poor = (excess > 1) & (k < most)
        # A doubling leaves half of the squared error at jumps, and far less elsewhere.
        # Count on a third, and look again before going much further.
        ahead = np.ceil(np.log(excess[is_poor]) / np.log(3))
        doublings[is_poor] = np.minimum(k + np.minimum(ahead, _MOST_DOUBLINGS), most)
        totals = [a + _times(~is_poor, b) for a, b in zip(totals, found)]
    return totals


def _second_look(
    rule: Rule,
    batch: PathBatch,
    values: Matrix,
    chances: Array,
    rows: slice,
    effort: float,
) -> list[Matrix]:
    """Each row's variance and bias, by how its sampled paths change at this effort."""
    finer = rule(_reseeded(batch, 100), effort) if len(chances) else values
    changes = _ERROR_PER_CHANGE * (values - finer)
    scaled = _times(1 / chances, changes)  # a path stands for 1 / chance of them
    terms = scaled * changes, scaled, scaled**2, scaled**4
    variances, *powers = (_by_row(term, batch.row, rows) for term in terms)
    return [variances, _biases(*powers)]


def _reseeded(batch: PathBatch, look: int, n_steps: int | None = None) -> PathBatch:
    paths = batch.paths
    seed, n_steps = paths.seed + look * 2**32, n_steps or paths.n_steps
    return replace(batch, paths=replace(paths, seed=seed, n_steps=n_steps))


def _sample(
    batch: PathBatch, signs: list[Matrix], share: float
) -> tuple[Indices, Array]:
    """The paths to check, and the chance that each had, by systematic sampling.

    A path is likelier where one of the ``signs`` of error is large. One that grazes a
    jump has huge and opposite shares, and can hold most of its row's error.
    """
    weights = batch.weights.reshape(len(np.unique(batch.row)), -1)
    squares = (squared_norms(sign).reshape(weights.shape) / weights for sign in signs)
    sizes = np.mean([_normalised(each) for each in squares], axis=0)
    # A path that seems flat may have stepped over a bump, so it keeps a chance.
    sizes = 0.8 * sizes + 0.2 * _normalised(weights)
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
