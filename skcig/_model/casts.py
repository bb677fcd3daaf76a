"""Finding the columns that a function casts to codes, and so takes any number for.

Its output jumps at each whole number, and stays until the next. So does XGBoost's for a
quantity, and the other columns must show which kind of model it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from .._inputs import Encoding, as_table, spaced_rows
from .._inputs.mixing import same_cells
from .._types import Array, Mask, issparse

_N_ROWS, _MOST_COLUMNS = 64, 256
# A clipped output, or a cap on the codes, hides what a column does in the others.
_GLIDING_ROWS, _JUMPING_ROWS = 0.25, 0.5
_UNSEEN = 1e6  # a code


class _Effect(Enum):
    """How the output follows one column."""

    NONE = auto()
    GLIDES = auto()
    #: It jumps at each whole number, in most rows.
    CAST = auto()
    #: It jumps here and there, as at the splits of trees.
    SPLITS = auto()


def cast_to_codes(
    function: Callable[[Any], Any], X: Any, known: Mask | bool = False
) -> tuple[Mask, bool]:
    """Those that seem so, but for the ``known`` ones; and whether that is certain."""
    table = as_table(X)
    found = np.zeros(prod(table.shape[1:]), dtype=bool)
    if issparse(table) or table.ndim != 2 or len(found) > _MOST_COLUMNS:
        return found, False
    encoding = Encoding.of(X, finite=False)
    points, encoding = encoding.encode(spaced_rows(table, _N_ROWS))
    is_open = (np.fmax.reduce(points) > np.fmin.reduce(points)) & ~(found | known)
    is_open[list(encoding.levels)] = False
    probe = _Nudger(lambda points: function(encoding.decode(points)), points)
    if not (is_open & probe.is_whole).any():
        return found, False
    try:
        effects = {j: probe.effect(j) for j in np.flatnonzero(is_open).tolist()}
        splits = [j for j in effects if effects[j] is _Effect.SPLITS]
        glides = _Effect.GLIDES in effects.values()
        read = [j for j in effects if effects[j] is not _Effect.NONE]
        if not splits or probe.is_rounded:  # it may be a network with embeddings
            # One column alone has only one path.
            found[read] = [effects[j] is _Effect.CAST and len(read) > 1 for j in read]
            return found, glides
        # Only trees get a code that they have not seen. It would fail a GPU for good.
        if not glides and any(len(np.unique(points[:, j])) > 2 for j in splits):
            found[read] = [probe.is_category_of_trees(j) for j in read]
    except Exception:  # if it refuses fractions, `takes_as_codes` finds where
        found[:] = False
    return found, True


@dataclass(frozen=True, eq=False)
class _Nudger:
    """Calls a function on some points, with one column changed."""

    function: Callable[[Array], Any]
    points: Array

    @cached_property
    def is_whole(self) -> Mask:
        cells = np.nan_to_num(self.points)
        return np.asarray((cells == cells.round()).all(axis=0))

    @property
    def is_rounded(self) -> bool:
        """Whether the outputs have few decimals, and so jump along any column."""
        return bool(same_cells(self._own, self._own.round(4)).all())

    def effect(self, j: int) -> _Effect:
        cells = self.points[:, j]
        is_known = ~np.isnan(cells)
        step = 0.1 if self.is_whole[j] else 3e-4 * np.ptp(cells[is_known])
        # Trees may have a split within one step, but seldom within each of three.
        outputs = [self._own, *(self._outputs(j, cells + k * step) for k in (1, 2, 3))]
        moves = np.array([_differ(a, b) for a, b in pairwise(outputs)])[:, is_known]
        if moves.all(axis=0).mean() > _GLIDING_ROWS:
            return _Effect.GLIDES
        stays = self.is_whole[j] and not moves.any()
        if stays and self._jumps(j)[cells > np.nanmin(cells)].mean() > _JUMPING_ROWS:
            return _Effect.CAST
        is_read = any(
            self._changes(j, own).any() for own in (cells[::-1], np.sort(cells))
        )
        return _Effect.SPLITS if is_read else _Effect.NONE

    def is_category_of_trees(self, j: int) -> bool:
        """It jumps at most whole numbers, and all unseen codes are alike to it."""
        cells = self.points[:, j]
        if not self.is_whole[j] or (n_levels := len(np.unique(cells))) < 3:
            return False
        if len(np.unique(cells[self._jumps(j)])) < max(2, n_levels / 2):
            return False
        low, high = (self._outputs(j, own) for own in (-_UNSEEN, _UNSEEN))
        return bool(same_cells(low, high).all())

    def _jumps(self, j: int) -> Mask:
        cells = self.points[:, j]
        return self._changes(j, cells - 0.25 * (cells > np.nanmin(cells)))

    def _changes(self, j: int, cells: Array) -> Mask:
        return _differ(self._outputs(j, cells), self._own)

    @cached_property
    def _own(self) -> Array:
        return self._outputs(0, self.points[:, 0])

    def _outputs(self, j: int, cells: Array | float) -> Array:
        moved = self.points.copy()
        moved[:, j] = cells
        return np.reshape(self.function(moved), (len(moved), -1))


def _differ(first: Array, second: Array) -> Mask:
    return np.asarray(~same_cells(first, second).all(axis=1))
