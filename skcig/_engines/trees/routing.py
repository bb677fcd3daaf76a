"""Which way a value goes at a split, and the scores that follow."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._jit import jit
from ..._types import Array
from ..lanes import lowest_bit
from .arrays import Forest

#: The most paths in a block: a set of them is the bits of one integer.
BLOCK = 64
LANES = uint64(BLOCK)

# The kernels allocate nothing, so they can do without Numba's reference counts,
# which are atomic and would otherwise cost more than a split does.
kernel = jit(_nrt=False)
inline = jit(_nrt=False, forceinline=True, no_cpython_wrapper=True)


@inline
def goes_left(node: Any, subsets: NDArray[np.uint8], value: float) -> bool:
    if node.subset < 0:  # without a branch, which would be mispredicted
        return (value <= node.threshold) | (np.isnan(value) & node.missing_left)
    if np.isnan(value):
        return node.missing_left
    if not 0 <= value < node.threshold:
        return False
    code = int(value)
    return (subsets[node.subset + (code >> 3)] >> (code & 7)) & 1 == 1


@inline
def set_going_left(node: Any, subsets: NDArray[np.uint8], values: Array) -> uint64:
    """The values, 64 at most, that go left, as the bits of an integer."""
    lefts, threshold, missing_left = uint64(0), node.threshold, node.missing_left
    if node.subset >= 0:
        for i in range(uint64(len(values))):
            lefts |= uint64(goes_left(node, subsets, values[i])) << i
    else:  # The same rule, in a form that compiles to vector instructions.
        for i in range(uint64(len(values))):
            left = (values[i] <= threshold) | (np.isnan(values[i]) & missing_left)
            lefts |= uint64(left) << i
    return lefts


@inline
def pop(members: uint64) -> tuple[uint64, uint64]:
    """The first member of such a set, and the set of the others."""
    return lowest_bit(members), members & (members - uint64(1))


@kernel
def add_leaves(forest: Forest, points: Array, scores: Array) -> None:
    """Add to each point's scores the leaf that it reaches in every tree."""
    for root in forest.roots:
        for i in range(len(points)):
            node = forest.nodes[root]
            while node.left >= 0:
                left = goes_left(node, forest.subsets, points[i, node.column])
                node = forest.nodes[node.left if left else node.right]
            first = forest.outputs[node.right]
            for k in range(forest.values.shape[1]):
                scores[i, first + k] += forest.values[node.right, k]
