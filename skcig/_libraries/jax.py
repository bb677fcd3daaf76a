"""Recognising and calling a JAX function."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs import own_copy
from .batches import INPUT_ERRORS, as_numbers, in_batches, refusal


def is_jax_function(model: Any, sample: Any) -> bool:
    """Whether ``model`` maps an array to JAX's arrays. It never imports JAX."""
    jax = sys.modules.get("jax")
    if jax is None or not callable(model) or hasattr(model, "predict"):
        return False
    if isinstance(model, type):
        return False
    if isinstance(model, jax.stages.Wrapped):  # it has been through jax.jit
        return True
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


def takes_codes(function: Callable[[Any], Any], sample: Any) -> bool:
    """Whether the function is given integers, and needs them so, as an index does."""
    if as_numbers(sample).dtype.kind in "iu":
        try:
            call_jax(function, sample, np.float64)
        except ValueError:
            return True
    return False


def call_jax(function: Callable[[Any], Any], X: Any, dtype: Any = None) -> NDArray[Any]:
    """The function's output for the rows of an array, a frame or a sparse matrix."""
    import jax

    def call(batch: NDArray[Any]) -> Any:
        try:
            output = function(jax.numpy.asarray(batch))
        except INPUT_ERRORS as error:
            advice = (
                "Pass a function of one array with rows on its first axis, such as "
                "lambda X: apply(parameters, X), and X as that takes it."
            )
            raise refusal(batch, error, advice) from None
        if not isinstance(output, jax.Array):
            raise TypeError(
                f"The function returns a {type(output).__name__}, not an array. Pass "
                "one that returns the array to explain, such as lambda X: f(X)[0]."
            )
        return output

    return in_batches(call, np.asarray(as_numbers(X), dtype))
