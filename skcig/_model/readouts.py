"""What is explained: from a model's own scores to the quantity that adds up.

Four scales are in play, each an array with a row for each row of data:

- *scores*: the model's own scale, on which engines share a change out;
- *natural*: the units of ``neutral``: predictions, probabilities or decision values;
- *position*: where the kernel works: predictions, log-odds or centred logits;
- *constrained*: what the neutral weights must average exactly, set by ``output``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from math import lcm
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from .._engines.links import (
    IDENTITY,
    Blocks,
    Elementwise,
    Logits,
    ScoreLink,
    Softmax,
    runs,
)
from .._engines.objective import Objective
from .._types import Array, Indices, Mask

#: Near the least probability that single precision holds in full.
TINY = 2.0**-120
#: Where probabilities are clipped, unless they are whole votes of at most so many.
_FLOOR, _MOST_VOTES = 1e-4, 5000
_CERTAIN = 1e-12  # a probability below this is 0, but for rounding


@dataclass(frozen=True, eq=False, kw_only=True)
class Readout(ABC):
    """How one kind of model is read, for one value of ``output``."""

    #: Calls the real final estimator for its scores.
    function: Callable[[Any], Any]
    #: Which of scikit-learn's methods gives such scores.
    method: str
    n_scores: int
    output: str
    #: The user's own call, of which :meth:`natural` is claimed to give the result. None
    #: if ``function`` is that call already.
    own: Callable[[Any], Any] | None = None

    @property
    @abstractmethod
    def name(self) -> str:
        """The explained quantity, in words."""

    @property
    def link(self) -> ScoreLink:
        return IDENTITY

    @property
    def is_log_margin(self) -> bool:
        """Whether what is explained is a margin, and a logarithm or a logit."""
        return False

    @cached_property
    def link_marks(self) -> Array | None:
        """If a margin is explained, the outputs at three rising ones: its link."""
        if not self.name.startswith("margin"):
            return None
        with np.errstate(all="ignore"):
            return self.natural(self._rising_margins)

    @property
    def _rising_margins(self) -> Array:
        return np.linspace(0.5, 2, 3 * self.n_scores).reshape(3, -1)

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

    def floors_for(self, scores: Array) -> tuple[float, ...]:
        """Where to clip probabilities like these, for each output that takes logs."""
        return ()

    def with_floors(self, floors: Sequence[float]) -> "Readout":
        return self

    @abstractmethod
    def objective(self, targets: Indices, versus: Indices | None) -> Objective: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Readout):
    """Predictions, which ``to_value`` makes from the scores and ``to_score`` undoes."""

    to_value: Callable[[Array], Array] | None = None
    to_score: Callable[[Array], Array] | None = None
    noun: str = "prediction"

    @property
    def name(self) -> str:
        if self.output == "auto":
            return self.noun
        if self.noun == "prediction":
            return self.output
        # With no link, the margin is the prediction, whose own name says more.
        return self.noun if self.to_value is None else f"margin of the {self.noun}"

    @property
    def link(self) -> ScoreLink:
        if self.to_value is None or self.output == "margin":
            return IDENTITY
        return Elementwise(self.to_value)

    @property
    def is_log_margin(self) -> bool:
        marks, margins = self.link_marks, self._rising_margins
        return marks is not None and any(
            np.allclose(marks, link(margins)) for link in (np.exp, expit)
        )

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

    def objective(self, targets: Indices, versus: Indices | None) -> Objective:
        return Objective(_one_hot(targets, self.n_scores), self.link)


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

    def objective(self, targets: Indices, versus: Indices | None) -> Objective:
        one_hot = partial(_one_hot, n=self.n_classes)
        contrast = one_hot(targets)
        if versus is not None:
            contrast = contrast - one_hot(versus)
        elif not self._explains_probability:
            is_raw = self.output == "margin" and self.n_scores > 1
            if self.n_classes == 2 and not is_raw:
                contrast = contrast - one_hot(1 - targets)
            elif not is_raw:
                contrast = contrast - 1 / self.n_classes
        if self.n_scores > 1:
            return Objective(contrast, self.link)
        # The first class has probability 1 - p, and by convention logit 0.
        if self._explains_probability:
            return Objective(np.diff(contrast, axis=1), self.link, contrast[:, 0])
        return Objective(contrast[:, 1:], self.link)

    @property
    def _explains_probability(self) -> bool:
        return self.output == "probability"


@dataclass(frozen=True, eq=False, kw_only=True)
class Decisions(Classification):
    """Decision values that no probabilities are made from."""

    @property
    def name(self) -> str:
        is_centred = self.n_classes > 2 and self.output != "margin"
        return "centred " * is_centred + "decision value"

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
    def link(self) -> ScoreLink:
        if not self._explains_probability:
            return IDENTITY
        if self.n_scores > 1:
            return Softmax(self.scale)
        if self.scale == 1:  # trees have a kernel for the plain sigmoid
            return Elementwise(expit)
        return Elementwise(lambda margin: expit(self.scale * margin))

    @property
    def is_log_margin(self) -> bool:
        return self.output == "margin" and self.scale == 1

    def natural(self, scores: Array) -> Array:
        return self._probabilities_at(self.position(scores))

    def position(self, scores: Array) -> Array:
        return _centre(self.scale * scores)

    def position_of(self, natural: Array) -> Array:
        # A class that never occurs is far away rather than infinitely far.
        return _centre(np.log(np.maximum(natural, 1e-16)))

    def objective(self, targets: Indices, versus: Indices | None) -> Objective:
        objective = super().objective(targets, versus)
        if self.output != "auto":
            return objective
        return replace(objective, contrast=self.scale * objective.contrast)


@dataclass(frozen=True, eq=False, kw_only=True)
class Probabilities(Probabilistic):
    """Probabilities with no margin behind them, whose logits must be kept finite."""

    #: The share of the uniform distribution that is mixed in.
    smoothing: float = 0.0
    #: How close to 0 or 1 they may then come.
    floor: float = TINY

    def with_floors(self, floors: Sequence[float]) -> "Probabilities":
        return replace(self, floor=floors[0]) if floors else self

    def floors_for(self, scores: Array) -> tuple[float, ...]:
        """A floor for a model that gives such probabilities, however many rows do.

        If all are whole votes, as in a forest, none lies below one vote, and half of
        one will do. A model that was never certain is not clipped where it has been.
        """
        probabilities = self.natural(scores)
        n_votes = _count_votes(np.unique(probabilities))
        floor = 0.5 / n_votes if n_votes > 1 else _FLOOR
        least = float(probabilities.min())
        return (min(floor, least / 2) if least > _CERTAIN else floor,)

    def are_lost(self, scores: Array) -> Mask:
        """The rows whose logits are explained, but were rounded away with no floor."""
        is_exposed = self.floor == TINY and not self.smoothing and self.output == "auto"
        return is_exposed & (self.natural(scores).min(axis=1) <= TINY)

    def of_probabilities(self) -> "Probabilities":
        return replace(self, output="probability")

    @property
    def link(self) -> ScoreLink:
        if self._explains_probability:
            return IDENTITY
        return Logits(self.smoothing, self.floor)

    def natural(self, scores: Array) -> Array:
        return np.hstack([1 - scores, scores]) if self.n_scores == 1 else scores

    def position_of(self, natural: Array) -> Array:
        logits = Logits(self.smoothing, self.floor)
        return _centre(logits(natural[:, -self.n_scores :]))

    @property
    def _explains_probability(self) -> bool:
        return self.output != "auto"  # the probability is its score before any link

    def _probabilities_at(self, position: Array) -> Array:
        smoothed = super()._probabilities_at(position)
        return (smoothed - self.smoothing / self.n_classes) / (1 - self.smoothing)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeveralOutputs(Readout):
    """A classifier with several labels a row: its outputs' probabilities side by side.

    A target is a position among the classes of all the outputs.
    """

    parts: tuple[Probabilities, ...]

    @property
    def name(self) -> str:
        names = {part.name for part in self.parts}
        return names.pop() if len(names) == 1 else "logit"

    @property
    def link(self) -> ScoreLink:
        if self.output != "auto":
            return IDENTITY
        widths = tuple(part.n_scores for part in self.parts)
        return Blocks(tuple(part.link for part in self.parts), widths, widths)

    def floors_for(self, scores: Array) -> tuple[float, ...]:
        return tuple(p.floors_for(scores[:, run])[0] for p, run in self._runs())

    def of_probabilities(self) -> "SeveralOutputs":
        parts = tuple(part.of_probabilities() for part in self.parts)
        return replace(self, output="probability", parts=parts)

    def with_floors(self, floors: Sequence[float]) -> "SeveralOutputs":
        parts = (part.with_floors(floors[i:]) for i, part in enumerate(self.parts))
        return replace(self, parts=tuple(parts))

    def natural(self, scores: Array) -> Array:
        return scores

    def position_of(self, natural: Array) -> Array:
        return np.hstack([part.position(natural[:, run]) for part, run in self._runs()])

    def constrained(self, scores: Array) -> Array:
        return self.constrained_of(scores)

    def constrained_of(self, natural: Array) -> Array:
        return self.position_of(natural) if self.output == "auto" else natural

    def natural_of(self, constrained: Array) -> Array:
        if self.output != "auto":
            return constrained
        parts = (
            (part, part.natural_of(constrained[:, run])) for part, run in self._runs()
        )
        return np.hstack([values[:, -part.n_scores :] for part, values in parts])

    def objective(self, targets: Indices, versus: Indices | None) -> Objective:
        contrast = np.zeros((len(targets), self.n_scores))
        offset = np.zeros(len(targets))
        classes = runs([part.n_classes for part in self.parts])
        for (part, run), own in zip(self._runs(), classes):
            rows = (own.start <= targets) & (targets < own.stop)
            rivals = None if versus is None else versus[rows] - own.start
            objective = part.objective(targets[rows] - own.start, rivals)
            contrast[rows, run] = objective.contrast
            offset[rows] = 0 if objective.offset is None else objective.offset
        return Objective(contrast, self.link, offset)

    def _runs(self) -> Iterator[tuple[Probabilities, slice]]:
        return zip(self.parts, runs([part.n_scores for part in self.parts]))


def look_like_votes(probabilities: Array) -> bool:
    """Whether some are 0, or all are whole numbers of votes."""
    shares = np.unique(probabilities)
    return bool(shares[0] <= _CERTAIN or _count_votes(shares))


def _count_votes(shares: Array) -> int:
    """The fewest voters whose votes could give all these shares; else 0."""
    n_votes = 1
    for share in shares.tolist():
        n_votes = lcm(
            n_votes, Fraction(share).limit_denominator(_MOST_VOTES).denominator
        )
        if (
            n_votes > _MOST_VOTES
            or abs(share * n_votes - round(share * n_votes)) > 1e-6
        ):
            return 0
    return n_votes


def _one_hot(positions: Indices, n: int) -> Array:
    return (positions[:, None] == np.arange(n)).astype(np.float64)


def _centre(logits: Array) -> Array:
    """Log-odds for two classes, centred logits for more (eq. 33)."""
    if logits.shape[1] <= 2:
        return logits if logits.shape[1] == 1 else np.diff(logits, axis=1)
    return logits - logits.mean(axis=1, keepdims=True)
