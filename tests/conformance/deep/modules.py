"""What the examples that run on torch share."""

import joblib
import torch
from torch import nn

from tests.conformance.data import B, V, W


def network(activation, n_outputs, *head):
    first, last = nn.Linear(4, 6), nn.Linear(6, n_outputs, bias=False)
    first.weight.data, first.bias.data = torch.tensor(W.T), torch.tensor(B)
    last.weight.data = torch.tensor(V.T[:n_outputs])
    return nn.Sequential(first, activation, last, *head)


def calling(*steps):
    """A function that applies these to any rows, and returns an array."""

    @torch.no_grad()
    def call(X):
        X = X if isinstance(X, dict) else torch.as_tensor(X)
        for step in steps:
            X = step(**X) if isinstance(X, dict) else step(X)
        return X.squeeze(dim=-1).numpy()

    return call


def state(module):
    weights = [
        (p.detach().numpy(), p.grad, p.requires_grad) for p in module.parameters()
    ]
    parts = [
        (part.training, len(part._forward_hooks), len(part._forward_pre_hooks))
        for part in module.modules()
    ]
    return joblib.hash((weights, parts))
