"""Fitted models that several test modules share. Callers must not change them."""

from functools import cache

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.datasets import ames, credit


def preprocessing(*numeric_steps, **options):
    """Imputer + scaler for numbers, and imputer + one-hot for the rest."""
    numeric = make_pipeline(
        SimpleImputer(strategy="median"), StandardScaler(), *numeric_steps
    )
    text = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="none"),
        OneHotEncoder(handle_unknown="ignore"),
    )
    return make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (text, make_column_selector(dtype_exclude="number")),
        **options,
    )


@cache
def ames_network():
    """MLP(128, 64) for the standardised log price, on the raw columns."""
    X, price = ames()
    y = np.log(price)
    network = MLPRegressor(hidden_layer_sizes=(128, 64), max_iter=20, random_state=0)
    return make_pipeline(preprocessing(), network).fit(X, (y - y.mean()) / y.std())


@cache
def credit_logistic():
    return make_pipeline(preprocessing(), LogisticRegression()).fit(*credit())
