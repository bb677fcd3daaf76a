"""A skorch net, through its module, which gets the engine that it would get alone."""

from typing import Any

from .._libraries.skorch import scoring_module, skorch_net
from .._reading.pieces import Model


def read(model: Any, X: Any) -> Model | None:
    """The net's scores are the module's output, be that values, logits or shares."""
    net = skorch_net(model)
    module = None if net is None else scoring_module(net, X)
    return None if module is None else Model(module, "decision_function")
