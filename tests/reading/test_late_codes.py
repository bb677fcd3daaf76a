"""Codes that are read as such only after a step, or a member, that mixes columns."""

from zlib import crc32

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from category_encoders import HashingEncoder, TargetEncoder
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import Ridge
from sklearn.multioutput import ClassifierChain, RegressorChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 2, (200, 3)), columns=["a", "b", "c"])
X["k"] = rng.integers(1, 5, 200)
y = (X["a"] - 1.5) * X["k"].map({1: 2, 2: -2, 3: 4, 4: 0}) + X["b"] / X["c"] + X["k"]


def ratio(X):
    return X.assign(ratio=X["b"] / X["c"])


def total(X):
    return X.assign(total=X["b"] + X["c"])


def hashed(X):
    bucket = (
        (X["k"].astype(str) + X["b"].gt(1.5).astype(str)).map(str.encode).map(crc32)
    )
    return X[["a"]].assign(bucket=bucket % 8)


def one_hot(column, model):
    columns = make_column_transformer(
        (OneHotEncoder(), [column]), remainder="passthrough"
    )
    return make_pipeline(columns, model)


def trees(column, kind=LGBMRegressor):
    small = {
        "min_child_samples": 5,
        "min_data_per_group": 5,
        "n_jobs": 1,
        "verbose": -1,
    }
    return kind(n_estimators=10, num_leaves=8, categorical_column=[column], **small)


def stack(final):
    return StackingRegressor([("ridge", Ridge())], final, cv=2, passthrough=True)


def hashing(*columns):
    return HashingEncoder(cols=list(columns), max_process=1)


MODELS = {
    "chain": lambda: RegressorChain(trees(3)).fit(X, np.c_[X["b"], X["c"], y]),
    "chain of labels": lambda: ClassifierChain(trees(3, LGBMClassifier)).fit(
        X, np.c_[X["b"] > 1.5, y > 3]
    ),
    "stack": lambda: (
        stack(one_hot(4, DecisionTreeRegressor()))
        .set_params(ridge__alpha=1e20)
        .fit(X, y)
    ),
    "after a sum": lambda: make_pipeline(
        FunctionTransformer(total), one_hot("k", DecisionTreeRegressor())
    ).fit(X, y),
    "own hash": lambda: make_pipeline(FunctionTransformer(hashed), Ridge()).fit(X, y),
    "hashing": lambda: make_pipeline(hashing("k", "c"), Ridge()).fit(X, y),
    "hashing in a branch": lambda: make_pipeline(
        make_column_transformer(
            (hashing("k", "c"), ["k", "c"]), remainder="passthrough"
        ),
        Ridge(),
    ).fit(X, y),
    "encoder": lambda: make_pipeline(
        FunctionTransformer(ratio), TargetEncoder(cols=["k"]), DecisionTreeRegressor()
    ).fit(X, y),
    "dtype": lambda: make_pipeline(
        FunctionTransformer(lambda X: ratio(X).astype({"k": "category"})),
        LGBMRegressor(n_estimators=20, min_child_samples=5, n_jobs=1, verbose=-1),
    ).fit(X, y),
    "lookup in a second step": lambda: make_pipeline(
        FunctionTransformer(ratio),
        FunctionTransformer(
            lambda X: X.assign(z=X["k"].isin([1, 3]) * X["a"] * X["k"])
        ),
        Ridge(),
    ).fit(X, y),
    "formula": lambda: smf.ols("y ~ a + C(k) + I(b / c)", X.assign(y=y)).fit(),
}


@pytest.mark.filterwarnings("ignore:.*categorical_.* in param")
@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_they_flip_halfway(make, engine):
    model = make()
    rows = pd.DataFrame(
        {"a": [1.1, 1.5, 1.5, 1.9], "b": 1.3, "c": 1.5, "k": [1, 1, 3, 3]}
    )
    outputs, settings = getattr(model, "predict_proba", model.predict)(rows), {}
    if outputs.ndim == 2:
        settings = {"target": outputs.shape[1] - 1}
        outputs = outputs[:, -1]
    if isinstance(model, ClassifierChain):
        settings["output"] = "probability"
    first, jump, last = np.diff(outputs)
    explainer = IGExplainer(model, baseline=rows[:1], engine=engine, **settings)
    values = explainer.fit(X).transform(rows[3:])
    assert_allclose(values[0], [first + last, 0, 0, jump], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*categorical_.* in param")
@pytest.mark.parametrize(
    "make_code",
    [
        lambda X: 4 * X["day"] + X["hour"],
        lambda X: X["day"] * X["day"] * 4 + X["hour"],
        lambda X: X["day"].round().astype(int).astype(str) + X["hour"].astype(str),
    ],
    ids=["affine", "bent", "text"],
)
@pytest.mark.parametrize("is_encoded", [True, False])
def test_integers_that_make_up_a_code_flip(make_code, is_encoded):
    rows = pd.DataFrame(np.indices((3, 4)).reshape(2, -1).T, columns=["day", "hour"])
    rows = pd.concat([rows] * 20, ignore_index=True)
    step = FunctionTransformer(lambda X: make_code(X).to_frame("code"))
    final = one_hot("code", Ridge(1e-9))
    if not is_encoded and make_code(rows).dtype.kind == "i":
        final = trees(0)
    model = make_pipeline(step, final).fit(rows, rows["hour"] % 2 + rows["day"] / 10)
    corners = pd.DataFrame({"day": [0, 2, 0, 2], "hour": [0, 0, 3, 3]})
    neither, day, hour, both = model.predict(corners)
    expected = np.array([day + both - hour, hour + both - day]) - neither
    values = IGExplainer(model, baseline=corners[:1]).fit(rows).transform(corners[3:])
    assert_allclose(values[0], expected / 2, atol=1e-6)


@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize(
    "rate", [lambda k: k % 2, lambda k: np.array([0, 0, 5, 1, 0])[k.astype(int)]]
)
def test_integers_at_which_a_step_jumps_flip(rate, engine):
    step = FunctionTransformer(lambda X: (rate(X["k"]) * X["a"]).to_frame("z"))
    model = make_pipeline(step, Ridge(1e-12)).fit(X, rate(X["k"]) * X["a"])
    rows = pd.DataFrame({"a": [1.0, 2.0], "b": 1.5, "c": 1.5, "k": [4, 3]})
    values = IGExplainer(model, baseline=rows[:1], engine=engine).fit(X).transform(rows)
    assert_allclose(values[1], [0.5, 0, 0, 1.5], atol=1e-4)


def test_a_split_that_is_met_with_the_flips_shares_their_jump():
    rows = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, columns=[*"ijk"])
    step = FunctionTransformer(lambda X: X[["j"]].assign(code=2 * X["i"] + X["k"]))
    model = make_pipeline(step, one_hot("code", DecisionTreeRegressor()))
    model.fit(rows, rows.prod(axis=1))
    values = IGExplainer(model, baseline=rows[:1]).fit(rows).transform(rows[-1:])
    assert_allclose(values, 1 / 3, atol=1e-6)


def test_a_curve_that_turns_at_a_whole_number_makes_no_code():
    def peak(X):  # it is as high just above 2 as a little further below
        return np.cos(3 * (X["k"] - 1.995)) * X["a"]

    assert_allclose(IGExplainer(peak).fit(X).baselines_["k"], X["k"].mean())


def test_a_few_fractions_that_are_looked_up_flip():
    def step(X):
        return (X["a"] * X["k"].map({0.5: 1.0, 1: 3.0, 1.5: 2.0, 2: 5.0})).to_frame("z")

    rows = X.assign(k=X["k"] / 2)
    model = make_pipeline(FunctionTransformer(step), DecisionTreeRegressor()).fit(
        rows, y
    )
    path = pd.DataFrame(
        {"a": [1.1, 1.5, 1.5, 1.9], "b": 1, "c": 1, "k": [0.5, 0.5, 1, 1]}
    )
    first, jump, last = np.diff(model.predict(path))
    values = IGExplainer(model, baseline=path[:1]).fit(rows).transform(path[3:])
    assert_allclose(values[0], [first + last, 0, 0, jump], atol=1e-6)
