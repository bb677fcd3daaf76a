"""Integrated gradients for any PyTorch module, by autograd."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._chunks import slices
from .._inputs import Matrix, dense
from .._models.links import Link
from .._models.space import Space
from .._models.torch import (
    batch_size,
    call_module,
    evaluating,
    forward,
    is_module,
    placement,
    to_numpy,
    to_tensor,
)
from .base import Paths, SmoothEngine, UnsupportedModelError
from .pairs import attribute_by_pairs
from .quadrature import (
    Array,
    Integrand,
    Pullback,
    integrate_fixed,
    integrate_kinked,
    integrate_smooth,
)

# Autograd's names for operations that are only piecewise smooth. One that is missing
# here is still integrated to tolerance, but by a rule that is slower for it.
_KINKED = (
    *("Abs", "AdaptiveMax", "Amax", "Amin", "Celu", "Clamp", "Elu", "Hard"),
    *("LeakyRelu", "Max", "Median", "Min", "Prelu", "Relu", "Rrelu", "Softshrink"),
    *("Sort", "Threshold", "Topk", "Where"),
)
_KINKED_TARGET = 1e-3  # for a row's mean over its paths
_KINKED_TOLERANCE = 5e-3  # for any one path
_KINKED_MAX_STEPS = 4096

_cudnn_lock = threading.Lock()  # its switch is global


def read_torch(model: Any, space: Space, n_steps: int | None) -> "TorchEngine | None":
    """The engine for a ``torch.nn.Module``; None for any other model.

    ``n_steps`` fixes the Gauss-Legendre nodes on each path. None refines each path.
    """
    if not is_module(model):
        return None
    import torch

    row_shape = space.encoding.schema.row_shape
    operations = _operations(model, row_shape)
    is_smooth = not any(name.startswith(_KINKED) for name in operations)
    eps = torch.finfo(placement(model)[1]).eps
    tolerance = float(np.clip(1000 * eps, SmoothEngine.tolerance, 0.05))
    if n_steps is not None or not is_smooth or _may_use_tf32(model, operations):
        tolerance = max(tolerance, _KINKED_TOLERANCE)
    return TorchEngine(model, row_shape, n_steps, is_smooth, tolerance)


@dataclass(frozen=True, eq=False)
class TorchEngine(SmoothEngine):
    """Runs the module itself, on its own device and in its own dtype."""

    name = "torch"

    module: Any
    row_shape: tuple[int, ...]
    n_steps: int | None
    is_smooth: bool
    tolerance: float

    def scores(self, points: Matrix, space: Space) -> Array:
        n, p = points.shape
        outputs = [
            call_module(self.module, dense(points[i]).reshape(-1, *self.row_shape))
            for i in slices(n, batch_size(self.module, p))
        ]
        return np.concatenate(outputs, dtype=np.float64).reshape(n, -1)

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        gradients = np.empty(points.shape)
        with evaluating(self.module):
            for i in slices(len(gradients), batch_size(self.module, points.shape[1])):
                _, pullback = self._linearise(dense(points[i]))
                gradients[i] = pullback(contrast[i])
        return gradients

    def attribute(self, paths: Paths) -> Matrix:
        # The paths' errors are nearly independent, and shrink in their weighted mean.
        target = _KINKED_TARGET / float(np.linalg.norm(paths.weights))
        target = min(target, _KINKED_TOLERANCE)
        integrate = partial(self._mean_gradients, paths.link, target)
        n_pairs = min(2**19 // paths.rows.shape[1], 2048)
        with evaluating(self.module):
            return attribute_by_pairs(paths, integrate, n_pairs)

    def _mean_gradients(
        self, link: Link, target: float, starts: Array, ends: Array, contrast: Array
    ) -> Array:
        size = batch_size(self.module, starts.shape[1])
        integrand = Integrand(
            self._linearise, starts, ends - starts, contrast, link, size
        )
        if self.n_steps is not None:
            return integrate_fixed(integrand, self.n_steps)
        if self.is_smooth:
            return integrate_smooth(integrand, self.tolerance)
        return integrate_kinked(integrand, target, _KINKED_MAX_STEPS)

    def _linearise(self, points: Array) -> tuple[Array, Pullback]:
        import torch

        inputs, outputs = _record(self.module, points.reshape(-1, *self.row_shape))

        def pullback(slopes: Array) -> Array:
            with torch.inference_mode(False), torch.enable_grad():
                weights = to_tensor(self.module, slopes).reshape(outputs.shape)
                total = (outputs * weights).sum()
                # Unlike backward(), this leaves the parameters' gradients alone.
                (gradient,) = torch.autograd.grad(total, inputs)
            return to_numpy(gradient).astype(np.float64).reshape(points.shape)

        return to_numpy(outputs).astype(np.float64).reshape(len(points), -1), pullback


def _record(module: Any, points: Array) -> tuple[Any, Any]:
    """Input and output tensors joined by autograd, whatever the caller's grad mode."""
    import torch

    with torch.inference_mode(False), torch.enable_grad(), _differentiable(module):
        inputs = to_tensor(module, points).requires_grad_()
        # The clone lets a module work in place on its input.
        return inputs, forward(module, inputs.clone())


@contextmanager
def _differentiable(module: Any) -> Iterator[None]:
    """Keep recurrent layers off cuDNN, which has no gradient in evaluation mode."""
    import torch

    if placement(module)[0].type == "cuda" and any(
        isinstance(part, torch.nn.RNNBase) for part in module.modules()
    ):
        with _cudnn_lock, torch.backends.cudnn.flags(enabled=False):
            yield
    else:
        yield


def _may_use_tf32(module: Any, operations: set[str]) -> bool:
    """Whether float32 convolutions may be rounded to 10 bits, as is CUDA's default."""
    import torch

    device, dtype = placement(module)
    convolves = any(name.startswith("Convolution") for name in operations)
    return convolves and device.type == "cuda" and dtype == torch.float32


def _operations(module: Any, row_shape: tuple[int, ...]) -> set[str]:
    """The names of the operations through which the module's gradient flows."""
    try:
        with evaluating(module):
            inputs, outputs = _record(module, np.full((2, *row_shape), 0.5))
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedModelError(
            f"autograd cannot run the module: {error}"
        ) from error
    nodes, unvisited = set(), [outputs.grad_fn]
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            unvisited.extend(child for child, _ in node.next_functions)
    if not any(getattr(node, "variable", None) is inputs for node in nodes):
        raise UnsupportedModelError("the module's output has no gradient in its input")
    return {node.name() for node in nodes}
