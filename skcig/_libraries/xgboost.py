"""XGBoost."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from .._engines.base import Engine, UnsupportedModelError
from .._engines.composed.beside import Linked
from .._engines.links import Rowwise
from .._engines.trees.arrays import Forest, join, second_minus_first
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Reading, category_levels
from .._model.pieces import Description
from .._model.predictor import Call, Predictor
from .._types import Array
from .boosters import Booster, LevelCoder, after_coding, classifier, own_codes
from .treelite import load

_QUANTILES, _EXPECTILES = "reg:quantileerror", "reg:expectileerror"
# Some of these are known from Treelite 4.8, which needs Python 3.11.
_UNKNOWN_TO_TREELITE = ("reg:absoluteerror", _QUANTILES, _EXPECTILES)
# XGBoost keeps neighbouring expectiles at least this far apart.
_LEAST_GAP = 1e-6


class XGBoost(Booster):
    trusted = ("sklearn", "xgboost")

    @property
    def booster(self) -> Any:
        model = self.model
        return model.get_booster() if hasattr(model, "get_booster") else model

    def stamp(self) -> Any:
        is_native = isinstance(self.model, xgboost.Booster)
        return self.model.num_boosted_rounds() if is_native else None

    def stored_names(self) -> Sequence[str]:
        return self.booster.feature_names or []

    def n_features(self) -> int | None:
        return self.booster.num_features()

    @cached_property
    def calls(self) -> Predictor:
        model, is_native = self.model, self.model is self.booster
        objective = self._learner["objective"]["name"]
        shape = self._learner["learner_model_param"]
        margin = partial(self._call, output_margin=True)
        output: Call = getattr(model, "predict_proba", self._call)
        if hasattr(model, "predict_proba"):
            classes = model.classes_
        elif is_native and objective.startswith(("binary:", "multi:")):
            classes = np.arange(max(2, int(shape["num_class"])))
        else:
            classes = None
        if classes is None or int(shape["num_target"]) > 1:
            noun = "hazard ratio" if objective == "survival:cox" else "prediction"
            return Predictor(value=output, margin=margin, noun=noun)
        if objective in ("binary:logitraw", "binary:hinge"):
            return classifier(classes, None, margin)
        if objective == "multi:softmax":  # The booster itself answers with labels.
            return classifier(classes, lambda X: softmax(margin(X), axis=1), margin)
        return classifier(classes, output, margin)

    def margin_with_offset(self, X: Any, offsets: Array) -> Array:
        """XGBoost takes the offset in place of its own intercept."""
        return self._call(X, output_margin=True, base_margin=offsets)

    def trees(self, X: Any) -> Description:
        model, booster, learner = self.model, self.booster, self._learner
        if (kind := learner["gradient_booster"]["name"]) not in ("gbtree", "dart"):
            raise UnsupportedModelError(f"the booster is {kind!r}, not one of trees")
        # After early stopping, a wrapper uses the best trees; a Booster uses all.
        if model is not booster and hasattr(booster, "best_iteration"):
            booster = booster[: booster.best_iteration + 1]
        objective = learner["objective"]["name"]
        forest, stored = _load(booster, objective)
        if learner["learner_model_param"]["num_class"] == "2":
            forest = second_minus_first(forest)

        categorical, levels = self.categories(X), category_levels(X)
        by_frame = _frame_coder(stored, levels) if levels else None
        marker = self.sentinel()
        marked = [] if pd.isna(marker) else forest.columns.tolist()
        reading = Reading(
            np.float32,
            categorical,
            coders={} if by_frame else {j: stored[j] for j in levels},
            missing=dict.fromkeys(marked, marker),
            absent=np.nan if sparse.issparse(X) else 0.0,
        )
        # XGBoost adds its leaves up in single precision.
        rounding = 2 * np.finfo(np.float32).eps * np.sqrt(16 + len(forest.roots))
        margins = TreeEngine(forest, reading, float(rounding))

        def described(engine: Engine) -> Description:
            return after_coding(engine, by_frame, categorical) if by_frame else engine

        if link := _joint_link(booster, objective, margins.n_scores):
            predictions = described(Linked(margins, link, keeps_name=True))
            return {"decision_function": described(margins), "predict": predictions}
        return described(margins)

    def sentinel(self) -> float:
        marker = getattr(self.model, "missing", None)
        return np.nan if marker is None else float(marker)

    def categories(self, X: Any) -> list[int]:
        types = self.booster.feature_types or []
        return [j for j, kind in enumerate(types) if kind == "c"]

    @cached_property
    def _learner(self) -> dict[str, Any]:
        return json.loads(self.booster.save_config())["learner"]

    def _call(self, X: Any, output_margin: bool = False, **offset: Array) -> Any:
        model = self.model
        if model is not self.booster:
            # A subclass's `predict` may take none of these.
            options = {"output_margin": True, **offset} if output_margin else {}
            return model.predict(X, **options)
        # In place, gblinear cannot predict, and dart adds an offset for each tree.
        if offset or self._learner["gradient_booster"]["name"] == "gblinear":
            matrix = xgboost.DMatrix(X, enable_categorical=True, **offset)
            return model.predict(matrix, output_margin=output_margin)
        kind = "margin" if output_margin else "value"
        return model.inplace_predict(X, predict_type=kind)


def _load(booster: Any, objective: str) -> tuple[Forest, list["_SortedSearch"]]:
    """The trees, and the categories that were stored for each column, if any were."""
    unknown = objective in _UNKNOWN_TO_TREELITE
    if not unknown and "c" not in (booster.feature_types or []):
        return join(*load("from_xgboost", booster)), []
    export = json.loads(booster.save_raw("json"))
    stored = _take_categories(export)
    if unknown:
        export["learner"]["objective"] = {"name": "reg:squarederror"}
    trees, intercept = load("from_xgboost_json", json.dumps(export))
    if objective == _EXPECTILES:  # it is stored as a prediction, not as a margin
        start = np.zeros(len(intercept))
        intercept = _predict(booster, "margin") - _predict(booster, "margin", start)
    return join(trees, intercept), stored


def _predict(booster: Any, kind: str, base_margin: Array | None = None) -> Array:
    """The output for one row, whose values are all missing."""
    output = booster.inplace_predict(
        np.full((1, booster.num_features()), np.nan),
        predict_type=kind,
        base_margin=None if base_margin is None else base_margin[None],
        validate_features=False,
    )
    return np.ravel(output).astype(np.float64)


def _joint_link(booster: Any, objective: str, n_scores: int) -> Rowwise | None:
    """What keeps several quantiles or expectiles in order, from XGBoost 3.4 on."""
    if n_scores > 1 and objective == _EXPECTILES:
        return Rowwise(_expectiles, is_smooth=True)
    if n_scores > 1 and objective == _QUANTILES:
        falling = np.linspace(1e30, -1e30, n_scores)
        if (np.diff(_predict(booster, "value", falling)) > 0).all():
            return Rowwise(partial(np.sort, axis=1))
    return None


def _expectiles(margins: Array) -> Array:
    """The first margin is an expectile; each other gives the gap to the next."""
    gaps = np.logaddexp(0, margins[:, 1:]) + _LEAST_GAP
    return np.cumsum(np.hstack([margins[:, :1], gaps]), axis=1)


def _take_categories(export: dict[str, Any]) -> list["_SortedSearch"]:
    """Remove and return the columns' categories, which Treelite does not accept."""
    booster = export["learner"]["gradient_booster"]
    stored = booster.get("gbtree", booster)["model"].pop("cats", None)
    if not stored or not stored["enc"]:
        return []
    return [
        _SortedSearch.of(column, stored["sorted_idx"][start:stop])
        for column, (start, stop) in zip(
            stored["enc"], pairwise(stored["feature_segments"])
        )
    ]


def _frame_coder(
    stored: list["_SortedSearch"], levels: dict[int, pd.Index]
) -> LevelCoder | None:
    """How levels get their codes, if that depends on the other levels of a frame."""
    if not stored:  # before version 3.1, or after training on an array
        return own_codes
    keys = [key for j in levels for key in (*stored[j].keys, *_keys(levels[j]))]
    is_ascii = all(min(key, default=0) >= 0 for key in keys if isinstance(key, tuple))
    if is_ascii or not _miscuts_text():
        return None
    return lambda j, own: stored[j].find(_miscut_keys(own))


@cache
def _miscuts_text() -> bool:
    """Whether XGBoost takes a level's length in characters for bytes, as 3.2 does."""
    frame = pd.DataFrame({"level": pd.Categorical(["é"])})
    matrix = xgboost.DMatrix(frame, [0], enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, matrix, 1)
    stored = _take_categories(json.loads(booster.save_raw("json")))
    return bool(stored) and stored[0].keys != _keys(["é"])


def _keys(levels: Iterable[Any]) -> list[Any]:
    """Levels as XGBoost compares them: text is a sequence of signed bytes."""
    return [
        tuple(memoryview(v.encode()).cast("b")) if isinstance(v, str) else v
        for v in levels
    ]


def _miscut_keys(levels: pd.Index) -> list[Any]:
    """The keys that come of joining levels in UTF-8, and cutting by characters."""
    if levels.inferred_type != "string":
        return _keys(levels)
    (text,) = _keys(["".join(levels)])
    return [text[a:b] for a, b in pairwise(accumulate(map(len, levels), initial=0))]


@dataclass(frozen=True, eq=False)
class _SortedSearch:
    """Codes values as XGBoost does, by bisecting the categories that it stored.

    Where XGBoost does not refuse a new category, it takes it for the next in order.
    """

    keys: list[Any]
    codes: list[float]

    @classmethod
    def of(cls, stored: dict[str, Any], order: list[int]) -> "_SortedSearch":
        keys = stored["values"]
        if "offsets" in stored:
            keys = [tuple(keys[a:b]) for a, b in pairwise(stored["offsets"])]
        return cls([keys[code] for code in order], [*order, np.nan])

    def find(self, keys: list[Any]) -> list[float]:
        return [self.codes[bisect_left(self.keys, key)] for key in keys]

    def __call__(self, values: NDArray[Any]) -> list[float]:
        return self.find(_keys(values.tolist()))
