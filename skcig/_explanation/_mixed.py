"""The ``data`` of an explanation in which terms stand beside other columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._storage import record, without_other_ids
from .._types import Mask, Sparse


@record("mixed_table")
@dataclass(frozen=True, eq=False)
class MixedTable:
    """Sparse terms, and columns of any dtype. ``np.asarray`` gives all its cells.

    A frame with a column for each of many thousand terms is too slow, or too large.
    """

    #: As wide as the whole table, and empty in the other columns.
    terms: Sparse
    #: Those columns, labelled by their positions.
    others: pd.DataFrame

    def __post_init__(self) -> None:
        object.__setattr__(self, "others", without_other_ids(self.others))

    @classmethod
    def stack(cls, tables: Sequence["MixedTable"]) -> "MixedTable":
        terms = sparse.vstack([table.terms for table in tables], format="csr")
        return cls(terms, pd.concat([table.others for table in tables]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.terms.shape

    @property
    def index(self) -> pd.Index:
        return self.others.index

    def __getitem__(self, key: Any) -> "MixedTable":
        """Some rows, or with ``[:, positions]`` some columns."""
        if not isinstance(key, tuple):
            return MixedTable(self.terms[key], self.others.iloc[key])
        return self.with_columns(self.terms[key], key[1])

    def with_columns(self, terms: Sparse, sources: Any) -> "MixedTable":
        """Other terms, beside those of the other columns that are among ``sources``."""
        found = self.others.columns.get_indexer(sources)
        kept = np.flatnonzero(found >= 0)
        return MixedTable(
            terms, self.others.iloc[:, found[kept]].set_axis(kept, axis=1)
        )

    def blanked(self, columns: Mask) -> "MixedTable":
        """With "" in these columns, as for any group, which has no value of its own."""
        blanks = pd.DataFrame("", self.index, np.flatnonzero(columns))
        return MixedTable(self.terms, pd.concat([self.others, blanks], axis=1))

    def to_frame(self, names: Any = None) -> pd.DataFrame:
        """All its cells, as objects. The caller keeps it small."""
        return pd.DataFrame(np.asarray(self), self.index, names, dtype=object)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        cells = self.terms.toarray().astype(object)
        cells[:, self.others.columns] = self.others.to_numpy(object)
        return np.asarray(cells, dtype)
