"""A fitted model is used as it is; an unfitted one is cloned and trained."""

import inspect
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import clone, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._inputs import own_copy, take_rows
from .._types import Array
from .._warnings import warn
from .library import library_of
from .trust import is_trusted


def is_fitted(model: Any) -> bool:
    """Whether ``model`` can predict as it stands. Never raises."""
    return library_of(model).is_fitted()


def fitted_model(model: Any, X: Any, y: Any, sample_weight: Array | None) -> Any:
    """Return ``model`` itself if it is fitted, else a clone trained on (X, y)."""
    if is_fitted(model):
        return model
    if not (hasattr(model, "get_params") or hasattr(model, "__sklearn_clone__")):
        raise ValueError(
            f"The {type(model).__name__} is not fitted. Train it first: the explainer "
            "can train only a scikit-learn estimator."
        )
    answers = _own_answers(model, X)
    if y is None and answers is not None:
        return model
    if y is None:
        raise ValueError(
            f"The {type(model).__name__} is not fitted, so fit requires y to be passed,"
            " but the target y is None. Pass y, or fit the model first. A fitted model"
            " that is a value in a parameter grid needs a FrozenEstimator around it."
        )
    names = [] if sample_weight is None else _weight_parameters(model)
    if sample_weight is not None and not names:
        raise ValueError(
            f"The unfitted {type(model).__name__} cannot be trained with "
            "sample_weight. Fit it yourself first, or leave the weights out."
        )
    trained = clone(model)
    trained.fit(own_copy(X), y, **dict.fromkeys(names, sample_weight))
    if answers is not None and not np.array_equal(answers, _own_answers(trained, X)):
        warn(
            f"The {type(model).__name__} can predict, but shows no sign of a fit, so a "
            "copy is trained on X and y. To explain it as it is, leave y out, or give "
            "it an attribute whose name ends in an underscore."
        )
    return trained


def _own_answers(model: Any, X: Any) -> Any:
    """Some predictions of a class of the user's own, if it gives any as it stands."""
    final = model
    while isinstance(final, Pipeline) and final.steps:
        final = final.steps[-1][1]
    if not is_trusted(final):
        with suppress(Exception):
            return np.asarray(model.predict(own_copy(take_rows(X, slice(16)))))
    return None


def _weight_parameters(model: Any) -> list[str]:
    """The keywords of ``model.fit`` that take weights; none if its predictor can't."""
    if not hasattr(model, "fit") or isinstance(model, FrozenEstimator):
        return []
    if has_fit_parameter(model, "sample_weight"):
        return ["sample_weight"]
    if get_config()["enable_metadata_routing"]:
        parameters = inspect.signature(model.fit).parameters.values()
        routes = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return ["sample_weight"] if routes else []
    if isinstance(model, Pipeline):
        names = [
            [f"{name}__{key}" for key in _weight_parameters(step)]
            for name, step in model.steps
        ]
        return [key for keys in names for key in keys] if names[-1] else []
    if isinstance(model, TransformedTargetRegressor):
        inner = model.regressor
        return ["sample_weight"] if inner is None else _weight_parameters(inner)
    if hasattr(model, "refit") and hasattr(model, "estimator"):  # a search
        return _weight_parameters(model.estimator)
    if hasattr(model, "named_estimators"):  # a vote or a stack takes no other name
        members = [member for _, member in model.estimators if member != "drop"]
        takes = all(_weight_parameters(m) == ["sample_weight"] for m in members)
        return ["sample_weight"] if takes else []
    return []
