"""Watching and replacing the embedding lookups of a model while it runs.

The hook is one of torch's function modes. It belongs to the calling thread and not to
the module, so other threads do not see it and an error cannot leave it behind.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

#: Given a lookup's codes, its table, and the function from codes to their vectors.
Hook: TypeAlias = Callable[[Tensor, Tensor, Callable[[Tensor], Tensor]], Tensor]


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
            vectors = self.hook(
                codes, table, partial(functional.embedding, weight=table)
            )
            return (
                vectors.sum(dim=1) if kwargs["mode"] == "sum" else vectors.mean(dim=1)
            )
        return func(*args, **kwargs)


def _is_plain_bag(codes: Tensor, options: dict[str, Any]) -> bool:
    """Whether a bag is just the sum, or the mean, of a row's vectors."""
    extras = "offsets", "max_norm", "per_sample_weights", "padding_idx"
    return (
        codes.ndim == 2
        and options.get("mode") in ("sum", "mean")
        and all(options.get(name) is None for name in extras)
    )
