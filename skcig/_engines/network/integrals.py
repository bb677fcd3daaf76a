"""The mean gradient of a network's head along each path, by the best method."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._models.links import Link
from ..base import Engine
from ..quadrature import Array, Integrand, integrate_smooth
from .layers import RELU, Head


def mean_gradients(
    head: Head, rows: Array, contrast: Array, link: Link
) -> Callable[[Array], Array]:
    """Prepare the paths to n rows, given as the first layer's levels, (n, h).

    The function returned maps the levels of m baselines to each path's mean gradient
    with respect to the levels, of shape (m, n, h).
    """
    depth = len(head.layers)
    if depth == 1 and link.is_identity:
        return partial(_one_layer, head, rows, contrast @ head.transposed[0])
    if depth == 2 and link.is_identity and head.activation == RELU:
        from .two_layers import prepare

        return prepare(head, rows, contrast)

    method: Callable[[Array, Array, Array, Link], Array]
    if depth == 0:
        method = _no_layer
    elif head.activation == RELU:
        from .walk import Stack, walk

        method = partial(walk, Stack.of(head))
    else:
        method = partial(_smooth, head)

    def toward(baselines: Array) -> Array:
        m, n = len(baselines), len(rows)
        starts, ends = baselines.repeat(n, axis=0), np.tile(rows, (m, 1))
        gradients = method(starts, ends, np.tile(contrast, (m, 1)), link)
        return gradients.reshape(m, n, -1)

    return toward


def _no_layer(starts: Array, ends: Array, contrast: Array, link: Link) -> Array:
    return link.mean_slope(starts, ends, contrast)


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


def _smooth(
    head: Head, starts: Array, ends: Array, contrast: Array, link: Link
) -> Array:
    batch_size = 2**15 // max(len(layer.matrix) for layer in head.layers)
    integrand = Integrand(
        head.linearise, starts, ends - starts, contrast, link, max(batch_size, 128)
    )
    return integrate_smooth(integrand, Engine.tolerance)
