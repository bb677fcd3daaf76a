"""Models with gradients, integrated by one quadrature whatever their library."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._chunks import count_work, expect_work, slices
from .._inputs import dense
from .._types import Array, Matrix
from .base import Engine, Estimate, Layout, PathBatch, Paths, Segments
from .errors import integrate, usual_walks
from .objective import Objective
from .quadrature import (
    Integrand,
    Pullback,
    integrate_fixed,
    integrate_kinked,
    integrate_smooth,
)

#: How complete a row's attributions are, where the gradient jumps.
KINKED_TOLERANCE = 5e-3
# The error of kinks falls as 1/n, so a path errs half as much as with the customary 50
# steps. A segment is one of many along its path, and needs fewer.
_PATH_STEPS, _SEGMENT_STEPS = 96, 24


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

    def estimate(self, paths: Paths) -> Estimate:
        expect_work(len(paths.weights) * _points_per_path(paths))
        # The adaptive rules judge their own error. A fixed one needs a second look.
        has_fixed_nodes = self.takes_steps and paths.n_steps is not None
        if self.has_kinks and not has_fixed_nodes:
            return self._estimate_kinked(paths)
        return integrate(self._by_nodes, paths, is_exact=not has_fixed_nodes)

    def pairs(self, paths: Paths) -> Matrix:
        values = np.empty((len(paths.weights), paths.layout.n_features))
        for i in slices(len(values), self.n_pairs(paths.rows.shape[1])):
            starts, ends = dense(paths.baselines[i]), dense(paths.rows[i])
            objective = paths.objective.take(i)
            slopes = self.mean_gradients(starts, ends, objective, paths.n_steps)
            values[i] = paths.layout.fold((ends - starts) * slopes)
        return values

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        """Across a short segment, a link counts by its mean slope."""
        starts, ends, first = segments.starts, segments.ends, segments.first
        is_uncut = objective.is_smooth and segments.spans.max(initial=0) > 0.4
        if not (objective.is_linear or is_uncut):
            objective = Objective(self._score_slopes(segments, objective))
        slopes = np.empty(starts.shape)
        for i in slices(len(first), self.n_pairs(starts.shape[1])):
            own = objective.take(i)
            if self.has_kinks:
                integrand = self._integrand(starts[i], ends[i], own)
                slopes[i], _ = integrate_kinked(
                    integrand, _SEGMENT_STEPS, KINKED_TOLERANCE
                )
            else:
                slopes[i] = self.mean_gradients(starts[i], ends[i], own)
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
    ) -> Array:
        """The objective's mean gradient from each start to its end."""
        integrand = self._integrand(starts, ends, objective)
        if n_steps is not None:
            return integrate_fixed(integrand, n_steps)
        if self.has_kinks:
            return integrate_kinked(integrand, _PATH_STEPS, KINKED_TOLERANCE)[0]
        return integrate_smooth(integrand, self.tolerance)

    def _integrand(self, starts: Array, ends: Array, objective: Objective) -> Integrand:
        size = self.batch_size(starts.shape[1])
        return Integrand(self._counted, starts, ends - starts, objective, size)

    def _counted(self, points: Array) -> tuple[Array, Pullback]:
        count_work(len(points))
        return self.linearise(points)

    def _by_nodes(self, batch: PathBatch, effort: float) -> Array:
        """The :class:`Rule` of a quadrature."""
        pairs = batch.as_pairs()
        if effort > 1 and pairs.n_steps is not None:
            pairs = replace(pairs, n_steps=max(int(effort * pairs.n_steps), 4))
        return self.pairs(pairs) * pairs.weights[:, None]

    def _estimate_kinked(self, paths: Paths) -> Estimate:
        """The last doubling of each path's steps gives its error at no cost.

        A kink anywhere in a step of width h errs by h / √12 of the gradient's jump, in
        root mean square, and the doubling that led to h changed the sum by h / 2 of it.
        """
        (n, p), d = paths.rows.shape, paths.layout.n_features
        values, variances = np.zeros((n, d)), np.zeros((n, d))
        # The paths' errors are nearly independent, and shrink in their weighted mean.
        shrinking = 1 / float(np.linalg.norm(paths.weights))
        targets = KINKED_TOLERANCE * min(shrinking, 2), 0.9 * paths.tol * shrinking
        for rows, some, batch in paths.batches(self.n_pairs(p)):
            starts, ends, weights = (
                dense(batch.starts),
                dense(batch.ends),
                paths.weights[some],
            )
            integrand = self._integrand(starts, ends, batch.objective)
            shares, changes = (
                paths.layout.fold(integrand.steps * slopes).reshape(-1, len(weights), d)
                for slopes in integrate_kinked(integrand, _PATH_STEPS, *targets)
            )
            values[rows] += weights @ shares
            variances[rows] += weights**2 @ changes**2 / 3
        return Estimate(values, variances)


def _points_per_path(paths: Paths) -> float:
    """For the progress bar. Where the rule adapts, this is only a guess."""
    if paths.n_steps is None:
        return _PATH_STEPS
    return paths.n_steps * usual_walks(paths.n_steps, len(paths.weights))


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
