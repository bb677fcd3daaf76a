"""What ``fit`` saw, and the conversion of later input to the same form."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._storage import record
from .._types import Table, issparse
from .axes import cell_names
from .bundles import Bundle, is_bundle
from .dtypes import (
    cast,
    held_dtypes,
    nan_columns,
    none_columns,
    restore,
    to_numbers,
    to_polars,
    with_nulls,
)
from .labels import by_name, displaced
from .spelling import near_matches
from .tables import (
    as_table,
    columns_of,
    dense,
    infinite_columns,
    is_documents,
    is_numeric,
    is_tensor,
    take_rows,
)


@record("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """The container, columns and dtypes of a table."""

    #: The table without its rows.
    template: Any
    #: The shape of one row: ``()`` for a document, several axes for an image.
    row_shape: tuple[int, ...]
    #: Whether the data came as a polars frame, and so goes to the model as one.
    polars: bool = False
    #: The text columns in which a missing value is None rather than NaN.
    none_columns: list[Any] = field(default_factory=list)
    #: For each column whose dtype was changed in reading, the casts that undo that.
    held: dict[int, list[str]] = field(default_factory=dict)
    #: Whether the model needs them undone.
    needs_original_dtypes: bool = False
    #: Whether infinity is refused. A step inside a model may make one.
    finite: bool = True
    #: If X was a tuple or dict of inputs, how they lie in the table.
    bundle: Bundle | None = None
    #: Whether X came as a torch tensor.
    tensors: bool = False
    #: The columns of a polars frame in which a missing value is NaN rather than null.
    nan_columns: list[str] = field(default_factory=list)
    #: If each row came as a frame, such as a window of a series, their columns.
    window_columns: list[Any] | None = None

    @classmethod
    def learn(
        cls, X: Any, *, finite: bool = True, model: Any = None
    ) -> tuple["Schema", Table]:
        """Return the schema of ``X``, and ``X`` as a validated table.

        Given the ``model``, ``X`` may be a tuple or dict of its inputs.
        """
        bundle = Bundle.of(X) if model is not None and is_bundle(X, model) else None
        X = X if bundle is None else bundle.flatten(X)[0]
        columns = list(X[0].columns) if _are_windows(X) else None
        table = as_table(_windows_by_name(X, columns))
        _check_shape(table, documents=table.ndim == 1 and is_documents(table))
        row_shape = table.shape[1:]
        table = table.reshape(len(table), -1) if table.ndim > 2 else table
        schema = cls(
            template=take_rows(table, slice(0)).copy(),
            row_shape=row_shape,
            polars=nw.dependencies.is_polars_dataframe(X),
            none_columns=none_columns(X if isinstance(X, pd.DataFrame) else table),
            held=held_dtypes(X, table),
            finite=finite,
            bundle=bundle,
            tensors=is_tensor(X),
            nan_columns=nan_columns(X),
            window_columns=columns,
        )
        schema._check_finite(table)
        return schema, table

    @classmethod
    def of_documents(cls) -> "Schema":
        """The schema of a sequence of texts."""
        return cls(np.empty(0, dtype=object), ())

    @property
    def is_frame(self) -> bool:
        return isinstance(self.template, pd.DataFrame)

    @property
    def is_sparse(self) -> bool:
        return bool(issparse(self.template))

    @property
    def is_documents(self) -> bool:
        return self.row_shape == ()

    @cached_property
    def names(self) -> NDArray[np.object_]:
        """Column names as strings; x0, x1, ... where the table has none."""
        if self.bundle is not None:
            return np.array(self.bundle.names, dtype=object)
        if len(self.row_shape) > 1:
            return np.array(cell_names("x", self.row_shape), dtype=object)
        labels = self.template.columns if self.is_frame else []
        if list(labels) != list(range(len(labels))):
            return np.array([str(label) for label in labels], dtype=object)
        return np.array([f"x{j}" for j in range(prod(self.row_shape))], dtype=object)

    def read(self, X: Any) -> Table:
        """Convert many rows to a 2-D table (or documents), without aligning them."""
        if self.bundle is not None and isinstance(X, tuple | Mapping):
            X = self.bundle.flatten(X)[0]
        table = as_table(_windows_by_name(X, self.window_columns))
        if self.bundle is not None and isinstance(table, pd.DataFrame):
            table = as_table(by_name(self.names, table, "X").to_numpy())
        if table.ndim > 2:
            if table.shape[1:] != self.row_shape:
                raise ValueError(
                    f"The rows of X have shape {table.shape[1:]}, but fit saw "
                    f"{self.row_shape}."
                )
            table = table.reshape(len(table), prod(self.row_shape))
        _check_shape(table, documents=self.is_documents)
        return table

    def align(self, X: Any, order: Any = None) -> tuple[Table, bool]:
        """:meth:`arrange`, then :meth:`conform`."""
        table, single = self.arrange(X, order)
        return self.conform(table, source=X), single

    def arrange(self, X: Any, order: Any = None) -> tuple[Table, bool]:
        """Read one row or many, matching columns by name.

        ``order`` holds the model's own names, for a ``fit`` that saw none.
        Returns the table, and whether ``X`` was a single row.
        """
        rows, single = self._as_rows(X)
        table = self.read(rows)
        if self.is_documents:
            return table, single
        if order is not None and set(order) <= set(getattr(table, "columns", ())):
            table = table[list(order)]
        elif self.is_frame and isinstance(table, pd.DataFrame):
            table = self._select_by_name(table)
        if table.shape[1] != self.template.shape[1]:
            raise ValueError(
                f"X has {table.shape[1]} features, but fit saw "
                f"{self.template.shape[1]}."
            )
        return table, single

    def other_columns(self, X: Any) -> pd.DataFrame:
        """Those that ``fit`` did not see, and :meth:`arrange` leaves out."""
        rows, seen = self._as_rows(X)[0], self.template.columns
        if len(getattr(rows, "columns", ())) != len(seen):
            frame = as_table(rows)
            if isinstance(frame, pd.DataFrame) and seen.isin(frame.columns).any():
                return frame.drop(columns=seen, errors="ignore")
        return pd.DataFrame()

    def conform(self, table: Table, *, source: Any = None) -> Table:
        """Give a table with the right columns the container and dtypes of ``fit``.

        If ``source``, from which the table was read, is a pandas object, None and
        NaN in its text columns stay as they are: the model would tell them apart.
        """
        if self.is_documents:
            return table
        if self.is_sparse:
            numbers = table if issparse(table) else np.asarray(table, dtype=np.float64)
            table = type(self.template)(numbers)
        elif self.is_frame:
            keep_missing = isinstance(source, pd.DataFrame | pd.Series)
            table = self._as_frame(dense(table), keep_missing)
        else:
            table = self._as_array(dense(table))
        self._check_finite(table)
        return table

    def check_labels(self, table: Table) -> None:
        """Refuse other column labels, where scikit-learn checks only those of text."""
        if self.is_frame and isinstance(table, pd.DataFrame):
            expected = self.template.columns
            if set(table.columns) == set(expected) and list(table) != list(expected):
                raise ValueError(
                    "The columns of X must be in the same order as they were in fit: "
                    f"{expected.tolist()}."
                )

    def native(self, table: Table) -> Any:
        """Undo the conversion: the table as the model expects to receive it."""
        if self.needs_original_dtypes:
            table = restore(table, self.held, self.none_columns)
        if self.polars:
            return to_polars(table, self.nan_columns)
        return self.shaped(table)

    def shaped(self, table: Table | None) -> Any:
        """Give flat rows back their own axes, if they are images or sequences."""
        if table is None or len(self.row_shape) < 2:
            return table
        return table.reshape(len(table), *self.row_shape)

    def shown(self, table: Table) -> Any:
        """A copy for a result, in which a null makes no floats of other rows."""
        table = self.shaped(table.copy())
        pairs = zip(self.dtypes, table.dtypes) if self.is_frame else ()
        for j, (dtype, now) in enumerate(pairs):
            is_changed = is_numeric(dtype) and dtype.kind != "f" == now.kind
            if is_changed and (cells := table.iloc[:, j]).hasnans:
                with suppress(TypeError, ValueError):  # it has fractions too
                    table.isetitem(j, cells.astype(with_nulls(dtype)))
        return table

    def _as_rows(self, X: Any) -> tuple[Any, bool]:
        if self.is_documents:
            return ([X], True) if isinstance(X, str | bytes) else (X, False)
        if self.bundle is not None and isinstance(X, tuple | Mapping):
            return self.bundle.flatten(X)
        if self.is_frame and displaced(getattr(X, "_fields", ()), self.names):
            X = X._asdict()  # a row of itertuples, in another order
        if isinstance(X, pd.Series):
            self._check_digits(X)
            row = X.to_numpy()[None]
            index = [0 if X.name is None else X.name]
            return pd.DataFrame(row, index, X.index, dtype=row.dtype), True
        if isinstance(X, Mapping):
            single = all(np.ndim(value) == 0 for value in X.values())
            return ([X] if single else X), single
        if isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X):
            return X, False
        if issparse(X):
            return (X.reshape(1, -1), True) if X.ndim == 1 else (X, False)
        table = as_table(_windows_by_name(X, self.window_columns))
        if isinstance(table, pd.DataFrame):  # a list of dicts
            return X, False
        single = table.ndim == 1 or (table.ndim > 1 and table.shape == self.row_shape)
        return (table[None] if single and table.size else table), single

    def _check_digits(self, row: pd.Series) -> None:
        """A row of a frame of numbers is all floats, in which a long id is another."""
        if not (self.is_frame and row.dtype.kind == "f"):
            return
        for label in self.template.columns.intersection(row.index[row.abs() >= 2**53]):
            dtype = self.template[label].dtype
            if getattr(getattr(dtype, "categories", None), "dtype", dtype).kind in "iu":
                raise ValueError(
                    f"{label!r} held integers in fit, but a Series holds it as a "
                    "float, too large to have kept its digits. Pass X.iloc[[i]]."
                )

    def _select_by_name(self, frame: pd.DataFrame) -> pd.DataFrame:
        expected = self.template.columns
        if frame.columns.equals(expected):
            return frame
        missing = expected.difference(frame.columns, sort=False)
        if missing.empty:
            return frame[expected]
        if frame.columns.equals(pd.RangeIndex(len(expected))):  # unnamed: by position
            return frame
        hint = near_matches(missing, frame.columns.difference(expected, sort=False))
        raise ValueError(
            f"X lacks the columns {missing.tolist()}, which fit saw.{hint}"
        )

    def _as_array(self, table: Table) -> Table:
        if not is_numeric(self.template.dtype):
            return np.asarray(table, dtype=object)
        array = np.asarray(table)
        if is_numeric(array.dtype):
            return array
        columns = zip(columns_of(table), self.names)
        return np.column_stack([to_numbers(*pair) for pair in columns])

    def _as_frame(self, table: Any, keep_missing: bool) -> pd.DataFrame:
        if not isinstance(table, pd.DataFrame):
            table = as_table(pd.DataFrame(table, dtype=table.dtype))
            keep_missing = False
        labels = self.template.columns
        stale = [
            j
            for j, (dtype, expected) in enumerate(zip(table.dtypes, self.dtypes))
            if dtype != expected or (expected == object and not keep_missing)
        ]
        if not stale and table.columns.equals(labels):
            return table
        table = table.set_axis(labels, axis=1)
        for j in stale:
            column, dtype = table.iloc[:, j], self.dtypes[j]
            missing = None if column.name in self.none_columns else np.nan
            held_integers = "int" in self.held.get(j, [""])[0].lower()
            table.isetitem(
                j, cast(column, dtype, self.names[j], missing, held_integers)
            )
        return table

    @cached_property
    def dtypes(self) -> list[Any]:
        """Those of a frame's columns."""
        return list(self.template.dtypes)

    def _check_finite(self, table: Table) -> None:
        is_checked = self.finite and not self.is_documents
        if is_checked and len(infinite := infinite_columns(table)):
            raise ValueError(
                f"X contains infinity in the columns {self.names[infinite].tolist()}. "
                "Replace it with a finite value or NaN."
            )


def _are_windows(X: Any) -> bool:
    return isinstance(X, list) and bool(X) and hasattr(X[0], "columns")


def _windows_by_name(X: Any, columns: list[Any] | None) -> Any:
    return [by_name(columns, own, "X") for own in X] if _are_windows(X) else X


def _check_shape(table: Table, *, documents: bool) -> None:
    if table.ndim and table.shape[0] == 0:
        raise ValueError(
            f"X has no rows: found 0 sample(s) (shape={table.shape}) while a minimum "
            "of 1 is required."
        )
    if documents:
        if not is_documents(table):
            raise ValueError("X must be a list or Series of documents, each a str.")
    elif table.ndim == 1 and isinstance(table[0], list | tuple | set):
        raise ValueError(
            "The items of X are lists of different lengths, or lists in a Series. If "
            "they are tokens, pass a frame with a column of them, and let the "
            "Pipeline's first step pick that column."
        )
    elif table.ndim < 2:
        raise ValueError(
            f"Expected 2D array, got {table.ndim}D array instead. Reshape your data "
            "to (n_rows, n_columns), or pass a single row to explain."
        )
    elif 0 in table.shape:
        raise ValueError(
            f"X has no columns: found 0 feature(s) (shape={table.shape}) while a "
            "minimum of 1 is required."
        )
