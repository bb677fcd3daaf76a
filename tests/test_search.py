"""The explainers inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from skcig import CIGExplainer, NeutralityWarning, explain
from tests.datasets import credit
from tests.pipelines import credit_logistic, preprocessing

X, y = make_friedman1(400, 5, random_state=0)
FOLDS = KFold(3, shuffle=True, random_state=0)
QUANTILES = [0.05, 0.2, 0.8]


def parabola(X):
    return (X[:, 0] - 1) ** 2 + X[:, 1]


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_search_tunes_the_bandwidth_and_leaves_the_model(fitted, in_pipeline):
    model = Ridge().fit(X, y) if fitted else Ridge()
    before = pickle.dumps(model)
    estimator, key = CIGExplainer(model), "bandwidth_quantile"
    if in_pipeline:
        estimator = make_pipeline(FunctionTransformer(), estimator)
        key = f"cigexplainer__{key}"
    search = GridSearchCV(estimator, {key: QUANTILES}, cv=FOLDS, error_score="raise")
    search.fit(X, None if fitted else y)
    best = search.best_estimator_[-1] if in_pipeline else search.best_estimator_
    assert pickle.dumps(model) == before
    assert (best.estimator_ is model) == fitted
    assert len(set(search.cv_results_["mean_test_score"])) == 3
    assert_allclose(explain(search, X).values, best.transform(X))
    assert_allclose(explain(search, X[0]).values, best.transform(X)[0])


def test_the_best_quantile_on_the_papers_example_is_inside_the_grid():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    grid = {"bandwidth_quantile": [0.005, 0.05, 0.1, 0.2, 0.4, 0.8]}
    cv = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(CIGExplainer(parabola, n_steps=1), grid, cv=cv).fit(X)
    assert 0.005 < search.best_params_["bandwidth_quantile"] < 0.8


def test_a_search_in_two_processes_gives_the_same_numbers():
    explainer = CIGExplainer(Ridge().fit(X, y))
    serial, parallel = (
        GridSearchCV(explainer, {"bandwidth_quantile": QUANTILES}, cv=FOLDS, n_jobs=n)
        .fit(X)
        .cv_results_["mean_test_score"]
        for n in (1, 2)
    )
    assert_allclose(serial, parallel)


def test_the_score_is_the_distance_to_the_held_out_reference():
    model = Ridge().fit(X, y)
    explainer = CIGExplainer(model).fit(X[:300])
    held_out = CIGExplainer(
        model, neutral=explainer.neutral_, bandwidth_quantile=100 ** (-1 / 3)
    ).fit(X[300:])
    difference = explainer.transform(X[:1]) - held_out.transform(X[:1])
    assert explainer.score(X[300:]) == pytest.approx(-(difference**2).sum(), rel=1e-2)


def test_sorted_folds_get_a_warning():
    model = Ridge().fit(X, y)
    ordered = X[np.argsort(model.predict(X))]
    explainer = CIGExplainer(model).fit(ordered[:300])
    with pytest.warns(NeutralityWarning, match="shuffle"):
        assert np.isfinite(explainer.score(ordered[300:]))


def test_attributions_feed_a_downstream_model():
    X, y = load_breast_cancer(return_X_y=True)
    direct = make_pipeline(StandardScaler(), SVC())
    through = make_pipeline(
        StandardScaler(), CIGExplainer(SVC(), n_baselines=16), LogisticRegression()
    )
    scores = [cross_val_score(m, X, y, cv=FOLDS).mean() for m in (direct, through)]
    assert scores[1] > scores[0] - 0.02


def test_explain_names_the_columns_that_reach_the_explainer():
    X, y = credit()
    pipeline = make_pipeline(preprocessing(), CIGExplainer(LogisticRegression()))
    many = explain(pipeline.fit(X, y), X.iloc[:3], target="bad")
    assert list(many.feature_names) == list(pipeline[0].get_feature_names_out())
    for row in (X.iloc[0], X.iloc[0].to_dict(), X.iloc[0, ::-1], X.iloc[0].to_numpy()):
        assert_allclose(explain(pipeline, row, target="bad").values, many.values[0])


def test_explain_takes_a_document_before_a_vectorizer():
    texts = ["good film", "bad film", "good plot", "bad plot", "film"] * 4
    pipeline = make_pipeline(TfidfVectorizer(), CIGExplainer(Ridge()))
    explanation = explain(pipeline.fit(texts, [1, -1, 1, -1, 0] * 4), "good film")
    assert explanation.top(1)["feature"].item() == "good"


def test_explain_refuses_a_bare_model():
    with pytest.raises(TypeError, match=r"CIGExplainer\(model\)"):
        explain(Ridge().fit(X, y), X)


def test_a_fitted_models_parameters_are_out_of_reach():
    model = Ridge().fit(X, y)
    explainer = CIGExplainer(model)
    assert clone(explainer).estimator is model
    assert "estimator__alpha" not in explainer.get_params()
    with pytest.raises(ValueError, match="the model is fitted"):
        make_pipeline(explainer).set_params(cigexplainer__estimator__alpha=5)
    assert model.alpha == 1
    assert CIGExplainer(Ridge()).set_params(estimator__alpha=5).estimator.alpha == 5


def test_searches_and_frozen_models_are_unwrapped():
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=FOLDS).fit(X, y)
    expected = CIGExplainer(search.best_estimator_).fit(X).transform(X)
    for model in (search, FrozenEstimator(search), make_pipeline(search)):
        explainer = CIGExplainer(model).fit(X)
        assert explainer.engine_ == "linear"
        assert_allclose(explainer.transform(X), expected)


def test_a_refitted_model_is_noticed():
    model = Ridge().fit(X, y)
    explainer = CIGExplainer(model).fit(X)
    for refit in (X, X[:, :3]):
        model.fit(refit, -y)
        with pytest.raises(ValueError, match=r"refitted.*stale"):
            explainer.transform(X)


def test_a_refitted_search_is_noticed():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=FOLDS).fit(X, y)
    explainer = CIGExplainer(search).fit(X)
    search.fit(X, -y)
    with pytest.raises(ValueError, match="stale"):
        explainer.transform(X)


def test_weights_reach_every_step_of_an_unfitted_model():
    counts = np.arange(len(X)) % 4
    explainer = CIGExplainer(make_pipeline(StandardScaler(), Ridge(alpha=100)))
    weighted = explainer.fit(X, y, sample_weight=counts).transform(X)
    explainer.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted, explainer.transform(X), atol=1e-10)
    with pytest.raises(ValueError, match="cannot be trained with sample_weight"):
        CIGExplainer(KNeighborsRegressor()).fit(X, y, sample_weight=counts)


def test_metadata_routing_survives_clone_and_pickle():
    counts = np.arange(len(X)) % 4
    direct = CIGExplainer(Ridge().fit(X, y)).fit(X, sample_weight=counts)
    with config_context(enable_metadata_routing=True):
        explainer = clone(direct).set_fit_request(sample_weight=True)
        explainer.set_score_request(sample_weight=True)
        pipeline = make_pipeline(pickle.loads(pickle.dumps(clone(explainer))))
        pipeline.fit(X, sample_weight=counts)
        score = pipeline.score(X[:200], sample_weight=counts[:200])
        assert pipeline.score(X[:200]) != score
    assert score == pytest.approx(direct.score(X[:200], sample_weight=counts[:200]))


def test_a_global_pandas_output_does_not_break_the_model():
    X, model = credit()[0], credit_logistic()
    expected = CIGExplainer(model).fit(X).transform(X.iloc[5:9])
    with config_context(transform_output="pandas"):
        values = CIGExplainer(model).fit(X).transform(X.iloc[5:9])
    assert list(values.index) == [5, 6, 7, 8]
    assert list(values.columns) == list(X.columns)
    assert_allclose(values, expected)


def test_a_model_trained_under_a_global_pandas_output_keeps_it():
    frame = pd.DataFrame(X, columns=list("abcde"))
    with config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), Ridge()).fit(frame, y)
        explainer = CIGExplainer(model, n_jobs=2).fit(frame)
        expected = model.predict(frame)
    assert_allclose(explainer.explain(frame).outputs, expected)
