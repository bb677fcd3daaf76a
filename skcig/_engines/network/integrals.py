"""The mean gradient of a network's head along each path, by the best method."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ..._types import Array, Indices
from ..base import Engine
from ..objective import Objective
from ..quadrature import Integrand, integrate_smooth
from .layers import RELU, Head

_NARROW = 24  # units a layer; with fewer, compiled vector code would be mostly padding

#: Maps the positions of the paths' starts and ends in a table of first-layer levels,
#: and the paths' objective, to their mean gradients with respect to the levels.
Integral: TypeAlias = Callable[[Indices, Indices, Objective], Array]


def to_rows(
    head: Head, rows: Array, baselines: Array, objective: Objective
) -> Callable[[slice], Array]:
    """Prepare the paths from baselines to n rows, given as the first layer's levels.

    The function returned maps a slice of m baselines to each path's mean gradient with
    respect to the levels, of shape (m, n, h).
    """
    if (closed := _closed_form(head, rows, objective)) is not None:
        return lambda block: closed(baselines[block, None])
    n = len(rows)
    integrate = _between(head, np.concatenate([rows, baselines]))

    def toward(block: slice) -> Array:
        baseline, row = np.divmod(np.arange(block.start * n, block.stop * n), n)
        gradients = integrate(n + baseline, row, objective.take(row))
        return gradients.reshape(-1, *rows.shape)

    return toward


def in_pairs(head: Head, starts: Array, ends: Array, objective: Objective) -> Array:
    """The mean gradient from each start to its own end, of shape (n, h)."""
    if (closed := _closed_form(head, ends, objective)) is not None:
        return closed(starts[None])[0]
    start, end = np.arange(2 * len(ends)).reshape(2, -1)
    return _between(head, np.concatenate([starts, ends]))(start, end, objective)


def _closed_form(
    head: Head, rows: Array, objective: Objective
) -> Callable[[Array], Array] | None:
    """From baselines that broadcast with the rows to the mean gradients, if known."""
    depth = len(head.layers) if objective.is_linear else None
    if depth == 1:
        return partial(_one_layer, head, rows, objective.contrast @ head.transposed[0])
    if depth == 2 and head.activation == RELU and _has_lanes():
        from .two_layers import prepare

        return prepare(head, rows, objective.contrast)
    return None


def _between(head: Head, levels: Array) -> Integral:
    """Prepare the paths between any rows of a table of first-layer levels."""
    if not head.layers:
        return lambda start, end, objective: objective.mean_slope(
            levels[start], levels[end]
        )
    if head.activation == RELU:
        if not _has_lanes():
            return partial(_piecewise, head, levels)
        from .walk import Walk

        return Walk(head, levels)
    width = np.mean([len(layer.matrix) for layer in head.layers])
    if width < _NARROW or not _has_lanes():
        return partial(_smooth, head, levels)
    from .sigmoids import SigmoidNetwork

    return SigmoidNetwork(head, levels)


def _has_lanes() -> bool:
    from ..lanes import has_lanes  # late, as it imports Numba

    return has_lanes()


def _one_layer(head: Head, rows: Array, gains: Array, baselines: Array) -> Array:
    """Each unit's mean derivative is a secant of the activation."""
    function, derivative = head.activation.function, head.activation.derivative
    run = rows - baselines
    secant = function(rows) - function(baselines)
    # Over a short run a curve's secant is mostly rounding; a ReLU's stays exact.
    short = run == 0 if head.activation == RELU else np.abs(run) < 1e-5
    if short.any():
        middle = np.broadcast_to(rows, run.shape)[short] - run[short] / 2
        secant[short], run[short] = derivative(function(middle)), 1.0
    secant /= run
    secant *= gains
    return secant


def _smooth(
    head: Head, levels: Array, start: Indices, end: Indices, objective: Objective
) -> Array:
    batch_size = 2**15 // max(len(layer.matrix) for layer in head.layers)
    starts, ends = levels.take(start, axis=0), levels.take(end, axis=0)
    integrand = Integrand(head.linearise, starts, ends - starts, objective, batch_size)
    return integrate_smooth(integrand, Engine.tolerance)


def _piecewise(
    head: Head, levels: Array, start: Indices, end: Indices, objective: Objective
) -> Array:
    """For ReLU units without compiled code: cut each path wherever a unit switches."""
    gradients = np.empty((len(start), levels.shape[1]))
    for i, (first, last) in enumerate(zip(levels[start], levels[end])):
        t = np.array([0.0, 1.0])
        for depth in range(len(head.layers)):
            # This layer's levels are linear between the knots of those before it.
            z = Head(head.layers[:depth], RELU)(first + np.outer(t, last - first))
            k, unit = np.nonzero(np.diff(z > 0, axis=0))
            share = z[k, unit] / (z[k, unit] - z[k + 1, unit])
            t = np.union1d(t, t[k] + share * (t[k + 1] - t[k]))
        points = first + np.outer(t, last - first)
        scores, own = head(points), objective.take(np.full(len(t) - 1, i))
        _, pullback = head.linearise((points[:-1] + points[1:]) / 2)
        gradients[i] = np.diff(t) @ pullback(own.mean_slope(scores[:-1], scores[1:]))
    return gradients
