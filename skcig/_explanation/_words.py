"""Texts with one attribution a word, laid out as a sparse table.

A feature is a word as it is written. Its second use in a text is ``"word (2)"``.
"""

import re
from collections import Counter
from collections.abc import Sequence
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
