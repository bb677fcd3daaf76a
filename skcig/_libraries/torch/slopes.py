"""Walking along paths segment by segment, with mean slopes through the kinks.

The model runs at a segment's ends and at its middle. Two gradients are taken at the
middle, one for each half. An operation that is no known kink gives its gradient there
to both, which is the midpoint rule. Nothing here shows that rule's error, so this is
for models that are linear between their kinks.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._chunks import count_work, slices
from ..._engines.remeshing import Mesh
from ..._types import Array, Indices
from .device import DeviceIntegrand
from .kinks import Kinks
from .modules import on_host, recording


class _Pass(NamedTuple):
    """One call of the model."""

    points: Tensor
    kinks: Kinks
    outputs: Tensor
    scores: Array


def cut(integrand: DeviceIntegrand, path: Indices, edges: Array) -> Mesh:
    """The result for some paths, whose segments end at these times."""
    n_lanes, parts = integrand.batch_size, []
    with recording(integrand.module):
        for i in slices(len(path), n_lanes):
            n_each = n_lanes // len(path[i])
            parts.append(_in_lanes(integrand, path[i], edges[i], n_each))
    return Mesh(*map(np.concatenate, zip(*parts)))


def _in_lanes(
    integrand: DeviceIntegrand, path: Indices, edges: Array, most_lanes: int
) -> Mesh:
    """Fill a batch by walking several stretches of each path side by side."""
    n, n_segments = len(path), edges.shape[1] - 1
    length = -(-n_segments // most_lanes)
    firsts = np.arange(0, n_segments, length)
    # The last stretch may end with segments of no width.
    places = np.minimum(firsts[:, None] + np.arange(length + 1), n_segments)
    lanes = path.repeat(len(firsts)), edges[:, places].reshape(-1, length + 1)
    total, turns, defects = _walk(integrand, *lanes)
    return Mesh(
        edges,
        on_host(total.unflatten(0, (n, -1)).sum(dim=1)),
        turns.reshape(n, -1)[:, :n_segments],
        defects.reshape(n, -1)[:, :n_segments],
    )


def _walk(
    integrand: DeviceIntegrand, path: Indices, edges: Array
) -> tuple[Tensor, Array, Array]:
    """Each lane's integral of the gradient; and each segment's turn and defect."""

    def run(t: Tensor, *, is_middle: bool = False) -> _Pass:
        points = starts.addcmul(t, steps).requires_grad_(is_middle)
        with torch.set_grad_enabled(is_middle), Kinks() as kinks:
            outputs = integrand.forward(points)
        return _Pass(points, kinks, outputs, on_host(outputs))

    def mean_gradient(middle: _Pass, end: _Pass) -> Tensor:
        middle.kinks.toward(end.kinks)
        slopes = integrand.tensor(objective.mean_slope(middle.scores, end.scores))
        total = (middle.outputs.reshape(slopes.shape) * slopes).sum()
        return torch.autograd.grad(total, middle.points, retain_graph=True)[0]

    objective = integrand.objective.take(path)
    arrays = integrand.starts[path], integrand.steps[path], edges.T[:, :, None]
    starts, steps, times = map(integrand.tensor, arrays)
    total, before = torch.zeros_like(starts), run(times[0])
    turns, defects = np.empty((2, len(path), len(times) - 1))
    for k in slices(len(times) - 1, 1):
        count_work(2 * len(path))
        half = (times[k.stop] - times[k.start]) / 2
        after, middle = run(times[k.stop]), run(times[k.start] + half, is_middle=True)
        early, late = (half * mean_gradient(middle, end) for end in (before, after))
        total += early + late
        gap = objective(after.scores) - objective(before.scores)
        turns[:, k] = on_host(((late - early) * steps).norm(dim=1))
        defects[:, k] = on_host(((late + early) * steps).sum(dim=1)) - gap[:, None]
        before = after
        del middle  # and its graph, before the next is made
    return total, turns, defects
