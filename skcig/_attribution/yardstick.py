"""The reference that held-out rows give, against which ``score`` measures."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._inputs import dense, take_rows
from .._reference import NeutralityWarning, Support, UnreachableError
from .._types import Array, Table
from .._warnings import warn
from .attributor import Attributor, Reference
from .context import members
from .neutral import Neutrality, Population, plain_weights
from .results import Attributions
from .route import Route
from .support import Herding
from .targets import Targets

_N_PROBES = 64
# A larger reference is herded, which errs far less than held-out sampling does.
_MAX_BASELINES = 512
_HERDED_BASELINES = 192
_MASS = 1 - 1e-6


def held_out_score(
    attributor: Attributor,
    table: Table,
    frequencies: Array,
    attribute: Callable[[Table], tuple[Attributions, Targets]],
) -> float:
    """Minus the mean squared distance from the attributions that these rows give."""
    route, reference = attributor.route.with_categories_of(table), attributor.reference
    route = replace(route, settings=replace(route.settings, seed=0))
    held_out = Population(table, route.scores(table), frequencies)
    codes, probes = reference.context.known_codes(table), _probe_rows(held_out)
    result, targets = attribute(take_rows(table, probes.rows))
    errors = np.zeros(len(probes.rows))
    for code, some in members(codes[probes.rows]).items():
        group = held_out.take(np.flatnonzero(codes == code))
        rows, one_group = take_rows(table, probes.rows[some]), np.zeros_like(some)
        yardstick = _yardstick(group, route, reference, code)
        wanted = yardstick.attribute(rows, one_group, targets[some]).values
        errors[some] = ((dense(result.values[some]) - dense(wanted)) ** 2).sum(axis=1)
    return -float(probes.weights @ errors)


def _probe_rows(held_out: Population) -> Support:
    """The rows to explain, which the values of the rows alone decide."""
    distinct = held_out.merged(held_out.frequencies)
    chosen = np.random.default_rng(0).permutation(len(distinct.rows))[:_N_PROBES]
    weights = distinct.weights[chosen]
    return Support(distinct.rows[chosen], weights / weights.sum())


def _yardstick(
    held_out: Population,
    route: Route,
    reference: Reference,
    group: int,
) -> Attributor:
    """Neutral weights on held-out rows, at a bandwidth that only their number sets.

    The neutral value may move only if the training rows could not reach it either.
    """
    readout, neutral = route.readout, reference.neutral[group]
    centre = None if reference.centres is None else reference.centres[group]
    quantile = min(0.5, held_out.frequencies.sum() ** (-1 / 3))
    try:
        fit = Neutrality.solve(
            held_out,
            readout,
            neutral,
            quantile,
            movable=reference.moved[group],
            by_class=centre is not None,
        )
    except UnreachableError:
        warn(
            "The held-out rows cannot be weighted to the training rows' neutral value, "
            "so the score is rough. If the data is sorted, shuffle the folds: "
            "cv=KFold(5, shuffle=True, random_state=0).",
            NeutralityWarning,
        )
        weights = plain_weights(held_out, readout, neutral, quantile)
        support = held_out.merged(weights * (weights > 1e-6 * weights.max()))
    else:
        support = fit.heaviest(_MASS) if centre is None else fit.full()
        if len(support.rows) > _MAX_BASELINES and not route.needs_only_the_mean:
            support = Herding(route, fit, by_class=centre is not None).by_features(
                _HERDED_BASELINES
            )
    baselines = replace(held_out.take(support.rows), frequencies=support.weights)
    own = reference.own  # fixed inputs stay fixed, but a blur is a baseline on trial
    if own is not None:
        own = (
            replace(own, blurred=np.zeros_like(own.fixed)) if own.fixed.any() else None
        )
    reference = replace(
        reference,
        groups=np.zeros_like(support.rows),
        scores=baselines.scores,
        neutral=[neutral],
        sampling=None,
        centres=None if centre is None else centre[None],
        own=own,
    )
    return Attributor(route, reference, baselines)
