"""Each row's strongest features or pairs, as a frame to read or one to store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import take_rows
from .._types import Array, Indices, Mask
from . import _cells, _scales
from ._export import storable, value_columns, with_plain_dtypes
from ._lines import NamedLines
from ._rows import BaseResult
from ._view import Viewable
from ._wording import Phrase, Wording, named_features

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
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"k must be a positive integer, got {k!r}.")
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


def top_features(
    table: Viewable,
    k: int,
    by: str,
    present: bool,
    exclude: Any,
    wording: Mapping[str, Phrase] | None,
    export: bool,
) -> pd.DataFrame:
    """Do the work of ``Explanation.top``, for one that has a row axis."""
    if by == "auto":
        by = "positive" if _scales.is_one_sided(table) else "abs"
    if by not in _STRENGTHS:
        raise ValueError(f"by must be one of {['auto', *_STRENGTHS]}, got {by!r}.")
    if present and table.data is None:
        raise ValueError("present=True needs data, and this Explanation has none.")
    excluded = [] if exclude is None else named_features(table, exclude)
    phrases = None if wording is None else Wording(table, wording)

    def reasons(chunk: slice) -> tuple[Ranking, dict[str, Any]]:
        values = _cells.dense(table.values[chunk])
        data = _data_of(table.data, chunk, values.shape)
        strength = _STRENGTHS[by](values)
        strength[:, excluded] = -np.inf
        if present:
            strength[~_cells.is_present(data)] = -np.inf
        ranking = Ranking.of(strength, k)
        cells = ranking.rows, ranking.columns
        columns = {"feature": table.feature_names[ranking.columns]}
        columns |= value_columns(data[cells], "value", export)
        before = np.full(len(ranking.rows), None)
        if table._is_change:
            before = _data_of(table._before, chunk, values.shape)[cells]
            columns |= value_columns(before, "before", export)
        columns["attribution"] = values[cells]
        if export:
            columns["close"] = ranking.close_calls(strength, _errors(table, chunk))
        if phrases is not None:
            old, new = (pd.Series(v, dtype=v.dtype) for v in (before, data[cells]))
            columns["text"] = np.array(phrases.texts(ranking.columns, new, old), object)
        return ranking, columns

    return _as_frame(reasons, _cells.row_chunks(table.shape), table._index, export)


def top_pairs(
    table: BaseResult, held: NamedLines, k: int, export: bool
) -> pd.DataFrame:
    """Do the work of ``Interactions.top``, for those that have a row axis."""
    lines, columns = held.pairs()
    ends = np.sort([held.named[lines], columns], axis=0)

    def reasons(chunk: slice) -> tuple[Ranking, dict[str, Any]]:
        pairs = held.cells[chunk][:, lines, columns]
        ranking = Ranking.of(np.abs(pairs), k)
        rows, (i, j) = ranking.rows, ends[:, ranking.columns]
        data = _data_of(table.data, chunk, (len(pairs), table.shape[-1]))
        return ranking, {
            "first": table.feature_names[i],
            "second": table.feature_names[j],
            **value_columns(data[rows, i], "first_value", export),
            **value_columns(data[rows, j], "second_value", export),
            "interaction": pairs[rows, ranking.columns],
        }

    return _as_frame(reasons, held.chunks(), table._index, export)


def _as_frame(
    reasons: Callable, chunks: list[slice], index: pd.Index, export: bool
) -> pd.DataFrame:
    """Join the reasons of all chunks, each after its row's label and its rank."""
    index, parts = storable(index) if export else index, []
    for chunk in chunks:
        ranking, columns = reasons(chunk)
        labels = index[chunk][ranking.rows].to_flat_index()
        parts.append(pd.DataFrame({"row": labels, "rank": ranking.ranks, **columns}))
    frame = pd.concat(parts, ignore_index=True)
    if not export:
        return with_plain_dtypes(frame)
    names = frame.columns.intersection(["feature", "first", "second", "text"])
    return frame.astype(dict.fromkeys(names, "string"))


def _data_of(data: Any, chunk: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Return some rows of ``data`` as an array, or NaN of this shape if it is None."""
    if data is None:
        return np.full(shape, np.nan)
    return _cells.exact(take_rows(data, chunk))


def _errors(table: Viewable, chunk: slice) -> Array:
    """Combine the engine's error with the reference's, for some rows."""
    total = np.zeros(table.values[chunk].shape)
    for errors in (table.std_errors, table._support_errors):
        if errors is not None:
            total = np.hypot(total, np.nan_to_num(_cells.dense(errors[chunk])))
    return total
