"""Refusing a model, or rows, for which a table cannot stand in for the user's data."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._chunks import rows_per_chunk, slices
from .._inputs import dtypes_of, take_rows
from .._inputs.dtypes import held_dtypes
from .._types import Sparse, Table
from .._warnings import warn
from .changes import differ
from .fitted import FittedModel

_N_ROWS = 16
_N_NEIGHBOURS = 256


def check_repeatable(model: FittedModel, table: Table) -> None:
    """A row must have one output, whenever it is asked for and in any company."""
    n = model.sample.shape[0]
    parts = [slice(None, None, max(1, n // _N_ROWS))]
    trials = [(model.sample, model.sample_answers, parts)]
    if model.may_run_own_code:
        parts += [slice(n // 2, None), slice(n - 1, None)]
    if model.may_run_own_code and table.shape[0] > n:
        # The rows of one customer or one day lie side by side, and a sample parts them.
        first = take_rows(table, slice(_N_NEIGHBOURS))
        trials.append((first, model.answers(first), [slice(1, None, 2)]))
    for rows, answers, parts in trials:
        if not any(
            differ(model.answers(take_rows(rows, some)), answers[some], answers)
            for some in parts
        ):
            continue
        if differ(model.answers(rows), answers, answers):
            raise ValueError(
                "The model gives different outputs for the same rows, so they cannot "
                "be explained. Switch off its randomness, such as dropout."
            )
        raise ValueError(
            "The model's output for a row depends on the other rows of the batch, so "
            "it cannot be explained. Look for a step that ranks, groups, standardises "
            "or fills by the batch, and have it learn those statistics in its fit."
        )


def check_dense_form(model: FittedModel, rows: Sparse) -> None:
    """After a dense ``fit``, refuse sparse rows if absent does not mean 0."""
    some = rows[:_N_ROWS]
    try:
        own, ours = map(model.answers, (some, some.toarray()))
    except Exception:  # it takes no sparse rows, so they can only mean zeros
        return
    if differ(own, ours, model.sample_answers):
        raise ValueError(
            "The model tells an absent entry from a zero, and fit saw dense rows. "
            "Fit the explainer on sparse rows, or pass X.toarray()."
        )


def check_missing_values(model: FittedModel, X: Any, table: pd.DataFrame) -> None:
    """A table has only NaN, where the user's code may tell that from NA or null."""
    if not (model.may_run_own_code and _is_held_as_in_fit(model, X, table)):
        return
    is_missing = table.isna().to_numpy()
    gaps, size = np.flatnonzero(is_missing.any(axis=1)), rows_per_chunk(table.shape[1])
    for rows in (gaps[some] for some in slices(len(gaps), size)):
        try:
            own = model.answers_to_own(take_rows(X[list(table.columns)], rows))
        except Exception:  # it cannot take the user's dtypes, so any answer will do
            return
        if differ(own, model.answers(take_rows(table, rows)), model.sample_answers):
            names = model.schema.names[is_missing.any(axis=0)].tolist()
            raise ValueError(
                "The model tells NaN from a null or pd.NA, and fit did not see the "
                f"kind of missing value in {names}. Fit the explainer on rows that "
                "have it, and no other in that column."
            )


def warn_of_other_codes(model: FittedModel, table: pd.DataFrame) -> None:
    """A model that reads a category's codes takes a level for another if those move."""
    features, moved = model.features, []
    for j in features.with_category_dtype(np.ones(table.shape[1], dtype=bool)):
        own, now = (dtypes_of(rows)[j].categories for rows in (features.sample, table))
        places = own.get_indexer(now)
        is_moved = ((places >= 0) & (places != np.arange(len(now)))).any()
        moved += [j] * bool(is_moved and j not in features.unlisted)
    if moved := [j for j in moved if j in model.read_by_codes]:
        warn(
            f"The model reads the codes of {model.schema.names[moved].tolist()}, whose "
            "levels have other codes than in fit, and so in the baselines. Give both "
            "the dtype on which the model was trained."
        )


def _is_held_as_in_fit(model: FittedModel, X: Any, table: pd.DataFrame) -> bool:
    """Other dtypes than those of ``fit`` are converted on purpose."""
    schema = model.features.schema
    if schema.polars:
        return bool(nw.dependencies.is_polars_dataframe(X))
    if not (schema.held and isinstance(X, pd.DataFrame)):
        return False
    has_columns = table.columns.isin(X.columns).all()
    return has_columns and held_dtypes(X[table.columns], table) == schema.held
