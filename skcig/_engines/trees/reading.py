"""How a model reads its input: the numbers that its splits are compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ..._inputs import Matrix
from ..._models.space import Space

#: Maps the values of a column, none of them missing, to the model's own codes.
Coder = Callable[[NDArray[Any]], Any]


@dataclass(frozen=True, eq=False)
class Reading:
    """What a model does to a point before its first split.

    Attributes
    ----------
    dtype : type
        The precision to which it rounds numbers.
    categorical : sequence of int
        The columns that it treats as categories.
    coders : dict of int to callable
        The columns whose values it replaces with codes.
    blanks : dict of int to float
        Those of them that have a code for a missing value too, and that code.
    missing : dict of int to float
        The columns in which a number stands for a missing value, and that number.
    absent : float
        The value of an entry that a sparse matrix does not store.
    """

    dtype: type
    categorical: Any = ()
    coders: Mapping[int, Coder] = field(default_factory=dict)
    blanks: Mapping[int, float] = field(default_factory=dict)
    missing: Mapping[int, float] = field(default_factory=dict)
    absent: float = 0.0

    def __call__(
        self, points: Matrix, space: Space, columns: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """A new array of those columns of the points, as the model sees them."""
        values, levels = self._take(points, columns), space.encoding.levels
        if levels or self.coders:
            for j, column in zip(columns.tolist(), values.T):
                if j in levels or j in self.coders:
                    self._recode(j, column, levels.get(j))
        with np.errstate(over="ignore"):
            values = values.astype(self.dtype, copy=False)
        if self.missing:
            markers = [self.missing.get(j, np.nan) for j in columns.tolist()]
            values[values == np.array(markers, dtype=self.dtype)] = np.nan
        return values.astype(np.float64, copy=False)

    def _take(self, points: Matrix, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        if not sparse.issparse(points):
            return points.take(columns, axis=1)
        stored = points[:, columns].tocoo()
        values = np.full(stored.shape, self.absent)
        values[stored.row, stored.col] = stored.data
        return values

    def _recode(
        self, j: int, column: NDArray[np.float64], levels: pd.Index | None
    ) -> None:
        present, coder = ~np.isnan(column), self.coders.get(j)
        values = column[present]
        if levels is not None:
            values = levels.to_numpy()[values.astype(np.intp)]
        column[present] = values if coder is None else coder(values)
        column[~present] = self.blanks.get(j, np.nan)


@dataclass(frozen=True, eq=False)
class Positions:
    """Codes values by their position in a list; any other value is missing."""

    codes: Mapping[Any, int]

    @classmethod
    def of(cls, categories: Any) -> "Positions":
        return cls({value: code for code, value in enumerate(categories)})

    def __call__(self, values: NDArray[Any]) -> list[float]:
        return [self.codes.get(value, np.nan) for value in values.tolist()]


def category_columns(space: Space) -> list[int]:
    """The columns that reach the model with the pandas dtype ``category``."""
    schema = space.encoding.schema
    dtypes = schema.template.dtypes if schema.is_frame else []
    return [
        j for j, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)
    ]
