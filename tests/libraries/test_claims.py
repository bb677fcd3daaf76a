"""Models whose own call differs from what their library's conventions suggest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from catboost import CatBoostRegressor
from category_encoders import OrdinalEncoder
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from skrub import ApplyToCols

from skcig import CIGExplainer, IGExplainer, metrics

rng = np.random.default_rng(0)
N = 300
X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["x1", "x2", "x3"])
y = X["x1"] - 2 * X["x3"] + rng.normal(size=N) / 3
CODED = X.assign(x2=rng.choice([10, 20, 60], N, p=[0.2, 0.5, 0.3]))
EFFECTS = {10: 0.0, 20: 3.0, 60: -1.0}
LEVELS = X["x1"] + CODED["x2"].map(EFFECTS)
BIG = 2**53 + np.array([0, 1, 3, 4])


def test_raw_logits_have_the_labels_of_predict():
    model = xgboost.XGBClassifier(n_estimators=5, objective="binary:logitraw").fit(
        X, y > 0
    )
    explanation = IGExplainer(model).fit(X).explain(X, target="predicted")
    assert_array_equal(explanation.targets, model.predict(X))


@pytest.mark.filterwarnings("ignore:.*feature names")
def test_time_stamps_keep_their_digits_in_a_frame():
    stamps = pd.DataFrame({"at": 1_700_000_000 + rng.permutation(N), "n": np.arange(N)})
    model = LGBMRegressor(n_estimators=10, verbose=-1)
    model.fit(stamps.to_numpy(float), stamps["at"] % 100)
    explainer = IGExplainer(model).fit(stamps)
    assert explainer.engine_ == "trees"
    assert_array_equal(explainer.explain(stamps).outputs, model.predict(stamps))


@pytest.mark.filterwarnings("ignore:.*feature names")
def test_categories_may_come_as_the_array_of_their_codes():
    frame = CODED.astype({"x2": "category"})
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(frame, LEVELS)
    codes = frame.assign(x2=frame["x2"].cat.codes).to_numpy()
    values, expected = (
        IGExplainer(model).fit(rows).transform(rows) for rows in (codes, frame)
    )
    assert_allclose(values, expected, atol=1e-6)


@pytest.mark.parametrize("converts", [False, True])
def test_the_curves_take_polars_categories(converts):
    frame = pl.from_pandas(CODED).with_columns(
        pl.col("x2").cast(str).cast(pl.Categorical)
    )
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(
        frame.to_pandas(), LEVELS > 1
    )
    given = model
    if converts:
        given = make_pipeline(FunctionTransformer(pl.DataFrame.to_pandas), model)
    values = IGExplainer(given).fit(frame).explain(frame)
    own = metrics.deletion_score(given, frame, values, random_state=0)
    expected = metrics.deletion_score(model, frame.to_pandas(), values, random_state=0)
    assert own == expected


def test_a_linear_booster_takes_an_offset():
    matrix = xgboost.DMatrix(X[["x1", "x2"]], y, base_margin=X["x3"])
    model = xgboost.train({"booster": "gblinear"}, matrix)
    with pytest.warns(UserWarning, match="gblinear"):
        explainer = IGExplainer(model, offset="x3").fit(X)
    assert_allclose(explainer.explain(X).outputs, model.predict(matrix), atol=1e-5)


def test_made_up_names_do_not_reorder_columns():
    turned = X[["x3", "x1", "x2"]]
    model = sm.OLS(y, turned.to_numpy()).fit()
    outputs = IGExplainer(model).fit(turned).explain(turned).outputs
    assert_allclose(outputs, model.predict(turned))


def test_an_exposure_beside_an_offset_is_asked_for():
    counts, both = rng.poisson(2, N), {"offset": X["x3"], "exposure": np.full(N, 2.0)}
    model = sm.GLM(counts, X[["x1", "x2"]], sm.families.Poisson(), **both).fit()
    with pytest.warns(UserWarning, match=r"offset \+ log\(exposure\)"):
        explainer = IGExplainer(model, offset="x3").fit(X)
    outputs = explainer.explain(X.assign(x3=X["x3"] + np.log(2))).outputs
    assert_allclose(outputs, model.fittedvalues)


@pytest.mark.parametrize("has_formula", [False, True])
def test_a_result_needs_none_of_its_data(has_formula):
    model = smf.glm("y ~ x1 + x3", X.assign(y=y)) if has_formula else sm.GLM(y, X)
    result = model.fit()
    expected = result.predict(X)
    result.remove_data()
    assert_allclose(IGExplainer(result).fit(X).explain(X).outputs, expected)


def looked_up(X):
    return X.assign(x2=X["x2"].map(EFFECTS).fillna(0.5))


READERS_OF_CODES = {
    "formula": lambda: smf.ols("y ~ x1 + C(x2)", CODED.assign(y=LEVELS)).fit(),
    "function": lambda: lambda X: X["x1"] + looked_up(X)["x2"],
    "skrub": ApplyToCols(
        OneHotEncoder(sparse_output=False, handle_unknown="ignore"), "x2"
    ),
    "own step": FunctionTransformer(looked_up),
    "category_encoders": OrdinalEncoder(cols=CODED.columns[1:2]),
}


@pytest.mark.parametrize("name", READERS_OF_CODES)
def test_integer_codes_start_from_a_real_level(name):
    own = READERS_OF_CODES[name]
    model = (
        own() if callable(own) else make_pipeline(own, Ridge(1e-9)).fit(CODED, LEVELS)
    )
    explainer = IGExplainer(model).fit(CODED)
    assert explainer.baselines_["x2"].tolist() == [20]
    if name != "category_encoders":  # whose codes no line goes through
        expected = CODED["x2"].map(EFFECTS) - EFFECTS[20]
        assert_allclose(explainer.transform(CODED)[:, 1], expected, atol=1e-6)


def test_whole_numbers_under_a_threshold_are_no_codes():
    explainer = IGExplainer(lambda X: (X["x2"] >= 20) + np.floor(X["x2"])).fit(CODED)
    assert_allclose(explainer.baselines_["x2"], CODED["x2"].mean())


def test_levels_beyond_the_digits_of_a_float_stay_apart():
    frame = X.assign(x2=BIG[np.arange(N) % 4])
    model = CatBoostRegressor(iterations=20, silent=True, allow_writing_files=False)
    model.set_params(one_hot_max_size=4).fit(
        frame, np.arange(N) % 4, cat_features=["x2"]
    )
    explainer = IGExplainer(model, baseline=frame[:1]).fit(frame)
    rows = frame.iloc[[0] * 4].assign(x2=BIG)
    assert explainer.engine_ == "trees"
    predictions = model.predict(rows)
    assert_allclose(
        explainer.transform(rows)[:, 1], predictions - predictions[0], atol=1e-6
    )


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_groups_beyond_the_digits_of_a_float_stay_apart(container):
    ids = pd.array([*BIG.tolist(), None] * (N // 5), dtype="Int64")
    frame, model = container(X.assign(shop=ids)), Ridge().fit(X, y)
    explainer = CIGExplainer(model, context="shop").fit(frame)
    means = [model.predict(X)[i::5].mean() for i in range(5)]
    assert_allclose(explainer.explain(frame).base_values[:5], means)
    assert_allclose(explainer.explain(frame[:4]).base_values, means[:4])


def test_long_integers_with_gaps_reach_a_booster():
    at = pd.array([None, *(1_700_000_000 * 10**9 + np.arange(1, N) * 10**9)], "Int64")
    frame = X.assign(x2=at)
    model = LGBMRegressor(n_estimators=10, verbose=-1).fit(frame, np.arange(N) + y)
    explainer = IGExplainer(model).fit(frame)
    assert explainer.engine_ == "trees"
    assert_allclose(explainer.explain(frame).outputs, model.predict(frame))


@pytest.mark.parametrize("rows", [X.astype(np.float32), X.to_numpy(np.float32)])
def test_a_function_of_singles_is_given_singles(rows):
    def session(X):
        if np.asarray(X).dtype != np.float32:
            raise RuntimeError("expected tensor(float)")
        return np.asarray(X) @ np.float32([1, 2, 3])

    values = IGExplainer(session, baseline="zeros").fit(rows).transform(rows[:5])
    assert_allclose(values, X[:5] * [1, 2, 3], atol=1e-4)


def test_a_regressor_may_have_a_predict_proba_that_raises():
    class AnyTask:
        classes_ = None

        def predict(self, X):
            return 2 * X["x1"]

        def predict_proba(self, X):
            raise AssertionError("only for classification")

    values = IGExplainer(AnyTask(), baseline="zeros").fit(X).transform(X[:5])
    assert_allclose(values, X[:5] * [2, 0, 0], atol=1e-9)


@pytest.mark.parametrize("is_category", [True, False])
def test_a_boosters_category_flips_behind_a_function_and_its_numbers_do_not(
    is_category,
):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.uniform(1, 9, 400), rng.integers(0, 8, 400)]
    y = rng.normal(size=8)[rows[:, 1].astype(int)] * rows[:, 0]
    if is_category:
        model = LGBMRegressor(n_estimators=15, min_data_per_group=5, verbose=-1)
        model.fit(rows, y, categorical_feature=[1])
    else:
        model = xgboost.XGBRegressor(n_estimators=15, n_jobs=1).fit(rows, y)
    rows = np.c_[rows, rng.uniform(2, 2.001, 400)]  # an exposure, which glides
    own = IGExplainer(model).fit(rows[:, :2])
    wrapped = IGExplainer(lambda X: model.predict(X[:, :2]) * X[:, 2] / 2).fit(rows)
    assert_allclose(wrapped.baselines_[:, :2], own.baselines_)
    values, expected = wrapped.transform(rows[:9])[:, :2], own.transform(rows[:9, :2])
    assert np.linalg.norm(values - expected) < 0.02 * np.linalg.norm(expected)


def test_a_logarithm_or_a_check_of_its_range_makes_no_code_of_a_quantity():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.integers(18, 30, 400), rng.normal(size=400)]
    model = xgboost.XGBRegressor(n_estimators=20, n_jobs=1)
    model.fit(np.c_[np.log1p(rows[:, 0]), rows[:, 1]], rows.prod(axis=1) + rows[:, 0])

    def predict(X):
        return model.predict(np.c_[np.log1p(X[:, 0]), X[:, 1]])

    def checked(X):
        if X[:, 0].max() > 120:
            raise ValueError("Nobody is so old.")
        return predict(X)

    assert_allclose(IGExplainer(predict).fit(rows).baselines_[0], rows.mean(axis=0))
    with pytest.warns(UserWarning, match="taken for quantities"):
        assert_allclose(IGExplainer(checked).fit(rows).baselines_[0], rows.mean(axis=0))


@pytest.mark.parametrize(
    "cast", [lambda k: k.astype(int), lambda k: k.round().astype(int)]
)
@pytest.mark.parametrize("is_step", [False, True])
def test_a_code_may_be_cast_before_it_is_looked_up(cast, is_step):
    rows = pd.DataFrame(
        {"shop": np.resize([0, 1, 2, 3, 3], 60), "x": np.arange(60) / 7}
    )

    def rates(X):
        return X.assign(shop=cast(X["shop"]).map({0: 1, 1: -3, 2: 4, 3: 2}).fillna(0))

    model = make_pipeline(FunctionTransformer(rates), Ridge()).fit(
        rows, rows.sum(axis=1)
    )
    explainer = IGExplainer(model if is_step else lambda X: model.predict(X))
    assert explainer.fit(rows).baselines_["shop"][0] == 3
