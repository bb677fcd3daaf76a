"""Plots that compare features, or follow one, over many rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from . import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEVELS = 30


def bar(
    explanation: Explanation, *, max_display: int | None = 10, ax: Axes | None = None
) -> Axes:
    """Rank the features by mean absolute attribution, or one row's by their own.

    Parameters
    ----------
    explanation : Explanation
        Many rows, or one, whose bars then keep their signs.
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
    table = _canvas.as_table(explanation)
    is_row = len(table) == 1
    sizes = table.importance(signed=is_row).to_numpy()
    shown = _canvas.largest(sizes, max_display)
    sizes = sizes[shown]
    if is_row:
        ax = _canvas.listing(ax, _canvas.row_labels(table[0], shown))
        colours = [_labels.colour(size) for size in sizes]
    else:
        ax = _canvas.listing(ax, [_canvas.name(f) for f in table.feature_names[shown]])
        colours = [_labels.UNSIGNED] * len(shown)
    ax.barh(range(len(shown)), sizes, height=0.66, color=colours)
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8)
    for line, (size, colour) in enumerate(zip(sizes, colours)):
        text = _labels.amount(size, abs(sizes[0]), signed=is_row)
        _canvas.annotate(ax, text, max(size, 0), line, color=colour)
    left, right = min(sizes.min(), 0), max(sizes.max(), 0)
    ax.set_xlim(1.03 * left, right + 0.2 * (right - left or 1))
    _label_ranking(ax, table, len(shown), "" if is_row else "mean absolute ")
    return ax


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
    heights = [line + _swarm(v, np.ptp(values) / 100) for line, v in enumerate(values)]
    shades = [_shades(table, j) for j in shown]
    ax.axvline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    _dots(ax, values.ravel(), np.ravel(heights), np.ravel(shades), "feature value")
    _label_ranking(ax, table, len(shown))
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
    j = _position(table, feature)
    cells = _cells.column(table.data, j)
    values = _cells.column(table.values, j).to_numpy()
    shades, legend = None, ""
    if color is not None:
        other = _position(table, color)
        shades, legend = _shades(table, other), table.feature_names[other]
        if np.isnan(shades).all():
            raise ValueError(
                f"{legend!r} has no order to colour by. Pass a numeric feature or an "
                "ordered category as color."
            )
    ax = _canvas.axes(ax)
    ax.axhline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    if cells.dtype.kind in "iufM":
        _dots(ax, _place_numbers(ax, cells, values), values, shades, legend)
    else:
        _dots(ax, _place_categories(ax, cells, values), values, shades, legend)
    if cells.dtype.kind in "iuf":
        _canvas.group_thousands(ax.xaxis)
    _canvas.group_thousands(ax.yaxis)
    ax.set_xlabel(_canvas.literal(_labels.shorten(table.feature_names[j], 70)))
    ax.set_ylabel(_canvas.measure(table).replace(" to the ", " to the\n", 1))
    return ax


def _position(table: Explanation, feature: str | int) -> int:
    if np.ndim(feature):
        raise TypeError(f"Pass the name or position of one feature, got {feature!r}.")
    return table._positions(feature)[0]


def _label_ranking(
    ax: Axes, table: Explanation, n_shown: int, prefix: str = ""
) -> None:
    label, n_features = prefix + _canvas.measure(table), len(table.feature_names)
    if n_shown < n_features:
        label += f"\n(top {n_shown} of {n_features:,} features)"
    ax.set_xlabel(label)
    _canvas.group_thousands(ax.xaxis)


def _swarm(values: np.ndarray, width: float) -> np.ndarray:
    """Fan out the values that share a bin of ``width``, by up to 0.4 to each side."""
    # Shuffled, so that the order of the rows leaves no pattern among the dots.
    order = np.random.default_rng(0).permutation(len(values))
    bins = pd.Series(np.round(values[order] / (width or 1)))
    rank = bins.groupby(bins, dropna=False).cumcount().to_numpy()
    layers = np.empty(len(values))
    layers[order] = (rank + 1) // 2 * (-1) ** rank
    return 0.4 * layers / max(np.abs(layers).max(), 4)


def _shades(table: Explanation, j: int) -> np.ndarray:
    """Place a feature's values between 0 (low) and 1 (high), or at NaN if unordered."""
    numbers = np.full(len(table), np.nan)
    cells = pd.Series(numbers) if table.data is None else _cells.column(table.data, j)
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        cells = cells.cat.codes.where(cells.notna())
    if cells.dtype.kind not in "biuf" or cells.isna().all():
        return numbers
    numbers = cells.to_numpy(float, na_value=np.nan)
    # Percentiles keep outliers from washing out the rest, but miss a rare word or flag.
    low, high = np.nanpercentile(numbers, [5, 95])
    if low == high:
        low, high = np.nanmin(numbers), np.nanmax(numbers)
    return np.clip((numbers - low) / (high - low or 1), 0, 1)


def _dots(ax: Axes, x: Any, y: np.ndarray, shades: Any, legend: str) -> None:
    style: dict[str, Any] = {"s": 12, "linewidths": 0, "rasterized": len(y) > 5000}
    if shades is None:
        ax.scatter(x, y, color=_labels.NEGATIVE, alpha=0.6, **style)
        return
    grey = np.isnan(shades)
    ax.scatter(x[grey], y[grey], color=_canvas.GREY, alpha=0.6, **style)
    if grey.all():
        return
    style |= {"cmap": _canvas.value_colours(), "vmin": 0, "vmax": 1}
    dots = ax.scatter(x[~grey], y[~grey], c=shades[~grey], **style)
    key = ax.figure.colorbar(dots, ax=ax, aspect=45, pad=0.02)
    key.set_ticks([0, 1], labels=["low", "high"])
    key.ax.tick_params(length=0)
    key.ax.spines[:].set_visible(False)
    note = "\n(grey: category or missing)" if grey.any() else ""
    key.set_label(_canvas.literal(_canvas.name(legend)) + note, labelpad=-14)


def _place_numbers(ax: Axes, cells: pd.Series, values: np.ndarray) -> np.ndarray:
    """Mark the rows that lack a number, and return the positions of the others."""
    lacking = values[cells.isna().to_numpy()]
    if len(lacking):
        ax.plot(
            np.full(len(lacking), 0.02),
            lacking,
            "x",
            color=_canvas.GREY,
            markersize=4,
            label="missing",
            transform=ax.get_yaxis_transform(),
        )
        ax.margins(x=0.07)
        ax.legend()
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None).to_numpy()
    return cells.to_numpy(float, na_value=np.nan)


def _place_categories(ax: Axes, cells: pd.Series, values: np.ndarray) -> np.ndarray:
    """Label the levels, mark their means, and return the position of each row."""
    codes, levels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    labels = [_labels.shorten(_labels.cell(level), 20) for level in levels]
    if len(levels) > _MAX_LEVELS:
        common = _canvas.largest(np.bincount(codes), _MAX_LEVELS - 1)
        codes = np.where(np.isin(codes, common), codes, len(levels))
        labels.append(f"{len(levels) - len(common):,} others")
    means = pd.Series(values).groupby(codes).mean()
    if not getattr(cells.dtype, "ordered", False):
        means = means.sort_values(kind="stable")
    places = np.empty(len(values))
    for place, code in enumerate(means.index):
        places[codes == code] = place + _swarm(
            values[codes == code], np.ptp(values) / 60
        )
    ticks, ink = np.arange(len(means)), _canvas.ink(ax)
    ax.hlines(means, ticks - 0.42, ticks + 0.42, color=ink, linewidth=1.2, zorder=3)
    _canvas.category_ticks(ax, [labels[code] for code in means.index])
    return places
