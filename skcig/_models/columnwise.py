"""Which input column each output column of a transformer comes from."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer

_ONE_TO_ONE = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


class Kind(IntEnum):
    """What a column is to the input feature that it comes from."""

    VALUE = 0
    INDICATOR = 1  # a bin or a missing-value flag of a feature that may be continuous
    CATEGORY = 2  # the output of an encoder, which makes the feature a category


@dataclass(frozen=True, eq=False)
class Lineage:
    """The source column, and the :class:`Kind`, of each output column."""

    owners: NDArray[np.intp]
    kinds: NDArray[np.intp]

    @classmethod
    def of(cls, owners: Any, kind: Kind = Kind.VALUE) -> "Lineage":
        return cls(np.asarray(owners, dtype=np.intp), np.full(len(owners), kind))

    @classmethod
    def concatenate(cls, parts: list["Lineage"]) -> "Lineage":
        owners = np.concatenate([part.owners for part in parts])
        return cls(owners, np.concatenate([part.kinds for part in parts]))

    def then(self, later: "Lineage") -> "Lineage":
        """The lineage through this step and then a later one."""
        kinds = self.kinds[later.owners]
        return Lineage(self.owners[later.owners], np.where(kinds, kinds, later.kinds))


def known_lineage(step: Any, n_in: int, n_out: int) -> Lineage | None:
    """The lineage of one of scikit-learn's column-wise transformers, else None.

    Types are matched exactly, since a subclass may do anything.
    """
    kind, columns = type(step), np.arange(n_in)
    if kind in _ONE_TO_ONE or _is_elementwise_function(step):
        return Lineage.of(columns)
    if kind is preprocessing.Binarizer:
        return Lineage.of(columns, Kind.INDICATOR)
    if kind in (preprocessing.OrdinalEncoder, preprocessing.TargetEncoder):
        return Lineage.of(columns.repeat(n_out // n_in), Kind.CATEGORY)
    if kind is preprocessing.OneHotEncoder:
        return Lineage.of(columns.repeat(_one_hot_widths(step)), Kind.CATEGORY)
    if kind is preprocessing.SplineTransformer:
        return Lineage.of(columns.repeat(n_out // n_in))
    if kind is preprocessing.KBinsDiscretizer:
        widths = 1 if step.encode == "ordinal" else step.n_bins_
        return Lineage.of(columns.repeat(widths), Kind.INDICATOR)
    if kind is MissingIndicator:
        return Lineage.of(step.features_, Kind.INDICATOR)
    if kind is SimpleImputer:
        flagged = step.indicator_.features_ if step.add_indicator else []
        if n_out - len(flagged) < n_in:  # it drops the columns that were all missing
            columns = columns[~pd.isna(step.statistics_)]
        return Lineage.concatenate(
            [Lineage.of(columns), Lineage.of(flagged, Kind.INDICATOR)]
        )
    if isinstance(step, SelectorMixin):
        return Lineage.of(step.get_support(indices=True))
    return None


def _is_elementwise_function(step: Any) -> bool:
    return type(step) is preprocessing.FunctionTransformer and (
        step.func is None or (isinstance(step.func, np.ufunc) and step.func.nin == 1)
    )


def _one_hot_widths(encoder: preprocessing.OneHotEncoder) -> NDArray[np.intp]:
    widths = np.array([len(levels) for levels in encoder.categories_])
    for j, rare in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[j] -= 0 if rare is None else len(rare) - 1
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return widths
