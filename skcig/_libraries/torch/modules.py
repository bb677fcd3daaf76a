"""Calling a PyTorch module as it predicts, and leaving it as it was."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._chunks import slices
from ..._inputs import dense
from ..._types import issparse

# For each module in use: how many calls now need it in evaluation mode, and the modes
# that its submodules had before the first of them.
_in_use: dict[int, tuple[int, list[tuple[Any, bool]]]] = {}
_in_use_lock = threading.Lock()


def is_module(model: Any) -> bool:
    """Whether ``model`` is a ``torch.nn.Module``. It never imports torch."""
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(model, nn.Module)


def call_module(module: Any, array: Any) -> NDArray[Any]:
    """The module's output for the rows of an array, a frame or a sparse matrix.

    The result has the module's own dtype, or float32 for one that NumPy lacks.
    """
    import torch

    array = array.tocsr() if issparse(array) else np.asarray(array)
    size = batch_size(module, math.prod(array.shape[1:]))
    with evaluating(module), torch.no_grad():
        outputs = [
            to_numpy(forward(module, on_device(array[rows], *placement(module))))
            for rows in slices(array.shape[0], size)
        ]
    return np.concatenate(outputs)


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Hold the module in evaluation mode until the last thread has left."""
    with _in_use_lock:
        n_calls, modes = _in_use.get(id(module), (0, []))
        if n_calls == 0:
            modes = [
                (part, getattr(part, "training", False)) for part in module.modules()
            ]
            _set_modes([(part, False) for part, _ in modes])
        _in_use[id(module)] = n_calls + 1, modes
    try:
        yield
    finally:
        with _in_use_lock:
            n_calls, modes = _in_use.pop(id(module))
            if n_calls > 1:
                _in_use[id(module)] = n_calls - 1, modes
            else:
                _set_modes(modes)


def _set_modes(modes: list[tuple[Any, bool]]) -> None:
    """Parents first, by their own ``train``, which may do more than set a flag."""
    for part, mode in modes:
        if getattr(part, "training", False) != mode:
            with suppress(NotImplementedError):  # as an exported module has it
                part.train(mode)
            part.training = mode


def forward(module: Any, inputs: Any) -> Any:
    """The module's output tensor, with one entry of its first axis for each input."""
    import torch

    output = module(inputs)
    if not isinstance(output, torch.Tensor):
        raise TypeError(
            f"The module returns a {type(output).__name__}, not a tensor. Pass select= "
            "a key, an index or a function that gives the one tensor to explain."
        )
    return by_row(output, len(inputs))


def by_row(output: Any, n_rows: int) -> Any:
    """An output tensor, with one entry of its first axis for each row."""
    if output.ndim and len(output) == n_rows:
        return output
    if n_rows == 1:  # forward ends with squeeze(), which drops a lone row's axis
        return output[None]
    raise ValueError(
        f"The module returns shape {tuple(output.shape)} for {n_rows} rows. Its "
        "first axis must have one entry a row."
    )


def placement(module: Any) -> tuple[Any, Any]:
    """The device and dtype of the module's first floating-point tensor."""
    import torch

    for tensors in (module.parameters(), module.buffers()):
        for tensor in tensors:
            if tensor.is_floating_point():
                return tensor.device, tensor.dtype
    return torch.device("cpu"), torch.get_default_dtype()


def batch_size(module: Any, row_size: int) -> int:
    """Rows in one call, leaving room for activations far larger than the input."""
    scale = 1 if placement(module)[0].type == "cpu" else 8
    return max(1, min(scale * 2**17 // row_size, scale * 4096))


def on_device(array: Any, device: Any, dtype: Any) -> Any:
    """A copy of ``array`` that a module can take, and may overwrite."""
    import torch

    copy = np.array(dense(array), dtype=np.float64, order="C")
    return torch.from_numpy(copy).to(device=device, dtype=dtype)


def to_numpy(tensor: Any) -> NDArray[Any]:
    """The tensor's values, which may share its memory."""
    import torch

    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return tensor.numpy(force=True)
