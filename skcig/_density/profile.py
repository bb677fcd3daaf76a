"""All that DFAX knows: how each feature is distributed within each class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._chunks import rows_per_chunk
from .._inputs import columns_of, dense, dtypes_of, take_columns, take_rows
from .._inputs.classes import class_positions, merge_classes
from .._inputs.dtypes import as_times
from .._types import Array, Indices, Mask, Matrix, Table, issparse
from .gaussian import Gaussian, GaussianDensity
from .points import (
    Levels,
    Sample,
    decode,
    encode,
    is_digest,
    learn_levels,
    measurable,
)
from .sinne import Sinne, SinneDensity

_GRID_SIZE = 128
_LONG = 2**53  # from here on, floats skip some integers
# The temporaries for this many cells stay in the processor's cache.
_BLOCK_CELLS = 2**14
# A regressor's two classes, as the sign of a prediction's deviation from the mean.
_SIDES = np.array([-1, 1])


@dataclass(frozen=True, eq=False)
class Profile:
    """A density, with the meaning of its classes and of its numbers."""

    #: The labels, some of which may have no rows.
    classes: NDArray[Any]  # (n_classes,)
    #: The features whose values match only themselves.
    discrete: Mask  # (n_features,)
    #: The values behind the codes of each column of text, or of long ids.
    levels: Levels
    density: GaussianDensity | SinneDensity
    #: What is taken off each continuous column of integers too long for floats.
    origins: dict[int, int] = field(default_factory=dict)
    #: The columns that hold dates as objects or periods.
    dates: list[int] = field(default_factory=list)

    @classmethod
    def empty(cls, classes: NDArray[Any], discrete: Mask, table: Table) -> "Profile":
        """The profile of no rows, for tables like ``table``. Times are continuous."""
        kinds = np.array([dtype.kind for dtype in dtypes_of(table)])
        # As floats, long integers would lose digits and match each other.
        levels, origins = {}, {}
        for j in [] if issparse(table) else np.flatnonzero(np.isin(kinds, ["i", "u"])):
            column = np.asarray(take_columns(table, int(j)))
            low, high = int(column.min()), int(column.max())
            if max(-low, high) >= _LONG and discrete[j]:
                levels[int(j)] = np.empty(0, dtype=object)
            elif max(-low, high) >= _LONG > high - low:
                origins[int(j)] = low
        density = GaussianDensity.empty(len(discrete), len(classes))
        objects = np.flatnonzero(kinds == "O").tolist()
        held = zip(objects, columns_of(take_columns(table, objects)) if objects else ())
        dates = [j for j, cells in held if as_times(cells).dtype.kind == "M"]
        kinds[dates] = "M"
        discrete = discrete & ~np.isin(kinds, ["m", "M"])
        return cls(classes, discrete, levels, density, origins, dates)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Profile":
        """Invert :meth:`to_state`."""
        kind = GaussianDensity if state["kernel"] == "gaussian" else SinneDensity
        density = kind(**state["density"])
        shared = state["classes"], state["discrete"], state["levels"]
        return cls(*shared, density, state.get("origins", {}), state.get("dates", []))

    def to_state(self) -> dict[str, Any]:
        """Plain data. Its keys, and so the density's field names, are in pickles."""
        density = self.density
        return {
            "kernel": "gaussian" if isinstance(density, GaussianDensity) else "sinne",
            "classes": self.classes,
            "discrete": self.discrete,
            "levels": self.levels,
            "origins": self.origins,
            "dates": self.dates,
            "density": {f.name: getattr(density, f.name) for f in fields(density)},
        }

    @property
    def bandwidths(self) -> Array:
        if isinstance(self.density, GaussianDensity):
            return self.density.bandwidths.copy()
        return np.full(len(self.discrete), np.nan)

    def add(
        self,
        kernel: Gaussian | Sinne,
        table: Table,
        labels: NDArray[Any],
        weights: Array,
    ) -> "Profile":
        """The profile with these rows too. Only Gaussian sums can be added to."""
        classes, sample = self._sample(table, labels, weights)
        density: GaussianDensity | SinneDensity
        if isinstance(kernel, Sinne):
            density = kernel.fit(sample, self.discrete)
        else:
            assert isinstance(self.density, GaussianDensity)
            known = class_positions(classes, self.classes, "y")
            earlier = self.density.with_classes(known, len(classes))
            density = kernel.fit(sample, self.discrete, earlier)
        return replace(self, classes=classes, levels=sample.levels, density=density)

    def of_regressor(
        self, kernel: Gaussian | Sinne, table: Table, deviations: Array, weights: Array
    ) -> "Profile":
        """Fill an empty profile with the rows predicted below and above the mean."""
        sides, emphasis = _split_at_mean(deviations, weights)
        profile = Profile.empty(_SIDES.copy(), self.discrete, table)
        if isinstance(kernel, Gaussian):
            # A bandwidth describes the feature, whatever is predicted from it.
            _, sample = profile._sample(table, sides, weights)
            kernel = kernel.settled(sample, self.discrete)
        return profile.add(kernel, table, sides, emphasis)

    def _sample(
        self, table: Table, labels: NDArray[Any], weights: Array
    ) -> tuple[NDArray[Any], Sample]:
        """The classes with these labels among them, and the rows that have weight."""
        if not weights.all():
            kept = np.flatnonzero(weights)
            table, labels, weights = take_rows(table, kept), labels[kept], weights[kept]
        classes = merge_classes(self.classes, labels)
        table = measurable(table, self.origins, self.dates)
        levels = learn_levels(table, self.levels)
        positions = class_positions(classes, labels, "y")
        return classes, Sample(table, levels, positions, weights, len(classes))

    def chunk_size(self, table: Table) -> int:
        """How many rows to give :meth:`scores` or :meth:`favoured` at a time."""
        # Within a chunk the rows go class by class, so no table is rebuilt twice.
        if not self.density.keeps_all_tables:
            return table.shape[0]
        # Small chunks stay in the cache, but looking levels up has a cost per chunk.
        width = table.shape[1] * (1 if self.levels else 8)
        return rows_per_chunk(max(width, len(self.classes)))

    def scores(
        self, table: Table, targets: Indices, rivals: Indices | None, *, relative: bool
    ) -> Array:
        """Contrast each row's target with its rival, or with all other classes."""
        counts, scores = self.density.counts, np.zeros(table.shape)
        if np.count_nonzero(counts) < 2:
            return scores
        points, floor = self._points(table), 2 / counts.sum()

        def score(row: int, features: Indices, values: Array) -> Array:
            rival = None if rivals is None else rivals[row]
            own, other = self.density.means(features, values, targets[row], rival)
            return (own - other) / (own + other + floor) if relative else own - other

        pairs = targets if rivals is None else targets * len(counts) + rivals
        for pair in np.unique(pairs):
            rows = np.flatnonzero(pairs == pair)
            for block, cells in _map_cells(partial(score, rows[0]), points, rows):
                scores[block] = cells
        return scores

    def favoured(self, table: Table) -> Indices:
        """Each row's likeliest class, were its features independent (naive Bayes)."""
        counts, points = self.density.counts, self._points(table)
        floor = 1 / counts.sum()

        def log_density(k: int, features: Indices, values: Array) -> Array:
            return np.log(self.density.means(features, values, k, k)[0] + floor)

        rows = np.arange(points.shape[0])
        evidence = np.full((len(rows), len(counts)), -np.inf)
        for k in np.flatnonzero(counts).tolist():
            for block, cells in _map_cells(partial(log_density, k), points, rows):
                evidence[block, k] = np.log(counts[k]) + cells.sum(axis=1)
        return evidence.argmax(axis=1)

    def densities(self, j: int, target: int, sample: Any) -> pd.DataFrame:
        """The two means across feature j: on a grid, or at levels of dtype object."""
        values = self.density.landmarks(j)
        numbers = values[~np.isnan(values)]
        is_grid = len(numbers) > 1 and not self.discrete[j] and self.bandwidths[j] != 0
        if is_grid:
            # The quantiles keep the bulk of the data in detail beside far outliers.
            shares = np.linspace(0, 1, _GRID_SIZE)
            even = numbers[0] + shares * (numbers[-1] - numbers[0])
            values = np.union1d(even, np.quantile(numbers, shares))
            rows = dense(self._points(sample)[:, [j]])
            bulk = np.quantile(np.nan_to_num(rows, nan=numbers[0]), shares[::2])
            values = np.union1d(
                values, bulk[(numbers[0] < bulk) & (bulk < numbers[-1])]
            )
        own, other = self.density.means(np.full(len(values), j), values, target, None)
        values = values + self.origins.get(j, 0)
        dtype = np.dtype("M8[s]") if j in self.dates else dtypes_of(sample)[j]
        shown = pd.Series(decode(values, self.levels.get(j), dtype))
        shown = shown if is_grid else shown.astype(object)
        curves = pd.DataFrame({"value": shown, "target": own, "others": other})
        return curves[~shown.map(is_digest).astype(bool)].reset_index(drop=True)

    def _points(self, table: Table) -> Matrix:
        return encode(measurable(table, self.origins, self.dates), self.levels)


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


def mean_prediction(predictions: Array, frequencies: Array) -> float:
    """The weighted mean, which rounding cannot move off a constant prediction."""
    seen = predictions[frequencies > 0]
    mean = np.average(predictions, weights=frequencies)
    return float(np.clip(mean, seen.min(), seen.max()))


def _split_at_mean(deviations: Array, frequencies: Array) -> tuple[Indices, Array]:
    """A regressor's rows as two classes, predicted high and low; and their weights.

    The deviations from the mean prediction f̄ cancel, Σ (fᵢ − f̄)₊ = Σ (f̄ − fᵢ)₊, so
    Σ (fᵢ − f̄) K(x, Xᵢ) / Σ (fᵢ − f̄)₊ is a mean of K over the rows above f̄ less one over
    those below: the paper's score, for two classes in which a row weighs |fᵢ − f̄|.

    The weights of a side add up to its frequencies, so they still count rows, and
    predictions of 0 and 1 leave the frequencies as they were.
    """
    is_high = deviations >= 0
    weights = frequencies.copy()
    for side in (is_high, ~is_high):
        if (emphasis := frequencies[side] * np.abs(deviations[side])).any():
            weights[side] = emphasis / emphasis.sum() * frequencies[side].sum()
    return _SIDES[is_high.astype(np.intp)], weights
