"""Integrated gradients of a weighted sum of kernels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx

from ..._inputs import dense
from ..._types import Array, Matrix
from ..base import Mergeable
from ..links import Affine
from ..network.engine import NetworkEngine
from ..network.layers import RELU, Head
from ..objective import Objective
from ..quadrature import Integrand, Pullback, integrate_smooth
from ..smooth import SmoothEngine
from .functions import Kernel, Mapped, SquaredDistance, gaussian

_BLOCK = 2**16  # numbers in a block of kernel values, which should stay in cache
_SHORT = 0.01  # in length scales: a path too short for the closed form


class LinearKernelEngine(NetworkEngine):
    """With a linear kernel, the machine is a network with no hidden layer."""

    name = "kernel"

    @classmethod
    def of(cls, centres: Matrix, readout: Affine) -> "LinearKernelEngine":
        return cls(Affine(centres.T @ readout.matrix, readout.offset), Head((), RELU))


@dataclass(frozen=True, eq=False)
class KernelEngine(SmoothEngine, Mergeable):
    """Explains ``readout(kernel(x))``, where x has passed through any affine steps."""

    name = "kernel"

    kernel: Kernel
    readout: Affine
    tolerance: float = SmoothEngine.tolerance
    rounding: float = SmoothEngine.rounding
    steps: tuple[Affine, ...] = ()

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        scores, pullback = self._linearise(self._enter(points))
        return scores, lambda slopes: self._leave(pullback(slopes))

    def batch_size(self, p: int) -> int:
        return max(_BLOCK // max(len(self.readout.matrix), p), 16)

    n_pairs = batch_size

    @property
    def cost(self) -> float:  # type: ignore[override]
        return len(self.readout.matrix) * (0.05 if self._gaussian_distance() else 0.2)

    def after(self, affine: Affine) -> "KernelEngine":
        return replace(self, steps=(affine, *self.steps))

    def mean_gradients(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        n_steps: int | None = None,
    ) -> Array:
        starts, ends = self._enter(starts), self._enter(ends)
        gradients, left = np.empty_like(starts), np.ones(len(starts), bool)
        distance = self._gaussian_distance()
        if distance is not None and objective.is_linear:
            left = np.linalg.norm(distance.gain * (ends - starts), axis=1) < _SHORT
            coefficients = objective.contrast[~left] @ self.readout.matrix.T
            gradients[~left] = _gaussian_mean_gradients(
                distance, starts[~left], ends[~left], coefficients
            )
        if left.any():
            objective = objective.take(np.flatnonzero(left))
            steps, size = (ends - starts)[left], self.batch_size(starts.shape[1])
            integrand = Integrand(self._linearise, starts[left], steps, objective, size)
            gradients[left] = integrate_smooth(integrand, self.tolerance)
        return self._leave(gradients)

    def _gaussian_distance(self) -> SquaredDistance | None:
        """The distance d, if the kernel is exp(-d)."""
        match self.kernel:
            case Mapped(profile, SquaredDistance() as d) if profile is gaussian:
                return d
        return None

    def _linearise(self, points: Array) -> tuple[Array, Pullback]:
        values, pullback = self.kernel.linearise(points)
        matrix = self.readout.matrix
        return self.readout(values), lambda slopes: pullback(np.dot(slopes, matrix.T))

    def _enter(self, points: Matrix) -> Array:
        for step in self.steps:
            points = step(points)
        return dense(points)

    def _leave(self, gradients: Array) -> Array:
        for step in reversed(self.steps):
            gradients = gradients @ step.matrix.T
        return gradients


def _gaussian_mean_gradients(
    distance: SquaredDistance, starts: Array, ends: Array, coefficients: Array
) -> Array:
    """For path i, the mean gradient of ``coefficients[i] · exp(-distance)``.

    Measure distance u along the path from the point nearest to a centre. There the
    kernel is exp(-h² - u²), for a constant h, and its integral is an error function.
    The rounding error is in inverse proportion to the path's length.
    """
    origins = distance.scaled(starts)
    steps = distance.gain * (ends - starts)
    length = np.linalg.norm(steps, axis=1, keepdims=True)
    direction = steps / length

    first, last = distance.linearise(starts)[0], distance.linearise(ends)[0]
    u0 = (last - first) / (2 * length) - length / 2
    u1 = u0 + length
    k0, k1 = np.exp(-first), np.exp(-last)

    # exp(-h²) erfc(|u|) = k erfcx(|u|), which neither cancels nor overflows in a tail.
    area = np.copysign(k0 * erfcx(np.abs(u0)), u0)
    area -= np.copysign(k1 * erfcx(np.abs(u1)), u1)
    passes_peak = np.signbit(u0) != np.signbit(u1)
    area += 2 * passes_peak * np.exp(np.minimum(u0 * u0 - first, 0))
    area *= coefficients

    # Along the path the gradient integrates to the change in value. Across it, each
    # centre pulls in a constant direction, in proportion to the kernel.
    along = np.vecdot(coefficients, k1 - k0)[:, None] * direction
    pull = area @ distance.centres - area.sum(axis=1, keepdims=True) * origins
    across = pull - np.vecdot(pull, direction)[:, None] * direction
    return distance.gain * (along + np.sqrt(np.pi) * across) / length
