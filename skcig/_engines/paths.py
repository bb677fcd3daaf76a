"""What an engine is given, and what it gives back. Engines see only arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._chunks import slices
from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix, Sparse, issparse
from .objective import Objective
from .sentinels import Sentinels

#: For each column that holds codes, the value behind each code.
Levels: TypeAlias = Mapping[int, pd.Index]


@dataclass(frozen=True, eq=False)
class Layout:
    """What the p columns of a point are."""

    #: The feature that each column came from. Columns with one owner move together, and
    #: are one player under Shapley's rule.
    owners: Indices  # (p,)
    #: A feature that owns no column gets no credit.
    n_features: int
    #: The columns that jump at t = ½ rather than move gradually. Any other column does
    #: too on a path where it is missing at either end.
    flips: Mask  # (p,)
    #: These may grow from one batch of rows to the next; a code keeps its meaning.
    levels: Levels = field(default_factory=dict)
    #: The columns that are made of several features. One of these can stand still while
    #: its features move, and their credits then cancel but are not 0.
    mixed: tuple[int, ...] = ()
    sentinels: Sentinels = field(default_factory=Sentinels)

    @classmethod
    def plain(cls, p: int) -> "Layout":
        """Numbers, each a feature of its own."""
        return cls(np.arange(p), p, np.zeros(p, dtype=bool))

    def take(self, columns: Indices) -> "Layout":
        """The layout of some of the columns, which may repeat."""
        chosen = list(enumerate(columns.tolist())) if self.levels or self.mixed else []
        mixed = set(self.mixed)
        return Layout(
            self.owners[columns],
            self.n_features,
            self.flips[columns],
            {k: self.levels[j] for k, j in chosen if j in self.levels},
            tuple(k for k, j in chosen if j in mixed),
            self.sentinels.take(columns),
        )

    def fold(self, values: Matrix) -> Matrix:
        """Sum values of shape (n, p) over each owner, to shape (n, n_features)."""
        p = len(self.owners)
        if p == self.n_features and np.array_equal(self.owners, np.arange(p)):
            return values
        membership = sparse.csr_array(
            (np.ones(p), self.owners, np.arange(p + 1)), shape=(p, self.n_features)
        )
        return values @ membership

    def moves(self, starts: Array, ends: Array) -> Array:
        """How far each column goes. To or from a missing value, that is 1."""
        with np.errstate(invalid="ignore"):
            moves = ends - starts
        if (odd := ~np.isfinite(moves)).any():
            moves[odd] = differs(starts[odd], ends[odd])
        return moves

    def slopes_of(self, credits: Array, moves: Array) -> Array:
        """Slopes at which each feature's columns, so moved, earn its credit."""
        squares = self.fold(moves * moves)
        squares[squares == 0] = 1
        return (credits / squares).take(self.owners, axis=1) * moves


@dataclass(frozen=True, eq=False)
class Paths:
    """Straight paths from each of m baselines to each of n rows."""

    rows: Matrix  # (n, p)
    #: Sparse if and only if ``rows`` is. Either may be read-only.
    baselines: Matrix  # (m, p)
    #: Positive, with sum 1.
    weights: Array  # (m,)
    #: What is explained for each of the n rows.
    objective: Objective
    layout: Layout
    #: The steps along a path, for an engine that takes any. None lets it decide.
    n_steps: int | None = None
    #: Decides the draws of an engine that samples.
    seed: int = 0
    #: If False, an engine skips any work that serves only to estimate its error.
    measures_error: bool = True
    #: Without ``n_steps``, the error allowed in a row, as a share of its norm, wherever
    #: less error costs time.
    tol: float = 0.02
    #: For an engine that ``takes_pairs``: each row has a lone baseline of its own, at
    #: its own position, and ``weights`` has one entry.
    is_paired: bool = False

    @property
    def width(self) -> int:
        """The most columns that a path can need."""
        if not issparse(self.rows):
            return self.rows.shape[1]
        ends: tuple[Sparse, Sparse] = (self.rows, self.baselines)
        return int(sum(np.diff(end.indptr).max(initial=1) for end in ends))

    def of_rows(self, rows: Indices | slice) -> "Paths":
        """The paths to some of the rows."""
        return replace(self, rows=self.rows[rows], objective=self.objective.take(rows))

    def batches(
        self, size: int, n_baselines: int | None = None
    ) -> Iterator[tuple[slice, slice, "PathBatch"]]:
        """Runs of rows and of baselines, and the ``size`` or so paths between them.

        How the baselines are split does not depend on the number of rows, so a row's
        sum has the same terms in any company.
        """
        n_baselines = int(np.clip(n_baselines or size, 1, len(self.weights)))
        for rows in slices(self.rows.shape[0], size // n_baselines):
            for some in slices(len(self.weights), n_baselines):
                row, baseline = np.mgrid[rows, some].reshape(2, -1)
                yield rows, some, PathBatch(self, row, baseline)


@dataclass(frozen=True, eq=False)
class PathBatch:
    """The paths from baseline ``baseline[i]`` to row ``row[i]``, row after row."""

    paths: Paths
    row: Indices
    baseline: Indices

    @property
    def starts(self) -> Matrix:
        return self.paths.baselines[self.row if self.paths.is_paired else self.baseline]

    @property
    def ends(self) -> Matrix:
        return self.paths.rows[self.row]

    @property
    def weights(self) -> Array:
        return self.paths.weights[self.baseline]

    @property
    def objective(self) -> Objective:
        return self.paths.objective.take(self.row)

    def take(self, chosen: Indices | slice) -> "PathBatch":
        return PathBatch(self.paths, self.row[chosen], self.baseline[chosen])

    def as_pairs(self) -> Paths:
        """In the form that :meth:`Engine.pairs` takes."""
        paths = self.paths.of_rows(self.row)
        return replace(paths, baselines=self.starts, weights=self.weights)


@dataclass(frozen=True, eq=False)
class Segments:
    """N short straight paths, each with a start and an end of its own."""

    points: Array  # (n_points, p)
    #: Increasing. Segment i runs from point ``first[i]`` to the next, so the segments
    #: of one path share their ends.
    first: Indices  # (N,)
    #: The segments that stand for the instant t = ½, at which everything in them
    #: happens together.
    middle: Mask  # (N,)
    #: Seeds, for an engine that samples.
    keys: NDArray[np.uint64]  # (N,)
    #: The share of its path that each covers.
    spans: Array  # (N,)
    layout: Layout

    @classmethod
    def between(cls, starts: Array, ends: Array, layout: Layout) -> "Segments":
        """From each row of ``starts`` to the same row of ``ends``."""
        n = len(starts)
        points = np.stack([starts, ends], axis=1).reshape(2 * n, -1)
        middle, keys = np.zeros(n, dtype=bool), np.zeros(n, np.uint64)
        return cls(points, 2 * np.arange(n), middle, keys, np.ones(n), layout)

    @cached_property
    def starts(self) -> Array:
        return self.points.take(self.first, axis=0)

    @cached_property
    def ends(self) -> Array:
        return self.points.take(self.first + 1, axis=0)

    @cached_property
    def moves(self) -> Array:
        return self.layout.moves(self.starts, self.ends)

    def take(self, chosen: Indices) -> "Segments":
        """Some of the segments, in order, with only the points that they need."""
        if len(chosen) == len(self.first):
            return self
        first = self.first[chosen]
        needed = np.zeros(len(self.points), dtype=bool)
        needed[first] = needed[first + 1] = True
        first = (np.cumsum(needed) - 1)[first]
        middle, keys, spans = self.middle[chosen], self.keys[chosen], self.spans[chosen]
        return Segments(self.points[needed], first, middle, keys, spans, self.layout)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Attributions and their errors, each of shape (n, n_features)."""

    values: Matrix
    #: Of the error that is independent from path to path. None if they are exact.
    variances: Matrix | None = None
    #: The error that the paths have in common. None if none is known.
    biases: Matrix | None = None

    def __add__(self, other: "Estimate") -> "Estimate":
        """The dense estimate for a sum of two models."""

        def add(a: Matrix | None, b: Matrix | None) -> Matrix | None:
            terms = [dense(term) for term in (a, b) if term is not None]
            return sum(terms) if terms else None

        return Estimate(*map(add, vars(self).values(), vars(other).values()))

    @property
    def std_errors(self) -> Matrix | None:
        """The root mean square error of each value."""
        if self.variances is None:
            return None
        if self.biases is None:
            return self.variances**0.5
        return (self.variances + self.biases**2) ** 0.5


def differs(a: Array, b: Array) -> Mask:
    """Like ``a != b``, but a missing value equals another."""
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
