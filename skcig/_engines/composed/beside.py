"""Engines under a link, and engines side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..._inputs import dense
from ..._types import Array, Indices, Mask, Matrix
from ..base import Cuts, Engine, Member, as_mergeable
from ..links import ScoreLink, links_in, runs
from ..objective import Objective
from ..paths import Estimate, Layout, Levels, Paths, Segments
from .segments import Composed, Roughness, bends_of, entangled_by, roughness_of
from .steps import Transformer, transform

# Stands in where only the kind of an objective matters.
PLAIN = Objective(np.empty((0, 0)))
_Terms = Iterator[tuple[Engine, Paths]]


@dataclass(frozen=True, eq=False)
class Linked(Composed):
    """An engine's scores, through a link.

    It ``keeps_name`` if the link is the model's own: to the user nothing is composed.
    """

    engine: Engine
    link: ScoreLink
    keeps_name: bool = False

    def __post_init__(self) -> None:
        self._inherit(self.engine)
        if self.engine.is_affine and len(links_in(self.link)) > 1:
            # The quadrature through the links then costs far more than the model.
            n_scores = as_mergeable(self.engine).n_scores or 0
            object.__setattr__(self, "cost", self.cost + 4 * n_scores)
        if self.keeps_name:
            object.__setattr__(self, "name", self.engine.name)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return self.link(self.engine.scores(points, layout))

    def estimate(self, paths: Paths) -> Estimate:
        if self._defeats_quadrature(paths.objective):
            return super().estimate(paths)
        return self.engine.estimate(self._before_link(paths))

    def pairs(self, paths: Paths) -> Matrix:
        if self._defeats_quadrature(paths.objective):
            return super().pairs(paths)
        return self.engine.pairs(self._before_link(paths))

    def effect_of(self, feature: int, paths: Paths) -> Array:
        if self._defeats_quadrature(paths.objective):
            return super().effect_of(feature, paths)
        return self.engine.effect_of(feature, self._before_link(paths))

    def per_path(self, paths: Paths) -> Array:
        return self.engine.per_path(self._before_link(paths))

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        return self.engine.slopes(segments, objective.after(self.link))

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        scores = self.engine.scores(points, layout)
        # The link may amplify rounding, so nudge the scores by that much and look.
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
        return cuts | Cuts.COUPLING if self._defeats_quadrature(objective) else cuts

    def roughness(self, objective: Objective) -> Roughness:
        return roughness_of(self.engine, objective.after(self.link))

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        return self.engine.crossings(segments)

    def entangles(self, segments: Segments) -> Mask:
        return entangled_by(self.engine, segments)

    def bends(self, points: Array, layout: Layout) -> Array:
        return bends_of(self.engine, points, layout)

    def unlinked(self) -> tuple[Engine, ScoreLink]:
        return self.engine, self.link

    def _before_link(self, paths: Paths) -> Paths:
        return replace(paths, objective=paths.objective.after(self.link))

    def _defeats_quadrature(self, objective: Objective) -> bool:
        is_smooth = self.link.is_smooth and objective.is_smooth
        return takes_quadrature(self.engine) and not is_smooth


def takes_quadrature(engine: Engine) -> bool:
    """A quadrature would miss the jumps of a rough link; segments do not."""
    return engine.has_gradient and not engine.is_affine


@dataclass(frozen=True, eq=False)
class BesideEngine(Transformer):
    """The scores of several members, each on the path that it would follow alone.

    ``fused`` is the same model as one chain, if all the members are steps before trees
    or linear models. Their crossings can then be merged in time order.
    """

    members: tuple[Member, ...]
    fused: Engine | None = None

    def __post_init__(self) -> None:
        self._inherit(*(member.engine for member in self.members))

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return np.hstack(
            [e.scores(x, own) for e, x, own in self._split(points, layout)]
        )

    def transform(self, points: Array, layout: Layout) -> tuple[Array, Levels]:
        levels: dict[int, pd.Index] = {}
        parts = []
        for inputs, run in zip(self._split(points, layout), runs(self._widths)):
            part, own_levels = transform(*inputs)
            parts.append(part)
            levels |= {run.start + k: values for k, values in own_levels.items()}
        return np.hstack(parts), levels

    def estimate(self, paths: Paths) -> Estimate:
        if (terms := self._terms(paths)) is None:
            return self.fused.estimate(paths) if self.fused else super().estimate(paths)
        zeros = np.zeros((paths.rows.shape[0], paths.layout.n_features))
        total = Estimate(zeros)
        for engine, own in terms:
            if own.objective.contrast.any():
                total += engine.estimate(own)
            elif paths.measures_error and engine.may_err(own.objective):
                # Whether there are errors must not depend on the rows' targets.
                total += Estimate(zeros, zeros)
        return total

    def pairs(self, paths: Paths) -> Matrix:
        if (terms := self._terms(paths)) is None:
            return self.fused.pairs(paths) if self.fused else super().pairs(paths)
        return _sum(lambda engine, own: engine.pairs(own), paths, terms)

    def effect_of(self, feature: int, paths: Paths) -> Array:
        if (terms := self._terms(paths)) is None:
            return super().effect_of(feature, paths)
        return _sum(lambda engine, own: engine.effect_of(feature, own), paths, terms)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        if objective.terms(self._widths) is None:
            if self.fused:
                return self.fused.slopes(segments, objective)
            objective = Objective(self._score_slopes(segments, objective))
        slopes = np.zeros(segments.starts.shape)
        for member, term in zip(self.members, objective.terms(self._widths) or ()):
            chosen = np.flatnonzero(term.contrast.any(axis=1))
            if len(chosen):
                own = _segments_of(member, segments).take(chosen)
                found = member.engine.slopes(own, term.take(chosen))
                slopes[chosen] += member.fold(found, segments.points.shape[1])
        return slopes

    def magnitude(self, points: Matrix, layout: Layout) -> Array:
        inputs = self._split(points, layout)
        return np.hstack([engine.magnitude(x, own) for engine, x, own in inputs])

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
        for member, term in zip(self.members, terms):
            cuts |= member.engine.cuts(term)
        return cuts

    def roughness(self, objective: Objective) -> Roughness:
        alone = max(roughness_of(member.engine, PLAIN) for member in self.members)
        return alone.under(Roughness(not objective.is_smooth))

    def crossings(self, segments: Segments) -> tuple[Indices, Array]:
        found = (m.engine.crossings(_segments_of(m, segments)) for m in self.members)
        which, times = map(np.concatenate, zip(*found))
        return which, times

    def entangles(self, segments: Segments) -> Mask:
        found = [
            entangled_by(m.engine, _segments_of(m, segments)) for m in self.members
        ]
        return np.logical_or.reduce(found)

    def bends(self, points: Array, layout: Layout) -> Array:
        return np.hstack([bends_of(*inputs) for inputs in self._split(points, layout)])

    def _split(
        self, points: Matrix, layout: Layout
    ) -> Iterator[tuple[Engine, Matrix, Layout]]:
        """Each member's engine, with its own columns of the points."""
        for member in self.members:
            yield member.engine, member.select(points), layout.take(member.columns)

    def _terms(self, paths: Paths) -> _Terms | None:
        """If the objective is a sum over the members, each one's engine and paths."""
        if (terms := paths.objective.terms(self._widths)) is None:
            return None
        return ((m.engine, _paths_of(m, paths, t)) for m, t in zip(self.members, terms))

    @cached_property
    def _widths(self) -> tuple[int, ...]:
        return tuple(member.n_scores for member in self.members)


def _sum(ask: Callable[[Engine, Paths], Matrix], paths: Paths, terms: _Terms) -> Array:
    zeros = np.zeros((paths.rows.shape[0], paths.layout.n_features))
    return sum(
        (dense(ask(e, p)) for e, p in terms if p.objective.contrast.any()), zeros
    )


def _paths_of(member: Member, paths: Paths, objective: Objective) -> Paths:
    return replace(
        paths,
        rows=member.select(paths.rows),
        baselines=member.select(paths.baselines),
        objective=objective,
        layout=paths.layout.take(member.columns),
    )


def _segments_of(member: Member, segments: Segments) -> Segments:
    points = member.select(segments.points)
    return replace(segments, points=points, layout=segments.layout.take(member.columns))
