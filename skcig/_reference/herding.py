"""Kernel herding: a few weighted rows whose distribution is that of many.

Attributions vary smoothly with the baseline, so two distributions that are close in
a kernel's norm give close attributions. Rows are added greedily to minimise
(v − w)ᵀK(v − w), with v on the simplex and neutrality as a heavy penalty. Later rows
make some early ones redundant, so the herd grows past its size and is then pruned.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix
from .features import scale_free
from .projection import project, whiten
from .support import Support, centre, full_support, thin

N_CANDIDATES = 768
OVERSHOOT = 3
# The features' means come from a larger pool, of this many cells.
POOL_CELLS = 2**20
# The kernel is RBF + LINEAR·(dot product) + NUGGET·identity. The second term stresses
# the mean baseline, which decides the attribution to first order. The third stands for
# what no smooth function of the baseline captures, and spreads the weights.
LINEAR = 8.0
NUGGET = 0.03
PENALTY = 1e4


@dataclass(frozen=True, eq=False)
class _Quadratic:
    """The objective vᵀ·matrix·v − 2·target·v, over the candidates' weights v."""

    matrix: Array
    target: Array

    def solve(self, rows: Indices) -> Support:
        """The best v ≥ 0 that uses only ``rows``."""
        lower = np.linalg.cholesky(self.matrix[np.ix_(rows, rows)])
        target = self.target[rows]
        weights = cho_solve((lower, True), target, check_finite=False)
        if (weights <= 0).any():
            weights = nnls(lower.T, solve_triangular(lower, target, lower=True))[0]
        return Support(rows[weights > 0], weights[weights > 0])


def herded_support(
    weights: Array,
    gaps: Array,
    points: Callable[[Indices], Matrix],
    n_baselines: int,
    *,
    coded: Mask | None = None,
) -> Support:
    """About ``n_baselines`` rows that stand for the full support, exactly neutral.

    There are more only if neutrality needs them: K outputs take at least K + 1 rows.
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
    n_candidates = max(N_CANDIDATES, OVERSHOOT * n_baselines)
    pool_size = 4 * n_candidates
    if len(full.rows) > pool_size:
        pool_size = max(pool_size, POOL_CELLS // points(full.rows[:1]).shape[1])

    pool = _neutralise(thin(full.weights, pool_size), full.weights, gaps)
    features = scale_free(points(full.rows[pool.rows]), pool.weights, coded)
    gaps = gaps[pool.rows]
    candidates = _neutralise(thin(pool.weights, n_candidates), pool.weights, gaps)
    gaps = gaps[candidates.rows]

    pool_mean = pool.weights @ features
    objective = _objective(features[candidates.rows], pool_mean, candidates, gaps)
    size = max(n_baselines, whiten(gaps, candidates.weights).shape[1] + 1)
    herd = _prune(objective, _grow(objective, OVERSHOOT * size), size)
    herd = _neutralise(herd, candidates.weights, gaps)
    return full.subset(pool.subset(candidates.subset(herd)))


def _neutralise(part: Support, weights: Array, gaps: Array) -> Support:
    """Refit a part of some neutral ``weights``, adding the rows that it can't spare."""
    prior = np.zeros(len(weights))
    prior[part.rows] = part.weights
    refitted = project(prior, gaps)
    if refitted is None:
        refitted = project(prior + _anchors(weights, gaps) / len(part.rows), gaps)
    return full_support(weights if refitted is None else refitted)


def _anchors(weights: Array, gaps: Array) -> Array:
    """Neutral weights on at most K + 1 rows, which exist by Carathéodory's theorem."""
    constraints = np.vstack([np.ones(len(gaps)), whiten(gaps, weights).T])
    return nnls(constraints, np.eye(len(constraints))[0])[0]


def _objective(
    features: Matrix,
    pool_mean: Array,
    candidates: Support,
    gaps: Array,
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


def _grow(objective: _Quadratic, size: int) -> Support:
    """Add the rows of steepest descent until there are ``size``, or none helps."""
    herd = Support(np.empty(0, dtype=np.intp), np.empty(0))
    for _ in range(4 * size):
        descent = objective.target - herd.weights @ objective.matrix[herd.rows]
        descent[herd.rows] = 0
        helpful = np.count_nonzero(descent > 1e-10)
        # A step costs the herd's size cubed, so a large herd takes several rows.
        batch = min(1 + len(herd.rows) // 16, size - len(herd.rows), helpful)
        if batch == 0:
            break
        herd = objective.solve(np.union1d(herd.rows, np.argsort(-descent)[:batch]))
    return herd


def _prune(objective: _Quadratic, herd: Support, size: int) -> Support:
    """Drop the rows that the others can best make up for, until there are ``size``."""
    while (excess := len(herd.rows) - size) > 0:
        inverse = np.linalg.inv(objective.matrix[np.ix_(herd.rows, herd.rows)])
        # How much the objective rises without a row, once the rest are reweighted.
        losses = herd.weights**2 / inverse.diagonal()
        dropped = np.argsort(losses)[: 1 + excess // 8]
        herd = objective.solve(np.delete(herd.rows, dropped))
    return herd
