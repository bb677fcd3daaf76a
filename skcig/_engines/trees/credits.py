"""Crossings as integer keys, and what a visit to a leaf owes to each player.

A key holds a time in its high bits, so that comparing keys compares times, and a
*face* in its low bits. The face is the player that crosses then, counting from 1; or
NOBODY; or, where there is a tie, TIED plus a row of the array ``ties``. That row is
the head of a linked list: a player, the face of the others, and how many they all are.

A visit credits the leaf's value to the player by which the path enters, and debits
the one by which it leaves. Players who tie share that equally. If the path enters and
leaves in one instant, the leaf counts only with all of the first players and none of
the second, and each gets its Shapley value in that game.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._types import Array
from .arrays import Forest
from .buffers import EVENT_PATH_SHIFT, EVENT_TIME_SHIFT, EXITS, Events, Scratch
from .routing import inline

# Times are counted in ticks, so that crossings tie whatever their rounding errors.
# Every fraction with a denominator up to 16 is a whole number of ticks, and the
# irrational offset keeps all other simple fractions off the edges between ticks.
TICKS, FIRST_TICK = 720_720, 2
_LAST_TICK = FIRST_TICK + TICKS + (2**0.5 - 1)

TIME_SHIFT = uint64(32)
FACE, TIED, NOBODY = uint64(2**32 - 1), uint64(2**31), uint64(0)
#: Numba makes a float of the sum of an unsigned integer and a plain one.
ZERO, ONE, TWO = uint64(0), uint64(1), uint64(2)

#: Keys that are before and after every crossing, even one at t = 0 or t = 1.
START, END = uint64(0), uint64(FIRST_TICK + TICKS + 2) << TIME_SHIFT
#: The times of jumps that come before, and after, all other crossings.
EARLY, LATE = -1 / TICKS, 1 + 1 / TICKS
NO_KEY = ~uint64(0)


@inline
def crossing(
    threshold: float, start: float, end: float, player: uint64, jump: float
) -> uint64:
    """The key of a threshold between ``start`` and ``end``; ``jump`` if any is NaN."""
    remaining = (threshold - end) * TICKS / (start - end)
    remaining = (1 - jump) * TICKS if np.isnan(remaining) else remaining
    return uint64(np.int64(_LAST_TICK - remaining)) << TIME_SHIFT | player


@inline
def simultaneous(key: uint64, other: uint64) -> np.bool_:
    return (key ^ other) <= FACE


@inline
def first_player(ties: NDArray[uint64], face: uint64) -> tuple[uint64, uint64]:
    """The first player of a face, and the face of the others."""
    if face < TIED:
        return face, NOBODY
    return ties[face - TIED, 0], ties[face - TIED, 1]


@inline
def count_players(ties: NDArray[uint64], key: uint64) -> uint64:
    face = key & FACE
    return ONE if face < TIED else ties[face - TIED, 2]


@inline
def includes(ties: NDArray[uint64], bound: uint64, key: uint64) -> bool:
    """Whether the player of ``key`` already crosses at ``bound``, at the same time."""
    face = bound & FACE if simultaneous(key, bound) else NOBODY
    while face != NOBODY:
        player, face = first_player(ties, face)
        if player == (key & FACE):
            return True
    return False


@inline
def tie(ties: NDArray[uint64], slot: uint64, bound: uint64, key: uint64) -> uint64:
    """``key``, with a list of its player and of any who cross with it at ``bound``."""
    ties[slot, 0], ties[slot, 1], ties[slot, 2] = key & FACE, NOBODY, ONE
    if simultaneous(key, bound):
        ties[slot, 1], ties[slot, 2] = bound & FACE, ONE + count_players(ties, bound)
    return (key & ~FACE) | (TIED + slot)


@inline
def leaf_value(forest: Forest, leaf: uint64, contrast: Array) -> float:
    value, first = 0.0, uint64(forest.outputs[leaf])
    if forest.values.shape[1] == 1:
        return forest.values[leaf, 0] * contrast[first]
    for k in range(uint64(forest.values.shape[1])):
        value += forest.values[leaf, k] * contrast[first + k]
    return value


@inline
def credit_visit(
    scratch: Scratch, entry: uint64, exit: uint64, credit: float, totals: Array
) -> None:
    if (entry | exit) & TIED:
        _credit(scratch.ties, entry, credit * _share(scratch, entry, exit), totals)
        _credit(scratch.ties, exit, -credit * _share(scratch, exit, entry), totals)
    else:
        totals[entry & FACE] += credit
        totals[exit & FACE] -= credit


@inline
def record_visit(
    forest: Forest,
    leaf: uint64,
    scratch: Scratch,
    visit: NDArray[uint64],
    path: uint64,
    lane: uint64,
    events: Events,
) -> None:
    """A path's visits to a tree come in time order, so most enter as the last one left.

    If a leaf is one number, the two then make one event.
    """
    entry, exit, size = visit[0], visit[EXITS], 1.0
    is_number = forest.values.shape[1] == 1
    if is_number:
        size, leaf = forest.values[leaf, 0], uint64(forest.outputs[leaf])
    share, latest = size * _share(scratch, entry, exit), scratch.latest[lane]
    if is_number and entry == latest.bound and latest.event < len(events.keys):
        events.credits[latest.event].share += share
    else:
        _record(scratch.ties, entry, path, leaf, share, events)
    latest.bound, latest.event = NO_KEY if exit & TIED else exit, events.size[0]
    _record(
        scratch.ties, exit, path, leaf, -size * _share(scratch, exit, entry), events
    )


@inline
def _share(scratch: Scratch, bound: uint64, opposite: uint64) -> float:
    """The share of a leaf for each player at one bound of a visit."""
    absent = uint64(0)
    if simultaneous(bound, opposite):
        absent = count_players(scratch.ties, opposite)
    return scratch.shares[count_players(scratch.ties, bound), absent]


@inline
def _credit(ties: NDArray[uint64], bound: uint64, credit: float, totals: Array) -> None:
    face = bound & FACE
    while face != NOBODY:
        player, face = first_player(ties, face)
        totals[player] += credit


@inline
def _record(
    ties: NDArray[uint64],
    bound: uint64,
    path: uint64,
    leaf: uint64,
    share: float,
    events: Events,
) -> None:
    face = bound & FACE
    while face != NOBODY:
        player, face = first_player(ties, face)
        add_event((bound & ~FACE) | player, path, leaf, share, events)


@inline
def add_event(
    key: uint64, path: uint64, leaf: uint64, share: float, events: Events
) -> None:
    """Append an event for the one player of ``key``."""
    e = events.size[0]
    events.size[0] = e + ONE
    if e < len(events.keys):
        time = key >> TIME_SHIFT << EVENT_TIME_SHIFT
        events.keys[e], credit = path << EVENT_PATH_SHIFT | time | e, events.credits[e]
        credit.share, credit.player, credit.leaf = share, key & FACE, leaf
