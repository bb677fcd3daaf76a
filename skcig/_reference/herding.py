"""Kernel herding: a few weighted rows that give the attributions of many.

Rows are added greedily to minimise (v − w)ᵀK(v − w), with v on the simplex and
neutrality as a heavy penalty. Later rows make some early ones redundant, so the herd
grows past its size and is then pruned.

Where paths are cheap, K is mostly the inner product of the rows' attributions to some
probes. Otherwise it compares their features alone, with which attributions vary
smoothly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.optimize import nnls

from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix
from .features import scale_free
from .projection import project, whiten
from .quadratic import NO_ROWS, Quadratic
from .support import Support, centre, full_support, thin

#: The most rows to herd at once. More are herded in parts, so that cost grows linearly.
LARGEST_HERD = 512
FEWEST_CANDIDATES, MOST_CANDIDATES = 768, 2048
# A herd grows to this many times its size, but by no more than so many rows.
OVERSHOOT, MOST_EXTRA = 3, 384
# The features' means come from a larger pool, of this many cells.
POOL_CELLS = 2**20
# The features' kernel is RBF + LINEAR·(dot product) + NUGGET·identity. The second term
# stresses the mean baseline, which decides the attribution to first order. The third
# stands for what no smooth function of the baseline captures, and spreads the weights.
LINEAR = 8.0
NUGGET = 0.03
# Beside the inner product of the attributions, that kernel counts for this much. Rows
# whose attributions to the probes are close are CLOSE on others too, but a share UNSEEN
# of the variance is new there.
FEATURES, CLOSE, UNSEEN = 0.1, 0.5, 0.03
PENALTY = 1e4


@dataclass(frozen=True, eq=False)
class Likeness:
    """What makes rows alike as baselines."""

    #: Maps increasing positions to those rows' features: an array, which may hold NaN,
    #: or a CSR matrix. It is never asked for more than a bounded sample.
    points: Callable[[Indices], Matrix]
    #: The columns that hold category codes, which are compared by equality.
    coded: Mask | None = None  # (n_features,)
    #: Maps increasing positions to a vector for each row, whose weighted mean the
    #: support should keep.
    attributions: Callable[[Indices], Array] | None = None
    #: The most rows to choose a herd from.
    n_candidates: int = MOST_CANDIDATES


def herded_support(
    weights: Array, gaps: Array, likeness: Likeness, n_baselines: int
) -> Support:
    """At most ``n_baselines`` rows that stand for the full support, exactly neutral.

    There are more only if neutrality needs them: K outputs take at least K + 1 rows.
    The result is deterministic, given the order of the rows.

    Parameters
    ----------
    weights : ndarray of shape (n,)
        Weights under which ``gaps`` average to 0.
    gaps : ndarray of shape (n, K)
    likeness : Likeness
    n_baselines : int
    """
    full = full_support(weights)
    if len(full.rows) <= n_baselines:
        return full
    # Each part keeps its own weight and mean gap, so together they are neutral.
    n_parts = ceil(n_baselines / max(LARGEST_HERD, 4 * gaps.shape[1]))
    by_weight, herded = np.argsort(full.weights, kind="stable"), np.zeros(len(weights))
    for k in range(n_parts):
        rows = full.rows[np.sort(by_weight[k::n_parts])]
        part = Support(rows, weights[rows] / weights[rows].sum())
        size = (n_baselines + n_parts - 1 - k) // n_parts
        herd = herder(part, gaps, likeness, size)(size)
        herded[herd.rows] = weights[rows].sum() * herd.weights
    return full_support(herded)


def herder(
    full: Support, gaps: Array, likeness: Likeness, largest: int
) -> Callable[[int], Support]:
    """From a size, at most ``largest``, to a herd. Each carries on from the last."""
    gaps = centre(gaps[full.rows], full.weights)
    n_candidates = max(
        min(8 * largest, likeness.n_candidates), FEWEST_CANDIDATES, 3 * largest // 2
    )
    pool_size = 4 * n_candidates
    if len(full.rows) > pool_size:
        width = likeness.points(full.rows[:1]).shape[1]
        pool_size = max(pool_size, POOL_CELLS // width)
    pool = _neutralise(thin(full.weights, pool_size), full.weights, gaps)
    gaps, rows = gaps[pool.rows], full.rows[pool.rows]
    features = scale_free(likeness.points(rows), pool.weights, likeness.coded)
    candidates = _neutralise(thin(pool.weights, n_candidates), pool.weights, gaps)
    chosen, weights = candidates.rows, candidates.weights
    gaps, rows = gaps[chosen], rows[chosen]

    objective = _of_features(features[chosen], pool.weights @ features, weights)
    if likeness.attributions is not None:
        _add_attributions(objective, likeness.attributions(rows), weights)
    constraints = np.column_stack([np.ones(len(gaps)), whiten(gaps, weights)])
    _add_penalty(objective, constraints)

    grown = NO_ROWS

    def herd_of(size: int) -> Support:
        nonlocal grown
        size = max(size, constraints.shape[1])
        if size >= len(rows):
            return Support(rows, weights)
        grown = objective.grow(grown, min(OVERSHOOT * size, size + MOST_EXTRA))
        herd = _neutralise(objective.prune(grown, size), weights, gaps)
        return Support(rows[herd.rows], herd.weights)

    return herd_of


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


def _of_features(features: Matrix, pool_mean: Array, weights: Array) -> Quadratic:
    """The kernel distance from ``weights``. Its linear term aims at ``pool_mean``."""
    # Inner products around the pool's mean, in units of the mean squared distance.
    along_mean = features @ pool_mean - pool_mean @ pool_mean / 2
    inner = dense(features @ features.T)
    inner -= along_mean
    inner -= along_mean[:, None]
    inner /= 2 * weights @ inner.diagonal() or 1.0
    norms = inner.diagonal()
    matrix = np.exp(2 * inner - norms - norms[:, None])
    matrix[np.diag_indices_from(matrix)] += NUGGET
    target = matrix @ weights
    matrix += LINEAR * inner
    return Quadratic(matrix, target)


def _add_attributions(objective: Quadratic, vectors: Array, weights: Array) -> None:
    vectors = centre(vectors, weights)
    vectors /= np.abs(vectors).max() or 1.0
    inner = vectors @ vectors.T
    inner /= weights @ inner.diagonal() or 1.0
    norms = inner.diagonal().copy()
    inner += CLOSE * np.exp(-np.sqrt(np.abs(norms + norms[:, None] - 2 * inner)))
    inner[np.diag_indices_from(inner)] += UNSEEN * norms
    inner /= FEATURES
    objective.matrix[:] += inner
    objective.target[:] += inner @ weights


def _add_penalty(objective: Quadratic, constraints: Array) -> None:
    """The weights' sum aims at 1, and the mean gaps at 0."""
    objective.matrix[:] += (PENALTY * constraints) @ constraints.T
    objective.target[:] += PENALTY
    # Beside the penalty of a far outlier, the nugget is lost to rounding.
    objective.matrix[np.diag_indices(len(constraints))] *= 1 + 1e-12
