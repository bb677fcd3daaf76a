"""The kernel for a fan: the paths from many baselines to a row, one in each lane.

The paths go down a tree together. At a split, those whose baseline is on the row's side
go on to that *near* child. Any other is in the *far* child until it crosses the split,
and in the near one afterwards. Near children come first, so each path meets its leaves
backward in time, from the row's own, and ``steps`` credits the change between them.

Times are rough here, with 16 bits, so that a few instructions serve a block of paths.
They only choose the leaves, and err on the side of a visit: the credits are exact.

Indices are unsigned throughout, which spares Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numpy import float32, int16, uint64
from numpy.typing import NDArray

from ..._types import Array
from ..lanes import maximum, minimum, narrow, rarely, store, where
from .arrays import Forest
from .buffers import (
    GROUP,
    MARGIN,
    MOST_TURNS,
    Fan,
    Visits,
    Workspace,
    load,
    n_blocks,
    start_of,
)
from .credits import ONE, TWO, ZERO, Events
from .routing import LANES, goes_left, inline, kernel, set_going_left
from .steps import add_accounts, record_accounts, visit_leaf

# Rough times run from _START to _START + _SPAN, well within a path's entry and exit.
_ENTRY, _START, _SPAN, _EXIT = 0, 100, 32_000, 32_200
# A float32 of this size has its whole part in its lowest bits.
_SHIFT = 1.5 * 2**23
# A move outside these bounds could overflow a float32.
_LEAST_MOVE, _MOST_MOVE = 1e-25, 1e30


@kernel
def sweep(
    forest: Forest, fan: Fan, work: Workspace, totals: Array, events: Events | None
) -> None:
    """Send the paths of the fan through the trees.

    If ``events`` is None, add the weighted credits to ``totals``, of shape
    (n, 1, players), or (n, m, players) to keep the baselines apart.
    Otherwise record them as events.
    """
    _start(fan, work)
    roots, progress, stop = forest.roots, work.progress[0], 0
    one_score = events is None and forest.values.shape[1] == 1
    while stop < len(roots):
        first = stop
        while stop < len(roots) and roots[stop] < roots[first] + GROUP:
            stop += 1
        for node in range(len(work.seen)):
            work.seen[node] = False
        for column in range(len(work.clocks)):
            work.clocks[column] = len(fan.rows)
        for row in range(uint64(len(fan.rows))):
            for block in range(len(progress.untimed)):
                progress.untimed[block] = 0
            for tree in range(first, stop):
                if one_score and fan.contrast[row, forest.tree_outputs[tree]] == 0:
                    continue
                if fan.trees[tree]:
                    root, base = uint64(roots[tree]), uint64(roots[first])
                    _sweep_tree(forest, root, base, fan, row, work, events)
            if events is None:
                add_accounts(fan, work, totals[row])
            else:
                record_accounts(forest, fan, row, work, events)


@inline
def _start(fan: Fan, work: Workspace) -> None:
    """Put every path in the near child of fork 0, from its entry to its exit."""
    far, near = work.children[0], work.children[1]
    for block in range(len(near.paths)):
        near.paths[block] = 0
    for i in range(uint64(len(fan.weights))):
        near.paths[i // LANES] |= ONE << i % LANES
        near.times[i], far.times[i] = _ENTRY, _EXIT


@inline
def _sweep_tree(
    forest: Forest,
    at: uint64,
    base: uint64,
    fan: Fan,
    row: uint64,
    work: Workspace,
    events: Events | None,
) -> None:
    """Go depth first from the node ``at``, while the far children wait.

    ``base`` is the first node of the group.
    """
    children, entries, waiting, turns = work.children, ONE, ZERO, ZERO
    visits = Visits(children[1], children[1], children[0], ONE)
    while True:
        node, depth = forest.nodes[at], visits.depth
        if node.left < 0:
            leaf = uint64(node.right)
            visit_leaf(forest, leaf, fan, row, visits, turns, work, events)
        else:
            column, lefts = uint64(node.column), work.lefts[at - base]
            if rarely(not work.seen[at - base]):
                work.seen[at - base] = True
                _find_lefts(forest, node, fan, lefts)
            if rarely(work.clocks[column] != row):
                _set_clock(fan, row, column, work)
            end = fan.rows[row, column]
            # By masks: a branch on the row's side would be mispredicted.
            left = -uint64(goes_left(node, forest.subsets, end))
            swap = uint64(node.left ^ node.right) & left
            goes_far, goes_near = _split(node, end, lefts, left, fan, visits, work)
            account = column
            if events is not None and len(fan.shared.nodes):
                account = uint64(fan.shared.numbers[at])
            at = uint64(node.right) ^ swap
            if not goes_far:
                continue

            fork, near = work.forks[depth], children[TWO * depth + ONE]
            fork.is_near, fork.column, fork.threshold = True, column, node.threshold
            fork.end = np.nan if fan.flips[column] else end
            fork.jump, fork.player = fan.jumps[column], fan.players[column]
            fork.account, work.is_used[account] = start_of(account, work), True
            fork.far, fork.entries = uint64(node.left) ^ swap, entries
            fork.waiting, fork.turns, waiting = waiting, turns, depth
            if goes_near:
                entries = TWO * depth + ONE
                visits = Visits(near, near, visits.exits, depth + ONE)
                continue

        if not waiting:
            return
        fork, far = work.forks[waiting], children[TWO * waiting]
        at, entries, fork.is_near = uint64(fork.far), uint64(fork.entries), False
        visits = Visits(far, children[entries], far, waiting + ONE)
        turns = fork.turns | ONE << min(waiting, MOST_TURNS)
        waiting = uint64(fork.waiting)


@inline
def _find_lefts(forest: Forest, node: Any, fan: Fan, lefts: NDArray[uint64]) -> None:
    for block in range(n_blocks(fan)):
        starts = fan.starts[node.column][block * LANES : (block + ONE) * LANES]
        if node.subset >= 0:
            lefts[block] = set_going_left(node, forest.subsets, starts)
        elif node.missing_left:
            lefts[block] = ~(load(starts, (0,)) > node.threshold)
        else:
            lefts[block] = load(starts, (0,)) <= node.threshold


@inline
def _set_clock(fan: Fan, row: uint64, column: uint64, work: Workspace) -> None:
    starts, m = fan.starts[column], uint64(len(fan.weights))
    rates, origins = work.rates[column], work.origins[column]
    end = np.nan if fan.flips[column] else fan.rows[row, column]
    jump, n_extreme = int16(_START + _SPAN * fan.jumps[column]), 0
    work.clocks[column] = row
    for i in range(m):
        move = end - starts[i]
        rates[i] = float32(0) if np.isnan(move) else float32(_SPAN) / float32(move)
        origins[i] = jump if np.isnan(move) else int16(_START + _SPAN)
        n_extreme += _is_extreme(move)
    untimed = work.progress[0].untimed
    for i in range(m if n_extreme else ZERO):
        untimed[i // LANES] |= uint64(_is_extreme(end - starts[i])) << i % LANES


@inline
def _is_extreme(move: float) -> bool:
    return ((move != 0) & (abs(move) < _LEAST_MOVE)) | (abs(move) > _MOST_MOVE)


@inline
def _split(
    node: Any,
    end: float,
    lefts: NDArray[uint64],
    left: uint64,
    fan: Fan,
    visits: Visits,
    work: Workspace,
) -> tuple[uint64, uint64]:
    """Fill in the children of the next fork; for each, nonzero if a path visits it.

    A path that has no rough times visits every child that it possibly could.
    """
    column, child = uint64(node.column), TWO * visits.depth
    far, near = work.children[child], work.children[child + ONE]
    rates, origins = work.rates[column], work.origins[column]
    gap = float32(node.threshold - end)
    gap = gap if abs(gap) <= float32(_MOST_MOVE) else float32(0)  # only jumps are timed
    any_far = any_near = ZERO
    for block in range(n_blocks(fan)):
        lane, to_near = (block * LANES,), visits.last.paths[block]
        to_far = to_near & (lefts[block] ^ left)
        if to_far:
            time = narrow(load(rates, lane) * gap + float32(_SHIFT))
            time = where(to_far, time + load(origins, lane), _ENTRY)
            untimed = work.progress[0].untimed[block]
            exit = load(visits.exits.times, lane)
            to_near &= uint64(exit > time) | untimed
            store(far.times, lane, minimum(exit, time + MARGIN))
            entry = load(visits.entries.times, lane)
            to_far &= uint64(time + MARGIN > entry) | untimed
            store(near.times, lane, maximum(entry, time))
        else:
            store(near.times, lane, load(visits.entries.times, lane))
        far.paths[block], near.paths[block] = to_far, to_near
        any_far, any_near = any_far | to_far, any_near | to_near
    return any_far, any_near
