"""A fine integration of composed models, which shares no code with skcig.

Models are written as plain functions of an array. Trees after a step that mixes
columns jump across oblique surfaces, where a staircase never settles. So the step and
the trees are integrated apart, and joined by the chain rule.
"""

import numpy as np

from tests.oracles import shapley


def along(start, end, discrete, n_steps):
    """The knots of a path, with two at t = ½: before its flips, and after."""
    t = np.insert(np.linspace(0, 1, n_steps + 1), n_steps // 2, 0.5)[:, None]
    flips = discrete | np.isnan(start) | np.isnan(end)
    flipped = np.arange(len(t))[:, None] > n_steps // 2
    knots = np.where(flips, np.where(flipped, end, start), start + t * (end - start))
    knots[-1] = end
    return knots


def _shares(f, starts, ends):
    """Each column's part in each step's change, (n, d, K), moved in both orders."""
    n, d = starts.shape
    shares = 0
    for turn in (np.arange(d), np.arange(d)[::-1]):
        has_moved = turn < np.arange(d + 1)[:, None]
        corners = np.where(has_moved, ends[:, None], starts[:, None]).reshape(-1, d)
        heights = np.nan_to_num(f(corners)).reshape(n, d + 1, -1)
        shares = shares + np.diff(heights, axis=1)[:, turn] / 2
    return shares


def _pinned(height, starts, ends, n_halvings):
    """The steps in which ``height`` changes, each narrowed down to its jumps."""
    low, high = height(starts), height(ends)
    for halving in range(n_halvings + 1):
        starts, ends, low, high = (a[low != high] for a in (starts, ends, low, high))
        if halving == n_halvings or not len(starts):
            return starts, ends
        middles = (starts + ends) / 2
        heights = height(middles)
        starts, ends = np.vstack([starts, middles]), np.vstack([middles, ends])
        low, high = np.append(low, heights), np.append(heights, high)


def through_a_step(
    step, trees, x, baselines, *, discrete=False, link=None, n_steps=512
):
    """Integrated gradients of ``link(trees(step(X)))``, the mean over the baselines.

    Each jump of the trees is found by bisection. It goes to the step's outputs that
    cause it, and from them to the inputs, by how far each moves them there.
    """

    def score(X):
        return trees(step(X))

    knots = np.array([along(baseline, x, discrete, n_steps) for baseline in baselines])
    glides = np.delete(np.arange(n_steps + 1), n_steps // 2)
    starts, ends = (knots[:, i].reshape(-1, len(x)) for i in (glides, glides + 1))
    starts, ends = _pinned(score, starts, ends, 10)
    credits = _shares(trees, step(starts), step(ends))[:, :, 0]
    credits *= _secant(link, score(starts), score(ends))[:, None]
    moves = _shares(step, starts, ends)
    total = moves.sum(axis=1)
    slopes = np.divide(credits, total, out=0 * credits, where=total != 0)
    values = np.einsum("ndk,nk->d", moves, slopes)
    for before, after in knots[:, n_steps // 2 : n_steps // 2 + 2]:
        flipping = np.flatnonzero(~np.isclose(before, after, equal_nan=True))

        def of_flips(F, before=before, flipping=flipping):
            X = np.tile(before, (len(F), 1))
            X[:, flipping] = F
            return score(X)

        if len(flipping):
            shares = shapley(
                of_flips, after[flipping], before[None, flipping], np.ones(1)
            )
            values[flipping] += shares * _secant(
                link, *score(np.array([before, after]))[:, None]
            )
    return values / len(baselines)


def _secant(link, low, high):
    if link is None:
        return np.ones(len(low))
    pad = 1e-7 * (np.abs(high - low) < 1e-7)
    return (link(high + pad) - link(low - pad)) / (high - low + 2 * pad)


def through_members(members, top, x, baselines, *, n_steps=1024):
    """Integrated gradients of ``top(members(X))``, for numbers with no gaps.

    ``members`` gives a column for each, and the first is of trees, whose jumps get
    steps of their own. Both functions are integrated step by step.
    """
    values = np.zeros(len(x))
    for baseline in baselines:
        t = np.r_[0, (np.arange(n_steps) + 0.382) / n_steps, 1][:, None]
        move = x - baseline
        jumps = _pinned(
            lambda t, b=baseline, m=move: members(b + t * m)[:, 0], t[:-1], t[1:], 10
        )
        knots = baseline + np.unique(np.vstack([t, *jumps]))[:, None] * move
        scores = members(knots)
        credits = _shares(top, scores[:-1], scores[1:])[:, :, 0]
        moves = _shares(members, knots[:-1], knots[1:])
        total = moves.sum(axis=1)
        slopes = np.divide(credits, total, out=0 * credits, where=total != 0)
        values += np.einsum("ndk,nk->d", moves, slopes)
    return values / len(baselines)
