"""A wrapped model, opened into steps, a final estimator and target transforms."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline

from .._inputs import as_table, own_copy
from .._types import Table
from .boosters import folds_of
from .trust import is_altered, is_plain

THRESHOLDS = FixedThresholdClassifier | TunedThresholdClassifierCV


@dataclass(frozen=True)
class Anatomy:
    """The parts of a model, which are the user's own fitted objects.

    Only a wrapper that is as its library made it is opened.

    Attributes
    ----------
    steps : tuple
        The transformers, with nested Pipelines flattened.
    final : object
        What predicts from their output.
    names : tuple of str
        Those of the steps and then of ``final``, as ``set_params`` would spell them.
    target_transforms : tuple
        Transformers whose inverses are applied to its prediction, in this order.
    deciders : tuple of (int, object)
        Wrappers that change no score but assign labels of their own, outermost first,
        each with the number of steps before it.
    """

    steps: tuple[Any, ...]
    final: Any
    names: tuple[str, ...] = ("",)
    target_transforms: tuple[Any, ...] = ()
    deciders: tuple[tuple[int, Any], ...] = ()

    @classmethod
    def of(cls, model: Any, *, deciders: bool = True) -> "Anatomy":
        """See through Pipelines, target transforms, and what changes no score."""
        inside = partial(cls.of, deciders=deciders)
        if (folds := folds_of(model)) is not None:
            return cls((), folds)
        if is_plain(model, FrozenEstimator):
            return inside(model.estimator)
        if is_plain(model, Pipeline):
            *before, (name, last) = model.steps
            steps, inner = named_steps(before), inside(last)
            return replace(
                inner,
                steps=(*(step for _, step in steps), *inner.steps),
                names=(*(n for n, _ in steps), *(join(name, n) for n in inner.names)),
                deciders=tuple((len(steps) + n, d) for n, d in inner.deciders),
            )
        if is_plain(model, TransformedTargetRegressor):
            inner = inside(model.regressor_)
            transforms = (*inner.target_transforms, model.transformer_)
            return replace(inner, target_transforms=transforms)
        if _is_search(model):
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"The {type(model).__name__} has no best_estimator_. Fit it with "
                    "refit=True."
                )
            return inside(model.best_estimator_)
        if deciders and (member := _only_member(model)) is not None:
            inner = inside(member)
            own = ((0, model),) if is_classifier(model) else ()
            return replace(inner, deciders=own + inner.deciders)
        return cls((), model)

    @property
    def first(self) -> Any:
        """The part that receives the user's columns."""
        return self.steps[0] if self.steps else self.final

    def without(self, n_steps: int) -> "Anatomy":
        """The model of what the first ``n_steps`` steps return."""
        steps, deciders = self.steps[n_steps:], []
        for position, decider in self.deciders:
            if position < n_steps:  # it must decide from the rest of the model
                decider = _around(decider, make_pipeline(*steps, self.final))
            deciders.append((max(position - n_steps, 0), decider))
        names = self.names[n_steps:]
        return replace(self, steps=steps, names=names, deciders=tuple(deciders))

    def count_text_steps(self, documents: Table) -> int:
        """How many steps turn text into the matrix of its terms."""
        data = documents
        for count, step in enumerate(self.steps, start=1):
            data = run_steps([step], data)
            if getattr(data, "ndim", 1) == 2:
                # CountVectorizer + TfidfTransformer must equal a TfidfVectorizer.
                rest = self.steps[count:]
                return count + (bool(rest) and isinstance(rest[0], TfidfTransformer))
        raise ValueError(
            "X is a sequence of texts, so the model must be a Pipeline that starts "
            "with a vectorizer, or a Hugging Face pipeline('text-classification'). "
            "For one column of categories, pass a frame."
        )


def join(*names: str) -> str:
    """The name of a part inside a part."""
    return "__".join(filter(None, names))


def named_steps(steps: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The transformers that act at predict time, without nesting or freezing."""
    flat = []
    for name, step in steps:
        if is_plain(step, FrozenEstimator):
            flat += named_steps([(name, step.estimator)])
        elif is_plain(step, Pipeline):
            flat += named_steps((join(name, n), inner) for n, inner in step.steps)
        elif _is_search(step) and hasattr(step, "transform"):
            flat += named_steps([(name, step.best_estimator_)])
        elif isinstance(step, DictVectorizer):
            flat.append((name, _FromRecords(step)))
        elif hasattr(step, "transform"):  # not "passthrough", None or a resampler
            flat.append((name, step))
    return flat


def run_steps(steps: Iterable[Any], X: Any) -> Any:
    """Apply transformers in turn, leaving ``X`` as it is."""
    for i, step in enumerate(steps):
        output = step.transform(X if i else own_copy(X))
        if hasattr(X, "shape") and np.shape(output)[:1] not in ((), X.shape[:1]):
            raise ValueError(
                f"The step {type(step).__name__} returned {np.shape(output)[0]} rows "
                f"for {X.shape[0]}. Remove the rows that it drops, such as those with "
                "NaN, from X: they have no prediction to explain."
            )
        X = output
    return X


@dataclass(frozen=True)
class _FromRecords:
    """A DictVectorizer that takes the frame into which its dicts were read."""

    vectorizer: DictVectorizer

    def transform(self, X: Any) -> Any:
        records = pd.DataFrame(as_table(X)).to_dict("records")
        # An absent key was read as NaN, which alone differs from itself.
        return self.vectorizer.transform(
            [{key: v for key, v in record.items() if v == v} for record in records]
        )


def _is_search(model: Any) -> bool:
    is_search = hasattr(model, "cv_results_") and hasattr(model, "refit")
    if not is_search or isinstance(model, THRESHOLDS | FrozenEstimator):
        return False
    searches = (cls.__name__ == "BaseSearchCV" for cls in type(model).__mro__)
    own = ("predict", "predict_proba", "decision_function", "transform")
    return any(searches) and not is_altered(model, own)


def _only_member(model: Any) -> Any:
    """The model inside a wrapper whose scores are that model's; else None."""
    if is_plain(model, THRESHOLDS):
        return getattr(model, "estimator_", model.estimator)
    is_vote = is_plain(model, VotingClassifier | VotingRegressor)
    if is_vote and getattr(model, "voting", "soft") == "soft":
        return model.estimators_[0] if len(model.estimators_) == 1 else None
    return None


def _around(wrapper: Any, member: Any) -> Any:
    """A copy of a wrapper that holds another model."""
    twin = copy.copy(wrapper)
    if isinstance(twin, THRESHOLDS):
        twin.estimator_ = member
    else:
        twin.estimators_ = [member]
    return twin
