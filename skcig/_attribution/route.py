"""One reading of a model: its scores, the space of its path, and its engine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._chunks import rows_per_chunk, slices
from .._engines.base import Cuts, Engine, Layout, Paths
from .._engines.composed.beside import Linked
from .._engines.objective import Objective
from .._inputs import dense, missing_columns, take_rows
from .._inputs.mixing import hybrids, separating_sets, stack_rows
from .._model.anatomy import run_steps
from .._model.fitted import FittedModel
from .._model.outputs import as_scores, choose_readout
from .._model.pipelines import Guessing
from .._model.readouts import Readout
from .._model.space import Outputs
from .._model.trust import is_library_model
from .._reading.assemble import MOST_COLUMNS, Assembler
from .._reading.checking import misses
from .._reading.parts import Part, Stage
from .._storage import record
from .._types import Array, Indices, Mask, Matrix, Table

_COUPLED = (
    "its members move together under a function of their scores, so the path is cut "
    "into segments"
)


@record("settings")
@dataclass(frozen=True, eq=False)
class Settings:
    """All that decides how a model is read, so that it is read alike after loading.

    Attributes
    ----------
    categorical : ndarray of bool
        The input columns that the user, or their dtype, makes discrete.
    output, engine, n_steps, seed
        From the explainer's parameters.
    smoothing : float
        The share of the uniform distribution in the probabilities.
    floors : sequence of float
        Where probabilities are clipped, for each output; empty if they are not.
    guessing : int
        A :class:`Guessing`. With ``composes``, it is the rule for the path.
    composes : bool
        Whether meta-estimators are explained through their members.
    witnesses : table or None
        Training rows that refuted a guess, and so join the sample.
    """

    categorical: Mask
    output: str = "auto"
    engine: str = "auto"
    n_steps: int | None = None
    seed: int = 0
    smoothing: float = 0.0
    floors: tuple[float, ...] = ()
    guessing: int = int(Guessing.ANY)
    composes: bool = True
    witnesses: Table | None = None


@dataclass(frozen=True, eq=False)
class Points:
    """Rows as points, with the real model's scores in the precision it gave them."""

    points: Matrix
    layout: Layout
    scores: NDArray[np.floating[Any]]

    def take(self, rows: Indices) -> "Points":
        """Some of the rows, given by increasing positions."""
        if len(rows) == len(self.scores):
            return self
        return replace(self, points=self.points[rows], scores=self.scores[rows])


@dataclass(frozen=True, eq=False)
class Route:
    """A model as one engine sees it. Holds no state that a call changes.

    Attributes
    ----------
    model : FittedModel
    settings : Settings
    readout : Readout
    part : Part
        The engine and its space, as the readers gave them.
    layout : Layout
        Of the points, whose owners are the table's columns.
    spread : float
        Of the scores of the sample.
    """

    model: FittedModel
    settings: Settings
    readout: Readout
    part: Part
    layout: Layout
    spread: float

    @classmethod
    def open(cls, model: FittedModel, settings: Settings) -> "Route":
        anatomy, feed, sample = model.anatomy, model.feed, model.sample
        if settings.witnesses is not None:
            sample = stack_rows(model.schema, sample, settings.witnesses)
        assembler = Assembler(
            settings.engine,
            Guessing(settings.guessing),
            settings.composes,
            model.calling.opens_frameworks,
        )
        with feed.calling(sample):
            X = feed(sample)
            final_input = run_steps(anatomy.steps, X)
            readout = choose_readout(
                *(model.predictor, anatomy.target_transforms, final_input),
                output=settings.output,
                smoothing=settings.smoothing,
            ).with_floors(settings.floors)
            scores = _finite(readout.function(final_input), model, sample)
            part = assembler.model(anatomy, readout, X)
            if _is_too_wide(part, readout):
                part = _as_one(
                    replace(assembler, engine="blackbox").model(anatomy, readout, X)
                )
        layout = part.space.layout(settings.categorical[feed.columns])
        layout = replace(
            layout, owners=feed.columns[layout.owners], n_features=sample.shape[1]
        )
        return cls(model, settings, readout, part, layout, float(np.ptp(scores)))

    @property
    def engine(self) -> Engine:
        return self.part.engine

    def engine_for(self, objective: Objective) -> Engine:
        """The engine, ready to cut its paths if the objective has a kink."""
        return self.engine if objective.is_smooth else Linked(*self.engine.unlinked())

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The part's stages; the outermost wrapper answers for any coupling in it."""
        stages = list(self.part.stages)
        for i, stage in enumerate(stages):
            if self.settings.n_steps and stage.engine in ("torch", "gradient"):
                stages[i] = replace(stage, reason="n_steps fixes its quadrature")
        if Cuts.COUPLING in self.engine.cuts(_any_objective(self.readout)):
            engines = [stage.engine for stage in stages]
            i = engines.index("composed") if "composed" in engines else -1
            stages[i] = replace(stages[i], reason=stages[i].reason or _COUPLED)
        return tuple(stages)

    def stage_frame(self) -> pd.DataFrame:
        rows = [
            (s.name or s.model, s.model, s.engine, not s.reason, s.reason)
            for s in self.stages
        ]
        return pd.DataFrame(
            rows, columns=["name", "model", "engine", "exact", "reason"]
        )

    @property
    def discrete(self) -> Mask:
        """The input columns that have no value between two observed ones."""
        columns, discrete = self.model.feed.columns, self.settings.categorical.copy()
        discrete[columns] |= self.part.space.categories(len(columns))
        return discrete

    @property
    def chunk_size(self) -> int:
        widths = len(self.layout.owners), self.layout.n_features, self.readout.n_scores
        return rows_per_chunk(max(widths))

    @property
    def needs_only_the_mean(self) -> bool:
        """Whether any reference acts exactly as its mean point does."""
        return self.engine.is_affine and _any_objective(self.readout).is_linear

    def scores(self, table: Table) -> Array:
        """The real model's scores, for any number of rows."""
        parts = [
            _finite(self.model.call(self.readout.function, part), self.model, part)
            for _, part in self.chunks(table)
        ]
        return np.vstack(parts, dtype=np.float64)

    def points(self, table: Table) -> tuple[Matrix, Layout]:
        """The rows as points, and the layout extended by their new levels."""
        with self.model.feed.calling(table):
            return self._points(Outputs(self.model.feed(table)), table)

    def locate(self, table: Table) -> Points:
        """Points and scores together, running the column-wise steps only once."""
        with self.model.feed.calling(table):
            outputs = Outputs(self.model.feed(table))
            scores = self.readout.function(outputs.after(self.model.anatomy.steps))
            scores = _finite(scores, self.model, table)
            return Points(*self._points(outputs, table), scores)

    def knowing(self, table: Table) -> "Route":
        """A route whose layout has codes for all the levels in ``table``."""
        route = self
        for _, part in self.chunks(table) if self.layout.levels else ():
            route = replace(route, layout=route.points(part)[1])
        return route

    def paths(
        self, rows: Points, objective: Objective, baselines: Matrix, weights: Array
    ) -> Paths:
        n_steps, seed = self.settings.n_steps, self.settings.seed
        return Paths(
            rows.points, baselines, weights, objective, rows.layout, n_steps, seed
        )

    def misses(self, rows: Points) -> Mask:
        """The rows for which the engine's copy of the model is not the model."""
        with self.model.feed.configured():
            return misses(self.part, rows.points, rows.layout, rows.scores, self.spread)

    def rounding(self, rows: Points, objective: Objective) -> Array:
        """How far the engine's copy of the model is from it, in the objective."""
        with self.model.feed.configured():
            own = objective(self.engine.scores(rows.points, rows.layout))
        return np.abs(own - objective(rows.scores.astype(np.float64)))

    def holds(self, table: Table) -> Mask:
        """The rows for which all that was guessed about the model is true."""
        holds = np.ones(table.shape[0], dtype=bool)
        if self._guesses_link or self.part.is_guess:
            size = self.chunk_size // (len(self._sets) + 1)
            for rows in slices(len(holds), size):
                holds[rows] = self._holds(take_rows(table, rows))
        return holds

    def more_general(self) -> "Route | None":
        """The next route for a row that this one fails: no guesses, then no engine."""
        model = self.model
        settings = replace(self.settings, guessing=int(Guessing.NONE))
        if self._guesses_link:
            model = replace(model, predictor=replace(model.predictor, margin=None))
        elif not (self.part.is_guess and self.settings.guessing):
            if self.part.name == "blackbox":
                return None
            settings = replace(settings, engine="blackbox")
        return Route.open(model, settings)

    def chunks(self, table: Table) -> Iterator[tuple[slice, Table]]:
        for rows in slices(table.shape[0], self.chunk_size):
            yield rows, take_rows(table, rows)

    def _points(self, outputs: Outputs, table: Table) -> tuple[Matrix, Layout]:
        points, levels = self.part.space.points(outputs, self.layout.levels, read=table)
        return points, replace(self.layout, levels=levels)

    @cached_property
    def _guesses_link(self) -> bool:
        """Whether the model's margin was only seen to lead to its outputs."""
        predictor, final = self.model.predictor, self.model.anatomy.final
        return (
            self.readout.function is predictor.margin
            and self.readout.output != "margin"
            and (predictor.probability or predictor.value) is not None
            and hasattr(final, "predict")
            and not is_library_model(final)
        )

    @cached_property
    def _sets(self) -> Mask:
        return separating_sets(self.layout.n_features)

    def _holds(self, table: Table) -> Mask:
        """Change the other columns of each row: what a column owns must not change."""
        rows, n = self.locate(table), table.shape[0]
        holds = (
            self._link_holds(table, rows) if self._guesses_link else np.ones(n, bool)
        )
        if not self.part.is_guess:
            return holds
        mixes = hybrids(self.model.schema, table, self._sets, self.model.sample)
        try:
            mixed = replace(self, layout=rows.layout).locate(mixes)
        except (LookupError, TypeError, ValueError):
            if n == 1:
                return np.zeros(1, dtype=bool)
            halves = (take_rows(table, half) for half in slices(n, (n + 1) // 2))
            return np.concatenate([self._holds(half) for half in halves])
        own = dense(rows.points)
        same = np.isclose(
            dense(mixed.points).reshape(-1, *own.shape),
            own,
            *self._rounding,
            equal_nan=True,
        )
        holds &= (same | ~self._sets[:, None, self.layout.owners]).all(axis=(0, 2))
        return holds & ~self.misses(mixed).reshape(-1, n).any(axis=0)

    @cached_property
    def _rounding(self) -> tuple[float, Array]:
        """How far a step's output may vary, as a share of itself and in each column."""
        points = dense(self.points(take_rows(self.model.sample, slice(32)))[0])
        return 1e-5, 1e-6 * np.median(np.abs(np.nan_to_num(points)), axis=0)

    def _link_holds(self, table: Table, rows: Points) -> Mask:
        function = self.model.predictor.probability or self.model.predictor.value
        assert function is not None
        own = as_scores(self.model.call(function, table), table.shape[0])
        linked = self.readout.natural(rows.scores.astype(np.float64))[
            :, -own.shape[1] :
        ]
        eps = max(np.finfo(own.dtype).eps, np.finfo(rows.scores.dtype).eps)
        return np.isclose(linked, own, max(1e-9, 200 * eps), 10 * eps).all(axis=1)


def _any_objective(readout: Readout) -> Objective:
    return readout.objective(np.zeros(1, dtype=np.intp), None)


def _is_too_wide(part: Part, readout: Readout) -> bool:
    is_wide = part.space.is_sparse and part.space.width > MOST_COLUMNS
    engine, _ = part.engine.unlinked()
    return (
        is_wide
        and not engine.is_affine
        and bool(part.engine.cuts(_any_objective(readout)))
    )


def _as_one(part: Part) -> Part:
    reason = f"its members would be cut into segments of over {MOST_COLUMNS:,} columns"
    return replace(
        part, stages=(*part.stages[:-1], replace(part.stages[-1], reason=reason))
    )


def _finite(output: Any, model: FittedModel, table: Table) -> NDArray[Any]:
    scores = as_scores(output, table.shape[0])
    bad = ~np.isfinite(scores).all(axis=1)
    if bad.any():
        missing = model.schema.names[missing_columns(table)].tolist()
        hint = f" X has missing values in the columns {missing}." if missing else ""
        raise ValueError(
            f"The model returned NaN or infinity for {bad.sum()} of {len(bad)} "
            f"rows, which cannot be explained.{hint}"
        )
    return scores
