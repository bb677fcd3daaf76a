"""scikit-learn's meta-estimators, described through their members."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from ..._engines import links
from ..._engines.base import UnsupportedModelError
from ..._model.anatomy import named_steps
from ..._model.library import library_of
from ..._model.pieces import (
    Beside,
    Chain,
    Description,
    Linear,
    Link,
    Model,
    Passthrough,
    Sum,
    Trees,
)
from ..._model.trust import is_plain
from ..._types import Array

_METHODS = ("predict", "predict_proba", "decision_function")

# From scikit-learn 1.10 on, calibration starts from probabilities wherever it can.
_CALIBRATES_PROBABILITIES = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (
    1,
    10,
)


def read_wrapper(model: Any, X: Any) -> Description:
    """A wrapper that only passes calls on; a subclass of one is taken to do so too."""
    if isinstance(model, Pipeline):
        *before, (name, last) = model.steps
        steps = dict(named_steps(before))
        return {m: Chain(steps | {name: Model(last, m)}) for m in _METHODS}
    if isinstance(model, TransformedTargetRegressor):
        return Chain(
            [Model(model.regressor_), Link(model.transformer_.inverse_transform)]
        )
    (inner,) = library_of(model).members()
    return {method: Model(inner, method) for method in _METHODS}


def read_calibration(model: Any, X: Any) -> Description:
    folds = model.calibrated_classifiers_
    return _mean({f"fold{i}": _calibrated(fold, X) for i, fold in enumerate(folds)})


def _calibrated(fold: Any, X: Any) -> Description:
    estimator, n_classes = fold.estimator, len(fold.classes)
    has_margin = hasattr(estimator, "decision_function")
    if _CALIBRATES_PROBABILITIES and hasattr(estimator, "predict_proba"):
        has_margin = False
    scores: Description = Model(
        estimator, "decision_function" if has_margin else "predict_proba"
    )
    if _CALIBRATES_PROBABILITIES and not has_margin and fold.method != "isotonic":
        eps = float(np.finfo(estimator.predict_proba(X).dtype).eps)
        logits: links.ScoreLink = links.Logits(0, eps)
        if fold.method == "sigmoid" and n_classes > 2:  # each class against the rest
            logits = links.Blocks((logits,) * n_classes, *[(1,) * n_classes] * 2)
        scores, has_margin = Chain([scores, Link(logits)]), True
        if fold.method == "temperature" and n_classes == 2:
            # Its two logits are centred, and a lone margin m stands for (-m, m).
            scores = Sum([scores], [0.5])
    if len(estimator.classes_) < n_classes:
        raise UnsupportedModelError("a fold was trained without one of the classes")
    if fold.method == "temperature":
        if not has_margin:  # the logarithms of all the probabilities, plus 1e-12
            both = [Linear([[-1, 1]], [1, 0])] * (n_classes == 2)
            logarithms = links.Logits(n_classes * 1e-12, 1e-12 + 1e-24)
            scores = Chain([scores, *both, Link(logarithms)])
        function = partial(_tempered, fold.calibrators[0])
        is_lone = has_margin and n_classes == 2
        return Chain([scores, Link(function, is_lone, True, can_be_certain=False)])
    if fold.method == "sigmoid":
        a, b = np.transpose([(curve.a_, curve.b_) for curve in fold.calibrators])
        link = Link(partial(_platt, a, b), True, True, can_be_certain=False)
    elif fold.method == "isotonic":
        link = Link(partial(_interpolated, fold.calibrators), True, can_be_certain=True)
    else:
        raise UnsupportedModelError(
            f"the calibration method {fold.method!r} is unknown"
        )
    return Chain([scores, link, *[_NORMALISED] * (n_classes > 2)])


def _platt(a: Array, b: Array, scores: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(a * scores + b, 700)))  # quicker than expit


def _tempered(calibrator: Any, logits: Array) -> Array:
    probabilities = calibrator.predict(logits)
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def _interpolated(curves: list[Any], scores: Array) -> Array:
    return np.column_stack(
        [
            np.interp(s, c.X_thresholds_, c.y_thresholds_)
            for s, c in zip(scores.T, curves)
        ]
    )


_NORMALISED = Link(links.Normalised())


def read_vote(model: Any, X: Any) -> Description:
    weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
    weights = [
        w for w, (_, member) in zip(weights, model.estimators) if member != "drop"
    ]
    method = "predict_proba" if is_classifier(model) else "predict"
    members = {name: Model(member, method) for name, member in _named_members(model)}
    return Sum(members, np.divide(weights, np.sum(weights)))


def read_stack(model: Any, X: Any) -> Description:
    methods = [method for method in model.stack_method_ if method != "drop"]
    members: dict[str, Description] = {
        name: Model(member, method)
        for (name, member), method in zip(_named_members(model), methods)
    }
    if model.passthrough:
        members["passthrough"] = Passthrough()
    final = partial(Model, model.final_estimator_)
    return {
        m: Chain({"": Beside(members), "final_estimator": final(m)}) for m in _METHODS
    }


def _named_members(model: Any) -> list[tuple[str, Any]]:
    names = [name for name, member in model.estimators if member != "drop"]
    return list(zip(names, model.estimators_))


def read_bag(model: Any, X: Any) -> Description:
    members = list(zip(model.estimators_, model.estimators_features_))
    described = {
        method: _mean([Model(member, method, columns) for member, columns in members])
        for method in ("predict", "decision_function")
    }
    if is_classifier(model):
        votes = [_class_shares(*member, model.n_classes_) for member in members]
        described["predict_proba"] = _mean(votes)
    return described


def _class_shares(member: Any, columns: Any, n_classes: int) -> Description:
    """A bagged classifier's probabilities, or else its vote, for all the classes."""
    places = np.eye(n_classes)[member.classes_][:, int(n_classes == 2) :]
    if not hasattr(member, "predict_proba") or len(places) == 1:
        return Chain([Model(member, "predict", columns), _looking_up(places)])
    scores = Model(member, "predict_proba", columns)
    if len(places) == n_classes:
        return scores
    if len(places) == 2:
        return Chain([scores, Linear(np.diff(places, axis=0), places[0])])
    return Chain([scores, Linear(places)])


def _looking_up(table: Array) -> Link:
    """From the position of a predicted label to its row of the table."""
    return Link(lambda k: table[k[:, 0].round().astype(int)], can_be_certain=True)


def read_adaboost(model: Any, X: Any) -> Description:
    members, every = model.estimators_, np.arange(np.shape(X)[1])
    weights = model.estimator_weights_[: len(members)]
    if not is_classifier(model):
        from .median import weighted_median  # late, as it imports Numba

        scores = Beside([Model(member, "predict", every) for member in members])
        median = partial(weighted_median, weights)
        if all(hasattr(member, "tree_") for member in members):
            return Chain([scores, Link(median)])
        # Other members glide together, and pass each other only as they differ.
        mean = np.full((len(members), 1), 1 / len(members))
        centred = Linear(np.c_[mean, np.eye(len(members)) - mean.T])
        return Chain([scores, centred, Link(lambda z: z[:, :1] + median(z[:, 1:]))])
    # A member's vote counts 1 for its class, and is taken from the others evenly.
    k, weights = model.n_classes_, weights / model.estimator_weights_.sum()
    votes = (k * np.eye(k) - 1) / (k - 1) if k > 2 else np.array([[-2.0], [2.0]])
    # A tree with categories has an encoder of its own, and so is read on its own.
    if not all(
        is_plain(m, DecisionTreeClassifier)
        and getattr(m, "is_categorical_", None) is None
        for m in members
    ):
        voting = [
            Chain([Model(m, "predict", every), _looking_up(votes)]) for m in members
        ]
        return Sum(voting, weights)
    from .trees import read_tree

    trees = [read_tree(member) for member in members]
    trees = [
        replace(tree, values=weight * votes[tree.values.argmax(axis=1)])
        for tree, weight in zip(trees, weights)
    ]
    return Trees(trees, np.zeros(votes.shape[1]), np.float32)


def read_one_vs_rest(model: Any, X: Any) -> Description:
    described: dict[str, Description] = {
        m: _side_by_side(model.estimators_, m) for m in _METHODS[1:]
    }
    if len(model.estimators_) > 1 and not model.multilabel_:
        described["predict_proba"] = Chain([described["predict_proba"], _NORMALISED])
    # Several labels with no probabilities are explained as decision values.
    return described | {"predict": described["decision_function"]}


def read_outputs(model: Any, X: Any) -> Description:
    return {method: _side_by_side(model.estimators_, method) for method in _METHODS}


def read_chain(model: Any, X: Any) -> Description:
    """Each member is given the columns, and the predictions of those before it."""
    members, width = model.estimators_, np.shape(X)[1]

    def member(i: int, method: str) -> Model:
        return Model(members[i], method, np.arange(width + i))

    between = getattr(model, "chain_method_", "predict")
    if between not in _METHODS:
        raise UnsupportedModelError(f"chain_method={between!r} is unknown")
    growing = {
        f"input{i + 1}": Beside(
            {"passthrough": Passthrough(), f"estimator{i}": member(i, between)}
        )
        for i in range(len(members) - 1)
    }
    described = {
        method: Chain(
            growing
            | {
                "": Beside(
                    {
                        f"estimator{i}": member(i, method)
                        for i in np.argsort(model.order_)
                    }
                )
            }
        )
        for method in _METHODS
    }
    if is_classifier(model):
        described["predict"] = described["decision_function"]
    return described


def _side_by_side(members: list[Any], method: str) -> Beside:
    return Beside([Model(member, method) for member in members])


def _mean(members: Any) -> Sum:
    return Sum(members, np.full(len(members), 1 / len(members)))
