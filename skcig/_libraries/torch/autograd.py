"""Integrating a function of torch tensors, along paths that are built on its device.

The ends of the paths go to the device once for each rule, and only the rule's sums come
back. Under a link, which is NumPy's, so do each point's scores; its columns never do.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._chunks import count_work, slices
from ..._engines.objective import Objective
from ..._engines.quadrature import Integrand, Pullback, Slope, Sums
from ..._engines.smooth import SmoothEngine
from ..._types import Array, Indices
from .modules import (
    batch_size,
    gradient,
    linearise,
    on_device,
    on_host,
    placement,
    predicting,
    recording,
    to_numpy,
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
        """The device and dtype of the points."""
        return placement(self.module)

    @abstractmethod
    def forward(self, points: Tensor) -> Tensor:
        """The model's output, with one entry of its first axis for each point."""

    def batch_size(self, p: int) -> int:
        return batch_size(self.module, p)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        inputs = partial(on_device, points, *self.placement)
        return linearise(self.module, self.forward, inputs)

    def _integrand(self, starts: Array, ends: Array, objective: Objective) -> Integrand:
        size = self.batch_size(starts.shape[1])
        steps = ends - starts
        return DeviceIntegrand(self._counted, starts, steps, objective, size, self)


@dataclass(frozen=True, eq=False)
class DeviceIntegrand(Integrand):
    """Makes the points, and adds up their gradients, where the model is."""

    engine: AutogradEngine

    def scores(self, path: Indices, t: Array) -> Array:
        return self._scores_at(path, t[:, None])

    def sums(self, path: Indices, t: Array, rules: Array, slope: Slope) -> Sums:
        def slopes(paths: slice, nodes: slice, scores: Array) -> Array:
            return slope(scores) if whole is None else whole[paths, nodes]

        whole = None
        if t.size > self.batch_size and not self.objective.is_linear:
            # The slope needs a whole panel, whose graphs would not fit in memory.
            whole = slope(self._scores_at(path, t)).reshape(*t.shape, -1)
        sums = to_numpy(self.apply(path, t, rules, slopes)).astype(np.float64)
        values = sums * self.steps[path, None]
        return Sums(sums[:, 0], values[:, 0].sum(axis=1), np.abs(values).sum(axis=2))

    def weighted_sum(self, path: Indices, nodes: Array, weights: Array) -> Array:
        def slopes(paths: slice, some: slice, scores: Array) -> Array:
            return self.slope(path[paths].repeat(len(nodes[some])), scores)

        t = np.broadcast_to(nodes, (len(path), len(nodes)))
        return on_host(self.apply(path, t, weights[None], slopes))

    def apply(
        self,
        path: Indices,
        t: Array,
        rules: Array,
        slopes: Callable[[slice, slice, Array], Array],
    ) -> Any:
        """Each rule's sum of the gradients at times ``t[i]`` of each ``path[i]``.

        Under a link, ``slopes`` is asked for those of some paths at some nodes.
        """
        with recording(self.engine.module):
            contrast = self._tensor(self.objective.contrast[path])
            weights = self._tensor(rules)
            total = weights.new_zeros(len(path), len(rules), self.shape[1])
            for i, some, points in self._batches(path, t):
                n_nodes = some.stop - some.start
                count_work(len(points))
                outputs = self.engine.forward(points.requires_grad_())
                if self.objective.is_linear:
                    slope = contrast[i, None].expand(-1, n_nodes, -1)
                else:
                    slope = self._tensor(slopes(i, some, on_host(outputs)))
                gradients = gradient(outputs, points, slope).to(total.dtype)
                total[i] += weights[:, some] @ gradients.unflatten(0, (-1, n_nodes))
        return total

    def _scores_at(self, path: Indices, t: Array) -> Array:
        with predicting(self.engine.module):
            parts = [self.engine.forward(x) for *_, x in self._batches(path, t)]
        return on_host(torch.cat(parts))

    def _batches(self, path: Indices, t: Array) -> Iterator[tuple[slice, slice, Any]]:
        """Some paths, some of their nodes, and the points there, path after path."""
        ends = self.starts[path, None], self.steps[path, None], t[:, :, None]
        starts, steps, times = map(self._tensor, ends)
        dtype = self.engine.placement[1]
        for i in slices(len(path), self.batch_size // t.shape[1]):
            for some in slices(t.shape[1], self.batch_size):
                points = starts[i].addcmul(times[i, some], steps[i]).flatten(0, 1)
                yield i, some, points.to(dtype)

    def _tensor(self, array: Array) -> Any:
        """In single precision at least, since long sums in half are mostly noise."""
        device, dtype = self.engine.placement
        return on_device(array, device, torch.promote_types(dtype, torch.float32))
