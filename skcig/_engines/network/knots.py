"""The knots of a ReLU network along straight paths, found a layer at a time.

A *knot* is a time at which a unit switches. Each layer's levels are linear between the
knots of the layers before it, so its own switches are the sign changes from one of
those to the next.

Layers count from 0, and the scores are the last. Rows are padded with zeros to whole
lanes. A set of units is held as bits, in an integer for each *run* of ``WIDTH`` units.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._types import Array, Indices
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
from .crossings import Crossings, sort_crossings, sort_found
from .layers import Head, LevelPaths

# Between the two nearest knots of the earlier layers, the unit's level changes by
# ``size``, and passes 0 a ``share`` of the way along. A path's ends have the layer -1.
KNOT = np.dtype(
    [("time", "f8"), ("share", "f8"), ("size", "f8"), ("layer", "i4"), ("unit", "u4")],
    align=True,
)
KnotRecords: TypeAlias = NDArray[np.void]
Bits: TypeAlias = NDArray[np.int64]
Positions: TypeAlias = NDArray[np.uint32]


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


class Room(NamedTuple):
    """Room for one path, of up to a given number of knots."""

    crossings: Crossings
    switches: KnotRecords  # of one layer, unsorted
    spare: KnotRecords
    places: Positions  # where the earlier knots went, when a layer's were merged in
    on: Bits  # by run and earlier knot: the units of that layer that are on
    busy: Positions  # the knots that are followed by any switch
    levels: Array  # at each knot; odd and even layers take turns in its two halves

    @classmethod
    def empty(cls, n_knots: int, width: int) -> "Room":
        switches, spare = np.empty((2, n_knots), KNOT)
        places, busy = np.empty((2, n_knots), np.uint32)
        on = np.empty((-(-width // WIDTH), n_knots), np.int64)
        levels = aligned_zeros(2, n_knots, width)
        return cls(Crossings.empty(n_knots), switches, spare, places, on, busy, levels)


class Trace(NamedTuple):
    """The knots of consecutive paths, ends included. Path i's start at ``first[i]``."""

    first: Indices
    knots: KnotRecords
    scores: Array  # at each knot; with no columns, they are not computed
    on: Bits  # by path and layer: the units that are on at the start


@hot_loop
def find_knots(
    stack: Stack, pairs: LevelPaths, second: Array, room: Room, trace: Trace
) -> int:
    """Trace as many whole paths as there is room for, and return how many.

    ``second`` has the second layer's levels for each row of ``pairs.levels``.
    """
    weights, _, _, widths = stack
    depth, n_scores = len(weights), trace.scores.shape[1]
    for path in range(len(pairs.start)):
        a, b, first = pairs.start[path], pairs.end[path], trace.first[path]
        if first + len(room.spare) > len(trace.knots):
            return path
        # The layers take turns in two lists, such that the last one's is the trace.
        knots, other = trace.knots[first:], room.spare
        if depth % 2 == 0:
            knots, other = other, knots
        start, end, levels = pairs.levels[a], pairs.levels[b], room.levels[0]
        n = _first_knots(start[: widths[0]], end[: widths[0]], room.crossings, knots)
        _read_signs(start, widths[0], trace.on[path, 0])
        for lane in range(0, widths[1], WIDTH):
            store(levels, (0, lane), load(second, (a, lane)))
            store(levels, (n - 1, lane), load(second, (b, lane)))
        _interpolate(weights[0], widths[1], knots, np.intp(0), n - 1, levels)

        for layer in range(1, depth):
            _read_signs(levels[0], widths[layer], trace.on[path, layer])
            n_switches = _find_switches(knots[:n], levels, layer, widths[layer], room)
            if n + n_switches > len(room.spare):
                return path
            _merge(knots[:n], n_switches, room, other)
            knots, other, places = other, knots, room.places[:n]
            n += n_switches
            if layer < depth - 1:
                below, levels = levels, room.levels[layer % 2]
                _multiply(stack, layer, below, room.on, places, levels)
                _fill(
                    weights[layer], widths[layer + 1], knots, places, room.busy, levels
                )

        trace.first[path + 1] = first + n
        if n_scores:
            _read_scores(stack, knots[:n], levels, trace.scores[first:])
    return len(pairs.start)


@hot_loop
def _first_knots(
    start: Array, end: Array, crossings: Crossings, knots: KnotRecords
) -> int:
    """List the ends of a path and the first layer's switches; return how many."""
    n = sort_crossings(start, end, crossings)
    for i in range(n):
        knot, unit = knots[i + 1], crossings.order[i]
        knot["time"] = knot["share"] = crossings.times[unit]
        knot["size"] = abs(end[unit] - start[unit])
        knot["layer"], knot["unit"] = 0, unit
    for i, time in (0, 0.0), (n + 1, 1.0):
        knots[i]["time"], knots[i]["layer"], knots[i]["unit"] = time, -1, 0
    return n + 2


@hot_loop
def _read_signs(levels: Array, width: int, on: Bits) -> None:
    for lane in range(0, width, WIDTH):
        on[np.uintp(lane // WIDTH)] = load(levels, (lane,)) > 0.0


@hot_loop
def _interpolate(
    weights: Array, width: int, knots: KnotRecords, first: int, last: int, levels: Array
) -> None:
    """From a layer's levels at two knots, find those at the knots between them.

    Only the layer before it may switch there. Each switch bends the levels by a
    multiple of one row of the weights.
    """
    between = range(np.uintp(first + 1), np.uintp(last))
    for lane in range(0, width, WIDTH):
        level, share = load(levels, (first, lane)), 0.0
        # The opening rate is the whole change, less what each bend adds by the end.
        rate = load(levels, (last, lane)) - level
        for i in between:
            added = knots[i]["size"] * (1 - knots[i]["share"])
            rate = rate - added * load(weights, (knots[i]["unit"], lane))
        for i in between:
            level, share = level + (knots[i]["share"] - share) * rate, knots[i]["share"]
            rate = rate + knots[i]["size"] * load(weights, (knots[i]["unit"], lane))
            store(levels, (i, lane), level)


@hot_loop
def _find_switches(
    knots: KnotRecords, levels: Array, layer: int, width: int, room: Room
) -> int:
    """List a layer's switches, as far as there is room, and return how many."""
    crossings, switches, _, _, _, busy, _ = room
    n = 0
    for lane in range(0, width, WIDTH):
        # Listing the busy knots first saves a mispredicted branch at each knot.
        on, n_busy = room.on[np.uintp(lane // WIDTH)], 0
        on[0] = before = load(levels, (0, lane)) > 0.0
        for i in range(len(knots) - 1):
            on[i + 1] = after = load(levels, (i + 1, lane)) > 0.0
            busy[np.uintp(n_busy)] = i
            n_busy += after != before
            before = after
        for i in busy[:n_busy]:
            units, time = on[i] ^ on[i + 1], knots[i]["time"]
            while units and n < len(switches):
                unit, slot = np.uintp(lane + lowest_bit(units)), np.uintp(n)
                units &= units - 1
                fall = levels[i, unit] - levels[i + 1, unit]
                share = levels[i, unit] / fall
                share = share if share < 1 else 1.0  # An overflow gives NaN.
                knot = switches[slot]
                knot["time"] = time + share * (knots[i + 1]["time"] - time)
                knot["share"], knot["size"] = share, abs(fall)
                knot["layer"], knot["unit"] = layer, unit
                # Unlike the time, this key tells apart earlier knots that coincide.
                crossings.found[slot], crossings.keys[slot] = n, i + share / 2
                n += 1
    return n


@hot_loop
def _merge(
    earlier: KnotRecords, n_switches: int, room: Room, knots: KnotRecords
) -> None:
    """Put the earlier knots and the switches in one list, and note the ``places``."""
    crossings, switches, _, places, _, _, _ = room
    sort_found(crossings, n_switches)
    for i in range(len(earlier)):
        places[i] = 0
    for rank in range(n_switches):
        switch = crossings.order[rank]
        n_earlier = np.intp(crossings.keys[switch]) + 1
        knots[np.uintp(n_earlier + rank)] = switches[switch]
        places[np.uintp(n_earlier)] = rank + 1
    n_before = np.uint32(0)
    for i in range(len(earlier)):
        n_before = max(n_before, places[i])
        places[i] = i + n_before
        knots[places[i]] = earlier[i]


@hot_loop
def _multiply(
    stack: Stack, layer: int, below: Array, on: Bits, places: Positions, levels: Array
) -> None:
    """From a layer's levels ``below``, find the next one's at the same knots.

    Four neighbouring knots share each load of the weights. Nearly the same units are
    off at all four, and those are passed over.
    """
    weights, _, offsets, widths = stack
    last = len(places) - 1
    for row in range(last + 1):
        for lane in range(0, widths[layer], WIDTH):
            store(below, (row, lane), maximum(load(below, (row, lane)), 0.0))
    for lane in range(0, widths[layer + 1], WIDTH):
        for row in range(0, last + 1, 4):
            i, j = np.uintp(row), np.uintp(min(row + 1, last))
            k, m = np.uintp(min(row + 2, last)), np.uintp(min(row + 3, last))
            a = b = c = d = load(offsets, (layer, lane))
            for first in range(0, widths[layer], WIDTH):
                run = np.uintp(first // WIDTH)
                units = on[run, i] | on[run, j] | on[run, k] | on[run, m]
                while units:
                    unit = np.uintp(first + lowest_bit(units))
                    units &= units - 1
                    w = load(weights, (layer, unit, lane))
                    a, b = a + below[i, unit] * w, b + below[j, unit] * w
                    c, d = c + below[k, unit] * w, d + below[m, unit] * w
            store(levels, (places[i], lane), a)
            store(levels, (places[j], lane), b)
            store(levels, (places[k], lane), c)
            store(levels, (places[m], lane), d)


@hot_loop
def _fill(
    weights: Array,
    width: int,
    knots: KnotRecords,
    places: Positions,
    busy: Positions,
    levels: Array,
) -> None:
    """From a layer's levels at the knots in ``places``, find those at the others."""
    n_busy = 0
    for i in range(len(places) - 1):
        busy[np.uintp(n_busy)] = i
        n_busy += places[i + 1] - places[i] > 1
    for i in busy[:n_busy]:
        first, last = np.intp(places[i]), np.intp(places[i + 1])
        _interpolate(weights, width, knots, first, last, levels)


@hot_loop
def _read_scores(
    stack: Stack, knots: KnotRecords, levels: Array, scores: Array
) -> None:
    """Find the scores at every knot, from the last levels that were computed.

    Those are the last hidden layer's, at the knots of the layers before it; or if it
    is the only one, the scores themselves.
    """
    _, transposed, offsets, widths = stack
    last, row = len(transposed) - 1, -1
    for i in range(len(knots)):
        is_own = knots[i]["layer"] == last
        row += not is_own
        share = knots[i]["share"] if is_own else 0.0
        for k in range(scores.shape[1]):
            if last == 0:
                scores[i, k] = levels[i, k]
                continue
            score = offsets[last, k]
            for lane in range(0, widths[last], WIDTH):
                level = load(levels, (row, lane))
                level = level + share * (load(levels, (row + is_own, lane)) - level)
                score += total(maximum(level, 0.0) * load(transposed, (last, k, lane)))
            scores[i, k] = score
