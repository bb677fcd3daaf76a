"""How an attribution follows a number, in a way that no few rows can sway or reveal."""

from itertools import pairwise

import numpy as np
import pandas as pd

#: The fewest rows that a point of a trend stands for.
MIN_ROWS = 10
# Even bins, and a smaller one in each tail, where the values spread out.
_CUTS = np.r_[0.02, np.linspace(0.05, 0.95, 19), 0.98]


def is_number(cells: pd.Series) -> bool:
    """Tell whether a column has a place on an axis: numbers and dates do."""
    return cells.dtype.kind in "iufM"


def numbers(cells: pd.Series) -> np.ndarray:
    """Return floats or dates, as matplotlib takes them."""
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None).to_numpy()
    return cells.to_numpy(float, na_value=np.nan)


def trend(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Bin the rows by ``x``, leaving out those that lack it.

    Each bin has its median ``x``, and the quartiles of ``y``: ``low``, ``value`` and
    ``high``. Medians, unlike means, stay on a curve that rises or falls throughout.
    """
    order = np.argsort(x, kind="stable")[: np.count_nonzero(pd.notna(x))]
    x, y = x[order], y[order]
    edges = _edges(x)
    bins = [
        (x[(start + stop) // 2], *np.quantile(y[start:stop], [0.25, 0.5, 0.75]))
        for start, stop in pairwise(edges)
    ]
    return pd.DataFrame(bins, columns=["x", "low", "value", "high"])


def outliers(x: np.ndarray) -> np.ndarray:
    """Find the few values that would squeeze all the others into a corner."""
    none = np.zeros(len(x), dtype=bool)
    if np.count_nonzero(is_known := pd.notna(x)) < MIN_ROWS:
        return none
    # Count the commonest value once, or a column of mostly zeros would lose the rest.
    distinct, counts = np.unique(x[is_known], return_counts=True)
    counts[counts.argmax()] = 1
    usual = distinct.repeat(counts)
    n_tail = min(1 + len(usual) // 20, len(usual) // 2)
    low, high = usual[n_tail], usual[-1 - n_tail]
    if low >= high:
        return none
    return (x < low - (high - low)) | (x > high + (high - low))


def _edges(x: np.ndarray) -> list[int]:
    """Cut sorted values into bins of MIN_ROWS or more, never between equal values."""
    if len(x) < MIN_ROWS:
        return []
    marks = x[(_CUTS * len(x)).astype(int)]
    starts, stops = (np.searchsorted(x, marks, side) for side in ("left", "right"))
    # A value that many rows share, such as 0, gets a bin of its own.
    cuts = np.union1d(stops, starts[stops - starts >= len(x) / 20])
    edges = [0]
    for cut in cuts:
        if edges[-1] + MIN_ROWS <= cut <= len(x) - MIN_ROWS:
            edges.append(cut)
    return [*edges, len(x)]
