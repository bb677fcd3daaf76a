"""The steps from the base value to one row's output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._explanation import _labels
from .._explanation.explanation import Explanation
from . import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HALF_HEIGHT = 0.33
# A gap below this share of the largest step is lost in the rounding of the labels.
_VISIBLE = 1e-3


@dataclass(frozen=True)
class _Step:
    label: str
    size: float
    error: float = np.nan
    is_feature: bool = False


def waterfall(
    explanation: Explanation, *, max_display: int | None = 10, ax: Axes | None = None
) -> Axes:
    """Draw how one row's attributions lead from the base value to the output.

    The features that are not shown share one step. A residual that is large enough to
    see gets a step of its own, and standard errors are drawn as whiskers.

    Parameters
    ----------
    explanation : Explanation
        One row, from a CIG or IG explainer. DFAX scores do not add up: use :func:`bar`.
    max_display : int or None, default=10
        The most features to name. None names all.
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
    steps = _steps(row, max_display)
    levels = row.base_values + np.cumsum([0, *(step.size for step in steps)])
    labels = [
        "base value",
        *(step.label for step in steps),
        row.output_name or "output",
    ]
    ax = _canvas.listing(ax, labels)
    span = np.ptp(levels) or max(abs(levels[0]), 1.0)
    scale = max((abs(step.size) for step in steps), default=0) or span

    lines = np.arange(len(levels))
    ax.vlines(levels, lines, lines + 1, color=_canvas.GREY, linewidth=0.8, zorder=0)
    for line, (step, start) in enumerate(zip(steps, levels), start=1):
        _draw_step(ax, step, start, line, head=0.015 * span, scale=scale)
    for line, level in ((0, levels[0]), (len(levels), levels[-1])):
        ax.plot(level, line, "o", color=_canvas.ink(ax), markersize=6)
        _canvas.annotate(
            ax, f" {_labels.amount(level, scale)}", level, line, weight="bold"
        )
        ax.get_yticklabels()[line].set_fontweight("bold")

    left, right = ax.dataLim.intervalx
    ax.set_xlim(left - 0.03 * span, right + 0.2 * span)
    ax.set_xlabel(_canvas.literal(_labels.quantity(row)))
    _canvas.group_thousands(ax.xaxis)
    return ax


def _steps(row: Explanation, max_display: int | None) -> list[_Step]:
    """List steps that add up to the output less the base value."""
    shown = _canvas.largest(row.values, max_display)
    errors = np.full(row.shape, np.nan) if row.std_errors is None else row.std_errors
    steps = [
        _Step(label, row.values[j], errors[j], is_feature=True)
        for label, j in zip(_canvas.row_labels(row, shown), shown)
    ]
    if rest := len(row.values) - len(shown):
        total = np.delete(row.values, shown).sum()
        steps.append(_Step(_labels.count(rest, "other feature"), total))
    if row.outputs is None:
        return steps
    gap = row.outputs - row.base_values - row.values.sum()
    residual = gap if row.residuals is None else row.residuals
    gaps = [_Step("features not selected", gap - residual), _Step("residual", residual)]
    floor = max(_VISIBLE * np.abs(row.values).max(), 1e-12 * abs(row.outputs))
    return steps + [step for step in gaps if abs(step.size) > floor]


def _draw_step(
    ax: Axes, step: _Step, start: float, line: int, *, head: float, scale: float
) -> None:
    end = start + step.size
    neck = end - np.clip(step.size, -head, head)
    colour = _labels.colour(step.size) if step.size else _canvas.GREY
    ax.fill(
        [start, neck, end, neck, start],
        line + _HALF_HEIGHT * np.array([-1, -1, 0, 1, 1]),
        color=colour,
        alpha=1 if step.is_feature else 0.5,
        linewidth=0.5,
    )
    if step.error > 0:
        ink = _canvas.ink(ax)
        ax.errorbar(end, line, xerr=step.error, color=ink, linewidth=1, capsize=2)
    text = _labels.amount(step.size, scale, signed=True)
    _canvas.annotate(
        ax, text, np.nanmax([start, end, end + step.error]), line, color=colour
    )
