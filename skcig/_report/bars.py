"""Numbers as the lines of a bar table, which reflows on a phone as no picture does."""

from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _labels

#: One line, for the template. Its zero, tip and ends are percentages of the width.
Bar = dict[str, Any]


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
        line = {"label": str(label), "note": note, "value": three[0], "text": text}
        line |= {"zero": zero, "tip": tip, "is_clear": not three[1] <= 0 <= three[2]}
        if not np.isnan(ends).any():
            line |= {"interval": f"{low} to {high}", "ends": ends}
        lines.append(line)
    return lines


def estimates(summary: pd.DataFrame, statistic: str) -> pd.DataFrame:
    """Pick one statistic of ``Explanation.summary``, with its interval."""
    columns = [statistic, f"{statistic}_low", f"{statistic}_high"]
    return summary[columns].set_axis(["value", "low", "high"], axis=1)


def largest(frame: pd.DataFrame, n: int) -> pd.DataFrame:
    """Keep the ``n`` values that are furthest from zero, and none that is zero."""
    ranked = frame.sort_values("value", key=abs, ascending=False, kind="stable")
    return ranked[ranked["value"] != 0].head(n)
