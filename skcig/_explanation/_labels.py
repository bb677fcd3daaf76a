"""The words, numbers and colours that plots and HTML views put beside attributions."""

import sys
from collections.abc import Callable
from math import floor, isfinite, log10
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from . import _cells
from ._rows import BaseResult
from ._view import Viewable

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
POSITIVE = "#D55E00"
NEGATIVE = "#0072B2"
UNSIGNED = "#5B7083"


def colour(value: float) -> str:
    """Give the colour of an attribution's sign."""
    return NEGATIVE if value < 0 else POSITIVE


def count(n: int, noun: str) -> str:
    """Write "1 row" or "2,930 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def amount(number: float, scale: float, *, signed: bool = False) -> str:
    """Write ``number`` with the decimals that give ``scale`` three digits.

    Amounts that are read together share a scale, so that they can be added by eye.
    """
    magnitude = floor(log10(scale)) if isfinite(scale) and scale > 0 else 0
    style = f",.{max(0, 2 - magnitude)}f" if -5 < magnitude < 12 else ".3g"
    text = format(number, "+" * signed + style)
    return with_minus(text if signed or text.strip("-0.") else text.lstrip("-"))


def factor(logarithm: float, scale: float) -> str:
    """Write "×1.37", with the decimals that tell exp(``scale``) from 1."""
    multiplier = np.exp(logarithm)
    if not 0.1 <= multiplier < 10:
        return f"×{amount(multiplier, multiplier)}"
    magnitude = floor(log10(scale)) if isfinite(scale) and scale > 0 else 0
    return f"×{multiplier:.{min(max(2, 1 - magnitude), 6)}f}"


def with_minus(text: str) -> str:
    """Use the minus sign, unless matplotlib has been told that its font lacks one."""
    settings = getattr(sys.modules.get("matplotlib"), "rcParams", {})
    return text.replace("-", "−") if settings.get("axes.unicode_minus", True) else text


def cell(value: Any, digits: int = 4) -> str:
    """Write one of the user's values, for a plot or a page."""
    text = plain_cell(value, digits)
    return with_minus(text) if isinstance(value, Real) else text


def plain_cell(value: Any, digits: int = 4) -> str:
    """Write one of the user's values. Years and codes get no thousands separator."""
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    is_whole = number.is_integer() or abs(number) >= 10 ** (digits - 1)
    if isinstance(value, Integral) or (is_whole and abs(number) < 1e15):
        whole = round(value)
        return f"{whole:,}" if abs(number) >= 10_000 else str(whole)
    return f"{number:.{digits}g}"


def told_apart(
    before: Any, after: Any, write: Callable[[Any, int], str]
) -> tuple[str, str]:
    """Write two values with as many digits as it takes to tell them apart."""
    for digits in range(4, 18):
        old, new = write(before, digits), write(after, digits)
        if old != new:
            break
    return old, new


def cells(row: Viewable, columns: np.ndarray, width: int) -> list[str]:
    """Write what one row holds in some of its features, or "" if that is unknown."""
    if row.data is None or row._word_ends is not None:
        return [""] * len(columns)
    before = row.data if row._before is None else row._before
    held = [np.asarray(data, dtype=object)[columns] for data in (before, row.data)]
    if row.documents is not None:
        held = [np.where(terms.astype(bool), "present", "absent") for terms in held]
    texts = []
    for old, new, is_same in zip(*held, _cells.are_equal(*held)):
        parts = [cell(new)] if is_same else told_apart(old, new, cell)
        texts.append(" → ".join(shorten(part, width) for part in parts))
    return texts


def shorten(text: str, width: int) -> str:
    """Cut out the middle: long names often differ only at one of their ends."""
    text = " ".join(text.split())
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def label(target: Any) -> str:
    """Write a class label."""
    return repr(str(target)) if isinstance(target, str) else f"class {target}"


def quantity(explanation: BaseResult) -> str:
    """Name what is explained, such as "log-odds of 'bad'"."""
    name = explanation.output_name or "output"
    if explanation.targets is None:
        return name
    targets = pd.unique(np.ravel(explanation.targets)).tolist()
    if len(targets) != 1:
        target = "each row's target"
    elif name.endswith("prediction"):
        target = f"output {targets[0]}"
    else:
        target = label(targets[0])
    head, versus, rival = name.partition(" versus ")
    return f"{head} {'for' if head.endswith('score') else 'of'} {target}{versus}{rival}"


def summary(explanation: BaseResult) -> str:
    """Say in a line what is explained, and for how much data."""
    rows = "one row" if explanation._is_row else count(len(explanation), "row")
    features = count(len(explanation.feature_names), "feature")
    return f"the {quantity(explanation)}: {rows}, {features}"
