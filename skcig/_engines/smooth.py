"""Models with gradients, integrated by one quadrature whatever their library."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._chunks import count_work, expect_work, slices
from .._inputs import dense
from .._types import Array, Matrix
from .base import Engine
from .errors import integrate, usual_walks
from .objective import Objective
from .paths import Estimate, Layout, PathBatch, Paths, Segments
from .quadrature import Integrand, Pullback, integrate_fixed, integrate_smooth
from .tolerance import MANY_PATHS, Goal, integrate_by_halving

#: How complete a row's attributions are, where refinement stops at ``tol``.
KINKED_TOLERANCE = 5e-3
_USUAL_STEPS = 32  # for the progress bar


class SmoothEngine(Engine):
    """An engine for a model with gradients. A subclass gives :meth:`linearise`."""

    has_gradient = True
    #: Whether the gradient jumps, so that a high-order rule gains nothing.
    has_kinks: bool = False
    #: Whether a gradient takes so long that an error below ``tol`` is not worth it.
    is_expensive: bool = False
    #: The steps that one path starts with, if a few cells at a time have the gradient.
    pick_steps: int = 0

    @property
    def stops_at_tol(self) -> bool:
        """If not, paths are integrated to rounding."""
        return self.has_kinks or self.is_expensive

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
        m, n_steps = len(paths.weights), paths.n_steps if self.takes_steps else None
        # With few paths and columns, a row's error comes of a few kinks, and may well
        # be twice its estimate. With many, chance evens out.
        p = paths.rows.shape[1]
        is_strict = self.has_kinks and m < MANY_PATHS and p <= 1024
        # Among few columns, a bump between the first steps can be much of a row.
        least_steps = min(240 // p, 48) if is_strict else 1
        least_steps = max(least_steps, int(self.pick_steps / m**0.5))
        usual = max(_USUAL_STEPS, 6 * least_steps)
        expect_work(m * (n_steps * usual_walks(n_steps, m) if n_steps else usual))
        if n_steps or not self.stops_at_tol:
            # Adaptive rules judge their own error. A fixed one needs a second look.
            return integrate(self._by_nodes, paths, is_exact=not n_steps)
        values, variances = np.zeros((2, paths.rows.shape[0], paths.layout.n_features))
        for rows, some, batch in paths.batches(self.n_pairs(p)):
            starts, ends = dense(batch.starts), dense(batch.ends)
            tol = paths.tol / 2 if is_strict else paths.tol
            goal = self._goal(paths.weights[some], paths.layout, tol)
            goal = replace(goal, least_steps=least_steps)
            slopes, errors = self.within_goal(starts, ends, batch.objective, goal)
            values[rows] += goal.by_row(paths.layout.fold((ends - starts) * slopes))
            variances[rows] += errors
        return Estimate(values, variances)

    def pairs(self, paths: Paths) -> Matrix:
        starts, ends = dense(paths.baselines), dense(paths.rows)
        # Interactions are differences of these, and so need them closer.
        goal = self._goal(np.ones(1), paths.layout, paths.tol / 4)
        slopes = self._each(starts, ends, paths.objective, goal, paths.n_steps)
        return paths.layout.fold((ends - starts) * slopes)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        """Across a short segment, a link counts by its mean slope."""
        is_uncut = objective.is_smooth and segments.spans.max(initial=0) > 0.4
        if not (objective.is_linear or is_uncut):
            objective = Objective(self._score_slopes(segments, objective))
        goal = self._goal(np.ones(1), segments.layout, Paths.tol)
        return self._each(segments.starts, segments.ends, objective, goal)

    def n_pairs(self, p: int) -> int:
        """How many paths to integrate together."""
        return max(1, min((2**16 if self.stops_at_tol else 2**19) // p, 2048))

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
        return integrate_smooth(integrand, self.tolerance)

    def within_goal(
        self, starts: Array, ends: Array, objective: Objective, goal: Goal
    ) -> tuple[Array, Array]:
        """The same, roughly; and the variances of each row's attributions."""
        integrand = self._integrand(starts, ends, objective)
        return integrate_by_halving(integrand, goal, has_kinks=self.has_kinks)

    def _goal(self, weights: Array, layout: Layout, tol: float) -> Goal:
        return Goal(weights, layout, tol, self.tolerance, self.rounding)

    def _each(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        goal: Goal,
        n_steps: int | None = None,
    ) -> Array:
        """The mean gradients of any number of paths, each judged on its own."""
        slopes = np.empty(starts.shape)
        for i in slices(len(starts), self.n_pairs(starts.shape[1])):
            some = starts[i], ends[i], objective.take(i)
            if self.stops_at_tol and n_steps is None:
                slopes[i], _ = self.within_goal(*some, goal)
            else:
                slopes[i] = self.mean_gradients(*some, n_steps)
        return slopes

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


@dataclass(frozen=True, eq=False)
class GradientEngine(SmoothEngine):
    """A function that comes with its own gradient."""

    name = "gradient"
    takes_steps = True

    function: Callable[[Array], tuple[Array, Pullback]]
    has_kinks: bool
    tolerance: float
    rounding: float = Engine.rounding
    pick_steps: int = 0

    def linearise(self, points: Array) -> tuple[Array, Pullback]:
        return self.function(points)
