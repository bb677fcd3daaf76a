"""The gradients of a tanh or logistic network, at the nodes of a quadrature.

BLAS does the matrix products. All that lies between two products is one compiled pass,
in buffers that stay in cache. Rows are padded with zeros to whole lanes.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._chunks import slices
from ..._types import Array, Indices
from ..base import Engine
from ..lanes import (
    WIDTH,
    aligned_zeros,
    hot_loop,
    load,
    maximum,
    minimum,
    padded,
    store,
    total,
)
from ..objective import Objective, repeated
from ..pade import exp_as_ratio
from ..quadrature import BaseIntegrand, Sums, integrate_smooth, slope_of
from .layers import TANH, Head, LevelPaths

# Sums are complete to the engine's tolerance. That takes the fewest evaluations with
# this many nodes, and leaves errors below 1e-8; _ERROR bounds only those that cancel.
_N_NODES, _ERROR = 14, 1e-7
_CACHE = 2**17  # numbers in the buffers of one batch
_MIN_POINTS, _MAX_POINTS = 128, 1024  # in a batch
# Up to a million multiplications, OpenBLAS does not first copy the operands, and is 1.6
# times as fast. So a narrow layer takes its points in strips.
_STRIP, _SMALL_PRODUCT = 64, 10**6


class _Layer(NamedTuple):
    """A layer of tanh units, with room for them at each point of a batch."""

    weights: Array  # to the next layer
    transposed: Array
    offset: Array  # of the next layer
    outputs: Array
    gradients: Array


class SigmoidNetwork:
    """The integrals between rows of ``levels``. Threads cannot share its buffers."""

    def __init__(self, head: Head, levels: Array) -> None:
        self.head = head
        n_units = sum(len(layer.matrix) for layer in head.layers)
        n_points = _CACHE // (2 * n_units) // _STRIP * _STRIP
        self.batch_size = min(max(n_points, _MIN_POINTS), _MAX_POINTS)
        batches = slices(len(levels), self.batch_size)
        self.scores = np.concatenate([head(levels[i]) for i in batches])

        # Either activation is 1 - gain + gain * tanh(gain * level). Folding that into
        # the weights leaves a tanh network, whose levels are gain times the head's.
        self.gain = gain = 1.0 if head.activation == TANH else 0.5
        self.levels, self.layers = padded(gain * levels), []
        for depth, layer in enumerate(head.layers, start=1):
            weights = padded(gain * layer.matrix.T).T.copy()
            offset = layer.offset + (1 - gain) * layer.matrix.sum(axis=0)
            if depth < len(head.layers):
                weights, offset = padded(gain * weights), padded(gain * offset[None])[0]
            buffers = aligned_zeros(2, self.batch_size, len(weights))
            self.layers.append(_Layer(weights, padded(weights.T), offset, *buffers))

    def __call__(self, start: Indices, end: Indices, objective: Objective) -> Array:
        """The mean gradient on each path, with respect to the first layer's levels."""
        pairs = LevelPaths(self.levels, start, end)
        integrand = _TanhIntegrand(self, pairs, objective, self.batch_size)
        gradients = integrate_smooth(
            integrand, Engine.tolerance, error=_ERROR, n_nodes=_N_NODES
        )
        gradients *= self.gain
        return gradients


@dataclass(frozen=True, eq=False)
class _TanhIntegrand(BaseIntegrand):
    network: SigmoidNetwork
    pairs: LevelPaths
    objective: Objective
    batch_size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.pairs.start), len(self.network.head.layers[0].matrix)

    def scores(self, path: Indices, t: Array) -> Array:
        (levels, start, end), network, parts = self.pairs, self.network, []
        for i in slices(len(path), self.batch_size):
            starts, ends = levels[start[path[i]]], levels[end[path[i]]]
            points = (starts + t[i, None] * (ends - starts)) / network.gain
            parts.append(network.head(points[:, : self.shape[1]]))
        return np.concatenate(parts)

    def end_scores(self) -> tuple[Array, Array]:
        scores = self.network.scores
        return scores[self.pairs.start], scores[self.pairs.end]

    def sums(self, path: Indices, t: Array, rules: Array, own: Objective) -> Sums:
        levels, start, end = self.pairs
        integral = np.empty((len(path), levels.shape[1]))
        totals = np.empty((len(path), 4))
        for i in slices(len(path), self.batch_size // t.shape[1]):
            first = self._first_layer(path[i], t[i], own.take(i))
            _sum(levels, start, end, path[i], *first, rules, integral[i], totals[i])
        return Sums(integral[:, : self.shape[1]], totals[:, 0], totals[:, 1:])

    def _first_layer(
        self, path: Indices, t: Array, own: Objective
    ) -> tuple[Array, Array]:
        """The gradients with respect to that layer's outputs, and the outputs."""
        layers, n = self.network.layers, t.size
        first, last = layers[0], layers[-1]
        _activate_first(*self.pairs, path, t, first.outputs)
        for layer, later in pairwise(layers):
            _multiply(layer.outputs, layer.weights, later.outputs, n)
            _activate(later.outputs[:n], layer.offset)

        if own.is_linear and len(layers) > 1:
            gradients = np.dot(own.contrast, last.transposed)
        else:
            scores = np.dot(last.outputs[:n], last.weights) + last.offset
            slopes = slope_of(own.take(repeated(*t.shape)), scores)
            gradients = np.dot(slopes, last.transposed, out=last.gradients[:n])
        for later, layer in pairwise(reversed(layers)):
            _pass_back(gradients, later.outputs[:n])
            _multiply(later.outputs, layer.transposed, layer.gradients, n)
            gradients = layer.gradients[:n]
        return gradients, first.outputs


def _multiply(values: Array, matrix: Array, out: Array, n: int) -> None:
    """Multiply at least the first n rows of a buffer."""
    size = _STRIP if _STRIP * matrix.size <= _SMALL_PRODUCT else n
    n_strips = -(-n // size)
    rows, shape = slice(n_strips * size), (n_strips, size, -1)
    np.matmul(values[rows].reshape(shape), matrix, out=out[rows].reshape(shape))


@hot_loop
def _tanh(z: Any) -> Any:
    """The tanh of lanes, to within 2e-15; and exactly ±1 beyond ±20.

    Padé's approximant of degree 7 gives exp(z / 4) as ``rise / fall``. It errs only
    where z is so large that tanh hardly depends on it.
    """
    x = 0.125 * minimum(maximum(z, -20.0), 20.0)
    rise, fall = exp_as_ratio(x, 3)
    return (rise - fall) / (rise + fall)


@hot_loop
def _activate_first(
    levels: Array, start: Indices, end: Indices, path: Indices, t: Array, outputs: Array
) -> None:
    """The first layer's outputs at the times ``t[i]`` of each ``path[i]``."""
    n_times = t.shape[1]
    for i in range(len(path)):
        for lane in range(0, outputs.shape[1], WIDTH):
            level = load(levels, (start[path[i]], lane))
            step = load(levels, (end[path[i]], lane)) - level
            for j in range(n_times):
                store(outputs, (i * n_times + j, lane), _tanh(level + t[i, j] * step))


@hot_loop
def _activate(products: Array, offset: Array) -> None:
    """Turn a layer's products into its outputs, in place."""
    for i in range(len(products)):
        for lane in range(0, products.shape[1], WIDTH):
            level = load(products, (i, lane)) + load(offset, (lane,))
            store(products, (i, lane), _tanh(level))


@hot_loop
def _pass_back(gradients: Array, outputs: Array) -> None:
    """Replace a layer's outputs by the gradients with respect to its levels.

    Consecutive points may share a row of ``gradients``, with respect to the outputs.
    """
    n_shared = len(outputs) // len(gradients)
    for row in range(len(gradients)):
        for i in range(row * n_shared, (row + 1) * n_shared):
            for lane in range(0, outputs.shape[1], WIDTH):
                derivative = _derivative(load(outputs, (i, lane)))
                store(outputs, (i, lane), load(gradients, (row, lane)) * derivative)


@hot_loop
def _derivative(output: Any) -> Any:
    return 1.0 - output * output


@hot_loop
def _sum(
    levels: Array,
    start: Indices,
    end: Indices,
    path: Indices,
    gradients: Array,
    outputs: Array,
    rules: Array,
    integral: Array,
    totals: Array,
) -> None:
    """Apply the rules at the first layer. ``totals`` gets the change and the sizes."""
    n_times = rules.shape[1]
    for i in range(len(path)):
        change = first = second = third = 0.0
        for lane in range(0, outputs.shape[1], WIDTH):
            a = b = c = 0.0 * load(outputs, (0, lane))
            for j in range(n_times):
                at = i * n_times + j, lane
                g = load(gradients, at) * _derivative(load(outputs, at))
                a, b, c = a + rules[0, j] * g, b + rules[1, j] * g, c + rules[2, j] * g
            store(integral, (i, lane), a)
            level = load(levels, (start[path[i]], lane))
            step = load(levels, (end[path[i]], lane)) - level
            change += total(a * step)
            first += _size(a * step)
            second += _size(b * step)
            third += _size(c * step)
        totals[i, 0], totals[i, 1] = change, first
        totals[i, 2], totals[i, 3] = second, third


@hot_loop
def _size(values: Any) -> float:
    return total(maximum(values, -1.0 * values))
