"""How many baselines there are, and how close they come to the full reference."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from skcig import CIGExplainer
from skcig._inputs import dense
from tests.datasets import ames, credit
from tests.pipelines import ames_network


def distance(explainer, X, rows):
    full = CIGExplainer(explainer.estimator, support="full").fit(X).transform(rows)
    return np.linalg.norm(explainer.transform(rows) - full) / np.linalg.norm(full)


def reported(explainer):
    return explainer.diagnostics_["support_error"].item()


@cache
def friedman():
    X, y = make_friedman1(2000, 8, noise=1, random_state=0)
    return X, LGBMRegressor(n_estimators=20, verbose=-1).fit(X, y)


@cache
def many_classes(n_classes):
    rng, y = np.random.default_rng(0), np.arange(1500) % n_classes
    X = rng.normal(size=(n_classes, 6))[y] + rng.normal(size=(1500, 6))
    network = MLPClassifier((8,), max_iter=5, learning_rate_init=0.03, random_state=0)
    return X, y, network.fit(X, y)


@pytest.mark.parametrize("name", ["booster", "network"])
def test_the_default_is_within_two_percent_on_held_out_rows(name):
    X, y = credit() if name == "booster" else ames()
    X, y, rows = X[50:], y[50:], X[:50]
    model = (
        ames_network() if name == "network" else LGBMClassifier(verbose=-1).fit(X, y)
    )
    explainer = CIGExplainer(model).fit(X)
    error = distance(explainer, X, rows)
    assert len(explainer.baselines_) <= 512
    assert error < 0.02
    assert error / 2 < reported(explainer) < 2 * error


@pytest.mark.parametrize(
    "settings", [{"n_baselines": 8}, {"n_baselines": 100}, {"support": "mass"}]
)
def test_the_error_of_any_support_is_reported(settings):
    X, model = friedman()
    explainer = CIGExplainer(model, **settings).fit(X)
    error = distance(explainer, X, X[:100])
    assert error / 2 < reported(explainer) < 2 * error


def test_the_black_box_keeps_few_baselines_and_reports_their_error():
    X, model = friedman()
    explainer = CIGExplainer(model, engine="blackbox").fit(X)
    assert len(explainer.baselines_) == 64
    exact = CIGExplainer(model, support="full").fit(X).transform(X[:10])
    error = np.linalg.norm(explainer.transform(X[:10]) - exact) / np.linalg.norm(exact)
    assert error / 3 < reported(explainer) < 2 * error  # which has the steps' error too


def test_a_support_with_no_error_says_so():
    X, model = friedman()
    assert reported(CIGExplainer(model, support="full").fit(X)) == 0
    assert reported(CIGExplainer(Ridge()).fit(X, model.predict(X))) == 0
    assert np.isnan(reported(CIGExplainer(model, support="adaptive").fit(X)))


def test_a_support_that_is_herded_in_parts_is_neutral_and_closer():
    X, model = friedman()
    explainer = CIGExplainer(model, n_baselines=601, bandwidth_quantile=0.5).fit(X)
    assert len(explainer.baselines_) == 601
    base = explainer.baseline_weights_ @ model.predict(explainer.baselines_)
    assert base == pytest.approx(model.predict(X).mean(), rel=1e-10)
    full = CIGExplainer(model, support="full", bandwidth_quantile=0.5).fit(X)
    values, expected = explainer.transform(X[:50]), full.transform(X[:50])
    assert np.linalg.norm(values - expected) < 0.01 * np.linalg.norm(expected)


def test_close_calls_are_those_within_the_error_of_the_support():
    X, model = friedman()
    few, many = (CIGExplainer(model, n_baselines=n).fit(X) for n in (8, 256))
    close = [
        e.explain(X[:200]).top(3, export=True)["close"].mean() for e in (few, many)
    ]
    assert close[0] > 2 * close[1] > 0


@pytest.mark.parametrize("output", ["auto", "probability"])
@pytest.mark.parametrize("n_classes", [30, 300])
def test_a_number_is_a_budget_with_many_classes(n_classes, output):
    X, _, model = many_classes(n_classes)
    explainer = CIGExplainer(model, n_baselines=8, output=output).fit(X)
    explainer = pickle.loads(pickle.dumps(explainer))
    assert explainer.diagnostics_["support_size"].item() == 8
    targets = np.arange(30)
    explanation = explainer.explain(X[:30], target=targets)
    neutral = model.predict_proba(X).mean(axis=0)
    if output == "auto":
        neutral = np.log(neutral) - np.log(neutral).mean()
    assert_allclose(explanation.base_values, neutral[targets], atol=1e-9)
    assert_allclose(explanation.residuals, 0, atol=1e-7)
    alone = explainer.explain(X[7], target=7)
    assert_allclose(alone.values, explanation.values[7], atol=1e-10)


def test_a_lead_over_one_of_many_classes_is_neutral_too():
    X, _, model = many_classes(30)
    explainer = CIGExplainer(model, n_baselines=16).fit(X)
    logs = np.log(explainer.neutral_)
    explanation = explainer.explain(X[:2], target=3, versus=[4, 5])
    assert_allclose(explanation.base_values, logs[3] - logs[[4, 5]], atol=1e-9)
    assert explainer.score(X[:300]) < 0


def test_a_linear_model_of_very_many_classes_keeps_all_its_rows():
    X, y, _ = many_classes(300)
    model = LogisticRegression(max_iter=5).fit(X, y)
    explainer = CIGExplainer(model).fit(X)
    logs = log_softmax(np.log(explainer.neutral_))
    explanation = explainer.explain(X[:3], target=9)
    assert_allclose(explanation.base_values, logs[9] - logs.mean(), atol=1e-9)
    assert reported(explainer) == 0


def test_the_support_stops_at_tol():
    X, y = make_friedman1(5000, 8, noise=1, random_state=0)
    model, rows = LGBMRegressor(n_estimators=20, verbose=-1).fit(X, y), X[:100]
    full = CIGExplainer(model, support="full").fit(X).transform(rows)
    for tol in (0.005, 0.02, 0.08):
        values = CIGExplainer(model, tol=tol).fit(X).transform(rows)
        assert 0.4 < np.linalg.norm(values - full) / np.linalg.norm(full) / tol < 1.25


def test_the_error_is_measured_on_the_class_that_is_explained():
    X = np.random.default_rng(0).normal(size=(400, 4))
    signal = X[:, 0] * X[:, 1] + X[:, 2]
    y = np.digitize(signal, np.quantile(signal, [0.3, 0.6, 0.96]))
    model = LGBMClassifier(n_estimators=20, num_leaves=6, verbose=-1).fit(X, y)
    usual, rare = (CIGExplainer(model, target=k).fit(X) for k in (None, 3))
    assert_allclose(rare.baselines_, usual.baselines_)
    exact = CIGExplainer(model, target=3, support="full").fit(X).transform(X)
    error = np.linalg.norm(rare.transform(X) - exact) / np.linalg.norm(exact)
    assert rare.diagnostics_["support_error"].item() == pytest.approx(error, rel=0.25)


def test_the_error_of_a_lead_is_that_of_both_classes():
    rows = np.random.default_rng(0).normal(size=(1500, 4))
    labels = np.digitize(rows[:, 0] * rows[:, 1] + rows[:, 2], [-1, 0, 1])
    model = LGBMClassifier(n_estimators=5, verbose=-1).fit(rows, labels)
    few, full = (
        explainer.fit(rows).explain(rows[:60], target=2, versus=1)
        for explainer in (CIGExplainer(model), CIGExplainer(model, support="full"))
    )
    true = np.linalg.norm(few.values - full.values)
    assert 0.5 < np.linalg.norm(few._support_errors) / true < 2


@pytest.mark.parametrize("seed", [0, 1])
def test_a_few_huge_predictions_do_not_hide_the_error_of_the_other_rows(seed):
    X = np.random.default_rng(seed).normal(size=(3000, 6))
    y = np.exp(X[:, 0] * X[:, 1] + X[:, 2] + np.sin(3 * X[:, 3]) + abs(X[:, 4]))
    model = LGBMRegressor(n_estimators=20, min_child_samples=5, verbose=-1).fit(X, y)
    explainer = CIGExplainer(model).fit(X)
    full = CIGExplainer(model, support="full").fit(X).transform(X[:300])
    misses, sizes = np.linalg.norm([explainer.transform(X[:300]) - full, full], axis=2)
    assert np.median(misses / sizes) < 2 * reported(explainer)


def assert_error_is_as_reported(model, X, **settings):
    explainer = CIGExplainer(model, **settings).fit(X)
    ours, full = (
        dense(own.transform(X[:40]))
        for own in (explainer, CIGExplainer(model, support="full", **settings).fit(X))
    )
    error = np.linalg.norm(ours - full) / np.linalg.norm(full)
    assert error / 2 < reported(explainer) < 2 * error


@pytest.mark.parametrize("n_outputs", [2, 7])
def test_the_error_is_that_of_the_output_named_by_target(n_outputs):
    X = np.random.default_rng(0).normal(size=(2000, 6))
    Y = np.c_[X[:, : n_outputs - 1], X[:, 1] * X[:, 2] + X[:, 3]]
    settings = {"n_estimators": 15, "num_leaves": 15, "n_jobs": 1, "verbose": -1}
    if n_outputs == 2:
        model = MultiOutputClassifier(LGBMClassifier(**settings)).fit(X, Y > 1)
    else:
        model = MultiOutputRegressor(LGBMRegressor(**settings)).fit(X, Y)
    assert_error_is_as_reported(model, X, target=n_outputs - 1)


def test_with_expand_the_error_is_that_of_the_terms():
    rng = np.random.default_rng(0)
    words, weights = rng.integers(200, size=(1500, 12)), rng.normal(size=200)
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    X = pd.DataFrame({"size": rng.normal(size=1500), "text": texts})
    columns = make_column_transformer(
        (TfidfVectorizer(), "text"), remainder="passthrough"
    )
    model = make_pipeline(columns, LogisticRegression())
    model.fit(X, X["size"] + weights[words].sum(axis=1) > 0)
    assert_error_is_as_reported(model, X, expand="text", output="probability")
