"""The user's fitted model, ready to be called on tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
    ) -> "Model":
        """Inspect a model on ``sample``, a few rows of a table with this schema."""
        feed = Feed.of(anatomy.first, schema, optional)
        setting = transform_output or working_transform_output(anatomy, feed(sample))
        feed = replace(feed, transform_output=setting)
        with feed.calling(sample):
            features = run_steps(anatomy.steps, feed(sample))
            return cls(anatomy, feed, predictor_of(anatomy.final, features, returns))

    def call(self, function: Callable[[Any], Any], table: Table) -> Any:
        """Run the steps on ``table``, then one of the predictor's functions."""
        with self.feed.calling(table):
            return function(run_steps(self.anatomy.steps, self.feed(table)))
