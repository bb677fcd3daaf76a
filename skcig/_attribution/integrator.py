"""Integrating from weighted baselines to some rows, by one route."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from .._engines.base import Estimate, Paths
from .._engines.errors import squared_norms
from .._engines.objective import Objective
from .._engines.smooth import KINKED_TOLERANCE
from .._inputs import dense
from .._reference import adaptive_attributions, neutral_subset
from .._storage import record
from .._types import Array, Indices, Mask, Matrix
from .context import members
from .neutral import Population
from .results import Attributions, gather
from .route import Points, Route

# Given one baseline, an engine that samples takes hundreds of steps. Where that
# baseline is one of many, whose errors average out, it needs only these.
_STEPS_FOR_ONE_OF_MANY = 12
# The paths on which the engine's error is measured, when the baselines are sampled.
_N_TRIAL_PATHS = 4
# With n_steps given, the residual that needs no warning: as a share of the row's total,
# or of its largest attribution if that is more.
_MOST_RESIDUAL = 0.02
# The vector kernel for trees sums in float32, whatever the model's own precision.
_LEAST_RESIDUAL = 1e-6


@record("sampling")
@dataclass(frozen=True, eq=False)
class Sampling:
    """Settings of ``support="adaptive"``; ``covariance`` is that of the outputs."""

    tol: float
    seed: int
    covariance: Array


@dataclass(frozen=True, eq=False)
class Integrator:
    """A route, and a reference as its points.

    Attributes
    ----------
    route : Route
    baselines : Population
        Whose frequencies are their weights.
    points, weights
        What the paths start from: the baselines, or else their mean.
    largest_score : float
        Of the baselines, in size. Rounding is in proportion to it.
    centre : ndarray of shape (K,) or None
        If the baselines are to be made neutral in one class at a time, the neutral
        value on the constrained scale.
    """

    route: Route
    baselines: Population
    points: Matrix
    weights: Array
    largest_score: float
    centre: Array | None = None

    @classmethod
    def of(
        cls,
        route: Route,
        baselines: Population,
        *,
        centre: Array | None = None,
        condense: bool = True,
    ) -> "Integrator":
        """Locate the baselines, all of whose levels the route must know."""
        weights, is_sparse = baselines.frequencies, route.part.space.is_sparse
        parts = (
            (weights[rows], route.points(part)[0])
            for rows, part in route.chunks(baselines.table)
        )
        largest = float(np.abs(baselines.scores).max())
        if condense and centre is None and route.needs_only_the_mean:
            mean = np.atleast_2d(sum(w @ points for w, points in parts))
            mean = sparse.csr_array(mean) if is_sparse else mean
            return cls(route, baselines, mean, np.ones(1), largest)
        blocks = [points for _, points in parts]
        points = sparse.vstack(blocks, format="csr") if is_sparse else np.vstack(blocks)
        return cls(route, baselines, points, weights, largest, centre)

    def paths(self, rows: Points, objective: Objective) -> Paths:
        return self.route.paths(rows, objective, self.points, self.weights)

    def attribute(
        self, rows: Points, objective: Objective, sampling: Sampling | None = None
    ) -> Attributions:
        """Integrate from the reference to the rows (eq. 23)."""
        if self.centre is not None:
            parts = (
                (some, own.attribute(rows.take(some), objective.take(some)))
                for own, some in self._by_class(objective)
            )
            return gather(parts, rows.points)
        paths, scores = self.paths(rows, objective), rows.scores.astype(np.float64)
        outputs, base_values = objective(scores), self._base_values(objective)
        with self.route.model.feed.configured():
            if sampling is None:
                estimate = self.route.engine_for(objective).estimate(paths)
                errors = own_errors = estimate.std_errors
            else:
                totals = outputs - base_values
                estimate, errors = self._sample(paths, scores, totals, sampling)
                if (own_errors := estimate.std_errors) is not None:
                    errors = np.hypot(errors, own_errors)
        result = Attributions(
            estimate.values, outputs, base_values, np.zeros(len(outputs)), errors
        )
        if own_errors is not None:
            result = replace(result, step_errors=np.sqrt(squared_norms(own_errors)))
        allowed = allowed_residuals(
            self.route, result, rows, objective, self.largest_score
        )
        return replace(result, allowed=allowed)

    def is_faithful(self, rows: Points) -> Mask:
        """For each row, whether the engine is the model there and at the baselines."""
        return ~self.route.misses(rows) & self._is_faithful_at_baselines

    def rounding(self, rows: Points, objective: Objective) -> Array:
        """The part of each row's residual that the engine's copy of the model makes."""
        engine = self.route.engine
        with self.route.model.feed.configured():
            linked = objective.link(engine.scores(self.points, rows.layout))
        shift = objective.mean_over(linked, self.weights) - self._base_values(objective)
        return self.route.rounding(rows, objective) + np.abs(shift)

    def per_path(self, paths: Paths, rows: Indices, baselines: Indices) -> Array:
        """Each path's attribution, of shape (len(rows), len(baselines), d)."""
        engine, weights = self.route.engine, np.ones(len(baselines))
        paths = replace(paths.of_rows(rows), baselines=paths.baselines[baselines])
        if not (engine.is_sampled or engine.cuts(paths.objective)):
            return engine.per_path(replace(paths, weights=weights))
        values = np.empty((len(rows), len(baselines), paths.layout.n_features))
        n_steps = paths.n_steps or _STEPS_FOR_ONE_OF_MANY
        one = replace(paths, weights=weights[:1], n_steps=n_steps, measures_error=False)
        for k, i in enumerate(baselines):
            forth = replace(one, baselines=one.baselines[[k]], seed=one.seed + int(i))
            values[:, k] = dense(engine.estimate(forth).values)
        return values

    def effects(self, rows: Points, objective: Objective) -> Array:
        """For each row, each feature's ``Engine.effect_of``, of shape (n, d, d)."""
        d = rows.layout.n_features
        effects = np.zeros((len(rows.scores), d, d))
        for own, some in self._by_class(objective):
            paths = own.paths(rows.take(some), objective.take(some))
            with self.route.model.feed.configured():
                for feature in np.unique(rows.layout.owners).tolist():
                    effects[some, feature] = self.route.engine.effect_of(feature, paths)
        return effects

    def _by_class(self, objective: Objective) -> Iterator[tuple["Integrator", Indices]]:
        """The baselines as each class has them weighted, and that class's rows."""
        if self.centre is None:
            yield self, np.arange(len(objective.contrast))
            return
        contrasts, which = np.unique(objective.contrast, axis=0, return_inverse=True)
        gaps = contrasts @ self._gaps.T
        for k, some in members(which.ravel()).items():
            support = neutral_subset(self.weights, gaps[k])
            baselines = self.baselines.take(support.rows)
            baselines = replace(baselines, frequencies=support.weights)
            starts = self.points[support.rows], support.weights
            yield Integrator(self.route, baselines, *starts, self.largest_score), some

    @cached_property
    def _gaps(self) -> Array:
        assert self.centre is not None
        return self.route.readout.constrained(self.baselines.scores) - self.centre

    def _base_values(self, objective: Objective) -> Array:
        if objective.is_linear:  # then there may be a million baselines
            return objective.of_linked(self._mean_scores)
        weights = self.baselines.frequencies
        linked = objective.link(self.baselines.scores)
        return objective.mean_over(linked, weights / weights.sum())

    @cached_property
    def _mean_scores(self) -> Array:
        return self.baselines.mean(self.baselines.scores)

    @cached_property
    def _is_faithful_at_baselines(self) -> bool:
        parts = self.route.chunks(self.baselines.table)
        return not any(
            self.route.misses(self.route.locate(part)).any() for _, part in parts
        )

    def _sample(
        self, paths: Paths, scores: Array, totals: Array, sampling: Sampling
    ) -> tuple[Estimate, Array]:
        """Appendix A: integrate from a sample of the reference, sized for each row.

        Returns the values with the engine's errors, and the errors of the sampling.
        """
        readout, contrast = self.route.readout, paths.objective.contrast
        to_neutral_scale = (
            readout.link if readout.output == "margin" else readout.constrained
        )
        gaps = to_neutral_scale(self.baselines.scores)
        variance = np.einsum("nk,kl,nl->n", contrast, sampling.covariance, contrast)
        result = adaptive_attributions(
            paths.weights,
            gaps - paths.weights @ gaps,
            partial(self.per_path, paths),
            totals=totals,
            spread=np.sqrt(np.maximum(variance, 0)),
            tol=sampling.tol,
            seed=sampling.seed,
            **self._control_variate(paths, scores),
        )
        trial = self._trial(paths, sampling.seed)
        if trial is None or trial.variances is None:
            return Estimate(result.values), result.std_errors
        # Noise shrinks as the sum of the squared weights. The sampling error holds it
        # already, but for the part that would remain with the full support.
        variances = _N_TRIAL_PATHS * (paths.weights @ paths.weights) * trial.variances
        biases = None if trial.biases is None else dense(trial.biases)
        return Estimate(result.values, dense(variances), biases), result.std_errors

    def _trial(self, paths: Paths, seed: int) -> Estimate | None:
        """The errors from a few baselines, with the steps of :meth:`per_path`."""
        engine, n_steps = self.route.engine, paths.n_steps
        if not engine.may_err(paths.objective):
            return None
        if engine.is_sampled or engine.cuts(paths.objective):
            n_steps = n_steps or _STEPS_FOR_ONE_OF_MANY
        rng = np.random.default_rng(seed)
        drawn = rng.choice(len(paths.weights), _N_TRIAL_PATHS, p=paths.weights)
        weights = np.full(_N_TRIAL_PATHS, 1 / _N_TRIAL_PATHS)
        baselines = paths.baselines[drawn]
        return engine.estimate(
            replace(paths, baselines=baselines, weights=weights, n_steps=n_steps)
        )

    def _control_variate(self, paths: Paths, scores: Array) -> dict[str, Any]:
        """∇f(x) ⊙ (x - xᵢ) of eq. 41, and its mean of eq. 42."""
        engine, fold = self.route.engine, paths.layout.fold
        if not engine.has_gradient:
            return {}
        slope = np.array(paths.objective.mean_slope(scores, scores))
        gradient, ends = engine.gradient(paths.rows, slope), dense(paths.rows)

        def linear(row: int, baselines: Indices) -> Array:
            return fold(gradient[row] * (ends[row] - dense(paths.baselines[baselines])))

        mean_moves = ends - paths.weights @ paths.baselines
        return {"linear": linear, "linear_mean": fold(gradient * mean_moves)}


def allowed_residuals(
    route: Route,
    result: Attributions,
    rows: Points,
    objective: Objective,
    largest: Array | float,
) -> Array:
    """The residual that the engine's tolerance, and rounding, explain.

    ``largest`` is the size of the scores where the paths start.
    """
    engine, scores = route.engine, rows.scores.astype(np.float64)
    eps = max(float(np.finfo(rows.scores.dtype).eps), route.part.precision)
    tolerance = max(engine.tolerance, 100 * eps, _LEAST_RESIDUAL)
    slope = np.abs(objective.mean_slope(scores, scores))
    travel = abs(result.values) @ np.ones(result.values.shape[1])
    # Rounding is relative to the largest number on the way, on either scale.
    size = (slope * np.maximum(np.abs(scores), largest)).sum(axis=1)
    size += np.abs(result.outputs) + np.abs(result.base_values)
    spread = travel + slope.sum(axis=1) * route.spread
    allowed = tolerance * spread
    if engine.takes_steps and route.settings.n_steps is not None:
        # Many attributions can travel far more than the total that they make.
        totals = np.abs(result.outputs - result.base_values)
        scale = np.maximum(totals, np.abs(dense(result.values)).max(axis=1))
        allowed = np.clip(
            _MOST_RESIDUAL * scale,
            100 * eps * spread,
            max(tolerance, KINKED_TOLERANCE) * spread,
        )
    return allowed + max(engine.rounding, 16 * eps) * size
