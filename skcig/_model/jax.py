"""Calling a JAX function, on batches of few different shapes."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._chunks import check_abandoned
from .._inputs import dense, own_copy

_MOST_CELLS, _MOST_ROWS = 2**17, 4096  # leaving room for far larger activations


def is_jax_function(model: Any, sample: Any) -> bool:
    """Whether ``model`` maps an array to JAX's arrays. It never imports JAX."""
    jax = sys.modules.get("jax")
    if jax is None or not callable(model) or hasattr(model, "predict"):
        return False
    rows = sample.iloc[:4] if hasattr(sample, "iloc") else sample[:4]

    def gives_jax(convert: Callable[[Any], Any]) -> bool | None:
        try:
            leaves = jax.tree.leaves(model(convert(rows)))
        except Exception:  # if no form of input works, the caller meets it again
            return None
        return any(isinstance(leaf, jax.Array) for leaf in leaves)

    # A function that is content with a frame may warn of an array, so it gets none.
    if gives_jax(own_copy) is False:
        return False
    return bool(gives_jax(lambda X: jax.numpy.asarray(as_numbers(X))))


def call_jax(function: Callable[[Any], Any], X: Any) -> NDArray[Any]:
    """The function's output for the rows of an array, a frame or a sparse matrix."""
    import jax

    def call(batch: NDArray[Any]) -> Any:
        output = function(jax.numpy.asarray(batch))
        if not isinstance(output, jax.Array):
            raise TypeError(
                f"The function returns a {type(output).__name__}, not an array. Pass "
                "one that returns the array to explain, such as lambda X: f(X)[0]."
            )
        return output

    return in_batches(call, as_numbers(X))


def as_numbers(X: Any) -> NDArray[Any]:
    """The array that a network is given for a table."""
    array = np.asarray(dense(X))
    try:
        return array if array.dtype.kind in "iuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A network takes numbers only ({error}). Encode the other columns in a "
            "Pipeline that ends with the network, and pass that."
        ) from None


def in_batches(function: Callable[[Any], Any], array: NDArray[Any]) -> NDArray[Any]:
    """The function's outputs, joined; in float32 if they come in half precision."""
    outputs = []
    for batch in padded_batches(array):
        check_abandoned()
        output = np.asarray(function(batch))
        if len(batch) == 1 and output.shape[:1] != (1,):  # it ends with squeeze()
            output = output[None]
        if output.shape[:1] != (len(batch),):
            raise ValueError(
                f"The model returns shape {output.shape} for {len(batch)} rows. Its "
                "first axis must have one entry a row. For a JAX function of one row, "
                "pass jax.vmap(function)."
            )
        is_half = output.dtype.name in ("float16", "bfloat16")
        outputs.append(output.astype(np.float32) if is_half else output)
    return np.concatenate(outputs)[: len(array)]


def padded_batches(array: NDArray[Any]) -> NDArray[Any]:
    """The rows in equal batches, along a new first axis, with the last row repeated.

    JAX compiles anew for each shape, so the size of a batch is a power of 8. It is the
    largest that wastes at most half of the work, but small batches cost next to nothing.
    """
    n, width = len(array), math.prod(array.shape[1:])
    most = min(max(2 * n, 64), _MOST_CELLS // width, _MOST_ROWS)
    size = 8 ** (max(most.bit_length() - 1, 0) // 3)
    rows = np.minimum(np.arange(n + -n % size), n - 1)
    return array[rows].reshape(-1, size, *array.shape[1:])
