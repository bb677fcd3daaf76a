"""Changes, losses and interactions, beside ``explain`` and beside shap."""

from functools import partial

import numpy as np
import shap
from lightgbm import LGBMClassifier
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from xgboost import XGBClassifier, XGBRegressor

from skcig import CIGExplainer, IGExplainer
from tests.datasets import credit
from tests.pipelines import credit_logistic

from .harness import Result, measure

N_ROWS, N_BASELINES = 100, 64


def questions(name, model, X, y):
    rows, baselines = X[:N_ROWS], X[-N_BASELINES:]
    explainer = IGExplainer(model, baseline=baselines).fit(X)
    linked = IGExplainer(model, baseline=baselines, output="probability").fit(X)

    workload = f"{name}: {N_ROWS} rows of {X.shape[1]} features"
    yield measure(workload, "explain", partial(explainer.explain, rows))
    change = partial(explainer.explain_change, rows, X[-N_ROWS:])
    yield measure(workload, "explain_change", change)
    interactions = partial(explainer.explain_interactions, rows)
    yield measure(workload, "explain_interactions", interactions, repeat=2)

    workload += ", under a link"
    yield measure(workload, "explain the probability", partial(linked.explain, rows))
    yield measure(
        workload, "explain_loss", partial(explainer.explain_loss, rows, y[:N_ROWS])
    )


def beside_shap(X, y):
    model = XGBRegressor(n_estimators=200, max_depth=6, learning_rate=0.1, n_jobs=1)
    model, rows = model.fit(X, y), X[:N_ROWS]
    workload = f"interactions of 200 boosted trees: {N_ROWS} rows, the defaults"
    ours = partial(CIGExplainer(model).fit(X).explain_interactions, rows)
    theirs = partial(shap.TreeExplainer(model).shap_interaction_values, rows)
    yield measure(workload, "skcig", ours, repeat=1)
    yield measure(workload, "shap, path-dependent", theirs, repeat=1)
    off, theirs = ~np.eye(X.shape[1], dtype=bool), theirs()
    from_data = IGExplainer(model, baseline=X[-256:]).fit(X).explain_interactions(rows)
    for name, own in {"CIG": ours(), "IG from 256 rows": from_data}.items():
        r = np.corrcoef(own.values[:, off].ravel(), theirs[:, off].ravel())[0, 1]
        yield Result(workload, name, note=f"correlation {r:.2f} off the diagonal")


def run():
    X, y = make_friedman1(3000, 20, noise=1.0, random_state=0)
    labels = y > np.median(y)
    trees = XGBClassifier(n_estimators=200, max_depth=6, learning_rate=0.1, n_jobs=1)
    yield from questions("XGBoost", trees.fit(X, labels), X, labels)
    network = MLPClassifier((128, 64), early_stopping=True, random_state=0)
    yield from questions(
        "MLP (128, 64)", network.fit(scale(X), labels), scale(X), labels
    )
    frame, status = credit()
    booster = LGBMClassifier(n_jobs=1, verbose=-1).fit(frame, status)
    yield from questions("LightGBM on credit", booster, frame, status)
    yield from questions("logistic Pipeline", credit_logistic(), frame, status)
    yield from beside_shap(X, y)
