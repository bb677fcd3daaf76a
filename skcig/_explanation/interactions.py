"""The result of ``explain_interactions``: attributions, split among pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from .. import _storage
from .._inputs import take_rows
from .._types import Array
from . import _cells
from ._labels import summary
from ._ranking import Ranking, check_count, data_of

_PER_ROW = ("values", "data", "targets")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions:
    """How each feature's attribution depends on each other feature.

    A row has a symmetric matrix. What two features do only together is shared equally
    between their two cells, and the diagonal holds what each does alone, so that a
    line of the matrix adds up to that feature's attribution. Integers, slices and
    masks select rows; an integer drops the row axis.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_features, n_features)
        The matrices, or that of a single row.
    feature_names : ndarray of str of shape (n_features,)
        The input columns.
    data : DataFrame, ndarray or CSR matrix of shape (n_rows, n_features), default=None
        The explained rows.
    output_name : str, default=None
        The explained quantity, such as ``"prediction"`` or ``"log-odds"``.
    targets : ndarray of shape (n_rows,), default=None
        The class, or the index of the output, that is explained in each row.

    Examples
    --------
    >>> from skcig import Interactions
    >>> matrix = [[4.0, -1.0, 0.0], [-1.0, 2.0, 0.5], [0.0, 0.5, 1.0]]
    >>> row = Interactions(values=matrix, feature_names=["age", "debt", "job"])
    >>> row.top(2)[["rank", "first", "second", "interaction"]]
       rank first second  interaction
    0     1   age   debt         -1.0
    1     2  debt    job          0.5
    """

    __module__ = "skcig"

    values: Array
    feature_names: np.ndarray
    data: Any = None
    output_name: str | None = None
    targets: Any = None

    def __post_init__(self) -> None:
        names = np.asarray(self.feature_names, dtype=object)
        object.__setattr__(self, "feature_names", names)
        object.__setattr__(self, "values", np.asarray(self.values, dtype=float))
        d = len(names)
        if self.values.ndim > 3 or self.shape[-2:] != (d, d):
            raise ValueError(
                f"With {d} feature_names, values must have shape (n_rows, {d}, {d}), "
                f"or ({d}, {d}) for one row; got {self.shape}."
            )
        for name in () if self._is_row else ("data", "targets"):
            given = getattr(self, name)
            if given is not None and np.shape(given)[:1] != (len(self),):
                raise ValueError(
                    f"values has {len(self)} rows, but {name} has shape "
                    f"{np.shape(given)}."
                )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``values``."""
        return self.values.shape

    def importance(self) -> pd.DataFrame:
        """Average the absolute value of each cell over the rows.

        Returns
        -------
        DataFrame of shape (n_features, n_features)
            With the features as its index and its columns.
        """
        table, names = self._table(), list(self.feature_names)
        total = sum(np.abs(table.values[rows]).sum(axis=0) for rows in table._chunks())
        return pd.DataFrame(total, index=names, columns=names) / len(table)

    def top(self, k: int) -> pd.DataFrame:
        """List the strongest pairs of different features in each row.

        Parameters
        ----------
        k : int
            The most pairs to list for a row. One that does not interact is left out.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in the data's index), ``rank`` (from 1),
            ``first`` and ``second`` (the features), ``first_value``, ``second_value``
            and ``interaction``, which is one of the pair's two cells.
        """
        check_count(k)
        table = self._table()
        parts = [table._top_of(rows, k) for rows in table._chunks()]
        return pd.concat(parts, ignore_index=True).infer_objects()

    def __getitem__(self, key: Any) -> "Interactions":
        if self._is_row:
            raise IndexError("These Interactions are a single row. Index their values.")
        if isinstance(key, str | tuple):
            raise IndexError(
                "Only rows can be selected, with an integer, a slice or a 1-D array. "
                "For a pair of features, index values or importance()."
            )
        rows = _cells.row_positions(key, len(self), _cells.given_index(self.data, None))
        batch: dict[str, Any] = {
            n: take_rows(f, np.atleast_1d(rows)) for n, f in self._fields().items()
        }
        if not rows.ndim:
            batch = {name: _cells.drop_row_axis(field) for name, field in batch.items()}
        return replace(self, **batch)

    def __len__(self) -> int:
        if self._is_row:
            raise TypeError("These Interactions are a single row, so have no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Interactions"]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Interactions in {summary(self)}>"

    def __getstate__(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"format": _storage.FORMAT, "fields": _storage.pack(stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _storage.check_format(state, "Interactions object")
        self.__dict__.update(_storage.unpack(state["fields"]))

    @property
    def _is_row(self) -> bool:
        return self.values.ndim == 2

    def _fields(self) -> dict[str, Any]:
        """Return those of the fields with an entry for each row that are set."""
        given = {name: getattr(self, name) for name in _PER_ROW}
        return {name: field for name, field in given.items() if field is not None}

    def _table(self) -> "Interactions":
        """Return the form that has a row axis, and flat data."""
        batch = self._fields()
        if self._is_row:
            batch = {name: _cells.add_row_axis(field) for name, field in batch.items()}
        if np.ndim(batch.get("data", 0)) > 2:
            batch["data"] = batch["data"].reshape(batch["values"].shape[:2])
        return replace(self, **batch)

    def _chunks(self) -> list[slice]:
        return _cells.row_chunks((len(self), len(self.feature_names) ** 2))

    def _top_of(self, chunk: slice, k: int) -> pd.DataFrame:
        matrices = self.values[chunk]
        firsts, seconds = np.triu_indices(len(self.feature_names), 1)
        ranking = Ranking.of(np.abs(matrices[:, firsts, seconds]), k)
        rows, i, j = ranking.rows, firsts[ranking.columns], seconds[ranking.columns]
        data = data_of(self.data, chunk, matrices.shape[:2])
        index = _cells.row_labels(self.data, len(self))
        return pd.DataFrame(
            {
                "row": index[chunk][rows].to_flat_index(),
                "rank": ranking.ranks,
                "first": self.feature_names[i],
                "second": self.feature_names[j],
                "first_value": data[rows, i],
                "second_value": data[rows, j],
                "interaction": matrices[rows, i, j],
            }
        )
