"""The result of ``explain_interactions``: attributions, split among pairs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from .. import _storage
from .._inputs.labels import check_paired
from .._types import Array, Indices
from . import _cells, _grouping
from ._labels import summary
from ._lines import NamedLines
from ._ranking import top_pairs
from ._rows import BaseResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions(BaseResult):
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
            sums = (np.abs(cells[rows]).sum(axis=0) for rows in table._lines.chunks())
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
        table = self._table()
        return top_pairs(table, table._lines, k, export)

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
        grouped = _grouping.with_grouped_data(table, partition, ("data",))._with(
            values=table._lines.grouped(members), feature_names=names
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
        return self._select_rows(key)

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

    def _with(self, **given: Any) -> "Interactions":
        return super()._with(**{"values": self._lines, **given})

    def _map(
        self, change: Callable, names: tuple[str, ...] = (), **given: Any
    ) -> "Interactions":
        lines = self._lines if names else self._lines.map(change)
        return super()._map(change, names, values=lines, **given)

    def _table(self) -> "Interactions":
        """Return the form that has a row axis, and flat data."""
        batch = self._map(_cells.add_row_axis) if self._is_row else self
        if np.ndim(batch.data) > 2:
            return batch._with(data=batch.data.reshape(batch.shape[:2]))
        return batch
