"""A text, and what a model of words makes of one."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._engines.smooth import SmoothEngine
from .._types import Array, Indices

#: A text, or a pair of them, whose sides have these names.
Text: TypeAlias = str | tuple[str, str]
SIDES = ("text", "text_pair")


def sides_of(text: Text) -> tuple[str, ...]:
    return text if isinstance(text, tuple) else (text,)


class WordEngine(SmoothEngine):
    """For texts of one length, which share its batches with no padding.

    A point has how far each word is from absent, 0, to present, 1; and last, which of
    the texts they are of.
    """

    takes_steps = is_expensive = True
    tolerance = 0.02

    @property
    @abstractmethod
    def lengths(self) -> tuple[int, ...]:
        """Equal for engines that can be joined."""

    @abstractmethod
    def joined(self, engines: Sequence[Any]) -> "WordEngine":
        """The engine for the texts of these."""

    @abstractmethod
    def real_scores(self, points: Array) -> Array:
        """Those of the model itself, where each word is either absent or present."""


@dataclass(frozen=True, eq=False)
class Words:
    """One text, as a model of words reads it."""

    #: Each word's side of a pair, and its start and end there, even if it is cut off.
    spans: Indices  # (n_words, 3)
    engine: WordEngine
    #: The real model's scores, and what the user's own call makes of them.
    scores: Array  # (1, K)
    outputs: Array | None  # (1, K)
    #: The number of tokens that the model reads, if that is not all of them.
    cut_at: int | None = None
