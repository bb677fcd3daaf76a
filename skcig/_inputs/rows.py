"""The rows of a table: their weights, a sample of them, and the distinct ones."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from .._types import Array, Indices, Table, issparse
from .._warnings import warn
from .tables import (
    columns_of,
    dtypes_of,
    is_numeric,
    numeric_blocks,
    take_columns,
    take_rows,
)

_SAMPLE_SIZE = 256
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples fall into no cycle


def check_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    """Return one finite, non-negative weight a row; ones for None.

    Weights are frequencies: a weight of 2 is a row given twice.
    """
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected ({n_rows},)."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight must be finite and non-negative.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one row needs weight.")
    return weights


def spread(n_rows: int, most: int) -> Indices:
    """A row of each of so many stretches. A stride could skip a panel's periods."""
    each = np.arange(n := min(n_rows, most))
    firsts = np.arange(n + 1) * n_rows // max(n, 1)
    return firsts[:-1] + (each * _GOLDEN % 1 * np.diff(firsts)).astype(np.intp)


def sample_rows(table: Table, weights: Array | None = None) -> Indices:
    """Evenly spread rows, and a few that show each column missing and present.

    They are stored with the explainer, so none has a weight of 0.
    """
    if weights is not None and not weights.all():
        counted = np.flatnonzero(weights)
        return counted[sample_rows(take_rows(table, counted))]
    rows = spread(table.shape[0], _SAMPLE_SIZE)
    if issparse(table):
        return rows
    missing = np.asarray(pd.isna(table))
    telling = np.union1d(missing.argmax(axis=0), missing.argmin(axis=0))
    return np.union1d(rows, telling[:_SAMPLE_SIZE])


def extreme_rows(table: Table) -> Indices:
    """Rows with the least and the greatest number of each of the first columns.

    The table is dense.
    """
    is_number = [is_numeric(dtype) for dtype in dtypes_of(table)[:_SAMPLE_SIZE]]
    found = [np.arange(0)]
    for _, values in numeric_blocks(table, np.flatnonzero(is_number)):
        values = np.nan_to_num(values)
        found += [values.argmin(axis=0), values.argmax(axis=0)]
    return np.unique(np.concatenate(found))[:_SAMPLE_SIZE]


def spaced_rows(table: Table, n_rows: int) -> Table:
    """So many rows from all over the table; all if there are fewer."""
    n = table.shape[0]
    return table if n <= n_rows else take_rows(table, spread(n, n_rows))


def distinct_rows(
    table: Table, weights: Array, outputs: Array
) -> tuple[Indices, NDArray[Any]]:
    """The position of one copy of each distinct row, and the weight of all its copies.

    So weights equal repeats, and the rows' order is immaterial. That of the result is
    that of a hash which ignores the columns' order and precision. Where that ties, the
    model's ``outputs``, of shape (n,), decide.
    """
    identity, rank = _hashes(table)
    _, first, inverse = np.unique(identity, return_index=True, return_inverse=True)
    order = np.lexsort((outputs[first].astype(np.float32), rank[first]))
    return first[order], np.bincount(inverse, weights)[order]


def digest_of(table: Table, weights: Array) -> str:
    """Equal for the same weighted rows, in any order of rows or of named columns."""
    if isinstance(table, pd.DataFrame):
        table = take_columns(table, np.argsort(table.columns.map(str)))
    rows, _ = _hashes(table)
    return f"{hash_array(rows + _hash(weights.astype(np.float32))).sum():016x}"


def check_same_order(first: Any, second: Any, names: str) -> None:
    """Refuse to pair the same rows in two orders, which no labels need show."""
    are_tables = all(
        isinstance(own, pd.DataFrame | np.ndarray) or issparse(own)
        for own in (first, second)
    )
    if are_tables and first.ndim == 2 and first.shape == second.shape:
        ours, theirs = _hashes(first)[1], _hashes(second)[1]
        if (ours != theirs).any() and (np.sort(ours) == np.sort(theirs)).all():
            raise ValueError(
                f"{names} have the same rows in another order, and would be paired by "
                "position. Explain the rows in one order."
            )


def check_same_rows(first: Any, second: Any, names: str) -> None:
    """The same, and warn of other rows altogether. A step may have scaled them."""
    check_same_order(first, second, names)
    if not all(isinstance(own, pd.DataFrame | np.ndarray) for own in (first, second)):
        return
    if first.size != second.size or not 10 <= len(first) == len(second):
        return
    with np.errstate(all="ignore"):  # of a constant
        likeness = _some_ranks(first).corrwith(_some_ranks(second))
    if likeness.abs().mean() < 0.5:
        warn(
            f"{names} seem to be of different rows, and are paired by position. Pass "
            "the rows that were explained, or the attributions as arrays."
        )


def _some_ranks(table: pd.DataFrame | NDArray[Any]) -> pd.DataFrame:
    some = np.asarray(spaced_rows(table, _SAMPLE_SIZE))
    some = some.reshape(len(some), -1)
    some = some[:, spread(some.shape[1], _SAMPLE_SIZE)]
    return pd.DataFrame(some).infer_objects().select_dtypes("number").rank()


def _hashes(table: Table) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    if issparse(table):
        return _sparse_hashes(table)
    identity, rank = np.zeros((2, table.shape[0]), dtype=np.uint64)
    is_number = np.array([is_numeric(dtype) for dtype in dtypes_of(table)])
    for columns, values in numeric_blocks(table, np.flatnonzero(is_number)):
        values = np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN, one 0
        identity += _hash(values.view(np.uint64) + hash_array(columns)).sum(axis=1)
        rank += _coarse_hash(values).sum(axis=1)
    for column in columns_of(take_columns(table, np.flatnonzero(~is_number))):
        if pd.api.types.infer_dtype(column) == "mixed":  # lists, perhaps
            column = column.astype(object).map(repr)
        exact = hash_array(column.to_numpy(object))
        identity = hash_array(identity + exact)
        rank += exact
    return identity, rank


def _hash(values: NDArray[Any]) -> NDArray[np.uint64]:
    order: Any = "F" if values.flags.f_contiguous else "C"
    return hash_array(values.ravel(order)).reshape(values.shape, order=order)


def _sparse_hashes(matrix: Any) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    values = matrix.data.astype(np.float64)
    placed = hash_array(hash_array(values) + matrix.indices.astype(np.uint64))

    def sum_by_row(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
        running = np.zeros(len(hashes) + 1, dtype=np.uint64)
        np.cumsum(hashes * (values != 0), out=running[1:])
        return np.diff(running[matrix.indptr])

    return sum_by_row(placed), sum_by_row(_coarse_hash(values))


def _coarse_hash(values: Array) -> NDArray[np.uint64]:
    """A hash that is 0 for 0, so that dense and sparse rows rank alike."""
    with np.errstate(over="ignore"):
        return _hash(values.astype(np.float32)) * (values != 0)
