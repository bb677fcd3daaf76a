"""A Keras 3 model, differentiated by its backend: torch or JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._libraries.keras import forward, head_of, input_dtype, keras_model, predicting
from .._reading.gradients import Linearise, differentiable
from .._reading.pieces import Differentiable
from .._types import Array
from .jax import linearised


def read(model: Any, X: Any) -> dict[str, Differentiable] | None:
    """The pieces for a Keras model's output and logits; None for any other model."""
    if (model := keras_model(model)) is None:
        return None
    import keras

    backend, row_shape = keras.backend.backend(), np.shape(X)[1:]
    if backend not in ("torch", "jax"):
        raise UnsupportedModelError(
            f"Keras runs on {backend}, and has gradients here only on torch or JAX"
        )
    linearise = partial(_on_torch if backend == "torch" else _on_jax, model, row_shape)
    # A sigmoid or a softmax adds neither jumps nor kinks, but can hide them.
    head, dtype = head_of(model), input_dtype(model)
    logits = differentiable(linearise(head), X, dtype)
    output = logits
    if head is not None:
        output = Differentiable(linearise(None), logits.smooth, dtype)
    return {"predict": output, "predict_proba": output, "decision_function": logits}


def _on_jax(
    model: Any, row_shape: tuple[int, ...], head: Callable[[Any], Any] | None
) -> Linearise:
    import keras

    # As arguments, the weights are not copied into the code for each batch size.
    def function(rows: Any, values: list[Any]) -> Any:
        with keras.StatelessScope(list(zip(model.variables, values))):
            return forward(model, head, rows)

    def linearise(points: Array) -> tuple[Array, Pullback]:
        return compiled(points, [variable.value for variable in model.variables])

    compiled = linearised(function, row_shape)
    return linearise


def _on_torch(
    model: Any, row_shape: tuple[int, ...], head: Callable[[Any], Any] | None
) -> Linearise:
    import keras
    import torch

    def linearise(points: Array) -> tuple[Array, Pullback]:
        with predicting(model, gradients=True):
            inputs = keras.ops.convert_to_tensor(points).requires_grad_()
            outputs = forward(model, head, inputs.reshape(-1, *row_shape))
            outputs = outputs.reshape(len(points), -1).to(inputs.dtype)

        def pullback(weights: Array) -> Array:
            if not outputs.requires_grad:
                return np.zeros_like(points)
            # Unlike backward(), this leaves the parameters' gradients alone.
            (gradient,) = torch.autograd.grad(
                outputs, inputs, outputs.new_tensor(weights), materialize_grads=True
            )
            return gradient.numpy(force=True)

        return outputs.numpy(force=True), pullback

    return linearise
