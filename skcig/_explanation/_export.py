"""The user's values and row labels, as columns of a frame to read or to store."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

_EXACT_IN_A_FLOAT = 2**53


def value_columns(values: np.ndarray, name: str, export: bool) -> dict[str, Any]:
    """One column of values; or for export, one of numbers and one of text.

    ``name`` is "value", with any prefix, or "before".
    """
    if not export:
        return {name: pd.Series(values, dtype=values.dtype)}
    cells = pd.Series(values, dtype=values.dtype).astype(object)
    is_number = np.array([_fits_a_float(cell) for cell in cells], bool)
    pattern = "{}_before" if name == "before" else name.replace("value", "{}")
    # A group of features has "" for a value, which a CSV file would read as missing.
    return {
        pattern.format("number"): cells.where(is_number).astype(np.float64),
        pattern.format("label"): _as_text(cells.mask(is_number)).replace("", pd.NA),
    }


def with_plain_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    """Infer the dtypes of a frame's object columns, where that loses no digits."""
    frame = frame.copy(deep=False)
    for j in np.flatnonzero(frame.dtypes == object):
        frame.isetitem(j, with_plain_dtype(frame.iloc[:, j]))
    return frame


def storable(index: pd.Index) -> pd.Index:
    """Keep labels that files and databases have a type for, and spell out the rest."""
    labels = with_plain_dtype(pd.Series(index.to_flat_index().astype(object)))
    return pd.Index(labels if labels.dtype.kind in "bifM" else _as_text(labels))


def as_series(given: Any) -> pd.Series:
    """A value for each row. Left to pandas, long integers beside a gap lose digits."""
    series = pd.Series(given)
    if series.dtype.kind == "f" and (series.abs() >= _EXACT_IN_A_FLOAT).any():
        return with_plain_dtype(pd.Series(list(given), series.index, object))
    return series


def with_plain_dtype(cells: pd.Series) -> pd.Series:
    inferred = cells.infer_objects()
    if cells.dtype == object and inferred.dtype.kind == "f":
        large = cells[inferred.abs().to_numpy() >= _EXACT_IN_A_FLOAT]
        return inferred if all(map(_fits_a_float, large)) else cells
    return inferred


def _fits_a_float(cell: Any) -> bool:
    if isinstance(cell, Integral):
        return not isinstance(cell, bool) and abs(int(cell)) <= _EXACT_IN_A_FLOAT
    return isinstance(cell, Real)


def _as_text(cells: pd.Series) -> pd.Series:
    def spell(cell: Any) -> str:
        return ", ".join(map(str, cell)) if isinstance(cell, tuple) else str(cell)

    return cells.astype(object).map(spell, na_action="ignore").astype("string")
