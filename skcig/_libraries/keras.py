"""A Keras 3 model: called on any backend, and differentiated on torch or JAX."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import RegressorMixin

from .._engines.base import UnsupportedModelError
from .._engines.quadrature import Pullback
from .._inputs import Bundle, Schema
from .._model.changes import differ
from .._model.conventions import predictor_of_function
from .._model.library import Hints, Library
from .._model.pieces import Description
from .._model.predictor import Predictor
from .._reading.gradients import JumpError, differentiable
from .._types import Array, Indices
from .batches import (
    INPUT_ERRORS,
    as_numbers,
    check_padding,
    flat_rows,
    in_batches,
    inputs_of,
    integer_inputs,
    kind_of_outputs,
    may_be_sigmoids,
    minds_integers,
    refusal,
)
from .embeddings import Hook, codes_read_by
from .threads import for_this_thread

_BACKEND = keras.backend.backend()  # a process has only one
if _BACKEND == "torch":
    from .torch import modules
    from .torch.library import Torch

    class KerasModule(Torch):
        """A Keras model that is read as a torch module."""

        options = MappingProxyType({"training": False})  # it ignores torch's mode

        def kind_of_columns(self, X: Any, n_columns: int) -> str | None:
            kind = _kind_of_loss(self.model, self.hints)
            return kind or super().kind_of_columns(X, n_columns)

elif _BACKEND == "jax":
    from .jax import Traced

#: From a model's input to its logits.
Head = Callable[[Any], Any]

_predict_lock = threading.Lock()  # on JAX, predict takes the weights out of the model
_tracing_lock = threading.RLock()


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
        is_plain, hints = not _overrides(network, "predict", "predict_step"), self.hints
        if hints.needs_tensors and not is_plain:
            raise ValueError(
                "The Keras model has its own predict or predict_step, which is not run "
                "for several inputs or select. Pass a function of the tensors that "
                "does the same, or move that code into the model's call."
            )
        is_module = _BACKEND == "torch" and network is self.model and is_plain
        if is_module and (hints.needs_tensors or _embeds(network)):
            return KerasModule(network, hints)
        if hints.bundle is None or hints.select is not None:
            return super().opened(X)
        call, rows = _Call(network, hints.bundle), flat_rows(X)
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
        network, returns, eps = self.network, self.hints.returns, _eps(self.network)
        function = self._call(None)
        outputs, head = function(X), _head(network)
        if head and _is_linked(self._call(head)(X), outputs, eps):
            self._head = head
        kind = kind_of_outputs(outputs, eps)
        if head and not kind:  # what has been through a link is no logit
            kind = "probability" if self._head else "value"
        if kind is None and not may_be_sigmoids(outputs, returns):
            kind = _kind_of_loss(network, self.hints)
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
        if _BACKEND not in ("torch", "jax"):
            raise UnsupportedModelError(
                f"Keras runs on {_BACKEND}, and has gradients here only on torch or JAX"
            )
        if self.hints.bundle is None and as_numbers(X).dtype.kind in "iu":
            call, rows = self._call(None), as_numbers(X)
            if differ(call(rows.astype(np.float64)), own := call(rows), own):
                raise JumpError(np.arange(rows[0].size), "it reads the dtype of X")
        read = _on_torch if _BACKEND == "torch" else _on_jax
        # A sigmoid or a softmax adds no jumps, but can hide them, so try without it.
        logits = read(self._call(self._head), X)
        is_wanted = self._head is None or self._has_margin
        return logits if is_wanted else read(self._call(None), X)

    def is_smooth(self) -> bool:
        return True

    def categories(self, X: Any) -> Indices:
        return codes_read_by(self, X)

    def _call(self, head: Head | None) -> "_Call":
        return _Call(self.network, self.hints.bundle, self._integers, head)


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


def _kind_of_loss(model: Any, hints: Hints) -> str | None:
    """Outputs that are no probabilities are logits, under a classifier's loss."""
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


@dataclass(frozen=True, eq=False)
class _Call:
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
            array = array.astype(dtypes[0] if dtypes else _dtype(model))
        with modules.predicting(model) if _BACKEND == "torch" else nullcontext():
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

    def _predict(self, batch: NDArray[Any]) -> Any:
        try:
            if self.head is None and _overrides(self.model, "predict"):
                return _own_predict(self.model, batch)
            output = self.forward(batch)
        except INPUT_ERRORS as error:
            advice = (
                "Pass X as for model.predict, with codes that its embeddings know, and "
                "a model with one output."
            )
            raise refusal(batch, error, advice) from None
        return keras.ops.convert_to_numpy(output)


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


def _embeds(model: Any) -> bool:
    """An Embedding layer, at any depth, names its weight so."""
    return any(weight.name == "embeddings" for weight in model.weights)


def _on_jax(call: _Call, X: Any) -> Description:
    model, shape = call.model, np.shape(X)[1:]

    def function(rows: Any, *values: Any) -> Any:
        with keras.StatelessScope(list(zip(model.variables, values))):
            return call.forward(rows)

    def weights() -> list[Any]:
        return [variable.value for variable in model.variables]

    bundle = call.bundle or Bundle.of_one(shape)
    lookups = _lookups if _embeds(model) else None
    form = bundle, bundle.columns(call.integers), shape, _dtype(model)
    return Traced(function, call, *form, weights, lookups).read(X, _eps(model))


@contextmanager
def _lookups(hook: Hook) -> Iterator[None]:
    """Keras has no hooks, so its Embedding gets one, for the moment that JAX traces.

    Other threads, and the model itself, see no change.
    """
    cls = keras.layers.Embedding

    def call(layer: Any, inputs: Any) -> Any:
        vectors = hook(inputs, layer.embeddings, partial(own, layer))
        return keras.ops.cast(vectors, layer.compute_dtype)

    with _tracing_lock:
        own = cls.call
        cls.call = for_this_thread(call, otherwise=own)
        try:
            yield
        finally:
            cls.call = own


def _on_torch(call: _Call, X: Any) -> Description:
    model, shape = call.model, np.shape(X)[1:]

    def linearise(points: Array) -> tuple[Array, Pullback]:
        inputs = partial(keras.ops.convert_to_tensor, points.astype(_dtype(model)))
        return modules.linearise(
            model, lambda x: call.forward(x.reshape(-1, *shape)), inputs
        )

    return differentiable(linearise, flat_rows(X), _eps(model))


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
