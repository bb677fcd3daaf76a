"""Engines made of engines: side by side, under a link, and in series.

The functions :func:`beside`, :func:`linked` and :func:`chain` build them, and simplify
as they do. Links move outward, and linear models and trees merge into one of their
kind. What is left is exact where the objective is a sum over the members, or follows
from one engine's scores. Anything else is cut into segments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import numpy as np
import pandas as pd

from .._chunks import rows_per_chunk, slices
from .._inputs import dense
from .._types import Array, Indices, Mask, Matrix
from .base import Cuts, Engine, Layout, Levels, Member, Paths, Segments
from .blackbox import BlackBoxEngine
from .blackbox.lines import Lines
from .links import IDENTITY, Affine, Blocks, Link, Series, runs, series
from .objective import Objective, repeated
from .segments import attribute_by_segments
from .steps import MIXED, Transformer

# Stands in where only the kind of an objective matters.
_PLAIN = Objective(np.empty((0, 0)))


class _Composed(Engine):
    """An engine that is as rough as the roughest of its ``parts``."""

    def _inherit(self, *parts: Engine) -> None:
        for name in ("tolerance", "rounding", "is_sampled", "may_bend", "takes_steps"):
            object.__setattr__(self, name, max(getattr(part, name) for part in parts))
        object.__setattr__(self, "shares_jumps", parts[-1].shares_jumps)


@dataclass(frozen=True, eq=False)
class Linked(_Composed):
    """An engine's scores, through a link."""

    engine: Engine
    link: Link

    def __post_init__(self) -> None:
        self._inherit(self.engine)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return self.link(self.engine.scores(points, layout))

    def attribute(self, paths: Paths) -> Matrix:
        if self._defeats_quadrature:
            return attribute_by_segments(self, paths)
        objective = paths.objective.after(self.link)
        return self.engine.attribute(replace(paths, objective=objective))

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        return self.engine.slopes(segments, objective.after(self.link))

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        scores = self.engine.scores(points, layout)
        step = max(self.rounding, 1e-9)
        error, outputs = step * self.engine.magnitude(points, layout), self.link(scores)
        signs = (-1) ** np.arange(scores.shape[1])
        changes = [
            self.link(scores + s * error) - outputs for s in (1, -1, signs, -signs)
        ]
        return np.abs(outputs) + np.abs(changes).max(axis=0) / step

    def n_calls(self, paths: Paths) -> int:
        return self.engine.n_calls(paths)

    def cuts(self, objective: Objective) -> Cuts:
        cuts = self.engine.cuts(objective.after(self.link))
        return cuts | Cuts.COUPLING if self._defeats_quadrature else cuts

    def roughness(self, objective: Objective) -> int:
        return self.engine.roughness(objective.after(self.link))

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        return self.engine.crossings(segments)

    def bends(self, points: Array, layout: Layout) -> Array:
        return self.engine.bends(points, layout)

    def unlinked(self) -> tuple[Engine, Link]:
        return self.engine, self.link

    @property
    def _defeats_quadrature(self) -> bool:
        integrates = self.engine.has_gradient and not self.engine.is_affine
        return integrates and not self.link.is_smooth


@dataclass(frozen=True, eq=False)
class Beside(_Composed, Transformer):
    """The scores of several members, each on the path that it would follow alone.

    ``fused`` is the same model as one chain, if all the members are steps before trees
    or linear models. Their crossings can then be merged in time order.
    """

    members: tuple[Member, ...]
    fused: Engine | None = None

    def __post_init__(self) -> None:
        self._inherit(
            *sorted((m.engine for m in self.members), key=lambda e: -e.shares_jumps)
        )

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return np.hstack(
            [
                m.engine.scores(m.select(points), layout.take(m.columns))
                for m in self.members
            ]
        )

    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        levels: dict[int, pd.Index] = {}
        parts = []
        for member, run in zip(self.members, runs(self._widths)):
            own = member.select(points), layout.take(member.columns)
            part, own_levels = transform(member.engine, *own)
            parts.append(part)
            levels |= {run.start + k: values for k, values in own_levels.items()}
        return np.hstack(parts), levels

    def attribute(self, paths: Paths) -> Matrix:
        terms = paths.objective.terms(self._widths)
        if terms is None:
            return attribute_by_segments(self.fused or self, paths)
        values = np.zeros((paths.rows.shape[0], paths.layout.n_features))
        for member, term in zip(self.members, terms):
            if term.contrast.any():
                values += dense(member.engine.attribute(_paths_of(member, paths, term)))
        return values

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        layout, first = segments.layout, segments.first
        if objective.terms(self._widths) is None:
            if self.fused:
                return self.fused.slopes(segments, objective)
            scores = self.scores(segments.points, layout)
            objective = Objective(
                objective.mean_slope(scores[first], scores[first + 1])
            )
        slopes = np.zeros(segments.starts.shape)
        for member, term in zip(self.members, objective.terms(self._widths) or ()):
            chosen = np.flatnonzero(term.contrast.any(axis=1))
            if len(chosen):
                own = _segments_of(member, segments)
                slopes[chosen[:, None], member.columns] += member.engine.slopes(
                    own.take(chosen), term.take(chosen)
                )
        return slopes

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        return np.hstack(
            [
                m.engine.magnitude(m.select(points), layout.take(m.columns))
                for m in self.members
            ]
        )

    def n_calls(self, paths: Paths) -> int:
        return sum(
            m.engine.n_calls(_paths_of(m, paths, paths.objective)) for m in self.members
        )

    def cuts(self, objective: Objective) -> Cuts:
        terms, cuts = objective.terms(self._widths), Cuts.NONE
        if terms is None and self.fused:
            return self.fused.cuts(objective)
        if terms is None:
            terms = [Objective(np.empty((0, width))) for width in self._widths]
            cuts = Cuts.COUPLING
        return reduce(
            or_, (m.engine.cuts(t) for m, t in zip(self.members, terms)), cuts
        )

    def roughness(self, objective: Objective) -> int:
        alone = max(member.engine.roughness(_PLAIN) for member in self.members)
        return min(alone + (not objective.link.is_smooth), 2)

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        found = (m.engine.crossings(_segments_of(m, segments)) for m in self.members)
        which, times = map(np.concatenate, zip(*found))
        return which, times

    def bends(self, points: Array, layout: Layout) -> Array:
        return np.hstack(
            [
                m.engine.bends(points[:, m.columns], layout.take(m.columns))
                for m in self.members
            ]
        )

    @cached_property
    def _widths(self) -> tuple[int, ...]:
        return tuple(member.n_scores for member in self.members)


@dataclass(frozen=True, eq=False)
class Joint:
    """The q columns that one stage hands to the next.

    Attributes
    ----------
    sources : ndarray of shape (q,)
        The one column of the stage's input behind each, or MIXED.
    flips : ndarray of shape (q,)
        Those that are discrete.
    spreads : ndarray of shape (q,)
        The size of a typical difference in each.
    mixes : ndarray of shape (p,)
        The stage's inputs that reach a mixed column.
    cuts : Cuts
        What the stage does to a straight path.
    """

    sources: Indices
    flips: Mask
    spreads: Array
    mixes: Mask
    cuts: Cuts

    def layout(self, before: Layout, levels: Levels) -> Layout:
        """A column keeps its source's owner, and a mixed one is its own."""
        is_mixed = self.sources == MIXED
        fresh = before.n_features + np.arange(len(is_mixed))
        features, owners = np.unique(
            np.where(is_mixed, fresh, before.owners[self.sources]), return_inverse=True
        )
        flips = self.flips | (~is_mixed & before.flips[self.sources])
        mixed = np.flatnonzero(is_mixed | np.isin(self.sources, before.mixed))
        return Layout(owners, len(features), flips, levels, tuple(mixed.tolist()))


@dataclass(frozen=True, eq=False)
class Chain(_Composed):
    """One stage and then another, joined by the chain rule on each segment."""

    first: Engine
    joint: Joint
    second: Engine

    def __post_init__(self) -> None:
        self._inherit(self.first, self.second)
        object.__setattr__(self, "shares_jumps", True)
        if Cuts.BENDS in self.joint.cuts and MIXED in self.joint.sources:
            object.__setattr__(self, "may_bend", True)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        width = max(points.shape[1], len(self.joint.sources))
        parts = slices(points.shape[0], rows_per_chunk(width))
        return np.vstack(
            [self.second.scores(*self._forward(points[i], layout)) for i in parts]
        )

    def attribute(self, paths: Paths) -> Matrix:
        return attribute_by_segments(self, paths)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        middle = np.flatnonzero(segments.middle)
        lines = Lines.between(
            segments.starts[middle], segments.ends[middle], segments.layout
        )
        # Flips are players only as long as each keeps to columns of its own.
        entangled = self.joint.mixes | (not self.second.shares_jumps)
        is_tangled = (lines.flips & entangled).any(axis=1)
        if not is_tangled.any():
            return self._by_chain_rule(segments, objective)
        tangled, slopes = middle[is_tangled], np.empty(segments.starts.shape)
        slopes[tangled] = self._around_flips(
            segments.take(tangled), objective.take(tangled)
        )
        others = np.delete(np.arange(len(slopes)), tangled)
        if len(others):
            slopes[others] = self._by_chain_rule(
                segments.take(others), objective.take(others)
            )
        return slopes

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        return self.second.magnitude(*self._forward(points, layout))

    @property
    def n_scores(self) -> int | None:
        return self.second.n_scores

    def cuts(self, objective: Objective) -> Cuts:
        return self.joint.cuts | self.second.cuts(objective)

    def roughness(self, objective: Objective) -> int:
        own = Cuts.COUPLING in self.joint.cuts and self.first.roughness(_PLAIN)
        return min(own + self.second.roughness(objective), 2)

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        return self.first.crossings(segments)

    def bends(self, points: Array, layout: Layout) -> Array:
        if not self.may_bend:
            return super().bends(points, layout)
        outputs, after = self._forward(points, layout)
        own = (self.joint.sources == MIXED) & (Cuts.BENDS in self.joint.cuts)
        return np.hstack(
            [
                outputs[:, own] / self.joint.spreads[own],
                self.second.bends(outputs, after),
            ]
        )

    def _forward(self, points: Matrix, layout: Layout) -> tuple[Array, Layout]:
        outputs, levels = transform(self.first, dense(points), layout)
        return outputs, self.joint.layout(layout, levels)

    def _by_chain_rule(self, segments: Segments, objective: Objective) -> Array:
        points, layout = self._forward(segments.points, segments.layout)
        outputs = replace(
            segments, points=self._steadied(points, segments.first), layout=layout
        )
        slopes = self.second.slopes(outputs, objective)
        if isinstance(self.first, Transformer):
            return self.first.pull_back(segments, outputs, slopes)
        return self.first.slopes(segments, Objective(slopes))

    def _steadied(self, points: Array, first: Indices) -> Array:
        """Hold still the mixed columns that move by rounding alone.

        Such a move across a split would have a slope without bound.
        """
        for k in np.flatnonzero(self.joint.sources == MIXED):
            column, origin = points[:, k], np.arange(len(points))
            with np.errstate(invalid="ignore"):
                move = np.abs(column[first + 1] - column[first])
            origin[first[move < 1e-12 * self.joint.spreads[k]] + 1] = 0
            points[:, k] = column[np.maximum.accumulate(origin)]
        return points

    def _around_flips(self, segments: Segments, objective: Objective) -> Array:
        """Slopes on middle segments: glide half-way, share the flips, and glide on."""
        n, p = segments.starts.shape
        lines = Lines.between(segments.starts, segments.ends, segments.layout)
        points = lines.at(
            repeated(n, 4), np.tile([0, 0.5, 0.5, 1], n), np.tile(np.arange(4) > 1, n)
        )
        keys, is_middle = segments.keys.repeat(3), np.tile([False, True, False], n)
        first = np.flatnonzero(np.arange(4 * n) % 4 < 3)
        thirds = Segments(points, first, is_middle, keys, segments.layout)
        glides = self._by_chain_rule(
            thirds.take(np.flatnonzero(~is_middle)), objective.take(repeated(n, 2))
        )
        whole = BlackBoxEngine(lambda points, _: self.scores(points, segments.layout))
        flips = whole.slopes(thirds.take(np.flatnonzero(is_middle)), objective)
        return np.where(lines.flips, flips, glides.reshape(n, 2, p).mean(axis=1))


@dataclass(frozen=True, eq=False)
class _ModelLink(Link):
    """A model of other models' scores, such as the last of a stack."""

    engine: Engine
    layout: Layout

    @property
    def is_smooth(self) -> bool:
        return False

    def __call__(self, scores: Array) -> Array:
        return self.engine.scores(np.ascontiguousarray(scores), self.layout)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        return self.engine.slopes(
            Segments.between(start, end, self.layout), Objective(contrast)
        )


def linked(engine: Engine, link: Link) -> Engine:
    """The engine for ``link`` of an engine's scores."""
    engine, inner = engine.unlinked()
    link = series(inner, link)
    first, *rest = (link.links or [None]) if isinstance(link, Series) else [link]
    if isinstance(first, Affine) and (folded := engine.then(first)):
        engine, link = folded, series(*rest)
    return engine if link is IDENTITY else Linked(engine, link)


def beside(members: Sequence[Member], p: int) -> Engine:
    """The engine, on points of p columns, for the scores of all the members."""
    engines, links = zip(*(member.engine.unlinked() for member in members))
    widths = tuple(engine.n_scores or 0 for engine in engines)
    if len(set(map(type, engines))) > 1 or not all(widths):
        return Beside(tuple(members))
    bare = [
        Member(e, m.columns, width) for e, m, width in zip(engines, members, widths)
    ]
    link: Link = IDENTITY
    if any(own is not IDENTITY for own in links):
        link = Blocks(links, widths, tuple(member.n_scores for member in members))
    if merged := engines[0].merged(bare, p):
        return linked(merged, link)
    fused = _fused(bare, p)
    return Beside(tuple(members), fused and linked(fused, link))


def _fused(members: Sequence[Member], p: int) -> Chain | None:
    """Chains side by side as one: all their first stages, and then all the rest."""
    chains = [member.engine for member in members if isinstance(member.engine, Chain)]
    widths = [len(chain.joint.sources) for chain in chains]
    if not chains:
        return None
    seconds = [
        Member(chain.second, np.r_[run], member.n_scores)
        for chain, member, run in zip(chains, members, runs(widths))
    ]
    second = beside(seconds, sum(widths))
    if isinstance(second, Beside) and not second.fused:
        return None
    firsts, sources, mixes = [], [], np.zeros(p, dtype=bool)
    for chain, member, width in zip(chains, members, widths):
        own = chain.joint.sources
        firsts.append(Member(chain.first, member.columns, width))
        sources.append(np.where(own == MIXED, MIXED, member.columns[own]))
        mixes[member.columns] |= chain.joint.mixes
    joint = Joint(
        np.concatenate(sources),
        np.concatenate([chain.joint.flips for chain in chains]),
        np.concatenate([chain.joint.spreads for chain in chains]),
        mixes,
        reduce(or_, (chain.joint.cuts for chain in chains)),
    )
    return Chain(Beside(tuple(firsts)), joint, second)


def chain(first: Engine, joint: Joint, second: Engine) -> Engine:
    """The engine for ``second`` of the columns that ``first`` makes."""
    second, link = second.unlinked()
    if (affine := first.as_affine()) and (whole := second.after(affine)):
        return linked(whole, link)
    if Cuts.COUPLING in joint.cuts:  # the first stage is made of models
        if affine := second.as_affine():
            return linked(first, series(affine, link))
        if (joint.sources == MIXED).all():
            layout = joint.layout(Layout.plain(1), {})
            return linked(first, series(_ModelLink(second, layout), link))
    return linked(Chain(first, joint, second), link)


def transform(engine: Engine, points: Array, layout: Layout) -> tuple[Array, Levels]:
    """The columns that any engine hands to a later stage, and their levels."""
    if isinstance(engine, Transformer):
        return engine.transform(points, layout)
    return engine.scores(points, layout), {}


def _paths_of(member: Member, paths: Paths, objective: Objective) -> Paths:
    return replace(
        paths,
        rows=member.select(paths.rows),
        baselines=member.select(paths.baselines),
        objective=objective,
        layout=paths.layout.take(member.columns),
    )


def _segments_of(member: Member, segments: Segments) -> Segments:
    points = segments.points.take(member.columns, axis=1)
    return replace(segments, points=points, layout=segments.layout.take(member.columns))
