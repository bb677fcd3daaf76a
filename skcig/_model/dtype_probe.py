"""Finding the columns in which a model reads the dtype, and not the values alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._inputs import dtypes_of
from .._types import Indices, Table
from .changes import differ


@dataclass(frozen=True, eq=False)
class DtypeProbe:
    """A model's call, its sample, and what it answers for that as it is."""

    answers: Callable[[Table], NDArray[Any]]
    sample: Table
    before: NDArray[Any]

    def minding_floats(self, columns: list[int]) -> list[int]:
        """Those in which it tells 3 from 3.0, which a later null would make of it."""
        dtypes = dtypes_of(self.sample)
        whole, flags = (
            [j for j in columns if dtypes[j].kind in k] for k in ("iu", "b")
        )
        minded = partial(self._minded, change=lambda cells: cells.astype(float))
        # One that refuses floats for integers refuses a null. But `~flag` takes one.
        return minded(whole, if_refused=False) + minded(flags, if_refused=True)

    def reading_codes(self, columns: Sequence[int]) -> list[int]:
        """Those of some categories whose codes it reads, so that all levels count."""

        def recoded(cells: pd.Series) -> pd.Series:
            used = cells.cat.remove_unused_categories().cat.categories
            return cells.cat.set_categories(["(no level)", *used[::-1]])

        return self._minded(columns, recoded, if_refused=True)

    def _minded(
        self,
        columns: Sequence[int] | Indices,
        change: Callable[[pd.Series], pd.Series],
        *,
        if_refused: bool,
    ) -> list[int]:
        """Those of the sample's columns in which a change of dtype alters an output."""
        if not len(columns):
            return []
        frame = pd.DataFrame(self.sample).copy(deep=False)
        for j in columns:
            frame.isetitem(j, change(frame.iloc[:, j]))
        try:
            matters = differ(self.answers(frame), self.before, self.before)
        except Exception:
            matters = if_refused or len(columns) > 1
        if not matters or len(columns) == 1:
            return list(map(int, columns)) * matters
        search = partial(self._minded, change=change, if_refused=if_refused)
        return [j for half in np.array_split(columns, 2) for j in search(half)]
