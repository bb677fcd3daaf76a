"""The attributions of the trees engine, against definitions that share no code."""

import pickle
from itertools import pairwise, product

import numpy as np
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from treeig import TreeIG
from xgboost import XGBRegressor

from skcig import IGExplainer
from skcig._engines.paths import Layout
from skcig._engines.trees import engine, linked
from skcig._model.library import library_of
from tests.oracles import shapley, staircase

REGRESSORS = {
    "tree": lambda: DecisionTreeRegressor(random_state=0),
    "forest": lambda: RandomForestRegressor(3, random_state=0),
    "boosting": lambda: GradientBoostingRegressor(
        n_estimators=8, max_depth=4, random_state=0
    ),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3),
    "xgboost": lambda: XGBRegressor(n_estimators=8, n_jobs=1),
    "lightgbm": lambda: LGBMRegressor(
        n_estimators=8, min_child_samples=3, n_jobs=1, verbose=-1
    ),
    "catboost": lambda: CatBoostRegressor(
        iterations=8, depth=4, thread_count=1, silent=True, allow_writing_files=False
    ),
}


def attribute(model, rows, baselines, **settings):
    # The default smoothing would depend on the rows of fit, which are the baselines.
    settings = {"baseline": baselines, "smoothing": 0.01, **settings}
    explainer = IGExplainer(model, **settings).fit(baselines)
    assert explainer.engine_ == "trees"
    return explainer.transform(rows)


def small_integers(missing=0.0):
    """Values from 0 to 4, whose paths cross many thresholds at the same instant."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (400, 4)).astype(float)
    y = X[:, 0] * X[:, 1] - (X[:, 2] > 1) * X[:, 3] ** 2 + X.prod(axis=1) / 20
    X[rng.random(X.shape) < missing] = np.nan
    return X, y + rng.normal(size=400)


def by_instants(f, x, baselines, *, discrete=False, link=None):
    """The exact answer on `small_integers`, where crossings are at multiples of 1/24.

    Each of those instants is a game of its own, solved by enumeration.
    """
    t = np.r_[0, (np.arange(24) + 0.5) / 24, 1][:, None]
    values = np.zeros(len(x))
    for start in baselines:
        flips = discrete | np.isnan(start) | np.isnan(x)
        knots = np.where(flips, np.where(t < 0.5, start, x), start + t * (x - start))
        for (before, after), (low, high) in zip(pairwise(knots), pairwise(f(knots))):
            shares = shapley(f, after, before[None], np.ones(1))
            if link is not None:
                pad = 1e-7 * (abs(high - low) < 1e-7)
                shares *= (link(high + pad) - link(low - pad)) / (high - low + 2 * pad)
            values += shares
    return values / len(baselines)


@pytest.mark.parametrize("name", REGRESSORS)
def test_ties_and_missing_values_are_shared_by_shapleys_rule(name):
    X, y = small_integers(missing=0.0 if name == "boosting" else 0.12)
    model = REGRESSORS[name]().fit(X, y)
    discrete = np.array([False, False, False, True])
    values = attribute(model, X[:3], X[3:7], categorical_features=[3])
    expected = [by_instants(model.predict, x, X[3:7], discrete=discrete) for x in X[:3]]
    assert_allclose(values, expected, atol=1e-5 if name == "xgboost" else 1e-10)


@pytest.mark.parametrize("name", REGRESSORS)
def test_discrete_features_get_their_shapley_values(name):
    X, y = small_integers()
    model = REGRESSORS[name]().fit(X, y)
    values = attribute(model, X[:5], X[5:25], categorical_features=[0, 1, 2, 3])
    expected = [shapley(model.predict, x, X[5:25], np.full(20, 0.05)) for x in X[:5]]
    assert_allclose(values, expected, atol=1e-5 if name == "xgboost" else 1e-10)


@pytest.mark.parametrize("name", REGRESSORS)
def test_numeric_features_agree_with_a_fine_staircase(name):
    X, y = make_friedman1(300, 5, random_state=0)
    model = REGRESSORS[name]().fit(X, y)
    values = attribute(model, X[:1], X[1:4])[0]
    expected = staircase(model.predict, X[0], X[1:4], np.ones(3) / 3, n_steps=4001)
    assert_allclose(values, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["forest", "boosting", "xgboost", "lightgbm"])
def test_agrees_with_treeig_where_nothing_ties(name):
    X, y = make_friedman1(320, 6, random_state=0)
    X = X.astype(np.float32).astype(float)
    model = REGRESSORS[name]().fit(X[20:], y[20:])
    expected = TreeIG(model, baseline=X[:10]).attribute(X[10:20])
    assert_allclose(attribute(model, X[10:20], X[:10]), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda a, b: a * b, [0.5, 0.5]), (lambda a, b: 3 * a + b, [3, 1])],
    ids=["a AND b", "3a + b"],
)
def test_a_tie_does_not_favour_the_first_split(function, expected, seed):
    X = np.array(list(product([0.0, 1.0], repeat=2)))
    model = DecisionTreeRegressor(max_features=1, random_state=seed)
    model.fit(X, function(*X.T))
    assert_allclose(attribute(model, X[3:], X[:1]), [expected])


def test_scaling_does_not_break_ties():
    X, y = small_integers()
    scaled = make_pipeline(StandardScaler(), REGRESSORS["boosting"]()).fit(X, y)
    expected = [by_instants(scaled.predict, x, X[3:9]) for x in X[:3]]
    assert_allclose(attribute(scaled, X[:3], X[3:9]), expected, atol=1e-10)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_sum_of_one_feature_functions_gets_their_differences(name):
    X, y = small_integers()
    model = REGRESSORS[name]()
    if name in ("tree", "forest"):  # Fully grown on a grid, they learn a sum exactly.
        X = np.array(list(product(range(4), repeat=4)), dtype=float)
        X = np.random.default_rng(0).permutation(X)
        y = np.sin(X) @ [1.0, 2.0, 5.0, -3.0]
        model.set_params(**({"bootstrap": False} if name == "forest" else {}))
    else:
        model.set_params(**{"depth" if name == "catboost" else "max_depth": 1})
    model.fit(X, y)
    one_moved = np.where(np.eye(4, dtype=bool), X[0], X[1])
    expected = model.predict(one_moved) - model.predict(X[1:2])
    assert_allclose(attribute(model, X[:1], X[1:2])[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", REGRESSORS)
def test_an_unused_feature_gets_exactly_zero(name):
    X, y = small_integers()
    model = REGRESSORS[name]().fit(np.insert(X, 2, 1.0, axis=1), y)
    X = np.insert(X, 2, np.arange(len(X)), axis=1)
    assert_array_equal(attribute(model, X[:20], X[20:40])[:, 2], 0)


@pytest.mark.parametrize("name", REGRESSORS)
def test_permuting_the_columns_permutes_the_attributions(name):
    X, y = small_integers()
    model, order = REGRESSORS[name]().fit(X, y), np.array([2, 0, 3, 1])
    restore = ColumnTransformer([("all", "passthrough", np.argsort(order))]).fit(X)
    permuted = attribute(make_pipeline(restore, model), X[:9, order], X[9:30, order])
    assert_allclose(permuted, attribute(model, X[:9], X[9:30])[:, order], atol=1e-12)


def test_the_order_of_the_splits_does_not_matter():
    """Trees that are grown differently to one function on a grid agree."""
    X = np.array(list(product([0.0, 1.0], repeat=6)))
    y = np.random.default_rng(0).normal(size=len(X))
    trees = [DecisionTreeRegressor(max_features=1, random_state=s) for s in (0, 1)]
    first, second = (attribute(tree.fit(X, y), X, X[::7]) for tree in trees)
    assert_allclose(first, second, atol=1e-12)


def test_a_forest_classifier_is_carried_through_its_logit():
    X, y = small_integers(missing=0.1)
    model = RandomForestClassifier(4, random_state=0).fit(X, y > 2)

    def probability(points):
        return model.predict_proba(points)[:, 1]

    def link(p):
        return logit(0.99 * p + 0.005)

    expected = [by_instants(probability, x, X[2:6], link=link) for x in X[:2]]
    assert_allclose(attribute(model, X[:2], X[2:6]), expected, atol=1e-6)


def test_a_margin_is_carried_through_to_the_probability():
    X, y = small_integers(missing=0.1)
    model = LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(X, y > 2)

    def margin(points):
        return model.predict(points, raw_score=True)

    expected = [by_instants(margin, x, X[3:7], link=expit) for x in X[:3]]
    values = attribute(model, X[:3], X[3:7], output="probability")
    assert_allclose(values, expected, atol=1e-8)


def test_a_target_transform_is_undone():
    X, y = small_integers()
    model = TransformedTargetRegressor(
        REGRESSORS["boosting"](), func=np.log, inverse_func=np.exp
    ).fit(X, np.exp(y / 10))
    inner = model.regressor_.predict
    expected = [by_instants(inner, x, X[3:7], link=np.exp) for x in X[:3]]
    assert_allclose(attribute(model, X[:3], X[3:7]), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "output"),
    [
        (RandomForestClassifier(4, random_state=0), "auto"),
        (RandomForestClassifier(4, random_state=0), "probability"),
        (LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1), "auto"),
        (LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1), "margin"),
        (LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1), "probability"),
    ],
)
def test_many_classes_agree_with_the_black_box(model, output):
    # With two features, the black box's order and its reverse are all the orders.
    X, y = small_integers()
    X = X[:, :2]
    model.fit(X, np.digitize(y, [-2, 3]))
    settings = {"output": output, "categorical_features": [0, 1], "smoothing": 0.01}
    probed = IGExplainer(model, baseline=X[6:16], engine="blackbox", **settings)
    values = attribute(model, X[:6], X[6:16], **settings)
    assert_allclose(values, probed.fit(X).transform(X[:6]), atol=1e-7)


def test_each_output_of_a_forest_can_be_explained():
    X, y = small_integers()
    model = ExtraTreesRegressor(3, random_state=0).fit(X, np.c_[y, X[:, 0] * X[:, 3]])
    values = attribute(model, X[:1], X[1:9], target=1, categorical_features=range(4))
    expected = shapley(lambda p: model.predict(p)[:, 1], X[0], X[1:9], np.ones(8) / 8)
    assert_allclose(values[0], expected, atol=1e-10)


@pytest.mark.parametrize("output", ["auto", "probability"])
def test_a_row_does_not_depend_on_its_batch_or_on_chunks(output, monkeypatch):
    X, y = small_integers(missing=0.1)
    model = RandomForestClassifier(5, random_state=0).fit(X, y > 2)
    explainer = IGExplainer(model, baseline=X[20:40], output=output).fit(X)
    together = explainer.transform(X[:70])
    assert_array_equal(explainer.transform(X[3:4]), together[3:4])
    monkeypatch.setattr(engine, "CHUNK", 1)
    monkeypatch.setattr(linked, "CHUNK", 16)  # too small for a single path
    assert_array_equal(explainer.transform(X[:70]), together)


@pytest.mark.parametrize("output", ["auto", "probability"])
def test_many_weighted_baselines_give_the_weighted_mean(output):
    X, y = make_friedman1(600, 5, random_state=0)
    model = RandomForestClassifier(3, max_depth=6, random_state=0).fit(X, y > 14)
    explainer = IGExplainer(model, baseline="data", output=output, smoothing=0.01)
    explainer.fit(X, sample_weight=np.repeat([1, 2, 5], 200))
    parts = [attribute(model, X[:3], part, output=output) for part in np.split(X, 3)]
    expected = np.average(parts, axis=0, weights=[1, 2, 5])
    assert_allclose(explainer.transform(X[:3]), expected, atol=1e-12)


def test_a_very_deep_tree_with_a_tie_of_many_features():
    X = np.vstack([np.zeros(90), np.eye(90)])
    model = DecisionTreeRegressor(random_state=0).fit(X, X.any(axis=1))
    assert model.get_depth() == 90
    assert_allclose(attribute(model, np.ones((1, 90)), X[:1]), 1 / 90)


@pytest.mark.parametrize("name", ["forest", "boosting", "lightgbm", "catboost"])
def test_sparse_input_gives_the_same_numbers(name):
    X, y = small_integers()
    X = np.insert(X, [1, 1, 3], 0, axis=1)
    model = REGRESSORS[name]().fit(X, y)
    values = attribute(model, sparse.csr_matrix(X[:9]), sparse.csr_matrix(X[9:30]))
    assert sparse.issparse(values)
    assert_allclose(values.toarray(), attribute(model, X[:9], X[9:30]), atol=1e-12)


def test_a_constant_model_gets_zeros():
    X, _ = small_integers()
    model = DecisionTreeRegressor().fit(X, np.ones(len(X)))
    assert_array_equal(attribute(model, X[:3], X[3:6]), 0)


@pytest.mark.parametrize("name", REGRESSORS)
def test_the_engine_can_be_sent_to_another_process(name):
    X, y = small_integers()
    model, layout = REGRESSORS[name]().fit(X, y), Layout.plain(4)
    original = library_of(model).read(X, "auto")
    copy = pickle.loads(pickle.dumps(original))
    assert_array_equal(copy.scores(X, layout), original.scores(X, layout))
