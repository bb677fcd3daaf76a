"""Exact integrated gradients for tree models.

A reader for each library turns its model into a forest (``arrays``) and the way it
reads its input (``reading``). The readers import Numba, so they are imported late.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._models.boosters import booster_library
from ..._models.space import Space
from ..base import Engine

__all__ = ["categorical_columns", "read_trees"]

_SKLEARN_SOURCES = {
    "DecisionTree": "sklearn",
    "RandomForest": "sklearn",
    "ExtraTrees": "sklearn",
    "GradientBoosting": "sklearn",
    "HistGradientBoosting": "histogram",
}


def read_trees(model: Any, space: Space) -> Engine | None:
    """The engine for a fitted tree model; None for any other model.

    Raises UnsupportedModelError for a tree model that cannot be explained exactly.
    """
    reader = _reader(model)
    return None if reader is None else reader.read(model, space)


def categorical_columns(model: Any) -> NDArray[np.intp]:
    """The positions of the columns that a tree model itself treats as categories."""
    reader = _reader(model)
    columns = [] if reader is None else reader.categorical_columns(model)
    return np.array(columns, dtype=np.intp)


def _reader(model: Any) -> ModuleType | None:
    source = booster_library(model) or _sklearn_source(model)
    return None if source is None else import_module(f".from_{source}", __name__)


def _sklearn_source(model: Any) -> str | None:
    for base in type(model).__mro__:
        family = base.__name__.removesuffix("Regressor").removesuffix("Classifier")
        if base.__module__.startswith("sklearn.") and family in _SKLEARN_SOURCES:
            return _SKLEARN_SOURCES[family]
    return None
