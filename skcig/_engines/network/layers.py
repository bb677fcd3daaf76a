"""A network's layers, and their values and gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..._types import Array, Indices
from ..links import Affine
from ..quadrature import Pullback


@dataclass(frozen=True)
class Activation:
    """A function of each unit, and its derivative in terms of the function's value."""

    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


def _relu(z: Array) -> Array:
    return np.maximum(z, 0.0)


def _tanh_derivative(value: Array) -> Array:
    return 1 - value * value


def _logistic_derivative(value: Array) -> Array:
    return value * (1 - value)


RELU = Activation(_relu, np.sign)
TANH = Activation(np.tanh, _tanh_derivative)
LOGISTIC = Activation(expit, _logistic_derivative)


@dataclass(frozen=True, eq=False)
class Head:
    """All that follows the first affine layer: an activation before each layer.

    Its inputs, the first layer's *levels*, run straight along a straight path.
    """

    layers: tuple[Affine, ...]
    activation: Activation

    @cached_property
    def transposed(self) -> tuple[Array, ...]:
        """Each layer's matrix, with a contiguous row for each unit that it feeds."""
        return tuple(np.ascontiguousarray(layer.matrix.T) for layer in self.layers)

    def __call__(self, levels: Array) -> Array:
        """The scores."""
        return self.linearise(levels)[0]

    def linearise(self, levels: Array) -> tuple[Array, Pullback]:
        """The scores, and the pullback from them to the levels."""
        values = []
        for layer in self.layers:
            values.append(self.activation.function(levels))
            levels = layer(values[-1])

        def pullback(gradient: Array) -> Array:
            for matrix, value in zip(self.transposed[::-1], values[::-1]):
                gradient = gradient @ matrix
                gradient *= self.activation.derivative(value)
            return gradient

        return levels, pullback


class LevelPaths(NamedTuple):
    """Paths in the first layer, from ``levels[start[i]]`` to ``levels[end[i]]``."""

    levels: Array
    start: Indices
    end: Indices
