"""The black-box engine: a staircase along each path.

A path is cut into steps. Within a step the features move one at a time, and each is
credited with the change that it makes. The credits telescope, so they are complete
for any model, and they tend to the integrated gradients as the steps narrow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._types import Array, Indices, Matrix, issparse
from ..base import Engine
from ..draws import Keys, derive, uniform
from ..errors import integrate, integrate_pairs
from ..lines import Lines, ramps
from ..objective import Objective
from ..paths import Estimate, Layout, PathBatch, Paths, Segments
from .calls import ModelOnLines
from .ends import corrections
from .shapley import Credits, Players, count_coalitions, staircase
from .splits import jumps_at_splits
from .steps import EXACT_ALONE, EXACT_MIXED, Trips

#: About how many numbers describe the steps that are worked on together.
CHUNK_CELLS = 2**19

# Flips that are too many to enumerate are walked in about twice this many orders.
_STEPS_FOR_FLIPS = 8
# With fewer steps than this, doubling them removes too little of the error to show it.
_FEWEST_FINER_STEPS = 8
# Few baselines take extra trips, about this many in all.
_EXTRA_TRIPS = 3
# Where steps are halved as needed, they must only be narrow enough to see most leaves.
_MOST_STEPS_AT_SPLITS = 128


@dataclass(frozen=True, eq=False)
class Plan:
    """The trips that are made to every row: one or more from each baseline."""

    baseline: Indices
    weights: Array
    n_steps: Indices
    keys: Keys
    shifts: Array

    @classmethod
    def of(cls, paths: Paths, effort: float = 1, has_splits: bool = False) -> "Plan":
        weights, n_steps = paths.weights, paths.n_steps
        if n_steps is None:
            # If the paths' errors are independent and fall as 1/steps, a given total
            # errs least with steps in proportion to about weight^0.7. The factor
            # gives each of 64 equal baselines 18 steps.
            budget = np.maximum(np.round(330 * weights**0.7), 8).astype(np.intp)
        else:
            budget = np.full(len(weights), n_steps)
        # At a jump across an oblique boundary, as in nearest neighbours, the shares
        # depend on where the knots fall, however close they are. So a large budget
        # is split between trips with different knots.
        n_trips = np.maximum((budget / 8) ** 0.25, 1).astype(np.intp)
        if has_splits:  # halving does what more trips and more steps would
            budget = np.minimum(budget, _MOST_STEPS_AT_SPLITS)
            n_trips = np.ones_like(n_trips)
        n_each = np.ceil(effort * budget / n_trips).astype(np.intp)
        if n_steps is None and not has_splits:
            # The shares of such a jump come in halves. Two looks at a few trips could
            # agree by chance, unless they take several, and not equally many.
            extra = weights / weights.sum() * max(_EXTRA_TRIPS + np.log2(effort), 0)
            n_trips += extra.astype(np.intp)
        elif n_steps and effort > 1:
            n_each = np.maximum(n_each, _FEWEST_FINER_STEPS)
        baseline, trip = ramps(n_trips)
        keys = derive(derive(np.zeros(1, np.uint64), paths.seed), baseline)
        # The trips of one baseline spread their knots evenly between each other's.
        shifts = (trip + uniform(derive(keys, 0))) / n_trips[baseline] - 0.5
        weights = (weights / n_trips)[baseline]
        return cls(baseline, weights, n_each[baseline], derive(keys, trip), shifts)

    def trips_from(self, baselines: Indices) -> tuple[Indices, Indices]:
        """The trips of these baselines: the position of each one's, and its number."""
        position, k = ramps(np.bincount(self.baseline)[baselines])
        return position, np.searchsorted(self.baseline, baselines)[position] + k


@dataclass(frozen=True, eq=False)
class BlackBoxEngine(Engine):
    """Integrated gradients of a model that can only be called.

    ``function`` maps points and their layout to the scores, of shape (n, K). Without
    ``n_steps``, heavier baselines get more steps, and smooth paths fewer.
    """

    name = "blackbox"
    takes_pairs = True

    function: Callable[[Matrix, Layout], Array]
    #: Some points, between which to see what kind of jumps the model has.
    sample: Matrix | None = None
    shares_jumps: bool = True
    is_sampled: bool = True
    _verdicts: dict[bytes, bool] = field(default_factory=dict)

    def scores(self, points: Matrix, layout: Layout) -> Array:
        return self.function(points, layout)

    def slopes(self, segments: Segments, objective: Objective) -> Array:
        """One step across each segment, where the middle ones are all flips."""
        layout = segments.layout
        credits = np.zeros((len(segments.first), segments.layout.n_features))
        at_once = replace(layout, flips=np.ones_like(layout.flips))
        for is_middle in (False, True):
            chosen = np.flatnonzero(segments.middle == is_middle)
            own = at_once if is_middle else layout
            # Enumerating the coalitions of the flips takes the most room.
            cells = len(layout.owners) + is_middle * 2**EXACT_ALONE // 16
            for some in slices(len(chosen), CHUNK_CELLS // (5 * cells)):
                i = chosen[some]
                lines = Lines.between(segments.starts[i], segments.ends[i], own)
                n_steps = np.full(len(i), _STEPS_FOR_FLIPS if is_middle else 1)
                keys = segments.keys[i]
                shifts = uniform(keys) - 0.5
                trips = Trips(objective.take(i), n_steps, False, keys, shifts)
                line, feature, values = staircase(self._on(lines), trips)
                np.add.at(credits, (i[line], feature), values)
        return layout.slopes_of(credits, segments.moves)

    def estimate(self, paths: Paths) -> Estimate:
        return integrate(self._by_steps, paths, keeps_sparse=True, screens=True)

    def pairs(self, paths: Paths) -> Matrix:
        return integrate_pairs(self._by_steps, paths)

    def n_calls(self, paths: Paths) -> int:
        """About how many rows :meth:`estimate` passes to the model, errors aside.

        By default a smooth model needs less than half of this.
        """
        plan = Plan.of(paths)
        n_rows = paths.rows.shape[0]
        # Look at a sample of the lines, in which trips count by their steps.
        size = np.clip(CHUNK_CELLS // paths.width, 1, 256)
        levels = (np.arange(size) + 0.5) / size
        trip = np.searchsorted(np.cumsum(plan.n_steps), levels * plan.n_steps.sum())
        row = (uniform(derive(plan.keys[trip], np.arange(size))) * n_rows).astype(int)
        calls = _count_calls(_lines(paths, plan, row, trip), plan.n_steps[trip])
        return round(n_rows * plan.n_steps.sum() * np.mean(calls / plan.n_steps[trip]))

    def _by_steps(self, batch: PathBatch, effort: float) -> Matrix:
        """The black box's :class:`Rule`."""
        paths, rows, is_adaptive = batch.paths, batch.row, batch.paths.n_steps is None
        has_splits = is_adaptive and self._has_splits(paths.layout)
        plan = Plan.of(paths, effort, has_splits)
        pairs, trips = plan.trips_from(batch.baseline)
        shape = len(rows), paths.layout.n_features

        def credits() -> Iterator[Credits]:
            for some in slices(len(trips), _chunk_size(paths, plan.n_steps[trips])):
                pair, trip = pairs[some], trips[some]
                model = self._on(_lines(paths, plan, rows[pair], trip))
                objective = paths.objective.take(rows[pair])
                draws = plan.keys[trip], plan.shifts[trip]
                own = Trips(
                    objective, plan.n_steps[trip], is_adaptive, *draws, has_splits
                )
                found = staircase(model, own)
                for line, feature, values in (found, *corrections(model, own, found)):
                    yield Credits(
                        pair[line], feature, values * plan.weights[trip[line]]
                    )

        if issparse(paths.rows):
            return _sparse_sum(credits(), shape)
        total = np.zeros(shape)
        for pair, feature, values in credits():
            np.add.at(total.ravel(), pair * shape[1] + feature, values)
        return total

    def _has_splits(self, layout: Layout) -> bool:
        """Found out once, but only here is it known which columns must not glide."""
        key = layout.flips.tobytes()
        if self.sample is not None and key not in self._verdicts:
            scores = partial(self.scores, layout=layout)
            try:
                self._verdicts[key] = jumps_at_splits(scores, self.sample, layout)
            except Exception:  # these paths are not the user's, so it may refuse them
                self._verdicts[key] = False
        return self._verdicts.get(key, False)

    def _on(self, lines: Lines) -> ModelOnLines:
        return ModelOnLines(partial(self.scores, layout=lines.layout), lines)


def _lines(paths: Paths, plan: Plan, row: Indices, trip: Indices) -> Lines:
    batch = PathBatch(paths, row, plan.baseline[trip])
    return Lines.between(batch.starts, batch.ends, paths.layout)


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
    return n_steps * step + flips + 1 + 4 * ((gliding > 1) & (n_steps > 1))


def _chunk_size(paths: Paths, n_steps: Indices) -> int:
    """How many trips, of about so many steps, fit in memory."""
    width = paths.width
    per_step = max(width, paths.objective.contrast.shape[1])
    coalitions = 2 ** min(width, EXACT_ALONE) // 16
    return int(CHUNK_CELLS / ((2 * n_steps.mean() + 3) * per_step + coalitions))


def _sparse_sum(credits: Iterator[Credits], shape: tuple[int, int]) -> Matrix:
    """Add up the credits of each line."""
    parts = [sparse.coo_array(shape)]
    for row, feature, values in credits:
        parts.append(sparse.coo_array((values, (row, feature)), shape=shape))
        parts[-1].sum_duplicates()
    values = np.concatenate([part.data for part in parts])
    cells = np.concatenate([part.coords for part in parts], axis=1)
    total = sparse.csr_array((values, tuple(cells)), shape=shape)
    total.eliminate_zeros()
    return total
