"""Any PyTorch module or function of tensors, differentiated by autograd."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..._engines.base import UnsupportedModelError
from ..._engines.objective import Objective
from ..._engines.paths import Layout
from ..._engines.quadrature import Pullback
from ..._engines.remeshing import integrate_by_segments
from ..._engines.smooth import KINKED_TOLERANCE, SmoothEngine
from ..._engines.tolerance import Goal, slack
from ..._inputs import dense
from ..._reading.gradients import has_kinks, steps_for_picks, tolerance_for, trial_paths
from ..._types import Array, Matrix
from ..batches import INPUT_ERRORS
from .device import DeviceIntegrand
from .embeddings import Embedder
from .kinks import Kinks
from .modules import batch_size, linearise, on_device, placement, predicting, recording
from .slopes import cut

# A network of this size takes some tens of microseconds for each gradient.
_LARGE = 10**5
# A smaller one pools few windows, and two coarser cuts often miss the same winner.
_POOLED_STEPS = 8


@dataclass(frozen=True, eq=False)
class TorchEngine(SmoothEngine):
    """Runs the module itself, on its own device and in its own dtype."""

    name = "torch"
    takes_steps = True

    embedder: Embedder
    precision: float = SmoothEngine.tolerance
    rounding: float = SmoothEngine.rounding
    has_kinks: bool = False
    is_expensive: bool = False
    takes_mean_slopes: bool = False
    pick_steps: int = 0

    @classmethod
    def of(cls, embedder: Embedder, points: Array, eps: float) -> "TorchEngine":
        """The engine for a module that rounds to ``eps``, tried on some points."""
        precision = tolerance_for(eps)
        if _may_use_tf32(embedder.network.holder):
            precision = max(precision, KINKED_TOLERANCE)
        engine = cls(embedder, precision, slack(16, eps))
        size, n_scores = engine._trial(points[:1])
        if size > _LARGE:
            engine = replace(engine, is_expensive=True)
        else:
            engine = replace(engine, has_kinks=has_kinks(engine.linearise, points, eps))
        if engine.stops_at_tol and not is_compiled(engine.module):
            starts, ends = trial_paths(points)
            # A column that is constant here may move later, through a sine for one.
            is_constant = (points == points[0]).all(axis=0) & embedder.moves
            ends = np.where(is_constant, ends / 2, ends)
            with suppress(*INPUT_ERRORS):  # as under vmap or checkpointing
                engine = engine._with_its_kinks(starts, ends, n_scores)
        if engine.stops_at_tol and not engine.takes_mean_slopes:
            steps = steps_for_picks(engine.linearise, points, eps)
            engine = replace(engine, pick_steps=steps)
        elif engine.takes_mean_slopes and not engine.is_expensive:
            with predicting(engine.module), Kinks() as kinks:
                engine.forward(engine._tensor(points[:1]))
            engine = replace(engine, pick_steps=_POOLED_STEPS * kinks.has_maxima)
        return engine

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return max(self.precision, KINKED_TOLERANCE * self.stops_at_tol)

    @property
    def mismatch(self) -> float:
        """A loose integral must not hide a column that the engine leaves out."""
        return self.precision

    @property
    def module(self) -> nn.Module:
        return self.embedder.network.holder

    def forward(self, points: Tensor) -> Tensor:
        return self.embedder.forward(points)

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        return linearise(self.module, self.forward, partial(self._tensor, points))

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return super().scores(self.embedder.resting(dense(points)), layout)

    def batch_size(self, p: int) -> int:
        return batch_size(self.module, p)

    def n_pairs(self, p: int) -> int:
        """By mean slopes a path holds little, so an image's can be judged together."""
        return super().n_pairs(max(p // 32, 1) if self.takes_mean_slopes else p)

    def within_goal(
        self, starts: Array, ends: Array, objective: Objective, goal: Goal
    ) -> tuple[Array, Array]:
        if not self.takes_mean_slopes:
            return super().within_goal(starts, ends, objective, goal)
        integrand = self._integrand(starts, ends, objective)
        n_first = goal.first_steps(2 if self.is_expensive else 3)
        return integrate_by_segments(partial(cut, integrand), integrand, goal, n_first)

    def _integrand(
        self, starts: Array, ends: Array, objective: Objective
    ) -> DeviceIntegrand:
        return DeviceIntegrand(
            **vars(super()._integrand(starts, ends, objective)),
            module=self.module,
            forward=self.forward,
            tensor=self._tensor,
        )

    def _tensor(self, array: Array) -> Tensor:
        """Wide enough for long sums and fixed ids. The embedder casts each input."""
        network, device = self.embedder.network, placement(self.module)[0]
        is_double = network.bundle.fixed and device.type != "mps"
        least = torch.float64 if is_double else torch.float32
        return on_device(array, device, torch.promote_types(network.dtype, least))

    def _trial(self, point: Array) -> tuple[int, int]:
        """How many weights and activations one gradient goes through; and K.

        An output that autograd cannot trace back to the input at all is refused.
        """
        sizes = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(tensor.numel())
            return tensor.detach()

        with recording(self.module):
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                outputs = self.forward(inputs := self._tensor(point).requires_grad_())
            # A quantised layer fails only on the way back.
            if outputs.requires_grad:
                (slopes,) = torch.autograd.grad(
                    outputs.sum(), inputs, allow_unused=True
                )
                if slopes is not None:
                    return sum(sizes), outputs.numel()
        raise UnsupportedModelError("the module's output has no gradient in its input")

    def _with_its_kinks(
        self, starts: Array, ends: Array, n_scores: int
    ) -> "TorchEngine":
        """Take mean slopes if they add up even with a whole path as one segment.

        They show nothing of a smooth operation's turns, so one as steep as a
        normalisation near zeros would make a large error that no cut reveals. Nor do
        they add up if the kinks are hidden, or if rows are routed by their values.
        """
        by_slopes, by_gradients, noise = self._missed(starts, ends, n_scores)
        if by_slopes < min(noise, by_gradients / 5):
            return replace(self, has_kinks=True, takes_mean_slopes=True)
        if self.has_kinks or np.isclose(by_slopes, by_gradients, rtol=1e-2, atol=0):
            return self
        # Whether kinks make most of the error of short steps.
        steps = np.tile((ends - starts) / 10, (2, 1))
        firsts = np.vstack([starts + t * (ends - starts) for t in (0.3, 0.6)])
        by_slopes, by_gradients, _ = self._missed(firsts, firsts + steps, n_scores)
        return replace(self, has_kinks=bool(by_slopes < by_gradients / 5))

    def _missed(self, starts: Array, ends: Array, n_scores: int) -> Array:
        """What mean slopes and midpoint gradients miss of the change; and its noise."""
        path = np.arange(n := len(starts))
        mix = np.random.default_rng(0).normal(size=(n, n_scores))
        if n_scores > 1:  # as a centred logit does, leave out a log-softmax's turns
            mix -= mix.mean(axis=1, keepdims=True)
        integrand = self._integrand(starts, ends, Objective(mix))
        scores, plain = integrand.gradients(path, np.full(n, 0.5))
        mesh = cut(integrand, path, np.tile([0.0, 1.0], (n, 1)))
        totals = np.vecdot([mesh.means, plain], ends - starts)
        gap = totals[0] - mesh.defects[:, 0]
        # Not by the gap alone, which on one path may happen to be about 0.
        size = np.abs(gap) + np.linalg.norm(mesh.means * (ends - starts), axis=1)
        noise = self.precision * size + self.rounding * integrand.magnitude(scores)
        return np.linalg.norm([*(totals - gap), noise], axis=1)


def is_compiled(module: nn.Module) -> bool:
    """If so, watching its operations would make torch compile it again and again."""
    marks = "_orig_mod", "_compiled_call_impl"  # torch has no public ones
    return any(
        getattr(part, m, None) is not None for part in module.modules() for m in marks
    )


def _may_use_tf32(module: nn.Module) -> bool:
    """Whether float32 convolutions may be rounded to 10 bits, as is CUDA's default."""
    device, dtype = placement(module)
    convolves = any(weight.ndim > 2 for weight in module.parameters())
    return convolves and device.type == "cuda" and dtype == torch.float32
