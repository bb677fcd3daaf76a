"""Choosing the segments of paths, for a model that gives its mean slope on each.

A finer cut keeps nothing of a coarser one. So two cheap cuts show how large the error
is and where it arises, and the next one aims straight at ``tol``.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._types import Array, Indices
from .quadrature import Integrand
from .tolerance import Goal

# The error of kinks falls as about this power of the number of segments, as measured
# from small perceptrons to resnet18.
_ORDER = 1.6
# As shares of the error allowed: that aimed at, and that which is worth another cut.
_AIM, _TOO_MUCH = 0.75, 1.25
_MOST_SEGMENTS = 512


class Mesh(NamedTuple):
    """What a model gives for n paths, each cut into q segments."""

    edges: Array  # the times at which the segments meet, with 0 and 1, (n, q + 1)
    means: Array  # the mean gradient on each path, (n, p)
    turns: Array  # how far the attributions of a segment's halves differ, (n, q)
    defects: Array  # what they miss of the change in the output, (n, q)


#: Maps some paths, and their edges, to the result.
Cutter: TypeAlias = Callable[[Indices, Array], Mesh]


def integrate_by_segments(
    cut: Cutter, integrand: Integrand, goal: Goal, n_first: int
) -> tuple[Array, Array]:
    """Each path's mean gradient, and the variances of each row's attributions.

    The first cut has ``n_first`` segments.
    """
    (n, p), m = integrand.shape, len(goal.weights)
    noise = goal.noise(integrand, integrand.end_scores())
    means, variances = np.empty((n, p)), np.empty((n // m, goal.layout.n_features))
    # A stretch that seems quiet keeps a share, since a bump may hide in it. Where bumps
    # matter most, the share is so large that the stretch is never cut more coarsely.
    quiet = max(0.15, goal.least_steps / 32)

    def refine(path: Indices, coarse: Mesh, n_segments: int) -> None:
        """Cut all the paths of some rows anew, and go on with those that need it."""
        fine = cut(path, _edges(coarse, n_segments, quiet))
        before, values = (
            goal.by_row(goal.layout.fold(own.means * integrand.steps[path]))
            for own in (coarse, fine)
        )
        errors = _errors(before, values, coarse.turns.shape[1] / n_segments)
        means[path], variances[path[::m] // m] = fine.means, errors**2

        error, residual = goal.allowed(values, noise[path[::m] // m])
        missed = np.abs(goal.by_row(fine.defects.sum(axis=1)))
        excess = np.linalg.norm(errors, axis=1) / error
        excess = np.maximum(excess, _TOO_MUCH * missed / residual).repeat(m)
        growth = np.clip((excess / _AIM) ** (1 / _ORDER), 1.5, 8)
        wanted = np.minimum(np.ceil(growth * n_segments), _MOST_SEGMENTS)
        goes_on = (excess > _TOO_MUCH) & (wanted > n_segments)
        for size in np.unique(wanted[goes_on]):
            i = goes_on & (wanted == size)
            refine(path[i], Mesh(*(part[i] for part in fine)), int(size))

    edges = np.tile(np.linspace(0, 1, n_first + 1), (n, 1))
    refine(np.arange(n), cut(np.arange(n), edges), 2 * n_first + 1)
    return means, variances


def _errors(before: Array, values: Array, ratio: float) -> Array:
    """The rows' errors, from their change since a cut that was ``ratio`` as fine."""
    left = ratio**_ORDER
    # Half of the error that is left is the old one, and so did not show as a change.
    errors = (values - before) * 1.1 * left / (1 - left / 2)
    # While the error is a large share of the row, it falls more slowly.
    change, size = np.linalg.norm([values - before, values], axis=2, keepdims=True)
    return errors * (1 + 2 * np.minimum(change / (size + 1e-100), 1) ** 2)


def _edges(coarse: Mesh, n_segments: int, quiet: float) -> Array:
    """Those of a finer cut, closer together where the coarse one erred more."""
    needs = (np.hypot(coarse.turns, coarse.defects) ** 1.1).cumsum(axis=1)
    needs = np.pad(needs / (needs[:, -1:] + 1e-100), [(0, 0), (1, 0)])
    needs = np.nan_to_num(needs) + quiet * coarse.edges
    even = np.linspace(0, 1, n_segments + 1)
    pairs = zip(needs, coarse.edges)
    return np.array([np.interp(even * need[-1], need, edges) for need, edges in pairs])
