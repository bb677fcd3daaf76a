"""Appendix A: as many sampled baselines as each row's precision needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from .._chunks import slices
from .._types import Array, Indices
from .projection import project, whiten
from .support import centre

PILOT = 32
# Sample sizes are rounded up to a ladder, so that rows share their calls.
LADDER = 1.25
CONFIDENCE = 0.95
# Eq. 40 asks for ever more paths as f(x) nears neutral. So the tolerance is relative
# to f(x) - f₀, or to this share of the outputs' spread if that is larger.
FLOOR = 0.5
BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class SampledAttributions:
    """Attributions, with the cost and the precision of each row."""

    values: Array  # (n, d)
    #: 0 for a row that took the full support.
    std_errors: Array  # (n, d)
    #: The sample size, or the size of the support for a row that took all of it.
    n_draws: Indices  # (n,)
    #: The paths integrated: a baseline that is drawn twice counts once.
    n_paths: Indices  # (n,)


def adaptive_attributions(
    weights: Array,
    gaps: Array,
    integrate: Callable[[Indices, Indices], Array],
    *,
    totals: Array,
    spread: ArrayLike,
    tol: float,
    seed: int,
    linear: Callable[[int, Indices], Array] | None = None,
    linear_mean: Array | None = None,
) -> SampledAttributions:
    """Estimate the full support's attributions for n rows, from a sample of it.

    A pilot sample sets each row's number of draws by eq. 40, and the row is topped up
    until every feature's 95% interval is within the tolerance. The weights are refitted
    to exact neutrality, so the attributions add up to ``totals``. All rows read the
    same sequence of draws, so a row's result does not depend on the others.

    Parameters
    ----------
    weights : ndarray of shape (m,)
        The full support's weights, under which ``gaps`` average to 0.
    gaps : ndarray of shape (m, K)
    integrate : callable
        ``integrate(rows, baselines)`` gives each path's attribution, of shape
        (len(rows), len(baselines), d), for positions among the n and the m.
        No path is asked for twice.
    totals : ndarray of shape (n,)
        f(x) - f₀.
    spread : float or ndarray of shape (n,)
        The standard deviation, over the training rows, of the output explained.
    tol : float
        The half-width allowed, as a share of ``max(|totals|, spread / 2)``.
    seed : int
    linear : callable, default=None
        ``linear(row, baselines)`` gives the control variate ∇f(x) ⊙ (x - xᵢ) of eq. 41,
        of shape (len(baselines), d). Any other guess at the paths' attributions will
        do: a poor one saves nothing, and costs neither accuracy nor completeness.
    linear_mean : ndarray of shape (n, d), default=None
        The exact weighted mean of ``linear`` over the full support.
    """
    constraints = whiten(centre(gaps, weights), weights)
    allowed = tol * np.maximum(np.abs(totals), FLOOR * np.asarray(spread))
    draws = _Draws(weights, PILOT + 2 * constraints.shape[1], seed)
    # The first path tells the number of features, which sizes the batches.
    rows = np.arange(len(totals))
    paths = integrate(rows, draws.order[:1])
    result = SampledAttributions(
        values=np.empty_like(paths[:, 0]),
        std_errors=np.empty_like(paths[:, 0]),
        n_draws=np.empty_like(rows),
        n_paths=np.empty_like(rows),
    )
    sampler = _Sampler(
        draws, constraints, allowed, integrate, linear, linear_mean, result
    )
    sampler.advance(rows, paths, draws.sizes[0])
    return result


class _Draws:
    """One sequence of independent draws from the weights, as long as the support."""

    def __init__(self, weights: Array, pilot: int, seed: int) -> None:
        m = len(weights)
        self.weights = weights
        self.sequence = np.random.default_rng(seed).choice(m, m, p=weights)
        first_seen = np.full(m, m)
        np.minimum.at(first_seen, self.sequence, np.arange(m))
        #: The baselines by their first appearance; those never drawn come last.
        self.order = np.argsort(first_seen, kind="stable")
        #: The sample sizes on offer. The last, m, stands for the full support.
        self.sizes = [min(pilot, m)]
        while self.sizes[-1] < m:
            self.sizes.append(min(int(self.sizes[-1] * LADDER), m))

    def counts(self, size: int) -> Indices:
        """How often each baseline drawn so far, in ``order``, has come up."""
        counts = np.bincount(self.sequence[:size], minlength=len(self.order))
        return counts[self.order[: np.count_nonzero(counts)]]

    def round_up(self, size: float) -> int:
        return next((step for step in self.sizes if step >= size), self.sizes[-1])


@dataclass(frozen=True, eq=False)
class _Sampler:
    """Fills ``result``, taking together the rows that need the same sample size."""

    draws: _Draws
    constraints: Array
    allowed: Array
    integrate: Callable[[Indices, Indices], Array]
    linear: Callable[[int, Indices], Array] | None
    linear_mean: Array | None
    result: SampledAttributions

    def advance(self, rows: Indices, paths: Array, size: int) -> None:
        """Extend the rows' ``paths`` to ``size`` draws, then as far as each needs."""
        if size == len(self.draws.order):
            return self._take_all(rows, paths)
        counts = self.draws.counts(size)
        new = self.draws.order[paths.shape[1] : len(counts)]
        for some in slices(len(rows), BATCH_CELLS // (len(counts) * paths.shape[2])):
            batch, known = rows[some], paths[some]
            if len(new):
                known = np.concatenate([known, self.integrate(batch, new)], axis=1)
            needed = np.array([self._assess(*row, counts) for row in zip(batch, known)])
            for larger in np.unique(needed[needed > size]):
                self.advance(batch[needed == larger], known[needed == larger], larger)

    def _assess(self, row: int, paths: Array, counts: Indices) -> int:
        """Record the row's estimate, and return the number of draws that it needs."""
        size, baselines = int(counts.sum()), self.draws.order[: len(counts)]
        constraints = self.constraints[baselines]
        if self.linear is not None and self.linear_mean is not None:
            guess = self.linear(row, baselines)
            paths, sums = _control(paths, guess, self.linear_mean[row], counts)
            constraints = np.column_stack([constraints, sums])
        weights = project(counts / size, constraints)
        if weights is None:
            return self.draws.round_up(2 * size)
        errors = _std_errors(paths, constraints, counts, weights)
        self.result.values[row] = weights @ paths
        self.result.std_errors[row] = errors
        self.result.n_draws[row], self.result.n_paths[row] = size, len(counts)
        half_width = stdtrit(size - 1, (1 + CONFIDENCE) / 2) * errors.max()
        if half_width <= self.allowed[row]:
            return size
        with np.errstate(divide="ignore", over="ignore"):
            return self.draws.round_up(size * (half_width / self.allowed[row]) ** 2)

    def _take_all(self, rows: Indices, paths: Array) -> None:
        """Finish the weighted sum over the full support, in blocks."""
        order, weights = self.draws.order, self.draws.weights
        _, n_known, n_features = paths.shape
        values = weights[order[:n_known]] @ paths
        rest = order[n_known:]
        for some in slices(len(rest), BATCH_CELLS // (len(rows) * n_features)):
            values += weights[rest[some]] @ self.integrate(rows, rest[some])
        self.result.values[rows] = values
        self.result.std_errors[rows] = 0
        self.result.n_draws[rows] = self.result.n_paths[rows] = len(order)


def _control(
    paths: Array, guess: Array, guess_mean: Array, counts: Indices
) -> tuple[Array, Array]:
    """Subtract the control variate's sampling error from the paths (eq. 43).

    Also returns that error's sum over the features. The weights must cancel it as they
    do the gaps, or the attributions would no longer add up.
    """
    errors = guess - guess_mean
    # The gradient at x can be far from its mean along a path. So it gets its least
    # squares coefficient where eq. 41 has 1, which at worst is near 0 and does nothing.
    centred = errors - np.average(errors, axis=0, weights=counts)
    variance = counts @ (centred**2).sum(axis=1)
    slope = counts @ (centred * paths).sum(axis=1) / variance if variance > 0 else 0.0
    sums = errors.sum(axis=1)
    sums[np.abs(sums) <= 1e-12 * np.abs(guess).sum(axis=1)] = 0
    return paths - np.clip(slope, 0, 1) * errors, sums


def _std_errors(
    paths: Array, constraints: Array, counts: Indices, weights: Array
) -> Array:
    """The standard errors of ``weights @ paths``.

    Refitting the weights removes whatever is linear in the constraints, so only the
    residuals of a regression on them vary from sample to sample.
    """
    size, roots = counts.sum(), np.sqrt(counts)[:, None]
    regressors = whiten(centre(constraints, counts / size), counts / size)
    basis = roots * np.column_stack([np.ones(len(counts)), regressors]) / np.sqrt(size)
    residuals = paths - basis @ (basis.T @ (roots * paths)) / roots
    variances = (weights**2 / counts) @ residuals**2
    return np.sqrt(variances * size / (size - basis.shape[1]))
