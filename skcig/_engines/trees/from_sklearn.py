"""scikit-learn's decision trees, forests and gradient boosting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from ..._models.space import Space
from ..base import UnsupportedModelError
from .arrays import Forest, Tree, join
from .engine import TreeEngine
from .reading import Reading
from .routing import add_leaves


def read(model: Any, space: Space) -> TreeEngine:
    forest = _boosted(model) if hasattr(model, "init_") else _averaged(model)
    return TreeEngine(forest, Reading(np.float32))


def categorical_columns(model: Any) -> list[int]:
    return []


def _averaged(model: Any) -> Forest:
    if is_classifier(model) and model.n_outputs_ > 1:
        raise UnsupportedModelError("the classifier has several outputs")
    trees = [_tree(member) for member in getattr(model, "estimators_", [model])]
    if is_classifier(model) and len(model.classes_) == 2:
        trees = [replace(tree, values=tree.values[:, 1:]) for tree in trees]
    return join(trees, np.zeros(trees[0].values.shape[1]), scale=1 / len(trees))


def _boosted(model: Any) -> Forest:
    if not isinstance(model.init_, str | DummyClassifier | DummyRegressor):
        raise UnsupportedModelError(
            f"boosting starts from a {type(model.init_).__name__}, not a constant"
        )
    stages = model.estimators_
    trees = [_tree(member, k) for stage in stages for k, member in enumerate(stage)]
    forest = join(trees, np.zeros(stages.shape[1]), scale=model.learning_rate)

    # The intercept is not public: it is what the trees leave of the margin at zero.
    leaves = np.zeros((1, stages.shape[1]))
    add_leaves(forest, np.zeros((1, len(forest.columns))), leaves)
    zero: Any = np.zeros((1, model.n_features_in_))
    if hasattr(model, "feature_names_in_"):
        zero = pd.DataFrame(zero, columns=model.feature_names_in_)
    margin = getattr(model, "decision_function", model.predict)(zero)
    return forest._replace(intercept=np.ravel(margin) - leaves[0])


def _tree(estimator: Any, output: int = 0) -> Tree:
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
