"""Engines in series, joined by the chain rule on the segments of a path."""

from dataclasses import dataclass, replace

import numpy as np

from ..._chunks import rows_per_chunk, slices
from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Cuts, Engine, Mergeable, as_mergeable
from ..blackbox import BlackBoxEngine
from ..errors import excess_over
from ..lines import Lines
from ..objective import Objective, repeated
from ..paths import Estimate, Layout, Levels, Paths, Segments
from ..sentinels import Sentinels
from .beside import PLAIN, takes_quadrature
from .segments import Composed, Roughness, bends_of, entangled_by, roughness_of
from .steps import MIXED, Transformer, transform

# At a step's own jumps the black box overstates its error, and segments cost far more.
_LEEWAY = 1.25
# Beside the flips' own jump. What glides changes far less across their narrow segment.
_LEAST_JUMP = 0.01


@dataclass(frozen=True, eq=False)
class Joint:
    """The q columns that one stage hands to the next."""

    #: The one column of the stage's input behind each, or MIXED.
    sources: Indices  # (q,)
    #: Those that are discrete.
    flips: Mask  # (q,)
    sentinels: Sentinels
    #: The size of a typical difference in each.
    spreads: Array  # (q,)
    #: The stage's inputs that reach a mixed column.
    mixes: Mask  # (p,)
    #: What the stage does to a straight path.
    cuts: Cuts

    def on_columns(self, columns: Indices, p: int) -> "Joint":
        """The same, if the stage's inputs are these columns of p."""
        sources = np.where(self.sources == MIXED, MIXED, columns[self.sources])
        return replace(
            self, sources=sources, mixes=np.isin(range(p), columns[self.mixes])
        )

    def layout(self, before: Layout, levels: Levels) -> Layout:
        """A column keeps its source's owner, and a mixed one is its own."""
        is_mixed = self.sources == MIXED
        fresh = before.n_features + np.arange(len(is_mixed))
        features, owners = np.unique(
            np.where(is_mixed, fresh, before.owners[self.sources]), return_inverse=True
        )
        flips = self.flips | (~is_mixed & before.flips[self.sources])
        was_mixed = np.zeros(len(before.owners), dtype=bool)
        was_mixed[list(before.mixed)] = True
        mixed = np.flatnonzero(is_mixed | was_mixed[self.sources])
        return Layout(
            owners, len(features), flips, levels, tuple(mixed.tolist()), self.sentinels
        )


@dataclass(frozen=True, eq=False)
class ChainEngine(Composed, Mergeable):
    """One stage and then another, joined by the chain rule on each segment.

    If it ``tries_black_box``, only the rows which that leaves well outside ``tol``
    go by segments.
    """

    first: Engine
    joint: Joint
    second: Engine
    tries_black_box: bool = False

    def __post_init__(self) -> None:
        self._inherit(self.first, self.second)
        object.__setattr__(self, "shares_jumps", True)
        if self._may_bend.any():
            object.__setattr__(self, "may_bend", True)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        width = max(points.shape[1], len(self.joint.sources))
        parts = slices(points.shape[0], rows_per_chunk(width))
        return np.vstack(
            [self.second.scores(*self._forward(points[i], layout)) for i in parts]
        )

    def estimate(self, paths: Paths) -> Estimate:
        if not self.tries_black_box or not paths.measures_error:
            return super().estimate(paths)
        paths = replace(paths, rows=dense(paths.rows), baselines=dense(paths.baselines))
        estimate = BlackBoxEngine(self.scores).estimate(paths)
        excess = excess_over(_LEEWAY * paths.tol, estimate)
        if len(poor := np.flatnonzero(excess > 1)):
            better = super().estimate(paths.of_rows(poor))
            for name, table in vars(estimate).items():
                table[poor] = getattr(better, name)
        return estimate

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        middle = np.flatnonzero(segments.middle)
        # Shapley sharing needs each discrete feature to feed separate outputs. Where a
        # step mixes them, the whole chain is called as a black box instead.
        is_tangled = self.entangles(segments.take(middle))
        if not is_tangled.any():
            return self._by_chain_rule(segments, objective)
        tangled, slopes = middle[is_tangled], np.empty(segments.starts.shape)
        others = np.delete(np.arange(len(slopes)), tangled)
        for rule, i in [(self._around_flips, tangled), (self._by_chain_rule, others)]:
            if len(i):
                slopes[i] = rule(segments.take(i), objective.take(i))
        return slopes

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        return self.second.magnitude(*self._forward(points, layout))

    @property
    def n_scores(self) -> int | None:
        return as_mergeable(self.second).n_scores

    def cuts(self, objective: Objective) -> Cuts:
        cuts = self.joint.cuts | self.second.cuts(objective)
        is_rough = takes_quadrature(self.second) and not objective.is_smooth
        return cuts | Cuts.COUPLING if is_rough else cuts

    def roughness(self, objective: Objective) -> Roughness:
        later = roughness_of(self.second, objective)
        if Cuts.COUPLING in self.joint.cuts:  # the first stage is made of models
            return roughness_of(self.first, PLAIN).under(later)
        return later

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        return self.first.crossings(segments)

    def entangles(self, segments: Segments) -> Mask:
        flips = Lines.between(segments.starts, segments.ends, segments.layout).flips
        is_unshared = self.joint.mixes | (not self.second.shares_jumps)
        tangled = np.logical_or.reduce(flips & is_unshared, axis=1)
        # What a step mixes was only guessed, so look at what it does on these segments.
        rest = np.flatnonzero(~tangled & flips.any(axis=1))
        if len(rest) and self.is_opaque:
            some = segments.take(rest)
            points, layout = self._forward(some.points, some.layout)
            outputs = replace(some, points=points, layout=layout)
            tangled[rest] = entangled_by(self.second, outputs)
            if isinstance(self.first, Transformer):
                tangled[rest] |= self.first.strays(some, outputs)
        return tangled

    def bends(self, points: Array, layout: Layout) -> Array:
        outputs, after = self._forward(points, layout)
        own = self._may_bend
        later = bends_of(self.second, outputs, after)
        return np.hstack([outputs[:, own] / self.joint.spreads[own], later])

    @property
    def _may_bend(self) -> Mask:
        """The columns at the joint that may; a copy that is only a guess is one."""
        is_opaque = isinstance(self.first, Composed) and self.first.is_opaque
        is_mixed = (self.joint.sources == MIXED) | (is_opaque & ~self.joint.flips)
        return is_mixed & (Cuts.BENDS in self.joint.cuts)

    def _forward(self, points: Matrix, layout: Layout) -> tuple[Array, Layout]:
        outputs, levels = transform(self.first, dense(points), layout)
        return outputs, self.joint.layout(layout, levels)

    def _by_chain_rule(self, segments: Segments, objective: Objective) -> Array:
        points, layout = self._forward(segments.points, segments.layout)
        points = self._steadied(points, segments)
        outputs = replace(segments, points=points, layout=layout)
        slopes = self.second.slopes(outputs, objective)
        if isinstance(self.first, Transformer):
            return self.first.pull_back(segments, outputs, slopes)
        return self.first.slopes(segments, Objective(slopes))

    def _steadied(self, points: Array, segments: Segments) -> Array:
        """Hold still the mixed columns that move by rounding alone.

        Such a move across a split would have a slope without bound. A product with a
        tiny factor moves as little, but does so too when its inputs move unevenly.
        """
        first, mixed = segments.first, np.flatnonzero(self.joint.sources == MIXED)
        starts, least = points[np.ix_(first, mixed)], 1e-12 * self.joint.spreads[mixed]
        with np.errstate(invalid="ignore"):
            moves = np.abs(points[np.ix_(first + 1, mixed)] - starts)
            is_noise = moves < least
            is_tiny = is_noise & (moves > 1e-12 * np.abs(starts))
        if len(i := np.flatnonzero(is_tiny.any(axis=1) & ~segments.middle)):
            shares = np.random.default_rng(0).uniform(size=segments.points.shape[1])
            some = segments.take(i)
            uneven = some.starts + shares * np.nan_to_num(some.ends - some.starts)
            others = self._forward(uneven, segments.layout)[0][:, mixed]
            is_noise[i] &= ~(is_tiny[i] & (np.abs(others - starts[i]) < least))
        for k, held in zip(mixed, is_noise.T):
            origin = np.arange(len(points))
            origin[first[held] + 1] = 0
            points[:, k] = points[np.maximum.accumulate(origin), k]
        return points

    def _around_flips(self, segments: Segments, objective: Objective) -> Array:
        """Slopes on middle segments: glide half-way, share the flips, and glide on."""
        n, p = segments.starts.shape
        lines = Lines.between(segments.starts, segments.ends, segments.layout)
        jumps = self._jumping(segments, lines.flips, objective)
        # Four points on each: its start, before the jumps, after them, and its end.
        halfway = lines.at(np.arange(n), np.full(n, 0.5), np.zeros(n, dtype=bool))
        before, after = (
            np.where(jumps, own, halfway) for own in (lines.start, lines.end)
        )
        points = np.stack([lines.start, before, after, lines.end], 1).reshape(-1, p)
        keys, is_middle = segments.keys.repeat(3), np.tile([False, True, False], n)
        first = np.flatnonzero(np.arange(4 * n) % 4 < 3)
        spans = segments.spans.repeat(3) / 2
        thirds = Segments(points, first, is_middle, keys, spans, segments.layout)
        glides = self._by_chain_rule(
            thirds.take(np.flatnonzero(~is_middle)), objective.take(repeated(n, 2))
        )
        whole = BlackBoxEngine(lambda points, _: self.scores(points, segments.layout))
        flips = whole.slopes(thirds.take(np.flatnonzero(is_middle)), objective)
        return np.where(jumps, flips, glides.reshape(n, 2, p).mean(axis=1))

    def _jumping(self, segments: Segments, flips: Mask, objective: Objective) -> Mask:
        """The flips, and the columns that meet a split with them, as integers do."""
        (n, p), starts, ends = flips.shape, segments.starts, segments.ends
        # A split on a mixed column is met there only by chance.
        if not (is_copied := np.isin(range(p), self.joint.sources)).any():
            return flips
        # The whole glide before the flips, and the whole glide after them.
        corners = np.where(flips, starts, ends), np.where(flips, ends, starts)
        points = np.stack([starts, *corners, ends], axis=1)
        scores = self.scores(points.reshape(-1, p), segments.layout)
        outputs = objective.take(repeated(n, 4))(scores).reshape(n, 4)
        changes = np.abs(np.diff(outputs))
        least, jumps = _LEAST_JUMP * changes.max(axis=1), np.zeros_like(flips)
        if len(i := np.flatnonzero(changes[:, ::2].max(axis=1) > least)):
            twice, ends = i.repeat(2), points[i].reshape(-1, 2, p).swapaxes(0, 1)
            glides = Segments.between(ends[0], ends[1], segments.layout)
            glides = replace(glides, spans=segments.spans[twice])
            credits = self._by_chain_rule(glides, objective.take(twice)) * glides.moves
            jumps[i] = np.abs(credits).reshape(-1, 2, p).max(axis=1) > least[i, None]
        return flips | (jumps & is_copied)
