"""Tree models, against treeig, shap's interventional TreeExplainer and Woodelf.

Every contender gets the same baselines. skcig's error is that of its sums against the
model's own output. treeig's is its distance from skcig, which counts the ties that it
gives to one feature. shap and Woodelf compute Shapley values, which are another
quantity, so they have no error.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import shap
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import shuffle
from treeig import TreeIG
from woodelf import WoodelfExplainer
from xgboost import XGBRegressor

from skcig import IGExplainer
from tests import datasets

from .harness import Result, measure, relative_error

N_TRAIN, N_ROWS, N_RIVAL_ROWS = 3000, 500, 40
SHAPLEY = "Shapley values"


def run():
    X, y = make_friedman1(N_TRAIN + 200_000, 20, noise=1.0, random_state=0)
    X = pd.DataFrame(X).add_prefix("x")
    train, y, rows = X[:N_TRAIN], y[:N_TRAIN], X[N_TRAIN:]

    boosted = XGBRegressor(n_estimators=200, max_depth=6, learning_rate=0.1, n_jobs=1)
    forest = RandomForestRegressor(50, random_state=0)
    for name, model in (
        ("200 boosted trees of depth 6", boosted.fit(train, y)),
        ("50 fully grown trees", forest.fit(train, y)),
    ):
        workload = f"Friedman #1, {name}: {N_ROWS} rows, 100 baselines"
        yield ours(workload, model, rows[:N_ROWS], train[:100])
        yield from rivals(workload, model, rows[:N_ROWS], train[:100])

    for n_rows in 200, 20_000, 200_000:
        yield from against_woodelf(boosted, rows[:n_rows], train[:64])

    workload = f"Friedman #1, a forest classifier's logit: {N_ROWS} rows, 100 baselines"
    classifier = RandomForestClassifier(50, random_state=0).fit(train, y > y.mean())
    yield ours(workload, classifier, rows[:N_ROWS], train[:100], output="logit")

    yield from ames()
    yield from credit()
    yield from reading(train, y)


def ours(workload, model, rows, baselines, repeat=3, output="auto"):
    explainer = IGExplainer(model, baseline=baselines, output=output).fit(baselines)
    assert explainer.engine_ == "trees"
    result = measure(
        workload, "skcig", partial(explainer.transform, rows), repeat=repeat
    )
    explanation = explainer.explain(rows[:N_RIVAL_ROWS])
    gaps = explanation.outputs - explanation.base_values
    return replace(result, error=relative_error(explanation.values.sum(axis=1), gaps))


def rivals(workload, model, rows, baselines):
    share = partial(measure, workload, times=len(rows) / N_RIVAL_ROWS, repeat=2)
    rows = rows[:N_RIVAL_ROWS]
    exact = IGExplainer(model, baseline=baselines).fit(baselines).transform(rows)
    treeig = TreeIG(model, baseline=np.asarray(baselines))
    yield share("treeig", partial(treeig.attribute, np.asarray(rows)), exact=exact)
    explainer = shap.TreeExplainer(model, baselines)
    call = partial(explainer.shap_values, rows, check_additivity=False)
    yield share("shap, interventional", call, note=SHAPLEY)


def against_woodelf(model, rows, baselines):
    workload = f"Friedman #1, 200 boosted trees: {len(rows):,} rows, 64 baselines"
    yield ours(workload, model, rows, baselines, repeat=1)
    explainer = WoodelfExplainer(model, baselines)
    call = partial(explainer.shap_values, rows, verbose=False)
    yield measure(workload, "Woodelf", call, repeat=1, note=SHAPLEY)


def ames():
    """The rivals get the encoded matrix and the bare forest."""
    X, y = shuffle(*datasets.ames(), random_state=0)
    text = X.select_dtypes(exclude="number").columns.tolist()
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text), remainder=SimpleImputer()
    )
    forest = RandomForestRegressor(50, max_features=0.3, random_state=0)
    model = make_pipeline(encoder, forest).fit(X, y)
    workload = f"One-hot Ames, 50 fully grown trees: {N_ROWS} rows, 100 baselines"
    rows, baselines = X[:N_ROWS], X[-100:]
    yield ours(workload, model, rows, baselines)
    yield from rivals(workload, forest, *map(encoder.transform, (rows, baselines)))


def credit():
    X, y = shuffle(*datasets.credit(), random_state=0)
    model = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
    workload = f"Credit, LightGBM with NaN and categories: {N_ROWS} rows, 100 baselines"
    rows, baselines = X[:N_ROWS], X[-100:]
    yield ours(workload, model, rows, baselines)
    for name, call in {
        "treeig": lambda: TreeIG(model, baseline=baselines).attribute(rows),
        "shap, interventional": lambda: shap.TreeExplainer(model, baselines)(rows),
    }.items():
        try:
            yield measure(workload, name, call, repeat=1)
        except Exception as error:  # Both are expected to refuse categories.
            yield Result(workload, name, note=f"raises {type(error).__name__}")


def reading(X, y):
    model = XGBRegressor(n_estimators=1000, learning_rate=0.02, max_bin=32, n_jobs=1)
    model.fit(X, y)
    workload = f"1,000 boosted trees: fit, against predicting {len(X):,} rows"
    yield measure(workload, "skcig", lambda: IGExplainer(model).fit(X))
    yield measure(workload, "predict", partial(model.predict, X))
