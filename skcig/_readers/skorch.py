"""A skorch net, through its module, which gets the engine that it would get alone."""

from typing import Any

from .._model.skorch import skorch_net
from .pieces import Model


def read(model: Any, X: Any) -> Model | None:
    """The net's scores are the module's output, be that values, logits or shares."""
    net = skorch_net(model)
    return None if net is None else Model(net.module_, "decision_function")
