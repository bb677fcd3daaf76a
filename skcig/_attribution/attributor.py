"""All that a path explainer learned in ``fit``, and the attribution of rows with it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._engines.errors import share_checked, squared_norms
from .._inputs import spaced_rows, take_rows
from .._model.changes import stale_error
from .._model.fitted import differ
from .._storage import record
from .._types import Array, Indices, Table
from .._warnings import warn
from .context import Context, members
from .integrator import Integrator, Sampling
from .neutral import Population
from .results import Attributions, gather
from .route import Route
from .targets import Targets

_WARN_ABOVE_CALLS = 1e8
_REFUSE_ABOVE_CALLS = 1e10
_WARN_ABOVE_ERROR = 0.1


@record("reference")
@dataclass(frozen=True, eq=False)
class Reference:
    """What is kept about the baselines, beside the explainer's public attributes.

    Attributes
    ----------
    context : Context
    groups : ndarray of shape (n_baselines,)
        The group of the context that each baseline serves.
    scores : ndarray of shape (n_baselines, K)
    neutral : list of ndarray
        Each group's neutral value, as it was asked for.
    moved : list of bool
        Whether it had to move.
    sampling : Sampling or None
    errors : ndarray of shape (n_groups, d) or None
        The root mean square error that each group's support causes in each feature.
    centres : ndarray of shape (n_groups, K) or None
        If the supports are neutral in one class at a time, each group's neutral value
        on the constrained scale.
    """

    context: Context
    groups: Indices
    scores: Array
    neutral: list[Array]
    moved: list[bool]
    sampling: Sampling | None = None
    errors: Array | None = None
    centres: Array | None = None


@dataclass(frozen=True, eq=False)
class Attributor:
    """Attributes rows by a route, or by a more general one where that fails them."""

    route: Route
    reference: Reference
    baselines: Population
    condenses: bool = True

    @classmethod
    def of(
        cls, route: Route, reference: Reference, table: Table, weights: Array
    ) -> "Attributor":
        """For baselines whose ``weights`` add up to 1 in each group."""
        baselines = Population(table, reference.scores, weights)
        some = slice(None, None, max(1, len(weights) // 16))
        scores = route.scores(take_rows(table, some))
        if differ(scores, reference.scores[some], reference.scores, route.spread):
            raise stale_error()
        return cls(route.knowing(table), reference, baselines)

    def integrator(self, group: int, *, condense: bool = True) -> Integrator:
        """The route with the baselines of one group."""
        rows = np.flatnonzero(self.reference.groups == group)
        centres = self.reference.centres
        return Integrator.of(
            self.route,
            self.baselines.take(rows),
            centre=None if centres is None else centres[group],
            condense=condense and self.reference.sampling is None,
        )

    @cached_property
    def integrators(self) -> list[Integrator]:
        groups = range(len(self.reference.neutral))
        return [self.integrator(group, condense=self.condenses) for group in groups]

    @cached_property
    def for_losses(self) -> "Attributor":
        """With every baseline: a loss is not linear, and no sample is sized for it."""
        reference = replace(self.reference, sampling=None)
        return replace(self, reference=reference, condenses=False)

    def attribute(
        self,
        table: Table,
        groups: Indices,
        targets: Targets,
        *,
        interacts: bool = False,
    ) -> Attributions:
        """Attribute one chunk of rows; if ``interacts``, with the features' effects."""
        return gather(self._parts(table, groups, targets, interacts), table)

    def check_cost(self, table: Table, group: int, times: int = 1) -> None:
        """Warn of a long black-box job, and refuse an absurd one, before it starts."""
        if not self.route.engine.is_sampled:
            return
        integrator = self.integrators[group]
        some = self.route.locate(spaced_rows(table, 8))
        n_rows, n_some = table.shape[0], len(some.scores)
        objective = self.route.readout.objective(np.zeros(n_some, dtype=np.intp), None)
        n_calls = self.route.engine.n_calls(integrator.paths(some, objective))
        # The paths that are checked are walked again, with twice the steps.
        n_walks = 1 + 2 * share_checked(len(integrator.weights))
        n_calls = round(n_calls * n_walks * times * n_rows / n_some)
        message = (
            f"The black box would evaluate the model on about {n_calls:.1e} rows, to "
            f"explain {n_rows:,} from {len(integrator.weights):,} baselines. To "
            "shrink the job, explain fewer rows at a time, lower n_steps, or use fewer "
            "baselines: support='auto' with a lower n_baselines."
        )
        if n_calls > _REFUSE_ABOVE_CALLS:
            raise ValueError(
                f"{message} The limit is {_REFUSE_ABOVE_CALLS:.0e} a call."
            )
        if n_calls > _WARN_ABOVE_CALLS:
            warn(message)

    def warn_of_residuals(self, result: Attributions) -> None:
        """Warn if the sums miss the real model's output by more than rounding."""
        residuals = np.abs(result.residuals)
        missed = ~(residuals <= result.allowed)
        if not missed.any():
            return
        advice = "Pass engine='blackbox', which only calls the model."
        if self.route.engine.takes_steps:
            advice = "Raise n_steps, or pass engine='blackbox'."
        elif self.route.engine.is_sampled or self.route.part.name == "blackbox":
            advice = (
                "The model's output for a row may depend on the other rows, on "
                "the index, or on the order of a category's levels."
            )
        warn(
            f"For {missed.sum()} of {len(missed)} rows, the "
            f"{self.route.part.name} engine's "
            "attributions do not add up to the model's output: the largest residual is "
            f"{residuals[missed].max():.3g}. {advice}"
        )

    def warn_of_errors(self, result: Attributions) -> None:
        """Warn if the engine's error, over all the rows, is a large share of them."""
        if result.step_errors is None:
            return
        error = np.linalg.norm(result.step_errors)
        size = np.sqrt(squared_norms(result.values).sum())
        # Attributions that are 0 but for rounding have errors as large as they are.
        if not error > max(_WARN_ABOVE_ERROR * size, np.linalg.norm(result.allowed)):
            return
        settings = self.route.settings
        advice = "Raise n_steps" + (
            f" from {settings.n_steps}" if settings.n_steps else " to 100 or more"
        )
        if settings.n_steps is None and len(self.baselines.frequencies) < 8:
            advice = "Raise n_steps to 1,000 or more"  # the default gives them hundreds
        if settings.engine == "blackbox":
            advice += ", or try engine='auto'"
        if self.route.engine.is_sampled:
            advice += ". Where the model jumps, more baselines can help more than steps"
        share = (
            f"{error / size:.0%} of their size"
            if error < size
            else "their size or more"
        )
        warn(
            f"The attributions are approximate, with an estimated error of {share}: "
            f"see std_errors in the result of explain. {advice}."
        )

    @cached_property
    def _fallback(self) -> "Attributor | None":
        route = self.route.more_general()
        if route is None:
            return None
        table, reference = self.baselines.table, self.reference
        if route.readout.function is not self.route.readout.function:
            reference = replace(reference, scores=route.scores(table))
        other = Attributor.of(route, reference, table, self.baselines.frequencies)
        return replace(other, condenses=self.condenses)

    @cached_property
    def holds_at_baselines(self) -> bool:
        return bool(self.route.holds(self.baselines.table).all())

    def _parts(
        self, table: Table, groups: Indices, targets: Targets, interacts: bool
    ) -> Iterator[tuple[Indices, Attributions]]:
        route, failed = self.route, ~(self.route.holds(table) & self.holds_at_baselines)
        located = route.locate(table)
        targets = targets.settled(route, table)
        for group, rows in members(np.where(failed, -1, groups)).items():
            integrator, some = self.integrators[group], located.take(rows)
            objective = targets[rows].objective(route.readout)
            result = integrator.attribute(some, objective, self.reference.sampling)
            result = replace(result, targets=targets.chosen[rows])
            residuals = np.abs(result.residuals)
            doubtful = np.flatnonzero(~(residuals <= result.allowed))
            if len(doubtful) and route.part.name != "blackbox":
                some = some.take(doubtful)
                is_sound = np.isfinite(residuals[doubtful])
                failed[rows[doubtful]] = ~(is_sound & integrator.is_faithful(some))
                result.allowed[doubtful] += integrator.rounding(
                    some, objective.take(doubtful)
                )
                kept = np.flatnonzero(~failed[rows])
                rows, result = rows[kept], result.take(kept)
            if interacts and len(rows):
                objective = targets[rows].objective(route.readout)
                effects = integrator.effects(located.take(rows), objective)
                result = replace(result, effects=effects)
            yield rows, result
        if failed.any():
            rows = np.flatnonzero(failed)
            assert self._fallback is not None  # the last route makes no guess
            rest = take_rows(table, rows), groups[rows], targets[rows]
            yield rows, self._fallback.attribute(*rest, interacts=interacts)
