import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcig import CIGExplainer, IGExplainer
from skcig._engines.links import IDENTITY, Affine, Elementwise, Softmax
from skcig._engines.network import sigmoids, walk
from skcig._libraries.sklearn.network import read as read_network
from tests import datasets, oracles
from tests.engines.smooth import (
    assert_close,
    by_differences,
    gaps,
    paths_between,
    uneven_weights,
    values_of,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 5))
Y = np.c_[np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2], X[:, 3] ** 2, np.abs(X[:, 4])]
ROWS, BASELINES = X[:3], X[3:7]
CONTRAST = np.array([1.0, -0.5, 2.0])

SHAPES = [(), (9,), (7, 5), (70, 40), (12, 9, 6), (5, 10, 3, 9), (40, 70, 35)]
LINKS = {
    "identity": (IDENTITY, lambda s: s),
    "exp": (Elementwise(np.exp), np.exp),
    "sigmoid": (Elementwise(expit), expit),
    "softmax": (Softmax(), lambda s: softmax(s, axis=1)),
}


def network(shape, activation="relu", X=X):
    """Random weights: brief training leaves narrow networks constant, or nearly so."""
    model = MLPRegressor(hidden_layer_sizes=shape, activation=activation, max_iter=1)
    model.fit(X, Y)
    rng = np.random.default_rng(0)
    model.coefs_ = [rng.normal(0, 1.2 / len(w) ** 0.5, w.shape) for w in model.coefs_]
    model.intercepts_ = [rng.normal(0.1, 0.2, b.shape) for b in model.intercepts_]
    assert model.predict(X).std(axis=0).min() > 1e-3
    return model


def attribute(model, rows=ROWS, baselines=BASELINES, contrast=CONTRAST, link=None):
    paths = paths_between(rows, baselines, contrast, link)
    return values_of(read_network(model, rows), paths)


def by_pieces(model, link, rows=ROWS, baselines=BASELINES):
    """Exact for ReLU: cut each path at every sign change, one layer after another."""
    layers = list(zip(model.coefs_, model.intercepts_))

    def levels(points, depth):
        for matrix, offset in layers[:depth]:
            points = np.maximum(points @ matrix + offset, 0)
        return points @ layers[depth][0] + layers[depth][1]

    def one_path(x, b):
        t = np.array([0.0, 1.0])
        for depth in range(len(layers) - 1):
            z = levels(b + t[:, None] * (x - b), depth)
            i, k = np.nonzero(z[:-1] * z[1:] < 0)
            t = np.union1d(t, t[i] + np.diff(t)[i] * z[i, k] / (z[i, k] - z[i + 1, k]))
        nodes, weights = np.polynomial.legendre.leggauss(12)
        inside = (t[:-1, None] + np.diff(t)[:, None] * (nodes + 1) / 2).ravel()
        points = b + inside[:, None] * (x - b)
        scores = levels(points, len(layers) - 1)
        shifts = 1e-5 * np.eye(len(CONTRAST))
        gradient = np.column_stack(
            [(link(scores + h) - link(scores - h)) @ CONTRAST / 2e-5 for h in shifts]
        )
        for depth in range(len(layers) - 1, 0, -1):
            gradient = (gradient @ layers[depth][0].T) * (levels(points, depth - 1) > 0)
        mean = np.outer(np.diff(t), weights / 2).ravel() @ gradient
        return (x - b) * (layers[0][0] @ mean)

    values = [[one_path(x, b) for b in baselines] for x in rows]
    return uneven_weights(len(baselines)) @ np.array(values)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_relu_equals_the_sum_over_linear_pieces(shape, link):
    model, (link, function) = network(shape), LINKS[link]
    values = attribute(model, link=link)
    assert_close(values, by_pieces(model, function), 1e-9)
    expected = gaps(lambda X: function(model.predict(X)) @ CONTRAST, ROWS, BASELINES)
    assert_close(values.sum(axis=1), expected, 1e-11)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("activation", ["tanh", "logistic", "identity"])
@pytest.mark.parametrize(
    "shape", [(9,), (7, 5), (12, 9, 6), (40,), (50, 9), (130, 100, 33)], ids=str
)
def test_smooth_equals_a_quadrature_of_the_real_model(shape, activation, link):
    model, (link, function) = network(shape, activation), LINKS[link]

    def f(X):
        return function(model.predict(X)) @ CONTRAST

    values = attribute(model, link=link)
    assert_close(values, by_differences(f, ROWS, BASELINES), 1e-8)
    assert_close(values.sum(axis=1), gaps(f, ROWS, BASELINES), 1e-9)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("shape", [(9,), (7, 5), (12, 9, 6), (40, 35, 9)], ids=str)
class TestEveryMethod:
    def test_a_row_does_not_depend_on_its_batch(self, shape, activation):
        model, contrast = network(shape, activation), Y[:40]
        together = attribute(model, X[:40], X[30:60], contrast)
        alone = attribute(model, X[35:36], X[30:60], contrast[35])
        assert_close(alone, together[35:36], 1e-12)

    @pytest.mark.parametrize("n_rows", [2, 20])
    def test_sparse_equals_dense(self, shape, activation, n_rows):
        model, thinned = network(shape, activation), X * (np.abs(X) > 1)
        ends = thinned[:n_rows], thinned[20:30]
        values = attribute(model, *map(sparse.csr_matrix, ends))
        assert_close(values, attribute(model, *ends), 1e-12)

    def test_a_row_at_its_baseline_gets_zero(self, shape, activation):
        assert not attribute(network(shape, activation), X[:1], X[:1]).any()

    def test_a_short_path_gets_the_gradient(self, shape, activation):
        model, row = network(shape, activation), X[:1] + 1e-8
        gradient = read_network(model, ROWS).gradient(row, CONTRAST[None])
        assert_close(attribute(model, row, X[:1]), gradient * (row - X[:1]), 1e-6)

    def test_complete_on_unscaled_inputs(self, shape, activation):
        model, ends = network(shape, activation), (1e4 * ROWS, 1e4 * BASELINES)
        expected = gaps(lambda X: model.predict(X) @ CONTRAST, *ends)
        assert_close(attribute(model, *ends).sum(axis=1), expected, 1e-9)

    def test_complete_under_a_link_with_kinks(self, shape, activation):
        model, knots = network(shape, activation), np.linspace(-9, 9, 200)
        link = Elementwise(lambda s: np.interp(s, knots, knots**3))
        expected = gaps(lambda X: link(model.predict(X)) @ CONTRAST, ROWS, BASELINES)
        assert_close(attribute(model, link=link).sum(axis=1), expected, 1e-9)


@pytest.mark.parametrize("link", ["identity", "sigmoid"])
@pytest.mark.parametrize("shape", [(40,), (40, 9), (40, 9, 9)], ids=str)
def test_units_that_switch_together_or_at_an_end(shape, link):
    """Small whole weights and inputs, with no bias, put ties everywhere."""
    model, rng = network(shape), np.random.default_rng(1)
    model.coefs_ = [rng.integers(-1, 2, w.shape) / 2 for w in model.coefs_]
    model.intercepts_ = [np.zeros_like(b) for b in model.intercepts_]
    rows = rng.integers(-1, 2, (8, 5)).astype(float)
    baselines = np.r_[np.zeros((1, 5)), -rows[:2], rows[2:4]]
    link, function = LINKS[link]
    values = attribute(model, rows, baselines, link=link)
    expected = gaps(lambda X: function(model.predict(X)) @ CONTRAST, rows, baselines)
    assert_close(values.sum(axis=1), expected, 1e-9)


@pytest.mark.parametrize("width", [2, 32])
def test_errors_that_cancel_in_the_total_are_refined_away(width):
    model, readout = network((width, width), "tanh"), np.zeros((width, 3))
    readout[:2, 0] = 1, -1
    model.coefs_ = [30 * np.eye(5, width), np.eye(width), readout]
    model.intercepts_ = [np.zeros(width), np.zeros(width), np.zeros(3)]
    values = attribute(model, np.ones((1, 5)), np.full((1, 5), -2.0))
    assert_close(values[0], 2 * np.tanh(1) * np.array([1, -1, 0, 0, 0]), 1e-9)


def test_paths_with_more_knots_than_the_buffer_holds(monkeypatch):
    monkeypatch.setattr(walk, "_BUFFER", 6)
    model = network((12, 9, 6))
    assert_close(attribute(model), by_pieces(model, lambda s: s), 1e-9)


@pytest.mark.parametrize("link", ["identity", "sigmoid"])
def test_units_that_switch_many_times_each(link):
    """Each layer folds the unit interval in two, so the knots double with depth."""
    model, (link, function) = network((8,) * 7), LINKS[link]
    fold = np.zeros((8, 8))
    fold[:2, :2] = [[1.9, 1.9], [-3.8, -3.8]]
    model.coefs_[0] = np.outer([1.0, 0.1, 0.05, 0.02, 0.01], np.ones(8))
    model.coefs_[1:-1] = [fold] * 6
    model.intercepts_[:-1] = [-0.5 * np.eye(8)[1]] * 7
    ends = 0.8 * np.eye(5)[:2] + 0.1, -0.01 * np.eye(5)
    values = attribute(model, *ends, link=link)
    assert_close(values, by_pieces(model, function, *ends), 1e-9)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("shape", [(40,), (40, 30), (40, 30, 20)], ids=str)
def test_more_scores_than_lanes(shape, activation):
    model, rng = network(shape, activation), np.random.default_rng(2)
    mixture, contrast = rng.normal(size=(3, 70)), rng.normal(size=70)
    narrow = attribute(model, contrast=mixture @ contrast)
    model.coefs_[-1] = model.coefs_[-1] @ mixture
    model.intercepts_[-1] = model.intercepts_[-1] @ mixture
    for link in IDENTITY, Elementwise(lambda s: s):
        assert_close(attribute(model, contrast=contrast, link=link), narrow, 1e-8)


def test_a_row_that_overflows_spoils_no_other():
    model, link = network((12, 9, 6)), Elementwise(np.exp)
    with np.errstate(all="ignore"):
        values = attribute(model, np.r_[1e9 * X[10:20], ROWS], link=link)
    assert not np.isfinite(values[:10]).all()
    assert_close(values[10:], attribute(model, link=link), 1e-12)


def test_the_compiled_tanh_equals_numpys():
    levels = np.r_[np.linspace(-25, 25, 32 * 999), np.geomspace(1e-30, 1e300, 32)]
    outputs = levels.reshape(-1, 32).copy()
    sigmoids._activate(outputs, np.zeros(32))
    np.testing.assert_allclose(outputs.ravel(), np.tanh(levels), rtol=0, atol=2e-15)
    assert (np.abs(outputs.ravel()[np.abs(levels) > 20]) == 1).all()


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_a_sharp_smooth_network_is_accurate_and_complete(activation):
    model = network((64, 32), activation)
    model.coefs_[:2] = 12 * model.coefs_[0], 4 * model.coefs_[1]
    explainer = IGExplainer(model, baseline=BASELINES[:1], target=0).fit(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = explainer.explain(ROWS)
    assert explainer.engine_ == "network"

    def f(X):
        return model.predict(X)[:, 0]

    assert_close(result.values, by_differences(f, ROWS, BASELINES[:1], 400, 5e-5), 1e-8)
    assert_close(result.values.sum(axis=1), gaps(f, ROWS, BASELINES[:1]), 1e-9)


def test_many_baselines_equal_their_weighted_parts():
    model, baselines = network((7, 5)), np.tile(BASELINES, (2500, 1))
    weights = uneven_weights(10_000).reshape(-1, 4).sum(axis=0)
    parts = [attribute(model, X[:20], baseline[None]) for baseline in BASELINES]
    expected = np.tensordot(weights, parts, 1)
    assert_close(attribute(model, X[:20], baselines), expected, 1e-11)


def test_after_an_affine_step():
    affine = Affine(np.arange(15.0).reshape(5, 3) % 4 - 1, np.ones(3))
    model = network((7, 5), "tanh", affine(X))
    engine = read_network(model, ROWS).after(affine)
    values = values_of(engine, paths_between(ROWS, BASELINES, CONTRAST))
    expected = by_differences(
        lambda X: model.predict(affine(X)) @ CONTRAST, ROWS, BASELINES, 40, 2e-4
    )
    assert_close(values, expected, 1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_scores_are_its_logits(n_classes):
    model = MLPClassifier(hidden_layer_sizes=(6,), max_iter=5, random_state=0)
    model.fit(X, np.arange(200) % n_classes)
    scores = read_network(model, ROWS).scores(X, ROWS)
    logits = np.c_[np.zeros(200), scores] if n_classes == 2 else scores
    assert_close(softmax(logits, axis=1), model.predict_proba(X), 1e-12)


def test_the_readers_import_neither_numba_nor_torch():
    code = (
        "import sys; from skcig._libraries.sklearn import kernel, network\n"
        "assert not {'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def ames():
    """Raw rows, and a Pipeline that predicts their prices in units of $100,000."""
    houses, price = datasets.ames()
    numbers = houses.select_dtypes("number").columns
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), houses.columns.drop(numbers)),
    )
    model = MLPRegressor(hidden_layer_sizes=(128, 64), max_iter=12, random_state=0)
    return houses, make_pipeline(encode, model).fit(houses, price / 1e5)


def test_raw_ames_is_complete(ames):
    houses, model = ames
    explainer = CIGExplainer(model).fit(houses)
    result = explainer.explain(houses.iloc[:100])
    assert explainer.engine_ == "network"
    assert result.values.shape == (100, 79)
    totals = result.base_values + result.values.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(houses.iloc[:100]), rtol=1e-9)


def test_raw_ames_equals_a_fine_quadrature(ames):
    houses, model = ames
    rows, baseline = houses.iloc[:2], houses.iloc[[500]]
    (w1, w2, w3), (b1, b2, _) = model[-1].coefs_, model[-1].intercepts_
    start = sparse.csr_array(model[0].transform(baseline)).toarray()[0]
    t = (np.arange(20_000)[:, None] + 0.5) / 20_000
    (_, _, numbers), (_, encoder, words) = model[0].transformers_
    owners = np.r_[numbers, np.repeat(words, [len(c) for c in encoder.categories_])]

    values = IGExplainer(model, baseline=baseline).fit(houses).transform(rows)
    for actual, end in zip(
        values, sparse.csr_array(model[0].transform(rows)).toarray()
    ):
        first = (start @ w1 + b1) + t * ((end - start) @ w1)
        second = np.maximum(first, 0) @ w2 + b2
        gradient = w1 @ (((second > 0) * w3.T) @ w2.T * (first > 0)).mean(axis=0)
        shares = (end - start) * gradient
        assert_close(actual, [shares[owners == name].sum() for name in houses], 1e-4)


def assert_equals_staircase(model, f, **options):
    explainer = IGExplainer(model, baseline=BASELINES[:2], **options).fit(X)
    result = explainer.explain(ROWS)
    assert explainer.engine_ == "network"
    expected = [
        oracles.staircase(f, x, BASELINES[:2], [0.5, 0.5], n_steps=2001) for x in ROWS
    ]
    assert_close(result.values, expected, 1e-3)
    assert_close(result.base_values + result.values.sum(axis=1), f(ROWS), 1e-9)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_explainer_is_exact_in_the_targets_units(activation):
    model = TransformedTargetRegressor(
        MLPRegressor(
            hidden_layer_sizes=(20, 10), activation=activation, random_state=0
        ),
        func=np.log,
        inverse_func=np.exp,
    ).fit(X, np.exp(Y[:, 0]))
    assert_equals_staircase(model, model.predict)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_explainer_is_exact_on_probabilities(n_classes):
    model = MLPClassifier(hidden_layer_sizes=(20, 10), random_state=0)
    model.fit(X, X[:, :n_classes].argmax(axis=1))
    assert_equals_staircase(
        model, lambda X: model.predict_proba(X)[:, 0], output="probability", target=0
    )
