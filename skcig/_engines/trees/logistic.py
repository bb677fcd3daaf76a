"""A booster's probability: the credits of ``linked``, in half the time.

Only the order of each path's own crossings matters, so many paths are sorted at once,
one in each lane. And since the link is known to be the sigmoid, a path can be credited
in compiled code, while its crossings are still in the processor's cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray
from scipy.special import expit

from ..._types import Array
from ..lanes import WIDTH, aligned_zeros, load, loader, maximum, minimum, store, where
from ..links import Elementwise
from ..objective import Objective
from ..pade import exp_as_ratio
from .arrays import Forest
from .buffers import Fan, Workspace, empty_workspace, n_blocks
from .credits import END, ONE, ZERO, crossing
from .routing import BLOCK, LANES, inline, kernel, pop
from .sweep import start_group, sweep_row

# All the trees make one group here, which takes up to 64 bytes a node.
_MOST_NODES = 2**20
# The instants of a path that go through the sigmoid together.
_FEW = 8
_load_few = loader(_FEW)


class _BlockCrossings(NamedTuple):
    """Room for the crossings of a block of paths."""

    #: A column for each path. A key has the time, above ``shift`` bits for the split.
    keys: NDArray[np.signedinteger]  # (n_splits, BLOCK)
    shift: uint64
    counts: NDArray[uint64]  # (BLOCK,)
    players: NDArray[uint64]  # (n_splits,)
    #: Where one path starts, and after each instant at which it crosses.
    margins: Array
    probabilities: Array
    #: The sigmoid's mean slope across each instant.
    slopes: Array


def is_logistic(forest: Forest, fan: Fan, objective: Objective) -> bool:
    """Whether it explains the sigmoid of one score, on splits that are shared."""
    is_sigmoid = type(objective) is Objective and objective.link == Elementwise(expit)
    has_room = len(fan.shared.columns) > 0 and len(forest.nodes) <= _MOST_NODES
    return is_sigmoid and has_room and len(forest.intercept) == 1


def sweep_logistic(forest: Forest, fan: Fan, totals: Array, origins: Array) -> None:
    """Add the fan's credits to ``totals``; ``origins`` are its baselines' scores."""
    n_splits = len(fan.shared.columns)
    shift = n_splits.bit_length()
    key = np.int32 if int(END) << shift < 2**31 else np.int64  # short keys sort faster
    crossings = _BlockCrossings(
        aligned_zeros(n_splits, BLOCK, dtype=key),
        uint64(shift),
        np.empty(BLOCK, uint64),
        fan.players[fan.shared.columns],
        *aligned_zeros(3, n_splits + _FEW),
    )
    work = empty_workspace(forest, fan, len(forest.nodes))
    credits = np.zeros(totals.shape)
    of_margin = fan._replace(contrast=np.ones(fan.contrast.shape))
    _sweep(forest, of_margin, work, origins.ravel(), crossings, credits)
    totals += fan.contrast[:, :, None] * credits


@kernel
def _sweep(
    forest: Forest,
    fan: Fan,
    work: Workspace,
    origins: Array,
    crossings: _BlockCrossings,
    totals: Array,
) -> None:
    m, trees = uint64(len(fan.weights)), range(len(forest.roots))
    start_group(fan, work)
    for row in range(uint64(len(fan.rows))):
        sweep_row(forest, trees, fan, row, work, None)
        for block in range(n_blocks(fan)):
            _list(fan, block, work, crossings)
            for lane in range(ZERO, LANES, uint64(WIDTH)):
                _sort(crossings, lane)
            for i in range(block * LANES, min((block + ONE) * LANES, m)):
                own = totals[row, i if totals.shape[1] > 1 else ZERO]
                _credit(crossings, i, origins[i], fan.weights[i], work, own)


@inline
def _list(fan: Fan, block: uint64, work: Workspace, crossings: _BlockCrossings) -> None:
    """Fill in the keys and the counts."""
    keys, counts, shift = crossings.keys, crossings.counts, crossings.shift
    for lane in range(LANES):
        counts[lane] = 0
    for split in range(uint64(len(work.crossed))):
        crossed, work.crossed[split, block] = work.crossed[split, block], 0
        column = uint64(fan.shared.columns[split])
        threshold, jump = fan.shared.thresholds[split], fan.jumps[column]
        starts, end = fan.starts[column][block * LANES :], work.clocks[column].end
        while crossed:
            lane, crossed = pop(crossed)
            time, n = crossing(threshold, starts[lane], end, jump), counts[lane]
            keys[n, lane], counts[lane] = time << shift | split, n + ONE


@inline
def _sort(crossings: _BlockCrossings, first: uint64) -> None:
    """Sort the keys of WIDTH paths, by Batcher's merge exchange.

    Which pairs it compares does not depend on the keys, so the paths go in step. The
    names are those of Knuth's Algorithm 5.2.2M.
    """
    keys, counts, n = crossings.keys, crossings.counts, ZERO
    for lane in range(first, first + uint64(WIDTH)):
        n = max(n, counts[lane])
    for lane in range(first, first + uint64(WIDTH)):
        for k in range(counts[lane], n):
            keys[k, lane] = END << crossings.shift
    top = ONE
    while top + top < n:
        top += top
    p = top
    while p:
        q, r, d = top, ZERO, p
        while d:
            i = r
            while i + d < n:
                low, high = load(keys, (i, first)), load(keys, (i + d, first))
                store(keys, (i, first), minimum(low, high))
                store(keys, (i + d, first), maximum(low, high))
                i = ((i | p) + ONE) & ~p | r  # the next one with i & p == r
            q, r, d = q >> ONE, p, q - p
        p >>= ONE


@inline
def _credit(
    crossings: _BlockCrossings,
    i: uint64,
    margin: float,
    weight: float,
    work: Workspace,
    totals: Array,
) -> None:
    """Empty path i's accounts into ``totals``, each times its instant's slope."""
    lane, shift = i % LANES, crossings.shift
    keys = crossings.keys[: crossings.counts[lane], lane]
    credits, splits = work.credits[i // LANES][lane:], (ONE << shift) - ONE

    # Each crossing writes its instant's margin anew, which spares a branch on ties.
    crossings.margins[0], instant, last = margin, ZERO, ZERO
    for k in range(uint64(len(keys))):
        time, split = uint64(keys[k]) >> shift, uint64(keys[k]) & splits
        instant, last = instant + uint64(time != last), time
        margin += credits[split * LANES]
        crossings.margins[instant] = margin
    _find_slopes(crossings, np.int64(instant), weight)

    instant, last = ~ZERO, ZERO
    for k in range(uint64(len(keys))):
        time, split = uint64(keys[k]) >> shift, uint64(keys[k]) & splits
        instant, last = instant + uint64(time != last), time
        step, credits[split * LANES] = credits[split * LANES], 0.0
        totals[crossings.players[split]] += step * crossings.slopes[instant]


@inline
def _find_slopes(crossings: _BlockCrossings, n: int, weight: float) -> None:
    margins, probabilities = crossings.margins, crossings.probabilities
    for k in range(0, n + 1, _FEW):
        store(probabilities, (k,), _sigmoid(_load_few(margins, (k,))))
    for k in range(0, n, _FEW):
        move = _load_few(margins, (k + 1,)) - _load_few(margins, (k,))
        start, end = _load_few(probabilities, (k,)), _load_few(probabilities, (k + 1,))
        # Across less than 1e-5, the derivative is closer than a secant's rounding.
        secant, middle = (end - start) / move, 0.5 * (start + end)
        slope = where(move * move > 1e-10, secant, middle * (1.0 - middle))
        store(crossings.slopes, (k,), weight * slope)


@inline
def _sigmoid(margin: Any) -> Any:
    """The sigmoid of lanes, to within 2e-15. It is constant beyond ±64.

    It is that of exp(margin) = ``rise / fall``.
    """
    x = minimum(maximum(margin, -64.0), 64.0) * (1 / 64)
    rise, fall = exp_as_ratio(x, 5)
    return rise / (rise + fall)
