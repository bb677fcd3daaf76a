import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcig._reference import (
    Likeness,
    features,
    herded_support,
    mass_support,
    neutral_subset,
    neutral_weights,
    thin,
    thinned_size,
)
from skcig._reference.projection import project


def reference(outputs, quantile=0.3):
    gaps = (outputs - outputs.mean())[:, None]
    found = neutral_weights(gaps, gaps, np.ones(len(gaps)), quantile, movable=False)
    return found.weights, gaps


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(600, 4)), rng.integers(0, 5, 600)])
    return X, *reference(X[:, 0] + X[:, 1] * X[:, 2])


def test_herd_of_a_million_rows_keeps_the_papers_mean_attribution():
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    weights, gaps = reference((X[:, 0] - 1) ** 2 + X[:, 1], 0.05)
    herd = herded_support(weights, gaps, Likeness(X.__getitem__), 64)
    assert 1 / (weights @ weights) == pytest.approx(87_756, rel=0.02)
    assert len(herd.rows) == 64
    assert herd.weights @ X[herd.rows, 1] == pytest.approx(weights @ X[:, 1], abs=3e-3)


def test_herding_beats_sampling_on_nonlinear_functions(table):
    X, weights, gaps = table
    values = np.tanh(X @ np.random.default_rng(0).normal(size=(5, 100)) / 2)
    herd = herded_support(weights, gaps, Likeness(X.__getitem__), 64)
    error = np.mean((herd.weights @ values[herd.rows] - weights @ values) ** 2)
    sampling_error = np.mean(weights @ (values - weights @ values) ** 2) / 64
    assert error < sampling_error / 10


def test_only_a_bounded_sample_of_wide_rows_is_built():
    weights, gaps = reference(np.random.default_rng(0).normal(size=50_000))
    asked = []

    def points(rows):
        asked.append(len(rows))
        return sparse.random_array((len(rows), 5000), density=1e-3, format="csr", rng=0)

    assert len(herded_support(weights, gaps, Likeness(points), 32).rows) == 32
    assert sum(asked) < 4000


@pytest.mark.parametrize("noise", [1e-5, 1e-4])
def test_thinning_to_the_size_for_some_noise_adds_about_that(table, noise):
    _, weights, _ = table
    weights = weights[weights > 0]
    thinned = thin(weights, thinned_size(weights, noise))
    added = np.bincount(thinned.rows, thinned.weights, len(weights)) - weights
    assert noise / 2 < added @ added < 2 * noise
    assert thinned_size(np.full(64, 1 / 64), noise) == 64


@pytest.mark.parametrize("shift", [0.1, 1.0])
def test_reweighting_for_a_class_is_the_projection(shift):
    weights, gaps = np.full(200, 1 / 200), np.random.default_rng(0).normal(size=200)
    found = neutral_subset(weights, gaps + shift)
    expected = project(weights, gaps[:, None] + shift)
    assert_allclose(np.bincount(found.rows, found.weights, 200), expected, atol=1e-14)
    assert expected.all() == (shift < 1)


def test_a_small_support_is_returned_whole(table):
    _, weights, gaps = table
    herd = herded_support(weights, gaps, Likeness(None), 600)
    assert_array_equal(herd.rows, np.flatnonzero(weights))


@pytest.mark.parametrize("n_baselines", [1, 8, 250])
def test_herd_has_the_size_asked_for_unless_neutrality_needs_more(table, n_baselines):
    X, weights, gaps = table
    herd = herded_support(weights, gaps, Likeness(X.__getitem__), n_baselines)
    assert len(herd.rows) == max(n_baselines, 2)


def test_herd_ignores_units_and_the_numbering_of_categories(table):
    X, weights, gaps = table
    X = X.copy()
    X[::9, 3] = X[::11, 4] = np.nan
    other = X * [1e6, 1e-6, -1, 1, 1] + [0, 0, 1e5, 7, 0]
    other[:, 4] = (3 * X[:, 4] + 1) % 5
    coded = np.arange(5) == 4
    first, second = (
        herded_support(weights, gaps, Likeness(Z.__getitem__, coded), 32)
        for Z in (X, other)
    )
    assert_array_equal(first.rows, second.rows)
    assert_allclose(first.weights, second.weights, atol=1e-6)


def test_sparse_rows_give_the_herd_of_dense_ones(table, monkeypatch):
    X, weights, gaps = table
    X = np.column_stack([X[:, :4].clip(0), np.eye(60)[np.arange(600) % 50]])
    expected = herded_support(weights, gaps, Likeness(X.__getitem__), 32)
    monkeypatch.setattr(features, "DENSE_CELLS", 0)
    herd = herded_support(weights, gaps, Likeness(sparse.csr_matrix(X).__getitem__), 32)
    assert_array_equal(herd.rows, expected.rows)
    assert_allclose(herd.weights, expected.weights, atol=1e-6)


def test_identical_features_still_give_a_neutral_herd(table):
    _, weights, gaps = table
    herd = herded_support(
        weights, gaps, Likeness(np.full((600, 2), np.nan).__getitem__), 8
    )
    assert_allclose(herd.weights @ gaps[herd.rows], 0, atol=1e-12)


@pytest.mark.parametrize("mass", [0.5, 0.99])
def test_mass_support_is_the_fewest_heavy_rows_that_hold_the_mass(table, mass):
    _, weights, gaps = table
    support = mass_support(weights, gaps, np.ones(600), mass)
    kept = weights[support.rows]
    assert kept.min() > np.delete(weights, support.rows).max()
    assert kept @ kept - kept.min() ** 2 < mass * weights @ weights <= kept @ kept


def test_mass_support_counts_a_frequent_row_as_its_copies(table):
    _, _, gaps = table
    counts = np.random.default_rng(0).integers(0, 4, 600)
    copies = np.repeat(np.arange(600), counts)
    merged = []
    for rows, frequencies in [(np.arange(600), counts), (copies, np.ones(len(copies)))]:
        found = neutral_weights(gaps[rows], gaps[rows], frequencies, 0.3, movable=False)
        support = mass_support(found.weights, gaps[rows], frequencies, 0.8)
        merged.append(np.bincount(rows[support.rows], support.weights, 600))
    assert_allclose(*merged, atol=1e-13)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_column_far_from_zero_does_not_break_the_kernel(
    table, container, monkeypatch
):
    X, weights, gaps = table
    monkeypatch.setattr(features, "DENSE_CELLS", 0)
    timestamps = container(X + np.array([1e9, 0, 0, 0, 0]))
    herd = herded_support(weights, gaps, Likeness(timestamps.__getitem__), 32)
    assert len(herd.rows) == 32
    assert_allclose(herd.weights @ X[herd.rows, 1:], weights @ X[:, 1:], atol=0.02)
