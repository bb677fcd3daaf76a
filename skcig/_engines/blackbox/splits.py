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

_N_PATHS, _N_HALVINGS = 128, 24
_MOST_CELLS = 2**18  # in those paths
# Of all the change along the paths: the least in jumps, and the most of that oblique.
# Two splits that are very close look oblique, and a forest has a few.
_LEAST_IN_JUMPS, _MOST_OBLIQUE = 0.25, 0.025
# A change that falls below this share of the paths' mean change is no jump.
_SMALL = 1e-4
# One that is not that small across this width is over 6 times as steep as the mean.
_STEEP = 2.0**-16


def jumps_at_splits(
    scores: Callable[[Matrix], Array], points: Matrix, layout: Layout
) -> bool:
    """Judged by one jump on each of some paths between the points."""
    rng = np.random.default_rng(0)
    n = np.clip(_MOST_CELLS // points.shape[1], 32, _N_PATHS)
    starts, ends = (points[i] for i in rng.integers(points.shape[0], size=(2, n)))
    lines = Lines.between(starts, ends, layout)
    # Nothing flips, and the starts are nudged so that no two splits are met at once.
    start = lines.start + 0.1 * rng.random(lines.start.shape) * lines.velocity
    lines = replace(lines, start=start, velocity=0.9 * lines.velocity)
    model, line, times = ModelOnLines(scores, lines), np.arange(n), np.zeros(n)

    def at(times: Array) -> Array:
        return start[line] + times[:, None] * lines.velocity[line]

    low, high = model(line, at(times)), model(line, at(times + 1))
    contrast = rng.normal(size=low.shape[1])
    low, high = low @ contrast, high @ contrast
    n_moving, least = np.count_nonzero(high - low), _SMALL * np.abs(high - low).mean()
    n_steep = n
    for width in 0.5 ** np.arange(1, _N_HALVINGS + 1):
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
    start[line] = at(times + width / 2)
    # A closer look than at the end of a path, since other splits lie all around.
    model = replace(model, lines=replace(lines, velocity=lines.velocity / 64))
    objective = Objective(np.tile(contrast, (len(line), 1)))
    oblique = is_oblique(model, objective, start, line, np.abs(high - low))
    # A steep slope, as of an isotonic curve, is an oblique jump to all but tiny steps.
    return bool(np.count_nonzero(~oblique) >= (1 - _MOST_OBLIQUE) * n_steep)
