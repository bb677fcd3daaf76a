"""Features ranked by the size of their attributions, in one explanation or several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _labels, _scales
from .._explanation._combining import comparable
from .._explanation._references import start_apart
from .._explanation.explanation import Explanation
from . import _canvas
from ._canvas import Axes

# The share of a feature's line that its bars fill.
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
    tables, names = _read(explanation)
    signed = all(len(table) == 1 for table in tables)
    sizes = np.array([table.importance(signed=signed) for table in tables])
    # By the largest bar, so that a feature that matters to only one is still shown.
    shown = _canvas.largest(np.abs(sizes).max(axis=0), max_display)
    sizes, features = sizes[:, shown], tables[0].feature_names
    labels = [_canvas.name(feature) for feature in features[shown]]
    if signed and not names:
        labels = _canvas.row_labels(tables[0][0], shown)
    ax = _canvas.listing(ax, labels, pitch=max(0.32, 0.22 * len(tables)))
    height, scale, handles = _FILL / len(tables), np.abs(sizes).max(), []
    # In Axes that the caller made, the bars may be closer than the pitch asks.
    font_size = min(8.5, 0.9 * height * _canvas.points(ax)[1] / len(shown))
    for i, (own, colour) in enumerate(zip(sizes, _canvas.colours(len(tables)))):
        # A legend needs a colour for each explanation. Without one, it tells the sign.
        alone = [_labels.colour(size) if signed else _labels.UNSIGNED for size in own]
        lines = np.arange(len(shown)) + (i + 0.5) * height - _FILL / 2
        handles.append(
            ax.barh(lines, own, 0.9 * height, color=colour if names else alone)
        )
        ends = _draw_intervals(ax, tables[i][:, shown], own, lines)
        for line, size, end, ink in zip(lines, own, ends, alone):
            text = _labels.amount(size, scale, signed=signed)
            if not names:
                _canvas.annotate(ax, text, end, line, color=ink)
            elif font_size >= _SMALLEST_FONT:
                _canvas.annotate(ax, text, end, line, size=font_size)
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8)
    left, right = ax.dataLim.intervalx
    ax.set_xlim(1.03 * left, right + 0.2 * (right - left or 1))  # room for the numbers
    if names:
        names = [_canvas.literal(_canvas.name(name)) for name in names]
        _canvas.legend_above(ax, handles, names, columns=4)
    _canvas.label_ranking(ax, _shared_measure(tables, signed), len(shown), features)
    return ax


def _read(given: Any) -> tuple[list[Explanation], list[str]]:
    """Return comparable tables, and their names unless one was given by itself."""
    if not isinstance(given, Mapping | list | tuple):
        return [_canvas.as_table(given)], []
    if not given:
        raise ValueError("There is nothing to plot: pass at least one Explanation.")
    if isinstance(given, Mapping):
        tables = list(map(_canvas.as_table, given.values()))
        names = list(map(str, given))
    else:
        tables = list(map(_canvas.as_table, given))
        names = _default_names(tables)
    keys = (f"number {i} ({name!r})" for i, name in enumerate(names))
    return comparable(dict(zip(keys, tables)), exactly=False), names


def _default_names(tables: list[Explanation]) -> list[str]:
    """Name explanations by what they explain if that tells them apart, or by number."""
    names = [_labels.quantity(table) for table in tables]
    if pd.Index(names).is_unique:
        return names
    return [f"explanation {i}" for i in range(len(tables))]


def _shared_measure(tables: list[Explanation], signed: bool) -> str:
    """Say what all the bars measure, leaving out the classes if those differ."""
    first = tables[0]
    if len({_labels.quantity(table) for table in tables}) > 1:
        first = first._with(targets=None, output_name=_scales.unit(first))
    measure = _canvas.measure(first, signed=signed)
    if signed and any(start_apart(first._reference, t._reference) for t in tables):
        return measure + "\n(each from a reference of its own)"
    is_mixed = not signed and any(len(table) == 1 for table in tables)
    return measure + "\n(of one row, or a mean: its absolute value)" * is_mixed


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
