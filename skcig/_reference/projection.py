"""The nearest exactly neutral weights (eq. 20), with w ≥ 0 enforced.

The paper's closed form (eq. 22) can give negative weights, and clipping them loses
neutrality. The solution of eq. 20 itself is w ∝ q·(1 + b·u)₊ for whitened gaps u,
where b minimises the convex, piecewise quadratic F(b) = Σ q·(1 + b·u)₊². Newton's
first step on F is eq. 22, so the two agree whenever nothing is clipped.
"""

import numpy as np

from .._types import Array

# All three are relative to the typical size of a gap.
NULL_DIRECTION = 1e-12
CONVERGED = 1e-14
NEUTRAL = 1e-11

MAX_STEPS = 50


def project(prior: Array, gaps: Array) -> Array | None:
    """The weights closest to ``prior`` in χ² under which the gaps average to 0.

    Rows with no prior weight get none. Returns None if there are no such weights,
    which is when 0 is outside the convex hull of the other rows' gaps.
    """
    rows = np.flatnonzero(prior)
    kept, share = gaps[rows], prior[rows] / prior.sum()
    if (kept.min(axis=0) > 0).any() or (kept.max(axis=0) < 0).any():
        return None
    tilted = _tilt(share, whiten(kept, share))
    if tilted is None:
        return None
    # Whitening drops directions and magnifies rounding, so judge in the gaps' units.
    if (np.abs(tilted @ kept) > NEUTRAL * _typical_size(kept, share + tilted)).any():
        return None
    weights = np.zeros(len(prior))
    weights[rows] = tilted
    return weights


def whiten(gaps: Array, weights: Array) -> Array:
    """The same constraint in coordinates with uncorrelated, unit second moments.

    Directions in which no gap varies are dropped; centred logits always have one.
    """
    sizes = _typical_size(gaps, weights)
    scaled = gaps / np.where(sizes > 0, sizes, 1.0)
    triangle = np.linalg.qr(np.sqrt(weights)[:, None] * scaled, mode="r")
    _, spreads, axes = np.linalg.svd(triangle, full_matrices=False)
    real = spreads > NULL_DIRECTION
    return scaled @ (axes[real].T / spreads[real])


def _typical_size(gaps: Array, weights: Array) -> Array:
    return np.sqrt(weights @ gaps**2)


def _tilt(prior: Array, gaps: Array) -> Array | None:
    """Minimise F by damped Newton steps; None once F proves that 0 is out of reach."""
    # The margins 1 + b·u are carried along: computing them afresh from b cancels.
    margins = np.ones(len(prior))
    # Any neutral w has Σw²/q ≥ 1/F(b), and any w at all has Σw²/q ≤ 1/min(q).
    lowest_feasible = prior.min() / 2
    for _ in range(MAX_STEPS):
        weights = prior * np.maximum(margins, 0)
        loss = float(weights @ margins)
        if loss < lowest_feasible:
            return None
        gradient = weights @ gaps
        if (np.abs(gradient) <= CONVERGED * weights.sum()).all():
            break
        curvature = (gaps.T * (prior * (margins > 0))) @ gaps
        step = gaps @ np.linalg.lstsq(curvature, -gradient)[0]
        margins += _step_length(prior, margins, step, loss) * step
    return weights / weights.sum()


def _step_length(prior: Array, margins: Array, step: Array, loss: float) -> float:
    """Halve the step until F does not rise, rounding aside."""
    length = 1.0
    while prior @ np.maximum(margins + length * step, 0) ** 2 > loss * (1 + 1e-12):
        length /= 2
    return length
