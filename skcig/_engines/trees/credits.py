"""What the paths that visit a leaf owe to each player.

A visit credits the leaf's value to the player by which the path enters, and debits
the one by which it leaves. Players who tie share that equally. If the path enters and
leaves in one instant, the leaf counts only with all of the first players and none of
the second, and each gets its Shapley value in that game.
"""

from numpy import uint64
from numpy.typing import NDArray

from ..._types import Array
from .arrays import Forest
from .buffers import EVENT_PATH_SHIFT, EVENT_TIME_SHIFT, EXITS, Events, Fan, Scratch
from .keys import (
    FACE,
    NO_KEY,
    NOBODY,
    ONE,
    TIED,
    TIME_SHIFT,
    count_players,
    first_player,
    simultaneous,
)
from .routing import inline, pop


@inline
def credit_leaf(
    forest: Forest,
    leaf: uint64,
    block: Fan,
    row: uint64,
    visits: NDArray[uint64],
    paths: uint64,
    scratch: Scratch,
    totals: Array,
) -> None:
    """Add the weighted credits to one row's ``totals``."""
    value = leaf_value(forest, leaf, block.contrast[row])
    apart = -uint64(len(totals) > 1)
    while paths:
        i, paths = pop(paths)
        credit = value * block.weights[i]
        credit_visit(scratch, visits[i], visits[EXITS + i], credit, totals[i & apart])


@inline
def leaf_value(forest: Forest, leaf: uint64, contrast: Array) -> float:
    value, first = 0.0, uint64(forest.outputs[leaf])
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
def record_leaf(
    forest: Forest,
    leaf: uint64,
    block: Fan,
    row: uint64,
    visits: NDArray[uint64],
    paths: uint64,
    scratch: Scratch,
    events: Events,
) -> None:
    """Append the credits to ``events``."""
    while paths:
        i, paths = pop(paths)
        path = row * uint64(len(block.weights)) + i
        record_visit(forest, leaf, scratch, visits[i:], path, i, events)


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
    entry = visit[0]
    exit = visit[EXITS]
    size = 1.0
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
    when = (path << EVENT_PATH_SHIFT) | (bound >> TIME_SHIFT << EVENT_TIME_SHIFT)
    while face != NOBODY:
        player, face = first_player(ties, face)
        e = events.size[0]
        events.size[0] = e + ONE
        if e < len(events.keys):
            events.keys[e], credit = when | e, events.credits[e]
            credit.share, credit.player, credit.leaf = share, player, leaf
