"""Attributions under a link: the crossings of all trees, merged in time order.

A player who crosses alone gets the change in the objective. Players who cross together
share the jump in the scores, which the link's mean slope across it then carries.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._chunks import check_abandoned
from ..._types import Array, Indices
from ..objective import Objective, repeated
from .arrays import Forest, rounding_noise
from .buffers import (
    BLOCK,
    EVENT_PATH_SHIFT,
    EVENT_TIME_SHIFT,
    Events,
    Fan,
    Scratch,
    SegmentBlocks,
    empty_events,
)
from .credits import FIRST_TICK, NOBODY, TICKS
from .crossings import walk
from .pairs import walk_pairs
from .routing import inline, kernel

#: The most events, and the most scores at their instants, to aim for in a chunk.
CHUNK = 2**19
MOST_CELLS = 2**22
_TIE_CELLS = 2**16

MOST_PATHS = 2 ** (64 - int(EVENT_PATH_SHIFT))
POSITION = uint64(2 ** int(EVENT_TIME_SHIFT) - 1)


class _Instants(NamedTuple):
    """The scores where each path starts, and after each instant at which they jump."""

    scores: Array  # (n, K)
    paths: Indices  # (n,)
    #: Who crosses alone; NOBODY at a start or a tie.
    players: NDArray[np.uint32]  # (n,)
    #: An entry for each player of each tie: the tie's row in the arrays above, the
    #: player, and its part of the jump in the K scores.
    tied: Indices
    sharers: Indices
    shares: Array


class _Ties(NamedTuple):
    """The scores around some ties and their rows; and the weighted shares in them."""

    before: Array
    after: Array
    rows: Indices
    n_sharers: Indices
    sharers: Indices
    shares: Array


@dataclass(frozen=True, eq=False)
class _Chunk:
    """Some paths: where each starts, what it explains, and where its credits go.

    A path whose ``run`` is that of the path before starts where that one ends. Any
    other starts at the scores ``origins[run]``.
    """

    run: Indices
    origins: Array
    row: Indices
    weights: Array


def walk_linked(
    forest: Forest,
    block: Fan,
    scratch: Scratch,
    totals: Array,
    objective: Objective,
    origins: Array,
) -> None:
    """Add the block's credits to ``totals``; ``origins`` are its baselines' scores."""
    n, m = len(block.rows), len(block.weights)

    def record(done: int, room: int, events: Events) -> int:
        row, first = divmod(done, m)
        baselines = slice(first, first + room)
        rows = block.rows[row : row + (max(room // m, 1) if first == 0 else 1)]
        weights = block.weights[baselines]
        part = block._replace(
            rows=rows,
            starts=np.ascontiguousarray(block.starts[:, baselines]),
            weights=weights,
            paths=block.paths[:, row : row + len(rows)] >> uint64(first)
            & uint64(2 ** len(weights) - 1),
        )
        walk(forest, part, scratch, np.empty((0, 0, 0)), events)
        return len(rows) * len(weights)

    def locate(paths: Indices) -> _Chunk:
        row, baseline = np.divmod(paths, m)
        row = paths if totals.shape[1] > 1 else row
        return _Chunk(
            np.arange(len(paths)), origins[baseline], row, block.weights[baseline]
        )

    objective = objective.take(repeated(n, totals.shape[1]))
    flat = totals.reshape(-1, totals.shape[2])
    _credit(forest, _record_all(forest, n * m, 1, record), locate, objective, flat)


def walk_pairs_linked(
    forest: Forest,
    pairs: SegmentBlocks,
    scratch: Scratch,
    totals: Array,
    objective: Objective,
    scores_at_starts: Callable[[Indices], Array],
    follows: NDArray[np.bool_],
) -> None:
    """Add the segments' credits to ``totals``.

    ``follows`` marks those that start where the one before ends.
    """

    def locate(paths: Indices) -> _Chunk:
        is_first = np.append(True, ~follows[paths[1:]])
        origins = scores_at_starts(paths[is_first])
        return _Chunk(np.cumsum(is_first) - 1, origins, paths, np.ones(len(paths)))

    recorded = _record_pairs(forest, pairs, scratch, len(follows))
    _credit(forest, recorded, locate, objective, totals)


def crossing_times(
    forest: Forest, pairs: SegmentBlocks, scratch: Scratch, n_pairs: int
) -> tuple[Indices, Array]:
    """Each instant at which a segment crosses a split: the segment, and the time."""
    which, times = [], []
    for paths, events in _record_pairs(forest, pairs, scratch, n_pairs):
        instants = np.unique(events.keys[: events.size[0]] >> EVENT_TIME_SHIFT)
        path, tick = np.divmod(instants, 1 << (EVENT_PATH_SHIFT - EVENT_TIME_SHIFT))
        which.append(paths[path])
        times.append((tick - float(FIRST_TICK)) / TICKS)
    return np.concatenate(which), np.concatenate(times)


def _record_pairs(
    forest: Forest, pairs: SegmentBlocks, scratch: Scratch, n_pairs: int
) -> Iterator[tuple[Indices, Events]]:
    def record(done: int, room: int, events: Events) -> int:
        blocks = slice(done // BLOCK, (done + room) // BLOCK)
        fields = ("starts", "ends", "lanes", "middle")
        part = pairs._replace(**{name: getattr(pairs, name)[blocks] for name in fields})
        walk_pairs(forest, part, scratch, np.empty((0, 0)), events)
        return min(len(part.lanes) * BLOCK, n_pairs - done)

    return _record_all(forest, n_pairs, BLOCK, record)


def _record_all(
    forest: Forest, n_paths: int, least: int, record: Callable[[int, int, Events], int]
) -> Iterator[tuple[Indices, Events]]:
    """Record the paths in order, as many at a time as there is room for.

    How many events a path has is known only afterwards, so each chunk is sized by
    the one before it, and is tried again if it overflows.
    """
    events = empty_events(max(min(CHUNK, MOST_CELLS // len(forest.intercept)), 1))
    done, per_path = 0, 4.0 * len(forest.roots) * max(forest.depth, 1) / least
    while done < n_paths:
        check_abandoned()
        room = int(np.clip(0.7 * len(events.keys) / per_path, least, MOST_PATHS))
        events.size[0] = 0
        taken, count = record(done, room, events), int(events.size[0])
        per_path = max(count / taken, per_path / 4, 1.0)
        if count <= len(events.keys):
            yield np.arange(done, done + taken), events
            done += taken
        elif taken <= least:
            events = empty_events(2 * count)


def _credit(
    forest: Forest,
    recorded: Iterable[tuple[Indices, Events]],
    locate: Callable[[Indices], _Chunk],
    objective: Objective,
    totals: Array,
) -> None:
    """Credit the lone players chunk by chunk. Ties are few, so they wait for more."""
    of_ties, waiting, n_cells = np.zeros_like(totals), [], 0
    for paths, events in recorded:
        chunk = locate(paths)
        instants = _sorted_instants(forest, events, chunk, totals.shape[1])
        scores, tied = instants.scores, instants.tied
        if not len(scores):
            continue
        row, weights = chunk.row[instants.paths], chunk.weights[instants.paths]
        values = np.require(objective.take(row)(scores), np.float64, ["C", "W"])
        _credit_lone(instants.players, values, row, weights, totals)
        at, n_sharers = np.unique(tied, return_counts=True)
        shares = instants.shares * weights[tied, None]
        sharers = instants.sharers.copy()
        waiting.append(
            _Ties(scores[at - 1], scores[at], row[at], n_sharers, sharers, shares)
        )
        if (n_cells := n_cells + shares.size) > _TIE_CELLS:
            _credit_ties(waiting, objective, of_ties)
            waiting, n_cells = [], 0
    if n_cells:
        _credit_ties(waiting, objective, of_ties)
    # Each of the two sums is in time order, and so the same in any chunks.
    totals += of_ties


def _credit_ties(parts: list[_Ties], objective: Objective, totals: Array) -> None:
    ties = _Ties(*map(np.concatenate, zip(*parts)))
    slopes = objective.take(ties.rows).mean_slope(ties.before, ties.after)
    credits = (slopes.repeat(ties.n_sharers, axis=0) * ties.shares).sum(axis=1)
    np.add.at(totals, (ties.rows.repeat(ties.n_sharers), ties.sharers), credits)


def _sorted_instants(
    forest: Forest, events: Events, chunk: _Chunk, n_slots: int
) -> _Instants:
    keys = events.keys[: events.size[0]]
    keys.sort()
    most, n_scores = len(keys) + len(chunk.run), len(forest.intercept)
    instants = _Instants(
        scores=np.empty((most, n_scores)),
        paths=np.empty(most, np.intp),
        players=np.empty(most, np.uint32),
        tied=np.empty(most, np.intp),
        sharers=np.empty(most, np.intp),
        shares=np.empty((most, n_scores)),
    )
    slots = np.full(n_slots, -1)
    noise = rounding_noise(forest)
    n, n_shares = _list_instants(
        forest, events, keys, chunk.run, chunk.origins, slots, noise, instants
    )
    arrays: list[Any] = list(instants)
    return _Instants._make(
        [a[:n] for a in arrays[:3]] + [a[:n_shares] for a in arrays[3:]]
    )


@kernel
def _list_instants(
    forest: Forest,
    events: Events,
    keys: NDArray[uint64],
    run: Indices,
    origins: Array,
    slots: Indices,
    noise: float,
    instants: _Instants,
) -> tuple[int, int]:
    """Fill in ``instants``; return the number of its rows, and of its shares.

    ``slots`` holds each player's latest entry in the shares. Those of an instant with
    one player are dropped again. Shapley values add up to the instant's jump.
    """
    scores, shares, i, n_shares, e = instants.scores, instants.shares, -1, 0, 0
    while e < len(keys):
        instant, path = keys[e] >> EVENT_TIME_SHIFT, keys[e] >> EVENT_PATH_SHIFT
        if i < 0 or path != instants.paths[i]:
            goes_on = i >= 0 and run[path] == run[instants.paths[i]]
            i = _open(instants, i, path, scores[i] if goes_on else origins[run[path]])
        i, first = _open(instants, i, path, scores[i]), n_shares
        while e < len(keys) and keys[e] >> EVENT_TIME_SHIFT == instant:
            event, e = events.credits[keys[e] & POSITION], e + 1
            if slots[event.player] < first:
                slots[event.player] = n_shares
                instants.tied[n_shares], instants.sharers[n_shares] = i, event.player
                for k in range(uint64(shares.shape[1])):
                    shares[n_shares, k] = 0
                n_shares += 1
            _add(forest, event, shares[uint64(slots[event.player])])
        for slot in range(uint64(first), uint64(n_shares)):
            for k in range(uint64(shares.shape[1])):
                scores[i, k] += shares[slot, k]
        for k in range(uint64(shares.shape[1])):
            # A probability of 0 or 1 must be exact, or its logit is all rounding.
            if abs(scores[i, k]) < noise or abs(scores[i, k] - 1) < noise:
                scores[i, k] = scores[i, k] > 0.5
        if n_shares == first + 1:
            instants.players[i], n_shares = instants.sharers[first], first
            slots[instants.sharers[first]] = -1
    return i + 1, n_shares


@inline
def _add(forest: Forest, event: Any, scores: Array) -> None:
    if forest.values.shape[1] == 1:
        scores[event.leaf] += event.share
        return
    output = uint64(forest.outputs[event.leaf])
    for k in range(uint64(forest.values.shape[1])):
        scores[output + k] += event.share * forest.values[event.leaf, k]


@inline
def _open(instants: _Instants, i: int, path: uint64, scores: Array) -> int:
    """Start the row after ``i`` with these scores."""
    for k in range(uint64(len(scores))):
        instants.scores[i + 1, k] = scores[k]
    instants.paths[i + 1], instants.players[i + 1] = path, NOBODY
    return i + 1


@kernel
def _credit_lone(
    players: NDArray[np.uint32],
    values: Array,
    row: Indices,
    weights: Array,
    totals: Array,
) -> None:
    for i in range(1, len(values)):
        totals[row[i], players[i]] += weights[i] * (values[i] - values[i - 1])
