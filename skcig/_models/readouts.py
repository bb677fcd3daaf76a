"""What is explained: from a model's own scores to the quantity that adds up.

Four scales are in play, each an array with a row for each row of data:

- *scores*: the model's own scale, on which engines share a change out;
- *natural*: the units of ``neutral``: predictions, probabilities or decision values;
- *position*: where the kernel works: predictions, log-odds or centred logits;
- *constrained*: what the neutral weights must average exactly, set by ``output``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from .links import Elementwise, Identity, Link, Softmax

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Question:
    """Row i explains ``offset[i] + contrast[i] · link(scores)``."""

    contrast: Array
    offset: Array

    def take(self, rows: Indices) -> "Question":
        return Question(self.contrast[rows], self.offset[rows])

    def answer(self, linked: Array) -> Array:
        return self.offset + (self.contrast * linked).sum(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Readout(ABC):
    """How one kind of model is read, for one value of ``output``.

    Attributes
    ----------
    function : callable
        Calls the real final estimator for its scores.
    n_scores : int
    output : str
    """

    function: Callable[[Any], Any]
    n_scores: int
    output: str

    @property
    @abstractmethod
    def name(self) -> str:
        """The explained quantity, in words."""

    @property
    def link(self) -> Link:
        return Identity()

    @abstractmethod
    def natural(self, scores: Array) -> Array: ...

    def position(self, scores: Array) -> Array:
        return self.position_of(self.natural(scores))

    def constrained(self, scores: Array) -> Array:
        return self.position(scores)

    def position_of(self, natural: Array) -> Array:
        return natural

    def constrained_of(self, natural: Array) -> Array:
        return self.position_of(natural)

    def natural_of(self, constrained: Array) -> Array:
        return constrained

    @abstractmethod
    def question(self, targets: Indices, versus: Indices | None) -> Question: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Readout):
    """Predictions, which ``to_value`` makes from the scores and ``to_score`` undoes."""

    to_value: Callable[[Array], Array] | None = None
    to_score: Callable[[Array], Array] | None = None

    @property
    def name(self) -> str:
        return "margin" if self.output == "margin" else "prediction"

    @property
    def link(self) -> Link:
        if self.to_value is None or self.output == "margin":
            return Identity()
        return Elementwise(self.to_value)

    def natural(self, scores: Array) -> Array:
        return scores if self.to_value is None else self.to_value(scores)

    def constrained(self, scores: Array) -> Array:
        return self.link(scores)

    def constrained_of(self, natural: Array) -> Array:
        if self.to_score is None or self.output != "margin":
            return natural
        return self.to_score(natural)

    def natural_of(self, constrained: Array) -> Array:
        return self.natural(constrained) if self.output == "margin" else constrained

    def question(self, targets: Indices, versus: Indices | None) -> Question:
        return Question(np.eye(self.n_scores)[targets], np.zeros(len(targets)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(Readout):
    """Class scores. A binary classifier may have one only, for its second class."""

    @property
    def n_classes(self) -> int:
        return max(self.n_scores, 2)

    def predicted(self, scores: Array) -> Indices:
        if self.n_scores == 1:
            return (self.position(scores)[:, 0] > 0).astype(np.intp)
        return scores.argmax(axis=1)

    def question(self, targets: Indices, versus: Indices | None) -> Question:
        one_hot = np.eye(self.n_classes)
        contrast = one_hot[targets]
        if versus is not None:
            contrast = contrast - one_hot[versus]
        elif not self._explains_probability:
            if self.n_classes == 2:
                contrast = contrast - one_hot[1 - targets]
            elif self.output != "margin":
                contrast = contrast - 1 / self.n_classes
        if self.n_scores > 1:
            return Question(contrast, np.zeros(len(targets)))
        # The first class has probability 1 - p, and by convention logit 0.
        if self._explains_probability:
            return Question(np.diff(contrast, axis=1), contrast[:, 0])
        return Question(contrast[:, 1:], np.zeros(len(targets)))

    @property
    def _explains_probability(self) -> bool:
        return self.output == "probability"


@dataclass(frozen=True, eq=False, kw_only=True)
class Decisions(Classification):
    """Decision values that no probabilities are made from."""

    @property
    def name(self) -> str:
        return "decision value"

    def natural(self, scores: Array) -> Array:
        return scores

    def position_of(self, natural: Array) -> Array:
        return _centre(natural)


@dataclass(frozen=True, eq=False, kw_only=True)
class Probabilistic(Classification):
    """A classifier with probabilities, which are its natural scale."""

    @property
    def name(self) -> str:
        if self._explains_probability or self.output == "margin":
            return "probability" if self._explains_probability else "margin"
        return "log-odds" if self.n_classes == 2 else "centred logit"

    def constrained(self, scores: Array) -> Array:
        if self._explains_probability:
            return self.natural(scores)
        return self.position(scores)

    def constrained_of(self, natural: Array) -> Array:
        return natural if self._explains_probability else self.position_of(natural)

    def natural_of(self, constrained: Array) -> Array:
        if self._explains_probability:
            return constrained
        return self._probabilities_at(constrained)

    def _probabilities_at(self, position: Array) -> Array:
        if self.n_classes == 2:
            return expit(position * [-1, 1])
        return softmax(position, axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Margins(Probabilistic):
    """Margins whose sigmoid or softmax, after ``scale``, are the probabilities."""

    scale: float = 1.0

    @property
    def link(self) -> Link:
        if not self._explains_probability:
            return Identity()
        if self.n_scores > 1:
            return Softmax(self.scale)
        return Elementwise(lambda margin: expit(self.scale * margin))

    def natural(self, scores: Array) -> Array:
        return self._probabilities_at(self.position(scores))

    def position(self, scores: Array) -> Array:
        return _centre(self.scale * scores)

    def position_of(self, natural: Array) -> Array:
        # A class that never occurs is far away rather than infinitely far.
        return _centre(np.log(np.maximum(natural, 1e-16)))

    def question(self, targets: Indices, versus: Indices | None) -> Question:
        question = super().question(targets, versus)
        if self.output != "auto":
            return question
        return Question(self.scale * question.contrast, question.offset)


@dataclass(frozen=True, eq=False, kw_only=True)
class Probabilities(Probabilistic):
    """Probabilities with no margin behind them, smoothed to keep logits finite."""

    smoothing: float

    @property
    def link(self) -> Link:
        if self._explains_probability:
            return Identity()
        if self.n_scores > 1:
            return Elementwise(self._log)
        return Elementwise(lambda p: self._log(p) - self._log(1 - p))

    def natural(self, scores: Array) -> Array:
        return np.hstack([1 - scores, scores]) if self.n_scores == 1 else scores

    def position_of(self, natural: Array) -> Array:
        return _centre(self._log(natural))

    @property
    def _explains_probability(self) -> bool:
        return self.output != "auto"  # the probability is its score before any link

    def _probabilities_at(self, position: Array) -> Array:
        smoothed = super()._probabilities_at(position)
        return (smoothed - self.smoothing / self.n_classes) / (1 - self.smoothing)

    def _log(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log((1 - self.smoothing) * p + self.smoothing / self.n_classes)


def _centre(logits: Array) -> Array:
    """Log-odds for two classes, centred logits for more (eq. 33)."""
    if logits.shape[1] <= 2:
        return logits if logits.shape[1] == 1 else np.diff(logits, axis=1)
    return logits - logits.mean(axis=1, keepdims=True)
