"""A model with an offset: the sum of its own margin and that column."""

from typing import Any

from .._model.columnwise import Columnwise
from .._model.offset import WithOffset
from .pieces import Chain, Description, Linear, Model, Sum


def read(model: WithOffset, X: Any) -> Description:
    own = Chain(
        [
            Columnwise(model.feed, model.feed.columns),
            Model(model.estimator, "decision_function"),
        ]
    )
    offset = Chain(
        [Columnwise(model.offsets, [model.column]), Linear([1.0], model.intercept)]
    )
    return Sum({"model": own, "offset": offset})
