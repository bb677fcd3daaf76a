"""The mean gradient of a function along straight paths, by numerical integration.

Each path is refined on its own evidence, so it gets the same nodes in any batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre

from .._chunks import slices
from .._types import Array, Indices, Mask
from .objective import Objective

#: Maps weights on the scores, (n, K), to the weighted sum's gradients, (n, p).
Pullback: TypeAlias = Callable[[Array], Array]

_MAX_DEPTH = 64  # enough for a normalisation from zeros, whose `eps` may be 1e-12
_MAX_PANELS = 512  # of one path, at one depth
_BLOCK = 2**16  # numbers in the integrals of the panels that are judged together


def _gauss_legendre(n_nodes: int) -> tuple[Array, Array]:
    nodes, weights = legendre.leggauss(n_nodes)
    return (nodes + 1) / 2, weights / 2


@cache
def _panel_rules(n_nodes: int) -> tuple[Array, Array]:
    """A panel's nodes, and three rules for the values there.

    The rules give the mean, and the last two terms of the values' Legendre series.
    Where those have fallen to δ, the mean is good to about δ².
    """
    (nodes, weights), degrees = _gauss_legendre(n_nodes), np.arange(n_nodes)
    series = legendre.legvander(2 * nodes - 1, n_nodes - 1) * (2 * degrees + 1)
    return nodes, series.T[[0, -2, -1]] * weights


def slope_of(objective: Objective, scores: Array) -> Array:
    """The gradient of the explained quantity with respect to the scores."""
    if objective.is_linear:
        return objective.contrast
    # The link's own gradient may be a secant, good only to about 1e-8. Richardson's
    # extrapolation does better, except beside a kink or the edge of the domain.
    h = 2e-5 * np.maximum(np.abs(scores), 0.5)
    with np.errstate(all="ignore"):
        near = objective.mean_slope(scores - h, scores + h)
        far = objective.mean_slope(scores - 2 * h, scores + 2 * h)
        slope = (4 * near - far) / 3
        rough = ~(np.abs(near - far) <= 1e-4 * np.abs(near)).all(axis=1)
    if rough.any():
        at = scores[rough]
        slope[rough] = objective.take(np.flatnonzero(rough)).mean_slope(at, at)
    return slope


class Sums(NamedTuple):
    """Three weighted sums of the gradients on each of n stretches of a path.

    A sum's attributions are its entries times the steps of the whole path.
    """

    integral: Array  # the first sum, (n, p)
    change: Array  # the total of its attributions, (n,)
    sizes: Array  # for each sum, the total of its absolute attributions, (n, 3)


class BaseIntegrand(ABC):
    """The gradient of an objective along each of n paths, in p dimensions."""

    objective: Objective
    #: About how many points to evaluate at once.
    batch_size: int

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """n and p."""

    @abstractmethod
    def scores(self, path: Indices, t: Array) -> Array:
        """The scores at one time on each path."""

    @abstractmethod
    def sums(self, path: Indices, t: Array, rules: Array, own: Objective) -> Sums:
        """Apply three rules, (3, q), to the gradient of ``own[i]`` at ``t[i]``."""

    def end_scores(self) -> tuple[Array, Array]:
        """The scores at the start of every path, and at its end."""
        path, zeros = np.arange(self.shape[0]), np.zeros(self.shape[0])
        return self.scores(path, zeros), self.scores(path, zeros + 1)

    def output(self, path: Indices, scores: Array) -> Array:
        """The explained quantity."""
        return self.objective.take(path)(scores)

    def magnitude(self, scores: Array) -> Array:
        """For a score on each path, the size of the terms in the explained quantity."""
        terms = np.abs(self.objective.mean_slope(scores, scores) * scores).sum(axis=1)
        return (terms + np.abs(self.objective(scores))) / 2


@dataclass(frozen=True, eq=False)
class Integrand(BaseIntegrand):
    """The integrand of any function that comes with its pullback."""

    #: Maps points to their scores, and to the pullback there.
    linearise: Callable[[Array], tuple[Array, Pullback]]
    #: Path i is ``starts[i] + t * steps[i]``, for t from 0 to 1.
    starts: Array  # (n, p)
    steps: Array  # (n, p)
    objective: Objective
    #: About how many points ``linearise`` should get at once.
    batch_size: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps.shape

    def at(self, path: Indices, t: Array) -> tuple[Array, Pullback]:
        """Linearise at the times ``t[i]`` of each ``path[i]``, flattened."""
        points = t[:, :, None] * self.steps[path, None]
        points += self.starts[path, None]
        return self.linearise(points.reshape(t.size, -1))

    def scores(self, path: Indices, t: Array) -> Array:
        parts = slices(len(path), self.batch_size)
        return np.concatenate([self.at(path[i], t[i, None])[0] for i in parts])

    def gradients(self, path: Indices, t: Array) -> tuple[Array, Array]:
        """The scores, and the objective's gradient, at one time on each path."""
        parts = []
        for i in slices(len(path), self.batch_size):
            scores, pullback = self.at(path[i], t[i, None])
            parts.append(
                (scores, pullback(slope_of(self.objective.take(path[i]), scores)))
            )
        scores, gradients = map(np.concatenate, zip(*parts))
        return scores, gradients

    def sums(self, path: Indices, t: Array, rules: Array, own: Objective) -> Sums:
        sums = self.apply(path, t, rules, own)
        values = sums * self.steps[path, None]
        return Sums(sums[:, 0], values[:, 0].sum(axis=1), np.abs(values).sum(axis=2))

    def apply(self, path: Indices, t: Array, rules: Array, own: Objective) -> Array:
        """Each rule's sum of the gradients of ``own[i]`` at the times ``t[i]``."""
        total = np.zeros((len(path), len(rules), self.shape[1]))
        for i, some, objective in self.batches(t, own):
            scores, pullback = self.at(path[i], times := t[i, some])
            gradients = pullback(slope_of(objective, scores))
            total[i] += rules[:, some] @ gradients.reshape(*times.shape, -1)
        return total

    def batches(
        self, t: Array, own: Objective
    ) -> Iterator[tuple[slice, slice, Objective]]:
        """Some rows of ``t``, some of its columns, and the objective at each point."""
        for i in slices(len(t), self.batch_size // t.shape[1]):
            for some in slices(t.shape[1], self.batch_size):
                yield i, some, own.take(np.r_[i].repeat(some.stop - some.start))


def integrate_fixed(integrand: Integrand, n_nodes: int) -> Array:
    """The mean gradients by one Gauss-Legendre rule."""
    path, (nodes, weights) = np.arange(integrand.shape[0]), _gauss_legendre(n_nodes)
    t = np.broadcast_to(nodes, (len(path), n_nodes))
    return integrand.apply(path, t, weights[None], integrand.objective)[:, 0]


@dataclass(frozen=True, eq=False)
class _Panels:
    """Stretches of equal width: their paths, first times, and scores at both ends."""

    path: Indices
    start: Array
    first: Array
    last: Array
    width: float

    def __getitem__(self, i: Indices | Mask) -> "_Panels":
        return _Panels(
            self.path[i], self.start[i], self.first[i], self.last[i], self.width
        )

    def halved(self, integrand: BaseIntegrand) -> "_Panels":
        """They stay in the order of their paths, as packed sequences need."""
        t = self.start + self.width / 2
        middle = integrand.scores(self.path, t)
        halves = (self.start, t), (self.first, middle), (middle, self.last)
        start, first, last = (
            np.stack(pair, axis=1).reshape(-1, *pair[0].shape[1:]) for pair in halves
        )
        return _Panels(self.path.repeat(2), start, first, last, self.width / 2)


def integrate_smooth(
    integrand: BaseIntegrand,
    tolerance: float,
    *,
    error: float | None = None,
    n_nodes: int = 16,
) -> Array:
    """The mean gradients by Gauss-Legendre panels, each halved until it is resolved.

    A panel must be complete, which catches a sharp turn between two nodes. Its
    Legendre series must also have died away, which catches errors that cancel.
    The first test aims at ``tolerance``, and so does the second unless given ``error``.
    """
    (n, p), (first, last) = integrand.shape, integrand.end_scores()
    panels = _Panels(np.arange(n), np.zeros(n), first, last, 1.0)
    # Rounding is in proportion to the ends' sizes, however little they differ.
    scale = 0.03 * (integrand.magnitude(first) + integrand.magnitude(last))
    total, largest = np.zeros((n, p)), np.zeros(n)
    block = max(_BLOCK // p, integrand.batch_size // n_nodes)
    for depth in range(_MAX_DEPTH + 1):
        crowded = np.bincount(panels.path, minlength=n) >= _MAX_PANELS
        done = crowded[panels.path] | (depth == _MAX_DEPTH)
        for i, own in _blocks(integrand, panels, block):
            path = panels.path[i]
            integral, size, defect, tail = _integrate_panels(
                integrand, panels[i], own, n_nodes
            )
            np.maximum.at(largest, path, size)
            size = np.maximum(size, scale[path])
            unresolved = defect > tolerance / 30 * size
            unresolved |= tail > 3 * np.sqrt(error or tolerance) * size
            done[i] |= ~unresolved
            if depth == 0:  # No path repeats yet, and add.at is slow.
                total[path[done[i]]] = integral[done[i]]
            else:
                np.add.at(total, path[done[i]], integral[done[i]])
        if done.all():
            break
        # A finer panel may reveal a bump that the coarser ones stepped over.
        scale = np.maximum(scale, largest)
        panels = panels[~done].halved(integrand)
    return total


def _blocks(
    integrand: BaseIntegrand, panels: _Panels, size: int
) -> Iterator[tuple[Indices, Objective]]:
    """Some panels, and their objective; on narrow and straight ones, its mean slope.

    What is unresolved there is the link, such as a quantile transform with its many
    kinks, and the mean slope integrates that exactly.
    """
    objective = integrand.objective.take(panels.path)
    is_straight = np.zeros(len(panels.path), dtype=bool)
    if panels.width <= 2**-6 and not objective.is_linear:
        # Not in the middle, where scores that bend both ways cross their chord.
        inner = integrand.scores(panels.path, panels.start + 0.3 * panels.width)
        change = panels.last - panels.first
        bend = np.abs(inner - panels.first - 0.3 * change).max(axis=1)
        is_straight = bend <= 0.005 * np.abs(change).max(axis=1)
    bent, straight = np.flatnonzero(~is_straight), np.flatnonzero(is_straight)
    for some in slices(len(bent), size):
        yield bent[some], objective.take(bent[some])
    for some in slices(len(straight), size):
        i = straight[some]
        yield (
            i,
            Objective(objective.take(i).mean_slope(panels.first[i], panels.last[i])),
        )


def _integrate_panels(
    integrand: BaseIntegrand, panels: _Panels, own: Objective, n_nodes: int
) -> tuple[Array, Array, Array, Array]:
    """Each panel's integral; and the size, defect and tail of its attributions."""
    nodes, rules = _panel_rules(n_nodes)
    t, rules = panels.start[:, None] + panels.width * nodes, panels.width * rules
    integral, change, sizes = integrand.sums(panels.path, t, rules, own)
    first = integrand.output(panels.path, panels.first)
    gap = integrand.output(panels.path, panels.last) - first
    size = np.maximum(sizes[:, 0], np.abs(gap))
    return integral, size, np.abs(change - gap), sizes[:, 1] + sizes[:, 2]
