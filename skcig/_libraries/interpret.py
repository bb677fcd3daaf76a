"""interpret's explainable boosting machines: sums of tables, each read as a tree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._engines.trees.arrays import Tree
from .._inputs import Schema, as_table, columns_of, dense
from .._model.pieces import Chain, Columnwise, Description, Trees
from .._model.predictor import Predictor
from .._types import Array
from .sklearn.library import ScikitLearn


class ExplainableBoosting(ScikitLearn):
    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        names = list(self.model.feature_names_in_)
        are_made_up = names == [f"feature_{j:04}" for j in range(len(names))]
        return None if are_made_up and set(names) != set(schema.names) else names

    def n_features(self) -> int | None:
        return int(self.model.n_features_in_)

    def predictor(self, X: Any) -> Predictor:
        model, predictor = self.model, super().predictor(X)
        if model.link_ == "log":
            return replace(predictor, margin=lambda X: np.log(model.predict(X)))
        return predictor

    def categories(self, X: Any) -> list[int]:
        kinds = self.model.feature_types_in_
        return [j for j, kind in enumerate(kinds) if kind in ("nominal", "ordinal")]

    def read(self, X: Any, engine: str) -> Description:
        model = self.model
        trees = list(map(self._tree, model.term_features_, model.term_scores_))
        coding = Columnwise(self._coded, categorical=self.categories(X))
        return Chain({"bins": coding, "": Trees(trees, model.intercept_)})

    def _coded(self, X: Any) -> Array:
        """Numbers as they are, and each category as the number of its bin."""
        columns, categories = list(columns_of(dense(as_table(X)))), self.categories(X)
        coded = np.zeros(np.shape(X))
        for j in set().union(*self.model.term_features_):
            if j in categories:
                bins, (which, levels) = self.model.bins_[j][0], pd.factorize(columns[j])
                unknown = max(bins.values(), default=0) + 1
                codes = [bins.get(_name(level), unknown) for level in levels]
                coded[:, j] = np.array([*codes, 0])[which]
            else:
                coded[:, j] = pd.to_numeric(columns[j], errors="coerce")
        return coded

    def _tree(self, features: tuple[int, ...], table: Array) -> Tree:
        """A tree that halves a term's table, level by level, down to single cells.

        Along each axis, the first bin is for missing values.
        """
        edges = []
        for k, feature in enumerate(features):  # merge the bins that are alike
            own = self._edges(feature, len(features))
            slices = np.moveaxis(table, k, 0)[: len(own)].reshape(len(own), -1)
            kept = np.flatnonzero(np.r_[True, np.diff(slices, axis=0).any(axis=1)])
            table = table.take(kept, axis=k)
            edges.append(own[kept])
        sizes = np.array([[len(own) for own in edges]])
        all_edges, firsts = np.concatenate(edges), np.cumsum(sizes) - sizes[0]
        # A node is the box of cells from `low` up to, and without, `high`.
        low, high, levels = 0 * sizes, sizes, []
        while len(low):
            nodes, axis = np.arange(len(low)), (high - low).argmax(axis=1)
            middle = (low + high)[nodes, axis] // 2
            splits = middle > low[nodes, axis]
            threshold = all_edges[firsts[axis] + middle]
            levels.append((splits, axis, threshold, table[tuple(low.T)]))
            low, high = (box[splits].repeat(2, axis=0) for box in (low, high))
            lefts = np.arange(0, len(low), 2)
            high[lefts, axis[splits]] = low[lefts + 1, axis[splits]] = middle[splits]
        splits, axis, threshold, values = map(np.concatenate, zip(*levels))
        left = np.where(splits, 2 * np.cumsum(splits) - 1, -1)
        column, missing_left = np.take(features, axis), np.ones(len(left), dtype=bool)
        return Tree(left, left + 1, column, threshold, missing_left, values)

    def _edges(self, feature: int, order: int) -> Array:
        """For each bin, the largest value below it. Pairs have coarser bins."""
        bins = self.model.bins_[feature][:order][-1]
        if isinstance(bins, dict):
            return np.arange(max(bins.values(), default=0) + 2) - 0.5
        # The last bin of a number is for text, and is left out.
        return np.r_[-np.inf, -np.inf, np.nextafter(bins, -np.inf)]


def _name(level: Any) -> str:
    """A category as interpret spells it, for which 1, 1.0 and True are all "1"."""
    if isinstance(level, float | np.floating | bool | np.bool_):
        return str(float(level) + 0.0).removesuffix(".0")
    return str(level)
