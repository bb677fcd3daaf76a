"""Each library's settings are read exactly, or are refused with a reason."""

from copy import deepcopy

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeRegressor,
)

from skcig import CIGExplainer, IGExplainer
from skcig._model.library import library_of
from tests.datasets import credit
from tests.oracles import shapley


def xgb(kind=xgboost.XGBRegressor, **settings):
    return kind(**{"n_estimators": 5, "n_jobs": 1, **settings})


def lgbm(kind=lightgbm.LGBMRegressor, **settings):
    small = {"min_child_samples": 5, "min_data_per_group": 5, "n_estimators": 5}
    return kind(**{**small, "n_jobs": 1, "verbose": -1, **settings})


def cat(kind=catboost.CatBoostRegressor, **settings):
    quiet = {"thread_count": 1, "silent": True, "allow_writing_files": False}
    return kind(**{"iterations": 5, "depth": 4, **quiet, **settings})


XGBC, LGBMC = xgboost.XGBClassifier, lightgbm.LGBMClassifier
CATC = catboost.CatBoostClassifier


def numbers(missing=True):
    """Columns with zeros, negative numbers and NaN; targets of each kind."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 2)), rng.integers(-1, 3, (300, 2))]
    y = X[:, 0] * X[:, 2] + X[:, 1] + 2 * (X[:, 3] == 0)
    if missing:
        X[::9, 0] = X[1::9, 2] = np.nan
    return X, {
        "real": y,
        "positive": np.exp(y / 3),
        "unit": 1 / (1 + np.exp(-y)),
        "two": np.c_[y, y**2],
        "binary": (y > 1).astype(int),
        "classes": np.digitize(y, [-0.5, 1.5]),
        "labels": np.c_[y > 0, y > 1].astype(int),
    }


def categories():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 5, (500, 3))
    y = rng.normal(size=(5, 5, 5))[tuple(codes.T)] + 2 * (codes % 2).sum(axis=1)
    levels = {"a": list("qmzbe"), "b": [30, 10, 50, 20, 40], "c": list("vwxyz")}
    columns = zip(levels.items(), codes.T)
    return pd.DataFrame(
        {name: pd.Categorical.from_codes(c, values) for (name, values), c in columns}
    ), y


def assert_exact(model, X, rows=None, precision=1e-9, **settings):
    """The engine is complete against the outputs of the model itself."""
    explainer = IGExplainer(model, baseline=X[:20], **settings).fit(X)
    assert explainer.engine_ == "trees"
    explanation = explainer.explain(X[20:100] if rows is None else rows)
    if type(model).__module__.startswith("xgboost"):
        precision = 1e-5
    size = np.abs(explanation.outputs).max()
    assert np.ptp(explanation.outputs) > 0
    assert_allclose(explanation.residuals, 0, atol=precision * size)
    return explanation


def squared_error(y, margin):
    return margin - y, np.ones_like(y)


SETTINGS = [
    (DecisionTreeClassifier(max_depth=4), "classes"),
    (DecisionTreeRegressor(max_leaf_nodes=20, criterion="poisson"), "positive"),
    (DecisionTreeRegressor(ccp_alpha=0.01), "two"),
    (ExtraTreeRegressor(), "real"),
    (RandomForestClassifier(3, class_weight="balanced"), "binary"),
    (ExtraTreesClassifier(3), "classes"),
    (HistGradientBoostingRegressor(max_iter=5, loss="poisson"), "positive"),
    (HistGradientBoostingRegressor(max_iter=5, loss="gamma"), "positive"),
    (HistGradientBoostingRegressor(max_iter=5, loss="quantile", quantile=0.8), "real"),
    (HistGradientBoostingClassifier(max_iter=5, early_stopping=True), "classes"),
    (xgb(), "two"),
    (xgb(multi_strategy="multi_output_tree"), "two"),
    (xgb(booster="dart", rate_drop=0.5), "real"),
    (xgb(tree_method="exact", gamma=8), "real"),
    (xgb(grow_policy="lossguide", max_leaves=9), "real"),
    (xgb(missing=0), "real"),
    (xgb(missing=-1.0, base_score=7), "real"),
    (xgb(objective=squared_error), "real"),
    (xgb(objective="count:poisson"), "positive"),
    (xgb(objective="reg:gamma"), "positive"),
    (xgb(objective="reg:tweedie"), "positive"),
    (xgb(objective="survival:cox"), "positive"),
    (xgb(objective="reg:logistic"), "unit"),
    (xgb(objective="reg:absoluteerror"), "real"),
    (xgb(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "real"),
    (xgb(xgboost.XGBRFRegressor), "real"),
    (xgb(xgboost.XGBRFClassifier), "classes"),
    (xgb(XGBC), "binary"),
    (xgb(XGBC), "classes"),
    (xgb(XGBC), "labels"),
    (xgb(XGBC, multi_strategy="multi_output_tree"), "classes"),
    (xgb(XGBC, objective="multi:softmax"), "classes"),
    (xgb(XGBC, objective="multi:softprob", num_class=2), "binary"),
    (xgb(XGBC, objective="binary:logitraw"), "binary"),
    (xgb(XGBC, objective="binary:hinge"), "binary"),
    (lgbm(boosting_type="dart"), "real"),
    (lgbm(boosting_type="rf", subsample=0.7, subsample_freq=1), "real"),
    (lgbm(LGBMC, boosting_type="rf", subsample=0.7, subsample_freq=1), "classes"),
    (lgbm(zero_as_missing=True), "real"),
    (lgbm(use_missing=False), "real"),
    (lgbm(reg_sqrt=True), "real"),
    (lgbm(objective=squared_error), "real"),
    (lgbm(objective="poisson"), "positive"),
    (lgbm(objective="tweedie"), "positive"),
    (lgbm(objective="quantile"), "real"),
    (lgbm(objective="cross_entropy"), "unit"),
    (lgbm(objective="cross_entropy_lambda"), "unit"),
    (lgbm(LGBMC, sigmoid=0.5), "binary"),
    (lgbm(LGBMC), "classes"),
    (lgbm(LGBMC, objective="multiclass", num_class=2), "binary"),
    (lgbm(LGBMC, objective=squared_error), "binary"),
    (cat(nan_mode="Max"), "real"),
    (cat(grow_policy="Depthwise"), "real"),
    (cat(ignored_features=["1"]), "real"),
    (cat(loss_function="Poisson"), "positive"),
    (cat(loss_function="Tweedie:variance_power=1.5"), "positive"),
    (cat(loss_function="MultiRMSE"), "two"),
    (cat(CATC), "binary"),
    (cat(CATC), "classes"),
    (cat(CATC, grow_policy="Lossguide"), "classes"),
    (cat(CATC, loss_function="MultiClass"), "binary"),
    (cat(CATC, loss_function="MultiLogloss"), "labels"),
]


def name_of(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("model", "kind"), SETTINGS, ids=name_of)
def test_settings_that_are_exact(model, kind):
    X, targets = numbers()
    model = deepcopy(model).set_params(random_state=0).fit(X, targets[kind])
    X[2::7, 1] = np.nan  # a column that had no missing value in training
    several = kind in ("two", "labels") or "quantile_alpha" in model.get_params()
    assert_exact(model, X, target=1 if several else None)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (GradientBoostingRegressor(loss="huber"), "real"),
        (GradientBoostingRegressor(init="zero", subsample=0.5), "real"),
        (GradientBoostingRegressor(n_iter_no_change=1, tol=1), "real"),
        (GradientBoostingClassifier(loss="exponential"), "binary"),
        (GradientBoostingClassifier(), "classes"),
    ],
    ids=name_of,
)
def test_gradient_boosting_is_exact(model, kind):
    X, targets = numbers(missing=False)
    X = pd.DataFrame(X, columns=list("abcd"))
    model = deepcopy(model).set_params(n_estimators=6, random_state=0)
    assert_exact(model.fit(X, targets[kind]), X)


@pytest.mark.parametrize(
    ("model", "kind", "reason"),
    [
        (GradientBoostingRegressor(n_estimators=3, init=Ridge()), "real", "Ridge"),
        (xgb(booster="gblinear"), "real", "gblinear"),
        (lgbm(linear_tree=True), "real", "linear_tree"),
        (lgbm(LGBMC, pred_early_stop=True), "binary", "pred_early_stop"),
    ],
    ids=name_of,
)
def test_settings_that_go_to_the_black_box_say_why(model, kind, reason):
    X, targets = numbers(missing=False)
    with pytest.warns(UserWarning, match=reason):
        explainer = IGExplainer(deepcopy(model).fit(X, targets[kind])).fit(X)
    assert explainer.engine_ == "blackbox"
    assert_allclose(explainer.explain(X[:3]).residuals, 0, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        lgbm(LGBMC, objective="multiclassova"),
        cat(CATC, loss_function="MultiClassOneVsAll"),
    ],
    ids=name_of,
)
def test_a_sigmoid_for_each_class_is_exact(model):
    X, targets = numbers(missing=False)
    assert_exact(deepcopy(model).fit(X, targets["classes"]), X)


def test_a_subclass_that_predicts_otherwise_goes_to_the_black_box():
    class Clipped(DecisionTreeRegressor):
        def predict(self, X):
            return super().predict(X).clip(0)

    X, targets = numbers()
    with pytest.warns(UserWarning, match="differs from the model"):
        explainer = IGExplainer(Clipped().fit(X, targets["real"])).fit(X)
    assert explainer.engine_ == "blackbox"


def test_catboost_scale_and_bias():
    X, targets = numbers()
    model = cat().fit(X, targets["real"])
    model.set_scale_and_bias(3.0, -2.0)
    assert_exact(model, X)


def test_a_sum_of_catboost_models():
    X, targets = numbers()
    parts = [cat(depth=depth).fit(X, targets["real"]) for depth in (2, 4)]
    assert_exact(catboost.sum_models(parts), X)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (lgbm(LGBMC, objective="multiclassova"), "classes"),
        (cat(CATC, loss_function="MultiClassOneVsAll"), "classes"),
        (cat(loss_function="RMSEWithUncertainty"), "real"),
    ],
    ids=name_of,
)
def test_the_margin_is_exact_even_if_no_link_leads_from_it(model, kind):
    X, targets = numbers()
    assert_exact(deepcopy(model).fit(X, targets[kind]), X, output="margin", target=1)


def test_only_the_trees_that_predict_uses_count_after_early_stopping():
    X, targets = numbers()
    y, noise = targets["real"], np.random.default_rng(0).normal(0, 3, len(X))
    stopped = xgb(n_estimators=50, early_stopping_rounds=4)
    stopped.fit(X, y + noise, eval_set=[(X, y)], verbose=False)
    assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
    kept = lightgbm.train(
        {"verbose": -1, "learning_rate": 0.5, "early_stopping_round": 4},
        lightgbm.Dataset(X, y + noise),
        valid_sets=[lightgbm.Dataset(X, y)],
        keep_training_booster=True,
    )
    assert kept.best_iteration < kept.current_iteration()
    shrunk = cat(iterations=60, learning_rate=0.8).fit(X, y + noise, eval_set=(X, y))
    for model in (stopped, kept, shrunk):
        assert_allclose(assert_exact(model, X).outputs, model.predict(X[20:100]))
    everything = stopped.get_booster().predict(xgboost.DMatrix(X[20:100]))
    assert_allclose(assert_exact(stopped.get_booster(), X).outputs, everything)


def test_rankers():
    X, targets = numbers()
    y, groups = targets["classes"], np.repeat(np.arange(10), 30)
    assert_exact(xgb(xgboost.XGBRanker).fit(X, y, qid=groups), X)
    assert_exact(lgbm(lightgbm.LGBMRanker).fit(X, y, group=[30] * 10), X)
    assert_exact(cat(catboost.CatBoostRanker).fit(X, y, group_id=groups), X)


def test_xgboost_takes_absent_sparse_entries_as_missing():
    X, targets = numbers(missing=False)
    stored = sparse.csr_matrix(X)
    model = xgb().fit(stored, targets["real"])
    values = assert_exact(model, stored).values
    expected = assert_exact(model, np.where(X == 0, np.nan, X)).values
    assert_allclose(values.toarray(), expected, atol=1e-12)


def test_a_number_is_rounded_as_the_model_rounds_it():
    stump = DecisionTreeRegressor().fit([[0.2], [0.4]], [0.0, 1.0])
    threshold = stump.tree_.threshold[0]
    rows = threshold + np.array([[-2e-8], [-1e-9], [0], [1e-9], [2e-8]])
    explainer = IGExplainer(stump, baseline="zeros").fit(rows)
    assert explainer.engine_ == "trees"
    assert_array_equal(explainer.transform(rows)[:, 0], stump.predict(rows))


def test_xgboost_sends_a_value_on_a_threshold_right():
    X = np.repeat([[0.0], [1.0], [2.0]], 10, axis=0)
    model = xgb().fit(X, X[:, 0])
    rows = np.array([[0.0], [np.nextafter(1, 0)], [1.0], [2.0]])
    explainer = IGExplainer(model, baseline=[[1.0]]).fit(X)
    expected = model.predict(rows) - model.predict([[1.0]])
    assert_allclose(explainer.transform(rows)[:, 0], expected, atol=1e-6)


def encoded(encoder, model):
    columns = credit()[0].select_dtypes("category").columns.tolist()
    steps = make_column_transformer((encoder, columns), remainder=SimpleImputer())
    return make_pipeline(steps, model)


@pytest.mark.parametrize(
    "name",
    ["forest", "boosting", "histogram", "xgboost", "lightgbm", "catboost"],
)
def test_complete_on_the_credit_data(name):
    X, status = credit()
    text = X.select_dtypes("category").columns.tolist()
    model = {
        "forest": encoded(OneHotEncoder(), RandomForestClassifier(4, random_state=0)),
        "boosting": encoded(
            OrdinalEncoder(encoded_missing_value=-1),
            GradientBoostingClassifier(n_estimators=10, random_state=0),
        ),
        "histogram": HistGradientBoostingClassifier(max_iter=10),
        "xgboost": xgb(XGBC, n_estimators=10, enable_categorical=True),
        "lightgbm": lgbm(LGBMC, n_estimators=10),
        "catboost": cat(CATC, iterations=20, cat_features=text, one_hot_max_size=9),
    }[name]
    if name == "catboost":  # It refuses a missing category.
        X = X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "none"))
    model.fit(X, status == "good")
    rows = pd.concat([X[:40], X[credit()[0].isna().any(axis=1)][:60]])
    explainer = CIGExplainer(model, output="probability").fit(X[:600])
    assert explainer.engine_ == "trees"
    totals = explainer.transform(rows).sum(axis=1)
    reference = model.predict_proba(explainer.baselines_)[:, 1]
    expected = model.predict_proba(rows)[:, 1] - explainer.baseline_weights_ @ reference
    assert_allclose(totals, expected, atol=1e-6 if name == "xgboost" else 1e-9)


CATEGORICAL = {
    "one-hot": lambda: make_pipeline(
        OneHotEncoder(), RandomForestRegressor(3, random_state=0)
    ),
    "dense one-hot": lambda: make_pipeline(
        OneHotEncoder(drop="first", sparse_output=False), xgb()
    ),
    "sparse one-hot": lambda: make_pipeline(OneHotEncoder(), xgb()),
    "ordinal": lambda: make_pipeline(OrdinalEncoder(), lgbm()),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=5),
    "xgboost": lambda: xgb(enable_categorical=True),
    "xgboost one-hot": lambda: xgb(enable_categorical=True, max_cat_to_onehot=9),
    "xgboost dart": lambda: xgb(enable_categorical=True, booster="dart"),
    "lightgbm": lambda: lgbm(cat_smooth=1),
    "catboost": lambda: cat(cat_features=["a", "b", "c"], one_hot_max_size=9),
}


@pytest.mark.parametrize("name", CATEGORICAL)
def test_categories_get_their_shapley_values(name):
    X, y = categories()
    model = CATEGORICAL[name]().fit(X, y)

    def predict(points):
        return model.predict(pd.DataFrame(points, columns=X.columns).astype(X.dtypes))

    values = assert_exact(model, X, X[20:24], precision=1e-5).values
    points = X.to_numpy(object)
    expected = [
        shapley(predict, x, points[:20], np.full(20, 0.05)) for x in points[20:24]
    ]
    assert_allclose(values, expected, atol=1e-5)


def assert_as_the_model_predicts(model, X, rows):
    """Whether XGBoost takes a level or refuses it depends on its version."""
    try:
        expected = model.predict(rows)
    except xgboost.core.XGBoostError:
        with pytest.raises(ValueError, match="category not in the training set"):
            IGExplainer(model, baseline=X[:20]).fit(X).explain(rows)
    else:
        assert_allclose(assert_exact(model, X, rows).outputs, expected)


@pytest.mark.parametrize("name", ["histogram", "xgboost", "lightgbm", "catboost"])
def test_levels_may_be_new(name):
    X, y = categories()
    rows = X[:60].astype(object)
    rows.loc[::3, "a"], rows.loc[1::4, "b"] = "c", 25
    rows = rows.infer_objects().astype("category")
    assert_as_the_model_predicts(CATEGORICAL[name]().fit(X, y), X, rows)


@pytest.mark.parametrize("name", ["histogram", "xgboost", "lightgbm", "catboost"])
def test_levels_may_be_reordered(name):
    X, y = categories()
    model = CATEGORICAL[name]().fit(X, y)
    rows = X[:60].astype(object).infer_objects().astype("category")
    assert_allclose(assert_exact(model, X, rows).outputs, model.predict(X[:60]))

    # The explainer may also be fitted on fewer levels than the model knows.
    some = X[X["a"] != "q"].astype(object).infer_objects().astype("category")
    assert_allclose(assert_exact(model, some, X[:60]).outputs, model.predict(X[:60]))


@pytest.mark.parametrize("name", ["histogram", "xgboost", "lightgbm", "catboost"])
def test_levels_may_be_any_text(name):
    X, y = categories()
    X["a"] = X["a"].cat.rename_categories(["é", "naïve", "a b", "東京", "z"])
    model = CATEGORICAL[name]().fit(X, y)
    assert_exact(model, X)

    reordered = X.astype(object).infer_objects().astype("category")
    assert_as_the_model_predicts(model, reordered, reordered[:60])


def test_histogram_boosting_takes_none_as_a_category():
    X, y = categories()
    X["a"] = X["a"].astype(object).where(X["a"] != "q", None)
    model = HistGradientBoostingRegressor(max_iter=5, categorical_features=list(X))
    assert_exact(model.fit(X, y), X)


def test_lightgbm_takes_an_ordered_category_as_a_number():
    X, y = categories()
    X["a"] = X["a"].cat.as_ordered()
    X.loc[::7, "a"] = np.nan
    model = lgbm().fit(X, y)
    assert_array_equal(library_of(model).categories(X), [1, 2])
    assert_exact(model, X)


@pytest.mark.parametrize("name", ["histogram", "xgboost", "lightgbm", "catboost"])
def test_integer_coded_categories_flip(name):
    frame, y = categories()
    codes = np.column_stack([frame[column].cat.codes for column in frame])
    X = np.c_[np.ones(len(y), int), 11 * codes]
    if name == "histogram":
        model = HistGradientBoostingRegressor(
            max_iter=5, categorical_features=[1, 2, 3]
        )
    elif name == "xgboost":
        model = xgb(enable_categorical=True, feature_types=["q", "c", "c", "c"])
    elif name == "catboost":
        model = cat(cat_features=[1, 2, 3], one_hot_max_size=9)
    else:
        model = lgbm()
    model.fit(
        X, y, **({"categorical_feature": [1, 2, 3]} if name == "lightgbm" else {})
    )
    assert_array_equal(library_of(model).categories(X), [1, 2, 3])
    rows = X[20:26].copy()
    rows[:3, 1] = [5, 700, -1]  # codes that the model has not seen
    expected = [shapley(model.predict, x, X[:20], np.full(20, 0.05)) for x in rows]
    assert_allclose(assert_exact(model, X, rows).values, expected, atol=1e-5)


def test_native_boosters_agree_with_their_wrappers(tmp_path):
    X, y = categories()
    y = np.digitize(y, [2, 4])
    first = xgb(XGBC, enable_categorical=True).fit(X, y)
    second = lgbm(LGBMC).fit(X, y)
    third = cat(CATC, cat_features=list(X), one_hot_max_size=9).fit(X, y)
    third.save_model(str(tmp_path / "model"))
    for wrapper, native in [
        (first, xgboost.Booster(model_file=first.get_booster().save_raw())),
        (second, lightgbm.Booster(model_str=second.booster_.model_to_string())),
        (third, catboost.CatBoost().load_model(str(tmp_path / "model"))),
    ]:
        assert_allclose(assert_exact(native, X).values, assert_exact(wrapper, X).values)


def test_other_models_are_passed_over():
    X, _ = numbers(missing=False)
    model = Ridge().fit(X, X[:, 0])
    assert IGExplainer(model).fit(X).engine_ != "trees"
    assert len(library_of(model).categories(X)) == 0
