"""Estimators, duck-typed objects, modules and callables, each as a Predictor."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClusterMixin, RegressorMixin, is_regressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor
from sklearn.neural_network import MLPClassifier

from .._inputs import dense, own_copy
from .._libraries.jax import call_jax, is_jax_function, takes_codes
from .._libraries.keras import call_keras, head_of, keras_model
from .._libraries.skorch import skorch_net, skorch_predictor
from .._libraries.statsmodels import is_result
from .._libraries.torch.modules import call_module, is_module
from .._libraries.torch.network import Network
from .boosters import booster_predictor
from .predictor import Predictor
from .trust import has_sklearn_predict, is_altered

_LOG_LINK_LOSSES = ("poisson", "gamma")


def predictor_of(
    model: Any, sample: Any, returns: str = "auto", frameworks: bool = True
) -> Predictor:
    """Find out how to call ``model``, for which ``sample`` is a valid input."""
    predictor = _from_framework(model, sample, returns) if frameworks else None
    predictor = predictor or _predictor_of(model, own_copy(sample), returns)
    functions: dict[str, Any] = {
        name: partial(_on_a_copy, function)
        for name, function in vars(predictor).items()
        if callable(function)
    }
    return replace(predictor, **functions)


def _on_a_copy(function: Callable[[Any], Any], X: Any) -> Any:
    return function(own_copy(X))


def _predictor_of(model: Any, sample: Any, returns: str) -> Predictor:
    if isinstance(model, type):
        raise TypeError(
            f"estimator is the class {model.__name__}. Pass an instance of it."
        )
    if (predictor := booster_predictor(model)) is not None:
        return _with_own_methods(predictor, model, sample)
    if isinstance(model, Network):
        kind = "logit" if is_module(model.model) else _kind_of_method(model.model)
        return _from_function(model, sample, returns, kind)
    if is_module(model):
        return _from_function(partial(call_module, model), sample, returns, "logit")
    if isinstance(model, RegressorMixin):
        return Predictor(value=model.predict, margin=_log_margin(model))
    if hasattr(model, "classes_") or hasattr(model, "predict_proba"):
        return _from_classifier(model, sample)
    if isinstance(model, ClusterMixin) and hasattr(model, "predict"):
        return Predictor(classes=np.unique(model.labels_), label=model.predict)
    if (margin := _linear_predictor(model)) is not None and returns in (
        "auto",
        "value",
    ):
        return Predictor(value=model.predict, margin=margin)
    for function in (
        getattr(model, "decision_function", None),
        getattr(model, "predict", None),
        model,
    ):
        if callable(function):
            return _from_function(function, sample, returns, _kind_of_method(function))
    raise TypeError(
        "estimator must be a model with predict, a torch module or a callable, got "
        f"{model!r}."
    )


def _from_framework(model: Any, sample: Any, returns: str) -> Predictor | None:
    if (net := skorch_net(model)) is not None:
        return skorch_predictor(net, sample)
    if (network := keras_model(model)) is not None:
        returns = "value" if isinstance(model, RegressorMixin) else returns
        predictor = _from_keras(network, sample, returns)
        return replace(predictor, classes=getattr(model, "classes_", predictor.classes))
    if is_jax_function(model, sample):
        dtype = np.int64 if takes_codes(model, sample) else None
        function = partial(call_jax, model, dtype=dtype)
        return _from_function(function, sample, returns, None)
    return None


def _from_keras(model: Any, sample: Any, returns: str) -> Predictor:
    """Probabilities saturate in single precision, so take the logits before them."""
    function, head = partial(call_keras, model, None), head_of(model)
    if head is not None and returns == "auto" and model.outputs[0].shape[-1] > 1:
        returns = "probability"
    predictor = _from_function(function, sample, returns, "logit")
    if head is None or predictor.classes is None or predictor.margin is not None:
        return predictor
    return replace(predictor, margin=partial(call_keras, model, head))


def _with_own_methods(predictor: Predictor, model: Any, sample: Any) -> Predictor:
    """A booster's wrapper has the last word: it may have a threshold, or a subclass."""
    if predictor.classes is not None and hasattr(model, "predict_proba"):
        if predictor.probability is not None:  # or its `predict` gives no labels
            label = partial(_as_classes, model.predict, predictor.classes)
            predictor = replace(predictor, label=label)
        if is_altered(model, ["predict_proba"]):
            predictor = replace(predictor, probability=model.predict_proba)
    if predictor.margin is not None and is_altered(model):
        try:
            predictor.margin(sample)
        except (TypeError, ValueError):  # its methods no longer expect margins
            predictor = replace(predictor, margin=None)
    if (
        predictor.classes is not None
        and len(predictor.classes) == 2
        and predictor.probability
    ):
        predictor = replace(
            predictor, probability=partial(_last_column, predictor.probability)
        )
    return predictor


def _as_classes(predict: Callable[[Any], Any], classes: Any, X: Any) -> Any:
    """CatBoost predicts some labels, such as booleans, as text."""
    labels = np.ravel(predict(X))
    if classes.dtype.kind in "OU" or labels.dtype.kind not in "OU":
        return labels
    return classes[pd.Index(classes.astype(str)).get_indexer(labels.astype(str))]


def _linear_predictor(model: Any) -> Callable[[Any], Any] | None:
    """The margin of a statsmodels result whose prediction has been through a link."""
    if not is_result(model) or np.ndim(getattr(model, "params", 0)) != 1:
        return None
    if "which" not in inspect.signature(model.model.predict).parameters:
        return None
    return partial(model.predict, which="linear")


def _kind_of_method(function: Any) -> str | None:
    """What several columns are, as far as a bound method's name and owner tell."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if name == "predict" and isinstance(owner, BaseEstimator) and is_regressor(owner):
        return "value"
    kinds = {
        "predict_proba": "probability",
        "decision_function": "logit",
        "predict_log_proba": "logit",
    }
    return "logit" if is_module(owner) else kinds.get(name)


def _from_classifier(model: Any, sample: Any) -> Predictor:
    probability = getattr(model, "predict_proba", None)
    classes = getattr(model, "classes_", None)
    label = getattr(model, "predict", None)
    several = isinstance(classes, list) and np.ndim(classes[0]) > 0
    if several or (label and np.shape(label(sample))[1:] not in ((), (1,))):
        return _from_several(model, sample, classes if several else None)
    if classes is None:
        n_columns = np.asarray(model.predict_proba(sample)).shape[1:]
        classes, label = np.arange(max((*n_columns, 2))), None
    if probability and len(classes) == 2:
        probability = partial(_last_column, probability)
    return Predictor(
        classes=np.asarray(classes),
        probability=probability,
        margin=_decision_function(model, len(classes)),
        label=label,
    )


def _from_several(model: Any, sample: Any, classes: Any) -> Predictor:
    """A classifier with several labels, or several outputs, a row."""
    if not hasattr(model, "predict_proba") and hasattr(model, "decision_function"):
        return Predictor(value=model.decision_function)
    if classes is None:
        classes = [np.arange(2)] * np.shape(model.predict(sample))[1]
    probability = getattr(model, "predict_proba", None)
    return Predictor(
        probability=probability and partial(_side_by_side, probability),
        label=model.predict,
        outputs=tuple(map(np.asarray, classes)),
    )


def _side_by_side(probability: Callable[[Any], Any], X: Any) -> Any:
    """The probabilities of all outputs; of two classes, the second's alone."""
    parts = probability(X)
    if not isinstance(parts, list):
        return dense(parts)
    return np.hstack([p if p.shape[1] > 2 else p[:, -1:] for p in parts])


def _decision_function(model: Any, n_classes: int) -> Callable[[Any], Any] | None:
    if type(model) is MLPClassifier:
        margin = partial(_network_margin, model)
        return partial(_last_column, margin) if n_classes == 2 else margin
    if n_classes > 2 and getattr(model, "decision_function_shape", "") == "ovo":
        return None  # one value for each pair of classes, not for each class
    return getattr(model, "decision_function", None)


def _network_margin(network: MLPClassifier, X: Any) -> Any:
    # Its probabilities saturate at 0 and 1, so the margin can't be had from them.
    twin = copy.copy(network)
    twin.out_activation_ = "identity"
    return twin.predict_proba(X)


def _last_column(function: Callable[[Any], Any], X: Any) -> Any:
    output = np.asarray(function(X))
    return output[:, -1] if output.ndim == 2 else output


def _log_margin(model: Any) -> Callable[[Any], Any] | None:
    """The score before the log link of one of scikit-learn's regressors."""
    if not has_sklearn_predict(model):
        return None
    link = getattr(model, "link", None)
    if (
        isinstance(model, PoissonRegressor | GammaRegressor)
        or getattr(model, "loss", None) in _LOG_LINK_LOSSES
        or link == "log"
        or (link == "auto" and model.power > 0)
    ):
        return lambda X: np.log(model.predict(X))
    return None


def _from_function(
    function: Callable[[Any], Any], sample: Any, returns: str, kind: str | None
) -> Predictor:
    """``kind`` is what several columns are if they are not distributions, if known."""
    output = np.asarray(function(sample))
    if output.dtype.kind not in "biuf":
        return Predictor(classes=np.unique(output), label=function)
    n_columns = output.shape[1] if output.ndim > 1 else 1
    is_distribution = (
        n_columns > 1
        and (output >= 0).all()
        and np.allclose(output.sum(axis=1), 1, atol=1e-4)
    )
    is_assumed = False
    if returns == "auto":
        if n_columns == 1 or kind == "value":
            returns = "value"
        elif is_distribution:
            returns = "probability"
        else:
            returns, is_assumed = kind or "logit", kind is None
    if returns == "value":
        return Predictor(value=function)
    classes = np.arange(max(n_columns, 2))
    if returns == "logit":
        probability = partial(_from_logits, function)
        return Predictor(
            classes, probability=probability, margin=function, is_assumed=is_assumed
        )
    if n_columns == 1 or is_distribution:
        return Predictor(classes=classes, probability=function)
    return Predictor(probability=function, outputs=(np.arange(2),) * n_columns)


def _from_logits(function: Callable[[Any], Any], X: Any) -> Any:
    logits = np.asarray(function(X), dtype=np.float64)
    logits = logits.reshape(len(logits), -1)
    return expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
