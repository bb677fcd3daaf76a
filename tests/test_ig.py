import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeRegressor

from skcig import CIGExplainer, IGExplainer
from tests.datasets import credit
from tests.pipelines import credit_logistic

X = np.random.default_rng(0).normal(size=(400, 2))


def terms(X):
    return np.column_stack([(X[:, 0] - 1) ** 2, X[:, 1]])


def parabola(X):
    return terms(X).sum(axis=1)


def test_each_baseline_equals_the_closed_form():
    neutral_mean = CIGExplainer(parabola).fit(X).weights_ @ X
    for baseline, rows in [
        ("zeros", np.zeros((1, 2))),
        ("mean", X.mean(axis=0)[None]),
        ("data", X),
        ("neutral_mean", neutral_mean[None]),
        (X[:7], X[:7]),
        ([0.5, 2], np.array([[0.5, 2]])),
    ]:
        values = IGExplainer(parabola, baseline=baseline).fit(X).transform(X[:5])
        assert_allclose(values, terms(X[:5]) - terms(rows).mean(axis=0), atol=1e-10)


@pytest.mark.parametrize("baseline", ["mean", "data", "neutral_mean", "neutral_point"])
def test_weights_equal_repeated_rows(baseline):
    counts = np.arange(len(X)) % 3
    explainer = IGExplainer(parabola, baseline=baseline)
    weighted = explainer.fit(X, sample_weight=counts).transform(X[:5])
    repeated = explainer.fit(X.repeat(counts, axis=0)).transform(X[:5])
    assert_allclose(weighted, repeated, atol=1e-6)


def test_the_neutral_point_is_the_closest_on_the_curve():
    neutral, mean = parabola(X).mean(), X.mean(axis=0)

    def on_curve(x1):
        return np.array([x1, neutral - (x1 - 1) ** 2])

    best = minimize_scalar(lambda x1: np.sum((on_curve(x1) - mean) ** 2), (-1, 0))
    explainer = IGExplainer(parabola, baseline="neutral_point").fit(X)
    assert_allclose(explainer.baselines_[0], on_curve(best.x), atol=1e-5)
    assert explainer.explain(X[0]).base_values == pytest.approx(neutral, abs=1e-10)


def test_the_neutral_point_of_three_classes():
    X, y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
    model = MLPClassifier((10,), max_iter=50, random_state=0).fit(X, y)
    point = IGExplainer(model, baseline="neutral_point").fit(X).baselines_
    mean = model.predict_proba(X).mean(axis=0)
    assert_allclose(model.predict_proba(point)[0], mean, atol=1e-7)


def test_synthetic_baselines_hold_categories_at_their_commonest_level():
    X, model = credit()[0], credit_logistic()
    mean = IGExplainer(model).fit(X).baselines_.iloc[0]
    assert mean["Income"] == pytest.approx(X["Income"].mean())
    assert mean["Age"] == pytest.approx(X["Age"].mean())
    assert mean["Home"] == X["Home"].mode()[0]
    point = IGExplainer(model, baseline="neutral_point").fit(X).baselines_
    assert point["Home"].iloc[0] == mean["Home"]
    assert_allclose(model.predict_proba(point)[0], model.predict_proba(X).mean(axis=0))


def test_impossible_baselines_are_refused():
    tree = DecisionTreeRegressor(max_depth=3).fit(X, parabola(X))
    with pytest.raises(ValueError, match="needs a model with gradients"):
        IGExplainer(tree, baseline="neutral_point").fit(X)
    with pytest.raises(ValueError, match=r"zeros.*'Home'"):
        IGExplainer(credit_logistic(), baseline="zeros").fit(credit()[0])
    with pytest.raises(ValueError, match="baseline must be one of"):
        IGExplainer(parabola, baseline="median").fit(X)
    with pytest.raises(ValueError, match=r"baseline does not match X.*3 features"):
        IGExplainer(parabola, baseline=[1, 2, 3]).fit(X)


def test_given_rows_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    explainer = IGExplainer(lambda X: X["a"] + 2 * X["b"], baseline={"b": 1, "a": 3})
    assert_allclose(explainer.fit(frame).transform(frame), (X - [3, 1]) * [1, 2])


def test_rival_baselines_score_below_cig():
    X = np.random.default_rng(1).normal(size=(3000, 2))
    train, test = X[:2000], X[2000:]
    cig = CIGExplainer(parabola, n_steps=1).fit(train).score(test)
    for baseline in ("zeros", "mean", "data"):
        rival = IGExplainer(parabola, baseline=baseline, n_steps=1)
        assert rival.fit(train).score(test) < cig


def test_the_mean_of_sparse_rows_leaves_out_zeros_that_are_missing():
    rows = np.where(X > 0, X + 100, 0)
    model = LGBMRegressor(zero_as_missing=True, n_estimators=2, verbose=-1)
    explainer = IGExplainer(model.fit(rows, X[:, 0])).fit(sparse.csr_matrix(rows))
    assert_allclose(explainer.baselines_.toarray()[0], rows.mean(axis=0, where=X > 0))
