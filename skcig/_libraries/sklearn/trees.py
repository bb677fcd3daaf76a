"""scikit-learn's decision trees, forests and gradient boosting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from ..._engines.base import UnsupportedModelError
from ..._engines.trees.arrays import Forest, Tree, join
from ..._engines.trees.engine import TreeEngine
from ..._engines.trees.reading import Positions, Reading
from ..._engines.trees.routing import add_leaves
from ..._inputs import Schema
from ..._model.pieces import Chain, Link, Trees
from ..._types import Array, Indices
from .library import categorical_columns

# The values of `tree_.split_kind`, from scikit-learn 1.10 on.
_LEAF, _NUMERIC, _BITSET, _HASH = -1, 0, 1, 2

# Listing where hashed splits send each category takes about 20 bytes for each pair.
_MOST_HASHED = 10**8


def read(model: Any, X: Any) -> TreeEngine:
    forest = _boosted(model) if hasattr(model, "init_") else _averaged(model)
    return TreeEngine(forest, reading_of(model, X, np.float32, "categorical"))


def read_isolation(model: Any, X: Any) -> Chain:
    """An isolation forest's score is a function of a row's mean depth in its trees."""
    unit = len(model.estimators_) * _mean_depth(np.array(model.max_samples_))
    trees = []
    for member, features in zip(model.estimators_, model.estimators_features_):
        tree, nodes = read_tree(member), member.tree_
        if len(features) < model.n_features_in_:  # else it takes X in its own order
            tree = replace(tree, column=features[tree.column.clip(0)])
        # The rows that share a leaf count as if the tree had gone on to part them.
        depths = nodes.compute_node_depths() - 1 + _mean_depth(nodes.n_node_samples)
        trees.append(replace(tree, values=depths / unit))
    offset = model.offset_
    link = Link(lambda depth: -np.exp2(-depth) - offset, elementwise=True, smooth=True)
    return Chain([Trees(trees, dtype=np.float32), link])


def _mean_depth(n: Indices) -> Array:
    """Of a leaf in a random tree of n rows: equation 1 of Liu, Ting and Zhou (2008)."""
    harmonic = np.log(np.maximum(n - 1, 1)) + np.euler_gamma
    return np.where(n > 2, 2 * harmonic - 2 * (n - 1) / n, n - 1)


def reading_of(model: Any, X: Any, dtype: type, encoder: str) -> Reading:
    """How a model reads X, given the name of its private ``OrdinalEncoder``."""
    categorical = categorical_columns(model)
    if not categorical:
        return Reading(dtype)
    try:
        categories = model._preprocessor.named_transformers_[encoder].categories_
    except (AttributeError, KeyError) as error:
        raise UnsupportedModelError(
            "the encoder of its categories is not where skcig expects it"
        ) from error
    coders = dict(zip(categorical, map(Positions.of, categories)))
    # To the encoder, None is a category like any other.
    schema, _ = Schema.learn(X, finite=False)
    blanks = {
        j: coder.codes.get(None, np.nan)
        for j, coder in coders.items()
        if schema.is_frame and schema.template.columns[j] in schema.none_columns
    }
    return Reading(dtype, categorical, coders, blanks)


def read_tree(estimator: Any, output: int = 0) -> Tree:
    """A member of an ensemble that hands it plain numbers."""
    if categorical_columns(estimator):
        raise UnsupportedModelError("each of its trees encodes its own categories")
    return _tree(estimator.tree_, output)


def codes_in(bitset: NDArray[np.uint32]) -> Indices:
    """The members of one of scikit-learn's sets of categories."""
    octets = bitset.astype("<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))


def _averaged(model: Any) -> Forest:
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    if categorical_columns(model) and sum(map(_n_hashed, members)) > _MOST_HASHED:
        raise UnsupportedModelError(
            f"its random splits place over {_MOST_HASHED:,} categories in all"
        )
    trees = [_tree(member) for member in members]
    if is_classifier(model):
        # Each output has room for the most classes. Of two, only the second is kept.
        counts = np.atleast_1d(model.n_classes_)
        kept = np.concatenate(
            [
                i * counts.max() + np.arange(n)[int(n == 2) :]
                for i, n in enumerate(counts)
            ]
        )
        trees = [replace(tree, values=tree.values[:, kept]) for tree in trees]
    return join(trees, np.zeros(trees[0].values.shape[1]), scale=1 / len(trees))


def _boosted(model: Any) -> Forest:
    if not isinstance(model.init_, str | DummyClassifier | DummyRegressor):
        raise UnsupportedModelError(
            f"boosting starts from a {type(model.init_).__name__}, not a constant"
        )
    stages = model.estimators_
    trees = [read_tree(member, k) for stage in stages for k, member in enumerate(stage)]
    forest = join(trees, np.zeros(stages.shape[1]), scale=model.learning_rate)

    # The intercept is not public: it is what the trees leave of the margin at zero.
    leaves = np.zeros((1, stages.shape[1]))
    add_leaves(forest, np.zeros((1, len(forest.columns))), leaves)
    zero: Any = np.zeros((1, model.n_features_in_))
    if hasattr(model, "feature_names_in_"):
        zero = pd.DataFrame(zero, columns=model.feature_names_in_)
    margin = getattr(model, "decision_function", model.predict)(zero)
    return forest._replace(intercept=np.ravel(margin) - leaves[0])


def _tree(tree: Any, output: int = 0) -> Tree:
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left,
        values=tree.value.reshape(tree.node_count, -1),
        output=output,
        subsets=_subsets(tree) if hasattr(tree, "split_kind") else {},
    )


def _subsets(tree: Any) -> dict[int, Indices]:
    """For each split on categories, the codes that go left."""
    kinds = np.where(tree.children_left < 0, _LEAF, tree.split_kind)
    if not np.isin(kinds, (_LEAF, _NUMERIC, _BITSET, _HASH)).all():
        raise UnsupportedModelError("its trees have a kind of split that is unknown")
    if (kinds <= _NUMERIC).all():
        return {}
    bitsets, counts = tree._left_cat_bitset, tree._n_categories[tree.feature.clip(0)]
    return {
        node: codes_in(bitsets[node])
        if kinds[node] == _BITSET
        else _hashed_left(seed=bitsets[node, 0], n_categories=counts[node])
        for node in np.flatnonzero(kinds > _NUMERIC).tolist()
    }


def _hashed_left(seed: np.uint32, n_categories: int) -> Indices:
    """A random split sends a code left if its hash, Wellons's lowbias32, is odd."""
    x = seed ^ np.arange(n_categories, dtype=np.uint32)
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return np.flatnonzero((x ^ x >> 16) & 1)


def _n_hashed(tree: Any) -> int:
    return int(tree._n_categories[tree.feature[tree.split_kind == _HASH]].sum())
