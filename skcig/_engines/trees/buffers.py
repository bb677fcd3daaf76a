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
#: The blocks of paths that may wait for their steps to be credited.
MOST_QUEUED = uint64(64)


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


#: The row for which a column's times are set, and its value; NaN if the column jumps.
_CLOCK = record(row="u8", end="f8")
#: A split above the present node that some path crosses. Fork k, from the top, has the
#: children 2k (far) and 2k + 1 (near), and ``is_near`` says which leads to the present
#: node. Fork 0 stands for the two ends of the paths.
_FORK = record(
    is_near="u4",
    column="u4",
    threshold="f8",
    # Where its account starts among a block's credits.
    account="u4",
    # What it takes to go on to the far child: its node, the child with its entries,
    # the next fork that waits like this one, and the turns that lead here.
    far="u4",
    entries="u4",
    waiting="u4",
    turns="u8",
)
#: A fork that may bound one path's visit to a leaf, and its exact time.
_BOUND = record(fork="u4", time="u4", player="u4", is_near="u4")
#: The paths that visit a fork's child, and the rough times at which they leave it, if
#: it is the far one, or else enter it.
_CHILD = record(times=(int16, _MOST_LANES), paths=(uint64, MOST_BLOCKS))
#: Each path's latest leaf, its value, and the turns that lead there. Then two sets: the
#: paths that have no rough times, and with them those whose latest visit was short.
_PROGRESS = record(
    leaves=(uint64, _MOST_LANES),
    values=("f8", _MOST_LANES),
    turns=(uint64, _MOST_LANES),
    untimed=(uint64, MOST_BLOCKS),
    doubtful=(uint64, MOST_BLOCKS),
)
#: The paths of a block that visit a leaf: those whose steps from it are plain, and the
#: rest. ``way`` is the position of the accounts of the forks above it.
_STEPS = record(
    sure="u8", unsure="u8", block="u4", way="u4", leaf="u8", value="f8", turns="u8"
)


class Workspace(NamedTuple):
    """The working memory for one fan."""

    #: A path's rough time at a threshold is its origin, plus its rate times the
    #: threshold's distance from the row.
    clocks: NDArray[np.void]  # (d,) of _CLOCK
    origins: NDArray[int16]  # (d, w)
    rates: NDArray[float32]  # (d, w)
    #: The steps of each path, summed in *accounts*: one for each column, or for each
    #: shared split. And the set of paths that may have any, in each account.
    credits: Array  # (w / BLOCK, n_accounts * BLOCK)
    crossed: NDArray[uint64]  # (n_accounts, w / BLOCK)
    forks: NDArray[np.void]  # (1 + depth,) of _FORK
    children: NDArray[np.void]  # (2 + 2 * depth,) of _CHILD
    progress: NDArray[np.void]  # (1,) of _PROGRESS
    queue: NDArray[np.void]  # of _STEPS
    #: The accounts of the forks above each leaf in the queue, and the present node.
    ways: NDArray[np.uint32]  # (MOST_QUEUED + 1, BLOCK)
    #: Whether a row has reached each split of the present group; and if so, the set
    #: of baselines that go left there. Later rows reuse it.
    seen: Mask  # (nodes,)
    lefts: NDArray[uint64]  # (nodes, w / BLOCK)
    bounds: NDArray[np.void]  # (1 + depth,) of _BOUND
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


def empty_workspace(forest: Forest, fan: Fan, group: int = GROUP) -> Workspace:
    """``group`` is the most nodes before the last root that is swept at once."""
    n_forks, n_nodes = 1 + forest.depth, group + forest.sizes.max()
    d, width = fan.starts.shape
    n_accounts = len(fan.shared.columns) or d
    return Workspace(
        clocks=np.empty(d, _CLOCK),
        origins=aligned_zeros(d, width, dtype=int16),
        rates=aligned_zeros(d, width, dtype=float32),
        credits=aligned_zeros(width // BLOCK, n_accounts * BLOCK),
        crossed=np.zeros((n_accounts, width // BLOCK), uint64),
        forks=np.zeros(n_forks, _FORK),
        children=aligned_records(2 * n_forks, _CHILD),
        progress=np.zeros(1, _PROGRESS),
        queue=np.zeros(MOST_QUEUED + MOST_BLOCKS, _STEPS),
        ways=aligned_zeros(int(MOST_QUEUED) + 1, BLOCK, dtype=np.uint32),
        seen=np.empty(n_nodes, np.bool_),
        lefts=np.empty((n_nodes, width // BLOCK), uint64),
        bounds=np.empty(n_forks, _BOUND),
        shares=shapley_shares(min(forest.depth, d)),
    )


@inline
def n_blocks(fan: Fan) -> uint64:
    return uint64(fan.starts.shape[1]) // LANES
