"""scikit-learn's histogram gradient boosting.

Nothing public holds its trees, so this reads private attributes. If a release moves
them, the model goes to the black box with that reason.
"""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..._engines.base import Engine, UnsupportedModelError
from ..._engines.composed.beside import Linked
from ..._engines.links import Elementwise
from ..._engines.trees.arrays import Tree, join
from ..._engines.trees.engine import TreeEngine
from ..._types import Indices
from .library import categorical_columns
from .trees import codes_in, reading_of


def read(model: Any, X: Any) -> Engine:
    # The model moves its categories to the front before its trees see them.
    is_number = ~np.isin(range(model.n_features_in_), categorical_columns(model))
    order = np.argsort(is_number, kind="stable")
    try:
        trees = [
            _tree(predictor, order, output)
            for iteration in model._predictors
            for output, predictor in enumerate(iteration)
        ]
        intercept = model._baseline_prediction
    except (AttributeError, ValueError) as error:  # the latter for a field of a node
        raise UnsupportedModelError(
            f"its trees are not stored as skcig expects ({error})"
        ) from error
    reading = reading_of(model, X, np.float64, "encoder")
    engine = TreeEngine(join(trees, intercept), reading)
    if is_classifier(model) or isinstance(model.loss, str):
        return engine
    # Only a named loss is known to have a margin, so here the prediction is wanted.
    link = model.loss.link
    if type(link).__name__ == "IdentityLink":
        return engine
    return Linked(engine, Elementwise(link.inverse), keeps_name=True)


def _tree(predictor: Any, order: Indices, output: int) -> Tree:
    nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    is_leaf = nodes["is_leaf"].astype(bool)
    on_categories = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.intp)),
        right=nodes["right"],
        column=order[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"],
        values=nodes["value"][:, None],
        output=output,
        subsets={
            node: codes_in(bitsets[nodes["bitset_idx"][node]])
            for node in on_categories.tolist()
        },
    )
