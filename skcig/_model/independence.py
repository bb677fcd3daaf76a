"""Refusing a model whose output for a row depends on more than that row's cells."""

from contextlib import suppress
from itertools import zip_longest

import numpy as np
import pandas as pd

from .._inputs import as_table, columns_of, is_numeric, missing_columns, take_rows
from .._inputs.mixing import stack_rows
from .._types import Table, issparse
from .anatomy import Anatomy
from .changes import differ, may_be_own_code
from .fitted import FittedModel
from .library import Library, library_of
from .trust import is_trusted

_N_ROWS = 16
_N_NEIGHBOURS = 256
_MOST_COLUMNS = 300
_MINDS_COMPANY = (
    "The model's output for a row depends on the other rows of the batch, so it cannot "
    "be explained. Look for a step that ranks, groups, encodes, standardises or fills "
    "by the batch, and have it learn that in its fit."
)


def check_repeatable(model: FittedModel, table: Table) -> None:
    """A row must have one output, whenever it is asked for and in any company."""
    n = model.sample.shape[0]
    parts = [slice(None, None, max(1, n // _N_ROWS))]
    trials = [(model.sample, model.sample_answers, parts)]
    if model.may_run_own_code:
        parts += [slice(n // 2, None), slice(n - 1, None)]
        parts += [slice(i, i + 1) for i in _rows_of_each_level(model)]
        parts += [slice(i, i + 1) for i in _shortest_rows(model)]
    if model.may_run_own_code and table.shape[0] > n:
        # The rows of one customer or one day lie side by side, and a sample parts them.
        first = take_rows(table, slice(_N_NEIGHBOURS))
        trials.append((first, model.answers(first), [slice(1, None, 2)]))
    for rows, answers, parts in trials:
        if not _steps_mind_company(model, rows, parts[0]) and not any(
            differ(
                model.answers(take_rows(rows, some)),
                answers[some],
                answers,
                eps=model.precision,
            )
            and not _is_only_rounding(model, rows, some)
            for some in parts
        ):
            continue
        if differ(model.answers(rows), answers, answers):
            raise ValueError(
                "The model gives different outputs for the same rows, so they cannot "
                "be explained. Switch off its randomness, such as dropout."
            )
        raise ValueError(_MINDS_COMPANY)


def _steps_mind_company(model: FittedModel, rows: Table, some: slice) -> bool:
    """Trees can hide on these rows what they would show on others, such as a clip."""
    return model.has_own_steps and any(
        _floats_differ(own, cells, some)
        for own, cells in _after_steps(model, rows, some)
        if own.dtype.kind == cells.dtype.kind == "f"
    )


def _is_only_rounding(model: FittedModel, rows: Table, some: slice) -> bool:
    """A product of matrices rounds by the batch, and a split may lie on that digit."""
    if not _is_all_trusted(model.library):
        return False
    pairs = _after_steps(model, rows, some) if model.steps else []
    rounded = [
        own.dtype.kind == cells.dtype.kind == "f"
        and not _floats_differ(own, cells, some)
        for own, cells in pairs
        if not own.equals(cells.iloc[some].set_axis(own.index))
    ]
    has_inner_steps = any(Anatomy.of(own).steps for own in model.library.members())
    is_seen = bool(pairs) or not model.has_own_steps
    return all(rounded) and (bool(rounded) or (has_inner_steps and is_seen))


def _is_all_trusted(library: Library) -> bool:
    return is_trusted(library.model) and all(
        not may_be_own_code(own.steps) and _is_all_trusted(library_of(own.final))
        for own in map(Anatomy.of, library.members())
    )


def _after_steps(
    model: FittedModel, rows: Table, some: slice
) -> list[tuple[pd.Series, pd.Series]]:
    """Each column that the final model gets, for some of the rows and for them all."""
    whole, part = (model.call(as_table, own) for own in (rows, take_rows(rows, some)))
    if issparse(whole) or whole.ndim != 2 or whole.shape[1] > _MOST_COLUMNS:
        return []
    return list(zip(columns_of(part), columns_of(whole)))


def _floats_differ(own: pd.Series, cells: pd.Series, some: slice) -> bool:
    whole = cells.to_numpy(float)
    return differ(own.to_numpy(float), whole[some], whole)


def check_index(model: FittedModel) -> None:
    """The rows along a path have no labels, and the index has no attribution."""
    sample, usual = model.sample, model.sample_answers
    if not (model.may_run_own_code and isinstance(sample, pd.DataFrame)):
        return
    error = None
    try:
        labels = pd.RangeIndex(1, len(sample) + 1, name=sample.index.name)
        if not differ(model.answers(sample.set_axis(labels)), usual, usual):
            return
    except Exception as raised:
        error = raised
    raise ValueError(
        "The model reads the index of X, which can be given no credit. Make it a "
        "column with X.reset_index(), and have the model read that column."
    ) from error


def _rows_of_each_level(model: FittedModel) -> list[int]:
    """A step that encodes by the batch gives any lone row the first level."""
    is_known = model.steps and not (model.is_custom or model.has_own_steps)
    if is_known or not model.schema.is_frame:
        return []
    firsts = []
    for cells in columns_of(model.sample):
        if cells.dtype.kind != "f":
            with suppress(TypeError):  # lists, which no encoder takes
                firsts.append(np.flatnonzero(~cells.duplicated()).tolist())
    # A level of each column in turn, until there are enough.
    in_turn = (i for rows in zip_longest(*firsts) for i in rows if i is not None)
    return list(dict.fromkeys(in_turn))[:_N_ROWS]


def _shortest_rows(model: FittedModel) -> set[int]:
    """A network may pad a sequence to the longest in its batch."""
    sample, bundle = model.sample, model.schema.bundle
    if not (isinstance(sample, np.ndarray) and is_numeric(sample.dtype)):
        return set()
    lengths = [sample[:, run].sum(axis=1) for run in (bundle.runs if bundle else ())]
    return {int(own.argmin()) for own in [np.count_nonzero(sample, axis=1), *lengths]}


def check_company(model: FittedModel, rows: Table) -> None:
    """For a few rows unlike those of ``fit``, which a step may fill from the batch."""
    if not (model.has_own_steps and rows.shape[0]):
        return
    both = stack_rows(model.schema, rows, model.sample)
    if _steps_mind_company(model, both, slice(rows.shape[0])):
        raise ValueError(_MINDS_COMPANY)


def check_filling(model: FittedModel, table: Table) -> None:
    """A missing value must not be filled from other rows, nor change their outputs."""
    if not model.may_run_own_code or issparse(table) or not table.shape[0]:
        return
    if not (
        columns := sorted({*missing_columns(table).tolist()} - model.tried_missing)
    ):
        return
    sample, usual = model.sample, model.sample_answers
    is_gap = np.zeros(sample.shape[0], dtype=bool)
    is_gap[1:-1:4] = True
    cells = np.outer(is_gap, np.isin(range(table.shape[1]), columns))
    gaps, known = np.flatnonzero(is_gap), np.flatnonzero(~is_gap)
    # Beside one known row, a mean or a neighbour is that row's value. Try two unlike.
    ranked = known[np.argsort(usual.reshape(len(usual), -1)[known, -1])]
    parts = [np.r_[i, gaps, i] for i in ranked[[0, -1]]]
    try:
        masked = pd.DataFrame(sample).mask(cells & ~pd.isna(np.asarray(sample)))
        rows = model.schema.conform(as_table(masked), source=masked)
        whole = model.answers(rows)
        trials = [(model.answers(take_rows(rows, part)), whole[part]) for part in parts]
    except Exception:  # it takes no missing values, and will say so itself
        return
    trials.append((whole[known], usual[known]))
    if any(differ(*trial, usual) for trial in trials):
        raise ValueError(
            f"With missing values in {model.schema.names[columns].tolist()}, the "
            "model's output for a row depends on the other rows of the batch, so it "
            "cannot be explained. A step may fill them from the batch, as "
            "X.fillna(X.mean()) does, or make floats of integers. Use an imputer."
        )
    model.tried_missing.update(columns)
