"""Reasons as sentences: the user's own, or else "name = value"."""

import re
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from .._inputs.labels import check_not_labels
from . import _cells, _labels, _words
from ._view import Viewable

Phrase = str | Callable[[Any], str]


class Wording:
    """The user's phrases for the features of a table, by their position."""

    def __init__(self, table: Viewable, wording: Mapping[str, Phrase]) -> None:
        """Check every phrase now, since its feature may seldom be among the reasons."""
        if not isinstance(wording, Mapping):
            raise TypeError(
                "wording must be a dict from features to format strings or functions, "
                f"got a {type(wording).__name__}."
            )
        self.table = table
        self.phrases: dict[int, Phrase] = {}
        for name, phrase in wording.items():
            _check_phrase(name, phrase, table._is_change)
            self.phrases |= dict.fromkeys(named_features(table, [name]), phrase)
        for j, phrase in self.phrases.items():
            if isinstance(phrase, str) and _cells.has_values(table.data, j):
                for value in _cells.column(table.data, j).dropna()[:1]:
                    self._worded(j, value, value)

    def texts(self, columns: np.ndarray, values: Any, before: Any) -> list[str]:
        """Write a reason for each feature, given its value now and before a change."""
        return [
            self._worded(j, value, old) or self._plain(j, value, old)
            for j, value, old in zip(columns, values, before)
        ]

    def _worded(self, j: int, value: Any, before: Any) -> str | None:
        """The user's phrase, unless there is none, or it needs a missing value."""
        if (phrase := self.phrases.get(j)) is None:
            return None
        # None, unlike NaN, makes `value > 5` fail where it would give a wrong reason.
        value, before = (None if _is_blank(v) else v for v in (value, before))
        try:
            if not isinstance(phrase, str):
                return None if (text := phrase(value)) is None else str(text)
            given = {"value": value, "before": before}
            if any(given[field] is None for field in _fields(phrase)):
                return None
            return phrase.format(**given)
        except Exception as error:
            if value is None:
                return None
            raise ValueError(
                f"The wording of {self.table.feature_names[j]!r} fails on the value "
                f"{value!r}: {error}."
            ) from error

    def _plain(self, j: int, value: Any, before: Any) -> str:
        table = self.table
        name = str(table.feature_names[j])
        if table._word_ends is not None:
            return f'"{_words.as_written(name)}"'
        if table.data is None or (isinstance(value, str) and not value):
            return name  # a mean or a group, which has no value of its own
        if table.documents is not None:
            return f'"{name}" is {"present" if value else "absent"}'
        if table._before is not None:
            old, new = _labels.told_apart(before, value, _labels.plain_cell)
            if old != new:
                return f"{name} changed from {old} to {new}"
        if _is_blank(value):
            return f"{name} is missing"
        return f"{name} = {_labels.plain_cell(value, 6)}"


def named_features(table: Viewable, names: Any) -> list[int]:
    """Find features. A word stands for all its uses, and a text need not hold it."""
    names = names if isinstance(names, str | pd.Series) else list(names)
    if table._word_ends is None:
        check_not_labels(names, table.feature_names)
        return (
            _cells.feature_positions(names, table.feature_names) if len(names) else []
        )
    wanted = set(np.ravel(names).tolist())
    features = enumerate(table.feature_names)
    return [j for j, name in features if {name, _words.as_written(name)} & wanted]


def _is_blank(value: Any) -> bool:
    return not value if isinstance(value, str) else pd.isna(value) is True


def _fields(phrase: str) -> set[str]:
    """What a format string asks for: "value", in "{value.year:d}"."""
    parts = Formatter().parse(phrase)
    return {re.split(r"[.\[]", name)[0] for _, name, _, _ in parts if name is not None}


def _check_phrase(name: str, phrase: Phrase, is_change: bool) -> None:
    if not isinstance(phrase, str):
        if callable(phrase):
            return
        raise TypeError(
            f"The wording of {name!r} must be a format string or a function of the "
            f"value, got {phrase!r}."
        )
    try:
        unknown = _fields(phrase) - ({"value", "before"} if is_change else {"value"})
        cause = f"it has the field {{{min(unknown)}}}" if unknown else None
    except ValueError as error:
        cause = str(error)
    if cause:
        raise ValueError(
            f"The wording of {name!r}, {phrase!r}, cannot be filled in: {cause}. Write "
            "{value} for the value, {before} for the former one in a change, and {{ "
            "for a brace."
        )
