"""A model with a column of the table added to its margin, such as a log exposure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._inputs import dense, take_columns
from .._libraries.statsmodels import is_glm, matrix_columns
from .._types import Array, Table
from .anatomy import Anatomy, run_steps
from .boosters import booster_library, native_booster
from .feed import Feed
from .outputs import choose_readout
from .predictor import Predictor
from .readouts import Margins, Readout
from .trust import is_altered


@dataclass(frozen=True, eq=False)
class WithOffset:
    """Stands in for the model, and takes the whole table.

    Attributes
    ----------
    estimator : object
        The user's model, which ``anatomy``, ``feed`` and ``own`` open and call.
    column : int
        The position of the offset.
    sample : table
    """

    estimator: Any
    anatomy: Anatomy
    feed: Feed
    own: Predictor
    column: int
    sample: Table

    @cached_property
    def predictor(self) -> Predictor:
        predict: Callable[[Table], Any] = self._prediction
        margin: Callable[[Table], Any] = self._margin
        if is_glm(self.anatomy.final):
            predict = self._predict_glm
            margin = partial(self._predict_glm, which="linear")
        else:
            _ = self._readout  # refuses a model that has no place for one offset
        if self.own.classes is None:
            return Predictor(value=predict, margin=margin)
        return Predictor(self.own.classes, probability=predict, margin=margin)

    @cached_property
    def intercept(self) -> float:
        """What the mere presence of an offset adds to the margin.

        XGBoost takes ``base_margin`` in place of its own intercept. The others keep
        theirs.
        """
        model = self.anatomy.final
        if booster_library(model) != "xgboost":
            return 0.0
        X = self._input(self.sample)
        zeros = np.zeros(self.sample.shape[0])
        if model is native_booster(model):
            given = model.inplace_predict(X, base_margin=zeros, predict_type="margin")
        else:
            given = model.predict(X, base_margin=zeros, output_margin=True)
        return float(np.median(given - self._own_margin(self.sample)))

    def offsets(self, table: Table) -> Array:
        """The column, of shape (n, 1)."""
        name = self.feed.schema.names[self.column]
        try:
            values = np.asarray(dense(take_columns(table, [self.column])), np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The offset {name!r} must hold numbers.") from error
        if not np.isfinite(values).all():
            raise ValueError(
                f"The offset {name!r} is missing or infinite in some rows. If it is "
                "the logarithm of an exposure, leave out the rows with no exposure."
            )
        return values

    def _input(self, table: Table) -> Any:
        return run_steps(self.anatomy.steps, self.feed(table))

    def _own_margin(self, table: Table) -> Any:
        assert self.own.margin is not None
        return np.asarray(self.own.margin(self._input(table)))

    def _margin(self, table: Table) -> Any:
        margin = self._own_margin(table)
        return (margin + self.intercept + self.offsets(table)[:, 0]).astype(
            margin.dtype
        )

    def _prediction(self, table: Table) -> Any:
        margin = self._margin(table)
        return self._readout.natural(margin[:, None])[:, -1].astype(margin.dtype)

    def _predict_glm(self, table: Table, **which: str) -> Any:
        offsets = self.offsets(table)[:, 0]
        return np.asarray(
            self.anatomy.final.predict(self._input(table), offset=offsets, **which)
        )

    @cached_property
    def _readout(self) -> Readout:
        """Holds the booster's link, as its own outputs show it."""
        X = self._input(self.sample)
        readout = choose_readout(self.own, (), X, output="margin")
        is_known = isinstance(readout, Margins)
        if self.own.value is not None:  # it has a link that is known, or none at all
            is_margin = np.array_equal(self.own.value(X), readout.function(X))
            is_known = readout.method == "predict" or is_margin
        if readout.n_scores > 1 or not is_known:
            raise ValueError(
                "offset needs a model with one margin a row, and a link from that to "
                "its prediction: a regressor of one output, or a classifier of two "
                "classes."
            )
        return readout


def feed_with_offset(feed: Feed, anatomy: Anatomy, column: int) -> Feed:
    """The feed of the model itself, which must be one that can take an offset."""
    model = anatomy.final
    is_wrapped = anatomy.target_transforms or anatomy.deciders or is_altered(model)
    if not is_glm(model) and (is_wrapped or booster_library(model) is None):
        raise ValueError(
            "offset needs an XGBoost, LightGBM or CatBoost model, alone or at the end "
            "of a Pipeline, or a generalised linear model of statsmodels; got a "
            f"{'wrapped ' if is_wrapped else ''}{type(model).__name__}. For any other, "
            "pass a function that adds the offset itself."
        )
    names, trained = feed.schema.names, matrix_columns(anatomy.first)
    if trained is None or (feed.schema.is_frame and set(trained) <= set(names)):
        return feed
    columns = feed.columns[feed.columns != column]
    if len(columns) != len(trained):
        raise ValueError(
            f"The model was trained on the columns {trained}, but beside the offset X "
            f"has {names[columns].tolist()}."
        )
    return replace(feed, columns=columns)
