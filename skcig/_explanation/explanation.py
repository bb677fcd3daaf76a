"""The result of ``explain``: attributions, and what is needed to read them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .. import _storage
from .._inputs import take_columns, take_rows
from .._types import issparse
from . import _cells
from ._html import render
from ._labels import summary
from ._shap import to_shap

_PER_CELL = ("values", "std_errors", "data")
_PER_ROW = ("base_values", "outputs", "residuals", "targets", "documents")
_STRENGTHS: dict[str, Any] = {
    "abs": np.abs,
    "positive": np.positive,
    "negative": np.negative,
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    """Attributions for one row or many, with the data and outputs behind them.

    Integers, slices and masks select rows; a name or a list of names selects features;
    ``explanation[rows, features]`` does both. An integer drops the row axis of every
    field. See :ref:`reading`.

    Parameters
    ----------
    values : ndarray or CSR matrix of shape (n_rows, n_features)
        The attributions. Those of images have the shape of the images.
    feature_names : ndarray of str of shape (n_features,)
        The input columns, the vocabulary, or one name per pixel.
    base_values : ndarray of shape (n_rows,), default=None
        The output at the reference. None for DFAX, whose scores do not add up.
    outputs : ndarray of shape (n_rows,), default=None
        The model's own value of the explained quantity. None for DFAX.
    residuals : ndarray of shape (n_rows,), default=None
        The numerical error: ``outputs - base_values`` less the attributions of all
        features. Selecting features does not change it. None for DFAX.
    targets : ndarray of shape (n_rows,), default=None
        The class, or the index of the output, that is explained in each row.
    data : DataFrame, ndarray or CSR matrix, default=None
        The explained rows, shaped like ``values``.
    std_errors : ndarray, default=None
        The standard errors of ``values``, where the baselines were sampled.
    output_name : str, default=None
        The explained quantity, such as ``"prediction"`` or ``"log-odds"``.
    documents : ndarray of str of shape (n_rows,), default=None
        The explained texts, if the model reads raw documents.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> from skcig import IGExplainer
    >>> X = pd.DataFrame({"rooms": [2, 3, 4, 7], "age": [40, 10, 30, 0]})
    >>> model = LinearRegression().fit(X, 50 * X["rooms"] - 2 * X["age"])
    >>> explanation = IGExplainer(model).fit(X).explain(X)
    >>> explanation[0].values.round(6)
    array([-100.,  -40.])
    >>> explanation[:2].top(1).round(6)
       row  rank feature  value  attribution
    0    0     1   rooms      2       -100.0
    1    1     1   rooms      3        -50.0
    >>> explanation.importance().round(6).to_dict()
    {'rooms': 75.0, 'age': 30.0}
    >>> explanation.group({"house": ["rooms", "age"]})[0].to_frame().round(6)
       house
    0 -140.0
    """

    __module__ = "skcig"

    values: Any
    feature_names: np.ndarray
    base_values: Any = None
    outputs: Any = None
    residuals: Any = None
    targets: Any = None
    data: Any = None
    std_errors: Any = None
    output_name: str | None = None
    documents: Any = None

    def __post_init__(self) -> None:
        names = np.asarray(self.feature_names, dtype=object)
        object.__setattr__(self, "feature_names", names)
        if not issparse(self.values):
            object.__setattr__(self, "values", np.asarray(self.values, dtype=float))
        if len(names) not in (prod(self.shape), prod(self.shape[1:])):
            raise ValueError(
                f"There are {len(names)} feature_names for values of shape "
                f"{self.shape}. Give one name for each value in a row."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of ``values``."""
        return self.values.shape

    def to_frame(self) -> pd.DataFrame:
        """Return the attributions with a column per feature and the data's index.

        Returns
        -------
        DataFrame of shape (n_rows, n_features)
            Its columns are sparse if ``values`` is.
        """
        table = self._table()
        labels = {"index": table._index, "columns": list(self.feature_names)}
        if not issparse(table.values):
            return pd.DataFrame(table.values, copy=True, **labels)
        # The sparse accessor's own constructor would read the zeros as NaN.
        csc, read = table.values.tocsc(), pd.arrays.SparseArray.from_spmatrix
        frame = pd.DataFrame({j: read(csc[:, j : j + 1]) for j in range(csc.shape[1])})
        return frame.set_axis(labels["index"]).set_axis(labels["columns"], axis=1)

    def to_shap(self) -> Any:
        """Convert to the object that shap's plots take.

        Returns
        -------
        shap.Explanation
            Dense, with categories coded as numbers in ``data`` and spelled out in
            ``display_data``. The base values of DFAX scores are 0.
        """
        converted = to_shap(self._table())
        return converted[0] if self._is_row else converted

    def importance(self, *, signed: bool = False) -> pd.Series:
        """Average each feature's attributions over the rows.

        Parameters
        ----------
        signed : bool, default=False
            Average the attributions themselves, not their absolute values.

        Returns
        -------
        Series of shape (n_features,)
            Indexed by feature, in the order of ``feature_names``.
        """
        values = self._table().values
        means = np.ravel((values if signed else abs(values)).mean(axis=0))
        return pd.Series(means, index=list(self.feature_names), name="importance")

    def top(self, k: int, *, by: str = "auto", present: bool = False) -> pd.DataFrame:
        """List the strongest reasons for each row.

        Parameters
        ----------
        k : int
            The most features to list for a row. An attribution of zero, or of the
            wrong sign, is never listed.
        by : {"auto", "abs", "positive", "negative"}, default="auto"
            How to rank. ``"auto"`` is ``"abs"``, or ``"positive"`` for DFAX.
        present : bool, default=False
            Keep to features that are neither zero nor missing in the row, such as
            the words that a document contains.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in the data's index), ``rank`` (from 1),
            ``feature``, ``value`` and ``attribution``.
        """
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"k must be a positive integer, got {k!r}.")
        if by == "auto":
            by = "positive" if self.base_values is None else "abs"
        if by not in _STRENGTHS:
            raise ValueError(f"by must be one of {['auto', *_STRENGTHS]}, got {by!r}.")
        if present and self.data is None:
            raise ValueError("present=True needs data, and this Explanation has none.")
        table = self._table()
        chunks = _cells.row_chunks(table.shape)
        parts = [table._top_of(rows, k, _STRENGTHS[by], present) for rows in chunks]
        return pd.concat(parts, ignore_index=True).infer_objects()

    def group(self, groups: Mapping[str, Collection[str]]) -> "Explanation":
        """Add up the attributions of related features.

        Parameters
        ----------
        groups : dict of str to list of str
            The features in each group. The others are kept, after the groups.

        Returns
        -------
        Explanation
            A group of several features has no value of its own in ``data``, and NaN
            in ``std_errors``.
        """
        table = self._table()
        names, members = self._partition(groups)
        data, errors = table.data, table.std_errors
        if issparse(data):
            data = _cells.sum_columns(abs(data), members)
        elif data is not None:
            data = _cells.keep_lone_columns(data, members, "").set_axis(names, axis=1)
        if errors is not None:
            # The error of a sum depends on covariances, which are not kept.
            unknown = [np.nan if len(group) > 1 else 1.0 for group in members]
            errors = _cells.sum_columns(errors, members)
            errors = errors @ sparse.diags_array(unknown, format="csr")
        values = _cells.sum_columns(table.values, members)
        grouped = replace(
            table, values=values, feature_names=names, data=data, std_errors=errors
        )
        return grouped[0] if self._is_row else grouped

    def __getitem__(self, key: Any) -> "Explanation":
        if isinstance(key, tuple) and len(key) == 2 and not isinstance(key[0], str):
            return self._select_rows(key[0])._select_features(key[1])
        if isinstance(key, str) or pd.api.types.infer_dtype(np.ravel(key)) == "string":
            return self._select_features(key)
        return self._select_rows(key)

    def __len__(self) -> int:
        if self._is_row:
            raise TypeError("This Explanation is a single row, so it has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Explanation"]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_cells.dense(self.values), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Explanation of {summary(self)}>"

    def _repr_html_(self) -> str:
        return render(self)

    def __getstate__(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"format": _storage.FORMAT, "fields": _storage.pack(stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _storage.check_format(state, "Explanation")
        self.__dict__.update(_storage.unpack(state["fields"]))

    @property
    def _is_row(self) -> bool:
        # The shape alone cannot tell an image with one channel from a batch of one.
        return (
            len(self.shape) == 1
            or prod(self.shape[1:]) != len(self.feature_names)
            or any(np.isscalar(getattr(self, name)) for name in _PER_ROW)
        )

    @property
    def _index(self) -> pd.Index:
        is_labelled = isinstance(self.data, pd.DataFrame)
        return self.data.index if is_labelled else pd.RangeIndex(len(self))

    def _map(
        self,
        change: Callable,
        names: tuple[str, ...] = _PER_CELL + _PER_ROW,
        **given: Any,
    ) -> "Explanation":
        """Apply ``change`` to those of the named fields that are set."""
        old = {name: getattr(self, name) for name in names}
        new = {name: change(value) for name, value in old.items() if value is not None}
        return replace(self, **new, **given)

    def _table(self) -> "Explanation":
        """Return the form that has a row axis and one flat axis of features."""
        batch = self._map(_cells.add_row_axis) if self._is_row else self
        if len(batch.shape) == 2:
            return batch
        shape = (len(batch), len(self.feature_names))
        return batch._map(lambda images: np.reshape(images, shape), _PER_CELL)

    def _select_rows(self, key: Any) -> "Explanation":
        if self._is_row:
            raise IndexError(
                "This Explanation is already a single row. Select features by name, "
                "or index its values."
            )
        if not isinstance(key, slice):
            key = np.asarray(key) if np.size(key) else np.arange(0)
        rows = np.arange(len(self))[key]
        if rows.ndim > 1:
            raise IndexError("Select rows with an integer, a slice or a 1-D array.")
        batch = self._map(lambda field: take_rows(field, np.atleast_1d(rows)))
        return batch if rows.ndim else batch._map(_cells.drop_row_axis)

    def _select_features(self, key: Any) -> "Explanation":
        columns = self._positions(key)
        table = self._table()._map(
            lambda field: take_columns(field, columns),
            _PER_CELL,
            feature_names=self.feature_names[columns],
        )
        return table[0] if self._is_row else table

    def _positions(self, key: Any) -> list[int]:
        """Find features by name, or by anything that indexes an array."""
        if pd.api.types.infer_dtype(np.ravel(key), skipna=False) != "string":
            return np.ravel(np.arange(len(self.feature_names))[key]).tolist()
        known = {name: j for j, name in enumerate(self.feature_names)}
        wanted = np.ravel(key).tolist()
        for name in wanted:
            if name not in known:
                close = get_close_matches(name, list(known), n=1)
                hint = f"Did you mean {close[0]!r}?" if close else "See feature_names."
                raise KeyError(f"There is no feature named {name!r}. {hint}")
        return [known[name] for name in wanted]

    def _partition(self, groups: Mapping[str, Any]) -> tuple[Any, list[list[int]]]:
        """Name every group and leftover feature, and list the columns of each."""
        listed = (sorted(g) if isinstance(g, Set) else g for g in groups.values())
        members = [self._positions(group) for group in listed]
        if empty := [name for name, group in zip(groups, members) if not group]:
            raise ValueError(f"The group {empty[0]!r} is empty. Give it a feature.")
        uses = Counter(j for group in members for j in group)
        if twice := [self.feature_names[j] for j in uses if uses[j] > 1]:
            raise ValueError(f"Each feature can be grouped only once: check {twice}.")
        rest = [j for j in range(len(self.feature_names)) if j not in uses]
        if taken := sorted(set(groups) & set(self.feature_names[rest])):
            raise ValueError(f"Features outside the groups are named {taken}: rename.")
        return [*groups, *self.feature_names[rest]], members + [[j] for j in rest]

    def _top_of(
        self, chunk: slice, k: int, by: Callable, present: bool
    ) -> pd.DataFrame:
        values = _cells.dense(self.values[chunk])
        data = np.full(values.shape, np.nan)
        if self.data is not None:
            data = _cells.dense(take_rows(self.data, chunk))
        strength = by(values) * _cells.is_present(data) if present else by(values)
        rows, ranks, columns = _cells.strongest(strength, k)
        return pd.DataFrame(
            {
                "row": self._index[chunk][rows].to_flat_index(),
                "rank": ranks,
                "feature": self.feature_names[columns],
                "value": data[rows, columns],
                "attribution": values[rows, columns],
            }
        )
