"""The black-box engine: a staircase along each path.

A path is cut into steps. Within a step the features move one at a time, and each is
credited with the change that it makes. The credits telescope, so they are complete
for any model, and they tend to the integrated gradients as the steps narrow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._inputs import Matrix
from ..._models.space import Space
from ..base import Engine, Paths
from .calls import Model
from .draws import Keys, derive, uniform
from .knots import Trips, place
from .lines import Array, Indices, Lines, differs, ramps
from .shapley import Players, count_coalitions, share
from .steps import EXACT_ALONE, EXACT_MIXED, Steps

#: About how many numbers describe the steps that are worked on together.
CHUNK_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class Plan:
    """The trips that are made to every row: one or more from each baseline."""

    baseline: Indices
    weights: Array
    n_steps: Indices
    keys: Keys

    @classmethod
    def of(cls, weights: Array, n_steps: int | None, seed: int) -> "Plan":
        if n_steps is None:
            budget = np.maximum(np.round(330 * weights**0.7), 8).astype(np.intp)
        else:
            budget = np.full(len(weights), n_steps)
        # At a jump across an oblique boundary, as in nearest neighbours, the shares
        # depend on where the knots fall, however close they are. So a large budget
        # is split between trips with different knots.
        n_trips = np.maximum((budget / 8) ** 0.25, 1).astype(np.intp)
        baseline, trip = ramps(n_trips)
        return cls(
            baseline,
            (weights / n_trips)[baseline],
            (budget[baseline] + trip) // n_trips[baseline],
            derive(derive(derive(np.zeros(1, np.uint64), seed), baseline), trip),
        )


@dataclass(frozen=True, eq=False)
class BlackBoxEngine(Engine):
    """Integrated gradients of a model that can only be called.

    Parameters
    ----------
    function : callable
        From the model's input to its scores, a float64 array of shape (n, K).
    n_steps : int or None
        The steps spent on each path. None gives more to heavier baselines, and
        fewer to paths along which the output is smooth.
    seed : int
        Fixes the knots and the orders in which features move.
    """

    name = "blackbox"

    function: Callable[[Any], Array]
    n_steps: int | None
    seed: int

    def scores(self, points: Matrix, space: Space) -> Array:
        return self.function(space.decode(points))

    def attribute(self, paths: Paths) -> Matrix:
        plan = Plan.of(paths.weights, self.n_steps, self.seed)
        shape = (paths.rows.shape[0], paths.space.n_features)
        credits = (self._credit(paths, plan, *chunk) for chunk in _chunks(paths, plan))
        if sparse.issparse(paths.rows):
            return _sparse_sum(credits, shape)
        total = np.zeros(shape)
        for row, feature, values in credits:
            np.add.at(total.ravel(), row * shape[1] + feature, values)
        return total

    def n_calls(self, paths: Paths) -> int:
        """About how many rows :meth:`attribute` would pass to the model.

        By default a smooth model needs less than half of this.
        """
        plan = Plan.of(paths.weights, self.n_steps, self.seed)
        n_rows = paths.rows.shape[0]
        # Look at a sample of the lines, in which trips count by their steps.
        size = np.clip(CHUNK_CELLS // _width(paths), 1, 256)
        levels = (np.arange(size) + 0.5) / size
        trip = np.searchsorted(np.cumsum(plan.n_steps), levels * plan.n_steps.sum())
        row = (uniform(derive(plan.keys[trip], np.arange(size))) * n_rows).astype(int)
        calls = _count_calls(_lines(paths, plan, row, trip), plan.n_steps[trip])
        return round(n_rows * plan.n_steps.sum() * np.mean(calls / plan.n_steps[trip]))

    def _credit(
        self, paths: Paths, plan: Plan, row: Indices, trip: Indices
    ) -> tuple[Indices, Indices, Array]:
        """The rows, features and weighted shares of some trips to some rows."""
        lines = _lines(paths, plan, row, trip)
        model = Model(partial(self.scores, space=paths.space), lines)
        trips = Trips(
            contrast=paths.contrast[row],
            link=paths.link,
            n_steps=plan.n_steps[trip],
            adaptive=self.n_steps is None,
            keys=plan.keys[trip],
        )
        steps = Steps.between(place(model, trips), model, trips)
        players = Players.of(differs(steps.start, steps.end), steps.line, lines)
        line = steps.line[players.step]
        values = share(model, steps, players) * plan.weights[trip][line]
        return row[line], players.feature, values


def _lines(paths: Paths, plan: Plan, row: Indices, trip: Indices) -> Lines:
    start, end = paths.baselines[plan.baseline[trip]], paths.rows[row]
    return Lines.between(start, end, paths.space)


def _count_calls(lines: Lines, n_steps: Indices) -> Array:
    """The calls that each line needs, if its output changes at an even rate."""
    line = np.arange(len(n_steps))
    gliding = Players.of(lines.velocity != 0, line, lines).count
    flipping = Players.of(lines.flips, line, lines).count
    alone = gliding == 0
    n_steps = np.maximum(n_steps, 1 + (~alone & (flipping > 0)))
    step = count_coalitions(gliding, np.full_like(line, 2), np.zeros_like(line))
    flips = count_coalitions(
        flipping,
        np.maximum(np.where(alone, 2 * n_steps, n_steps // 2), 2),
        np.where(alone, EXACT_ALONE, EXACT_MIXED),
    )
    return n_steps * step + flips + 1


def _width(paths: Paths) -> int:
    """The most columns that a path can need."""
    if not sparse.issparse(paths.rows):
        return paths.rows.shape[1]
    ends = (paths.rows, paths.baselines)
    return int(sum(np.diff(end.indptr).max(initial=1) for end in ends))


def _chunks(paths: Paths, plan: Plan) -> Iterator[tuple[Indices, Indices]]:
    """Every pair of a row and a trip, in parts that fit in memory."""
    width = _width(paths)
    per_step = max(width, paths.contrast.shape[1])
    coalitions = 2 ** min(width, EXACT_ALONE) // 16
    cells = (2 * plan.n_steps.mean() + 3) * per_step + coalitions
    size, n_trips = max(1, int(CHUNK_CELLS / cells)), len(plan.n_steps)
    for pairs in slices(paths.rows.shape[0] * n_trips, size):
        yield np.divmod(np.arange(pairs.start, pairs.stop), n_trips)


def _sparse_sum(
    credits: Iterator[tuple[Indices, Indices, Array]], shape: tuple[int, int]
) -> Matrix:
    """Add up credits that come in the order of their rows."""
    parts = [sparse.coo_array(shape)]
    for row, feature, values in credits:
        parts.append(sparse.coo_array((values, (row, feature)), shape=shape))
        parts[-1].sum_duplicates()
    row, feature, values = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("row", "col", "data")
    )
    total = sparse.csr_array((values, (row, feature)), shape=shape)
    total.eliminate_zeros()
    return total
