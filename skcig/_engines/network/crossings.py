"""When the units of a ReLU network's first layer switch along a path."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._jit import jit
from ..quadrature import Array

#: Reordering sums lets them use vector lanes. NaN and infinity keep their meaning.
FAST = {"reassoc", "contract", "nsz"}


class Crossings(NamedTuple):
    """Room for the crossings of one path.

    The indices are unsigned, which spares compiled code the test for negative ones.
    """

    times: Array  # for each unit: when it changes sign, or 1 if it never does
    order: NDArray[np.uint32]  # the units that change sign, earliest first
    found: NDArray[np.uint32]
    buckets: NDArray[np.uint32]

    @classmethod
    def empty(cls, width: int) -> "Crossings":
        return cls(np.empty(width), *np.empty((3, width + 2), np.uint32))


@jit(fastmath=FAST)
def sort_crossings(start: Array, end: Array, crossings: Crossings) -> int:
    """Fill in the times and their order, and return the number of crossings."""
    times, order, found, buckets = crossings
    width, n = len(start), 0
    for unit in range(width):
        t = start[unit] / (start[unit] - end[unit])
        crosses = (start[unit] > 0) != (end[unit] > 0)
        times[unit] = t if crosses and t < 1 else 1.0
        order[unit] = crosses
    for unit in range(width):
        found[np.uintp(n)] = unit
        n += order[unit]

    # A bucket sort has no branches to mispredict, and leaves few units out of place.
    for bucket in range(width + 2):
        buckets[bucket] = 0
    for i in range(n):
        buckets[np.uint32(times[found[i]] * width + 1)] += 1
    total = 0
    for bucket in range(width + 2):
        total += buckets[bucket]
        buckets[bucket] = total
    for i in range(n):
        slot = np.uint32(times[found[i]] * width + 1)
        buckets[slot] -= 1
        order[buckets[slot]] = found[i]
    for i in range(1, n):
        mover, j = order[i], i
        while j > 0 and times[order[j - 1]] > times[mover]:
            order[j] = order[j - 1]
            j -= 1
        order[j] = mover
    return n
