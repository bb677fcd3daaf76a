"""Paths as dense arrays, and the knots that cut them into steps or segments."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._types import Array, Indices, Mask, Matrix, Sparse, issparse
from .paths import Layout, differs

#: A feature that jumps this close to t = ½ is taken to jump together with the flips.
WINDOW = 2.0**-13


@dataclass(frozen=True, eq=False)
class Lines:
    """P paths, each in w columns of its own: sparse data keeps only those it uses."""

    start: Array  # (P, w)
    end: Array  # (P, w)
    #: ``end - start`` in the columns that *glide*, or move gradually, and 0 elsewhere.
    velocity: Array  # (P, w)
    #: The columns that jump at t = ½.
    flips: Mask  # (P, w)
    #: For sparse data, the position of each column in ``layout``. Paths that need fewer
    #: than w are padded with zeros.
    columns: Indices | None  # (P, w)
    layout: Layout

    @classmethod
    def between(cls, start: Matrix, end: Matrix, layout: Layout) -> "Lines":
        """The path from each row of ``start`` to the same row of ``end``."""
        columns = None
        if issparse(start):
            columns, start, end = _compact(start, end)
        own = np.arange(start.shape[1]) if columns is None else columns
        discrete = layout.flips[own]
        for values in (start, end) if layout.sentinels.columns else ():
            discrete = discrete | layout.sentinels.among(values, own)
        with np.errstate(invalid="ignore"):
            gap = end - start
        is_gap = ~np.isfinite(gap)
        flips = (discrete | is_gap) & differs(start, end)
        velocity = np.where(flips | is_gap, 0.0, gap)
        return cls(start, end, velocity, flips, columns, layout)

    @property
    def width(self) -> int:
        return self.start.shape[1]

    @cached_property
    def n_gliding(self) -> Indices:
        """How many columns of each line move gradually."""
        return np.asarray(np.count_nonzero(self.velocity, axis=1))

    @cached_property
    def n_flipping(self) -> Indices:
        """How many columns of each line flip."""
        return np.asarray(np.count_nonzero(self.flips, axis=1))

    def at(self, line: Indices, times: Array, flipped: Mask) -> Array:
        """One point on each of the given lines, exact at both ends."""
        points = self.velocity.take(line, axis=0)
        points *= times[:, None]
        points += self.start.take(line, axis=0)
        if self.flips.any():
            jumped = self.flips.take(line, axis=0) & flipped[:, None]
            points = np.where(jumped, self.end.take(line, axis=0), points)
        arrived = np.flatnonzero(times == 1)
        points[arrived] = self.end.take(line[arrived], axis=0)
        return points

    def stretch(self, line: Indices, at: Array, early: float, late: float) -> "Lines":
        """Parts of some lines, without flips, at these times from the points ``at``."""
        origin, velocity = at[line], self.velocity[line]
        start, end = origin + early * velocity, origin + late * velocity
        flips = np.zeros(origin.shape, dtype=bool)
        columns = None if self.columns is None else self.columns[line]
        return Lines(start, end, (late - early) * velocity, flips, columns, self.layout)

    def owners(self, line: Indices, column: Indices) -> Indices:
        """The feature behind one column of each of the given lines."""
        if self.columns is not None:
            column = self.columns[line, column]
        return self.layout.owners[column]

    def matrix(self, line: Indices, points: Array) -> Matrix:
        """Points of shape (n, c, w), c to a line, as n·c rows of the space."""
        n, c, w = points.shape
        if self.columns is None:
            return points.reshape(n * c, w)
        stored = points != 0
        # Much of scikit-learn takes only 32-bit indices.
        columns = self.columns[line, None].astype(np.int32)
        indptr = np.append(0, stored.sum(axis=2).cumsum()).astype(np.int32)
        return sparse.csr_array(
            (points[stored], np.broadcast_to(columns, stored.shape)[stored], indptr),
            shape=(n * c, len(self.layout.owners)),
        )


@dataclass(frozen=True, eq=False)
class Knots:
    """Points that cut the lines, listed line after line from t = 0 to t = 1."""

    line: Indices
    times: Array
    #: Whether the flips have happened. Two knots at t = ½ can differ in this alone.
    flipped: Mask
    #: Whether the knot came of halving the stretch between two others.
    halfway: Mask

    @classmethod
    def at(cls, line: Indices, times: Array) -> "Knots":
        return cls(line, times, times > 0.5, np.zeros(len(line), dtype=bool))

    @classmethod
    def even(cls, n_steps: Indices, shifts: Array) -> "Knots":
        """Even steps, with each line's inner knots shifted by a share of a step.

        A random shift keeps knots off round times, where they would part features that
        jump together, and it lets the errors of different baselines cancel.
        """
        line, index = ramps(n_steps + 1)
        times = (index + shifts[line]) / n_steps[line]
        last = np.cumsum(n_steps + 1) - 1
        times[last - n_steps], times[last] = 0, 1
        return cls.at(line, times)

    @property
    def first(self) -> Indices:
        """The knots that start a stretch: all but the last of each line."""
        return np.flatnonzero(self.line[:-1] == self.line[1:])

    def middles(self, at: Indices) -> Array:
        """The times in the middle of the stretches that start at these knots."""
        return (self.times[at] + self.times[at + 1]) / 2

    def halved(self, at: Indices) -> "Knots":
        return self.insert(at, self.middles(at), self.flipped[at], halfway=True)

    def insert(
        self, at: Indices, times: Array, flipped: Mask, halfway: bool
    ) -> "Knots":
        """Add a knot after each of the knots ``at``."""
        return Knots(
            np.insert(self.line, at + 1, self.line[at]),
            np.insert(self.times, at + 1, times),
            np.insert(self.flipped, at + 1, flipped),
            np.insert(self.halfway, at + 1, halfway),
        )


def ramps(lengths: Indices) -> tuple[Indices, Indices]:
    """Each pair (i, k) with k < lengths[i], in order."""
    group = np.repeat(np.arange(len(lengths)), lengths)
    return group, np.arange(len(group)) - (np.cumsum(lengths) - lengths)[group]


def _compact(start: Sparse, end: Sparse) -> tuple[Indices, Array, Array]:
    """For each pair of rows, the columns that either stores, and both rows there."""
    n, p = start.shape
    start, end = start.tocoo(), end.tocoo()
    cells = [part.row.astype(np.int64) * p + part.col for part in (start, end)]
    used, position = np.unique(np.concatenate(cells), return_inverse=True)
    line, local = ramps(np.bincount(used // p, minlength=n))
    columns = np.zeros((n, local.max(initial=0) + 1), dtype=np.intp)
    columns[line, local] = used % p
    values = np.zeros((2, *columns.shape))
    values[0, start.row, local[position[: start.nnz]]] = start.data
    values[1, end.row, local[position[start.nnz :]]] = end.data
    return columns, values[0], values[1]
