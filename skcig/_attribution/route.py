"""One reading of a model: its scores, the space of its path, and its engine."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._chunks import rows_per_chunk, slices
from .._engines.base import Cuts
from .._engines.composed.beside import Linked
from .._engines.composed.segments import Roughness, roughness_of
from .._engines.linear import LinearEngine
from .._engines.objective import Objective
from .._engines.paths import Estimate, Layout, Paths
from .._inputs import dense, not_numbers, take_rows
from .._inputs.mixing import stack_rows
from .._model.fitted import FittedModel
from .._model.gaps import Gaps, find_gaps
from .._model.outputs import as_scores
from .._model.readouts import Readout
from .._model.registry import registered
from .._model.space import Block, StepCache
from .._model.texts import Words
from .._reading.assemble import MOST_COLUMNS, Assembler
from .._reading.checking import Final, disagreements
from .._reading.parts import Part
from .._reading.registered import described_margin
from .._types import Array, Indices, Mask, Matrix, Table
from .._warnings import warn
from .results import Attributions, gather
from .settings import Settings

# Given one baseline, an engine that samples takes hundreds of steps. Where that
# baseline is one of many, whose errors average out, it needs only these.
_STEPS_FOR_ONE_OF_MANY = 12
_SPARSE_ROWS = 64
_OFF_THE_PATH = (
    "Some rows refute what fit found of the model, such as that a column does nothing. "
    "The black box explains those, and flips the categories that for other rows move "
    "gradually. Fit the explainer on rows that vary as these do."
)
_WORDS = "its steps are expensive, so quadrature stops at tol"


@dataclass(frozen=True, eq=False)
class Points:
    """Rows as points, with the real model's scores in the precision it gave them.

    ``outputs`` are those of the user's own call, where the scores are only its margin.
    """

    points: Matrix
    layout: Layout
    scores: NDArray[np.floating[Any]]
    outputs: NDArray[np.floating[Any]] | None = None

    def take(self, rows: Indices) -> "Points":
        """Some of the rows, given by increasing positions."""
        if len(rows) == len(self.scores):
            return self
        return Points(self.points[rows], self.layout, self.scores[rows])


@dataclass(frozen=True, eq=False)
class Route:
    """Runs one reading of a model on tables. Nothing else calls its engine.

    It holds no state that a call changes.
    """

    model: FittedModel
    settings: Settings
    readout: Readout
    #: The engine and its space, as the readers gave them.
    part: Part
    #: Of the points, whose owners are the table's columns.
    layout: Layout
    #: Of the scores of the sample.
    spread: float

    @classmethod
    def open(cls, model: FittedModel, settings: Settings) -> "Route":
        """Read the model on its sample."""
        sample, assembler = model.sample, Assembler(settings.engine, settings.guesses)
        if settings.counterexamples is not None:
            sample = stack_rows(model.schema, sample, settings.counterexamples)
        with model.running(sample) as inputs:
            if settings.output == "margin":
                model = _with_described_margin(model, inputs.final)
            readout = model.readout(
                inputs.final,
                output=settings.output,
                smoothing=settings.smoothing,
                floors=settings.floors,
            )
            final = Final(model.library, readout, model.name)
            if model.library.takes_texts:
                part = _part_of_words(final, model.library.words(sample[0]))
                return cls(model, settings, readout, part, Layout.plain(1), 0.0)
            if not model.steps:
                final = replace(final, discrete=settings.categorical[model.columns])
            scores = _finite(readout.function(inputs.final), sample.shape[0])
            part = assembler.behind(model.steps, final, inputs.first)
            is_wide = part.space.is_sparse and part.space.width > MOST_COLUMNS
            if is_wide and _is_cut(part, readout):
                whole = replace(assembler, engine="blackbox")
                part = _as_one(whole.behind(model.steps, final, inputs.first))
        layout = part.space.layout(settings.categorical[model.columns])
        owners = model.columns[layout.owners]
        layout = replace(layout, owners=owners, n_features=sample.shape[1])
        return cls(model, settings, readout, part, layout, float(np.ptp(scores)))

    def for_words(self, words: Words, columns: Indices, n_features: int) -> "Route":
        """The route of one text, whose words are these columns of a table."""
        layout = Layout(columns, n_features, np.zeros(len(columns), dtype=bool))
        part = replace(self.part, engine=words.engine)
        return replace(self, part=part, layout=layout)

    def falling_back(
        self,
        attempt: Callable[["Route", Indices], Iterable[tuple[Indices, Attributions]]],
        table: Table,
    ) -> Attributions:
        """Attribute each row by the first route on which it passes the gate.

        ``attempt(route, rows)`` yields those of the rows that pass, with their results.
        """
        route, parts, pending = self, [], np.arange(table.shape[0])
        while True:
            passed = list(attempt(route, pending))
            parts += passed
            for rows, _ in passed:
                pending = np.setdiff1d(pending, rows, assume_unique=True)
            if not len(pending):
                return gather(parts, table)
            route = route._more_general
            has_vectors = len(self.layout.owners) > self.layout.n_features
            is_gradual = self.part.engine.takes_steps and (
                has_vectors or self.categories.any()
            )
            if is_gradual and self.part.is_guess and route.part.is_black_box:
                warn(_OFF_THE_PATH)

    @cached_property
    def _more_general(self) -> "Route":
        """The next route: with no guesses, then with no engine, then with no margin."""
        model, settings = self.model, replace(self.settings, guesses=False)
        if self.part.is_guess and self.settings.guesses:
            return Route.open(model, settings)
        # With methods of the user's own, the link is likelier to fail than the engine.
        if self._claims_link and (model.is_custom or self.part.is_black_box):
            return Route.open(model.with_margin(None), settings)
        assert not self.part.is_black_box  # it assumes nothing, so all rows pass
        settings = replace(settings, engine="blackbox")
        return Route.open(model, settings)

    # What the model is like.

    @property
    def categories(self) -> Mask:
        """The input columns that the model itself reads as categories."""
        columns, mask = self.model.columns, np.zeros(self.layout.n_features, dtype=bool)
        mask[columns] = self.part.space.categories(len(columns))
        return mask

    @property
    def discrete(self) -> Mask:
        """The input columns that have no value between two observed ones."""
        return (
            self.settings.categorical | self.categories | not_numbers(self.model.sample)
        )

    def gaps(self, table: Table) -> Gaps:
        """The numbers in a table that the model reads as missing."""
        with self.model.running(self.model.sample) as inputs:
            read = self.part.space.sentinels(inputs.first)
        return find_gaps(self.model, table, read)

    @property
    def chunk_size(self) -> int:
        widths = len(self.layout.owners), self.layout.n_features, self.readout.n_scores
        return rows_per_chunk(max(widths))

    @property
    def sparse_chunk_size(self) -> int:
        """The same where a linear model keeps rows sparse, however wide they are."""
        is_sparse = self.model.schema.is_sparse and self.part.space.is_sparse
        is_linear = (
            isinstance(self.part.engine, LinearEngine) and not self.part.is_guess
        )
        return max(self.chunk_size, _SPARSE_ROWS * (is_sparse and is_linear))

    @property
    def needs_only_the_mean(self) -> bool:
        """Whether any reference acts exactly as its mean point does."""
        return self.part.engine.is_affine and _any_objective(self.readout).is_linear

    @property
    def has_guesses(self) -> bool:
        """Whether something was inferred from code of the user's own."""
        return self.part.is_guess or (self._claims_link and self.model.is_custom)

    @property
    def is_coupled(self) -> bool:
        return Cuts.COUPLING in self.part.engine.cuts(_any_objective(self.readout))

    @property
    def may_graze(self) -> bool:
        """Whether a step bends the paths, on their way to a model that jumps."""
        engine, objective = self.part.engine, _any_objective(self.readout)
        is_rough = roughness_of(engine, objective) is not Roughness.SMOOTH
        return (
            Cuts.BENDS in engine.cuts(objective) and is_rough and not engine.is_sampled
        )

    @property
    def cost(self) -> float:
        """About how many microseconds a path takes; infinity if it is not exact."""
        engine, objective = self.part.engine, _any_objective(self.readout)
        if engine.may_err(objective):
            return np.inf
        cost = engine.cost
        if not objective.is_linear:
            cost = 3 * (cost + self.readout.n_scores)
        return cost + 0.01 * self.layout.n_features

    @cached_property
    def typical_point(self) -> Array:
        """The usual size of each column of a point."""
        points = dense(self.points(take_rows(self.model.sample, slice(32)))[0])
        return np.median(np.abs(np.nan_to_num(points)), axis=0)

    @property
    def _claims_link(self) -> bool:
        # An explained margin is the model's own, wherever that may lead.
        return self.readout.own is not None and self.readout.output != "margin"

    # From tables to points.

    def chunks(self, table: Table) -> Iterator[tuple[slice, Table]]:
        for rows in slices(table.shape[0], self.sparse_chunk_size):
            yield rows, take_rows(table, rows)

    def scores(self, table: Table) -> Array:
        """The real model's scores, for any number of rows."""
        parts = []
        for _, part in self.chunks(table):
            with self.model.running(part) as inputs:
                parts.append(
                    _finite(self.readout.function(inputs.final), part.shape[0])
                )
        return np.vstack(parts, dtype=np.float64)

    def points(self, table: Table) -> tuple[Matrix, Layout]:
        """The rows as points, and the layout extended by their new levels."""
        with self.model.running(table) as inputs:
            return self._points(inputs, table)

    def locate(self, table: Table, *, with_outputs: bool = False) -> Points:
        """Points and scores together, running the column-wise steps only once."""
        readout, outputs = self.readout, None
        with self.model.running(table) as inputs:
            scores = _finite(readout.function(inputs.final), table.shape[0])
            if with_outputs and readout.own is not None and self._claims_link:
                outputs = as_scores(readout.own(inputs.final), len(scores))
            return Points(*self._points(inputs, table), scores, outputs)

    def with_categories_of(self, table: Table) -> "Route":
        """A route whose layout has codes for all the levels in ``table``."""
        route = self
        for _, part in self.chunks(table) if self.layout.levels else ():
            route = replace(route, layout=route.points(part)[1])
        return route

    def with_levels_of(self, rows: Points) -> "Route":
        return replace(self, layout=rows.layout) if self.layout.levels else self

    def _points(self, inputs: StepCache, table: Table) -> tuple[Matrix, Layout]:
        points, levels = self.part.space.points(inputs, self.layout.levels, read=table)
        return points, replace(self.layout, levels=levels)

    # Calls of the engine.

    def paths(
        self, rows: Points, objective: Objective, baselines: Matrix, weights: Array
    ) -> Paths:
        paths = Paths(rows.points, baselines, weights, objective, rows.layout)
        own = self.settings
        return replace(paths, n_steps=own.n_steps, seed=own.seed, tol=own.tol)

    def estimate(self, paths: Paths) -> Estimate:
        """The weighted mean of the paths' attributions."""
        engine = self.part.engine
        if not paths.objective.is_smooth:  # it must be ready to cut at the kink
            engine = Linked(*engine.unlinked())
        is_wide = self.chunk_size < self.sparse_chunk_size and paths.objective.is_linear
        if is_wide and isinstance(engine, LinearEngine):
            return engine.on_stored_columns(paths)
        with self.model.configured():
            return engine.estimate(paths)

    def estimate_pairs(
        self, starts: Points, ends: Points, objective: Objective
    ) -> Estimate:
        """The attributions from each start to the end at the same position."""
        engine, n = self.part.engine, len(ends.scores)
        paths = self.paths(ends, objective, starts.points, np.ones(n))
        if not engine.may_err(objective):
            with self.model.configured():
                return Estimate(engine.pairs(paths))
        # Each pair takes the steps of a lone baseline, and measures its own error.
        if engine.takes_pairs:
            both = self.estimate(replace(paths, weights=np.ones(1), is_paired=True))
            return Estimate(dense(both.values), dense(both.std_errors) ** 2)
        values = np.empty((n, paths.layout.n_features))
        variances, is_exact = np.zeros(values.shape), True
        for i in np.arange(n)[:, None]:
            one = replace(paths.of_rows(i), baselines=starts.points[i])
            estimate = self.estimate(replace(one, weights=np.ones(1)))
            values[i] = dense(estimate.values)
            if estimate.std_errors is not None:
                variances[i], is_exact = dense(estimate.std_errors) ** 2, False
        return Estimate(values, None if is_exact else variances)

    def per_path(self, paths: Paths, rows: Indices, baselines: Indices) -> Array:
        """Each path's attribution, of shape (len(rows), len(baselines), d)."""
        engine, weights = self.part.engine, np.ones(len(baselines))
        paths = replace(paths.of_rows(rows), baselines=paths.baselines[baselines])
        with self.model.configured():
            if not self._samples(paths):
                return engine.per_path(replace(paths, weights=weights))
            values = np.empty((len(rows), len(baselines), paths.layout.n_features))
            one = replace(self.as_one_of_many(paths), weights=weights[:1])
            one = replace(one, measures_error=False)
            for k, i in enumerate(baselines):
                own = replace(one, baselines=one.baselines[[k]], seed=one.seed + int(i))
                values[:, k] = dense(engine.estimate(own).values)
        return values

    def as_one_of_many(self, paths: Paths) -> Paths:
        """With the steps that :meth:`per_path` takes."""
        if paths.n_steps or not self._samples(paths):
            return paths
        return replace(paths, n_steps=_STEPS_FOR_ONE_OF_MANY)

    def effect_of(self, feature: int, paths: Paths) -> Array:
        with self.model.configured():
            return self.part.engine.effect_of(feature, paths)

    def gradient(self, points: Matrix, contrast: Array) -> Array | None:
        engine = self.part.engine
        return engine.gradient(points, contrast) if engine.has_gradient else None

    def may_err(self, objective: Objective) -> bool:
        return self.part.engine.may_err(objective)

    def n_calls(self, paths: Paths) -> int:
        return self.part.engine.n_calls(paths)

    def copied_scores(self, points: Matrix, layout: Layout) -> Array:
        """The scores of the engine's copy of the model."""
        with self.model.configured():
            return self.part.engine.scores(points, layout)

    def disagrees_with_model(self, rows: Points) -> Mask:
        """The rows for which the engine's copy of the model is not the model."""
        with self.model.configured():
            located = rows.points, rows.layout
            return disagreements(self.part, *located, rows.scores, self.spread)

    def compare(self, rows: Points, objective: Objective) -> tuple[Mask, Array]:
        """The same, and how far apart the two are in the objective."""
        copied = objective(self.copied_scores(rows.points, rows.layout))
        real = objective(rows.scores.astype(np.float64))
        return self.disagrees_with_model(rows), np.abs(copied - real)

    def _samples(self, paths: Paths) -> bool:
        engine = self.part.engine
        return engine.is_sampled or bool(engine.cuts(paths.objective))


def _with_described_margin(model: FittedModel, X: Any) -> FittedModel:
    """A registered regressor's margin is what comes before its last link."""
    final, predict = model.library.model, model.prediction_without_margin
    if predict is None or not registered(final):
        return model
    describe = partial(Assembler().describe, X=X, name="")
    return model.with_margin(described_margin(final, predict, X, describe))


def _part_of_words(final: Final, words: Words) -> Part:
    stage = final.stage(words.engine.name, _WORDS, takes_steps=True)
    block = Block.of(np.ones((1, 1)), interpolates=True)
    return Part.of(words.engine, block, final.readout.n_scores, stages=(stage,))


def _any_objective(readout: Readout) -> Objective:
    return readout.objective(np.zeros(1, dtype=np.intp), None)


def _is_cut(part: Part, readout: Readout) -> bool:
    """Whether its paths are cut into segments, which are dense."""
    is_linear = part.engine.unlinked()[0].is_affine
    return not is_linear and bool(part.engine.cuts(_any_objective(readout)))


def _as_one(part: Part) -> Part:
    reason = f"its members would be cut into segments of over {MOST_COLUMNS:,} columns"
    return replace(
        part, stages=(*part.stages[:-1], replace(part.stages[-1], reason=reason))
    )


def _finite(output: Any, n_rows: int) -> NDArray[Any]:
    scores = as_scores(output, n_rows)
    if (bad := ~np.isfinite(scores).all(axis=1)).any():
        raise ValueError(
            f"The model returned NaN or infinity for {bad.sum()} of {len(bad)} "
            "rows, which cannot be explained."
        )
    return scores
