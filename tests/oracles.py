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


def nearest_neighbours(train, y, k, x, baselines, weights):
    """Integrated gradients of the mean ``y`` of the k nearest rows, swap by swap.

    Two rows swap on the plane midway between them. The features share the jump by how
    far each carries the path across that plane.
    """
    values = np.zeros(len(x))
    for start, weight in zip(baselines, weights):
        # Squared distances along the path, less a term that all have, are lines in t.
        offsets, move = train - start, x - start
        heights, slopes = (offsets**2).sum(axis=1), -2 * offsets @ move
        near, far = np.split(np.argsort(heights), [k])
        while True:
            closing = slopes[near, None] - slopes[far]
            times = np.full(closing.shape, np.inf)
            np.divide(
                heights[far] - heights[near, None], closing, times, where=closing > 0
            )
            i, j = np.unravel_index(times.argmin(), times.shape)
            if times[i, j] >= 1:
                break
            across = (train[far[j]] - train[near[i]]) * move
            values += weight * (y[far[j]] - y[near[i]]) / k * across / across.sum()
            near[i], far[j] = far[j], near[i]
    return values


def assert_near(values, expected, share=0.01):
    """As close as a fine staircase, or a default black box, comes."""
    error = np.linalg.norm(values - np.asarray(expected))
    assert error <= share * np.linalg.norm(expected)
