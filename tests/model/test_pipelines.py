"""Attributions reach the right input column, whatever steps lie between."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import preprocessing as pp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer as columns
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.svm import SVR

from skcig import DFAXExplainer, IGExplainer
from tests.oracles import shapley, staircase

rng = np.random.default_rng(0)
X = rng.uniform(1, 3, size=(200, 4))
y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3]
FRAME = pd.DataFrame(
    {
        "size": X[:, 0],
        "colour": rng.choice(
            ["red", "green", "blue", "rare"], 200, p=[0.4, 0.3, 0.28, 0.02]
        ),
        "age": np.where(rng.random(200) < 0.2, np.nan, X[:, 1]),
        "code": rng.integers(0, 3, 200) * 10,
        "note": rng.choice(["very good", "good", "not good at all"], 200),
    }
)


def own_differences(model, rows, baseline):
    """For a sum of one-column functions: the change when one column is swapped in."""
    start = pd.concat([baseline] * len(rows), ignore_index=True)
    swapped = [start.assign(**{name: rows[name].array}) for name in rows]
    return np.column_stack([model.predict(s) - model.predict(start) for s in swapped])


COLUMN_WISE = {
    "one-hot with drops and rare levels": columns(
        (pp.OneHotEncoder(drop="first", min_frequency=70), ["colour", "code"]),
        (SimpleImputer(add_indicator=True), ["age", "size"]),
    ),
    "by position, with a remainder": columns(
        ("drop", [2, 4]), (pp.OrdinalEncoder(), [1]), remainder="passthrough"
    ),
    "splines, bins and targets": columns(
        (make_pipeline(SimpleImputer(), pp.SplineTransformer()), ["size", "age"]),
        (pp.KBinsDiscretizer(3, strategy="uniform"), ["size", "code"]),
        (pp.TargetEncoder(), ["colour", "note"]),
    ),
    "text and one-column polynomials": columns(
        (TfidfVectorizer(), "note"), (pp.PolynomialFeatures(3), ["size"])
    ),
    "selector after weights": make_pipeline(
        columns(
            (pp.OneHotEncoder(), ["note", "colour"]),
            (pp.FunctionTransformer(np.log1p), ["code", "size"]),
        ).set_params(transformer_weights={"onehotencoder": 2.0}),
        SelectKBest(f_regression, k=5),
    ),
    "two transformers, by name": make_pipeline(
        columns(
            (SimpleImputer(), ["age"]),
            remainder="passthrough",
            verbose_feature_names_out=False,
        ).set_output(transform="pandas"),
        columns((pp.OneHotEncoder(), ["colour"]), (pp.PowerTransformer(), ["age"])),
    ),
    "union": make_pipeline(
        columns((SimpleImputer(), ["size", "age"])),
        make_union(pp.MinMaxScaler(), pp.Binarizer(threshold=2)),
    ),
    "a user's densifier": make_pipeline(
        columns((pp.OneHotEncoder(), ["colour", "note"]), sparse_threshold=1),
        pp.FunctionTransformer(lambda X: X.toarray(), accept_sparse=True),
    ),
    "PCA in one branch": columns(
        (make_pipeline(SimpleImputer(), PCA(2)), ["size", "age", "code"]),
        (pp.OneHotEncoder(), ["colour"]),
    ),
    "SVD of sparse columns": make_pipeline(
        columns((pp.OneHotEncoder(), ["colour", "note"]), sparse_threshold=1),
        TruncatedSVD(3, random_state=0),
    ),
}


@pytest.mark.parametrize("steps", COLUMN_WISE.values(), ids=COLUMN_WISE)
def test_a_linear_model_gives_each_column_its_own_difference(steps):
    model = make_pipeline(steps, Ridge()).fit(FRAME, y)
    explainer = IGExplainer(model, baseline=FRAME.iloc[[50]]).fit(FRAME)
    assert explainer.engine_ == "linear"
    expected = own_differences(model, FRAME.iloc[:20], FRAME.iloc[[50]])
    assert_allclose(explainer.transform(FRAME.iloc[:20]), expected, atol=1e-10)


class Mixer(TransformerMixin, BaseEstimator):
    def __init__(self, limit=np.inf):
        self.limit = limit

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        mixed = np.column_stack([X[:, 0] - 2 * X[:, 1], X[:, 2] + X[:, 3] + 1])
        return np.minimum(mixed, self.limit)


def network():
    return MLPRegressor(hidden_layer_sizes=(8, 8), max_iter=30, random_state=0)


@pytest.mark.parametrize(
    ("steps", "engine", "tolerance"),
    [
        ([pp.StandardScaler(), PCA(3, whiten=True), network()], "network", 1e-3),
        ([PCA(2), pp.StandardScaler(), SVR()], "kernel", 1e-5),
        ([Mixer(), Ridge()], "linear", 1e-10),
        ([Mixer(limit=10), Ridge()], "composed", 1e-10),
        ([pp.PolynomialFeatures(3), Ridge()], "composed", 1e-3),
        ([pp.Normalizer(), Ridge()], "composed", 1e-3),
        ([KNNImputer(), Ridge()], "composed", 1e-10),
    ],
)
def test_steps_that_mix_columns_equal_the_staircase(steps, engine, tolerance):
    model = make_pipeline(*steps).fit(X, y)
    explainer = IGExplainer(model, baseline=X[10:14]).fit(X)
    assert explainer.engine_ == engine
    weights = np.full(4, 0.25)
    expected = staircase(model.predict, X[0], X[10:14], weights, n_steps=2049)
    error = np.linalg.norm(explainer.transform(X[:1]) - expected)
    assert error < tolerance * np.linalg.norm(expected)


def test_stumps_behind_pca_share_each_jump_by_the_inputs_moves():
    stumps = GradientBoostingRegressor(n_estimators=20, max_depth=1)
    model = make_pipeline(PCA(3), stumps).fit(X, y)
    explainer = IGExplainer(model, baseline=X[10:14]).fit(X)
    expected = np.zeros(4)
    for start in X[10:14]:
        for stump in stumps.estimators_.ravel():
            jump = np.diff(stump.predict(model[0].transform([start, X[0]])))
            moves = model[0].components_[stump.tree_.feature[0]] * (X[0] - start)
            expected += stumps.learning_rate * jump * moves / moves.sum() / 4
    assert explainer.engine_ == "trees"
    assert_allclose(explainer.transform(X[:1])[0], expected, atol=1e-12)


def test_a_mixing_branch_beside_an_encoder_leaves_the_category_its_own_difference():
    numeric = make_pipeline(SimpleImputer(), pp.PolynomialFeatures())
    steps = columns((numeric, ["size", "age"]), (pp.OneHotEncoder(), ["colour"]))
    model = make_pipeline(steps, Ridge()).fit(FRAME, y)
    rows, baseline = FRAME.iloc[:10], FRAME.iloc[[50]]
    explanation = IGExplainer(model, baseline=baseline).fit(FRAME).explain(rows)
    colour = own_differences(model, rows, baseline)[:, 1]
    assert_allclose(explanation["colour"].values.ravel(), colour, atol=1e-10)
    assert_allclose(explanation.residuals, 0, atol=1e-10)
    assert not explanation[["code", "note"]].values.any()


CODES = rng.integers(0, 3, size=(200, 3)) * 5
TARGET = (CODES[:, 0] == 5) * CODES[:, 1] + (CODES[:, 2] == 10) + rng.normal(size=200)


def test_encoded_categories_flip_together_for_other_models():
    model = make_pipeline(
        pp.OneHotEncoder(sparse_output=False), KNeighborsRegressor(200, weights=decay)
    ).fit(CODES, TARGET)
    values = IGExplainer(model, baseline=CODES[1:5]).fit(CODES).transform(CODES[:1])
    expected = shapley(model.predict, CODES[0], CODES[1:5], np.full(4, 0.25))
    assert_allclose(values[0], expected, atol=1e-10)


def decay(distances):
    return np.exp(-3 * distances)


@pytest.mark.parametrize("wrapped", [False, True])
def test_codes_that_reach_a_hidden_encoder_are_never_interpolated(wrapped):
    encoded = make_pipeline(pp.OneHotEncoder(), LogisticRegression())
    if wrapped:
        model = CalibratedClassifierCV(encoded, cv=2)
    else:
        model = make_pipeline(pp.FunctionTransformer(np.copy), KNNImputer(), encoded)
    model.fit(CODES, TARGET > 1)
    explainer = IGExplainer(model, baseline=CODES[1:5], output="probability")
    explanation = explainer.fit(CODES).explain(CODES[:9])  # the encoder raises on 2.5
    assert_allclose(explanation.residuals, 0, atol=1e-10)


def test_categorical_naive_bayes_never_visits_the_codes_between():
    model = CategoricalNB().fit(CODES // 5, TARGET > 1)
    values = [
        IGExplainer(model, categorical_features=setting)
        .fit(CODES // 5)
        .transform(CODES // 5)
        for setting in ("from_dtype", [0, 1, 2])
    ]
    assert_allclose(*values)


def test_smooth_models_interpolate_one_hot_columns_under_any_engine():
    model = make_pipeline(pp.OneHotEncoder(), network()).fit(CODES, TARGET)
    exact, probed = (
        IGExplainer(model, baseline=CODES[1:5], **options)
        .fit(CODES)
        .transform(CODES[:5])
        for options in ({}, {"engine": "blackbox", "n_steps": 400})
    )
    assert_allclose(probed, exact, atol=2e-3 * np.abs(exact).max())


def test_a_pipeline_with_its_own_predict_is_not_opened():
    class Doubled(Pipeline):
        def predict(self, X):
            return 2 * super().predict(X)

    model = Doubled([("ridge", Ridge())]).fit(X, y)
    with pytest.warns(UserWarning, match="differs from the model"):
        explanation = IGExplainer(model).fit(X).explain(X[:5])
    assert_allclose(explanation.values, 2 * model[0].coef_ * (X[:5] - X.mean(axis=0)))


def test_a_named_category_adds_to_those_that_are_found():
    data = pd.DataFrame(CODES, columns=["store", "k", "n"]).assign(flag=TARGET > 1)
    steps = columns((pp.OneHotEncoder(), ["store"]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(data, TARGET)
    for explainer in (IGExplainer(model), DFAXExplainer(model)):
        named, listed, only = (
            explainer.set_params(categorical_features=own).fit_transform(data)
            for own in (["k"], ["k", "flag", "store"], data.columns == "k")
        )
        assert_allclose(named, listed)
        assert not np.allclose(named[:, 3], only[:, 3])


@pytest.mark.parametrize(
    ("column", "band"),
    [
        ("income", lambda v: pd.cut(v, [0, 10, 20, 30, np.inf]).astype(str)),
        ("income", lambda v: v > 25),
        ("income", lambda v: v.round()),
        ("age", lambda v: v // 10),
        ("age", lambda v: pd.cut(v, [0, 30, 50, 99], labels=[*"abc"])),
        ("code", lambda v: v // 100),
    ],
)
@pytest.mark.parametrize("mixes", [False, True])
def test_encoded_bins_of_your_own_make_no_category_of_a_number(column, band, mixes):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"income": rng.lognormal(3, 0.5, 200)})
    data["age"] = rng.integers(18, 80, 200)
    data["code"] = 100 * rng.choice([1, 4, 9], 200) + rng.integers(9, size=200)
    ratio = {"ratio": lambda X: X["income"] / X["age"]} if mixes else {}
    bands = pp.FunctionTransformer(
        lambda X: X.assign(**ratio, **{column: band(X[column])})
    )
    encoder = columns((pp.OneHotEncoder(), [column]), remainder="passthrough")
    model = make_pipeline(bands, encoder, Ridge()).fit(data, data.sum(axis=1))
    start = IGExplainer(model).fit(data).baselines_[column][0]
    width = DFAXExplainer(model).fit(data).bandwidth_[data.columns.get_loc(column)]
    if column == "code":  # whose prefixes leave gaps
        assert (start, width) == (data["code"].mode()[0], 0)
    else:
        assert start == pytest.approx(data[column].mean()) and width > 0
