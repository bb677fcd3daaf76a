"""A wrapped model, opened into steps, a final estimator and target transforms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._inputs import Table, as_table, own_copy


@dataclass(frozen=True)
class Anatomy:
    """The parts of a model, which are the user's own fitted objects.

    Attributes
    ----------
    steps : tuple
        The transformers, with nested Pipelines flattened.
    final : object
        What predicts from their output.
    target_transforms : tuple
        Transformers whose inverses are applied to its prediction, in this order.
    """

    steps: tuple[Any, ...]
    final: Any
    target_transforms: tuple[Any, ...] = ()

    @classmethod
    def of(cls, model: Any) -> "Anatomy":
        """See through Pipelines, searches, target transforms and freezing."""
        if isinstance(model, FrozenEstimator):
            return cls.of(model.estimator)
        if _is_plain_search(model):
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"The {type(model).__name__} has no best_estimator_. Fit it with "
                    "refit=True."
                )
            return cls.of(model.best_estimator_)
        if _behaves_as(model, Pipeline, "predict"):
            inner = cls.of(model.steps[-1][1])
            steps = flatten_steps(step for _, step in model.steps[:-1])
            return replace(inner, steps=(*steps, *inner.steps))
        if _behaves_as(model, TransformedTargetRegressor, "predict"):
            inner = cls.of(model.regressor_)
            transforms = (*inner.target_transforms, model.transformer_)
            return replace(inner, target_transforms=transforms)
        return cls((), model)

    @property
    def first(self) -> Any:
        """The part that receives the user's columns."""
        return self.steps[0] if self.steps else self.final

    def split_documents(self, documents: Table) -> tuple[tuple[Any, ...], "Anatomy"]:
        """Separate the steps that turn text into terms from the model of the terms."""
        data = documents
        for count, step in enumerate(self.steps, start=1):
            data = run_steps([step], data)
            if getattr(data, "ndim", 1) == 2:
                # CountVectorizer + TfidfTransformer must equal a TfidfVectorizer.
                rest = self.steps[count:]
                count += bool(rest) and isinstance(rest[0], TfidfTransformer)
                return self.steps[:count], replace(self, steps=self.steps[count:])
        raise ValueError(
            "X is a sequence of texts, so the model must be a Pipeline that starts "
            "with a vectorizer. For one column of categories, pass a frame."
        )


def flatten_steps(steps: Iterable[Any]) -> list[Any]:
    """The transformers that act at predict time, without nesting or freezing."""
    flat = []
    for step in steps:
        if isinstance(step, FrozenEstimator):
            flat += flatten_steps([step.estimator])
        elif _behaves_as(step, Pipeline, "transform"):
            flat += flatten_steps(inner for _, inner in step.steps)
        elif isinstance(step, DictVectorizer):
            flat.append(_FromRecords(step))
        elif hasattr(step, "transform"):  # not "passthrough", None or a resampler
            flat.append(step)
    return flat


def run_steps(steps: Iterable[Any], X: Any) -> Any:
    """Apply transformers in turn, leaving ``X`` as it is."""
    for i, step in enumerate(steps):
        X = step.transform(X if i else own_copy(X))
    return X


@dataclass(frozen=True)
class _FromRecords:
    """A DictVectorizer that takes the frame into which its dicts were read."""

    vectorizer: DictVectorizer

    def transform(self, X: Any) -> Any:
        records = as_table(X).to_dict("records")
        # An absent key was read as NaN, which alone differs from itself.
        return self.vectorizer.transform(
            [{key: v for key, v in record.items() if v == v} for record in records]
        )


def _is_plain_search(model: Any) -> bool:
    if not (hasattr(model, "cv_results_") and hasattr(model, "refit")):
        return False
    return _definer(model, "predict").__module__.startswith("sklearn.")


def _definer(model: Any, method: str) -> type:
    classes = type(model).__mro__
    return next((cls for cls in classes if method in vars(cls)), object)


def _behaves_as(model: Any, base: type, method: str) -> bool:
    """Whether ``model`` is a ``base`` whose ``method`` no subclass has replaced."""
    if not isinstance(model, base):
        return False
    definer = _definer(model, method)
    # imbalanced-learn's Pipeline differs only in skipping its resamplers.
    return definer is base or definer.__module__.startswith("imblearn.")
