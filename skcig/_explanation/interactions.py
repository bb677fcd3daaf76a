"""The result of ``explain_interactions``: attributions, split among pairs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from .. import _storage
from .._inputs import take_rows
from .._inputs.labels import check_paired
from .._types import Array, Indices
from . import _cells, _grouping
from ._export import data_of, storable, value_columns, with_plain_dtypes
from ._labels import summary
from ._lines import NamedLines
from ._ranking import Ranking, check_count


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions:
    """How each feature's attribution depends on each other feature.

    A row has a symmetric matrix. What two features do only together is shared equally
    between their two cells, and the diagonal holds what each does alone, so that a
    line of the matrix adds up to that feature's attribution. Integers, slices and
    masks select rows, a pandas mask by label; an integer drops the row axis.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_features, n_features)
        The matrices, or that of a single row. After ``features=``, only the lines of
        those features are held, and this array is built when it is first read.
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
    _row_labels: _cells.NotedLabels = None

    def __post_init__(self) -> None:
        # The methods work on `_lines`, which are also accepted in place of `values`.
        lines = self.__dict__.pop("values")
        if not isinstance(lines, NamedLines):
            lines = NamedLines.whole(self._checked(np.asarray(lines, dtype=float)))
        names = np.asarray(self.feature_names, dtype=object)
        self.__dict__.update(_lines=lines, feature_names=names)
        if isinstance(self.targets, pd.Series):
            check_paired(self.data, self.targets, "targets", rows_name="data")
            self.__dict__["targets"] = self.targets.to_numpy()
        for name in () if self._is_row else ("data", "targets"):
            given = getattr(self, name)
            if given is not None and np.shape(given)[:1] != (len(self),):
                raise ValueError(
                    f"values has {len(self)} rows, but {name} has shape "
                    f"{np.shape(given)}."
                )

    def _checked(self, values: Array) -> Array:
        d = len(self.feature_names)
        if values.ndim > 3 or values.shape[-2:] != (d, d):
            raise ValueError(
                f"With {d} feature_names, values must have shape (n_rows, {d}, {d}), "
                f"or ({d}, {d}) for one row; got {values.shape}."
            )
        return values

    @classmethod
    def _of_lines(
        cls, named: Indices, lines: Array, totals: Array, **others: Any
    ) -> "Interactions":
        """From the lines (n, k, d) of k distinct features, and the attributions (n, d).

        ``lines[:, a, j]`` is the cell of the features ``named[a]`` and j. Two named
        features get the mean of their two cells, and the diagonal is filled in here.
        """
        others["values"] = NamedLines.of(named, lines, totals)
        return cls(**others)

    def __getattr__(self, name: str) -> Any:
        """Build ``values`` when they are first read, as they may be far larger."""
        if name != "values":
            raise AttributeError(f"'Interactions' object has no attribute {name!r}")
        return self.__dict__.setdefault(name, self._lines.matrices())

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``values``."""
        return self._lines.shape

    def importance(self) -> pd.DataFrame:
        """Average the absolute value of each cell over the rows.

        Returns
        -------
        DataFrame of shape (n_features, n_features)
            With the features as its index and its columns.
        """
        table, names = self._table(), list(self.feature_names)

        def mean_size(cells: Array) -> Array:
            sums = (np.abs(cells[rows]).sum(axis=0) for rows in table._chunks())
            return reduce(np.add, sums) / len(table)

        return pd.DataFrame(table._lines.map(mean_size).matrices(), names, names)

    def top(self, k: int, *, export: bool = False) -> pd.DataFrame:
        """List the strongest pairs of different features in each row.

        Parameters
        ----------
        k : int
            The most pairs to list for a row. One that does not interact is left out.
        export : bool, default=False
            Give each column one type, so that the frame can be saved as it is.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in the data's index), ``rank`` (from 1),
            ``first`` and ``second`` (the features), ``first_value``, ``second_value``
            and ``interaction``, which is one of the pair's two cells. With ``export``,
            ``first_number`` and ``first_label`` replace ``first_value``, and so on.
        """
        check_count(k)
        table = self._table()
        index = _cells.row_labels(table.data, len(table))
        index = storable(index) if export else index
        lines, columns = table._lines.pairs()
        ends = np.sort([table._lines.named[lines], columns], axis=0)

        def reasons(chunk: slice) -> pd.DataFrame:
            pairs = table._lines.cells[chunk][:, lines, columns]
            ranking = Ranking.of(np.abs(pairs), k)
            rows, (i, j) = ranking.rows, ends[:, ranking.columns]
            data = data_of(table.data, chunk, (len(pairs), self.shape[-1]))
            return pd.DataFrame(
                {
                    "row": index[chunk][rows].to_flat_index(),
                    "rank": ranking.ranks,
                    "first": self.feature_names[i],
                    "second": self.feature_names[j],
                    **value_columns(data[rows, i], "first_value", export),
                    **value_columns(data[rows, j], "second_value", export),
                    "interaction": pairs[rows, ranking.columns],
                }
            )

        frame = pd.concat(map(reasons, table._chunks()), ignore_index=True)
        if export:
            return frame.astype({"first": "string", "second": "string"})
        return with_plain_dtypes(frame)

    def group(self, groups: Mapping[str, Collection[str]]) -> "Interactions":
        """Add up the interactions of related features.

        Parameters
        ----------
        groups : dict of str to list of str
            The features in each group; the others are kept, after the groups.

        Returns
        -------
        Interactions
            What the features of a group do together moves to its diagonal, so a line
            adds up to the group's attribution.
        """
        if not isinstance(groups, Mapping):
            raise TypeError("groups must be a dict from names to lists of features.")
        table = self._table()
        names, members = partition = _grouping.by_names(self.feature_names, groups)
        data = table.data
        grouped = table._with(
            table._lines.grouped(members),
            feature_names=names,
            data=None if data is None else _grouping.group_data(data, partition),
            _row_labels=_grouping.labels_once_framed(data, table._row_labels),
        )
        return grouped[0] if self._is_row else grouped

    def __getitem__(self, key: Any) -> "Interactions":
        if self._is_row:
            raise IndexError("These Interactions are a single row. Index their values.")
        if isinstance(key, str | tuple):
            raise IndexError(
                "Only rows can be selected, with an integer, a slice or a 1-D array. "
                "For a pair of features, index values or importance()."
            )
        labels = _cells.given_index(self.data, self._row_labels)
        rows = _cells.row_positions(key, len(self), labels)
        batch: dict[str, Any] = {
            n: take_rows(f, np.atleast_1d(rows)) for n, f in self._fields().items()
        }
        if not rows.ndim:
            batch = {name: _cells.drop_row_axis(field) for name, field in batch.items()}
        lines = self._lines.map(lambda cells: np.take(cells, rows, axis=0))
        noted = _cells.take_labels(self._row_labels, rows)
        return self._with(lines, _row_labels=noted, **batch)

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
        lines = self._lines
        stored = {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        stored["values"] = lines.cells if lines.is_whole else lines
        return {"format": _storage.FORMAT, "fields": _storage.pack_rows(stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _storage.check_format(state, "Interactions object")
        self.__dict__.update(_storage.unpack(state["fields"]))
        self.__post_init__()

    @property
    def _is_row(self) -> bool:
        return len(self.shape) == 2

    def _with(self, lines: Any, **given: Any) -> "Interactions":
        return replace(self, values=lines, **given)

    def _of_rows(self, X: Any, single: bool) -> "Interactions":
        """Finish the result for the user's ``X``: one row, or labelled as it is."""
        if single:
            return self[0]
        return self._with(self._lines, _row_labels=_cells.note_labels(X, self.data))

    def _fields(self) -> dict[str, Any]:
        """Return the data and the targets, if they are set."""
        given = {"data": self.data, "targets": self.targets}
        return {name: field for name, field in given.items() if field is not None}

    def _table(self) -> "Interactions":
        """Return the form that has a row axis, and flat data."""
        lines, batch = self._lines, self._fields()
        if self._is_row:
            lines = lines.map(lambda cells: cells[None])
            batch = {name: _cells.add_row_axis(field) for name, field in batch.items()}
        if np.ndim(batch.get("data", 0)) > 2:
            batch["data"] = batch["data"].reshape(lines.shape[:2])
        return self._with(lines, **batch)

    def _chunks(self) -> list[slice]:
        n_lines, n_features = self._lines.cells.shape[1:]
        return _cells.row_chunks((len(self), n_lines * n_features))
