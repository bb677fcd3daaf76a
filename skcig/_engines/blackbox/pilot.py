"""A first look along each path, to see how many steps it needs."""

import numpy as np

from ..._types import Array, Indices
from ..objective import Objective
from .calls import Model

#: The pilot looks at the output on this many equal parts of the path.
N_CELLS = 16


def need(model: Model, chosen: Indices, objective: Objective) -> Array:
    """The share of the default steps that each of the chosen lines needs.

    Relative to first differences, third differences are about 2 for trees, 0.1 for
    ReLU networks and 0.001 for smooth models. A flat line counts as rough.
    """
    grid = np.linspace(0, 1, N_CELLS + 1)
    line, times = np.repeat(chosen, len(grid)), np.tile(grid, len(chosen))
    scores = model(line, model.lines.at(line, times, times > 0.5))
    outputs = objective.take(line)(scores)
    change = np.diff(outputs.reshape(len(chosen), -1))
    # The flips have a step of their own, so their cell goes by its neighbours.
    flips, middle = model.lines.n_flipping[chosen] > 0, N_CELLS // 2
    change[flips, middle] = change[:, [middle - 1, middle + 1]][flips].mean(axis=1)
    bends = np.abs(np.diff(change, 2)).sum(axis=1) + 1e-300
    roughness = bends / (2 * np.abs(change).sum(axis=1) + 1e-300)
    return np.clip(roughness**0.15, 0.3, 1)
