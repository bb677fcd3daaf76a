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
import pandas as pd

from .._inputs import Encoding, Schema, dense, spaced_rows
from .._inputs.mixing import same_cells
from .._types import Array, Mask, issparse
from .library import uses_gpu

_N_ROWS, _MOST_COLUMNS = 256, 256
# An unseen code is so many times the largest. Not more: a model may loop that often.
_FAR = 10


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
            if nudger.is_flat(j):
                found[j], doubtful[j] = nudger.judge(j)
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

    def judge(self, j: int) -> tuple[bool, bool]:
        """Whether the column holds codes; and if not, whether it may."""
        cells = self.points[:, j]
        n_levels, n_jumps, n_at_whole = (
            len(np.unique(own[~np.isnan(own)]))
            for own in (cells, cells[self._jumps(j, 0.75)], cells[self._jumps(j, 0.25)])
        )
        may_cast, is_busy = n_at_whole >= n_levels / 2, n_jumps >= n_levels / 2
        if n_jumps < 3 and not is_busy:  # a range, as in `2 <= k < 5`, has two jumps
            return False, False
        if uses_gpu():  # which a lookup out of range would fail for good
            return False, may_cast
        far = _FAR * np.nanmax(np.abs(cells))
        try:
            high, low = (self._outputs(j, code) for code in (far + 3, -far))
        except (LookupError, RuntimeError):
            return is_busy, False
        except Exception:  # of an encoder, or of a check that a quantity is in range
            return False, may_cast
        if not same_cells(high, low).all():
            return False, False
        # Trees may take a negative number's logarithm as they do the highest numbers.
        is_same = pd.Series(same_cells(self._own, high).all(axis=1))
        is_unused = is_same.groupby(cells).all().to_numpy()
        used = np.flatnonzero(~is_unused)
        has_holes = len(used) > 0 and is_unused[used[0] : used[-1]].any()
        return bool(has_holes or (is_busy and not is_unused[-1])), False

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
            return np.asarray(dense(self.function(moved))).reshape(len(moved), -1)
