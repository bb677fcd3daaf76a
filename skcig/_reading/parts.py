"""A part of a model once it has been read: an engine, its columns, and its stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._engines.base import Cuts, Engine, Member
from .._engines.blackbox import BlackBoxEngine
from .._engines.composed import build as compose
from .._engines.composed.chain import Joint
from .._engines.composed.steps import MIXED, Step
from .._engines.links import ScoreLink
from .._engines.paths import Layout, Levels
from .._engines.sentinels import Sentinels
from .._inputs import Encoding, dense
from .._model.columnwise import Lineage, width
from .._model.pipelines import passed_through
from .._model.sentinels import sentinels_before
from .._model.space import Block, Space, StepCache
from .._types import Array, Indices, Mask, Matrix
from .mixing import between_rows


@dataclass(frozen=True)
class Stage:
    """A row of ``stages_``: ``reason`` says why it is not exact, if it is not.

    A black box ``was_read`` if only the user's ``engine`` keeps it from a better one.
    """

    name: str
    model: str
    engine: str
    reason: str = ""
    deserves_warning: bool = False
    takes_steps: bool = False
    was_read: bool = False

    def describe(self) -> str:
        return f"the {self.model} {self.name!r}" if self.name else f"this {self.model}"


def kind_of(model: Any) -> str:
    """The name of a model's class, or of a function."""
    name = getattr(model, "__name__", None)
    return name if isinstance(name, str) else type(model).__name__


def stages_of(
    steps: Sequence[tuple[str, Any]], engine: str, reason: str = ""
) -> tuple[Stage, ...]:
    return tuple(Stage(name, kind_of(step), engine, reason) for name, step in steps)


@dataclass(frozen=True, eq=False)
class Part:
    """An engine, on the points that ``space`` makes of the part's input."""

    engine: Engine
    space: Space
    #: The column of a point that each score passes on, or MIXED.
    sources: Indices  # (n_scores,)
    #: For ``engine_``.
    name: str
    stages: tuple[Stage, ...] = ()
    #: Whether something in it was inferred, and must be checked on other rows.
    is_guess: bool = False
    #: Whether, as probabilities, its scores can be exactly 0 or 1.
    can_be_certain: bool = True
    #: The machine epsilon of the least precise step that the engine stands in for.
    precision: float = 0.0

    @classmethod
    def of(cls, engine: Engine, block: Block, n_scores: int, **fields: Any) -> "Part":
        """One engine on one block."""
        return cls(
            engine, Space((block,)), np.full(n_scores, MIXED), engine.name, **fields
        )

    @classmethod
    def beside(cls, parts: Sequence["Part"]) -> "Part":
        """The scores of all, where equal blocks are shared."""
        shared = {block.key: block for part in parts for block in part.space.blocks}
        space = Space(tuple(shared.values()))
        places = dict(zip(shared, (np.r_[run] for run in space.runs)))
        members, sources = [], []
        for part in parts:
            columns = np.concatenate([places[block.key] for block in part.space.blocks])
            members.append(Member(part.engine, columns, part.n_scores))
            sources.append(
                np.where(part.sources == MIXED, MIXED, columns[part.sources])
            )
        return cls(
            compose.beside(members, space.width),
            space,
            np.concatenate(sources),
            "composed",
            tuple(stage for part in parts for stage in part.stages),
            any(part.is_guess for part in parts),
            any(part.can_be_certain for part in parts),
            max(part.precision for part in parts),
        )

    @property
    def n_scores(self) -> int:
        return len(self.sources)

    @property
    def is_black_box(self) -> bool:
        """Whether it only calls the model, and so has no copy that could differ."""
        return self.name == BlackBoxEngine.name

    @property
    def is_direct(self) -> bool:
        """Whether its points are the columns of its input."""
        return len(self.space.blocks) == 1 and not self.space.blocks[0].steps

    def locate(self, X: Any) -> tuple[Matrix, Layout]:
        """The points for an input of the part."""
        points, levels = self.space.points(StepCache(X), {})
        discrete = np.zeros(width(X), dtype=bool)
        return points, replace(self.space.layout(discrete), levels=levels)

    def scores(self, X: Any) -> Array:
        return self.engine.scores(*self.locate(X))

    def linked(self, link: ScoreLink, n_scores: int) -> "Part":
        engine = compose.linked(self.engine, link)
        return replace(self, engine=engine, sources=np.full(n_scores, MIXED))

    def after(self, steps: Sequence[Any], lineage: Lineage) -> "Part":
        """The same part, behind column-wise steps."""
        blocks = tuple(block.after(steps, lineage) for block in self.space.blocks)
        return replace(self, space=Space(blocks))

    def marked(self, codes: Mask, sentinels: Sentinels) -> "Part":
        """The same part, if columns of its input are categories or have sentinels."""
        blocks = tuple(block.marked(codes, sentinels) for block in self.space.blocks)
        return replace(self, space=Space(blocks))

    def feeding(self, later: "Part", steps: Sequence[Any], X: Any, Z: Any) -> "Part":
        """Marked as ``later`` reads the columns of X that are handed on to it in Z.

        ``steps`` make Z of X, unless this part's sources tell all.
        """
        encoded, found = later.space.categories(width(Z)), later.space.sentinels(Z)
        codes, sentinels = np.zeros(width(X), dtype=bool), Sentinels()
        if steps:
            codes = passed_through(X, Z, encoded)
            sentinels = sentinels_before(steps, X, found)
        copies = np.flatnonzero(self.sources != MIXED)
        inputs = self.space.lineage.owners[self.sources[copies]]
        codes[inputs[encoded[copies]]] = True
        return self.marked(codes, sentinels | found.moved(copies, inputs))

    def then(self, later: "Part", Z: Any, mixes: Mask, cuts: Cuts) -> "Part":
        """This part followed by another, to which it hands ``Z`` for the sample."""
        encoding = Encoding.of(Z, finite=False)
        flips = later.space.categories(self.n_scores)
        flips[list(encoding.levels)] = True
        sentinels, spreads = later.space.sentinels(Z), _spreads(encoding, Z)
        joint = Joint(self.sources, flips, sentinels, spreads, mixes, cuts)
        return Part(
            compose.chain(self.engine, joint, later._on_input(encoding)),
            self.space,
            np.full(later.n_scores, MIXED),
            "composed",
            self.stages + later.stages,
            self.is_guess or later.is_guess,
            later.can_be_certain,
            max(self.precision, later.precision),
        )

    def _on_input(self, encoding: Encoding) -> Engine:
        """An engine that runs the column-wise steps too, as the path no longer can."""
        if self.is_direct:
            return self.engine
        if not any(block.steps for block in self.space.blocks):  # each is the input
            whole = Member(self.engine, self.space.lineage.owners, self.n_scores)
            return compose.on_columns(whole, len(encoding.schema.names))

        def transform(
            points: Array,
            layout: Layout,
            known: Levels,
            wanted: Any = None,
            *,
            singles: bool = False,
        ) -> tuple[Array, Levels]:
            own = Encoding(encoding.schema, layout.levels)
            X = own.decode(points, layout.flips, singles=singles)
            with between_rows():
                outputs, levels = self.space.points(StepCache(X), {})
            return np.array(dense(outputs)), levels

        nothing = np.zeros(len(encoding.schema.names), dtype=bool)
        blocks = tuple(
            replace(block, interpolates=False) for block in self.space.blocks
        )
        layout = Space(blocks).layout(nothing)
        spreads = np.ones(self.space.width)
        joint = Joint(
            layout.owners, layout.flips, layout.sentinels, spreads, nothing, Cuts.BENDS
        )
        singles = encoding.singles & (not self.engine.has_gradient)
        step = Step(transform, layout.owners, singles=singles)
        return compose.chain(step, joint, self.engine)


def _spreads(encoding: Encoding, Z: Any) -> Array:
    """Each column's typical difference, which outliers leave alone."""
    values = dense(encoding.encode(encoding.schema.read(Z))[0])
    spreads = np.ones(values.shape[1])
    for k, column in enumerate(values.T):
        distinct = np.unique(column[np.isfinite(column)])
        if len(distinct):
            spreads[k] = (
                np.ptp(np.quantile(distinct, [0.25, 0.75])) or abs(distinct[0]) or 1
            )
    return spreads
