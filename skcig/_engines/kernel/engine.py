"""Integrated gradients of a weighted sum of kernels."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._chunks import slices
from ..._inputs import Matrix, dense
from ..._models.links import Link
from ..._models.space import Affine, Space
from ..base import Paths, SmoothEngine
from ..network.engine import NetworkEngine
from ..network.layers import RELU, Head
from ..pairs import attribute_by_pairs
from ..quadrature import Array, Integrand, Pullback, integrate_smooth
from . import gaussian
from .functions import Kernel, Mapped, SquaredDistance
from .functions import gaussian as gaussian_profile

_BLOCK = 2**16  # numbers in a block of kernel values, which should stay in cache
_SHORT = 0.01  # in length scales: a path too short for the closed form


class LinearKernelEngine(NetworkEngine):
    """With a linear kernel, the machine is a network with no hidden layer."""

    name = "kernel"

    @classmethod
    def of(cls, centres: Matrix, readout: Affine) -> "LinearKernelEngine":
        return cls(Affine(centres.T @ readout.matrix, readout.offset), Head((), RELU))


@dataclass(frozen=True, eq=False)
class KernelEngine(SmoothEngine):
    """Explains ``readout(kernel(x))``, where x has passed through any affine steps."""

    name = "kernel"

    kernel: Kernel
    readout: Affine
    tolerance: float = SmoothEngine.tolerance
    steps: tuple[Affine, ...] = ()

    def scores(self, points: Matrix, space: Space) -> Array:
        parts = slices(points.shape[0], self._batch_size(points))
        return np.concatenate(
            [self._linearise(self._enter(points[i]))[0] for i in parts]
        )

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        gradients = np.empty(points.shape)
        for i in slices(points.shape[0], self._batch_size(points)):
            _, pullback = self._linearise(self._enter(points[i]))
            gradients[i] = self._leave(pullback(contrast[i]))
        return gradients

    def after(self, affine: Affine) -> "KernelEngine":
        return replace(self, steps=(affine, *self.steps))

    def attribute(self, paths: Paths) -> Matrix:
        integrate = partial(self._mean_gradients, paths.link)
        return attribute_by_pairs(paths, integrate, self._batch_size(paths.rows))

    def _mean_gradients(
        self, link: Link, starts: Array, ends: Array, contrast: Array
    ) -> Array:
        starts, ends = self._enter(starts), self._enter(ends)
        gradients, left = np.empty_like(starts), np.ones(len(starts), bool)
        distance = self._gaussian_distance()
        if distance is not None and link.is_identity:
            left = np.linalg.norm(distance.gain * (ends - starts), axis=1) < _SHORT
            coefficients = contrast[~left] @ self.readout.matrix.T
            gradients[~left] = gaussian.mean_gradients(
                distance, starts[~left], ends[~left], coefficients
            )
        if left.any():
            steps, size = (ends - starts)[left], self._batch_size(starts)
            integrand = Integrand(
                self._linearise, starts[left], steps, contrast[left], link, size
            )
            gradients[left] = integrate_smooth(integrand, self.tolerance)
        return self._leave(gradients)

    def _gaussian_distance(self) -> SquaredDistance | None:
        """The distance d, if the kernel is exp(-d)."""
        match self.kernel:
            case Mapped(profile, SquaredDistance() as d) if profile is gaussian_profile:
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

    def _batch_size(self, points: Matrix) -> int:
        return max(_BLOCK // max(len(self.readout.matrix), points.shape[1]), 16)
