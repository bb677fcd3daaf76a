"""Single synthetic baselines: zeros, a weighted mean, and the closest neutral point."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from .._inputs import (
    Schema,
    columns_of,
    dense,
    not_numbers,
    numeric_blocks,
    spaced_rows,
    take_columns,
    take_rows,
)
from .._inputs.dtypes import as_times
from .._model.checks import tells_absent
from .._model.fitted import FittedModel
from .._model.gaps import sentinels_in, with_nan
from .._model.unread import unread_cells
from .._types import Array, Indices, Mask, Table, issparse
from .choosing import is_flat
from .neutral import Population
from .route import Route

_MAX_FREE_COLUMNS = 2000


def zero_row(schema: Schema, sample: Table, fixed: Mask) -> Table:
    """A row of zeros: for documents, the empty one."""
    row = np.zeros((1, sample.shape[1]))
    if (text := not_numbers(sample)).any():  # a fixed column needs no zero
        row = np.where(fixed, np.asarray(take_rows(sample, [0]), object), row)
    if (text := text & ~fixed).any():
        raise ValueError(
            f"baseline='zeros' needs numbers, but the columns "
            f"{schema.names[text].tolist()} hold none. Use baseline='mean'."
        )
    return schema.conform(row)


def mean_row(route: Route, table: Table, weights: Array) -> Table:
    """The weighted mean of each column, or the commonest level of a discrete one.

    It leaves out what the model reads as missing, and padding. Times take their median,
    which is one that the model knows, such as a whole day.
    """
    schema, discrete = route.model.schema, route.discrete
    if issparse(table):
        discrete = discrete | route.model.integers
        row = _sparse_means(route.model, table, weights)
        for j in np.flatnonzero(discrete | np.isnan(row)):
            column = dense(table[:, [j]])
            row[j] = (
                _commonest(pd.Series(column[:, 0]), weights)
                if discrete[j]
                else _means(column, weights)[0]
            )
        return schema.conform(row[None])
    row = np.empty(table.shape[1], dtype=object if discrete.any() else np.float64)
    numbers = with_nan(table, route.gaps(table))
    for columns, values in numeric_blocks(numbers, np.flatnonzero(~discrete)):
        row[columns] = _means(values, weights)
    levels = columns_of(take_columns(table, np.flatnonzero(discrete)))
    for j, column in zip(np.flatnonzero(discrete), levels):
        is_time = as_times(column).dtype.kind in "mM" and not route.categories[j]
        row[j] = (_median if is_time else _commonest)(column, weights)
    if schema.bundle is not None and schema.bundle.fixed:
        is_read = ~unread_cells(route.model, cells := np.asarray(table))
        for j in np.flatnonzero(~is_read.all(axis=0) & (weights @ is_read > 0)):
            own = weights * is_read[:, j]
            row[j] = (
                _commonest(pd.Series(cells[:, j]), own)
                if discrete[j]
                else np.average(cells[:, j], weights=own)
            )
    for j in np.flatnonzero(route.model.integers & ~discrete):
        row[j] = round(row[j])
    return schema.align(row[None])[0]


def _sparse_means(model: FittedModel, table: Any, weights: Array) -> Array:
    """The model may read a sentinel as missing, or an absent entry, or both."""
    sentinels = sentinels_in(model, model.sample)
    columns = np.arange(table.shape[1])
    cells = table.copy()
    is_gap = sentinels.among(table.data, table.indices)
    cells.data = np.where(is_gap, 0, table.data)
    total = weights @ cells
    cells.data = 1.0 * is_gap
    left_out = weights @ cells
    cells.data[:] = 1
    are_gaps = sentinels.among(0 * columns, columns) | tells_absent(model, model.sample)
    left_out += are_gaps * (weights.sum() - weights @ cells)
    counted = weights.sum() - left_out
    return np.divide(
        total, counted, out=0 * total, where=counted > 1e-9 * weights.sum()
    )


def _means(values: Array, weights: Array) -> Array:
    total = weights @ ~np.isnan(values)
    return weights @ np.nan_to_num(values) / np.where(total > 0, total, np.nan)


def _median(column: pd.Series, weights: Array) -> Any:
    order = column.reset_index(drop=True).sort_values().index  # with NaT last
    held = np.cumsum((weights * column.notna().to_numpy())[order])
    return column.iloc[order[np.searchsorted(held, held[-1] / 2)]]


def _commonest(column: pd.Series, weights: Array) -> Any:
    """Missing is a level too. Of levels that tie, the first in sorted order wins."""
    codes, levels = pd.factorize(
        column.astype(object), sort=True, use_na_sentinel=False
    )
    return levels[np.bincount(codes, weights).round(9).argmax()]


def closest_neutral_row(
    route: Route, training: Population, mean: Table, neutral: Array, still: Mask
) -> Table:
    """The neutral point closest to ``mean`` (eq. 11), but for the ``still`` columns."""
    schema, readout = route.model.schema, route.readout
    cells = np.asarray(dense(mean), dtype=object)
    free = np.flatnonzero(~still & ~pd.isna(cells[0]))
    if is_flat(route) or not 0 < len(free) <= _MAX_FREE_COLUMNS:
        raise _no_neutral_point(
            "it needs a model with gradients, and between 1 and "
            f"{_MAX_FREE_COLUMNS} numeric columns"
        )
    start = cells[0, free].astype(np.float64)
    spreads = _spreads(training.table, free)
    outputs = readout.constrained(training.scores)
    # Independent combinations of the outputs, each of unit variance.
    _, sizes, axes = np.linalg.svd(outputs - outputs.mean(axis=0), full_matrices=False)
    kept = sizes > 1e-5 * sizes[0]
    whiten = axes[kept].T / sizes[kept] * np.sqrt(len(outputs))
    centre, unit = readout.constrained_of(neutral[None]), spreads.max()

    def rows_at(moves: Array) -> Table:
        rows = cells.repeat(len(moves), axis=0)
        rows[:, free] = start + unit * moves
        return schema.align(rows)[0]

    def gaps(moves: Array) -> Array:
        scores = route.scores(rows_at(np.atleast_2d(moves)))
        return (readout.constrained(scores) - centre) @ whiten

    def jacobian(move: Array) -> Array:
        steps = 1e-3 * spreads / unit
        ahead, behind = gaps(move + np.diag(steps)), gaps(move - np.diag(steps))
        return (ahead - behind).T / (2 * steps)

    move = np.zeros(len(free))
    if kept.any():
        move = minimize(
            lambda move: (move @ move, 2 * move),
            move,
            jac=True,
            method="SLSQP",
            constraints={"type": "eq", "fun": lambda m: gaps(m)[0], "jac": jacobian},
            options={"maxiter": 100, "ftol": 1e-12},
        ).x
        for _ in range(5):  # at a kink the search stalls just off the neutral set
            move = move - np.linalg.lstsq(jacobian(move), gaps(move)[0])[0]
        if not np.abs(gaps(move)).max() < 1e-5:
            raise _no_neutral_point("following the model's slope did not lead to one")
    return rows_at(move[None])


def _spreads(table: Table, columns: Indices) -> Array:
    some = spaced_rows(table, 1000)
    values = np.asarray(dense(some), dtype=object)[:, columns].astype(np.float64)
    spreads = pd.DataFrame(values).std().to_numpy()
    return np.where(spreads > 0, spreads, 1.0)


def _no_neutral_point(reason: str) -> ValueError:
    return ValueError(
        f"baseline='neutral_point' found no neutral point: {reason}. Use "
        "baseline='neutral_mean', or CIGExplainer, whose reference is exactly neutral."
    )
