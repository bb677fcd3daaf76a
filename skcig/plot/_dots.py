"""A dot for each row: where it goes, and in which colour."""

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


def place(ax: Axes, table: Explanation, j: int) -> tuple[np.ndarray, np.ndarray]:
    """Lay out the x-axis for feature j, and return where the rows' dots belong."""
    cells = _cells.column(table.data, j)
    values = _cells.column(table.values, j).to_numpy()
    ax.axhline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(_canvas.literal(_labels.shorten(table.feature_names[j], 70)))
    lay_out = _place_numbers if cells.dtype.kind in "iufM" else _place_categories
    return lay_out(ax, cells, values), values


def label(ax: Axes, table: Explanation, j: int, measure: str) -> None:
    """Write the scales that :func:`place` laid out, once the dots are drawn."""
    if _cells.column(table.data, j).dtype.kind in "iuf":
        _canvas.group_thousands(ax.xaxis)
    _canvas.group_thousands(ax.yaxis)
    ax.set_ylabel(measure)


def swarm(values: np.ndarray, width: float) -> np.ndarray:
    """Fan out the values that share a bin of ``width``, by up to 0.4 to each side."""
    # Shuffled, so that the order of the rows leaves no pattern among the dots.
    order = np.random.default_rng(0).permutation(len(values))
    bins = pd.Series(np.round(values[order] / (width or 1)))
    rank = bins.groupby(bins, dropna=False).cumcount().to_numpy()
    layers = np.empty(len(values))
    layers[order] = (rank + 1) // 2 * (-1) ** rank
    return 0.4 * layers / max(np.abs(layers).max(), 4)


def shades(table: Explanation, j: int) -> np.ndarray:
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


def draw(ax: Axes, x: Any, y: np.ndarray, shades: Any, legend: str) -> None:
    """Draw dots, coloured by their :func:`shades` if those are given."""
    style = _style(len(y))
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


def draw_levels(ax: Axes, x: Any, y: np.ndarray, cells: pd.Series, legend: str) -> None:
    """Draw dots with a colour for each of the commonest categories, and grey after."""
    codes, levels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    common = np.sort(_canvas.largest(np.bincount(codes), len(_canvas.PALETTE)))
    groups = [
        (codes == code, colour, _labels.shorten(_labels.cell(levels[code]), 20))
        for code, colour in zip(common, _canvas.PALETTE)
    ]
    if rest := len(levels) - len(common):
        others = _labels.count(rest, "other")
        groups.append((~np.isin(codes, common), _canvas.GREY, others))
    style = _style(len(y))
    handles = [
        ax.scatter(x[r], y[r], color=c, alpha=0.7, **style) for r, c, _ in groups
    ]
    labels = [_canvas.literal(name) for _, _, name in groups]
    if (missing := ax.get_legend()) is not None:
        ax.add_artist(missing)  # or the new legend would replace it
    title = _canvas.literal(_canvas.name(legend))
    _canvas.legend_above(ax, handles, labels, columns=4, title=title, markerscale=2)


def _style(n_dots: int) -> dict[str, Any]:
    return {"s": 12, "linewidths": 0, "rasterized": n_dots > 5000}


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
    for tick, code in enumerate(means.index):
        places[codes == code] = tick + swarm(values[codes == code], np.ptp(values) / 60)
    ticks, ink = np.arange(len(means)), _canvas.ink(ax)
    ax.hlines(means, ticks - 0.42, ticks + 0.42, color=ink, linewidth=1.2, zorder=3)
    _canvas.category_ticks(ax, [labels[code] for code in means.index])
    return places
