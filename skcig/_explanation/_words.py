"""Texts with one attribution a word, laid out as a sparse table.

A feature is a word as it is written. Its second use in a text is ``"word (2)"``. In
a pair, its side comes first: ``"text: word"`` or ``"text_pair: word"``.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._model.texts import SIDES, Text, sides_of
from .._types import Indices
from .._warnings import warn
from . import _cells
from ._view import PER_CELL, E, Viewable

# No word holds a space, so neither of these can be a part of one.
_SIDE, _USE = re.compile(f"^({'|'.join(SIDES)}): "), re.compile(r" \(\d+\)$")


class WordTable:
    """The cells of some texts' words, given each word's side, start and end.

    Attributes
    ----------
    documents : ndarray
        The texts. The sides of a pair are two lines of one.
    names : ndarray
    ends : sparse array
        Where each word ends in its document, which is never at 0.
    """

    def __init__(self, texts: Sequence[Text], spans: Sequence[Indices]) -> None:
        features: dict[str, int] = {}
        columns, ends = [], []
        for sides, places in zip(map(sides_of, texts), spans):
            uses: Counter[str] = Counter()
            for side, start, end in places:
                word = f"{SIDES[side]}: " * (len(sides) > 1) + sides[side][start:end]
                uses[word] += 1
                name = word if uses[word] == 1 else f"{word} ({uses[word]})"
                columns.append(features.setdefault(name, len(features)))
                ends.append(end + side * (len(sides[0]) + 1))
        self.documents = np.array(["\n".join(sides_of(t)) for t in texts], dtype=object)
        self.names = np.array(list(features), dtype=object)
        stops = np.cumsum([0, *map(len, spans)])
        cells = np.array(ends, np.float64), np.array(columns, np.intp), stops
        self.ends = sparse.csr_array(
            cells, (len(spans), len(features))
        ).sorted_indices()


def without_other_words(explanation: E) -> E:
    """Some texts, without the words of those that were explained with them."""
    if not explanation._is_by_word:
        return explanation
    table = explanation._table()
    cells = table.values if table._word_ends is None else table._word_ends
    held = np.flatnonzero(np.ravel(abs(cells).sum(axis=0)))
    is_whole = len(held) == len(explanation.feature_names)
    return explanation if is_whole else explanation._select_features(held)


def with_features(table: E, names: np.ndarray) -> E:
    """Some texts with the words of others too, which they hold nowhere."""
    n = len(table.feature_names)
    places = pd.Index(names).get_indexer(table.feature_names)
    widen = sparse.csr_array((np.ones(n), (np.arange(n), places)), (n, len(names)))
    return table._map(
        lambda cells: sparse.csr_array(cells) @ widen, PER_CELL, feature_names=names
    )


def as_written(feature: str) -> str:
    """The word itself, without its side or the count of its uses."""
    return _SIDE.sub("", _USE.sub("", feature))


def warn_of_later_uses(names: np.ndarray, groups: list[list[int]]) -> None:
    """In a group, a bare word may be meant for all its uses, and is only the first."""
    listed = {names[j] for group in groups for j in group}
    if left := [n for n in names if n not in listed and _USE.sub("", n) in listed]:
        warn(
            f"A word in a group stands for its first use in a text, so {left[:5]} are "
            "left out. List them too, in that group or in another."
        )


def in_order(ends: Any) -> Indices:
    """The features of one text, as it is read."""
    ends = np.ravel(_cells.dense(ends))
    held = np.flatnonzero(ends)
    return held[np.argsort(ends[held], kind="stable")]


def by_word(row: Viewable) -> pd.Series:
    """One text's attributions, by word and in order."""
    order = in_order(row._word_ends)
    words = [_USE.sub("", name) for name in row.feature_names[order]]
    return pd.Series(row.values[order], words, dtype=float)


def spelled(row: Viewable) -> list[tuple[int, int, float]]:
    """The start, end and attribution of each word of one text."""
    words = []
    for j in in_order(row._word_ends):
        end = int(row._word_ends[j])
        start = end - len(as_written(row.feature_names[j]))
        words.append((start, end, row.values[j]))
    return words
