"""A JAX function, differentiated by ``jax.vjp``."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .._engines.base import Engine, UnsupportedModelError
from .._engines.quadrature import Pullback
from .._inputs import Bundle, own_copy, take_rows
from .._model.conventions import predictor_of_function
from .._model.library import Library
from .._model.pieces import Description
from .._model.predictor import Predictor
from .._reading.gradients import JumpError, Linearise, differentiable
from .._reading.parts import Part
from .._types import Array, Indices, Mask
from .batches import (
    INPUT_ERRORS,
    answers_otherwise,
    as_numbers,
    flat_rows,
    in_batches,
    inputs_of,
    integer_inputs,
    is_whole,
    kind_of_outputs,
    minds_integers,
    padded_batches,
    refusal,
)
from .embeddings import (
    Calls,
    CodesError,
    Embedding,
    Hook,
    advice_to_fix,
    codes_read_by,
    find_lookups,
)


class Jax(Library):
    takes_tensors = True
    #: Of several inputs, those that must be integers; and whether each is an argument.
    _integers: Sequence[int] = ()
    _spreads: bool = True

    def claims_function(self, X: Any) -> bool:
        """Whether it maps an array, or its several inputs, to JAX's arrays."""
        if self.hints.needs_tensors:
            return self.hints.select is None and self._find_call(flat_rows(X))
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
        if (takes_own := gives_jax(own_copy)) is False:
            return False
        if not gives_jax(lambda X: jnp.asarray(as_numbers(X))):
            return False
        rows = take_rows(X, slice(32))
        return not (takes_own and self.minds_conversion([own_copy(rows)], rows))

    def predictor(self, X: Any) -> Predictor:
        dtype = np.int64 if self._takes_codes(X) else None
        function = partial(_call, self._of_table, dtype=dtype)
        outputs = function(X)
        eps = self._precision(np.asarray(as_numbers(X), dtype))
        kind = kind_of_outputs(outputs, eps)
        predictor = predictor_of_function(function, X, self.hints.returns, kind, eps)
        if self.hints.bundle is None:
            return predictor
        return replace(predictor, integers=self.hints.bundle.columns(self._integers))

    def read(self, X: Any, engine: str) -> Description:
        if self._takes_codes(X):
            raise JumpError(np.arange(np.prod(np.shape(X)[1:])))
        call = partial(_call, self._of_table)
        dtype = np.float64 if call(X).dtype == np.float64 else np.float32
        eps = max(self._precision(as_numbers(X)), float(np.finfo(dtype).eps))
        bundle = self.hints.bundle or Bundle.of_one(np.shape(X)[1:])
        form = bundle, bundle.columns(self._integers), np.shape(X)[1:], dtype
        return Traced(self._of_table, call, *form).read(X, eps)

    def is_smooth(self) -> bool:
        return True

    def categories(self, X: Any) -> Indices:
        return codes_read_by(self, X)

    def minds_dtypes(self, dtypes: Sequence[str], X: Any, spread: float) -> bool:
        return minds_integers(partial(self._outputs, X), dtypes, self._integers, spread)

    def minds_conversion(self, inputs: list[Any], X: Any) -> bool:
        bundle = self.hints.bundle or Bundle.of_one(np.shape(X)[1:])
        own = partial(bundle.call, self.model, inputs, spreads=self._spreads)
        call = partial(self._outputs, integers=self._integers)
        try:
            return answers_otherwise(own, call, self._precision, as_numbers(X))
        except INPUT_ERRORS:  # a tuple of outputs, or codes, is met again later
            return False

    def _outputs(self, X: Any, integers: Sequence[int]) -> NDArray[Any]:
        return _call(partial(self._of_table, integers=integers), X)

    def _of_table(self, table: Any, integers: Sequence[int] | None = None) -> Any:
        """The function, of one array in which any several inputs lie side by side."""
        if (bundle := self.hints.bundle) is None:
            return self.model(table)
        parts = inputs_of(
            table, bundle, self._integers if integers is None else integers
        )
        return bundle.call(self.model, parts, spreads=self._spreads)

    def _find_call(self, rows: Array) -> bool:
        """Try the ways to pass several inputs, until the function gives an array."""
        assert self.hints.bundle is not None
        outputs = partial(self._outputs, rows)
        for self._spreads in (True, False):
            with suppress(Exception):
                self._integers = integer_inputs(self.hints.bundle, rows, outputs)
                outputs(self._integers)
                return True
        return False

    def _precision(self, array: NDArray[Any]) -> float:
        """The machine epsilon of its output, or of any half precision before that."""
        batch = padded_batches(array)[0]
        dtype = _apply(self._of_table, batch).dtype
        with suppress(*INPUT_ERRORS):  # it cannot be traced
            program = str(jax.make_jaxpr(self._of_table)(batch))
            if "f16[" in program:
                dtype = jnp.bfloat16 if "bf16[" in program else jnp.float16
        is_float = jnp.issubdtype(dtype, jnp.floating)
        return float(jnp.finfo(dtype).eps) if is_float else 0.0

    def _takes_codes(self, X: Any) -> bool:
        """Whether it is given integers, and needs them so, as an index does."""
        if as_numbers(X).dtype.kind in "iu":
            try:
                _call(self.model, X, np.float64)
            except ValueError:
                return True
        return False


@dataclass(frozen=True, eq=False)
class Traced:
    """A network that JAX can trace, and so differentiate."""

    #: Of an array with rows of ``row_shape``, and then of the ``weights``.
    function: Callable[..., Any]
    #: The real model's output for such an array.
    call: Callable[[Any], NDArray[Any]]
    #: The form of its input.
    bundle: Bundle
    integers: Mask
    row_shape: tuple[int, ...]
    dtype: Any
    #: Gives the arguments that would else be copied into the code for each batch size.
    weights: Callable[[], Sequence[Any]] = tuple
    #: The context in which a hook gives the vectors of its embeddings, if it has any.
    lookups: Callable[[Hook], AbstractContextManager[Any]] | None = None

    def __call__(self, X: Any) -> NDArray[Any]:
        return self.call(X.reshape(-1, *self.row_shape))

    def watch(self, rows: Array, *, valid: bool = True) -> Calls:
        calls = self._watch(rows.astype(self.dtype), self.weights())
        return [(np.asarray(codes), np.asarray(v, np.float64)) for codes, v in calls]

    def read(self, X: Any, eps: float) -> Engine | Part:
        """The engine, behind its embeddings if it has any."""
        rows = flat_rows(X)
        lookups = find_lookups(self, rows) if self.lookups else {}
        embedding = Embedding(self, lookups, np.empty(0, np.intp), rows[0])
        free = np.flatnonzero(~embedding.codes | self.bundle.fixed_columns)
        embedding = replace(embedding, free=free)
        try:
            engine = self._engine(embedding, rows, eps)
        except JumpError as error:
            codes, columns = embedding.codes, embedding.owners[embedding.moves]
            advice = advice_to_fix(
                self.bundle, np.intersect1d(columns[error.codes], free)
            )
            codes[columns[error.codes]] = True
            raise CodesError(f"{error}{advice}", codes & is_whole(rows)) from error
        return embedding.before(engine, X)

    def _engine(
        self, embedding: Embedding["Traced"], rows: Array, eps: float
    ) -> Engine:
        """The gradient is tried between rows, with one row's fixed inputs."""
        points, moves = embedding.transform(rows), embedding.moves
        linearise = self._linearised(embedding)
        if not moves.any():
            raise JumpError(np.flatnonzero(moves))

        def on_moving(moving: Array) -> tuple[Array, Pullback]:
            whole = points[:1].repeat(len(moving), axis=0)
            whole[:, moves] = moving
            scores, pullback = linearise(whole)
            return scores, lambda weights: pullback(weights)[:, moves]

        engine = differentiable(on_moving, points[:, moves], eps)
        return replace(engine, function=linearise)

    @cached_property
    def _watch(self) -> Callable[..., Any]:
        def watch(rows: Any, weights: Any) -> Calls:
            def note(codes: Any, table: Any, look_up: Callable[[Any], Any]) -> Any:
                calls.append((codes, look_up(codes)))
                return calls[-1][1]

            calls: Calls = []
            self._run(rows, weights, note)
            return calls

        return jax.jit(watch)

    def _run(self, rows: Any, weights: Any, hook: Hook) -> Any:
        with self.lookups(hook) if self.lookups else nullcontext():
            return self.function(rows.reshape(-1, *self.row_shape), *weights)

    def _linearised(self, embedding: Embedding["Traced"]) -> Linearise:
        """Compile the function of the points, and its pullback."""
        dtype, free = self.dtype, embedding.free

        def scores(points: Any, weights: Any) -> Any:
            rows = points[:, : len(free)]
            if len(free) < len(embedding.anchor):
                anchors = jnp.tile(embedding.anchor.astype(dtype), (len(points), 1))
                rows = anchors.at[:, free].set(rows)
            if self.bundle.fixed:
                held = jax.lax.stop_gradient(rows)
                rows = jnp.where(self.bundle.fixed_columns, held, rows)
            output = self._run(rows, weights, embedding.substitution(points, jnp))
            return output.reshape(len(points), -1).astype(points.dtype)

        forward = jax.jit(lambda x, w: jax.vjp(partial(scores, weights=w), x))
        backward = jax.jit(lambda pullback, slopes: pullback(slopes)[0])

        def linearise(points: Array) -> tuple[Array, Pullback]:
            n, batches = len(points), padded_batches(points.astype(dtype))
            try:
                outputs, pullbacks = zip(*(forward(x, self.weights()) for x in batches))
            except (IndexError, TypeError, ValueError) as error:
                raise UnsupportedModelError(
                    f"JAX cannot differentiate it ({str(error).splitlines()[0]})"
                ) from error

            def pullback(slopes: Array) -> Array:
                padding = [(0, -n % batches.shape[1]), (0, 0)]
                padded = np.split(np.pad(slopes.astype(dtype), padding), len(batches))
                parts = list(map(backward, pullbacks, padded))
                return np.concatenate(parts, dtype=np.float64)[:n]

            return np.concatenate(outputs, dtype=np.float64)[:n], pullback

        return linearise


def _apply(function: Callable[[Any], Any], batch: NDArray[Any]) -> Any:
    """Pass NumPy's array if that will do, since JAX's own have only 32 bits."""
    with suppress(AttributeError, *INPUT_ERRORS):
        if isinstance(output := function(batch.copy()), jax.Array):
            return output
    if batch.dtype.kind in "iu" and (batch != batch.astype(np.int32)).any():
        batch = batch.astype(np.float64)  # to be rounded, and not wrapped around
    return function(jnp.asarray(batch))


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
