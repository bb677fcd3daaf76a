"""Losses as objectives: of a prediction against its outcome, and of class scores."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, xlogy

from .._chunks import rows_per_chunk, slices
from .._types import Array, Indices
from .links import IDENTITY, Elementwise, ScoreLink, Softmax, log_secant
from .objective import Objective

# Where a link of several scores turns along a segment, the loss's slope and its own
# are multiplied on this many pieces. The error falls as their square.
_PIECES = 32
# A rate that passes through 0 on the way has a large loss there, not an undefined one.
_LEAST_RATE = 1e-300


@dataclass(frozen=True, eq=False)
class Loss(Objective):
    """Row i explains the loss of ``offset[i] + contrast[i] · link(scores)``.

    ``name`` is "squared_error", "absolute_error" or "poisson", the deviance.
    """

    name: str = field(kw_only=True)
    outcomes: Array = field(kw_only=True)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def is_smooth(self) -> bool:
        return self.name != "absolute_error" and self.link.is_smooth

    def of_linked(self, linked: Array) -> Array:
        return self._loss(super().of_linked(linked), self.outcomes)

    def mean_over(self, linked: Array, weights: Array) -> Array:
        means = np.empty(len(self.outcomes))
        for i in slices(len(means), rows_per_chunk(len(weights))):
            predictions = self.contrast[i] @ linked.T
            predictions += 0 if self.offset is None else self.offset[i, None]
            means[i] = self._loss(predictions, self.outcomes[i, None]) @ weights
        return means

    def mean_slope(self, start: Array, end: Array) -> Array:
        turns = not (self.link is IDENTITY or isinstance(self.link, Elementwise))
        n = _PIECES if turns and start.shape[1] > 1 else 1
        knots = [start, *(start + k / n * (end - start) for k in range(1, n)), end]
        inner = Objective(self.contrast, self.link, self.offset)
        predictions = list(map(inner, knots))
        slope = np.zeros(start.shape)
        for k in range(n):
            secant = self._secant(predictions[k], predictions[k + 1]) / n
            slope += secant[:, None] * inner.mean_slope(knots[k], knots[k + 1])
        return slope

    def take(self, rows: Indices | slice) -> Any:
        some: Any = super().take(rows)
        return replace(some, outcomes=self.outcomes[rows])

    def terms(self, widths: tuple[int, ...]) -> None:
        return None

    def _loss(self, f: Array, y: Array) -> Array:
        if self.name == "poisson":
            f = np.maximum(f, _LEAST_RATE)
            return 2 * (xlogy(y, y) - y * np.log(f) - y + f)
        return (f - y) ** 2 if self.name == "squared_error" else np.abs(f - y)

    def _secant(self, a: Array, b: Array) -> Array:
        """In closed form, which holds however close the two predictions are."""
        y = self.outcomes
        if self.name == "squared_error":
            return (a - y) + (b - y)
        if self.name == "absolute_error":
            total = np.abs(a - y) + np.abs(b - y)
            return ((a - y) + (b - y)) / np.where(total > 0, total, 1)
        low, high = np.maximum(a, _LEAST_RATE), np.maximum(b, _LEAST_RATE)
        moved = np.divide(high - low, b - a, out=1.0 * (a == low), where=a != b)
        return 2 * (1 - y * log_secant(low, high)) * moved


@dataclass(frozen=True)
class LogProbabilities(Softmax):
    """The logarithm of each class's probability, from ``scale`` times the logits."""

    def __call__(self, scores: Array) -> Array:
        return log_softmax(self.scale * scores, axis=1)

    def _gradient(self, scores: Array, contrast: Array) -> Array:
        return contrast - contrast.sum(axis=1, keepdims=True) * super().__call__(scores)


@dataclass(frozen=True)
class BinaryLogProbabilities(ScoreLink):
    """The same for two classes, from ``scale`` times the second's log-odds."""

    scale: float = 1.0

    def __call__(self, scores: Array) -> Array:
        first = self._of_first(scores)
        return np.hstack([first, first + self.scale * scores])

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        both = contrast[:, :1] + contrast[:, 1:]
        slope = Elementwise(self._of_first).mean_slope(start, end, both)
        return slope + self.scale * contrast[:, 1:]

    def _of_first(self, scores: Array) -> Array:
        logits = self.scale * scores
        return -np.maximum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))
