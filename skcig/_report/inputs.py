"""Check what a report is given, and choose its rows, before any long work."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._explanation import _cells, _grouping, _labels
from .._explanation._export import as_series
from .._explanation.explanation import Explanation
from .._inputs import as_table, dense
from .._inputs.labels import check_paired
from .._types import Indices, Table
from ..plot._trend import MIN_ROWS

# With this many rows, the interval of an importance is about 3% of it to each side.
MAX_ROWS = 5000
_MAX_CELLS = 10**7
_MAX_COHORTS = 30
_MAX_CASES = 1000
_MAX_TERMS = 200

NOT_A_TABLE = (
    "A Report describes the columns of one table, so X must be a frame or a 2-D array. "
    "Show texts with explainer.explain(X) in a notebook, images with plot.image, and "
    "several inputs with plot.bar(explanation.group(axis=()))."
)


@dataclass(frozen=True)
class Cohorts:
    """Groups of the sampled rows. The others are compared with the first.

    ``codes`` are positions in ``names``, or -1 for a row whose group is too small.
    """

    by: str | None
    names: list[str]
    codes: Indices


def read_table(X: Any) -> Table:
    table = None if isinstance(X, tuple | Mapping) else as_table(X)
    if table is None or table.ndim != 2:
        raise ValueError(NOT_A_TABLE)
    if table.shape[0] < 2 * MIN_ROWS:
        raise ValueError(
            f"A Report compares groups of {MIN_ROWS} rows or more, and X has only "
            f"{table.shape[0]}. Pass more rows, and name the few of interest in cases."
        )
    return table


def sample(table: Table, n_columns: int) -> Indices:
    """Return all the rows, or a random few thousand: the same ones every time."""
    n_rows = table.shape[0]
    size = min(n_rows, MAX_ROWS, max(20 * MIN_ROWS, _MAX_CELLS // max(n_columns, 1)))
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def pooled_terms(explanation: Explanation) -> _grouping.Partition:
    """The other columns, the leading common terms, and the rest of the terms as one.

    A rare term may tell whose text it is.
    """
    names, data = explanation.feature_names, explanation.data
    is_common = np.ravel((data.terms != 0).sum(axis=0)) >= MIN_ROWS
    sizes = explanation.importance().to_numpy() * is_common
    leading = _cells.largest(sizes, _MAX_TERMS)
    kept = np.union1d(leading[sizes[leading] > 0], data.others.columns).astype(np.intp)
    # A rare word may share a common one's hash, so such a term goes by its number.
    shared = {k: v[0] for k, v in (explanation._hashed or {}).items() if len(v) > 2}
    groups = {shared.get(names[j], names[j]): [j] for j in kept}
    if len(rest := np.setdiff1d(np.arange(len(names)), kept)):
        groups["(other terms)"] = rest.tolist()
    return list(groups), list(groups.values())


def with_terms_in_words(pooled: Explanation) -> Explanation:
    """Call a term present or absent: its tf-idf weight tells a reader nothing."""
    data = pooled.data
    frame = pd.DataFrame(np.where(dense(data.terms), "present", "absent"), data.index)
    frame[data.others.columns] = data.others
    return pooled._with(data=frame, _hashed=None, _hashed_words=None)


def paired(X: Any, table: Table, given: Any, name: str) -> pd.Series | pd.DataFrame:
    """Return what has an entry for each row of X, under the labels of those rows."""
    check_paired(X, given, name)
    if np.ndim(given) > 1:
        given = pd.DataFrame(dense(as_table(given)))
    elif not isinstance(given, pd.Series):
        given = as_series(given)
    if len(given) != table.shape[0]:
        hint = " To name a column, pass its name alone." * (name == "by")
        raise ValueError(
            f"X has {table.shape[0]:,} rows, but {name} has {len(given):,}.{hint}"
        )
    return given.set_axis(_cells.row_labels(table, len(given)))


def read_cohorts(by: Any, X: Any, table: Table, rows: Indices) -> Cohorts:
    if pd.api.types.is_list_like(by):
        name, labels = getattr(by, "name", None), paired(X, table, by, "by")
    elif isinstance(table, pd.DataFrame) and by in table.columns:
        name, labels = by, table[by]
    else:
        raise ValueError(
            f"by={by!r} is not a column of X. Pass a column's name, or a label for "
            "each row."
        )
    if labels.ndim > 1:
        raise ValueError("by must be one column. Join several into one label first.")
    if (n_levels := labels.nunique()) > _MAX_COHORTS:
        raise ValueError(
            f"by has {n_levels:,} different values, and a Report compares at most "
            f"{_MAX_COHORTS}. Group them first, as with pandas.qcut or dt.to_period."
        )
    codes, levels = pd.factorize(labels.iloc[rows], sort=True, use_na_sentinel=False)
    counts = np.bincount(codes)
    # Periods and bands keep their order. Among names, the largest is the best known.
    is_named = pd.api.types.infer_dtype(levels.dropna().tolist()) == "string"
    is_ordered = not is_named or getattr(labels.dtype, "ordered", False)
    order = np.argsort(-counts * (not is_ordered), kind="stable")
    shown = order[counts[order] >= MIN_ROWS]
    if len(shown) < 2:
        raise ValueError(
            f"by must give two or more groups of at least {MIN_ROWS} among the "
            f"{len(rows):,} rows that are explained, and gives {len(shown)}."
        )
    names = [_labels.cell(levels[code], digits=12) for code in shown]
    places = pd.Index(shown).get_indexer(codes)
    return Cohorts(None if name in (None, "") else str(name), names, places)


def read_cases(cases: Any, table: Table) -> Indices:
    """Return the positions of the rows that are shown one by one."""
    index = _cells.row_labels(table, table.shape[0])
    wanted = list(cases) if pd.api.types.is_list_like(cases) else [cases]
    if any(isinstance(label, bool | np.bool_) for label in wanted):
        raise TypeError(
            "cases takes row labels or a number of rows. For a mask, pass "
            "X.index[mask]."
        )
    if isinstance(cases, Integral):
        if int(cases) < 0:
            raise ValueError(f"cases cannot be a negative number of rows: {cases}.")
        rows = np.arange(min(int(cases), len(index)))
    else:
        labels = pd.Index(wanted).unique()
        rows, absent = index.get_indexer_non_unique(labels)
        if len(absent):
            raise KeyError(
                f"These cases are not among the row labels of X: "
                f"{labels[absent[:5]].tolist()}. For positions, pass X.index[cases]."
            )
    if len(rows) > _MAX_CASES:
        raise ValueError(
            f"A Report lists at most {_MAX_CASES:,} cases, and {len(rows):,} were "
            "asked for. For more, save explanation.top(5, export=True)."
        )
    return rows
