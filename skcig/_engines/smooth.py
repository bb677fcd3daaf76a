"""Models with gradients, integrated by one quadrature whatever their library."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._chunks import slices
from .._inputs import dense
from .._types import Array, Matrix
from .base import Engine, Layout, Paths, Segments
from .objective import Objective, repeated
from .quadrature import (
    Integrand,
    Pullback,
    integrate_fixed,
    integrate_kinked,
    integrate_smooth,
)

#: How complete a path with kinks is; and the aim for a row's mean over its paths.
KINKED_TOLERANCE, _KINKED_TARGET = 5e-3, 1e-3
_KINKED_MAX_STEPS = 4096


class SmoothEngine(Engine):
    """An engine for a model with gradients. A subclass gives :meth:`linearise`."""

    has_gradient = True
    #: Whether the gradient jumps, so that a high-order rule gains nothing.
    has_kinks: bool = False

    @abstractmethod
    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        """The scores at some points, and the pullback from them to the points."""

    def batch_size(self, p: int) -> int:
        """About how many points of p columns :meth:`linearise` should get at once."""
        return max(1, min(2**17 // p, 4096))

    def scores(self, points: Matrix, layout: Layout) -> Array:
        parts = slices(points.shape[0], self.batch_size(points.shape[1]))
        return np.concatenate([self.linearise(dense(points[i]))[0] for i in parts])

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        gradients = np.empty(points.shape)
        for i in slices(points.shape[0], self.batch_size(points.shape[1])):
            gradients[i] = self.linearise(dense(points[i]))[1](contrast[i])
        return gradients

    def attribute(self, paths: Paths) -> Matrix:
        (n, p), m = paths.rows.shape, len(paths.weights)
        n_pairs, values = self.n_pairs(p), np.zeros((n, paths.layout.n_features))
        # The paths' errors are nearly independent, and shrink in their weighted mean.
        target = _KINKED_TARGET / float(np.linalg.norm(paths.weights))
        for some in slices(m, n_pairs):
            baselines, weights = dense(paths.baselines[some]), paths.weights[some]
            for i in slices(n, n_pairs // len(weights)):
                rows = dense(paths.rows[i])
                row = repeated(len(rows), len(weights))
                starts, ends = np.tile(baselines, (len(rows), 1)), rows[row]
                objective = paths.objective.take(i.start + row)
                shares = (ends - starts) * self.mean_gradients(
                    starts, ends, objective, paths.n_steps, target
                )
                mean = weights @ shares.reshape(len(rows), len(weights), -1)
                values[i] += paths.layout.fold(mean)
        return values

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        """Segments are short, so a link counts by its mean slope across each."""
        starts, ends, first = segments.starts, segments.ends, segments.first
        if not objective.is_linear:
            objective = Objective(self.score_slopes(segments, objective))
        slopes = np.empty(starts.shape)
        for i in slices(len(first), self.n_pairs(starts.shape[1])):
            slopes[i] = self.mean_gradients(starts[i], ends[i], objective.take(i))
        return slopes

    def n_pairs(self, p: int) -> int:
        """How many paths to integrate together."""
        return max(1, min(2**19 // p, 2048))

    def mean_gradients(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        n_steps: int | None = None,
        target: float = KINKED_TOLERANCE,
    ) -> Array:
        """The objective's mean gradient from each start to its end."""
        size = self.batch_size(starts.shape[1])
        integrand = Integrand(self.linearise, starts, ends - starts, objective, size)
        if n_steps is not None:
            return integrate_fixed(integrand, n_steps)
        if self.has_kinks:
            target = min(target, KINKED_TOLERANCE)
            return integrate_kinked(integrand, target, _KINKED_MAX_STEPS)
        return integrate_smooth(integrand, self.tolerance)


@dataclass(frozen=True, eq=False)
class GradientEngine(SmoothEngine):
    """A function that comes with its own gradient."""

    name = "gradient"
    takes_steps = True

    function: Callable[[Array], tuple[Array, Pullback]]
    has_kinks: bool
    tolerance: float

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        return self.function(points)
