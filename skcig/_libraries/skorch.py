"""A skorch net, which is read as its module would be alone."""

from contextlib import suppress
from functools import partial
from operator import eq
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import is_classifier

from .._model.library import Hints, Library
from .._model.pieces import Description
from .._model.predictor import Call, Predictor
from .._types import Indices
from .batches import INPUT_ERRORS, as_numbers, check_padding, refusal
from .torch.library import Torch
from .torch.modules import Group, evaluating, placement, to_numpy


class Skorch(Library):
    def is_fitted(self) -> bool:
        return bool(self.model.initialized_)

    def scoring_method(self) -> str:
        return "predict_proba" if is_classifier(self.model) else "predict"

    def predictor(self, X: Any) -> Predictor:
        """The net's own methods, and its module's output if that precedes a link."""
        net, module = self.model, self._module(X)
        taken = module.network(X).dtypes[0] if module else placement(net.module_)[1]
        dtype = to_numpy(torch.empty(0, dtype=taken)).dtype
        predict = partial(self._call, net.predict, dtype)
        eps = 0.0 if module is None else module.network(X).precision(X)
        if not is_classifier(net):
            return Predictor(value=predict, precision=eps)
        probability = partial(self._call, net.predict_proba, dtype)
        probabilities = probability(X)
        # With several labels a row, each has a sigmoid, and skorch gives 1 - p and p.
        if is_multilabel := probabilities.ndim == 3:
            probability = partial(_of_each_label, probability)
            probabilities = probability(X)
        margin = None if module is None else module.network(X)
        if margin is not None:
            scores = margin(X)
            is_alike = scores.shape == probabilities.shape
            if is_alike and np.allclose(scores, probabilities, atol=1e-5):
                margin = None
        n_columns = probabilities.shape[1]
        if is_multilabel and margin is None and n_columns > 1:  # it ends in sigmoids
            outputs = (np.arange(2),) * n_columns
            return Predictor(probability=probability, outputs=outputs, precision=eps)
        classes = np.arange(max(n_columns, 2))
        # Whatever its classes_ say, its predict gives positions, unless it is replaced.
        if not is_multilabel and type(net).predict.__module__.split(".")[0] != "skorch":
            classes = _labels_or(classes, net, predict(X), probabilities.argmax(axis=1))
        return Predictor(
            classes,
            probability=probability,
            margin=margin,
            label=None if is_multilabel else predict,
            exclusive=n_columns == 1 or not is_multilabel,
            hides_margin=True,
            precision=eps,
        )

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        threshold = getattr(self.model, "threshold", None)
        return None if threshold is None else (threshold, True)

    def read(self, X: Any, engine: str) -> Description | None:
        module = self._module(X)
        return module and module.read(X, engine)

    def is_smooth(self) -> bool:
        return True

    def categories(self, X: Any) -> Indices:
        module = self._module(X)
        return np.empty(0, np.intp) if module is None else module.categories(X)

    def _module(self, X: Any) -> Torch | None:
        """The module, ready to be read; None if only skorch can call it."""
        for select in (None, 0):  # of a tuple of outputs, skorch uses the first
            with suppress(*INPUT_ERRORS):
                module = Torch(self.model.module_, Hints(select=select))
                network = module.network(X)
                if is_classifier(self.model):
                    module.use(network.before_last_link(X) or network)
                return module
        return None

    def _call(self, method: Call, dtype: Any, X: Any) -> NDArray[Any]:
        array, parts = as_numbers(X).astype(dtype), list(vars(self.model).values())
        modules = Group(part for part in parts if isinstance(part, torch.nn.Module))
        # skorch leaves its modules in evaluation mode, and its loader draws a seed.
        with evaluating(modules), torch.random.fork_rng(devices=[]):
            try:
                outputs = np.asarray(method(array))
            except INPUT_ERRORS as error:
                advice = (
                    "Pass X as for net.predict, as one array, with codes that its "
                    "embeddings know. If the module has several inputs, pass "
                    "net.module_ instead of the net, and X as a tuple or dict."
                )
                raise refusal(array, error, advice) from None
        check_padding(outputs, array)
        return outputs


def _labels_or(positions: Indices, net: Any, labels: Any, best: Indices) -> Any:
    """The net's ``classes_``, if it predicts those for the ``best`` columns."""
    own, labels = np.asarray(getattr(net, "classes_", ())), np.ravel(labels).tolist()
    if own.shape != positions.shape:
        return positions
    return max(positions, own, key=lambda c: sum(map(eq, c[best].tolist(), labels)))


def _of_each_label(probability: Call, X: Any) -> NDArray[Any]:
    return probability(X)[:, 1]
