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
    MOST_QUEUED,
    MOST_TURNS,
    Fan,
    Visits,
    Workspace,
    load,
    n_blocks,
)
from .credits import ONE, TWO, ZERO, Events, leaf_value
from .routing import LANES, goes_left, inline, kernel, set_going_left
from .steps import add_accounts, record_accounts, take_steps, visit_leaf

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
    roots, stop = forest.roots, 0
    while stop < len(roots):
        first = stop
        while stop < len(roots) and roots[stop] < roots[first] + GROUP:
            stop += 1
        start_group(fan, work)
        for row in range(uint64(len(fan.rows))):
            sweep_row(forest, range(first, stop), fan, row, work, events)
            if events is None:
                add_accounts(fan, work, totals[row])
            else:
                record_accounts(fan, row, work, events)


@kernel
def sweep_row(
    forest: Forest,
    trees: range,
    fan: Fan,
    row: uint64,
    work: Workspace,
    events: Events | None,
) -> None:
    """Send one row's paths through the trees of a group."""
    base, progress = uint64(forest.roots[trees.start]), work.progress[0]
    one_score = events is None and forest.values.shape[1] == 1
    for block in range(len(progress.untimed)):
        progress.untimed[block] = 0
    for tree in trees:
        if one_score and fan.contrast[row, forest.tree_outputs[tree]] == 0:
            continue
        if fan.trees[tree]:
            _sweep_tree(forest, tree, base, fan, row, work, events)


@inline
def start_group(fan: Fan, work: Workspace) -> None:
    """Forget the last group, and put every path in the near child of fork 0."""
    for node in range(len(work.seen)):
        work.seen[node] = False
    for column in range(len(work.clocks)):
        work.clocks[column].row = len(fan.rows)
    far, near = work.children[0], work.children[1]
    for block in range(len(near.paths)):
        near.paths[block] = 0
    for i in range(uint64(len(fan.weights))):
        near.paths[i // LANES] |= ONE << i % LANES
        near.times[i], far.times[i] = _ENTRY, _EXIT


@inline
def _sweep_tree(
    forest: Forest,
    tree: int,
    base: uint64,
    fan: Fan,
    row: uint64,
    work: Workspace,
    events: Events | None,
) -> None:
    """Go down a tree depth first, while the far children wait.

    ``base`` is the first node of the group.
    """
    children, entries, waiting, turns = work.children, ONE, ZERO, ZERO
    at, output = uint64(forest.roots[tree]), uint64(forest.tree_outputs[tree])
    n_queued, is_shared = ZERO, len(fan.shared.columns) > 0
    visits = Visits(children[1], children[1], children[0], ONE)
    while True:
        node, depth = forest.nodes[at], visits.depth
        if node.left < 0:
            leaf = uint64(node.right)
            value = forest.values[leaf, 0]
            if events is None:
                value = leaf_value(forest, leaf, output, fan.contrast[row])
            n_queued = visit_leaf(
                forest, leaf, value, fan, row, visits, turns, n_queued, work, events
            )
        else:
            column, lefts = uint64(node.column), work.lefts[at - base]
            if rarely(not work.seen[at - base]):
                work.seen[at - base] = True
                _find_lefts(forest, node, fan, lefts)
            if rarely(work.clocks[column].row != row):
                _set_clock(fan, row, column, work)
            end = fan.rows[row, column]
            # By masks: a branch on the row's side would be mispredicted.
            left = -uint64(goes_left(node, forest.subsets, end))
            swap = uint64(node.left ^ node.right) & left
            account = uint64(fan.shared.numbers[at]) if is_shared else column
            goes_far, goes_near = _split(
                node, end, lefts, left, fan, visits, work.crossed[account], work
            )
            at = uint64(node.right) ^ swap
            if not goes_far:
                continue

            fork, near = work.forks[depth], children[TWO * depth + ONE]
            fork.is_near, fork.column, fork.threshold = True, column, node.threshold
            fork.account = account * LANES
            work.ways[MOST_QUEUED, min(depth, MOST_TURNS)] = fork.account
            fork.far, fork.entries = uint64(node.left) ^ swap, entries
            fork.waiting, fork.turns, waiting = waiting, turns, depth
            if goes_near:
                entries = TWO * depth + ONE
                visits = Visits(near, near, visits.exits, depth + ONE)
                continue

        if not waiting:
            take_steps(forest, fan, row, n_queued, work, events)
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
    work.clocks[column].row, work.clocks[column].end = row, end
    for i in range(m):
        move = end - starts[i]
        origins[i] = jump if np.isnan(move) else int16(_START + _SPAN)
        n_extreme += _is_extreme(move)
    # A block's even lanes come before its odd ones, and ``narrow`` interleaves them.
    for first in range(ZERO, m, LANES):
        for k in range(LANES // TWO):
            for odd in range(TWO):
                move = end - starts[first + TWO * k + odd]
                rate = float32(0) if np.isnan(move) else float32(_SPAN) / float32(move)
                rates[first + odd * (LANES // TWO) + k] = rate
    progress = work.progress[0]
    for i in range(m if n_extreme else ZERO):
        untimed = uint64(_is_extreme(end - starts[i])) << i % LANES
        progress.untimed[i // LANES] |= untimed
        progress.doubtful[i // LANES] |= untimed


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
    crossed: NDArray[uint64],
    work: Workspace,
) -> tuple[uint64, uint64]:
    """Fill in the children of the next fork; for each, nonzero if a path visits it.

    The paths that visit both are added to ``crossed``. A path that has no rough times
    visits every child that it possibly could.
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
            crossed[block] |= to_far & to_near
        else:
            store(near.times, lane, load(visits.entries.times, lane))
        far.paths[block], near.paths[block] = to_far, to_near
        any_far, any_near = any_far | to_far, any_near | to_near
    return any_far, any_near
