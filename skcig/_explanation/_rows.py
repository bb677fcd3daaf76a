"""What Explanation and Interactions share: rows that can be counted and selected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import pandas as pd

from .._inputs.labels import SHUFFLED, is_mask, is_shuffled, labels_of, selected
from .._inputs.tables import is_tensor
from .._storage import without_other_labels
from .._warnings import warn
from . import _cells
from ._mixed import MixedTable

R = TypeVar("R", bound="BaseResult")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseResult(ABC):
    """Numbers about some rows, or about a single one, which then has no row axis."""

    #: The fields that have an entry for each row.
    _ROW_FIELDS: ClassVar[tuple[str, ...]] = ("data", "targets")

    values: Any
    feature_names: np.ndarray
    data: Any = None
    targets: Any = None
    output_name: str | None = None
    # The labels of the user's rows, where `data` has no index, as for a Series of
    # texts. False if they had none, whatever index `data` has. None if `data` tells.
    _row_labels: pd.Index | Literal[False] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``values``."""
        return self.values.shape

    @property
    @abstractmethod
    def _is_row(self) -> bool: ...

    def __len__(self) -> int:
        if self._is_row:
            raise TypeError(f"A single row of {type(self).__name__} has no length.")
        return self.shape[0]

    def __iter__(self: R) -> Iterator[R]:
        return (self._select_rows(i) for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_cells.dense(self.values), dtype=dtype, copy=copy)

    @property
    def _index(self) -> pd.Index:
        given = self._given_index
        labels = _cells.row_labels(self.data, len(self)) if given is None else given
        return without_other_labels(labels)

    @property
    def _given_index(self) -> pd.Index | None:
        """The labels that the user's rows had, by which other things are paired."""
        if self._row_labels is None:
            return self.data.index if _cells.has_index(self.data) else None
        return None if self._row_labels is False else self._row_labels

    def _of_rows(self: R, X: Any, single: bool) -> R:
        """Finish the result for the user's ``X``: one row, or labelled as it is."""
        if single:
            return self._select_rows(0)
        if is_shuffled(X):
            return self._shuffled()
        if (labels := labels_of(X)) is None or len(labels) != len(self):
            return self._unlabelled()
        return self._with(_row_labels=None if _cells.has_index(self.data) else labels)

    def _shuffled(self: R) -> R:
        """Mark the rows as not in the order of the user's data."""
        numbers = pd.RangeIndex(len(self), name=SHUFFLED)
        return self._unlabelled()._with(_row_labels=numbers)

    def _unlabelled(self: R) -> R:
        """Number the rows afresh, since any index of theirs is none of the user's."""
        data = self.data
        if isinstance(data, pd.DataFrame):
            data = data.reset_index(drop=True)
        elif isinstance(data, MixedTable):
            data = MixedTable(data.terms, data.others.reset_index(drop=True))
        return self._with(data=data, _row_labels=False)

    def _with(self: R, **given: Any) -> R:
        return replace(self, **given)

    def _map(self: R, change: Callable, names: tuple[str, ...] = (), **given: Any) -> R:
        """Apply ``change`` to the named fields that are set; by default, to all."""
        old = {name: getattr(self, name) for name in names or self._ROW_FIELDS}
        new = {name: change(value) for name, value in old.items() if value is not None}
        return self._with(**new, **given)

    def _select_rows(self: R, key: Any) -> R:
        if _may_be_labels(key):
            _check_positions(pd.Index(key), self._index)
        rows = _row_positions(key, len(self), self._given_index)
        positions, labels = np.atleast_1d(rows), self._row_labels
        batch = self._map(
            lambda field: _cells.take(field, positions, axis=0),
            _row_labels=labels[positions] if isinstance(labels, pd.Index) else labels,
        )
        return batch if rows.ndim else batch._only_row()

    def _only_row(self: R) -> R:
        """Drop the row axis of a table of one row."""
        return self._map(_cells.drop_row_axis)


def _row_positions(key: Any, n_rows: int, labels: pd.Index | None) -> Any:
    """Find the position of one row, or those of several."""
    if labels is not None and is_shuffled(labels):
        _check_own_mask(key)
    if is_mask(key):
        key = selected(labels, key)
    if not isinstance(key, slice):
        key = np.asarray(key) if np.size(key) else np.arange(0)
        is_whole = key.shape == (n_rows,) and key.dtype.kind in "iu"
        if is_whole and n_rows > 4 and np.isin(key, (0, 1)).all():
            raise IndexError(
                "The key repeats the positions 0 and 1. For a mask, pass booleans, as "
                "in explanation[flags == 1]."
            )
    rows = np.arange(n_rows)[key]
    if rows.ndim > 1:
        raise IndexError("Select rows with an integer, a slice or a 1-D array.")
    return rows


def _may_be_labels(key: Any) -> bool:
    """An Index of integers, or the column of them that ``top`` returns."""
    is_column = isinstance(key, pd.Series) and key.name == "row"
    return (is_column or isinstance(key, pd.Index)) and key.dtype.kind in "iu"


def _check_own_mask(key: Any) -> None:
    """Rows from a loader that shuffles are not in the order of a mask of the data."""
    if np.asarray(key).dtype != bool or is_shuffled(key):
        return
    cause = (
        "A DataLoader shuffled these rows, so a mask of the data set selects others. "
        "Explain its dataset, or one with shuffle=False."
    )
    if is_mask(key) or is_tensor(key):
        raise IndexError(cause)
    warn(f"{cause} For a mask of this result's own rows, pass np.flatnonzero(mask).")


def _check_positions(key: pd.Index, labels: pd.Index) -> None:
    """Refuse an index, such as ``X[X.a > 1].index``, whose labels are other rows'."""
    if labels.dtype.kind in "iu" and not labels.hasnans:
        is_own_label = np.asarray(labels) == np.arange(len(labels))
        if key.isin(labels).all() and not key.isin(np.flatnonzero(is_own_label)).all():
            raise IndexError(
                "Integers select rows by position, but these are the labels of "
                "other rows. Select by label with X.index.isin(index), where X is "
                "what was explained, or by position with index.to_numpy()."
            )
