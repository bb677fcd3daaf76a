"""Every container and dtype, reduced to four kinds of table.

A table is a pandas frame, a 2-D array, a CSR matrix, or a 1-D object array of
documents. Numbers have NumPy dtypes, and ``pd.NA`` never appears. A table may share
memory with the user's data, so nothing writes to one.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._types import Array, Indices, Table, issparse

_BLOCK = 2**20
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}


def as_table(X: Any) -> Table:
    """Convert ``X`` to a table. An array keeps its number of dimensions."""
    if issparse(X):
        return _clean_sparse(X)
    if isinstance(X, pd.DataFrame):
        return _clean_frame(X)
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        return _clean_frame(pd.DataFrame(X))
    if (arrow := sys.modules.get("pyarrow")) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if nw.dependencies.is_into_dataframe(X):
        other = nw.from_native(X, eager_only=True)
        frame = other.to_pandas()
        for j, (name, dtype) in enumerate(other.schema.items()):
            if dtype.is_integer() and frame.dtypes.iloc[j].kind == "f":  # it has nulls
                frame.isetitem(j, pd.array(other[name].to_list()))
        return _clean_frame(frame)
    if hasattr(X, "collect") or hasattr(X, "npartitions"):
        raise TypeError("X is lazy. Call its collect or compute method first.")
    first = X[0] if isinstance(X, list) and X else None
    has_names = isinstance(first, Mapping | pd.Series) or hasattr(first, "_fields")
    if isinstance(X, Mapping) or has_names:
        return _clean_frame(pd.DataFrame(X))
    if is_tensor(X):  # on any device, and perhaps of a dtype that NumPy lacks
        X = (X.float() if str(X.dtype).endswith("bfloat16") else X).detach().cpu()
        X = X.numpy()
    return _clean_array(X)


def is_tensor(X: Any) -> bool:
    """Whether ``X`` is a torch tensor. It never imports torch."""
    return hasattr(X, "detach")


def is_numeric(dtype: Any) -> bool:
    """Whether a table's column of this dtype holds numbers (booleans included)."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def check_digits(array: NDArray[Any], name: str) -> None:
    """A network's inputs pass through doubles, which hold integers up to 2**53."""
    is_long = array.dtype.kind in "iu" and array.itemsize == 8 and array.size
    if is_long and max(int(array.max()), -int(array.min())) > 2**53:
        raise ValueError(
            f"{name} holds integers above 2**53, which would lose digits. Number the "
            "ids from 0, or hash them before the model."
        )


def is_documents(table: Table) -> bool:
    """Whether ``table`` is a sequence of texts."""
    return table.ndim == 1 and all(isinstance(item, str | bytes) for item in table)


def dense(table: Table) -> Any:
    """A sparse matrix as an array; anything else as it is. For bounded chunks."""
    return table.toarray() if issparse(table) else table


def own_copy(X: Any) -> Any:
    """A copy for a model to have, since some write to their input."""
    if isinstance(X, list) and X and isinstance(X[0], dict):
        return [record.copy() for record in X]
    return X.copy() if hasattr(X, "copy") else X


def take_rows(table: Table, rows: Any) -> Table:
    """Select rows by position."""
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def take_columns(table: Table, columns: Any) -> Table:
    """Select columns by position."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, columns]
    return table[:, columns]


def columns_of(table: Table) -> Iterator[pd.Series]:
    """The columns of a dense table, each with a dtype of its own."""
    if isinstance(table, pd.DataFrame):
        return (column for _, column in table.items())
    return (
        clean_column(pd.Series(values, name=j, dtype=table.dtype))
        for j, values in enumerate(table.T)
    )


def dtypes_of(table: Table) -> list[Any]:
    """The dtype of each column, without the cost of a Series for each."""
    if isinstance(table, pd.DataFrame):
        return list(table.dtypes)
    if table.dtype == object:
        return [column.dtype for column in columns_of(table)]
    return [table.dtype] * table.shape[1]


def numeric_blocks(table: Table, columns: Indices) -> Iterator[tuple[Indices, Array]]:
    """Some columns of a dense table that hold numbers, in bounded blocks of floats."""
    size = max(_BLOCK // max(table.shape[0], 1), 1)
    for start in range(0, len(columns), size):
        some = columns[start : start + size]
        # For a few rows of a frame, `take` has half the overhead of `iloc`.
        block = table if len(some) == table.shape[1] else table.take(some, axis=1)
        yield some, np.asarray(block, dtype=np.float64)


def missing_columns(table: Table) -> Indices:
    """Positions of the columns that hold a missing value."""
    if issparse(table):
        return np.unique(table.indices[np.isnan(table.data)])
    return np.flatnonzero(np.asarray(pd.isna(table)).any(axis=0))


def infinite_columns(table: Table) -> Indices:
    """Positions of the columns that hold an infinity."""
    if issparse(table):
        return np.unique(table.indices[np.isinf(table.data)])
    if isinstance(table, pd.DataFrame):
        floats = np.flatnonzero([dtype.kind == "f" for dtype in table.dtypes])
        blocks = numeric_blocks(table, floats)
        found = [some[np.isinf(values).any(axis=0)] for some, values in blocks]
        return np.concatenate([floats[:0], *found])
    if table.dtype == object:
        return infinite_columns(pd.concat(columns_of(table), axis=1))
    return np.flatnonzero(np.isinf(table).any(axis=0))


def clean_column(column: pd.Series) -> pd.Series:
    """Give numbers a NumPy dtype, and replace ``pd.NA`` by NaN."""
    dtype = column.dtype
    if _is_clean(dtype):
        return column
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {column.name!r}.")
    if dtype.kind in "biuf":  # nullable, Arrow or sparse numbers
        if column.hasnans:
            is_long = dtype.kind in "iu" and _are_too_long(column.dropna().tolist())
            kept = object if is_long else np.float64
            return _like(column, column.to_numpy(kept, na_value=np.nan))
        return _like(column, np.asarray(column.to_numpy()))
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return _like(column, column.to_numpy(object, na_value=np.nan)).astype(
            "category"
        )
    values = column.to_numpy(object)
    missing = pd.isna(values)
    kind = pd.api.types.infer_dtype(values[~missing])
    if kind not in _NUMBERS and dtype == object and _are_plain(values[missing]):
        return column
    values = values.copy()
    if kind in _NUMBERS:
        if kind in ("integer", "boolean") and not missing.any():
            return _like(column, np.array(values.tolist()))
        values[missing] = np.nan
        is_exact = kind in ("integer", "decimal")
        is_long = is_exact and _are_too_long(values[~missing].tolist())
        return _like(column, values if is_long else values.astype(np.float64))
    if kind == "datetime" and dtype != object:
        return pd.to_datetime(_like(column, values))
    # None stays: scikit-learn's encoders and imputers tell it from NaN.
    values[missing] = [None if value is None else np.nan for value in values[missing]]
    return _like(column, values)


def _are_too_long(integers: list[int]) -> bool:
    """Whether floats would lose digits of these, and so merge some ids."""
    return max(map(abs, integers), default=0) > 2**53


def _are_plain(missing: NDArray[np.object_]) -> bool:
    return not {pd.api.typing.NAType, pd.api.typing.NaTType} & set(map(type, missing))


def _is_clean(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biufmM"
    return getattr(dtype, "na_value", None) is not pd.NA and not isinstance(
        dtype, pd.SparseDtype
    )


def _like(column: pd.Series, values: NDArray[Any]) -> pd.Series:
    return pd.Series(values, index=column.index, name=column.name, dtype=values.dtype)


def _clean_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique().tolist()
        raise ValueError(f"X has several columns named {repeated}. Rename them.")
    if all(map(_is_clean, set(frame.dtypes))):
        return frame
    cleaned = frame
    for j, column in enumerate(columns_of(frame)):
        if (clean := clean_column(column)) is not column:
            cleaned = frame.copy(deep=False) if cleaned is frame else cleaned
            cleaned.isetitem(j, clean)
    return cleaned


def _clean_array(X: Any) -> NDArray[Any]:
    # NumPy would turn the numbers of a mixed list, too, into fixed-width strings.
    has_dtype = hasattr(X, "__array__")
    try:
        array = np.asarray(X) if has_dtype else np.array(X, dtype=object)
    except ValueError as error:
        raise ValueError(
            "The items of X differ in shape, so they are not rows. If they are the "
            "inputs of a network, pass them as a tuple."
        ) from error
    if array.ndim == 0 and not np.isscalar(X) and not has_dtype and X is not None:
        raise TypeError(
            f"X is a {type(X).__name__}, whose rows cannot be read. Pass the "
            "frame, array or sparse matrix that it was made from."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if is_numeric(array.dtype):
        return array
    array = array.astype(object)
    missing = pd.isna(array)
    if pd.api.types.infer_dtype(array[~missing]) in {*_NUMBERS, "empty"}:
        return np.where(missing, np.nan, array).astype(np.float64)
    return array


def _clean_sparse(matrix: Any) -> Any:
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    matrix = matrix.tocsr()
    if matrix.dtype.kind != "f":
        matrix = matrix.astype(np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
