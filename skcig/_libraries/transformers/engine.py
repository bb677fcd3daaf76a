"""Integrating a text model from the mask's vectors to those of each text's words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._engines.objective import Objective
from ..._engines.paths import Estimate, Layout, Paths
from ..._engines.quadrature import Integrand, Pullback
from ..._model.texts import WordEngine
from ..._types import Array, Mask
from ..torch.modules import (
    batch_size,
    gradient,
    on_device,
    on_host,
    placement,
    recording,
    run,
)
from .network import Blend, TextNetwork, Tokens

_TOKEN_SIZE = 128  # the cells of a table that take as much room as a token


@dataclass(frozen=True, eq=False)
class TokenEngine(WordEngine):
    """The vectors are linear in the words' shares, so the path is straight in both."""

    name = "torch"

    network: TextNetwork
    blend: Blend
    #: The texts are one input of the network; in zero-shot, one for each label.
    inputs: Sequence[Tokens]
    rounding: float = 0.0
    #: The scores that are explained. No other label's input is run.
    needed: Mask | None = None

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(tokens.ids.shape[1] for tokens in self.inputs)

    def joined(self, engines: Sequence[Any]) -> "TokenEngine":
        device = placement(self.network.module)[0]
        inputs = zip(*(engine.inputs for engine in engines))
        return replace(self, inputs=[Tokens.stacked(own, device) for own in inputs])

    def batch_size(self, p: int) -> int:
        if getattr(self.network.transformer.config, "pad_token_id", None) is None:
            return 1  # a decoder then refuses more
        return batch_size(self.network.module, _TOKEN_SIZE * sum(self.lengths))

    def scores(self, points: Any, layout: Layout | None = None) -> Array:
        picked = run(
            self.network.module,
            lambda rows: self._forward(self._tensor(points[rows])),
            len(points),
            self.batch_size(points.shape[1]),
        )
        return self.network.head(picked).astype(np.float64)

    def real_scores(self, points: Array) -> Array:
        return replace(self, blend=self.network.by_masking).scores(points)

    def estimate(self, paths: Paths) -> Estimate:
        # Once for all batches: it takes about as long as a step of a small model.
        with recording(self.network.module):
            return super().estimate(paths)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        """Only while ``recording``."""
        inputs = self._tensor(points).requires_grad_()
        picked = on_host(outputs := self._forward(inputs))

        def pullback(slopes: Array) -> Array:
            weights = self._tensor(self.network.pull_back(picked, slopes))
            return on_host(gradient(outputs, inputs, weights, strict=False))

        return self.network.head(picked), pullback

    def _integrand(self, starts: Array, ends: Array, objective: Objective) -> Integrand:
        # All paths are said to start at 0, but each keeps its own text throughout.
        starts = np.column_stack([starts[:, :-1], ends[:, -1]])
        engine = self
        if len(self.inputs) > 1 and objective.is_linear:
            engine = replace(self, needed=np.abs(objective.contrast).sum(axis=0) > 0)
        return super(TokenEngine, engine)._integrand(starts, ends, objective)

    def _forward(self, points: Tensor) -> Tensor:
        texts, outputs = points[:, -1].long(), []
        # Tokens whose owner is -1 take this last column, and so stay.
        shares = torch.cat([points[:, :-1], points.new_ones(len(points), 1)], dim=1)
        for k, every in enumerate(self.inputs):
            if self.needed is None or self.needed[k]:
                tokens = every.take(texts)
                own = shares.gather(1, tokens.owners % shares.shape[1])
                outputs.append(self.blend(tokens, own))
            else:
                outputs.append(points.new_zeros(len(points), 1))
        return torch.cat(outputs, dim=1)

    def _tensor(self, array: Array) -> Tensor:
        device, dtype = placement(self.network.module)
        return on_device(array, device, torch.promote_types(dtype, torch.float32))
