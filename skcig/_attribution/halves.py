"""How far the attributions of a loss are from the full reference's.

The baselines were chosen to give the full reference's attributions of the output. A
loss weights the paths otherwise, and for a rare class a few of them can decide it. So
its attributions are split in two: a multiple of the output's, whose error ``fit``
measured, and a remainder, which errs as the mean of a random sample does. Two halves of
the baselines show by how much.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from .._engines.errors import squared_norms
from .._inputs import dense, take_rows
from .._inputs.rows import spread
from .._types import Array, Table, issparse
from .._warnings import warn
from .attributor import Attributor
from .loss import Outcomes
from .results import Attributions
from .targets import Targets

_N_ROWS = 48  # of those being explained, on which the error is measured
_WARN_ABOVE = 5  # times tol


def with_support_errors(
    attributor: Attributor,
    table: Table,
    outcomes: Outcomes,
    result: Attributions,
    *,
    aims_at_tol: bool,
) -> Attributions:
    """Add the baselines' error to ``std_errors``. Warn if it is far above ``tol``."""
    reference, n = attributor.reference, table.shape[0]
    if reference.errors is None or not reference.errors.any() or not n:
        return result
    rows = spread(n, _N_ROWS)
    some, losses = take_rows(table, rows), dense(result.values[rows])
    groups, plain = reference.context.known_codes(some), Targets(outcomes.chosen[rows])
    whole, half = attributor.for_losses, _one_half(attributor.for_losses)
    outputs = dense(whole.attribute(some, groups, plain).values)
    # One half is as far from the whole as the whole is from what it was drawn from.
    output_moves = dense(half.attribute(some, groups, plain).values) - outputs
    loss_moves = dense(half.attribute(some, groups, outcomes[rows]).values) - losses
    sizes = np.vecdot(outputs, outputs)
    slopes = (np.vecdot(losses, outputs) / np.where(sizes > 0, sizes, 1))[:, None]
    known = attributor.support_errors(some, plain)
    squares = (loss_moves - slopes * output_moves) ** 2 + (slopes * known) ** 2
    whole_size = np.linalg.norm(losses) or 1.0
    share = np.sqrt(squares.sum()) / whole_size
    if aims_at_tol and share > _WARN_ABOVE * attributor.route.settings.tol:
        warn(
            f"The loss's attributions are about {share:.0%} from those of the full "
            "reference, since few baselines decide the loss of these rows. Fit with a "
            "higher n_baselines, or with support='full'."
        )
    # A row whose loss hardly moves still has the errors of the outputs that cancel.
    terms = np.c_[np.ones(n), squared_norms(result.values)]
    by_row = np.sqrt(terms @ _scaled_fit(terms[rows], squares.sum(axis=1)))
    usual = np.sqrt(squares.sum(axis=0) / (squares.sum() or 1.0))
    if issparse(result.values):  # an error for every term would not be sparse
        errors = sparse.csr_array((result.values != 0).multiply(usual))
        scale = by_row / np.maximum(np.sqrt(squared_norms(errors)), 1e-100)
        errors = sparse.diags_array(scale) @ errors
    else:
        errors = np.outer(by_row, usual)
    if result.std_errors is not None:
        errors = (errors**2 + result.std_errors**2) ** 0.5
    return replace(result, std_errors=errors)


def _scaled_fit(terms: Array, squares: Array) -> Array:
    """The weights of the terms whose sum is the rows' squared error, on average."""
    weights = np.zeros(terms.shape[1])
    expected = np.full(len(squares), squares.mean() or 1.0)
    for _ in range(4):  # a square is as noisy as it is large
        weights = nnls(terms / expected[:, None], squares / expected)[0]
        expected = terms @ weights + 1e-3 * expected.mean()
    return weights * squares.sum() / ((terms @ weights).sum() or 1.0)


def _one_half(attributor: Attributor) -> Attributor:
    """Every second baseline of each group, in order of weight."""
    baselines, reference = attributor.baselines, attributor.reference
    order = np.lexsort((-baselines.frequencies, reference.groups))
    first = np.searchsorted(reference.groups[order], reference.groups[order])
    kept = np.sort(order[(np.arange(len(order)) - first) % 2 == 0])
    half, groups = baselines.take(kept), reference.groups[kept]
    weights = half.frequencies / np.bincount(groups, half.frequencies)[groups]
    return replace(
        attributor,
        reference=replace(reference, groups=groups, scores=half.scores, centres=None),
        baselines=replace(half, frequencies=weights),
    )
