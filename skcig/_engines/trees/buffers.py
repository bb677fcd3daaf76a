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
    """The paths from a block of m baselines to n rows, in the forest's d columns."""

    rows: Array  # (n, d)
    #: The baselines, at most BLOCK of them.
    starts: Array  # (d, m)
    weights: Array  # (m,)
    #: The set of the baselines whose paths to each row are to go down each tree.
    paths: NDArray[np.uint64]  # (n_trees, n)
    contrast: Array  # (n, K)
    #: Who gets the credit for each column, counting from 1.
    players: NDArray[np.uint64]  # (d,)
    #: The columns that jump, even between two numbers.
    flips: Mask  # (d,)
    #: When each does: at t = ½, unless it is held at one end of the path.
    jumps: Array  # (d,)


class SegmentBlocks(NamedTuple):
    """N segments, in blocks of BLOCK, in the d columns that the forest uses."""

    starts: Array  # (n_blocks, d, BLOCK)
    ends: Array  # (n_blocks, d, BLOCK)
    #: The set of a block's segments; and of those in which every column jumps.
    lanes: NDArray[np.uint64]  # (n_blocks,)
    middle: NDArray[np.uint64]  # (n_blocks,)
    contrast: Array  # (N, K)
    #: Who gets the credit for each column: in other segments, and in the middle ones.
    players: NDArray[np.uint64]  # (2, d)
    flips: Mask  # (d,)


class Scratch(NamedTuple):
    """The working memory of one call."""

    #: A stack of nodes.
    waiting: NDArray[np.void]  # of WAITING
    #: For each of them, the keys at which BLOCK paths enter, then those of the exits.
    visits: NDArray[np.uint64]
    #: Whether a row has reached each split of the present tree; and if so, the set
    #: of baselines that go left there. Later rows reuse it.
    seen: Mask  # (nodes in the largest tree,)
    lefts: NDArray[np.uint64]  # (nodes in the largest tree,)
    #: A path is at one node of each depth at a time, and has two rows there.
    ties: NDArray[np.uint64]  # (2 * BLOCK * depth, 3)
    #: Entry (a, b) is the Shapley value of each of a players who must be present, when
    #: b others must be absent.
    shares: Array
    #: The bound by which each path last left a leaf, and the event that records it.
    latest: NDArray[np.void]  # (BLOCK,)


class Events(NamedTuple):
    """Credits that are kept apart, for a link to weigh each at its own time."""

    #: From the high bits down: the path, as row * m + baseline; the time; and the
    #: position in these arrays.
    keys: NDArray[np.uint64]  # (capacity,)
    #: The player gets that share, which may be negative, of the leaf's value. Where
    #: leaves are single numbers, ``share`` is the amount and ``leaf`` its score.
    credits: NDArray[np.void]  # of CREDIT
    #: The number of events, including any for which there was no room.
    size: NDArray[np.uint64]  # (1,)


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
