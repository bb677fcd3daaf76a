"""When the units of a ReLU network switch along a path, and in what order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._types import Array
from ..lanes import WIDTH, count_bits, hot_loop, load


class Crossings(NamedTuple):
    """Room for the crossings of one path.

    The indices are unsigned, which spares compiled code the test for negative ones.
    """

    times: Array  # for each unit: when it changes sign, or 1 if it never does
    order: NDArray[np.uint32]  # the units that change sign, earliest first
    found: NDArray[np.uint32]  # the same, unsorted
    keys: Array  # what those are sorted by
    ties: NDArray[np.uint32]

    @classmethod
    def empty(cls, size: int) -> "Crossings":
        order, found, ties = np.empty((3, size), np.uint32)
        return cls(np.empty(size), order, found, np.empty(size + WIDTH), ties)


@hot_loop
def sort_crossings(start: Array, end: Array, crossings: Crossings) -> int:
    """Fill in the first layer's times and their order; return how many units cross."""
    times, order, found, keys, _ = crossings
    for unit in range(len(start)):
        t = start[unit] / (start[unit] - end[unit])
        crosses = (start[unit] > 0) != (end[unit] > 0)
        times[unit] = t if crosses & (t < 1) else 1.0
        order[unit] = crosses
    n = 0
    for unit in range(len(start)):
        found[np.uintp(n)] = unit
        n += order[unit]
    for i in range(n):
        keys[i] = times[found[i]]
    sort_found(crossings, n)
    return n


@hot_loop
def sort_found(crossings: Crossings, n: int) -> None:
    """Copy the first n of ``found`` to ``order``, by their keys, which are not NaN."""
    _, order, found, keys, ties = crossings
    for i in range(n):
        ties[i] = 0
    for i in range(WIDTH):
        keys[np.uintp(n + i)] = np.inf
    # Ranking by counting beats a sort here, since it has no branch to mispredict.
    for i in range(n):
        rank = 0
        for lane in range(0, n, WIDTH):
            rank += count_bits(keys[i] > load(keys, (lane,)))
        order[np.uintp(rank + ties[np.uintp(rank)])] = found[i]
        ties[np.uintp(rank)] += 1
