"""Rows made of the cells of other rows."""

from itertools import combinations, count, islice
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy import sparse

from .._types import Array, Indices, Mask, Sparse, Table, issparse
from .schema import Schema
from .tables import columns_of, dense, is_numeric


def stack_rows(schema: Schema, upper: Table, lower: Table) -> Table:
    """Two tables of one schema, one above the other."""
    if issparse(upper):
        return type(upper)(sparse.vstack([upper, lower], format="csr"))
    if isinstance(upper, pd.DataFrame):
        # Categories with different levels come out of concat as plain values.
        return schema.conform(pd.concat([upper, lower], ignore_index=True))
    return np.concatenate([upper, lower])


def gather_cells(table: Table, rows: Indices) -> Table:
    """The table whose cell (i, j) is ``table[rows[i, j], j]``, with the same dtypes."""
    if issparse(table):
        columns = np.broadcast_to(np.arange(table.shape[1]), rows.shape)
        cells = np.asarray(table[rows.ravel(), columns.ravel()])
        return type(table)(cells.reshape(rows.shape))
    if not isinstance(table, pd.DataFrame):
        return np.take_along_axis(table, rows, axis=0)
    if set(table.dtypes) == {np.dtype(np.float64)}:
        return pd.DataFrame(gather_cells(table.to_numpy(), rows), columns=table.columns)
    index = pd.RangeIndex(len(rows))
    taken = [table.iloc[:, j].take(r).set_axis(index) for j, r in enumerate(rows.T)]
    return pd.DataFrame(dict(enumerate(taken))).set_axis(table.columns, axis=1)


def with_columns(table: Table, donors: Any, columns: Mask) -> Table:
    """A copy of the table with these columns of the donors, row for row."""
    if issparse(table):
        own, given = table.multiply(~columns), donors.multiply(columns)
        return type(table)(own + given)
    if not isinstance(table, pd.DataFrame):
        mixed = np.where(columns, donors, table)
        # A model must round the donors' cells here just as it does in the donors.
        return mixed.astype(donors.dtype) if donors.dtype.kind == "f" else mixed
    mixed = table.reset_index(drop=True)
    for j in np.flatnonzero(columns):
        mixed.isetitem(j, donors.iloc[:, j].reset_index(drop=True))
    return mixed


def row_hashes(table: Table) -> NDArray[np.uint64]:
    """Equal for equal rows."""
    cells = dense(table)
    if isinstance(cells, np.ndarray) and is_numeric(cells.dtype):
        cells = cells.astype(np.float64)
    else:  # a model may tell None from NaN, which pandas does not
        cells = np.frompyfunc(repr, 1, 1)(pd.DataFrame(cells).to_numpy(object))
    places = np.arange(cells.shape[1], dtype=np.uint64)
    placed = hash_array(cells.ravel()).reshape(cells.shape) + places
    return hash_array(placed.ravel()).reshape(cells.shape).sum(axis=1)


def separating_sets(n_columns: int) -> Mask:
    """A few sets of columns, such that for any two, one set has the first alone.

    Each column is in half of the sets, and no two in the same half (Sperner, 1928), so
    that 6 sets serve for 20 columns, and 13 for 1,716.
    """
    n_sets = next(m for m in count(2) if comb(m, m // 2) >= n_columns)
    halves = list(islice(combinations(range(n_sets), n_sets // 2), n_columns))
    sets = np.zeros((n_sets, n_columns), dtype=bool)
    sets[np.array(halves), np.arange(n_columns)[:, None]] = True
    return sets


def hybrids(schema: Schema, table: Table, sets: Mask, donors: Table) -> Table:
    """For each set in turn, the rows with their other cells taken from donors."""
    n = table.shape[0]
    if issparse(table):
        donor: Sparse = donors[np.zeros(n, dtype=np.intp)]
        parts = [with_columns(donor, table, kept) for kept in sets]
        return type(table)(sparse.vstack(parts, format="csr"))
    pool = stack_rows(schema, table, donors)
    rows = np.where(sets[:, None], np.arange(n)[:, None], _other_rows(_cells(pool), n))
    mixes = gather_cells(pool, rows.reshape(-1, table.shape[1]))
    if (bundle := schema.bundle) is None:
        return mixes
    # Another row's mask, length or padding need not fit.
    own, mixes = np.tile(table, (len(sets), 1)), np.asarray(mixes)
    stays = bundle.fixed_columns | bundle.marks(own) | bundle.marks(mixes)
    return np.where(stays, own, mixes)


def same_cells(a: Table, b: Table) -> Mask:
    """Where two dense tables of one shape agree, rounding aside."""
    columns = []
    for x, y in zip(columns_of(a), columns_of(b)):
        if x.dtype.kind == y.dtype.kind == "f" and isinstance(x.dtype, np.dtype):
            rounding = 100 * np.finfo(x.dtype).eps
            usual = np.nan_to_num(x.abs().median(), posinf=0)
            same = np.isclose(x, y, rounding, rounding * usual, equal_nan=True)
        else:
            x, y = x.to_numpy(object), y.to_numpy(object)
            same = (x == y) | (pd.isna(x) & pd.isna(y))
        columns.append(same)
    return np.column_stack(columns)


def _cells(table: Table) -> Array:
    """Numbers that are equal where the cells of a column are, and NaN if missing."""
    if isinstance(table, np.ndarray) and table.dtype.kind == "f":
        return table
    columns = []
    for column in columns_of(table):
        try:
            codes = pd.factorize(column)[0]
        except TypeError:  # lists
            codes = pd.factorize(column.map(repr))[0]
        columns.append(np.where(codes < 0, np.nan, codes))
    return np.column_stack(columns)


def _other_rows(cells: Array, n: int) -> Indices:
    """For each cell of the first ``n`` rows, a later row that holds another value."""
    # A missing donor would hide most of what a step does with the column.
    is_known = ~np.isnan(cells)
    first = n + np.argmax(is_known[n:], axis=0)
    donors = np.take_along_axis(cells, first[None], axis=0)
    is_same = (cells == donors) | (~is_known & np.isnan(donors))
    second = n + np.argmax(~is_same[n:] * (1 + is_known[n:]), axis=0)
    return np.where(is_same[:n], second, first)
