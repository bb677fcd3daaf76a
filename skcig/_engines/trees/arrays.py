"""The one format in which the trees of every library are held."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: A leaf has ``left == -1``, and ``right`` is its row of the values. A split sends
#: NaN by ``missing_left``. Any other value goes left if it is at most ``threshold``;
#: or, where ``subset`` is not -1, if it is a code below ``threshold`` whose bit is
#: set in the bytes that start at ``subset``.
NODE = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.int32),
        ("right", np.int32),
        ("column", np.int32),
        ("subset", np.int32),
        ("missing_left", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree as a reader gives it: an entry for each node, the root first.

    Attributes
    ----------
    left, right : ndarray of shape (n_nodes,)
        The children. ``left`` is negative at a leaf.
    column, threshold, missing_left : ndarray of shape (n_nodes,)
        The split: values up to and including the threshold go left.
    values : ndarray of shape (n_nodes, width)
        What a leaf adds to the scores ``output`` to ``output + width``.
    subsets : dict of int to ndarray
        For each node that splits on categories, the codes that go left.
    """

    left: NDArray[Any]
    right: NDArray[Any]
    column: NDArray[Any]
    threshold: NDArray[Any]
    missing_left: NDArray[Any]
    values: NDArray[Any]
    output: int = 0
    subsets: dict[int, Any] = field(default_factory=dict)


class Forest(NamedTuple):
    """Trees whose leaves add up to the scores, in a form that Numba accepts.

    Attributes
    ----------
    nodes : ndarray of NODE
        Their ``column`` is a position in ``columns``.
    roots, sizes : ndarray of shape (n_trees,)
        Each tree's first node, and its number of nodes.
    subsets : ndarray of uint8
    values : ndarray of shape (n_leaves, width)
    outputs : ndarray of shape (n_leaves,)
        The first of the ``width`` scores to which each leaf adds.
    tree_outputs : ndarray of shape (n_trees,)
        The same for each tree, whose leaves all agree on it.
    intercept : ndarray of shape (K,)
    columns : ndarray
        The model's columns that some split uses, in order.
    depth : int
        The most splits on the way to a leaf.
    """

    nodes: NDArray[Any]
    roots: NDArray[np.intp]
    sizes: NDArray[np.intp]
    subsets: NDArray[np.uint8]
    values: NDArray[np.float64]
    outputs: NDArray[np.intp]
    tree_outputs: NDArray[np.intp]
    intercept: NDArray[np.float64]
    columns: NDArray[np.intp]
    depth: int


def join(trees: Sequence[Tree], intercept: Any, scale: float = 1.0) -> Forest:
    """The forest for ``intercept + scale * (the sum of the trees)``."""
    sizes = np.array([len(tree.left) for tree in trees], dtype=np.intp)
    roots = np.cumsum(sizes) - sizes
    nodes = np.empty(sizes.sum(), NODE)
    for name in ("left", "right", "column", "threshold", "missing_left"):
        nodes[name] = np.concatenate([getattr(tree, name) for tree in trees])

    leaf, offset = nodes["left"] < 0, np.repeat(roots, sizes)
    nodes["left"] = np.where(leaf, -1, nodes["left"] + offset)
    nodes["right"] = np.where(leaf, np.cumsum(leaf) - 1, nodes["right"] + offset)
    used = np.bincount(nodes["column"][~leaf], minlength=1) > 0
    nodes["column"] = (np.cumsum(used) - 1)[np.where(leaf, 0, nodes["column"])]
    subsets = {
        root + node: codes
        for root, tree in zip(roots.tolist(), trees)
        for node, codes in tree.subsets.items()
    }
    values = np.concatenate([t.values[t.left < 0] for t in trees], dtype=np.float64)
    tree_outputs = np.array([tree.output for tree in trees], dtype=np.intp)
    return Forest(
        nodes=nodes,
        roots=roots,
        sizes=sizes,
        subsets=_pack_subsets(nodes, subsets),
        values=np.ascontiguousarray(scale * values),
        outputs=np.repeat(tree_outputs, sizes)[leaf],
        tree_outputs=tree_outputs,
        intercept=np.array(intercept, dtype=np.float64).ravel(),
        columns=np.flatnonzero(used),
        depth=_depth(nodes, roots),
    )


def second_minus_first(forest: Forest) -> Forest:
    """One score for two classes to which a multi-class objective gave one each."""
    signs = np.array([-1.0, 1.0])
    if forest.values.shape[1] == 2:
        values = forest.values @ signs[:, None]
    else:
        values = forest.values * signs[forest.outputs, None]
    return forest._replace(
        values=values,
        outputs=np.zeros_like(forest.outputs),
        tree_outputs=np.zeros_like(forest.tree_outputs),
        intercept=np.diff(forest.intercept),
    )


def _pack_subsets(nodes: NDArray[Any], subsets: dict[int, Any]) -> NDArray[np.uint8]:
    """Turn lists of codes into one array of bits, and point ``nodes`` into it."""
    nodes["subset"] = -1
    if not subsets:
        return np.zeros(0, np.uint8)
    codes = np.concatenate(list(subsets.values())).astype(np.intp)
    holder = np.repeat(np.arange(len(subsets)), [len(s) for s in subsets.values()])
    n_bytes = np.zeros(len(subsets), np.intp)
    np.maximum.at(n_bytes, holder, codes // 8 + 1)
    starts = np.cumsum(n_bytes) - n_bytes
    nodes["subset"][list(subsets)] = starts
    nodes["threshold"][list(subsets)] = 8 * n_bytes
    bits = np.zeros(n_bytes.sum(), np.uint8)
    masks = (1 << codes % 8).astype(np.uint8)
    np.bitwise_or.at(bits, starts[holder] + codes // 8, masks)
    return bits


def _depth(nodes: NDArray[Any], level: NDArray[Any]) -> int:
    left, right, depth = nodes["left"], nodes["right"], 0
    while len(splits := level[left[level] >= 0]):
        level, depth = np.concatenate([left[splits], right[splits]]), depth + 1
    return depth
