"""What every engine must answer, and what some can do beyond that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import ClassVar

import numpy as np

from .._inputs import dense
from .._types import Array, Indices, Matrix, issparse
from .links import IDENTITY, Affine, ScoreLink
from .objective import Objective
from .paths import Estimate, Layout, Paths, Segments, differs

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
    #: Whether ``estimate`` takes paths that are paired, and so needs fewer calls.
    takes_pairs: ClassVar[bool] = False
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
            starts = starts[moves]
            ends = ends[moves]
            pairs = batch.take(moves).as_pairs()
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
