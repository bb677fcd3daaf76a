"""Any PyTorch module, differentiated by autograd."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._chunks import slices
from .._engines.base import Layout, UnsupportedModelError
from .._engines.quadrature import Pullback
from .._engines.smooth import KINKED_TOLERANCE, SmoothEngine
from .._inputs import dense
from .._model.torch import (
    batch_size,
    call_module,
    evaluating,
    forward,
    is_module,
    placement,
    to_numpy,
    to_tensor,
)
from .._types import Array, Matrix

# Autograd's names for operations that are only piecewise smooth. One that is missing
# here is still integrated to tolerance, but by a rule that is slower for it.
_KINKED = (
    *("Abs", "AdaptiveMax", "Amax", "Amin", "Celu", "Clamp", "Elu", "Hard"),
    *("LeakyRelu", "Max", "Median", "Min", "Prelu", "Relu", "Rrelu", "Softshrink"),
    *("Sort", "Threshold", "Topk", "Where"),
)

_cudnn_lock = threading.Lock()  # its switch is global


def read(model: Any, X: Any) -> "TorchEngine | None":
    """The engine for a ``torch.nn.Module``; None for any other model."""
    if not is_module(model):
        return None
    import torch

    row_shape = np.shape(X)[1:]
    operations = _operations(model, row_shape)
    has_kinks = any(name.startswith(_KINKED) for name in operations)
    eps = float(torch.finfo(placement(model)[1]).eps)
    tolerance = float(np.clip(1000 * eps, SmoothEngine.tolerance, 0.05))
    if has_kinks or _may_use_tf32(model, operations):
        tolerance = max(tolerance, KINKED_TOLERANCE)
    return TorchEngine(model, row_shape, has_kinks, tolerance, 16 * eps)


@dataclass(frozen=True, eq=False)
class TorchEngine(SmoothEngine):
    """Runs the module itself, on its own device and in its own dtype."""

    name = "torch"
    takes_steps = True

    module: Any
    row_shape: tuple[int, ...]
    has_kinks: bool
    tolerance: float
    rounding: float

    def batch_size(self, p: int) -> int:
        return batch_size(self.module, p)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        n, p = points.shape
        outputs = [
            call_module(self.module, dense(points[i]).reshape(-1, *self.row_shape))
            for i in slices(n, self.batch_size(p))
        ]
        return np.concatenate(outputs, dtype=np.float64).reshape(n, -1)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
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

    with (
        evaluating(module),
        torch.inference_mode(False),
        torch.enable_grad(),
        _differentiable(module),
    ):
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
    import torch

    try:
        inputs, outputs = _record(module, np.full((2, *row_shape), 0.5))
        if outputs.requires_grad:  # a quantised layer fails only on the way back
            with torch.inference_mode(False), torch.enable_grad():
                torch.autograd.grad(outputs.sum(), inputs, allow_unused=True)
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
