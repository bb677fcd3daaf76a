"""The cells of a table that hold a sentinel, for all that describes the table itself.

A mean, a density or a chart must not take -999 for a very low income.
"""

from typing import TypeAlias

import numpy as np
import pandas as pd

from .._engines.sentinels import Sentinels
from .._inputs import sample_rows, take_rows
from .._inputs.mixing import stack_rows
from .._inputs.rows import extreme_rows
from .._types import Indices, Table, issparse
from .fitted import FittedModel
from .replaced import MOST_IN_A_COLUMN, numbers_of, passes_zero_on
from .sentinels import sentinels_before, sentinels_of

#: For some columns, the numbers in them that the model reads as missing.
Gaps: TypeAlias = dict[int, list[float]]


def find_gaps(model: FittedModel, table: Table, read: Sentinels | None = None) -> Gaps:
    """The sentinels, but for a 0 that a ratio avoids and another output keeps."""
    gaps = find_sentinels(model, table, read)
    zeros = np.array([j for j in gaps if 0 in gaps[j]], dtype=np.intp)
    if len(zeros) and model.has_own_steps:
        with model.running(_shown(model, table, {})) as inputs:
            if 0 not in sentinels_of(model.library, inputs.final).columns:
                places = pd.Index(model.columns).get_indexer(zeros)
                for j in zeros[passes_zero_on(inputs.steps, inputs.first, places)]:
                    gaps[j].remove(0)
    return {j: numbers for j, numbers in gaps.items() if numbers}


def find_sentinels(model: FittedModel, table: Table, read: Sentinels | None) -> Gaps:
    """``read`` are those of the model's input that a reader has found."""
    gaps: Gaps = {}
    read = read or Sentinels()
    can_have = model.may_run_own_code or model.library.members() or read.columns
    if issparse(table) or not (can_have or np.isfinite(model.library.sentinel())):
        return gaps
    for _ in range(MOST_IN_A_COLUMN):
        rows = _shown(model, table, gaps)
        found = read | sentinels_in(model, rows)
        known = pd.DataFrame(with_nan(rows, gaps))
        new = [
            (j, number)
            for number, columns in sorted(found.columns.items())
            for j in model.columns[columns].tolist()
            if (known.iloc[:, j] == number).any() and known.iloc[:, j].nunique() > 1
        ]
        if not new:
            break
        for j, number in new:
            gaps.setdefault(j, []).append(number)
    return gaps


def sentinels_in(model: FittedModel, rows: Table) -> Sentinels:
    """Those of the model's input, as far as these rows show them."""
    with model.running(rows) as inputs:
        later = sentinels_of(model.library, inputs.final)
        return sentinels_before(inputs.steps, inputs.first, later)


def _shown(model: FittedModel, table: Table, known: Gaps) -> Table:
    """A rare sentinel shows only in the rows that hold it, and it is an extreme."""
    shown = np.union1d(sample_rows(table), extreme_rows(with_nan(table, known)))
    rows = take_rows(table, shown)
    is_few = len(table) < len(model.sample)
    return stack_rows(model.schema, model.sample, rows) if is_few else rows


def has_new_extremes(table: Table, sample: Table) -> bool:
    """Whether a whole number lies beyond the sample's, or is a 0 that it lacks."""
    cells, usual = numbers_of(table), numbers_of(sample)
    is_beyond = (cells < np.fmin.reduce(usual)) | (cells > np.fmax.reduce(usual))
    is_new = is_beyond | ((cells == 0) & ~(usual == 0).any(axis=0))
    return bool((is_new & (cells == cells.round())).any())


def rows_with_other_gaps(table: Table, gaps: Gaps, sample: Table) -> Indices:
    """The first row that holds each sentinel which the sample lacks."""
    rows = []
    for j, numbers in gaps.items():
        column, shown = (pd.DataFrame(own).iloc[:, j] for own in (table, sample))
        rows += [(column == v).argmax() for v in numbers if not (shown == v).any()]
    return np.unique(np.array(rows, dtype=np.intp))


def with_nan(table: Table, gaps: Gaps) -> Table:
    """The table with NaN in place of its sentinels."""
    if not gaps:
        return table
    frame = pd.DataFrame(table).copy(deep=False)
    for j, numbers in gaps.items():
        frame.isetitem(j, frame.iloc[:, j].mask(frame.iloc[:, j].isin(numbers)))
    return frame if isinstance(table, pd.DataFrame) else frame.to_numpy()
