"""Attributions from an engine that integrates each path in the model's own columns."""

from collections.abc import Callable

import numpy as np

from .._chunks import slices
from .._inputs import dense
from .base import Paths
from .quadrature import Array


def attribute_by_pairs(
    paths: Paths, mean_gradients: Callable[[Array, Array, Array], Array], n_pairs: int
) -> Array:
    """Weigh and fold the attributions of all paths, about ``n_pairs`` at a time.

    ``mean_gradients`` maps the starts, ends and contrasts of some paths to their mean
    gradients.
    """
    n, m = paths.rows.shape[0], len(paths.weights)
    values = np.zeros((n, paths.space.n_features))
    for some in slices(m, n_pairs):
        baselines, weights = dense(paths.baselines[some]), paths.weights[some]
        for i in slices(n, n_pairs // len(weights)):
            rows = dense(paths.rows[i])
            starts = np.tile(baselines, (len(rows), 1))
            ends = rows.repeat(len(weights), axis=0)
            contrast = paths.contrast[i].repeat(len(weights), axis=0)
            shares = (ends - starts) * mean_gradients(starts, ends, contrast)
            mean = weights @ shares.reshape(len(rows), len(weights), -1)
            values[i] += paths.space.fold(mean)
    return values
