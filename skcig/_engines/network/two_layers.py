"""Exact mean gradients of a ReLU network with two hidden layers and no link.

Each path is followed from its row to its baseline. The second layer's levels are
piecewise linear, and bend where a unit of the first layer switches. The gradient with
respect to the first layer's *outputs* starts at its value at the row, and *jumps* only
where a unit of the second layer switches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._types import Array
from ..lanes import (
    WIDTH,
    aligned_zeros,
    hot_loop,
    load,
    lowest_bit,
    maximum,
    padded,
    store,
)
from .crossings import Crossings, sort_crossings
from .layers import Head


class _Levels(NamedTuple):
    """The levels of both hidden layers, at one end of the paths."""

    first: Array
    second: Array


class _Track(NamedTuple):
    """Room for the knots of one path, and for ``WIDTH`` second-layer units on them."""

    times: Array
    kinks: Array  # how much the switching unit's output bends
    levels: Array
    switches: NDArray[np.int64]  # a bit for each unit that switches after the knot
    busy: NDArray[np.uint32]  # the knots that have any such bit


class _Jumps(NamedTuple):
    """Room for the second layer's switches on one path."""

    times: Array
    units: NDArray[np.uint32]
    sizes: Array  # the change in the gradient with respect to the unit's level


def prepare(head: Head, rows: Array, contrast: Array) -> Callable[[Array], Array]:
    """Map the levels of baselines to the mean gradients on their paths to n rows.

    The levels have shape (m, 1, h) if the rows share them, and else (m, n, h).
    """
    layer, (h1, h2) = head.layers[0], head.layers[0].matrix.shape

    def levels(first: Array) -> _Levels:
        return _Levels(first, padded(layer(np.maximum(first, 0))))

    starts, gains = levels(rows), contrast @ head.transposed[1]
    at_rows = padded((gains * (starts.second[:, :h2] > 0)) @ head.transposed[0])
    weights = padded(layer.matrix), padded(head.transposed[0])
    most = (h1 + 1) * h2
    room = (
        Crossings.empty(h1),
        _Track(
            times=np.zeros(h1 + 2),
            kinks=np.empty(h1),
            levels=aligned_zeros(h1 + 2, WIDTH),
            switches=np.empty(h1 + 1, np.int64),
            busy=np.empty(h1 + 2, np.uint32),
        ),
        _Jumps(np.empty(most), np.empty(most, np.uint32), np.empty(most)),
        aligned_zeros(3, h1),
    )

    def toward(baselines: Array) -> Array:
        gradients = np.empty((len(baselines), len(rows), h1))
        ends = levels(baselines.reshape(-1, h1))
        _integrate(*weights, starts, ends, gains, at_rows, *room, gradients)
        return gradients

    return toward


@hot_loop
def _integrate(
    weights: Array,
    transposed: Array,
    starts: _Levels,
    ends: _Levels,
    gains: Array,
    at_rows: Array,
    crossings: Crossings,
    track: _Track,
    jumps: _Jumps,
    spans: Array,
    gradients: Array,
) -> None:
    n_sets = len(ends.first) // len(gradients)
    for row in range(len(starts.first)):
        start, first = starts.first[row], starts.second[row]
        for baseline in range(len(gradients)):
            at = baseline * n_sets + row % n_sets
            end, last = ends.first[at], ends.second[at]
            n = sort_crossings(start, end, crossings)
            for i in range(n):
                unit = crossings.order[i]
                track.times[i + 1] = crossings.times[unit]
                track.kinks[i] = abs(end[unit] - start[unit])
            track.times[n + 1] = 1.0

            n_jumps = 0
            for lane in range(0, len(first), WIDTH):
                n_busy = _follow(weights, lane, first, last, crossings.order[:n], track)
                n_jumps = _find_jumps(track, n_busy, lane, gains[row], jumps, n_jumps)

            for unit in range(len(start)):
                t = crossings.times[unit]
                spans[0, unit] = 0.0 if start[unit] > 0 else t
                spans[1, unit] = 1.0 if end[unit] > 0 else t
            _sum_jumps(transposed, at_rows[row], jumps, n_jumps, spans)
            for unit in range(len(start)):
                gradients[baseline, row, unit] = spans[2, unit]


@hot_loop
def _follow(
    weights: Array,
    lane: int,
    first: Array,
    last: Array,
    units: NDArray[np.uint32],
    track: _Track,
) -> int:
    """Track second-layer units from ``lane`` on; return how many knots are busy."""
    times, kinks, levels, switches, busy = track
    level, final, n = load(first, (lane,)), load(last, (lane,)), len(units)
    # The opening rate is the whole change, less what each bend adds by the end.
    rate = final - level
    for i in range(n):
        rate = rate - kinks[i] * (1 - times[i + 1]) * load(weights, (units[i], lane))

    signs, n_busy = level > 0.0, 0
    store(levels, (0, 0), level)
    for i in range(n + 1):
        if i < n:
            level = level + (times[i + 1] - times[i]) * rate
            rate = rate + kinks[i] * load(weights, (units[i], lane))
        else:
            level = final
        store(levels, (i + 1, 0), level)
        switched = signs ^ (level > 0.0)
        signs ^= switched
        switches[i], busy[np.uintp(n_busy)] = switched, i
        n_busy += switched != 0
    return n_busy


@hot_loop
def _find_jumps(
    track: _Track, n_busy: int, lane: int, gains: Array, jumps: _Jumps, n_jumps: int
) -> int:
    """Append the tracked units' switches to ``jumps``; return its new length."""
    times, _, levels, switches, busy = track
    for b in range(n_busy):
        i = busy[b]
        bits = switches[i]
        while bits:
            k = np.uintp(lowest_bit(bits))
            bits &= bits - 1
            before, after = levels[i, k], levels[i + 1, k]
            share = before / (before - after)
            unit, slot = np.uintp(lane) + k, np.uintp(n_jumps)
            jumps.times[slot] = times[i] + share * (times[i + 1] - times[i])
            jumps.units[slot] = unit
            jumps.sizes[slot] = gains[unit] * (2 * (after > 0) - 1)
            n_jumps += 1
    return n_jumps


@hot_loop
def _sum_jumps(
    transposed: Array, at_row: Array, jumps: _Jumps, n_jumps: int, spans: Array
) -> None:
    """Integrate each first-layer unit's gradient over the time for which it is on.

    That is from ``spans[0]`` to ``spans[1]``. The integrals go to ``spans[2]``.
    """
    for lane in range(0, len(at_row), WIDTH):
        opens, closes = load(spans, (0, lane)), load(spans, (1, lane))
        total = load(at_row, (lane,)) * (closes - opens)
        for i in range(n_jumps):
            remaining = maximum(closes - maximum(opens, jumps.times[i]), 0.0)
            jump = jumps.sizes[i] * load(transposed, (jumps.units[i], lane))
            total = total + jump * remaining
        store(spans, (2, lane), total)
