"""Numbers as the lines of a bar table, which reflows on a phone as no picture does."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._explanation import _labels


@dataclass(frozen=True)
class Bar:
    """One line. ``zero``, ``tip`` and ``ends`` are percentages of the table's width."""

    label: str
    note: str
    value: float
    text: str
    interval: str
    is_clear: bool
    zero: float
    tip: float
    ends: tuple[float, float] | None


def bars(
    frame: pd.DataFrame, *, signed: bool = True, reach: float = 0, scale: float = 0
) -> list[Bar]:
    """Lay out a frame with ``value``, and any of ``low``, ``high`` and ``note``.

    Tables with the same ``reach`` have the same axis, and with the same ``scale``, the
    same decimals. By default each has its own.
    """
    numbers = frame.reindex(columns=["value", "low", "high"]).to_numpy(float)
    left, right = np.nanmin(numbers, initial=0), np.nanmax(numbers, initial=0)
    if reach:
        left, right = -reach, reach
    places = (100 * (numbers - left) / (right - left or 1)).round(1)
    zero = round(100 * -left / (right - left or 1), 1)
    scale = scale or reach or np.abs(numbers[:, 0]).max(initial=0)
    notes = frame.get("note", [""] * len(frame))
    lines = []
    for label, note, three, (tip, *ends) in zip(frame.index, notes, numbers, places):
        text, low, high = (_labels.amount(n, scale, signed=signed) for n in three)
        has_ends = not np.isnan(ends).any()
        lines.append(
            Bar(
                label=str(label),
                note=note,
                value=three[0],
                text=text,
                interval=f"{low} to {high}" if has_ends else "",
                is_clear=not three[1] <= 0 <= three[2],
                zero=zero,
                tip=tip,
                ends=(ends[0], ends[1]) if has_ends else None,
            )
        )
    return lines


def estimates(summary: pd.DataFrame, statistic: str) -> pd.DataFrame:
    """Pick one statistic of ``Explanation.summary``, with its interval."""
    columns = [statistic, f"{statistic}_low", f"{statistic}_high"]
    return summary[columns].set_axis(["value", "low", "high"], axis=1)


def largest(frame: pd.DataFrame, n: int) -> pd.DataFrame:
    """Keep the ``n`` values that are furthest from zero, and none that is zero."""
    ranked = frame.sort_values("value", key=abs, ascending=False, kind="stable")
    return ranked[ranked["value"] != 0].head(n)
