"""Finding the numbers, such as -999, that a model or a step reads as missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._engines.sentinels import Sentinels
from .._types import Array
from .anatomy import Anatomy, run_steps
from .changes import may_be_own_code
from .columnwise import width
from .library import Library, library_of
from .pipelines import steps_with_inputs
from .replaced import MOST_IN_A_COLUMN, numbers_of, replaced_by

_MOST_PAIRS = 2**22  # of columns that are compared


def declared_sentinels(library: Library, X: Any) -> Sentinels:
    """Those that a model or step declares, for its input ``X``."""
    return Sentinels.of(library.sentinel(), np.arange(width(X)))


def sentinels_of(library: Library, X: Any) -> Sentinels:
    """Those of the columns of ``X``, for a model that takes it, and for its members."""
    found = declared_sentinels(library, X)
    for inner in map(Anatomy.of, library.members()):
        later = sentinels_of(library_of(inner.final), run_steps(inner.steps, X))
        found |= sentinels_before(inner.steps, X, later)
    return found


def sentinels_before(steps: Sequence[Any], X: Any, later: Sentinels) -> Sentinels:
    """Those of the columns of ``X``, if the steps' outputs have the ``later`` ones."""
    if not steps:
        return later
    found = _traced(X, run_steps(steps, X), later)
    for step, Z in steps_with_inputs(steps, X):
        own = declared_sentinels(library_of(step), Z)
        if may_be_own_code([step]):
            own |= replaced_by(step, Z)
        found |= _traced(X, Z, own)
    return found


def _traced(X: Any, Z: Any, sentinels: Sentinels) -> Sentinels:
    """The numbers in the columns of ``X`` that are missing by the time they are in Z.

    They may also be ones which a step replaces, by NaN or by another sentinel.
    """
    if Z is X:
        return sentinels
    are_tables = all(len(getattr(data, "shape", ())) == 2 for data in (X, Z))
    if not are_tables or width(X) * width(Z) > _MOST_PAIRS:
        return Sentinels(dict.fromkeys(sentinels.columns, np.arange(width(X))))
    outputs = numbers_of(Z)
    gaps = np.isnan(outputs) | sentinels.among(outputs, np.arange(width(Z)))
    if not (gaps.any() or sentinels.columns):
        return sentinels
    inputs, found = numbers_of(X), []
    for k in np.flatnonzero(~gaps.all(axis=0)):
        column, gap = outputs[:, k], gaps[:, k]
        declared = [number for number, j in sentinels.columns.items() if k in j]
        if not (declared or gap.any()):
            continue
        for number in declared:
            if (rows := column == number).any():  # as 0 outlasts a change of scale
                is_alike = (rows == (inputs == number).T).all(axis=1)
                found.append(Sentinels.of(number, np.flatnonzero(is_alike)))
        is_copy = np.isclose(inputs[~gap].T, column[~gap], 1e-6, 0).all(axis=1)
        for j in np.flatnonzero(is_copy):
            numbers = [*declared, *_codes_among(inputs[gap, j], inputs[~gap, j])]
            found += [Sentinels.of(number, np.array([j])) for number in numbers]
    return Sentinels.union(found)


def _codes_among(replaced: Array, kept: Array) -> Array:
    """The replaced numbers, unless other columns decide which rows are replaced."""
    replaced = np.unique(replaced[~np.isnan(replaced)])
    are_outside = (replaced < kept.min()) | (replaced > kept.max())
    is_coded = are_outside.all() or (len(replaced) == 1 and replaced[0] not in kept)
    return replaced[: MOST_IN_A_COLUMN * is_coded]
