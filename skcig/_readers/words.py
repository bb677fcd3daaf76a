"""The engine for one text, whose point holds how far each word is from the mask."""

from dataclasses import dataclass

import numpy as np

from .._chunks import slices
from .._engines.quadrature import Pullback
from .._engines.smooth import SmoothEngine
from .._model.torch import evaluating
from .._model.words import Text, TextModel
from .._types import Array
from .torch import linearised


@dataclass(frozen=True, eq=False)
class WordEngine(SmoothEngine):
    """Embedded vectors are linear in these shares, so the path is straight in both."""

    name = "torch"
    takes_steps = True
    # A step is dear, so panels stop halving once the words are within about 1%.
    tolerance = 0.1

    model: TextModel
    text: Text

    def batch_size(self, p: int) -> int:
        return self.model.batch_size(self.text)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        parts = list(slices(len(points), self.batch_size(points.shape[1])))
        if len(parts) == 1:
            return self._linearise(points)
        # The graphs of a long text do not fit in memory together: make each twice.
        scores = np.concatenate([self._linearise(points[i])[0] for i in parts])

        def pullback(slopes: Array) -> Array:
            return np.vstack([self._linearise(points[i])[1](slopes[i]) for i in parts])

        return scores, pullback

    def _linearise(self, points: Array) -> tuple[Array, Pullback]:
        import torch

        with (
            evaluating(self.model.module),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            clocks = self.model.clocks(points).requires_grad_()
            return linearised(clocks, self.model.forward(self.text, clocks))
