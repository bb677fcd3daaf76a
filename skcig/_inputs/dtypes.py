"""Casting columns: to the dtypes of ``fit``, and back to those the user held."""

from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._types import Mask, Table
from .tables import clean_column, is_numeric

_NULLABLE = {"integer": ["Int64"], "boolean": ["boolean"]}


def cast(
    column: pd.Series,
    dtype: Any,
    name: str,
    missing: Any,
    has_long_integers: bool = False,
) -> pd.Series:
    """Give ``column`` this dtype, where that loses nothing.

    Text takes ``missing`` for its missing values.
    """
    if is_numeric(dtype):
        numbers = narrowed(to_numbers(column, name).to_numpy(), dtype)
        return pd.Series(numbers, column.index, name=column.name)
    if isinstance(dtype, pd.CategoricalDtype):
        _check_kind(column, dtype.categories, name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column
        known = column.isna() | column.isin(dtype.categories)
        if not known.all():
            new = column[~known].unique()
            if new.dtype.kind == "f" and dtype.categories.dtype.kind in "iu":
                new = narrowed(new, dtype.categories.dtype)  # a null made them floats
            levels = [*dtype.categories, *new]
            dtype = pd.CategoricalDtype(levels, ordered=dtype.ordered)
        return column.astype(object).astype(dtype)
    if dtype.kind == "M":
        return _to_times(column, dtype, name)
    if dtype.kind == "m" and _kind(column.dropna()) == "numbers":
        raise ValueError(
            f"Column {name!r} held durations in fit, but holds numbers now. Convert it "
            "with pd.to_timedelta, and give their unit."
        )
    if dtype.kind == column.dtype.kind == "m":
        return in_unit(column, dtype)
    if pd.api.types.is_string_dtype(dtype):
        # An object column may have held anything, such as integers too long for floats.
        if is_numeric(column.dtype) and not has_long_integers:
            _check_kind(column, pd.Index(["text"]), name)
    else:
        missing = None
    return column.astype(object).where(column.notna(), missing).astype(dtype)


def narrowed(numbers: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The numbers in this dtype, or as they are if it would change any."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = numbers.astype(dtype)
    return converted if (converted == numbers).all() else numbers


def with_nulls(dtype: Any) -> Any:
    """The dtype of pandas that holds the same numbers, and nulls too."""
    return pd.array(np.zeros(0, dtype)).dtype


def _check_kind(column: pd.Series, levels: pd.Index, name: str) -> None:
    """A code read as 3 where ``fit`` saw "3" would pass for a new level."""
    now, then = (_kind(values) for values in (column.dropna().unique(), levels))
    if {now, then} == {"numbers", "text"}:
        raise ValueError(
            f"Column {name!r} holds {now}, but held {then} in fit. Convert it with "
            "astype, or give read_csv its dtype."
        )


def _kind(values: Any) -> str | None:
    kind = pd.api.types.infer_dtype(np.asarray(values, dtype=object))
    numbers = dict.fromkeys(("integer", "floating", "boolean"), "numbers")
    return (numbers | {"string": "text"}).get(kind)


def _to_times(column: pd.Series, dtype: Any, name: str) -> pd.Series:
    """Dates, without guessing at 01/02/2020 or moving a clock to another zone."""
    try:
        if _kind(column.dropna()) == "numbers":
            raise ValueError("it holds numbers")
        times = pd.to_datetime(column, format="ISO8601")
        zone = getattr(dtype, "tz", None)
        if times.notna().any() and str(times.dt.tz) != str(zone):
            raise ValueError(f"its time zone is {times.dt.tz}, not {zone}")
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
        raise ValueError(
            f"Column {name!r} held dates in fit; convert it with pd.to_datetime. "
            f"Now {cause}."
        ) from error
    if zone is not None and times.dt.tz is None:  # all are missing
        return times.dt.tz_localize(zone)
    return in_unit(times, dtype)


def as_times(column: pd.Series) -> pd.Series:
    """Periods, and dates that are held as objects, as datetime64; all else as it is."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    is_object = column.dtype == object
    if is_object and pd.api.types.infer_dtype(column.dropna()) in ("date", "datetime"):
        return pd.to_datetime(column, utc=True, errors="coerce").dt.tz_localize(None)
    return column


def in_unit(times: pd.Series, dtype: Any) -> pd.Series:
    """Dates or durations in this dtype, unless its unit is too coarse for them."""
    converted = times.astype(dtype)
    return converted if ((converted == times) | times.isna()).all() else times


def to_numbers(column: pd.Series, name: str) -> pd.Series:
    """A column that held numbers in ``fit``, as numbers."""
    if not is_numeric(column.dtype):
        column = clean_column(column.astype(object))
    try:
        return pd.to_numeric(column)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {name!r} held numbers in fit, but not now: {error}"
        ) from error


def held_dtypes(X: Any, table: pd.DataFrame) -> dict[int, list[str]]:
    """For each column that reading ``X`` changed, the casts that change it back."""
    if isinstance(X, pd.DataFrame):
        return {
            j: _pandas_casts(X.iloc[:, j])
            for j, (held, clean) in enumerate(zip(X.dtypes, table.dtypes))
            if held != clean
        }
    if not nw.dependencies.is_polars_dataframe(X):
        return {}
    dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
    return {
        j: casts for j, dtype in enumerate(dtypes) if (casts := _polars_casts(dtype))
    }


def restore(
    frame: pd.DataFrame, held: dict[int, list[str]], none_columns: list[Any]
) -> pd.DataFrame:
    """Apply :func:`held_dtypes`, except to a column that it would truncate."""
    frame = frame.copy(deep=False)
    for j, casts in held.items():
        column = frame.iloc[:, j]
        with suppress(TypeError, ValueError):
            for dtype in casts:
                column = column.astype(dtype)
            if column.dtype == object:
                missing = None if column.name in none_columns else np.nan
                column = column.where(column.notna(), missing)
            frame.isetitem(j, column)
    return frame


def single_columns(X: Any) -> Mask:
    """The columns of an array or a pandas frame that hold single-precision floats."""
    if isinstance(X, pd.DataFrame):
        return (X.dtypes == np.float32).to_numpy()
    return np.array([isinstance(X, np.ndarray) and X.dtype == np.float32])


def with_dtype(X: Any, columns: Mask, dtype: type) -> Any:
    """A copy in which those of :func:`single_columns` have this dtype."""
    if isinstance(X, pd.DataFrame):
        return X.astype(dict.fromkeys(X.columns[columns], dtype))
    return X.astype(dtype)


def none_columns(frame: Table) -> list[Any]:
    """The object columns in which a missing value is None."""
    if not isinstance(frame, pd.DataFrame):
        return []
    return [
        name
        for name, dtype in frame.dtypes.items()
        if dtype == object and any(value is None for value in frame[name].to_numpy())
    ]


def nan_columns(X: Any) -> list[str]:
    """The columns of a polars frame that have NaN, and no null."""
    if not nw.dependencies.is_polars_dataframe(X):
        return []
    return [
        column.name
        for column in nw.from_native(X, eager_only=True).iter_columns()
        if column.dtype.is_float() and not column.null_count() and column.is_nan().any()
    ]


def to_polars(table: pd.DataFrame, nan_columns: list[str]) -> Any:
    """Left to itself, polars makes NaN null, and an Enum's levels lose their codes."""
    frame = nw.from_native(nw.from_native(table, eager_only=True).to_polars())
    enums = [
        nw.col(name).cast(nw.String).cast(nw.Enum(dtype.categories))
        for name, dtype in table.dtypes.items()
        if getattr(dtype, "ordered", False)
    ]
    changes = [*enums, *(nw.col(name).fill_null(np.nan) for name in nan_columns)]
    return (frame.with_columns(changes) if changes else frame).to_native()


def _pandas_casts(column: pd.Series) -> list[str]:
    if column.dtype != object:
        return [str(column.dtype)]
    kind = pd.api.types.infer_dtype(column.dropna())
    return [*_NULLABLE.get(kind, []), "object"]


def _polars_casts(dtype: Any) -> list[str]:
    if dtype.is_integer():
        return [str(dtype)]  # pandas has a nullable dtype of the same name
    if dtype == nw.Boolean:
        return ["boolean"]
    return ["date32[pyarrow]"] if dtype == nw.Date else []
