"""Linear models: the attribution is the coefficient times the distance moved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._inputs import dense
from .._types import Array, Matrix, Sparse, issparse
from .base import Cuts, Engine, Member, Mergeable
from .errors import integrate
from .links import Affine, is_separable, runs
from .objective import Objective, repeated
from .paths import Estimate, Layout, PathBatch, Paths, Segments

# Under a rough link of several scores, which itself cuts each step into 16 pieces.
_STEPS = 4


@dataclass(frozen=True, eq=False)
class LinearEngine(Engine, Mergeable):
    """``scores = points @ coef + intercept``."""

    name = "linear"
    is_affine = has_gradient = True

    coef: Array
    intercept: Array
    shares_jumps: bool = True

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return points @ self.coef + self.intercept

    def gradient(self, points: Matrix, contrast: Array) -> Array:
        return contrast @ self.coef.T

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        return abs(points) @ np.abs(self.coef) + np.abs(self.intercept)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        return self._score_slopes(segments, objective) @ self.coef.T

    def estimate(self, paths: Paths) -> Estimate:
        if paths.objective.is_linear:
            moves = dense(paths.rows) - paths.weights @ paths.baselines
            slopes = paths.objective.contrast @ self.coef.T
            return Estimate(paths.layout.fold(moves * slopes))
        if self.cuts(paths.objective):
            return integrate(self._by_pieces, paths, keeps_sparse=True)
        (n, p), n_scores = paths.rows.shape, self.coef.shape[1]
        values = np.zeros((n, p))
        for some in slices(len(paths.weights), rows_per_chunk(max(p, 64 * n_scores))):
            part = replace(
                paths, baselines=paths.baselines[some], weights=paths.weights[some]
            )
            for rows in slices(n, rows_per_chunk(4 * n_scores * len(part.weights))):
                values[rows] += self._through_link(part.of_rows(rows))
        return Estimate(paths.layout.fold(values))

    def on_stored_columns(self, paths: Paths) -> Estimate:
        """Sparse values, from the columns that are other than 0 at either end."""
        rows: Sparse = paths.rows
        baselines: Sparse = paths.baselines
        used = np.union1d(rows.indices, baselines.indices)
        narrow = replace(paths, rows=rows[:, used], baselines=baselines[:, used])
        narrow = replace(narrow, layout=Layout.plain(len(used)))
        values = replace(self, coef=self.coef[used]).estimate(narrow).values
        return Estimate(paths.layout.take(used).fold(sparse.csr_array(values)))

    def effect_of(self, feature: int, paths: Paths) -> Array:
        if paths.objective.is_linear:
            return np.zeros((paths.rows.shape[0], paths.layout.n_features))
        return super().effect_of(feature, paths)

    def cuts(self, objective: Objective) -> Cuts:
        is_exact = self.coef.shape[1] == 1 or objective.is_smooth
        is_exact = is_exact or is_separable(objective.link)
        return Cuts.NONE if is_exact else Cuts.COUPLING

    @property
    def cost(self) -> float:  # type: ignore[override]
        return 0.3 * self.n_scores + 1e-3 * self.coef.size

    def as_affine(self) -> Affine:
        return Affine(self.coef, self.intercept)

    def after(self, affine: Affine) -> "LinearEngine":
        whole = affine.then(self.as_affine())
        return LinearEngine(whole.matrix, whole.offset)

    def then(self, affine: Affine) -> "LinearEngine":
        return LinearEngine(affine.matrix, affine.offset).after(self.as_affine())

    @property
    def n_scores(self) -> int:
        return len(self.intercept)

    @classmethod
    def merged(cls, members: Sequence[Member], p: int) -> "LinearEngine | None":
        widths = [member.n_scores for member in members]
        coef, intercept = np.zeros((p, sum(widths))), np.zeros(sum(widths))
        for member, run in zip(members, runs(widths)):
            assert isinstance(member.engine, cls)
            # A member may take one column twice, so its rows are added, not assigned.
            np.add.at(coef[:, run], member.columns, member.engine.coef)
            intercept[run] = member.engine.intercept
        return cls(coef, intercept)

    def _by_pieces(self, batch: PathBatch, effort: float) -> Matrix:
        """The :class:`Rule` under a rough link, whose own quadrature stops short."""
        paths, starts, ends = batch.paths, batch.starts, batch.ends
        scores = self.scores(starts, paths.layout), self.scores(ends, paths.layout)
        n_steps = int(np.ceil(effort * (paths.n_steps or _STEPS)))
        # Each look has knots of its own, or it would repeat the errors of the last.
        shift = np.random.default_rng(paths.seed).uniform(-0.4, 0.4)
        times = np.r_[0, (np.arange(1, n_steps) + shift) / n_steps, 1]
        knots = [(1 - t) * scores[0] + t * scores[1] for t in times]
        pieces = list(map(batch.objective.mean_slope, knots[:-1], knots[1:]))
        slopes = np.average(pieces, axis=0, weights=np.diff(times))
        slopes *= batch.weights[:, None]
        if not issparse(starts):
            return paths.layout.fold((ends - starts) * (slopes @ self.coef.T))
        moves = sparse.coo_array(ends - starts)
        moves.data = moves.data * np.vecdot(slopes[moves.row], self.coef[moves.col])
        return paths.layout.fold(moves.tocsr())

    def _through_link(self, paths: Paths) -> Array:
        """Scale each path by the link's mean slope between its two ends."""
        n, m = paths.rows.shape[0], len(paths.weights)
        slopes = paths.objective.take(repeated(n, m)).mean_slope(
            np.tile(self.scores(paths.baselines, paths.layout), (n, 1)),
            self.scores(paths.rows, paths.layout).repeat(m, axis=0),
        )
        slopes = slopes.reshape(n, m, -1) * paths.weights[:, None]
        values = dense(paths.rows) * (slopes.sum(axis=1) @ self.coef.T)
        for k, coef in enumerate(self.coef.T):
            values -= (slopes[:, :, k] @ paths.baselines) * coef
        return values


@dataclass(frozen=True, eq=False)
class RoundedAsSteps(LinearEngine):
    """Affine steps before a model that jumps, with the last digits that they give.

    A split may lie exactly on the value of a training row, and a copy that rounds
    otherwise would send that row the other way.
    """

    steps: Callable[[Matrix], Matrix] = field(kw_only=True)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        ours = super().scores(points, layout)
        try:
            theirs = dense(self.steps(points))
        except ValueError:  # for a missing value, which the model refuses too
            return ours
        is_rounding = np.abs(theirs - ours) <= 1e-6 * self.magnitude(points, layout)
        return np.where(is_rounding, theirs, ours)
