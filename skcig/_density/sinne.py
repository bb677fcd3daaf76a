"""Class means of the SiNNE kernel: the share of random draws that cover a value.

Each value of a draw has a ball that reaches its nearest fellow. On a line, the number
of draws that cover x is the number of intervals begun by x less the number ended.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._chunks import slices
from .._inputs import dense, take_rows
from .._jit import jit
from .._parameters import draw_seed
from .._types import Array, Indices, Mask, Matrix, Sparse, issparse
from .points import Sample, encode

#: Look-up tables beyond this many bytes are dropped, and rebuilt when next needed.
_CACHE_BYTES = 300e6
_BLOCK_CELLS = 2**18
_EPS = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Sinne:
    """``n_estimators`` draws of ``max_samples`` rows."""

    n_estimators: int
    max_samples: int
    random_state: Any

    def fit(self, sample: Sample, discrete: Mask) -> "SinneDensity":
        """Draw from each group of ``sample``, and tabulate what the draws cover."""
        rng = np.random.default_rng(draw_seed(self.random_state))
        order = _canonical_order(sample)
        labels, shape = sample.labels[order], (self.n_estimators, self.max_samples)

        def draw_from(members: Mask) -> Indices:
            return _draw_rows(order[members], sample.weights, shape, rng)

        classes = [draw_from(labels == k) for k in range(sample.n_classes)]
        if sample.n_classes == 2:
            rests = classes[::-1]
        else:
            rests = [draw_from(labels != k) for k in range(sample.n_classes)]
        draws = np.array(classes + rests)
        rows, draws[draws >= 0] = np.unique(draws[draws >= 0], return_inverse=True)
        points = encode(take_rows(sample.table, rows), sample.levels)
        density = SinneDensity(points, draws.astype(np.int32), discrete, sample.counts)
        if density.keeps_all_tables:
            for group in range(len(draws)):
                density.intervals(group)
        return density


@dataclass(frozen=True)
class _Intervals:
    """What one group's draws cover: feature j has ``bounds[j]:bounds[j + 1]``.

    ``edges`` increase, and ``cover`` draws cover the values from one up to the next.
    """

    bounds: Indices
    edges: Array
    cover: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class SinneDensity:
    """The rows that were drawn from each class, and from all but each class."""

    #: Every row that some draw holds.
    points: Matrix  # (m, n_features)
    #: Positions in ``points``, or -1 where a group has too few rows. The groups are the
    #: classes, then their complements.
    draws: NDArray[np.int32]  # (2 * n_classes, n_estimators, max_samples)
    #: The features whose values match only themselves.
    discrete: Mask  # (n_features,)
    #: The weight of each class.
    counts: Array  # (n_classes,)

    @property
    def keeps_all_tables(self) -> bool:
        """Whether the look-up tables of all groups fit in memory together."""
        return self._capacity >= len(self.draws) or len(self.counts) == 2

    def intervals(self, group: int) -> _Intervals:
        """A group's look-up table. With two classes, the rest of one is the other."""
        is_other = len(self.counts) == 2 and group >= 2
        return self._tables(3 - group if is_other else group)

    def means(
        self, features: Indices, values: Array, target: int, versus: int | None
    ) -> tuple[Array, Array]:
        """The share of draws that cover a value, for ``target`` and for its rival."""
        rival = len(self.counts) + target if versus is None else versus
        own, other = (self._share(features, values, group) for group in (target, rival))
        return own, other

    def landmarks(self, j: int) -> Array:
        """The distinct values of feature j that were drawn."""
        return np.unique(dense(self.points[:, [j]]))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Leave the tables behind when sent to another process."""
        return type(self), (self.points, self.draws, self.discrete, self.counts)

    def _share(self, features: Indices, values: Array, group: int) -> Array:
        table = self.intervals(group)
        cover = _look_up(features, values, table.bounds, table.edges, table.cover)
        return cover / self.draws.shape[1]

    @cached_property
    def _capacity(self) -> int:
        # A table has about two edges of 12 bytes for each draw with a non-zero value.
        n_cells = self.points.shape[1] * self.draws.shape[1]
        if issparse(self.points):
            per_row = self.points.nnz / self.points.shape[0]
            n_cells = min(n_cells, self.draws[0].size * per_row)
        return max(2, int(_CACHE_BYTES / (30 * n_cells + 1)))

    @cached_property
    def _tables(self) -> Callable[[int], _Intervals]:
        build = partial(_tabulate, self.points, self.draws, self.discrete)
        return lru_cache(self._capacity)(build)


@np.errstate(over="ignore", invalid="ignore")  # any order is valid for drawing
def _canonical_order(sample: Sample) -> Indices:
    """Order the rows by a fixed projection, whatever their order and units were.

    Equal rows end up side by side, so that a weight of 2 draws as a repeated row does.
    """
    n_rows, n_features = sample.table.shape
    slopes, gaps = np.random.default_rng(0).uniform(1, 2, (2, n_features))
    is_sparse = issparse(sample.table)
    key = np.zeros(n_rows)
    for j, column in enumerate(sample.columns()):
        low, high = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
        slopes[j] = slopes[j] / (high - low) if high > low else 0
        gaps[j] += 2 + (low * slopes[j] if high > low else 0)  # past the largest value
        if not is_sparse:
            key += np.where(np.isnan(column.values), gaps[j], column.values * slopes[j])
    if is_sparse:
        terms: Sparse = sample.table.astype(np.float64)
        j = terms.indices
        terms.data = np.where(np.isnan(terms.data), gaps[j], terms.data * slopes[j])
        key = terms @ np.ones(n_features)
    return np.lexsort([sample.labels, key])


def _draw_rows(
    rows: Indices, weights: Array, shape: tuple[int, int], rng: np.random.Generator
) -> Indices:
    """Draw without replacement, from as many slots as the weights count rows."""
    draws = np.full(shape, -1)
    if len(rows):
        ends = np.cumsum(weights[rows])
        n_slots = int(np.clip(round(ends[-1]), len(rows), 2**52))
        size = min(shape[1], n_slots)
        slots = np.array([rng.choice(n_slots, size, replace=False) for _ in draws])
        places = (slots + rng.random(slots.shape)) * (ends[-1] / n_slots)
        draws[:, :size] = rows[np.searchsorted(ends[:-1], places, side="right")]
    return draws


def _tabulate(
    points: Matrix, draws: NDArray[np.int32], discrete: Mask, group: int
) -> _Intervals:
    rows = draws[group][:, draws[group, 0] >= 0]
    if rows.size == 0:
        bounds = np.zeros(len(discrete) + 1, dtype=np.intp)
        return _Intervals(bounds, np.empty(0), np.empty(0, dtype=np.int32))
    parts = []
    for features in slices(len(discrete), _BLOCK_CELLS // rows.size):
        block = dense(points[rows.ravel(), features])
        centres = np.array(block.T, order="C").reshape(-1, *rows.shape)
        centres.sort()
        begins, ends = _merge_balls(centres, discrete[features])
        begins.sort()
        ends.sort()
        parts.append(_sweep(begins, ends))
    sizes, edges, cover = map(np.concatenate, zip(*parts))
    return _Intervals(np.append(0, np.cumsum(sizes)), edges, cover)


@jit()
def _merge_balls(centres: Array, discrete: Mask) -> tuple[Array, Array]:
    """Each draw's balls as disjoint intervals [begin, end), padded with NaN.

    ``centres`` has a sorted draw for each feature and estimator. A draw with a missing
    value begins an interval at infinity, which stands for missing, and never ends it.
    """
    n_features, n_draws, size = centres.shape
    begins = np.full((n_features, n_draws * size), np.nan)
    ends = begins.copy()
    for j in range(n_features):
        for t in range(n_draws):
            draw, last = centres[j, t], -1
            for i in range(size):
                if np.isnan(draw[i]):
                    begins[j, t * size + i] = np.inf
                    break
                radius = 0.0 if discrete[j] else _radius(draw, i)
                begin, end = draw[i] - radius, np.nextafter(draw[i] + radius, np.inf)
                if last >= 0 and begin < ends[j, last]:
                    ends[j, last] = max(ends[j, last], end)
                else:
                    last = t * size + i
                    begins[j, last], ends[j, last] = begin, end
    return begins, ends


@jit()
def _radius(draw: Array, i: int) -> float:
    """The distance to the nearest fellow that is not missing; 0 if there is none."""
    radius = draw[i] - draw[i - 1] if i > 0 else np.inf
    if i + 1 < len(draw) and draw[i + 1] - draw[i] < radius:
        radius = draw[i + 1] - draw[i]
    if radius == 0 or radius == np.inf:
        return 0.0
    # Evenly spaced values lie right on the rim: keep them inside in any units.
    return radius * (1 + 1e-12) + 8 * _EPS * abs(draw[i])


@jit()
def _sweep(begins: Array, ends: Array) -> tuple[Indices, Array, NDArray[np.int32]]:
    """Merge sorted begins and ends: each feature's count of edges; edges; cover."""
    n_features, width = begins.shape
    sizes = np.zeros(n_features, dtype=np.intp)
    edges, cover = np.empty(2 * begins.size), np.empty(2 * begins.size, dtype=np.int32)
    n = 0
    for j in range(n_features):
        begun = ended = 0
        while True:
            edge = np.fmin(
                begins[j, begun] if begun < width else np.nan,
                ends[j, ended] if ended < width else np.nan,
            )
            if np.isnan(edge):
                break
            while begun < width and begins[j, begun] == edge:
                begun += 1
            while ended < width and ends[j, ended] == edge:
                ended += 1
            edges[n], cover[n] = edge, begun - ended
            sizes[j] += 1
            n += 1
    return sizes, edges[:n].copy(), cover[:n].copy()


@jit()
def _look_up(
    features: Indices,
    values: Array,
    bounds: Indices,
    edges: Array,
    cover: NDArray[np.int32],
) -> Array:
    """The cover from the last edge that is not above each value."""
    counts = np.zeros(len(values))
    for i in range(len(values)):
        value = np.inf if np.isnan(values[i]) else values[i]
        place, stop = bounds[features[i]], bounds[features[i] + 1]
        if place < stop and edges[place] <= value:
            size = stop - place
            while size > 1:
                half = size // 2
                place += half * (edges[np.uint64(place + half)] <= value)
                size -= half
            counts[i] = cover[place]
    return counts
