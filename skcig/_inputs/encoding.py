"""Tables as matrices of floats, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._types import Array, Indices, Mask, Matrix, Table, issparse
from .dtypes import in_unit, narrowed, with_dtype
from .schema import Schema
from .tables import columns_of, dtypes_of, is_numeric


@dataclass(frozen=True, eq=False)
class _Records(Schema):
    """The schema of a list of dicts, which one step of a model hands to the next."""

    #: The keys that some of the dicts lack. A table has NaN there.
    optional: frozenset[Any] = frozenset()

    def native(self, table: Table) -> Any:
        return [
            {k: v for k, v in record.items() if k not in self.optional or pd.notna(v)}
            for record in super().native(table).to_dict("records")
        ]


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers stand for themselves, and any other value for its position in a list.

    A missing value is NaN in either kind of column.
    """

    #: The form of the tables that are encoded.
    schema: Schema
    #: For each column that does not hold numbers, the values seen so far.
    levels: Mapping[int, pd.Index]

    @classmethod
    def of(cls, X: Any, *, finite: bool = True) -> "Encoding":
        """The encoding of data like ``X``, which decodes to its own dtypes."""
        schema, table = Schema.learn(X, finite=finite)
        if isinstance(X, list) and isinstance(X[0], dict):
            optional = frozenset().union(*X) - frozenset(X[0]).intersection(*X)
            own = {field.name: getattr(schema, field.name) for field in fields(schema)}
            schema = _Records(**own, optional=optional)
        return cls.learn(
            replace(schema, needs_original_dtypes=bool(schema.held)), table
        )

    @classmethod
    def learn(cls, schema: Schema, table: Table) -> "Encoding":
        """Encode the levels that ``table`` has, or that its dtypes declare."""
        levels = {}
        for j, dtype in enumerate([] if issparse(table) else dtypes_of(table)):
            if isinstance(dtype, pd.CategoricalDtype):
                levels[j] = dtype.categories.astype(object)
            elif not is_numeric(dtype):
                levels[j] = pd.Index([], dtype=object)
        return cls(schema, levels).encode(table)[1] if levels else cls(schema, levels)

    def encode(self, table: Table) -> tuple[Matrix, "Encoding"]:
        """A table's matrix; and the encoding with any new levels appended."""
        if issparse(table):
            return table.astype(np.float64, copy=False), self
        if not self.levels:
            return np.ascontiguousarray(table, dtype=np.float64), self
        columns, levels = np.empty(table.shape[::-1]), dict(self.levels)
        for j, column in enumerate(columns_of(table)):
            if j not in levels:
                columns[j] = column.to_numpy()
                continue
            which, values = self._factorize(
                table[:, j] if hasattr(table, "dtype") else column, j
            )
            if len(new := values[levels[j].get_indexer(values) < 0]):
                levels[j] = pd.Index([*levels[j], *new], dtype=object)
            columns[j] = np.append(levels[j].get_indexer(values), np.nan)[which]
        return columns.T.copy(), replace(self, levels=levels)

    def _factorize(self, column: Any, j: int) -> tuple[Indices, pd.Index]:
        """Which of its distinct values each cell is, or -1; and those values."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.array.codes, column.dtype.categories.astype(object)
        try:
            which, values = pd.factorize(column)
        except TypeError as error:
            raise TypeError(
                f"Column {self.schema.names[j]!r} holds values that cannot be "
                f"compared ({error}). Convert lists to tuples."
            ) from error
        return which, pd.Index(np.asarray(values.astype(object)), dtype=object)

    @cached_property
    def singles(self) -> Mask:
        """The columns that hold single-precision floats."""
        return np.array([own == np.float32 for own in dtypes_of(self.schema.template)])

    def decode(
        self, matrix: Matrix, whole: Mask | None = None, *, singles: bool = False
    ) -> Any:
        """The model's input for the rows of ``matrix``.

        Columns in the mask ``whole`` hold only observed values, and get back their
        integer or boolean dtype. Other numbers stay doubles, so nothing is truncated,
        unless the ``singles`` are asked for in their own precision.
        """
        if singles and (narrow := self.singles).any():
            X = self.decode(matrix, whole)
            if nw.dependencies.is_polars_dataframe(X):
                own = nw.nth(np.flatnonzero(narrow).tolist()).cast(nw.Float32)
                return nw.from_native(X).with_columns(own).to_native()
            return X if isinstance(X, list) else with_dtype(X, narrow, np.float32)
        template = self.schema.template
        whole = np.zeros(matrix.shape[1], dtype=bool) if whole is None else whole
        if self.schema.is_sparse:
            matrix = sparse.csr_array(matrix)
            # Much of scikit-learn takes only 32-bit indices.
            indices = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
            return type(template)((matrix.data, *indices), matrix.shape)
        if not self.schema.is_frame:
            if self.levels:
                points, matrix = matrix, matrix.astype(object, order="C")
                for j in self.levels:
                    matrix[:, j] = self._lookup(j)[_codes(points[:, j])]
            elif whole.all():
                matrix = narrowed(matrix, template.dtype)
            return self.schema.native(matrix)
        if not self.levels and not whole.any():
            return self.schema.native(pd.DataFrame(matrix, columns=template.columns))
        matrix = np.array(matrix, order="F")
        dtypes = enumerate(template.dtypes)
        columns = {j: self._column(matrix, j, dtype, whole[j]) for j, dtype in dtypes}
        # Past 100 separate columns, pandas warns whenever a step adds one.
        frame = pd.DataFrame(columns, copy=len(columns) > 64)
        frame.columns = template.columns
        return self.schema.native(frame)

    def _column(self, matrix: Matrix, j: int, dtype: Any, whole: bool) -> Any:
        if j not in self.levels:
            return narrowed(matrix[:, j], dtype) if whole else matrix[:, j]
        if isinstance(dtype, pd.CategoricalDtype):
            if len(self.levels[j]) > len(dtype.categories):
                dtype = pd.CategoricalDtype(self.levels[j].tolist(), dtype.ordered)
            return pd.Categorical.from_codes(
                _codes(matrix[:, j]), dtype=dtype, validate=False
            )
        if dtype.kind in "mM" and len(self.levels[j]):
            levels = in_unit(pd.Series([*self.levels[j], pd.NaT]), dtype)
        else:
            levels = pd.Series(self._lookup(j), dtype=dtype)
        return levels.take(_codes(matrix[:, j])).reset_index(drop=True)

    def _lookup(self, j: int) -> NDArray[np.object_]:
        """The levels of column ``j``, then its missing value, whose code is -1."""
        schema = self.schema
        none = schema.is_frame and schema.template.columns[j] in schema.none_columns
        return np.append(self.levels[j].to_numpy(), [None if none else np.nan])


def _codes(values: Array) -> Indices:
    return np.where(np.isnan(values), -1, values).astype(np.intp)
