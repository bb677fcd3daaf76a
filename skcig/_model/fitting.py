"""A fitted model is used as it is; an unfitted one is cloned and trained."""

import inspect
from typing import Any

from sklearn import clone, get_config
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from .._inputs import own_copy
from .._types import Array
from .boosters import booster_is_fitted
from .trust import has_sklearn_predict


def is_fitted(model: Any) -> bool:
    """Whether ``model`` can predict as it stands. Never raises."""
    if isinstance(model, FrozenEstimator):
        return True
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps]
        # Stateless steps look unfitted, so only a frozen last step needs the others.
        frozen_last = bool(steps) and isinstance(steps[-1], FrozenEstimator)
        return all(map(is_fitted, steps if frozen_last else steps[-1:]))
    if isinstance(model, type) or not hasattr(model, "fit"):
        return True
    if (fitted := booster_is_fitted(model)) is not None:
        return fitted
    if isinstance(model, FixedThresholdClassifier):  # which learns nothing itself
        return hasattr(model, "estimator_") or is_fitted(model.estimator)
    if isinstance(model, BaseEstimator):
        # A Gaussian process can predict from its prior, and so calls itself fitted.
        if has_sklearn_predict(model) and not _requires_fit(model):
            return _has_learned(model)
        try:
            check_is_fitted(model)
        except NotFittedError:
            return False
        return True
    if hasattr(model, "__sklearn_is_fitted__"):
        return bool(model.__sklearn_is_fitted__())
    return _has_learned(model) or not hasattr(model, "get_params")


def _requires_fit(model: Any) -> bool:
    try:
        return bool(get_tags(model).requires_fit)
    except (AttributeError, TypeError):  # a meta-estimator with a member it cannot ask
        return True


def _has_learned(model: Any) -> bool:
    return any(name.endswith("_") for name in getattr(model, "__dict__", ()))


def fitted_model(model: Any, X: Any, y: Any, sample_weight: Array | None) -> Any:
    """Return ``model`` itself if it is fitted, else a clone trained on (X, y)."""
    if is_fitted(model):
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
