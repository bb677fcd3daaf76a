"""Both kernels against their definitions, computed pair by pair."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcig import DFAXExplainer
from skcig._density import bandwidth, sinne
from skcig._density.bandwidth import pairwise_quantile
from skcig._density.points import Column

N = 300
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "log-normal": lambda rng, n: rng.lognormal(0, 3, n),
    "zero-inflated": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    "timestamps": lambda rng, n: 1.7e9 + rng.integers(0, 60, n),
    "outlier": lambda rng, n: np.append(1e9, rng.normal(size=n - 1)),
    "sentinel": lambda rng, n: np.append([9.97e36, -1e300], rng.normal(size=n - 2)),
    "tiny": lambda rng, n: 1e-200 * rng.normal(size=n),
    "missing": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
}


def table(seed, n=N):
    rng = np.random.default_rng(seed)
    return np.column_stack([make(rng, n) for make in COLUMNS.values()])


@pytest.fixture(scope="module")
def data():
    """Training rows, classes that depend on them, and rows both seen and new."""
    X = table(0)
    y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 1)
    return X, y, np.vstack([X[:40], table(1, 60)])


def gaussian_means(rows, X, bandwidths, weights=None):
    with np.errstate(over="ignore"):
        kernel = np.exp(-0.5 * ((rows[:, None] - X) / bandwidths) ** 2)
    both_missing = np.isnan(rows[:, None]) & np.isnan(X)
    return np.average(np.nan_to_num(kernel) + both_missing, axis=1, weights=weights)


def sinne_means(rows, draws):
    """``draws`` has shape (n_estimators, max_samples, n_features)."""
    gaps = np.abs(draws[:, :, None] - draws[:, None, :])
    gaps[:, np.eye(draws.shape[1], dtype=bool)] = np.nan
    radii = np.nan_to_num(np.fmin.reduce(gaps, axis=2))
    rows = rows[:, None, None]
    covered = (np.abs(rows - draws) <= radii) | (np.isnan(rows) & np.isnan(draws))
    return covered.any(axis=2).mean(axis=1)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("quantile", [0.01, 0.5, 1.0])
@pytest.mark.parametrize(("n_groups", "lightest"), [(N, 0.1), (N // 5, 0.1), (9, 3)])
def test_bandwidth_is_the_quantile_of_non_zero_distances(
    name, quantile, n_groups, lightest, monkeypatch
):
    monkeypatch.setattr(bandwidth, "_N_GROUPS", n_groups)
    rng = np.random.default_rng(0)
    values, weights = COLUMNS[name](rng, N), rng.uniform(lightest, 3, N)
    distances = (values[:, None] - values).ravel()
    kept = distances > 0
    expected = np.quantile(
        distances[kept],
        quantile,
        weights=np.outer(weights, weights).ravel()[kept],
        method="inverted_cdf",
    )
    found = pairwise_quantile(Column(values, np.zeros(N, int), weights), quantile)
    assert found == pytest.approx(expected, rel=1.1e-3, abs=0)


@pytest.mark.parametrize("quantile", [0.01, 0.5])
@pytest.mark.parametrize("versus", [None, 0])
def test_gaussian_equals_its_definition(data, quantile, versus):
    X, y, rows = data
    weights = np.random.default_rng(0).uniform(0.5, 3, N)
    explainer = DFAXExplainer(bandwidth_quantile=quantile).fit(X, y, weights)
    own, other = (
        gaussian_means(rows, X[group], explainer.bandwidth_, weights[group])
        for group in (y == 2, y != 2 if versus is None else y == versus)
    )
    found = explainer.explain(rows, target=2, versus=versus).values
    assert_allclose(found, own - other, atol=3e-4)
    relative = explainer.set_params(contrast="relative").fit(X, y, weights)
    found = relative.explain(rows, target=2, versus=versus).values
    assert_allclose(found, (own - other) / (own + other + 2 / weights.sum()), atol=1e-3)


def test_relative_contrast_is_accurate_far_into_the_tails():
    X, rows = np.array([[0.0], [0.7]]), np.linspace(-9, 9, 1001)[:, None]
    explainer = DFAXExplainer(bandwidth=1.0, contrast="relative", target=1)
    explainer.fit(X, [0, 1], sample_weight=[5e5, 5e5])
    other, own = np.exp(-0.5 * (rows - X.T) ** 2).T
    expected = (own - other) / (own + other + 2e-6)
    assert_allclose(explainer.transform(rows)[:, 0], expected, atol=1e-3)


@pytest.mark.parametrize("max_samples", [2, 4, 9])
@pytest.mark.parametrize("versus", [None, 0])
def test_sinne_equals_its_definition_on_its_own_draws(data, max_samples, versus):
    X, y, rows = data
    explainer = DFAXExplainer(kernel="sinne", max_samples=max_samples, n_estimators=50)
    density = explainer.fit(X, y)._profile.density
    own, other = density.points[density.draws[[2, 5 if versus is None else versus]]]
    # The first column tells the rows apart.
    assert np.isin(own[..., 0], X[y == 2, 0]).all()
    assert np.isin(other[..., 0], X[y != 2 if versus is None else y == 0, 0]).all()
    assert (np.diff(np.sort(own[..., 0])) > 0).all()
    # Beside -1e300 the rim of a ball is lost to rounding, here as in the definition.
    kept = [name != "sentinel" for name in COLUMNS]
    found = explainer.explain(rows, target=2, versus=versus).values
    expected = sinne_means(rows, own) - sinne_means(rows, other)
    assert_allclose(found[:, kept], expected[:, kept], atol=1e-12)


def test_sinne_converges_to_independent_draws(data):
    X, y, rows = data
    X, rows, rng = X[:, :5], rows[::4, :5], np.random.default_rng(0)
    own, other = (
        sinne_means(rows, np.array([rng.permutation(part)[:4] for _ in range(4000)]))
        for part in (X[y == 1], X[y != 1])
    )
    explainer = DFAXExplainer(kernel="sinne", n_estimators=4000, target=1).fit(X, y)
    # Four means of 4,000 draws: the standard error is at most 0.016.
    assert_allclose(explainer.transform(rows), own - other, atol=0.06)


def test_sinne_tables_that_are_rebuilt_give_the_same_scores(data, monkeypatch):
    X, y, rows = data
    expected = DFAXExplainer(kernel="sinne").fit(X, y).transform(rows)
    monkeypatch.setattr(sinne, "_CACHE_BYTES", 0)
    explainer = DFAXExplainer(kernel="sinne").fit(X, y)
    assert not explainer._profile.density.keeps_all_tables
    assert_array_equal(explainer.transform(rows), expected)


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
@pytest.mark.parametrize(("factor", "shift"), [(0.1, 0), (1e6, 0), (1.8, 32)])
def test_scores_do_not_depend_on_units(data, kernel, factor, shift):
    X, y, rows = data
    kept = [name not in ("tiny", "sentinel") for name in COLUMNS]
    X, rows = X[:, kept], rows[:, kept]
    explainer = DFAXExplainer(kernel=kernel, target=1)
    expected = explainer.fit(X, y).transform(rows)
    found = explainer.fit(X * factor + shift, y).transform(rows * factor + shift)
    assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
def test_integer_weights_equal_repeated_rows_in_any_order(data, kernel):
    X, y, rows = data
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, N)
    repeated = rng.permutation(np.repeat(np.arange(N), counts))
    explainer = DFAXExplainer(kernel=kernel, contrast="relative", target=1)
    expected = explainer.fit(X[repeated], y[repeated]).transform(rows)
    assert_allclose(explainer.fit(X, y, counts).transform(rows), expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
def test_sparse_equals_dense(data, kernel, container):
    X, y, rows = data
    rng = np.random.default_rng(0)
    X, rows = (np.where(rng.random(a.shape) < 0.7, 0, a) for a in (X, rows))
    X[:, 0], X[y == 0, 1] = 0, 5
    weights = rng.uniform(0.5, 2, N)
    explainer = DFAXExplainer(kernel=kernel)
    expected = explainer.fit(X, y, weights).transform(rows)
    found = explainer.fit(container(X), y, weights).transform(container(rows))
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
def test_the_largest_floats_are_outliers_like_any_other(kernel):
    X = np.random.default_rng(0).normal(size=(N, 1))
    X[:2, 0] = np.finfo(float).min, np.finfo(float).max
    explainer = DFAXExplainer(kernel=kernel, target=True).fit(X, X[:, 0] > 0)
    low, high = explainer.transform([[-1.0], [1.0]])[:, 0]
    assert low < -0.4 < 0.4 < high


def test_gaussian_tables_do_not_grow_with_the_rows_or_the_outliers():
    X = np.random.default_rng(0).normal(size=(100_000, 1))
    X[0] = 1e9
    assert DFAXExplainer().fit(X, X[:, 0] > 0)._profile.density.nodes.size < 50
