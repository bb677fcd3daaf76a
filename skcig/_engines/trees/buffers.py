"""What the crossing kernel is given, works in, and writes to."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import beta

from .arrays import Forest

#: The most baselines in a block: a set of their paths is the bits of one integer.
BLOCK = 64

#: Offsets from the entries of a node's visits: to its exits, and to the next node's.
EXITS, NEXT = uint64(BLOCK), uint64(2 * BLOCK)

#: Where an event's key holds its time and its path.
EVENT_TIME_SHIFT, EVENT_PATH_SHIFT = uint64(30), uint64(50)

#: A node that is still to be visited, and where its visits lie.
WAITING = np.dtype([(name, uint64) for name in ("node", "depth", "paths", "offset")])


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
        The columns that jump at t = ½.
    """

    rows: NDArray[np.float64]
    starts: NDArray[np.float64]
    weights: NDArray[np.float64]
    contrast: NDArray[np.float64]
    players: NDArray[np.uint64]
    flips: NDArray[np.bool_]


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
    """

    waiting: NDArray[np.void]
    visits: NDArray[np.uint64]
    seen: NDArray[np.bool_]
    lefts: NDArray[np.uint64]
    ties: NDArray[np.uint64]
    shares: NDArray[np.float64]


class Events(NamedTuple):
    """Credits that are kept apart, for a link to weigh each at its own time.

    Attributes
    ----------
    keys : ndarray of shape (capacity,)
        From the high bits down: the path, as row * m + baseline; the time; and the
        position in these arrays.
    players, leaves, shares : ndarray of shape (capacity,)
        The player gets that share, which may be negative, of the leaf's value.
    size : ndarray of shape (1,)
        The number of events, including any for which there was no room.
    """

    keys: NDArray[np.uint64]
    players: NDArray[np.uint32]
    leaves: NDArray[np.uint32]
    shares: NDArray[np.float64]
    size: NDArray[np.uint64]


def empty_scratch(forest: Forest, n_players: int) -> Scratch:
    depth, largest = forest.depth, forest.sizes.max()
    return Scratch(
        waiting=np.empty(depth + 1, WAITING),
        visits=np.empty(2 * BLOCK * (depth + 1), np.uint64),
        seen=np.empty(largest, np.bool_),
        lefts=np.empty(largest, np.uint64),
        ties=np.empty((2 * BLOCK * depth, 3), np.uint64),
        shares=_shapley_shares(min(depth, n_players)),
    )


def empty_events(capacity: int) -> Events:
    return Events(
        keys=np.empty(capacity, np.uint64),
        players=np.empty(capacity, np.uint32),
        leaves=np.empty(capacity, np.uint32),
        shares=np.empty(capacity),
        size=np.zeros(1, np.uint64),
    )


@lru_cache(maxsize=8)
def _shapley_shares(most: int) -> NDArray[np.float64]:
    a, b = np.ogrid[: most + 2, : most + 2]
    return beta(np.maximum(a, 1), b + 1)  # (a - 1)! b! / (a + b)!
