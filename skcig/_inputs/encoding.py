"""Tables as matrices of floats, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .schema import Schema
from .tables import Table, columns_of, is_numeric

#: A C-contiguous float64 array, or a float64 CSR matrix with sorted indices.
Matrix: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers stand for themselves, and any other value for its position in a list.

    A missing value is NaN in either kind of column.

    Attributes
    ----------
    schema : Schema
        The form of the tables that are encoded.
    levels : dict of int to Index
        For each column that does not hold numbers, the values seen so far.
    """

    schema: Schema
    levels: Mapping[int, pd.Index]

    @classmethod
    def learn(cls, schema: Schema, table: Table) -> "Encoding":
        """Encode the levels that ``table`` has, or that its dtypes declare."""
        levels = {}
        if schema.is_frame or table.dtype == object:
            for j, column in enumerate(columns_of(table)):
                dtype = schema.template.dtypes.iloc[j] if schema.is_frame else None
                if isinstance(dtype, pd.CategoricalDtype):
                    levels[j] = dtype.categories.astype(object)
                elif not is_numeric(column.dtype if dtype is None else dtype):
                    levels[j] = pd.Index([], dtype=object)
        return cls(schema, levels).extended(table)

    def extended(self, table: Table) -> "Encoding":
        """Append the new levels of ``table``; existing codes keep their meaning."""
        if not self.levels:
            return self
        levels = dict(self.levels)
        for j, known in self.levels.items():
            values = _objects(table, j)
            try:
                new = values[(known.get_indexer(values) < 0) & ~values.isna()]
                new = new.unique()
            except TypeError as error:
                raise TypeError(
                    f"Column {self.schema.names[j]!r} holds values that cannot be "
                    f"compared ({error}). Convert lists to tuples."
                ) from error
            if len(new):
                levels[j] = pd.Index([*known, *new], dtype=object)
        return replace(self, levels=levels)

    def encode(self, table: Table) -> Matrix:
        """The matrix of a table, all of whose levels must be known."""
        if sparse.issparse(table):
            return table.astype(np.float64, copy=False)
        if not self.levels:
            return np.ascontiguousarray(table, dtype=np.float64)
        matrix = np.empty(table.shape)
        for j, column in enumerate(columns_of(table)):
            if j in self.levels:
                codes = self.levels[j].get_indexer(_objects(table, j))
                matrix[:, j] = np.where(codes < 0, np.nan, codes)
            else:
                matrix[:, j] = column.to_numpy()
        return matrix

    def decode(self, matrix: Matrix, whole: NDArray[np.bool_]) -> Any:
        """The model's input for the rows of ``matrix``.

        Columns in the mask ``whole`` hold only observed values, and get back their
        integer or boolean dtype. Other numbers stay floats, so nothing is truncated.
        """
        template = self.schema.template
        if sparse.issparse(matrix):
            return type(template)(matrix)
        if not self.schema.is_frame:
            if self.levels:
                columns = [self._values(matrix, j) for j in range(matrix.shape[1])]
                matrix = np.column_stack(columns)
            elif whole.all():
                matrix = _restore(matrix, template.dtype)
            return self.schema.native(matrix)
        if not self.levels and not whole.any():
            return self.schema.native(pd.DataFrame(matrix, columns=template.columns))
        frame = pd.DataFrame(
            {
                j: self._column(matrix, j, dtype, whole[j])
                for j, dtype in enumerate(template.dtypes)
            },
            copy=False,
        )
        frame.columns = template.columns
        return self.schema.native(frame)

    def _column(self, matrix: Matrix, j: int, dtype: Any, whole: bool) -> Any:
        if j not in self.levels:
            return _restore(matrix[:, j], dtype) if whole else matrix[:, j]
        if isinstance(dtype, pd.CategoricalDtype):
            if len(self.levels[j]) > len(dtype.categories):
                dtype = pd.CategoricalDtype(self.levels[j].tolist(), dtype.ordered)
            return pd.Categorical.from_codes(_codes(matrix[:, j]), dtype=dtype)
        levels = pd.Series(self._lookup(j), dtype=dtype)
        return levels.take(_codes(matrix[:, j])).reset_index(drop=True)

    def _values(self, matrix: Matrix, j: int) -> NDArray[np.object_]:
        if j in self.levels:
            return self._lookup(j)[_codes(matrix[:, j])]
        return matrix[:, j].astype(object)

    def _lookup(self, j: int) -> NDArray[np.object_]:
        """The levels of column ``j``, then its missing value, whose code is -1."""
        schema = self.schema
        none = schema.is_frame and schema.template.columns[j] in schema.none_columns
        return np.append(self.levels[j].to_numpy(), [None if none else np.nan])


def _objects(table: Table, j: int) -> pd.Index:
    column = table.iloc[:, j] if isinstance(table, pd.DataFrame) else table[:, j]
    return pd.Index(np.asarray(column.astype(object)), dtype=object)


def _codes(values: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.where(np.isnan(values), -1, values).astype(np.intp)


def _restore(values: NDArray[np.float64], dtype: Any) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        narrowed = values.astype(dtype)
    return narrowed if (narrowed == values).all() else values
