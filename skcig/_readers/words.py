"""The engine for one text, whose point holds how far each word is from the mask."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._engines.objective import Objective
from .._engines.quadrature import integrate_smooth
from .._libraries.torch.autograd import AutogradEngine
from .._libraries.torch.modules import evaluating, placement
from .._libraries.transformers import Text, TextModel
from .._types import Array


@dataclass(frozen=True, eq=False)
class WordEngine(AutogradEngine):
    """Embedded vectors are linear in these shares, so the path is straight in both."""

    model: TextModel
    text: Text

    @cached_property
    def placement(self) -> tuple[Any, Any]:
        return placement(self.model.module)

    def batch_size(self, p: int) -> int:
        return self.model.batch_size(self.text)

    def mean_gradients(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        n_steps: int | None = None,
        target: float | None = None,
    ) -> Array:
        if n_steps is not None:
            return super().mean_gradients(starts, ends, objective, n_steps)
        # A step is dear. On DistilBERT, these stop within about 1% of the integral.
        integrand = self._integrand(starts, ends, objective)
        return integrate_smooth(integrand, 0.3, error=0.1, n_nodes=12)

    def evaluating(self) -> AbstractContextManager[None]:
        return evaluating(self.model.module)

    def forward(self, points: Any) -> Any:
        return self.model.forward(self.text, points)
