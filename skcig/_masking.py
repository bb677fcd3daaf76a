"""A model's response as features are masked in order of attribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._chunks import rows_per_chunk, slices
from ._inputs import Schema, dense, take_rows
from ._inputs.mixing import gather_cells, stack_rows
from ._model.fitted import FittedModel
from ._model.predictions import predict_labels, predict_values, probability_of
from ._types import Array, Indices, Matrix, Table, issparse

_BACKGROUND_ROWS = 256


@dataclass(frozen=True, eq=False)
class Response:
    """How strongly a model speaks for each row's target.

    That is a classifier's probability of the class. A regressor's target is a side of
    its ``mean`` prediction, 1 for above and -1 for below, and the response is how far
    it predicts to that side. Unsigned, the curves of high and low rows would cancel.
    """

    model: FittedModel
    #: None for a classifier.
    mean: float | None = None
    #: The one to follow, of a regressor with several outputs.
    output: int | None = None

    def predicted(self, table: Table, n_jobs: int | None = None) -> NDArray[Any]:
        """The class, or the side, that the model gives each row."""
        if self.mean is None:
            return predict_labels(self.model, table, n_jobs)
        values = predict_values(self.model, table, self.output, n_jobs)
        return np.where(values >= self.mean, 1, -1)

    def __call__(self, table: Table, targets: NDArray[Any]) -> Array:
        if self.mean is None:
            return probability_of(self.model, table, targets)
        return targets * (predict_values(self.model, table, self.output) - self.mean)


@dataclass(frozen=True, eq=False)
class Masking:
    """What replaces a masked value, and how many features are masked at each step."""

    response: Response
    #: Each masked value is that feature's in a random one of these rows. With None it
    #: is drawn from N(0, 1).
    background: Table | None
    #: The most steps from no features to all of them.
    n_steps: int
    #: Consumed row by row, so that the draws do not depend on chunking.
    rng: np.random.Generator

    @property
    def counts(self) -> Indices:
        """The number of top features that are deleted, or inserted, at each step."""
        n_features = len(self.response.model.schema.names)
        counts = np.linspace(0, n_features, min(n_features, self.n_steps) + 1)
        return counts.round().astype(np.intp)

    @property
    def fractions(self) -> Array:
        return self.counts / self.counts[-1]

    def curves(
        self, table: Table, attributions: Matrix, targets: NDArray[Any], insert: bool
    ) -> Array:
        """Each row's response for its target, at each step."""
        parts = [
            self._trace(
                take_rows(table, r), ranks_of(attributions[r]), targets[r], insert
            )
            for r in slices(table.shape[0], rows_per_chunk(table.shape[1]))
        ]
        return np.concatenate(parts)

    def gain(self, table: Table, attributions: Matrix, targets: NDArray[Any]) -> Array:
        """Each row's area under insertion, less its area under deletion."""
        inserted = self.curves(table, attributions, targets, insert=True)
        deleted = self.curves(table, attributions, targets, insert=False)
        return np.asarray(np.trapezoid(inserted - deleted, self.fractions))

    def _trace(
        self, table: Table, ranks: Indices, targets: NDArray[Any], insert: bool
    ) -> Array:
        schema, n_rows, counts = self.response.model.schema, len(ranks), self.counts
        if self.background is None:
            drawn = schema.conform(self.rng.standard_normal(table.shape))
        else:
            donors = self.rng.random(table.shape) * self.background.shape[0]
            drawn = gather_cells(self.background, donors.astype(np.intp))
        pool = stack_rows(schema, table, drawn)
        outputs = np.empty(n_rows * len(counts))
        for batch in slices(len(outputs), rows_per_chunk(pool.size // n_rows)):
            rows, steps = np.divmod(np.arange(batch.start, batch.stop), len(counts))
            mixed = _mix(pool, ranks, rows, counts[steps], insert)
            outputs[batch] = self.response(mixed, targets[rows])
        return outputs.reshape(n_rows, len(counts))


def update_background(
    schema: Schema, earlier: Table | None, seen: float, table: Table, weights: Array
) -> Table:
    """A few rows that stand for ``table`` and for ``earlier``, of weight ``seen``."""
    rows = _thin(table, weights)
    if earlier is None:
        return rows
    shares = np.repeat([seen, weights.sum()], _BACKGROUND_ROWS)
    return _thin(stack_rows(schema, earlier, rows), shares)


def _thin(table: Table, weights: Array) -> Table:
    """Stand for a weighted table by a few rows of equal weight."""
    size = _BACKGROUND_ROWS
    # One row from each equal share of the weight; jittered, as data can be periodic.
    places = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    ends = np.cumsum(weights)
    return take_rows(table, np.searchsorted(ends[:-1], places * ends[-1], side="right"))


def ranks_of(attributions: Matrix) -> Indices:
    """0 for each row's largest attribution. A tie goes to the earlier column."""
    order = np.argsort(-dense(attributions), axis=1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=1)
    return ranks


def _mix(
    pool: Table, ranks: Indices, rows: Indices, counts: Indices, insert: bool
) -> Table:
    """The ``rows`` of the pool's upper half, with masked cells from its lower half."""
    if not issparse(pool):
        masked = (ranks[rows] < counts[:, None]) != insert
        return gather_cells(pool, rows[:, None] + len(ranks) * masked)
    own, drawn = pool[rows], pool[rows + len(ranks)]
    for part, is_drawn in ((own, False), (drawn, True)):
        i = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
        masked = (ranks[rows[i], part.indices] < counts[i]) != insert
        part.data[masked != is_drawn] = 0
    return own + drawn
