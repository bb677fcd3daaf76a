"""Exact mean gradients of a ReLU network with two hidden layers and no link.

The second layer's levels are piecewise linear along a path, and bend where a unit of
the first switches. The gradient with respect to the first layer's *outputs* starts at
its value at the row, and jumps only where a unit of the second layer switches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._jit import jit
from ..quadrature import Array
from .crossings import FAST, Crossings, sort_crossings
from .layers import Head


class _Ends(NamedTuple):
    """The levels of both hidden layers, at one end of the paths."""

    first: Array
    second: Array


class _Track(NamedTuple):
    """The second layer along one path."""

    times: Array  # of the knots, from 0 to 1
    levels: Array  # by knot and unit
    rate: Array
    agreement: Array  # for each unit: negative if it may have changed sign


def prepare(head: Head, rows: Array, contrast: Array) -> Callable[[Array], Array]:
    """Map the levels of m baselines to the mean gradients on their paths to n rows."""
    layer, transposed = head.layers[0], head.transposed[0]
    (h1, h2), starts = layer.matrix.shape, _Ends(rows, layer(np.maximum(rows, 0)))
    gains = contrast @ head.transposed[1]
    at_rows = (gains * (starts.second > 0)) @ transposed
    crossings = Crossings.empty(h1)
    track = _Track(np.zeros(h1 + 2), np.empty((h1 + 2, h2)), *np.empty((2, h2)))

    def toward(baselines: Array) -> Array:
        ends = _Ends(baselines, layer(np.maximum(baselines, 0)))
        gradients = np.empty((len(baselines), len(rows), h1))
        _integrate(
            layer.matrix,
            transposed,
            starts,
            ends,
            gains,
            at_rows,
            crossings,
            track,
            gradients,
        )
        return gradients

    return toward


@jit(fastmath=FAST)
def _integrate(
    weights: Array,
    transposed: Array,
    starts: _Ends,
    ends: _Ends,
    gains: Array,
    at_rows: Array,
    crossings: Crossings,
    track: _Track,
    gradients: Array,
) -> None:
    h1, h2 = weights.shape
    opens, closes = np.empty(h1), np.empty(h1)
    times, levels = track.times, track.levels
    for row in range(len(starts.first)):
        start = starts.first[row]
        for baseline in range(len(ends.first)):
            end, gradient = ends.first[baseline], gradients[baseline, row]
            n = sort_crossings(start, end, crossings)
            _follow(
                weights,
                start,
                end,
                starts.second[row],
                ends.second[baseline],
                crossings,
                n,
                track,
            )
            for j in range(h1):
                opens[j] = 0.0 if start[j] > 0 else crossings.times[j]
                closes[j] = 1.0 if end[j] > 0 else crossings.times[j]
                gradient[j] = at_rows[row, j] * (closes[j] - opens[j])
            for k in range(h2):
                if track.agreement[k] > 0:
                    continue
                for i in range(n + 1):
                    before, after = levels[i, k], levels[i + 1, k]
                    if (before > 0) != (after > 0):
                        t = times[i] + (times[i + 1] - times[i]) * before / (
                            before - after
                        )
                        jump = gains[row, k] if after > 0 else -gains[row, k]
                        for j in range(h1):
                            gradient[j] += (
                                jump
                                * transposed[k, j]
                                * max(closes[j] - max(opens[j], t), 0.0)
                            )


@jit(fastmath=FAST)
def _follow(weights, start, end, first, last, crossings, n, track):
    times, levels, rate, agreement = track
    h2 = len(rate)
    for k in range(h2):
        levels[0, k], rate[k], agreement[k] = (
            first[k],
            last[k] - first[k],
            first[k] * last[k],
        )
    for i in range(n):
        unit = crossings.order[i]
        times[i + 1] = crossings.times[unit]
        rise = abs(end[unit])
        for k in range(h2):
            rate[k] -= rise * weights[unit, k]
    for i in range(n):
        unit = crossings.order[i]
        kink, wait = abs(end[unit] - start[unit]), times[i + 1] - times[i]
        for k in range(h2):
            level = levels[i, k] + wait * rate[k]
            levels[i + 1, k] = level
            rate[k] += kink * weights[unit, k]
            agreement[k] = min(agreement[k], level * first[k])
    times[n + 1] = 1.0
    for k in range(h2):
        levels[n + 1, k] = last[k]
