"""Linear models: the attribution is the coefficient times the distance moved."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._inputs import Matrix, dense
from .._models.space import Affine, Space
from .base import Paths, SmoothEngine

Array = NDArray[np.float64]

_FAMILIES = tuple(
    f"sklearn.{name}"
    for name in ("linear_model", "svm", "discriminant_analysis", "cross_decomposition")
)


def read_linear(model: Any, space: Space) -> "LinearEngine | None":
    """The engine for a linear model, still without its intercept; else None."""
    if type(model).__name__ == "RANSACRegressor":
        model = model.estimator_
    known = any(base.__module__.startswith(_FAMILIES) for base in type(model).__mro__)
    pairwise = hasattr(model, "support_") and len(getattr(model, "classes_", ())) > 2
    if not known or pairwise or not hasattr(model, "coef_"):
        return None
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    coef = np.array(coef, dtype=np.float64, ndmin=2).T
    return LinearEngine(coef, np.zeros(coef.shape[1]))


@dataclass(frozen=True, eq=False)
class LinearEngine(SmoothEngine):
    """``scores = points @ coef + intercept``."""

    name = "linear"

    coef: Array
    intercept: Array

    def anchored(self, points: Matrix, scores: Array) -> "LinearEngine":
        """Take the intercept from the model's own output, wherever it keeps it."""
        return replace(self, intercept=(scores - points @ self.coef).mean(axis=0))

    def after(self, affine: Affine) -> "LinearEngine":
        intercept = affine.offset @ self.coef + self.intercept
        return LinearEngine(affine.matrix @ self.coef, intercept)

    def scores(self, points: Matrix, space: Space) -> Array:
        return points @ self.coef + self.intercept

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        return contrast @ self.coef.T

    def attribute(self, paths: Paths) -> Matrix:
        if paths.link.is_identity:
            moves = dense(paths.rows) - paths.weights @ paths.baselines
            return paths.space.fold(moves * (paths.contrast @ self.coef.T))
        (n, p), n_scores = paths.rows.shape, self.coef.shape[1]
        values = np.zeros((n, p))
        for some in slices(len(paths.weights), rows_per_chunk(max(p, 64 * n_scores))):
            part = replace(
                paths, baselines=paths.baselines[some], weights=paths.weights[some]
            )
            for rows in slices(n, rows_per_chunk(4 * n_scores * len(part.weights))):
                values[rows] += self._through_link(part, rows)
        return paths.space.fold(values)

    def _through_link(self, paths: Paths, rows: slice) -> Array:
        """Scale each path by the link's mean slope between its two ends."""
        points = paths.rows[rows]
        n, m = points.shape[0], len(paths.weights)
        slopes = paths.link.mean_slope(
            np.tile(self.scores(paths.baselines, paths.space), (n, 1)),
            self.scores(points, paths.space).repeat(m, axis=0),
            paths.contrast[rows].repeat(m, axis=0),
        ).reshape(n, m, -1)
        slopes = slopes * paths.weights[:, None]
        values = dense(points) * (slopes.sum(axis=1) @ self.coef.T)
        for k, coef in enumerate(self.coef.T):
            values -= (slopes[:, :, k] @ paths.baselines) * coef
        return values
