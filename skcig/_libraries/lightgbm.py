"""LightGBM."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .._engines.base import UnsupportedModelError
from .._engines.links import IDENTITY, Elementwise
from .._engines.trees.arrays import Tree, join, second_minus_first
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Positions, Reading, category_levels
from .._model.boosters import Folds, booster_predictor, native_booster
from .._model.outputs import choose_readout
from .._reading.pieces import Chain, Description, Link, Sum
from .boosters import after_coding, own_codes
from .treelite import load


def read(model: Any, X: Any) -> Description:
    booster = native_booster(model)
    text = booster.model_to_string()  # Like `predict`, it ends at the best iteration.
    if "\nis_linear=1" in text:
        raise UnsupportedModelError("with linear_tree=True the leaves are not constant")
    if model is not booster and model.get_params().get("pred_early_stop"):
        raise UnsupportedModelError(
            "with pred_early_stop=True each row uses its own number of trees"
        )
    trees, intercept = _load(text)
    averaged = "\naverage_output\n" in text
    forest = join(trees, intercept, len(intercept) / len(trees) if averaged else 1.0)
    if len(intercept) == 2:
        forest = second_minus_first(forest)
    categorical, levels = categorical_columns(model), category_levels(X)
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


def read_folds(model: Folds, X: Any) -> Description:
    """The mean of the folds, each after the link that they share."""
    margins = [read(fold, X) for fold in model.boosters]
    weights = np.full(len(margins), 1 / len(margins))
    predictor = booster_predictor(model.boosters[0])
    assert predictor is not None
    output = "auto" if predictor.classes is None else "probability"
    readout = choose_readout(predictor, (), X, output=output)
    if readout.method == "predict_proba":
        raise UnsupportedModelError(
            "its folds' probabilities are not the sigmoid or softmax of their margins"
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


def categorical_columns(model: Any) -> list[int]:
    text = native_booster(model).model_to_string(num_iteration=1)
    # A numeric column shows its [range], and a constant one "none".
    infos = _entries(text, "feature_infos")
    return [j for j, info in enumerate(infos) if info != "none" and info[0] != "["]


def _load(text: str) -> tuple[list[Tree], Any]:
    # Treelite keeps the default side of a split only if it is meant for NaN. The
    # decision types 4 and 6, which mean it for zero, become their twins 8 and 10.
    def for_nan(line: re.Match[str]) -> str:
        return line[0].replace("4", "8").replace("6", "10")

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.txt")
        path.write_bytes(re.sub("\ndecision_type=.*", for_nan, text).encode())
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
