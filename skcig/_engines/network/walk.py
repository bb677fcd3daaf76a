"""Exact mean gradients of a ReLU network of any depth, under any link.

Along a straight path the scores are piecewise linear. One compiled pass lists the
knots, the link gives its mean slope between them, and a second pass carries those
slopes back to the first layer.

That pass turns on the *flow*: the integral so far of the gradient with respect to the
second layer's levels. A unit of the first layer gets its weights times the flow that
passes while it is on.
"""

import numpy as np

from ..._types import Array, Indices
from ..lanes import (
    WIDTH,
    aligned_zeros,
    hot_loop,
    load,
    lowest_bit,
    padded,
    spread,
    store,
    total,
    where,
)
from ..objective import Objective
from .knots import KNOT, Bits, KnotRecords, Room, Stack, Trace, find_knots
from .layers import Head, LevelPaths

_BUFFER = 2**16  # scores held at once


class Walk:
    """The integrals between rows of ``levels``. Threads cannot share its buffers."""

    def __init__(self, head: Head, levels: Array) -> None:
        self.stack, self.levels = Stack.of(head), padded(levels)
        self.second = padded(head.layers[0](np.maximum(levels, 0)))
        # Enough unless units switch more than once each.
        self._make_room(int(self.stack.widths[:-1].sum()) + 2)

    def __call__(self, start: Indices, end: Indices, objective: Objective) -> Array:
        """The mean gradient on each path, with respect to the first layer's levels."""
        n_paths, widths = len(start), self.stack.widths
        state = aligned_zeros(len(widths) + 3, widths.max())
        gradients, done = np.empty((n_paths, widths[0])), 0
        trace = self._empty_trace(n_paths, objective)
        while done < n_paths:
            rest = LevelPaths(self.levels, start[done:], end[done:])
            n = find_knots(self.stack, rest, self.second, self.room, trace)
            if n == 0:
                self._make_room(2 * len(self.room.spare))
                trace = self._empty_trace(n_paths, objective)
                continue
            some = slice(done, done + n)
            slopes = _slopes(trace.scores, trace.first[: n + 1], objective.take(some))
            _pull_back(self.stack, trace, slopes, state, gradients[some])
            done += n
        return gradients

    def _make_room(self, n_knots: int) -> None:
        self.room = Room.empty(n_knots, self.stack.widths[1:].max())
        self.knots = np.empty(_BUFFER + n_knots, KNOT)

    def _empty_trace(self, n_paths: int, objective: Objective) -> Trace:
        widths = self.stack.widths
        n_scores = 0 if objective.is_linear else int(widths[-1])
        n_knots = _BUFFER // max(n_scores, 1) + len(self.room.spare)
        return Trace(
            first=np.zeros(n_paths + 1, np.intp),
            knots=self.knots[:n_knots],
            scores=np.empty((n_knots, n_scores)),
            on=np.empty((n_paths, len(widths), -(-widths.max() // WIDTH)), np.int64),
        )


def _slopes(scores: Array, first: Indices, objective: Objective) -> Array:
    """The slope on the stretch that ends at each knot; with no link, on each path."""
    if objective.is_linear:
        return np.array(objective.contrast, np.float64, order="C")
    scores = scores[: first[-1]]
    before = np.roll(scores, 1, axis=0)
    before[first[:-1]] = scores[first[:-1]]
    path = np.arange(len(first) - 1).repeat(np.diff(first))
    slopes = objective.take(path).mean_slope(before, scores)
    return np.array(slopes, np.float64, order="C")


@hot_loop
def _pull_back(
    stack: Stack, trace: Trace, slopes: Array, state: Array, gradients: Array
) -> None:
    """Integrate the gradient over each path. This uses up ``trace.on``."""
    widths, depth = stack.widths, len(stack.weights)
    gradient, flow, banked = state[3:], state[0], state[1]
    has_link = trace.scores.shape[1] > 0
    for path in range(len(gradients)):
        first, last, on = trace.first[path], trace.first[path + 1], trace.on[path]
        for lane in range(0, widths[depth], WIDTH):  # The scores are never off.
            on[depth, lane // WIDTH] = (1 << min(widths[depth] - lane, WIDTH)) - 1
        for k in range(len(flow)):
            gradient[1, k] = flow[k] = banked[k] = 0.0
        slope = slopes[first + 1 : last] if has_link else slopes[path : path + 1]
        _sweep(stack, trace.knots[first:last], slope, on, state)

        # A second-layer unit that was ever on has a flow, and must be counted.
        for lane in range(0, widths[1], WIDTH):
            flows = load(flow, (lane,))
            on[1, lane // WIDTH] = (flows > 0.0) | (-1.0 * flows > 0.0)
        _product(stack, np.intp(0), flow, on[1], gradient[0])
        for lane in range(0, widths[0], WIDTH):
            passed = where(on[0, lane // WIDTH], load(gradient, (0, lane)), 0.0)
            store(banked, (lane,), load(banked, (lane,)) + passed)
        for unit in range(widths[0]):
            gradients[path, unit] = banked[unit]


@hot_loop
def _sweep(
    stack: Stack, knots: KnotRecords, slopes: Array, on: Bits, state: Array
) -> None:
    """Follow one path, which has a row of ``slopes`` for each stretch, or one for all.

    ``gradient[i]`` is with respect to layer i's outputs. A first-layer unit's integral
    so far is what it has ``banked``, plus, while it is on, its weights times the flow.
    ``is_open`` repeats the second layer's bits as floats, which are faster to apply.
    """
    weights, transposed, _, widths = stack
    gradient, flow, banked, is_open = state[3:], state[0], state[1], state[2]
    depth, time = len(weights), 0.0
    for lane in range(0, widths[1], WIDTH):
        ones = load(flow, (lane,)) + 1.0
        store(is_open, (lane,), where(on[1, lane // WIDTH], ones, 0.0))
    for i in range(len(knots)):
        layer, unit = np.intp(knots[i]["layer"]), knots[i]["unit"]
        duration, time = knots[i]["time"] - time, knots[i]["time"]
        for lane in range(0, widths[1], WIDTH):
            rate = load(is_open, (lane,)) * load(gradient, (1, lane))
            store(flow, (lane,), load(flow, (lane,)) + duration * rate)

        sign = _switch(on[np.uintp(layer)], unit) if layer >= 0 else 0
        if layer == 0:
            passed = load(flow, (0,)) * load(weights, (0, unit, 0))
            for lane in range(WIDTH, widths[1], WIDTH):
                passed = passed + load(flow, (lane,)) * load(weights, (0, unit, lane))
            banked[unit] = -sign * total(passed)
        elif layer == 1:
            is_open[unit] += sign
        elif layer > 1:
            jump = sign * gradient[layer, unit]
            for lane in range(0, widths[layer - 1], WIDTH):
                change = jump * load(transposed, (layer - 1, unit, lane))
                at = layer - 1, lane
                store(gradient, at, load(gradient, at) + change)

        # The gradients below the layer ``fresh`` are out of date.
        fresh = depth if i < len(slopes) else layer - 1
        if i < len(slopes):
            for k in range(widths[depth]):
                gradient[depth, k] = slopes[i, k]
        for j in range(fresh - 1, 0, -1):
            _product(stack, j, gradient[j + 1], on[j + 1], gradient[j])


@hot_loop
def _switch(on: Bits, unit: int) -> int:
    """Switch a unit, and return 1 if it is now on, or else -1."""
    run, bit = np.uintp(unit // WIDTH), unit % WIDTH
    on[run] ^= 1 << bit
    return 2 * (on[run] >> bit & 1) - 1


@hot_loop
def _product(stack: Stack, layer: int, values: Array, on: Bits, out: Array) -> None:
    """A layer's weights times ``values``, over the next layer's units that are on."""
    _, transposed, _, widths = stack
    for lane in range(0, widths[layer], WIDTH):
        result = spread(0.0, WIDTH)
        for first in range(0, widths[layer + 1], WIDTH):
            units = on[np.uintp(first // WIDTH)]
            while units:
                k = np.uintp(first + lowest_bit(units))
                units &= units - 1
                result = result + values[k] * load(transposed, (layer, k, lane))
        store(out, (lane,), result)
