"""Trees behind an affine step, such as PCA.

The step maps a straight path to a straight path. The trees' credit for one of its
outputs is then shared between the inputs in proportion to how far each moved it.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._inputs import Matrix, dense
from .._models.space import Affine, Space
from .base import Engine, Paths


@dataclass(frozen=True, eq=False)
class PullbackEngine(Engine):
    """``affine``, then ``inner``, which works in ``inner_space``."""

    name = "trees"

    inner: Engine
    inner_space: Space
    affine: Affine
    tolerance: float

    def scores(self, points: Matrix, space: Space) -> NDArray[np.float64]:
        return self.inner.scores(self.affine(points), self.inner_space)

    def attribute(self, paths: Paths) -> Matrix:
        ends, starts = self.affine(paths.rows), self.affine(paths.baselines)
        if np.isnan(ends).any() or np.isnan(starts).any():
            raise ValueError(
                "A missing value reaches a step that mixes columns. Impute it first, "
                "or pass engine='blackbox'."
            )
        inner = replace(paths, rows=ends, weights=np.ones(1), space=self.inner_space)
        rows, values = dense(paths.rows), np.zeros(paths.rows.shape)
        for i, weight in enumerate(paths.weights):
            credit = self.inner.attribute(replace(inner, baselines=starts[i : i + 1]))
            moved = ends - starts[i]
            slope = np.divide(credit, moved, out=np.zeros_like(moved), where=moved != 0)
            moves = rows - dense(paths.baselines[i : i + 1])
            values += weight * moves * (slope @ self.affine.matrix.T)
        return paths.space.fold(values)
