"""A first look along each path, to see where steps are needed and how many."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import convolve1d

from ..._models.links import Link
from .calls import Model
from .lines import Array, Indices

#: The pilot looks at the output on this many equal parts of the path.
N_CELLS = 16


@dataclass(frozen=True, eq=False)
class Pilot:
    """The output's change across each cell of some lines, of shape (n, N_CELLS)."""

    change: Array

    @classmethod
    def fly(cls, model: Model, chosen: Indices, link: Link, contrast: Array) -> "Pilot":
        grid = np.linspace(0, 1, N_CELLS + 1)
        line, times = np.repeat(chosen, len(grid)), np.tile(grid, len(chosen))
        scores = model(line, model.lines.at(line, times, times > 0.5))
        outputs = (link(scores) * contrast[line]).sum(axis=1)
        change = np.diff(outputs.reshape(len(chosen), -1))
        # The flips have a step of their own, so their cell goes by its neighbours.
        flips, middle = model.lines.n_flipping[chosen] > 0, N_CELLS // 2
        change[flips, middle] = change[:, [middle - 1, middle + 1]][flips].mean(axis=1)
        return cls(change)

    def need(self) -> Array:
        """The share of the default steps that each line needs.

        Relative to first differences, third differences are about 2 for trees, 0.1
        for ReLU networks and 0.001 for smooth models. A flat line counts as rough.
        """
        bends = np.abs(np.diff(self.change, 2)).sum(axis=1) + 1e-300
        roughness = bends / (2 * np.abs(self.change).sum(axis=1) + 1e-300)
        return np.clip(roughness**0.15, 0.3, 1)

    def warp(self, row: Indices, times: Array) -> Array:
        """Move evenly spaced times toward the places where the output changes.

        The pull is gentle: features can work against each other where the output is
        flat, so a wide step is not free there either.
        """
        change = convolve1d(np.abs(self.change), [1, 2, 1], axis=1)
        relative = change / np.maximum(change.mean(axis=1, keepdims=True), 1e-300)
        progress = np.cumsum(np.sqrt(0.25 + relative), axis=1)
        progress = np.pad(progress / progress[:, -1:], [(0, 0), (1, 0)])
        cell = (progress[row, 1:-1] <= times[:, None]).sum(axis=1)
        low, high = progress[row, cell], progress[row, cell + 1]
        return (cell + (times - low) / (high - low)) / N_CELLS
