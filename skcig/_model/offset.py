"""A model with a column of the table added to its margin, such as a log exposure."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._inputs import dense, take_columns
from .._types import Array, Table
from .anatomy import Anatomy, run_steps
from .boosters import booster_library, native_booster
from .feed import Feed
from .outputs import choose_readout
from .predictor import Predictor
from .readouts import Margins, Readout, Regression
from .trust import is_altered, library_of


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
        if _is_glm(self.anatomy.final):
            predict = self._predict_glm
            return Predictor(value=predict, margin=partial(predict, which="linear"))
        _ = self._readout  # refuses a model that has no place for one offset
        if self.own.classes is None:
            return Predictor(value=self._prediction, margin=self._margin)
        return Predictor(
            self.own.classes, probability=self._prediction, margin=self._margin
        )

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
                f"The offset {name!r} is missing or infinite in some rows. If it "
                "is the "
                "logarithm of an exposure, leave out the rows with no exposure."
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
        readout = choose_readout(
            self.own, (), self._input(self.sample), output="margin"
        )
        is_known = isinstance(readout, Regression) and readout.method == "predict"
        if readout.n_scores > 1 or not (is_known or isinstance(readout, Margins)):
            raise ValueError(
                "offset needs a model with one margin a row, and a link from "
                "that to its "
                "prediction: a regressor of one output, or a classifier of two classes."
            )
        return readout


def feed_with_offset(feed: Feed, anatomy: Anatomy, column: int) -> Feed:
    """The feed of the model itself, which must be one that can take an offset."""
    model = anatomy.final
    is_wrapped = anatomy.target_transforms or anatomy.deciders or is_altered(model)
    if not _is_glm(model) and (is_wrapped or booster_library(model) is None):
        raise ValueError(
            "offset needs an XGBoost, LightGBM or CatBoost model, alone or at "
            "the end of "
            f"a Pipeline, or a generalised linear model of statsmodels; got a "
            f"{'wrapped ' if is_wrapped else ''}{type(model).__name__}. For any other, "
            "pass a function that adds the offset itself."
        )
    if not _is_glm(model) or anatomy.steps or hasattr(model.model, "formula"):
        return feed
    # Without a formula, statsmodels takes columns by position and withholds none.
    names, trained = feed.schema.names.tolist(), model.model.exog_names
    n = model.model.exog.shape[1]
    if feed.schema.is_frame and set(trained[:n]) <= set(names):
        columns = np.array([names.index(name) for name in trained[:n]])
    else:
        columns = feed.columns[(feed.columns != column) | (len(feed.columns) == n)]
    if len(columns) != n:
        raise ValueError(
            f"The model was trained on the columns {trained[:n]}, but beside the "
            f"offset X has {feed.schema.names[columns].tolist()}."
        )
    return replace(feed, columns=columns)


def _is_glm(model: Any) -> bool:
    if library_of(type(model)) != "statsmodels" or not hasattr(model, "model"):
        return False
    return {"offset", "which"} <= set(inspect.signature(model.model.predict).parameters)
