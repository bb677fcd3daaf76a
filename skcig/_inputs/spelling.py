"""Levels that differ from those of ``fit`` only in how they are written."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from .._types import Table
from .._warnings import warn
from .tables import dtypes_of, take_columns

_MOST_LEVELS = 10_000  # a column with more is free text, or an identifier
_FEW_ROWS = 256


def text_levels(table: Table) -> dict[int, list[str]]:
    """The distinct texts of each column that has a limited number."""
    columns = [j for j, dtype in enumerate(dtypes_of(table)) if dtype.kind == "O"]
    found = zip(columns, _texts(table, columns))
    return {j: sorted(texts) for j, texts in found if 0 < len(texts) <= _MOST_LEVELS}


def warn_of_misspellings(
    table: Table, known: Mapping[int, frozenset[str]], names: Sequence[str]
) -> None:
    """Warn, once, of new levels that look like known ones."""
    examples = []
    for (j, levels), texts in zip(known.items(), _texts(table, list(known))):
        if new := sorted(texts - levels):
            spellings = {_plain(level): level for level in levels}
            alike = [text for text in new if _plain(text) in spellings]
            for text in alike[:3]:
                level = spellings[_plain(text)]
                examples.append(
                    f"column {names[j]!r} has {text!r} where fit saw {level!r}"
                )
    if examples:
        warn(
            "X has levels that differ only in case, spaces or the form of a sign: "
            f"{'; '.join(examples[:6])}. "
            "They are explained as the model predicts them, which is as unseen levels "
            "unless it cleans them itself."
        )


def near_matches(
    wanted: Iterable[Any], held: Iterable[Any], or_all: bool = True
) -> str:
    """A sentence on the names that X has in place of those that it lacks."""
    spellings = {_plain(str(name)): name for name in held}
    pairs = [
        f"{spellings[match]!r} for {name!r}"
        for name in list(wanted)[:10]
        for match in get_close_matches(_plain(str(name)), spellings, 1, cutoff=0.8)
    ]
    if pairs:
        return f" It has {', and '.join(pairs)}."
    others = list(spellings.values())[:10]
    return f" It has {others} instead." if others and or_all else ""


def _plain(text: str) -> str:
    # An accent may be a letter of its own, and a letter may be twice as wide.
    words = unicodedata.normalize("NFKC", text).split()
    return " ".join(words).casefold().rstrip(".")


def _texts(table: Table, columns: list[int]) -> Iterator[set[str]]:
    # Converting a few rows at once is quicker than taking each column out.
    if isinstance(table, pd.DataFrame) and columns and len(table) <= _FEW_ROWS:
        table = table.to_numpy(object)
    for j in columns:
        values = take_columns(table, j)
        values = values if values.dtype == object else pd.unique(values)
        yield {value for value in np.asarray(values, object) if isinstance(value, str)}
