"""Who gets the credit for the steps of a fan's paths from one leaf to the next.

Most steps cross one split: the fork where the ways to the two leaves part. Crossings
that tie, or whose rough times are too close to order, give themselves away by a short
visit to some leaf. That visit and the one before it are timed exactly, and shared as
``credits`` describes.
"""

from typing import Any

import numpy as np
from numpy import uint64

from ..._types import Array
from ..lanes import hot_loop, lowest_bit, rarely, spread, store
from .arrays import Forest
from .buffers import (
    MARGIN,
    MOST_TURNS,
    Fan,
    Visits,
    Workspace,
    load,
    n_blocks,
    start_of,
)
from .credits import (
    END,
    ONE,
    START,
    TWO,
    ZERO,
    Events,
    add_event,
    crossing,
    leaf_value,
    record_step,
)
from .routing import BLOCK, LANES, inline, pop


@inline
def visit_leaf(
    forest: Forest,
    leaf: uint64,
    fan: Fan,
    row: uint64,
    visits: Visits,
    turns: uint64,
    work: Workspace,
    events: Events | None,
) -> None:
    """Credit each path's step out of this leaf: to an account, or else as an event."""
    progress, value = work.progress[0], forest.values[leaf, 0]
    has_accounts = events is None or len(fan.shared.nodes) > 0
    if events is None:
        value = leaf_value(forest, leaf, fan.contrast[row])
    if not turns:  # the row's own leaf, where every path ends
        for block in range(n_blocks(fan)):
            first, progress.doubtful[block] = (block * LANES,), 0
            store(progress.values, first, spread(value, BLOCK))
            store(progress.turns, first, spread(ZERO, BLOCK))
            if events is not None:
                store(progress.leaves, first, spread(leaf, BLOCK))
        return
    for block in range(n_blocks(fan)):
        lane, paths = block * LANES, visits.last.paths[block]
        if not paths:
            continue
        entry = load(visits.entries.times, (lane,))
        short = paths & uint64(entry + 2 * MARGIN > load(visits.exits.times, (lane,)))
        unsure = paths & (short | progress.doubtful[block] | progress.untimed[block])
        unsure = paths if visits.depth > MOST_TURNS else unsure
        progress.doubtful[block] = (progress.doubtful[block] & ~paths) | short

        sure = paths ^ unsure
        while sure:
            i, sure = pop(sure)
            i += lane
            fork = work.forks[lowest_bit(turns ^ progress.turns[i])]
            if has_accounts:
                work.credits[fork.account + i] += progress.values[i] - value
            elif events is not None:
                _record(forest, leaf, fan, row, i, fork, -1.0, progress, events)
                progress.leaves[i] = leaf
            progress.values[i], progress.turns[i] = value, turns

        while rarely(unsure != 0):
            i, unsure = pop(unsure)
            i += lane
            n_near, n_far, stays = _settle(fan, i, visits, work)
            shares = -work.shares[n_far, n_near], work.shares[n_near, n_far]
            for k in range(n_near + n_far):
                fork = work.forks[work.bounds[k, 0]]
                share = shares[1] if fork.is_near else shares[0]
                if has_accounts:
                    step = value - progress.values[i]
                    work.credits[fork.account + i] += share * step
                elif events is not None:
                    _record(forest, leaf, fan, row, i, fork, share, progress, events)
            if stays:
                progress.values[i], progress.turns[i] = value, turns
                progress.leaves[i] = leaf


@inline
def _settle(
    fan: Fan, i: uint64, visits: Visits, work: Workspace
) -> tuple[uint64, uint64, bool]:
    """Time one path's visit to a leaf exactly, and find who shares the step there.

    Returns how many players bring the path in just as it leaves, how many take it out,
    and whether it stays any time at all. ``work.bounds`` then starts with a fork for
    each of those players.
    """
    bounds, forks, children = work.bounds, work.forks, work.children
    block, bit, n = i // LANES, i % LANES, ZERO
    # Only the forks that the path crosses at about the time of its exit can matter.
    earliest = visits.exits.times[i] - 3 * MARGIN
    window = uint64(4 * MARGIN) | -(work.progress[0].untimed[block] >> bit & ONE)
    for k in range(ONE, visits.depth):
        # A path that may visit the far child has that fork's time in the near one.
        far, near = children[TWO * k], children[TWO * k + ONE]
        is_close = uint64(near.times[i] - earliest) <= window
        bounds[n, 0] = k
        n += uint64(is_close) & far.paths[block] >> bit

    entry, exit = START, END
    for k in range(n):
        fork = forks[bounds[k, 0]]
        start, is_near = fan.starts[fork.column, i], -uint64(fork.is_near)
        bounds[k, 1] = time = crossing(fork.threshold, start, fork.end, fork.jump)
        entry, exit = max(entry, time & is_near), min(exit, time | is_near)
    if entry > exit:
        return ZERO, ZERO, False

    n_tied = n_near = ZERO
    for k in range(n):
        if bounds[k, 1] != exit:
            continue
        fork = forks[bounds[k, 0]]
        for earlier in range(n_tied):
            other = forks[bounds[earlier, 0]]
            if other.player == fork.player:
                if other.is_near != fork.is_near:  # nobody is both present and absent
                    return ZERO, ZERO, False
                break
        else:
            bounds[n_tied, 0] = bounds[k, 0]
            n_tied, n_near = n_tied + ONE, n_near + uint64(fork.is_near)
    return n_near, n_tied - n_near, bool(entry < exit)


@inline
def _record(
    forest: Forest,
    leaf: uint64,
    fan: Fan,
    row: uint64,
    i: uint64,
    fork: Any,
    share: float,
    progress: Any,
    events: Events,
) -> None:
    """Record the fork's share of the difference between this leaf and the next."""
    time = crossing(fork.threshold, fan.starts[fork.column, i], fork.end, fork.jump)
    path, leaves = row * uint64(len(fan.weights)) + i, (leaf, progress.leaves[i])
    record_step(forest, leaves, path, time, uint64(fork.player), share, events)


@hot_loop
def add_accounts(fan: Fan, work: Workspace, totals: Array) -> None:
    """Empty the columns' accounts into one row's ``totals``."""
    m = uint64(len(fan.weights))
    for column in range(uint64(len(work.is_used))):
        if not work.is_used[column]:
            continue
        credits, player = work.credits[start_of(column, work) :], fan.players[column]
        if len(totals) > 1:
            for i in range(m):
                totals[i, player] += fan.weights[i] * credits[i]
        else:
            total = 0.0
            for i in range(m):
                total += fan.weights[i] * credits[i]
            totals[0, player] += total
        work.is_used[column] = False
        for i in range(m):
            credits[i] = 0


@inline
def record_accounts(
    forest: Forest, fan: Fan, row: uint64, work: Workspace, events: Events
) -> None:
    """Empty the shared splits' accounts into an event for each path that crossed."""
    for account in range(uint64(len(fan.shared.nodes))):
        if not work.is_used[account]:
            continue
        work.is_used[account] = False
        node = forest.nodes[fan.shared.nodes[account]]
        output = uint64(fan.shared.outputs[account])
        column, threshold = uint64(node.column), node.threshold
        credits, starts = work.credits[start_of(account, work) :], fan.starts[column]
        end = np.nan if fan.flips[column] else fan.rows[row, column]
        player, jump = fan.players[column], fan.jumps[column]
        for block in range(n_blocks(fan)):
            crossed = uint64(load(credits, (block * LANES,)) != 0.0)
            while crossed:
                i, crossed = pop(crossed)
                i += block * LANES
                time = crossing(threshold, starts[i], end, jump)
                path = row * uint64(len(fan.weights)) + i
                add_event(path, time, player, output, credits[i], events)
                credits[i] = 0
