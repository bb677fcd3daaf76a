"""Finding the numbers, such as -999, that a model or a step reads as missing."""

import inspect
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
from .._types import Array, issparse
from .anatomy import Anatomy, run_steps
from .columnwise import width
from .library import Library, library_of
from .pipelines import steps_with_inputs

_CALLS = ("predict", "predict_proba", "decision_function")
_MOST_PAIRS = 2**22  # of columns that are compared
_MOST_TRIED = 2000  # columns
MOST_IN_A_COLUMN = 8


def declared_sentinels(library: Library, X: Any) -> Sentinels:
    """Those that a model or step declares, for its input ``X``."""
    return Sentinels.of(library.sentinel(), np.arange(width(X)))


def sentinels_of(library: Library, X: Any) -> Sentinels:
    """Those of the columns of ``X``, for a model that takes it, and for its members."""
    found, model = declared_sentinels(library, X), library.model
    is_call = inspect.ismethod(model) and model.__name__ in _CALLS
    owners = [model.__self__] if is_call else []
    for inner in map(Anatomy.of, (*owners, *library.members())):
        later = sentinels_of(library_of(inner.final), run_steps(inner.steps, X))
        found |= sentinels_before(inner.steps, X, later)
    return found


def sentinels_before(steps: Sequence[Any], X: Any, later: Sentinels) -> Sentinels:
    """Those of the columns of ``X``, if the steps' outputs have the ``later`` ones."""
    if not steps:
        return later
    found = _traced(X, run_steps(steps, X), later) | _tried(steps, X)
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


def _odd_extremes(X: Any) -> Iterator[tuple[int, int, float, float]]:
    """Those that are far from the rest, or alone below 0; each with its neighbour."""
    if len(getattr(X, "shape", ())) != 2 or issparse(X) or width(X) > _MOST_TRIED:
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
    is_coded = len(replaced) == 1 or are_outside.all()
    return replaced[: MOST_IN_A_COLUMN * is_coded]


def _numbers(X: Any) -> Array:
    """A table as floats, with NaN for its columns of other values."""
    table = dense(as_table(X))
    if isinstance(table, np.ndarray) and is_numeric(table.dtype):
        return table.astype(np.float64)
    blank = np.full(len(table), np.nan)
    columns = [c if is_numeric(c.dtype) else blank for c in columns_of(table)]
    return np.array(columns, np.float64).T
