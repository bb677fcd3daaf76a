"""scikit-learn's histogram gradient boosting."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from treelite.sklearn import import_model

from .._engines.trees.arrays import join
from .._engines.trees.engine import TreeEngine
from .._engines.trees.reading import Positions, Reading
from .._inputs import Schema
from .treelite import load


def read(model: Any, X: Any) -> TreeEngine:
    categorical = categorical_columns(model)
    if not categorical:
        return TreeEngine(join(*load(import_model, model)), Reading(np.float64))

    # The model encodes its categories, and moves them to the front, in a private
    # step. Treelite follows that for integer categories only, so it gets the bare
    # trees and the step is done here.
    bare = copy(model)
    encoder, bare._preprocessor = (
        model._preprocessor.named_transformers_["encoder"],
        None,
    )
    trees, intercept = load(import_model, bare)
    order = np.argsort(~model.is_categorical_, kind="stable")
    trees = [replace(tree, column=order[tree.column]) for tree in trees]
    coders = dict(zip(categorical, map(Positions.of, encoder.categories_)))
    # To the encoder, None is a category like any other.
    schema, _ = Schema.learn(X, finite=False)
    blanks = {
        j: coder.codes.get(None, np.nan)
        for j, coder in coders.items()
        if schema.is_frame and schema.template.columns[j] in schema.none_columns
    }
    reading = Reading(np.float64, categorical, coders, blanks)
    return TreeEngine(join(trees, intercept), reading)


def categorical_columns(model: Any) -> list[int]:
    mask = model.is_categorical_
    return [] if mask is None else np.flatnonzero(mask).tolist()
