"""A Keras 3 model: called on any backend, and differentiated on torch or JAX."""

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import RegressorMixin

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._inputs import Schema
from .._model.conventions import predictor_of_function
from .._model.library import Library
from .._model.pieces import Description
from .._model.predictor import Predictor
from .._reading.gradients import Linearise, differentiable
from .._types import Array
from .batches import (
    INPUT_ERRORS,
    as_numbers,
    check_padding,
    flat_rows,
    in_batches,
    kind_of_outputs,
    refusal,
)

_BACKEND = keras.backend.backend()  # a process has only one
if _BACKEND == "torch":
    from .torch import modules
    from .torch.library import Torch

    class KerasModule(Torch):
        """A Keras model that is read as a torch module."""

        def kind_of_columns(self, X: Any, n_columns: int) -> str | None:
            return _kind_of_loss(self.model) or super().kind_of_columns(X, n_columns)

elif _BACKEND == "jax":
    from .jax import linearised

#: From a model's input to its logits.
Head = Callable[[Any], Any]

_predict_lock = threading.Lock()  # on JAX, predict takes the weights out of the model


class Keras(Library):
    #: The function for the logits, once it is seen to lead to the model's outputs.
    _head: Head | None = None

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
        is_plain = not _overrides(network, "predict", "predict_step")
        if is_module and self.hints.needs_tensors and not is_plain:
            raise ValueError(
                "The Keras model has its own predict or predict_step, which is not run "
                "for several inputs or select. Pass a function of the tensors that "
                "does the same, or move that code into the model's call."
            )
        if is_module and is_plain and (self.hints.needs_tensors or embeds):
            return KerasModule(network, self.hints)
        return super().opened(X)

    def predictor(self, X: Any) -> Predictor:
        """Probabilities saturate in single precision, so take their logits."""
        network, returns, eps = self.network, self.hints.returns, _eps(self.network)
        function = partial(_call, network, None)
        outputs, head = function(X), _head(network)
        if head and _is_linked(_call(network, head, X), outputs, eps):
            self._head = head
        kind = kind_of_outputs(outputs, eps)
        if head and not kind:  # what has been through a link is no logit
            kind = "probability" if self._head else "value"
        kind = kind or _kind_of_loss(network)
        if isinstance(self.model, RegressorMixin):
            returns = "value"
        elif hasattr(self.model, "classes_"):
            kind = kind or "logit"
        predictor = predictor_of_function(function, X, returns, kind, eps)
        if self._head and predictor.classes is not None and predictor.margin is None:
            margin = partial(_call, network, self._head)
            predictor = replace(predictor, margin=margin, hides_margin=True)
        classes = getattr(self.model, "classes_", predictor.classes)
        return replace(predictor, classes=classes)

    def read(self, X: Any, engine: str) -> Description:
        if _BACKEND not in ("torch", "jax"):
            raise UnsupportedModelError(
                f"Keras runs on {_BACKEND}, and has gradients here only on torch or JAX"
            )
        network, head = self.network, self._head
        on_backend = _on_torch if _BACKEND == "torch" else _on_jax
        linearise = partial(on_backend, network, np.shape(X)[1:])
        # A sigmoid or a softmax adds neither jumps nor kinks, but can hide them.
        logits = output = differentiable(linearise(head), flat_rows(X), _eps(network))
        if head is not None:
            output = replace(logits, function=linearise(None))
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


def _overrides(model: Any, *names: str) -> bool:
    """Whether a subclass or a patch replaces any of these methods of Keras's."""
    homes = (getattr(getattr(model, name), "__module__", "") for name in names)
    return any(home.partition(".")[0] != "keras" for home in homes)


def _kind_of_loss(model: Any) -> str | None:
    """Outputs that are no probabilities are logits, under a classifier's loss."""
    loss = getattr(model, "loss", None)  # a name, a function or an object
    name = getattr(loss, "__name__", loss if isinstance(loss, str) else repr(loss))
    return "logit" if re.search("categorical.*crossentropy", name.lower()) else None


def _is_linked(logits: NDArray[Any], outputs: NDArray[Any], eps: float) -> bool:
    """Whether nothing follows the link: no operation, and no ``predict_step``."""
    links = expit(logits), softmax(logits, axis=-1)
    return logits.shape == outputs.shape and any(
        np.allclose(linked, outputs, atol=max(1e-5, 2 * eps)) for linked in links
    )


def _head(model: Any) -> Head | None:
    """The function for what goes into the last layer's sigmoid or softmax, if any."""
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
    if type(last) is not layers.Dense:
        return partial(body, training=False)
    # Its kernel alone would leave out its quantisation and its precision.
    changes = {"activation": None, "kernel_initializer": "zeros"}
    linear = layers.Dense.from_config(last.get_config() | changes)
    linear.build(last.input.shape)
    linear.set_weights(last.get_weights())
    return lambda inputs: linear(body(inputs, training=False), training=False)


def _forward(model: Any, head: Head | None, inputs: Any) -> Any:
    """The one tensor of a step of ``predict``; or with its ``head``, the logits."""
    if head is not None:
        output = head(inputs)
    elif not _overrides(model, "predict_step"):
        output = model(inputs, training=False)
    elif _BACKEND == "jax":
        groups = model.trainable_variables, model.non_trainable_variables
        state = tuple([variable.value for variable in group] for group in groups)
        output, _ = model.predict_step(state, inputs)
    else:
        output = model.predict_step(inputs)
    (tensor,) = keras.tree.flatten(output)
    return tensor


def _call(model: Any, head: Head | None, X: Any) -> NDArray[Any]:
    """What ``predict`` gives for a table; or with a ``head``, the logits.

    Keras's own ``predict`` only runs its step in batches, which is faster done here.
    """
    array = as_numbers(X).astype(_dtype(model))
    _check_structure(model, array.shape[1:])
    if any("int" in tensor.dtype for tensor in getattr(model, "inputs", ())):
        array = as_numbers(X).astype(model.inputs[0].dtype)  # to keep all their digits

    def call(batch: NDArray[Any]) -> Any:
        try:
            if head is None and _overrides(model, "predict"):
                return _own_predict(model, batch)
            output = _forward(model, head, keras.ops.convert_to_tensor(batch))
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for model.predict, with codes that its embeddings know, and "
                "a model with one input and one output."
            )
            raise refusal(batch, error, advice) from None
        return keras.ops.convert_to_numpy(output)

    with modules.predicting(model) if _BACKEND == "torch" else nullcontext():
        outputs = in_batches(call, array)
    check_padding(outputs, array)
    return outputs


def _own_predict(model: Any, batch: NDArray[Any]) -> Any:
    with _predict_lock:
        with suppress(TypeError):  # it need not take the options of Keras's own
            return model.predict(batch, batch_size=len(batch), verbose=0)
        return model.predict(batch)


def _eps(model: Any) -> float:
    """The machine epsilon of its coarsest layer."""
    own = {"float64": 2**-52, "float16": 2**-10, "bfloat16": 2**-7}
    layers = [layer for layer in getattr(model, "layers", ()) if layer.weights]
    return max([own.get(model.compute_dtype, 2**-23), *map(_eps, layers)])


def _dtype(model: Any) -> type[np.floating[Any]]:
    return np.float64 if model.compute_dtype == "float64" else np.float32


def _on_jax(model: Any, row_shape: tuple[int, ...], head: Head | None) -> Linearise:
    # As arguments, the weights are not copied into the code for each batch size.
    def function(rows: Any, values: list[Any]) -> Any:
        with keras.StatelessScope(list(zip(model.variables, values))):
            return _forward(model, head, rows)

    def linearise(points: Array) -> tuple[Array, Pullback]:
        return compiled(points, [variable.value for variable in model.variables])

    compiled = linearised(function, row_shape, _dtype(model))
    return linearise


def _on_torch(model: Any, row_shape: tuple[int, ...], head: Head | None) -> Linearise:
    def function(points: Any) -> Any:
        return _forward(model, head, points.reshape(-1, *row_shape))

    return lambda points: modules.linearise(
        model,
        function,
        partial(keras.ops.convert_to_tensor, points.astype(_dtype(model))),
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
