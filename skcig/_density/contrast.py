"""From the class means of either kernel to the scores of rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from .._types import Array, Indices, Matrix, issparse
from .gaussian import GaussianDensity
from .sinne import SinneDensity

Density: TypeAlias = GaussianDensity | SinneDensity

#: In place of a class: all the classes but the target.
REST = -1
# The temporaries for this many cells stay in the processor's cache.
_BLOCK_CELLS = 2**14


def contrast_scores(
    density: Density, points: Matrix, targets: Indices, rivals: Indices, relative: bool
) -> Array:
    """How much more typical each value is of its row's target than of its rival."""
    floor = 2 / density.counts.sum()

    def score(target: int, rival: int, features: Indices, values: Array) -> Array:
        versus = None if rival == REST else rival
        own, other = density.means(features, values, target, versus)
        return (own - other) / (own + other + floor) if relative else own - other

    scores = np.empty(points.shape)
    pairs = targets * (len(density.counts) + 1) + rivals
    for pair in np.unique(pairs):
        rows = np.flatnonzero(pairs == pair)
        function = partial(score, targets[rows[0]], rivals[rows[0]])
        for block, cells in _map_cells(function, points, rows):
            scores[block] = cells
    return scores


def favoured_classes(density: Density, points: Matrix) -> Indices:
    """Each row's likeliest class, if its features were independent (naive Bayes)."""
    floor = 1 / density.counts.sum()

    def log_density(target: int, features: Indices, values: Array) -> Array:
        return np.log(density.means(features, values, target, target)[0] + floor)

    rows = np.arange(points.shape[0])
    evidence = np.full((len(rows), len(density.counts)), -np.inf)
    for k in np.flatnonzero(density.counts).tolist():
        for block, cells in _map_cells(partial(log_density, k), points, rows):
            evidence[block, k] = np.log(density.counts[k]) + cells.sum(axis=1)
    return evidence.argmax(axis=1)


def _map_cells(
    function: Callable[[Indices, Array], Array], points: Matrix, rows: Indices
) -> Iterator[tuple[Indices, Array]]:
    """Yield blocks of ``rows``, with ``function(features, values)`` of their cells."""
    n_features = points.shape[1]
    if issparse(points):
        zeros = function(np.arange(n_features), np.zeros(n_features))
        cells, stored = np.tile(zeros, (len(rows), 1)), points[rows].tocoo()
        features = stored.col.astype(np.intp)
        cells[stored.row, features] = function(features, stored.data)
        yield rows, cells
        return
    size = min(len(rows), max(1, _BLOCK_CELLS // n_features))
    features = np.tile(np.arange(n_features), size)
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        values = points[block].ravel()
        yield block, function(features[: len(values)], values).reshape(len(block), -1)
