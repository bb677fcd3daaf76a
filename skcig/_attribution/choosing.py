"""Settling, in ``fit``, how a model is read, and telling the user what came of it."""

from dataclasses import replace

import numpy as np

from .._inputs import take_rows
from .._inputs.mixing import stack_rows
from .._model.fitted import FittedModel
from .._types import Array, Table
from .._warnings import warn
from .route import Route, Settings

ENGINES = (
    "linear",
    "network",
    "trees",
    "kernel",
    "torch",
    "gradient",
    "composed",
    "blackbox",
)

# A guess is revised at most this often, each time with this many rows that refute it.
_REVISIONS, _WITNESSES = 4, 128


def choose_route(
    model: FittedModel,
    settings: Settings,
    table: Table,
    frequencies: Array,
    *,
    clips: bool,
) -> tuple[Route, Array]:
    """The fastest route whose guesses hold on the training rows; and their scores."""
    route = revised(Route.open(model, settings), table)
    _report(route)
    scores = route.scores(table)
    # A network is certain only by rounding, which tells nothing about other rows.
    is_network = route.part.name in ("torch", "gradient")
    if clips and route.part.can_be_certain and not is_network:
        floors = route.readout.floors_for(scores[frequencies > 0], frequencies.sum())
        settings = replace(route.settings, floors=floors)
        route = replace(
            route, settings=settings, readout=route.readout.with_floors(floors)
        )
    return route, scores


def revised(route: Route, table: Table) -> Route:
    """The route read again, if need be, with rows of the table that refute a guess."""
    n_refuting = None
    for _ in range(_REVISIONS):
        refuting = np.flatnonzero(~route.holds(table))
        if len(refuting) in (0, n_refuting):
            break
        n_refuting, settings = len(refuting), route.settings
        witnesses = take_rows(table, refuting[:: -(-n_refuting // _WITNESSES)])
        if settings.witnesses is not None:
            witnesses = stack_rows(route.model.schema, settings.witnesses, witnesses)
        route = Route.open(route.model, replace(settings, witnesses=witnesses))
    return route


def reopen_route(model: FittedModel, settings: Settings, engine: str) -> Route:
    """The route of a stored explainer, whose ``engine_`` was ``engine``."""
    route = Route.open(model, settings)
    if route.part.name != engine and engine == "blackbox":  # it has a reader since
        return Route.open(model, replace(settings, engine=engine))
    if route.part.name != engine:
        warn(
            f"The explainer was fitted with the {engine} engine, but now gets the "
            f"{route.part.name} one, so its numbers may differ. If the model has "
            "a reader of your own, register it in this process too."
        )
    return route


def _report(route: Route) -> None:
    """Refuse an engine that cannot be had; warn where a usual one is lost."""
    asked, stages = route.settings.engine, route.stages
    models = [
        s for s in stages if s.engine not in ("columnwise", "segments", "composed")
    ]
    if asked not in ("auto", "blackbox", route.part.name):
        others = [stage for stage in models if stage.engine != asked]
        if others or not models:
            stage = min(others or stages[-1:], key=lambda s: s.engine != "blackbox")
            reason = f"the {stage.engine} engine reads it"
            raise ValueError(
                f"engine={asked!r} cannot explain {stage.describe()}: "
                f"{stage.reason if stage.engine == 'blackbox' else reason}. Use "
                "engine='auto'."
            )
    if objections := [stage for stage in stages if stage.objection]:
        first, n_more = objections[0], len(objections) - 1
        where = "" if route.part.name == "blackbox" else f" for {first.describe()}"
        more = f" So it is for {n_more} more: see stages_." if n_more else ""
        message = f"The black box is used{where}, because {first.reason}.{more}"
        warn(message)
