"""Attributions between paired rows: each row's only baseline is its former self."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._engines.base import Estimate, Paths
from .._engines.errors import squared_norms
from .._engines.objective import Objective
from .._inputs import dense, take_rows
from .._types import Table
from .integrator import allowed_residuals
from .results import Attributions, gather
from .route import Points, Route
from .targets import Targets


def check_pairs(before: Table, after: Table) -> None:
    """Rows pair up by position."""
    if before.shape[0] != after.shape[0]:
        raise ValueError(
            f"before has {before.shape[0]} rows and after has {after.shape[0]}, "
            "but each row needs its pair. To compare periods with different rows, "
            "subtract their means: explain(after).mean() - explain(before).mean()."
        )


def check_labels(before: Any, after: Any) -> None:
    """The labels of the user's own frames must not suggest other pairs."""
    if isinstance(before, pd.DataFrame) and isinstance(after, pd.DataFrame):
        old, new = before.index.to_flat_index(), after.index.to_flat_index()
        if not old.equals(new) and (old.isin(new) & (old != new)).any():
            raise ValueError(
                "before and after have the same labels in other places of their index. "
                "Pair the rows by label with before.align(after, 'inner', axis=0), or "
                "by position with reset_index(drop=True) on both."
            )


def attribute_change(
    route: Route, before: Table, after: Table, targets: Targets
) -> Attributions:
    """One chunk of pairs, by a more general route for those that this one fails."""
    targets = targets.settled(route, after)
    starts = route.locate(before)
    ends = replace(route, layout=starts.layout).locate(after)
    starts = replace(starts, layout=ends.layout)
    objective = targets.objective(route.readout)
    result = replace(_integrate(route, starts, ends, objective), targets=targets.chosen)

    failed = ~(route.holds(before) & route.holds(after))
    residuals = np.abs(result.residuals)
    doubtful = np.flatnonzero(~(residuals <= result.allowed))
    if len(doubtful) and route.part.name != "blackbox":
        failed[doubtful] |= ~np.isfinite(residuals[doubtful])
        for rows in starts.take(doubtful), ends.take(doubtful):
            failed[doubtful] |= route.misses(rows)
            result.allowed[doubtful] += route.rounding(rows, objective.take(doubtful))
    kept, rest = np.flatnonzero(~failed), np.flatnonzero(failed)
    parts: list[Any] = [(kept, result.take(kept))]
    if len(rest):
        general = route.more_general()
        assert general is not None  # the last route makes no guess
        tables = take_rows(before, rest), take_rows(after, rest)
        parts.append((rest, attribute_change(general, *tables, targets[rest])))
    return gather(parts, after)


def _integrate(
    route: Route, starts: Points, ends: Points, objective: Objective
) -> Attributions:
    n = len(ends.scores)
    paths = route.paths(ends, objective, starts.points, np.ones(n))
    with route.model.feed.configured():
        if route.engine.may_err(objective):
            estimate = _one_by_one(route, paths)
        else:
            estimate = Estimate(route.engine.pairs(paths))
    outputs, base_values = (
        objective(rows.scores.astype(np.float64)) for rows in (ends, starts)
    )
    errors = estimate.std_errors
    result = Attributions(estimate.values, outputs, base_values, np.zeros(n), errors)
    if errors is not None:
        result = replace(result, step_errors=np.sqrt(squared_norms(errors)))
    largest = np.abs(starts.scores).max(axis=1, keepdims=True)
    return replace(
        result, allowed=allowed_residuals(route, result, ends, objective, largest)
    )


def _one_by_one(route: Route, paths: Paths) -> Estimate:
    """Each pair takes the steps of a lone baseline, and measures its own error."""
    values = np.empty((len(paths.weights), paths.layout.n_features))
    variances, is_exact = np.zeros(values.shape), True
    for i in np.arange(len(values))[:, None]:
        one = replace(
            paths.of_rows(i), baselines=paths.baselines[i], weights=np.ones(1)
        )
        estimate = route.engine.estimate(one)
        values[i] = dense(estimate.values)
        if estimate.std_errors is not None:
            variances[i], is_exact = dense(estimate.std_errors) ** 2, False
    return Estimate(values, None if is_exact else variances)
