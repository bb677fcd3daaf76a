"""Small data and models for the tests of composition."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcig import IGExplainer

_rng = np.random.default_rng(0)
X = _rng.uniform(1, 3, size=(400, 4))
y = X[:, 0] / X[:, 1] + np.sin(3 * X[:, 2]) * X[:, 3] / 3 + _rng.normal(0, 0.3, 400)
TWO = (y > np.median(y)).astype(int)
THREE = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
LABELS = np.column_stack([TWO, X[:, 3] + _rng.normal(0, 0.3, 400) > 2]).astype(int)

FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    b=np.where(_rng.random(400) < 0.15, np.nan, X[:, 1]),
    kind=np.where(y + _rng.normal(0, 1, 400) > 1, "x", _rng.choice(["y", "z"], 400)),
    town=_rng.choice(["north", "south"], 400),
)


def booster(n_estimators=15, *, regressor=False, **settings):
    kind = LGBMRegressor if regressor else LGBMClassifier
    small = {"num_leaves": 6, "min_child_samples": 10, "n_jobs": 1, "verbose": -1}
    return kind(n_estimators=n_estimators, **small | settings)


def encoded(model):
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (levels, make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return make_pipeline(columns, model)


def explain(model, data=X, n_rows=3, n_baselines=8, **settings):
    """The explainer, and the attributions of the first rows from the last."""
    explainer = IGExplainer(model, baseline=data[-n_baselines:], **settings).fit(data)
    explanation = explainer.explain(data[:n_rows])
    np.testing.assert_allclose(explanation.residuals, 0, atol=1e-7)
    return explainer, explanation.values


def error(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)
