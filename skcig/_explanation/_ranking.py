"""Each row's strongest features, as a frame to read or one to store."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import take_rows
from .._types import Array, Indices, Mask
from . import _cells, _scales
from ._view import Viewable

_STRENGTHS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "positive": np.positive,
    "negative": np.negative,
}


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some cells of a table, row by row and strongest first. Ranks start at 1."""

    rows: Indices
    ranks: Indices
    columns: Indices

    @classmethod
    def of(cls, strength: Array, k: int) -> "Ranking":
        """Each row's ``k`` largest positive cells. A tie goes to the earlier column."""
        k = min(k, strength.shape[1])
        cutoff = np.partition(strength, -k, axis=1)[:, [-k]] if k else 0
        rows, columns = np.nonzero((strength >= cutoff) & (strength > 0))
        columns = columns[np.lexsort((-strength[rows, columns], rows))]
        ranks = 1 + np.arange(len(rows)) - np.searchsorted(rows, rows)
        return cls(rows[ranks <= k], ranks[ranks <= k], columns[ranks <= k])

    def close_calls(self, strength: Array, errors: Array) -> Mask:
        """Tell which cells lead the next of their row by no more than their errors."""
        rows, columns = self.rows, self.columns
        unlisted = strength.copy()
        unlisted[rows, columns] = -np.inf
        is_last = np.diff(rows, append=-1) != 0
        rivals = np.where(is_last, unlisted.argmax(axis=1)[rows], np.roll(columns, -1))
        behind = np.where(is_last, unlisted[rows, rivals], strength[rows, rivals])
        lead = strength[rows, columns] - behind
        return lead <= np.hypot(errors[rows, columns], errors[rows, rivals])


def check_count(k: int) -> None:
    """Require a number of things to list."""
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a positive integer, got {k!r}.")


def data_of(data: Any, chunk: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Return some rows of ``data`` as an array, or NaN of this shape if it is None."""
    if data is None:
        return np.full(shape, np.nan)
    return _cells.dense(take_rows(data, chunk))


def top_features(
    table: Viewable, k: int, by: str, present: bool, export: bool
) -> pd.DataFrame:
    """Do the work of ``Explanation.top``, for one that has a row axis."""
    check_count(k)
    if by == "auto":
        by = "positive" if _scales.is_one_sided(table) else "abs"
    if by not in _STRENGTHS:
        raise ValueError(f"by must be one of {['auto', *_STRENGTHS]}, got {by!r}.")
    if present and table.data is None:
        raise ValueError("present=True needs data, and this Explanation has none.")
    index = _storable(table._index) if export else table._index

    def reasons(chunk: slice) -> pd.DataFrame:
        values = _cells.dense(table.values[chunk])
        data, strength = (
            data_of(table.data, chunk, values.shape),
            _STRENGTHS[by](values),
        )
        if present:
            strength = np.where(_cells.is_present(data), strength, -np.inf)
        ranking = Ranking.of(strength, k)
        cells = ranking.rows, ranking.columns
        frame = pd.DataFrame(
            {
                "row": index[chunk][ranking.rows].to_flat_index(),
                "rank": ranking.ranks,
                "feature": table.feature_names[ranking.columns],
                **(_by_type(data[cells]) if export else {"value": data[cells]}),
                "attribution": values[cells],
            }
        )
        if export:
            frame["close"] = ranking.close_calls(strength, _errors(table, chunk))
        return frame

    frame = pd.concat(map(reasons, _cells.row_chunks(table.shape)), ignore_index=True)
    return frame.astype({"feature": "string"}) if export else frame.infer_objects()


def _errors(table: Viewable, chunk: slice) -> Array:
    """Combine the engine's error with the reference's, for some rows."""
    total = np.zeros(table.values[chunk].shape)
    for errors in (table.std_errors, table._support_errors):
        if errors is not None:
            total = np.hypot(total, np.nan_to_num(_cells.dense(errors[chunk])))
    return total


def _by_type(values: np.ndarray) -> dict[str, pd.Series]:
    """Split the user's values into a column of numbers and one of text."""
    cells = pd.Series(values, dtype=values.dtype).astype(object)
    is_number = np.array(
        [isinstance(cell, Real) and not isinstance(cell, bool) for cell in cells], bool
    )
    labels = _as_text(cells.mask(is_number))
    # A group of features has "" for a value, which a CSV file would read as missing.
    return {
        "number": cells.where(is_number).astype(np.float64),
        "label": labels.replace("", pd.NA),
    }


def _storable(index: pd.Index) -> pd.Index:
    """Keep labels that files and databases have a type for, and spell out the rest."""
    labels = pd.Series(index.to_flat_index().astype(object)).infer_objects()
    if labels.dtype.kind in "bifM":
        return pd.Index(labels)
    return pd.Index(_as_text(labels))


def _as_text(cells: pd.Series) -> pd.Series:
    def spell(cell: Any) -> str:
        return ", ".join(map(str, cell)) if isinstance(cell, tuple) else str(cell)

    return cells.astype(object).map(spell, na_action="ignore").astype("string")
