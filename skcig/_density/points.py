"""Tables as the floats that the kernels compare.

A number stands for itself, a time for its seconds, and any other value for its
position in a list of levels. A missing value is NaN. A long list, as of ids, is stored
as digests, by which a value is recognised without being kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._inputs import columns_of, is_numeric
from .._inputs.dtypes import as_times
from .._types import Array, Indices, Matrix, Table, issparse

#: For each column that floats cannot stand for, the values seen in training.
Levels: TypeAlias = dict[int, NDArray[np.object_]]

# Stored digests depend on this prefix, and on `_digest`.
_DIGEST = b"skcig:"


def learn_levels(table: Table, known: Levels) -> Levels:
    """The levels of ``table``, after the ``known`` ones, whose codes stay valid."""
    if _is_plain(table, known):
        return {}
    levels = dict(known)
    for j, column in enumerate(columns_of(table)):
        if j in levels or not (is_numeric(column.dtype) or column.dtype.kind in "mM"):
            old = levels.get(j, np.empty(0, dtype=object))
            seen = _distinct(column)
            # Sorted, so that the codes depend on neither the row order nor the dtype.
            new = sorted(seen[_codes(old, seen) < 0], key=str)
            levels[j] = np.append(old, np.fromiter(new, dtype=object))
    return levels


def concealed(levels: NDArray[np.object_], shown: pd.Series) -> NDArray[np.object_]:
    """The same levels, with digests for all but the values of ``shown``."""
    is_kept = pd.Index(levels, dtype=object).isin(_distinct(shown))
    kept = zip(levels, is_kept)
    return np.fromiter(
        (v if k or is_digest(v) else _digest(v) for v, k in kept), object
    )


def is_digest(level: Any) -> bool:
    """Whether a level stands in for a value that was not stored."""
    return isinstance(level, bytes) and level.startswith(_DIGEST)


def _digest(value: Any) -> bytes:
    """Equal values share one, such as 3 and 3.0; the text "3" has another."""
    if isinstance(value, Real | np.bool_):
        number: Any = value
        text = str(int(number) if float(number).is_integer() else float(number))
    else:
        text = f"{'text' if isinstance(value, str) else 'other'} {value}"
    return (
        _DIGEST + blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    )


def _codes(levels: NDArray[np.object_], values: pd.Index) -> Indices:
    """Each value's position among the levels, or that of its digest, or else -1."""
    known = pd.Index(levels, dtype=object)
    codes = known.get_indexer(values)
    unknown = np.flatnonzero((codes < 0) & ~values.isna())
    if len(unknown) and any(map(is_digest, levels)):
        which, distinct = pd.factorize(values[unknown])
        digests = pd.Index(list(map(_digest, distinct)), dtype=object)
        codes[unknown] = known.get_indexer(digests)[which]
    return codes


def decode(values: Array, levels: NDArray[np.object_] | None, dtype: Any) -> Any:
    """What the points of one column, of this dtype and these levels, stand for."""
    if levels is not None:
        return np.append(levels, np.nan)[np.nan_to_num(values, nan=-1).astype(np.intp)]
    if dtype.kind == "M":
        times = pd.to_datetime(values, unit="s", utc=True)
        return times.tz_convert(getattr(dtype, "tz", None))
    if dtype.kind == "m":
        return pd.to_timedelta(values, unit="s")
    return values.astype(bool) if dtype.kind == "b" and {*values} <= {0, 1} else values


def measurable(table: Table, origins: dict[int, int], dates: list[int]) -> Table:
    """With long integers as distances from an origin, and all dates as datetime64."""
    if not (origins or dates):
        return table
    frame = pd.DataFrame(table).copy(deep=False)
    for j, origin in origins.items():
        frame.isetitem(j, (frame.iloc[:, j].astype(object) - origin).astype(float))
    for j in dates:
        frame.isetitem(j, pd.to_datetime(as_times(frame.iloc[:, j])))
    return frame


def encode(table: Table, levels: Levels) -> Matrix:
    """The points of a table. A level that training never saw gets the code -1."""
    if issparse(table):
        return table.astype(np.float64, copy=False)
    if _is_plain(table, levels):
        return np.asarray(table, dtype=np.float64)
    return np.column_stack(list(_encode_columns(table, levels)))


def _encode_columns(table: Table, levels: Levels) -> Iterator[Array]:
    for j, column in enumerate(columns_of(table)):
        if j in levels:
            values = pd.Index(column.astype(object), dtype=object)
            yield np.where(values.isna(), np.nan, _codes(levels[j], values))
        elif column.dtype.kind in "mM":
            if column.dtype.kind == "M":
                column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
            yield column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        else:
            yield column.to_numpy(np.float64)


def _distinct(column: pd.Series) -> pd.Index:
    try:
        return pd.Index(column.dropna().unique().astype(object), dtype=object)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} cannot be compared ({error}): the argument must "
            "be made of strings, numbers or other single values."
        ) from error


def _is_plain(table: Table, levels: Levels) -> bool:
    """Whether every value is a number that stands for itself."""
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype]
    return not levels and all(map(is_numeric, dtypes))


@dataclass(frozen=True)
class Column:
    """The values of one feature, each with its class and a positive weight."""

    values: Array
    labels: Indices
    weights: Array

    def __add__(self, other: "Column") -> "Column":
        return Column(
            np.concatenate([self.values, other.values]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.weights, other.weights]),
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Training rows, each with the position of its class and a positive weight."""

    table: Table
    levels: Levels
    labels: Indices
    weights: Array
    n_classes: int

    @cached_property
    def counts(self) -> Array:
        """The weight of each class."""
        return np.bincount(self.labels, self.weights, self.n_classes).astype(float)

    def columns(self) -> Iterator[Column]:
        """One feature at a time, so that the table is never copied whole."""
        if issparse(self.table):
            return self._sparse_columns()
        if isinstance(self.table, np.ndarray) and _is_plain(self.table, self.levels):
            values = iter(self.table.T)
        else:
            values = _encode_columns(self.table, self.levels)
        # A copy is contiguous and writable, so each kernel is compiled only once.
        return (Column(np.array(v, float), self.labels, self.weights) for v in values)

    def _sparse_columns(self) -> Iterator[Column]:
        """The stored values, and for each class one zero that weighs as the rest."""
        csc = sparse.csc_array(self.table)
        sizes = np.bincount(self.labels, minlength=self.n_classes)
        for start, stop in zip(csc.indptr, csc.indptr[1:]):
            rows = csc.indices[start:stop]
            labels, weights = self.labels[rows], self.weights[rows]
            rest = self.counts - np.bincount(labels, weights, self.n_classes)
            has_zeros = np.bincount(labels, minlength=self.n_classes) < sizes
            classes = np.flatnonzero(has_zeros & (rest > 0))
            zeros = Column(np.zeros(len(classes)), classes, rest[classes])
            yield Column(csc.data[start:stop], labels, weights) + zeros
