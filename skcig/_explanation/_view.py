"""The fields of an Explanation and their layout, which the other modules work on."""

from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .._inputs import Bundle
from .._inputs.labels import check_paired
from .._types import Array, issparse
from . import _cells
from ._rows import BaseResult

ERRORS = ("std_errors", "_support_errors")
TOTALS = ("base_values", "outputs", "residuals")
DATA = ("data", "_before")
PER_CELL = ("values", *ERRORS, *DATA, "_word_ends")
PER_ROW = (*TOTALS, "targets", "documents", "_reference", "_regions", "_hashed_words")

E = TypeVar("E", bound="Viewable")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Viewable(BaseResult):
    """:class:`skcig.Explanation`, which describes the fields, less its methods."""

    _ROW_FIELDS = PER_CELL + PER_ROW

    base_values: Any = None
    outputs: Any = None
    residuals: Any = None
    std_errors: Any = None
    documents: Any = None
    # Like `data`: where a change is explained, the rows that `base_values` are of.
    _before: Any = None
    # Like `values`, and maybe a broadcast view: the error of using a few baselines.
    _support_errors: Any = None
    # Whether the output is a logarithm, which the name "margin" does not tell.
    _is_log: bool = False
    # For a margin, the model's outputs at three rising ones, which tell links apart.
    _link_marks: Array | None = None
    # For an output that is centred, the number of classes whose mean is taken off.
    _centred_on: int | None = None
    # The explainer's `select`; or True if that is a function.
    _select: str | int | None = None
    # How the features lie in a tuple or dict of inputs.
    _bundle: Bundle | None = None
    # Like `data`: if the features are single words, where each ends in its document.
    _word_ends: Any = None
    # Whether they are. Unlike `_word_ends`, this outlasts a mean or a difference.
    _is_by_word: bool = False
    # For each hashed term that is named after words: its number, and then those words.
    _hashed: dict[str, list[str]] | None = None
    # For each row, the words of its own text that went to those terms.
    _hashed_words: Any = None
    # Whether a change is explained. Unlike `_before`, this outlasts a mean.
    _is_change: bool = False
    # Whether it was multiplied by a negative number, so that adding it subtracts.
    _is_negated: bool = False
    # Whether it is a mean over rows that have different targets.
    _mixes_targets: bool = False
    # For each group, a digest of its features.
    _members: dict[str, int] | None = None
    # For each row, a digest of its baselines and their weights; None if unknown.
    _reference: Any = None
    # For each image that was grouped by a mask, a dict of the "mask" and the "pixels".
    _regions: Any = None

    def __post_init__(self) -> None:
        names = np.asarray(self.feature_names, dtype=object)
        object.__setattr__(self, "feature_names", names)
        if self._before is not None:
            object.__setattr__(self, "_is_change", True)
        if self._word_ends is not None:
            object.__setattr__(self, "_is_by_word", True)
        if isinstance(self.data, pd.DataFrame):
            for name in ("values", "std_errors", *PER_ROW):
                if isinstance(given := getattr(self, name), pd.Series | pd.DataFrame):
                    check_paired(self.data, given, name, rows_name="data")
                    object.__setattr__(self, name, given.to_numpy())
        if not issparse(self.values):
            object.__setattr__(self, "values", np.asarray(self.values, dtype=float))
        if len(names) not in (prod(self.shape), prod(self.shape[1:])):
            raise ValueError(
                f"There are {len(names)} feature_names for values of shape "
                f"{self.shape}. Give one name for each value in a row."
            )

    def __getitem__(self: E, key: Any) -> E:
        if isinstance(key, tuple) and len(key) == 2 and not isinstance(key[0], str):
            return self._select_rows(key[0])._select_features(key[1])
        if isinstance(key, str) or pd.api.types.infer_dtype(np.ravel(key)) == "string":
            return self._select_features(key)
        return self._select_rows(key)

    @property
    def _is_row(self) -> bool:
        # The shape alone cannot tell an image with one channel from a batch of one.
        return (
            len(self.shape) == 1
            or prod(self.shape[1:]) != len(self.feature_names)
            or any(np.isscalar(getattr(self, name)) for name in PER_ROW)
        )

    @property
    def _row_shape(self) -> tuple[int, ...]:
        return self.shape if self._is_row else self.shape[1:]

    @property
    def _inputs(self) -> Bundle:
        """The inputs whose cells the features are; just one, if they were selected."""
        if self._bundle is not None and list(self.feature_names) == self._bundle.names:
            return self._bundle
        stem, bracket, _ = str(self.feature_names[0]).rpartition("[")
        return Bundle([stem if bracket else "x"], [self._row_shape], ["float64"])

    def _table(self: E) -> E:
        """Return the form that has a row axis and one flat axis of features."""
        batch = self._map(_cells.add_row_axis) if self._is_row else self
        if len(batch.shape) == 2:
            return batch
        shape = (len(batch), len(self.feature_names))
        return batch._map(lambda images: np.reshape(images, shape), PER_CELL)

    def _select_rows(self: E, key: Any) -> E:
        if self._is_row:
            raise IndexError(
                "This Explanation is already a single row. Select features by name, "
                "or index its values."
            )
        return super()._select_rows(key)

    def _select_features(self: E, key: Any) -> E:
        inputs = self._bundle
        is_input = inputs and isinstance(key, str) and key in inputs.stems
        if is_input and self._inputs is inputs:
            return self._select_input(inputs, inputs.stems.index(key))
        columns = _cells.feature_positions(key, self.feature_names)
        table = self._table()._map(
            lambda field: _cells.take(field, columns, axis=1),
            PER_CELL,
            feature_names=self.feature_names[columns],
        )
        return table._map(_cells.drop_row_axis) if self._is_row else table

    def _select_input(self: E, inputs: Bundle, i: int) -> E:
        """One of several inputs, with its own axes."""
        part = self._select_features(inputs.runs[i])
        shape = (*part.shape[:-1], *(inputs.shapes[i] or (1,)))
        return part._map(lambda cells: cells.reshape(shape), PER_CELL, _bundle=None)
