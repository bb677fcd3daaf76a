"""Holding a table to the user's own rows, for which it stands in."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._chunks import rows_per_batch, rows_per_chunk, slices
from .._inputs import as_table, is_numeric, own_copy, take_rows
from .._inputs.dtypes import held_dtypes
from .._inputs.loaders import parameters_of
from .._inputs.tables import is_tensor
from .._types import Indices, Sparse, Table, issparse
from .._warnings import warn
from .changes import differ
from .fitted import FittedModel
from .independence import check_filling

_N_ROWS = 16


def check_rows(model: FittedModel, X: Any, table: Table) -> None:
    """Refuse or warn, unless the model answers for ``table`` as for the user's X."""
    schema = model.features.schema
    check_filling(model, table)
    _check_dtypes(model, X, table)
    if issparse(X) != schema.is_sparse and not model.features.n_text_steps:
        _check_zeros(model, X if issparse(X) else table)
    if not (schema.tensors or schema.bundle or is_tensor(X) or issparse(table)):
        for rows in slices(len(table), rows_per_batch(table.shape[1])):
            _check_tensors(model, [schema.shaped(table)], table, rows)
    if schema.is_frame:
        _check_missing_values(model, X, table)
        _warn_of_other_dtypes(model, X, table)
        _warn_of_decimals(model, X, table)
        _warn_of_other_codes(model, table)
        _warn_of_other_columns(model, X, table)
    _warn_of_codes_for_levels(model, X, table)


def check_conversion(model: FittedModel, X: Any, table: Table) -> None:
    """A network is given tensors, but may prepare frames or arrays in its own way."""
    bundle, inputs = model.schema.bundle, [X]
    if bundle is not None and isinstance(X, tuple | Mapping):
        inputs = [X[key] for key in bundle.keys or range(len(X))]
    are_arrays = all(hasattr(own, "shape") and not issparse(own) for own in inputs)
    if are_arrays and not all(map(is_tensor, inputs)):
        _check_tensors(model, inputs, table, slice(_N_ROWS))


def _check_tensors(
    model: FittedModel, inputs: list[Any], table: Table, rows: slice
) -> None:
    if model.steps or not model.library.takes_tensors:
        return
    own = [own_copy(take_rows(each, rows)) for each in inputs]
    if model.call(partial(model.library.minds_conversion, own), take_rows(table, rows)):
        cure = " Or for the black box, pass a function that returns a NumPy array."
        cure = cure if model.schema.bundle is None else ""
        raise ValueError(
            "The model answers otherwise for X as it is than for tensors of the same "
            "numbers. Prepare the tensors as it does, and pass those." + cure
        )


def warn_of_outcomes(model: FittedModel) -> None:
    """A batch holds its labels beside the inputs, and a model may read them."""
    keys = getattr(model.schema.bundle, "keys", None) or ()
    needed = parameters_of(model.estimator, required=True)
    for key in {"label", "labels"}.intersection(keys).difference(needed):
        warn(
            f"X[{key!r}] is passed to the model as an input, and gets credit. If it is "
            "the outcome, leave it out of X; if not, give it another name."
        )


def tells_absent(model: FittedModel, rows: Sparse) -> bool:
    """Whether it tells an absent entry from a zero, as XGBoost does."""
    some = rows.reshape(-1, rows.shape[-1]).tocsr()[:_N_ROWS]
    try:
        if_sparse, if_dense = map(model.answers, (some, some.toarray()))
    except Exception:  # it takes only one kind, so the other can only mean the same
        return False
    return differ(if_sparse, if_dense, model.sample_answers)


def _check_zeros(model: FittedModel, rows: Sparse) -> None:
    """Sparse and dense rows stand for each other only if absent means 0."""
    if tells_absent(model, rows):
        seen, cure = ("dense", "X.toarray()")
        if model.schema.is_sparse:
            seen, cure = ("sparse", "scipy.sparse.csr_array(X)")
        raise ValueError(
            f"The model tells an absent entry from a zero, and fit saw {seen} rows. "
            f"Fit the explainer on rows like these, or pass {cure}."
        )


def _check_dtypes(model: FittedModel, X: Any, table: Table) -> None:
    """A path is of floats, and a model may scale bytes but take floats as they are."""
    if not (isinstance(table, np.ndarray) and is_numeric(table.dtype)):
        return
    seen, given = [model.schema.template.dtype.name], [table.dtype.name]
    if (bundle := model.schema.bundle) is not None:
        seen, given = bundle.dtypes, bundle.dtypes_in(X)
    if given != seen:
        rows = table[:_N_ROWS]
        what = f"{', '.join(given)} where fit saw {', '.join(seen)}"
        minds = any(_tells_integers(model, own) for own in (rows, model.sample))
    elif any("int" in dtype for dtype in given):
        rows = table[(np.abs(table) > 2**24).any(axis=1)][:_N_ROWS]
        what, minds = "integers that fit, on smaller ones, took for floats", False
    else:
        return
    if len(rows) and not model.steps and model.sample_answers.dtype.kind == "f":
        spread = float(np.ptp(model.sample_answers))
        minds |= model.library.minds_dtypes(given, model.schema.shaped(rows), spread)
    if minds:
        raise ValueError(
            f"X holds {what}, and the model tells these apart. Fit the explainer on "
            "rows like those of X."
        )


def _tells_integers(model: FittedModel, array: NDArray[Any]) -> bool:
    """Whether it answers otherwise for an array of integers than for their floats."""
    if model.may_run_own_code and array.dtype.kind in "iu":
        with suppress(Exception):  # if it refuses floats, it gets none
            rows = array[:_N_ROWS]
            as_floats = model.answers(rows.astype(np.float64))
            return differ(model.answers(rows), as_floats, model.sample_answers)
    return False


def _check_missing_values(model: FittedModel, X: Any, table: pd.DataFrame) -> None:
    """A table has only NaN, where the user's code may tell that from NA or null."""
    if not (model.may_run_own_code and _is_held_as_in_fit(model, X, table)):
        return
    is_missing = table.isna().to_numpy()
    gaps, size = np.flatnonzero(is_missing.any(axis=1)), rows_per_chunk(table.shape[1])
    for rows in (gaps[some] for some in slices(len(gaps), size)):
        if _tells_apart(model, X, table, rows):
            names = model.schema.names[is_missing.any(axis=0)].tolist()
            raise ValueError(
                "The model tells NaN from a null or pd.NA, and fit did not see the "
                f"kind of missing value in {names}. Fit the explainer on rows that "
                "have it, and no other in that column."
            )


def _warn_of_other_dtypes(model: FittedModel, X: Any, table: pd.DataFrame) -> None:
    """Numbers and times get the dtypes of ``fit``, and a step may mind that."""
    is_frame = isinstance(X, pd.DataFrame) or nw.dependencies.is_polars_dataframe(X)
    if not (model.may_run_own_code and is_frame) or table is X:
        return
    given = pd.DataFrame(as_table(X)).dtypes.to_dict()
    cast = [
        name
        for name, dtype in zip(table.columns, model.features.schema.dtypes)
        if (is_numeric(dtype) or dtype.kind in "mM") and given.get(name, dtype) != dtype
    ]
    if cast and _tells_apart(model, X, table, slice(rows_per_chunk(table.shape[1]))):
        warn(
            f"The columns {cast} have other dtypes than in fit, and the model answers "
            "differently for them. They are explained in the dtypes of fit, so "
            "`outputs` are not its predictions for X as it is. Give both one dtype."
        )


def _warn_of_decimals(model: FittedModel, X: Any, table: pd.DataFrame) -> None:
    """They become floats, and 0.8 is above ``Decimal("0.8")``."""
    if not (model.may_run_own_code and isinstance(X, pd.DataFrame)) or table is X:
        return
    names = [
        name
        for name in X.columns[X.dtypes == object].intersection(table.columns)
        if pd.api.types.infer_dtype(X[name]) == "decimal"
    ]
    chunks = slices(len(table), rows_per_chunk(table.shape[1])) if names else ()
    if any(_tells_apart(model, X, table, rows) for rows in chunks):
        warn(
            f"The decimals in {names} are explained as floats, for which the model "
            "answers differently, so `outputs` are not its predictions for X as it "
            "is. Convert them in the model, and compare them with floats."
        )


def _warn_of_other_columns(model: FittedModel, X: Any, table: pd.DataFrame) -> None:
    """A step may take whichever columns it finds, and a vectorizer whichever keys."""
    if not (model.may_run_own_code and len(table)):
        return
    others = model.schema.other_columns(X)
    rows = np.flatnonzero(others.notna().any(axis=1))[: rows_per_chunk(table.shape[1])]
    if not len(rows):
        return
    some = table.iloc[rows]
    whole = pd.concat([some, others.iloc[rows].set_axis(some.index)], axis=1)
    if _answers_differ(model, whole, some):
        warn(
            f"The model reads some of {others.columns.tolist()}, which fit did not "
            "see. They are left out, so `outputs` are not its predictions for X as it "
            "is. Fit the explainer on rows that have them, or drop them."
        )


def _warn_of_other_codes(model: FittedModel, table: pd.DataFrame) -> None:
    """A model that reads a category's codes takes a level for another if those move."""
    if not model.may_run_own_code:
        return
    moved, unlisted = [], model.features.unlisted
    pairs = zip(model.features.schema.dtypes, table.dtypes)
    for j, (own, now) in enumerate(pairs):
        is_category = isinstance(own, pd.CategoricalDtype) and j not in unlisted
        if is_category and not own.categories.equals(now.categories):
            used = np.setdiff1d(table.iloc[:, j].cat.codes, [-1])
            if (own.categories.get_indexer(now.categories[used]) != used).any():
                moved.append(j)
    if moved := [j for j in moved if j in model.read_by_codes]:
        warn(
            f"The model reads the codes of {model.schema.names[moved].tolist()}, whose "
            "levels are new, or have other codes than in fit. Give X the dtype on "
            "which the model was trained."
        )


def _warn_of_codes_for_levels(model: FittedModel, X: Any, table: Table) -> None:
    """A booster takes an array's numbers for codes, and a frame's categories by theirs.

    Between the two, a table keeps the numbers.
    """
    if isinstance(X, np.ndarray) and is_numeric(X.dtype):
        frame, rows = table, np.atleast_2d(X)[:_N_ROWS]
        cause = (
            "X is an array, whose numbers are taken for the levels of the categories "
            "that fit saw. The model itself reads them as their codes"
        )
    elif isinstance(X, pd.DataFrame) and isinstance(table, np.ndarray):
        frame, rows = X, X[:_N_ROWS]
        cause = (
            "fit saw an array, so the categories of X are taken for their values. The "
            "model itself reads their codes"
        )
    else:
        return
    has_levels = isinstance(frame, pd.DataFrame) and (frame.dtypes == "category").any()
    if has_levels and len(table) and _answers_differ(model, rows, table[:_N_ROWS]):
        cure = "Pass a frame" if frame is table else "Pass an array"
        warn(f"{cause}, so `outputs` are not its predictions for X as it is. {cure}.")


def _tells_apart(
    model: FittedModel, X: Any, table: pd.DataFrame, rows: slice | Indices
) -> bool:
    """:func:`_answers_differ`, for some rows of a frame that has the same columns."""
    try:
        own = take_rows(X[list(table.columns)], rows)
    except Exception:  # it has other names
        return False
    return _answers_differ(model, own, take_rows(table, rows))


def _answers_differ(model: FittedModel, X: Any, table: Table) -> bool:
    """Whether the model answers otherwise for the user's own rows than for a table."""
    try:
        own = model.answers_to_own(X)
    except Exception:  # it cannot take them as they are, so any answer will do
        return False
    return differ(own, model.answers(table), model.sample_answers)


def _is_held_as_in_fit(model: FittedModel, X: Any, table: pd.DataFrame) -> bool:
    """Other dtypes than those of ``fit`` are converted on purpose."""
    schema = model.features.schema
    if schema.polars:
        return bool(nw.dependencies.is_polars_dataframe(X))
    if not (schema.held and isinstance(X, pd.DataFrame)):
        return False
    has_columns = table.columns.isin(X.columns).all()
    return has_columns and held_dtypes(X[table.columns], table) == schema.held
