"""Hashed terms, which are named after the words of the explained texts."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._types import Mask
from ._view import DATA, E


def with_words(table: E, words: Mapping[str, Collection[str]]) -> E:
    """Name hashed terms after these words, given under the terms' numbers."""
    if not words and not table._hashed:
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

    def renamed(data: Any) -> Any:
        is_labelled = isinstance(data, pd.Series | pd.DataFrame)
        return data.set_axis(names, axis=data.ndim - 1) if is_labelled else data

    return table._map(renamed, DATA, feature_names=names, _hashed=hashed)


def with_same_words(tables: Collection[E]) -> list[E]:
    """Give each the words of all, so that a hashed term has one name in them."""
    tables = list(map(with_own_words, tables))
    words: dict[str, list[str]] = {}
    for table in tables:
        for number, *own in (table._hashed or {}).values():
            words.setdefault(number, []).extend(own)
    return [with_words(table, words) for table in tables]


def with_own_words(explanation: E, rows: Mask | slice = slice(None)) -> E:
    """Without the words of other texts, which were explained along with these rows."""
    if not explanation._hashed or explanation._hashed_words is None:
        return explanation
    own = set().union(*np.atleast_1d(explanation._hashed_words)[rows])
    names = pd.Series(explanation.feature_names, dtype=object)
    shown = (explanation._hashed[n] for n in names[names.isin([*explanation._hashed])])
    words = {number: kept for number, *every in shown if (kept := own & {*every})}
    if own != (named := set().union(*words.values())):  # some terms are gone
        only_named = np.frompyfunc(
            lambda held: type(held)(named.intersection(held)), 1, 1
        )
        explanation = explanation._map(only_named, ("_hashed_words",))
    return with_words(explanation, words)
