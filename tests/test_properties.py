"""Laws that hold for every engine, on random data and models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from skcig import CIGExplainer, IGExplainer, _chunks

# Few rows sometimes cannot be neutral; the laws hold against the base reached.
pytestmark = pytest.mark.filterwarnings("ignore::skcig.NeutralityWarning")


def network(*sizes, **options):
    return MLPRegressor(hidden_layer_sizes=sizes, max_iter=5, random_state=0, **options)


MODELS = {
    "linear": Ridge,
    "relu": lambda: network(6, 5),
    "deep relu": lambda: network(5, 4, 4),
    "tanh": lambda: network(5, 4, activation="tanh"),
    "kernel": lambda: KernelRidge(kernel="rbf"),
    "boosted": lambda: GradientBoostingRegressor(n_estimators=5, random_state=0),
    "forest": lambda: ExtraTreesRegressor(3, random_state=0),
    "blackbox": lambda: make_pipeline(PolynomialFeatures(3), Ridge()),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
few = settings(max_examples=5)


@st.composite
def tables(draw):
    """Features, on a coarse grid or not, and a target with an interaction."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    X = rng.normal(size=(draw(st.integers(12, 60)), draw(st.integers(2, 5))))
    X = X.round(draw(st.sampled_from([0, 12])))
    return X, X[:, 0] * X[:, 1] + X[:, -1] + rng.normal(size=len(X)) / 10


@each_model
@few
@given(tables(), st.sampled_from(["auto", "full", "mass"]))
def test_completeness_against_an_exactly_neutral_base(make, table, support):
    X, y = table
    model = make().fit(X, y)
    explainer = CIGExplainer(model, support=support, n_baselines=6).fit(X)
    gaps = model.predict(X) - model.predict(X).mean()
    # The trees' vector kernel sums in single precision.
    atol = 1e-6 * gaps.std() if explainer.engine_ == "trees" else 1e-8
    assert_allclose(explainer.transform(X).sum(axis=1), gaps, atol=atol)


@each_model
@few
@given(tables())
def test_a_feature_that_does_not_move_gets_nothing(make, table):
    X, y = table
    model = make().fit(X, y)
    X = np.column_stack([np.full(len(X), 0.3), X[:, 1:]])
    values = IGExplainer(model, baseline=X[:5]).fit(X).transform(X)
    assert_allclose(values[:, 0], 0, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    # The black box samples its orders, which is exact up to second degree.
    [Ridge(), KernelRidge(kernel="rbf"), make_pipeline(PolynomialFeatures(2), Ridge())],
)
@few
@given(tables())
def test_interchangeable_features_get_the_same(model, table):
    X, y = table
    X = np.column_stack([X[:, 0], X])
    values = IGExplainer(model, baseline=X[:5]).fit(X, y).transform(X)
    assert_allclose(values[:, 0], values[:, 1], atol=1e-8)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "blackbox"])
@few
@given(tables())
def test_the_path_walked_backward_has_the_opposite_attribution(name, table):
    X, y = table
    model = MODELS[name]().fit(X, y)
    there, back = (
        IGExplainer(model, baseline=X[i]).fit(X).explain(X[1 - i]).values
        for i in (0, 1)
    )
    assert_allclose(there, -back, atol=1e-8)


@pytest.mark.parametrize("name", ["linear", "relu", "tanh", "kernel", "forest"])
@few
@given(tables(), st.floats(-3, 3))
def test_linearity_in_the_model(name, table, factor):
    """A third output, made to be the first plus a multiple of the second."""
    X, y = table
    mix = np.array([[1, 0, 1], [0, 1, factor]])
    model = MODELS[name]().fit(X, np.column_stack([y, X[:, 0] ** 2]) @ mix)
    if hasattr(model, "coefs_"):
        model.coefs_[-1] = model.coefs_[-1][:, :2] @ mix
    explainer = IGExplainer(model, baseline=X[:5]).fit(X)
    f, g, combined = (explainer.explain(X, target=k).values for k in range(3))
    assert_allclose(combined, f + factor * g, atol=1e-7)


@each_model
@few
@given(tables(), st.sampled_from(["auto", "adaptive"]))
def test_batches_chunks_and_jobs_change_nothing(make, table, support):
    X, y = table
    explainer = CIGExplainer(make(), support=support, n_baselines=5).fit(X, y)
    whole = explainer.transform(X[:9])
    assert_allclose(explainer.explain(X[7]).values, whole[7], atol=1e-10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_chunks, "_MAX_ROWS_PER_CHUNK", 4)
        parts = explainer.set_params(n_jobs=2).transform(X[8::-1])
    assert_allclose(parts[::-1], whole, atol=1e-10)
