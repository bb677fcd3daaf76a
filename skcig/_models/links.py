"""Links, which map a model's own scores to the scale that is explained.

The explained quantity is ``contrast · link(scores)``. Engines share a change out on
the scale of the scores, then carry it through the link with :meth:`Link.mean_slope`.
All arrays have shape (n, K), for K scores.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Array = NDArray[np.float64]


class Link(ABC):
    """A map from K scores to K outputs."""

    #: If so, the slope is the contrast everywhere, and engines can skip the link.
    is_identity: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, scores: Array) -> Array: ...

    @abstractmethod
    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        """Mean gradient of ``contrast · link`` on the segment from start to end.

        Its dot product with ``end - start`` is the change in the explained quantity.
        Where the two ends agree it is the gradient.
        """


@dataclass(frozen=True)
class Identity(Link):
    """The scores are explained as they are."""

    is_identity: ClassVar[bool] = True

    def __call__(self, scores: Array) -> Array:
        return scores

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        return np.broadcast_to(contrast, start.shape)


@dataclass(frozen=True)
class Elementwise(Link):
    """Each output is a function of its own score: the mean slope is a secant."""

    function: Callable[[Array], Array]

    def __call__(self, scores: Array) -> Array:
        return self.function(scores)

    def mean_slope(self, start: Array, end: Array, contrast: Array) -> Array:
        # A secant across less than this would be mostly rounding error.
        reach = 1e-6 * np.maximum(np.abs(start), 1e-2)
        short = np.abs(end - start) < reach
        if short.any():
            middle = (start + end) / 2
            start = np.where(short, middle - reach, start)
            end = np.where(short, middle + reach, end)
        return contrast * (self(end) - self(start)) / (end - start)


@dataclass(frozen=True)
class Softmax(Link):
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
                p = self(start + (panel + node) * step)
                centred = contrast - np.einsum("nk,nk->n", p, contrast)[:, None]
                total += weight * p * centred
        return total * (self.scale / n_panels)
