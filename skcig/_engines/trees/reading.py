"""How a model reads its input: the numbers that its splits are compared with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._inputs import Schema
from ..._types import Array, Indices, Mask, Matrix, issparse
from ..paths import Levels

#: Maps the values of a column, none of them missing, to the model's own codes.
Coder = Callable[[NDArray[Any]], Any]


@dataclass(frozen=True)
class Reading:
    """What a model does to a point before its first split."""

    #: The precision to which it rounds numbers.
    dtype: type
    #: The columns that it treats as categories.
    categorical: Any = ()
    #: The columns whose values it replaces with codes.
    coders: Mapping[int, Coder] = field(default_factory=dict)
    #: Those of them that have a code for a missing value too, and that code.
    blanks: Mapping[int, float] = field(default_factory=dict)
    #: The columns in which a number stands for a missing value, and that number.
    missing: Mapping[int, float] = field(default_factory=dict)
    #: If the model is given a sparse matrix, the value of an entry that is not stored.
    absent: float = 0.0

    def __call__(self, points: Matrix, levels: Levels, columns: Indices) -> Array:
        """A new array of those columns of the points, as the model sees them."""
        values = self._take(points, columns)
        if levels or self.coders:
            for j, column in zip(columns.tolist(), values.T):
                if j in levels or j in self.coders:
                    self._recode(j, column, levels.get(j))
        with np.errstate(over="ignore"):
            values = values.astype(self.dtype, copy=False)
        if self.missing:
            markers = [self.missing.get(j, np.nan) for j in columns.tolist()]
            values[values == np.array(markers, dtype=self.dtype)] = np.nan
        return values.astype(np.float64, copy=False)

    def is_categorical(self, columns: Indices) -> Mask:
        return np.isin(columns, list(self.categorical))

    def at(self, columns: Indices) -> "Reading":
        """The same reading, for a model whose column j is ``columns[j]`` of a point."""
        moved: dict[str, Any] = {
            name: {int(columns[j]): value for j, value in getattr(self, name).items()}
            for name in ("coders", "blanks", "missing")
        }
        return replace(
            self, categorical=columns[list(self.categorical)].tolist(), **moved
        )

    def _take(self, points: Matrix, columns: Indices) -> Array:
        if not issparse(points):
            values = points.take(columns, axis=1)
            # Between two stages, a sparse matrix travels as an array.
            return values if self.absent == 0 else np.where(values, values, self.absent)
        stored = points[:, columns].tocoo()
        values = np.full(stored.shape, self.absent)
        values[stored.row, stored.col] = stored.data
        return values

    def _recode(self, j: int, column: Array, levels: pd.Index | None) -> None:
        present, coder = ~np.isnan(column), self.coders.get(j)
        # Coders work a value at a time, and a column repeats few.
        which, values = pd.factorize(column[present])
        if levels is not None:
            values = levels.to_numpy()[values.astype(np.intp)]
        column[present] = np.asarray(values if coder is None else coder(values))[which]
        column[~present] = self.blanks.get(j, np.nan)


@dataclass(frozen=True, eq=False)
class Readings:
    """The readings of several models, and which of them serves each used column."""

    readings: list[Reading]
    which: Indices

    @classmethod
    def merge(
        cls, models: Sequence[tuple["Reading | Readings", Indices, Indices]]
    ) -> tuple[Indices, list[Indices], "Readings"]:
        """Join models, each a reading, the columns it uses, and its place in a point.

        Returns the columns to read, each model's positions among them, and how to read
        them. Models that read a column alike share it.
        """
        readings: list[Reading] = []
        slots: dict[tuple[int, int], int] = {}
        positions = []
        for own, used, place in models:
            if isinstance(own, Reading):
                own = cls([own], np.zeros(len(used), np.intp))
            placed = [reading.at(place) for reading in own.readings]
            readings += [reading for reading in placed if reading not in readings]
            numbers = np.array([readings.index(reading) for reading in placed])
            keys = zip(numbers[own.which].tolist(), place[used].tolist())
            positions.append(
                np.array([slots.setdefault(key, len(slots)) for key in keys], np.intp)
            )
        which, columns = np.array(list(slots), np.intp).reshape(-1, 2).T.copy()
        return columns, positions, cls(readings, which)

    def __call__(self, points: Matrix, levels: Levels, columns: Indices) -> Array:
        values = np.empty((points.shape[0], len(columns)))
        for k, reading in enumerate(self.readings):
            own = self.which == k
            values[:, own] = reading(points, levels, columns[own])
        return values

    def is_categorical(self, columns: Indices) -> Mask:
        readings = (self.readings[k] for k in self.which)
        return np.array([j in r.categorical for j, r in zip(columns, readings)], bool)


@dataclass(frozen=True, eq=False)
class Positions:
    """Codes values by their position in a list; any other value is missing."""

    codes: Mapping[Any, int]

    @classmethod
    def of(cls, categories: Any) -> "Positions":
        return cls({value: code for code, value in enumerate(categories)})

    def __call__(self, values: NDArray[Any]) -> list[float]:
        return [self.codes.get(value, np.nan) for value in values.tolist()]


def category_levels(X: Any) -> dict[int, pd.Index]:
    """The columns that reach the model with the dtype ``category``; their levels."""
    schema, _ = Schema.learn(X, finite=False)
    dtypes = schema.template.dtypes if schema.is_frame else []
    return {
        j: dtype.categories
        for j, dtype in enumerate(dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    }
