"""Mean gradients that are refined only until their row is within ``tol``.

This is for a gradient that jumps or is expensive, so that every evaluation counts. All
of them are kept, and more are taken only where the path turns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._types import Array, Indices, Mask
from .paths import Layout, Paths
from .quadrature import Integrand

#: With so many paths to a row, their errors average out.
MANY_PATHS = 4
_FIRST_STEPS = 8
_MOST_STEPS, _MOST_CELLS = 2048, 2**25  # of one path, and in all its gradients
# From zeros, torch's `normalize` does all that it does in the first 1e-12 of a path.
_NARROWEST, _INSIDE = 2.0**-50, 2.0**-20


@dataclass(frozen=True, eq=False)
class Goal:
    """When the paths of an integrand are good enough. They come row after row."""

    #: Those of each row's paths.
    weights: Array  # (m,)
    layout: Layout
    #: The error allowed in a row, as a share of its norm.
    tol: float
    #: The residual allowed in a row, as a share of its attributions' total size.
    incomplete: float
    #: The model's own, as a share of its output.
    rounding: float
    #: The fewest steps that a path may start with.
    least_steps: int = 1

    def first_steps(self, usual: int) -> int:
        """More for a small ``tol``, since a bump between two steps leaves no sign.

        Fewer for several paths, whose errors average out.
        """
        share = 1 if len(self.weights) < MANY_PATHS else 0.5
        steps = usual * share * np.clip(Paths.tol / self.tol, 1, 64) ** 0.5
        return max(round(steps), self.least_steps)

    def by_row(self, values: Array, power: int = 1) -> Array:
        """The weighted sum of each row's paths; for variances, with ``power=2``."""
        grouped = values.reshape(-1, len(self.weights), *values.shape[1:])
        return np.einsum("rm...,m->r...", grouped, self.weights**power)

    def noise(self, integrand: Integrand, ends: tuple[Array, Array]) -> Array:
        """The rounding in each row's output, from the scores at its paths' ends."""
        sizes = np.maximum(*map(integrand.magnitude, ends))
        return self.rounding * self.by_row(sizes) + 1e-100

    def allowed(self, values: Array, noise: Array) -> tuple[Array, Array]:
        """The error and the residual allowed in rows with these attributions."""
        sizes = np.abs(values)
        # The attributions of an image can travel far more than the total they make.
        total = np.maximum(np.abs(values.sum(axis=1)), sizes.max(axis=1))
        residual = np.minimum(
            0.75 * self.tol * total, self.incomplete * sizes.sum(axis=1)
        )
        error = self.tol * np.linalg.norm(values, axis=1)
        return np.maximum(error, noise / 100), residual + noise


class _Samples(NamedTuple):
    """The points at which paths have been evaluated, path after path and in order."""

    path: Indices
    time: Array
    scores: Array
    gradients: Array

    @classmethod
    def at(cls, integrand: Integrand, path: Indices, time: Array) -> "_Samples":
        # At an end itself, such as a blank image, a maximum may be tied or a norm 0.
        inside = np.where(time == 0, _INSIDE, np.where(time == 1, 1 - _INSIDE, time))
        return cls(path, time, *integrand.gradients(path, inside))

    def take(self, chosen: Mask) -> "_Samples":
        path, time, scores, gradients = self
        return _Samples(path[chosen], time[chosen], scores[chosen], gradients[chosen])

    def halved(self, after: Indices, integrand: Integrand) -> "_Samples":
        """With a new knot midway from each of these to the next."""
        middle = (self.time[after] + self.time[after + 1]) / 2
        new = _Samples.at(integrand, self.path[after], middle)
        return _Samples(
            *(np.insert(a, after + 1, b, axis=0) for a, b in zip(self, new))
        )


def integrate_by_halving(
    integrand: Integrand, goal: Goal, *, has_kinks: bool
) -> tuple[Array, Array]:
    """Each path's mean gradient, and the variances of each row's attributions."""
    (n, p), m = integrand.shape, len(goal.weights)
    times = np.linspace(0, 1, goal.first_steps(_FIRST_STEPS) + 1)
    knots = _Samples.at(integrand, np.arange(n).repeat(len(times)), np.tile(times, n))
    ends = integrand.end_scores()
    knots.scores[knots.time == 0], knots.scores[knots.time == 1] = ends
    noise = goal.noise(integrand, ends)
    most_steps = np.clip(_MOST_CELLS // p, 64, _MOST_STEPS)
    # Even over many paths, a row's error from kinks can be half again its estimate.
    enough = 0.5 if has_kinks and m >= MANY_PATHS else 1
    means, variances = np.empty((n, p)), np.empty((n, goal.layout.n_features))
    while len(knots.path):
        firsts = np.flatnonzero(knots.time == 0)
        paths, n_knots = knots.path[firsts], np.diff(firsts, append=len(knots.path))
        row, weights = np.cumsum(knots.time == 0) - 1, goal.weights[knots.path % m]
        row //= m
        # Each knot stands for the interval after it. The last of a path has none.
        widths = np.maximum(np.diff(knots.time, append=0), 0)
        integrals, errors, defects = _intervals(
            knots, widths, integrand, goal.layout, has_kinks
        )
        defects *= weights * (widths > _NARROWEST)  # what is left there is a jump
        means[paths] = np.add.reduceat(integrals, firsts)
        variances[paths] = np.add.reduceat(errors, firsts)

        values = goal.layout.fold(means[paths] * integrand.steps[paths])
        error, residual = goal.allowed(goal.by_row(values), noise[paths[::m] // m])
        shares = errors.sum(axis=1) * (weights / error[row]) ** 2
        is_poor = np.bincount(row, shares) > enough
        is_poor |= np.abs(np.bincount(row, defects)) > residual
        is_poor &= n_knots.reshape(-1, m).max(axis=1) <= most_steps

        shares += (defects / residual[row]) ** 2
        shares *= (widths > _NARROWEST) & is_poor[row]
        worst = np.maximum.reduceat(shares, firsts[::m])[row]
        knots, shares, worst = knots.take(kept := worst > 0), shares[kept], worst[kept]
        if kept.any():
            knots = knots.halved(np.flatnonzero(shares >= worst / 4), integrand)
    return means, goal.by_row(variances, power=2)


def _intervals(
    knots: _Samples,
    widths: Array,
    integrand: Integrand,
    layout: Layout,
    has_kinks: bool,
) -> tuple[Array, Array, Array]:
    """From each knot to the next: the integral, its variances, and its defect.

    The integral is the trapezium rule's, corrected for the gradient's curvature. The
    defect is what its attributions miss of the change in the output.
    """
    path, time, scores, gradients = knots
    index, steps, h = np.arange(len(path)), integrand.steps[path], widths[:, None]
    after = index + (time < 1)
    rates = (gradients[after] - gradients) / np.where(h > 0, h, 1)
    inner = index + (time == 0) - (time == 1)  # the ends take their neighbours'
    curvatures = 2 * (rates[inner] - rates[inner - 1]) / (h[inner] + h[inner - 1])
    integrals = h / 2 * (gradients + gradients[after])
    # The geometric mean of both knots' curvatures. The plain one is far too large
    # beside a kink, and where the gradient falls as 1 / t, as after a normalisation.
    bends = layout.fold(curvatures * steps)
    sizes = np.linalg.norm(bends, axis=1, keepdims=True) + 1e-100
    # The root of a mere rounding error would not be small.
    share = 1 / (1 + np.clip(sizes[after] / sizes, 1e-4, 1e4) ** 0.5)
    integrals -= h**3 / 12 * (curvatures + share * (curvatures[after] - curvatures))
    outputs = integrand.output(path, scores)
    defects = np.vecdot(integrals, steps) - (outputs[after] - outputs)

    # The correction shows where the error is, but not its size: they are alike where
    # the gradient jumps, and the error is far less where it is smooth. The total of
    # the attributions tells which, since its true error is the defect. A
    # normalisation keeps jumps out of that total, so known kinks get no such benefit.
    squares, totals = bends**2, bends.sum(axis=1) ** 2
    scale = (widths**3 / 24) ** 2
    expected = np.bincount(path, scale * (totals + totals[after]))[path]
    found = np.bincount(path, defects**2)[path]
    # These constants were fitted on transformers and on networks with kinks.
    least = 1 if has_kinks else 0.01
    scale *= 1.5 * np.clip(found / (expected + 1e-200), least, 9) ** 1.25
    variances = scale[:, None] * (squares + squares[after])
    if has_kinks:
        # A jump can cancel the curvature of a trend, and so leave no sign in it. But
        # it turns the gradient. Mere shrinking, as after a normalisation, counts less.
        means, turns = (layout.fold(own * steps) for own in (integrals, h**2 * rates))
        along = np.vecdot(turns, means) / (np.vecdot(means, means) + 1e-200)
        turns -= 0.7 * along[:, None] * means
        variances = variances / 3 + turns**2 / 12

    # A gradient that doubles as the way to an end is halved may go on so for long, and
    # fall again before the end. Then the last interval's integral is only a guess.
    for end, inward in (0, 1), (1, -1):
        i = np.flatnonzero(time == end)
        near, far = (
            np.linalg.norm(layout.fold(gradients[i + k * inward] * steps[i]), axis=1)
            for k in (1, 2)
        )
        doubt = np.clip(near / (far + 1e-100) - 1, 0, 1)[:, None] ** 2 / 2
        variances[i - end] += (doubt * layout.fold(integrals[i - end] * steps[i])) ** 2
    return integrals, variances, defects


def slack(n: float, eps: float) -> float:
    """The relative error of about n roundings, at a machine epsilon.

    In half precision that would excuse a missing part of the model. Its sums are taken
    in single precision, so only a few roundings count.
    """
    return eps * (n if eps < 1e-4 else min(n / 16, 4))
