"""A table as the batches of numbers that a network takes."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from .._chunks import check_abandoned, rows_per_batch
from .._inputs import Bundle, as_table, dense
from .._inputs.tables import check_digits
from .._model.changes import differ
from .._types import Array, Mask, issparse

#: What the frameworks raise for input that a model cannot take.
INPUT_ERRORS = (IndexError, RuntimeError, TypeError, ValueError)


def gist(error: Exception) -> str:
    """One line of a framework's error."""
    # Keras sets the cause in bold, amid a dump of the layer's arguments.
    cause = re.split(r"\x1b\[[01]m", str(error).rpartition("\x1b[1m")[2])[0]
    return cause.strip().partition("\n")[0].rstrip(".") or repr(error)


def refusal(batch: NDArray[Any], error: Exception, advice: str) -> ValueError:
    """The error for a batch that a network cannot take."""
    shape = batch.shape[1:]
    return ValueError(
        f"The model cannot take rows of shape {shape} ({gist(error)}). {advice}"
    )


def check_padding(
    outputs: NDArray[Any], X: Any, inputs: Sequence[slice] = (slice(None),)
) -> None:
    """Name the usual cause of NaN, if one of the ``inputs`` of such a row is blank."""
    undefined = (outputs != outputs).reshape(len(outputs), -1).any(axis=1)
    if undefined.any():
        rows = flat_rows(X)[undefined]
        if not all(rows[:, columns].any(axis=1).all() for columns in inputs):
            raise ValueError(
                "The model returns NaN for an input that is all zeros, as one does "
                "that masks 0 as padding (mask_zero) and so has nothing to read. If "
                "that is the baseline, pass as baseline a row that the model can read, "
                "such as one filled with the code of the unknown word."
            )


def kind_of_outputs(outputs: NDArray[Any], eps: float) -> str | None:
    """What several columns are, if they come from a softmax or a log-softmax."""
    if outputs.dtype.kind != "f":
        return None
    rows, tolerance = flat_rows(outputs), max(1e-4, 2 * eps)
    if (rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=tolerance):
        return "probability"
    is_log = np.allclose(logsumexp(rows, axis=1), 0, atol=4 * tolerance)
    return "logit" if is_log else None


def may_be_sigmoids(outputs: NDArray[Any], returns: str) -> bool:
    """If so, a model's loss or count of classes does not show them to be logits."""
    return returns != "logit" and bool(0 <= outputs.min() <= outputs.max() <= 1)


def as_numbers(X: Any) -> NDArray[Any]:
    """The array that a network is given for a table."""
    array = np.asarray(dense(X))
    check_digits(array, "X")
    try:
        return array if array.dtype.kind in "iuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A network takes numbers only ({error}). Encode the other columns in a "
            "Pipeline that ends with the network, and pass that."
        ) from None


def flat_rows(X: Any, rows: slice = slice(None)) -> Array:
    """Some rows of an array, a frame or a sparse matrix, as a matrix of floats."""
    some = as_numbers((X.tocsr() if issparse(X) else np.asarray(X))[rows])
    return some.astype(np.float64, copy=False).reshape(len(some), -1)


def is_whole(rows: Array) -> Mask:
    """The columns that hold only whole numbers."""
    return (rows == np.round(rows)).all(axis=0)


def may_be_codes(rows: Array) -> Mask:
    """The columns that hold only whole numbers and gaps."""
    return is_whole(np.nan_to_num(rows))


def integer_inputs(
    bundle: Bundle, rows: Array, outputs: Callable[[list[int]], NDArray[Any]]
) -> list[int]:
    """The inputs to pass as integers. ``outputs`` calls the model with those so.

    Counts and flags go as floats, which have gradients, if that changes no output.
    """
    integers = [i for i, dtype in enumerate(bundle.dtypes) if "float" not in dtype]
    for i in np.setdiff1d(integers, bundle.fixed):
        if _may_be_mask(bundle, i, rows):
            continue
        fewer = [j for j in integers if j != i]
        with suppress(Exception):  # they are codes
            # Integers may be promoted to another precision than the floats have.
            ours, own = outputs(fewer), outputs(integers)
            if np.allclose(ours, own, rtol=1e-6, atol=1e-6 * np.ptp(own)):
                integers = fewer
    return integers


def _may_be_mask(bundle: Bundle, i: int, rows: Array) -> bool:
    """Whether an input holds zeros and ones along an axis of another. Flags do not."""
    others = {n for j, shape in enumerate(bundle.shapes) if j != i for n in shape}
    shares_axis = bool(others & {*bundle.shapes[i]} - {1})
    return shares_axis and bool(np.isin(rows[:, bundle.runs[i]], (0, 1)).all())


def minds_integers(
    outputs: Callable[[list[int]], NDArray[Any]],
    dtypes: Sequence[str],
    integers: Sequence[int],
    spread: float,
) -> bool:
    """Whether the outputs change if all the integers go as such, and not just some."""
    every = [i for i, dtype in enumerate(dtypes) if "float" not in dtype]
    with suppress(*INPUT_ERRORS):
        ours = outputs(list(integers))
        return differ(outputs(every), ours, ours, spread)
    return False


def answers_otherwise(
    own_call: Callable[[], Any],
    call: Callable[[Any], NDArray[Any]],
    precision: Callable[[Any], float],
    X: Any,
) -> bool:
    """Whether a call on the user's own rows differs from one on the tensors for X."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            own = flat_rows(as_table(own_call()))
    except Exception:  # it takes nothing but tensors
        return False
    ours, eps = flat_rows(call(X)), max(precision(X), float(np.finfo(float).eps))
    return differ(own, ours, ours, 1e4 * eps * np.abs(ours).max())


def inputs_of(table: Any, bundle: Bundle, integers: Sequence[int]) -> list[Any]:
    """The inputs in a table of NumPy's or JAX's, some as integers or booleans."""
    parts = bundle.split(table)
    for i in integers:
        parts[i] = parts[i].astype(bool if bundle.dtypes[i] == "bool" else int)
    return parts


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
    largest that wastes at most half of the work, but small batches cost little.
    """
    n, width = len(array), math.prod(array.shape[1:])
    most = min(max(2 * n, 64), rows_per_batch(width))
    size = 8 ** (max(most.bit_length() - 1, 0) // 3)
    rows = np.minimum(np.arange(n + -n % size), n - 1)
    return array[rows].reshape(-1, size, *array.shape[1:])
