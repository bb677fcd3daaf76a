"""The vector kernel: the paths from a block of baselines to a row, one in each lane.

Time runs from the row to the baselines, so a path is in a split's *near* child until
it crosses, and in the *far* one afterwards. A node is given the times at which each
path enters and leaves it, and returns the values of the first and the last leaf on the
way. A crossing is worth the last of the near child, less the first of the far one.

Times have 16 bits, which is enough to order nearly all crossings. A path that crosses
two splits of one branch at about the same time gets no credit from that tree. It is
left for the kernel of ``crossings``, which times it exactly and shares ties. Credits
are summed in float32, to about 1e-7 of their size: float64 takes twice as long.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy import float32, uint16, uint64
from numpy.typing import NDArray

from ..._jit import jit
from ..._types import Array
from .. import lanes
from ..lanes import hot_loop, maximum, minimum, narrow, spread, store, where
from .arrays import Forest
from .buffers import BLOCK, Fan
from .credits import ONE
from .forks import N_SPLITS, Forks
from .routing import inline, kernel, set_going_left

load = lanes.loader(BLOCK)

# Crossings fall from _START to _START + _SPAN, with a margin on either side.
_ENTRY, _START, _SPAN, _EXIT, _NEVER = 100, 200, 62_000, 62_300, 62_400
_MARGIN = 50
# A float32 of this size has its whole part in its lowest bits.
_SHIFT = 2**23
# A path leaves a near child this much late. If two times are too close to order, it
# then visits some leaf for less than twice as long, which gives them away.
_OVERLAP = 2
# A move outside these bounds could overflow a float32.
_LEAST_MOVE, _MOST_MOVE = 1e-25, 1e30
# The forks to sweep at once, which stay in the processor's cache from row to row.
_GROUP = 2**11

# One column's part in the paths to a row. They cross a threshold at `origin` plus
# `rate` times its distance from `end`. The `jumps` in one tree are added to `credit`.
_CLOCK = np.dtype(
    [(name, float32, BLOCK) for name in ("rate", "origin", "jumps", "credit")]
    + [("end", np.float64), ("padding", uint64, 7)]
)
# For each split of a fork, the sets of the baselines and of the rows that go left.
_SIDES = np.dtype([("starts", uint64, 4), ("rows", uint64, 4)])


class _Course(NamedTuple):
    """What a row's paths meet in a tree; ``row`` is its bit in the ``sides``."""

    forks: NDArray[np.void]
    sides: NDArray[np.void]
    clocks: NDArray[np.void]
    row: uint64


class _Visit(NamedTuple):
    """When each path enters a node and leaves it. Most never do: they leave first."""

    entry: Any
    exit: Any


class _Passage(NamedTuple):
    """When each path crosses, the near child's number, and the children's visits."""

    column: int
    time: Any
    near: uint64
    in_near: _Visit
    in_far: _Visit


class _OuterLeaves(NamedTuple):
    """The values of each path's first and last leaves in a node, and its shortest stay.

    Times wrap around, so a leaf that it leaves before it enters counts as a long stay.
    """

    first: Any
    last: Any
    shortest: Any


def sweep(forest: Forest, forks: Forks, block: Fan, totals: Array) -> None:
    """Add to ``totals`` as ``walk`` does. Only the ties stay in ``block.paths``."""
    clocks = lanes.aligned_records(len(forest.columns), _CLOCK)
    sides = np.empty(len(forks.forks), _SIDES)
    starts, ends = _in_whole_blocks(block.starts), _in_whole_blocks(block.rows.T)
    # Each group sets every clock anew, which its trees must repay.
    group = forks.roots[:-1] // max(_GROUP, 8 * len(clocks))
    for trees in pairwise(np.flatnonzero(np.diff(group, prepend=-1, append=-1))):
        _sweep(forest, forks, trees, block, starts, ends, sides, clocks, totals)


def _in_whole_blocks(columns: Array) -> Array:
    padded = np.zeros((len(columns), -(-columns.shape[1] // BLOCK) * BLOCK))
    padded[:, : columns.shape[1]] = columns
    return padded


@kernel
def _sweep(
    forest: Forest,
    forks: Forks,
    trees: tuple[int, int],
    block: Fan,
    starts: Array,
    ends: Array,
    sides: NDArray[np.void],
    clocks: NDArray[np.void],
    totals: Array,
) -> None:
    for row in range(len(block.rows)):
        if row % BLOCK == 0:
            for at in range(forks.roots[trees[0]], forks.roots[trees[1]]):
                for k in range(ONE, N_SPLITS):
                    node = forest.nodes[forks.forks[at].node[k]]
                    sides[at].rows[k] = _going_left(forest, node, ends, row)
                    if row == 0:
                        sides[at].starts[k] = _going_left(forest, node, starts, 0)
        untimed, size = uint64(0), 0.0
        for weight in block.contrast[row]:
            size = max(size, abs(weight))
        for column in range(len(clocks)):
            untimed |= _set_clock(clocks[column], block, row, column)
        for tree in range(*trees):
            weight = block.contrast[row, forest.tree_outputs[tree]]
            paths = block.paths[tree, row]
            if weight != 0 and paths != 0:
                tied = _sweep_tree(forks, tree, sides, clocks, row, paths) | untimed
                _keep_jumps(forks, tree, clocks, tied, weight / size)
                block.paths[tree, row] = paths & tied
        _add_credits(clocks, block, size * forks.unit, totals[row])


@inline
def _going_left(forest: Forest, node: Any, columns: Array, first: int) -> uint64:
    """Which of a block of values go left; none, at a leaf."""
    if node.left < 0:
        return uint64(0)
    if node.subset >= 0:
        some = columns[node.column][first : first + BLOCK]
        return set_going_left(node, forest.subsets, some)
    values = load(columns, (node.column, first))
    if node.missing_left:
        return uint64(~(values > node.threshold))
    return uint64(values <= node.threshold)


@inline
def _set_clock(clock: Any, block: Fan, row: int, column: int) -> uint64:
    """Returns the paths whose moves are too large or too small to time."""
    starts, untimed = block.starts[column], uint64(0)
    clock.end = block.rows[row, column]
    end = np.nan if block.flips[column] else clock.end
    # A jump outside the path is set well apart from the crossings at its ends.
    when = 1 - block.jumps[column]
    jump = float32(_SPAN * when + _MARGIN * ((when > 1) - (when < 0)))
    for i in range(uint64(len(starts))):
        move = starts[i] - end
        flips = np.isnan(move)
        clock.rate[i] = float32(0) if flips else float32(_SPAN) / float32(move)
        clock.origin[i] = float32(_SHIFT + _START) + (jump if flips else float32(0))
        is_small = (move != 0) & (abs(move) < _LEAST_MOVE)
        untimed |= uint64(is_small | (abs(move) > _MOST_MOVE)) << i
    return untimed


@inline
def _sweep_tree(
    forks: Forks, tree: int, sides: Any, clocks: Any, row: int, paths: uint64
) -> uint64:
    """Add to the jumps of the tree's columns, and return the paths that may tie."""
    exit = where(paths, spread(uint16(_EXIT), BLOCK), 0)
    ends = _fork(
        _Course(forks.forks, sides, clocks, uint64(row % BLOCK)),
        uint64(forks.roots[tree]),
        _Visit(spread(uint16(_ENTRY), BLOCK), exit),
    )
    return uint64(ends.shortest < 2 * _OVERLAP)


@inline
def _keep_jumps(
    forks: Forks, tree: int, clocks: Any, tied: uint64, weight: float
) -> None:
    for k in range(forks.first_columns[tree], forks.first_columns[tree + 1]):
        clock = clocks[forks.columns[k]]
        credit, jumps = load(clock.credit, (0,)), load(clock.jumps, (0,))
        store(clock.credit, (0,), where(tied, credit, credit + jumps * weight))
        store(clock.jumps, (0,), spread(float32(0), BLOCK))


@hot_loop
def _add_credits(clocks: Any, block: Fan, unit: float, totals: Array) -> None:
    for column in range(len(clocks)):
        credit, player, total = clocks[column].credit, block.players[column], 0.0
        if len(totals) > 1:
            for i in range(uint64(len(totals))):
                totals[i, player] += unit * block.weights[i] * credit[i]
        else:
            for i in range(uint64(len(block.weights))):
                total += block.weights[i] * credit[i]
            totals[0, player] += unit * total
        store(credit, (0,), spread(float32(0), BLOCK))


@jit(_nrt=False, no_cpython_wrapper=True)
def _fork(tree: _Course, at: uint64, visit: _Visit) -> _OuterLeaves:
    """Time a fork's three splits, follow its exits, and credit the crossings."""
    top = _split(tree, at, ONE, visit)
    near = _split(tree, at, top.near, top.in_near)
    far = _split(tree, at, top.near ^ ONE, top.in_far)
    if tree.forks[at].is_last:  # the same, without branches to mispredict
        a = _leaf(tree, at, near.near, near.in_near)
        b = _leaf(tree, at, near.near ^ ONE, near.in_far)
        in_near = _join(tree, near, a, b)
        a = _leaf(tree, at, far.near, far.in_near)
        b = _leaf(tree, at, far.near ^ ONE, far.in_far)
        return _join(tree, top, in_near, _join(tree, far, a, b))
    a = _exit(tree, at, near.near, near.in_near)
    b = _exit(tree, at, near.near ^ ONE, near.in_far)
    in_near = _join(tree, near, a, b)
    a = _exit(tree, at, far.near, far.in_near)
    b = _exit(tree, at, far.near ^ ONE, far.in_far)
    return _join(tree, top, in_near, _join(tree, far, a, b))


@inline
def _split(tree: _Course, at: uint64, k: uint64, visit: _Visit) -> _Passage:
    fork, sides = tree.forks[at], tree.sides[at]
    clock, left = tree.clocks[fork.column[k]], sides.rows[k] >> tree.row & ONE
    gap = float32(fork.threshold[k] - clock.end)
    gap = gap if abs(gap) <= float32(_MOST_MOVE) else float32(0)  # all paths flip
    time = narrow(load(clock.rate, (0,)) * gap + load(clock.origin, (0,)))
    time = where(sides.starts[k] ^ -left, time, _NEVER)
    in_near = _Visit(visit.entry, minimum(time + _OVERLAP, visit.exit))
    in_far = _Visit(maximum(time, visit.entry), visit.exit)
    return _Passage(fork.column[k], time, k + k + left, in_near, in_far)


@inline
def _join(
    tree: _Course, split: _Passage, near: _OuterLeaves, far: _OuterLeaves
) -> _OuterLeaves:
    starts_near = split.time > split.in_near.entry
    ends_far = split.in_far.exit > split.time
    jumps = load(tree.clocks[split.column].jumps, (0,))
    jumps = where(starts_near & ends_far, jumps + (near.last - far.first), jumps)
    store(tree.clocks[split.column].jumps, (0,), jumps)
    return _OuterLeaves(
        where(starts_near, near.first, far.first),
        where(ends_far, far.last, near.last),
        minimum(near.shortest, far.shortest),
    )


@inline
def _leaf(tree: _Course, at: uint64, k: uint64, visit: _Visit) -> _OuterLeaves:
    value = spread(tree.forks[at].value[k - N_SPLITS], BLOCK)
    return _OuterLeaves(value, value, visit.exit - visit.entry)


# Numba can cache a function that calls itself only if it does so from its own body.
@njit(inline="always")
def _exit(tree: _Course, at: uint64, k: uint64, visit: _Visit) -> _OuterLeaves:
    below = uint64(tree.forks[at].next[k - N_SPLITS])
    if (below != 0) & ((visit.exit > visit.entry) != 0):
        return _fork(tree, below, visit)
    return _leaf(tree, at, k, visit)
