"""Integrating a function of torch tensors, along paths that are built on its device.

The ends of the paths go to the device once for each rule, and only the rule's sums come
back. Under a link, which is NumPy's, so do each point's scores; its columns never do.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from ..._chunks import count_work
from ..._engines.objective import Objective
from ..._engines.quadrature import Integrand, slope_of
from ..._types import Array, Indices
from .modules import gradient, on_host, recording


@dataclass(frozen=True, eq=False)
class DeviceIntegrand(Integrand):
    """Makes the points, and adds up their gradients, where the model is."""

    #: All the modules that ``forward`` runs.
    module: nn.Module
    #: Maps points to the model's output, with one entry of its first axis for each.
    forward: Callable[[Tensor], Tensor]
    #: Copies an array to the device, in the dtype of the points.
    tensor: Callable[[Array], Tensor]

    def apply(self, path: Indices, t: Array, rules: Array, own: Objective) -> Array:
        with recording(self.module):
            total = self.apply_on_device(path, t, rules, own)
        return on_host(total).reshape(total.shape)

    def apply_on_device(
        self, path: Indices, t: Array, rules: Array, own: Objective
    ) -> Tensor:
        arrays = self.starts[path], self.steps[path], t, rules, own.contrast
        starts, steps, times, weights, contrast = map(self.tensor, arrays)
        total = weights.new_zeros(len(path), len(rules), self.shape[1])
        for i, some, objective in self.batches(t, own):
            along = starts[i, None].addcmul(times[i, some, None], steps[i, None])
            points = along.flatten(0, 1).requires_grad_()
            count_work(len(points))
            outputs = self.forward(points)
            if own.is_linear:
                slopes = contrast[i, None].expand(-1, along.shape[1], -1)
            else:
                slopes = self.tensor(slope_of(objective, on_host(outputs)))
            gradients = gradient(outputs, points, slopes).reshape(along.shape)
            total[i] += weights[:, some] @ gradients.to(weights.dtype)
        return total
