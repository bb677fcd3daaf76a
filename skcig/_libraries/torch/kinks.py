"""ReLU, its relatives, clamps and maxima, with mean slopes in place of gradients.

The model runs once for each end of some segments of paths. Its k-th kink then sees the
same units both times, whichever axis holds the rows, and passes on its mean slope
between their two values. That slope times the move is the kink's whole change, even if
a unit switches on the way, so a piecewise linear model's sums are complete.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Bound: TypeAlias = Tensor | float | None

# In a window of more cells than this, a segment is searched in so many stretches.
_SMALL_WINDOW, _N_STRETCHES = 4, 8


class _Ramp(NamedTuple):
    """How far each unit is above a floor."""

    levels: Tensor

    def pull_back(self, other: Any, gradient: Tensor) -> Tensor:
        # The share of the segment above the floor. Unlike a secant, this does not turn
        # into rounding error where a unit hardly moves.
        share = torch.maximum(self.levels, other.levels)
        share /= (self.levels - other.levels).abs_()
        return share.clamp_(0, 1).nan_to_num_(0).mul_(gradient)


class _Winners(NamedTuple):
    """Some values, and where along an axis the largest of each window is."""

    levels: Tensor
    places: Tensor
    axis: int

    def pick(self, levels: Tensor) -> Tensor:
        return levels.gather(self.axis, self.places)

    def pull_back(self, other: Any, gradient: Tensor) -> Tensor:
        gradient = gradient.reshape(self.places.shape)
        total = torch.zeros_like(self.levels)
        own = gradient * _share_in_lead(self, other)
        total.scatter_add_(self.axis, self.places, own)
        return total.scatter_add_(self.axis, other.places, gradient - own)


class _Ties(NamedTuple):
    """Some values, and the equal shares of those that are largest along some axes."""

    levels: Tensor
    shares: Tensor
    axes: Any

    @classmethod
    def of(cls, levels: Tensor, axes: Any) -> "_Ties":
        shares = (levels == levels.amax(axes, keepdim=True)).to(levels.dtype)
        return cls(levels, shares / shares.sum(axes, keepdim=True), axes)

    def pick(self, levels: Tensor) -> Tensor:
        # A masked value may be infinite.
        picked = torch.where(self.shares > 0, levels * self.shares, 0)
        return picked.sum(self.axes, keepdim=True)

    def pull_back(self, other: Any, gradient: Tensor) -> Tensor:
        own = _share_in_lead(self, other)
        return gradient.reshape(own.shape) * torch.lerp(other.shares, self.shares, own)


class _Maxima(NamedTuple):
    """Some values, their winners, and how to find those of other values."""

    levels: Tensor
    winners: _Winners | _Ties
    find: Callable[[Tensor], _Winners | _Ties]

    def pull_back(self, other: Any, gradient: Tensor) -> Tensor:
        # Among many cells, some take the lead for a while and win at neither end.
        is_large = self.levels.numel() > _SMALL_WINDOW * gradient.numel()
        n = _N_STRETCHES if is_large else 1
        between = (
            self.find((1 - k / n) * self.levels + k / n * other.levels)
            for k in range(1, n)
        )
        stretches = pairwise(chain([self.winners], between, [other.winners]))
        return reduce(torch.add, (a.pull_back(b, gradient / n) for a, b in stretches))


def _share_in_lead(one: _Winners | _Ties, other: _Winners | _Ties) -> Tensor:
    """How much of a segment passes before one end's winner is overtaken."""
    lead = one.pick(one.levels) - other.pick(one.levels)
    lag = other.pick(other.levels) - one.pick(other.levels)
    return (lead / (lead + lag)).nan_to_num_(0.5).clamp_(0, 1)


class _WithPullback(torch.autograd.Function):
    """The value that ``compute`` gives, with a gradient of the caller's choice."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, compute: Any, pull_back: Any) -> Tensor:
        ctx.pull_back, ctx.shape, value = pull_back, x.shape, compute(x)
        if value is x:
            ctx.mark_dirty(x)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.pull_back(gradient).reshape(ctx.shape), None, None


class Kinks(TorchFunctionMode):
    """Within this context, what goes into each kink is kept.

    A gradient of what it computed has the mean slopes as far as :meth:`toward` says.
    The other public methods are torch's functions, with its names for the arguments.
    """

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[_Ramp | _Maxima] = []
        self.others = self.seen

    @property
    def has_maxima(self) -> bool:
        return any(isinstance(kink, _Maxima) for kink in self.seen)

    def toward(self, other: "Kinks") -> None:
        """Take the far ends from another run, if it met the same kinks.

        If not, as when rows are routed by their values, gradients stay as they are.
        """
        own, theirs = (
            [(type(kink), kink.levels.shape) for kink in run.seen]
            for run in (self, other)
        )
        self.others = other.seen if own == theirs else self.seen

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if torch.compiler.is_compiling() or func not in _KNOWN or "out" in kwargs:
            return func(*args, **kwargs)
        if not (args and args[0].is_floating_point() and args[0].numel() > 0):
            return func(*args, **kwargs)
        is_in_place = kwargs.pop("inplace", False) or func.__name__.endswith("_")
        if _KNOWN[func] is Kinks.relu:  # by far the commonest, so spare it a copy
            return self._above(args[0], 0, in_place=is_in_place)
        value = _KNOWN[func](self, *args, **kwargs)
        return args[0].copy_(value) if is_in_place else value

    def relu(self, x: Tensor) -> Tensor:
        return self._above(x, 0)

    def leaky_relu(self, x: Tensor, negative_slope: Any = 0.01) -> Tensor:
        above = self.relu(x)
        return above + negative_slope * (x - above)

    def prelu(self, x: Tensor, weight: Tensor) -> Tensor:
        slopes = weight.reshape(-1, *[1] * (x.ndim - 2))  # one for each channel
        return self.leaky_relu(x, slopes.to(x.dtype)).reshape(x.shape)

    def abs(self, x: Tensor) -> Tensor:
        # As in torch, a difference that stays 0 gives no credit to either side.
        return self.relu(x) + self.relu(-x)

    def threshold(self, x: Tensor, threshold: float, value: float) -> Tensor:
        return self._above(x, threshold) + (x <= threshold).to(x) * (value - threshold)

    def clamp(self, x: Tensor, min: Bound = None, max: Bound = None) -> Tensor:
        x = x if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def clamp_max(self, x: Tensor, max: Bound) -> Tensor:
        return self.clamp(x, max=max)

    def hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.clamp(x, min_val, max_val)

    def relu6(self, x: Tensor) -> Tensor:
        return self.clamp(x, 0, 6)

    def hardsigmoid(self, x: Tensor) -> Tensor:
        return self.relu6(x + 3) / 6

    def hardswish(self, x: Tensor) -> Tensor:
        return x.clone() * self.hardsigmoid(x)  # x itself may be overwritten

    def maximum(self, x: Tensor, other: Tensor | float) -> Tensor:
        if not isinstance(other, Tensor):
            return self._above(x, other)
        dtype = torch.result_type(x, other)
        pair = torch.broadcast_tensors(x.to(dtype), other.to(x.device, dtype))
        return self.amax(torch.stack(pair), 0)

    def minimum(self, x: Tensor, other: Tensor | float) -> Tensor:
        return -self.maximum(-x, -other)

    def amax(self, x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
        levels, find = x.detach().clone(), partial(_Ties.of, axes=dim)
        compute = partial(torch.amax, dim=dim, keepdim=keepdim)
        return self._through(x, _Maxima(levels, find(levels), find), compute)

    def amin(self, x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
        return -self.amax(-x, dim, keepdim)

    def max(self, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
        if isinstance(dim, Tensor):
            return self.maximum(x, dim)
        if dim == ():
            return self.amax(x)

        def find(levels: Tensor) -> _Winners:
            return _Winners(levels, levels.argmax(dim, keepdim=True), dim)

        levels = x.detach().clone()
        values, places = levels.max(dim, keepdim)
        largest = self._through(
            x, _Maxima(levels, find(levels), find), lambda _: values
        )
        return torch.return_types.max([largest, places])

    def min(self, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
        found = self.max(-x, -dim if isinstance(dim, Tensor) else dim, keepdim)
        if isinstance(found, Tensor):
            return -found
        return torch.return_types.min([-found.values, found.indices])

    def _pool(
        self, x: Tensor, *args: Any, pool: Any, n_axes: int, **kwargs: Any
    ) -> Any:
        def find(levels: Tensor, places: Any = None) -> _Winners:
            places = pool(levels, *args, **kwargs)[1] if places is None else places
            return _Winners(levels.flatten(-n_axes), places.flatten(-n_axes), -1)

        levels = x.detach().clone()
        values, places = pool(levels, *args, **kwargs)
        seen = _Maxima(levels, find(levels, places), find)
        return self._through(x, seen, lambda _: values.clone())

    def _above(self, x: Tensor, floor: float, *, in_place: bool = False) -> Tensor:
        clamp = Tensor.clamp_ if in_place else Tensor.clamp
        return self._through(x, _Ramp(x.detach() - floor), partial(clamp, min=floor))

    def _through(
        self, x: Tensor, seen: _Ramp | _Maxima, compute: Callable[..., Tensor]
    ) -> Tensor:
        place = len(self.seen)
        self.seen.append(seen)
        return _WithPullback.apply(
            x, compute, lambda gradient: seen.pull_back(self.others[place], gradient)
        )


def _known() -> dict[Any, Callable[..., Any]]:
    """Our version of each of torch's functions and methods, in place or not."""
    rules = {name: rule for name, rule in vars(Kinks).items() if name[0] != "_"}
    rules |= {"clip": Kinks.clamp, "clamp_min": Kinks.clamp, "absolute": Kinks.abs}
    for n in 1, 2, 3:
        for name in f"max_pool{n}d", f"adaptive_max_pool{n}d":
            pool = getattr(functional, f"{name}_with_indices")
            rules[name] = partial(Kinks._pool, pool=pool, n_axes=n)
    return {
        getattr(home, spelling): rule
        for name, rule in rules.items()
        for spelling in (name, f"{name}_")
        for home in (torch, Tensor, functional)
        if hasattr(home, spelling)
    }


_KNOWN = _known()
