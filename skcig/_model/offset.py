"""A model with a column of the table added to its margin, such as a log exposure."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._inputs import dense, take_columns
from .._types import Array, Table
from .anatomy import Anatomy, run_steps
from .feed import Feed
from .library import Library, is_altered, open_model
from .outputs import choose_readout
from .pieces import Chain, Columnwise, Description, Linear, Model, Sum
from .predictor import Predictor
from .readouts import Margins, Readout


class WithOffset(Library):
    """Stands in for the user's whole model, and takes the whole table.

    ``feed`` gives the model its own columns, and ``column`` is the offset's position.
    """

    def __init__(self, model: Any, feed: Feed, column: int, sample: Table) -> None:
        super().__init__(self)
        self._estimator, self._feed, self._column = model, feed, column
        self._anatomy = Anatomy.of(model)
        self._sample = self._input(sample)
        self._final, self._own = open_model(self._anatomy.final, self._sample)

    def predictor_like(self, plain: Predictor) -> Predictor:
        """The calls with the offset, given those of the final model without it."""
        zeros = np.zeros(np.shape(self._sample)[0])
        if self._final.prediction_with_offset(self._sample, zeros) is None:
            _ = self._readout  # refuses a model that has no place for one offset
        own = Predictor(plain.classes, margin=self._margin, caveat=plain.caveat)
        if plain.classes is None:
            return replace(own, value=self._prediction)
        return replace(own, probability=self._prediction)

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        return self._final.threshold(output)

    def read(self, X: Any, engine: str) -> Description:
        assert self._own.margin is not None
        # Some libraries take an offset in place of their own intercept.
        zeros = np.zeros(np.shape(self._sample)[0])
        given = self._final.margin_with_offset(self._sample, zeros)
        shift = float(np.median(given - np.asarray(self._own.margin(self._sample))))
        columns = Columnwise(self._feed, self._feed.columns)
        offsets = Columnwise(self._offsets, [self._column])
        return Sum(
            {
                "model": Chain([columns, Model(self._estimator, "decision_function")]),
                "offset": Chain([offsets, Linear([1.0], shift)]),
            }
        )

    def _offsets(self, table: Table) -> Array:
        """The column, of shape (n, 1)."""
        name = self._feed.schema.names[self._column]
        try:
            values = np.asarray(dense(take_columns(table, [self._column])), np.float64)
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
        offsets = self._offsets(table)[:, 0]
        return self._final.margin_with_offset(self._input(table), offsets)

    def _prediction(self, table: Table) -> Any:
        X, offsets = self._input(table), self._offsets(table)[:, 0]
        if (own := self._final.prediction_with_offset(X, offsets)) is not None:
            return own
        margin: Any = self._final.margin_with_offset(X, offsets)
        return self._readout.natural(margin[:, None])[:, -1].astype(margin.dtype)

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
        if readout.n_scores > 1 or not is_known:
            raise ValueError(
                "offset needs a model with one margin a row, and a link from that to "
                "its prediction: a regressor of one output, or a classifier of two "
                "classes."
            )
        if self._final.margin_with_offset(X, np.zeros(np.shape(X)[0])) is None:
            raise takes_none
        return readout
