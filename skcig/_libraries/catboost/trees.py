"""CatBoost, from its JSON export.

One of its splits may take several ordinary ones to spell. So the trees are first read
as *outlines*, whose nodes hold only the number of a question, and each question is
then put in wherever it is asked.
"""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from catboost import CatBoost, Pool
from numpy.typing import NDArray

from ..._engines.base import UnsupportedModelError
from ..._engines.trees.arrays import NODE, Forest, Tree, join, second_minus_first
from ..._engines.trees.engine import TreeEngine
from ..._engines.trees.reading import Coder, Reading
from ..._types import Indices
from .statistics import ExportedFeatures, Json, too_large

#: Symmetric trees are spelled out node by node, at some 200 bytes a leaf.
MOST_LEAVES = 5_000_000
#: With its questions put in, a forest may be as large as the largest without any.
MOST_NODES = 2 * MOST_LEAVES
#: The tables of target statistics, as CatBoost stores them. Their JSON is far larger.
MOST_TABLE_BYTES = 30_000_000

_SEVERAL_TARGETS = ("MultiRMSE", "MultiLogloss", "MultiCrossEntropy", "SurvivalAft")


def read(model: Any) -> TreeEngine:
    _check_readable(model)
    export = _export(model)
    _check_one_target(model, export)
    features, splits = ExportedFeatures(export), _distinct_splits(export)
    questions = features.questions(list(splits.values()))
    numbers = {index: number for number, index in enumerate(splits)}
    if "oblivious_trees" in export:
        sizes = [len(question.left) for question in questions]
        trees = [_symmetric(t, numbers, sizes) for t in export["oblivious_trees"]]
    else:
        trees = [_nested(tree, numbers) for tree in export["trees"]]
    scale, bias = export["scale_and_bias"]
    forest = join(trees, bias or np.zeros(trees[0].values.shape[1]), scale)
    if questions:
        forest = _filled_in(forest, join(questions, [0.0]))
    if len(forest.intercept) == 2 and loss_of(model).startswith("MultiClass"):
        forest = second_minus_first(forest)
    coders: dict[int, Coder] = {j: _Hashes(h) for j, h in features.hashes.items()}
    return TreeEngine(forest, Reading(np.float32, categorical_columns(model), coders))


def categorical_columns(model: Any) -> list[int]:
    return sorted(model.get_cat_feature_indices() + model.get_text_feature_indices())


def loss_of(model: Any) -> str:
    """The loss of a fitted model, if it is known."""
    if "params" not in model.get_metadata():  # A sum of models has none.
        return str(model.get_params().get("loss_function", ""))
    return str(model.get_all_params()["loss_function"])


def _export(model: Any, pool: Any = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_text(encoding="utf-8"))


def _check_readable(model: Any) -> None:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnsupportedModelError("it has text or embedding features")
    if model.get_tree_leaf_counts().sum() > MOST_LEAVES:
        raise UnsupportedModelError(f"its trees have over {MOST_LEAVES:,} leaves")
    if model.get_cat_feature_indices() and _table_bytes(model) > MOST_TABLE_BYTES:
        raise too_large(f"take over {MOST_TABLE_BYTES // 10**6} MB")


def _check_one_target(model: Any, export: Json) -> None:
    """Each target has tables of its own, but the export gives them all one name."""
    kinds = {ctr["ctr_type"] for ctr in export["features_info"].get("ctrs", [])}
    if kinds - {"Counter"} and loss_of(model).startswith(_SEVERAL_TARGETS):
        raise UnsupportedModelError(
            "it has target statistics for several targets, which CatBoost does not "
            "export (train it with a one_hot_max_size of at least the number of levels "
            "to avoid that)"
        )


def _table_bytes(model: Any) -> int:
    """Roughly: the model's file less the trees, at 40 bytes a leaf and its values."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.cbm")
        model.save_model(str(path))
        size = path.stat().st_size
    n_leaves = int(model.get_tree_leaf_counts().sum())
    return int(size - 40 * n_leaves - model.get_leaf_values().nbytes)


def _distinct_splits(export: Json) -> dict[int, Json]:
    """The splits that the trees use, by CatBoost's own index."""
    splits = [s for t in export.get("oblivious_trees", []) for s in t["splits"] or []]
    for root in export.get("trees", []):
        splits += [node["split"] for node in _nodes(root) if "split" in node]
    return {split["split_index"]: split for split in splits}


def _nodes(root: Json) -> list[Json]:
    """The nodes of a nested tree, breadth first."""
    nodes = [root]
    for node in nodes:  # The list grows as it is read.
        nodes += [node["left"], node["right"]] if "split" in node else []
    return nodes


def _symmetric(tree: Json, numbers: dict[int, int], sizes: list[int]) -> Tree:
    """The outline of a tree that asks one question a level."""
    # The last split is the highest bit of a leaf's position, and so its first axis.
    asked = [numbers[split["split_index"]] for split in reversed(tree["splits"] or [])]
    leaves = np.reshape(tree["leaf_values"], (*[2] * len(asked), -1))
    # Any order of the levels will do, and each has twice the copies of the one above.
    order = sorted(range(len(asked)), key=lambda level: -sizes[asked[level]])
    leaves = leaves.transpose(*order, -1).reshape(2 ** len(asked), -1)
    levels = [*(asked[level] for level in order), -1]
    values = np.vstack([np.zeros_like(leaves[1:]), leaves])
    return _outline(np.repeat(levels, 2 ** np.arange(len(levels))), values)


def _nested(root: Json, numbers: dict[int, int]) -> Tree:
    nodes = _nodes(root)
    asked = [numbers[n["split"]["split_index"]] if "split" in n else -1 for n in nodes]
    blank = np.zeros_like(nodes[-1]["value"])
    values = np.array([node.get("value", blank) for node in nodes], dtype=np.float64)
    return _outline(np.array(asked), values.reshape(len(nodes), -1))


def _outline(asked: Indices, values: NDArray[Any]) -> Tree:
    """A tree with questions for columns, given breadth first; a leaf asks -1."""
    right = np.where(asked < 0, -1, 2 * np.cumsum(asked >= 0))
    blank = np.zeros(len(asked), dtype=bool)
    return Tree(right - 1, right, asked, blank, blank, values)


def _filled_in(outlines: Forest, questions: Forest) -> Forest:
    """The forest in which each node of the outlines has become its question."""
    is_split = outlines.nodes["left"] >= 0
    # A question's two leaves stay behind: the children of the node take their place.
    counts = np.where(is_split, questions.sizes[outlines.nodes["column"]] - 2, 1)
    if counts.sum() > MOST_NODES:
        raise too_large(f"take over {MOST_NODES:,} nodes to spell out")
    starts = np.cumsum(counts) - counts
    nodes = np.empty(counts.sum(), NODE)
    nodes[starts[~is_split]] = outlines.nodes[~is_split]
    for count in np.unique(counts[is_split]):  # Questions of one size go in together.
        at = np.flatnonzero(is_split & (counts == count))
        asking, steps = outlines.nodes[at], np.arange(count)
        roots = questions.roots[asking["column"], None]
        places = starts[at, None] + steps
        copies = questions.nodes[roots + steps]
        yes, no = starts[asking["right"]], starts[asking["left"]]
        targets = np.column_stack([places, yes, no])
        for side in ("left", "right"):
            copies[side] = np.take_along_axis(targets, copies[side] - roots, axis=1)
        nodes[places] = copies
    return outlines._replace(
        nodes=nodes,
        roots=starts[outlines.roots],
        sizes=np.add.reduceat(counts, outlines.roots),
        subsets=questions.subsets,
        columns=questions.columns,
        depth=outlines.depth * questions.depth,  # A bound: it only sizes buffers.
    )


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
