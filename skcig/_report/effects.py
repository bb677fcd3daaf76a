"""How one feature acts, told from groups of rows and never from a single one."""

from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from ..plot import _pooled, _trend
from ..plot._trend import MIN_ROWS
from .bars import bars
from .page import svg
from .sections import Section

_MAX_LEVELS = 8
# A curve still "rises" if it falls back by less than this share of its range.
_WOBBLE = 0.15
# Failing that, it "mostly" does if its rank correlation with the feature is this high.
_MOSTLY = 0.85


def effect(explanation: Explanation, j: int) -> Section:
    """A curve for a feature with many numbers, or else a bar for each of its values."""
    cells, values = _cells.column(explanation.data, j), explanation.values[:, j]
    if _trend.is_number(cells) and cells.nunique() > _MAX_LEVELS // 2:
        return _curve(cells, values, j)
    return _levels(cells, values)


def densities(explainer: Any, explanation: Explanation, j: int) -> Section:
    """DFAX's two curves, and where each of them is furthest ahead."""
    target = explanation.targets[0] if hasattr(explainer, "classes_") else None
    cells = _cells.column(explanation.data, j)
    curves = _pooled.central_densities(explainer, j, target, cells)
    if len(curves) < 2:
        return {}
    lead, x = (curves["target"] - curves["others"]).to_numpy(), curves["value"]
    if is_curve := _trend.is_number(x):
        x = _rounded(x)
    return {
        "is_curve": is_curve,
        "typical": lead.max() > 0 and _labels.cell(x.iloc[lead.argmax()]),
        "untypical": lead.min() < 0 and _labels.cell(x.iloc[lead.argmin()]),
        "svg": svg(lambda ax: _pooled.densities(ax, curves, target), j),
    }


def _curve(cells: pd.Series, values: np.ndarray, j: int) -> Section:
    curve = _trend.trend(_trend.numbers(cells), values)
    if len(curve) < 2:
        return _levels(cells, values)
    curve["x"], y = _rounded(curve["x"]), curve["value"]
    span, scale = np.ptp(y), y.abs().max()
    falls, rises = (y.cummax() - y).max(), (y - y.cummin()).max()
    lacking = values[cells.isna().to_numpy()]

    def amount(value: float) -> str:
        return _labels.amount(value, scale, signed=True)

    def point(i: int) -> tuple[str, str]:
        return _labels.cell(curve["x"][i]), amount(y[i])

    return {
        "is_flat": span <= _WOBBLE * (curve["high"] - curve["low"]).median(),
        "is_steady": min(falls, rises) <= _WOBBLE * span,
        "is_mostly": span > 0 and abs(y.rank().corr(y.index.to_series())) >= _MOSTLY,
        "rises": rises > falls,
        "is_date": cells.dtype.kind == "M",
        "points": [point(i) for i in sorted({y.argmin(), y.argmax()})],
        "missing": len(lacking) >= MIN_ROWS and amount(np.median(lacking)),
        "svg": svg(lambda ax: _pooled.trend(ax, curve), j),
    }


def _levels(cells: pd.Series, values: np.ndarray) -> Section:
    codes, levels = pd.factorize(cells, sort=True, use_na_sentinel=False)
    weights = np.bincount(codes, np.abs(values))
    common = np.flatnonzero(np.bincount(codes) >= _pooled.fewest_to_name(cells))
    named = np.sort(common[np.argsort(-weights[common], kind="stable")[:_MAX_LEVELS]])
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


def _rounded(x: pd.Series) -> pd.Series:
    """A median is some row's own value, so keep only the digits that a chart shows."""
    span = x.max() - x.min()
    if x.dtype.kind == "M":
        return x.dt.round("D" if span > pd.Timedelta(days=30) else "min")
    return x.round(2 - int(np.floor(np.log10(span or 1))))
