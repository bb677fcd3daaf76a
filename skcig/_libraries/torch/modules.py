"""Running torch modules as they predict, and leaving them as they were."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..._chunks import rows_per_batch, slices
from ..._engines.quadrature import Pullback
from ..._inputs import dense
from ..._types import Array
from .hooks import AsInTraining

# For each module in use: how many calls now need it in evaluation mode, and the modes
# that its submodules had before the first of them.
_in_use: dict[int, tuple[int, list[tuple[nn.Module, bool]]]] = {}
_in_use_lock = threading.Lock()
_cudnn_lock = threading.RLock()  # its switch is global


class Group(nn.ModuleList):
    """The modules that a function runs. Each has its own mode, and the group none.

    Its own ``tensors`` give its :func:`placement`, if no module has parameters.
    """

    def __init__(
        self, modules: Iterable[nn.Module], tensors: Iterable[Tensor] = ()
    ) -> None:
        super().__init__(modules)
        for i, tensor in enumerate(tensors):
            self.register_buffer(f"tensor{i}", tensor)


def run(
    module: nn.Module, forward: Callable[[slice], Tensor], n_rows: int, size: int
) -> NDArray[Any]:
    """Join ``forward(rows)`` for batches of ``size``, with no gradients.

    The result has the module's own dtype, or float32 for one that NumPy lacks.
    """
    with predicting(module):
        return np.concatenate([to_numpy(forward(i)) for i in slices(n_rows, size)])


def linearise(
    module: nn.Module, forward: Callable[[Tensor], Tensor], inputs: Callable[[], Tensor]
) -> tuple[Array, Pullback]:
    """The outputs at ``inputs()``, and the map from weights on them to the gradient."""
    with recording(module):
        points = inputs().requires_grad_()
        outputs = forward(points)

    def pullback(slopes: Array) -> Array:
        wide = torch.promote_types(outputs.dtype, torch.float32)
        with recording(module):
            weights = on_device(slopes, outputs.device, wide)
            return on_host(gradient(outputs, points, weights, strict=False))

    return on_host(outputs), pullback


def gradient(
    outputs: Tensor, inputs: Tensor, weights: Tensor, *, strict: bool = True
) -> Tensor:
    """That of the weighted outputs. Unlike backward(), it leaves parameters alone.

    If autograd finds no way back to the inputs, that is an error only if ``strict``.
    """
    if not (strict or outputs.requires_grad):
        return torch.zeros_like(inputs)
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    total = (outputs * weights.reshape(outputs.shape)).sum()
    grad = partial(torch.autograd.grad, inputs=inputs, materialize_grads=not strict)
    if torch.half in (inputs.dtype, outputs.dtype) and (most := weights.abs().max()):
        # Small slopes underflow in float16, so scale them as far as nothing overflows.
        for scale in (2.0**k / float(most) for k in (14, 8, 2)):
            scaled = grad(total * scale, retain_graph=True)[0]
            if scaled.isfinite().all():
                return scaled.float() / scale
    return grad(total)[0]


@contextmanager
def predicting(module: nn.Module) -> Iterator[None]:
    """Evaluate with autograd off."""
    with (
        evaluating(module),
        torch.inference_mode(False),
        torch.no_grad(),
        _without_shortcuts(module),
    ):
        yield


@contextmanager
def recording(module: nn.Module) -> Iterator[None]:
    """Evaluate with autograd on, whatever the caller's grad mode."""
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    avoids_cudnn = placement(module)[0].type == "cuda" and any(
        isinstance(part, nn.RNNBase) for part in module.modules()
    )
    with (
        evaluating(module),
        torch.inference_mode(False),
        torch.enable_grad(),
        _without_cudnn() if avoids_cudnn else nullcontext(),
        _without_shortcuts(module),
    ):
        yield


@contextmanager
def releasing(module: nn.Module) -> Iterator[None]:
    """Afterwards, cut loose from their graph the tensors that the module has kept.

    One that keeps its attention, or its mean as RevIN does, could else not be copied.
    """

    def held() -> list[tuple[nn.Module, str, Any]]:
        return [
            (part, name, value)
            for part in module.modules()
            for name, value in chain(vars(part).items(), part.named_buffers("", False))
            if torch.is_tensor(value) and not value.is_leaf
        ]

    before = {id(value): value for *_, value in held()}
    try:
        yield
    finally:
        for part, name, value in held():
            if id(value) not in before:
                setattr(part, name, value.detach())


def _without_shortcuts(module: nn.Module) -> AbstractContextManager[Any]:
    """The mode slows every operation, so only a module that needs it gets it."""
    tensors = chain(module.parameters(), module.buffers())
    is_needed = any(tensor.is_inference() for tensor in tensors) or any(
        isinstance(part, nn.TransformerEncoder) for part in module.modules()
    )
    return AsInTraining() if is_needed else nullcontext()


@contextmanager
def _without_cudnn() -> Iterator[None]:
    # `cudnn.flags` would also read the settings for TF32, and refuses the newer ones.
    with _cudnn_lock:
        was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            yield
        finally:
            torch.backends.cudnn.enabled = was_enabled


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Hold the module in evaluation mode until the last thread has left."""
    members = list(module) if isinstance(module, Group) else [module]
    with _in_use_lock:
        for member in members:
            n_calls, modes = _in_use.get(id(member), (0, []))
            if n_calls == 0:
                modes = [(m, getattr(m, "training", False)) for m in member.modules()]
                _set_modes((part, False) for part, _ in modes)
            _in_use[id(member)] = n_calls + 1, modes
    try:
        yield
    finally:
        with _in_use_lock:
            for member in reversed(members):
                n_calls, modes = _in_use.pop(id(member))
                if n_calls > 1:
                    _in_use[id(member)] = n_calls - 1, modes
                else:
                    _set_modes(modes)


def _set_modes(modes: Iterable[tuple[nn.Module, bool]]) -> None:
    """Parents first, by their own methods, which may do more than set a flag."""
    for part, mode in modes:
        if getattr(part, "training", False) != mode:
            can_undo_eval = type(part).train is not nn.Module.train
            # An exported module has no `train`, and in some it is the training loop.
            with suppress(NotImplementedError, TypeError):
                part.eval() if can_undo_eval and not mode else part.train(mode)
            part.training = mode


def placement(module: nn.Module) -> tuple[Any, Any]:
    """The device and dtype of the module's first floating-point tensor."""
    for tensors in (module.parameters(), module.buffers()):
        for tensor in tensors:
            if tensor.is_floating_point():
                return tensor.device, tensor.dtype
    return torch.device("cpu"), torch.get_default_dtype()


def problem_types(module: nn.Module, n_columns: int) -> list[str | None]:
    """What the configs of Hugging Face models in it say of a head of this width.

    An encoder keeps the config of the head with which it was saved.
    """
    configs = (getattr(part, "config", None) for part in module.modules())
    fitting = (
        own for own in configs if getattr(own, "num_labels", n_columns) == n_columns
    )
    return [getattr(config, "problem_type", None) for config in fitting]


def batch_size(module: nn.Module, row_size: int) -> int:
    return rows_per_batch(row_size, accelerated=placement(module)[0].type != "cpu")


def on_device(array: Any, device: Any, dtype: Any) -> Tensor:
    """A copy of ``array`` that a module can take, and may overwrite."""
    copy = np.array(dense(array), dtype=np.float64, order="C")
    return torch.from_numpy(copy).to(device=device, dtype=dtype)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """The tensor's values, which may share its memory."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True)


def on_host(tensor: Tensor) -> Array:
    """A tensor's values, as flat rows of doubles."""
    return to_numpy(tensor).astype(np.float64).reshape(len(tensor), -1)
