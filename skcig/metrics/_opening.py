"""Reading a model for the curves as its explainer read it."""

from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from .._explanation._scales import unit
from .._explanation.explanation import Explanation
from .._model.fitted import Calling, FittedModel
from .._model.fitting import is_fitted
from .._model.forms import on_its_own
from .._model.predictions import gives_values
from .._types import Table
from .._warnings import warn


def opened(
    estimator: Any, X: Any, returns: str = "auto", select: str | int | None = None
) -> tuple[FittedModel, Table]:
    """The model, and ``X`` as its table."""
    if estimator is None or not is_fitted(estimator):
        raise ValueError(f"estimator must be a fitted model, got {estimator!r}.")
    if select is not None:
        with suppress(TypeError, ValueError):  # it may be given as that head alone
            return on_its_own(estimator, X, Calling(returns=returns, select=select))
    return on_its_own(estimator, X, Calling(returns=returns))


def opened_as_explained(
    estimator: Any, X: Any, given: Any
) -> tuple[FittedModel, Table]:
    """A network does not say what its outputs are, but an Explanation of it does."""
    if not isinstance(given, Explanation):
        return opened(estimator, X)
    if (select := given._select) is True:
        select = None
        if not isinstance(estimator, FunctionType | partial):
            warn(
                "The Explanation is of what a function picked, but the curves "
                "follow the model's usual one. Pass lambda X: select(model(X))."
            )
    if unit(given) == "prediction":
        return opened(estimator, X, "value", select)
    model, table = opened(estimator, X, "auto", select)
    is_binary = given.targets is not None and {*np.ravel(given.targets)} <= {0, 1}
    if is_binary and given.outputs is not None and gives_values(model):
        outputs = model.sample_answers
        if outputs.size == len(outputs):
            are_shares = 0 <= outputs.min() <= outputs.max() <= 1
            returns = "probability" if are_shares else "logit"
            return opened(estimator, X, returns, select)
    return model, table
