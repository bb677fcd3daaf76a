"""Exact mean gradients of a ReLU network of any depth, under any link.

Along a straight path the scores are piecewise linear, with a *knot* wherever a unit
switches. One compiled pass lists the knots, the link gives its mean slope between
them, and a second pass carries those slopes back to the first layer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._models.links import Link
from ..quadrature import Array, Index
from .crossings import Crossings, hot_loop, sort_crossings
from .layers import Head, Stack

_BUFFER = 2**16  # scores held at once
_END = -1  # in place of a layer, at the end of a path


class _Knots(NamedTuple):
    """The knots of consecutive paths, ends included. Path i's start at ``first[i]``."""

    first: Index
    times: Array
    layers: Index
    units: Index
    scores: Array
    on: NDArray[np.bool_]  # by path, layer and unit: the units that are on at the end


def walk(head: Head, starts: Array, ends: Array, contrast: Array, link: Link) -> Array:
    """The mean gradient on each path between two rows of first-layer levels."""
    stack, n_scores = head.stack, contrast.shape[1]
    crossings = Crossings.empty(starts.shape[1])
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
        state = np.empty((3, len(stack.widths), stack.widths.max()))
        n = _trace(stack, starts[done:], ends[done:], crossings, state, knots)
        if n == 0:
            capacity *= 2
            continue
        some, first = slice(done, done + n), knots.first[: n + 1]
        slopes = _slopes(knots.scores[: first[n]], first, contrast[some], link)
        _pull_back(stack, knots, slopes, state, gradients[some])
        done += n
    return gradients


def _slopes(scores: Array, first: Index, contrast: Array, link: Link) -> Array:
    """The link's mean slope on the stretch that ends at each knot."""
    before = np.roll(scores, 1, axis=0)
    before[first[:-1]] = scores[first[:-1]]
    slopes = link.mean_slope(before, scores, contrast.repeat(np.diff(first), axis=0))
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

    At time t each unit has the value ``level`` and is changing at ``rate``. The last
    layer's are the scores.
    """
    level, rate, change = state[0], state[1], state[2]
    widths, depth, knot = stack.widths, len(stack.weights), 0
    for path in range(len(starts)):
        on = knots.on[path]
        n_crossings = sort_crossings(starts[path], ends[path], crossings)
        _set_out(stack, starts[path], ends[path], level, rate, on)
        t, passed, layer, unit = 0.0, 0, 0, 0
        while True:
            if knot == len(knots.times):
                return path
            knots.times[knot], knots.layers[knot], knots.units[knot] = t, layer, unit
            for k in range(widths[depth]):
                knots.scores[knot, k] = level[depth, k]
            knot += 1
            if layer == _END:
                break

            layer, unit, wait = _END, 0, 1 - t
            if passed < n_crossings:
                layer, unit = 0, np.intp(crossings.order[passed])
                wait = crossings.times[unit] - t
            for deeper in range(1, depth):
                sooner, wait = _next_switch(
                    level, rate, on, deeper, widths[deeper], wait
                )
                if sooner >= 0:
                    layer, unit = deeper, sooner
            passed += layer == 0
            t += wait
            for deeper in range(1, depth + 1):
                for k in range(widths[deeper]):
                    level[deeper, k] += wait * rate[deeper, k]
            if layer != _END:
                _switch(stack, layer, unit, rate, change, on)
        knots.first[path + 1] = knot
    return len(starts)


@hot_loop
def _set_out(
    stack: Stack,
    start: Array,
    end: Array,
    level: Array,
    rate: Array,
    on: NDArray[np.bool_],
) -> None:
    """Find every unit's level, rate and state at t = 0."""
    weights, _, offsets, widths = stack
    for unit in range(len(start)):
        level[0, unit], rate[0, unit] = start[unit], end[unit] - start[unit]
    for layer in range(len(weights)):
        for k in range(widths[layer + 1]):
            level[layer + 1, k], rate[layer + 1, k] = offsets[layer, k], 0.0
        for unit in range(widths[layer]):
            value, speed = level[layer, unit], rate[layer, unit]
            on[layer, unit] = value > 0
            if value > 0:
                for k in range(widths[layer + 1]):
                    level[layer + 1, k] += value * weights[layer, unit, k]
                for k in range(widths[layer + 1]):
                    rate[layer + 1, k] += speed * weights[layer, unit, k]


@hot_loop
def _next_switch(
    level: Array,
    rate: Array,
    on: NDArray[np.bool_],
    layer: int,
    width: int,
    wait: float,
) -> tuple[int, float]:
    """The layer's first unit to switch within ``wait``, or -1; and the time until then.

    A unit switches only to the side that it is heading for. Switching does not change
    its own rate, so rounding cannot make it switch back and forth.
    """
    first, any_due = -1, 0
    for k in range(width):
        any_due |= (level[layer, k] + wait * rate[layer, k] > 0) != on[layer, k]
    if any_due:
        for k in range(width):
            value, speed = level[layer, k], rate[layer, k]
            due = (value + wait * speed > 0) != on[layer, k]
            if due and (speed < 0 if on[layer, k] else speed > 0):
                first, wait = k, max(-value / speed, 0.0)
    return first, wait


@hot_loop
def _switch(
    stack: Stack,
    layer: int,
    unit: int,
    rate: Array,
    change: Array,
    on: NDArray[np.bool_],
) -> None:
    """Switch one unit, and pass the change in its rate on to all later layers."""
    weights, _, _, widths = stack
    on[layer, unit] = not on[layer, unit]
    kink = rate[layer, unit] if on[layer, unit] else -rate[layer, unit]
    for k in range(widths[layer + 1]):
        change[layer + 1, k] = kink * weights[layer, unit, k]
    for deeper in range(layer + 1, len(weights)):
        if widths[deeper + 1] < 8:  # too few to fill vector lanes: go the other way
            for k in range(widths[deeper + 1]):
                total = 0.0
                for j in range(widths[deeper]):
                    total += (
                        on[deeper, j]
                        * change[deeper, j]
                        * stack.transposed[deeper, k, j]
                    )
                change[deeper + 1, k] = total
            continue
        for k in range(widths[deeper + 1]):
            change[deeper + 1, k] = 0.0
        for j in range(widths[deeper]):
            if on[deeper, j]:
                value = change[deeper, j]
                for k in range(widths[deeper + 1]):
                    change[deeper + 1, k] += value * weights[deeper, j, k]
    for deeper in range(layer + 1, len(widths)):
        for k in range(widths[deeper]):
            rate[deeper, k] += change[deeper, k]


@hot_loop
def _pull_back(
    stack: Stack, knots: _Knots, slopes: Array, state: Array, gradients: Array
) -> None:
    """Integrate the gradient over each path, from its last knot back to its first.

    A unit's ``flow`` is the integral so far of the gradient with respect to its level.
    It equals what the unit has ``banked``, plus, while it is on, its weights times the
    next layer's flows. So a switch need only change one unit's bank.
    """
    flow, banked = state[0], state[1]
    weights, _, _, widths = stack
    depth = len(weights)
    for path in range(len(gradients)):
        on, first, last = knots.on[path], knots.first[path], knots.first[path + 1] - 1
        for layer in range(depth + 1):
            for k in range(widths[layer]):
                flow[layer, k] = banked[layer, k] = 0.0
        for knot in range(last, first, -1):
            layer, unit = knots.layers[knot], knots.units[knot]
            if layer != _END:
                _update_flows(stack, layer + 1, flow, banked, on)
                passed = 0.0
                for k in range(widths[layer + 1]):
                    passed += weights[layer, unit, k] * flow[layer + 1, k]
                banked[layer, unit] += passed if on[layer, unit] else -passed
                on[layer, unit] = not on[layer, unit]
            duration = knots.times[knot] - knots.times[knot - 1]
            for k in range(widths[depth]):
                flow[depth, k] += duration * slopes[knot, k]
        _update_flows(stack, np.intp(0), flow, banked, on)
        for k in range(widths[0]):
            gradients[path, k] = flow[0, k]


@hot_loop
def _update_flows(
    stack: Stack, lowest: int, flow: Array, banked: Array, on: NDArray[np.bool_]
) -> None:
    """Bring the flows of the hidden layers from ``lowest`` on up to date."""
    _, transposed, _, widths = stack
    for layer in range(len(transposed) - 1, lowest - 1, -1):
        for j in range(widths[layer]):
            flow[layer, j] = 0.0
        for k in range(widths[layer + 1]):
            value = flow[layer + 1, k]
            if value != 0:
                for j in range(widths[layer]):
                    flow[layer, j] += value * transposed[layer, k, j]
        for j in range(widths[layer]):
            flow[layer, j] = banked[layer, j] + on[layer, j] * flow[layer, j]
