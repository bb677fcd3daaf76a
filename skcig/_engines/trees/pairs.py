"""The kernel for segments, which have no end in common.

A block of segments goes down a tree together, as the bits of one integer. Most have
both ends on one side of a split, and go on at no cost. One that crosses a split leaves
the block there, and meets the leaves below it alone, in the order of time.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._types import Array, Mask
from .arrays import Forest, record
from .credits import (
    END,
    ONE,
    START,
    ZERO,
    Events,
    crossing,
    leaf_value,
    record_step,
    shapley_shares,
)
from .routing import BLOCK, LANES, goes_left, inline, kernel, pop, set_going_left

#: A split that one segment crosses on its way to the present node, and whether it has
#: done so yet. If not, the later child waits here, with the next fork that waits.
_FORK = record(time="u8", player="u8", is_past="?", later="u8", waiting="u8")


class Pairs(NamedTuple):
    """N segments, in the d columns that the forest uses."""

    starts: Array  # (N, d)
    ends: Array  # (N, d)
    #: The segments in which every column jumps.
    middle: Mask  # (N,)
    contrast: Array  # (N, K)
    #: Who gets the credit for each column: in other segments, and in the middle ones.
    players: NDArray[uint64]  # (2, d)
    #: The columns that jump, even between two numbers; and when each does.
    flips: Mask  # (d,)
    jumps: Array  # (d,)


class _Scratch(NamedTuple):
    #: The starts and the ends of one block, by column.
    columns: Array  # (d, 2, BLOCK)
    #: A stack of nodes, each with the set of segments that are still to visit it.
    waiting: NDArray[uint64]  # (1 + depth, 2)
    forks: NDArray[np.void]  # (1 + depth,) of _FORK
    shares: Array


def walk_pairs(
    forest: Forest, pairs: Pairs, totals: Array, events: Events | None
) -> None:
    """Send every segment through every tree.

    If ``events`` is None, add the credits to ``totals``, of shape (N, players).
    Otherwise record them as events.
    """
    scratch = _Scratch(
        columns=np.empty((len(pairs.flips), 2, BLOCK)),
        waiting=np.empty((1 + forest.depth, 2), uint64),
        forks=np.empty(1 + forest.depth, _FORK),
        shares=shapley_shares(min(forest.depth, len(pairs.flips))),
    )
    _walk_blocks(forest, pairs, scratch, totals, events)


@kernel
def _walk_blocks(
    forest: Forest,
    pairs: Pairs,
    scratch: _Scratch,
    totals: Array,
    events: Events | None,
) -> None:
    columns, waiting = scratch.columns, scratch.waiting
    for first in range(0, len(pairs.starts), BLOCK):
        n = uint64(min(len(pairs.starts) - first, BLOCK))
        for i in range(n):
            start, end = pairs.starts[uint64(first) + i], pairs.ends[uint64(first) + i]
            for j in range(uint64(len(columns))):
                columns[j, 0, i], columns[j, 1, i] = start[j], end[j]
        for root in forest.roots:
            waiting[0, 0], waiting[0, 1], top = root, ~ZERO >> (LANES - n), ONE
            while top:
                top -= ONE
                at, paths = waiting[top, 0], waiting[top, 1]
                node = forest.nodes[at]
                if node.left < 0:
                    continue
                values = columns[uint64(node.column)]
                starts_left = set_going_left(node, forest.subsets, values[0])
                ends_left = set_going_left(node, forest.subsets, values[1])
                across = paths & (starts_left ^ ends_left)
                left = (paths ^ across) & ends_left
                right = (paths ^ across) & ~ends_left
                waiting[top, 0], waiting[top, 1] = node.left, left
                top += uint64(left != 0)
                waiting[top, 0], waiting[top, 1] = node.right, right
                top += uint64(right != 0)
                while across:
                    i, across = pop(across)
                    path = uint64(first) + i
                    _walk_alone(forest, at, pairs, path, scratch, totals, events)


@inline
def _walk_alone(
    forest: Forest,
    at: uint64,
    pairs: Pairs,
    path: uint64,
    scratch: _Scratch,
    totals: Array,
    events: Events | None,
) -> None:
    """Credit one segment's steps between the leaves below the node ``at``."""
    starts, ends, is_middle = pairs.starts[path], pairs.ends[path], pairs.middle[path]
    # The forks count from 1. The path entered by one, and will leave by another.
    forks, depth, entered, waiting = scratch.forks, ONE, ZERO, ZERO
    forks[0].time, entry, exit = END, START, END
    last_leaf, last_value, has_ties = ZERO, 0.0, False
    while True:
        node = forest.nodes[at]
        if node.left >= 0:
            j = uint64(node.column)
            left = goes_left(node, forest.subsets, starts[j])
            # By masks: a branch on the side would be mispredicted.
            swap = uint64(node.left ^ node.right) & -uint64(left)
            at, later = uint64(node.right) ^ swap, uint64(node.left) ^ swap
            if left == goes_left(node, forest.subsets, ends[j]):
                continue
            end = np.nan if is_middle or pairs.flips[j] else ends[j]
            time = crossing(node.threshold, starts[j], end, pairs.jumps[j])
            if not entry <= time <= exit:
                at = later if time < entry else at
                continue
            player = pairs.players[uint64(is_middle), j]
            has_ties |= (time == entry) | (time == exit)
            for k in range(ONE, depth if has_ties else ONE):
                # A player who crosses two splits at once is past both, or neither.
                if forks[k].time == time and forks[k].player == player:
                    at = later if forks[k].is_past else at
                    break
            else:
                fork = forks[depth]
                fork.time, fork.player, fork.is_past = time, player, False
                fork.later, fork.waiting = later, waiting
                depth, waiting, exit = depth + ONE, depth, time
            continue

        leaf, value = uint64(node.right), 0.0
        if events is None:
            output = uint64(forest.outputs[leaf])
            value = leaf_value(forest, leaf, output, pairs.contrast[path])
        # Until there is a tie, only the fork by which it entered has any share.
        first, stop = (ONE, depth) if has_ties else (max(entered, ONE), entered + ONE)
        n_in = n_out = ZERO
        for k in range(first, stop):
            n_in += uint64((forks[k].time == entry) & forks[k].is_past)
            n_out += uint64((forks[k].time == entry) & (not forks[k].is_past))
        shares = -scratch.shares[n_out, n_in], scratch.shares[n_in, n_out]
        for k in range(first, stop):
            fork = forks[k]
            if fork.time != entry:
                continue
            share = shares[1] if fork.is_past else shares[0]
            if events is None:
                totals[path, fork.player] += share * (value - last_value)
            else:
                step = leaf, last_leaf
                record_step(forest, step, path, entry, fork.player, share, events)
        if entry < exit:
            last_leaf, last_value = leaf, value

        if not waiting:
            return
        fork, entered, depth = forks[waiting], waiting, waiting + ONE
        at, entry, waiting, fork.is_past = fork.later, fork.time, fork.waiting, True
        exit = forks[waiting].time
