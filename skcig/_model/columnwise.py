"""Which input column each output column of a transformer comes from."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer

from .._inputs import Encoding, Schema, as_table, dense, take_rows
from .._inputs.mixing import hybrids, same_cells, separating_sets
from .._types import Array, Indices, Mask, Table
from .anatomy import run_steps
from .trust import is_altered, is_library_model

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


# For a package of steps, the attribute that names the columns they act on, and what
# they make of those. With no attribute they act on all.
_THIRD_PARTY_KINDS = {
    "category_encoders": ("cols", Kind.CATEGORY),
    "feature_engine.encoding": ("variables_", Kind.CATEGORY),
    "feature_engine.discretisation": ("variables_", Kind.INDICATOR),
    "sklearn.preprocessing._encoders": ("", Kind.CATEGORY),
    "sklearn.preprocessing._target_encoder": ("", Kind.CATEGORY),
}
_MOST_CELLS = 2**24  # in the outputs that a guess compares


@dataclass(frozen=True, eq=False)
class Lineage:
    """The source column, and the :class:`Kind`, of each output column."""

    owners: Indices
    kinds: Indices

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

    def categories(self, encoded: Mask, n_inputs: int) -> Mask:
        """The inputs that are categories, if these outputs go on to an encoder."""
        outputs = (self.kinds == Kind.CATEGORY) | (encoded & (self.kinds == Kind.VALUE))
        return np.bincount(self.owners[outputs], minlength=n_inputs) > 0


@dataclass(frozen=True, eq=False)
class Columnwise:
    """A step each of whose output columns depends on one input column alone.

    Parameters
    ----------
    transform : callable
        Maps rows, as the model takes them, to the next stage's.
    sources : array-like of int, default=None
        The input column behind each output column. By default they correspond.
    categorical : array-like of int, default=()
        The input columns that it takes as categories, and so are not interpolated.

    Examples
    --------
    >>> import numpy as np
    >>> from skcig.extend import Columnwise
    >>> squares = Columnwise(lambda X: np.hstack([X, X**2]), sources=[0, 1, 0, 1])
    """

    __module__ = "skcig.extend"

    transform: Callable[[Any], Any]
    sources: ArrayLike | None = None
    categorical: ArrayLike = ()

    def lineage(self, n_columns: int) -> Lineage:
        """Where each output column comes from, given the number of input columns."""
        owners = np.arange(n_columns) if self.sources is None else self.sources
        is_category = np.isin(owners, self.categorical)
        return Lineage(
            np.asarray(owners, np.intp), is_category * np.intp(Kind.CATEGORY)
        )


def guess_lineage(step: Any, X: Any, output: Any) -> Lineage | None:
    """The lineage of any step that treats each column of ``X`` on its own; else None.

    An output belongs to the column that keeps it unchanged, whichever others change.
    """
    try:
        schema, table, output = Encoding.of(X).schema, as_table(X), as_table(output)
        sets, n = separating_sets(table.shape[1]), table.shape[0]
        if output.ndim != 2 or len(sets) * n * output.shape[1] > _MOST_CELLS:
            return None
        with np.errstate(all="ignore"):
            changed = schema.native(hybrids(schema, table, sets, table))
            changed = dense(as_table(run_steps([step], changed)))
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
    return Lineage(owners, _third_party_kinds(step, schema, owners))


def _likeness(table: Table, output: Table) -> Array:
    if not (isinstance(table, pd.DataFrame) and isinstance(output, pd.DataFrame)):
        return np.eye(table.shape[1], output.shape[1])
    outputs = output.columns.to_numpy(str)
    return np.array([np.char.startswith(outputs, str(c)) * len(str(c)) for c in table])


def _third_party_kinds(step: Any, schema: Schema, owners: Indices) -> Indices:
    """Which outputs other libraries' steps make by encoding or binning a column."""
    modules = [cls.__module__ for cls in type(step).__mro__]
    labels = schema.template.columns if schema.is_frame else range(len(schema.names))
    for package, (attribute, kind) in _THIRD_PARTY_KINDS.items():
        if any(module.startswith(package) for module in modules):
            chosen = set(getattr(step, attribute, None) or ())
            if attribute == "":
                chosen = set(labels)
            is_chosen = [
                c in chosen or n in chosen for c, n in zip(labels, schema.names)
            ]
            return np.array(is_chosen)[owners] * np.intp(kind)
    return np.zeros(len(owners), np.intp)


def known_lineage(step: Any, n_in: int, n_out: int) -> Lineage | None:
    """The lineage of one of scikit-learn's column-wise transformers, else None.

    Types are matched exactly, since a subclass may do anything.
    """
    kind, columns = type(step), np.arange(n_in)
    if isinstance(step, Columnwise):
        return step.lineage(n_in)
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
    if isinstance(step, SelectorMixin) and is_library_model(step):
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
