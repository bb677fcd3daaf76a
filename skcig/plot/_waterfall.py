"""The steps from the base value to one row's output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._explanation import _cells, _labels, _scales
from .._explanation.explanation import Explanation
from . import _canvas
from ._canvas import Axes

_HALF_HEIGHT = 0.33
# A gap below this share of the largest step is lost in the rounding of the labels.
_VISIBLE = 1e-3
# exp of this, with the margins of the plot, is still far from overflowing.
_MAX_EXPONENT = 200


@dataclass(frozen=True)
class _Stair:
    label: str
    size: float
    error: float = np.nan
    is_feature: bool = False


@dataclass(frozen=True)
class _Ruler:
    """Places and writes sums of attributions: as they are, or as their exponentials.

    ``span`` is the width of the waterfall, and ``scale`` the size of its largest step.
    """

    span: float
    scale: float
    factors: bool

    @property
    def place(self) -> Callable[[Any], Any]:
        return np.exp if self.factors else np.asarray

    def step(self, size: float) -> str:
        if self.factors:
            return _labels.factor(size, self.scale)
        return _labels.amount(size, self.scale, signed=True)

    def level(self, level: float) -> str:
        if self.factors:
            return _labels.amount(
                np.exp(level), np.exp(level) * min(1, 10 * self.scale)
            )
        return _labels.amount(level, self.scale)


def waterfall(
    explanation: Explanation,
    *,
    max_display: int | None = 10,
    factors: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw how one row's attributions lead from the base value to the output.

    The features that are not shown share one step. A residual that is large enough to
    see gets a step of its own, and standard errors are drawn as whiskers. The
    explanation of a change shows each value as "from → to".

    Parameters
    ----------
    explanation : Explanation
        One row, from a CIG or IG explainer. DFAX scores do not add up: use :func:`bar`.
    max_display : int or None, default=10
        The most features to name. None names all.
    factors : bool, default=False
        Write each step as a multiplier, such as "×1.37", of the odds or of a log-link
        prediction. The explanation must be on a log or logit scale. For the mean of
        some rows, the two ends are then geometric means.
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
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> explanation = CIGExplainer(Ridge()).fit(X, y).explain(X)
    >>> plot.waterfall(explanation[0], max_display=5).get_xlabel()
    'prediction'
    """
    row = _canvas.as_row(explanation, "waterfall")
    if row.base_values is None:
        raise ValueError(
            "A waterfall needs attributions that add up from a base value to the "
            "output, and DFAX scores don't add up. Use plot.bar(explanation[i])."
        )
    if factors:
        _scales.require_log(row)
        row = row._with(output_name=_scales.exponential_name(row))
    steps = _steps(row, max_display)
    levels = row.base_values + np.cumsum([0, *(step.size for step in steps)])
    if factors and np.abs(levels).max() > _MAX_EXPONENT:
        raise ValueError(
            f"This row's factors reach exp({np.abs(levels).max():,.0f}), which is too "
            "large to draw. Pass factors=False."
        )
    span = np.ptp(levels) or max(abs(levels[0]), 1.0)
    scale = max((abs(step.size) for step in steps), default=0) or span
    ruler = _Ruler(span, scale, factors)

    name = row.output_name or "output"
    is_change = row._is_change
    first, last = (
        (f"{name} before", f"{name} after") if is_change else ("base value", name)
    )
    ax = _canvas.listing(ax, [first, *(step.label for step in steps), last])
    places, lines = ruler.place(levels), np.arange(len(levels))
    ax.vlines(places, lines, lines + 1, color=_canvas.GREY, linewidth=0.8, zorder=0)
    for line, (step, start) in enumerate(zip(steps, levels), start=1):
        _draw_step(ax, step, start, line, ruler)
    for line, end in ((0, 0), (len(levels), -1)):
        ax.plot(places[end], line, "o", color=_canvas.ink(ax), markersize=6)
        text = f" {ruler.level(levels[end])}"
        _canvas.annotate(ax, text, places[end], line, weight="bold")
        ax.get_yticklabels()[line].set_fontweight("bold")

    left, right = ax.dataLim.intervalx
    if factors:
        _log_axis(ax, left * np.exp(-0.03 * span), right * np.exp(0.2 * span))
    else:
        ax.set_xlim(left - 0.03 * span, right + 0.2 * span)
        _canvas.group_thousands(ax.xaxis)
    ax.set_xlabel(_canvas.literal(_labels.quantity(row)) + " (log scale)" * factors)
    return ax


def _steps(row: Explanation, max_display: int | None) -> list[_Stair]:
    """List steps that add up to the output less the base value."""
    shown = _canvas.largest(row.values, max_display)
    if row._before is not None:  # most features stay as they were
        stayed = _cells.are_equal(row._before, row.data).ravel() & (row.values == 0)
        shown = shown[~stayed[shown]]
    errors = np.full(row.shape, np.nan) if row.std_errors is None else row.std_errors
    steps = [
        _Stair(label, row.values[j], errors[j], is_feature=True)
        for label, j in zip(_canvas.row_labels(row, shown), shown)
    ]
    if rest := len(row.values) - len(shown):
        total = np.delete(row.values, shown).sum()
        steps.append(_Stair(_labels.count(rest, "other feature"), total))
    if row.outputs is None:
        return steps
    gap = row.outputs - row.base_values - row.values.sum()
    residual = gap if row.residuals is None else row.residuals
    gaps = [
        _Stair("features not selected", gap - residual),
        _Stair("residual", residual),
    ]
    floor = max(_VISIBLE * np.abs(row.values).max(), 1e-12 * abs(row.outputs))
    return steps + [step for step in gaps if abs(step.size) > floor]


def _draw_step(ax: Axes, step: _Stair, start: float, line: int, ruler: _Ruler) -> None:
    end, head = start + step.size, 0.015 * ruler.span
    neck = end - np.clip(step.size, -head, head)
    colour = _labels.colour(step.size) if step.size else _canvas.GREY
    ax.fill(
        ruler.place([start, neck, end, neck, start]),
        line + _HALF_HEIGHT * np.array([-1, -1, 0, 1, 1]),
        color=colour,
        alpha=1 if step.is_feature else 0.5,
        linewidth=0.5,
    )
    if step.error > 0:
        low, tip, high = ruler.place([end - step.error, end, end + step.error])
        whiskers, ink = [[tip - low], [high - tip]], _canvas.ink(ax)
        ax.errorbar(tip, line, xerr=whiskers, color=ink, linewidth=1, capsize=2)
    edge = ruler.place(np.nanmax([start, end, end + step.error]))
    _canvas.annotate(ax, ruler.step(step.size), edge, line, color=colour)


def _log_axis(ax: Axes, left: float, right: float) -> None:
    """Give equal factors equal lengths, with ticks that read as plain numbers."""
    from matplotlib import ticker

    ax.set(xscale="log", xlim=(left, right))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    if right < 10 * left:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif right < 1000 * left:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(lambda x, _: _labels.with_minus(f"{x:,.7g}"))
