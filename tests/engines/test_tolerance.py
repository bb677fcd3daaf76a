"""Without ``n_steps``, a row gets the effort that ``tol`` asks for, within a bound."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from skcig._engines.blackbox import BlackBoxEngine
from skcig._engines.objective import Objective
from skcig._engines.paths import Layout, Paths
from tests.reading.data import X, error

ROWS, BASELINES, WEIGHTS = X[:12], X[-16:], np.full(16, 1 / 16)
PATHS = Paths(ROWS, BASELINES, WEIGHTS, Objective(np.ones((12, 1))), Layout.plain(4))


def run(function, paths):
    """The estimate, and the number of points at which the function was called."""
    sizes = []

    def counted(points, layout):
        sizes.append(len(points))
        return function(points)[:, None]

    return BlackBoxEngine(counted).estimate(paths), sum(sizes)


def waves(points):
    return np.sin(12 * points[:, 0] * points[:, 1])


def test_the_error_is_within_tol_and_a_smaller_one_costs_more():
    t = (np.arange(2000)[:, None, None, None] + 0.5) / 2000
    moves = (ROWS[:, None] - BASELINES)[..., :2]
    points = BASELINES[:, :2] + t * moves
    slopes = 12 * np.cos(12 * points.prod(axis=-1, keepdims=True)) * points[..., ::-1]
    exact = (slopes * moves).mean(axis=(0, 2))
    costs = []
    for tol in (0.1, 0.02, 0.002):
        estimate, n_calls = run(waves, replace(PATHS, tol=tol))
        assert error(estimate.values[:, :2], exact) < tol
        costs.append(n_calls)
    assert 1.3 * costs[0] < costs[1] < costs[2] / 1.3


def test_a_row_gets_the_same_effort_in_any_company():
    together, _ = run(waves, PATHS)
    for i in (0, 7):
        alone, _ = run(waves, PATHS.of_rows(slice(i, i + 1)))
        assert_allclose(alone.values[0], together.values[i])
        assert_allclose(alone.std_errors[0], together.std_errors[i])


def test_the_work_is_bounded_where_the_error_does_not_fall():
    def noise(points):
        return np.sin(1e6 * points[:, 0] * points[:, 1])

    _, once = run(noise, replace(PATHS, measures_error=False))
    estimate, n_calls = run(noise, PATHS)
    assert n_calls < 10 * once
    assert np.linalg.norm(estimate.std_errors) > 0.1 * np.linalg.norm(estimate.values)
