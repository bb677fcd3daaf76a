"""Calling a skorch net in its module's precision, and leaving that in its mode."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from .._model.predictor import Predictor
from .batches import INPUT_ERRORS, as_numbers, refusal
from .torch.modules import call_module, evaluating, is_module, placement
from .torch.network import Network, as_network, logits_of


def skorch_net(model: Any) -> Any:
    """The skorch net that ``model`` is, or is the scoring method of; else None."""
    skorch, net = sys.modules.get("skorch"), getattr(model, "__self__", model)
    if skorch is None or not isinstance(net, skorch.NeuralNet):
        return None
    method = "predict_proba" if is_classifier(net) else "predict"
    return net if model is net or model.__name__ == method else None


def scoring_module(net: Any, X: Any) -> Any:
    """The net's module, as if explained alone; None if only skorch can call it.

    Of a tuple of outputs skorch predicts from the first.
    """
    for select in (None, 0):
        with suppress(*INPUT_ERRORS):
            module = as_network(net.module_, X, None, select, tensors=False)
            return (is_classifier(net) and logits_of(module, X)) or module
    return None


def skorch_predictor(net: Any, sample: Any) -> Predictor:
    """The net's own methods, and its module's output where that comes before a link."""
    module = scoring_module(net, sample)
    takes_codes = isinstance(module, Network) and bool(module.integers.all())
    predict = partial(_call, net, net.predict, takes_codes)
    if not is_classifier(net):
        return Predictor(value=predict)
    probability = partial(_call, net, net.predict_proba, takes_codes)
    probabilities = probability(sample)
    margin = partial(call_module, module) if is_module(module) else module
    if margin is not None:
        outputs = margin(sample)
        if outputs.shape == probabilities.shape and np.allclose(
            outputs, probabilities, atol=1e-5
        ):
            margin = None
    # Whatever its classes_ say, its predict gives the position of a class.
    classes = np.arange(probabilities.shape[1])
    return Predictor(classes, probability=probability, margin=margin, label=predict)


def _call(
    net: Any, method: Callable[[Any], Any], takes_codes: bool, X: Any
) -> NDArray[Any]:
    import torch

    is_double = placement(net.module_)[1] == torch.float64
    dtype = np.int64 if takes_codes else np.float64 if is_double else np.float32
    array = as_numbers(X).astype(dtype)
    # skorch leaves its modules in evaluation mode, and its loader draws a seed.
    with ExitStack() as stack, torch.random.fork_rng(devices=[]):
        for module in filter(is_module, list(vars(net).values())):
            stack.enter_context(evaluating(module))
        try:
            return np.asarray(method(array))
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for net.predict, as one array, with codes that its "
                "embeddings know. If the module has several inputs, pass net.module_ "
                "instead of the net, and X as a tuple or dict."
            )
            raise refusal(array, error, advice) from None
