"""The gradients of a Keras model, on torch or JAX."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np

from ..._engines.quadrature import Pullback
from ..._inputs import Bundle
from ..._model.pieces import Description
from ..._reading.gradients import differentiable
from ..._types import Array
from ..batches import (
    flat_rows,
)
from ..embeddings import Hook
from ..threads import for_this_thread
from .step import BACKEND, PredictStep, dtype_of, embeds, eps_of

if BACKEND == "torch":
    from ..torch import modules
elif BACKEND == "jax":
    from ..jax import Traced


_tracing_lock = threading.RLock()


def read_on_jax(call: PredictStep, X: Any) -> Description:
    model, shape = call.model, np.shape(X)[1:]

    def function(rows: Any, *values: Any) -> Any:
        with keras.StatelessScope(list(zip(model.variables, values))):
            return call.forward(rows)

    def weights() -> list[Any]:
        return [variable.value for variable in model.variables]

    bundle = call.bundle or Bundle.of_one(shape)
    lookups = _lookups if embeds(model) else None
    form = bundle, bundle.columns(call.integers), shape, dtype_of(model)
    return Traced(function, call, *form, weights, lookups).read(X, eps_of(model))


@contextmanager
def _lookups(hook: Hook) -> Iterator[None]:
    """Keras has no hooks, so its Embedding gets one, for the moment that JAX traces.

    Other threads, and the model itself, see no change.
    """
    cls = keras.layers.Embedding

    def call(layer: Any, inputs: Any) -> Any:
        vectors = hook(inputs, layer.embeddings, partial(own, layer))
        return keras.ops.cast(vectors, layer.compute_dtype)

    with _tracing_lock:
        own = cls.call
        cls.call = for_this_thread(call, otherwise=own)
        try:
            yield
        finally:
            cls.call = own


def read_on_torch(call: PredictStep, X: Any) -> Description:
    model, shape = call.model, np.shape(X)[1:]

    def linearise(points: Array) -> tuple[Array, Pullback]:
        inputs = partial(keras.ops.convert_to_tensor, points.astype(dtype_of(model)))
        return modules.linearise(
            model, lambda x: call.forward(x.reshape(-1, *shape)), inputs
        )

    return differentiable(linearise, flat_rows(X), eps_of(model))
