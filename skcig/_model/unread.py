"""The cells that a network does not read, by a fixed input's lengths or mask."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from .._inputs import Bundle, spaced_rows
from .._types import Array, Mask
from .changes import differ
from .fitted import FittedModel

_N_ROWS = 16


def unread_cells(model: FittedModel, table: Array) -> Mask:
    """Each way to read a fixed input is a guess, and the model must bear it out."""
    unread, bundle = np.zeros(table.shape, dtype=bool), model.schema.bundle
    if bundle is None or bundle.padding is not None:  # which names its padding
        return unread
    moving = [j for j in range(len(bundle.runs)) if j not in bundle.fixed]
    for i, j in product(bundle.fixed, moving):
        for guess in _guesses(bundle, table, i, j):
            if guess.any() and _changes_nothing(model, table, bundle.runs[j], guess):
                unread[:, bundle.runs[j]] |= guess
                break
    return unread


def _guesses(bundle: Bundle, table: Array, i: int, j: int) -> Iterator[Mask]:
    """The cells of input j that input i may hide, along any of its axes."""
    marks, shape = table[:, bundle.runs[i]], bundle.shapes[j]
    for axis, size in enumerate(shape):
        hidden = []
        if marks.shape[1] == 1 and np.isin(marks, range(size + 1)).all():
            hidden = [np.arange(size) >= marks, np.arange(size) < size - marks]
        elif marks.shape[1] == size and np.isin(marks, (0, 1)).all():
            hidden = [marks == 0, marks == 1]
        for steps in hidden:
            others = [1 + k for k in range(len(shape)) if k != axis]
            cells = np.broadcast_to(np.expand_dims(steps, others), (len(table), *shape))
            yield cells.reshape(len(table), -1)


def _changes_nothing(model: FittedModel, table: Array, run: slice, cells: Mask) -> bool:
    """Whether the answers stay if those cells get the values of the fullest row."""
    some = spaced_rows(np.flatnonzero(cells.any(axis=1)), _N_ROWS)
    rows, filled = table[some], table[some]
    donor = table[cells.sum(axis=1).argmin(), run]
    filled[:, run] = np.where(cells[some], donor, rows[:, run])
    own, other = model.answers(rows), model.answers(filled)
    return bool((filled != rows).any()) and not differ(other, own, model.sample_answers)
