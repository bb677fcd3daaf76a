"""A Keras 3 model: called on any backend, and differentiated on torch or JAX."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._inputs import Schema
from .._model.conventions import predictor_of_function
from .._model.library import Library
from .._model.pieces import Description, Differentiable
from .._model.predictor import Predictor
from .._reading.gradients import Linearise, differentiable
from .._types import Array
from .batches import INPUT_ERRORS, as_numbers, flat_rows, in_batches, refusal

_BACKEND = keras.backend.backend()  # a process has only one
if _BACKEND == "torch":
    from .torch import modules
    from .torch.library import Torch
elif _BACKEND == "jax":
    from .jax import linearised

#: From a model's input to its logits.
Head = Callable[[Any], Any]


class Keras(Library):
    @property
    def network(self) -> Any:
        return self.model

    def stamp(self) -> Any:
        return Torch(self.network).stamp() if _BACKEND == "torch" else None

    def scoring_method(self) -> str:
        return "predict"

    def needs_array(self, schema: Schema) -> bool:
        return True

    def opened(self, X: Any) -> Library:
        """On torch, it is a module, and as that can have embeddings and many inputs."""
        network = self.network
        if not network.built:  # calling it would give it random weights
            raise ValueError(
                "The Keras model has no weights yet. Fit or load it first."
            )
        # An Embedding layer, at any depth, names its weight so.
        embeds = any(weight.name == "embeddings" for weight in network.weights)
        is_module = _BACKEND == "torch" and network is self.model
        if is_module and (self.hints.needs_tensors or embeds):
            return Torch(network, self.hints)
        return super().opened(X)

    def predictor(self, X: Any) -> Predictor:
        """Probabilities saturate in single precision, so take their logits."""
        network, head, returns = self.network, _head(self.network), self.hints.returns
        if isinstance(self.model, RegressorMixin):
            returns = "value"
        elif head and returns == "auto" and network.outputs[0].shape[-1] > 1:
            returns = "probability"
        function = partial(_call, network, None)
        predictor = predictor_of_function(function, X, returns, "logit")
        if head and predictor.classes is not None and predictor.margin is None:
            margin = partial(_call, network, head)
            predictor = replace(predictor, margin=margin, hides_margin=True)
        classes = getattr(self.model, "classes_", predictor.classes)
        return replace(predictor, classes=classes)

    def read(self, X: Any, engine: str) -> Description:
        if _BACKEND not in ("torch", "jax"):
            raise UnsupportedModelError(
                f"Keras runs on {_BACKEND}, and has gradients here only on torch or JAX"
            )
        network, head, dtype = self.network, _head(self.network), _dtype(self.network)
        on_backend = _on_torch if _BACKEND == "torch" else _on_jax
        linearise = partial(on_backend, network, np.shape(X)[1:])
        # A sigmoid or a softmax adds neither jumps nor kinks, but can hide them.
        logits = output = differentiable(linearise(head), flat_rows(X), dtype)
        if head is not None:
            output = Differentiable(linearise(None), logits.smooth, dtype)
        return {"predict": output, "predict_proba": output, "decision_function": logits}

    def is_smooth(self) -> bool:
        return True


class KerasWrapper(Keras):
    """Such as ``keras.wrappers.SKLearnRegressor``."""

    @property
    def network(self) -> Any:
        return self.model.model_

    def is_fitted(self) -> bool:
        return hasattr(self.model, "model_")


def _head(model: Any) -> Head | None:
    """The function for the logits, if the last layer is seen to be their link."""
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


def _forward(model: Any, head: Head | None, inputs: Any) -> Any:
    """The model's one output tensor; or with its ``head``, the logits."""
    output = model(inputs, training=False) if head is None else head(inputs)
    (tensor,) = keras.tree.flatten(output)
    return tensor


def _call(model: Any, head: Head | None, X: Any) -> NDArray[Any]:
    """:func:`_forward` for a table. Unlike ``predict``, it shows no progress bar."""
    array = as_numbers(X).astype(_dtype(model))
    _check_structure(model, array.shape[1:])

    def call(batch: NDArray[Any]) -> Any:
        try:
            output = _forward(model, head, keras.ops.convert_to_tensor(batch))
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for model.predict, with codes that its embeddings know, and "
                "a model with one input and one output."
            )
            raise refusal(batch, error, advice) from None
        return keras.ops.convert_to_numpy(output)

    with modules.predicting(model) if _BACKEND == "torch" else nullcontext():
        return in_batches(call, array)


def _dtype(model: Any) -> type[np.floating[Any]]:
    return np.float64 if model.compute_dtype == "float64" else np.float32


def _on_jax(model: Any, row_shape: tuple[int, ...], head: Head | None) -> Linearise:
    # As arguments, the weights are not copied into the code for each batch size.
    def function(rows: Any, values: list[Any]) -> Any:
        with keras.StatelessScope(list(zip(model.variables, values))):
            return _forward(model, head, rows)

    def linearise(points: Array) -> tuple[Array, Pullback]:
        return compiled(points, [variable.value for variable in model.variables])

    compiled = linearised(function, row_shape)
    return linearise


def _on_torch(model: Any, row_shape: tuple[int, ...], head: Head | None) -> Linearise:
    def function(points: Any) -> Any:
        return _forward(model, head, points.reshape(-1, *row_shape))

    return lambda points: modules.linearise(
        model, function, partial(keras.ops.convert_to_tensor, points)
    )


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
