"""Codes that are read as such only after a step that mixes columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from category_encoders import TargetEncoder
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 2, (200, 3)), columns=["a", "b", "c"])
X["k"] = rng.integers(1, 5, 200)
y = (X["a"] - 1.5) * X["k"].map({1: 2, 2: -2, 3: 4, 4: 0}) + X["b"] / X["c"] + X["k"]


def ratio(X):
    return X.assign(ratio=X["b"] / X["c"])


MODELS = {
    "encoder": lambda: make_pipeline(
        FunctionTransformer(ratio), TargetEncoder(cols=["k"]), DecisionTreeRegressor()
    ).fit(X, y),
    "dtype": lambda: make_pipeline(
        FunctionTransformer(lambda X: ratio(X).astype({"k": "category"})),
        LGBMRegressor(n_estimators=20, min_child_samples=5, verbose=-1),
    ).fit(X, y),
    "formula": lambda: smf.ols("y ~ a + C(k) + I(b / c)", X.assign(y=y)).fit(),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_they_flip_halfway(make):
    model = make()
    rows = pd.DataFrame(
        {"a": [1.1, 1.5, 1.5, 1.9], "b": 1.3, "c": 1.5, "k": [1, 1, 3, 3]}
    )
    first, jump, last = np.diff(model.predict(rows))
    values = IGExplainer(model, baseline=rows[:1]).fit(X).transform(rows[3:])
    assert_allclose(values[0], [first + last, 0, 0, jump], atol=1e-6)
