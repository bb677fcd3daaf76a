"""Choosing the few baselines that stand for a reference, and measuring their error.

Some training rows serve as *probes*. The attributions of one set choose the baselines,
and those of a second measure the error, and so say when there are enough.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil

import numpy as np
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._engines.objective import Objective
from .._engines.paths import Paths
from .._inputs import dense, take_rows
from .._model.readouts import Classification, Regression, SeveralOutputs
from .._reference import (
    LARGEST_HERD,
    Likeness,
    Support,
    herded_support,
    herder,
    spare_rows,
    thin,
    thinned_size,
)
from .._types import Array, Indices, Matrix
from .integrator import Integrator
from .neutral import Neutrality, Population
from .route import Points, Route

#: The size that "auto" tries first, and the one it takes where paths are expensive.
_FIRST, _FEW = 32, 64
#: It stops this many standard errors below ``tol``, as the probes are few; but within
#: these shares of it. A herd's error falls about as this power of its size.
_CAUTION, _AIMS, _FALL = 3, (0.75, 0.88), 1.1
_USUAL_TOL = 0.02
#: The median row may err by this many times as much as all the rows together.
_LENIENCE = 1.5
#: A path is expensive if it is not exact, or takes more microseconds than this.
_EXPENSIVE = 300
# The probes of each of the two sets, and the candidates. All shrink, by at most
# _MOST_SHRINKING, where their paths would take more than _PATIENCE microseconds.
_N_PROBES, _N_CANDIDATES, _PATIENCE, _MOST_SHRINKING = (64, 64), 2048, 3e6, 0.375
_EXPENSIVE_PROBES, _MOST_EXPENSIVE_FEATURES = 6, 2000
# Where a path may graze a split, a few rows hold most of the error.
_GRAZING_PROBES = 48
_SKETCH = 48  # the most numbers to keep of a path's attribution
_MANY_CLASSES = 20


@dataclass(frozen=True, eq=False)
class Choice:
    """Baselines, among the rows of a :class:`Neutrality`."""

    #: Spare rows have weight 0.
    support: Support
    #: The distance from the full reference's attributions, as a share of their size.
    error: float
    #: Its root mean square for each feature.
    feature_errors: Array  # (d,)
    #: The standard error of ``error``, as a share of it.
    doubt: float = 0.0


@dataclass(frozen=True, eq=False)
class Herding:
    """The supports of one neutral reference, which shares its time with others.

    With ``by_class`` they are not neutral until they are reweighted for a class. Each
    of several outputs counts in its ``units``, so that a small one is served too.
    """

    route: Route
    fit: Neutrality
    n_references: int = 1
    by_class: bool = False
    units: Array | None = None
    #: The class or output to measure on. The support is not chosen by it.
    target: int | None = None
    _yardsticks: dict[int, tuple[Array, float]] = field(
        default_factory=dict, init=False
    )

    def herded(self, n_baselines: int | str) -> Choice:
        """At most so many baselines; or for "auto", enough."""
        is_auto = isinstance(n_baselines, str) and not self._is_expensive
        size = _FEW if isinstance(n_baselines, str) else n_baselines
        # Where twice that size is all the rows, there is little to gain.
        if len(self.full.rows) <= size * (1 + is_auto):
            return self.unmeasured(self.full, 0.0)
        if self.by_class:
            return self._with_spare_rows(LARGEST_HERD if is_auto else max(size, 2))
        if self._is_expensive:
            return self.measured(self.by_features(size))
        n = self._n_rows(self._scaled(_N_CANDIDATES))
        likeness = replace(self._likeness, attributions=self._sketches, n_candidates=n)
        if is_auto:
            return self._enough(likeness)
        support = herded_support(self.full.weights, self._gaps, likeness, size)
        return self.measured(self.full.subset(support))

    def _enough(self, likeness: Likeness) -> Choice:
        """Grow a herd to the size that should meet ``tol``, until it does."""
        every = Support(np.arange(len(self.full.rows)), self.full.weights)
        herd_of, size = herder(every, self._gaps, likeness, LARGEST_HERD), _FIRST
        while True:
            choice = self.measured(self.full.subset(herd_of(size)))
            share = np.clip(1 / (1 + _CAUTION * choice.doubt), *_AIMS)
            if choice.error <= (aim := share * self.route.settings.tol):
                return choice
            # Far from the aim the forecast is rough, and a herd never shrinks.
            growth = min(1.02 * (choice.error / aim) ** (1 / _FALL), 4)
            if size == LARGEST_HERD:
                break
            size = min(8 * ceil(size * growth / 8), LARGEST_HERD)
        if self.route.settings.tol >= _USUAL_TOL:
            return choice
        # Beyond one herd, the error falls as that of a sample does.
        size = ceil(size * (choice.error / aim) ** 2)
        if 2 * size >= len(self.full.rows):
            return self.unmeasured(self.full, 0.0)
        support = herded_support(self.full.weights, self._gaps, likeness, size)
        return self.measured(self.full.subset(support))

    def by_features(self, size: int) -> Support:
        """A herd that takes no attributions to choose."""
        gaps = self._gaps[:, : 0 if self.by_class else None]
        herd = herded_support(self.full.weights, gaps, self._likeness, size)
        return self.full.subset(herd)

    def measured(self, support: Support) -> Choice:
        """Compare a support with a far larger one, on the second set of probes."""
        if len(support.rows) == len(self.full.rows):
            return self.unmeasured(support, 0.0)
        if (
            self._is_expensive
            and self.route.layout.n_features > _MOST_EXPENSIVE_FEATURES
        ):
            return self.unmeasured(support, np.nan)
        size = 4 * len(support.rows)
        if not self._is_expensive:
            finer = max(_USUAL_TOL / self.route.settings.tol, 1) ** 2
            most = round(2 * self._scaled(_N_CANDIDATES) * finer)
            size = max(size, self._n_rows(most))
        if size not in self._yardsticks:
            larger = (
                self.by_features(size) if self._is_expensive else self._thinned(size)
            )
            self._yardsticks[size] = self._attribute(larger)
        own, own_noise = self._attribute(support)
        wanted, noise = self._yardsticks[size]
        misses, sizes = (own - wanted) ** 2, (wanted**2).sum(axis=1)
        squares, whole = misses.mean(axis=0), sizes.mean() or 1.0
        spread = np.std(misses.sum(axis=1) / (squares.sum() or 1.0) - sizes / whole)
        # Take off the engine's own noise, as far as so few rows can tell it.
        real = max(1 - (own_noise + noise) / (squares.sum() or 1.0), 0.25)
        # A few rows with huge attributions must not hide the error of all the others.
        typical = np.median(misses.sum(axis=1) / np.where(sizes > 0, sizes, np.inf))
        error = np.sqrt(real * max(squares.sum() / whole, typical / _LENIENCE**2))
        doubt = spread / 2 / np.sqrt(len(sizes))
        return Choice(support, error, np.sqrt(real * squares), doubt)

    def unmeasured(self, support: Support, error: float) -> Choice:
        return Choice(support, error, np.zeros(self.route.layout.n_features))

    @cached_property
    def full(self) -> Support:
        return self.fit.full()

    @property
    def centre(self) -> Array | None:
        """What an :class:`Integrator` needs to make a support neutral."""
        centre = self.route.readout.constrained_of(self.fit.reached[None])[0]
        return centre if self.by_class else None

    def _with_spare_rows(self, size: int) -> Choice:
        """A herd with no constraint, and what it lacks to be neutral in any class."""
        herd = self.by_features(size)
        gaps = self.fit.gaps
        spare = self.full.rows[spare_rows(gaps[herd.rows], gaps[self.full.rows])]
        support = Support(
            np.append(herd.rows, spare), np.pad(herd.weights, (0, len(spare)))
        )
        return self.measured(support)

    @cached_property
    def _gaps(self) -> Array:
        return self.fit.gaps[self.full.rows]

    @cached_property
    def _is_expensive(self) -> bool:
        return self.route.cost > _EXPENSIVE

    def _scaled(self, count: int) -> int:
        n_paths = sum(_N_PROBES) * _N_CANDIDATES * max(self.n_references / 4, 1)
        share = np.sqrt(_PATIENCE / (n_paths * self.route.cost))
        return round(count * np.clip(share, _MOST_SHRINKING, 1))

    def _n_rows(self, most: int) -> int:
        """Enough rows to stand for all, of which the light ones hardly matter."""
        tol = min(self.route.settings.tol, _USUAL_TOL)
        return min(thinned_size(self.full.weights, (tol / 8) ** 2), most)

    @cached_property
    def _likeness(self) -> Likeness:
        layout = self.route.layout
        coded = np.isin(range(len(layout.owners)), list(layout.levels))
        return Likeness(self._points, coded)

    def _points(self, rows: Indices) -> Matrix:
        table = take_rows(self.fit.population.table, self.full.rows[rows])
        return self.route.points(table)[0]

    def _thinned(self, size: int) -> Support:
        return self.full.subset(thin(self.full.weights, size))

    @cached_property
    def _probes(self) -> list[Indices]:
        """Two sets of rows, which are drawn by their values and frequencies alone."""
        population = self.fit.population
        distinct = population.merged(population.frequencies)
        n = _GRAZING_PROBES if self.route.may_graze else _EXPENSIVE_PROBES
        sizes = [0, n] if self._is_expensive else map(self._scaled, _N_PROBES)
        ends = np.cumsum([*sizes])
        drawn = distinct.rows[thin(distinct.weights, ends[-1]).rows]
        return np.split(drawn, ends[:-1] * len(drawn) // ends[-1])

    def _start(
        self, probes: int, support: Support
    ) -> tuple[Integrator, Points, Objective]:
        """What it takes to integrate from a support to a set of probes."""
        population, readout = self.fit.population, self.route.readout
        baselines = replace(population.take(support.rows), frequencies=support.weights)
        route = self.route.with_categories_of(baselines.table)
        rows = route.locate(take_rows(population.table, self._probes[probes]))
        targets = np.arange(len(rows.scores)) % readout.n_scores
        if isinstance(readout, SeveralOutputs):  # the last class of each in turn
            lasts = np.cumsum([part.n_classes for part in readout.parts]) - 1
            targets = np.resize(lasts, len(targets))
        if self.target is not None:
            targets = np.full(len(targets), self.target)
        elif isinstance(readout, Classification):
            targets = readout.predicted(rows.scores.astype(np.float64))
        integrator = Integrator.of(route, baselines, centre=self.centre, condense=False)
        objective = readout.objective(targets, None)
        if self.units is not None:
            contrast = objective.contrast / self.units[targets, None]
            objective = replace(objective, contrast=contrast)
        return integrator, rows, objective

    def _attribute(self, support: Support) -> tuple[Array, float]:
        """The probes' attributions, and the square of the engine's error in them."""
        integrator, rows, objective = self._start(1, support)
        result = integrator.attribute(rows, objective)
        errors = np.zeros(1) if result.step_errors is None else result.step_errors
        return dense(result.values), float(np.mean(errors**2))

    def _sketches(self, candidates: Indices) -> Array:
        """Each candidate's attributions to the probes, in few numbers each.

        Summing features at random, with random signs, keeps inner products on average.
        """
        support = Support(self.full.rows[candidates], np.ones(len(candidates)))
        integrator, rows, objective = self._start(0, support)
        paths: Paths = integrator.paths(rows, objective)
        n, d = len(rows.scores), paths.layout.n_features
        signs = np.random.default_rng(0).choice([-1.0, 1.0], d)
        sums = sparse.csr_array((signs, np.arange(d) % _SKETCH, np.arange(d + 1)))
        sketches = np.empty((len(candidates), n, sums.shape[1]))
        for some in slices(len(candidates), 64 * max(rows_per_chunk(n * d) // 64, 1)):
            for i in slices(n, rows_per_chunk((some.stop - some.start) * d)):
                values = integrator.route.per_path(paths, np.r_[i], np.r_[some])
                summed = (values.reshape(-1, d) @ sums).reshape(*values.shape[:2], -1)
                sketches[some, i] = summed.transpose(1, 0, 2)
        return sketches.reshape(len(candidates), -1)


def units_of(route: Route, training: Population) -> Array | None:
    """For a regressor of several outputs, the spread of each."""
    if not isinstance(route.readout, Regression) or route.readout.n_scores == 1:
        return None
    outputs = route.readout.constrained(training.scores)
    spreads = np.sqrt(training.mean((outputs - training.mean(outputs)) ** 2))
    return np.where(spreads > 0, spreads, 1.0)


def is_by_class(route: Route, n_baselines: int | str) -> bool:
    """Whether there are too many classes for a support that is neutral in them all."""
    if isinstance(n_baselines, str):
        n_baselines = _FEW if route.cost > _EXPENSIVE else LARGEST_HERD // 2
    elif route.needs_only_the_mean:
        n_baselines = LARGEST_HERD // 2
    return route.readout.n_scores >= max(n_baselines, _MANY_CLASSES + 1)
