"""The gate: all that is claimed of a model is held to the call that the user makes.

A library claims a margin and a threshold, a reader an engine, and a probe that a step
keeps its columns apart. No claim decides an answer. Each is checked here, for every
kind of model and on the rows being explained, and rows that fail one take a more
general route or are refused.
"""

from collections.abc import Callable

import numpy as np

from .._chunks import slices
from .._engines.errors import squared_norms
from .._engines.objective import Objective
from .._engines.smooth import KINKED_TOLERANCE
from .._engines.tolerance import slack
from .._inputs import dense, take_rows
from .._inputs.mixing import hybrids, separating_sets
from .._model.outputs import agree
from .._model.readouts import Probabilities
from .._types import Array, Indices, Mask, Table
from .._warnings import warn
from .results import Attributions
from .route import Points, Route

# For quadrature, the residual that needs no warning: as a share of the row's total, or
# of its largest attribution if that is more.
_MOST_RESIDUAL = 0.02
# Below this share, a residual is no sign of a wrong copy of the model.
_LEAST_RESIDUAL = 1e-6
_WARN_ABOVE_ERROR = 0.1


def admit(route: Route, table: Table) -> tuple[Points, Mask]:
    """One chunk of rows as points; and those for which the route's assumptions hold."""
    rows = route.locate(table, with_outputs=True)
    warn_of_lost_logits(route, rows)
    holds = link_holds(route, rows)
    if route.part.is_guess:
        size = route.chunk_size // len(separating_sets(route.layout.n_features))
        for some in slices(len(holds), size):
            own = rows.take(np.r_[some])
            holds[some] &= _guesses_hold(route, take_rows(table, some), own)
    return rows, holds


def warn_of_lost_logits(route: Route, rows: Points) -> None:
    """A network's probabilities are clipped only where they have rounded to 0 or 1."""
    if not isinstance(readout := route.readout, Probabilities):
        return
    if readout.are_lost(rows.scores.astype(np.float64)).any():
        warn(
            "Some of the model's probabilities have rounded to 0 or 1, so their logits "
            "are lost. Pass the model without its last sigmoid or softmax, or "
            "output='probability'."
        )


def link_holds(route: Route, rows: Points) -> Mask:
    """The rows in which the margin, through the link, is the user's own output."""
    if rows.outputs is None:
        return np.ones(len(rows.scores), dtype=bool)
    linked = route.readout.natural(rows.scores.astype(np.float64))
    eps = max(float(np.finfo(rows.scores.dtype).eps), route.model.precision)
    return agree(linked, rows.outputs, eps)


def sums_hold(
    route: Route,
    result: Attributions,
    rows: Points,
    objective: Objective,
    at_starts: Callable[[Indices], tuple[Mask | bool, Array]],
) -> Mask:
    """The rows whose sum gives the gap, or misses it through no fault of the reading.

    A sum can miss by quadrature, or because the model rounds otherwise than its copy;
    the latter is added to ``result.allowed``. ``at_starts`` is :meth:`Route.compare`
    for where the paths to some of the rows begin.
    """
    residuals = np.abs(result.residuals)
    holds = np.ones(len(residuals), dtype=bool)
    doubtful = np.flatnonzero(~(residuals <= result.allowed))
    if len(doubtful) and not route.part.is_black_box:
        holds[doubtful] = np.isfinite(residuals[doubtful])
        at_ends = route.compare(rows.take(doubtful), objective.take(doubtful))
        for disagrees, rounding in (at_ends, at_starts(doubtful)):
            holds[doubtful] &= np.logical_not(disagrees)
            result.allowed[doubtful] += rounding
    return holds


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
    engine, scores = route.part.engine, rows.scores.astype(np.float64)
    eps = max(float(np.finfo(rows.scores.dtype).eps), route.part.precision)
    tolerance = max(engine.tolerance, slack(100, eps), _LEAST_RESIDUAL)
    slope = np.abs(objective.mean_slope(scores, scores))
    travel = abs(result.values) @ np.ones(result.values.shape[1])
    # Rounding is relative to the largest number on the way, on either scale.
    size = (slope * np.maximum(np.abs(scores), largest)).sum(axis=1)
    size += np.abs(result.outputs) + np.abs(result.base_values)
    spread = travel + slope.sum(axis=1) * route.spread
    allowed = tolerance * spread
    if engine.takes_steps:
        # Many attributions can travel far more than the total that they make.
        totals = np.abs(result.outputs - result.base_values)
        scale = np.maximum(totals, np.abs(dense(result.values)).max(axis=1))
        if route.settings.n_steps is not None:
            tolerance = max(tolerance, KINKED_TOLERANCE)
        share = max(_MOST_RESIDUAL, route.settings.tol)
        allowed = np.clip(share * scale, slack(100, eps) * spread, tolerance * spread)
    return allowed + max(engine.rounding, slack(16, eps)) * size


def warn_of_residuals(route: Route, result: Attributions) -> None:
    """Warn if the sums miss the real model's output by more than rounding."""
    residuals, part = np.abs(result.residuals), route.part
    missed = ~(residuals <= result.allowed)
    if not missed.any():
        return
    advice = "Pass engine='blackbox', which only calls the model."
    if part.engine.takes_steps:
        has_black_box = not route.model.library.takes_texts
        advice = "Raise n_steps" if route.settings.n_steps else "Lower tol"
        advice += ", or pass engine='blackbox'" * has_black_box + "."
        if route.model.precision > 1e-4:
            advice = (
                f"{advice} In half precision, this may be the model's own rounding."
            )
    elif part.engine.is_sampled or part.is_black_box:
        advice = (
            "The model's output for a row may depend on the other rows, on the index, "
            "or on the order of a category's levels."
        )
    warn(
        f"For {missed.sum()} of {len(missed)} rows, the {part.name} engine's "
        "attributions do not add up to the model's output: the largest residual is "
        f"{residuals[missed].max():.3g}. {advice}{_about_head(route)}"
    )


def warn_of_errors(route: Route, result: Attributions, n_baselines: int) -> None:
    """Warn if the engine's error, over all the rows, is a large share of them."""
    if result.step_errors is None:
        return
    error = np.linalg.norm(result.step_errors)
    size = np.sqrt(squared_norms(result.values).sum())
    # Attributions that are 0 but for rounding have errors as large as they are.
    if not error > max(_WARN_ABOVE_ERROR * size, np.linalg.norm(result.allowed)):
        return
    settings = route.settings
    if settings.n_steps is not None:
        advice = f"Raise n_steps from {settings.n_steps}"
    else:  # The default gives each of a few baselines hundreds.
        advice = f"Raise n_steps to {100 if n_baselines >= 8 else 1000:,} or more"
    if settings.engine == "blackbox":
        advice += ", or try engine='auto'"
    if route.part.engine.is_sampled:
        advice += ". Where the model jumps, more baselines can help more than steps"
    share = (
        f"{error / size:.0%} of their size" if error < size else "their size or more"
    )
    warn(
        f"The attributions are approximate, with an estimated error of {share}: "
        f"see std_errors in the result of explain. {advice}.{_about_head(route)}"
    )


def _about_head(route: Route) -> str:
    """Only the head after a sentence encoder can jump with no black box to turn to."""
    if route.model.library.takes_texts and route.model.steps:
        return " If the head jumps, as nearest neighbours do, only a smooth one helps."
    return ""


def _guesses_hold(route: Route, table: Table, rows: Points) -> Mask:
    """Change the other columns of each row: what a column owns must not change."""
    n, sets = table.shape[0], separating_sets(route.layout.n_features)
    mixes = hybrids(route.model.schema, table, sets, route.model.sample)
    try:
        mixed = route.with_levels_of(rows).locate(mixes)
    except (LookupError, TypeError, ValueError):  # find the rows that it refuses
        if n == 1:
            return np.zeros(1, dtype=bool)
        halves = (np.r_[half] for half in slices(n, (n + 1) // 2))
        return np.concatenate(
            [_guesses_hold(route, take_rows(table, i), rows.take(i)) for i in halves]
        )
    own = dense(rows.points)
    others = dense(mixed.points).reshape(-1, *own.shape)
    same = np.isclose(others, own, 1e-5, 1e-6 * route.typical_point, equal_nan=True)
    holds = (same | ~sets[:, None, route.layout.owners]).all(axis=(0, 2))
    return holds & ~route.disagrees_with_model(mixed).reshape(-1, n).any(axis=0)
