"""XGBoost."""

import json
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from treelite.frontend import from_xgboost, from_xgboost_json

from .._engines.base import UnsupportedModelError
from .._engines.trees.arrays import join, second_minus_first
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Coder, Positions, Reading, category_levels
from .._model.boosters import native_booster
from .._types import issparse
from .treelite import load

# Before Treelite 4.8, which needs Python 3.11. Like squared error, they have no link.
_UNKNOWN_TO_TREELITE = ("reg:absoluteerror", "reg:quantileerror")


def read(model: Any, X: Any) -> TreeEngine:
    booster = native_booster(model)
    learner = json.loads(booster.save_config())["learner"]
    if learner["gradient_booster"]["name"] == "gblinear":
        raise UnsupportedModelError("the booster is 'gblinear', which has no trees")
    # After early stopping, a wrapper predicts with the best trees; a Booster with all.
    if model is not booster and hasattr(booster, "best_iteration"):
        booster = booster[: booster.best_iteration + 1]
    categorical, stored = categorical_columns(model), []
    unknown = learner["objective"]["name"] in _UNKNOWN_TO_TREELITE
    if categorical or unknown:
        export = json.loads(booster.save_raw("json"))
        if unknown:
            export["learner"]["objective"] = {"name": "reg:squarederror"}
        stored = _take_categories(export)
        forest = join(*load(from_xgboost_json, json.dumps(export)))
    else:
        forest = join(*load(from_xgboost, booster))
    if learner["learner_model_param"]["num_class"] == "2":
        forest = second_minus_first(forest)

    marker = getattr(model, "missing", np.nan)
    marked = [] if pd.isna(marker) else forest.columns.tolist()
    reading = Reading(
        np.float32,
        categorical,
        _coders(stored, X),
        missing=dict.fromkeys(marked, marker),
        absent=np.nan if issparse(X) else 0.0,
    )
    # XGBoost adds its leaves up in single precision.
    rounding = 2 * np.finfo(np.float32).eps * np.sqrt(16 + len(forest.roots))
    return TreeEngine(forest, reading, float(rounding))


def categorical_columns(model: Any) -> list[int]:
    types = native_booster(model).feature_types or []
    return [j for j, kind in enumerate(types) if kind == "c"]


def _take_categories(export: dict[str, Any]) -> list[dict[str, Any]]:
    """Remove and return the columns' categories, which Treelite does not accept."""
    booster = export["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"].pop("cats", {}).get("enc", [])


def _coders(stored: list[dict[str, Any]], X: Any) -> dict[int, Coder]:
    coders: dict[int, Coder] = {}
    for j, levels in category_levels(X).items():
        # XGBoost takes the frame's own codes if it stored no categories. Version 3.2
        # cuts text other than ASCII at the wrong bytes, so that only the training
        # frame's list of levels, whose codes are its own, is matched reliably.
        fragile = {v.encode() for v in levels if isinstance(v, str) and not v.isascii()}
        search = _SortedSearch.of(stored[j]) if stored else None
        if search is not None and fragile.issubset(search.categories):
            coders[j] = search
        else:
            coders[j] = Positions.of(levels)
    return coders


@dataclass(frozen=True, eq=False)
class _SortedSearch:
    """Codes values as XGBoost does, by bisecting the categories that it stored.

    Where XGBoost does not refuse a new category, it takes it for the next in order.
    """

    categories: list[Any]
    codes: list[float]

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "_SortedSearch":
        values = stored["values"]
        if "offsets" in stored:
            text = bytes(byte % 256 for byte in values)  # they are stored signed
            values = [text[a:b] for a, b in pairwise(stored["offsets"])]
        order = sorted(range(len(values)), key=values.__getitem__)
        return cls([values[code] for code in order], [*order, np.nan])

    def __call__(self, values: NDArray[Any]) -> list[float]:
        keys = (v.encode() if isinstance(v, str) else v for v in values.tolist())
        return [self.codes[bisect_left(self.categories, key)] for key in keys]
