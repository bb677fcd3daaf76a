"""What an engine is given, and what it must answer. Engines see only arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._chunks import slices
from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix, Sparse, issparse
from .links import IDENTITY, Affine, ScoreLink
from .objective import Objective

#: For each column that holds codes, the value behind each code.
Levels: TypeAlias = Mapping[int, pd.Index]

_PAIRED_CELLS = 2**18


class UnsupportedModelError(Exception):
    """A reader knows this family of models, but cannot describe this one exactly.

    The message completes the sentence "The black box is used, because ...".

    Examples
    --------
    >>> from skcig.extend import UnsupportedModelError
    >>> def read(model, X):
    ...     raise UnsupportedModelError("its rates are capped")
    """

    __module__ = "skcig.extend"


@dataclass(frozen=True, eq=False)
class Layout:
    """What the p columns of a point are."""

    #: The feature that each column came from. Columns with one owner move together, and
    #: are one player under Shapley's rule.
    owners: Indices  # (p,)
    #: A feature that owns no column gets no credit.
    n_features: int
    #: The columns that jump at t = ½ rather than move gradually. Any other column does
    #: too on a path where it is NaN at either end.
    flips: Mask  # (p,)
    #: These may grow from one batch of rows to the next; a code keeps its meaning.
    levels: Levels = field(default_factory=dict)
    #: The columns that are made of several features. One of these can stand still while
    #: its features move, and their credits then cancel but are not 0.
    mixed: tuple[int, ...] = ()

    @classmethod
    def plain(cls, p: int) -> "Layout":
        """Numbers, each a feature of its own."""
        return cls(np.arange(p), p, np.zeros(p, dtype=bool))

    def take(self, columns: Indices) -> "Layout":
        """The layout of some of the columns, which may repeat."""
        chosen = list(enumerate(columns.tolist())) if self.levels else []
        return Layout(
            self.owners[columns],
            self.n_features,
            self.flips[columns],
            {k: self.levels[j] for k, j in chosen if j in self.levels},
            tuple(np.flatnonzero(np.isin(columns, self.mixed)).tolist()),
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
        return self.paths.baselines[self.baseline]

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
        """Some of the segments, with only the points that they need."""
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


class Cuts(Flag):
    """Why an engine must cut a path into segments, and so cannot be exact."""

    NONE = 0
    #: A step that mixes columns bends the path.
    BENDS = auto()
    #: Several models move together under a function of all their scores.
    COUPLING = auto()


class Engine(ABC):
    """Integrated gradients for one family of models, or for a composition of them.

    An engine holds no state that a call changes, so threads can share it. It bounds
    its own working memory, however many rows and baselines it gets. A row's result
    does not depend on the other rows.
    """

    #: The value of the explainer's ``engine_``, for a model that is not composed.
    name: str = "composed"
    #: Whether the scores are an affine function of the point.
    is_affine: ClassVar[bool] = False
    #: Whether the engine has ``gradient``, so that no column need flip.
    has_gradient: ClassVar[bool] = False
    #: Whether ``slopes`` shares a jump of several features by Shapley's rule.
    shares_jumps: bool = False
    #: Whether it integrates by ``Paths.n_steps`` nodes, and so may be incomplete.
    takes_steps: bool = False
    #: Whether it calls the model at points that ``Paths.seed`` decides.
    is_sampled: bool = False
    #: About how many microseconds an exact path takes, without a link.
    cost: float = 0.0
    #: The error in completeness, as a share of the spread of the outputs.
    tolerance: float = 1e-9
    #: The model's own rounding, as a share of :meth:`magnitude`.
    rounding: float = 1e-14

    @property
    def mismatch(self) -> float:
        """How far :meth:`scores` may be from the model's, as a share of the spread."""
        return self.tolerance

    @abstractmethod
    def scores(self, points: Matrix, layout: Layout) -> Array:
        """The model's own scale, of shape (n, K), as the engine computes it.

        That is the margin, before any link; or the probabilities, for a classifier
        that averages them. A binary classifier has one score, for its second class.
        """

    @abstractmethod
    def estimate(self, paths: Paths) -> Estimate:
        """The weighted mean of the paths' attributions, with its errors if any."""

    def pairs(self, paths: Paths) -> Matrix:
        """The attribution from each baseline to the row at the same position.

        Here the weights only say how much each path will count, and so what steps it
        deserves. The caller bounds the number of paths.
        """
        starts, ends = dense(paths.baselines), dense(paths.rows)
        whole = Segments.between(starts, ends, paths.layout)
        return paths.layout.fold(self.slopes(whole, paths.objective) * whole.moves)

    def per_path(self, paths: Paths) -> Array:
        """Each path's own attribution, of shape (n, m, n_features)."""
        n, m = paths.rows.shape[0], len(paths.weights)
        values = np.empty((n, m, paths.layout.n_features))
        for rows, some, batch in paths.batches(_n_pairs(paths)):
            block = values[rows, some]
            block[:] = dense(self.pairs(batch.as_pairs())).reshape(block.shape)
        return values

    def effect_of(self, feature: int, paths: Paths) -> Array:
        """The attributions with a feature held at the row's value, less those with it
        held at the baseline's; of shape (n, n_features).
        """
        held, d = paths.layout.owners == feature, paths.layout.n_features
        effects = np.zeros((paths.rows.shape[0], d))
        size = _n_pairs(paths)
        if self.may_err(paths.objective):
            # A sampled path is seeded by its place in the batch, so take a row at a
            # time: other rows must not change that place.
            size = min(size, len(paths.weights))
        for _, _, batch in paths.batches(size):
            starts, ends = dense(batch.starts), dense(batch.ends)
            moves = np.flatnonzero(differs(starts[:, held], ends[:, held]).any(axis=1))
            if not len(moves):
                continue
            starts, ends, pairs = (
                starts[moves],
                ends[moves],
                batch.take(moves).as_pairs(),
            )
            early = replace(pairs, baselines=np.where(held, ends, starts), rows=ends)
            late = replace(pairs, baselines=starts, rows=np.where(held, starts, ends))
            changes = pairs.weights[:, None] * (self.pairs(early) - self.pairs(late))
            np.add.at(effects, batch.row[moves], changes)
        return effects

    def may_err(self, objective: Objective) -> bool:
        """Whether :meth:`estimate` can have errors to report."""
        return self.is_sampled or self.takes_steps or bool(self.cuts(objective))

    @abstractmethod
    def slopes(self, segments: Segments, objective: Objective) -> Array:
        """The objective's mean gradient on each segment, of shape (N, p).

        Its dot product with ``segments.moves`` is the change in the objective.
        """

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        """The gradient of ``contrast[i] · scores`` at each point, of shape (n, p)."""
        raise NotImplementedError

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        """The size of the terms whose rounding reaches each score."""
        return np.abs(self.scores(points, layout))

    def n_calls(self, paths: Paths) -> int:
        """About how many rows :meth:`estimate` would pass to the user's model."""
        return 0

    def cuts(self, objective: Objective) -> Cuts:
        """Why the paths must be cut into segments for this objective, if they must."""
        return Cuts.NONE

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        """When the scores jump, as far as that is known: the segment, and the time."""
        return np.empty(0, np.intp), np.empty(0)

    def unlinked(self) -> tuple["Engine", ScoreLink]:
        """The engine without the link that ends it, and that link."""
        return self, IDENTITY

    def _score_slopes(self, segments: Segments, objective: Objective) -> Array:
        """The objective's mean slope in the scores on each segment, of shape (N, K)."""
        scores, first = self.scores(segments.points, segments.layout), segments.first
        return objective.mean_slope(scores[first], scores[first + 1])


class Mergeable:
    """Mixin for an engine that can absorb its neighbours in a composed model.

    One engine is exact and fast where two in a row would need segments. A subclass
    overrides what it can do; None means that it cannot.
    """

    def after(self, affine: Affine) -> Engine | None:
        """The engine for ``affine`` followed by this model."""
        return None

    def then(self, affine: Affine) -> Engine | None:
        """The engine for this model followed by ``affine``."""
        return None

    def as_affine(self) -> Affine | None:
        return None

    @property
    def n_scores(self) -> int | None:
        """K, for an engine that can be merged with others of its class."""
        return None

    @classmethod
    def merged(cls, members: Sequence["Member"], p: int) -> Engine | None:
        """One engine, on p columns, for members of this class side by side."""
        return None


def as_mergeable(engine: Engine) -> Mergeable:
    """The engine, or else a stand-in that declines every merge."""
    return engine if isinstance(engine, Mergeable) else Mergeable()


@dataclass(frozen=True, eq=False)
class Member:
    """An engine with ``n_scores`` scores, which takes some columns of each point."""

    engine: Engine
    columns: Indices
    n_scores: int

    def fold(self, values: Array, p: int) -> Array:
        """Sum values for its columns into the p of a point. It may take one twice."""
        return Layout(self.columns, p, np.zeros(len(self.columns), bool)).fold(values)

    def select(self, points: Matrix) -> Matrix:
        if not np.array_equal(self.columns, np.arange(points.shape[1])):
            points = points[:, self.columns]
        return points if issparse(points) else np.ascontiguousarray(points)


def _n_pairs(paths: Paths) -> int:
    """How many paths to pass to :meth:`Engine.pairs` at once."""
    p, n_outputs = paths.rows.shape[1], paths.objective.contrast.shape[1]
    return _PAIRED_CELLS // max(p, paths.layout.n_features, n_outputs, 16)


def differs(a: Array, b: Array) -> Mask:
    """Like ``a != b``, but a missing value equals another."""
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
