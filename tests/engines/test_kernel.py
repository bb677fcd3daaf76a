from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from skcig import IGExplainer
from skcig._engines.base import UnsupportedModelError
from skcig._engines.links import Affine, Elementwise
from skcig._libraries.sklearn.kernel import read as read_kernel
from tests import oracles
from tests.engines.smooth import (
    assert_close,
    by_differences,
    gaps,
    paths_between,
    values_of,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = 3 + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=60)
ROWS, BASELINES = rng.normal(size=(3, 4)), rng.normal(size=(2, 4))

process = partial(GaussianProcessRegressor, optimizer=None, alpha=0.01)
MODELS = [
    SVR(),
    SVR(gamma=5.0),
    SVR(kernel="linear"),
    SVR(kernel="poly", coef0=1),
    SVR(kernel="sigmoid", coef0=0.3),
    NuSVR(gamma="auto"),
    SVC(),
    SVC(kernel="poly", degree=2),
    NuSVC(),
    KernelRidge(),
    KernelRidge(kernel="rbf"),
    KernelRidge(kernel="polynomial", gamma=0.3),
    process(),
    process(2 * gp.RBF([1, 2, 3, 4]) + gp.WhiteKernel() + 5, normalize_y=True),
    process(gp.Matern(nu=0.5)),
    process(gp.Matern([1, 2, 1, 3], nu=1.5)),
    process(gp.Matern(nu=2.5) * gp.DotProduct()),
    process(gp.Matern(nu=np.inf)),
    process(3 * gp.RationalQuadratic(2, 0.7) + gp.DotProduct() ** 2),
    process(gp.ExpSineSquared(2, 9) * gp.RBF(), alpha=1.0),
]


def fitted(model, X=X):
    """The fitted model, and the function whose values it explains."""
    if isinstance(model, SVC | NuSVC):
        model = clone(model).fit(X, np.where(y > 3, "high", "low"))
        return model, model.decision_function
    model = clone(model).fit(X, y)
    return model, model.predict


def attribute(model, rows=ROWS, baselines=BASELINES, **options):
    paths = paths_between(rows, baselines, **options)
    return values_of(read_kernel(model, rows), paths)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_equals_a_quadrature_of_the_real_model(model):
    model, f = fitted(model)
    engine = read_kernel(model, ROWS)
    assert (engine.name, engine.tolerance) == ("kernel", 1e-9)
    assert_close(engine.scores(ROWS, ROWS)[:, 0], f(ROWS), 1e-11)
    assert_close(attribute(model), by_differences(f, ROWS, BASELINES), 1e-8)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_complete_between_training_rows(model):
    model, f = fitted(model)
    values = attribute(model, X[:8], X[5:12])
    assert_close(values.sum(axis=1), gaps(f, X[:8], X[5:12]), 1e-9)


@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear")], ids=str)
def test_exact_under_a_link(model):
    model, f = fitted(model)
    expected = by_differences(lambda X: expit(f(X)), ROWS, BASELINES)
    assert_close(attribute(model, link=Elementwise(expit)), expected, 1e-8)


@pytest.mark.parametrize(
    "model",
    [KernelRidge(kernel="rbf"), process(gp.Matern(), normalize_y=True)],
    ids=str,
)
def test_contrast_of_several_outputs(model):
    model = clone(model).fit(X, np.c_[y, 100 * X[:, 3] ** 2, np.full(60, 7)])
    contrast = np.array([1.0, -0.02, 3.0])
    expected = by_differences(lambda X: model.predict(X) @ contrast, ROWS, BASELINES)
    assert_close(attribute(model, contrast=contrast), expected, 1e-8)
    assert_close(read_kernel(model, ROWS).scores(X, ROWS), model.predict(X), 1e-11)


@pytest.mark.parametrize("length", [0, 1e-9, 1e-4, 0.01, 0.03, 0.1])
def test_short_paths_keep_their_relative_precision(length):
    model, f = fitted(SVR())
    rows = X[:1] + length * ROWS
    expected = by_differences(f, rows, X[:1], n_panels=1)
    assert_close(attribute(model, rows, X[:1]), expected, 1e-8)


def test_a_long_path_does_not_miss_the_data():
    model, f = fitted(SVR())
    far = 300 * ROWS[:1]
    expected = by_differences(f, far / 30, -far / 30, n_panels=40)
    assert_close(attribute(model, far, -far), expected, 1e-7)


def test_a_far_tail_keeps_its_relative_precision():
    model = KernelRidge(kernel="rbf", gamma=1).fit(X, y)
    rows, baselines = 8 + ROWS / 5, 8 + BASELINES / 5
    expected = by_differences(model.predict, rows, baselines, h=1e-4)
    assert 0 < np.abs(expected).max() < 1e-50
    assert_close(attribute(model, rows, baselines), expected, 1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("scale", [1e-3, [1, 10, 1000, 0.1]])
def test_default_gamma_is_recovered_in_any_units(kernel, scale):
    frame = pd.DataFrame((X + 1) * scale, columns=list("abcd"))
    model, f = fitted(SVC(kernel=kernel), frame)
    scores = read_kernel(model, ROWS).scores(frame.to_numpy(), ROWS)
    assert_close(scores[:, 0], f(frame), 1e-10)


@pytest.mark.parametrize(
    "model", [SVR(), SVC(kernel="linear"), KernelRidge(kernel="poly")], ids=str
)
def test_sparse_equals_dense(model):
    thinned = X * (np.abs(X) > 0.7)
    matrix = sparse.csr_matrix(thinned)
    model, f = fitted(model, matrix)
    expected = by_differences(f, thinned[:3], thinned[3:5])
    assert_close(attribute(model, matrix[:3], matrix[3:5]), expected, 1e-8)


@pytest.mark.parametrize("model", [SVR(), SVR(kernel="linear")], ids=str)
def test_after_affine_steps(model):
    first = Affine(np.arange(12.0).reshape(4, 3) % 5 / 4, np.ones(3))
    second = Affine(np.array([[1.0, 0], [-1, 1], [0.5, -1]]), np.zeros(2))
    model, f = fitted(model, second(first(X)))
    engine = read_kernel(model, ROWS).after(second).after(first)
    expected = by_differences(lambda X: f(second(first(X))), ROWS, BASELINES)
    assert_close(values_of(engine, paths_between(ROWS, BASELINES)), expected, 1e-8)

    nearby = ROWS[:1] + 1e-7
    slope = by_differences(lambda X: f(second(first(X))), nearby, ROWS[:1]) / 1e-7
    assert_close(engine.gradient(ROWS[:1], np.ones((1, 1))), slope, 1e-5)


@pytest.mark.parametrize("model", [SVR(), process(gp.Matern(nu=0.5))], ids=str)
def test_a_row_does_not_depend_on_its_batch(model):
    model, _ = fitted(model)
    together = attribute(model, X[:40], X[20:])
    assert_close(attribute(model, X[37:38], X[20:]), together[37:38], 1e-11)


def test_tolerance_admits_the_rounding_of_an_ill_conditioned_process():
    model, f = fitted(process(gp.RBF(30), alpha=1e-10))
    tolerance = read_kernel(model, ROWS).tolerance
    assert 1e-9 < tolerance < 1e-3
    assert_close(attribute(model).sum(axis=1), gaps(f, ROWS, BASELINES), tolerance)


def test_a_machine_without_support_vectors_is_constant():
    model, _ = fitted(SVR(epsilon=100))
    assert not attribute(model).any()


@pytest.mark.parametrize(
    "model",
    [
        KernelRidge(kernel="laplacian"),
        SVR(kernel=lambda a, b: a @ b.T),
        process(gp.Matern(nu=0.8)),
    ],
)
def test_unknown_kernels_are_refused(model):
    with pytest.raises(UnsupportedModelError, match="has no known gradient"):
        read_kernel(fitted(model)[0], ROWS)


def test_other_models_are_passed_over():
    assert read_kernel(Ridge().fit(X, y), ROWS) is None
    assert read_kernel(SVC().fit(X, np.arange(60) % 3), ROWS) is None


@pytest.mark.parametrize(
    "model",
    [
        SVR(),
        NuSVR(),
        SVC(),
        NuSVC(),
        KernelRidge(kernel="poly"),
        process(gp.Matern() + gp.WhiteKernel(), normalize_y=True),
        make_pipeline(StandardScaler(), PCA(3), SVR()),
        TransformedTargetRegressor(SVR(), func=np.log1p, inverse_func=np.expm1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_explainer_equals_a_fine_staircase(model):
    model, f = fitted(model)
    explainer = IGExplainer(model, baseline=BASELINES).fit(X)
    assert explainer.engine_ == "kernel"
    expected = [oracles.staircase(f, x, BASELINES, [0.5, 0.5]) for x in ROWS]
    assert_close(explainer.transform(ROWS), expected, 1e-4)
