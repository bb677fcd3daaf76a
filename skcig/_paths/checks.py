"""The guards around each call: a stale model, an absurd job, a residual."""

import warnings

import numpy as np
from numpy.typing import NDArray

from .._engines.blackbox import BlackBoxEngine
from .._inputs import Table, spaced_rows
from .attributor import Attributions, Attributor, Reference

_WARN_ABOVE_CALLS = 1e8
_REFUSE_ABOVE_CALLS = 1e10


def is_stale(scores: NDArray[np.float64], stored: NDArray[np.float64]) -> bool:
    """Whether scores differ by more than single precision on another machine does."""
    if scores.shape != stored.shape:
        return True
    # A large intercept must not hide a change, yet its own rounding must pass.
    size, spread = np.abs(stored).max(), np.ptp(stored)
    single = np.array_equal(stored, stored.astype(np.float32))
    allowed = 1e-5 * size if single else max(1e-4 * spread, 1e-9 * size)
    return bool(np.abs(scores - stored).max() > allowed)


def check_cost(attributor: Attributor, table: Table, reference: Reference) -> None:
    """Warn of a long black-box job, and refuse an absurd one, before it starts."""
    engine, model, n_rows = attributor.engine, attributor.model, table.shape[0]
    if not isinstance(engine, BlackBoxEngine):
        return
    some = model.locate(spaced_rows(table, 8))
    n_some = len(some.scores)
    question = model.readout.question(np.zeros(n_some, dtype=np.intp), None)
    n_calls = engine.n_calls(attributor.paths(some, question, reference))
    n_calls = n_calls * n_rows // n_some
    message = (
        f"The black box would evaluate the model on about {n_calls:.1e} rows, to "
        f"explain {n_rows:,} from {len(reference.weights):,} baselines. To shrink the "
        "job, explain fewer rows at a time, lower n_steps, or use fewer baselines: "
        "support='auto' with a lower n_baselines."
    )
    if n_calls > _REFUSE_ABOVE_CALLS:
        raise ValueError(f"{message} The limit is {_REFUSE_ABOVE_CALLS:.0e} a call.")
    if n_calls > _WARN_ABOVE_CALLS:
        warnings.warn(message, UserWarning, stacklevel=4)


def warn_of_residuals(result: Attributions, engine: str) -> None:
    """Warn if the attributions miss the real model's output by more than rounding."""
    residuals = np.abs(result.residuals)
    missed = ~(residuals <= result.allowed)
    if not missed.any():
        return
    advice = {
        "blackbox": (
            "The model's output for a row may depend on the other rows, on the index, "
            "or on the order of a category's levels."
        ),
        "torch": "Raise n_steps, or pass engine='blackbox'.",
    }.get(engine, "Pass engine='blackbox', which only calls the model.")
    warnings.warn(
        f"For {missed.sum()} of {len(missed)} rows, the {engine} engine's attributions "
        "do not add up to the model's output: the largest residual is "
        f"{residuals[missed].max():.3g}. {advice}",
        UserWarning,
        stacklevel=4,
    )
