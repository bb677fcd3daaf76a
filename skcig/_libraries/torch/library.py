"""A torch module, or a function of tensors."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..._engines.links import Affine
from ..._engines.network.layers import RELU
from ..._inputs import Schema, own_copy, take_rows
from ..._model.changes import differ
from ..._model.conventions import (
    kind_of_method,
    numbering_caveat,
    predictor_of_function,
)
from ..._model.library import Library
from ..._model.pieces import Description
from ..._model.predictor import Predictor
from ..._types import Indices
from ..batches import answers_otherwise, flat_rows, kind_of_outputs, may_be_sigmoids
from ..sklearn.network import network_engine, own_layer
from .modules import gradient, problem_types, recording, to_numpy
from .network import Network, objects_named_by
from .reading import code_columns, read_network

_CLASS_LOSSES = nn.CrossEntropyLoss, nn.NLLLoss
_LABEL_LOSSES = nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss


class Torch(Library):
    takes_tensors = True
    #: How the model is called, once an input has shown that.
    _network: Network | None = None

    def stamp(self) -> Any:
        # torch counts the writes to each tensor, and has no public name for that.
        counted = (p for p in self.model.parameters() if not p.is_inference())
        return [getattr(tensor, "_version", 0) for tensor in counted]

    def column_labels(self) -> NDArray[Any] | None:
        """A config holds numbers as text."""
        named = getattr(getattr(self.model, "config", None), "id2label", None) or {}
        kept = getattr(self.model, "classes_", [named[k] for k in sorted(named)])
        labels = [int(k) if str(k).isdecimal() else k for k in np.ravel(kept).tolist()]
        return np.array(labels, object) if labels and "LABEL_0" not in labels else None

    def needs_array(self, schema: Schema) -> bool:
        return True

    def opened(self, X: Any) -> Library:
        homes = (type(self.model).eval, type(self.model).train)
        is_own = [not home.__module__.startswith("torch.") for home in homes]
        if is_own == [True, False] and self.model.training:
            raise ValueError(
                "The module has an eval of its own, and no train to undo it. Call "
                "model.eval() first."
            )
        return self

    def claims_function(self, X: Any) -> bool:
        """It is taken to if it has a gradient, or runs on nothing but tensors."""
        if self.hints.needs_tensors:
            return not self._is_for_jax(X)
        if self.hints.tensors or _names_torch(self.model) or self._refuses_arrays(X):
            network, has_gradient = _on_tensors(self.model, X)
            if network and (has_gradient or self._refuses_arrays(X)):
                rows = take_rows(X, slice(32))
                if self.hints.tensors or not _minds_conversion(
                    network, [own_copy(rows)], rows
                ):
                    self._network = network
        return self._network is not None

    def predictor(self, X: Any) -> Predictor:
        network = self.network(X)
        eps, outputs = network.precision(X), network(X)
        kind = kind_of_method(self.model) or kind_of_outputs(outputs, eps)
        may_be_labels = self.hints.finds_labels and outputs[0].size > 1
        if kind == "probability" and may_be_labels and network.ends_in_sigmoids(X):
            kind = "sigmoids"
        if kind is None and not may_be_sigmoids(outputs, self.hints.returns):
            kind = self.kind_of_columns(X, outputs.shape[-1])
        predictor = predictor_of_function(network, X, self.hints.returns, kind, eps)
        predictor = replace(predictor, integers=network.integers)
        labels = self.column_labels()
        if not (predictor.classes is None or labels is None or predictor.caveat):
            caveat = numbering_caveat(labels.tolist(), predictor.classes)
            predictor = replace(predictor, caveat=caveat)
        lacks_logits = predictor.classes is not None and predictor.margin is None
        if lacks_logits and (logits := network.before_last_link(X)):
            self.use(logits)
            return replace(predictor, margin=logits, hides_margin=True)
        return predictor

    def kind_of_columns(self, X: Any, n_columns: int) -> str | None:
        """What the model shows several columns to be. A forecaster has several too."""
        network = self.network(X)
        parts = list(network.holder.modules())
        problems = problem_types(network.holder, n_columns)
        if "regression" in problems:  # Hugging Face calls any head's output its logits
            return "value"
        has_label_loss = any(isinstance(part, _LABEL_LOSSES) for part in parts)
        has_class_loss = any(isinstance(part, _CLASS_LOSSES) for part in parts)
        is_one_head = self.hints.select is None  # else a loss may be another head's
        if self.hints.finds_labels:
            if "multi_label_classification" in problems:
                return "labels"
            if has_label_loss:  # with both, either may be that of these columns
                return "labels" if is_one_head and not has_class_loss else None
        has_classes = has_class_loss or any(
            _has_classes(part, n_columns) for part in parts
        )
        is_logit = (has_classes and is_one_head) or network.picks_logits(X)
        return "logit" if is_logit else None

    def read(self, X: Any, engine: str) -> Description | None:
        network = self.network(X)
        stack = None if engine == "torch" else _read_stack(network, X)
        return stack or read_network(network, X)

    def is_smooth(self) -> bool:
        return True

    def categories(self, X: Any) -> Indices:
        return np.flatnonzero(code_columns(self.network(X), X))

    def minds_dtypes(self, dtypes: Sequence[str], X: Any, spread: float) -> bool:
        network = self.network(X)
        try:
            own = network.given(dtypes)(X)
        except Exception:  # it cannot take the user's dtypes, so any answer will do
            return False
        return differ(own, ours := network(X), ours, spread)

    def minds_conversion(self, inputs: list[Any], X: Any) -> bool:
        return _minds_conversion(self.network(X), inputs, X)

    def network(self, X: Any) -> Network:
        """The call whose output is read: the margin's, where there is one."""
        if self._network is None:
            hints = self.hints
            self._network = Network.find(
                self.model, X, hints.bundle, hints.select, self.options
            )
        return self._network

    def use(self, network: Network) -> None:
        """Read this call of the model from now on."""
        self._network = network

    def _is_for_jax(self, X: Any) -> bool:
        """Whether a function of several inputs refuses tensors, and JAX claims it."""
        if "jax" not in sys.modules:
            return False
        with suppress(TypeError, ValueError):
            self.network(X)
            return False
        from ..jax import Jax

        return Jax(self.model, self.hints).claims_function(X)

    def _refuses_arrays(self, X: Any) -> bool:
        try:
            self.model(own_copy(take_rows(X, slice(4))))
        except Exception as error:  # any other fault comes up again when it is called
            return isinstance(error, AttributeError | TypeError)
        return False


def _has_classes(module: nn.Module, n: int) -> bool:
    """Whether a module counts or names so many classes."""
    counts = [getattr(module, name, None) for name in ("num_classes", "n_classes")]
    labels = getattr(getattr(module, "config", None), "id2label", None) or {}
    if "LABEL_0" not in repr(labels):  # which any config has by default
        counts.append(len(labels))
    counts.append(np.size(getattr(module, "classes_", ())))
    return any(isinstance(c, Integral) and c == n for c in counts)


def _names_torch(function: Any) -> bool:
    packages = torch, nn, nn.functional
    return any(
        isinstance(item, torch.Tensor | nn.Module)
        or (inspect.ismodule(item) and item in packages)
        for item in objects_named_by(function)
    )


def _minds_conversion(network: Network, inputs: list[Any], X: Any) -> bool:
    network = replace(network, before_link=False)
    own = partial(network.on_own_inputs, inputs)
    return answers_otherwise(own, network, network.precision, X)


def _on_tensors(function: Any, X: Any) -> tuple[Network | None, bool]:
    """The call of a function if it takes tensors; and whether it has a gradient."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of torch.tensor(tensor), for one
            network = Network.find(function, X)
            with recording(network.holder):
                (x,) = network.tensors(flat_rows(X, slice(2)))
                x = x.requires_grad_().clone() if x.is_floating_point() else x
                output = network.forward([x])
                if x.requires_grad:
                    gradient(output, x, torch.ones_like(output), strict=False)
    except Exception:
        return None, False
    return network, output.requires_grad


def _read_stack(network: Network, X: Any) -> Description | None:
    """The exact engine, for a stack of Linear and ReLU; else None."""
    if not network.is_plain(X):
        return None
    layers: list[Affine] = []
    is_flat, is_rectified = len(np.shape(X)) == 2, False
    for part in _parts(network.model):
        kind = type(part) if _is_unhooked(part) else None
        if kind is nn.Flatten and (part.start_dim, part.end_dim) == (1, -1):
            is_flat = True
        elif kind is nn.ReLU and layers:
            is_rectified = True
        elif kind is nn.Linear and is_flat:
            weight = to_numpy(part.weight).T
            bias = (
                np.zeros(weight.shape[1]) if part.bias is None else to_numpy(part.bias)
            )
            layer = own_layer(weight, bias)
            if layers and not is_rectified:
                layer = layers.pop().then(layer)
            layers.append(layer)
            is_rectified = False
        elif kind not in (nn.Identity, nn.Dropout):
            return None
    if not layers:
        return None
    if is_rectified:
        width = len(layers[-1].offset)
        layers.append(own_layer(np.eye(width), np.zeros(width)))
    return network_engine(layers, RELU, torch.finfo(network.dtype).eps)


def _parts(module: Any) -> Iterator[Any]:
    """The modules that nested Sequentials run, in order."""
    is_stack = isinstance(module, nn.Sequential) and all(
        getattr(type(module), name) is getattr(nn.Sequential, name)
        for name in ("forward", "__call__")
    )
    if is_stack and _is_unhooked(module):
        for child in module:
            yield from _parts(child)
    else:
        yield module


def _is_unhooked(module: Any) -> bool:
    """Whether the module does what its class does, with no hook or patch."""
    hooked = module._forward_hooks or module._forward_pre_hooks
    return not hooked and "forward" not in vars(module)
