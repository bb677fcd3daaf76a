"""Plots that compare features, or follow one, over many rows."""

import numpy as np
from scipy.optimize import isotonic_regression

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from . import _canvas, _dots
from ._canvas import Axes

_GROUP = _canvas.PALETTE[2]
_NAME_SIZE = 8


def beeswarm(
    explanation: Explanation, *, max_display: int | None = 10, ax: Axes | None = None
) -> Axes:
    """Draw a dot for each row and feature, coloured by the feature's value.

    Numbers run from low to high. The six categories with the most attribution get a
    colour each, and their names above the dots. A group of features has no one value,
    and so one colour.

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
    values = _cells.dense(table.values[:, shown]).T
    shades = np.array([_dots.shades(table, j) for j in shown])
    is_ordered = ~np.isnan(shades).all(axis=1)
    ax = _canvas.listing(ax, names, pitch=0.38 if is_ordered.all() else 0.46)
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    lines = np.arange(len(shown))[:, None]
    fans = np.array([_dots.swarm(v, np.ptp(values) / 100) for v in values])
    if is_ordered.any():
        x, y, tones = (a[is_ordered].ravel() for a in (values, lines + fans, shades))
        _dots.draw_shades(ax, x, y, tones, "feature value")
    named = {}
    for line in np.flatnonzero(~is_ordered):
        named[line] = _levels(table, shown[line], values[line])
        # A flatter swarm leaves room for the names.
        _dots.draw_levels(ax, values[line], line + 0.1 + fans[line] / 2, named[line])
    for line, levels in named.items():
        _name_levels(ax, levels, values[line], line - 0.2)
    _canvas.label_ranking(ax, _canvas.measure(table), len(shown), table.feature_names)
    return ax


def _levels(table: Explanation, j: int, values: np.ndarray) -> list[_dots.Level]:
    """Colour a feature whose values have no order, or are not known."""
    everyone = np.ones(len(values), dtype=bool)
    if table.data is None:
        return [_dots.Level(everyone, _labels.NEGATIVE, "")]
    cells = _cells.column(table.data, j)
    if cells.isin([""]).all():  # what Explanation.group leaves in place of values
        return [_dots.Level(everyone, _GROUP, "group of features")]
    return _dots.levels(cells, np.abs(values))


def _name_levels(ax: Axes, levels: list[_dots.Level], x: np.ndarray, y: float) -> None:
    """Write each category as near to its dots as the other names allow."""
    left, right = ax.get_xlim()
    letter = (right - left) / _canvas.letters(ax, _NAME_SIZE)
    levels = sorted(levels, key=lambda level: -np.abs(x[level.rows]).sum())
    widths = letter * np.array([len(level.name) + 2 for level in levels])
    n_fitting = np.searchsorted(widths.cumsum(), right - left)
    middles = np.array([np.median(x[level.rows]) for level in levels[:n_fitting]])
    order = np.argsort(middles, kind="stable")
    middles, widths = middles[order], widths[order]
    # Less the widths of the names before them, the starts need only be in order.
    before = widths.cumsum() - widths
    starts = isotonic_regression(middles - widths / 2 - before).x
    starts = starts.clip(left, right - widths.sum()) + before
    for i, middle in zip(order, starts + widths / 2):
        name, colour = _canvas.literal(levels[i].name), levels[i].colour
        ax.text(middle, y, name, color=colour, size=_NAME_SIZE, ha="center")


def dependence(
    explanation: Explanation,
    feature: str | int,
    *,
    color: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a feature's attribution against its value, for every row.

    A line follows the median attribution. Rows that lack a number are crosses at the
    left edge, and far outliers are arrows at either edge, so that they do not squeeze
    the others. Categories are set side by side with a line at each mean; beyond 30, the
    rarest are pooled.

    Parameters
    ----------
    explanation : Explanation
        Many rows.
    feature : str or int
        The feature's name or position.
    color : str or int, default=None
        A second feature, of numbers or categories, that colours the dots. Where the
        colours separate, the two features interact or are correlated.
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
    names = table.feature_names
    j = _cells.feature_position(feature, names)
    other = None if color is None else _cells.feature_position(color, names)
    measure = _canvas.measure(table).replace(" to the ", " to the\n", 1)
    return _dots.against_values(ax, table, j, other, measure)
