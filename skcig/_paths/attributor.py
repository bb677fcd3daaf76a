"""A model, its engine and a reference, joined to attribute one chunk of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._engines.base import Engine, Paths, SmoothEngine
from .._engines.blackbox import BlackBoxEngine
from .._engines.dispatch import allowed_error
from .._engines.linear import LinearEngine
from .._inputs import Matrix, Table, dense, take_rows
from .._models.path_model import Located, PathModel
from .._models.readouts import Question
from .._reference import adaptive_attributions

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# A black box that gets one baseline would spend on it what it means for a reference.
_STEPS_FOR_ONE_OF_MANY = 12


@dataclass(frozen=True, eq=False)
class Reference:
    """Weighted baselines, as points, with the model's scores for them."""

    points: Matrix
    weights: Array
    scores: Array
    base: Array


@dataclass(frozen=True, eq=False)
class Sampling:
    """Settings of ``support="adaptive"``; ``covariance`` is that of the outputs."""

    tol: float
    seed: int
    covariance: Array


@dataclass(frozen=True, eq=False)
class Attributions:
    """Values of shape (n, d), and what they should add up to."""

    values: Matrix
    outputs: Array
    base_values: Array
    allowed: Array
    std_errors: Array | None = None

    @property
    def residuals(self) -> Array:
        totals = np.asarray(self.values.sum(axis=1)).ravel()
        return self.outputs - self.base_values - totals


@dataclass(frozen=True, eq=False)
class Attributor:
    """Attributes rows against a reference. Holds no state that a call changes."""

    engine: Engine
    model: PathModel

    @property
    def chunk_size(self) -> int:
        space = self.model.space
        widths = (len(space.owners), space.n_features, self.model.readout.n_scores)
        return rows_per_chunk(max(widths))

    @property
    def needs_only_the_mean(self) -> bool:
        """Whether any reference acts exactly as its mean point does."""
        linear = isinstance(self.engine, LinearEngine)
        return linear and self.model.readout.link.is_identity

    def scores(self, table: Table) -> Array:
        """The real model's scores, for any number of rows."""
        return np.vstack([self.model.scores(part) for _, part in self._chunks(table)])

    def knowing(self, table: Table) -> "Attributor":
        """An attributor whose space has codes for all the levels in ``table``."""
        model = self.model
        for _, part in self._chunks(table) if model.space.encoding.levels else ():
            model = replace(model, space=model.points(part)[1])
        return replace(self, model=model)

    def reference(
        self, baselines: Table, weights: Array, scores: Array, *, condense: bool = True
    ) -> Reference:
        """Locate baselines, all of whose levels this attributor must know."""
        base = weights @ self.model.readout.link(scores)
        parts = (
            (weights[rows], self.model.points(part)[0])
            for rows, part in self._chunks(baselines)
        )
        is_sparse = self.model.space.encoding.schema.is_sparse
        if condense and self.needs_only_the_mean:
            mean = np.atleast_2d(sum(w @ points for w, points in parts))
            mean = sparse.csr_array(mean) if is_sparse else mean
            return Reference(mean, np.ones(1), base[None], base)
        blocks = [points for _, points in parts]
        points = sparse.vstack(blocks, format="csr") if is_sparse else np.vstack(blocks)
        return Reference(points, weights, scores, base)

    def paths(self, rows: Located, question: Question, reference: Reference) -> Paths:
        return Paths(
            rows.points,
            reference.points,
            reference.weights,
            question.contrast,
            self.model.readout.link,
            rows.space,
        )

    def attribute(
        self,
        rows: Located,
        question: Question,
        reference: Reference,
        sampling: Sampling | None = None,
    ) -> Attributions:
        """Integrate from the reference to the rows (eq. 23)."""
        paths = self.paths(rows, question, reference)
        outputs = question.answer(paths.link(rows.scores))
        base_values = question.answer(reference.base)
        if sampling is None:
            values, errors = self.engine.attribute(paths), None
        else:
            totals = outputs - base_values
            values, errors = self._sample(paths, rows, reference, totals, sampling)
        # Rounding is relative to the largest number on the way, on either scale.
        slope = paths.link.mean_slope(rows.scores, rows.scores, question.contrast)
        largest = np.maximum(np.abs(rows.scores), np.abs(reference.scores).max())
        size = (np.abs(slope) * largest).sum(axis=1) + np.abs(outputs)
        size += np.abs(base_values) + np.asarray(abs(values).sum(axis=1)).ravel()
        allowed = allowed_error(self.engine, rows.precision) * size
        return Attributions(values, outputs, base_values, allowed, errors)

    def per_path(self, paths: Paths, rows: Indices, baselines: Indices) -> Array:
        """Each path's attribution, of shape (len(rows), len(baselines), d)."""
        engine, one = self.engine, replace(paths, weights=np.ones(1))
        values = np.empty((len(rows), len(baselines), paths.space.n_features))
        if len(rows) < len(baselines) and not isinstance(engine, BlackBoxEngine):
            # A path walked backward has the opposite attribution: loop over the few.
            one = replace(one, rows=paths.baselines[baselines])
            for k, i in enumerate(rows):
                contrast = paths.contrast[[i]].repeat(len(baselines), axis=0)
                back = replace(one, baselines=paths.rows[[i]], contrast=contrast)
                values[k] = -dense(engine.attribute(back))
            return values
        one = replace(one, rows=paths.rows[rows], contrast=paths.contrast[rows])
        for k, i in enumerate(baselines):
            forth = replace(one, baselines=paths.baselines[[i]])
            values[:, k] = dense(self._engine_for_one(i).attribute(forth))
        return values

    def _engine_for_one(self, baseline: int) -> Engine:
        if not isinstance(self.engine, BlackBoxEngine):
            return self.engine
        n_steps = self.engine.n_steps or _STEPS_FOR_ONE_OF_MANY
        return replace(
            self.engine, n_steps=n_steps, seed=self.engine.seed + int(baseline)
        )

    def reseeded(self) -> "Attributor":
        """The attributor with its randomness, if it has any, fixed."""
        if isinstance(self.engine, BlackBoxEngine):
            return replace(self, engine=replace(self.engine, seed=0))
        return self

    def _sample(
        self,
        paths: Paths,
        rows: Located,
        reference: Reference,
        totals: Array,
        sampling: Sampling,
    ) -> tuple[Array, Array]:
        """Appendix A: integrate from a sample of the reference, sized for each row."""
        readout, contrast = self.model.readout, paths.contrast
        held = paths.link if readout.output == "margin" else readout.constrained
        gaps = held(reference.scores)
        variance = np.einsum("nk,kl,nl->n", contrast, sampling.covariance, contrast)
        result = adaptive_attributions(
            paths.weights,
            gaps - paths.weights @ gaps,
            partial(self.per_path, paths),
            totals=totals,
            spread=np.sqrt(np.maximum(variance, 0)),
            tol=sampling.tol,
            seed=sampling.seed,
            **self._control_variate(paths, rows.scores),
        )
        return result.values, result.std_errors

    def _control_variate(self, paths: Paths, scores: Array) -> dict[str, Any]:
        """∇f(x) ⊙ (x - xᵢ) of eq. 41, and its mean of eq. 42."""
        if not isinstance(self.engine, SmoothEngine):
            return {}
        slope = np.array(paths.link.mean_slope(scores, scores, paths.contrast))
        gradient, ends = self.engine.gradient(paths.rows, slope), dense(paths.rows)

        def linear(row: int, baselines: Indices) -> Array:
            moves = ends[row] - dense(paths.baselines[baselines])
            return paths.space.fold(gradient[row] * moves)

        mean_moves = ends - paths.weights @ paths.baselines
        return {
            "linear": linear,
            "linear_mean": paths.space.fold(gradient * mean_moves),
        }

    def _chunks(self, table: Table) -> Iterator[tuple[slice, Table]]:
        for rows in slices(table.shape[0], self.chunk_size):
            yield rows, take_rows(table, rows)
