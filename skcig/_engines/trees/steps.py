"""Who gets the credit for the steps of a fan's paths from one leaf to the next.

Most steps cross one split: the fork where the ways to the two leaves part. Crossings
that tie, or whose rough times are too close to order, give themselves away by a short
visit to some leaf. That visit and the one before it are timed exactly. A leaf that the
path only touches, in a tie, counts by its difference from the next leaf in which the
path stays, and is shared as ``credits`` describes.
"""

from typing import Any

import numpy as np
from numpy import uint64

from ..._types import Array
from ..lanes import hot_loop, lowest_bit, rarely, spread, store
from .arrays import Forest
from .buffers import (
    BLOCK,
    LANES,
    MARGIN,
    MOST_TURNS,
    Events,
    Fan,
    Visits,
    Workspace,
    load,
    n_blocks,
    start_of,
)
from .credits import (
    END,
    FACE,
    ONE,
    START,
    TWO,
    ZERO,
    add_event,
    crossing,
    leaf_value,
    simultaneous,
)
from .routing import inline, pop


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
                fork = work.forks[work.keys[k] & FACE]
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
def _key(fork: Any, fan: Fan, i: uint64, face: uint64) -> uint64:
    start = fan.starts[fork.column, i]
    return crossing(fork.threshold, start, fork.end, face, fork.jump)


@inline
def _settle(
    fan: Fan, i: uint64, visits: Visits, work: Workspace
) -> tuple[uint64, uint64, bool]:
    """Time one path's visit to a leaf exactly, and find who shares the step there.

    Returns how many players bring the path in just as it leaves, how many take it out,
    and whether it stays any time at all. ``work.keys`` then starts with a key for each
    of those players, whose face is a fork.
    """
    keys, forks, children = work.keys, work.forks, work.children
    block, bit, n = i // LANES, i % LANES, ZERO
    # Only the forks that the path crosses at about the time of its exit can matter.
    earliest = visits.exits.times[i] - 3 * MARGIN
    window = uint64(4 * MARGIN) | -(work.progress[0].untimed[block] >> bit & ONE)
    for k in range(ONE, visits.depth):
        # A path that may visit the far child has that fork's time in the near one.
        far, near = children[TWO * k], children[TWO * k + ONE]
        is_close = uint64(near.times[i] - earliest) <= window
        keys[n] = k
        n += uint64(is_close) & far.paths[block] >> bit

    entry, exit = START, END
    for k in range(n):
        fork = forks[keys[k]]
        keys[k] = key = _key(fork, fan, i, keys[k])
        is_near = -uint64(fork.is_near)
        entry, exit = max(entry, key & is_near), min(exit, key | is_near)
    stays = not simultaneous(entry, exit)
    if stays and entry > exit:
        return ZERO, ZERO, False

    n_tied = n_near = ZERO
    for k in range(n):
        if not simultaneous(keys[k], exit):
            continue
        fork = forks[keys[k] & FACE]
        for earlier in range(n_tied):
            other = forks[keys[earlier] & FACE]
            if other.player == fork.player:
                if other.is_near != fork.is_near:  # nobody is both present and absent
                    return ZERO, ZERO, False
                break
        else:
            keys[n_tied] = keys[k]
            n_tied, n_near = n_tied + ONE, n_near + uint64(fork.is_near)
    return n_near, n_tied - n_near, stays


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
    key = _key(fork, fan, i, uint64(fork.player))
    path = row * uint64(len(fan.weights)) + i
    if forest.values.shape[1] == 1:
        step = forest.values[leaf, 0] - progress.values[i]
        add_event(key, path, uint64(forest.outputs[leaf]), share * step, events)
    else:
        add_event(key, path, leaf, share, events)
        add_event(key, path, progress.leaves[i], -share, events)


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
        node, output = (
            forest.nodes[fan.shared.nodes[account]],
            fan.shared.outputs[account],
        )
        column, threshold = uint64(node.column), node.threshold
        credits, starts = work.credits[start_of(account, work) :], fan.starts[column]
        end = np.nan if fan.flips[column] else fan.rows[row, column]
        player, jump = fan.players[column], fan.jumps[column]
        for block in range(n_blocks(fan)):
            crossed = uint64(load(credits, (block * LANES,)) != 0.0)
            while crossed:
                i, crossed = pop(crossed)
                i += block * LANES
                key = crossing(threshold, starts[i], end, player, jump)
                path = row * uint64(len(fan.weights)) + i
                add_event(key, path, uint64(output), credits[i], events)
                credits[i] = 0
