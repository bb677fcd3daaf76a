"""Plots that compare features, or follow one, over many rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._explanation import _cells
from .._explanation.explanation import Explanation
from . import _canvas, _dots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def beeswarm(
    explanation: Explanation, *, max_display: int | None = 10, ax: Axes | None = None
) -> Axes:
    """Draw a dot for each row and feature, coloured by the feature's value.

    Missing values and unordered categories are grey: see :func:`dependence` for those.

    Parameters
    ----------
    explanation : Explanation
        Many rows.
    max_display : int or None, default=10
        The most features to show, by mean absolute attribution. None shows all.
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
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> plot.beeswarm(CIGExplainer(Ridge()).fit(X, y).explain(X)).get_xlabel()
    'attribution to the prediction'
    """
    table = _canvas.as_table(explanation)
    shown = _canvas.largest(table.importance(), max_display)
    names = [_canvas.name(feature) for feature in table.feature_names[shown]]
    ax = _canvas.listing(ax, names, pitch=0.38)
    values = _cells.dense(table.values[:, shown]).T
    heights = [
        line + _dots.swarm(v, np.ptp(values) / 100) for line, v in enumerate(values)
    ]
    shades = [_dots.shades(table, j) for j in shown]
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    _dots.draw(ax, values.ravel(), np.ravel(heights), np.ravel(shades), "feature value")
    _canvas.label_ranking(ax, _canvas.measure(table), len(shown), table.feature_names)
    return ax


def dependence(
    explanation: Explanation,
    feature: str | int,
    *,
    color: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a feature's attribution against its value, for every row.

    Categories are set side by side with a line at each mean; beyond 30, the rarest are
    pooled. Rows that lack a number are drawn as crosses at the left edge.

    Parameters
    ----------
    explanation : Explanation
        Many rows.
    feature : str or int
        The feature's name or position.
    color : str or int, default=None
        A second feature, numeric or ordered, that colours the dots. Where the colours
        separate, the two features interact or are correlated.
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
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explanation = CIGExplainer(Ridge()).fit(X, y).explain(X)
    >>> plot.dependence(explanation, "bmi", color="age").get_xlabel()
    'bmi'
    """
    table = _canvas.as_table(explanation)
    if table.data is None:
        raise ValueError("dependence needs data, and this Explanation has none.")
    j = _canvas.position(feature, table.feature_names)
    shades, legend = None, ""
    if color is not None:
        other = _canvas.position(color, table.feature_names)
        shades, legend = _dots.shades(table, other), table.feature_names[other]
        if np.isnan(shades).all():
            raise ValueError(
                f"{legend!r} has no order to colour by. Pass a numeric feature or an "
                "ordered category as color."
            )
    ax = _canvas.axes(ax)
    _dots.draw(ax, *_dots.place(ax, table, j), shades, legend)
    _dots.label(
        ax, table, j, _canvas.measure(table).replace(" to the ", " to the\n", 1)
    )
    return ax
