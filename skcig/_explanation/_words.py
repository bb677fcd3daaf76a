"""Texts with one attribution a word, laid out as a sparse table.

A feature is a word as it is written. Its second use in a text is ``"word (2)"``.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._types import Array, Indices
from . import _cells
from ._view import PER_CELL, E, Viewable

_REPEAT = re.compile(r" \(\d+\)$")


class WordTable:
    """The cells of some texts' words, given where each word starts and ends."""

    def __init__(self, documents: Sequence[str], spans: Sequence[Indices]) -> None:
        features: dict[str, int] = {}
        self._spans, self._columns = spans, []
        for document, places in zip(documents, spans):
            uses: Counter[str] = Counter()
            for start, end in places:
                uses[word := document[start:end]] += 1
                name = word if uses[word] == 1 else f"{word} ({uses[word]})"
                self._columns.append(features.setdefault(name, len(features)))
        self.names = np.array(list(features), dtype=object)

    def of(self, rows: Sequence[Array | Indices]) -> Any:
        """The table of one number for each word of each text."""
        stops = np.cumsum([0, *map(len, rows)])
        cells = np.concatenate([[], *rows]), np.array(self._columns, np.intp), stops
        return sparse.csr_array(cells, (len(rows), len(self.names))).sorted_indices()

    @property
    def ends(self) -> Any:
        """Where each word ends in its text, which is never at 0."""
        return self.of([places[:, 1] for places in self._spans])


def with_features(table: E, names: np.ndarray) -> E:
    """Some texts with the words of others too, which they hold nowhere."""
    n, places = (
        len(table.feature_names),
        pd.Index(names).get_indexer(table.feature_names),
    )
    widen = sparse.csr_array((np.ones(n), (np.arange(n), places)), (n, len(names)))
    return table._map(
        lambda cells: sparse.csr_array(cells) @ widen, PER_CELL, feature_names=names
    )


def with_hashed_words(table: E, words: Mapping[str, Collection[str]]) -> E:
    """Name hashed terms after their words, given under the terms' numbers."""
    if not words:
        return table
    old, names = table._hashed or {}, table.feature_names.copy()
    new = {
        number: number.rpartition("x")[0] + " | ".join(sorted(set(own)))
        for number, own in sorted(words.items())
    }
    # There may be a million names, and few of them matter here.
    found = pd.Series(names, dtype=object).isin([*old, *new, *new.values()])
    numbers = [old[name][0] if name in old else name for name in names[found]]
    taken = set(numbers)
    for number, name in new.items():
        new[number] += f" ({number})" * (name in taken)
        taken.add(name)
    names[found] = [new.get(number, number) for number in numbers]
    hashed = {name: [number, *set(words[number])] for number, name in new.items()}
    return table._with(feature_names=names, _hashed=hashed)


def with_same_hashed_words(tables: Collection[E]) -> list[E]:
    """Give each the words of all, so that a hashed term has one name in them."""
    words: dict[str, list[str]] = {}
    for table in tables:
        for number, *own in (table._hashed or {}).values():
            words.setdefault(number, []).extend(own)
    return [with_hashed_words(table, words) for table in tables]


def as_written(feature: str) -> str:
    """The word itself, without the count of its uses."""
    return _REPEAT.sub("", feature)


def in_order(ends: Any) -> Indices:
    """The features of one text, as it is read."""
    ends = np.ravel(_cells.dense(ends))
    held = np.flatnonzero(ends)
    return held[np.argsort(ends[held], kind="stable")]


def spelled(row: Viewable) -> list[tuple[int, int, float]]:
    """The start, end and attribution of each word of one text."""
    words = []
    for j in in_order(row._word_ends):
        end = int(row._word_ends[j])
        start = end - len(as_written(row.feature_names[j]))
        words.append((start, end, row.values[j]))
    return words
