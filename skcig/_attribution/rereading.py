"""Reading a model again, with rows that show what its sample did not."""

from dataclasses import replace

import numpy as np

from .._inputs import take_rows
from .._inputs.mixing import stack_rows
from .._inputs.rows import extreme_rows
from .._model.gaps import find_sentinels, has_new_extremes, rows_with_other_gaps
from .._model.independence import check_company
from .._types import Indices, Table, issparse
from .gate import admit
from .route import Route

# A guess is revised at most this often, each time with this many rows that refute it.
_REVISIONS, _COUNTEREXAMPLES = 4, 128


def revised(route: Route, table: Table) -> Route:
    """The route read again, if need be, with rows of the table that refute a guess."""
    n_refuting = None
    for _ in range(_REVISIONS):
        if not route.has_guesses:
            break
        holds = [admit(route, part)[1] for _, part in route.chunks(table)]
        refuting = np.flatnonzero(~np.concatenate(holds))
        if len(refuting) in (0, n_refuting):
            break
        route, n_refuting = _reread(route, table, refuting), len(refuting)
    return with_sentinels_of(route, table, thorough=True)


def with_sentinels_of(route: Route, table: Table, *, thorough: bool = False) -> Route:
    """The same route, unless the table holds a sentinel that it has not seen."""
    model, engines = route.model, {stage.engine for stage in route.part.stages}
    # Only a path that runs through the user's steps has to know their sentinels.
    if engines.isdisjoint(("segments", "blackbox")) or issparse(table):
        return route
    if not (model.steps or model.library.members()):
        return route
    seen = model.sample
    if (earlier := route.settings.counterexamples) is not None:
        seen = stack_rows(model.schema, seen, earlier)
    if not (thorough or has_new_extremes(table, seen)):
        return route
    check_company(model, take_rows(table, extreme_rows(table)))
    rare = rows_with_other_gaps(table, find_sentinels(model, table, None), seen)
    return _reread(route, table, rare) if len(rare) else route


def _reread(route: Route, table: Table, refuting: Indices) -> Route:
    """The route for a sample that also holds some of these rows."""
    rows = take_rows(table, refuting[:: -(-len(refuting) // _COUNTEREXAMPLES)])
    if (earlier := route.settings.counterexamples) is not None:
        rows = stack_rows(route.model.schema, earlier, rows)
    return Route.open(route.model, replace(route.settings, counterexamples=rows))
