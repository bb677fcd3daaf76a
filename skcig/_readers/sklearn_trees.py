"""scikit-learn's decision trees, forests and gradient boosting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from .._engines.base import UnsupportedModelError
from .._engines.trees.arrays import Forest, Tree, join
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Reading
from .._engines.trees.routing import add_leaves


def read(model: Any, X: Any) -> TreeEngine:
    forest = _boosted(model) if hasattr(model, "init_") else _averaged(model)
    return TreeEngine(forest, Reading(np.float32))


def categorical_columns(model: Any) -> list[int]:
    return []


def _averaged(model: Any) -> Forest:
    trees = [read_tree(member) for member in getattr(model, "estimators_", [model])]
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


def read_tree(estimator: Any, output: int = 0) -> Tree:
    tree = estimator.tree_
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        column=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left,
        values=tree.value.reshape(tree.node_count, -1),
        output=output,
    )
