"""Wrappers and native boosters answer through one face."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge

from skcig import IGExplainer
from skcig._inputs import Schema
from skcig._libraries.boosters import Booster
from skcig._model.library import library_of

X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)), columns=["a", "b"])
QUIET = {"thread_count": 1, "silent": True, "allow_writing_files": False}
CLASSIFIERS = {
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=3),
    "xgboost linear": lambda: xgboost.XGBClassifier(n_estimators=3, booster="gblinear"),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=3, verbose=-1),
    "lightgbm forest": lambda: lightgbm.LGBMClassifier(
        boosting_type="rf", n_estimators=3, subsample=0.7, subsample_freq=1, verbose=-1
    ),
    "catboost": lambda: catboost.CatBoostClassifier(iterations=3, **QUIET),
}


def booster_predictor(model):
    return library_of(model).predictor(X)


def native_booster(model):
    return getattr(library_of(model), "booster", model)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("cuts", [[0], [-0.5, 0.5]], ids=["binary", "three classes"])
def test_margins_lead_to_the_models_own_probabilities(name, cuts):
    model = CLASSIFIERS[name]().fit(X, np.digitize(X["a"], cuts))
    expected = model.predict_proba(X)
    for face in (model, native_booster(model)):
        predictor = booster_predictor(face)
        assert_array_equal(predictor.classes, range(len(cuts) + 1))
        margin, probability = predictor.margin(X), predictor.probability(X)
        if len(cuts) == 1:
            assert_allclose(expit(margin), expected[:, 1], atol=1e-6)
            assert_allclose(probability.reshape(len(X), -1)[:, -1], expected[:, 1])
        else:
            assert_allclose(softmax(margin, axis=1), expected, atol=1e-6)
            assert_allclose(probability, expected)


def test_a_native_softmax_booster_gives_probabilities_rather_than_labels():
    model = xgboost.XGBClassifier(n_estimators=3, objective="multi:softmax")
    model.fit(X, np.digitize(X["a"], [-0.5, 0.5]))
    predictor = booster_predictor(model.get_booster())
    assert_allclose(predictor.probability(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=3, objective="count:poisson"),
        lightgbm.LGBMRegressor(n_estimators=3, objective="poisson", verbose=-1),
        catboost.CatBoostRegressor(iterations=3, loss_function="Poisson", **QUIET),
    ],
    ids=["xgboost", "lightgbm", "catboost"],
)
def test_a_regressor_has_its_margin_before_the_link(model):
    predictor = booster_predictor(model.fit(X, np.exp(X["a"])))
    assert predictor.classes is None
    assert_array_equal(predictor.value(X), model.predict(X))
    assert_allclose(np.exp(predictor.margin(X)), model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_fitting_and_names_are_noticed(name):
    model = CLASSIFIERS[name]()
    assert library_of(model).is_fitted() is False
    model.fit(X, X["a"] > 0)
    for face in (model, native_booster(model)):
        assert library_of(face).is_fitted() is True
        assert library_of(face).feature_names(Schema.learn(X)[0]) == ["a", "b"]
    unnamed = CLASSIFIERS[name]().fit(X.to_numpy(), X["a"] > 0)
    assert library_of(unnamed).feature_names(Schema.learn(X)[0]) is None


def test_a_subclass_is_a_booster_and_a_namesake_is_not():
    class Mine(xgboost.XGBRegressor):
        pass

    assert library_of(Mine()).is_fitted() is False
    assert isinstance(library_of(Mine()), Booster)
    for other in (type("Booster", (), {})(), Ridge()):
        assert not isinstance(library_of(other), Booster)


@pytest.mark.parametrize("library", ["xgboost", "catboost"])
def test_integer_labels_in_another_order_are_matched(library):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    model = xgboost.XGBRegressor(n_estimators=5)
    if library == "catboost":
        model = catboost.CatBoostRegressor(5, depth=2, **QUIET)
    model.fit(frame, 3 * frame[0] + frame[1])
    expected = IGExplainer(model).fit(frame).transform(frame)
    turned = frame[[2, 0, 1]]
    explainer = IGExplainer(model).fit(turned)
    assert explainer.engine_ == "trees"
    assert_allclose(explainer.transform(turned), expected[:, [2, 0, 1]])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (
            xgboost.XGBRegressor(n_estimators=2, objective="survival:cox"),
            "hazard ratio",
        ),
        (
            catboost.CatBoostRegressor(2, loss_function="Cox", **QUIET),
            "log hazard ratio",
        ),
    ],
)
def test_a_hazard_is_no_prediction_of_the_time(model, name):
    explainer = IGExplainer(model.fit(X, np.exp(X["a"]))).fit(X)
    with pytest.raises(ValueError, match=f"the {name}"):
        explainer.explain_loss(X, np.exp(X["a"]))


def test_sparse_rows_and_dense_ones_do_not_mix_if_the_model_tells_them_apart():
    cells = np.maximum(X.to_numpy(), 0) * [1, -1]
    rows = sparse.csr_array(cells)
    model = xgboost.XGBRegressor(n_estimators=3).fit(rows, cells[:, 1] == 0)
    with pytest.raises(ValueError, match="absent entry"):
        IGExplainer(model).fit(cells).explain(rows)
    for given in cells, cells[cells[:, 1] == 0][0]:
        with pytest.raises(ValueError, match="fit saw sparse rows"):
            IGExplainer(model).fit(rows).explain(given)


@pytest.mark.parametrize("output", ["auto", "probability"])
def test_trees_with_no_split_credit_nothing(output):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = lightgbm.LGBMClassifier(min_child_samples=40, verbose=-1).fit(
        X, X[:, 0] > 0
    )
    assert not IGExplainer(model, output=output).fit_transform(X).any()
