"""Integrating a function of torch tensors, along paths that are built on its device.

The ends of the paths go to the device once for each rule, and only the rule's sums come
back. Under a link, which is NumPy's, so do each point's scores; its columns never do.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._chunks import count_work
from ..._engines.objective import Objective
from ..._engines.quadrature import Integrand, Pullback, slope_of
from ..._engines.smooth import SmoothEngine
from ..._types import Array, Indices
from .modules import (
    batch_size,
    gradient,
    linearise,
    on_device,
    on_host,
    placement,
    recording,
)


class AutogradEngine(SmoothEngine):
    """An engine whose scores are a function of a tensor of points.

    That of a large network sets ``is_expensive``, and a ``tolerance`` of some percent
    or less for its sums. It then stops at ``tol``, and reports its errors.
    """

    name = "torch"
    takes_steps = True

    @property
    @abstractmethod
    def module(self) -> nn.Module:
        """All the modules that :meth:`forward` runs."""

    @property
    def placement(self) -> tuple[Any, Any]:
        """Where the points are. Not in half precision, whose long sums are noise."""
        device, dtype = placement(self.module)
        return device, torch.promote_types(dtype, torch.float32)

    @abstractmethod
    def forward(self, points: Tensor) -> Tensor:
        """The model's output, with one entry of its first axis for each point."""

    def batch_size(self, p: int) -> int:
        return batch_size(self.module, p)

    def tensor(self, array: Array) -> Tensor:
        return on_device(array, *self.placement)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        return linearise(self.module, self.forward, partial(self.tensor, points))

    def _integrand(
        self, starts: Array, ends: Array, objective: Objective
    ) -> "DeviceIntegrand":
        size = self.batch_size(starts.shape[1])
        steps = ends - starts
        return DeviceIntegrand(self._counted, starts, steps, objective, size, self)


@dataclass(frozen=True, eq=False)
class DeviceIntegrand(Integrand):
    """Makes the points, and adds up their gradients, where the model is."""

    engine: AutogradEngine

    def apply(self, path: Indices, t: Array, rules: Array, own: Objective) -> Array:
        with recording(self.engine.module):
            total = self.apply_on_device(path, t, rules, own)
        return on_host(total).reshape(total.shape)

    def apply_on_device(
        self, path: Indices, t: Array, rules: Array, own: Objective
    ) -> Tensor:
        arrays = self.starts[path], self.steps[path], t, rules, own.contrast
        starts, steps, times, weights, contrast = map(self.engine.tensor, arrays)
        total = weights.new_zeros(len(path), len(rules), self.shape[1])
        for i, some, objective in self.batches(t, own):
            along = starts[i, None].addcmul(times[i, some, None], steps[i, None])
            points = along.flatten(0, 1).requires_grad_()
            count_work(len(points))
            outputs = self.engine.forward(points)
            if own.is_linear:
                slopes = contrast[i, None].expand(-1, along.shape[1], -1)
            else:
                slopes = self.engine.tensor(slope_of(objective, on_host(outputs)))
            total[i] += weights[:, some] @ gradient(outputs, points, slopes).view_as(
                along
            )
        return total
