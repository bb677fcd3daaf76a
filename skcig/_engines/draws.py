"""Random numbers that are a function of what they are drawn for.

A generator's stream would tie a row's result to the rows that came before it.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._types import Array, Indices

Keys = NDArray[np.uint64]


def derive(keys: Keys, counters: ArrayLike) -> Keys:
    """Output number ``counters`` of the SplitMix64 streams seeded with ``keys``."""
    z = (np.atleast_1d(counters).astype(np.uint64) + 1) * 0x9E3779B97F4A7C15 + keys
    z ^= z >> 30
    z *= 0xBF58476D1CE4E5B9
    z ^= z >> 27
    z *= 0x94D049BB133111EB
    z ^= z >> 31
    return z


def uniform(keys: Keys) -> Array:
    """One number in [0, 1) for each key."""
    return (keys >> 11) * 2.0**-53


def permutations(keys: Keys, length: int) -> Indices:
    """One permutation of ``range(length)`` for each key."""
    return np.argsort(derive(keys[:, None], np.arange(length)), axis=1)
