"""What the paths that visit a leaf owe to each player.

A visit credits the leaf's value to the player by which the path enters, and debits
the one by which it leaves. Players who tie share that equally. If the path enters and
leaves in one instant, the leaf counts only with all of the first players and none of
the second, and each gets its Shapley value in that game.
"""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from .arrays import Forest
from .buffers import EVENT_PATH_SHIFT, EVENT_TIME_SHIFT, EXITS, Block, Events, Scratch
from .keys import (
    FACE,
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
    block: Block,
    row: uint64,
    visits: NDArray[uint64],
    paths: uint64,
    scratch: Scratch,
    totals: NDArray[np.float64],
) -> None:
    """Add the weighted credits to one row's ``totals``."""
    value, first = 0.0, uint64(forest.outputs[leaf])
    for k in range(uint64(forest.values.shape[1])):
        value += forest.values[leaf, k] * block.contrast[row, first + k]
    while paths:
        i, paths = pop(paths)
        entry, exit, credit = visits[i], visits[EXITS + i], value * block.weights[i]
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
    block: Block,
    row: uint64,
    visits: NDArray[uint64],
    paths: uint64,
    scratch: Scratch,
    events: Events,
) -> None:
    """Append the credits to ``events``."""
    if forest.values.shape[1] == 1 and forest.values[leaf, 0] == 0:
        return  # Half the leaves of a binary forest are so.
    while paths:
        i, paths = pop(paths)
        entry, exit = visits[i], visits[EXITS + i]
        path = row * uint64(len(block.weights)) + i
        _record(scratch.ties, entry, path, leaf, _share(scratch, entry, exit), events)
        _record(scratch.ties, exit, path, leaf, -_share(scratch, exit, entry), events)


@inline
def _share(scratch: Scratch, bound: uint64, opposite: uint64) -> float:
    """The share of a leaf for each player at one bound of a visit."""
    absent = uint64(0)
    if simultaneous(bound, opposite):
        absent = count_players(scratch.ties, opposite)
    return scratch.shares[count_players(scratch.ties, bound), absent]


@inline
def _credit(
    ties: NDArray[uint64], bound: uint64, credit: float, totals: NDArray[np.float64]
) -> None:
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
            events.keys[e], events.players[e] = when | e, player
            events.leaves[e], events.shares[e] = leaf, share
