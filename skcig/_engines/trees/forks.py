"""A forest as the vector kernel reads it: two levels of splits at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._types import Indices
from .arrays import Forest, column_uses

#: A split, its two children, and their four exits, numbered as in a heap: the right
#: child of node k is 2k, and the left 2k + 1. Nodes 1 to 3 are splits, and 4 to 7
#: exits. An exit leads to the fork ``next``, or where that is 0, is a leaf with a
#: ``value``. A leaf that comes early stands for a split that nothing crosses, and for
#: its children.
FORK = np.dtype(
    [("threshold", np.float64, 4), ("value", np.float32, 4), ("is_last", np.bool_)]
    + [(name, np.uint32, 4) for name in ("column", "next", "node")],
    align=True,
)
N_SPLITS = np.uint64(4)


class Forks(NamedTuple):
    """Trees whose leaves are single numbers."""

    forks: NDArray[np.void]  # of FORK
    #: Each tree's first fork, and then the number of forks.
    roots: Indices  # (n_trees + 1,)
    #: Tree t splits on ``columns[first_columns[t] : first_columns[t + 1]]``.
    columns: NDArray[np.uint64]
    first_columns: NDArray[np.uint64]
    #: Of the values, each of which is a leaf's distance from the mean of its tree. Only
    #: differences are credited, so float32 loses least this way.
    unit: float


def forks_of(forest: Forest) -> Forks:
    nodes, n_trees = forest.nodes, len(forest.roots)
    is_leaf, tree = nodes["left"] < 0, np.arange(n_trees).repeat(forest.sizes)
    children = np.where(is_leaf, range(len(nodes)), [nodes["right"], nodes["left"]]).T
    is_top, level = np.zeros(len(nodes), dtype=bool), forest.roots
    while len(level):
        is_top[level] = True
        level = children[children[level]].ravel()
        level = np.unique(level[~is_leaf[level]])
    tops, number = np.flatnonzero(is_top), np.cumsum(is_top) - 1
    splits = np.column_stack([tops, tops, children[tops]])
    exits = children[children[tops]].reshape(-1, 4)

    values, leaves = np.zeros(len(nodes)), forest.values[nodes["right"][is_leaf], 0]
    means = np.bincount(tree[is_leaf], leaves) / np.bincount(tree[is_leaf])
    values[is_leaf] = leaves - means[tree[is_leaf]]
    unit = float(np.abs(values).max()) or 1.0

    forks = np.zeros(len(tops), FORK)
    forks["threshold"], forks["node"] = nodes["threshold"][splits], splits
    forks["column"] = np.where(is_leaf, 0, nodes["column"])[splits]
    forks["value"], forks["next"] = values[exits] / unit, (number * ~is_leaf)[exits]
    forks["is_last"] = is_leaf[exits].all(axis=1)
    uses = column_uses(forest)
    return Forks(
        forks=forks,
        roots=np.append(number[forest.roots], len(tops)),
        columns=uses.indices.astype(np.uint64),
        first_columns=uses.indptr.astype(np.uint64),
        unit=unit,
    )
