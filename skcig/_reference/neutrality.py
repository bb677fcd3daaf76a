"""Neutral weights: a kernel around the neutral value, made exactly neutral."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .._types import Array
from .kernel import effective_size, gaussian_weights, select_bandwidth
from .projection import project

# A gap this small beside the outputs is the rounding of their mean.
ROUNDING = 1e-12
# A projection that keeps less of the kernel's effective size leans on a few rows.
MIN_RETAINED = 0.25
WIDENING = 1.5
BISECTIONS = 6


class NeutralityWarning(UserWarning):
    """The rows cannot represent the neutral value as it was asked for.

    Attributions still add up, against the base value that is reported.

    Examples
    --------
    >>> import warnings
    >>> from skcig import NeutralityWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", NeutralityWarning)
    """


class UnreachableError(ValueError):
    """No weighting of the rows averages to the neutral value."""


@dataclass(frozen=True, eq=False)
class NeutralWeights:
    """An exactly neutral distribution over the rows."""

    #: Non-negative, with sum 1.
    weights: Array  # (n,)
    #: The kernel's bandwidth, after any widening.
    bandwidth: float
    effective_size: float
    #: The weighted mean distance from neutral over the plain one.
    locality: float
    #: The fraction of the way that the neutral value went toward the mean output. The
    #: weights neutralise ``gaps - moved * mean(gaps)``.
    moved: float = 0.0


@dataclass(frozen=True, eq=False)
class _Distances:
    """The rows of positive frequency, seen from one neutral value."""

    distances: Array
    gaps: Array
    frequencies: Array


def neutral_weights(
    kernel_gaps: Array,
    gaps: Array,
    frequencies: Array,
    quantile: float,
    *,
    movable: bool,
    scale: ArrayLike = 1.0,
) -> NeutralWeights:
    """Weight the rows by their closeness to neutral, so that the gaps average to 0.

    Parameters
    ----------
    kernel_gaps : ndarray of shape (n, K)
        The gaps whose Euclidean norm the kernel works on.
    gaps : ndarray of shape (n, K2)
        The gaps that must average to 0.
    frequencies : ndarray of shape (n,)
        Sample weights; some may be 0.
    quantile : float
        The quantile of the distances that is the bandwidth.
    movable : bool
        Whether a neutral value out of reach may move toward the mean output.
    scale : float or array of shape (K2,), default=1.0
        The size of the outputs behind ``gaps``, which tells a gap from rounding.

    Raises
    ------
    UnreachableError
        If 0 is outside the convex hull of ``gaps``, and ``movable`` is false.
    """
    present = frequencies > 0
    kernel_gaps, gaps = kernel_gaps[present], gaps[present]
    counts = frequencies[present]
    kernel_mean = np.average(kernel_gaps, axis=0, weights=counts)
    mean = np.average(gaps, axis=0, weights=counts)

    def sample_at(moved: float) -> _Distances:
        shifted = gaps - moved * mean
        noise = ROUNDING * (np.abs(scale) + moved * np.abs(mean))
        shifted[np.abs(shifted) <= noise] = 0
        distances = np.linalg.norm(kernel_gaps - moved * kernel_mean, axis=1)
        return _Distances(distances * shifted.any(axis=1), shifted, counts)

    found, _ = _widen(sample_at(0.0), quantile)
    if found is None:
        if not movable:
            raise UnreachableError(
                "The neutral value is outside the convex hull of the model's outputs."
            )
        found = _move(sample_at, quantile)
    weights = np.zeros(len(frequencies))
    weights[present] = found.weights
    return replace(found, weights=weights)


def near_weights(
    kernel_gaps: Array, frequencies: Array, quantile: float
) -> NeutralWeights:
    """The weights of eq. 19, which are close to neutral but not exactly so."""
    distances, present = np.linalg.norm(kernel_gaps, axis=1), frequencies > 0
    sample = _Distances(distances[present], kernel_gaps[present], frequencies[present])
    bandwidth = select_bandwidth(sample.distances, sample.frequencies, quantile)
    weights = np.zeros(len(frequencies))
    weights[present] = gaussian_weights(sample.distances, sample.frequencies, bandwidth)
    return replace(_described(sample, weights[present], bandwidth), weights=weights)


def _widen(sample: _Distances, quantile: float) -> tuple[NeutralWeights | None, float]:
    """Widen the kernel until its projection retains enough of its effective size.

    Near the edge of the hull none does, and the one that retains most is returned,
    with that share. Outside the hull there is none.
    """
    best, most_retained = None, 0.0
    for attempt, bandwidth in enumerate(_bandwidths(sample, quantile)):
        prior = gaussian_weights(sample.distances, sample.frequencies, bandwidth)
        weights = project(prior, sample.gaps)
        if weights is None:
            if attempt == 0 and project(sample.frequencies, sample.gaps) is None:
                break
            continue
        found = _described(sample, weights, bandwidth)
        retained = found.effective_size / effective_size(prior, sample.frequencies)
        if retained > most_retained:
            best, most_retained = found, retained
        if retained >= MIN_RETAINED:
            break
    return best, most_retained


def _bandwidths(sample: _Distances, quantile: float) -> Iterator[float]:
    """The quantile's bandwidth, then wider ones until the kernel is nearly flat."""
    distances = sample.distances
    bandwidth = select_bandwidth(distances, sample.frequencies, quantile)
    yield bandwidth
    flat = 4 * distances.max()
    while bandwidth < flat:
        bandwidth = WIDENING * bandwidth or float(distances[distances > 0].min())
        yield bandwidth


def _move(sample_at: Callable[[float], _Distances], quantile: float) -> NeutralWeights:
    """Bisect for the shortest move toward the mean that gives well-spread weights."""
    best, too_short, enough = None, 0.0, 1.0
    for _ in range(BISECTIONS):
        moved = (too_short + enough) / 2
        found, retained = _widen(sample_at(moved), quantile)
        if retained >= MIN_RETAINED:
            best, enough = found, moved
        else:
            too_short = moved
    if best is None:
        sample = sample_at(1.0)
        # At the mean the rows are neutral as they stand, whatever rounding suggests.
        uniform = sample.frequencies / sample.frequencies.sum()
        best = _widen(sample, quantile)[0] or _described(sample, uniform, np.inf)
    return replace(best, moved=enough)


def _described(sample: _Distances, weights: Array, bandwidth: float) -> NeutralWeights:
    plain = np.average(sample.distances, weights=sample.frequencies)
    locality = float(weights @ sample.distances / plain) if plain > 0 else 1.0
    size = effective_size(weights, sample.frequencies)
    return NeutralWeights(weights, bandwidth, size, locality)
