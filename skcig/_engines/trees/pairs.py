"""The kernel for segments, which have no end in common.

A block of segments goes down a tree together, as the bits of one integer. Most have
both ends on one side of a split, and go on at no cost. Only those that have crossed a
split so far have a visit on record: any other is in the node from start to end.

A visit is bounded by two keys, its entry and its exit, as ``credits`` describes.
"""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._types import Array
from .arrays import Forest
from .buffers import BLOCK, EXITS, NEXT, Events, Scratch, SegmentBlocks
from .credits import (
    END,
    NO_KEY,
    ONE,
    START,
    credit_visit,
    crossing,
    includes,
    leaf_value,
    record_visit,
    simultaneous,
    tie,
)
from .routing import inline, kernel, pop, set_going_left


@kernel
def walk_pairs(
    forest: Forest,
    pairs: SegmentBlocks,
    scratch: Scratch,
    totals: Array,
    events: Events | None,
) -> None:
    """Send every segment through every tree.

    If ``events`` is None, add the credits to ``totals``, of shape (N, 1 + players).
    Otherwise record them as events.
    """
    for block in range(uint64(len(pairs.starts))):
        for root in forest.roots:
            _walk_tree(forest, uint64(root), pairs, block, scratch, totals, events)


@inline
def _walk_tree(
    forest: Forest,
    at: uint64,
    pairs: SegmentBlocks,
    block: uint64,
    scratch: Scratch,
    totals: Array,
    events: Events | None,
) -> None:
    """Go depth first, into right children first, while the left ones wait."""
    paths, crossed = pairs.lanes[block], uint64(0)
    depth, offset, top = uint64(0), uint64(0), uint64(0)
    while True:
        node, visits = forest.nodes[at], scratch.visits[offset:]
        if node.left >= 0:
            left, right, crossed = _split(
                forest, node, pairs, block, visits, scratch, depth, paths, crossed
            )
            at, depth, paths = uint64(node.left), depth + ONE, left
            last = scratch.waiting[top]
            last.node, last.depth, last.paths, last.offset = at, depth, paths, offset
            last.crossed = crossed
            top += uint64((left != 0) & (right != 0))
            if right:
                at, paths, offset = uint64(node.right), right, offset + NEXT
            continue
        leaf, paths = uint64(node.right), paths & crossed
        while paths:
            i, paths = pop(paths)
            path = block * uint64(BLOCK) + i
            if events is None:
                value = leaf_value(forest, leaf, pairs.contrast[path])
                credit_visit(scratch, visits[i], visits[EXITS + i], value, totals[path])
            else:
                record_visit(forest, leaf, scratch, visits[i:], path, i, events)
        if top == 0:
            return
        top -= ONE
        last = scratch.waiting[top]
        at, depth, paths, offset = last.node, last.depth, last.paths, last.offset
        crossed = last.crossed


@inline
def _split(
    forest: Forest,
    node: Any,
    pairs: SegmentBlocks,
    block: uint64,
    visits: NDArray[uint64],
    scratch: Scratch,
    depth: uint64,
    paths: uint64,
    crossed: uint64,
) -> tuple[uint64, uint64, uint64]:
    """The segments that visit the left child, the right one, and that have crossed.

    The left child's visits stay in place, and the right child's go NEXT.
    """
    column = uint64(node.column)
    starts, ends = pairs.starts[block, column], pairs.ends[block, column]
    starts_left = set_going_left(node, forest.subsets, starts)
    ends_left = set_going_left(node, forest.subsets, ends)
    across = paths & (starts_left ^ ends_left)
    left, right = paths & starts_left & ends_left, paths & ~(starts_left | ends_left)

    carried = right & crossed
    while carried:
        i, carried = pop(carried)
        visits[NEXT + i], visits[NEXT + EXITS + i] = visits[i], visits[EXITS + i]

    flipping = pairs.middle[block] | -uint64(pairs.flips[column])
    while across:
        i, across = pop(across)
        path, visit = ONE << i, visits[i:]
        if not crossed & path:
            visit[0], visit[EXITS], crossed = START, END, crossed | path
            scratch.latest[i].bound = NO_KEY
        end = np.nan if flipping & path else ends[i]
        player = pairs.players[pairs.middle[block] >> i & ONE, column]
        key = crossing(node.threshold, starts[i], end, player, pairs.jumps[column])
        after, before = _cut(key, visit, scratch.ties, depth * NEXT + i)
        if starts_left & path:
            visit[0], visit[NEXT] = visit[NEXT], visit[0]
            visit[EXITS], visit[NEXT + EXITS] = visit[NEXT + EXITS], visit[EXITS]
            after, before = before, after
        left, right = left | uint64(after) << i, right | uint64(before) << i
    return left, right, crossed


@inline
def _cut(
    key: uint64, visit: NDArray[uint64], ties: NDArray[uint64], slot: uint64
) -> tuple[bool, bool]:
    """Whether a visit has a part after ``key``, left in place; and before, put NEXT."""
    entry, exit = visit[0], visit[EXITS]
    if simultaneous(key, entry) or simultaneous(key, exit):
        return _cut_tied(key, visit, ties, slot)
    visit[0], visit[NEXT], visit[NEXT + EXITS] = max(key, entry), entry, min(key, exit)
    return bool(key < exit), bool(entry < key)


@inline
def _cut_tied(
    key: uint64, visit: NDArray[uint64], ties: NDArray[uint64], slot: uint64
) -> tuple[bool, bool]:
    """Cut a visit at one of its bounds; whether it goes on near, and whether far.

    A player who is already in a bound has its side settled for the whole visit.
    """
    entry, exit = visit[0], visit[EXITS]
    if includes(ties, entry, key):
        return True, False
    visit[NEXT], visit[NEXT + EXITS] = entry, exit
    if includes(ties, exit, key):
        return False, True
    visit[0] = tie(ties, slot, entry, key)
    visit[NEXT + EXITS] = tie(ties, slot + EXITS, exit, key)
    return True, True
