"""A module's own methods and functions have the last word."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skcig import IGExplainer

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))


class Tempered(torch.nn.Module):
    temperature = 5.0

    def train(self, mode=True):
        self.temperature = 5.0 if mode else 1.0
        return super().train(mode)

    def forward(self, X):
        return X.sum(dim=1) / self.temperature


def test_a_module_is_explained_as_after_its_own_eval():
    module = Tempered()
    explanation = IGExplainer(module, baseline="zeros").fit(X).explain(X[:3])
    assert_allclose(explanation.values, X[:3], atol=1e-5)
    assert module.training and module.temperature == 5


def test_a_module_with_no_backward_pass_goes_to_the_black_box():
    class Opaque(torch.autograd.Function):
        @staticmethod
        def forward(context, X):
            return X * X

    class Squares(torch.nn.Module):
        def forward(self, X):
            return Opaque.apply(X).sum(dim=1)

    with pytest.warns(UserWarning, match="The black box is used"):
        explainer = IGExplainer(Squares(), baseline="zeros").fit(X)
    assert explainer.engine_ == "blackbox"
    assert_allclose(explainer.transform(X[:3]), X[:3] ** 2, atol=1e-4)
