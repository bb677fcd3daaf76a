"""The black box, judged by closed forms and by Shapley values from enumeration."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer
from skcig._engines.blackbox import BlackBoxEngine, calls, engine
from skcig._engines.links import IDENTITY, Elementwise, Softmax
from skcig._engines.objective import Objective
from skcig._engines.paths import Layout, Paths
from tests import oracles
from tests.engines.smooth import values_of

STEPS = [None, 1, 2, 3, 8]


def make_paths(
    rows,
    baselines,
    *,
    weights=None,
    flips=(),
    owners=None,
    contrast=None,
    link=IDENTITY,
    **fields,
):
    if not sparse.issparse(rows):
        rows, baselines = np.array(rows, float), np.array(baselines, float)
    layout = Layout.plain(rows.shape[1])
    layout = replace(layout, flips=np.isin(layout.owners, flips))
    if owners is not None:
        layout = replace(layout, owners=np.array(owners), n_features=max(owners) + 1)
    m = baselines.shape[0]
    weights = np.full(m, 1 / m) if weights is None else weights
    contrast = np.ones((rows.shape[0], 1)) if contrast is None else contrast
    return Paths(rows, baselines, weights, Objective(contrast, link), layout, **fields)


def black_box(f):
    def scores(Z, layout):
        return np.asarray(f(Z), dtype=float).reshape(Z.shape[0], -1)

    return BlackBoxEngine(scores)


def attribute(f, rows, baselines, **options):
    return values_of(black_box(f), make_paths(rows, baselines, **options))


def sample(n_rows, n_baselines, d):
    rng = np.random.default_rng(0)
    rows, baselines = rng.normal(size=(n_rows, d)), rng.normal(size=(n_baselines, d))
    return rows, baselines, rng.dirichlet(np.ones(n_baselines))


def error(values, exact):
    return np.linalg.norm(values - exact) / np.linalg.norm(exact)


def integrate(gradient, rows, baselines, weights):
    nodes, sizes = np.polynomial.legendre.leggauss(80)
    gaps = rows[:, None] - baselines
    mean = sum(
        size / 2 * gradient(baselines + (node + 1) / 2 * gaps)
        for node, size in zip(nodes, sizes)
    )
    return np.einsum("nmd,m->nd", mean * gaps, weights)


def rugged(Z):
    """Jumps, kinks and interactions of every column but the last; takes NaN."""
    Z = np.nan_to_num(Z[:, :-1], nan=-2.0)
    return np.sin(Z.sum(axis=1)) + (Z[:, 0] * Z[:, 1] > 0.1) * Z.max(axis=1)


def with_gaps(X):
    return np.where(X > 1, np.nan, np.where(X < -0.5, 0, X))


@pytest.mark.parametrize("n_steps", STEPS)
@pytest.mark.parametrize("flips", [(), (1, 4), range(14)])
def test_complete_for_any_model_and_zero_for_idle_features(n_steps, flips):
    rows, baselines, weights = sample(5, 7, 14)
    rows, baselines = with_gaps(rows), with_gaps(baselines)
    rows[:, 2] = baselines[:, 2] = 0.1
    rows[:, 3] = baselines[:, 3] = np.nan
    rows[0] = baselines[0]
    values = attribute(
        rugged, rows, baselines, weights=weights, flips=flips, n_steps=n_steps
    )
    change = rugged(rows) - rugged(baselines) @ weights
    assert_allclose(values.sum(axis=1), change, atol=1e-13)
    assert_array_equal(values[:, [2, 3, -1]], 0)


def test_a_row_that_is_the_baseline_gets_zeros():
    assert_array_equal(attribute(rugged, [[1, 2, 3]], [[1, 2, 3]]), [[0, 0, 0]])


def test_the_ends_are_exactly_the_row_and_the_baseline():
    rows, baselines, _ = sample(1, 1, 40)

    def f(Z):
        return 1.0 * (rows == Z).all(axis=1) - (baselines == Z).all(axis=1)

    assert attribute(f, rows, baselines, n_steps=3).sum() == pytest.approx(2)


@pytest.mark.parametrize("n_steps", STEPS)
@pytest.mark.parametrize("flips", [(), (0, 3)])
def test_a_sum_of_one_feature_functions_is_exact(n_steps, flips):
    rows, baselines, weights = sample(4, 5, 8)

    def terms(Z):
        return np.floor(Z * np.arange(8)) + np.sin(5 * Z)

    values = attribute(
        lambda Z: terms(Z).sum(axis=1),
        rows,
        baselines,
        weights=weights,
        flips=flips,
        n_steps=n_steps,
    )
    assert_allclose(values, terms(rows) - weights @ terms(baselines), atol=1e-12)


def test_features_that_cancel_along_the_path_are_credited():
    values = attribute(lambda Z: Z @ [1, -1, 2, -2], [[1] * 4], [[0] * 4])
    assert_allclose(values, [[1, -1, 2, -2]])


@pytest.mark.parametrize("n_steps", STEPS)
@pytest.mark.parametrize("d", [2, 3, 9])
def test_a_quadratic_is_exact(n_steps, d):
    rows, baselines, weights = sample(4, 5, d)
    A = np.random.default_rng(1).normal(size=(d, d))
    values = attribute(
        lambda Z: (Z @ A * Z).sum(axis=1),
        rows,
        baselines,
        weights=weights,
        n_steps=n_steps,
    )
    exact = integrate(lambda Z: Z @ (A + A.T), rows, baselines, weights)
    assert_allclose(values, exact, atol=1e-11)


@pytest.mark.parametrize(
    ("n_baselines", "n_steps", "bound"),
    [(1, None, 1e-3), (64, None, 1e-3), (4, 1000, 5e-5)],
)
def test_a_smooth_network_is_close(n_baselines, n_steps, bound):
    rows, baselines, weights = sample(3, n_baselines, 8)
    rng = np.random.default_rng(1)
    W, v = rng.normal(size=(8, 16)) / 2, rng.normal(size=16)
    values = attribute(
        lambda Z: np.tanh(Z @ W) @ v, rows, baselines, weights=weights, n_steps=n_steps
    )
    exact = integrate(lambda Z: v / np.cosh(Z @ W) ** 2 @ W.T, rows, baselines, weights)
    assert error(values, exact) < bound


def test_the_default_spends_less_on_a_smooth_model():
    def count_calls(shape):
        sizes = []

        def f(Z):
            sizes.append(len(Z))
            return shape(Z.sum(axis=1))

        attribute(f, *sample(2, 64, 10)[:2])
        return sum(sizes)

    assert count_calls(np.square) < count_calls(np.floor) / 2


def test_boosted_trees_converge_to_their_crossings():
    X, y = make_friedman1(300, 6, random_state=0)
    model = GradientBoostingRegressor(n_estimators=30, random_state=0).fit(X, y)
    rows, baselines = X[:2], X[2:66]
    trees = [tree.tree_ for tree in model.estimators_[:, 0]]
    splits = {
        (j, threshold)
        for tree in trees
        for j, threshold in zip(tree.feature, tree.threshold)
        if j >= 0
    }
    features, thresholds = map(np.array, zip(*splits))
    exact = np.zeros(rows.shape)
    for values, x in zip(exact, rows):
        for b in baselines:
            times = (thresholds - b[features]) / (x - b)[features]
            crossed = [i for i in np.argsort(times) if 0 < times[i] < 1]
            edges = np.r_[0, times[crossed], 1]
            between = (edges[1:] + edges[:-1])[:, None] / 2
            jumps = np.diff(model.predict(b + between * (x - b)))
            np.add.at(values, features[crossed], jumps / len(baselines))
    assert error(attribute(model.predict, rows, baselines), exact) < 0.01
    assert error(attribute(model.predict, rows, baselines, n_steps=800), exact) < 0.002


@pytest.mark.parametrize("d", [2, 5, 10])
def test_discrete_data_gets_exact_shapley_values(d):
    rows, baselines, weights = sample(2, 3, d + 1)
    rows[:, -1] = baselines[:, -1] = 0
    values = attribute(rugged, rows, baselines, weights=weights, flips=range(d + 1))
    exact = [oracles.shapley(rugged, x, baselines, weights) for x in rows]
    assert_allclose(values, exact, atol=1e-12)


def test_many_flips_converge_to_shapley_values():
    # Shapley's rule shares each product equally among its factors.
    groups = np.random.default_rng(0).random((12, 20)) < 0.2
    groups[:, 0] = True
    exact = (groups / groups.sum(axis=1, keepdims=True)).sum(axis=0)

    def f(Z):
        return (groups.sum(axis=1) == Z @ groups.T).sum(axis=1)

    ends = np.ones((1, 20)), np.zeros((1, 20))
    assert error(attribute(f, *ends, flips=range(20), n_steps=5000), exact) < 0.02


@pytest.mark.parametrize("n_steps", STEPS)
def test_flips_happen_halfway_and_are_shared_exactly(n_steps):
    def f(Z):
        return Z[:, :4].prod(axis=1) * Z[:, 4]

    values = attribute(f, [[1] * 5], [[0] * 5], flips=range(4), n_steps=n_steps)
    assert_allclose(values, [[1 / 8] * 4 + [1 / 2]])


@pytest.mark.parametrize(("start", "end"), [(np.nan, 3), (3, np.nan)])
def test_a_missing_value_flips(start, end):
    def f(Z):
        assert np.all(np.isnan(Z[:, 0]) | (Z[:, 0] == 3))
        return np.nan_to_num(Z[:, 0]) * Z[:, 1]

    expected = [1.5, 1.5] if np.isnan(start) else [-1.5, 1.5]
    assert_allclose(attribute(f, [[end, 1]], [[start, 0]]), [expected])


@pytest.mark.parametrize("n_steps", STEPS)
@pytest.mark.parametrize("flips", [(), (0,), (0, 1)])
@pytest.mark.parametrize(
    ("outputs", "expected"), [([0, 0, 0, 1], [0.5, 0.5]), ([0, 1, 3, 4], [3, 1])]
)
def test_a_tree_shares_a_tie(outputs, expected, flips, n_steps):
    tree = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], outputs)
    values = attribute(tree.predict, [[1, 1]], [[0, 0]], flips=flips, n_steps=n_steps)
    assert_allclose(values, [expected])


def test_a_tie_is_shared_evenly_among_other_moving_features():
    def f(Z):
        return (Z[:, :2] > 0.5).all(axis=1) + 0.1 * Z[:, 2:].sum(axis=1)

    values = attribute(f, np.ones((1, 12)), np.zeros((1, 12)))
    assert_allclose(values, [[0.5] * 2 + [0.1] * 10])


@pytest.mark.parametrize("flips", [(), (2,)])
def test_a_tie_that_never_shows_on_the_path_is_shared(flips):
    def f(Z):
        return (Z[:, 0] > 0.5) & (Z[:, 1] > 0.5)

    values = attribute(f, [[1, 0, 1]], [[0, 1, 0]], flips=flips)
    assert_allclose(values, [[0.5, -0.5, 0]])


def test_a_hidden_tie_among_many_features_is_shared_before_the_link():
    def f(Z):
        return 4.0 * (Z[:, :2] > 0.5).all(axis=1)

    ends = [[1, 0, 1, 1, 1, 1]], [[0, 1, 0, 0, 0, 0]]
    values = attribute(f, *ends, link=Elementwise(expit))
    assert_allclose(values, [[0.5, -0.5, 0, 0, 0, 0]], atol=1e-6)


def test_an_oblique_jump_is_shared_as_a_steep_slope_would_be():
    normal = np.array([1.2, -0.5, 0.2, 0.1, 0.0])
    ends = np.ones((1, 5)), np.zeros((500, 5))
    values = attribute(lambda Z: Z @ normal > 0.37, *ends, n_steps=100)
    assert_allclose(values, [normal], atol=0.05)


def test_the_columns_of_a_feature_move_together():
    def f(Z):
        assert_array_equal(Z[:, 0] + Z[:, 3], 1)
        return Z[:, 3] * Z[:, 1] * Z[:, 2]

    ends = [[0, 1, 1, 1]], [[1, 0, 0, 0]]
    values = attribute(f, *ends, flips=range(4), owners=[3, 0, 2, 3])
    assert_allclose(values, [[1 / 3, 0, 1 / 3, 1 / 3]])


def test_a_jump_is_shared_before_the_link():
    ends = [[1, 1]], [[0, 0]]
    values = attribute(
        lambda Z: Z @ [3, 1], *ends, flips=(0, 1), link=Elementwise(expit)
    )
    assert_allclose(values, [np.array([0.75, 0.25]) * (expit(4) - 0.5)])


def test_a_softmax_link_matches_its_gradient():
    rows, baselines, weights = sample(3, 16, 6)
    W, contrast = np.random.default_rng(1).normal(size=(6, 3)), np.eye(3)

    def gradient(Z):
        p = np.exp(Z @ W) / np.exp(Z @ W).sum(axis=-1, keepdims=True)
        own = (p * contrast[:, None]).sum(axis=-1, keepdims=True)
        return own * (contrast[:, None] - p) @ W.T

    values = attribute(
        lambda Z: Z @ W,
        rows,
        baselines,
        weights=weights,
        link=Softmax(),
        contrast=contrast,
    )
    assert error(values, integrate(gradient, rows, baselines, weights)) < 2e-3
    change = np.diag(Softmax()(rows @ W)) - weights @ Softmax()(baselines @ W)
    assert_allclose(values.sum(axis=1), change, atol=1e-11)


def test_a_row_depends_on_neither_the_batch_nor_the_chunks(monkeypatch):
    rows, baselines, weights = sample(6, 5, 9)
    rows, options = with_gaps(rows), {"weights": weights, "flips": (1,)}
    together = attribute(rugged, rows, baselines, **options)
    monkeypatch.setattr(engine, "CHUNK_CELLS", 2000)
    monkeypatch.setattr(calls, "MAX_ROWS", 5)
    apart = attribute(rugged, rows[[4, 1]], baselines, **options)
    assert_allclose(apart, together[[4, 1]], atol=1e-13)


def test_the_seed_picks_the_orders():
    paths = make_paths(*sample(2, 3, 9)[:2], n_steps=4)
    one, same, other = (
        values_of(black_box(rugged), replace(paths, seed=s)) for s in (0, 0, 1)
    )
    assert_array_equal(one, same)
    assert not np.allclose(one, other)


def test_a_model_may_overwrite_its_input():
    rows, baselines, _ = sample(2, 3, 6)

    def f(Z):
        Z *= 2
        return Z.sum(axis=1)

    assert_allclose(attribute(f, rows, baselines), 2 * (rows - baselines.mean(axis=0)))


def test_the_model_gets_its_own_kind_of_table():
    frame = pd.DataFrame({"size": [1.0, 3.0], "kind": pd.Categorical(["a", "b"])})
    box = IGExplainer(lambda X: X["size"] * (X["kind"] == "b"), baseline=frame[:1])
    assert_allclose(box.fit(frame).transform(frame[1:]), [[1, 2]])


@pytest.mark.parametrize("flips", [(), (1, 4)])
def test_sparse_equals_dense(flips):
    rows, baselines, weights = sample(4, 5, 12)
    rows, baselines = with_gaps(rows), with_gaps(baselines)
    rows[0] = baselines[0] = 0
    options = {"weights": weights, "flips": flips}
    ends = sparse.csr_array(rows), sparse.csr_array(baselines)
    values = attribute(lambda Z: rugged(Z.toarray()), *ends, **options)
    dense = attribute(rugged, rows, baselines, **options)
    assert_allclose(values.toarray(), dense, atol=1e-12)


def peak_mb(call):
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 1e6


def test_wide_sparse_data_is_never_densified():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20, 200_000), density=1e-4, format="csr", rng=rng)
    coef = rng.normal(size=X.shape[1])
    values, peak = peak_mb(lambda: attribute(lambda Z: Z @ coef, X[:4], X[4:]))
    exact = (X[:4].toarray() - X[4:].mean(axis=0)) * coef
    assert_allclose(values.toarray(), exact, atol=1e-12)
    assert peak < 100


@pytest.mark.parametrize(("n_baselines", "d"), [(1, 10_000), (100_000, 2)])
def test_memory_is_bounded(n_baselines, d):
    rows, baselines, weights = sample(1, n_baselines, d)
    values, peak = peak_mb(
        lambda: attribute(
            lambda Z: Z[:, 0] - Z[:, -1], rows, baselines, weights=weights, n_steps=1
        )
    )
    gaps = rows[0] - weights @ baselines
    assert_allclose(values[0, [0, -1]], [gaps[0], -gaps[-1]])
    assert peak < 150


@pytest.mark.parametrize("n_steps", [None, 1, 50])
@pytest.mark.parametrize(
    ("d", "flips"), [(3, ()), (20, ()), (20, range(8)), (8, range(8)), (20, range(20))]
)
def test_the_calls_are_estimated_and_pooled(d, flips, n_steps):
    rows, baselines, weights = sample(4, 16, d)
    rows, baselines = np.maximum(rows, 0), np.maximum(baselines, 0)
    paths, sizes = make_paths(rows, baselines, weights=weights, flips=flips), []

    def f(Z):
        sizes.append(len(Z))
        return np.sin(1000 * Z.sum(axis=1))

    estimate = black_box(f).n_calls(replace(paths, n_steps=n_steps))
    assert not sizes
    values_of(black_box(f), replace(paths, n_steps=n_steps))
    assert 0.6 < estimate / sum(sizes) < 1.5
    assert len(sizes) < 10 + sum(sizes) / 4000
