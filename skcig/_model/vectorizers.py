"""Finding a model's vectorizers, and naming the terms that they make of a text."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import Pipeline

from .._types import Table
from .anatomy import Anatomy, run_steps
from .library import library_of
from .pieces import Columnwise
from .trust import is_plain

_TEXT = np.array(["so it is"], dtype=object)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that some vectorizers make of one text, each name after a prefix."""

    vectorizers: Sequence[Any]
    prefix: str = ""

    @classmethod
    def of_steps(cls, steps: Sequence[Any]) -> "Vocabulary":
        """That of the steps which turn documents into a matrix."""
        *_, last = (step for step in steps if not isinstance(step, TfidfTransformer))
        if not isinstance(last, _SideBySide):
            return cls([last])
        return cls([v for own in last.steps for v in cls.of_steps(own).vectorizers])

    def names(self, vectorizer: Any) -> NDArray[np.object_]:
        """One vectorizer's terms. Hashed ones are numbered: x0, x1, ..."""
        if isinstance(vectorizer, HashingVectorizer):
            first = self._hashers[repr(vectorizer.get_params())][1]
            terms = [f"x{first + j}" for j in range(vectorizer.n_features)]
        else:
            terms = vectorizer.get_feature_names_out()
        return self.prefix + np.asarray(terms, dtype=object)

    def words(self, texts: Any) -> NDArray[np.object_]:
        """For each text, the set of its words that are hashed."""
        analyzers = [each.build_analyzer() for each, _ in self._hashers.values()]
        known = (text if isinstance(text, str | bytes) else "" for text in texts)
        found = (
            frozenset(str(word) for analyze in analyzers for word in analyze(text))
            for text in known
        )
        return np.fromiter(found, dtype=object)

    def hashed(self, texts: Any) -> dict[str, list[str]]:
        """The words of some texts, under the names of the hashed terms they go to."""
        found: dict[str, list[str]] = {}
        for vectorizer, first in self._hashers.values():
            if words := list(set().union(*Vocabulary([vectorizer]).words(texts))):
                hasher = FeatureHasher(vectorizer.n_features, input_type="string")
                for word, j in zip(words, hasher.transform([w] for w in words).indices):
                    found.setdefault(f"{self.prefix}x{first + j}", []).append(word)
        return found

    @cached_property
    def _hashers(self) -> dict[str, tuple[HashingVectorizer, int]]:
        """Each with the number of its first term. Only equal ones share numbers."""
        hashers, first = {}, 0
        for each in self.vectorizers:
            is_hasher = isinstance(each, HashingVectorizer)
            if is_hasher and (settings := repr(each.get_params())) not in hashers:
                hashers[settings], first = (each, first), first + each.n_features
        return hashers


def text_anatomy(model: Any, documents: Table = _TEXT) -> tuple[Anatomy, int]:
    """A model of documents, and how many of its steps turn them into their terms.

    The vectorizers inside a calibration or a vote become one step before a copy of it.
    """
    anatomy = Anatomy.of(model)
    if n_steps := anatomy.count_text_steps(documents):
        return anatomy, n_steps
    wrapper = anatomy.final
    wrappers = CalibratedClassifierCV | VotingClassifier | VotingRegressor
    if isinstance(wrapper, Pipeline):
        raise ValueError(
            f"{type(wrapper).__name__} replaces methods of Pipeline, so its vectorizer "
            "cannot be taken apart from it. Pass Pipeline(model.steps), inside a "
            "FixedThresholdClassifier if it has a threshold of its own."
        )
    if not is_plain(wrapper, wrappers):
        raise ValueError(
            "X is a sequence of texts, so the model must be a Pipeline that starts "
            "with a vectorizer or a sentence encoder, a calibration or a vote of "
            "vectorizers' Pipelines, or a Hugging Face pipeline. For one column of "
            "categories, pass a frame."
        )
    heads, members, start = [], [], 0
    for member in library_of(wrapper).members():
        inner, n = text_anatomy(member)
        if inner.target_transforms or inner.threshold_wrappers:
            raise ValueError(
                "Raw texts cannot be explained where a member of a calibration or a "
                "vote has a threshold or a target transform. Put that outside."
            )
        heads.append(inner.steps[:n])
        own = np.arange(start, start := start + run_steps(heads[-1], _TEXT).shape[1])
        pick = "terms", Columnwise(lambda X, own=own: X[:, own], own)  # type: ignore[misc]
        rest = zip(inner.names[n:], (*inner.steps[n:], inner.final))
        members.append(Pipeline([pick, *rest]))
    twin = copy.copy(wrapper)
    if isinstance(twin, CalibratedClassifierCV):
        twin.calibrated_classifiers_ = [*map(copy.copy, twin.calibrated_classifiers_)]
        for fold, member in zip(twin.calibrated_classifiers_, members):
            fold.estimator = member
    else:
        twin.estimators_ = members
    steps = (*anatomy.steps, _SideBySide(heads))
    names = (*anatomy.names, anatomy.names[-1])
    return replace(anatomy, steps=steps, final=twin, names=names), len(steps)


def anatomy_of(model: Any, n_text_steps: int) -> Anatomy:
    """The anatomy in which ``fit`` counted these steps."""
    anatomy = Anatomy.of(model)
    return text_anatomy(model)[0] if n_text_steps > len(anatomy.steps) else anatomy


@dataclass(frozen=True)
class _SideBySide:
    """The terms of each member of a wrapper, in one matrix."""

    steps: list[tuple[Any, ...]]

    def transform(self, documents: Any) -> Any:
        parts = [sparse.csr_matrix(run_steps(own, documents)) for own in self.steps]
        return sparse.hstack(parts, format="csr", dtype=np.float64)
