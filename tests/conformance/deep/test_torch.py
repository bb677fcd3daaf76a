import copy

import numpy as np
import torch
from torch import nn

from tests.conformance.data import ARRAY, N
from tests.conformance.deep.modules import calling, network, state
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor
from tests.conformance.walk import straight_after
from tests.networks import fixed

X = torch.tensor(ARRAY)
CODES = torch.arange(N) * 7 % 5


def example(module, X=X, head=(), **others):
    return Example(module, X, calling(module, *head), state=state, **others)


@classifier("network")
def stack():
    module = network(nn.ReLU(), 3)
    head, settings = [nn.Softmax(dim=1)], {"returns": "logit"}
    return example(module, head=head, margin=calling(module), settings=settings)


@classifier("torch")
def log_softmax_head():
    module = network(nn.Tanh(), 3, nn.LogSoftmax(dim=1))
    return example(module, head=[torch.exp], margin=calling(module))


@regressor("torch")
def made_in_inference_mode():
    with torch.inference_mode():
        return example(copy.deepcopy(network(nn.Tanh(), 1)))


@regressor("torch")
def smooth():
    return example(network(nn.GELU(), 1, nn.Softplus()))


@regressor("torch")
def kinks():
    return example(network(nn.Hardtanh(), 1), negligible=1e-6)


@classifier("torch")
def softmax_head():
    module = network(nn.Tanh(), 2, nn.Softmax(dim=1))
    return example(module, margin=calling(module[:-1]))


@regressor("torch")
def embeddings():
    tail = network(nn.Tanh(), 1)
    module = nn.Sequential(fixed(nn.Embedding(5, 2)), nn.Flatten(), tail)
    path = straight_after(calling(module[:2]), calling(tail), owners=[0, 0, 1, 1])
    codes = torch.column_stack([CODES, torch.arange(N) % 4])
    return example(module, codes, path=path, unused=None)


@regressor("torch")
def bag_with_padding():
    bag = fixed(nn.EmbeddingBag(5, 4, mode="sum", padding_idx=0))
    tail, table = network(nn.Tanh(), 1), bag.weight * (torch.arange(5) > 0)[:, None]

    def vectors(codes):
        return table[torch.as_tensor(codes).long()].flatten(1).detach().numpy()

    summed = calling(lambda x: x.unflatten(1, (2, 4)).sum(dim=1), tail)
    path = straight_after(vectors, summed, owners=[0] * 4 + [1] * 4)
    codes = torch.column_stack([CODES, torch.arange(N) % 4])
    return example(nn.Sequential(bag, tail), codes, path=path, unused=None)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = network(nn.Tanh(), 1)

    def forward(self, first, second):
        return self.network(torch.column_stack([first, second]))


@regressor("torch")
def several_inputs():
    module, inputs = TwoInputs(), {"first": X[:, :3], "second": X[:, 3]}
    path = straight_after(np.float32, calling(module.network))
    return example(module, inputs, path=path)
