"""A JAX function, differentiated by ``jax.vjp``."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._inputs import own_copy, take_rows
from .._model.conventions import predictor_of_function
from .._model.library import Library
from .._model.pieces import Description
from .._model.predictor import Predictor
from .._reading.gradients import JumpError, differentiable
from .._types import Array
from .batches import (
    INPUT_ERRORS,
    as_numbers,
    flat_rows,
    in_batches,
    kind_of_outputs,
    padded_batches,
    refusal,
)


class Jax(Library):
    def claims_function(self, X: Any) -> bool:
        """Whether it maps an array to JAX's arrays."""
        if isinstance(self.model, jax.stages.Wrapped):  # it has been through jax.jit
            return True
        rows = take_rows(X, slice(4))

        def gives_jax(convert: Callable[[Any], Any]) -> bool | None:
            try:
                leaves = jax.tree.leaves(self.model(convert(rows)))
            except Exception:  # if no form of input works, the caller meets it again
                return None
            return any(isinstance(leaf, jax.Array) for leaf in leaves)

        # A function that is content with a frame may warn of an array, so it gets none.
        if gives_jax(own_copy) is False:
            return False
        return bool(gives_jax(lambda X: jax.numpy.asarray(as_numbers(X))))

    def predictor(self, X: Any) -> Predictor:
        dtype = np.int64 if self._takes_codes(X) else None
        function = partial(_call, self.model, dtype=dtype)
        outputs = function(X)
        eps = self._precision(np.asarray(as_numbers(X), dtype))
        kind = kind_of_outputs(outputs, eps)
        return predictor_of_function(function, X, self.hints.returns, kind, eps)

    def read(self, X: Any, engine: str) -> Description:
        if self._takes_codes(X):
            raise JumpError(np.arange(np.prod(np.shape(X)[1:])))
        dtype = np.float64 if _call(self.model, X).dtype == np.float64 else np.float32
        linearise = linearised(self.model, np.shape(X)[1:], dtype)
        eps = max(self._precision(as_numbers(X)), float(np.finfo(dtype).eps))
        return differentiable(linearise, flat_rows(X), eps)

    def is_smooth(self) -> bool:
        return True

    def _precision(self, array: NDArray[Any]) -> float:
        """The machine epsilon of its output, which NumPy may have no dtype for."""
        dtype = _apply(self.model, padded_batches(array)[0]).dtype
        is_float = jax.numpy.issubdtype(dtype, jax.numpy.floating)
        return float(jax.numpy.finfo(dtype).eps) if is_float else 0.0

    def _takes_codes(self, X: Any) -> bool:
        """Whether it is given integers, and needs them so, as an index does."""
        if as_numbers(X).dtype.kind in "iu":
            try:
                _call(self.model, X, np.float64)
            except ValueError:
                return True
        return False


def _apply(function: Callable[[Any], Any], batch: NDArray[Any]) -> Any:
    """Pass NumPy's array if that will do, since JAX's own have only 32 bits."""
    with suppress(AttributeError, *INPUT_ERRORS):
        if isinstance(output := function(batch.copy()), jax.Array):
            return output
    if batch.dtype.kind in "iu" and (batch != batch.astype(np.int32)).any():
        batch = batch.astype(np.float64)  # to be rounded, and not wrapped around
    return function(jax.numpy.asarray(batch))


def _call(function: Callable[[Any], Any], X: Any, dtype: Any = None) -> NDArray[Any]:
    """The function's output for the rows of an array, a frame or a sparse matrix."""

    def call(batch: NDArray[Any]) -> Any:
        try:
            output = _apply(function, batch)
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


def linearised(
    function: Callable[..., Any], row_shape: tuple[int, ...], dtype: Any
) -> Callable[..., tuple[Array, Pullback]]:
    """Compile ``function(rows, *parameters)`` and its pullback to the rows."""

    def scores(points: Any, parameters: Any) -> Any:
        output = function(points.reshape(-1, *row_shape), *parameters)
        return output.reshape(len(points), -1).astype(points.dtype)

    forward = jax.jit(lambda x, p: jax.vjp(partial(scores, parameters=p), x))
    backward = jax.jit(lambda pullback, weights: pullback(weights)[0])

    def linearise(points: Array, *parameters: Any) -> tuple[Array, Pullback]:
        n, batches = len(points), padded_batches(points.astype(dtype))
        try:
            outputs, pullbacks = zip(*(forward(x, parameters) for x in batches))
        except (IndexError, TypeError, ValueError) as error:
            raise UnsupportedModelError(
                f"JAX cannot differentiate it ({str(error).splitlines()[0]})"
            ) from error

        def pullback(weights: Array) -> Array:
            padded = np.pad(weights.astype(dtype), [(0, -n % batches.shape[1]), (0, 0)])
            parts = map(backward, pullbacks, np.split(padded, len(batches)))
            return np.concatenate(list(parts), dtype=np.float64)[:n]

        return np.concatenate(outputs, dtype=np.float64)[:n], pullback

    return linearise
