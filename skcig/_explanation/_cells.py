"""Cut and read the containers of an explanation: arrays, frames and CSR matrices.

All of them have a row per explained row and a column per feature.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._types import issparse

_CELLS_PER_CHUNK = 2**20


def dense(table: Any) -> np.ndarray:
    """Return ``table`` as an array. The caller keeps a sparse one small."""
    return table.toarray() if issparse(table) else np.asarray(table)


def column(table: Any, position: int) -> pd.Series:
    """Return one column, with a numeric dtype if it holds only numbers."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, position].infer_objects()
    return pd.Series(dense(table[:, [position]])[:, 0]).infer_objects()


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


def is_present(table: Any) -> np.ndarray:
    """Tell which cells are neither zero nor missing."""
    cells = dense(table)
    return np.where(pd.isna(cells), 0, cells) != 0


def strongest(strength: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """Return the row, rank and column of each row's ``k`` largest positive cells.

    Ranks start at 1, and a tie goes to the earlier column.
    """
    k = min(k, strength.shape[1])
    cutoff = np.partition(strength, -k, axis=1)[:, [-k]]
    rows, columns = np.nonzero((strength >= cutoff) & (strength > 0))
    columns = columns[np.lexsort((-strength[rows, columns], rows))]
    ranks = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)
    return rows[ranks <= k], ranks[ranks <= k], columns[ranks <= k]


def sum_columns(table: Any, groups: list[list[int]]) -> Any:
    """Add up each group of columns; a sparse table stays sparse."""
    members = np.concatenate(groups)
    owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    membership = sparse.csr_array(
        (np.ones(len(members)), (members, owners)), shape=(table.shape[1], len(groups))
    )
    total = table @ membership
    return type(table)(total) if issparse(table) else total


def keep_lone_columns(table: Any, groups: list[list[int]], fill: Any) -> pd.DataFrame:
    """Give each group of one its own column, and every larger group ``fill``."""
    frame = pd.DataFrame(table)
    columns = [frame.iloc[:, g[0]].array if len(g) == 1 else fill for g in groups]
    return pd.DataFrame(dict(enumerate(columns)), index=frame.index)
