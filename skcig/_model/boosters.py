"""XGBoost, LightGBM and CatBoost, as scikit-learn wrappers and as native boosters.

These libraries are optional, so their models are known by the names of their classes.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from .predictor import Predictor

# The scikit-learn wrappers' base class, then the native booster, of each library.
_CLASSES = {
    "xgboost": ("XGBModel", "Booster"),
    "lightgbm": ("LGBMModel", "Booster"),
    "catboost": ("CatBoost",),
}


@dataclass(frozen=True, eq=False)
class Folds:
    """Stands in for LightGBM's ``CVBooster``, as the mean of its folds' predictions.

    The original answers to any attribute, and so would pass for any kind of model.
    """

    __name__ = "CVBooster"

    boosters: Sequence[Any]


def folds_of(model: Any) -> Folds | None:
    """The stand-in for a ``CVBooster``; None for any other model."""
    names = ((base.__module__, base.__name__) for base in type(model).__mro__)
    return Folds(model.boosters) if ("lightgbm.engine", "CVBooster") in names else None


def booster_library(model: Any) -> str | None:
    """The library, "xgboost", "lightgbm" or "catboost", of a booster; else None."""
    if isinstance(model, Folds):
        return "lightgbm"
    for base in type(model).__mro__:
        library = base.__module__.partition(".")[0]
        if base.__name__ in _CLASSES.get(library, ()):
            return library
    return None


def native_booster(model: Any) -> Any:
    """The library's own object inside a fitted wrapper, or that object itself."""
    if isinstance(model, Folds):  # They share their columns and their objective.
        return model.boosters[0]
    if hasattr(model, "get_booster"):
        return model.get_booster()
    return getattr(model, "booster_", model)


def catboost_loss(model: Any) -> str:
    """The loss of a fitted CatBoost model, if it is known."""
    if "params" not in model.get_metadata():  # A sum of models has none.
        return str(model.get_params().get("loss_function", ""))
    return str(model.get_all_params()["loss_function"])


def booster_is_fitted(model: Any) -> bool | None:
    """Whether a booster has been trained; None for any other model."""
    if (folds := folds_of(model)) is not None:
        return bool(folds.boosters)
    library = booster_library(model)
    if library is None:
        return None
    if library == "catboost":
        return bool(model.is_fitted())
    if hasattr(model, "__sklearn_is_fitted__"):
        return bool(model.__sklearn_is_fitted__())
    return True


def training_stamp(model: Any) -> Any:
    """What changes when a booster is trained further, in place."""
    if booster_library(model) == "catboost":
        return model.is_fitted() and (
            model.tree_count_,
            model.get_metadata().get("model_guid"),
        )
    rounds = getattr(
        model, "num_boosted_rounds", getattr(model, "current_iteration", None)
    )
    return rounds and rounds()


def booster_feature_names(model: Any) -> list[str] | None:
    """The column names that a fitted booster was trained on, if it was given any.

    LightGBM keeps them with an underscore in place of each space.
    """
    library = booster_library(model)
    if library is None:
        return None
    booster = native_booster(model)
    if library == "lightgbm":
        names, prefix = booster.feature_name(), "Column_"
    elif library == "xgboost":
        names, prefix = booster.feature_names or [], ""
    else:
        names, prefix = booster.feature_names_ or [], ""
    return None if are_made_up(names, prefix) else list(names)


def are_made_up(names: Sequence[str], prefix: str = "Column_") -> bool:
    """Whether these are the names that a booster gives the columns of an array."""
    return all(name == f"{prefix}{j}" for j, name in enumerate(names))


def booster_predictor(model: Any) -> Predictor | None:
    """The ways to call a fitted booster; None for any other model.

    A multi-label classifier is taken as a regressor of its labels' probabilities.
    """
    library = booster_library(model)
    if library is None:
        return None
    builders = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost}
    return builders[library](model)


def _xgboost(model: Any) -> Predictor:
    booster = native_booster(model)
    learner = json.loads(booster.save_config())["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if model is booster:
        linear = learner["gradient_booster"]["name"] == "gblinear"
        output = partial(_xgboost_linear if linear else _xgboost_trees, booster)
    else:
        output = getattr(model, "predict_proba", model.predict)
    margin = partial(output if model is booster else model.predict, output_margin=True)

    if hasattr(model, "predict_proba"):
        classes = model.classes_
    elif model is booster and objective.startswith(("binary:", "multi:")):
        classes = np.arange(max(2, int(shape["num_class"])))
    else:
        classes = None
    if classes is None or int(shape["num_target"]) > 1:
        return Predictor(value=output, margin=margin)
    if objective in ("binary:logitraw", "binary:hinge"):
        return _classifier(classes, None, margin)
    if objective == "multi:softmax":  # The booster itself answers with labels.
        output = partial(_softmax, margin)
    return _classifier(classes, output, margin)


def _xgboost_trees(booster: Any, X: Any, output_margin: bool = False) -> Any:
    kind = "margin" if output_margin else "value"
    return booster.inplace_predict(X, predict_type=kind)


def _xgboost_linear(booster: Any, X: Any, output_margin: bool = False) -> Any:
    from xgboost import DMatrix

    return booster.predict(DMatrix(X), output_margin=output_margin)


def _lightgbm(model: Any) -> Predictor:
    if isinstance(model, Folds):
        return _mean_of([_lightgbm(fold) for fold in model.boosters])
    booster = native_booster(model)
    # Unlike `params`, the dump spells each setting out, whatever its alias.
    header = booster.dump_model(num_iteration=1)
    margin: Callable[[Any], Any] = partial(model.predict, raw_score=True)
    if header["average_output"]:  # A random forest's raw score is still a sum.
        n_trees = max(booster.best_iteration, 0) or booster.current_iteration()
        margin = partial(_divided, margin, n_trees)

    objective = header.get("objective", "")  # A custom one gives no probabilities.
    if hasattr(model, "predict_proba"):
        probability = model.predict_proba if objective else None
        return _classifier(model.classes_, probability, margin)
    if model is booster and objective.startswith(("binary", "multiclass")):
        classes = np.arange(max(2, header["num_class"]))
        return _classifier(classes, model.predict, margin)
    return Predictor(value=model.predict, margin=margin)


def _mean_of(folds: Sequence[Predictor]) -> Predictor:
    means: dict[str, Any] = {
        name: partial(_mean, [getattr(fold, name) for fold in folds])
        for name in ("value", "probability", "margin")
        if getattr(folds[0], name) is not None
    }
    return Predictor(folds[0].classes, **means)


def _mean(functions: Sequence[Callable[[Any], Any]], X: Any) -> Any:
    return np.mean([function(X) for function in functions], axis=0)


def _catboost(model: Any) -> Predictor:
    from catboost import CatBoost

    # A ranker's own `predict` has no `prediction_type`.
    margin = partial(CatBoost.predict, model, prediction_type="RawFormulaVal")
    probability = partial(CatBoost.predict, model, prediction_type="Probability")
    loss = catboost_loss(model)
    if loss.startswith(("MultiLogloss", "MultiCrossEntropy")):
        return Predictor(value=probability, margin=margin)
    if len(model.classes_):
        seen = _catboost_seen_classes(model)
        if len(seen) < len(model.classes_):  # The others have a margin of -inf.
            margin = partial(_columns, margin, seen)
            probability = partial(_columns, probability, seen)
        return _classifier(model.classes_[seen], probability, margin)
    if loss.startswith(("Logloss", "CrossEntropy")):
        return _classifier(np.arange(2), probability, margin)
    return Predictor(value=model.predict, margin=margin)


def _catboost_seen_classes(model: Any) -> list[int]:
    """The positions in ``classes_`` of those that it was trained on, and has trees for.

    ``classes_count`` and ``class_names`` can declare more.
    """
    settings = json.loads(model.get_metadata().get("class_params", "{}"))
    return [int(k) for k in settings.get("class_to_label", range(len(model.classes_)))]


def _classifier(
    classes: Any, probability: Callable[[Any], Any] | None, margin: Callable[[Any], Any]
) -> Predictor:
    if len(classes) == 2:
        margin = partial(_binary_margin, margin)
    return Predictor(np.asarray(classes), probability=probability, margin=margin)


def _binary_margin(margin: Callable[[Any], Any], X: Any) -> Any:
    """One score, even where a multi-class objective gave each of two classes one."""
    scores = margin(X)
    return scores if scores.ndim == 1 else scores[:, 1] - scores[:, 0]


def _columns(output: Callable[[Any], Any], columns: list[int], X: Any) -> Any:
    return output(X)[:, columns]


def _softmax(margin: Callable[[Any], Any], X: Any) -> Any:
    return softmax(margin(X), axis=1)


def _divided(margin: Callable[[Any], Any], divisor: int, X: Any) -> Any:
    return margin(X) / divisor
