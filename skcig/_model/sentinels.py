"""Finding the numbers, such as -999, that a model or a step reads as missing."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._engines.sentinels import Sentinels
from .._inputs import as_table, columns_of, dense, is_numeric, take_rows
from .._inputs.dtypes import to_polars
from .._types import Array, Indices, issparse
from .anatomy import Anatomy, run_steps
from .changes import may_be_own_code
from .columnwise import width
from .library import Library, library_of
from .pipelines import steps_with_inputs

_MOST_PAIRS = 2**22  # of columns that are compared
_MOST_TRIED = 2000  # columns
MOST_IN_A_COLUMN = 8


def declared_sentinels(library: Library, X: Any) -> Sentinels:
    """Those that a model or step declares, for its input ``X``."""
    return Sentinels.of(library.sentinel(), np.arange(width(X)))


def sentinels_of(library: Library, X: Any) -> Sentinels:
    """Those of the columns of ``X``, for a model that takes it, and for its members."""
    found = declared_sentinels(library, X)
    for inner in map(Anatomy.of, library.members()):
        later = sentinels_of(library_of(inner.final), run_steps(inner.steps, X))
        found |= sentinels_before(inner.steps, X, later)
    return found


def sentinels_before(steps: Sequence[Any], X: Any, later: Sentinels) -> Sentinels:
    """Those of the columns of ``X``, if the steps' outputs have the ``later`` ones."""
    if not steps:
        return later
    found = _traced(X, run_steps(steps, X), later) | _tried(steps, X)
    found |= _guarded_zeros(steps, X)
    for step, Z in steps_with_inputs(steps, X):
        found |= _traced(X, Z, declared_sentinels(library_of(step), Z))
    return found


def _tried(steps: Sequence[Any], X: Any) -> Sentinels:
    """The odd extremes that the steps treat as NaN, whatever else they then do."""
    found: list[Sentinels] = []
    for j, row, number, nearest in _odd_extremes(X):
        nudge = (nearest - number) / 100
        rows = pd.DataFrame(as_table(take_rows(X, [row] * 5)))
        rows.isetitem(j, [np.nan, nearest, *(number + nudge * np.arange(3))])
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the logarithm of a negative number
            Z = run_steps(steps, _held_as(X, rows))
            at_nan, at_nearest, own, near, further = _numbers(Z)
            same = partial(np.allclose, rtol=1e-6, atol=0, equal_nan=True)
            # A clip or an unused column treats it as its neighbour. An imputer may
            # fill with it, and then it is a number like those beside it.
            is_number = not same(own, near) and same(near - own, further - near)
            if same(own, at_nan) and not same(own, at_nearest) and not is_number:
                found.append(Sentinels.of(number, np.array([j])))
    return Sentinels.union(found)


def _guarded_zeros(steps: Sequence[Any], X: Any) -> Sentinels:
    """The zeros that a step takes for NaN in some output, lest it divide by them."""
    if not (_can_try(X) and may_be_own_code(steps)):
        return Sentinels()
    numbers = _numbers(X)
    least = np.where(numbers > 0, numbers, np.inf).min(axis=0)

    def among(columns: Indices) -> list[int]:
        """For each: NaN, 0, and two numbers just above it, in a row that holds 0."""
        first = (numbers[:, columns] == 0).argmax(axis=0)
        rows = pd.DataFrame(as_table(take_rows(X, first.repeat(4))))
        rows = rows.reset_index(drop=True)
        for i, j in enumerate(columns):
            cells = numbers[first.repeat(4), j]
            cells[4 * i : 4 * i + 4] = least[j] * np.array([np.nan, 0, 1e-4, 2e-4])
            rows.isetitem(j, cells)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                Z = _numbers(run_steps(steps, _held_as(X, rows)))
        except Exception:  # one of them takes no NaN, or no fraction
            halves = np.array_split(columns, 2) if len(columns) > 1 else []
            return [j for half in halves for j in among(half)]
        at_nan, own, near, further = (Z[i::4] for i in range(4))
        # Beside it is a pole, which a mere flag for 0 does not have.
        with np.errstate(invalid="ignore"):
            is_pole = abs(near - own) > 1.01 * abs(further - own)
        is_pole &= ~np.isclose(near, own, 1e-4, 1e-9)  # or it may be mere rounding
        is_gap = np.isnan(own) & np.isnan(at_nan) & np.isfinite(near)
        is_nan = np.isclose(own, at_nan, 1e-6, 0, equal_nan=True)
        # If it is filled in at once, then nothing may tell it from NaN.
        is_filled = is_pole.any(axis=1) & is_nan.all(axis=1)
        return columns[is_gap.any(axis=1) | is_filled].tolist()

    columns = np.flatnonzero((numbers == 0).any(axis=0) & np.isfinite(least))
    return Sentinels.of(0.0, np.array(among(columns) if len(columns) else [], np.intp))


def _can_try(X: Any) -> bool:
    is_table = len(getattr(X, "shape", ())) == 2 and not issparse(X)
    return is_table and width(X) <= _MOST_TRIED


def _odd_extremes(X: Any) -> Iterator[tuple[int, int, float, float]]:
    """Those that are far from the rest, or alone below 0; each with its neighbour."""
    if not _can_try(X):
        return
    for j, column in enumerate(_numbers(X).T):
        if len(values := np.unique(column[~np.isnan(column)])) < 4:
            continue
        for number, nearest, farthest in values[[0, 1, -1]], values[[-1, -2, 0]]:
            is_far = abs(nearest - number) > abs(farthest - nearest)
            if is_far or number < 0 <= nearest:
                yield j, int((column == number).argmax()), number, nearest


def _held_as(X: Any, frame: pd.DataFrame) -> Any:
    if nw.dependencies.is_polars_dataframe(X):
        return to_polars(frame, [])
    return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()


def _traced(X: Any, Z: Any, sentinels: Sentinels) -> Sentinels:
    """The numbers in the columns of ``X`` that are missing by the time they are in Z.

    They may also be ones which a step replaces, by NaN or by another sentinel.
    """
    if Z is X:
        return sentinels
    are_tables = all(len(getattr(data, "shape", ())) == 2 for data in (X, Z))
    if not are_tables or width(X) * width(Z) > _MOST_PAIRS:
        return Sentinels(dict.fromkeys(sentinels.columns, np.arange(width(X))))
    outputs = _numbers(Z)
    gaps = np.isnan(outputs) | sentinels.among(outputs, np.arange(width(Z)))
    if not (gaps.any() or sentinels.columns):
        return sentinels
    inputs, found = _numbers(X), []
    for k in np.flatnonzero(~gaps.all(axis=0)):
        column, gap = outputs[:, k], gaps[:, k]
        declared = [number for number, j in sentinels.columns.items() if k in j]
        if not (declared or gap.any()):
            continue
        for number in declared:
            if (rows := column == number).any():  # as 0 outlasts a change of scale
                is_alike = (rows == (inputs == number).T).all(axis=1)
                found.append(Sentinels.of(number, np.flatnonzero(is_alike)))
        is_copy = np.isclose(inputs[~gap].T, column[~gap], 1e-6, 0).all(axis=1)
        for j in np.flatnonzero(is_copy):
            numbers = [*declared, *_codes_among(inputs[gap, j], inputs[~gap, j])]
            found += [Sentinels.of(number, np.array([j])) for number in numbers]
    return Sentinels.union(found)


def _codes_among(replaced: Array, kept: Array) -> Array:
    """The replaced numbers, unless other columns decide which rows are replaced."""
    replaced = np.unique(replaced[~np.isnan(replaced)])
    are_outside = (replaced < kept.min()) | (replaced > kept.max())
    is_coded = are_outside.all() or (len(replaced) == 1 and replaced[0] not in kept)
    return replaced[: MOST_IN_A_COLUMN * is_coded]


def _numbers(X: Any) -> Array:
    """A table as floats, with NaN for its columns of other values."""
    table = dense(as_table(X))
    if isinstance(table, np.ndarray) and is_numeric(table.dtype):
        return table.astype(np.float64)
    blank = np.full(len(table), np.nan)
    columns = [c if is_numeric(c.dtype) else blank for c in columns_of(table)]
    return np.array(columns, np.float64).T
