"""Plots that judge an explainer: masking curves, and the scores of a search."""

from collections.abc import Mapping
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _labels
from . import _canvas
from ._canvas import Axes

_BANDWIDTHS = ("bandwidth_quantile", "bandwidth")


def deletion_insertion(
    deletion: Any = None, insertion: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Draw deletion curves (solid; lower is better) and insertion curves (dashed).

    Parameters
    ----------
    deletion : curve or dict of str to curve, default=None
        From :func:`skcig.metrics.deletion_curve`. A dict compares methods by name.
    insertion : curve or dict of str to curve, default=None
        From :func:`skcig.metrics.insertion_curve`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics, plot
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> scores = DFAXExplainer(model).fit_transform(X)
    >>> ax = plot.deletion_insertion(
    ...     metrics.deletion_curve(model, X, scores),
    ...     metrics.insertion_curve(model, X, scores),
    ... )
    >>> len(ax.lines)
    2
    """
    given = {"deletion": deletion, "insertion": insertion}
    kinds = {
        kind: curves if isinstance(curves, Mapping) else {"": curves}
        for kind, curves in given.items()
        if curves is not None
    }
    if not kinds:
        raise ValueError("Pass a deletion curve, an insertion curve, or both.")
    scales = {c._is_regression for curves in kinds.values() for c in curves.values()}
    if len(scales) > 1:
        raise ValueError(
            "These curves are on different scales: some follow a classifier's "
            "probability, and some a regressor's prediction. Draw them apart."
        )
    is_regression = any(scales)
    methods = dict.fromkeys(method for curves in kinds.values() for method in curves)
    colours = dict(zip(methods, cycle(_canvas.PALETTE)))
    ax = _canvas.axes(ax)
    lines, labels = [], []
    for kind, curves in kinds.items():
        for method, curve in curves.items():
            dashes = "-" if kind == "deletion" else "--"
            lines += ax.plot(
                curve.fractions, curve.probabilities, dashes, color=colours[method]
            )
            name = kind if method == "" else f"{kind}, {method}"
            scale = np.abs(curve.probabilities).max() if is_regression else 0.1
            area = _labels.amount(curve.area, scale)
            labels.append(_canvas.literal(f"{name}: area {area}"))
    verbs = " or ".join(
        "deleted" if kind == "deletion" else "inserted" for kind in kinds
    )
    if is_regression:
        ax.set_ylabel("prediction less its mean,\ntoward each row's own side")
        ax.grid(axis="y", color=_canvas.GREY, alpha=0.2)
        _canvas.group_thousands(ax.yaxis)
    else:
        ax.set(ylim=(0, 1.02), ylabel="mean probability of the target class")
    ax.set_xlim(0, 1)
    ax.set_xlabel(f"share of the features {verbs}, strongest first")
    _canvas.legend_above(ax, lines, labels, columns=len(kinds))
    return ax


def bandwidth_search(search: Any, *, ax: Axes | None = None) -> Axes:
    """Plot a search's held-out score against the bandwidth, and ring the best.

    Each setting of the other parameters gets a curve, with a band of one standard
    deviation across folds. ``"auto"`` is a level line.

    Parameters
    ----------
    search : GridSearchCV or RandomizedSearchCV
        Fitted, over an explainer's ``bandwidth_quantile`` or ``bandwidth``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skcig import CIGExplainer, plot
    >>> X, y = load_diabetes(return_X_y=True)
    >>> explainer = CIGExplainer(Ridge().fit(X, y))
    >>> search = GridSearchCV(explainer, {"bandwidth_quantile": [0.1, 0.4]}).fit(X)
    >>> plot.bandwidth_search(search).get_xlabel()
    'bandwidth_quantile'
    """
    parameter, trials = _trials(search)
    ax = _canvas.axes(ax)
    trials["is_best"] = trials.index == trials["score"].idxmax()
    settings = trials.groupby("setting", sort=False)
    for (setting, rows), colour in zip(settings, cycle(_canvas.PALETTE)):
        _draw_setting(ax, rows, _canvas.literal(setting), colour)
    numbers = trials.dropna(subset="bandwidth")
    for best in numbers[numbers["is_best"]].itertuples():
        ring: dict[str, Any] = {"mfc": "none", "mec": _canvas.ink(ax), "markersize": 13}
        label = f"best: {_labels.cell(best.bandwidth)}"
        ax.plot(best.bandwidth, best.score, "o", label=label, **ring)
    if (numbers["bandwidth"] > 0).all():
        ax.set_xscale("log")
    if len(ticks := np.unique(numbers["bandwidth"])) <= 10:
        ax.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        ax.set_xticks([], minor=True)
    ax.set(xlabel=parameter, ylabel="held-out score (higher is better)")
    _canvas.group_thousands(ax.yaxis)
    ax.legend(frameon=False)
    return ax


def _trials(search: Any) -> tuple[str, pd.DataFrame]:
    """Name the bandwidth parameter, and tabulate the candidates that set it."""
    if not hasattr(search, "cv_results_"):
        raise ValueError(
            f"This {type(search).__name__} has no cv_results_. Pass a fitted search."
        )
    results = search.cv_results_
    keys = dict.fromkeys(key for candidate in results["params"] for key in candidate)
    found = [k for name in _BANDWIDTHS for k in keys if k.rpartition("__")[2] == name]
    if not found:
        raise ValueError(
            f"The search varied {list(keys)}: add 'bandwidth_quantile' to its grid."
        )
    key = found[0]
    metric = "score" if "mean_test_score" in results else search.refit
    if f"mean_test_{metric}" not in results:
        raise ValueError("The search has several metrics: name one of them as refit.")
    scores = zip(results[f"mean_test_{metric}"], results[f"std_test_{metric}"])
    trials = [
        {
            "bandwidth": params[key] if isinstance(params[key], Real) else np.nan,
            "rule": str(params[key]),
            "setting": _describe(params, without=key),
            "score": mean,
            "spread": spread,
        }
        for params, (mean, spread) in zip(results["params"], scores)
        if key in params
    ]
    return key.rpartition("__")[2], pd.DataFrame(trials)


def _describe(params: dict[str, Any], *, without: str) -> str:
    return ", ".join(
        f"{key.rpartition('__')[2]}={_labels.shorten(str(value), 20)}"
        for key, value in params.items()
        if key != without
    )


def _draw_setting(ax: Axes, rows: pd.DataFrame, setting: str, colour: str) -> None:
    curve = rows.dropna(subset="bandwidth").sort_values("bandwidth")
    x, y, spread = (curve[column] for column in ("bandwidth", "score", "spread"))
    ax.plot(x, y, "o-", color=colour, label=setting or "mean and spread over the folds")
    ax.fill_between(x, y - spread, y + spread, color=colour, alpha=0.15, linewidth=0)
    for trial in rows[rows["bandwidth"].isna()].itertuples():
        label = f"{setting} {_canvas.literal(trial.rule)}".strip()
        label = f"best: {label}" if trial.is_best else label
        ax.axhline(trial.score, color=colour, linestyle=":", label=label)
