"""Treelite's format, in which XGBoost and LightGBM arrive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._engines.base import UnsupportedModelError
from .._engines.trees.arrays import Tree

# From Treelite's serialization format, version 4.
_LEAF, _NUMERICAL_NODE, _CATEGORICAL_NODE = 0, 1, 2
_LESS_THAN, _AT_MOST = 2, 3


def load(loader: str, source: Any) -> tuple[list[Tree], Any]:
    """The trees and the intercept of a model, by a loader in ``treelite.frontend``."""
    treelite = _library()
    try:
        model = getattr(treelite.frontend, loader)(source)
    except treelite.TreeliteError as error:
        reason = str(error).splitlines()[0]
        raise UnsupportedModelError(f"Treelite cannot read it ({reason})") from error
    if model.num_tree == 0:
        raise UnsupportedModelError("the model has no trees")
    header = model.get_header_accessor().get_field
    # A tree that serves every class or every target has -1 there.
    outputs = np.maximum(np.maximum(header("class_id"), header("target_id")), 0)
    width = int(header("leaf_vector_shape").prod())
    trees = [
        _tree(model.get_tree_accessor(t).get_field, output, width)
        for t, output in enumerate(outputs.tolist())
    ]
    return trees, header("base_scores").copy()


def _library() -> Any:
    try:
        import treelite
    except Exception as error:  # not only OSError: it has its own for a missing file
        reason = str(error).partition("\n")[0]
        raise UnsupportedModelError(
            f"Treelite, which reads its trees, failed to load ({reason}). For the "
            "exact and much faster engine, install OpenMP (on macOS, `brew install "
            "libomp`), or reinstall treelite"
        ) from error
    return treelite


def _tree(field: Callable[[str], Any], output: int, width: int) -> Tree:
    kinds, comparisons = field("node_type"), field("cmp")
    categorical = kinds == _CATEGORICAL_NODE
    is_ordered = (comparisons == _LESS_THAN) | (comparisons == _AT_MOST)
    numerical = (kinds == _NUMERICAL_NODE) & is_ordered
    if not (numerical | categorical | (kinds == _LEAF)).all():
        raise UnsupportedModelError("its trees have a kind of split that is unknown")

    # The fields are views of memory that Treelite frees with the model: copy them.
    left, right = field("cleft").copy(), field("cright").copy()
    missing_left = field("default_left").astype(bool)
    threshold = field("threshold").astype(np.float64)
    np.nextafter(threshold, -np.inf, out=threshold, where=comparisons == _LESS_THAN)

    if width == 1:
        values = field("leaf_value").astype(np.float64)[:, None]
    else:
        starts = field("leaf_vector_begin").astype(np.intp)[:, None]
        values = field("leaf_vector").take(starts + np.arange(width), mode="clip")

    subsets = {}
    if categorical.any():
        codes = field("category_list").copy()
        begin, end = field("category_list_begin"), field("category_list_end")
        nodes = np.flatnonzero(categorical).tolist()
        subsets = {node: codes[begin[node] : end[node]] for node in nodes}
        swap = categorical & field("category_list_right_child").astype(bool)
        left, right = np.where(swap, right, left), np.where(swap, left, right)
        missing_left ^= swap
    column = field("split_index").copy()
    return Tree(left, right, column, threshold, missing_left, values, output, subsets)
