"""When a path crosses a split, and who gets the credit for its steps between leaves.

A *player* is a feature, or a column. One who crosses alone gets the whole step, and
players who tie on the way to a leaf share the step equally. If the path enters and
leaves a leaf in one instant, it only *touches* it. That leaf counts with all of the
first players and none of the second, and each gets its Shapley value in that game. What
it is worth there is its difference from a leaf in which the path stays, just before
or just after that instant.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import beta

from ..._types import Array
from .arrays import Forest, record
from .routing import inline

#: Numba makes a float of the sum of an unsigned integer and a plain one.
ZERO, ONE, TWO = uint64(0), uint64(1), uint64(2)

# Times are counted in ticks, so that crossings tie whatever their rounding errors.
# Every fraction with a denominator up to 16 is a whole number of ticks, and the
# irrational offset keeps all other simple fractions off the edges between ticks.
TICKS, FIRST_TICK = 720_720, 2
_LAST_TICK = FIRST_TICK + TICKS + (2**0.5 - 1)
#: The ticks before and after every crossing, even one at t = 0 or t = 1.
START, END = ZERO, uint64(FIRST_TICK + TICKS + 2)
#: The times of jumps that come before, and after, all other crossings.
EARLY, LATE = -1 / TICKS, 1 + 1 / TICKS

#: Where an event's key holds its time and its path.
TIME_SHIFT, PATH_SHIFT = uint64(30), uint64(50)
_CREDIT = record(share="f8", player="u4", leaf="u4")


class Events(NamedTuple):
    """Credits that are kept apart, for a link to weigh each at its own time."""

    #: From the high bits down: the path, as row * m + baseline; the time; and the
    #: position in these arrays.
    keys: NDArray[uint64]  # (capacity,)
    #: The player gets that share, which may be negative, of the leaf's value. Where
    #: leaves are single numbers, ``share`` is the amount and ``leaf`` its score.
    credits: NDArray[np.void]  # of _CREDIT
    #: The number of events, including any for which there was no room.
    size: NDArray[uint64]  # (1,)


def empty_events(capacity: int) -> Events:
    keys, credits = np.empty(capacity, uint64), np.empty(capacity, _CREDIT)
    return Events(keys, credits, np.zeros(1, uint64))


@lru_cache(maxsize=8)
def shapley_shares(most: int) -> Array:
    """At (a, b), the share of each of a players who must be present, and b absent."""
    a, b = np.ogrid[: most + 2, : most + 2]
    return beta(np.maximum(a, 1), b + 1)  # (a - 1)! b! / (a + b)!


@inline
def crossing(threshold: float, start: float, end: float, jump: float) -> uint64:
    """The tick of a threshold between ``start`` and ``end``; ``jump`` if any is NaN."""
    remaining = (threshold - end) * TICKS / (start - end)
    remaining = (1 - jump) * TICKS if np.isnan(remaining) else remaining
    return uint64(np.int64(_LAST_TICK - remaining))


@inline
def leaf_value(forest: Forest, leaf: uint64, output: uint64, contrast: Array) -> float:
    """``output`` is the first score to which the leaf adds."""
    value = 0.0
    if forest.values.shape[1] == 1:
        return forest.values[leaf, 0] * contrast[output]
    for k in range(uint64(forest.values.shape[1])):
        value += forest.values[leaf, k] * contrast[output + k]
    return value


@inline
def record_step(
    forest: Forest,
    leaves: tuple[uint64, uint64],
    path: uint64,
    time: uint64,
    player: uint64,
    share: float,
    events: Events,
) -> None:
    """Record a player's share of the first leaf's difference from the second."""
    leaf, other = leaves
    if forest.values.shape[1] == 1:
        share *= forest.values[leaf, 0] - forest.values[other, 0]
        add_event(path, time, player, uint64(forest.outputs[leaf]), share, events)
    else:
        add_event(path, time, player, leaf, share, events)
        add_event(path, time, player, other, -share, events)


@inline
def add_event(
    path: uint64,
    time: uint64,
    player: uint64,
    leaf: uint64,
    share: float,
    events: Events,
) -> None:
    e = events.size[0]
    events.size[0] = e + ONE
    if e < len(events.keys):
        events.keys[e] = path << PATH_SHIFT | time << TIME_SHIFT | e
        credit = events.credits[e]
        credit.share, credit.player, credit.leaf = share, player, leaf
