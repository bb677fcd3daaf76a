"""Kernel weights on the distance from neutral (eq. 19), and their bandwidth."""

import numpy as np

from .._types import Array

# Past this many bandwidths the kernel is below rounding. Giving such rows no weight
# changes no sum, and spares their paths.
REACH = 8.5


def auto_quantile(n: float) -> float:
    """The default bandwidth quantile for n rows, which shrinks at the optimal rate."""
    return 0.55 * max(n, 1.0) ** -0.2


def select_bandwidth(distances: Array, frequencies: Array, quantile: float) -> float:
    """The quantile of the distances, as if each row were repeated by its frequency."""
    distances, weights = distances[frequencies > 0], frequencies[frequencies > 0]
    found = np.quantile(distances, quantile, weights=weights, method="inverted_cdf")
    return float(found)


def gaussian_weights(distances: Array, frequencies: Array, bandwidth: float) -> Array:
    """Normalised kernel weights. A bandwidth of 0 keeps the exactly neutral rows."""
    near = distances <= REACH * bandwidth
    weights = np.where(near, frequencies, 0.0)
    if bandwidth > 0:
        weights[near] *= np.exp(-0.5 * (distances[near] / bandwidth) ** 2)
    return weights / weights.sum()


def effective_size(weights: Array, frequencies: Array) -> float:
    """1 / Σw², where a row of frequency s counts as s rows of weight w / s."""
    return float(1 / (weights @ (weights / frequencies)))
