"""The reference that held-out rows give, against which ``score`` measures."""

import warnings

import numpy as np
from numpy.typing import NDArray

from .._reference import NeutralityWarning, Support, UnreachableError
from .attributor import Attributor, Reference
from .neutral import Neutrality, Population, plain_weights

_N_PROBES = 64
# A larger reference is herded, which errs far less than held-out sampling does.
_MAX_BASELINES = 512
_HERDED_BASELINES = 192
_MASS = 1 - 1e-6


def probe_rows(held_out: Population) -> Support:
    """The rows to explain, which the values of the rows alone decide."""
    distinct = held_out.merged(held_out.frequencies)
    chosen = np.random.default_rng(0).permutation(len(distinct.rows))[:_N_PROBES]
    weights = distinct.weights[chosen]
    return Support(distinct.rows[chosen], weights / weights.sum())


def yardstick(
    held_out: Population,
    attributor: Attributor,
    neutral: NDArray[np.float64],
    *,
    movable: bool,
) -> Reference:
    """Neutral weights on held-out rows, at a bandwidth that only their number sets.

    ``movable`` says that the training rows could not reach ``neutral`` either.
    """
    readout = attributor.model.readout
    quantile = min(0.5, held_out.frequencies.sum() ** (-1 / 3))
    try:
        fit = Neutrality.solve(held_out, readout, neutral, quantile, movable=movable)
    except UnreachableError:
        warnings.warn(
            "The held-out rows cannot be weighted to the training rows' neutral value, "
            "so the score is rough. If the data is sorted, shuffle the folds: "
            "cv=KFold(5, shuffle=True, random_state=0).",
            NeutralityWarning,
            stacklevel=3,
        )
        weights = plain_weights(held_out, readout, neutral, quantile)
        support = held_out.merged(weights * (weights > 1e-6 * weights.max()))
    else:
        support = fit.heaviest(_MASS)
        if len(support.rows) > _MAX_BASELINES and not attributor.needs_only_the_mean:
            support = fit.herded(attributor, _HERDED_BASELINES)
    baselines = held_out.take(support.rows)
    return attributor.reference(baselines.table, support.weights, baselines.scores)
