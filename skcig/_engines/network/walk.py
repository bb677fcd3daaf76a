"""Exact mean gradients of a ReLU network of any depth, under any link.

Along a straight path the scores are piecewise linear, with a *knot* wherever a unit
switches. One compiled pass lists the knots, the link gives its mean slope between
them, and a second pass carries those slopes back to the first layer.

Values are held in a row for each layer, with zeros beyond the layer's width.
"""

from typing import NamedTuple

import numpy as np

from ..._types import Array, Indices, Mask
from ..lanes import (
    WIDTH,
    aligned_zeros,
    hot_loop,
    load,
    lowest_bit,
    maximum,
    store,
    total,
)
from ..objective import Objective
from .crossings import Crossings, sort_crossings
from .layers import Head

_BUFFER = 2**16  # scores held at once
_END = -1  # in place of a layer, at the end of a path


class Stack(NamedTuple):
    """A head's layers, padded to one shape so that compiled code can index them."""

    weights: Array
    transposed: Array
    offsets: Array
    widths: Indices  # of each hidden layer, then of the scores

    @classmethod
    def of(cls, head: Head) -> "Stack":
        shapes = np.array([layer.matrix.shape for layer in head.layers], np.intp)
        depth, (most_in, most_out) = len(shapes), shapes.max(axis=0)
        stack = cls(
            aligned_zeros(depth, most_in, most_out),
            aligned_zeros(depth, most_out, most_in),
            aligned_zeros(depth, most_out),
            np.append(shapes[0, 0], shapes[:, 1]),
        )
        for i, (layer, (n_in, n_out)) in enumerate(zip(head.layers, shapes)):
            stack.weights[i, :n_in, :n_out] = layer.matrix
            stack.transposed[i, :n_out, :n_in] = layer.matrix.T
            stack.offsets[i, :n_out] = layer.offset
        return stack


class _Knots(NamedTuple):
    """The knots of consecutive paths, ends included. Path i's start at ``first[i]``."""

    first: Indices
    times: Array
    layers: Indices
    units: Indices
    scores: Array
    on: Mask  # by path, layer and unit: the units that are on at the end


def walk(stack: Stack, starts: Array, ends: Array, objective: Objective) -> Array:
    """The mean gradient on each path between two rows of first-layer levels."""
    n_scores, crossings = int(stack.widths[-1]), Crossings.empty(starts.shape[1])
    shape = len(stack.widths), stack.widths.max()
    forward, backward = aligned_zeros(4, *shape), aligned_zeros(3, *shape)
    gradients = np.empty_like(starts)
    done, capacity = 0, max(_BUFFER // n_scores, 2)
    while done < len(starts):
        n = len(starts) - done
        knots = _Knots(
            first=np.zeros(n + 1, np.intp),
            times=np.empty(capacity),
            layers=np.empty(capacity, np.intp),
            units=np.empty(capacity, np.intp),
            scores=np.empty((capacity, n_scores)),
            on=np.empty((n, *stack.weights.shape[:2]), bool),
        )
        n = _trace(stack, starts[done:], ends[done:], crossings, forward, knots)
        if n == 0:
            capacity *= 2
            continue
        some, first = slice(done, done + n), knots.first[: n + 1]
        slopes = _slopes(knots.scores[: first[n]], first, objective.take(some))
        _pull_back(stack, knots, slopes, backward, gradients[some])
        done += n
    return gradients


def _slopes(scores: Array, first: Indices, objective: Objective) -> Array:
    """The link's mean slope on the stretch that ends at each knot."""
    before = np.roll(scores, 1, axis=0)
    before[first[:-1]] = scores[first[:-1]]
    path = np.arange(len(first) - 1).repeat(np.diff(first))
    slopes = objective.take(path).mean_slope(before, scores)
    return np.array(slopes, np.float64, order="C")


@hot_loop
def _trace(
    stack: Stack,
    starts: Array,
    ends: Array,
    crossings: Crossings,
    state: Array,
    knots: _Knots,
) -> int:
    """List the knots of as many whole paths as there is room for; return how many.

    At time t each hidden unit has the value ``level``, is changing at ``rate``, and
    has an ``on`` of 1 or 0.
    """
    level, rate, on, change = state[0], state[1], state[2], state[3]
    widths, depth, knot = stack.widths, len(stack.weights), 0
    for path in range(len(starts)):
        n_crossings = sort_crossings(starts[path], ends[path], crossings)
        _set_out(stack, starts[path], ends[path], level, rate, on)
        t, passed, layer, unit = 0.0, 0, 0, 0
        while True:
            if knot == len(knots.times):
                return path
            knots.times[knot], knots.layers[knot], knots.units[knot] = t, layer, unit
            _read_scores(stack, level[depth - 1], knots.scores[knot])
            knot += 1
            if layer == _END:
                break

            layer, unit, wait = _END, 0, 1 - t
            if passed < n_crossings:
                layer, unit = 0, crossings.order[passed]
                wait = crossings.times[unit] - t
            for i in range(1, depth):
                sooner, wait = _next_switch(level[i], rate[i], on[i], widths[i], wait)
                if sooner >= 0:
                    layer, unit = i, sooner
            passed += layer == 0
            t += wait
            # The first layer's levels matter only if the scores are read from them.
            for i in range(min(1, depth - 1), depth):
                _add_multiple(level[i], wait, rate[i], widths[i])
            if layer != _END:
                _switch(stack, layer, unit, rate, on, change)
        knots.first[path + 1] = knot
        for i in range(depth):
            for k in range(widths[i]):
                knots.on[path, i, k] = on[i, k] > 0
    return len(starts)


@hot_loop
def _set_out(
    stack: Stack, start: Array, end: Array, level: Array, rate: Array, on: Array
) -> None:
    """Find every hidden unit's level, rate and state at t = 0."""
    weights, _, offsets, widths = stack
    for k in range(len(start)):
        level[0, k], rate[0, k], on[0, k] = start[k], end[k] - start[k], start[k] > 0
    for i in range(len(weights) - 1):
        _product(level[i], on[i], widths[i], weights[i], level[i + 1], widths[i + 1])
        _product(rate[i], on[i], widths[i], weights[i], rate[i + 1], widths[i + 1])
        for k in range(widths[i + 1]):
            level[i + 1, k] += offsets[i, k]
            on[i + 1, k] = level[i + 1, k] > 0


@hot_loop
def _read_scores(stack: Stack, level: Array, scores: Array) -> None:
    """Compute the scores from the last hidden layer's levels."""
    last = len(stack.weights) - 1
    for k in range(len(scores)):
        score = stack.offsets[last, k]
        for lane in range(0, stack.widths[last], WIDTH):
            outputs = maximum(load(level, (lane,)), 0.0)
            score += total(outputs * load(stack.transposed, (last, k, lane)))
        scores[k] = score


@hot_loop
def _next_switch(
    level: Array, rate: Array, on: Array, width: int, wait: float
) -> tuple[int, float]:
    """A layer's first unit to switch within ``wait``, or -1; and the time until then.

    A unit switches only to the side that it is heading for. Switching does not change
    its own rate, so rounding cannot make it switch back and forth.
    """
    first = -1
    for lane in range(0, width, WIDTH):
        later = load(level, (lane,)) + wait * load(rate, (lane,))
        due = (later > 0.0) ^ (load(on, (lane,)) > 0.0)
        while due:
            k = lane + lowest_bit(due)
            due &= due - 1
            until = max(-level[k] / rate[k], 0.0)
            if rate[k] * (0.5 - on[k]) > 0 and until <= wait:
                first, wait = k, until
    return first, wait


@hot_loop
def _switch(
    stack: Stack, layer: int, unit: int, rate: Array, on: Array, change: Array
) -> None:
    """Switch one unit, and pass the change in its rate on to later hidden layers."""
    weights, _, _, widths = stack
    on[layer, unit] = 1 - on[layer, unit]
    kink = (2 * on[layer, unit] - 1) * rate[layer, unit]
    for i in range(layer, len(weights) - 1):
        if i == layer:
            for lane in range(0, widths[i + 1], WIDTH):
                store(change, (i + 1, lane), kink * load(weights, (i, unit, lane)))
        else:
            _product(
                change[i], on[i], widths[i], weights[i], change[i + 1], widths[i + 1]
            )
        _add_multiple(rate[i + 1], 1.0, change[i + 1], widths[i + 1])


@hot_loop
def _pull_back(
    stack: Stack, knots: _Knots, slopes: Array, state: Array, gradients: Array
) -> None:
    """Integrate the gradient over each path, from its last knot back to its first.

    A unit's ``flow`` is the integral so far of the gradient with respect to its level.
    It equals what the unit has ``banked``, plus, while it is on, its weights times the
    next layer's flows. So a switch need only change one unit's bank.
    """
    flow, banked, on = state[0], state[1], state[2]
    weights, _, _, widths = stack
    depth = len(weights)
    for path in range(len(gradients)):
        for i in range(depth):
            for k in range(widths[i]):
                banked[i, k], on[i, k] = 0.0, knots.on[path, i, k]
        for k in range(widths[depth]):
            flow[depth, k] = 0.0
        for knot in range(knots.first[path + 1] - 1, knots.first[path], -1):
            layer, unit = knots.layers[knot], knots.units[knot]
            if layer != _END:
                _update_flows(stack, layer + 1, flow, banked, on)
                passed = 0.0
                for lane in range(0, widths[layer + 1], WIDTH):
                    flows = load(flow, (layer + 1, lane))
                    passed += total(flows * load(weights, (layer, unit, lane)))
                banked[layer, unit] += (2 * on[layer, unit] - 1) * passed
                on[layer, unit] = 1 - on[layer, unit]
            duration = knots.times[knot] - knots.times[knot - 1]
            for k in range(widths[depth]):
                flow[depth, k] += duration * slopes[knot, k]
        _update_flows(stack, np.intp(0), flow, banked, on)
        for k in range(widths[0]):
            gradients[path, k] = flow[0, k]


@hot_loop
def _update_flows(
    stack: Stack, lowest: int, flow: Array, banked: Array, on: Array
) -> None:
    """Bring the flows of the hidden layers from ``lowest`` on up to date."""
    _, transposed, _, widths = stack
    for i in range(len(transposed) - 1, lowest - 1, -1):
        for lane in range(0, widths[i], WIDTH):
            passed = flow[i + 1, 0] * load(transposed, (i, 0, lane))
            for k in range(1, widths[i + 1]):
                passed = passed + flow[i + 1, k] * load(transposed, (i, k, lane))
            at = i, lane
            store(flow, at, load(banked, at) + load(on, at) * passed)


@hot_loop
def _product(
    values: Array, on: Array, n_in: int, matrix: Array, out: Array, n_out: int
) -> None:
    """``out = (values * on) @ matrix``, passing over the units that are off."""
    for lane in range(0, n_out, WIDTH):
        result = 0.0 * load(matrix, (0, lane))
        for first in range(0, n_in, WIDTH):
            units = load(on, (first,)) > 0.0
            while units:
                k = np.uintp(first + lowest_bit(units))
                units &= units - 1
                result = result + values[k] * load(matrix, (k, lane))
        store(out, (lane,), result)


@hot_loop
def _add_multiple(out: Array, factor: float, values: Array, width: int) -> None:
    for lane in range(0, width, WIDTH):
        store(out, (lane,), load(out, (lane,)) + factor * load(values, (lane,)))
