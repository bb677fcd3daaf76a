"""Groups of rows that each have a reference of their own (section 2.6)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._inputs import Schema, dense, take_columns
from .._storage import record
from .._types import Indices, Table

MAX_GROUPS = 1000


@record("context")
@dataclass(frozen=True, eq=False)
class Context:
    """The columns that define the groups, and each group's values in them.

    With no columns, there is one group, and ``groups`` is None.
    """

    columns: list[int]
    groups: pd.Index | None

    @classmethod
    def learn(
        cls, columns: list[int], schema: Schema, table: Table, weights: NDArray[Any]
    ) -> "Context":
        """The groups that have rows with weight, in sorted order."""
        if not columns:
            return cls([], None)
        groups = _keys(table, columns)[weights > 0].unique()
        names = schema.names[columns].tolist()
        if len(groups) > MAX_GROUPS:
            raise ValueError(
                f"context={names} makes {len(groups)} groups, and at most {MAX_GROUPS} "
                "are supported. Bin a continuous column first."
            )
        return cls(columns, groups.sort_values(key=_ranks).set_names(names))

    def codes(self, table: Table) -> Indices:
        """The group of each row; -1 for one that is unseen."""
        if self.groups is None:
            return np.zeros(table.shape[0], dtype=np.intp)
        return self.groups.get_indexer(_keys(table, self.columns))

    def known_codes(self, table: Table) -> Indices:
        """The group of each row, all of which must have been seen."""
        codes = self.codes(table)
        if self.groups is not None and (codes < 0).any():
            unseen = _keys(table, self.columns)[codes < 0].unique()[:10].tolist()
            raise ValueError(
                f"The groups {unseen} of context={list(self.groups.names)} were not "
                "seen in fit, so they have no neutral value."
            )
        return codes

    def describe(self, codes: Any) -> str:
        """A phrase that names groups, to go inside a message."""
        if self.groups is None:
            return ""
        names = ", ".join(map(repr, self.groups[list(codes)[:10]].tolist()))
        names += f" and {len(codes) - 10} more" if len(codes) > 10 else ""
        return f" where {', '.join(self.groups.names)} is {names}"

    def collect(self, values: list[Any]) -> Any:
        """One value a group, as a Series or frame; with no context, the value."""
        if self.groups is None:
            return values[0]
        container = pd.DataFrame if np.ndim(values[0]) else pd.Series
        return container(values, index=self.groups)


def members(codes: Indices) -> dict[int, Indices]:
    """The positions of the rows of each group that has any."""
    return {
        code: np.flatnonzero(codes == code) for code in np.unique(codes[codes >= 0])
    }


def _keys(table: Table, columns: list[int]) -> pd.Index:
    keys = []
    for _, column in pd.DataFrame(dense(take_columns(table, columns))).items():
        values = column.astype(object).where(column.notna(), np.nan).tolist()
        key = pd.Index(values)
        # Beside a missing value, pandas would round long integers to floats.
        is_rounded = key.dtype.kind == "f" and (abs(key) >= 2**53).any()
        keys.append(pd.Index(values, dtype=object) if is_rounded else key)
    return keys[0] if len(keys) == 1 else pd.MultiIndex.from_arrays(keys)


def _ranks(level: pd.Index) -> pd.Index:
    """A sort key that copes with a mix of numbers and text."""
    return pd.Index(pd.factorize(level, sort=True, use_na_sentinel=False)[0])
