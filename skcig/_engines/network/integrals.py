"""The mean gradient of a network's head along each path, by the best method."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._types import Array
from ..base import Engine
from ..objective import Objective
from ..quadrature import Integrand, integrate_smooth
from .layers import RELU, Head


def to_rows(head: Head, rows: Array, objective: Objective) -> Callable[[Array], Array]:
    """Prepare the paths to n rows, given as the first layer's levels, (n, h).

    The function returned maps the levels of m baselines to each path's mean gradient
    with respect to the levels, of shape (m, n, h).
    """
    depth, n = len(head.layers), len(rows)
    if depth == 1 and objective.is_linear:
        return partial(_one_layer, head, rows, objective.contrast @ head.transposed[0])
    if depth == 2 and objective.is_linear and head.activation == RELU:
        from .two_layers import prepare

        return prepare(head, rows, objective.contrast)
    integrate = between(head)

    def toward(baselines: Array) -> Array:
        m, row = len(baselines), np.tile(np.arange(n), len(baselines))
        gradients = integrate(
            baselines.repeat(n, axis=0), rows[row], objective.take(row)
        )
        return gradients.reshape(m, n, -1)

    return toward


def between(head: Head) -> Callable[[Array, Array, Objective], Array]:
    """The function from pairs of levels to the mean gradient between each pair."""
    if not head.layers:
        return lambda starts, ends, objective: objective.mean_slope(starts, ends)
    if head.activation == RELU:
        from .walk import Stack, walk

        return partial(walk, Stack.of(head))
    return partial(_smooth, head)


def _one_layer(head: Head, rows: Array, gains: Array, baselines: Array) -> Array:
    """Each unit's mean derivative is a secant of the activation."""
    function, derivative = head.activation.function, head.activation.derivative
    run = rows - baselines[:, None]
    secant = function(rows) - function(baselines)[:, None]
    # Over a short run a curve's secant is mostly rounding; a ReLU's stays exact.
    short = run == 0 if head.activation == RELU else np.abs(run) < 1e-5
    if short.any():
        middle = np.broadcast_to(rows, run.shape)[short] - run[short] / 2
        secant[short], run[short] = derivative(function(middle)), 1.0
    secant /= run
    secant *= gains
    return secant


def _smooth(head: Head, starts: Array, ends: Array, objective: Objective) -> Array:
    batch_size = 2**15 // max(len(layer.matrix) for layer in head.layers)
    integrand = Integrand(
        head.linearise, starts, ends - starts, objective, max(batch_size, 128)
    )
    return integrate_smooth(integrand, Engine.tolerance)
