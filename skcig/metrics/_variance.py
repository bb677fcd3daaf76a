"""How much an attribution depends on which baseline is drawn."""

from typing import Any

import numpy as np

from .._attribution.context import members
from .._attribution.integrator import Integrator
from .._attribution.targets import Targets
from .._chunks import rows_per_chunk, slices
from .._engines.paths import Paths
from .._inputs import take_rows
from .._path_explainer import PathExplainer
from .._types import Array


def baseline_variance(explainer: Any, X: Any, *, target: Any = None) -> Any:
    """Compute the variance of each row's attribution across the baselines.

    This is ``Σ w[i] * ‖IG(baseline[i], x) - A(x)‖²``, equation 37 of Hentschel
    (2026). An estimate from k sampled baselines has this variance divided by k.
    The black box calls the model separately for each baseline, so give it hundreds of
    baselines, not millions.

    Parameters
    ----------
    explainer : CIGExplainer or IGExplainer
        A fitted explainer. Use ``support="full"`` for the variance of the whole
        neutral reference, and ``baseline="data"`` for that of Expected Gradients.
    X : rows
        One row or many, in any form that ``explain`` takes.
    target : label, "predicted" or array-like of shape (n_rows,), default=None
        As in ``explain``.

    Returns
    -------
    variance : ndarray of shape (n_rows,), or float for a single row

    Examples
    --------
    >>> import numpy as np
    >>> from skcig import IGExplainer
    >>> from skcig.metrics import baseline_variance
    >>> X = np.array([[0.0, 0.0], [2.0, 4.0]])
    >>> explainer = IGExplainer(lambda X: X.sum(axis=1), baseline="data").fit(X)
    >>> baseline_variance(explainer, X).round(6)
    array([5., 5.])
    """
    if not isinstance(explainer, PathExplainer):
        raise TypeError(
            "baseline_variance needs a CIGExplainer or an IGExplainer, got "
            f"{type(explainer).__name__}."
        )
    rows = explainer._align(X, target=target)
    table, variance = rows.table, np.empty(rows.table.shape[0])
    explainer._check_model()
    route, target = explainer._route, explainer.target if target is None else target
    targets = Targets.of(route, target, None, len(variance)).settled(route.model, table)
    codes = explainer._reference.context.known_codes(table)
    for attributor, alike in explainer._attributor.by_baselines(table):
        own = attributor.route
        for code, group in members(codes[alike]).items():
            integrator = attributor.integrator(code, condense=False)
            for chunk in slices(len(group), min(own.chunk_size, 64)):
                some = alike[group[chunk]]
                objective = targets[some].objective(own.readout)
                paths = integrator.paths(own.locate(take_rows(table, some)), objective)
                variance[some] = _variance(integrator, paths)
    return float(variance[0]) if rows.single else variance


def _variance(integrator: Integrator, paths: Paths) -> Array:
    n, m, d = paths.rows.shape[0], len(paths.weights), paths.layout.n_features
    # Sums are taken about one path's attribution, so that they do not cancel.
    origin = integrator.route.per_path(paths, np.arange(n), np.arange(1))
    mean, squares = np.zeros((n, d)), np.zeros(n)
    for some in slices(m, rows_per_chunk(n * d)):
        baselines = np.arange(some.start, some.stop)
        values = integrator.route.per_path(paths, np.arange(n), baselines) - origin
        mean += paths.weights[some] @ values
        squares += (values**2).sum(axis=2) @ paths.weights[some]
    return np.maximum(squares - (mean**2).sum(axis=1), 0)
