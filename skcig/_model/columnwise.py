"""Which input column each output column of a transformer comes from."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.feature_extraction import text
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer

from .._inputs import (
    Schema,
    as_table,
)
from .._types import Indices, Mask
from .library import library_of
from .pieces import Columnwise, Kind
from .trust import is_altered, is_trusted

_ONE_TO_ONE = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


# In the place of a term: a column is the term that its source was, or is none.
_KEPT, _NO_TERM = -1, -2
_TERM = np.dtype([("vectorizer", object), ("place", np.intp)])


@dataclass(frozen=True, eq=False)
class Lineage:
    """The source column, and the :class:`Kind`, of each output column.

    ``terms``, if any, hold each one's vectorizer and its place in that vocabulary.
    """

    owners: Indices
    kinds: Indices
    terms: NDArray[Any] | None = None

    @classmethod
    def of(cls, owners: Any, kind: Kind = Kind.VALUE) -> "Lineage":
        return cls(np.asarray(owners, dtype=np.intp), np.full(len(owners), kind))

    @classmethod
    def concatenate(cls, parts: list["Lineage"]) -> "Lineage":
        owners = np.concatenate([part.owners for part in parts])
        kinds, terms = np.concatenate([part.kinds for part in parts]), None
        if any(part.terms is not None for part in parts):
            terms = np.concatenate([part.all_terms for part in parts])
        return cls(owners, kinds, terms)

    @property
    def all_terms(self) -> NDArray[Any]:
        return _terms(len(self.owners), _KEPT) if self.terms is None else self.terms

    @property
    def flips(self) -> Mask:
        return (self.kinds == Kind.INDICATOR) | (self.kinds == Kind.CATEGORY)

    def made_by(self, step: Any) -> "Lineage":
        """With the terms of a step whose inputs all come from one feature."""
        n = len(self.owners)
        if isinstance(step, text.CountVectorizer | text.HashingVectorizer):
            return replace(self, terms=_terms(n, np.arange(n), step))
        if type(step) in (text.TfidfTransformer, preprocessing.Normalizer):
            return Lineage.of(range(n))  # they only weigh each term
        return replace(self, terms=_terms(n, _NO_TERM))

    def then(self, later: "Lineage") -> "Lineage":
        """The lineage through this step and then a later one."""
        kinds, terms = self.kinds[later.owners], later.terms
        if self.terms is not None:
            is_kept = (own := later.all_terms)["place"] == _KEPT
            terms = np.where(is_kept, self.terms[later.owners], own)
        is_encoded = (kinds == Kind.BIN) & later.flips
        kinds = np.select([is_encoded, kinds > 0], [Kind.INDICATOR, kinds], later.kinds)
        return Lineage(self.owners[later.owners], kinds, terms)

    def categories(self, encoded: Mask, n_inputs: int) -> Mask:
        """The inputs that are categories, if these outputs go on to an encoder."""
        outputs = (self.kinds == Kind.CATEGORY) | (encoded & (self.kinds == Kind.VALUE))
        return np.bincount(self.owners[outputs], minlength=n_inputs) > 0


def _terms(n: int, places: Any, vectorizer: Any = None) -> NDArray[Any]:
    terms = np.empty(n, _TERM)
    terms["vectorizer"], terms["place"] = vectorizer, places
    return terms


def width(X: Any) -> int:
    """The number of cells in a row. A step may hand on a list of dicts."""
    return prod(np.shape(as_table(X) if isinstance(X, list) else X)[1:])


def declared_kinds(step: Any, X: Any) -> Indices:
    """Which columns of ``X`` a step encodes or bins, as its library tells."""
    chosen, kind = library_of(step).encodes()
    if kind == Kind.VALUE:
        return np.zeros(width(X), dtype=np.intp)
    schema, _ = Schema.learn(X, finite=False)
    labels = schema.template.columns if schema.is_frame else range(len(schema.names))
    is_chosen = [
        chosen is None or label in chosen or name in chosen
        for label, name in zip(labels, schema.names)
    ]
    return np.array(is_chosen) * np.intp(kind)


def known_lineage(step: Any, n_in: int, n_out: int) -> Lineage | None:
    """The lineage of one of scikit-learn's column-wise transformers, else None.

    Types are matched exactly, since a subclass may do anything.
    """
    kind, columns = type(step), np.arange(n_in)
    if isinstance(step, Columnwise):
        owners = np.asarray(columns if step.sources is None else step.sources, np.intp)
        is_category = np.isin(owners, step.categorical)
        return Lineage(owners, is_category * np.intp(Kind.CATEGORY))
    if is_altered(step):
        return None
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
        if step.encode == "ordinal":
            return Lineage.of(columns, Kind.BIN)
        return Lineage.of(columns.repeat(step.n_bins_), Kind.INDICATOR)
    if kind is MissingIndicator:
        return Lineage.of(step.features_, Kind.INDICATOR)
    if kind is SimpleImputer:
        flagged = step.indicator_.features_ if step.add_indicator else []
        if n_out - len(flagged) < n_in:  # it drops the columns that were all missing
            columns = columns[~pd.isna(step.statistics_)]
        return Lineage.concatenate(
            [Lineage.of(columns), Lineage.of(flagged, Kind.INDICATOR)]
        )
    if isinstance(step, SelectorMixin) and is_trusted(step):
        return Lineage.of(step.get_support(indices=True))
    return None


def _is_elementwise_function(step: Any) -> bool:
    return type(step) is preprocessing.FunctionTransformer and (
        step.func is None or (isinstance(step.func, np.ufunc) and step.func.nin == 1)
    )


def _one_hot_widths(encoder: preprocessing.OneHotEncoder) -> Indices:
    widths = np.array([len(levels) for levels in encoder.categories_])
    for j, rare in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[j] -= 0 if rare is None else len(rare) - 1
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return widths
