"""Attributions under a link: the crossings of all trees, merged in time order.

A player who crosses alone gets the change in the objective. Players who cross together
share the jump in the scores, which the link's mean slope across it then carries.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._chunks import check_abandoned
from ..._types import Array, Indices, Mask
from ..objective import Objective, repeated
from .arrays import Forest, rounding_noise
from .buffers import Fan, empty_workspace, in_lanes
from .credits import (
    FIRST_TICK,
    ONE,
    PATH_SHIFT,
    TICKS,
    TIME_SHIFT,
    Events,
    empty_events,
    leaf_value,
)
from .pairs import Pairs, walk_pairs
from .routing import kernel
from .sweep import sweep

#: The most events, and the most scores at their instants, to aim for in a chunk.
CHUNK = 2**19
MOST_CELLS = 2**22

MOST_PATHS = 2 ** (64 - int(PATH_SHIFT))
POSITION = uint64(2 ** int(TIME_SHIFT) - 1)
NOBODY, TIED = uint64(2**31), uint64(2**31 + 1)


class _Instants(NamedTuple):
    """The scores where each path starts, and after each instant at which they jump."""

    scores: Array  # (n, K)
    #: Who crosses; NOBODY at a start, and TIED if there are several.
    players: NDArray[np.uint32]  # (n,)
    #: Where the credits go.
    rows: Indices  # (n,)
    #: Where the events of each end, among the sorted keys.
    stops: NDArray[np.uint32]  # (n,)


class _Chunk(NamedTuple):
    """Some paths: where each starts, what it explains, and where its credits go.

    A path whose ``run`` is that of the path before starts where that one ends. Any
    other starts at the scores ``origins[run]``.
    """

    run: Indices
    origins: Array
    row: Indices
    weights: Array


def sweep_linked(
    forest: Forest,
    fan: Fan,
    totals: Array,
    objective: Objective,
    origins: Array,
) -> None:
    """Add the fan's credits to ``totals``; ``origins`` are its baselines' scores."""
    n, m, work = len(fan.rows), len(fan.weights), empty_workspace(forest, fan)

    def record(done: int, room: int, events: Events) -> int:
        row, first = divmod(done, m)
        baselines = slice(first, min(first + room, m))
        part = fan._replace(
            rows=fan.rows[row : row + (max(room // m, 1) if first == 0 else 1)],
            starts=in_lanes(fan.starts[:, baselines]),
            weights=fan.weights[baselines],
        )
        sweep(forest, part, work, np.empty((0, 0, 0)), events)
        return len(part.rows) * len(part.weights)

    def locate(paths: Indices) -> _Chunk:
        row, baseline = np.divmod(paths, m)
        row = paths if totals.shape[1] > 1 else row
        return _Chunk(
            np.arange(len(paths)), origins[baseline], row, fan.weights[baseline]
        )

    objective = objective.take(repeated(n, totals.shape[1]))
    flat = totals.reshape(n * totals.shape[1], totals.shape[2])
    recorded = _record_all(forest, n * m, 4.0 * forest.depth, record)
    _credit(forest, recorded, locate, objective, flat)


def walk_pairs_linked(
    forest: Forest,
    pairs: Pairs,
    totals: Array,
    objective: Objective,
    scores_at: Callable[[Array], Array],
    follows: Mask,
) -> None:
    """Add the segments' credits to ``totals``.

    ``follows`` marks those that start where the one before ends.
    """

    def locate(paths: Indices) -> _Chunk:
        is_first = np.append(True, ~follows[paths[1:]])
        origins = scores_at(pairs.starts[paths[is_first]])
        return _Chunk(np.cumsum(is_first) - 1, origins, paths, np.ones(len(paths)))

    _credit(forest, _record_pairs(forest, pairs), locate, objective, totals)


def crossing_times(forest: Forest, pairs: Pairs) -> tuple[Indices, Array]:
    """Each instant at which a segment crosses a split: the segment, and the time."""
    which, times = [], []
    for paths, events in _record_pairs(forest, pairs):
        instants = np.unique(events.keys[: events.size[0]] >> TIME_SHIFT)
        path, tick = np.divmod(instants, 1 << (PATH_SHIFT - TIME_SHIFT))
        which.append(paths[path])
        times.append((tick - float(FIRST_TICK)) / TICKS)
    return np.concatenate(which), np.concatenate(times)


def _record_pairs(forest: Forest, pairs: Pairs) -> Iterator[tuple[Indices, Events]]:
    def record(done: int, room: int, events: Events) -> int:
        some, fields = slice(done, done + room), ("starts", "ends", "middle")
        part = pairs._replace(**{name: getattr(pairs, name)[some] for name in fields})
        walk_pairs(forest, part, np.empty((0, 0)), events)
        return len(part.starts)

    return _record_all(forest, len(pairs.starts), 1.0, record)


def _record_all(
    forest: Forest,
    n_paths: int,
    guess: float,
    record: Callable[[int, int, Events], int],
) -> Iterator[tuple[Indices, Events]]:
    """Record the paths in order, as many at a time as there is room for.

    How many events a path has is known only afterwards, so each chunk is sized by
    the one before it, and is tried again if it overflows. The first goes by ``guess``,
    the events in one tree.
    """
    events = empty_events(max(min(CHUNK, MOST_CELLS // len(forest.intercept)), 1))
    done, per_path = 0, max(guess * len(forest.roots), 1.0)
    while done < n_paths:
        check_abandoned()
        room = int(np.clip(0.7 * len(events.keys) / per_path, 1, MOST_PATHS))
        events.size[0] = 0
        taken, count = record(done, room, events), int(events.size[0])
        per_path = max(count / taken, per_path / 4, 1.0)
        if count <= len(events.keys):
            yield np.arange(done, done + taken), events
            done += taken
        elif taken == 1:
            events = empty_events(2 * count)


def _credit(
    forest: Forest,
    recorded: Iterable[tuple[Indices, Events]],
    locate: Callable[[Indices], _Chunk],
    objective: Objective,
    totals: Array,
) -> None:
    """Add the credits to ``totals``, in the order of time whatever the chunks."""
    noise, n_scores = rounding_noise(forest), len(forest.intercept)
    for paths, events in recorded:
        chunk, keys = locate(paths), events.keys[: events.size[0]]
        if not len(keys):
            continue
        keys.sort()
        most = len(keys) + len(paths)
        room = _Instants(
            scores=np.empty((most, n_scores)),
            players=np.empty(most, np.uint32),
            rows=np.empty(most, np.intp),
            stops=np.empty(most, np.uint32),
        )
        n = _list_instants(forest, events, chunk, noise, np.empty(n_scores), room)
        instants = _Instants._make(array[:n] for array in room)
        scores, ties = instants.scores, np.flatnonzero(instants.players == TIED)
        values, slopes = objective.take(instants.rows)(scores), scores[:0]
        if len(ties):
            of_ties = objective.take(instants.rows[ties])
            slopes = of_ties.mean_slope(scores[ties - 1], scores[ties])
        # All of one Numba type, so that the kernel compiles once.
        values, slopes = (np.require(a, float, ["C", "W"]) for a in (values, slopes))
        _credit_instants(forest, events, chunk, instants, values, slopes, totals)


@kernel
def _list_instants(
    forest: Forest,
    events: Events,
    chunk: _Chunk,
    noise: float,
    now: Array,
    instants: _Instants,
) -> int:
    """Fill in ``instants`` from the sorted events, and return their number.

    Where it is cheap, each event writes the row of its instant anew: a branch on
    whether it is the last one there would be mispredicted.
    """
    scores, n_scores = instants.scores, uint64(len(now))
    i = path = instant = ~uint64(0)
    player, row, last = NOBODY, 0, events.size[0] - ONE
    for e in range(events.size[0]):
        key = events.keys[e]
        event = events.credits[key & POSITION]
        if key >> PATH_SHIFT != path:
            before, path, i = path, key >> PATH_SHIFT, i + ONE
            goes_on = e > 0 and chunk.run[path] == chunk.run[before]
            start = now if goes_on else chunk.origins[chunk.run[path]]
            for k in range(n_scores):
                scores[i, k] = now[k] = start[k]
            instants.players[i], instants.stops[i] = NOBODY, e
            instants.rows[i] = row = chunk.row[path]
        is_new, instant = key >> TIME_SHIFT != instant, key >> TIME_SHIFT
        is_alone = is_new | (player == event.player)
        i, player = i + uint64(is_new), uint64(event.player) if is_alone else TIED
        instants.players[i], instants.stops[i], instants.rows[i] = player, e + ONE, row
        if forest.values.shape[1] == 1:
            now[event.leaf] += event.share
        else:
            output = uint64(forest.outputs[event.leaf])
            for k in range(uint64(forest.values.shape[1])):
                now[output + k] += event.share * forest.values[event.leaf, k]
        if n_scores == 1:
            scores[i, 0] = now[0]
        elif e == last or events.keys[e + ONE] >> TIME_SHIFT != instant:
            for k in range(n_scores):
                scores[i, k] = now[k]
    # A probability of 0 or 1 must be exact, or its logit is all rounding.
    for j in range(i + ONE):
        for k in range(n_scores):
            if abs(scores[j, k]) < noise or abs(scores[j, k] - 1) < noise:
                scores[j, k] = scores[j, k] > 0.5
    return int(i + ONE)


@kernel
def _credit_instants(
    forest: Forest,
    events: Events,
    chunk: _Chunk,
    instants: _Instants,
    values: Array,
    slopes: Array,
    totals: Array,
) -> None:
    """``values`` is the objective after each instant, and ``slopes`` has one a tie."""
    row, weight, tie = uint64(0), 0.0, 0
    for i in range(uint64(len(values))):
        player = instants.players[i]
        if player == NOBODY:
            path = events.keys[instants.stops[i]] >> PATH_SHIFT
            row, weight = uint64(chunk.row[path]), chunk.weights[path]
        elif player == TIED:
            for key in events.keys[instants.stops[i - ONE] : instants.stops[i]]:
                event = events.credits[key & POSITION]
                if forest.values.shape[1] == 1:
                    slope = slopes[tie, event.leaf]
                else:
                    output = uint64(forest.outputs[event.leaf])
                    slope = leaf_value(forest, event.leaf, output, slopes[tie])
                totals[row, event.player] += weight * event.share * slope
            tie += 1
        else:
            totals[row, player] += weight * (values[i] - values[i - ONE])
