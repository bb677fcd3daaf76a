"""Any PyTorch module or function of tensors, differentiated by autograd."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..._engines.smooth import KINKED_TOLERANCE, SmoothEngine
from ..._reading.gradients import has_kinks, tolerance_for
from ..._types import Array
from .autograd import AutogradEngine
from .embeddings import Embedder
from .modules import placement

# A network of this size takes some tens of microseconds for each gradient.
_LARGE = 10**5


@dataclass(frozen=True, eq=False)
class TorchEngine(AutogradEngine):
    """Runs the module itself, on its own device and in its own dtype."""

    embedder: Embedder
    precision: float = SmoothEngine.tolerance
    has_kinks: bool = False
    tolerance: float = SmoothEngine.tolerance
    rounding: float = SmoothEngine.rounding
    is_expensive: bool = False

    @classmethod
    def of(cls, embedder: Embedder, points: Array, eps: float) -> "TorchEngine":
        """The engine for a module that rounds to ``eps``, tried on some points."""
        plain = cls(embedder)
        kinked = has_kinks(plain.linearise, points, eps)
        is_expensive = plain._size(points[:1]) > _LARGE
        precision = tolerance_for(eps)
        if _may_use_tf32(embedder.network.holder):
            precision = max(precision, KINKED_TOLERANCE)
        tolerance = max(precision, KINKED_TOLERANCE * (kinked or is_expensive))
        return cls(embedder, precision, kinked, tolerance, 16 * eps, is_expensive)

    @property
    def mismatch(self) -> float:
        """Kinks loosen the integral, but must not hide a column that it leaves out."""
        return self.precision

    @property
    def module(self) -> nn.Module:
        return self.embedder.network.holder

    @property
    def placement(self) -> tuple[Any, Any]:
        return placement(self.module)[0], self.embedder.network.dtype

    def forward(self, points: Tensor) -> Tensor:
        return self.embedder.forward(points)

    def _size(self, point: Array) -> int:
        """How many weights and activations the gradient at one point goes through."""
        sizes = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.linearise(point)
        return sum(sizes)


def _may_use_tf32(module: nn.Module) -> bool:
    """Whether float32 convolutions may be rounded to 10 bits, as is CUDA's default."""
    device, dtype = placement(module)
    convolves = any(weight.ndim > 2 for weight in module.parameters())
    return convolves and device.type == "cuda" and dtype == torch.float32
