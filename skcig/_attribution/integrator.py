"""Integrating from weighted baselines to some rows, by one route."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from .._engines.objective import Objective
from .._engines.paths import Estimate, Paths
from .._inputs import dense
from .._reference import adaptive_attributions, neutral_subset
from .._storage import record
from .._types import Array, Indices, Mask, Matrix, issparse
from . import gate
from .context import members
from .neutral import Population
from .results import Attributions, gather
from .route import Points, Route

# The paths on which the engine's error is measured, when the baselines are sampled.
_N_TRIAL_PATHS = 4


@record("sampling")
@dataclass(frozen=True, eq=False)
class Sampling:
    """Settings of ``support="adaptive"``; ``covariance`` is that of the outputs."""

    tol: float
    seed: int
    covariance: Array


@dataclass(frozen=True, eq=False)
class Integrator:
    """A route, and a reference as its points."""

    route: Route
    #: Whose frequencies are their weights.
    baselines: Population
    #: What the paths start from: the baselines, or else their mean.
    points: Matrix
    weights: Array
    #: Of the baselines. Rounding is in proportion to the size of the largest.
    mean_scores: Array
    largest_score: float
    #: If the baselines are to be made neutral in one class at a time, the neutral value
    #: on the constrained scale.
    centre: Array | None = None  # (K,)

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
        scores = baselines.mean(baselines.scores), float(np.abs(baselines.scores).max())
        if condense and centre is None and route.needs_only_the_mean:
            mean = np.atleast_2d(sum(w @ points for w, points in parts))
            mean = sparse.csr_array(mean) if is_sparse else mean
            return cls(route, baselines, mean, np.ones(1), *scores)
        blocks = [points for _, points in parts]
        points = sparse.vstack(blocks, format="csr") if is_sparse else np.vstack(blocks)
        return cls(route, baselines, points, weights, *scores, centre)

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
        if sampling is None:
            result = Attributions.of(self.route.estimate(paths), outputs, base_values)
        else:
            totals = outputs - base_values
            estimate, errors = self._sample(paths, scores, totals, sampling)
            result = Attributions.of(estimate, outputs, base_values)
            if result.std_errors is not None:
                errors = np.hypot(errors, result.std_errors)
            result = replace(result, std_errors=errors)
        result.allowed[:] = gate.allowed_residuals(
            self.route, result, rows, objective, self.largest_score
        )
        return result

    def sums_hold(
        self, result: Attributions, rows: Points, objective: Objective
    ) -> Mask:
        """The rows of a result that pass the gate."""

        def at_baselines(some: Indices) -> tuple[bool, Array]:
            own = objective.take(some)
            linked = own.link(self.route.copied_scores(self.points, rows.layout))
            shift = own.mean_over(linked, self.weights) - self._base_values(own)
            return self._disagrees_at_baselines, np.abs(shift)

        return gate.sums_hold(self.route, result, rows, objective, at_baselines)

    def effects(self, rows: Points, objective: Objective, held: Indices) -> Array:
        """``Engine.effect_of`` for each of k features, of shape (n, k, d)."""
        effects = np.zeros((len(rows.scores), len(held), rows.layout.n_features))
        for own, some in self._by_class(objective):
            paths = own.paths(rows.take(some), objective.take(some))
            for line in np.flatnonzero(np.isin(held, rows.layout.owners)):
                effects[some, line] = self.route.effect_of(int(held[line]), paths)
        return effects

    def _by_class(self, objective: Objective) -> Iterator[tuple["Integrator", Indices]]:
        """The baselines as each class has them weighted, and that class's rows."""
        if self.centre is None:
            yield self, np.arange(len(objective.contrast))
            return
        contrasts, which = np.unique(objective.contrast, axis=0, return_inverse=True)
        weights = np.zeros((len(contrasts), len(self.weights)))
        for own, gaps in zip(weights, contrasts @ self._gaps.T):
            support = neutral_subset(self.weights, gaps)
            own[support.rows] = support.weights
        means = weights @ self.baselines.scores  # far quicker than class by class
        is_affine = self.route.needs_only_the_mean and objective.is_linear
        condenses = is_affine and not issparse(self.points)
        mean_points = weights @ self.points if condenses else None
        for k, some in members(which.ravel()).items():
            baselines = replace(self.baselines, frequencies=weights[k])
            if mean_points is None:
                rows = np.flatnonzero(weights[k])
                starts = self.points[rows], weights[k, rows]
            else:
                starts = mean_points[[k]], np.ones(1)
            scores = means[k], self.largest_score
            yield Integrator(self.route, baselines, *starts, *scores), some

    @cached_property
    def _gaps(self) -> Array:
        assert self.centre is not None
        return self.route.readout.constrained(self.baselines.scores) - self.centre

    def _base_values(self, objective: Objective) -> Array:
        if objective.is_linear:  # then there may be a million baselines
            return objective.of_linked(self.mean_scores)
        weights = self.baselines.frequencies
        linked = objective.link(self.baselines.scores)
        return objective.mean_over(linked, weights / weights.sum())

    @cached_property
    def _disagrees_at_baselines(self) -> bool:
        route = self.route
        parts = (part for _, part in route.chunks(self.baselines.table))
        return any(route.disagrees_with_model(route.locate(p)).any() for p in parts)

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
            partial(self.route.per_path, paths),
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
        """The errors from a few baselines, with the steps of ``Route.per_path``."""
        if not self.route.may_err(paths.objective):
            return None
        rng = np.random.default_rng(seed)
        drawn = rng.choice(len(paths.weights), _N_TRIAL_PATHS, p=paths.weights)
        weights = np.full(_N_TRIAL_PATHS, 1 / _N_TRIAL_PATHS)
        few = replace(paths, baselines=paths.baselines[drawn], weights=weights)
        return self.route.estimate(self.route.as_one_of_many(few))

    def _control_variate(self, paths: Paths, scores: Array) -> dict[str, Any]:
        """∇f(x) ⊙ (x - xᵢ) of eq. 41, and its mean of eq. 42."""
        slope = np.array(paths.objective.mean_slope(scores, scores))
        if (gradient := self.route.gradient(paths.rows, slope)) is None:
            return {}
        fold, ends = paths.layout.fold, dense(paths.rows)

        def linear(row: int, baselines: Indices) -> Array:
            return fold(gradient[row] * (ends[row] - dense(paths.baselines[baselines])))

        mean_moves = ends - paths.weights @ paths.baselines
        return {"linear": linear, "linear_mean": fold(gradient * mean_moves)}
