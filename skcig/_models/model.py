"""The user's fitted model, ready to be called on tables."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .._inputs import Schema, Table
from .adapters import predictor_of
from .anatomy import Anatomy, run_steps
from .feed import Feed, working_transform_output
from .predictor import Predictor


@dataclass(frozen=True, eq=False)
class Model:
    """A model's parts, the input they take and the outputs they give.

    ``model.call(model.predictor.probability, table)`` is ``predict_proba``.
    """

    anatomy: Anatomy
    feed: Feed
    predictor: Predictor

    @classmethod
    def open(
        cls,
        anatomy: Anatomy,
        schema: Schema,
        sample: Table,
        *,
        optional: Sequence[int] = (),
        returns: str = "auto",
        transform_output: str | None = None,
        restores: bool = False,
        strips: bool = True,
    ) -> "Model":
        """Inspect a model on ``sample``, a few rows of a table with this schema."""
        feed = Feed.of(anatomy.first, replace(schema, restores=restores), optional)
        feed = replace(feed, as_array=feed.as_array and strips)
        setting = transform_output or working_transform_output(anatomy, feed(sample))
        feed = replace(feed, transform_output=setting)
        with feed.calling(sample):
            features = run_steps(anatomy.steps, feed(sample))
            return cls(anatomy, feed, predictor_of(anatomy.final, features, returns))

    @classmethod
    def fit(
        cls, anatomy: Anatomy, schema: Schema, sample: Table, own: Any, **options: Any
    ) -> "Model":
        """:meth:`open`, with the input for which the model answers as for the user's.

        ``own`` is the sample as the user holds it, or None if that is no different.
        Most models prefer clean dtypes, but one that turns 3 into "3" needs its own.
        Most that recorded no names take an array, but their steps may need a frame.
        """
        for strips, restores in product(
            (True, False) if anatomy.steps and schema.is_frame else (True,),
            (False, True) if own is not None else (False,),
        ):
            try:
                model = cls.open(
                    anatomy, schema, sample, strips=strips, restores=restores, **options
                )
                if model._agrees_with(own, sample):
                    return model
            except Exception:  # raised again below, unless another form works
                continue
        model = cls.open(anatomy, schema, sample, **options)
        model.call(model._any_output, sample)
        if own is not None:
            warnings.warn(
                "The model answers differently once X is converted to plain pandas "
                "dtypes, so `outputs` may not be its predictions for your frame. In a "
                "polars frame, replace NaN by null: X.fill_nan(None).",
                UserWarning,
                stacklevel=5,
            )
        return model

    def settings(self) -> dict[str, Any]:
        """What :meth:`fit` found out, as arguments of :meth:`open`."""
        return {
            "transform_output": self.feed.transform_output,
            "restores": self.feed.schema.restores,
            "strips": self.feed.as_array,
        }

    def call(self, function: Callable[[Any], Any], table: Table) -> Any:
        """Run the steps on ``table``, then one of the predictor's functions."""
        with self.feed.calling(table):
            return function(run_steps(self.anatomy.steps, self.feed(table)))

    def _any_output(self, features: Any) -> Any:
        p = self.predictor
        function = p.value or p.probability or p.margin or p.label
        return None if function is None else np.asarray(function(features))

    def _agrees_with(self, own: Any, sample: Table) -> bool:
        ours = self.call(self._any_output, sample)
        if own is None or self.feed.as_array or self.feed.names is not None:
            return True
        try:
            with self.feed.configured():
                features = run_steps(self.anatomy.steps, self.feed.select(own))
                theirs = self._any_output(features)
        except Exception:  # it cannot take the user's dtypes, so any answer will do
            return True
        if ours.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        return np.allclose(ours, theirs, rtol=1e-5, atol=0, equal_nan=True)
