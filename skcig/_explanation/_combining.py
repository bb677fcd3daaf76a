"""Join, average, add and subtract explanations, once they prove comparable."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._inputs.labels import check_paired, is_shuffled, plain_labels
from .._inputs.rows import check_same_order
from .._types import issparse
from .._warnings import warn
from . import _cells, _hashing, _labels, _references, _scales, _summary, _words
from ._mixed import MixedTable
from ._view import ERRORS, PER_CELL, PER_ROW, TOTALS, E, Viewable

_MAX_NAMED = 5
_SHOWN = ("data", "_before", "documents", "_word_ends", "_hashed_words")


def comparable(explanations: Mapping[str, E], *, exactly: bool = True) -> list[E]:
    """Give explanations a row axis, and the first one's order of features.

    The keys name them in errors. Unless they must be of ``exactly`` one quantity, they
    need only share a unit, as the log-odds against two different classes do.
    """
    renamed = _hashing.with_same_words(explanations.values())
    explanations = dict(zip(explanations, renamed))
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


_ANOTHER_MIX = (
    "If the two sets of rows mix explainers, groups of context or fixed values in "
    "other proportions, compare them with one explainer that has neither of the last."
)
_OTHER_LENGTHS = (
    "Each text starts from its own masked copy, whose output depends on its length. "
    "Compare texts of like lengths."
)


def concat(explanations: Sequence[E]) -> E:
    """Join rows. What only some have is dropped, except errors, which are 0 there."""
    if not explanations:
        raise ValueError("There is nothing to join: pass at least one Explanation.")
    if all(e._word_ends is not None for e in explanations):
        explanations = _with_all_words(explanations)
    tables = comparable({f"number {i}": e for i, e in enumerate(explanations)})
    _check_kinds(tables)
    if len({table._centred_on for table in tables} - {None}) > 1:
        warn(
            "The models have different numbers of classes, as if a fold lacks one, so "
            "their centred outputs are on different scales. Use output='probability'."
        )
    joined = {}
    for name in PER_CELL + PER_ROW:
        parts = [getattr(table, name) for table in tables]
        if name in ERRORS and any(part is not None for part in parts):
            parts = [_no_error(t) if p is None else p for t, p in zip(tables, parts)]
        is_complete = all(part is not None for part in parts)
        joined[name] = _cells.stack(parts) if is_complete else None
    joined["_row_labels"] = _joined_labels(tables)
    whole = tables[0]._with(**joined)
    if any(is_shuffled(table._given_index) for table in tables):
        return _shaped_like(whole._shuffled(), explanations)
    has_labels = any(table._given_index is not None for table in tables)
    return _shaped_like(whole if has_labels else whole._unlabelled(), explanations)


def mean(explanation: E, sample_weight: Any) -> E:
    """Average the rows into one.

    Errors are averaged too. The rows share their baselines, so those need not cancel.
    """
    table = explanation._table()
    if len(table) == 0:
        raise ValueError("This Explanation has no rows, so it has no mean.")
    weights = _summary.row_weights(table, sample_weight)
    table = _hashing.with_own_words(table, weights > 0)
    targets: Any = (
        [] if table.targets is None else np.asarray(table.targets)[weights > 0]
    )
    row = table._with(**dict.fromkeys(_SHOWN), _row_labels=None, _regions=None)
    row = row._map(lambda t: np.average(t, weights=weights, keepdims=True), TOTALS)
    row = row._map(lambda c: _summary.average(c, weights)[None], ("values", *ERRORS))
    row = row._with(
        targets=targets[:1] if len(set(targets)) == 1 else None,
        _mixes_targets=table._mixes_targets or len(set(targets)) > 1,
        _reference=_references.of_mean(table._reference, weights > 0),
    )
    return _shaped_like(row, [explanation])[0]


def multiply(explanation: E, factor: float) -> E:
    """Scale the attributions, and all that is in their units."""
    if not np.isfinite(factor):
        raise ValueError(f"An Explanation cannot be multiplied by {factor}.")
    is_negated = explanation._is_negated != bool(factor < 0)
    return (
        explanation._with(_is_negated=is_negated)
        ._map(lambda numbers: _cells.scale(numbers, factor), ("values", *TOTALS))
        ._map(lambda errors: _cells.scale(errors, abs(factor)), ERRORS)
    )


def add(a: E, b: E) -> E:
    """Add row to row. Each may have a reference of its own, as fold models do."""
    first, second = _matched(a, b)
    if a._is_negated != b._is_negated:
        _check_same_start(first, second)
    # The same baselines err the same way in both, so averaging does not shrink that.
    independent = _references.are_unrelated(first._reference, second._reference)
    return _sum(first, second, independent, like=(a, b))


def subtract(a: E, b: E) -> E:
    """Subtract row from row, if both start from the same reference."""
    first, second = _matched(a, b)
    _check_same_start(first, second)
    difference = _sum(first, multiply(second, -1), independent=True, like=(a, b))
    if first._mixes_targets and _scales.unit(first) != "log loss":
        warn(
            "These are means over rows with different targets, so their difference "
            "blames features where only a row's target changed. Pass one target to "
            "explain for both."
        )
    if any(_references.mix_groups(own._reference) for own in (first, second)):
        _warn_of_a_shift(difference, _ANOTHER_MIX)
    elif first._is_by_word and abs(_words_in(first) - _words_in(second)).sum():
        _warn_of_a_shift(difference, _OTHER_LENGTHS)
    return difference._with(
        output_name=_scales.DIFFERENCE + (a.output_name or "output")
    )


def _check_same_start(first: Viewable, second: Viewable) -> None:
    """Refuse a difference that would blame features that did not change."""
    _references.check_same(first._reference, second._reference)
    ours, theirs = first._members or {}, second._members or {}
    shared = sorted(ours.keys() & theirs.keys() & {*first.feature_names}, key=str)
    if unlike := [name for name in shared if ours[name] != theirs[name]]:
        raise ValueError(
            f"The groups {unlike} hold other features in the second explanation. "
            "Subtract first, and then group."
        )


def _with_all_words(explanations: Sequence[E]) -> list[E]:
    words = pd.unique(np.concatenate([e.feature_names for e in explanations]))
    return [_words.with_features(e._table(), words) for e in explanations]


def _words_in(table: Viewable) -> Any:
    return (table.values != 0).astype(np.int8)


def _warn_of_a_shift(difference: Viewable, cause: str) -> None:
    shift = np.abs(difference.base_values).sum()
    if shift > 0.1 * abs(difference.values).sum():
        warn(
            f"The base values differ by {shift:.3g}, which no feature is given. {cause}"
        )


def _matched(a: E, b: E) -> tuple[E, E]:
    """Two explanations as tables whose cells correspond."""
    if all(e._is_by_word and e._word_ends is None for e in (a, b)):  # as means are
        a, b = _with_all_words([a, b])
    first, second = comparable({"the first": a, "the second": b})
    _check_kinds([first, second])
    _scales.check_same_link(first._link_marks, second._link_marks)
    _scales.check_same_centre(first._centred_on, second._centred_on)
    second = _paired(first, second)
    if _scales.unit(first) != "log loss":  # whose targets are the true classes
        _check_targets(first, second)
    return first, second


def _sum(first: E, second: E, independent: bool, like: tuple[E, E]) -> E:
    """Add two matched tables, keeping the data that they have in common."""
    fields: dict[str, Any] = {}
    for name in ("values", *TOTALS, *ERRORS, "targets", *_SHOWN):
        ours, theirs = getattr(first, name), getattr(second, name)
        if name in ERRORS:  # if they may be related, their plain sum is a bound
            fields[name] = _cells.add(ours, theirs, in_quadrature=independent)
        elif ours is None or theirs is None:
            fields[name] = None
        else:
            combine = _cells.add if name in ("values", *TOTALS) else _common
            fields[name] = combine(ours, theirs)
    references = _references.of_sum(first._reference, second._reference)
    fields["_is_negated"] = first._is_negated and second._is_negated
    total = first._with(_reference=references, _regions=None, **fields)
    total = _shaped_like(total, like)
    return total[0] if all(e._is_row for e in like) else total


def _joined_labels(tables: Sequence[Viewable]) -> pd.Index | bool | None:
    first, *rest = indexes = [table._given_index for table in tables]
    if first is None or any(index is None for index in indexes):
        return False
    return None if all(t._row_labels is None for t in tables) else first.append(rest)


def _scale(explanation: Viewable, exactly: bool) -> str:
    unit = _scales.unit(explanation)
    name = (explanation.output_name or unit) if exactly else unit
    is_log_margin = unit.startswith("margin") and explanation._is_log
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
    """Pair the rows by position, or by label where their data show that to be right."""
    advice = "To compare different rows, subtract their means: a.mean() - b.mean()."
    if len(first) != len(second):
        raise ValueError(
            "The rows do not pair up: the first explanation has "
            f"{_labels.count(len(first), 'row')}, and the second {len(second):,}. "
            + advice
        )
    if len(first) == 1:
        return second
    if is_shuffled(first._given_index) or is_shuffled(second._given_index):
        if not _have_same_rows(first, second):  # as they do if they are of one pass
            check_paired(first._index, second._index, "b", rows_name="a")
        return second
    ours, theirs = (
        None if own is None else plain_labels(own)
        for own in (first._given_index, second._given_index)
    )
    if ours is None or theirs is None or ours.equals(theirs):
        check_same_order(first.data, second.data, "The two explanations")
        return second
    if theirs.is_unique and ours.isin(theirs).all():
        for candidate in (second[theirs.get_indexer(ours)], second):
            if _have_same_rows(first, candidate):
                return candidate
    check_paired(
        ours,
        pd.DataFrame(index=theirs),
        "the second",
        rows_name="The first explanation",
        cure="Pair them by label by explaining X2.loc[X1.index], or by position by "
        f"explaining both after reset_index(drop=True). {advice}",
    )
    return second


def _have_same_rows(first: Viewable, second: Viewable) -> bool:
    is_text = first.documents is not None and not _cells.has_index(first.data)
    name = "documents" if is_text else "data"
    ours, theirs = getattr(first, name), getattr(second, name)
    if ours is None or theirs is None:
        return False
    return bool(_cells.are_equal(ours, theirs).all())


def _check_kinds(tables: Sequence[Viewable]) -> None:
    if len({table._is_change for table in tables}) > 1:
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


def _common(first: Any, second: Any) -> Any:
    """Return data that are the same in both. A frame's other columns are left blank."""
    if isinstance(first, pd.DataFrame):
        is_same = _cells.are_equal(first, second).all(axis=0)
        common = first.copy()
        for j in np.flatnonzero(~is_same):
            common.isetitem(j, "")
        return common
    if isinstance(first, MixedTable) and isinstance(second, MixedTable):
        terms = _common(first.terms, second.terms)
        others = _common(first.others, second.others[first.others.columns])
        return None if terms is None else MixedTable(terms, others)
    if issparse(first) and issparse(second):
        cells = (first != second).nonzero()  # which may be NaN in both
        if len(cells[0]) and not _cells.are_equal(first[cells], second[cells]).all():
            return None
        return first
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
