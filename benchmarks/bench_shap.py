"""Default against default: CIGExplainer(model) beside shap.TreeExplainer(model).

Each error is the distance from that side's own exact answer. For skcig that is the full
reference. With no background, shap computes path-dependent Shapley values, as a
booster's ``pred_contribs`` does, and both are exact. With one, it draws 100 rows, and
its exact answer has them all. Categories are one-hot encoded, which shap needs.
"""

import logging
import warnings
from functools import partial

import numpy as np
import shap
import xgboost
from lightgbm import LGBMClassifier
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split

from skcig import CIGExplainer

from .bench_default import booster, by_shap, load
from .harness import Result, relative_error, stopwatch

N_ROWS, N_JUDGED, N_ROUNDS = 400, 100, 3


def workloads():
    forest = partial(RandomForestClassifier, random_state=0)
    credit = load("credit", one_hot=True)
    yield "credit, LightGBM", booster(0), *credit
    yield "credit, XGBoost", xgboost.XGBClassifier(n_jobs=1), *credit
    yield "credit, histogram boosting", HistGradientBoostingClassifier(), *credit
    yield "credit, forest", forest(), *credit
    digits = load_digits(return_X_y=True, as_frame=True)
    yield "digits, forest", forest(), *digits
    yield "digits, LightGBM", booster(0), *digits


def own_contributions(model, rows):
    if isinstance(model, LGBMClassifier):
        return model.predict(rows, pred_contrib=True)
    return model.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True)


def in_turns(calls):
    """The best time of each call. They take turns, and so share the machine's moods."""
    rounds = [[stopwatch(call) for call in calls.values()] for _ in range(N_ROUNDS)]
    return dict(zip(calls, np.min(rounds, axis=0), strict=True))


def compare(name, model, X, y):
    train, rows, outcomes, _ = train_test_split(X, y, random_state=0)
    model, rows, judged = model.fit(train, outcomes), rows[:N_ROWS], rows[:N_JUDGED]
    explainer, theirs = CIGExplainer(model).fit(train), shap.TreeExplainer(model)
    exact = CIGExplainer(model, support="full").fit(train).transform(judged)
    errors = {"skcig": relative_error(explainer.transform(judged), exact)}
    calls = {
        "skcig": partial(explainer.transform, rows),
        "shap": partial(theirs.shap_values, rows, check_additivity=False),
    }
    if isinstance(model, LGBMClassifier | xgboost.XGBClassifier):
        calls["pred_contribs"] = partial(own_contributions, model, rows)
    if name == "credit, LightGBM":
        background = partial(by_shap, model, train)
        calls["shap, with a background"] = partial(background, rows)
        errors["shap, with a background"] = relative_error(
            background(judged), background(judged, len(train))
        )
    sizes = {"skcig": len(explainer.baselines_)}
    if name.startswith("credit") and "forest" not in name:
        other = CIGExplainer(model, output="probability").fit(train)
        calls["skcig, of the probability"] = partial(other.transform, rows)
        sizes["skcig, of the probability"] = len(other.baselines_)
    calls["skcig's fit"] = partial(CIGExplainer(model).fit, train)
    for contender, seconds in in_turns(calls).items():
        note = "" if "fit" in contender else f"{1e3 * seconds / len(rows):.2f} ms a row"
        if contender in sizes:
            note += f", {sizes[contender]} baselines"
        workload = f"{name}, {len(rows)} rows"
        yield Result(workload, contender, seconds, errors.get(contender), note=note)


def run():
    logging.getLogger("shap").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "LightGBM binary classifier")
    for workload in workloads():
        yield from compare(*workload)
