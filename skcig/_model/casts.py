"""Finding the codes of a function that takes any number for them, as a cast does.

Between whole numbers its output is flat, as that of trees is for a quantity. A code
that it has never seen tells them apart: it fails, or takes all such codes alike.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from .._inputs import Encoding, Schema, spaced_rows
from .._inputs.mixing import same_cells
from .._types import Array, Mask, issparse
from .library import uses_gpu

_N_ROWS, _MOST_COLUMNS = 256, 256
_UNSEEN = 1_000_003, -1_000_000


def cast_to_codes(
    function: Callable[[Any], Any], X: Any, known: Mask | bool = False
) -> tuple[Mask, Mask]:
    """The columns that are such codes, and those that may be, but for the ``known``."""
    found, doubtful = np.zeros((2, prod(np.shape(X)[1:])), dtype=bool)
    if issparse(X):
        return found, doubtful
    encoding, table = Encoding.of(X, finite=False), Schema.learn(X, finite=False)[1]
    points, encoding = encoding.encode(spaced_rows(table, _N_ROWS))
    is_open = np.fmax.reduce(points) > np.fmin.reduce(points)
    is_open &= (np.nan_to_num(points) % 1 == 0).all(axis=0) & ~(found | known)
    is_open[list(encoding.levels)] = False
    nudger = _Nudger(lambda points: function(encoding.decode(points)), points)
    for j in np.flatnonzero(is_open).tolist() if is_open.sum() <= _MOST_COLUMNS else ():
        try:
            if not nudger.is_flat(j):
                continue
            if uses_gpu():  # which a lookup out of range would fail for good
                doubtful[j] = nudger.share_of_jumps(j, 0.25) > 0.5
            else:
                found[j] = nudger.is_code(j)
        except Exception:  # if it refuses fractions, `takes_as_codes` finds where
            break
    return found, doubtful


@dataclass(frozen=True, eq=False)
class _Nudger:
    """Calls a function on some points, with one column of whole numbers changed."""

    function: Callable[[Array], Any]
    points: Array

    def is_flat(self, j: int) -> bool:
        near, further = (self._outputs(j, self.points[:, j] + t) for t in (0.2, 0.3))
        return bool(same_cells(near, further).all())

    def share_of_jumps(self, j: int, step: float) -> float:
        cells = self.points[:, j]
        return float(self._jumps(j, step)[cells > np.nanmin(cells)].mean())

    def is_code(self, j: int) -> bool:
        cells = self.points[:, j]
        n_levels, n_jumps = (
            len(np.unique(c)) for c in (cells, cells[self._jumps(j, 0.25)])
        )
        # A range, as in `2 <= k < 5`, has two jumps and is alike at both ends.
        is_cast = n_jumps > 2 or n_jumps >= n_levels / 2
        if not (is_cast or self.share_of_jumps(j, 0.75) > 0.5):  # it may round
            return False
        outputs = []
        for code in _UNSEEN:
            try:
                outputs.append(self._outputs(j, code))
            except ValueError:  # as it may for a quantity that is out of bounds
                return is_cast and code > 0
            except Exception:
                return True
        return is_cast and bool(same_cells(*outputs).all())

    def _jumps(self, j: int, step: float) -> Mask:
        """The rows whose output changes within this step below their number."""
        cells = self.points[:, j]
        below = self._outputs(j, cells - step * (cells > np.nanmin(cells)))
        return np.asarray(~same_cells(below, self._own).all(axis=1))

    @cached_property
    def _own(self) -> Array:
        return self._outputs(0, self.points[:, 0])

    def _outputs(self, j: int, cells: Array | float) -> Array:
        moved = self.points.copy()
        moved[:, j] = cells
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of levels that it does not know
            return np.reshape(self.function(moved), (len(moved), -1))
