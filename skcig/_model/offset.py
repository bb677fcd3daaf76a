"""A model with columns of the table added to its margins, such as a log exposure."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._inputs import dense, take_columns
from .._types import Array, Table
from .anatomy import Anatomy, run_steps
from .feed import Feed
from .library import Library
from .opening import open_model
from .outputs import choose_readout
from .pieces import Chain, Columnwise, Description, Linear, Model, Sum
from .predictor import Predictor
from .readouts import Margins, Readout
from .trust import is_altered


class WithOffset(Library):
    """Stands in for the user's whole model, and takes the whole table.

    ``feed`` gives the model its own columns. ``columns`` hold each margin's offset.
    """

    def __init__(
        self, model: Any, feed: Feed, columns: list[int], sample: Table
    ) -> None:
        super().__init__(self)
        self._estimator, self._feed, self._columns = model, feed, columns
        self._anatomy = Anatomy.of(model)
        self._sample = self._input(sample)
        self._final, self._own = open_model(self._anatomy.final, self._sample)
        self._zeros = _as_given(np.zeros((sample.shape[0], len(columns))))

    def predictor_like(self, plain: Predictor) -> Predictor:
        """The calls with the offset, given those of the final model without it."""
        X, zeros = self._sample, self._zeros
        if zeros.ndim > 1 or self._final.prediction_with_offset(X, zeros) is None:
            _ = self._readout  # refuses a model that has no place for these offsets
        own = replace(plain, margin=self._margin, label=None)
        if plain.classes is None:
            return replace(own, value=self._prediction)
        return replace(own, probability=self._prediction)

    @property
    def also_features(self) -> set[str]:
        """The names of the offsets that the model takes as features too."""
        both = np.intersect1d(self._columns, self._feed.columns)
        return set(self._feed.schema.names[both])

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        return self._final.threshold(output)

    def read(self, X: Any, engine: str) -> Description:
        assert self._own.margin is not None
        # Some libraries take an offset in place of their own intercept.
        given = self._final.margin_with_offset(self._sample, self._zeros)
        shift = np.median(given - np.asarray(self._own.margin(self._sample)), axis=0)
        columns = Columnwise(self._feed, self._feed.columns)
        offsets = Columnwise(self._offsets, self._columns)
        return Sum(
            {
                "model": Chain([columns, Model(self._estimator, "decision_function")]),
                "offset": Chain([offsets, Linear(np.eye(len(self._columns)), shift)]),
            }
        )

    def _offsets(self, table: Table) -> Array:
        return np.hstack([self._offset(table, j) for j in self._columns])

    def _offset(self, table: Table, column: int) -> Array:
        name = self._feed.schema.names[column]
        try:
            values = np.asarray(dense(take_columns(table, [column])), np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The offset {name!r} must hold numbers.") from error
        if not np.isfinite(values).all():
            raise ValueError(
                f"The offset {name!r} is missing or infinite in some rows. If it is "
                "the logarithm of an exposure, leave out the rows with no exposure."
            )
        return values

    def _input(self, table: Table) -> Any:
        return run_steps(self._anatomy.steps, self._feed(table))

    def _margin(self, table: Table) -> Any:
        offsets = _as_given(self._offsets(table))
        return self._final.margin_with_offset(self._input(table), offsets)

    def _prediction(self, table: Table) -> Any:
        X, offsets = self._input(table), _as_given(self._offsets(table))
        if (own := self._final.prediction_with_offset(X, offsets)) is not None:
            return own
        margin: Any = self._final.margin_with_offset(X, offsets)
        natural = self._readout.natural(margin.reshape(len(margin), -1))
        return _as_given(natural[:, -len(self._columns) :]).astype(margin.dtype)

    @cached_property
    def _readout(self) -> Readout:
        """Holds the model's link, as its outputs without an offset show it."""
        X, anatomy, final = self._sample, self._anatomy, self._anatomy.final
        is_wrapped = (
            anatomy.target_transforms or anatomy.threshold_wrappers or is_altered(final)
        )
        takes_none = ValueError(
            "offset needs an XGBoost, LightGBM or CatBoost model, alone or at the end "
            "of a Pipeline, or a generalised linear model of statsmodels; got a "
            f"{'wrapped ' if is_wrapped else ''}{type(final).__name__}. For any other, "
            "pass a function that adds the offset itself."
        )
        if is_wrapped or self._own.margin is None:
            raise takes_none
        readout = choose_readout(self._own, (), X, output="margin")
        is_known = isinstance(readout, Margins)
        if self._own.value is not None:  # it has a link that is known, or none at all
            is_margin = np.array_equal(self._own.value(X), readout.function(X))
            is_known = readout.method == "predict" or is_margin
        if not is_known:
            raise ValueError(
                "offset needs a model with a known link from its margin to its "
                "prediction, such as a logarithm, a logit or a softmax."
            )
        if readout.n_scores != len(self._columns):
            raise ValueError(
                f"offset must name a column for each of the model's margins: "
                f"{readout.n_scores}, and not {len(self._columns)}. Two classes have "
                "one margin. More have one each, in the order of classes_."
            )
        if self._final.margin_with_offset(X, self._zeros) is None:
            raise takes_none
        return readout


def _as_given(columns: Array) -> Array:
    """Libraries take and give one margin a row as a 1-D array."""
    return columns[:, 0] if columns.shape[1] == 1 else columns
