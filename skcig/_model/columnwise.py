"""Which input column each output column of a transformer comes from."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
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
    Encoding,
    Schema,
    as_table,
    dense,
    take_columns,
    take_rows,
)
from .._inputs.mixing import hybrids, same_cells, separating_sets
from .._types import Array, Indices, Mask, Table
from .anatomy import run_steps
from .casts import cast_to_codes
from .codes import takes_as_codes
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


# A step that is never called between two rows must look up most of a code's values, or
# its column stays a number.
_MOST_VALUES = 0.5
# A column with more numbers than this may be put in bins, and is tried between them.
MOST_LEVELS, _N_BETWEEN = 12, 31
_MOST_CELLS = 2**24  # in the outputs that a guess compares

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


def guess_lineage(step: Any, X: Any, output: Any) -> Lineage | None:
    """The lineage of any step that treats each column of ``X`` on its own; else None.

    An output belongs to the column that keeps it unchanged, whichever others change.
    """
    try:
        schema, table, output = Encoding.of(X).schema, as_table(X), _as_columns(output)
        sets, n = separating_sets(table.shape[1]), table.shape[0]
        if output.ndim != 2 or len(sets) * n * output.shape[1] > _MOST_CELLS:
            return None
        with np.errstate(all="ignore"):
            changed = schema.native(hybrids(schema, table, sets, table))
            changed = dense(_as_columns(run_steps([step], changed)))
        repeats = take_rows(dense(output), np.tile(np.arange(n), len(sets)))
        if changed.shape != repeats.shape:
            return None
    except Exception:  # a column-wise step takes any mix of the values that it has seen
        return None
    kept = same_cells(changed, repeats).reshape(len(sets), n, -1).all(axis=1)
    fits = ~(sets.T @ ~kept)
    if not fits.any(axis=0).all():
        return None
    # An output that never changed fits any column. It goes by its name or position.
    owners = np.argmax(fits * (1 + _likeness(table, output)), axis=0)
    is_code = takes_as_codes(partial(run_steps, [step]), X, least_share=_MOST_VALUES)[
        owners
    ]
    kinds = declared_kinds(step, X)[owners]
    is_bin = _are_bins(step, X, output, owners)
    is_code |= _are_cast(step, X, owners, (kinds > 0) | is_code | is_bin)
    found = [kinds > 0, is_code, is_bin]
    return Lineage(owners, np.select(found, [kinds, Kind.CATEGORY, Kind.BIN]))


def _are_cast(step: Any, X: Any, owners: Indices, known: Mask) -> Mask:
    """The outputs of the codes that a step casts to integers, and then looks up."""
    encoding = Encoding.of(X)
    points, encoding = encoding.encode(as_table(X)[:_N_BETWEEN])
    is_whole = (np.nan_to_num(points) % 1 == 0).all(axis=0)
    is_whole[[*encoding.levels, *owners[known]]] = False
    if is_whole.any():
        with suppress(Exception), warnings.catch_warnings():  # it refuses fractions
            warnings.simplefilter("ignore")
            near, further = (
                dense(_as_columns(run_steps([step], encoding.decode(own, ~is_whole))))
                for own in (points + 0.2 * is_whole, points + 0.3 * is_whole)
            )
            is_whole[owners[~same_cells(near, further).all(axis=0)]] = False
            return cast_to_codes(partial(run_steps, [step]), X, ~is_whole)[0][owners]
    return np.zeros(len(owners), dtype=bool)


def _are_bins(step: Any, X: Any, output: Table, owners: Indices) -> Mask:
    """The outputs that have few values, and no others between a column's many numbers.

    So it is after ``pd.cut``. An encoder of those makes no category of the column.
    """
    encoding, found = Encoding.of(X), np.zeros(len(owners), dtype=bool)
    points, encoding = encoding.encode(as_table(X))
    counts = pd.DataFrame(points).nunique().to_numpy(copy=True)
    counts[list(encoding.levels)] = 0
    is_many = counts > MOST_LEVELS
    outputs = np.flatnonzero(is_many[owners])
    seen = pd.DataFrame(dense(take_columns(output, outputs)))
    with suppress(Exception):  # it takes only whole numbers, or gives lists
        are_few = seen.nunique().to_numpy() <= counts[owners[outputs]] / 2
        if not are_few.any():
            return found
        # Fractions are no codes, even if the sample lacks one of their bins.
        are_fractions = (np.nan_to_num(points) % 1 != 0).any(axis=0)
        found[outputs] = are_few & are_fractions[owners[outputs]]
        between = points[np.arange(_N_BETWEEN) % len(points)]
        low, high = np.nanquantile(points[:, is_many], [0.1, 0.9], axis=0)
        between[:, is_many] = np.linspace(low, high, _N_BETWEEN + 2)[1:-1]
        made = _as_columns(run_steps([step], encoding.decode(between, ~is_many)))
        new = pd.DataFrame(dense(take_columns(made, outputs)))
        for k in np.flatnonzero(are_few):
            found[outputs[k]] |= new.iloc[:, k].isin(seen.iloc[:, k]).all()
    return found


def _as_columns(output: Any) -> Table:
    """A step may pick the one column of texts that a vectorizer takes."""
    return as_table(output.to_frame() if isinstance(output, pd.Series) else output)


def _likeness(table: Table, output: Table) -> Array:
    if not (isinstance(table, pd.DataFrame) and isinstance(output, pd.DataFrame)):
        return np.eye(table.shape[1], output.shape[1])
    outputs = output.columns.to_numpy(str)
    return np.array([np.char.startswith(outputs, str(c)) * len(str(c)) for c in table])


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
