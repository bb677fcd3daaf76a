"""Where the attributions of a text fall in it, for the views that shade its words."""

import re
from typing import NamedTuple

import numpy as np

from .._model.texts import SIDES
from . import _cells, _words
from ._view import Viewable

_WORD = re.compile(r"\w+")


class ShadedWord(NamedTuple):
    start: int
    end: int
    share: float


def shaded_words(
    row: Viewable, limit: int | None = None
) -> tuple[str, list[ShadedWord]]:
    """Return one row's text, cut after ``limit`` characters, and its words in order."""
    if (text := row.documents) is None:
        raise ValueError(
            "This Explanation holds no text. Explain raw texts, with a model that "
            "reads them; for the terms of a table's column, use plot.bar."
        )
    text = text.decode(errors="replace") if type(text) is bytes else text
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    if row._word_ends is None:
        found = list(_WORD.finditer(text))
        shares = _word_shares([word.group() for word in found], row)
        return text, [ShadedWord(*w.span(), share) for w, share in zip(found, shares)]
    words = [
        ShadedWord(*w) for w in _words.spelled(row) if w[1] <= (limit or len(text))
    ]
    names = row.feature_names[_words.in_order(row._word_ends)][: len(words)]
    n_first = sum(not name.startswith(f"{SIDES[1]}: ") for name in names)
    if n_first < len(words):  # a pair, whose second text starts on a line of its own
        second = text.rfind("\n", 0, words[n_first].start) + 1
        text, words = _labelled(text, words, second, SIDES[1])
        text, words = _labelled(text, words, 0, SIDES[0])
    return text, words


def unshaded(row: Viewable, words: list[ShadedWord]) -> float:
    """The attribution that is on none of these words, such as that of absent terms."""
    rest = row.values.sum() - sum(word.share for word in words)
    return rest if abs(rest) > 1e-9 * np.abs(row.values).sum() else 0.0


def _labelled(
    text: str, words: list[ShadedWord], at: int, side: str
) -> tuple[str, list[ShadedWord]]:
    """Insert the name of a side, as a word with no share."""
    n = len(label := f"[{side}] ")
    before = [word for word in words if word.start < at]
    after = [ShadedWord(a + n, b + n, share) for a, b, share in words if a >= at]
    inserted = ShadedWord(at, at + n - 1, 0.0)
    return text[:at] + label + text[at:], [*before, inserted, *after]


def _word_shares(words: list[str], row: Viewable) -> np.ndarray:
    """Spread each term's attribution evenly over the words that spell it."""
    held = True if row.data is None else _cells.is_present(row.data)
    terms = {row.feature_names[j]: j for j in np.flatnonzero(held & (row.values != 0))}
    longest = max((term.count(" ") + 1 for term in terms), default=1)
    # Vectorizers join the words on both sides of one that they drop.
    spelled = {part for term in terms for part in term.split(" ")}
    tokens = [word if word in spelled else word.lower() for word in words]
    kept = [i for i, token in enumerate(tokens) if token in spelled]
    places: dict[np.intp, list[int]] = {}
    for size in range(1, longest + 1):
        for start in range(len(kept) - size + 1):
            run = kept[start : start + size]
            if (term := " ".join(tokens[i] for i in run)) in terms:
                places.setdefault(terms[term], []).extend(run)
    shares = np.zeros(len(words))
    for j, positions in places.items():
        np.add.at(shares, positions, row.values[j] / len(positions))
    return shares
