"""The compiled kernel: where straight paths enter and leave the leaves of trees.

A leaf on a path credits its value to the player by which the path enters it, and
debits the one by which it leaves. The paths from a block of baselines to one row go
down a tree together, as a list of visits. A split divides the list between the *near*
child, on the row's side, and the *far* one: a path that crosses the split is in the
far child until then, and in the near child afterwards.

A visit is two integers, its entry and its exit. From the high bits down, each holds

    time | face | baseline

so that comparing them compares times. The face is the player that crosses at that
time, or 0 for nobody. Where several do, it is TIED plus the position of a list of
them, and they share the leaf by Shapley's rule.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import beta

from .routing import goes_left, inline, kernel

#: The most baselines in a block.
BLOCK = 256

# Times are counted in ticks, so that crossings tie whatever their rounding errors.
# Every fraction with a denominator up to 16 is a whole number of ticks, and the
# irrational offset keeps all other simple fractions off the edges between ticks.
TICKS = 720_720
LAST_TICK = 2 + TICKS + (2**0.5 - 1)
NEVER, START, HALF, END = map(uint64, (0, 1, 2 + TICKS // 2, 3 + TICKS))

FACE_SHIFT, TIME_SHIFT = uint64(8), uint64(40)
BASELINE, FACE = uint64(BLOCK - 1), uint64(2**32 - 1)
NOBODY, TIED = uint64(0), uint64(2**31)
ONE = uint64(1)


class Block(NamedTuple):
    """The paths from m baselines to n rows, in the d columns that the forest uses.

    Attributes
    ----------
    rows : ndarray of shape (n, d)
    starts : ndarray of shape (d, m)
        The baselines, at most BLOCK of them.
    weights : ndarray of shape (m,)
    contrast : ndarray of shape (n, K)
    players : ndarray of shape (d,)
        Who gets the credit for each column, counting from 1.
    flips : ndarray of shape (d,)
        The columns that jump at t = ½ on every path.
    gradual : ndarray of shape (d,)
        The columns that no baseline makes jump.
    """

    rows: NDArray[np.float64]
    starts: NDArray[np.float64]
    weights: NDArray[np.float64]
    contrast: NDArray[np.float64]
    players: NDArray[np.uint64]
    flips: NDArray[np.bool_]
    gradual: NDArray[np.bool_]


class Scratch(NamedTuple):
    """The working memory of one call.

    Attributes
    ----------
    visits : ndarray of shape (depth + 1, BLOCK, 2)
        A stack of lists, one for each node that is waiting.
    waiting : ndarray of shape (depth + 1, 3)
        That node, its depth, and the length of its list.
    ties : ndarray of shape (2 * depth * BLOCK, 3)
        Linked lists of players: the first, the face of the rest, and their number.
        A path is at one node of each depth at a time, so each has two fixed slots.
    shares : ndarray
        Entry (a, b) is the Shapley value of each of a players who must be present,
        when b others must be absent.
    """

    visits: NDArray[np.uint64]
    waiting: NDArray[np.int64]
    ties: NDArray[np.uint64]
    shares: NDArray[np.float64]


class Events(NamedTuple):
    """Credits that are kept apart, for a link to weigh each at its own time.

    Attributes
    ----------
    keys : ndarray of shape (capacity,)
        The path, as row * m + baseline; its time; and the position in these arrays.
    players, leaves, shares : ndarray of shape (capacity,)
        The player gets that share, which may be negative, of the leaf's value.
    count : ndarray of shape (1,)
        The number of events, including any for which there was no room.
    """

    keys: NDArray[np.uint64]
    players: NDArray[np.uint32]
    leaves: NDArray[np.uint32]
    shares: NDArray[np.float64]
    count: NDArray[np.uint64]


EVENT_TIME_SHIFT, EVENT_PATH_SHIFT = uint64(30), uint64(50)


def make_scratch(depth: int, n_players: int) -> Scratch:
    return Scratch(
        np.empty((depth + 1, BLOCK, 2), np.uint64),
        np.empty((depth + 1, 3), np.int64),
        np.empty((2 * depth * BLOCK, 3), np.uint64),
        _shapley_shares(min(depth, n_players)),
    )


@lru_cache(maxsize=8)
def _shapley_shares(most: int) -> NDArray[np.float64]:
    a, b = np.ogrid[: most + 2, : most + 2]
    return beta(np.maximum(a, 1), b + 1)  # (a - 1)! b! / (a + b)!


@kernel
def walk(forest, block, scratch, totals, events):
    """Send every path of the block through every tree.

    If ``events`` is None, add the weighted credits to ``totals``, of shape
    (n, 1 + players). Otherwise record them as events.
    """
    for tree in range(len(forest.roots)):
        for row in range(len(block.rows)):
            if events is None and _is_ignored(forest, tree, block.contrast[row]):
                continue
            _walk_tree(forest, forest.roots[tree], block, row, scratch, totals, events)


@inline
def _is_ignored(forest, tree, contrast):
    return forest.values.shape[1] == 1 and contrast[forest.tree_outputs[tree]] == 0


@inline
def _walk_tree(forest, root, block, row, scratch, totals, events):
    visits, waiting = scratch.visits, scratch.waiting
    at, depth, size, top = root, 0, len(block.weights), 0
    for i in range(size):
        visits[0, i, 0] = START << TIME_SHIFT | uint64(i)
        visits[0, i, 1] = END << TIME_SHIFT | uint64(i)
    while True:
        node = forest.nodes[uint64(at)]
        if node.left >= 0:
            end = block.rows[row, uint64(node.column)]
            left = goes_left(node, forest.subsets, end)
            n_near, n_far = _split(
                node, forest.subsets, block, end, left, scratch, top, depth, size
            )
            near, far = (node.left, node.right) if left else (node.right, node.left)
            depth += 1
            waiting[top, 0], waiting[top, 1], waiting[top, 2] = near, depth, n_near
            at, size = (far, n_far) if n_far else (near, n_near)
            top += n_far > 0
            continue
        here = visits[top, :size]
        if events is None:
            _credit_leaf(forest, node.right, block, row, here, scratch, totals[row])
        else:
            _record_leaf(forest, node.right, block, row, here, scratch, events)
        size = 0
        while size == 0:
            if top == 0:
                return
            top -= 1
            at, depth, size = waiting[top, 0], waiting[top, 1], waiting[top, 2]


@inline
def _split(node, subsets, block, end, left, scratch, top, depth, size):
    """Divide the list at ``top``: the near child's stays, the far one's goes above."""
    near, far = scratch.visits[uint64(top)], scratch.visits[uint64(top + 1)]
    column = uint64(node.column)
    starts, player = block.starts[column], block.players[column]
    gradual = block.gradual[column] and not np.isnan(end)
    threshold = node.threshold
    reach = (threshold - end) * TICKS
    n_near = n_far = uint64(0)
    for p in range(uint64(size)):
        entry, exit = near[p, 0], near[p, 1]
        baseline = entry & BASELINE
        start = starts[baseline]
        time = uint64(np.int64(LAST_TICK - reach / (start - end)))
        if gradual:
            crosses = (start <= threshold) != left
        else:
            crosses = goes_left(node, subsets, start) != left
            time = HALF if block.flips[column] | np.isnan(start - end) else time
        key = (
            (time if crosses else NEVER) << TIME_SHIFT | player << FACE_SHIFT | baseline
        )

        # Both lists are written, and grow only if need be: no branch to mispredict.
        near_entry, far_exit = max(key, entry), min(key, exit)
        to_near, to_far = key < exit, key > entry
        if _simultaneous(key, entry) or _simultaneous(key, exit):
            slot = uint64(2 * (depth * BLOCK + np.int64(baseline)))
            to_far = not _includes(scratch.ties, entry, key)
            to_near = not _includes(scratch.ties, exit, key)
            near_entry, far_exit = entry, exit
            if to_near and to_far:
                near_entry = _tie(scratch.ties, slot, entry, key)
                far_exit = _tie(scratch.ties, slot + ONE, exit, key)
        near[n_near, 0], near[n_near, 1] = near_entry, exit
        far[n_far, 0], far[n_far, 1] = entry, far_exit
        n_near += uint64(to_near)
        n_far += uint64(to_far)
    return np.int64(n_near), np.int64(n_far)


@inline
def _simultaneous(key, other):
    return (key ^ other) >> TIME_SHIFT == 0


@inline
def _face(key):
    return key >> FACE_SHIFT & FACE


@inline
def _first(ties, face):
    """The first player of a face, and the face of the others."""
    if face < TIED:
        return face, NOBODY
    return ties[face - TIED, 0], ties[face - TIED, 1]


@inline
def _count(ties, face):
    return ONE if face < TIED else ties[face - TIED, 2]


@inline
def _includes(ties, bound, key):
    """Whether the player of ``key`` already crosses at ``bound``, and at that time.

    If so its side is settled: one player cannot be both before and after an instant.
    """
    face = _face(bound) if _simultaneous(key, bound) else NOBODY
    while face != NOBODY:
        player, face = _first(ties, face)
        if player == _face(key):
            return True
    return False


@inline
def _tie(ties, slot, bound, key):
    """``key``, with a list of its player and of any who cross with it at ``bound``."""
    others = _face(bound) if _simultaneous(key, bound) else NOBODY
    ties[slot, 0], ties[slot, 1] = _face(key), others
    ties[slot, 2] = ONE if others == NOBODY else ONE + _count(ties, others)
    return key & ~(FACE << FACE_SHIFT) | (TIED + slot) << FACE_SHIFT


@inline
def _share(scratch, bound, opposite):
    """The share of a leaf for each player at one bound of a visit."""
    absent = NOBODY
    if _simultaneous(bound, opposite):
        absent = _count(scratch.ties, _face(opposite))
    return scratch.shares[_count(scratch.ties, _face(bound)), absent]


@inline
def _credit_leaf(forest, leaf, block, row, visits, scratch, totals):
    leaf, value = uint64(leaf), 0.0
    for k in range(forest.values.shape[1]):
        value += forest.values[leaf, k] * block.contrast[row, forest.outputs[leaf] + k]
    for p in range(len(visits)):
        entry, exit = visits[p, 0], visits[p, 1]
        credit = value * block.weights[entry & BASELINE]
        if _face(entry | exit) < TIED:
            totals[_face(entry)] += credit
            totals[_face(exit)] -= credit
        else:
            _credit(scratch.ties, entry, credit * _share(scratch, entry, exit), totals)
            _credit(scratch.ties, exit, -credit * _share(scratch, exit, entry), totals)


@inline
def _credit(ties, bound, credit, totals):
    face = _face(bound)
    while face != NOBODY:
        player, face = _first(ties, face)
        totals[player] += credit


@inline
def _record_leaf(forest, leaf, block, row, visits, scratch, events):
    if forest.values.shape[1] == 1 and forest.values[leaf, 0] == 0:
        return  # Half the leaves of a binary forest are so.
    for p in range(len(visits)):
        entry, exit = visits[p, 0], visits[p, 1]
        path = uint64(row * len(block.weights)) + (entry & BASELINE)
        _record(scratch.ties, entry, path, leaf, _share(scratch, entry, exit), events)
        _record(scratch.ties, exit, path, leaf, -_share(scratch, exit, entry), events)


@inline
def _record(ties, bound, path, leaf, share, events):
    face = _face(bound)
    when = path << EVENT_PATH_SHIFT | bound >> TIME_SHIFT << EVENT_TIME_SHIFT
    while face != NOBODY:
        player, face = _first(ties, face)
        e = events.count[0]
        events.count[0] = e + ONE
        if e < len(events.keys):
            events.keys[e], events.players[e] = when | e, player
            events.leaves[e], events.shares[e] = leaf, share
