"""Kernels between any points and a model's fixed centres, with their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.utils.extmath import row_norms

from ..._chunks import slices
from ..._inputs import dense
from ..._types import Array, Matrix, issparse
from ..quadrature import Pullback

#: Maps an array to a function's values and its derivatives.
Profile: TypeAlias = Callable[[Array], tuple[Array, Array]]


class Kernel(ABC):
    """A function k(x, s) of a point x, for each of S centres s."""

    @abstractmethod
    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        """The values, of shape (n, S), and the pullback from them to the points."""


@dataclass(frozen=True, eq=False)
class Constant(Kernel):
    """The same value everywhere."""

    value: float
    n_centres: int

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        values = np.broadcast_to(self.value, (len(points), self.n_centres))
        return values, lambda weights: np.zeros_like(points)


@dataclass(frozen=True, eq=False)
class Dot(Kernel):
    """``gain * x · s + offset``."""

    centres: Matrix
    gain: float
    offset: float

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        values = (self.gain * points) @ self.centres.T + self.offset
        return values, lambda weights: self.gain * (weights @ self.centres)


@dataclass(frozen=True, eq=False)
class SquaredDistance(Kernel):
    """``‖gain ⊙ (x - s)‖²``.

    The centres are held scaled, and measured from their mean if they are dense, so
    that expanding the square loses few digits.
    """

    centres: Matrix
    norms: Array
    origin: Array | float
    gain: Array | float

    @classmethod
    def to(cls, centres: Matrix, gain: Array | float) -> "SquaredDistance":
        origin = 0.0 if issparse(centres) else centres.mean(axis=0)
        scaled = (centres - origin) * gain
        return cls(scaled, row_norms(scaled, squared=True), origin, gain)

    def scaled(self, points: Array) -> Array:
        """The points in the coordinates of the centres."""
        return (points - self.origin) * self.gain

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        scaled = self.scaled(points)
        norms = row_norms(scaled, squared=True)[:, None]
        values = (-2 * scaled) @ self.centres.T
        values += norms
        values += self.norms
        # Near a centre the expansion is all rounding, which a square root would expose.
        close = np.flatnonzero(values <= 1e-6 * norms)
        for some in slices(len(close), 2**18 // points.shape[1]):
            i, s = np.divmod(close[some], len(self.norms))
            values[i, s] = row_norms(scaled[i] - dense(self.centres[s]), squared=True)

        def pullback(weights: Array) -> Array:
            pull = weights.sum(axis=1, keepdims=True) * scaled - weights @ self.centres
            return 2 * self.gain * pull

        return values, pullback


@dataclass(frozen=True, eq=False)
class Mapped(Kernel):
    """A function of another kernel's value."""

    profile: Profile
    inner: Kernel

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        arguments, pullback = self.inner.linearise(points)
        values, derivatives = self.profile(arguments)
        return values, lambda weights: pullback(weights * derivatives)


@dataclass(frozen=True, eq=False)
class KernelSum(Kernel):
    """The sum of two kernels."""

    left: Kernel
    right: Kernel

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        a, pull_a = self.left.linearise(points)
        b, pull_b = self.right.linearise(points)
        return a + b, lambda weights: pull_a(weights) + pull_b(weights)


@dataclass(frozen=True, eq=False)
class KernelProduct(Kernel):
    """The product of two kernels."""

    left: Kernel
    right: Kernel

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        a, pull_a = self.left.linearise(points)
        b, pull_b = self.right.linearise(points)
        return a * b, lambda weights: pull_a(weights * b) + pull_b(weights * a)


def gaussian(u: Array) -> tuple[Array, Array]:
    values = np.exp(-u)
    return values, -values


def sigmoid(u: Array) -> tuple[Array, Array]:
    values = np.tanh(u)
    return values, 1 - values * values


def power(exponent: float, u: Array) -> tuple[Array, Array]:
    if exponent == 0:
        return np.ones_like(u), np.zeros_like(u)
    lower = u ** (exponent - 1)
    return lower * u, exponent * lower


def rational(alpha: float, u: Array) -> tuple[Array, Array]:
    values = (1 + u) ** -alpha
    return values, -alpha * values / (1 + u)


def periodic(length_scale: float, u: Array) -> tuple[Array, Array]:
    r = np.sqrt(u)
    values = np.exp(-2 * (np.sin(r) / length_scale) ** 2)
    return values, -2 / length_scale**2 * np.sinc(2 * r / np.pi) * values


def matern(nu: float, u: Array) -> tuple[Array, Array]:
    r = np.sqrt(u)
    decay = np.exp(-r)
    if nu == 0.5:  # a cone, whose tip is given the gradient 0
        return decay, np.divide(decay, -2 * r, out=np.zeros_like(r), where=r > 0)
    if nu == 1.5:
        return (1 + r) * decay, -decay / 2
    return (1 + r + u / 3) * decay, -(1 + r) * decay / 6
