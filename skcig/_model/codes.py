"""Finding the integers that a step or a model looks up, by calling it near them."""

import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import (
    Encoding,
    as_table,
    columns_of,
    dense,
    is_numeric,
    spaced_rows,
    take_columns,
)
from .._inputs.mixing import same_cells
from .._types import Indices, Mask, Table, issparse

# Codes are looked for on this many rows, and in this many columns one at a time.
_N_ROWS, _MOST_ALONE = 256, 64
_SHIFTS = 0.01, 0.003
_MOST_FRACTIONS = 12
# The share of a code's values that are looked up, as a weekend's days are.
_SOME_VALUES = 0.1
# A rounded ratio jumps near a whole number by chance, in at most a third as many rows.
_MOST_JUMPS = 0.4


def takes_as_codes(
    function: Callable[[Any], Any],
    X: Any,
    known: Mask | np.bool_ = np.False_,
    levels: Mask | np.bool_ = np.False_,
    *,
    least_share: float = _SOME_VALUES,
    is_step: bool = False,
) -> Mask:
    """The columns of whole or few numbers between which a function knows no value.

    It then fails on such a value, tells even 1.0 from 1, as a hash of the text does, or
    looks up at least a share of the values: its answer for one is unlike those on both
    sides. So it is if the least change makes another text, or another of the outputs
    that are read as ``levels``. Columns ``known`` to be discrete are not tried.

    A step also takes codes if it jumps at most of them, as ``k % 2`` and
    ``rates[k.astype(int)]`` do. A model may do so merely by splitting there.
    """
    table = as_table(X)
    found = np.zeros(prod(table.shape[1:]), dtype=bool)
    if issparse(table) or table.ndim != 2:
        return found
    encoding, table = Encoding.of(X, finite=False), spaced_rows(table, _N_ROWS)
    points, encoding = encoding.encode(table)
    may_be_code = ((points == points.round()) | np.isnan(points)).all(axis=0)
    may_be_code[list(encoding.levels)] = False
    # A few fractions, such as terms of 0.5 and 1.5 years, may be codes too.
    units = np.ones(len(may_be_code))
    for j in np.setdiff1d(np.flatnonzero(~may_be_code), list(encoding.levels)):
        values = np.unique(points[np.isfinite(points[:, j]), j])
        if 1 < len(values) <= min(_MOST_FRACTIONS, len(points) / 4):
            may_be_code[j], units[j] = True, np.diff(values).min()

    # Below their least value, the bounded columns are refused, as by a square root.
    least, is_bounded = np.fmin.reduce(points), np.zeros(len(units), dtype=bool)

    def answer(columns: Indices, shift: float) -> Table:
        moved, stay = points.copy(), may_be_code.copy()
        moved[:, columns] += shift * units[columns]
        if is_bounded[columns].all():
            moved[:, columns] = moved[:, columns].clip(least[columns])
        stay[columns] = False
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of levels that it does not know
            output = dense(as_table(function(encoding.decode(moved, stay))))
        return output[:, None] if output.ndim == 1 else output

    def looks_up(columns: Indices) -> bool:
        floats = answer(columns, 0.0)
        if floats.shape != own.shape or not same_cells(floats, own).all():
            return True
        # At one distance alone, a curve may seem to jump by turning there.
        wide, near = (
            (answer(columns, shift), answer(columns, -2 * shift)) for shift in _SHIFTS
        )
        rows = _stands_apart(own, *wide, levels) & _stands_apart(own, *near, levels)
        jumps = _jumps(wide, near) if is_step else rows & False
        if len(columns) > 1:
            return len(columns) <= _MOST_ALONE or bool((rows | jumps).any())
        cells = pd.Series(points[:, columns[0]])
        if pd.Series(jumps).groupby(cells).mean().mean() >= _MOST_JUMPS:
            return True
        n_found, n_values = cells[rows].nunique(), cells.nunique()
        if n_found == 1:  # the flag `amount != 0` makes no code of an amount
            n_values = (cells.max() - cells.min()) / units[columns[0]] + 1
        return n_found > 0 and n_found >= least_share * n_values

    def search(columns: Indices) -> None:
        try:
            is_found = looks_up(columns)
        except Exception:
            if len(columns) == 1 and not is_bounded[columns].any():
                is_bounded[columns] = True
                return search(columns)
            is_found = True
        if is_found and len(columns) > 1:
            for half in np.array_split(columns, 2):
                search(half)
        elif is_found:
            found[columns] = True

    is_open = may_be_code & ~known
    if not is_open.any():
        return found
    try:
        own = answer(np.empty(0, np.intp), 0.0)
    except Exception:  # then no column can be blamed
        return found
    search(np.flatnonzero(is_open))
    return found


def _stands_apart(
    own: Table, above: Table, below: Table, levels: Mask | np.bool_
) -> Mask:
    """The rows whose answer is far from two on either side, which are alike.

    Any two levels are alike: neither lies nearer to a third.
    """
    are_far = ~same_cells(above, own) & ~same_cells(below, own)
    numbers = np.flatnonzero(are_far.any(axis=0) & ~levels)
    some = (columns_of(take_columns(table, numbers)) for table in (own, above, below))
    for j, (x, a, b) in zip(numbers, zip(*some)):
        if all(is_numeric(cells.dtype) for cells in (x, a, b)):
            is_same = same_cells(a.to_frame(), b.to_frame())[:, 0]
            x, a, b = (cells.to_numpy(float) for cells in (x, a, b))
            with np.errstate(invalid="ignore"):
                is_near = 5 * abs(a - b) < np.minimum(abs(a - x), abs(b - x))
            are_far[:, j] &= is_same | is_near
    return np.asarray(are_far.any(axis=1))


def _jumps(wide: tuple[Table, Table], near: tuple[Table, Table]) -> Mask:
    """The rows with an answer that differs as much on two sides that are nearer."""
    differs = ~same_cells(*near)
    for j in np.flatnonzero(differs.any(axis=0)):
        sides = [next(columns_of(take_columns(own, [j]))) for own in (*wide, *near)]
        if all(is_numeric(cells.dtype) for cells in sides):
            a, b, c, d = (cells.to_numpy(float) for cells in sides)
            with np.errstate(invalid="ignore"):
                differs[:, j] &= abs(c - d) > 0.8 * abs(a - b)
    return np.asarray(differs.any(axis=1))
