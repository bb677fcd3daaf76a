"""Class means of the Gaussian kernel, through a feature map of 16 terms a value.

A Gaussian is the convolution of two narrower ones. In units of the bandwidth, and on
a lattice of nodes z that are δ apart,

    exp(−(x − y)²/2) ≈ Σ_z φ(x − z) φ(y − z),    φ(u) = (2δ²/π)^¼ exp(−u²),

with a *relative* error of 2 exp(−π²/2δ²), which is 3e-5 at δ = 2/3. So a class is
summed up by Σ φ(yᵢ − z) at each node, the paper's kernel mean map. Only nodes near
some value are kept, so outliers cost nothing, and batches simply add up.

A value that matches only itself has one node of its own, where φ = 1: a category, a
missing value, or a number so large that floats are too coarse for the lattice.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from .._jit import jit
from .._types import Array, Indices, Mask
from .bandwidth import pairwise_quantile
from .points import Column, Sample

# Stored tables depend on these three numbers.
_SPACING = 2 / 3
_WIDTH = 16
_FAR = 2.0**51

_LARGEST = np.finfo(np.float64).max
# Rounding a value to one of these phases moves a kernel value by at most 5e-5.
_N_PHASES = 4096


def _tabulate_shapes() -> NDArray[np.float32]:
    """φ at a window's nodes, for each place of the value between the middle two."""
    phases = np.linspace(0, 1, _N_PHASES + 1)[:, None]
    distances = _SPACING * (np.arange(_WIDTH) - (_WIDTH // 2 - 1) - phases)
    shapes = (2 * _SPACING**2 / np.pi) ** 0.25 * np.exp(-(distances**2))
    return shapes.astype(np.float32)  # so that a row fills one cache line


_SHAPES = _tabulate_shapes()


@dataclass(frozen=True)
class Gaussian:
    """``bandwidth`` for each feature, or else this quantile of its distances."""

    quantile: float
    bandwidth: Any
    n_jobs: int | None

    def fit(
        self, sample: Sample, discrete: Mask, earlier: "GaussianDensity"
    ) -> "GaussianDensity":
        """The ``earlier`` sums, with those over ``sample`` added.

        A feature gets its bandwidth as soon as it varies, and then keeps it.
        """
        known = earlier.bandwidths if earlier.counts.any() else self._given(discrete)

        def add(j: int, column: Column) -> tuple[float, Array, Array]:
            bandwidth, (nodes, mass) = known[j], earlier.feature(j)
            if bandwidth == 0 and self.bandwidth is None and not discrete[j]:
                # So far the feature was constant, so its values are known exactly.
                column = column + _as_column(nodes, mass) if len(nodes) else column
                bandwidth = pairwise_quantile(column, self.quantile)
                nodes, mass = nodes[:0], mass[:, :0]
            return bandwidth, *_added(nodes, mass, column, bandwidth)

        tasks = (delayed(add)(j, column) for j, column in enumerate(sample.columns()))
        features = Parallel(self.n_jobs, require="sharedmem")(tasks)
        bandwidths, nodes, mass = zip(*features)
        return GaussianDensity(
            bandwidths=np.array(bandwidths, dtype=np.float64),
            bounds=np.cumsum([0, *map(len, nodes)]),
            nodes=np.concatenate(nodes),
            mass=np.concatenate(mass, axis=1),
            counts=earlier.counts + sample.counts,
        )

    def settled(self, sample: Sample, discrete: Mask) -> "Gaussian":
        """The kernel with the bandwidths of ``sample``, for use on other weights."""
        if self.bandwidth is not None:
            return self
        columns = compress(sample.columns(), ~discrete)
        tasks = (delayed(pairwise_quantile)(each, self.quantile) for each in columns)
        bandwidths = np.zeros(len(discrete))
        bandwidths[~discrete] = Parallel(self.n_jobs, require="sharedmem")(tasks)
        return replace(self, bandwidth=bandwidths)

    def _given(self, discrete: Mask) -> Array:
        given = np.asarray(0 if self.bandwidth is None else self.bandwidth)
        if not (
            given.dtype.kind in "iuf"
            and given.shape in ((), discrete.shape)
            and np.all(np.isfinite(given) & (given >= 0))
        ):
            raise ValueError(
                "bandwidth must be None, a non-negative number, or one for each of the "
                f"{len(discrete)} features, got {self.bandwidth!r}."
            )
        return np.where(discrete, 0, given.astype(np.float64))


def _added(
    nodes: Array, mass: Array, column: Column, bandwidth: float
) -> tuple[Array, Array]:
    """One feature's nodes and mass, with the values of ``column`` too."""
    windows = _windows(column.values, np.full(len(column.values), bandwidth * _SPACING))
    all_nodes = np.union1d(nodes, _nodes_of(*windows))
    all_mass = np.zeros((len(mass), len(all_nodes)))
    all_mass[:, np.searchsorted(all_nodes, nodes)] = mass
    _deposit(*windows, column.labels, column.weights, all_nodes, all_mass, _SHAPES)
    return all_nodes, all_mass


def _as_column(nodes: Array, mass: Array) -> Column:
    """The values behind the sums of a feature whose bandwidth is 0."""
    labels, places = np.nonzero(mass)
    values = np.where(np.isinf(nodes), np.nan, nodes)
    return Column(values[places], labels, mass[labels, places])


@dataclass(frozen=True, eq=False)
class GaussianDensity:
    """All features' sums, end to end: feature j has ``bounds[j]:bounds[j + 1]``."""

    #: 0 where values match only themselves.
    bandwidths: Array
    bounds: Indices
    #: Increasing lattice positions, or values; infinity stands for missing.
    nodes: Array  # (m,)
    mass: Array  # (n_classes, m)
    #: The weight of each class.
    counts: Array

    keeps_all_tables: ClassVar[bool] = True

    @classmethod
    def empty(cls, n_features: int, n_classes: int) -> "GaussianDensity":
        """The sums over no rows."""
        bounds = np.zeros(n_features + 1, dtype=np.intp)
        mass, counts = np.empty((n_classes, 0)), np.zeros(n_classes)
        return cls(np.zeros(n_features), bounds, np.empty(0), mass, counts)

    def with_classes(self, positions: Indices, n_classes: int) -> "GaussianDensity":
        """The same sums in a longer list of classes, where these have ``positions``."""
        if n_classes == len(self.counts):
            return self
        mass, counts = np.zeros((n_classes, len(self.nodes))), np.zeros(n_classes)
        mass[positions], counts[positions] = self.mass, self.counts
        return replace(self, mass=mass, counts=counts)

    def feature(self, j: int) -> tuple[Array, Array]:
        """The nodes and the mass of feature j."""
        part = slice(self.bounds[j], self.bounds[j + 1])
        return self.nodes[part], self.mass[:, part]

    def means(
        self, features: Indices, values: Array, target: int, versus: int | None
    ) -> tuple[Array, Array]:
        """The mean kernel value in ``target``, and in ``versus`` or else the rest."""
        second = self._total if versus is None else self.mass[versus]
        own, other = _collect(
            features,
            *_windows(values, self._steps.take(features)),
            self.bounds,
            self._shifts,
            self.nodes,
            self.mass[target],
            second,
            _SHAPES,
        )
        if versus is None:
            other -= own
            size = self.counts[:target].sum() + self.counts[target + 1 :].sum()
        else:
            size = self.counts[versus]
        own /= self.counts[target] or 1
        other /= size or 1
        return own, other

    def landmarks(self, j: int) -> Array:
        """Values that span feature j: those seen, if they match only themselves."""
        nodes, _ = self.feature(j)
        if self._steps[j] == 0:
            return np.where(np.isinf(nodes), np.nan, nodes)
        margin = _WIDTH // 2 - 1
        return nodes[np.abs(nodes) < _FAR][margin:-margin] * self._steps[j]

    @cached_property
    def _total(self) -> Array:
        return self.mass.sum(axis=0)

    @cached_property
    def _steps(self) -> Array:
        return self.bandwidths * _SPACING

    @cached_property
    def _shifts(self) -> Array:
        """For each feature, the place of its heaviest node less that node."""
        parts = np.split(self._total, self.bounds[1:-1])
        places = self.bounds[:-1] + np.array([part.argmax() for part in parts])
        return places - self.nodes[places]


# Each step below is a loop of its own: short loops let the processor overlap values.
# The shapes are an argument because a loop of constant length is not vectorised.


@jit()
def _windows(values: Array, steps: Array) -> tuple[Array, Indices]:
    """Each value's first node, and its row of ``_SHAPES``; -1 if it has one node."""
    firsts, phases = np.empty(len(values)), np.empty(len(values), dtype=np.intp)
    for i in range(len(values)):
        position = values[i] / steps[i]
        below = np.floor(position)
        if abs(position) < _FAR:
            firsts[i] = below - (_WIDTH // 2 - 1)
            phases[i] = int((position - below) * _N_PHASES + 0.5)
        else:
            lone = values[i] if steps[i] == 0 else min(position, _LARGEST)
            firsts[i] = np.inf if np.isnan(values[i]) else lone
            phases[i] = -1
    return firsts, phases


@jit()
def _nodes_of(firsts: Array, phases: Indices) -> Array:
    """The nodes of the windows, unsorted, and with most repeats left out."""
    nodes = [0.0][:0]
    recent = np.full(1024, np.nan)
    for i in range(len(firsts)):
        slot = int(firsts[i]) & 1023 if abs(firsts[i]) < _FAR else 0
        if recent[slot] != firsts[i]:
            recent[slot] = firsts[i]
            for k in range(1 if phases[i] < 0 else _WIDTH):
                nodes.append(firsts[i] + k)
    return np.array(nodes)


@jit(inline="always")
def _find(nodes: Array, start: int, stop: int, shift: float, node: float) -> int:
    """The first place in start:stop with at least ``node``, or ``stop``.

    In the bulk of the data no node is absent, and the place is ``node + shift``.
    """
    guess = node + shift
    if start <= guess < stop and nodes[np.uint64(int(guess))] == node:
        return int(guess)
    while start < stop:
        middle = (start + stop) // 2
        if nodes[middle] < node:
            start = middle + 1
        else:
            stop = middle
    return start


@jit(fastmath={"contract", "reassoc"})
def _deposit(
    firsts: Array,
    phases: Indices,
    labels: Indices,
    weights: Array,
    nodes: Array,
    mass: Array,
    shapes: NDArray[np.float32],
) -> None:
    """Add each value's φ to its class. All the nodes of its window must be there."""
    shift = len(nodes) // 2 - nodes[len(nodes) // 2]
    for i in range(len(firsts)):
        place = np.uint64(_find(nodes, 0, len(nodes), shift, firsts[i]))
        label, weight, phase = np.uint64(labels[i]), weights[i], phases[i]
        if phase < 0:
            mass[label, place] += weight
        else:
            for k in range(shapes.shape[1]):
                mass[label, place + np.uint64(k)] += weight * shapes[phase, k]


@jit(fastmath={"contract", "reassoc"})
def _collect(
    features: Indices,
    firsts: Array,
    phases: Indices,
    bounds: Indices,
    shifts: Array,
    nodes: Array,
    mass_a: Array,
    mass_b: Array,
    shapes: NDArray[np.float32],
) -> tuple[Array, Array]:
    """The product of each value's φ with two rows of mass."""
    sums_a, sums_b = np.empty(len(firsts)), np.empty(len(firsts))
    for i in range(len(firsts)):
        j, first, phase = np.uint64(features[i]), firsts[i], phases[i]
        stop = bounds[j + np.uint64(1)]
        place = _find(nodes, bounds[j], stop, shifts[j], first)
        a, b, last = 0.0, 0.0, place + _WIDTH - 1
        if phase < 0:
            if place < stop and nodes[place] == first:
                a, b = mass_a[place], mass_b[place]
        elif last < stop and nodes[np.uint64(last)] < first + _WIDTH:
            for k in range(shapes.shape[1]):
                a += shapes[phase, k] * mass_a[np.uint64(place + k)]
                b += shapes[phase, k] * mass_b[np.uint64(place + k)]
        else:  # part of the window is far from every training value
            while place < stop and nodes[place] < first + _WIDTH:
                shape = shapes[phase, int(nodes[place] - first)]
                a += shape * mass_a[place]
                b += shape * mass_b[place]
                place += 1
        sums_a[i], sums_b[i] = a, b
    return sums_a, sums_b
