"""A support that is neutral in one output at a time.

Neutrality in K outputs at once takes K + 1 rows. With many classes, a smaller support
is reweighted instead, for whichever class is explained.
"""

import numpy as np

from .._types import Array, Indices
from .projection import project
from .support import Support, full_support


def spare_rows(own: Array, gaps: Array) -> Indices:
    """Rows of ``gaps`` across 0, in the outputs where ``own`` has none across."""
    highest, lowest = gaps.argmax(axis=0), gaps.argmin(axis=0)
    return np.union1d(highest[own.max(axis=0) < 0], lowest[own.min(axis=0) > 0])


def neutral_subset(weights: Array, gaps: Array) -> Support:
    """The nearest weights under which ``gaps``, of shape (n,), average to 0.

    If the rows with weight are all on one side, a spare row, whose weight is 0, takes
    the place of the lightest. If none can, the weights stay as they are.
    """
    refitted = project(weights, gaps[:, None])
    if refitted is None:
        prior, spare = weights.copy(), np.argmin(gaps * np.sign(weights @ gaps))
        lightest = np.where(weights > 0, weights, np.inf).argmin()
        prior[[spare, lightest]] = prior[[lightest, spare]]
        refitted = project(prior, gaps[:, None])
    return full_support(weights if refitted is None else refitted)
