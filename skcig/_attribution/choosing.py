"""Settling, in ``fit``, how a model is read, and telling the user what came of it."""

from dataclasses import replace

import pandas as pd

from .._inputs import take_rows
from .._model.fitted import FittedModel
from .._model.readouts import Probabilities, SeveralOutputs, look_like_votes
from .._types import Array, Table
from .._warnings import warn
from .rereading import revised
from .route import Route
from .settings import Settings

_NETWORKS = ("torch", "gradient")
_SMOOTH = ("linear", "network", "kernel", *_NETWORKS)
ENGINES = (*_SMOOTH, "trees", "composed", "blackbox")

_COUPLED = (
    "its members move together under a function of their scores, so the path is cut "
    "into segments"
)


def choose_route(
    model: FittedModel,
    settings: Settings,
    table: Table,
    frequencies: Array,
    *,
    clips: bool,
) -> tuple[Route, Array]:
    """The fastest route whose guesses hold on the training rows; and their scores."""
    counted = table if frequencies.all() else take_rows(table, frequencies > 0)
    route = revised(Route.open(model, settings), counted)
    report(route)
    scores = route.scores(table)
    settings, readout = route.settings, route.readout
    # A network's probabilities reach 0 or 1 only by rounding, so do not clip them.
    clips = clips and route.part.can_be_certain and route.part.name not in _NETWORKS
    if clips and isinstance(readout, Probabilities | SeveralOutputs):
        seen = scores[frequencies > 0]
        settings = replace(settings, floors=readout.floors_for(seen))
        # The logit of a clipped vote is mostly noise. Of a black box, only its
        # probabilities can tell whether it votes.
        is_known = all(s.engine != "blackbox" or s.was_read for s in route.part.stages)
        votes = is_known or look_like_votes(readout.natural(seen))
        if settings.output == "auto" and votes:
            settings = replace(settings, output="probability")
            readout = readout.of_probabilities()
        readout = readout.with_floors(settings.floors)
    return replace(route, settings=settings, readout=readout), scores


def reopen_route(model: FittedModel, settings: Settings) -> Route:
    """The route of a stored explainer."""
    route = Route.open(model, settings)
    if settings.was_read and route.part.is_black_box:
        warn(
            "The explainer was fitted with an engine for its model, but now gets the "
            "black box, so its numbers may differ. If the model has a reader of your "
            "own, register it in this process too."
        )
    return route


def stage_frame(route: Route) -> pd.DataFrame:
    """The explainers' ``stages_``."""
    stages = list(route.part.stages)
    for i, stage in enumerate(stages):
        if route.settings.n_steps and stage.takes_steps:
            stages[i] = replace(stage, reason="n_steps fixes its quadrature")
    if route.is_coupled:  # the outermost wrapper answers for that
        engines = [stage.engine for stage in stages]
        i = engines.index("composed") if "composed" in engines else -1
        stages[i] = replace(stages[i], reason=stages[i].reason or _COUPLED)
    rows = [
        (s.name or s.model, s.model, s.engine, not s.reason, s.reason) for s in stages
    ]
    return pd.DataFrame(rows, columns=["name", "model", "engine", "exact", "reason"])


def is_flat(route: Route) -> bool:
    """Whether the model is all trees, and so has no slope to follow."""
    engines = {stage.engine for stage in route.part.stages}
    return "trees" in engines and engines.isdisjoint((*_SMOOTH, "blackbox"))


def report(route: Route) -> None:
    """Refuse an engine that cannot be had; warn where a usual one is lost."""
    asked, stages = route.settings.engine, route.part.stages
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
    if lost := [stage for stage in stages if stage.deserves_warning]:
        first, n_more = lost[0], len(lost) - 1
        where = "" if route.part.is_black_box else f" for {first.describe()}"
        more = f" So it is for {n_more} more: see stages_." if n_more else ""
        message = f"The black box is used{where}, because {first.reason}.{more}"
        warn(message)
