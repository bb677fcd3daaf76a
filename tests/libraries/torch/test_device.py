"""Paths stay on the module's device, as far as that can be seen without a GPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from skcig import IGExplainer
from skcig._engines.objective import Objective
from skcig._libraries.torch import modules
from skcig._libraries.torch.engine import TorchEngine
from skcig._libraries.torch.network import Network
from skcig._libraries.torch.reading import _embedder
from tests.libraries.torch.test_inputs import MATRIX, Calls


class Copies(TorchFunctionMode):
    """Counts the numbers that are sent to a device, or from torch to NumPy."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_upload = func is torch.Tensor.to and "device" in (kwargs or {})
        if is_upload or func is torch.Tensor.numpy:
            self.count += args[0].numel()
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("output", "per_step"), [("margin", 0), ("probability", 3)])
def test_more_steps_copy_no_more_than_their_scores(output, per_step):
    module = nn.Sequential(nn.Linear(500, 3), nn.Tanh())
    X, counts = np.random.default_rng(0).normal(size=(2, 500)), []
    for n_steps in 100, 400:
        explainer = IGExplainer(module, output=output, n_steps=n_steps, returns="logit")
        explainer.fit(X)
        with Copies() as copies:
            explainer.explain(X[0])
        counts.append(copies.count)
    # The error's check doubles the steps. A node has a time and a weight; under a link
    # its scores come down, and their slopes go up.
    assert counts[1] - counts[0] == 3 * 300 * (2 + 2 * per_step)


def test_a_rule_runs_on_a_device_that_cannot_be_read():
    """A tensor on the meta device has no values, so a copy to the host would raise."""
    module = Calls(
        lambda x, table: x[:, :2].prod(dim=1) * table(x[:, 2:].long()).sum(dim=(1, 2)),
        nn.Embedding(6, 4),
    )
    embedder = _embedder(Network.find(module, MATRIX), MATRIX)
    points = embedder.transform(MATRIX[:4])
    module.to("meta")
    objective = Objective(np.ones((2, 1)))
    integrand = TorchEngine(embedder)._integrand(points[:2], points[2:], objective)
    times = np.tile(np.linspace(0, 1, 5000), (2, 1))
    sums = integrand.apply_on_device(np.arange(2), times, times[:1], objective)
    assert (sums.device.type, sums.shape) == ("meta", (2, 1, 14))


@pytest.mark.parametrize("wrap", [lambda w: w, lambda w: {"w": w}])
def test_a_function_gets_its_input_where_its_tensors_are(wrap):
    weights = wrap(torch.ones(5, device="meta", dtype=torch.float16))

    def function(x):
        own = weights["w"] if isinstance(weights, dict) else weights
        if (x.device, x.dtype) != (own.device, own.dtype):
            raise RuntimeError("Expected all tensors to be alike")
        return torch.zeros(len(x))  # one on the meta device could not be read

    (x,) = Network.find(function, MATRIX).tensors(MATRIX)
    assert (x.device.type, x.dtype) == ("meta", torch.float16)


def test_a_recurrent_layer_on_cuda_avoids_cudnn_whatever_its_precision(monkeypatch):
    """With no GPU, the module can only be said to be on one."""
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(modules, "placement", lambda _: (torch.device("cuda"), None))
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        with modules.recording(nn.GRU(1, 1)):
            assert not cudnn.enabled
        assert (cudnn.enabled, cudnn.conv.fp32_precision) == (True, "ieee")
    finally:
        cudnn.conv.fp32_precision = before
