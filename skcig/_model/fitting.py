"""A fitted model is used as it is; an unfitted one is cloned and trained."""

import inspect
from typing import Any

from sklearn import clone, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._inputs import own_copy
from .._types import Array
from .library import library_of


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
    model = clone(model)
    model.fit(own_copy(X), y, **dict.fromkeys(names, sample_weight))
    return model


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
