"""A wrapped model, opened into steps, a final estimator and target transforms."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline

from .._inputs import as_table, own_copy
from .._types import Table
from .library import library_of
from .trust import is_altered, is_plain

THRESHOLDS = FixedThresholdClassifier | TunedThresholdClassifierCV


@dataclass(frozen=True)
class Anatomy:
    """The parts of a model, which are the user's own fitted objects.

    Only a wrapper that is as its library made it is opened.
    """

    #: The transformers, with nested Pipelines flattened.
    steps: tuple[Any, ...]
    #: What predicts from their output.
    final: Any
    #: Those of the steps and then of ``final``, as ``set_params`` would spell them.
    names: tuple[str, ...] = ("",)
    #: Transformers whose inverses are applied to its prediction, in this order.
    target_transforms: tuple[Any, ...] = ()
    #: Wrappers that change no score but assign labels of their own, outermost first,
    #: each with the number of steps before it.
    threshold_wrappers: tuple[tuple[int, Any], ...] = ()

    @classmethod
    def of(cls, model: Any) -> "Anatomy":
        """See through Pipelines, target transforms, and what changes no score."""
        if is_plain(model, Pipeline):
            *before, (name, last) = model.steps
            steps, inner = named_steps(before), cls.of(last)
            return replace(
                inner,
                steps=(*(step for _, step in steps), *inner.steps),
                names=(*(n for n, _ in steps), *(join(name, n) for n in inner.names)),
                threshold_wrappers=tuple(
                    (len(steps) + n, w) for n, w in inner.threshold_wrappers
                ),
            )
        # Its transform gives an array, so it is no step for a model of named columns.
        inside = getattr(model, "estimator_", None) if is_plain(model, RFE) else None
        if inside is not None and not hasattr(inside, "feature_names_in_"):
            return cls.of(Pipeline([("rfe", model), ("estimator", inside)]))
        if is_plain(model, TransformedTargetRegressor):
            inner = cls.of(model.regressor_)
            transforms = (*inner.target_transforms, model.transformer_)
            return replace(inner, target_transforms=transforms)
        if (member := _only_member(model)) is None:
            return cls((), model)
        inner = cls.of(member)
        if isinstance(model, THRESHOLDS | VotingClassifier):
            return replace(
                inner, threshold_wrappers=((0, model), *inner.threshold_wrappers)
            )
        return inner

    @property
    def labeller(self) -> Any:
        """The part whose ``predict`` has the last word on labels."""
        return self.threshold_wrappers[0][1] if self.threshold_wrappers else self.final

    @property
    def first(self) -> Any:
        """The part that receives the user's columns."""
        return self.steps[0] if self.steps else self.final

    @property
    def takes_records(self) -> bool:
        """Whether that part is a vectorizer of dicts."""
        return isinstance(self.first, _FromRecords)

    def without(self, n_steps: int) -> "Anatomy":
        """The model of what the first ``n_steps`` steps return."""
        steps, threshold_wrappers = self.steps[n_steps:], []
        for position, wrapper in self.threshold_wrappers:
            if position < n_steps:  # it must decide from the rest of the model
                wrapper = _around(wrapper, make_pipeline(*steps, self.final))
            threshold_wrappers.append((max(position - n_steps, 0), wrapper))
        names = self.names[n_steps:]
        return replace(
            self, steps=steps, names=names, threshold_wrappers=tuple(threshold_wrappers)
        )

    def count_text_steps(self, documents: Table) -> int:
        """How many steps turn text into the matrix of its terms; 0 if none do."""
        data = documents
        for count, step in enumerate(self.steps, start=1):
            data = run_steps([step], data)
            if getattr(data, "ndim", 1) == 2:
                # CountVectorizer + TfidfTransformer must equal a TfidfVectorizer.
                rest = self.steps[count:]
                return count + (bool(rest) and isinstance(rest[0], TfidfTransformer))
        return 0


def join(*names: str) -> str:
    """The name of a part inside a part."""
    return "__".join(filter(None, names))


def named_steps(steps: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The transformers that act at predict time, without nesting or freezing."""
    flat = []
    for name, step in steps:
        if is_plain(step, Pipeline):
            flat += named_steps((join(name, n), inner) for n, inner in step.steps)
        elif hasattr(step, "transform") and (inner := _only_member(step)) is not None:
            flat += named_steps([(name, inner)])
        elif _takes_records(step):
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


def _takes_records(step: Any) -> bool:
    is_hasher = isinstance(step, FeatureHasher) and step.input_type == "dict"
    return is_hasher or isinstance(step, DictVectorizer)


@dataclass(frozen=True)
class _FromRecords:
    """A vectorizer of dicts that takes the frame into which its dicts were read."""

    vectorizer: DictVectorizer | FeatureHasher

    def transform(self, X: Any) -> Any:
        if isinstance(X, list):  # from an earlier step, and so with any NaN of its own
            return self.vectorizer.transform(X)
        records = pd.DataFrame(as_table(X)).to_dict("records")
        # An absent key was read as NaN, which alone differs from itself.
        return self.vectorizer.transform(
            [{key: v for key, v in record.items() if v == v} for record in records]
        )


def is_search(model: Any) -> bool:
    """Whether a model is a fitted search, whose base class is not public."""
    names = (cls.__name__ for cls in type(model).__mro__)
    return "BaseSearchCV" in names and hasattr(model, "cv_results_")


def _only_member(model: Any) -> Any:
    """The model inside a wrapper whose scores are that model's; else None."""
    if is_search(model):
        # Another package's search replaces the training, which changes no score.
        calls = ("predict", "predict_proba", "decision_function", "transform")
        passes_on = not is_altered(model, calls)
    else:
        wrappers = FrozenEstimator | THRESHOLDS | VotingClassifier | VotingRegressor
        is_hard = getattr(model, "__dict__", {}).get("voting") == "hard"
        passes_on = is_plain(model, wrappers) and not is_hard
    members = library_of(model).members() if passes_on else []
    return members[0] if len(members) == 1 else None


def _around(wrapper: Any, member: Any) -> Any:
    """A copy of a wrapper that holds another model."""
    twin = copy.copy(wrapper)
    if isinstance(twin, THRESHOLDS):
        twin.estimator_ = member
    else:
        twin.estimators_ = [member]
    return twin
