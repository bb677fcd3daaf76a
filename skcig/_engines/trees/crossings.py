"""The compiled kernel: when straight paths enter and leave the nodes of trees.

The paths from a block of baselines to one row go down a tree together, as the bits of
one integer. At a split, those whose baseline is on the row's side go on to that *near*
child at no cost. Any other is in the *far* child until it crosses the split, and in
the near one afterwards. A path's visit to a node is bounded by two keys, its entry and
its exit.

Indices are unsigned throughout, which spares Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._types import Array
from .arrays import Forest
from .buffers import EXITS, NEXT, Events, Fan, Scratch
from .credits import (
    END,
    ONE,
    START,
    credit_leaf,
    crossing,
    includes,
    record_leaf,
    simultaneous,
    tie,
)
from .routing import goes_left, inline, kernel, pop, set_going_left


@kernel
def walk(
    forest: Forest, block: Fan, scratch: Scratch, totals: Array, events: Events | None
) -> None:
    """Send the paths of the block through the trees.

    If ``events`` is None, add the weighted credits to ``totals``, of shape
    (n, 1, 1 + players), or (n, m, 1 + players) to keep the baselines apart.
    Otherwise record them as events.
    """
    for tree in range(len(forest.roots)):
        root, output = uint64(forest.roots[tree]), forest.tree_outputs[tree]
        one_score = forest.values.shape[1] == 1
        for node in range(forest.sizes[tree]):
            scratch.seen[node] = False
        for row in range(uint64(len(block.rows))):
            paths = block.paths[tree, row]
            if events is None and one_score and block.contrast[row, output] == 0:
                continue
            if paths:
                _walk_tree(forest, root, block, row, paths, scratch, totals, events)


@inline
def _walk_tree(
    forest: Forest,
    root: uint64,
    block: Fan,
    row: uint64,
    paths: uint64,
    scratch: Scratch,
    totals: Array,
    events: Events | None,
) -> None:
    """Go depth first, into far children first, while the near ones wait."""
    for i in range(EXITS):
        scratch.visits[i], scratch.visits[EXITS + i] = START, END
    at, depth, offset, top = root, uint64(0), uint64(0), uint64(0)
    while True:
        node, visits = forest.nodes[at], scratch.visits[offset:]
        if node.left >= 0:
            near, far, across = _sides(forest, node, at - root, block, row, scratch)
            gone, to_far = _split(
                node, block, row, visits, scratch.ties, depth, paths & across
            )
            at, depth, paths = near, depth + ONE, paths ^ gone
            # Always written and not always kept: a branch here would be mispredicted.
            last = scratch.waiting[top]
            last.node, last.depth, last.paths, last.offset = at, depth, paths, offset
            top += uint64((paths != 0) & (to_far != 0))
            if to_far:
                at, paths, offset = far, to_far, offset + NEXT
            continue
        leaf = uint64(node.right)
        if events is None:
            credit_leaf(forest, leaf, block, row, visits, paths, scratch, totals[row])
        else:
            record_leaf(forest, leaf, block, row, visits, paths, scratch, events)
        if top == 0:
            return
        top -= ONE
        last = scratch.waiting[top]
        at, depth, paths, offset = last.node, last.depth, last.paths, last.offset


@inline
def _sides(
    forest: Forest, node: Any, number: uint64, block: Fan, row: uint64, scratch: Scratch
) -> tuple[uint64, uint64, uint64]:
    """The near child, the far child, and the set of baselines on the far side."""
    column = uint64(node.column)
    if not scratch.seen[number]:
        scratch.seen[number] = True
        starts = block.starts[column]
        scratch.lefts[number] = set_going_left(node, forest.subsets, starts)
    left = goes_left(node, forest.subsets, block.rows[row, column])
    near = uint64(node.left if left else node.right)
    far = uint64(node.right if left else node.left)
    return near, far, scratch.lefts[number] ^ -uint64(left)


@inline
def _split(
    node: Any,
    block: Fan,
    row: uint64,
    visits: NDArray[uint64],
    ties: NDArray[uint64],
    depth: uint64,
    paths: uint64,
) -> tuple[uint64, uint64]:
    """Cut the visits of paths that cross a split, before, during or after the visit.

    The near child's visits stay in place, and the far child's go NEXT. Returns the
    paths that are gone before they cross, and those that visit the far child.
    """
    column, threshold = uint64(node.column), node.threshold
    starts, player = block.starts[column], block.players[column]
    end = np.nan if block.flips[column] else block.rows[row, column]
    jump = block.jumps[column]
    gone = to_far = tied = uint64(0)
    while paths:
        i, rest = pop(paths)
        path, paths = paths ^ rest, rest
        key = crossing(threshold, starts[i], end, player, jump)
        entry, exit = visits[i], visits[EXITS + i]
        if simultaneous(key, entry) or simultaneous(key, exit):
            tied |= path
            continue
        # By masks: from `max` and `min`, LLVM makes branches that cost a fifth more.
        early, late = _mask_if_less(key, entry), _mask_if_less(exit, key)
        visits[i] = key + ((entry - key) & early)
        visits[NEXT + i], visits[NEXT + EXITS + i] = entry, key + ((exit - key) & late)
        gone |= path & late
        to_far |= path & ~early
    while tied:
        i, tied = pop(tied)
        key = crossing(threshold, starts[i], end, player, jump)
        is_near, is_far = split_tied(key, visits[i:], ties, depth * NEXT + i)
        gone |= uint64(not is_near) << i
        to_far |= uint64(is_far) << i
    return gone, to_far


@inline
def split_tied(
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


@inline
def _mask_if_less(key: uint64, other: uint64) -> uint64:
    return uint64(np.int64(key - other) >> 63)
