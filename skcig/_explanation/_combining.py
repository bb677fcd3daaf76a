"""Join, average and subtract explanations, once they are known to be comparable."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._types import issparse
from . import _cells, _labels, _scales, _words
from ._view import ERRORS, PER_CELL, PER_ROW, TOTALS, E, Viewable

_MAX_NAMED = 5


def comparable(explanations: Mapping[str, E], *, exactly: bool = True) -> list[E]:
    """Give explanations a row axis, and the first one's order of features.

    The keys name them in errors. Unless they must be of ``exactly`` one quantity, they
    need only share a unit, as the log-odds against two different classes do.
    """
    (name, first), *_ = explanations.items()
    for other, explanation in explanations.items():
        ours, theirs = _scale(first, exactly), _scale(explanation, exactly)
        if ours != theirs:
            raise ValueError(
                f"The explanations are on different scales: {name} is of the {ours}, "
                f"and {other} of the {theirs}. Explain the same output in each."
            )
    return [
        _in_order(explanation._table(), first.feature_names, name, other)
        for other, explanation in explanations.items()
    ]


def concat(explanations: Sequence[E]) -> E:
    """Join rows. What only some have is dropped, except errors, which are 0 there."""
    if not explanations:
        raise ValueError("There is nothing to join: pass at least one Explanation.")
    if all(e._word_ends is not None for e in explanations):
        words = pd.unique(np.concatenate([e.feature_names for e in explanations]))
        explanations = [_words.with_features(e._table(), words) for e in explanations]
    tables = comparable({f"number {i}": e for i, e in enumerate(explanations)})
    _check_kinds(tables)
    joined = {}
    for name in PER_CELL + PER_ROW:
        parts = [getattr(table, name) for table in tables]
        if name in ERRORS and any(part is not None for part in parts):
            parts = [_no_error(t) if p is None else p for t, p in zip(tables, parts)]
        is_complete = all(part is not None for part in parts)
        joined[name] = _cells.stack(parts) if is_complete else None
    return _shaped_like(tables[0]._with(**joined), explanations)


def mean(explanation: E) -> E:
    """Average the rows into one.

    Errors are averaged too. The rows share their baselines, so those need not cancel.
    """
    table = explanation._table()
    if len(table) == 0:
        raise ValueError("This Explanation has no rows, so it has no mean.")
    table = table._with(data=None, _before=None, documents=None, _word_ends=None)
    row = table._map(lambda totals: np.mean(totals, keepdims=True), TOTALS)._map(
        lambda cells: np.asarray(cells.mean(axis=0)).reshape(1, -1), ("values", *ERRORS)
    )
    is_shared = table.targets is not None and len(pd.unique(table.targets)) == 1
    row = row._with(targets=table.targets[:1] if is_shared else None)
    return _shaped_like(row, [explanation])[0]


def subtract(a: E, b: E) -> E:
    """Subtract row from row, keeping the data that the two have in common."""
    first, second = comparable({"the first": a, "the second": b})
    second = _paired(first, second)
    _check_kinds([first, second])
    if _scales.unit(first) != "log loss":  # whose targets are the true classes
        _check_targets(first, second)
    fields = {
        name: combine(getattr(first, name), getattr(second, name))
        for combine, names in (
            (_difference, ("values", *TOTALS)),
            (_cells.hypot, ERRORS),
            (_common, ("targets", "data", "_before", "documents", "_word_ends")),
        )
        for name in names
    }
    name = _scales.DIFFERENCE + (a.output_name or "output")
    difference = _shaped_like(first._with(output_name=name, **fields), [a, b])
    return difference[0] if a._is_row and b._is_row else difference


def _scale(explanation: Viewable, exactly: bool) -> str:
    unit = _scales.unit(explanation)
    name = (explanation.output_name or unit) if exactly else unit
    is_log_margin = unit == "margin" and explanation._is_log
    return f"{name} (a logarithm)" if is_log_margin else name


def _in_order(table: E, features: np.ndarray, first: str, own: str) -> E:
    if np.array_equal(table.feature_names, features):
        return table
    ours, theirs = pd.Index(features), pd.Index(table.feature_names)
    causes = [
        f"only {name} has {_some(extra)}"
        for name, extra in (
            (first, ours.difference(theirs)),
            (own, theirs.difference(ours)),
        )
        if len(extra)
    ]
    if causes:
        raise ValueError(
            f"The explanations have different features: {', and '.join(causes)}. "
            "Select those that they share, as in explanation[names]."
        )
    if len(twice := ours[ours.duplicated()].union(theirs[theirs.duplicated()])):
        raise ValueError(f"Features cannot be matched by name: {_some(twice)} repeat.")
    return table[:, theirs.get_indexer(ours)]


def _paired(first: E, second: E) -> E:
    """Put the second's rows in the first's order: by label, if both have labels."""
    advice = "To compare different rows, subtract their means: a.mean() - b.mean()."
    if len(first) != len(second):
        raise ValueError(
            "The rows do not pair up: the first explanation has "
            f"{_labels.count(len(first), 'row')}, and the second {len(second):,}. "
            + advice
        )
    are_labelled = all(isinstance(e.data, pd.DataFrame) for e in (first, second))
    ours, theirs = first._index.to_flat_index(), second._index.to_flat_index()
    if len(first) == 1 or not are_labelled or ours.equals(theirs):
        return second
    is_numbered = any(
        index.equals(pd.RangeIndex(len(ours))) for index in (ours, theirs)
    )
    if is_numbered and _cells.are_equal(first.data, second.data).all():
        return second  # an array or a polars frame was given those numbers for labels
    if len(extra := ours[~ours.isin(theirs)]):
        cause = f"only the first explanation has the labels {_some(extra)}"
    elif not (ours.is_unique and theirs.is_unique):
        cause = "their labels differ in order, and some repeat"
    else:
        return second[theirs.get_indexer(ours)]
    raise ValueError(f"The rows do not pair up: {cause}. {advice}")


def _check_kinds(tables: Sequence[Viewable]) -> None:
    if len({table._before is None for table in tables}) > 1:
        raise ValueError(
            "Some of these explanations are of a change and some are not, so their "
            "base values mean different things. Combine each kind on its own."
        )


def _check_targets(first: Viewable, second: Viewable) -> None:
    if first.targets is None or second.targets is None:
        if first.targets is second.targets:
            return
        cause = "only one of them is of a single class or output"
    elif (differ := ~_cells.are_equal(first.targets, second.targets)).any():
        ours, theirs = (e.targets[differ].tolist()[0] for e in (first, second))
        rows = _labels.count(differ.sum(), "row")
        cause = f"{ours!r} against {theirs!r}, for one, and {rows} in all"
    else:
        return
    raise ValueError(
        f"The explanations have different targets: {cause}. Pass the same target to "
        "explain for both. To compare two classes, pass versus."
    )


def _difference(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return None
    if issparse(first) and issparse(second):
        return first - second
    return _cells.dense(first) - _cells.dense(second)


def _common(first: Any, second: Any) -> Any:
    """Return data that are the same in both. A frame's other columns are left blank."""
    if first is None or second is None:
        return None
    if isinstance(first, pd.DataFrame):
        is_same = _cells.are_equal(first, second).all(axis=0)
        common = first.copy()
        for j in np.flatnonzero(~is_same):
            common.isetitem(j, "")
        return common
    if issparse(first) and issparse(second):
        rows, columns = (first != second).nonzero()  # which may be NaN in both
        differ = (
            len(rows)
            and not _cells.are_equal(first[rows, columns], second[rows, columns]).all()
        )
        return None if differ else first
    return first if _cells.are_equal(first, second).all() else None


def _no_error(table: Viewable) -> Any:
    if issparse(table.values):
        return type(table.values)(table.shape)
    return np.broadcast_to(0.0, table.shape)


def _shaped_like(table: E, sources: Sequence[Viewable]) -> E:
    """Give flat rows the shape of images again, if all their sources had it."""
    shapes = {e._row_shape for e in sources}
    if len(shapes) > 1 or len(shape := shapes.pop()) == 1:
        return table
    return table._map(lambda cells: np.reshape(cells, (len(table), *shape)), PER_CELL)


def _some(labels: pd.Index) -> str:
    rest = f" and {len(labels) - _MAX_NAMED:,} more" * (len(labels) > _MAX_NAMED)
    return f"{labels[:_MAX_NAMED].tolist()}{rest}"
