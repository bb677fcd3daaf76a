"""Names for the cells of a row that has several axes."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np


def cell_names(stem: str, shape: Sequence[int]) -> list[str]:
    """``stem[3, 1]`` for each cell, in the order of the flat row."""
    return [f"{stem}{list(cell) or ''}" for cell in np.ndindex(*shape)]


def channel_axis(shape: Sequence[int]) -> int | None:
    """Where an image has its 1, 3 or 4 channels: first or last. None if it has none."""
    if len(shape) != 3:
        return None
    ends = [axis for axis in (0, 2) if shape[axis] in (1, 3, 4)]
    return min(ends, key=lambda axis: shape[axis], default=None)


def flat_names(names: Sequence[str]) -> dict[str, int]:
    """If these are all the cells of an array ``x``, their other names: x0, x1, ..."""
    last = re.fullmatch(r"x\[([\d, ]+)\]", str(names[-1])) if len(names) else None
    if last is None or prod(int(i) + 1 for i in last[1].split(",")) != len(names):
        return {}
    return {f"x{j}": j for j in range(len(names))}
