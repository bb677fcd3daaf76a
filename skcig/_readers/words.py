"""The engine for one text, whose point holds how far each word is from the mask."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._model.torch import evaluating, placement
from .._model.words import Text, TextModel
from .autograd import AutogradEngine


@dataclass(frozen=True, eq=False)
class WordEngine(AutogradEngine):
    """Embedded vectors are linear in these shares, so the path is straight in both."""

    # A step is dear, so panels stop halving once the words are within about 1%.
    tolerance = 0.1

    model: TextModel
    text: Text

    @cached_property
    def placement(self) -> tuple[Any, Any]:
        return placement(self.model.module)

    def batch_size(self, p: int) -> int:
        return self.model.batch_size(self.text)

    def evaluating(self) -> AbstractContextManager[None]:
        return evaluating(self.model.module)

    def forward(self, points: Any) -> Any:
        return self.model.forward(self.text, points)
