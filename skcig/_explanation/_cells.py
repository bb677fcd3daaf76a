"""Cut and read the containers of an explanation: arrays, frames and CSR matrices.

All of them have a row per explained row and a column per feature.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._inputs import take_columns, take_rows
from .._inputs.axes import flat_names
from .._inputs.labels import is_mask, selected
from .._types import Indices, issparse
from ._export import with_plain_dtype, with_plain_dtypes
from ._mixed import MixedTable

_CELLS_PER_CHUNK = 2**20


def dense(table: Any) -> np.ndarray:
    """Return ``table`` as an array. The caller keeps a sparse one small."""
    return table.toarray() if issparse(table) else np.asarray(table)


def exact(table: Any) -> np.ndarray:
    """The same, without turning a frame's integers into floats, which lose digits."""
    is_mixed = isinstance(table, pd.DataFrame) and any(
        not isinstance(dtype, np.dtype) or dtype != table.dtypes.iloc[0]
        for dtype in set(table.dtypes)
    )
    return table.to_numpy(object) if is_mixed else dense(table)


def column(table: Any, position: int) -> pd.Series:
    """Return one column, with a numeric dtype if it holds only numbers."""
    if isinstance(table, pd.DataFrame):
        return with_plain_dtype(table.iloc[:, position])
    return with_plain_dtype(pd.Series(dense(table[:, [position]])[:, 0]))


def has_values(data: Any, position: int) -> bool:
    """Tell whether a feature has values of its own. A group has "" in every row."""
    if data is None:
        return False
    cells = column(data, position)
    return len(cells) == 0 or not all(isinstance(c, str) and not c for c in cells)


def as_frame(table: Any, index: pd.Index, columns: list[str]) -> pd.DataFrame:
    """Copy numbers into a frame, whose columns are sparse if they are."""
    if not issparse(table):
        return pd.DataFrame(table, index, columns, copy=True)
    # The sparse accessor's own constructor would read the zeros as NaN.
    csc, read = table.tocsc(), pd.arrays.SparseArray.from_spmatrix
    frame = pd.DataFrame({j: read(csc[:, j : j + 1]) for j in range(csc.shape[1])})
    return frame.set_axis(index).set_axis(columns, axis=1)


def has_index(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | MixedTable)


def row_labels(data: Any, n_rows: int) -> pd.Index:
    """Return the index of ``data``, or positions if it has none."""
    return data.index if has_index(data) else pd.RangeIndex(n_rows)


def feature_positions(key: Any, names: np.ndarray) -> list[int]:
    """Find features by name, or by anything that indexes an array.

    The name of a column that was expanded stands for all its terms.
    """
    if is_mask(key):
        key = selected(pd.Index(names), key)
    if pd.api.types.infer_dtype(np.ravel(key), skipna=False) != "string":
        return np.ravel(np.arange(len(names))[key]).tolist()
    known = {name: j for j, name in enumerate(names)}
    known |= flat_names(list(names))
    positions = []
    for name in np.ravel(key).tolist():
        if name in known:
            positions.append(known[name])
        elif terms := [
            j for j, n in enumerate(names) if str(n).startswith(f"{name}: ")
        ]:
            positions += terms
        else:
            close = get_close_matches(name, list(known), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "See feature_names."
            raise KeyError(f"There is no feature named {name!r}. {hint}")
    return positions


def feature_position(key: str | int, names: np.ndarray) -> int:
    """Find one feature."""
    if np.ndim(key):
        raise TypeError(f"Pass the name or position of one feature, got {key!r}.")
    j, *others = feature_positions(key, names)
    if others:
        raise ValueError(f"{key!r} was expanded. Name a term, such as {names[j]!r}.")
    return j


def is_repeated(table: Any) -> bool:
    """Tell whether ``table`` is a view that repeats one row, and so costs no memory."""
    return isinstance(table, np.ndarray) and len(table) > 1 and table.strides[0] == 0


def compact(table: Any) -> Any:
    """Cut a repeated row down to one. Anything else is returned as it is."""
    return table[:1] if is_repeated(table) else table


def spread(table: Any, shape: tuple[int, ...]) -> Any:
    """Invert :func:`compact`."""
    is_whole = table is None or table.shape == shape
    return table if is_whole else np.broadcast_to(table, shape)


def take(table: Any, positions: Indices | list[int], *, axis: int) -> Any:
    """Select rows or columns, without writing out a repeated row."""
    if not is_repeated(table):
        return (take_columns if axis else take_rows)(table, positions)
    if axis == 0:
        return np.broadcast_to(table[:1], (len(positions), *table.shape[1:]))
    return np.broadcast_to(table[:1, positions], (len(table), len(positions)))


def stack(tables: Sequence[Any]) -> Any:
    """Join rows, in a frame if any are in one, or else sparse if any are."""
    if all(isinstance(table, MixedTable) for table in tables):
        return MixedTable.stack(tables)
    tables = [t.to_frame() if isinstance(t, MixedTable) else t for t in tables]
    if frames := [table for table in tables if isinstance(table, pd.DataFrame)]:
        framed = (
            table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense(table))
            for table in tables
        )
        named = [frame.set_axis(frames[0].columns, axis=1) for frame in framed]
        return with_plain_dtypes(pd.concat(named))
    if kinds := [type(table) for table in tables if issparse(table)]:
        return sparse.vstack([kinds[0](table) for table in tables], format="csr")
    rows = [compact(table) for table in tables]
    if any(map(is_repeated, tables)) and all(np.array_equal(r, rows[0]) for r in rows):
        return spread(rows[0], (sum(map(len, tables)), *rows[0].shape[1:]))
    if len({table.dtype.kind for table in tables}) > 1 and tables[0].ndim == 1:
        return np.concatenate(tables, dtype=object)  # or labels 1 and "a" become text
    return np.concatenate(tables)


def add(first: Any, second: Any, *, in_quadrature: bool = False) -> Any:
    """Add numbers, or independent errors. None stands for zeros."""
    if first is None or second is None:
        return second if first is None else first
    if not (issparse(first) and issparse(second)):
        plus = np.hypot if in_quadrature else np.add
        return spread(plus(dense(compact(first)), dense(compact(second))), first.shape)
    if in_quadrature:
        return (first.power(2) + second.power(2)).sqrt()
    return first + second


def scale(table: Any, factor: float) -> Any:
    """Multiply numbers, without writing out a repeated row."""
    if is_repeated(table):
        return spread(table[:1] * factor, table.shape)
    return table * factor


def are_equal(first: Any, second: Any) -> np.ndarray:
    """Compare cell by cell. Two missing values are equal."""
    ours, theirs = (np.array(exact(table), dtype=object) for table in (first, second))
    for cells in (ours, theirs):
        cells[pd.isna(cells)] = None
    return ours == theirs


def drop_row_axis(table: Any) -> Any:
    """Turn a container of one row into that row."""
    if isinstance(table, pd.DataFrame):
        # Left to itself, pandas would turn integers beside floats into floats.
        return (table.astype(object) if table.dtypes.nunique() > 1 else table).iloc[0]
    row = dense(table)[0]
    return row.item() if isinstance(row, np.generic) else row


def add_row_axis(row: Any) -> Any:
    """Invert :func:`drop_row_axis`."""
    if isinstance(row, pd.Series):
        return row.to_frame().T
    return np.array([row], dtype=object if isinstance(row, str) else None)


def row_chunks(shape: tuple[int, ...]) -> list[slice]:
    """Split the rows into runs that are small enough to be made dense."""
    step = max(1, _CELLS_PER_CHUNK // max(1, shape[1]))
    return [slice(start, start + step) for start in range(0, max(1, shape[0]), step)]


def largest(numbers: Any, n: int | None) -> Indices:
    """Find the ``n`` numbers furthest from zero; ties keep their order."""
    return np.argsort(-np.abs(np.asarray(numbers)), kind="stable")[:n]


def is_present(table: Any) -> np.ndarray:
    """Tell which cells are neither zero nor missing."""
    cells = dense(table)
    return np.where(pd.isna(cells), 0, cells) != 0


def sum_columns(table: Any, groups: list[list[int]]) -> Any:
    """Add up each group of columns; a sparse table stays sparse."""
    members = np.concatenate(groups)
    owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    membership = sparse.csr_array(
        (np.ones(len(members)), (members, owners)), shape=(table.shape[1], len(groups))
    )
    total = compact(table) @ membership
    if issparse(table):
        return type(table)(total)
    return spread(total, (len(table), len(groups)))
