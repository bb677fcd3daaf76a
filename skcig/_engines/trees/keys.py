"""Crossings as integers, and the lists of players who cross at the same instant.

A key holds a time in its high bits, so that comparing keys compares times, and a
*face* in its low bits. The face is the player that crosses then, counting from 1; or
NOBODY; or, where there is a tie, TIED plus a row of the array ``ties``. That row is
the head of a linked list: a player, the face of the others, and how many they all are.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from .routing import inline

# Times are counted in ticks, so that crossings tie whatever their rounding errors.
# Every fraction with a denominator up to 16 is a whole number of ticks, and the
# irrational offset keeps all other simple fractions off the edges between ticks.
TICKS, FIRST_TICK = 720_720, 2
_LAST_TICK = FIRST_TICK + TICKS + (2**0.5 - 1)

TIME_SHIFT = uint64(32)
FACE, TIED, NOBODY, ONE = uint64(2**32 - 1), uint64(2**31), uint64(0), uint64(1)

#: Keys that are before and after every crossing, even one at t = 0 or t = 1.
START, END = uint64(0), uint64(FIRST_TICK + TICKS + 2) << TIME_SHIFT
#: The times of jumps that come before, and after, all other crossings.
EARLY, LATE = -1 / TICKS, 1 + 1 / TICKS
NO_KEY = ~uint64(0)


@inline
def crossing(
    threshold: float, start: float, end: float, player: uint64, jump: float = 0.5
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
