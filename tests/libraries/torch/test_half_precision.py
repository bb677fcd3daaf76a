"""Rounding in half precision must not excuse a missing part of the model."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from skcig import IGExplainer

X = torch.randn(300, 3, generator=torch.Generator().manual_seed(0)) + 0.5


class Ratings(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding.from_pretrained(torch.linspace(0, 1, 8)[:, None])
        self.items = nn.Embedding.from_pretrained(torch.ones(8, 1))
        self.bias = nn.Parameter(torch.linspace(-0.125, 0.125, 8))

    def forward(self, user, item):
        return 3.5 + (self.users(user) * self.items(item)).sum(1) + self.bias[item]


def test_a_small_bias_that_is_read_by_index():
    rows = {"user": torch.arange(64) % 8, "item": torch.arange(64) // 8}
    start, end = ({k: v[[i]] for k, v in rows.items()} for i in (0, 63))
    with pytest.warns(UserWarning, match="black box"):
        explainer = IGExplainer(Ratings().bfloat16(), baseline=start).fit(rows)
    assert_allclose(explainer.transform(end)[0], [1, 0.25], atol=0.03)


@pytest.mark.parametrize(("dtype", "level"), [(torch.bfloat16, 10), (torch.half, 100)])
def test_a_rule_after_a_trunk_in_half_precision(dtype, level):
    def model(x):
        trunk = x[:, 1:].to(dtype).tanh().sum(1).float()
        return level + trunk + 0.2 * x[:, 0] + 2 * (x[:, 0] > 1)

    with pytest.warns(UserWarning, match="black box"):
        explainer = IGExplainer(model, baseline="zeros").fit(X)
    assert_allclose(explainer.transform(np.array([[1.5, 0, 0]]))[0], [2.3, 0, 0], 1e-4)


def test_a_cast_after_the_sigmoid_keeps_the_logit():
    def model(x):
        return x.sum(1).bfloat16().sigmoid().float()

    explainer = IGExplainer(model, returns="probability", baseline="zeros").fit(X / 4)
    assert_allclose(explainer.transform(torch.tensor([[3.0, 4, 0]]))[0], [3, 4, 0])


def test_a_last_digit_that_depends_on_the_batch_is_no_reason_to_refuse():
    def model(x):
        return (4 + x.sum(1) + 0.01 * (len(x) < 100)).bfloat16()

    values = IGExplainer(model, baseline="zeros").fit(X).transform(X)
    assert_allclose(values, X, rtol=0.01)


def test_small_slopes_do_not_underflow():
    class Tiny(nn.Linear):
        def forward(self, x):
            return super().forward(x / 2**13) / 2**13

    model = Tiny(3, 1, bias=False).half()
    model.weight.data[:] = torch.tensor([1.0, 2, 3])
    rows = (2**13 * X).half()
    values = IGExplainer(model, baseline="zeros").fit(rows).transform(rows[:5])
    assert_allclose(values * 2**13, X[:5].numpy() * [1, 2, 3], rtol=0.01)
