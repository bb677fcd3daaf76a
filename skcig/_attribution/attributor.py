"""All that a path explainer learned in ``fit``, and the attribution of rows with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._engines.errors import usual_walks
from .._inputs import spaced_rows, take_rows
from .._inputs.mixing import with_columns
from .._model.changes import differ, stale_error
from .._model.staleness import gives
from .._storage import record
from .._types import Array, Indices, Table, issparse
from .._warnings import warn
from . import gate
from .change import attribute_change
from .context import Context, members
from .integrator import Integrator, Sampling
from .neutral import Population
from .own import OwnBaselines
from .rereading import with_sentinels_of
from .results import Attributions, gather
from .route import Route
from .targets import Targets
from .terms import Expansion

_WARN_ABOVE_CALLS = 1e8
_REFUSE_ABOVE_CALLS = 1e10
_N_CHECKED_BASELINES = 512  # where a trusted library's link is all there is to check


@record("reference")
@dataclass(frozen=True, eq=False)
class Reference:
    """What is kept about the baselines, beside the explainer's public attributes."""

    context: Context
    #: The group of the context that each baseline serves.
    groups: Indices  # (n_baselines,)
    scores: Array  # (n_baselines, K)
    #: Each group's neutral value, as it was asked for.
    neutral: list[Array]
    #: Whether it had to move.
    moved: list[bool]
    sampling: Sampling | None = None
    #: The root mean square error that each group's support causes in each feature.
    errors: Array | None = None  # (n_groups, d)
    #: If the supports are neutral in one class at a time, each group's neutral value on
    #: the constrained scale.
    centres: Array | None = None  # (n_groups, K)
    #: For a regressor of several outputs, the spread of each. ``errors`` count these.
    units: Array | None = None  # (K,)
    #: What of a baseline comes from the row, if anything does.
    own: OwnBaselines | None = None


@dataclass(frozen=True, eq=False)
class Attributor:
    """A route and its baselines, whose weights add up to 1 in each group."""

    route: Route
    reference: Reference
    baselines: Population
    condenses: bool = True
    _on_other_routes: dict[Route, "Attributor"] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def of(
        cls, route: Route, reference: Reference, table: Table, weights: Array
    ) -> "Attributor":
        """Check the stored scores against the model, and put them on its scale."""
        scores, some = reference.scores, slice(None, None, max(1, len(weights) // 16))
        rows = take_rows(table, some)
        pairs = zip(route.scores(rows), scores[some])
        # In another batch, a step's rounding can send a few rows across a split.
        scale = scores, route.spread, route.model.precision
        if np.mean([differ(a, b, *scale) for a, b in pairs]) > 1 / 4:
            # The model may have been read by its outputs then, and its margin now.
            if not gives(route.model, rows, scores[some], scores):
                raise stale_error()
            scores = route.scores(table)
        baselines = Population(table, scores, weights)
        route = with_sentinels_of(route, table).with_categories_of(table)
        return cls(route, reference, baselines)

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

    @property
    def chunk_size(self) -> int:
        """For :meth:`attribute` of the output. A linear model's values stay sparse."""
        is_plain = self.reference.sampling is None and self.reference.own is None
        if is_plain and self.route.needs_only_the_mean:
            return self.route.sparse_chunk_size
        return self.route.chunk_size

    def attribute(
        self,
        table: Table,
        groups: Indices,
        targets: Targets,
        held: Indices | None = None,
        expansion: Expansion | None = None,
    ) -> Attributions:
        """Attribute one chunk of rows; with the effects of the features ``held``."""
        targets = targets.settled(self.route.model, table)
        if (own := self.reference.own) is None:
            route = with_sentinels_of(self.route, table)
            ready = self if route is self.route else self._moved_to(route)
            attempt = partial(ready._attempt, table, groups, targets, held, expansion)
            result = ready.route.falling_back(attempt, table)
            return replace(result, targets=targets.chosen)
        objective = targets.objective(self.route.readout)
        is_exact = objective.is_smooth and not self.route.may_err(objective)
        if is_exact and held is None and len(self.baselines.scores) == 1:
            # An exact engine takes all the pairs at once, which is far quicker.
            starts = own.starts(self.route.model.schema, self.baselines.table, table)
            return attribute_change(self.route, starts, table, targets, expansion)
        parts = []
        for attributor, i in self.by_baselines(table):
            rows = take_rows(table, i), groups[i], targets[i]
            parts.append((i, attributor.attribute(*rows, held, expansion)))
        result = gather(parts, table)
        # The weighted mean of equal numbers differs from them by rounding.
        values = with_columns(result.values, 0 * result.values, own.fixed)
        return replace(result, values=values)

    def by_baselines(self, table: Table) -> Iterator[tuple["Attributor", Indices]]:
        """Each set of rows that share their baselines, and an attributor with those."""
        if (own := self.reference.own) is None:
            yield self, np.arange(table.shape[0])
            return
        route = self.route.with_categories_of(table)
        for rows in members(own.kinds(table)).values():
            row = take_rows(table, rows[:1])
            starts = own.starts(route.model.schema, self.baselines.table, row)
            scores = route.scores(starts)
            reference = replace(self.reference, scores=scores, own=None)
            baselines = replace(self.baselines, table=starts, scores=scores)
            yield Attributor(route, reference, baselines, self.condenses), rows

    def support_errors(self, table: Table, targets: Targets) -> Array | None:
        """The usual error of each cell that comes from having few baselines."""
        errors, units = self.reference.errors, self.reference.units
        if errors is None or not errors.any():
            return None
        if len(errors) > 1 and not issparse(table):
            errors = errors[self.reference.context.known_codes(table)]
        else:  # one line for all rows, which takes no memory
            errors = np.sqrt((errors**2).mean(axis=0, keepdims=True))
        if targets.rivals is not None and table.shape[0]:  # two classes' errors add up
            lead, alone = targets[:1], replace(targets[:1], rivals=None)
            sizes = [t.objective(self.route.readout).contrast for t in (lead, alone)]
            errors = errors * np.linalg.norm(sizes[0]) / np.linalg.norm(sizes[1])
        if units is not None:
            errors = errors * units[targets.chosen, None]
        return np.broadcast_to(errors, table.shape)

    def check_cost(self, table: Table, group: int, times: int = 1) -> None:
        """Warn of a long black-box job, and refuse an absurd one, before it starts."""
        if not self.route.part.engine.is_sampled:
            return
        integrator = self.integrators[group]
        some = self.route.locate(spaced_rows(table, 8))
        n_rows, n_some = table.shape[0], len(some.scores)
        objective = self.route.readout.objective(np.zeros(n_some, dtype=np.intp), None)
        n_calls = self.route.n_calls(integrator.paths(some, objective))
        n_walks = usual_walks(self.route.settings.n_steps, len(integrator.weights))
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

    def _on(self, route: Route) -> "Attributor":
        """The same baselines, on a route to which some rows have fallen back."""
        if route not in self._on_other_routes:
            self._on_other_routes[route] = self._moved_to(route)
        return self._on_other_routes[route]

    def _moved_to(self, route: Route) -> "Attributor":
        table, weights = self.baselines.table, self.baselines.frequencies
        reference = replace(self.reference, scores=route.scores(table))
        other = Attributor.of(route, reference, table, weights)
        return replace(other, condenses=self.condenses)

    @cached_property
    def _holds_at_baselines(self) -> bool:
        route, table = self.route, self.baselines.table
        if not route.has_guesses:
            table = spaced_rows(table, _N_CHECKED_BASELINES)
        return all(gate.admit(route, part)[1].all() for _, part in route.chunks(table))

    def _attempt(
        self,
        table: Table,
        groups: Indices,
        targets: Targets,
        held: Indices | None,
        expansion: Expansion | None,
        route: Route,
        pending: Indices,
    ) -> Iterator[tuple[Indices, Attributions]]:
        """Those of the pending rows that pass the gate on a route, with results."""
        own = self if route is self.route else self._on(route)
        table = table if len(pending) == len(groups) else take_rows(table, pending)
        located, holds = gate.admit(own.route, table)
        holds &= own._holds_at_baselines
        for group, i in members(np.where(holds, groups[pending], -1)).items():
            integrator, some, rows = own.integrators[group], located.take(i), pending[i]
            objective = targets[rows].objective(route.readout)
            attribute = partial(integrator.attribute, sampling=self.reference.sampling)
            result = attribute(some, objective)
            if not (passes := integrator.sums_hold(result, some, objective)).all():
                kept = np.flatnonzero(passes)
                rows, result = rows[kept], result.take(kept)
                some, objective = some.take(kept), objective.take(kept)
            if held is not None and len(rows):
                effects = integrator.effects(some, objective, held)
                result = replace(result, effects=effects)
            elif expansion and len(rows):
                finer = attribute(expansion.by_terms_on(route, some), objective)
                result = expansion.joined(result, finer)
            yield rows, result
