import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcig._reference import (
    adaptive,
    adaptive_attributions,
    full_support,
    neutral_weights,
)


class Quadratic:
    """K outputs x·Aₖx/2 + bₖ·x, of which the first is explained.

    The gradient is linear, so its mean along a path is its value at the midpoint.
    """

    def __init__(self, n_train=3000, n_outputs=1, curvature=0.2):
        rng = np.random.default_rng(0)
        halves = rng.normal(scale=curvature, size=(n_outputs, 4, 4))
        self.A = halves + halves.transpose(0, 2, 1)
        self.b = rng.normal(size=(n_outputs, 4))
        self.X, train = rng.normal(size=(12, 4)), rng.normal(size=(n_train, 4))
        neutral = self.predict(train).mean(axis=0)
        gaps = self.predict(train) - neutral
        found = neutral_weights(gaps, gaps, np.ones(n_train), 0.2, movable=False)
        full = full_support(found.weights)
        self.weights, self.gaps = full.weights, gaps[full.rows]
        self.baselines, self.spread = train[full.rows], gaps[:, 0].std()
        self.totals = (self.predict(self.X) - neutral)[:, 0]
        self.exact = self.weights @ self.paths(self.X, self.baselines)

    def predict(self, X):
        return np.einsum("ni,kij,nj->nk", X, self.A, X) / 2 + X @ self.b.T

    def gradient(self, X):
        return X @ self.A[0] + self.b[0]

    def paths(self, X, baselines):
        X = X[:, None]
        return self.gradient((X + baselines) / 2) * (X - baselines)

    def run(self, rows=slice(None), *, control=False, tol=0.1, seed=0):
        X, self.asked = self.X[rows], []

        def integrate(rows, baselines):
            self.asked.append((rows, baselines))
            return self.paths(X[rows], self.baselines[baselines])

        def linear(row, baselines):
            return self.gradient(X[row]) * (X[row] - self.baselines[baselines])

        return adaptive_attributions(
            self.weights,
            self.gaps,
            integrate,
            totals=self.totals[rows],
            spread=self.spread,
            tol=tol,
            seed=seed,
            linear=linear if control else None,
            linear_mean=self.gradient(X) * (X - self.weights @ self.baselines),
        )


both_ways = pytest.mark.parametrize("control", [False, True])


@both_ways
@pytest.mark.parametrize("n_outputs", [1, 6])
def test_sampled_attributions_are_complete(n_outputs, control):
    model = Quadratic(n_outputs=n_outputs)
    result = model.run(control=control)
    assert (result.n_paths < len(model.weights)).all()
    assert_allclose(result.values.sum(axis=1), model.totals, atol=1e-11)


@both_ways
def test_intervals_cover_the_full_supports_attributions(control):
    model = Quadratic()
    allowed = 0.1 * np.maximum(np.abs(model.totals), model.spread / 2)[:, None]
    covered = []
    for seed in range(60):
        result = model.run(control=control, seed=seed)
        assert (1.96 * result.std_errors <= allowed).all()
        covered.append(np.abs(result.values - model.exact) < 1.96 * result.std_errors)
    assert 0.9 < np.mean(covered) < 0.98


@both_ways
def test_a_row_does_not_depend_on_its_batch(control, monkeypatch):
    model = Quadratic()
    together = model.run(control=control)
    monkeypatch.setattr(adaptive, "BATCH_CELLS", 300)
    for rows in [[5], [7, 2, 5, 0]]:
        apart = model.run(rows, control=control)
        assert_array_equal(apart.n_paths, together.n_paths[rows])
        assert_allclose(apart.values, together.values[rows], atol=1e-12)
        assert_allclose(apart.std_errors, together.std_errors[rows], atol=1e-12)


@pytest.mark.parametrize("tol", [0.1, 1e-9])
def test_path_counts_are_the_paths_integrated_and_none_is_repeated(tol):
    model = Quadratic()
    result = model.run(tol=tol)
    times = np.zeros((len(model.X), len(model.weights)), dtype=int)
    for rows, baselines in model.asked:
        np.add.at(times, np.ix_(rows, baselines), 1)
    assert times.max() == 1
    assert_array_equal(times.sum(axis=1), result.n_paths)


@pytest.mark.parametrize(("n_train", "tol"), [(3000, 1e-9), (20, 0.1)])
def test_a_tight_tolerance_or_a_small_support_gives_the_exact_answer(n_train, tol):
    model = Quadratic(n_train)
    result = model.run(tol=tol)
    assert_allclose(result.values, model.exact, atol=1e-12)
    assert not result.std_errors.any()


def test_control_variate_makes_a_linear_model_exact_from_the_pilot():
    model = Quadratic(curvature=0)
    result = model.run(control=True, tol=1e-6)
    assert_allclose(result.values, model.exact, atol=1e-12)
    assert result.n_paths.max() < 40


def test_control_variate_saves_paths_on_a_mildly_curved_model():
    model = Quadratic(curvature=0.05)
    assert model.run(control=True).n_paths.sum() < model.run().n_paths.sum() / 4


def test_sample_size_does_not_grow_with_the_training_rows():
    small, large = (Quadratic(n).run().n_draws.mean() for n in (10_000, 100_000))
    assert large < 1.25 * small


def test_a_neutral_row_does_not_take_the_full_support():
    model = Quadratic()
    model.totals[:] = 0
    assert model.run().n_paths.max() < len(model.weights)
