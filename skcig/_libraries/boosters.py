"""What the libraries of gradient boosting share.

Each has a native booster, and scikit-learn wrappers that hold one. A multi-label
classifier is taken as a regressor of its labels' probabilities.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .._inputs import Schema, as_table
from .._inputs.labels import displaced
from .._model.library import Library
from .._model.pieces import Chain, Columnwise, Description
from .._model.predictor import Call, Predictor, last_column
from .._model.trust import is_altered
from .._types import Array

#: Maps a column's position, and all the levels of its dtype, to their codes.
LevelCoder = Callable[[int, pd.Index], Any]


class Booster(Library, ABC):
    """A subclass says how to call the trees, and how to read them."""

    #: What comes before its position, in the name given to a column of an array.
    name_prefix: ClassVar[str] = ""

    @abstractmethod
    def stored_names(self) -> Sequence[str]:
        """The column names in the native booster, which may have made them up."""

    @cached_property
    @abstractmethod
    def calls(self) -> Predictor:
        """The ways to call the model, as the library made it."""

    @abstractmethod
    def trees(self, X: Any) -> Description:
        """The model's margin."""

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        names = self.stored_names()
        # A frame whose labels are 0, 1, ... has them too, and perhaps in another order.
        labels = list(map(str, getattr(schema.template, "columns", ())))
        is_turned = set(names) <= set(labels) and displaced(names, labels)
        is_nameless = are_made_up(names, self.name_prefix) and not is_turned
        return None if is_nameless else list(names)

    def needs_array(self, schema: Schema) -> bool:
        # It reads the codes of categories, which an array would lose.
        dtypes = schema.template.dtypes
        has_codes = any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes)
        return super().needs_array(schema) and not has_codes

    def predictor(self, X: Any) -> Predictor:
        """A wrapper has the last word: it may have a threshold, or be a subclass."""
        model, predictor = self.model, self.calls
        if predictor.classes is not None and hasattr(type(model), "predict_proba"):
            label = partial(_as_classes, model.predict, predictor.classes)
            # With an objective of the user's own, `predict` may give scores instead.
            if predictor.probability or _gives_labels(label, X, predictor.classes):
                predictor = replace(predictor, label=label)
            if is_altered(model, ["predict_proba"]):
                predictor = replace(predictor, probability=model.predict_proba)
        if predictor.margin is not None and is_altered(model):
            try:
                predictor.margin(X)
            except (TypeError, ValueError):  # its methods no longer expect margins
                predictor = replace(predictor, margin=None)
        is_binary = predictor.classes is not None and len(predictor.classes) == 2
        if is_binary and predictor.probability is not None:
            second = partial(last_column, predictor.probability)
            predictor = replace(predictor, probability=second)
        return predictor

    def read(self, X: Any, engine: str) -> Description | None:
        return None if engine == "blackbox" else self.trees(X)

    def margin_with_offset(self, X: Any, offsets: Array) -> Array | None:
        assert self.calls.margin is not None
        margin = np.asarray(self.calls.margin(X))
        return (margin + offsets).astype(margin.dtype)


def classifier(classes: Any, probability: Call | None, margin: Call) -> Predictor:
    if len(classes) == 2:
        margin = partial(_binary_margin, margin)
    return Predictor(np.asarray(classes), probability=probability, margin=margin)


def are_made_up(names: Sequence[str], prefix: str) -> bool:
    """Whether these are the names that a booster gives the columns of an array."""
    return all(name == f"{prefix}{j}" for j, name in enumerate(names))


def own_codes(column: int, levels: pd.Index) -> Any:
    return np.arange(len(levels))


def after_coding(
    description: Description, coder: LevelCoder, categorical: Sequence[int]
) -> Chain:
    """A description of codes, as one of frames; ``categorical`` columns never blend.

    A booster that stored no categories takes a frame's own codes, so that one level
    means different things in frames that list different levels. An engine sees only
    values, so the codes are made in a step before it.
    """
    step = Columnwise(partial(_coded, coder), categorical=categorical)
    return Chain({"codes": step, "": description})


def _coded(coder: LevelCoder, X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(as_table(X)).copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            codes = np.append(coder(j, dtype.categories), np.nan)  # missing is -1
            frame.isetitem(j, codes[frame.iloc[:, j].cat.codes])
    return frame


def _binary_margin(margin: Call, X: Any) -> Any:
    """One score, even where a multi-class objective gave each of two classes one."""
    scores = margin(X)
    return scores if scores.ndim == 1 else scores[:, 1] - scores[:, 0]


def _gives_labels(label: Call, X: Any, classes: Any) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # LightGBM says that it does not
        return bool(np.isin(label(X), classes).all())


def _as_classes(predict: Call, classes: Any, X: Any) -> Any:
    """CatBoost predicts some labels, such as booleans, as text."""
    labels = np.ravel(predict(X))
    if classes.dtype.kind in "OU" or labels.dtype.kind not in "OU":
        return labels
    return classes[pd.Index(classes.astype(str)).get_indexer(labels.astype(str))]
