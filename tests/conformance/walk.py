"""Integrated gradients from a model's answers alone. It shares no code with skcig."""

from itertools import product
from math import comb

import numpy as np
import pandas as pd

_FIRST_STEPS, _MOST_SPLITS = 27, 9


def walk(height, n_paths, d, negligible=1e-4):
    """The credit of each of ``d`` features on each path, of shape (n_paths, d).

    ``height(paths, times)`` is the explained quantity where each feature is at its own
    time, from 0 to 1, along a path. A step's change is shared by Shapley's rule, over
    all coalitions. A step in which features interact is cut in three, so that only
    those that really cross together share a jump, and t = ½ is never at a step's end.
    """
    moved = np.array(list(product([0, 1], repeat=d)))
    sizes = moved.sum(axis=1, keepdims=True)
    shares = np.array([1 / (d * comb(d - 1, k)) for k in range(d)] + [0])
    shapley = np.where(moved, shares[sizes - 1], -shares[sizes])

    credit, width, scale = np.zeros((n_paths, d)), 1 / _FIRST_STEPS, None
    paths = np.repeat(np.arange(n_paths), _FIRST_STEPS)
    starts = np.tile(np.arange(_FIRST_STEPS) * width, n_paths)
    for splits_left in range(_MOST_SPLITS, -1, -1):
        times = (starts[:, None, None] + width * moved).reshape(-1, d)
        heights = height(np.repeat(paths, len(moved)), times).reshape(len(paths), -1)
        gains, scale = heights @ shapley, scale or np.ptp(heights)
        interaction = np.ptp(heights - gains @ moved.T, axis=1)
        is_done = (interaction < negligible * scale) | (splits_left == 0)
        np.add.at(credit, paths[is_done], gains[is_done])
        if is_done.all():
            break
        width /= 3
        paths = np.repeat(paths[~is_done], 3)
        starts = (starts[~is_done, None] + width * np.arange(3)).ravel()
    return credit


def straight(call):
    """The usual path: numbers move evenly, and all else flips halfway."""

    def answers(starts, ends, paths, times):
        if not isinstance(ends, pd.DataFrame):
            points = starts[paths] + times * (ends - starts)[paths]
            return call(points.astype(ends.dtype))
        columns = {}
        for name, t in zip(ends, times.T):
            start, end = (rows[name].to_numpy()[paths] for rows in (starts, ends))
            columns[name] = np.where(t < 0.5, start, end)
            if ends[name].dtype == float:
                between = start + t * (end - start)
                columns[name] = np.where(np.isnan(between), columns[name], between)
        return call(pd.DataFrame(columns).astype(ends.dtypes))

    return answers


def straight_after(encode, call, owners=slice(None)):
    """A path between encoded rows, whose columns belong to the features ``owners``."""

    def answers(starts, ends, paths, times):
        start, end = (np.asarray(encode(rows))[paths] for rows in (starts, ends))
        return call((start + times[:, owners] * (end - start)).astype(start.dtype))

    return answers
