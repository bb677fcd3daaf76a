"""What follows from the readers that the user has registered."""

from collections.abc import Callable
from typing import Any

from .._engines.base import UnsupportedModelError
from .._model.outputs import agree, as_scores
from .._model.pieces import Description, before_last_link
from .._model.predictor import Call
from .._model.registry import registered
from .._types import Array
from .parts import Part, kind_of


def own_description(model: Any, X: Any) -> Description | None:
    """That of the latest reader which does not pass."""
    descriptions = (own.reader(model, X) for own in registered(model))
    return next((each for each in descriptions if each is not None), None)


def described_margin(
    model: Any, predict: Call, X: Any, describe: Callable[[Description], Part]
) -> Call | None:
    """For a regressor whose description ends in a link, the scores before that."""
    try:
        if (split := before_last_link(own_description(model, X))) is None:
            return None
        part, link = describe(split[0]), split[1].function
    except UnsupportedModelError as error:
        raise ValueError(
            f"output='margin' needs the description of this {kind_of(model)}, but "
            f"{error}. Use output='auto'."
        ) from error

    def margin(X: Any) -> Array:
        # The model has no call for its margin, so only its prediction can vouch for it.
        scores = part.scores(X)
        own = as_scores(predict(X), len(scores))
        if not agree(as_scores(link(scores), len(scores)), own, part.precision).all():
            raise ValueError(
                f"output='margin' needs the description of this {kind_of(model)}, "
                "which does not give its predictions for these rows. Mend the reader, "
                "or use output='auto'."
            )
        return scores

    return margin
