"""Watching a torch model while it runs: its lookups, its last link, its precision.

The hooks are torch's function modes. They belong to the calling thread and not to the
module, so other threads do not see them and an error cannot leave them behind.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..embeddings import Hook

_DETACHING = torch.detach, Tensor.detach, inspect.getattr_static(Tensor, "data").__get__
_COPYING = ("tensor", "new_tensor", "item", "tolist", "__float__")
_STEPPING = (
    *("gt", "ge", "lt", "le", "__gt__", "__ge__", "__lt__", "__le__"),
    *("round", "floor", "ceil", "trunc", "sign", "heaviside", "bucketize"),
    *("searchsorted", "argmax", "argmin", "argsort", "topk"),
)


class Lookups(TorchFunctionMode):
    """Within this context, ``hook`` gives the vectors of each lookup."""

    def __init__(self, hook: Hook) -> None:
        super().__init__()
        self.hook = hook

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding:
            codes, table, *rest = args
            return self.hook(codes, table, lambda c: func(c, table, *rest, **kwargs))
        if func is functional.embedding_bag and _is_plain_bag(args[0], kwargs):
            codes, table = args
            return self._bag(codes, table, kwargs["mode"], kwargs.get("padding_idx"))
        return func(*args, **kwargs)

    def _bag(self, codes: Tensor, table: Tensor, mode: str, padding: Any) -> Tensor:
        """Each vector ends with its weight in the bag, which for padding is 0."""
        padding = -1 if padding is None else padding % len(table)

        def look_up(codes: Tensor) -> Tensor:
            vectors = functional.pad(
                functional.embedding(codes, table), (0, 1), value=1
            )
            return vectors * (codes != padding)[..., None]

        totals = self.hook(codes, table, look_up).sum(dim=1)
        return totals[:, :-1] / (totals[:, -1:].clamp(min=1) if mode == "mean" else 1)


class LastLink(TorchFunctionMode):
    """Within this context, what went into the latest sigmoid or softmax is kept."""

    _SIGMOIDS = torch.sigmoid, Tensor.sigmoid, torch.special.expit
    _LINKS = *_SIGMOIDS, torch.softmax, Tensor.softmax, functional.softmax
    _CASTS = Tensor.float, Tensor.double, Tensor.to, Tensor.type_as, Tensor.cpu

    def __init__(self) -> None:
        super().__init__()
        self.latest: tuple[Tensor, Tensor] | None = None
        self.is_sigmoid = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if args and func in self._LINKS:
            self.latest, self.is_sigmoid = (args[0], output), func in self._SIGMOIDS
        elif func in self._CASTS and self.latest and args[0] is self.latest[1]:
            self.latest = self.latest[0], output
        return output

    def logits_of(self, output: Tensor) -> Tensor:
        """The link's input, if ``output`` is its output, perhaps reshaped or cast."""
        if self.latest is not None:
            logits, linked = self.latest
            if (linked.data_ptr(), linked.numel()) == (
                output.data_ptr(),
                output.numel(),
            ):
                return logits.reshape(output.shape)
        raise ValueError("The model does not always end in a sigmoid or a softmax.")


class Precision(TorchFunctionMode):
    """Within this context, the machine epsilon of any half precision is kept."""

    eps = 0.0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if torch.is_tensor(output) and output.dtype in (torch.half, torch.bfloat16):
            self.eps = max(self.eps, torch.finfo(output.dtype).eps)
        return output


class Stops(TorchFunctionMode):
    """Within this context, what stops a gradient is counted, and what may jump."""

    count = n_steps = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        given = args[name == "new_tensor" :]
        if any(torch.is_tensor(x) and not x.is_leaf for x in given):
            is_copy = func in _DETACHING or name in _COPYING
            self.count += is_copy or not torch.is_grad_enabled()
            self.n_steps += name in _STEPPING
        return output


class Attached(TorchFunctionMode):
    """Within this context, the gradient passes through ``detach`` and ``data``."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _DETACHING and args and args[0].requires_grad:
            return args[0].clone()
        return func(*args, **(kwargs or {}))


class AsInTraining(TorchFunctionMode):
    """Within this context, torch takes none of its shortcuts for inference.

    A tensor that was made in inference mode is copied, since autograd refuses it. And
    under any function mode, ``TransformerEncoder`` leaves its fast path, which has no
    gradient and puts zeros in place of the padded positions.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = {name: _ordinary(value) for name, value in (kwargs or {}).items()}
        return func(*map(_ordinary, args), **kwargs)


def _ordinary(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_ordinary, value))
    return value.clone() if torch.is_tensor(value) and value.is_inference() else value


def _is_plain_bag(codes: Tensor, options: dict[str, Any]) -> bool:
    """Whether a bag is just the sum, or the mean, of a row's vectors."""
    extras = "offsets", "max_norm", "per_sample_weights"
    return (
        codes.ndim == 2
        and options.get("mode") in ("sum", "mean")
        and all(options.get(name) is None for name in extras)
    )
