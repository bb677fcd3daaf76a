"""Plots that can be passed on: no dot, extreme or category in them is of a few rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from .._explanation import _labels
from . import _canvas, _trend
from ._explainers import draw_densities

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fewest_to_name(cells: pd.Series) -> float:
    """Count the rows that a category needs. In a long table, even an id has ten."""
    return max(_trend.MIN_ROWS, len(cells) / 100)


def trend(ax: Axes, curve: pd.DataFrame) -> None:
    """Draw the medians of :func:`_trend.trend`, in a band between its quartiles."""
    ax.axhline(0, color=_canvas.GREY, linewidth=0.8)
    band = curve["x"], curve["low"], curve["high"]
    ax.fill_between(*band, color=_labels.UNSIGNED, alpha=0.2, linewidth=0)
    ax.plot(curve["x"], curve["value"], color=_labels.UNSIGNED, linewidth=2)
    ax.set_ylabel("effect")
    _finish(ax, curve["x"])


def central_densities(
    explainer: Any, feature: int, target: Any, cells: pd.Series
) -> pd.DataFrame:
    """Return DFAX's curves, less the tails of ``cells`` or their rare categories."""
    curves = explainer._densities(feature, target)
    if not _trend.is_number(curves["value"]):
        counts = cells.value_counts(dropna=False)
        common = counts.index[counts >= fewest_to_name(cells)]
        is_common = curves["value"].map(_labels.cell).isin(common.map(_labels.cell))
        return curves[is_common]
    known = cells.dropna().sort_values()
    n_tail = max(_trend.MIN_ROWS, len(known) // 50)
    central = known.iloc[n_tail:-n_tail]
    if central.empty:
        return curves[:0]
    return curves[curves["value"].between(central.iloc[0], central.iloc[-1])]


def densities(ax: Axes, curves: pd.DataFrame, target: Any) -> None:
    """Draw :func:`central_densities`."""
    draw_densities(ax, curves, target, marked=None)
    is_curve = _trend.is_number(curves["value"])
    ax.set_ylabel("how common" if is_curve else "share of the rows")
    _finish(ax, curves["value"])


def _finish(ax: Axes, x: pd.Series) -> None:
    """Suit a small figure, which has room for few ticks."""
    from matplotlib import dates

    _canvas.axes(ax)
    _canvas.group_thousands(ax.yaxis)
    ax.locator_params(axis="y", nbins=5)
    if x.dtype.kind == "M":
        ticks = dates.AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    elif _trend.is_number(x):
        _canvas.group_thousands(ax.xaxis)
        ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
