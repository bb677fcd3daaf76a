"""What the kernel for fans is given, and what it works in."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int16, uint64
from numpy.typing import NDArray

from ..._types import Array, Mask
from ..lanes import aligned_records, aligned_zeros, loader
from .arrays import Forest, SharedSplits, record
from .credits import shapley_shares
from .routing import BLOCK, LANES, inline

#: The most blocks of baselines in a fan. A set of them takes an integer for each.
MOST_BLOCKS = 8
_MOST_LANES = MOST_BLOCKS * BLOCK
load = loader(BLOCK)

#: The nodes to sweep at once, which stay in the processor's cache from row to row.
GROUP = 2**14
#: Rough times that are this far apart are in their true order. A path stays in a far
#: child this much too long, so that it misses no leaf that it may visit.
MARGIN = 2
#: The way to a leaf is held as *turns*: bit k is set if it goes far at fork k.
MOST_TURNS = uint64(63)

# Accounts that lay a power of two apart would compete for the same lines of cache.
_STAGGER = 8


class Fan(NamedTuple):
    """The paths from m baselines to n rows, in the forest's d columns."""

    rows: Array  # (n, d)
    #: The baselines, in w lanes: m, rounded up to whole blocks.
    starts: Array  # (d, w)
    weights: Array  # (m,)
    #: The trees to go down.
    trees: Mask  # (n_trees,)
    contrast: Array  # (n, K)
    #: Who gets the credit for each column.
    players: NDArray[uint64]  # (d,)
    #: The columns that jump, even between two numbers.
    flips: Mask  # (d,)
    #: When each does: at t = ½, unless it is held at one end of the path.
    jumps: Array  # (d,)
    #: The splits whose steps add up to one event for each path, if any do.
    shared: SharedSplits


#: A split above the present node that some path crosses. Fork k, from the top, has the
#: children 2k (far) and 2k + 1 (near), and ``is_near`` says which leads to the present
#: node. Fork 0 stands for the two ends of the paths.
_FORK = record(
    is_near="u4",
    # What it takes to time a crossing exactly. ``end`` is the row's value, or NaN.
    column="u4",
    threshold="f8",
    end="f8",
    jump="f8",
    # Who gets the credit, and where its account starts among the credits.
    player="u4",
    account="u4",
    # What it takes to go on to the far child: its node, the child with its entries,
    # the next fork that waits like this one, and the turns that lead here.
    far="u4",
    entries="u4",
    waiting="u4",
    turns="u8",
)
#: The paths that visit a fork's child, and the rough times at which they leave it, if
#: it is the far one, or else enter it.
_CHILD = record(times=(int16, _MOST_LANES), paths=(uint64, MOST_BLOCKS))
#: Each path's latest leaf, its value, and the turns that lead there. Then two sets: the
#: paths whose latest visit was short, and those that have no rough times.
_PROGRESS = record(
    leaves=(uint64, _MOST_LANES),
    values=("f8", _MOST_LANES),
    turns=(uint64, _MOST_LANES),
    doubtful=(uint64, MOST_BLOCKS),
    untimed=(uint64, MOST_BLOCKS),
)


class Workspace(NamedTuple):
    """The working memory for one fan."""

    #: The row for which each column's clock is set. A path's rough time at a threshold
    #: is its origin, plus its rate times the threshold's distance from that row.
    clocks: NDArray[uint64]  # (d,)
    origins: NDArray[int16]  # (d, w)
    rates: NDArray[float32]  # (d, w)
    #: The steps of each path, summed in *accounts*: one for each column, or for each
    #: shared split. And which of those the present row has used.
    credits: Array  # (n_accounts * (w + _STAGGER),)
    is_used: Mask  # (n_accounts,)
    forks: NDArray[np.void]  # (1 + depth,) of _FORK
    children: NDArray[np.void]  # (2 + 2 * depth,) of _CHILD
    progress: NDArray[np.void]  # (1,) of _PROGRESS
    #: Whether a row has reached each split of the present group; and if so, the set
    #: of baselines that go left there. Later rows reuse it.
    seen: Mask  # (nodes,)
    lefts: NDArray[uint64]  # (nodes, w / BLOCK)
    #: Room for the forks that bound one visit, and their exact times.
    bounds: NDArray[uint64]  # (1 + depth, 2)
    shares: Array


class Visits(NamedTuple):
    """The visits to a node below ``depth`` forks, as children of those forks.

    The last child has the paths, the last near one their entries, and the last far one
    their exits.
    """

    last: Any
    entries: Any
    exits: Any
    depth: uint64


def in_lanes(columns: Array) -> Array:
    """A copy of the columns, filled up to whole blocks."""
    lanes = aligned_zeros(len(columns), -(-columns.shape[1] // BLOCK) * BLOCK)
    lanes[:, : columns.shape[1]] = columns
    return lanes


def empty_workspace(forest: Forest, fan: Fan) -> Workspace:
    n_forks, n_nodes = 1 + forest.depth, GROUP + forest.sizes.max()
    d, width = fan.starts.shape
    n_accounts = len(fan.shared.nodes) or d
    return Workspace(
        clocks=np.empty(d, uint64),
        origins=aligned_zeros(d, width, dtype=int16),
        rates=aligned_zeros(d, width, dtype=float32),
        credits=aligned_zeros(n_accounts * (width + _STAGGER)),
        is_used=np.zeros(n_accounts, np.bool_),
        forks=np.zeros(n_forks, _FORK),
        children=aligned_records(2 * n_forks, _CHILD),
        progress=np.zeros(1, _PROGRESS),
        seen=np.empty(n_nodes, np.bool_),
        lefts=np.empty((n_nodes, width // BLOCK), uint64),
        bounds=np.empty((n_forks, 2), uint64),
        shares=shapley_shares(min(forest.depth, d)),
    )


@inline
def n_blocks(fan: Fan) -> uint64:
    return uint64(fan.starts.shape[1]) // LANES


@inline
def start_of(account: uint64, work: Workspace) -> uint64:
    """Where an account starts among the credits."""
    return account * uint64(work.rates.shape[1] + _STAGGER)
