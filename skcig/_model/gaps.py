"""The cells of a table that hold a sentinel, for all that describes the table itself.

A mean, a density or a chart must not take -999 for a very low income.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._inputs import take_rows
from .._inputs.mixing import stack_rows
from .._inputs.rows import extreme_rows
from .._types import Array, Table, issparse
from .fitted import FittedModel
from .sentinels import sentinels_before, sentinels_of

#: For some columns, the numbers in them that the model reads as missing.
Gaps: TypeAlias = dict[int, list[float]]

_MOST_IN_A_COLUMN = 8


def find_gaps(
    model: FittedModel, table: Table, trace: Callable[[Any], Array] | None = None
) -> Gaps:
    """``trace`` gives the sentinel, or NaN, of each column of the model's input."""
    gaps: Gaps = {}
    can_have = model.may_run_own_code or model.library.members() or trace
    if issparse(table) or not (can_have or np.isfinite(model.library.sentinel())):
        return gaps
    for _ in range(_MOST_IN_A_COLUMN):
        # A rare one shows only in the rows that hold it, and it is an extreme.
        extremes = take_rows(table, extreme_rows(with_nan(table, gaps)))
        rows = stack_rows(model.schema, model.sample, extremes)
        with model.running(_filled(rows, gaps)) as inputs:
            if trace is None:
                later = sentinels_of(model.library, inputs.final)
                found = sentinels_before(inputs.steps, inputs.first, later)
            else:
                found = trace(inputs.first)
        marked = ~np.isnan(found)
        known = pd.DataFrame(with_nan(rows, gaps))
        new = {
            j: value
            for j, value in zip(model.columns[marked].tolist(), found[marked].tolist())
            if (known.iloc[:, j] == value).any() and known.iloc[:, j].nunique() > 1
        }
        if not new:
            break
        gaps |= {j: [*gaps.get(j, ()), value] for j, value in new.items()}
    return gaps


def with_nan(table: Table, gaps: Gaps) -> Table:
    """The table with NaN in place of its sentinels."""
    return _replaced(table, gaps, lambda known: np.nan)


def _filled(table: Table, gaps: Gaps) -> Table:
    """The same with a real value, so that the column's next sentinel shows."""
    return _replaced(table, gaps, lambda known: known.dropna().iloc[0])


def _replaced(table: Table, gaps: Gaps, fill: Callable[[pd.Series], Any]) -> Table:
    if not gaps:
        return table
    frame = pd.DataFrame(table).copy(deep=False)
    for j, sentinels in gaps.items():
        is_gap = (column := frame.iloc[:, j]).isin(sentinels)
        frame.isetitem(j, column.mask(is_gap, fill(column[~is_gap])))
    return frame if isinstance(table, pd.DataFrame) else frame.to_numpy()
