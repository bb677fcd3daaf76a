"""Numbers such as -999, which a model or one of its steps reads as missing values.

No point lies between such a number and a real value, so a path flips there as it does
at NaN. The sentinels of some columns are an array, with NaN for a column that has none.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs import as_table, columns_of, dense, is_numeric
from .._types import Array
from .anatomy import Anatomy, run_steps
from .columnwise import width
from .library import Library, library_of
from .pipelines import steps_with_inputs

_CALLS = ("predict", "predict_proba", "decision_function")
_MOST_PAIRS = 2**22  # of columns that are compared


def sentinels_of(library: Library, X: Any) -> Array:
    """Those of the columns of ``X``, for a model that takes it, and for its members."""
    found = np.full(width(X), library.sentinel())
    model = library.model
    is_call = inspect.ismethod(model) and model.__name__ in _CALLS
    owners = [model.__self__] if is_call else []
    for inner in map(Anatomy.of, (*owners, *library.members())):
        later = sentinels_of(library_of(inner.final), run_steps(inner.steps, X))
        found = np.fmin(found, sentinels_before(inner.steps, X, later))
    return found


def sentinels_before(steps: Sequence[Any], X: Any, later: Array) -> Array:
    """Those of the columns of ``X``, if the steps' outputs have the ``later`` ones."""
    if not steps:
        return later
    found = _traced(X, run_steps(steps, X), later)
    for step, Z in steps_with_inputs(steps, X):
        own = np.full(width(Z), library_of(step).sentinel())
        found = np.fmin(found, _traced(X, Z, own))
    return found


def _traced(X: Any, Z: Any, sentinels: Array) -> Array:
    """For each column of ``X``, the number that is missing by the time it is in ``Z``.

    That may also be one which a step replaces, by NaN or by another sentinel.
    """
    if Z is X:
        return sentinels
    are_tables = all(len(getattr(data, "shape", ())) == 2 for data in (X, Z))
    if not are_tables or width(X) * width(Z) > _MOST_PAIRS:
        return np.full(width(X), np.fmin.reduce(sentinels, initial=np.nan))
    found, outputs = np.full(width(X), np.nan), _numbers(Z)
    gaps = np.isnan(outputs) | (outputs == sentinels)
    wanted = (gaps.any(axis=0) | ~np.isnan(sentinels)) & ~gaps.all(axis=0)
    inputs = _numbers(X) if wanted.any() else outputs
    for column, gap, sentinel in zip(
        outputs.T[wanted], gaps.T[wanted], sentinels[wanted]
    ):
        if (rows := column == sentinel).any():  # as 0 outlasts a change of scale
            found[(rows == (inputs == sentinel).T).all(axis=1)] = sentinel
        is_copy = np.isclose(inputs[~gap].T, column[~gap], 1e-6, 0).all(axis=1)
        for j in np.flatnonzero(is_copy):
            replaced = np.unique(inputs[gap & ~np.isnan(inputs[:, j]), j])
            kept = inputs[~gap, j]
            are_outside = (replaced < kept.min()) | (replaced > kept.max())
            is_coded = len(replaced) == 1 or (len(replaced) and are_outside.all())
            found[j] = np.fmin(found[j], replaced[0] if is_coded else sentinel)
    return found


def _numbers(X: Any) -> Array:
    """A table as floats, with NaN for its columns of other values."""
    table = dense(as_table(X))
    if isinstance(table, np.ndarray) and is_numeric(table.dtype):
        return table.astype(np.float64)
    blank = np.full(len(table), np.nan)
    columns = [c if is_numeric(c.dtype) else blank for c in columns_of(table)]
    return np.array(columns, np.float64).T
