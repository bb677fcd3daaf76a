"""Features ranked by the size of their attributions, in one explanation or several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._explanation import _labels, _scales
from .._explanation._combining import comparable
from .._explanation.explanation import Explanation
from . import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The share of a feature's line that its bars fill, when there are several.
_FILL = 0.8
# In points. Bars that are too close for numbers of this size go without.
_SMALLEST_FONT = 7


def bar(
    explanation: Explanation | Mapping[Any, Explanation] | Sequence[Explanation],
    *,
    max_display: int | None = 10,
    ax: Axes | None = None,
) -> Axes:
    """Rank the features by mean absolute attribution, or one row's by their own.

    A whisker on each mean is its 95% interval, from :meth:`Explanation.summary`.

    Parameters
    ----------
    explanation : Explanation, or a dict or list of them
        Many rows, or one, whose bars then keep their signs. Several are drawn side by
        side under the dict's keys, with signs if each is one row, such as a mean. They
        need the same features and units.
    max_display : int or None, default=10
        The most features to show. None shows all.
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
    >>> ax = plot.bar(CIGExplainer(Ridge()).fit(X, y).explain(X), max_display=2)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['bmi', 's5']
    """
    if isinstance(explanation, Mapping):
        names, given = list(map(str, explanation)), list(explanation.values())
        return _side_by_side(given, names, max_display, ax)
    if isinstance(explanation, list | tuple):
        return _side_by_side(explanation, None, max_display, ax)
    table = _canvas.as_table(explanation)
    is_row = len(table) == 1
    sizes = table.importance(signed=is_row).to_numpy()
    shown = _canvas.largest(sizes, max_display)
    sizes, lines = sizes[shown], np.arange(len(shown))
    if is_row:
        ax = _canvas.listing(ax, _canvas.row_labels(table[0], shown))
        colours = [_labels.colour(size) for size in sizes]
    else:
        ax = _canvas.listing(ax, [_canvas.name(f) for f in table.feature_names[shown]])
        colours = [_labels.UNSIGNED] * len(shown)
    ax.barh(lines, sizes, height=0.66, color=colours)
    ends = _draw_intervals(ax, table[:, shown], sizes, lines)
    for line, (size, end, colour) in enumerate(zip(sizes, ends, colours)):
        text = _labels.amount(size, abs(sizes[0]), signed=is_row)
        _canvas.annotate(ax, text, end, line, color=colour)
    _draw_scale(ax)
    measure = "mean absolute " * (not is_row) + _canvas.measure(table)
    _canvas.label_ranking(ax, measure, len(shown), table.feature_names)
    return ax


def _side_by_side(
    given: Sequence[Any],
    names: list[str] | None,
    max_display: int | None,
    ax: Axes | None,
) -> Axes:
    if not given:
        raise ValueError("There is nothing to plot: pass at least one Explanation.")
    tables = [_canvas.as_table(explanation) for explanation in given]
    names = names or _default_names(tables)
    keys = (f"number {i} ({name!r})" for i, name in enumerate(names))
    tables = comparable(dict(zip(keys, tables)), exactly=False)
    signed = all(len(table) == 1 for table in tables)
    sizes = np.array([table.importance(signed=signed) for table in tables])
    # By the largest bar, so that a feature that matters to only one is still shown.
    shown = _canvas.largest(np.abs(sizes).max(axis=0), max_display)
    sizes, features = sizes[:, shown], tables[0].feature_names
    labels = [_canvas.name(feature) for feature in features[shown]]
    ax = _canvas.listing(ax, labels, pitch=max(0.32, 0.22 * len(tables)))
    height, scale, handles = _FILL / len(tables), np.abs(sizes).max(), []
    # In Axes that the caller made, the bars may be closer than the pitch asks.
    font_size = min(8.5, 0.9 * height * _canvas.points(ax)[1] / len(shown))
    for i, (own, colour) in enumerate(zip(sizes, _canvas.colours(len(tables)))):
        lines = np.arange(len(shown)) + (i + 0.5) * height - _FILL / 2
        handles.append(ax.barh(lines, own, height=0.9 * height, color=colour))
        ends = _draw_intervals(ax, tables[i][:, shown], own, lines)
        if font_size >= _SMALLEST_FONT:
            for line, size, end in zip(lines, own, ends):
                text = _labels.amount(size, scale, signed=signed)
                _canvas.annotate(ax, text, end, line, size=font_size)
    _draw_scale(ax)
    names = [_canvas.literal(_canvas.name(name)) for name in names]
    _canvas.legend_above(ax, handles, names, columns=4)
    measure = "mean absolute " * (not signed) + _shared_measure(tables)
    _canvas.label_ranking(ax, measure, len(shown), features)
    return ax


def _default_names(tables: list[Explanation]) -> list[str]:
    """Name explanations by what they explain if that tells them apart, or by number."""
    names = [_labels.quantity(table) for table in tables]
    if pd.Index(names).is_unique:
        return names
    return [f"explanation {i}" for i in range(len(tables))]


def _shared_measure(tables: list[Explanation]) -> str:
    """Say what all the bars measure, leaving out the classes if those differ."""
    first = tables[0]
    if len({_labels.quantity(table) for table in tables}) > 1:
        first = first._with(targets=None, output_name=_scales.unit(first))
    return _canvas.measure(first)


def _draw_intervals(
    ax: Axes, table: Explanation, sizes: np.ndarray, lines: np.ndarray
) -> np.ndarray:
    """Draw a whisker on each mean of many rows, and return where the numbers go."""
    if len(table) == 1:
        return np.maximum(sizes, 0)
    summary = table.summary()
    low, high = summary["importance_low"], summary["importance_high"]
    ax.hlines(lines, low, high, color=_canvas.ink(ax), linewidth=1)
    return np.fmax(sizes, high.to_numpy())


def _draw_scale(ax: Axes) -> None:
    """Mark zero, and leave room for the numbers beside the bars."""
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8)
    left, right = ax.dataLim.intervalx
    ax.set_xlim(1.03 * left, right + 0.2 * (right - left or 1))
