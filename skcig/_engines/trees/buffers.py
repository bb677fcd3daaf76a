"""What the crossing kernel is given, works in, and writes to."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import beta

from ..._types import Array, Indices, Mask
from .arrays import Forest, record

#: The most baselines in a block: a set of their paths is the bits of one integer.
BLOCK = 64

#: Offsets from the entries of a node's visits: to its exits, and to the next node's.
EXITS, NEXT = uint64(BLOCK), uint64(2 * BLOCK)

#: Where an event's key holds its time and its path.
EVENT_TIME_SHIFT, EVENT_PATH_SHIFT = uint64(30), uint64(50)

#: A node that is still to be visited, by which paths, and where their visits lie.
WAITING = record(node="u8", depth="u8", paths="u8", offset="u8", crossed="u8")
CREDIT = record(share="f8", player="u4", leaf="u4")
_LATEST = record(bound="u8", event="u8")


class Fan(NamedTuple):
    """The paths from a block of m baselines to n rows, in the forest's d columns.

    Attributes
    ----------
    rows : ndarray of shape (n, d)
    starts : ndarray of shape (d, m)
        The baselines, at most BLOCK of them.
    weights : ndarray of shape (m,)
    paths : ndarray of shape (n_trees, n)
        The set of the baselines whose paths to each row are to go down each tree.
    contrast : ndarray of shape (n, K)
    players : ndarray of shape (d,)
        Who gets the credit for each column, counting from 1.
    flips : ndarray of shape (d,)
        The columns that jump, even between two numbers.
    jumps : ndarray of shape (d,)
        When each does: at t = ½, unless it is held at one end of the path.
    """

    rows: Array
    starts: Array
    weights: Array
    paths: NDArray[np.uint64]
    contrast: Array
    players: NDArray[np.uint64]
    flips: Mask
    jumps: Array


class SegmentBlocks(NamedTuple):
    """N segments, in blocks of BLOCK, in the d columns that the forest uses.

    Attributes
    ----------
    starts, ends : ndarray of shape (n_blocks, d, BLOCK)
    lanes, middle : ndarray of shape (n_blocks,)
        The set of a block's segments, and of those in which every column jumps.
    contrast : ndarray of shape (N, K)
    players : ndarray of shape (2, d)
        Who gets the credit for each column: in other segments, and in the middle ones.
    flips : ndarray of shape (d,)
    """

    starts: Array
    ends: Array
    lanes: NDArray[np.uint64]
    middle: NDArray[np.uint64]
    contrast: Array
    players: NDArray[np.uint64]
    flips: Mask


class Scratch(NamedTuple):
    """The working memory of one call.

    Attributes
    ----------
    waiting : ndarray of WAITING
        A stack of nodes.
    visits : ndarray
        For each of them, the keys at which BLOCK paths enter, then those of the exits.
    seen, lefts : ndarray of shape (nodes in the largest tree,)
        Whether a row has reached each split of the present tree, and if so the set of
        baselines that go left there. Later rows reuse it.
    ties : ndarray of shape (2 * BLOCK * depth, 3)
        A path is at one node of each depth at a time, and has two rows there.
    shares : ndarray
        Entry (a, b) is the Shapley value of each of a players who must be present,
        when b others must be absent.
    latest : ndarray of shape (BLOCK,)
        The bound by which each path last left a leaf, and the event that records it.
    """

    waiting: NDArray[np.void]
    visits: NDArray[np.uint64]
    seen: Mask
    lefts: NDArray[np.uint64]
    ties: NDArray[np.uint64]
    shares: Array
    latest: NDArray[np.void]


class Events(NamedTuple):
    """Credits that are kept apart, for a link to weigh each at its own time.

    Attributes
    ----------
    keys : ndarray of shape (capacity,)
        From the high bits down: the path, as row * m + baseline; the time; and the
        position in these arrays.
    credits : ndarray of CREDIT
        The player gets that share, which may be negative, of the leaf's value. Where
        leaves are single numbers, ``share`` is the amount and ``leaf`` its score.
    size : ndarray of shape (1,)
        The number of events, including any for which there was no room.
    """

    keys: NDArray[np.uint64]
    credits: NDArray[np.void]
    size: NDArray[np.uint64]


def every_path(forest: Forest, n: int, m: int) -> NDArray[np.uint64]:
    """The ``paths`` of a block in which none is left out."""
    return np.full((len(forest.roots), n), 2**m - 1, np.uint64)


def in_blocks(points: Array, chosen: Indices) -> Array:
    """The chosen points in blocks of columns; the last fills up its block."""
    chosen = np.pad(chosen, (0, -len(chosen) % BLOCK), mode="edge")
    return points[chosen.reshape(-1, BLOCK)].transpose(0, 2, 1).copy()


def lanes_of(mask: Mask) -> NDArray[np.uint64]:
    """A mask of the segments, as one set for each block."""
    bits = np.packbits(np.pad(mask, (0, -len(mask) % BLOCK)), bitorder="little")
    return bits.view("<u8")


def empty_scratch(forest: Forest, n_players: int) -> Scratch:
    depth, largest = forest.depth, forest.sizes.max()
    return Scratch(
        waiting=np.empty(depth + 1, WAITING),
        visits=np.empty(2 * BLOCK * (depth + 1), np.uint64),
        seen=np.empty(largest, np.bool_),
        lefts=np.empty(largest, np.uint64),
        ties=np.empty((2 * BLOCK * depth, 3), np.uint64),
        shares=_shapley_shares(min(depth, n_players)),
        latest=np.full(BLOCK, ~uint64(0), _LATEST),
    )


def empty_events(capacity: int) -> Events:
    return Events(
        keys=np.empty(capacity, np.uint64),
        credits=np.empty(capacity, CREDIT),
        size=np.zeros(1, np.uint64),
    )


@lru_cache(maxsize=8)
def _shapley_shares(most: int) -> Array:
    a, b = np.ogrid[: most + 2, : most + 2]
    return beta(np.maximum(a, 1), b + 1)  # (a - 1)! b! / (a + b)!
