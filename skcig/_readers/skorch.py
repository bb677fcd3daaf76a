"""A skorch net, through its module, which gets the engine that it would get alone."""

from typing import Any

from .pieces import Model


def read(net: Any, X: Any) -> Model:
    """The net's scores are the module's output, be that values, logits or shares."""
    return Model(net.module_, "decision_function")
