"""The model calls that the black box needs, beside shap's permutation explainer.

The two estimate different quantities, so each is measured against its own limit:
Shapley values by enumeration for shap, and a run with many steps for skcig.
"""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import shap
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from skcig import CIGExplainer, IGExplainer
from tests import datasets, oracles

from .harness import Result, measure, relative_error, true_and_reported

N_ROWS, TARGET_ERROR, SMOOTHING = 4, 0.02, 0.01


@dataclass
class Job:
    """A binary classifier to explain, and a count of the rows that it was asked."""

    model: object
    rows: pd.DataFrame
    baselines: pd.DataFrame
    categories: list
    calls: int = 0

    def probability(self, X):
        self.calls += len(X)
        frame = pd.DataFrame(X, columns=self.rows.columns)
        return self.model.predict_proba(frame)[:, 1]

    def log_odds(self, X):
        return logit((1 - SMOOTHING) * self.probability(X) + SMOOTHING / 2)

    def ours(self, n_steps, seed=0):
        explainer = IGExplainer(
            self.probability,
            baseline=self.baselines,
            returns="probability",
            smoothing=SMOOTHING,
            categorical_features=self.categories,
            n_steps=n_steps,
            random_state=seed,
        ).fit(self.baselines)
        return partial(explainer.transform, self.rows)

    def shap(self, n_permutations):
        background = self.baselines.to_numpy()
        masker = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.PermutationExplainer(self.log_odds, masker, seed=0)
        budget = n_permutations * (2 * background.shape[1] + 1)
        rows = self.rows.to_numpy()
        return lambda: explainer(rows, max_evals=budget, silent=True).values

    def shapley_values(self):
        baselines = self.baselines.to_numpy()
        weights = np.full(len(baselines), 1 / len(baselines))
        explain = partial(oracles.shapley, self.log_odds)
        return [explain(x, baselines, weights) for x in self.rows.to_numpy()]

    def trial(self, call, exact):
        """The model calls per row, the seconds and the error of one run."""
        self.calls, start = 0, time.perf_counter()
        error = relative_error(call(), exact)
        return np.array([self.calls / N_ROWS, time.perf_counter() - start, error])

    def cost(self, contender, exact):
        """Double the effort until the error is on target, then interpolate in logs."""
        contender(1)()  # warm up
        effort, coarse, fine = 1, None, self.trial(contender(1), exact)
        while fine[2] > TARGET_ERROR:
            effort *= 2
            coarse, fine = fine, self.trial(contender(effort), exact)
        if coarse is None:
            return fine
        part = np.log(TARGET_ERROR / coarse[2]) / np.log(fine[2] / coarse[2])
        return coarse * (fine / coarse) ** part


def tables():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    yield "breast cancer", X.iloc[:, :10], y.to_numpy(), []
    X, y = datasets.credit()
    complete = X.notna().all(axis=1).to_numpy()
    categories = list(X.select_dtypes("category").columns)
    X = X.assign(**{name: X[name].cat.codes for name in categories}).astype(float)
    yield "credit", X[complete][:600], y[complete][:600], categories


def models(categories):
    def encoded(model):
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer(
            (encoder, categories), remainder=StandardScaler()
        )
        return make_pipeline(columns, model)

    forest = RandomForestClassifier(30, min_samples_leaf=5, random_state=0)
    members = [("forest", forest), ("linear", LogisticRegression())]
    yield "calibrated SVC", encoded(CalibratedClassifierCV(SVC(), ensemble=False))
    yield "stacked forest and logistic regression", encoded(StackingClassifier(members))


def compare(workload, job):
    # A smooth model is within 1e-4 of its limit by 32 steps.
    limit = job.ours(32 if "SVC" in workload else 256, seed=1)()
    calls, seconds, error = job.cost(job.ours, limit)
    yield Result(workload, "skcig", seconds, error, note=f"{calls:,.0f} calls a row")
    theirs, seconds, error = job.cost(job.shap, job.shapley_values())
    note = f"{theirs:,.0f} calls a row, {theirs / calls:.2f} x skcig"
    yield Result(workload, "shap permutation", seconds, error, note=note)
    calls, seconds, error = job.trial(job.ours(None), limit)
    note = f"{calls:,.0f} calls a row"
    yield Result(workload, "skcig, default n_steps", seconds, error, note=note)


def accuracy():
    """The error against an exact answer, and the error that ``std_errors`` reports."""
    _, X, y, _ = next(tables())
    X = (X - X.mean()) / X.std()
    network = partial(MLPClassifier, (32, 16), alpha=1, max_iter=2000, random_state=0)
    contenders = {
        "tanh network": network(activation="tanh"),
        "ReLU network": network(),
        "gradient boosting": GradientBoostingClassifier(random_state=0),
        "random forest": RandomForestClassifier(random_state=0),
        "PCA, then a random forest": make_pipeline(
            PCA(), RandomForestClassifier(random_state=0)
        ),
        "15 nearest neighbours": KNeighborsRegressor(15, algorithm="brute"),
    }
    for name, model in contenders.items():
        yield from judged(name, model, X, y)
    X, y = datasets.credit()
    model = LGBMClassifier(n_jobs=1, verbose=-1)
    yield from judged("LightGBM with categories and gaps, credit", model, X, y)


def judged(name, model, X, y):
    rows = X.sample(2 * N_ROWS, random_state=0)
    is_train = ~X.index.isin(rows.index)
    train, y = X[is_train], np.asarray(y)[is_train]
    chosen = CIGExplainer(model.fit(train, y), n_baselines=64).fit(train)
    # Each engine would choose baselines of its own, so both are given these.
    baselines, weights = chosen.baselines_, chosen.baseline_weights_
    explainer = IGExplainer(model, baseline="data")
    if explainer.fit(baselines, sample_weight=weights).stages_["exact"].all():
        exact = explainer.transform(rows)
    else:
        reference = np.asarray(baselines), weights
        oracle = partial(oracles.nearest_neighbours, train.to_numpy(), y, 15)
        exact = [oracle(x, *reference) for x in rows.to_numpy()]
    for n_steps in (None, 4):
        explainer.set_params(engine="blackbox", n_steps=n_steps)
        explainer.fit(baselines, sample_weight=weights)
        error, note = true_and_reported(explainer, rows, exact)
        yield Result(f"Black box with n_steps={n_steps}", name, error=error, note=note)


def overhead():
    """A function that costs next to nothing leaves only the engine's own time."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(15_625, 2)), columns=[*"ab"])

    def terms(X):
        return np.column_stack([(X["a"] - 1) ** 2, X["b"]])

    exact = terms(X) - terms(X[:64]).mean(axis=0)
    for n_steps in (None, 1):
        explainer = IGExplainer(
            lambda X: terms(X).sum(axis=1), baseline=X[:64], n_steps=n_steps
        ).fit(X)
        yield measure(
            "Black box: a function of two features, a million paths",
            f"skcig, n_steps={n_steps}",
            partial(explainer.transform, X),
            exact=exact,
            repeat=1,
        )


def run():
    for data, X, y, categories in tables():
        order = np.random.default_rng(0).permutation(len(X))
        rows, train = X.iloc[order[:N_ROWS]], order[N_ROWS:]
        for name, model in models(categories):
            model.fit(X.iloc[train], y[train])
            baselines = CIGExplainer(model).fit(X.iloc[train]).baselines_
            job = Job(
                model, rows, pd.DataFrame(baselines, columns=X.columns), categories
            )
            workload = f"Black box to {TARGET_ERROR:.0%} error: {name}, {data}"
            yield from compare(workload, job)
    yield from accuracy()
    yield from overhead()
