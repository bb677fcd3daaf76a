"""Paths between paired rows: from a row's former self, or from a text with no words."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from .._engines.objective import Objective
from .._inputs import take_rows
from .._inputs.labels import check_paired
from .._model.features import Rows
from .._types import Indices, Mask, Table
from . import gate
from .rereading import with_sentinels_of
from .results import Attributions
from .route import Points, Route
from .targets import Targets
from .terms import Expansion


def check_pairs(before: Rows, after: Rows) -> None:
    """Rows pair up by position, unless their labels say otherwise."""
    n_before, n_after = before.table.shape[0], after.table.shape[0]
    if n_before != n_after:
        raise ValueError(
            f"before has {n_before} rows and after has {n_after}, "
            "but each row needs its pair. To compare periods with different rows, "
            "subtract their means: explain(after).mean() - explain(before).mean()."
        )
    ours, theirs = (list(getattr(r.given, "columns", ())) for r in (before, after))
    by_name = isinstance(after.table, pd.DataFrame)
    if not by_name and ours != theirs and set(ours) == set(theirs):
        raise ValueError(
            "before and after have their columns in different orders, and fit saw no "
            "names to match them by. Put both in the order of the training array."
        )
    if not (before.single or after.single):
        cure = (
            "Pair the rows by label with before.align(after, 'inner', axis=0), or by "
            "position with reset_index(drop=True) on both."
        )
        check_paired(after.given, before.given, "before", rows_name="after", cure=cure)


def attribute_change(
    route: Route,
    before: Table,
    after: Table,
    targets: Targets,
    expansion: Expansion | None = None,
) -> Attributions:
    """One chunk of pairs."""
    targets = targets.settled(route.model, after)

    def attempt(route: Route, rows: Indices) -> Iterator[tuple[Indices, Attributions]]:
        starts, holds_before = gate.admit(route, take_rows(before, rows))
        route = route.with_levels_of(starts)
        ends, holds_after = gate.admit(route, take_rows(after, rows))
        starts = replace(starts, layout=ends.layout)
        objective = targets[rows].objective(route.readout)
        result, holds = attribute_pairs(route, starts, ends, objective)
        if expansion:
            finer = route.estimate_pairs(
                starts, expansion.by_terms_on(route, ends), objective
            )
            result = expansion.joined(result, finer)
        kept = np.flatnonzero(holds & holds_before & holds_after)
        yield rows[kept], result.take(kept)

    route = with_sentinels_of(with_sentinels_of(route, before), after)
    return replace(route.falling_back(attempt, after), targets=targets.chosen)


def attribute_pairs(
    route: Route, starts: Points, ends: Points, objective: Objective
) -> tuple[Attributions, Mask]:
    """From each start to its end; and the pairs whose sums pass the gate."""
    estimate = route.estimate_pairs(starts, ends, objective)
    outputs = objective(ends.scores.astype(np.float64))
    base_values = objective(starts.scores.astype(np.float64))
    result = Attributions.of(estimate, outputs, base_values)
    largest = np.abs(starts.scores).max(axis=1, keepdims=True)
    result.allowed[:] = gate.allowed_residuals(route, result, ends, objective, largest)
    return result, gate.sums_hold(
        route,
        result,
        ends,
        objective,
        lambda some: route.compare(starts.take(some), objective.take(some)),
    )
