"""Plots of what a fitted explainer compares a row with."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._explanation import _labels
from .._inputs.classes import is_predicted
from . import _canvas
from ._canvas import Axes

_BINS = 50
_MAX_GROUPS = 12
_MAX_LEVELS = 30


def reference(explainer: Any, *, ax: Axes | None = None) -> Axes:
    """Show where the neutral weights fall among the model's training predictions.

    With ``context``, each of the 12 largest groups gets a line. With several outputs
    or classes, the axis is the distance from the neutral value.

    Parameters
    ----------
    explainer : CIGExplainer
        Fitted.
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
    >>> from skcig import CIGExplainer, plot
    >>> X, y = load_diabetes(return_X_y=True)
    >>> plot.reference(CIGExplainer(Ridge()).fit(X, y)).get_ylabel()
    'share of the rows, or of the weight'
    """
    _check(explainer, "_reference_frame", "reference needs a CIGExplainer")
    frame = explainer._reference_frame()
    edges = _edges(frame["position"])
    codes, names = pd.factorize(frame["group"], use_na_sentinel=False)
    groups = [(names[code], rows) for code, rows in frame.groupby(codes)]
    sizes = [rows["frequency"].sum() for _, rows in groups]
    shown = [groups[i] for i in _canvas.largest(sizes, _MAX_GROUPS)]
    shown.sort(key=lambda group: group[1]["neutral"].iloc[0])
    if len(groups) == 1:
        ax = _canvas.axes(ax, height=3.6)
        _draw_reference(ax, frame, edges, floor=0, height=None)
        ax.set_ylabel("share of the rows, or of the weight")
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    else:
        labels = [_canvas.name(_group_label(group)) for group, _ in shown]
        ax = _canvas.listing(ax, labels, pitch=0.6)
        for line, (_, rows) in enumerate(shown):
            _draw_reference(ax, rows, edges, floor=line + 0.35, height=-0.85)
        if len(shown) < len(groups):
            ax.set_ylabel(f"the {len(shown)} largest of {len(groups):,} groups")
    handles, labels = ax.get_legend_handles_labels()
    _canvas.legend_above(ax, handles[:3], labels[:3])
    ax.set_xlabel(_canvas.literal(frame.attrs["label"]))
    _canvas.group_thousands(ax.xaxis)
    return ax


def density(
    explainer: Any,
    feature: str | int,
    *,
    row: Any = None,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the two curves that DFAX compares: the target class and all other rows.

    With the default ``contrast``, a value's score is the gap between the curves. For
    a regressor, they are of the rows predicted high and low, each weighted by its
    distance from the mean prediction.

    Parameters
    ----------
    explainer : DFAXExplainer
        Fitted.
    feature : str or int
        The feature's name or position.
    row : Series, dict, 1-D array or str, default=None
        A row to mark, as ``explainer.explain`` takes it.
    target : class label, default=None
        None is the row's target; with no row, the explainer's own ``target``, or the
        second of two classes. A regressor needs none.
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
    >>> from skcig import DFAXExplainer, plot
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> explainer = DFAXExplainer(GaussianNB()).fit(X, y)
    >>> plot.density(explainer, "proline", row=X.iloc[0]).get_xlabel()
    'proline'
    """
    _check(explainer, "_densities", "density needs a DFAXExplainer")
    marked, has_classes = None, hasattr(explainer, "classes_")
    if row is not None:
        explanation = explainer.explain(row, target=target)
        marked = _canvas.as_row(explanation, "density")._select_features(feature)
        target = marked.targets
    elif target is None and has_classes:
        target = _default_target(explainer)
    curves = explainer._densities(feature, target)
    if not isinstance(feature, str):
        feature = explainer.get_feature_names_out()[feature]
    ax = _canvas.axes(ax, height=3.6)
    draw_densities(ax, curves, target if has_classes else None, marked)
    ax.set_xlabel(_canvas.literal(_labels.shorten(str(feature), 70)))
    return ax


def draw_densities(ax: Axes, curves: pd.DataFrame, target: Any, marked: Any) -> None:
    """Draw the curves of a class and of the rest; with no target, a regressor's."""
    labels = ["rows predicted high", "rows predicted low"]
    if target is not None:
        ours = _canvas.literal(f"rows predicted {_canvas.name(_labels.label(target))}")
        labels = [ours, "all other rows"]
    draw = _draw_curves if curves["value"].dtype.kind in "fM" else _draw_levels
    draw(ax, curves, labels, marked)
    if target is None:
        ax.set_ylabel(f"weighted {ax.get_ylabel()}")
    ax.set_ylim(bottom=0)
    _canvas.legend_above(ax, *ax.get_legend_handles_labels())


def _check(explainer: Any, hook: str, need: str) -> None:
    if not hasattr(explainer, hook):
        raise TypeError(
            f"{need}, got {type(explainer).__name__}. From a search, pass "
            "search.best_estimator_; from a Pipeline, the explainer's own step."
        )
    check_is_fitted(explainer)


def _edges(positions: pd.Series) -> np.ndarray:
    # A few far rows would squeeze all the others into one bin.
    low, high = np.quantile(positions, [0.002, 0.998], method="nearest")
    margin = 0.5 if high - low <= 1e-9 * abs(high) else 0
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _group_label(group: Any) -> str:
    return ", ".join(map(_labels.cell, group if isinstance(group, tuple) else [group]))


def _draw_reference(
    ax: Axes, rows: pd.DataFrame, edges: np.ndarray, *, floor: float, height: Any
) -> None:
    """Draw both histograms from ``floor``, scaled to ``height`` if one is given."""
    everyone, weighted = (
        np.histogram(rows["position"], edges, weights=rows[by] / rows[by].sum())[0]
        for by in ("frequency", "weight")
    )
    peak = max(everyone.max(), weighted.max())
    stretch = 1 if height is None else height / (peak or 1)
    style: dict[str, Any] = {"baseline": floor, "fill": True, "lw": 0, "alpha": 0.6}
    for shares, colour, label in (
        (everyone, _canvas.GREY, "training rows"),
        (weighted, _labels.POSITIVE, "neutral weights"),
    ):
        ax.stairs(floor + stretch * shares, edges, color=colour, label=label, **style)
    neutral = rows["neutral"].iloc[0]
    label = "neutral value" + f": {_labels.cell(neutral)}" * (height is None)
    ends, ink = [floor, floor + 1.05 * stretch * peak], _canvas.ink(ax)
    ax.plot([neutral, neutral], ends, "--", color=ink, linewidth=1, label=label)


def _default_target(explainer: Any) -> Any:
    if not is_predicted(explainer.target):
        return explainer.target
    if len(explainer.classes_) == 2:
        return explainer.classes_[1]
    raise ValueError(
        f"Say which class to draw: pass target (one of {explainer.classes_.tolist()}), "
        "or a row, whose own target is then drawn."
    )


def _mark(ax: Axes, x: Any, marked: Any) -> None:
    (cell,) = _labels.cells(marked, np.arange(1), 16)
    score = _labels.amount(marked.values[0], 0.1, signed=True)
    label = _canvas.literal(f"this row: {cell} (score {score})")
    style: dict[str, Any] = {"color": _canvas.ink(ax), "label": label}
    if pd.isna(x):
        ax.plot([], [], linestyle="none", **style)
    else:
        ax.axvline(x, linestyle="--", linewidth=1, **style)


def _draw_curves(
    ax: Axes, curves: pd.DataFrame, labels: list[str], marked: Any
) -> None:
    curves = curves.dropna(subset="value")
    x, ours, others = (curves[column] for column in ("value", "target", "others"))
    for y, rival, colour, label in (
        (ours, others, _labels.POSITIVE, labels[0]),
        (others, ours, _labels.NEGATIVE, labels[1]),
    ):
        ax.plot(x, y, color=colour, label=label)
        gap = {"where": y >= rival, "interpolate": True, "alpha": 0.15, "linewidth": 0}
        ax.fill_between(x, y, rival, color=colour, **gap)
    if marked is not None:
        _mark(ax, np.asarray(marked.data, dtype=object)[0], marked)
    ax.set_ylabel("mean kernel similarity")
    if x.dtype.kind == "f":
        _canvas.group_thousands(ax.xaxis)


def _draw_levels(
    ax: Axes, curves: pd.DataFrame, labels: list[str], marked: Any
) -> None:
    shown = _canvas.largest(curves["target"] + curves["others"], _MAX_LEVELS)
    x, levels = np.arange(len(shown)), curves.iloc[np.sort(shown)]
    ax.bar(x - 0.2, levels["target"], 0.4, color=_labels.POSITIVE, label=labels[0])
    ax.bar(x + 0.2, levels["others"], 0.4, color=_labels.NEGATIVE, label=labels[1])
    names = [_labels.cell(level) for level in levels["value"]]
    _canvas.category_ticks(ax, [_labels.shorten(name, 20) for name in names])
    if marked is not None:
        cell = _labels.cell(np.asarray(marked.data, dtype=object)[0])
        _mark(ax, names.index(cell) if cell in names else np.nan, marked)
    note = f"\n({len(shown)} of {len(curves):,} levels)" * (len(shown) < len(curves))
    ax.set_ylabel("share of the rows" + note)
