"""When the units of a ReLU network's first layer switch along a path."""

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
    found_times: Array
    ties: NDArray[np.uint32]

    @classmethod
    def empty(cls, width: int) -> "Crossings":
        order, found, ties = np.empty((3, width), np.uint32)
        return cls(np.empty(width), order, found, np.empty(width + WIDTH), ties)


@hot_loop
def sort_crossings(start: Array, end: Array, crossings: Crossings) -> int:
    """Fill in the times and their order, and return the number of crossings."""
    times, order, found, found_times, ties = crossings
    for unit in range(len(start)):
        t = start[unit] / (start[unit] - end[unit])
        crosses = (start[unit] > 0) != (end[unit] > 0)
        times[unit] = t if crosses & (t < 1) else 1.0
        order[unit], ties[unit] = crosses, 0
    n = 0
    for unit in range(len(start)):
        found[np.uintp(n)] = unit
        n += order[unit]
    for i in range(n):
        found_times[i] = times[found[i]]
    for i in range(WIDTH):
        found_times[np.uintp(n + i)] = np.inf

    # Ranking by counting beats a sort here, since it has no branch to mispredict.
    for i in range(n):
        rank = 0
        for lane in range(0, n, WIDTH):
            rank += count_bits(found_times[i] > load(found_times, (lane,)))
        order[np.uintp(rank + ties[np.uintp(rank)])] = found[i]
        ties[np.uintp(rank)] += 1
    return n
