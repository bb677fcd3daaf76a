"""Building engines out of engines: side by side, under a link, and in series.

The functions :func:`beside`, :func:`linked` and :func:`chain` simplify as they
build. Links move outward, and linear models and trees merge into one of their
kind. What is left is exact where the objective is a sum over the members, or follows
from one engine's scores. Anything else is cut into segments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from ..._types import Array
from ..base import Cuts, Engine, Member, as_mergeable
from ..links import IDENTITY, Affine, Blocks, ScoreLink, links_in, runs, series
from ..objective import Objective
from ..paths import Layout, Segments
from ..sentinels import Sentinels
from .beside import BesideEngine, Linked
from .chain import ChainEngine, Joint
from .steps import MIXED


@dataclass(frozen=True, eq=False)
class _ModelLink(ScoreLink):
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


def linked(engine: Engine, link: ScoreLink) -> Engine:
    """The engine for ``link`` of an engine's scores."""
    engine, inner = engine.unlinked()
    link = series(inner, link)
    first, *rest = links_in(link) or [IDENTITY]
    if isinstance(first, Affine) and (folded := as_mergeable(engine).then(first)):
        engine, link = folded, series(*rest)
    return engine if link is IDENTITY else Linked(engine, link)


def beside(members: Sequence[Member], p: int) -> Engine:
    """The engine, on points of p columns, for the scores of all the members."""
    engines, links = zip(*(member.engine.unlinked() for member in members))
    # Only engines of one class can merge; a width of 0 marks one that never does.
    widths = tuple(as_mergeable(engine).n_scores or 0 for engine in engines)
    if len(set(map(type, engines))) > 1 or not all(widths):
        return BesideEngine(tuple(members))
    bare = [
        Member(e, m.columns, width) for e, m, width in zip(engines, members, widths)
    ]
    link: ScoreLink = IDENTITY
    if any(own is not IDENTITY for own in links):
        link = Blocks(links, widths, tuple(member.n_scores for member in members))
    if merged := as_mergeable(engines[0]).merged(bare, p):
        return linked(merged, link)
    fused = _fused(bare, p)
    return BesideEngine(tuple(members), fused and linked(fused, link))


def on_columns(member: Member, p: int) -> Engine:
    """A member's engine, on whole points of p columns.

    Where it is composed, its first members pick their own. A chain of many models would
    otherwise copy all of its columns several times at each of them.
    """
    engine, columns = member.engine, member.columns
    if isinstance(engine, BesideEngine):
        return beside(
            [replace(m, columns=columns[m.columns]) for m in engine.members], p
        )
    if not isinstance(engine, ChainEngine):
        return beside([member], p)
    first = on_columns(Member(engine.first, columns, len(engine.joint.sources)), p)
    return replace(engine, first=first, joint=engine.joint.on_columns(columns, p))


def _fused(members: Sequence[Member], p: int) -> ChainEngine | None:
    """Chains side by side as one: all their first stages, and then all the rest."""
    chains = [
        member.engine for member in members if isinstance(member.engine, ChainEngine)
    ]
    widths = [len(chain.joint.sources) for chain in chains]
    if not chains:
        return None
    seconds = [
        Member(chain.second, np.r_[run], member.n_scores)
        for chain, member, run in zip(chains, members, runs(widths))
    ]
    second = beside(seconds, sum(widths))
    if isinstance(second, BesideEngine) and not second.fused:
        return None
    firsts, joints = [], []
    for chain, member, width in zip(chains, members, widths):
        firsts.append(Member(chain.first, member.columns, width))
        joints.append(chain.joint.on_columns(member.columns, p))
    joint = Joint(
        np.concatenate([own.sources for own in joints]),
        np.concatenate([own.flips for own in joints]),
        Sentinels.concatenate([own.sentinels for own in joints], runs(widths)),
        np.concatenate([own.spreads for own in joints]),
        reduce(or_, (own.mixes for own in joints)),
        reduce(or_, (own.cuts for own in joints)),
    )
    return ChainEngine(BesideEngine(tuple(firsts)), joint, second)


def trying_black_box(engine: Engine) -> Engine:
    """A chain that is called as a black box wherever that is accurate enough."""
    inner, link = engine.unlinked()
    assert isinstance(inner, ChainEngine)
    return linked(replace(inner, tries_black_box=True), link)


def chain(first: Engine, joint: Joint, second: Engine) -> Engine:
    """The engine for ``second`` of the columns that ``first`` makes."""
    second, link = second.unlinked()
    affine = as_mergeable(first).as_affine()
    if affine and (whole := as_mergeable(second).after(affine)):
        return linked(whole, link)
    if Cuts.COUPLING in joint.cuts:  # the first stage is made of models
        if affine := as_mergeable(second).as_affine():
            return linked(first, series(affine, link))
        if (joint.sources == MIXED).all():
            layout = joint.layout(Layout.plain(1), {})
            return linked(first, series(_ModelLink(second, layout), link))
    return linked(ChainEngine(first, joint, second), link)
