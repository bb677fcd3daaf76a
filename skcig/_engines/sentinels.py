"""Numbers such as -999, which a model or one of its steps reads as missing values.

No point lies between such a number and a real value, so a path flips there as it does
at NaN.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .._types import Array, Indices, Mask


@dataclass(frozen=True, eq=False)
class Sentinels:
    """Each such number, and the columns in which it is one."""

    columns: Mapping[float, Indices] = field(default_factory=dict)

    @classmethod
    def of(cls, number: float, columns: Indices) -> "Sentinels":
        """One number in these columns. NaN is none."""
        return cls(
            {float(number): columns} if len(columns) and number == number else {}
        )

    @classmethod
    def union(cls, parts: Iterable["Sentinels"]) -> "Sentinels":
        merged: dict[float, Indices] = {}
        for part in parts:
            for number, columns in part.columns.items():
                merged[number] = np.union1d(merged.get(number, columns), columns)
        return cls(merged)

    @classmethod
    def concatenate(
        cls, parts: Sequence["Sentinels"], runs: Sequence[slice]
    ) -> "Sentinels":
        """For tables that stand side by side, in these runs of columns."""
        return cls.union(
            cls({number: run.start + j for number, j in part.columns.items()})
            for part, run in zip(parts, runs)
        )

    def __or__(self, other: "Sentinels") -> "Sentinels":
        return self.union([self, other])

    @property
    def key(self) -> frozenset[tuple[float, bytes]]:
        return frozenset((number, j.tobytes()) for number, j in self.columns.items())

    def take(self, columns: Indices) -> "Sentinels":
        """For a table of some of the columns, which may repeat."""
        return self.moved(columns, np.arange(len(columns)))

    def moved(self, old: Indices, new: Indices) -> "Sentinels":
        """For a table whose column ``new[i]`` is this one's ``old[i]``."""
        return self.union(
            self.of(number, new[np.isin(old, j)]) for number, j in self.columns.items()
        )

    def among(self, values: Array, columns: Indices) -> Mask:
        """Which of the values, which come from these columns, are sentinels."""
        found = np.zeros(values.shape, dtype=bool)
        for number, j in self.columns.items():
            found |= (values == number) & np.isin(columns, j)
        return found
