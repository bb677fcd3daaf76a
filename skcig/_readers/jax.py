"""A JAX function, differentiated by ``jax.vjp``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._libraries.batches import padded_batches
from .._libraries.jax import call_jax, is_jax_function, takes_codes
from .._reading.gradients import JumpError, differentiable
from .._reading.pieces import Differentiable
from .._types import Array


def read(model: Any, X: Any) -> Differentiable | None:
    """The piece for a function of JAX's arrays; None for any other model."""
    if not is_jax_function(model, X):
        return None
    if takes_codes(model, X):
        raise JumpError(np.arange(np.prod(np.shape(X)[1:])))
    is_double = call_jax(model, X).dtype == np.float64
    linearise = linearised(model, np.shape(X)[1:])
    return differentiable(linearise, X, np.float64 if is_double else np.float32)


def linearised(
    function: Callable[..., Any], row_shape: tuple[int, ...]
) -> Callable[..., tuple[Array, Pullback]]:
    """Compile ``function(rows, *parameters)`` and its pullback to the rows."""
    import jax

    def scores(points: Any, parameters: Any) -> Any:
        output = function(points.reshape(-1, *row_shape), *parameters)
        return output.reshape(len(points), -1).astype(points.dtype)

    forward = jax.jit(lambda x, p: jax.vjp(partial(scores, parameters=p), x))
    backward = jax.jit(lambda pullback, weights: pullback(weights)[0])

    def linearise(points: Array, *parameters: Any) -> tuple[Array, Pullback]:
        n, batches = len(points), padded_batches(points)
        try:
            outputs, pullbacks = zip(*(forward(x, parameters) for x in batches))
        except (IndexError, TypeError, ValueError) as error:
            raise UnsupportedModelError(
                f"JAX cannot differentiate it ({str(error).splitlines()[0]})"
            ) from error

        def pullback(weights: Array) -> Array:
            padded = np.pad(weights, [(0, -n % batches.shape[1]), (0, 0)])
            parts = map(backward, pullbacks, np.split(padded, len(batches)))
            return np.concatenate(list(parts))[:n]

        return np.concatenate(outputs)[:n], pullback

    return linearise
