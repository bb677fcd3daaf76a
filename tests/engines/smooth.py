"""What the tests of the engines with gradients have in common."""

from dataclasses import replace

import numpy as np

from skcig._engines.links import IDENTITY
from skcig._engines.objective import Objective
from skcig._engines.paths import Layout, Paths


def uneven_weights(m):
    return np.arange(1, m + 1) / (m * (m + 1) / 2)


def paths_between(rows, baselines, contrast=(1.0,), link=None, n_steps=None):
    """Paths from unevenly weighted baselines to rows, which may be images."""
    n, m = rows.shape[0], baselines.shape[0]
    if rows.ndim > 2:
        rows, baselines = rows.reshape(n, -1), baselines.reshape(m, -1)
    contrast = np.array(np.broadcast_to(contrast, (n, np.shape(contrast)[-1])))
    objective, layout = (
        Objective(contrast, link or IDENTITY),
        Layout.plain(rows.shape[1]),
    )
    return Paths(rows, baselines, uneven_weights(m), objective, layout, n_steps)


def values_of(engine, paths):
    return engine.estimate(replace(paths, measures_error=False)).values


def by_differences(f, rows, baselines, n_panels=12, h=1e-3):
    """Integrated gradients of a smooth ``f``, from its values alone."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    t = ((np.arange(n_panels)[:, None] + (nodes + 1) / 2) / n_panels).ravel()
    weights = np.tile(weights / 2, n_panels) / n_panels
    steps = rows[:, None] - baselines
    points = baselines[:, None] + t[:, None] * steps[:, :, None]
    d = rows.shape[1]

    def shifted(by):
        moved = points[..., None, :] + by * np.eye(d)
        return f(moved.reshape(-1, d)).reshape(points.shape)

    slopes = (
        (8 * (shifted(h) - shifted(-h)) - shifted(2 * h) + shifted(-2 * h)) / 12 / h
    )
    return uneven_weights(len(baselines)) @ (steps * (weights @ slopes))


def gaps(f, rows, baselines):
    """What each row's attributions must add up to."""
    return f(rows) - uneven_weights(baselines.shape[0]) @ f(baselines)


def assert_close(actual, expected, tolerance):
    """Equal to within a share of the largest expected value."""
    limit = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit)
