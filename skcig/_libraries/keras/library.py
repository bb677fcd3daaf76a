"""A Keras 3 model: called on any backend, and differentiated on torch or JAX."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import RegressorMixin

from ..._engines.base import UnsupportedModelError
from ..._inputs import Schema
from ..._model.changes import differ
from ..._model.conventions import predictor_of_function
from ..._model.library import Hints, Library
from ..._model.pieces import Description
from ..._model.predictor import Predictor
from ..._reading.gradients import JumpError
from ..._types import Indices
from ..batches import (
    as_numbers,
    flat_rows,
    integer_inputs,
    kind_of_outputs,
    may_be_sigmoids,
    minds_integers,
)
from ..embeddings import codes_read_by
from .gradients import read_on_jax, read_on_torch
from .step import BACKEND, Head, PredictStep, embeds, eps_of, overrides

_OF_REGRESSION = re.compile("^(mse|mae)$|mean_?(squared|absolute)|huber|log_?cosh")

if BACKEND == "torch":
    from ..torch.library import Torch

    class KerasModule(Torch):
        """A Keras model that is read as a torch module."""

        options = MappingProxyType({"training": False})  # it ignores torch's mode

        def kind_of_columns(self, X: Any, n_columns: int) -> str | None:
            kind = _kind_of_loss(self.model, self.hints)
            return kind or super().kind_of_columns(X, n_columns)


class Keras(Library):
    #: The function for the logits, once it is seen to lead to the model's outputs.
    _head: Head | None = None
    #: Whether those logits are what is explained.
    _has_margin: bool = False
    #: Of several inputs, those that must be integers.
    _integers: Sequence[int] = ()

    @property
    def network(self) -> Any:
        return self.model

    def stamp(self) -> Any:
        return Torch(self.network).stamp() if BACKEND == "torch" else None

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
        is_plain, hints = not overrides(network, "predict", "predict_step"), self.hints
        if hints.needs_tensors and not is_plain:
            raise ValueError(
                "The Keras model has its own predict or predict_step, which is not run "
                "for several inputs or select. Pass a function of the tensors that "
                "does the same, or move that code into the model's call."
            )
        is_module = BACKEND == "torch" and network is self.model and is_plain
        if is_module and (hints.needs_tensors or embeds(network)):
            return KerasModule(network, hints)
        if hints.bundle is None or hints.select is not None:
            return super().opened(X)
        call, rows = PredictStep(network, hints.bundle), flat_rows(X)
        self._integers = integer_inputs(
            hints.bundle, rows, lambda own: replace(call, integers=own)(rows)
        )
        return self

    def minds_dtypes(self, dtypes: Sequence[str], X: Any, spread: float) -> bool:
        call = self._call(None)
        return minds_integers(
            lambda own: replace(call, integers=own)(X), dtypes, self._integers, spread
        )

    def predictor(self, X: Any) -> Predictor:
        """Probabilities saturate in single precision, so take their logits."""
        network, returns, eps = self.network, self.hints.returns, eps_of(self.network)
        function = self._call(None)
        outputs, head = function(X), _head(network)
        try:
            if head and _is_linked(self._call(head)(X), outputs, eps):
                self._head = head
        except KeyError:  # older Keras sees only now that the layer is another model's
            head = None
        kind, by_loss = (
            kind_of_outputs(outputs, eps),
            _kind_of_loss(network, self.hints),
        )
        if by_loss == "value" and hasattr(self.model, "classes_"):
            by_loss = None
        if kind == "probability" and self._head and self.hints.finds_labels:
            last = getattr(network.layers[-1], "activation", None)
            is_sigmoid = last is keras.activations.sigmoid and outputs[0].size > 1
            kind = "sigmoids" if is_sigmoid else kind
        if head and not kind:  # what has been through a link is no logit
            kind = "probability" if self._head and by_loss != "value" else "value"
        if kind is None and not may_be_sigmoids(outputs, returns):
            kind = by_loss
        if isinstance(self.model, RegressorMixin):
            returns = "value"
        elif hasattr(self.model, "classes_"):
            kind = "logit" if kind in (None, "labels") else kind
        predictor = predictor_of_function(function, X, returns, kind, eps)
        if self._head and predictor.classes is not None and predictor.margin is None:
            margin, self._has_margin = self._call(self._head), True
            predictor = replace(predictor, margin=margin, hides_margin=True)
        if self.hints.bundle is not None:
            integers = self.hints.bundle.columns(self._integers)
            predictor = replace(predictor, integers=integers)
        classes = getattr(self.model, "classes_", predictor.classes)
        return replace(predictor, classes=classes)

    def read(self, X: Any, engine: str) -> Description:
        if BACKEND not in ("torch", "jax"):
            raise UnsupportedModelError(
                f"Keras runs on {BACKEND}, and has gradients here only on torch or JAX"
            )
        if self.hints.bundle is None and as_numbers(X).dtype.kind in "iu":
            call, rows = self._call(None), as_numbers(X)
            if differ(call(rows.astype(np.float64)), own := call(rows), own):
                raise JumpError(np.arange(rows[0].size), "it reads the dtype of X")
        read = read_on_torch if BACKEND == "torch" else read_on_jax
        # A sigmoid or a softmax adds no jumps, but can hide them, so try without it.
        logits = read(self._call(self._head), X)
        is_wanted = self._head is None or self._has_margin
        return logits if is_wanted else read(self._call(None), X)

    def is_smooth(self) -> bool:
        return True

    def categories(self, X: Any) -> Indices:
        return codes_read_by(self, X)

    def _call(self, head: Head | None) -> PredictStep:
        return PredictStep(self.network, self.hints.bundle, self._integers, head)


class KerasWrapper(Keras):
    """Such as ``keras.wrappers.SKLearnRegressor``."""

    @property
    def network(self) -> Any:
        return self.model.model_

    def is_fitted(self) -> bool:
        return hasattr(self.model, "model_")


def _kind_of_loss(model: Any, hints: Hints) -> str | None:
    """What outputs that are no distribution are, by the loss that trained them."""
    loss = getattr(model, "loss", None)  # a name, a function or an object
    if isinstance(loss, dict | list | tuple):  # one for each head
        is_lone = len(loss) == 1 and hints.select is None
        try:
            head = hints.select
            if isinstance(loss, dict) and isinstance(head, int):
                head = model.output_names[head]
            loss = keras.tree.flatten(loss)[0] if is_lone else loss[head]
        except (AttributeError, LookupError, TypeError):
            return None
    name = getattr(loss, "__name__", loss if isinstance(loss, str) else repr(loss))
    is_binary = re.search("binary.*crossentropy", name.lower())
    if is_binary and getattr(loss, "from_logits", False) and hints.finds_labels:
        return "labels"
    if _OF_REGRESSION.search(name.lower()) and hints.finds_labels:
        return "value"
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
        body = keras.Model(
            model.input if model.inputs[1:] else model.inputs[0], last.input
        )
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
