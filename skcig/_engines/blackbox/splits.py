"""Whether a black box jumps as trees do, each time at one value of one feature.

Then a step in which the order of the features matters only holds several splits, and
halving it tells them apart. At an oblique jump the order matters however narrow the
step is, and to halve until it happens not to would favour the largest share.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._types import Array, Matrix
from ..lines import Lines
from ..objective import Objective
from ..paths import Layout
from .calls import ModelOnLines
from .ends import is_oblique

_N_PATHS, _MORE_PATHS = 128, 3
_MOST_CELLS = 2**18  # in the first of those paths
# A jump is located twice: as finely as single precision allows, and then so finely that
# no other split lies beside it.
_N_HALVINGS, _ALL_HALVINGS = 24, 36
# Of all the change along the paths: the least in jumps, and the most of that oblique.
# At first two splits that are very close look oblique, and a forest has a few.
_LEAST_IN_JUMPS, _MOST_OBLIQUE = 0.25, 0.025
# A change that falls below this share of the paths' mean change is no jump.
_SMALL = 1e-4
# One that is not that small across this width is over 6 times as steep as the mean.
_STEEP = 2.0**-16


def jumps_at_splits(
    scores: Callable[[Matrix], Array], points: Matrix, layout: Layout
) -> bool:
    """Judged by one jump on each of some paths between the points.

    A ratio with a hundredth of the change is enough to matter, so a model that passes
    on a few paths is tried on more.
    """
    rng = np.random.default_rng(0)
    n = np.clip(_MOST_CELLS // points.shape[1], 32, _N_PATHS)
    for size in (n, _MORE_PATHS * n):
        starts, ends = rng.integers(points.shape[0], size=(2, size))
        lines = Lines.between(points[starts], points[ends], layout)
        # Nothing flips, and a nudge keeps any two splits from being met at once.
        start = lines.start + 0.1 * rng.random(lines.start.shape) * lines.velocity
        lines = replace(lines, start=start, velocity=0.9 * lines.velocity)
        if not _has_only_splits(ModelOnLines(scores, lines), rng):
            return False
    return True


def _has_only_splits(model: ModelOnLines, rng: np.random.Generator) -> bool:
    lines = model.lines
    n_steep = len(lines.start)
    line, times = np.arange(n_steep), np.zeros(n_steep)

    def at(times: Array) -> Array:
        return lines.start[line] + times[:, None] * lines.velocity[line]

    def n_oblique(width: float) -> int:
        """By a closer look than at the end of a path, as splits lie all around."""
        middles = lines.start.copy()
        middles[line] = at(times + width / 2)
        slow = replace(lines, velocity=lines.velocity * width * 2**18)
        objective = Objective(np.tile(contrast, (len(line), 1)))
        jumps = replace(model, lines=slow), objective, middles, line, np.abs(high - low)
        return int(is_oblique(*jumps).sum())

    low, high = model(line, at(times)), model(line, at(times + 1))
    contrast = rng.normal(size=low.shape[1])
    low, high = low @ contrast, high @ contrast
    n_moving, least = np.count_nonzero(high - low), _SMALL * np.abs(high - low).mean()
    for k in range(1, _ALL_HALVINGS + 1):
        width = 0.5**k
        middle = model(line, at(times + width)) @ contrast
        early, late = np.abs(middle - low), np.abs(high - middle)
        # So each jump is found with a chance in proportion to its size.
        is_late = rng.random(len(line)) * (early + late) < late
        times = times + width * is_late
        low, high = np.where(is_late, [middle, high], [low, middle])
        kept = np.abs(high - low) > least
        line, times, low, high = line[kept], times[kept], low[kept], high[kept]
        n_steep = len(line) if width >= _STEEP else n_steep
        if len(line) <= _LEAST_IN_JUMPS * n_moving:
            return False
        # A steep slope, as of an isotonic curve, is oblique to all but tiny steps.
        most = len(line) - (1 - _MOST_OBLIQUE) * n_steep
        if k == _N_HALVINGS and n_oblique(width) > most:
            return False
    return not n_oblique(width)
