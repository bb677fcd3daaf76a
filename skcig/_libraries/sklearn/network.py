"""The layers of scikit-learn's perceptrons."""

from functools import reduce
from typing import Any

import numpy as np

from ..._engines.base import UnsupportedModelError
from ..._engines.links import Affine
from ..._engines.network.engine import NetworkEngine
from ..._engines.network.layers import LOGISTIC, RELU, TANH, Activation, Head
from ..._engines.tolerance import slack

_ACTIVATIONS = {"relu": RELU, "tanh": TANH, "logistic": LOGISTIC}


def read(model: Any, X: Any) -> NetworkEngine:
    layers = list(map(own_layer, model.coefs_, model.intercepts_))
    eps = float(np.finfo(model.coefs_[0].dtype).eps)
    if model.activation == "identity":
        return network_engine([reduce(Affine.then, layers)], RELU, eps)
    if model.activation not in _ACTIVATIONS:
        raise UnsupportedModelError(f"the activation {model.activation!r} is unknown")
    return network_engine(layers, _ACTIVATIONS[model.activation], eps)


def own_layer(matrix: Any, offset: Any) -> Affine:
    """A layer that owns its numbers, so that further training cannot reach them."""
    return Affine(np.array(matrix, np.float64, order="C"), np.array(offset, np.float64))


def network_engine(
    layers: list[Affine], activation: Activation, eps: float
) -> NetworkEngine:
    # The engine works in float64, but is compared with a model that may not.
    tolerance = max(float(slack(100, eps)), NetworkEngine.tolerance)
    return NetworkEngine(
        layers[0], Head(tuple(layers[1:]), activation), tolerance, slack(16, eps)
    )
