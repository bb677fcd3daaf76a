"""Latency, threads, start-up, and growth with rows, features, classes and members."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_friedman1
from sklearn.ensemble import AdaBoostRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import ClassifierChain
from sklearn.neural_network import MLPRegressor
from xgboost import XGBRegressor

from skcig import CIGExplainer, IGExplainer, NeutralityWarning
from tests.datasets import ames, credit
from tests.pipelines import ames_network

from .harness import Result, stopwatch

FIRST_CALL = """
import time, numpy as np, skcig
from sklearn import ensemble, neural_network
X = np.random.default_rng(0).normal(size=(500, 5))
model = {model}.fit(X, X[:, 0] > X[:, 1])
start = time.process_time()
skcig.CIGExplainer(model).fit(X).explain(X[:5])
print(time.process_time() - start)
"""


def friedman(n_rows, n_features=20):
    X, y = make_friedman1(n_rows, n_features, random_state=0)
    return pd.DataFrame(X).add_prefix("x"), y


def best(call, repeat):
    call()
    return min(stopwatch(call, time.perf_counter) for _ in range(repeat))


def network(*sizes):
    return MLPRegressor(hidden_layer_sizes=sizes, max_iter=30, random_state=0)


def workloads():
    X, y = friedman(5000)
    boosted = XGBRegressor(n_estimators=200, max_depth=6, learning_rate=0.1, n_jobs=1)
    forest = RandomForestRegressor(50, random_state=0)
    return {
        "200 boosted trees": (boosted.fit(X, y), X),
        "50 fully grown trees": (forest.fit(X, y), X),
        "LightGBM on credit": (
            LGBMClassifier(n_jobs=1, verbose=-1).fit(*credit()),
            credit()[0],
        ),
        "MLP(128, 64)": (network(128, 64).fit(X, y), X),
        "Ames network Pipeline": (ames_network(), ames()[0]),
    }


def latency_and_threads():
    for name, (model, X) in workloads().items():
        explainer, row = CIGExplainer(model).fit(X), X.iloc[[7]]
        workload = f"One row, {name}"
        seconds = best(partial(explainer.explain, row), 50)
        note = f"{len(explainer.baselines_)} baselines"
        yield Result(workload, "explain", seconds, note=note)
        yield Result(
            workload, "the model's predict", best(partial(model.predict, row), 50)
        )
        explainer.set_params(n_baselines=64).fit(X)
        for n_jobs in (2, 1):
            call = partial(explainer.set_params(n_jobs=n_jobs).transform, X.iloc[:2900])
            yield Result(f"2,900 rows, {name}", f"n_jobs={n_jobs}", best(call, 5))


def python(code, **environment):
    command = [sys.executable, "-W", "ignore", "-c", code]
    environment = os.environ | environment
    return float(subprocess.check_output(command, env=environment))


def start_up():
    timed = (
        "import time; t = time.process_time(); import {}; print(time.process_time()-t)"
    )
    for modules in ("skcig", "sklearn", "sklearn.ensemble, pandas"):
        seconds = min(python(timed.format(modules)) for _ in range(5))
        yield Result("Import", modules, seconds)
    for name, model in {
        "trees": "ensemble.GradientBoostingRegressor()",
        "trees under a link": "ensemble.AdaBoostClassifier()",
        "deep network": "neural_network.MLPRegressor(hidden_layer_sizes=(16, 8, 4))",
        "network": "neural_network.MLPRegressor(hidden_layer_sizes=(16, 8))",
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            for state in ("compiling", "from the cache"):
                seconds = python(FIRST_CALL.format(model=model), NUMBA_CACHE_DIR=cache)
                yield Result(f"First fit and explain, {name}", state, seconds)


def working_memory(workload, contender, call):
    """Time one call, then trace another, leaving the output out of its peak."""
    seconds = stopwatch(call)
    tracemalloc.start()
    output = call()
    peak = tracemalloc.get_traced_memory()[1] - getattr(output, "nbytes", 0)
    tracemalloc.stop()
    return Result(workload, contender, seconds, peak_mb=peak / 1e6)


def growth():
    X, y = friedman(1_000_000)
    for name, model in {
        "Ridge": Ridge(),
        "MLP(32, 16)": network(32, 16),
        "LightGBM, 20 trees": LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1),
    }.items():
        explainer = CIGExplainer(model.fit(X.iloc[:5000], y[:5000]), n_baselines=16)
        explainer.fit(X.iloc[:1000]).transform(X.iloc[:10])
        for method in (explainer.fit, explainer.transform):
            for n_rows in (100_000, 1_000_000):
                workload = f"{name}, {method.__name__}"
                call = partial(method, X.iloc[:n_rows])
                yield working_memory(workload, f"{n_rows:,} rows", call)


def width():
    rng = np.random.default_rng(0)
    wide, narrow = rng.normal(size=(2000, 10_000)), rng.normal(size=(10_000, 120))
    classes = (
        narrow @ rng.normal(size=(120, 100)) + rng.gumbel(0, 20, (10_000, 100))
    ).argmax(1)
    many = LogisticRegression(max_iter=20)
    trees = {"n_estimators": 10, "n_jobs": 1, "verbose": -1}
    for name, model, X, y in [
        ("10,000 features, Ridge", Ridge(), wide, wide[:, :9].sum(axis=1)),
        (
            "10,000 features, MLP(32, 16)",
            network(32, 16),
            wide,
            wide[:, :9].sum(axis=1),
        ),
        (
            "10,000 features, LightGBM",
            LGBMRegressor(**trees),
            wide,
            wide[:, :9].sum(axis=1),
        ),
        ("100 classes, logistic", LogisticRegression(), narrow, classes),
        ("1,000 classes, logistic", many, narrow, np.arange(10_000) % 1000),
        ("100 classes, LightGBM", LGBMClassifier(**trees), narrow, classes),
    ]:
        explainer = CIGExplainer(model.fit(X, y))
        yield working_memory(name, f"fit, {len(X):,} rows", partial(explainer.fit, X))
        call = partial(explainer.transform, X[:1000])
        yield working_memory(name, "transform, 1,000 rows", call)


def members():
    """Ten times the members, beside what that costs the model itself."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 8))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=2000)
    labels = X @ rng.normal(size=(8, 30)) + rng.normal(size=(2000, 30)) > 0
    for n in (3, 30):
        chain = ClassifierChain(LogisticRegression()).fit(X, labels[:, :n])
        yield from of_members(f"A chain of {n} labels", chain, X, 4, target=n - 1)
    for n in (7, 70):
        model = AdaBoostRegressor(n_estimators=n, learning_rate=0.3, random_state=0)
        name = f"AdaBoost, {len(model.fit(X, y).estimators_)} members"
        yield from of_members(name, model, X, 400)
    classes = (X @ rng.normal(size=(8, 30)) + rng.gumbel(0, 2, (2000, 30))).argmax(1)
    model = CalibratedClassifierCV(LogisticRegression()).fit(X, classes)
    seconds = stopwatch(partial(CIGExplainer(model).fit, X))
    yield Result("30 classes, calibrated logistic", "fit, 2,000 rows", seconds)


def of_members(name, model, X, n_rows, **settings):
    explainer = IGExplainer(model, baseline=X[-64:], **settings).fit(X)
    for contender, call in {
        f"transform, {n_rows} rows": partial(explainer.transform, X[:n_rows]),
        "predict, 20,000 rows": partial(model.predict, np.tile(X, (10, 1))),
    }.items():
        yield Result(name, contender, min(stopwatch(call) for _ in range(2)))


def run():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", NeutralityWarning)
        for part in (latency_and_threads, start_up, growth, width, members):
            yield from part()
