"""Integrating a function of torch tensors, along paths that are built on its device.

The ends of the paths go to the device once for each rule, and only the rule's sums come
back. Under a link, which is NumPy's, so do each point's scores; its columns never do.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._chunks import count_work, slices
from ..._engines.base import Layout
from ..._engines.objective import Objective
from ..._engines.quadrature import Integrand, Pullback, Slope, Sums
from ..._engines.smooth import SmoothEngine
from ..._inputs import dense
from ..._types import Array, Indices, Matrix
from .modules import on_device, to_numpy


class AutogradEngine(SmoothEngine):
    """An engine whose scores are a function of a tensor of points."""

    name = "torch"
    takes_steps = True

    @property
    @abstractmethod
    def placement(self) -> tuple[Any, Any]:
        """The device and dtype of the points."""

    @abstractmethod
    def evaluating(self) -> AbstractContextManager[None]:
        """The context in which to call :meth:`forward`."""

    @abstractmethod
    def forward(self, points: Any) -> Any:
        """The model's output, with one entry of its first axis for each point."""

    def scores(self, points: Matrix, layout: Layout) -> Array:
        import torch

        n, p = points.shape
        with self.evaluating(), torch.no_grad():
            outputs = [
                _on_host(self.forward(on_device(dense(points[i]), *self.placement)))
                for i in slices(n, self.batch_size(p))
            ]
        return np.concatenate(outputs)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        with self.recording():
            inputs = on_device(points, *self.placement).requires_grad_()
            outputs = self.forward(inputs)

        def pullback(slopes: Array) -> Array:
            with self.recording():
                weights = on_device(slopes, outputs.device, outputs.dtype)
                return _on_host(_gradient(outputs, inputs, weights))

        return _on_host(outputs), pullback

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Evaluate with autograd on, whatever the caller's grad mode."""
        import torch

        with self.evaluating(), torch.inference_mode(False), torch.enable_grad():
            yield

    def _integrand(self, starts: Array, ends: Array, objective: Objective) -> Integrand:
        size = self.batch_size(starts.shape[1])
        steps = ends - starts
        return DeviceIntegrand(self.linearise, starts, steps, objective, size, self)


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
        return _on_host(self.apply(path, t, weights[None], slopes))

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
        with self.engine.recording():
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
                    slope = self._tensor(slopes(i, some, _on_host(outputs)))
                gradients = _gradient(outputs, points, slope).to(total.dtype)
                total[i] += weights[:, some] @ gradients.unflatten(0, (-1, n_nodes))
        return total

    def _scores_at(self, path: Indices, t: Array) -> Array:
        import torch

        with self.engine.evaluating(), torch.no_grad():
            parts = [self.engine.forward(x) for *_, x in self._batches(path, t)]
        return _on_host(torch.cat(parts))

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
        import torch

        device, dtype = self.engine.placement
        return on_device(array, device, torch.promote_types(dtype, torch.float32))


def _gradient(outputs: Any, inputs: Any, weights: Any) -> Any:
    import torch

    # Unlike backward(), this leaves the parameters' gradients alone.
    total = (outputs * weights.reshape(outputs.shape)).sum()
    return torch.autograd.grad(total, inputs)[0]


def _on_host(tensor: Any) -> Array:
    """A tensor on the host, with flat rows of doubles."""
    return to_numpy(tensor).astype(np.float64).reshape(len(tensor), -1)
