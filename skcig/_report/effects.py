"""How one feature acts, told from groups of rows and never from a single one."""

from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from .._inputs.dtypes import as_times
from ..plot import _canvas, _trend
from ..plot._canvas import Axes
from ..plot._explainers import draw_densities
from ..plot._trend import MIN_ROWS
from .bars import bars
from .page import svg
from .sections import Section

_MAX_LEVELS = 8
# A curve still "rises" if it falls back by less than this share of its range.
_WOBBLE = 0.15
# Failing that, it "mostly" does if its rank correlation with the feature is this high.
_MOSTLY = 0.85


def effect(explanation: Explanation, j: int, *, is_category: bool) -> Section:
    """A curve for a feature with many numbers, or else a bar for each of its values."""
    cells = as_times(_cells.column(explanation.data, j))
    values = explanation.values[:, j]
    is_number = cells.dtype.kind == "M" or (_trend.is_number(cells) and not is_category)
    if is_number and cells.nunique() > _MAX_LEVELS // 2:
        return _curve(cells, values, j)
    return _levels(cells, values)


def densities(explainer: Any, explanation: Explanation, j: int) -> Section:
    """DFAX's two curves, and where each of them is furthest ahead."""
    target = explanation.targets[0] if hasattr(explainer, "classes_") else None
    cells = as_times(_cells.column(explanation.data, j))
    curves = _central(explainer._densities(j, target), cells)
    if len(curves) < 2:
        return {}
    lead, x = (curves["target"] - curves["others"]).to_numpy(), curves["value"]
    if is_curve := _trend.is_number(x):
        x = _rounded(x, cells)
    ends = x.iloc[lead.argmax()], x.iloc[lead.argmin()]
    typical, untypical = _labels.told_apart(*ends, _labels.cell)
    lacking = explanation.values[cells.isna().to_numpy() & is_curve, j]

    def draw(ax: Axes) -> None:
        draw_densities(ax, curves, target, marked=None)
        _finish(ax, curves["value"], "how common" if is_curve else "share of the rows")

    return {
        "is_curve": is_curve,
        "missing": len(lacking) >= MIN_ROWS
        and _labels.amount(np.median(lacking), abs(lead).max(), signed=True),
        "typical": lead.max() > 0 and typical,
        "untypical": lead.min() < 0 and untypical,
        "svg": svg(draw, j),
    }


def _curve(cells: pd.Series, values: np.ndarray, j: int) -> Section:
    curve = _trend.trend(_trend.numbers(cells), values)
    if len(curve) < 2:
        return _levels(cells, values)
    curve["x"], y = _rounded(curve["x"], cells), curve["value"]
    span, scale = np.ptp(y), y.abs().max()
    falls, rises = (y.cummax() - y).max(), (y - y.cummin()).max()
    lacking = values[cells.isna().to_numpy()]

    def amount(value: float) -> str:
        return _labels.amount(value, scale, signed=True)

    beyond = _beyond(cells, values, y)
    spread = (curve["high"] - curve["low"]).median()
    noise = max([spread, *(abs(own) / 20 for own in beyond.values())])
    ends = sorted([y.argmin(), y.argmax()])
    places = _labels.told_apart(curve["x"][ends[0]], curve["x"][ends[1]], _labels.cell)

    def draw(ax: Axes) -> None:
        ax.axhline(0, color=_canvas.GREY, linewidth=0.8)
        band = curve["x"], curve["low"], curve["high"]
        ax.fill_between(*band, color=_labels.UNSIGNED, alpha=0.2, linewidth=0)
        ax.plot(curve["x"], y, color=_labels.UNSIGNED, linewidth=2)
        _finish(ax, curve["x"], "effect")

    return {
        "is_flat": span <= _WOBBLE * noise,
        "beyond": [(side, MIN_ROWS, amount(own)) for side, own in beyond.items()],
        "is_steady": min(falls, rises) <= _WOBBLE * span,
        "is_mostly": span > 0 and abs(y.rank().corr(y.index.to_series())) >= _MOSTLY,
        "rises": rises > falls,
        "is_date": cells.dtype.kind == "M",
        "points": [(x, amount(y[i])) for x, i in zip(places, ends)],
        "missing": len(lacking) >= MIN_ROWS and amount(np.median(lacking)),
        "svg": svg(draw, j),
    }


def _beyond(cells: pd.Series, values: np.ndarray, curve: pd.Series) -> dict[str, float]:
    """The effects of the few lowest and highest values, if they dwarf the curve's."""
    ranked = values[np.argsort(_trend.numbers(cells), kind="stable")[: cells.count()]]
    tails = {"lowest": ranked[:MIN_ROWS], "highest": ranked[-MIN_ROWS:]}
    medians = {side: float(np.median(own)) for side, own in tails.items()}
    least = 3 * max(np.ptp(curve), curve.abs().max())
    return {k: own for k, own in medians.items() if abs(own - curve.median()) > least}


def _levels(cells: pd.Series, values: np.ndarray) -> Section:
    codes, levels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    weights = np.bincount(codes, np.abs(values))
    common = np.flatnonzero(np.bincount(codes) >= _fewest_to_name(cells))
    named = np.sort(common[_cells.largest(weights[common], _MAX_LEVELS)])
    names = [_labels.shorten(_labels.cell(levels[code]), 40) for code in named]
    groups = [values[codes == code] for code in named]
    if not _trend.is_number(cells) and not getattr(cells.dtype, "ordered", False):
        order = np.argsort([-np.median(group) for group in groups], kind="stable")
        names, groups = [names[i] for i in order], [groups[i] for i in order]
    if names and len(rest := values[~np.isin(codes, named)]) >= MIN_ROWS:
        names, groups = [*names, "(all others)"], [*groups, rest]
    if len(names) < 2:
        return {}
    quartiles = [np.quantile(group, [0.25, 0.5, 0.75]) for group in groups]
    frame = pd.DataFrame(quartiles, names, ["low", "value", "high"])
    return {"bars": bars(frame.assign(note=[f"{len(group):,}" for group in groups]))}


def _fewest_to_name(cells: pd.Series) -> float:
    """Count the rows that a category needs. In a long table, even an id has ten."""
    return max(MIN_ROWS, len(cells) / 100)


def _central(curves: pd.DataFrame, cells: pd.Series) -> pd.DataFrame:
    """Cut the tails of ``cells``, or their rare categories, from DFAX's curves."""
    if not _trend.is_number(curves["value"]):
        counts = cells.value_counts(dropna=False)
        common = counts.index[counts >= _fewest_to_name(cells)]
        is_common = curves["value"].map(_labels.cell).isin(common.map(_labels.cell))
        return curves[is_common]
    known = cells.dropna().sort_values()
    n_tail = max(MIN_ROWS, len(known) // 50)
    central = known.iloc[n_tail:-n_tail]
    if central.empty:
        return curves[:0]
    return curves[curves["value"].between(central.iloc[0], central.iloc[-1])]


def _rounded(x: pd.Series, cells: pd.Series) -> pd.Series:
    """A median is some row's own value, so round it, unless many rows share it."""
    span = x.max() - x.min()
    if x.dtype.kind == "M":
        if span.days > 730:  # a day may be one person's birthday
            unit = "Y" if span.days > 7300 else "M"
            return x.dt.tz_localize(None).dt.to_period(unit).dt.start_time
        return x.dt.round("7D" if span.days > 150 else "D" if span.days > 30 else "min")
    is_shared = x.map(cells.value_counts()) >= _fewest_to_name(cells)
    return x.where(is_shared, x.round(2 - int(np.floor(np.log10(span or 1)))))


def _finish(ax: Axes, x: pd.Series, label: str) -> None:
    """Suit a small figure, which has room for few ticks."""
    from matplotlib import dates

    _canvas.axes(ax).set_ylabel(label)
    _canvas.group_thousands(ax.yaxis)
    ax.locator_params(axis="y", nbins=5)
    if x.dtype.kind == "M":
        ticks = dates.AutoDateLocator(minticks=2, maxticks=6)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    elif _trend.is_number(x):
        _canvas.group_thousands(ax.xaxis)
        ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
