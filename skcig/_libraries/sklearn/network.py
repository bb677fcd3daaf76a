"""Read the layers of scikit-learn's perceptrons and of plain PyTorch stacks."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from ..._engines.base import UnsupportedModelError
from ..._engines.links import Affine
from ..._engines.network.engine import NetworkEngine
from ..._engines.network.layers import LOGISTIC, RELU, TANH, Activation, Head
from ..torch.modules import is_module, placement, to_numpy

_ACTIVATIONS = {"relu": RELU, "tanh": TANH, "logistic": LOGISTIC}


def read(model: Any, X: Any) -> NetworkEngine | None:
    """The engine for a perceptron or a stack of Linear and ReLU; else None."""
    if isinstance(model, MLPRegressor | MLPClassifier):
        return _read_perceptron(model)
    if is_module(model):
        return _read_stack(model, X)
    return None


def _read_perceptron(model: Any) -> NetworkEngine:
    layers = list(map(_layer, model.coefs_, model.intercepts_))
    eps = float(np.finfo(model.coefs_[0].dtype).eps)
    if model.activation == "identity":
        return _engine([reduce(Affine.then, layers)], RELU, eps)
    if model.activation not in _ACTIVATIONS:
        raise UnsupportedModelError(f"the activation {model.activation!r} is unknown")
    return _engine(layers, _ACTIVATIONS[model.activation], eps)


def _read_stack(module: Any, X: Any) -> NetworkEngine | None:
    import torch
    from torch import nn

    layers: list[Affine] = []
    is_flat, is_rectified = len(np.shape(X)) == 2, False
    for part in _parts(module):
        kind = type(part) if _is_plain(part) else None
        if kind is nn.Flatten and (part.start_dim, part.end_dim) == (1, -1):
            is_flat = True
        elif kind is nn.ReLU and layers:
            is_rectified = True
        elif kind is nn.Linear and is_flat:
            bias = (
                np.zeros(len(part.weight)) if part.bias is None else to_numpy(part.bias)
            )
            layer = _layer(to_numpy(part.weight).T, bias)
            if layers and not is_rectified:
                layer = layers.pop().then(layer)
            layers.append(layer)
            is_rectified = False
        elif kind not in (nn.Identity, nn.Dropout):
            return None
    if not layers:
        return None
    if is_rectified:
        width = len(layers[-1].offset)
        layers.append(_layer(np.eye(width), np.zeros(width)))
    return _engine(layers, RELU, torch.finfo(placement(module)[1]).eps)


def _parts(module: Any) -> Iterator[Any]:
    """The modules that nested Sequentials run, in order."""
    from torch import nn

    is_stack = isinstance(module, nn.Sequential) and all(
        getattr(type(module), name) is getattr(nn.Sequential, name)
        for name in ("forward", "__call__")
    )
    if is_stack and _is_plain(module):
        for child in module:
            yield from _parts(child)
    else:
        yield module


def _is_plain(module: Any) -> bool:
    """Whether the module does what its class does, with no hook or patch."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    return not hooked and "forward" not in vars(module)


def _layer(matrix: Any, offset: Any) -> Affine:
    """A layer that owns its numbers, so that further training cannot reach them."""
    return Affine(np.array(matrix, np.float64, order="C"), np.array(offset, np.float64))


def _engine(layers: list[Affine], activation: Activation, eps: float) -> NetworkEngine:
    # The engine works in float64, but is compared with a model that may not.
    tolerance = float(np.clip(100 * eps, NetworkEngine.tolerance, 0.05))
    return NetworkEngine(
        layers[0], Head(tuple(layers[1:]), activation), tolerance, 16 * eps
    )
