"""Links: functions of a model's scores, such as a sigmoid or a calibration.

Engines share a change out on the scale of the scores, then carry it through the link
with :meth:`ScoreLink.mean_slope`. Every array has a row for each point.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, SupportsIndex

import numpy as np
from scipy.special import softmax

from .._inputs import dense
from .._types import Array, Mask, Matrix

# A series of links is cut into at most this many pieces, where it is smooth and where
# it is not, and into fewer once halving them changes its slope by less than _SETTLED.
# The last of Romberg's estimates is far better than that change.
_SMOOTH_PIECES, _ROUGH_PIECES, _SETTLED = 128, 16, 1e-4


class ScoreLink(ABC):
    """A map from K scores to L outputs."""

    @property
    def is_smooth(self) -> bool:
        """Whether it has neither jumps nor many kinks, so that quadrature converges."""
        return True

    @abstractmethod
    def __call__(self, scores: Array) -> Array: ...

    @abstractmethod
    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        """Mean gradient of ``contrast · link`` on the segment from start to end.

        Its dot product with ``end - start`` is the change in the explained quantity.
        Where the two ends agree it is the gradient.
        """

    def unrefined(self) -> "ScoreLink":
        """For a caller that cuts the segments itself, so that the link need not."""
        return self


@dataclass(frozen=True, eq=False)
class Affine(ScoreLink):
    """``points @ matrix + offset``: a weighted sum, a layer, or a step such as PCA."""

    matrix: Matrix
    offset: Array

    def __call__(self, points: Matrix) -> Array:
        return dense(points @ self.matrix) + self.offset

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        return contrast @ self.matrix.T

    def then(self, later: "Affine") -> "Affine":
        """The one map that does this and then ``later``."""
        matrix = np.ascontiguousarray(self.matrix @ later.matrix)
        return Affine(matrix, later(self.offset))


@dataclass(frozen=True)
class Elementwise(ScoreLink):
    """Each output is a function of its own score: the mean slope is a secant."""

    function: Callable[[Array], Array]
    is_smooth: bool = True

    def __call__(self, scores: Array) -> Array:
        return self.function(scores)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        start, end, _ = _widened(start, end)
        return contrast * (self(end) - self(start)) / (end - start)


@dataclass(frozen=True)
class Logits(ScoreLink):
    """The logarithms of class probabilities; for a lone column, its log-odds.

    A share ``smoothing`` of the uniform distribution is mixed in, and the result is
    kept at ``floor`` or more. The slopes are in closed form, since a probability can
    change a hundredfold in less than any numerical step.
    """

    smoothing: float
    floor: float

    def __call__(self, scores: Array) -> Array:
        p = self._kept(scores)
        return np.log(p / (1 - p) if p.shape[1] == 1 else p)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        a, b, gain = self._kept(start), self._kept(end), 1 - self.smoothing
        slope = log_secant(a, b) + (log_secant(1 - a, 1 - b) if a.shape[1] == 1 else 0)
        is_clipped = np.minimum(a, b) == self.floor
        is_clipped |= (np.maximum(a, b) == self._ceiling) & (a.shape[1] == 1)
        moved = np.divide(b - a, end - start, out=np.zeros(a.shape), where=end != start)
        return contrast * slope * np.where(is_clipped, moved, gain)

    def _kept(self, scores: Array) -> Array:
        n = scores.shape[1]
        if self.smoothing:
            scores = (1 - self.smoothing) * scores + self.smoothing / max(n, 2)
        return np.clip(scores, self.floor, self._ceiling if n == 1 else None)

    @property
    def _ceiling(self) -> float:
        return min(1 - self.floor, np.nextafter(1, 0))


def log_secant(a: Array, b: Array) -> Array:
    """The mean slope of the logarithm between positive numbers."""
    low = np.minimum(a, b)
    growth = np.abs(b - a) / low
    ratio = np.divide(np.log1p(growth), growth, out=np.ones(a.shape), where=growth > 0)
    return ratio / low


@dataclass(frozen=True)
class Rowwise(ScoreLink):
    """Any function of a row's scores. They move one at a time, then in reverse."""

    function: Callable[[Array], Array]
    is_smooth: bool = False
    refines: bool = True

    def __call__(self, scores: Array) -> Array:
        return self.function(scores)

    def unrefined(self) -> "Rowwise":
        return replace(self, refines=False)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        if self.is_smooth and self.refines:  # one step would be complete, but rough
            return Series((self,)).mean_slope(start, end, contrast)
        low, high, short = _widened(start, end)
        slope, columns = np.zeros(start.shape), range(start.shape[1])

        def height(scores: Array, rows: Mask | slice = slice(None)) -> Array:
            return np.vecdot(self(scores[rows]), contrast[rows])

        for order in (columns, reversed(columns)):
            at = np.where(short, (start + end) / 2, start)
            before = height(at)
            for k in order:
                if (rows := ~short[:, k]).any():
                    at[rows, k] = end[rows, k]
                    after = height(at, rows)
                    slope[rows, k] += (after - before[rows]) / 2
                    before[rows] = after
        # A score that barely moves gets the mean of its derivatives at the two ends.
        for k in np.flatnonzero(short.any(axis=0)).tolist():
            is_still = short[:, k] & (start[:, k] == end[:, k])
            at_first = np.where(is_still[:, None], (start + end) / 2, start)
            moves = short[:, k] & ~is_still
            for at, rows in [(at_first, short[:, k]), (end.copy(), moves)]:
                for sign, side in ((1, high), (-1, low)) if rows.any() else ():
                    at[:, k] = side[:, k]
                    slope[rows, k] += sign * height(at, rows) / (2 - is_still[rows])
        return slope / (high - low)


@dataclass(frozen=True)
class Normalised(ScoreLink):
    """Scores of 0 or more, as shares of their sum; equal shares if that is 0.

    The slopes are in closed form, since moving K scores in turn takes K² operations.
    """

    def __call__(self, scores: Array) -> Array:
        total = scores.sum(axis=1, keepdims=True)
        uniform = np.full(scores.shape, 1 / scores.shape[1])
        return np.divide(scores, total, out=uniform, where=total != 0)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        a, b = start.sum(axis=1), end.sum(axis=1)
        with np.errstate(all="ignore"):
            # The gradient is contrast / sum - (contrast · scores) / sum². In the mean
            # of the second term, the start has this part and the end has the rest.
            inverse, growth = log_secant(a, b), np.log(b / a)
            part = (1 - a * inverse) * b / (b - a)
            part = np.where(np.abs(growth) < 1e-4, 0.5 + growth / 6, part)
            level = np.vecdot(end + part[:, None] * (start - end), contrast) / a / b
            slope = contrast * inverse[:, None] - level[:, None]
        if (jumps := ~np.isfinite(slope).all(axis=1)).any():  # from or to a sum of 0
            ends = start[jumps], end[jumps]
            slope[jumps] = Rowwise(self).mean_slope(*ends, contrast[jumps])
        return slope


def _widened(start: Array, end: Array) -> tuple[Array, Array, Mask]:
    """The same segments, but with those that are too short for a secant stretched."""
    # A secant across less than this would be mostly rounding error.
    reach = 1e-6 * np.maximum(np.abs(start), 1e-2)
    short = np.abs(end - start) < reach
    if short.any():
        middle = (start + end) / 2
        start = np.where(short, middle - reach, start)
        end = np.where(short, middle + reach, end)
    return start, end, short


@dataclass(frozen=True)
class Softmax(ScoreLink):
    """Class probabilities, from ``scale`` times the scores."""

    scale: float = 1.0

    def __call__(self, scores: Array) -> Array:
        return softmax(self.scale * scores, axis=1)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        contrast = np.broadcast_to(contrast, start.shape)
        spread = np.ptp(end - start, axis=1) * abs(self.scale)
        # The softmax is analytic within π of the real axis, so a Gauss-Legendre
        # panel of 8 nodes across 2 logits, or of 3 across 0.1, errs by about 1e-12.
        level = np.where(spread < 0.1, -1, np.ceil(np.log2(np.maximum(spread / 2, 1))))
        slope = np.empty_like(start)
        for value in np.unique(level):
            rows = level == value
            n_panels, n_nodes = (1, 3) if value < 0 else (2 ** int(min(value, 12)), 8)
            slope[rows] = self._integrate(
                start[rows], end[rows], contrast[rows], n_panels, n_nodes
            )
        return slope

    def _integrate(
        self, start: Array, end: Array, contrast: Array, n_panels: int, n_nodes: int
    ) -> Array:
        nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
        step, total = (end - start) / n_panels, np.zeros_like(start)
        for panel in range(n_panels):
            for node, weight in zip((nodes + 1) / 2, weights / 2):
                scores = start + (panel + node) * step
                total += weight * self._gradient(scores, contrast)
        return total * (self.scale / n_panels)

    def _gradient(self, scores: Array, contrast: Array) -> Array:
        """With respect to the scaled scores."""
        p = self(scores)
        return p * (contrast - np.einsum("nk,nk->n", p, contrast)[:, None])


@dataclass(frozen=True, eq=False)
class Blocks(ScoreLink):
    """Links side by side, each of its own run of scores.

    ``widths`` and ``n_outputs`` say how many scores each takes, and how many it gives.
    """

    links: tuple[ScoreLink, ...]
    widths: tuple[int, ...]
    n_outputs: tuple[int, ...]

    @property
    def is_smooth(self) -> bool:
        return all(link.is_smooth for link in self.links)

    def __call__(self, scores: Array) -> Array:
        parts = zip(self.links, runs(self.widths))
        return np.hstack([link(scores[:, run]) for link, run in parts])

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        if all(isinstance(link, Elementwise) for link in self.links):
            return Elementwise(self).mean_slope(start, end, contrast)
        slope = np.zeros(start.shape)
        for link, i, o in zip(self.links, runs(self.widths), runs(self.n_outputs)):
            if contrast[:, o].any():
                slope[:, i] = link.mean_slope(start[:, i], end[:, i], contrast[:, o])
        return slope

    def unrefined(self) -> "Blocks":
        return replace(self, links=tuple(link.unrefined() for link in self.links))


@dataclass(frozen=True, eq=False)
class Series(ScoreLink):
    """Links in turn. With none, the scores are explained as they are."""

    links: tuple[ScoreLink, ...] = ()
    refines: bool = True

    @property
    def is_smooth(self) -> bool:
        return all(link.is_smooth for link in self.links)

    def __call__(self, scores: Array) -> Array:
        for link in self.links:
            scores = link(scores)
        return scores

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        """The product of the links' slopes, on pieces of the segment.

        One piece is complete, and for one score that makes it exact. With several,
        each link bends the segment that the next one sees, so the pieces are halved.
        """
        slope = self._product(start, end, contrast, 1)
        if start.shape[1] == 1 or not self.links or not self.refines:
            return slope
        most = _SMOOTH_PIECES if self.is_smooth else _ROUGH_PIECES
        slope, estimates = slope.copy(), [slope]
        rows, n_pieces = np.arange(len(start)), 1
        while len(rows) and n_pieces < most:
            n_pieces *= 2
            better = [self._product(start[rows], end[rows], contrast[rows], n_pieces)]
            # If smooth, the error is a series in 1/n², which Romberg's rule removes.
            for order, coarse in enumerate(estimates if self.is_smooth else (), 1):
                better.append(better[-1] + (better[-1] - coarse) / (4**order - 1))
            change = np.abs(better[-1] - estimates[-1]).max(axis=1)
            slope[rows] = better[-1]
            unsettled = change > _SETTLED * np.abs(better[-1]).max(axis=1)
            rows, estimates = rows[unsettled], [e[unsettled] for e in better]
        return slope

    def unrefined(self) -> "Series":
        return replace(self, refines=False) if self.links else self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A copy of the identity is itself, since callers ask for it with ``is``."""
        return "IDENTITY" if self is IDENTITY else super().__reduce_ex__(protocol)

    def _product(self, start: Array, end: Array, contrast: Array, n: int) -> Array:
        """The mean, over ``n`` equal pieces, of the product of the mean slopes."""
        total = np.zeros(start.shape)
        if not self.links:
            return total + contrast
        links = self.links
        if self.is_smooth:  # Romberg's rule mends their errors too
            links = tuple(link.unrefined() for link in links)
        # Enough pieces at once to repay the links' calls, in bounded memory.
        batch = max(1, min(n, 2**16 // start.size))
        for first in range(0, n, batch):
            t = np.arange(first, min(first + batch, n) + 1)[:, None, None] / n
            knots = [np.where(t == 1, end, start + t * (end - start))]
            knots[0] = knots[0].reshape(-1, start.shape[1])
            for link in self.links[:-1]:
                knots.append(link(knots[-1]))
            slope, size = np.tile(contrast, (len(t) - 1, 1)), len(start)
            for link, scores in zip(links[::-1], knots[::-1]):
                slope = link.mean_slope(scores[:-size], scores[size:], slope)
            total += slope.reshape(-1, *start.shape).sum(axis=0)
        return total / n


IDENTITY = Series()


def links_in(link: ScoreLink) -> tuple[ScoreLink, ...]:
    """The links that it applies in turn: none, for the identity."""
    return link.links if isinstance(link, Series) else (link,)


def is_separable(link: ScoreLink) -> bool:
    """Whether it sums functions of one score each, so that their secants are exact."""
    first, *rest = links_in(link) or [IDENTITY]
    is_by_score = isinstance(first, Blocks) and set(first.widths) == {1}
    is_by_score |= isinstance(first, Elementwise)
    return is_by_score and all(isinstance(later, Affine) for later in rest)


def series(*links: ScoreLink) -> ScoreLink:
    """The simplest link that applies these in turn."""
    flat: list[ScoreLink] = []
    for link in links:
        for part in links_in(link):
            if flat and isinstance(flat[-1], Affine) and isinstance(part, Affine):
                flat[-1] = flat[-1].then(part)
            else:
                flat.append(part)
    if len(flat) == 1:
        return flat[0]
    return Series(tuple(flat)) if flat else IDENTITY


def runs(widths: Sequence[int]) -> list[slice]:
    """Consecutive slices of these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
