"""CatBoost, from its JSON export."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from catboost import CatBoost, Pool
from numpy.typing import NDArray

from .._engines.base import UnsupportedModelError
from .._engines.trees.arrays import Tree, join, second_minus_first
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Coder, Reading
from .._model.boosters import catboost_loss

#: Symmetric trees are spelled out node by node, at some 200 bytes a leaf.
MOST_LEAVES = 5_000_000


def read(model: Any, X: Any) -> TreeEngine:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnsupportedModelError("it has text or embedding features")
    if model.get_tree_leaf_counts().sum() > MOST_LEAVES:
        raise UnsupportedModelError(f"its trees have over {MOST_LEAVES:,} leaves")
    export = _export(model)
    if export["features_info"].get("ctrs"):
        raise UnsupportedModelError(
            "it splits on target statistics of its categories (train it with a "
            "one_hot_max_size of at least their number of levels to avoid that)"
        )
    features = _Features.of(export["features_info"])
    scale, bias = export["scale_and_bias"]
    if "oblivious_trees" in export:
        trees = [_symmetric(tree, features) for tree in export["oblivious_trees"]]
    else:
        trees = [_nested(tree, features) for tree in export["trees"]]
    forest = join(trees, bias or np.zeros(trees[0].values.shape[1]), scale)
    if len(forest.intercept) == 2 and catboost_loss(model).startswith("MultiClass"):
        forest = second_minus_first(forest)
    coders: dict[int, Coder] = {
        info["flat_feature_index"]: _Hashes(info.get("values", []))
        for info in features.categories.values()
    }
    return TreeEngine(forest, Reading(np.float32, categorical_columns(model), coders))


def categorical_columns(model: Any) -> list[int]:
    return sorted(model.get_cat_feature_indices() + model.get_text_feature_indices())


def _export(model: Any, pool: Any = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_text(encoding="utf-8"))


@dataclass(frozen=True, eq=False)
class _Features:
    """The export's description of each numeric and each categorical feature."""

    numbers: dict[int, Any]
    categories: dict[int, Any]

    @classmethod
    def of(cls, info: dict[str, Any]) -> "_Features":
        numbers, categories = (
            {feature["feature_index"]: feature for feature in info.get(kind, [])}
            for kind in ("float_features", "categorical_features")
        )
        return cls(numbers, categories)

    def split(self, split: dict[str, Any]) -> tuple[int, float, bool, int]:
        """Its column, threshold, whether NaN goes left, and its category or -1."""
        if split["split_type"] == "OneHotFeature":
            info = self.categories[split["cat_feature_index"]]
            code = info["values"].index(split["value"])
            return info["flat_feature_index"], 0.0, False, code
        info = self.numbers[split["float_feature_index"]]
        missing_left = info["nan_value_treatment"] != "AsTrue"
        return info["flat_feature_index"], split["border"], missing_left, -1


_LEAF = (0, 0.0, False, -1)


def _symmetric(tree: dict[str, Any], features: _Features) -> Tree:
    """Spell out a tree that has one split a level, its last split at the root."""
    levels = [*map(features.split, reversed(tree["splits"] or [])), _LEAF]
    splits = np.repeat(levels, 2 ** np.arange(len(levels)), axis=0)
    n_leaves = (len(splits) + 1) // 2
    leaves = np.reshape(tree["leaf_values"], (n_leaves, -1))
    values = np.vstack([np.zeros_like(leaves[1:]), leaves])
    children = np.full((len(splits), 2), -1)
    children[: n_leaves - 1] = np.arange(1, len(splits)).reshape(-1, 2)
    return _tree(children, splits, values)


def _nested(root: dict[str, Any], features: _Features) -> Tree:
    nodes, children = [root], []
    for node in nodes:  # The list grows as it is read.
        children.append((len(nodes), len(nodes) + 1) if "split" in node else (-1, -1))
        nodes += [node["left"], node["right"]] if "split" in node else []
    splits = [features.split(n["split"]) if "split" in n else _LEAF for n in nodes]
    blank = np.zeros_like(nodes[-1]["value"])
    values = np.array([node.get("value", blank) for node in nodes], dtype=np.float64)
    return _tree(np.array(children), np.array(splits), values.reshape(len(nodes), -1))


def _tree(children: NDArray[Any], splits: NDArray[Any], values: NDArray[Any]) -> Tree:
    column, threshold, missing_left, code = splits.T
    # CatBoost sends a split's own category right, where a subset goes left.
    left, right = np.where(code >= 0, children.T[::-1], children.T)
    subsets = {node: [code[node]] for node in np.flatnonzero(code >= 0).tolist()}
    threshold = threshold.astype(np.float32)
    return Tree(left, right, column, threshold, missing_left, values, 0, subsets)


@dataclass(frozen=True, eq=False)
class _Hashes:
    """Codes values by the position of their hash, which is all that a model keeps."""

    hashes: list[int]
    known: dict[str, int] = field(default_factory=dict)  # Hashing is slow: remember.

    def __call__(self, values: NDArray[Any]) -> list[int]:
        names = [v if isinstance(v, str) else str(int(v)) for v in values.tolist()]
        if new := set(names) - self.known.keys():
            codes = {value % 2**32: code for code, value in enumerate(self.hashes)}
            self.known.update(
                {name: codes.get(h, -1) for name, h in _hash(new).items()}
            )
        return [self.known[name] for name in names]


def _hash(names: set[str]) -> dict[str, int]:
    """CatBoost has no call for its hash, but exports those of a pool with a model."""
    pool = Pool([[name] for name in names], cat_features=[0])
    table = _export(_small_model(), pool)["features_info"]["cat_features_hash"]
    return {entry["value"]: entry["hash"] % 2**32 for entry in table}


@cache
def _small_model() -> Any:
    settings = {"iterations": 1, "depth": 1, "thread_count": 1}
    model = CatBoost({**settings, "silent": True, "allow_writing_files": False})
    return model.fit([["a"], ["b"]], [0.0, 1.0], cat_features=[0])
