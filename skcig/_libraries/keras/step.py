"""Calling a Keras model as its ``predict`` does, on any backend."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from ..._inputs import Bundle
from ..batches import (
    INPUT_ERRORS,
    as_numbers,
    check_padding,
    in_batches,
    inputs_of,
    refusal,
)

BACKEND = keras.backend.backend()  # a process has only one
if BACKEND == "torch":
    from ..torch import modules


#: From a model's input to its logits.
Head = Callable[[Any], Any]


_predict_lock = threading.Lock()  # on JAX, predict takes the weights out of the model


@dataclass(frozen=True, eq=False)
class PredictStep:
    """What ``predict`` gives for a table; or with a ``head``, the logits.

    Keras's own ``predict`` only runs its step in batches, which is faster done here.
    """

    model: Any
    bundle: Bundle | None
    integers: Sequence[int] = ()
    head: Head | None = None

    def __call__(self, X: Any) -> NDArray[Any]:
        model, array = self.model, as_numbers(X)
        _check_structure(model, None if self.bundle else array.shape[1:])
        if self.bundle is None and not self._takes_as_they_are(array):
            # Ids and times must keep all their digits.
            dtypes = [t.dtype for t in getattr(model, "inputs", ())]
            dtypes = [own for own in dtypes if "int" in own or own == "float64"]
            array = array.astype(dtypes[0] if dtypes else dtype_of(model))
        with modules.predicting(model) if BACKEND == "torch" else nullcontext():
            outputs = in_batches(self._predict, array)
        check_padding(
            outputs, array, self.bundle.runs if self.bundle else [slice(None)]
        )
        return outputs

    def _takes_as_they_are(self, array: NDArray[Any]) -> bool:
        """Whether these are integers for a subclass, which ``predict`` passes on."""
        if array.dtype.kind in "iu" and not hasattr(self.model, "inputs"):
            with suppress(ValueError):
                self._predict(array[:1])
                return True
        return False

    def forward(self, rows: Any) -> Any:
        """The one tensor of a step of ``predict``."""
        model, inputs = self.model, rows
        if self.bundle is not None:
            parts = inputs_of(rows, self.bundle, self.integers)
            inputs = self.bundle.pack(parts) if self.bundle.keys else parts
        inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)
        if self.head is not None:
            output = self.head(inputs)
        elif not overrides(model, "predict_step"):
            output = model(inputs, training=False)
        elif BACKEND == "jax":
            groups = model.trainable_variables, model.non_trainable_variables
            state = tuple([variable.value for variable in group] for group in groups)
            output, _ = model.predict_step(state, inputs)
        else:
            output = model.predict_step(inputs)
        (tensor,) = keras.tree.flatten(output)
        return tensor

    def _predict(self, batch: NDArray[Any]) -> Any:
        try:
            if self.head is None and overrides(self.model, "predict"):
                return _own_predict(self.model, batch)
            output = self.forward(batch)
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for model.predict, with codes that its embeddings know, and "
                "a model with one output."
            )
            raise refusal(batch, error, advice) from None
        return keras.ops.convert_to_numpy(output)


def overrides(model: Any, *names: str) -> bool:
    """Whether a subclass or a patch replaces any of these methods of Keras's."""
    homes = (getattr(getattr(model, name), "__module__", "") for name in names)
    return any(home.partition(".")[0] != "keras" for home in homes)


def _own_predict(model: Any, batch: NDArray[Any]) -> Any:
    with _predict_lock:
        with suppress(TypeError):  # it need not take the options of Keras's own
            return model.predict(batch, batch_size=len(batch), verbose=0)
        return model.predict(batch)


def eps_of(model: Any) -> float:
    """The machine epsilon of its coarsest layer."""
    own = {"float64": 2**-52, "float16": 2**-10, "bfloat16": 2**-7}
    layers = [layer for layer in getattr(model, "layers", ()) if layer.weights]
    return max([own.get(model.compute_dtype, 2**-23), *map(eps_of, layers)])


def dtype_of(model: Any) -> type[np.floating[Any]]:
    return np.float64 if model.compute_dtype == "float64" else np.float32


def embeds(model: Any) -> bool:
    """An Embedding layer, at any depth, names its weight so."""
    return any(weight.name == "embeddings" for weight in model.weights)


def _check_structure(model: Any, row_shape: tuple[int, ...] | None) -> None:
    """``row_shape`` is that of X, unless X is several inputs."""
    inputs = () if row_shape is None else getattr(model, "inputs", ())
    outputs, row_shape = getattr(model, "outputs", ()), row_shape or ()
    if len(inputs) > 1:
        raise ValueError(
            f"The Keras model has {len(inputs)} inputs. Pass X as a list or dict."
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
