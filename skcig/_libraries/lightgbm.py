"""LightGBM."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .._engines.base import UnsupportedModelError
from .._engines.links import IDENTITY, Elementwise
from .._engines.trees.arrays import Tree, join, second_minus_first
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Positions, Reading, category_levels
from .._inputs import Schema
from .._model.outputs import choose_readout
from .._model.pieces import Chain, Description, Link, Sum
from .._model.predictor import Call, Predictor
from .boosters import Booster, after_coding, classifier, own_codes
from .treelite import load


class LightGBM(Booster):
    trusted = ("sklearn", "lightgbm")
    name_prefix = "Column_"

    @property
    def booster(self) -> Any:
        return getattr(self.model, "booster_", self.model)

    def stamp(self) -> Any:
        is_native = hasattr(self.model, "current_iteration")
        return self.model.current_iteration() if is_native else None

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        # An array holds the codes of its categories, which it refuses in a frame.
        takes_codes = not schema.is_frame and self.booster.pandas_categorical
        return None if takes_codes else super().feature_names(schema)

    def n_features(self) -> int | None:
        return len(self.stored_names())

    def needs_array(self, schema: Schema) -> bool:
        # It rounds an array of integers to single precision, and a frame to double.
        has_integers = any(dtype.kind in "iu" for dtype in schema.template.dtypes)
        return super().needs_array(schema) and not has_integers

    def stored_names(self) -> Sequence[str]:
        return self.booster.feature_name()

    @cached_property
    def calls(self) -> Predictor:
        model, booster = self.model, self.booster
        # Unlike `params`, the dump spells each setting out, whatever its alias.
        header = booster.dump_model(num_iteration=1)
        margin: Call = partial(model.predict, raw_score=True)
        if header["average_output"]:  # A random forest's raw score is still a sum.
            n_trees = max(booster.best_iteration, 0) or booster.current_iteration()
            margin = partial(_divided, margin, n_trees)
        objective = header.get("objective", "")  # A custom one gives no probabilities.
        if hasattr(model, "predict_proba"):
            probability = model.predict_proba if objective else None
            return classifier(model.classes_, probability, margin)
        if model is booster and objective.startswith(("binary", "multiclass")):
            classes = np.arange(max(2, header["num_class"]))
            return classifier(classes, model.predict, margin)
        return Predictor(value=model.predict, margin=margin)

    def trees(self, X: Any) -> Description:
        model, booster = self.model, self.booster
        text = booster.model_to_string()  # As `predict`, it ends at the best iteration.
        if "\nis_linear=1" in text:
            raise UnsupportedModelError(
                "with linear_tree=True the leaves are not constant"
            )
        if model is not booster and model.get_params().get("pred_early_stop"):
            raise UnsupportedModelError(
                "with pred_early_stop=True each row uses its own number of trees"
            )
        trees, intercept = _load(text)
        scale = len(intercept) / len(trees) if "\naverage_output\n" in text else 1.0
        forest = join(trees, intercept, scale)
        if len(intercept) == 2:
            forest = second_minus_first(forest)
        categorical, levels = self.categories(X), category_levels(X)
        stored = booster.pandas_categorical
        reading = Reading(
            np.float64,
            categorical,
            coders=dict(zip(levels, map(Positions.of, stored or []))),
            missing=dict.fromkeys(_zero_as_missing(text), 0.0),
        )
        engine = TreeEngine(forest, reading)
        if levels and stored is None:  # It was trained on an array.
            return after_coding(engine, own_codes, categorical)
        return engine

    def sentinel(self) -> float:
        text = self.booster.model_to_string(num_iteration=1)
        settings = "[use_missing: 1]", "[zero_as_missing: 1]"
        return 0.0 if all(setting in text for setting in settings) else np.nan

    def categories(self, X: Any) -> list[int]:
        text = self.booster.model_to_string(num_iteration=1)
        # A numeric column shows its [range], and a constant one "none".
        infos = _entries(text, "feature_infos")
        return [j for j, info in enumerate(infos) if info != "none" and info[0] != "["]


class Folds(LightGBM):
    """A ``CVBooster``, as the mean of its folds. It answers to any attribute."""

    @property
    def booster(self) -> Any:
        return self.model.boosters[0]  # They share their columns and their objective.

    def is_fitted(self) -> bool:
        return bool(self.model.boosters)

    def stamp(self) -> Any:
        return [fold.stamp() for fold in self._folds]

    def n_features(self) -> None:
        return None

    @cached_property
    def calls(self) -> Predictor:
        folds = [fold.calls for fold in self._folds]
        means: dict[str, Any] = {
            name: partial(_mean, [getattr(fold, name) for fold in folds])
            for name in ("value", "probability", "margin")
            if getattr(folds[0], name) is not None
        }
        return Predictor(folds[0].classes, **means)

    def trees(self, X: Any) -> Description:
        """The mean of the folds, each after the link that they share."""
        margins = [fold.trees(X) for fold in self._folds]
        weights = np.full(len(margins), 1 / len(margins))
        first = self._folds[0].calls
        output = "auto" if first.classes is None else "probability"
        readout = choose_readout(first, (), X, output=output)
        if readout.method == "predict_proba":
            raise UnsupportedModelError(
                "its folds' probabilities are not the sigmoid or softmax of their "
                "margins"
            )
        outputs = margins
        if readout.link is not IDENTITY:
            elementwise = isinstance(readout.link, Elementwise)
            link = Link(readout.link, elementwise, smooth=True, can_be_certain=False)
            outputs = [Chain([margin, link]) for margin in margins]
        return {
            "decision_function": Sum(margins, weights),
            "predict": Sum(outputs, weights),
            "predict_proba": Sum(outputs, weights),
        }

    @property
    def _folds(self) -> list[LightGBM]:
        return [LightGBM(booster) for booster in self.model.boosters]


def _divided(margin: Call, divisor: int, X: Any) -> Any:
    return margin(X) / divisor


def _mean(functions: Sequence[Call], X: Any) -> Any:
    return np.mean([function(X) for function in functions], axis=0)


def _load(text: str) -> tuple[list[Tree], Any]:
    # Treelite keeps the default side of a split only if it is meant for NaN. The
    # decision types 4 and 6, which mean it for zero, become their twins 8 and 10.
    twins = str.maketrans({"4": "8", "6": "10"})
    text = re.sub("\ndecision_type=.*", lambda line: line[0].translate(twins), text)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.txt")
        path.write_bytes(text.encode())
        return load("load_lightgbm_model", path)


def _zero_as_missing(text: str) -> list[int]:
    """The columns whose splits send zero the way of NaN."""
    columns = np.array(_entries(text, "split_feature"), dtype=np.intp)
    flags = np.array(_entries(text, "decision_type"), dtype=np.intp)
    # Bit 0 marks a split on categories; bits 2 and 3 say what counts as missing.
    numeric, zero = flags & 1 == 0, flags >> 2 & 3 == 1
    marked = np.unique(columns[numeric & zero])
    if np.isin(columns[numeric & ~zero], marked).any():
        raise UnsupportedModelError("only some of its trees take zero as missing")
    return marked.tolist()


def _entries(text: str, key: str) -> list[str]:
    return " ".join(re.findall(f"\n{key}=(.*)", text)).split()
