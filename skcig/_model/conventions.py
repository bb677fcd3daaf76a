"""Calling a model by the names of its methods, or a function by what it returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import ismethod
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClusterMixin, RegressorMixin, is_regressor

from .._inputs import as_table, dense
from .._inputs.classes import class_positions
from .._inputs.labels import displaced
from .._inputs.tables import is_tensor
from .predictor import Call, Predictor, last_column

_ASSUMED_LOGITS = (
    "The model returns several columns, which are taken for the logits of classes. "
    "Pass a function that returns probabilities, or one column; or tell CIG or IG what "
    "they are with returns='logit', 'value' or 'probability'."
)
_LIKE_PROBABILITIES = (
    "The model's outputs are taken for logits, but all lie between 0 and 1. If they "
    "have been through a sigmoid or a softmax, pass returns='probability'."
)
_TOO_MANY_LABELS = (
    "The model's predict has more labels than its predict_proba has columns, so it is "
    "not used: a row's class is its likeliest. Give target and neutral values, or give "
    "DFAXExplainer() the predictions as y."
)
_KINDS_OF_METHODS = {
    "predict_proba": "probability",
    "decision_function": "logit",
    "predict_log_proba": "logit",
}


def predictor_of_model(model: Any, X: Any, returns: str) -> Predictor:
    """For an estimator, an object with the methods of one, or a callable."""
    if isinstance(model, type):
        raise TypeError(
            f"estimator is the class {model.__name__}. Pass an instance of it."
        )
    if isinstance(model, RegressorMixin):
        return Predictor(value=model.predict)
    if getattr(model, "classes_", None) is not None or _gives_probabilities(model, X):
        return _of_classifier(model, X)
    if isinstance(model, ClusterMixin) and hasattr(model, "predict"):
        return Predictor(classes=np.unique(model.labels_), label=model.predict)
    for function in (
        getattr(model, "decision_function", None),
        getattr(model, "predict", None),
        model,
    ):
        if callable(function):
            own = predictor_of_function(function, X, returns, kind_of_method(function))
            is_decision = getattr(function, "__name__", "") == "decision_function"
            if is_decision and own.classes is not None and hasattr(model, "predict"):
                labels = np.unique(model.predict(X)).tolist()
                own = replace(own, caveat=numbering_caveat(labels, own.classes))
            return replace(own, noun="decision value") if is_decision else own
    raise TypeError(
        "estimator must be a model with predict, a torch module or a callable, got "
        f"{model!r}."
    )


def predictor_of_function(
    function: Call,
    X: Any,
    returns: str,
    kind: str | None = None,
    precision: float = 0.0,
) -> Predictor:
    """``kind`` is what several columns are if they are not distributions, if known.

    It is a choice of ``returns``, "labels" for logits that each have a sigmoid, or
    "sigmoids" for what has been through those, and may add up to 1 by chance.
    """
    given, method = function(X), function
    if is_tensor(given):
        function = partial(_as_array, function)
    output = as_table(given) if is_tensor(given) else np.asarray(given)
    if output.dtype.kind not in "biuf":
        return Predictor(classes=np.unique(output), label=function)
    n_columns = output.shape[1] if output.ndim > 1 else 1
    if output.dtype.kind == "f":
        precision = max(precision, float(np.finfo(output.dtype).eps))
    is_distribution = (
        n_columns > 1
        and kind != "sigmoids"
        and (output >= 0).all()
        and np.allclose(output.sum(axis=1), 1, atol=max(1e-4, 2 * precision))
    )
    predictor: Callable[..., Predictor] = partial(Predictor, precision=precision)
    owner, is_said = _bound_to(method)[0], returns != "auto" or kind is not None
    if returns == "auto":
        if n_columns == 1 and (own := _classes_behind(method, output)) is not None:
            return Predictor(own, label=function)
        if n_columns == 1 and kind == "labels":
            returns = "logit"
        elif n_columns == 1 or kind == "value":
            returns = "value"
        elif is_distribution or kind == "sigmoids":
            returns = "probability"
        else:
            returns = "probability" if kind == "probability" else "logit"
            predictor = partial(predictor, caveat="" if kind else _ASSUMED_LOGITS)
    if returns == "value":
        return predictor(value=function)
    classes = np.arange(max(n_columns, 2))
    labels = list(getattr(given, "columns", getattr(owner, "classes_", ())))
    if caveat := numbering_caveat(labels, classes):
        predictor = partial(predictor, caveat=caveat)
    if label := _label_behind(method, X, len(classes)):
        predictor = partial(predictor, label=label)
    if returns == "logit":
        is_bounded = len(output) >= 10 and 0 <= output.min() < output.max() <= 1
        if (is_bounded or is_distribution) and is_said:
            predictor = partial(predictor, caveat=_LIKE_PROBABILITIES)
        exclusive = kind != "labels" or n_columns == 1
        linked = partial(from_logits, function, exclusive=exclusive)
        return predictor(
            classes, probability=linked, margin=function, exclusive=exclusive
        )
    if n_columns == 1 or is_distribution:
        return predictor(classes, probability=function)
    return predictor(probability=function, outputs=(np.arange(2),) * n_columns)


def _as_array(function: Call, X: Any) -> Any:
    return as_table(function(X))


def _bound_to(function: Any) -> tuple[Any, str]:
    """The object and the name of a method, with or without options of the user's."""
    method = function.func if isinstance(function, partial) else function
    return getattr(method, "__self__", None), getattr(method, "__name__", "")


def _classes_behind(function: Call, output: Any) -> Any:
    """The classes of a classifier's bound ``predict``, unless they are just 0 and 1."""
    owner, name = _bound_to(function)
    if (classes := getattr(owner, "classes_", None)) is None or name != "predict":
        return None
    is_label = np.isin(output, classes).all()
    return np.asarray(classes) if is_label and {*classes} - {0, 1} else None


def _label_behind(function: Call, X: Any, n_classes: int) -> Call | None:
    """For a classifier's bound scores, its ``predict``, which may have a threshold."""
    if not ismethod(function) or function.__name__ not in _KINDS_OF_METHODS:
        return None
    owner: Any = function.__self__
    classes = getattr(owner, "classes_", None)
    if classes is None or len(classes) != n_classes or np.ndim(classes[0]):
        return None
    if not hasattr(owner, "predict") or np.ndim(owner.predict(X)) > 1:
        return None  # it may have several labels a row
    return lambda X: class_positions(np.asarray(classes), owner.predict(X), "predict")


def numbering_caveat(labels: list[Any], classes: Any) -> str:
    """Classes that are not listed are positions, which may be others' labels."""
    if len(labels) != len(classes) or np.ndim(labels[0]):
        return ""
    if not (moved := displaced(classes.tolist(), labels)):
        return ""
    return (
        f"The classes are the positions of the model's columns, so {moved[0]} stands "
        f"for the label {labels[moved[0]]}. Give target as a position; or to name them "
        "by their labels, pass a model that has predict_proba and classes_."
    )


def kind_of_method(function: Any) -> str | None:
    """What several columns are, as far as a bound method's name and owner tell."""
    owner, name = _bound_to(function)
    if name == "predict" and isinstance(owner, BaseEstimator) and is_regressor(owner):
        return "value"
    return _KINDS_OF_METHODS.get(name)


def from_logits(function: Call, X: Any, *, exclusive: bool = True) -> Any:
    """The probabilities, from a function that gives their logits."""
    logits = np.asarray(function(X), dtype=np.float64)
    logits = logits.reshape(len(logits), -1)
    return (
        softmax(logits, axis=1) if exclusive and logits.shape[1] > 1 else expit(logits)
    )


def _gives_probabilities(model: Any, X: Any) -> bool:
    """One class for all tasks has a ``predict_proba`` that a regressor cannot use."""
    if not hasattr(model, "predict_proba"):
        return False
    try:
        return model.predict_proba(X) is not None
    except Exception:
        if not hasattr(model, "predict"):
            raise
        return False  # if X is at fault, `predict` says so too


def _of_classifier(model: Any, X: Any) -> Predictor:
    probability = getattr(model, "predict_proba", None)
    classes = getattr(model, "classes_", None)
    label = getattr(model, "predict", None)
    if isinstance(classes, list) and np.ndim(classes[0]) > 0:
        return _of_several_labels(model, X, classes)
    labels = label(X) if label else []
    if np.shape(labels)[1:] not in ((), (1,)):
        return _of_several_labels(model, X, None)
    caveat = ""
    if classes is None:
        shares = np.asarray(model.predict_proba(X))
        classes = np.arange(max((*shares.shape[1:], 2)))
        seen = pd.Series(np.ravel(labels)).drop_duplicates()
        caveat = numbering_caveat(seen.sort_values().tolist(), classes)
        label = label and _as_positions(model, labels, shares.reshape(len(shares), -1))
        if label is None and len(seen) and seen.dtype.kind != "f":
            caveat = _TOO_MANY_LABELS
        elif label and len(seen) == len(classes):  # perhaps not in their sorted order
            placed = pd.Series(np.ravel(labels)).groupby(np.ravel(label(X))).first()
            caveat = numbering_caveat(placed.tolist(), classes)
    elif probability and not type(model).__module__.startswith("sklearn."):
        probability = _in_order_of(np.asarray(classes), probability, X, labels)
    if probability and len(classes) == 2:
        probability = partial(last_column, probability)
    margin = getattr(model, "decision_function", None)
    if len(classes) > 2 and margin and _scores_pairs(model, X):
        margin = None
    own = Predictor(np.asarray(classes), probability=probability, margin=margin)
    return replace(own, label=label, caveat=caveat)


def _in_order_of(classes: Any, probability: Call, X: Any, labels: Any) -> Call:
    """A wrapper's columns may be named in another order, or be the first class's."""
    if set(getattr(shares := probability(X), "columns", ())) == set(classes.tolist()):
        return lambda X: probability(X)[classes.tolist()]
    if len(classes) == 2 and len(labels):
        second = last_column(lambda _: shares, X)
        is_second = np.ravel(labels) == classes[1]
        if 3 <= is_second.sum() <= len(labels) - 3 and (
            second[is_second].max() < second[~is_second].min()
        ):
            raise ValueError(
                f"predict gives {classes.tolist()[1]!r} where the last column of "
                "predict_proba is lowest. Have that return a column for each class, in "
                "the order of classes_."
            )
    return probability


def _as_positions(model: Any, labels: Any, shares: Any) -> Call | None:
    """The ``predict`` of a model that lists no classes, as positions among its columns.

    It may have a threshold of its own. None if it has more labels than columns.
    """
    codes, seen = pd.factorize(np.ravel(labels))
    shares = shares if shares.shape[1] > 1 else np.hstack([1 - shares, shares])
    if len(seen) > (n := shares.shape[1]):
        return None
    are_numbers = n > 2 and seen.dtype.kind in "iu"
    if are_numbers and (seen[codes] == shares.argmax(axis=1)).mean() > 0.5:
        return model.predict
    means = pd.DataFrame(shares).groupby(codes).mean()
    _, places = linear_sum_assignment(means, maximize=True)
    free = np.setdiff1d(range(n), places) if len(seen) < n else np.arange(n)

    def positions(X: Any) -> Any:
        known = pd.Index(seen).get_indexer(np.ravel(model.predict(X)))
        likeliest = free[0]  # for a label that the sample lacked
        if len(free) > 1 and (known < 0).any():
            likeliest = free[np.asarray(model.predict_proba(X))[:, free].argmax(axis=1)]
        return np.where(known < 0, likeliest, places[known])

    return positions


def _scores_pairs(model: Any, X: Any) -> bool:
    """Whether its decision values are of pairs of classes, as an SVC's can be."""
    if getattr(model, "decision_function_shape", "") == "ovo":
        return True
    # A wrapper may hand them on, and three classes have as many pairs.
    nested = model.get_params() if isinstance(model, BaseEstimator) else {}
    if not any(k.endswith("_function_shape") and v == "ovo" for k, v in nested.items()):
        return False
    scores, classes = np.asarray(model.decision_function(X)), np.asarray(model.classes_)
    if scores.shape[1] != len(classes):
        return True
    return bool((classes[scores.argmax(axis=1)] == model.predict(X)).mean() < 0.8)


def _of_several_labels(model: Any, X: Any, classes: Any) -> Predictor:
    """A classifier with several labels, or several outputs, a row."""
    if not hasattr(model, "predict_proba") and hasattr(model, "decision_function"):
        return Predictor(value=model.decision_function)
    if classes is None:
        classes = [np.arange(2)] * np.shape(model.predict(X))[1]
    probability = getattr(model, "predict_proba", None)
    return Predictor(
        probability=probability and partial(_side_by_side, probability),
        label=model.predict,
        outputs=tuple(map(np.asarray, classes)),
    )


def _side_by_side(probability: Call, X: Any) -> Any:
    """The probabilities of all outputs; of two classes, the second's alone."""
    parts = probability(X)
    if not isinstance(parts, list):
        return dense(parts)
    return np.hstack([p if p.shape[1] > 2 else p[:, -1:] for p in parts])
