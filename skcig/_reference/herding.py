"""Kernel herding: a few weighted rows whose distribution is that of many.

Attributions vary smoothly with the baseline, so two distributions that are close in
a kernel's norm give close attributions. Rows are added one at a time to minimise
(v − w)ᵀK(v − w), with v on the simplex and neutrality as a heavy penalty.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from .._inputs import Matrix
from .features import dense, scale_free
from .projection import project, whiten
from .support import Support, centre, full_support, thin

N_CANDIDATES = 768
# The features' means come from a larger pool, of this many cells.
POOL_CELLS = 2**20
# The kernel is RBF + LINEAR·(dot product) + NUGGET·identity. The second term stresses
# the mean baseline, which decides the attribution to first order. The third stands for
# what no smooth function of the baseline captures, and spreads the weights.
LINEAR = 5.0
NUGGET = 0.03
PENALTY = 1e4


@dataclass(frozen=True, eq=False)
class _Quadratic:
    """The objective vᵀ·matrix·v − 2·target·v, over the candidates' weights v."""

    matrix: NDArray[np.float64]
    target: NDArray[np.float64]


def herded_support(
    weights: NDArray[np.float64],
    gaps: NDArray[np.float64],
    points: Callable[[NDArray[np.intp]], Matrix],
    n_baselines: int,
    *,
    coded: NDArray[np.bool_] | None = None,
) -> Support:
    """About ``n_baselines`` rows that stand for the full support, exactly neutral.

    There are more only if neutrality needs them: K outputs take up to K + 1 rows.
    The result is deterministic, given the order of the rows.

    Parameters
    ----------
    weights : ndarray of shape (n,)
        Weights under which ``gaps`` average to 0.
    gaps : ndarray of shape (n, K)
    points : callable
        Maps increasing positions to those rows' features: an array, which may hold
        NaN, or a CSR matrix. It is never asked for more than a bounded sample.
    n_baselines : int
    coded : bool ndarray of shape (n_features,), default=None
        The columns that hold category codes, which are compared by equality.
    """
    full = full_support(weights)
    if len(full.rows) <= n_baselines:
        return full
    gaps = centre(gaps[full.rows], full.weights)
    n_candidates = max(N_CANDIDATES, 3 * n_baselines)
    pool_size = 4 * n_candidates
    if len(full.rows) > pool_size:
        pool_size = max(pool_size, POOL_CELLS // points(full.rows[:1]).shape[1])

    pool = _thin_neutrally(full.weights, gaps, pool_size)
    features = scale_free(points(full.rows[pool.rows]), pool.weights, coded)
    part = _thin_neutrally(pool.weights, gaps[pool.rows], n_candidates)
    candidates = pool.subset(part)
    gaps = gaps[candidates.rows]
    objective = _objective(features[part.rows], pool.weights @ features, part, gaps)

    for herd in _grow(objective, n_baselines):
        refitted = project(herd, gaps)
        if refitted is not None:
            return full.subset(candidates.subset(full_support(refitted)))
    return full.subset(candidates)


def _thin_neutrally(
    weights: NDArray[np.float64], gaps: NDArray[np.float64], size: int
) -> Support:
    """Thin the rows to about ``size``, keeping any that neutrality depends on."""
    while size < len(weights):
        sample = thin(weights, size)
        prior = np.zeros(len(weights))
        prior[sample.rows] = sample.weights
        refitted = project(prior, gaps)
        if refitted is None:
            refitted = project(prior + _anchors(weights, gaps) / size, gaps)
        if refitted is not None:
            return full_support(refitted)
        size *= 2
    return full_support(weights)


def _anchors(
    weights: NDArray[np.float64], gaps: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Neutral weights on at most K + 1 rows, which exist by Carathéodory's theorem."""
    constraints = np.vstack([np.ones(len(gaps)), whiten(gaps, weights).T])
    return nnls(constraints, np.eye(len(constraints))[0])[0]


def _objective(
    features: Matrix,
    pool_mean: NDArray[np.float64],
    candidates: Support,
    gaps: NDArray[np.float64],
) -> _Quadratic:
    """The kernel distance from the candidates' own weights, plus the penalties."""
    weights = candidates.weights
    # Inner products around the pool's mean, in units of the mean squared distance.
    along_mean = features @ pool_mean - pool_mean @ pool_mean / 2
    inner = dense(features @ features.T)
    inner -= along_mean
    inner -= along_mean[:, None]
    inner /= 2 * weights @ inner.diagonal() or 1.0
    norms = inner.diagonal()
    matrix = np.exp(2 * inner - norms - norms[:, None])
    matrix[np.diag_indices_from(matrix)] += NUGGET
    # The linear and neutrality terms aim at 0, and the weights' sum at 1.
    target = matrix @ weights + PENALTY
    constraints = np.column_stack([np.ones(len(gaps)), whiten(gaps, weights)])
    matrix += LINEAR * inner
    matrix += (PENALTY * constraints) @ constraints.T
    # Beside the penalty of a far outlier, the nugget is lost to rounding.
    matrix[np.diag_indices_from(matrix)] *= 1 + 1e-12
    return _Quadratic(matrix, target)


def _grow(objective: _Quadratic, size: int) -> Iterator[NDArray[np.float64]]:
    """Add rows greedily; yield the weights at ``size`` rows, and at each step after."""
    matrix, target = objective.matrix, objective.target
    rows, herd = np.empty(0, dtype=np.intp), np.zeros(len(target))
    for _ in range(4 * len(target)):
        descent = target - herd[rows] @ matrix[rows]
        descent[rows] = 0
        if descent.max() <= 1e-10:
            break
        # A large herd takes several rows a step, as each step costs its size cubed.
        batch = max(1, min(len(rows) // 48, size - len(rows)))
        rows = np.append(rows, np.argpartition(-descent, batch - 1)[:batch])
        herd[rows] = _solve(matrix[np.ix_(rows, rows)], target[rows])
        rows = np.flatnonzero(herd)
        if len(rows) >= size:
            yield herd
    yield herd


def _solve(
    matrix: NDArray[np.float64], target: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Minimise vᵀ·matrix·v − 2·target·v over v ≥ 0."""
    lower = np.linalg.cholesky(matrix)
    weights = cho_solve((lower, True), target, check_finite=False)
    if (weights > 0).all():
        return weights
    return nnls(lower.T, solve_triangular(lower, target, lower=True))[0]
