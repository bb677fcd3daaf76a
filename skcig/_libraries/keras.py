"""Calling a Keras model as it predicts, on any backend and without a progress bar."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._model.trust import library_of
from .batches import INPUT_ERRORS, as_numbers, in_batches, refusal
from .torch.modules import evaluating, is_module


def keras_model(model: Any) -> Any:
    """The Keras model that ``model`` is, wraps, or is the ``predict`` of; else None."""
    if (keras := sys.modules.get("keras")) is None:
        return None
    if library_of(type(model)) == "keras":  # such as keras.wrappers.SKLearnRegressor
        model = getattr(model, "model_", model)
    elif getattr(model, "__name__", None) == "predict":
        model = getattr(model, "__self__", None)
    return model if isinstance(model, keras.Model) else None


def head_of(model: Any) -> Callable[[Any], Any] | None:
    """The function for the logits, if the last layer is seen to be their link."""
    import keras

    if len(getattr(model, "outputs", None) or ()) != 1:
        return None
    last, layers = model.layers[-1], keras.layers
    links = keras.activations.softmax, keras.activations.sigmoid
    is_link = type(last) is layers.Softmax or (
        type(last) in (layers.Dense, layers.Activation) and last.activation in links
    )
    if not is_link:
        return None
    try:
        body = keras.Model(model.inputs[0], last.input)
    except ValueError:  # the layer was first used in another model
        return None

    def logits(inputs: Any) -> Any:
        hidden = body(inputs, training=False)
        if type(last) is not layers.Dense:
            return hidden
        return keras.ops.matmul(hidden, last.kernel) + (
            last.bias if last.use_bias else 0
        )

    return logits


def forward(model: Any, head: Callable[[Any], Any] | None, inputs: Any) -> Any:
    """The model's one output tensor; or with its ``head``, the logits."""
    import keras

    output = model(inputs, training=False) if head is None else head(inputs)
    (tensor,) = keras.tree.flatten(output)
    return tensor


def call_keras(model: Any, head: Callable[[Any], Any] | None, X: Any) -> NDArray[Any]:
    """:func:`forward`, for the rows of an array, a frame or a sparse matrix."""
    import keras

    array = as_numbers(X).astype(input_dtype(model))
    _check_structure(model, array.shape[1:])

    def call(batch: NDArray[Any]) -> Any:
        try:
            output = forward(model, head, keras.ops.convert_to_tensor(batch))
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for model.predict, with codes that its embeddings know, and "
                "a model with one input and one output."
            )
            raise refusal(batch, error, advice) from None
        return keras.ops.convert_to_numpy(output)

    with predicting(model, gradients=False):
        return in_batches(call, array)


def input_dtype(model: Any) -> type[np.floating[Any]]:
    return np.float64 if model.compute_dtype == "float64" else np.float32


def predicting(model: Any, *, gradients: bool) -> AbstractContextManager[Any]:
    """On torch, set autograd's mode and keep that of any wrapped module."""
    stack = ExitStack()
    if is_module(model):
        import torch

        stack.enter_context(evaluating(model))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(gradients))
    return stack


def has_embeddings(model: Any) -> bool:
    """Whether it has an Embedding layer at any depth, which names its weight so."""
    return any(weight.name == "embeddings" for weight in model.weights)


def check_built(model: Any) -> None:
    if not model.built:  # calling it would give it random weights
        raise ValueError("The Keras model has no weights yet. Fit or load it first.")


def _check_structure(model: Any, row_shape: tuple[int, ...]) -> None:
    inputs, outputs = (getattr(model, name, ()) for name in ("inputs", "outputs"))
    if len(inputs) > 1:
        raise ValueError(
            f"The Keras model has {len(inputs)} inputs. On the torch backend, pass X "
            "as a list or dict. On any other, pass a keras.Model with one input, which "
            "slices it and calls this model on the parts."
        )
    if len(outputs) > 1:
        raise ValueError(
            f"The Keras model has {len(outputs)} outputs. Pass the one to explain: "
            "keras.Model(model.input, model.outputs[0])."
        )
    for shape in (tensor.shape[1:] for tensor in inputs):
        if len(shape) == len(row_shape) and any(
            wanted not in (None, n) for wanted, n in zip(shape, row_shape)
        ):
            raise ValueError(
                f"The Keras model takes rows of shape {shape}, but those of X have "
                f"shape {row_shape}."
            )
