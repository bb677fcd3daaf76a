"""The one format in which the trees of every library are held."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ..._types import Array, Indices, Sparse


def record(**fields: Any) -> np.dtype[Any]:
    """A dtype whose fields are attributes, in compiled code and with the JIT off."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


#: A leaf has ``left == -1``, and ``right`` is its row of the values. A split sends
#: NaN by ``missing_left``. Any other value goes left if it is at most ``threshold``;
#: or, where ``subset`` is not -1, if it is a code below ``threshold`` whose bit is
#: set in the bytes that start at ``subset``.
NODE = record(
    threshold="f8", left="i4", right="i4", column="i4", subset="i4", missing_left="?"
)


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, as arrays with an entry for each node, the root first.

    Parameters
    ----------
    left, right : array-like of shape (n_nodes,)
        The children. ``left`` is negative at a leaf.
    column, threshold, missing_left : array-like of shape (n_nodes,)
        The split: values up to and including the threshold go left, and NaN does if
        ``missing_left``. For a model that tests ``x < t``, give
        ``np.nextafter(t, -np.inf)``.
    values : array-like of shape (n_nodes,) or (n_nodes, width)
        What a leaf adds to the scores ``output`` to ``output + width``.
    output : int, default=0
    subsets : dict of int to array-like, default={}
        For each node that splits on categories, the codes that go left.

    Examples
    --------
    >>> from skcig.extend import Tree
    >>> stump = Tree([1, -1, -1], [2, -1, -1], [0] * 3, [0.5] * 3, [0] * 3, [0, 1, 3])
    """

    __module__ = "skcig.extend"

    left: NDArray[Any]
    right: NDArray[Any]
    column: NDArray[Any]
    threshold: NDArray[Any]
    missing_left: NDArray[Any]
    values: NDArray[Any]
    output: int = 0
    subsets: dict[int, Any] = field(default_factory=dict)


class Forest(NamedTuple):
    """Trees whose leaves add up to the scores, in a form that Numba accepts."""

    #: Their ``column`` is a position in ``columns``.
    nodes: NDArray[Any]  # of NODE
    #: Each tree's first node, and its number of nodes.
    roots: Indices  # (n_trees,)
    sizes: Indices  # (n_trees,)
    subsets: NDArray[np.uint8]
    values: Array  # (n_leaves, width)
    #: The first of the ``width`` scores to which each leaf adds.
    outputs: Indices  # (n_leaves,)
    #: The same for each tree, whose leaves all agree on it.
    tree_outputs: Indices  # (n_trees,)
    intercept: Array  # (K,)
    #: The model's columns that some split uses, in order.
    columns: Indices
    #: The most splits on the way to any leaf.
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
    return mixed(forest, np.array([[-1.0], [1.0]]), np.zeros(1))


def mixed(forest: Forest, matrix: Array, offset: Array) -> Forest:
    """The forest whose scores are ``scores @ matrix + offset``."""
    old_width, n_scores = forest.values.shape[1], matrix.shape[1]
    blocks = {o: matrix[o : o + old_width] for o in np.unique(forest.tree_outputs)}
    reached = {o: np.flatnonzero(block.any(axis=0)) for o, block in blocks.items()}
    width = max(np.ptp(scores) + 1 if len(scores) else 1 for scores in reached.values())
    first = np.zeros(len(matrix), np.intp)
    values = np.empty((len(forest.values), width))
    for o, block in blocks.items():
        first[o] = reached[o].min(initial=n_scores - width)
        leaves = forest.outputs == o
        values[leaves] = forest.values[leaves] @ block[:, first[o] : first[o] + width]
    return forest._replace(
        values=values,
        outputs=first[forest.outputs],
        tree_outputs=first[forest.tree_outputs],
        intercept=forest.intercept @ matrix + offset,
    )


def side_by_side(
    forests: Sequence[Forest], positions: Sequence[Indices], columns: Indices
) -> Forest:
    """One forest with the scores of all; ``positions`` are theirs in ``columns``."""
    n_scores = sum(len(forest.intercept) for forest in forests)
    width = max(forest.values.shape[1] for forest in forests)
    parts, node, byte, leaf, score = [], 0, 0, 0, 0
    for forest, position in zip(forests, positions):
        nodes, is_split = forest.nodes.copy(), forest.nodes["left"] >= 0
        nodes["left"][is_split] += node
        nodes["right"] += np.where(is_split, node, leaf).astype(np.int32)
        nodes["column"][is_split] = position[nodes["column"][is_split]]
        nodes["subset"][nodes["subset"] >= 0] += byte
        # A narrow leaf is padded, on the left where it would overrun the scores.
        outputs, tree_outputs = (
            np.minimum(first + score, n_scores - width)
            for first in (forest.outputs, forest.tree_outputs)
        )
        shifts = forest.outputs + score - outputs
        own = shifts[:, None] + np.arange(forest.values.shape[1])
        values = np.zeros((len(outputs), width))
        np.put_along_axis(values, own, forest.values, axis=1)
        parts.append(
            forest._replace(
                nodes=nodes,
                roots=forest.roots + node,
                values=values,
                outputs=outputs,
                tree_outputs=tree_outputs,
            )
        )
        node, byte = node + len(nodes), byte + len(forest.subsets)
        leaf, score = leaf + len(values), score + len(forest.intercept)
    joined = {
        name: np.concatenate(
            [getattr(part, name) for part in parts],
            dtype=getattr(forests[0], name).dtype,
        )
        for name in set(Forest._fields) - {"columns", "depth"}
    }
    return Forest(**joined, columns=columns, depth=max(f.depth for f in forests))


def column_uses(forest: Forest) -> Sparse:
    """How many splits each tree has on each of the forest's columns."""
    is_split, n_trees = forest.nodes["left"] >= 0, len(forest.roots)
    cells = np.arange(n_trees).repeat(forest.sizes), forest.nodes["column"]
    return sparse.csr_array(
        (np.ones(is_split.sum()), (cells[0][is_split], cells[1][is_split])),
        shape=(n_trees, len(forest.columns)),
    )


class SharedSplits(NamedTuple):
    """The distinct splits of a forest, by column, threshold and score.

    A booster has few, as its trees draw on the same thresholds. A path crosses all the
    copies of one in the same instant.
    """

    #: Which of them each node is.
    numbers: Indices  # (n_nodes,)
    columns: Indices  # (n_splits,)
    thresholds: Array  # (n_splits,)
    outputs: Indices  # (n_splits,)


_NONE = np.empty(0, np.intp)
UNSHARED = SharedSplits(_NONE, _NONE, np.empty(0), _NONE)


def shared_splits(forest: Forest, most: int) -> SharedSplits:
    """The forest's distinct splits; none if they are too many, or its leaves wide."""
    if forest.values.shape[1] > 1:
        return UNSHARED
    at = np.flatnonzero(forest.nodes["left"] >= 0)
    splits, outputs = forest.nodes[at], forest.tree_outputs.repeat(forest.sizes)[at]
    # As complex numbers, pairs can be hashed.
    pairs = splits["threshold"] + 1j * (
        outputs * len(forest.columns) + splits["column"]
    )
    numbers = np.zeros(len(forest.nodes), np.intp)
    numbers[at], distinct = pd.factorize(pairs, use_na_sentinel=False)
    if len(distinct) > most:
        return UNSHARED
    outputs, columns = np.divmod(distinct.imag.astype(np.intp), len(forest.columns))
    return SharedSplits(numbers, columns, distinct.real.copy(), outputs)


def rounding_noise(forest: Forest) -> float:
    """How close to 0 or 1 a sum of leaves may be when it should be exactly that."""
    some = forest.values[:: len(forest.values) // 999 + 1]
    return 1e-13 * min(float(np.abs(some).sum()), 1.0)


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
        # Splits may share a child, which must count once or the levels would double.
        children = np.sort(np.concatenate([left[splits], right[splits]]))
        level, depth = children[np.diff(children, prepend=-1) > 0], depth + 1
    return depth
