"""A dot for each row: where it goes, and in which colour."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from . import _canvas, _trend
from ._canvas import Axes

_MAX_LEVELS = 30


class Level(NamedTuple):
    """The rows that hold one category, or any of the rare ones."""

    rows: np.ndarray
    colour: str
    name: str


def against_values(
    ax: Axes | None, table: Explanation, j: int, by: int | None, measure: str
) -> Axes:
    """Plot the attributions of feature j against its values, coloured by ``by``."""
    ax, cells = _canvas.axes(ax), _cells.column(table.data, j)
    values = _cells.column(table.values, j).to_numpy()
    ax.axhline(0, color=_canvas.GREY, linewidth=0.8, zorder=0)
    place = _place_numbers if _trend.is_number(cells) else _place_categories
    _draw(ax, place(ax, cells, values), values, table, by)
    if cells.dtype.kind in "iuf":
        _canvas.group_thousands(ax.xaxis)
    _canvas.group_thousands(ax.yaxis)
    name = _canvas.literal(_labels.shorten(table.feature_names[j], 70))
    ax.set(xlabel=name, ylabel=measure)
    return ax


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


def levels(cells: pd.Series, weights: np.ndarray | None = None) -> list[Level]:
    """Give a colour to each of the categories that weigh most, and grey to the rest."""
    codes, values = pd.factorize(cells, sort=True, use_na_sentinel=False)
    chosen = np.sort(_canvas.largest(np.bincount(codes, weights), len(_canvas.PALETTE)))
    found = [
        Level(codes == code, colour, _labels.shorten(_labels.cell(values[code]), 20))
        for code, colour in zip(chosen, _canvas.PALETTE)
    ]
    if rest := len(values) - len(chosen):
        rows = ~np.isin(codes, chosen)
        name = f"{rest:,} others" if rest > 1 else _labels.cell(values[codes[rows][0]])
        found.append(Level(rows, _canvas.GREY, _labels.shorten(name, 20)))
    return found


def _draw(ax: Axes, x: Any, y: np.ndarray, table: Explanation, by: int | None) -> None:
    """Draw dots, coloured by the values of feature ``by`` if there is one."""
    if by is None:
        ax.scatter(x, y, color=_labels.NEGATIVE, alpha=0.5, **_style(len(y)))
        return
    title = _canvas.literal(_canvas.name(table.feature_names[by]))
    if not np.isnan(tones := shades(table, by)).all():
        draw_shades(ax, x, y, tones, title)
        return
    found = levels(_cells.column(table.data, by))
    if (marks := ax.get_legend()) is not None:
        ax.add_artist(marks)  # or the new legend would replace it
    names = [_canvas.literal(level.name) for level in found]
    handles = draw_levels(ax, x, y, found)
    _canvas.legend_above(ax, handles, names, columns=4, title=title, markerscale=2)


def draw_shades(ax: Axes, x: Any, y: np.ndarray, tones: np.ndarray, title: str) -> None:
    """Draw dots in their :func:`shades`, with a key."""
    from matplotlib import colormaps, colors

    # Unlike the colours of signs, so that the two are not confused.
    scale = colors.ListedColormap(colormaps["plasma"](np.linspace(0.05, 0.85, 256)))
    style, grey = _style(len(y)), np.isnan(tones)
    ax.scatter(x[grey], y[grey], color=_canvas.GREY, alpha=0.6, **style)
    style |= {"cmap": scale, "vmin": 0, "vmax": 1}
    dots = ax.scatter(x[~grey], y[~grey], c=tones[~grey], **style)
    key = ax.figure.colorbar(dots, ax=ax, aspect=45, pad=0.02)
    key.set_ticks([0, 1], labels=["low", "high"])
    key.ax.tick_params(length=0)
    key.ax.spines[:].set_visible(False)
    key.set_label(title + " (grey: missing)" * bool(grey.any()), labelpad=-14)


def draw_levels(ax: Axes, x: Any, y: np.ndarray, found: list[Level]) -> list[Any]:
    """Draw dots in the colours of their categories, the rarer ones on top."""
    handles, style = [], _style(len(y))
    style["alpha"] = 0.7
    for rows, colour, _ in found:
        layer = 1 if colour == _canvas.GREY else 2 - rows.mean()
        handles.append(
            ax.scatter(x[rows], y[rows], color=colour, zorder=layer, **style)
        )
    return handles


def _style(n_dots: int) -> dict[str, Any]:
    return {"s": 12, "linewidths": 0, "rasterized": n_dots > 5000}


def _place_numbers(ax: Axes, cells: pd.Series, values: np.ndarray) -> np.ndarray:
    """Draw the trend, mark missing and far rows at the edges, and place the others."""
    x = _trend.numbers(cells)
    is_far, is_missing = _trend.outliers(x), pd.isna(x)
    near = np.where(is_far, np.array(None, x.dtype), x)
    if len(curve := _trend.trend(near, values)) > 1:
        ax.plot(curve["x"], curve["value"], color=_canvas.ink(ax), zorder=3)
    if is_far.any():
        # A far value often has a far attribution, which would squeeze the other axis.
        low, high = values[~is_far].min(), values[~is_far].max()
        room = (high - low) / 4 or np.inf
        heights = values.clip(low - room, high + room)
        is_low = x < x[~is_far & ~is_missing].min()
        for rows, edge, marker in ((is_low, 0, "<"), (~is_low, 1, ">")):
            note = f"{_labels.count((is_far & rows).sum(), 'row')} off the scale"
            _mark_edge(ax, edge, heights[is_far & rows], marker, note)
    _mark_edge(ax, 0.02, values[is_missing], "x", "missing")
    if is_far.any() or is_missing.any():
        ax.margins(x=0.07)
        ax.legend(fontsize="small")
    return near


def _mark_edge(ax: Axes, edge: float, y: np.ndarray, marker: str, note: str) -> None:
    if len(y):
        style: dict[str, Any] = {"color": _canvas.GREY, "ms": 4, "clip_on": False}
        x, across = np.full(len(y), edge), ax.get_yaxis_transform()
        ax.plot(x, y, marker, label=note, transform=across, **style)


def _place_categories(ax: Axes, cells: pd.Series, values: np.ndarray) -> np.ndarray:
    """Label the levels, mark their means, and return the position of each row."""
    codes, found = pd.factorize(cells, sort=True, use_na_sentinel=False)
    labels = [_labels.shorten(_labels.cell(level), 20) for level in found]
    if len(found) > _MAX_LEVELS:
        common = _canvas.largest(np.bincount(codes), _MAX_LEVELS - 1)
        codes = np.where(np.isin(codes, common), codes, len(found))
        labels.append(f"{len(found) - len(common):,} others")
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
