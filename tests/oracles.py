"""Slow, plain definitions that judge the engines and share no code with them."""

from itertools import combinations
from math import comb

import numpy as np


def shapley(f, x, baselines, weights):
    """Interventional Shapley values of ``f``, by enumerating the coalitions."""
    d = len(x)
    coalitions = [c for size in range(d + 1) for c in combinations(range(d), size)]
    masks = np.array([np.isin(range(d), c) for c in coalitions])
    points = np.where(masks[:, None], x, baselines[None]).reshape(-1, d)
    worth = dict(zip(coalitions, f(points).reshape(len(masks), -1) @ weights))
    values = np.zeros(d)
    for c in coalitions:
        for j in set(range(d)) - set(c):
            gain = worth[tuple(sorted((*c, j)))] - worth[c]
            values[j] += gain / (d * comb(d - 1, len(c)))
    return values


def staircase(f, x, baselines, weights, *, n_steps=257, n_orders=1, discrete=False):
    """Integrated gradients of ``f`` from its values, one feature at a time.

    Discrete features, and those that are NaN at either end, flip in the middle step.
    """
    rng, d = np.random.default_rng(0), len(x)
    t = np.linspace(0, 1, n_steps + 1)[:, None]
    values = np.zeros(d)
    for start, weight in zip(baselines, weights):
        flips = discrete | np.isnan(start) | np.isnan(x)
        knots = np.where(flips, np.where(t < 0.5, start, x), start + t * (x - start))
        knots[-1] = x
        for _ in range(n_orders):
            rank = rng.permutation(d)
            for turn in (rank, d - 1 - rank):
                has_moved = turn < np.arange(d + 1)[:, None]
                points = np.where(has_moved, knots[1:, None], knots[:-1, None])
                heights = f(points.reshape(-1, d)).reshape(n_steps, d + 1)
                values += weight * np.diff(heights).sum(axis=0)[turn]
    return values / (2 * n_orders)
