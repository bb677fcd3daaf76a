"""Running a torch model at any point between its rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..embeddings import Embedding
from .hooks import Lookups
from .network import Network


class Embedder(Embedding[Network]):
    def forward(self, points: Tensor) -> Tensor:
        """The model's output for a tensor of points. It gets copies, to overwrite."""
        substitute = self.substitution(points, torch)

        def as_copy(codes: Tensor, table: Tensor, look_up: Any) -> Any:
            vectors = substitute(codes, table, look_up)
            return vectors.to(table.dtype, copy=True).contiguous()

        inputs = self.network.bundle.framed(list(self._inputs(points)))
        with Lookups(as_copy) if self.lookups else nullcontext():
            return self.network.forward(inputs)

    def _inputs(self, points: Tensor) -> Iterator[Tensor]:
        done = 0
        for i, (anchor, free) in enumerate(self._templates):
            cells = points[:, done : done + len(free)]
            done += len(free)
            cells = cells.detach() if i in self.network.bundle.fixed else cells
            tensor = cells = cells.to(anchor.dtype, copy=True)
            if len(free) < anchor.numel():
                tensor = anchor.to(points.device).reshape(1, -1).repeat(len(points), 1)
                tensor[:, free.to(points.device)] = cells
            yield tensor.reshape(len(points), *anchor.shape[1:])

    @cached_property
    def _templates(self) -> list[tuple[Tensor, Tensor]]:
        """For each input, the anchor and its free cells, kept on the device."""
        network, runs = self.network, self.network.bundle.runs
        is_free = np.isin(np.arange(len(self.anchor)), self.free)
        with torch.inference_mode(False):
            free = [
                network.tensor(np.flatnonzero(is_free[r]), torch.long) for r in runs
            ]
            return list(zip(network.tensors(self.anchor[None]), free))
