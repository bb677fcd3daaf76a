"""Who gets the credit for the steps of a fan's paths from one leaf to the next.

Most steps cross one split: the fork where the ways to the two leaves part. Crossings
that tie, or whose rough times are too close to order, give themselves away by a short
visit to some leaf. That visit and the one before it are timed exactly, and shared as
``credits`` describes.

The other steps wait in a queue, and are taken many at a time. How many there are at a
leaf cannot be predicted, and a wrong guess would hold up the processor's next splits.
"""

from typing import Any

from numpy import uint64

from ..._types import Array
from ..lanes import hot_loop, lowest_bit, rarely, spread, store
from .arrays import Forest
from .buffers import (
    MARGIN,
    MOST_QUEUED,
    MOST_TURNS,
    Fan,
    Visits,
    Workspace,
    load,
    n_blocks,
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
    record_step,
)
from .routing import BLOCK, LANES, inline, pop


@inline
def visit_leaf(
    forest: Forest,
    leaf: uint64,
    value: float,
    fan: Fan,
    row: uint64,
    visits: Visits,
    turns: uint64,
    n: uint64,
    work: Workspace,
    events: Events | None,
) -> uint64:
    """Put the steps out of this leaf in a queue of length n, and return its new one."""
    progress = work.progress[0]
    if not turns:  # the row's own leaf, where every path ends
        for block in range(n_blocks(fan)):
            lane, progress.doubtful[block] = (block * LANES,), progress.untimed[block]
            store(progress.values, lane, spread(value, BLOCK))
            store(progress.turns, lane, spread(ZERO, BLOCK))
            if events is not None:
                store(progress.leaves, lane, spread(leaf, BLOCK))
        return n

    first, any_unsure = n, ZERO
    store(work.ways, (first, 0), load(work.ways, (MOST_QUEUED, 0)))
    if rarely(visits.depth > MOST_TURNS):
        for block in range(n_blocks(fan)):
            progress.doubtful[block] |= visits.last.paths[block]
    for block in range(n_blocks(fan)):
        paths, steps = visits.last.paths[block], work.queue[n]
        unsure = paths & (_short(visits, block) | progress.doubtful[block])
        steps.sure, steps.unsure = paths ^ unsure, unsure
        steps.block, steps.way, steps.value, steps.turns = block, first, value, turns
        if events is not None:
            steps.leaf = leaf
        n, any_unsure = n + uint64(paths != 0), any_unsure | unsure
    # Events are timed by the forks, which the next splits will overwrite.
    is_due = (n >= MOST_QUEUED) | (not _has_accounts(fan, events))
    if not rarely(is_due | (any_unsure != 0)):
        return n

    take_steps(forest, fan, row, n, work, events)
    for k in range(first, n):
        if work.queue[k].unsure:
            _take_unsure(forest, leaf, fan, row, visits, work.queue[k], work, events)
    return ZERO


@inline
def _has_accounts(fan: Fan, events: Events | None) -> bool:
    return events is None or len(fan.shared.columns) > 0


@inline
def _short(visits: Visits, block: uint64) -> uint64:
    """The lanes whose rough entry and exit are too close to be sure of their order."""
    entry = load(visits.entries.times, (block * LANES,))
    return uint64(entry + 2 * MARGIN > load(visits.exits.times, (block * LANES,)))


@inline
def take_steps(
    forest: Forest,
    fan: Fan,
    row: uint64,
    n: uint64,
    work: Workspace,
    events: Events | None,
) -> None:
    """Credit the plain steps in the queue: to accounts, or else as events."""
    progress = work.progress[0]
    for k in range(n):
        steps = work.queue[k]
        paths, value, turns = steps.sure, steps.value, steps.turns
        credits, accounts = work.credits[steps.block], work.ways[steps.way]
        first = steps.block * LANES
        while paths:
            lane, paths = pop(paths)
            i = first + lane
            depth = lowest_bit(turns ^ progress.turns[i])
            if _has_accounts(fan, events):
                credits[accounts[depth] + lane] += progress.values[i] - value
            elif events is not None:
                fork, leaf = work.forks[depth], steps.leaf
                _record(forest, leaf, fan, row, i, fork, -1.0, work, events)
                progress.leaves[i] = leaf
            progress.values[i], progress.turns[i] = value, turns


@inline
def _take_unsure(
    forest: Forest,
    leaf: uint64,
    fan: Fan,
    row: uint64,
    visits: Visits,
    steps: Any,
    work: Workspace,
    events: Events | None,
) -> None:
    """Credit the other steps of a block, out of the present leaf."""
    progress, block, paths = work.progress[0], uint64(steps.block), steps.unsure
    progress.doubtful[block] &= ~paths | progress.untimed[block]
    progress.doubtful[block] |= paths & _short(visits, block)
    while paths:
        lane, paths = pop(paths)
        i = block * LANES + lane
        n_near, n_far, stays = _settle(fan, i, visits, work)
        shares = -work.shares[n_far, n_near], work.shares[n_near, n_far]
        for k in range(n_near + n_far):
            fork = work.forks[work.bounds[k].fork]
            share = shares[1] if fork.is_near else shares[0]
            if _has_accounts(fan, events):
                step = steps.value - progress.values[i]
                work.credits[block, fork.account + lane] += share * step
            elif events is not None:
                _record(forest, leaf, fan, row, i, fork, share, work, events)
        if stays:
            progress.values[i], progress.turns[i] = steps.value, steps.turns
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
    block, bit, n = i // LANES, ONE << i % LANES, ZERO
    # Only the forks that the path crosses at about the time of its exit can matter.
    earliest = visits.exits.times[i] - 3 * MARGIN
    window = uint64(4 * MARGIN) | -uint64(work.progress[0].untimed[block] & bit != 0)
    for k in range(ONE, visits.depth):
        # A path that may visit the far child has that fork's time in the near one.
        far, near = children[TWO * k], children[TWO * k + ONE]
        is_close = uint64(near.times[i] - earliest) <= window
        bounds[n].fork = k
        n += uint64(is_close) & uint64(far.paths[block] & bit != 0)
    if n == 1:  # the one by which it leaves
        return ZERO, ONE, True
    if n == 2:  # most often a tie of two players, which needs none of the loops below
        a, b = forks[bounds[0].fork], forks[bounds[1].fork]
        are_two = fan.players[a.column] != fan.players[b.column]
        time = _time(a.column, a.threshold, fan, i, work)
        if are_two & (time == _time(b.column, b.threshold, fan, i, work)):
            n_near = uint64(a.is_near) + uint64(b.is_near)
            return n_near, TWO - n_near, bool(n_near == 0)

    entry, exit = START, END
    for k in range(n):
        bound = bounds[k]
        fork = forks[bound.fork]
        time = _time(fork.column, fork.threshold, fan, i, work)
        is_near = -uint64(fork.is_near)
        bound.time, bound.is_near = time, fork.is_near
        bound.player = fan.players[fork.column]
        entry, exit = max(entry, time & is_near), min(exit, time | is_near)
    if entry > exit:
        return ZERO, ZERO, False

    n_tied = n_near = ZERO
    for k in range(n):
        bound = bounds[k]
        if bound.time != exit:
            continue
        for earlier in range(n_tied):
            if bounds[earlier].player == bound.player:
                if bounds[earlier].is_near != bound.is_near:
                    return ZERO, ZERO, False  # nobody is both present and absent
                break
        else:
            n_near += bound.is_near
            bounds[n_tied], n_tied = bound, n_tied + ONE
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
    work: Workspace,
    events: Events,
) -> None:
    """Record the fork's share of the difference between this leaf and the next."""
    path = row * uint64(len(fan.weights)) + i
    leaves = leaf, work.progress[0].leaves[i]
    time = _time(fork.column, fork.threshold, fan, i, work)
    record_step(forest, leaves, path, time, fan.players[fork.column], share, events)


@inline
def _time(
    column: uint64, threshold: float, fan: Fan, i: uint64, work: Workspace
) -> uint64:
    """The tick at which path i crosses a threshold on its way to the present row."""
    start, end = fan.starts[column, i], work.clocks[column].end
    return crossing(threshold, start, end, fan.jumps[column])


@hot_loop
def add_accounts(fan: Fan, work: Workspace, totals: Array) -> None:
    """Empty the columns' accounts into one row's ``totals``."""
    for column in range(uint64(len(work.crossed))):
        for block in range(n_blocks(fan)):
            if not work.crossed[column, block]:
                continue
            work.crossed[column, block], player = 0, fan.players[column]
            credits, first = work.credits[block][column * LANES :], block * LANES
            weights = fan.weights[first : first + LANES]
            if len(totals) > 1:
                for i in range(uint64(len(weights))):
                    totals[first + i, player] += weights[i] * credits[i]
            else:
                total = 0.0
                for i in range(uint64(len(weights))):
                    total += weights[i] * credits[i]
                totals[0, player] += total
            store(credits, (0,), spread(0.0, BLOCK))


@inline
def record_accounts(fan: Fan, row: uint64, work: Workspace, events: Events) -> None:
    """Empty the shared splits' accounts into an event for each path that crossed."""
    for split in range(uint64(len(fan.shared.columns))):
        column = uint64(fan.shared.columns[split])
        threshold = fan.shared.thresholds[split]
        player, output = fan.players[column], uint64(fan.shared.outputs[split])
        for block in range(n_blocks(fan)):
            crossed, work.crossed[split, block] = work.crossed[split, block], 0
            credits = work.credits[block][split * LANES :]
            while crossed:
                lane, crossed = pop(crossed)
                i = block * LANES + lane
                time = _time(column, threshold, fan, i, work)
                path = row * uint64(len(fan.weights)) + i
                if credits[lane]:
                    add_event(path, time, player, output, credits[lane], events)
                credits[lane] = 0
