"""The cost of the neutral reference, and the precision of its supports."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from skcig import CIGExplainer
from skcig._reference import (
    adaptive_attributions,
    auto_quantile,
    full_support,
    neutral_weights,
)
from tests.datasets import ames, credit
from tests.pipelines import preprocessing

from .harness import Result, measure, relative_error

N_ROWS = 50
N_SEEDS = 20
SIZES = (10_000, 100_000, 1_000_000)


@dataclass(frozen=True)
class Shallow:
    """A fitted network with one hidden layer, whose paths have a closed form."""

    mlp: MLPRegressor | MLPClassifier

    def before(self, X):
        return X @ self.mlp.coefs_[0] + self.mlp.intercepts_[0]

    def activate(self, z):
        return np.tanh(z) if self.mlp.activation == "tanh" else np.maximum(z, 0)

    def output(self, X):
        return self.activate(self.before(X)) @ self.mlp.coefs_[1][:, 0]

    def chain(self, slopes):
        return (slopes * self.mlp.coefs_[1][:, 0]) @ self.mlp.coefs_[0].T

    def gradient(self, X):
        z = self.before(X)
        tanh = self.mlp.activation == "tanh"
        return self.chain(1 - np.tanh(z) ** 2 if tanh else z > 0)

    def paths(self, X, baselines):
        end, start = self.before(X)[:, None], self.before(baselines)
        secants = (self.activate(end) - self.activate(start)) / (end - start)
        return self.chain(secants) * (X[:, None] - baselines)


class Sampling:
    """The adaptive support for some rows, with a count of the paths it integrates."""

    def __init__(self, model, train, X):
        outputs = model.output(train)
        gaps = (outputs - outputs.mean())[:, None]
        quantile, ones = auto_quantile(len(train)), np.ones(len(train))
        found = neutral_weights(gaps, gaps, ones, quantile, movable=False)
        full = full_support(found.weights)
        self.model, self.X, self.baselines = model, X, train[full.rows]
        self.weights, self.gaps = full.weights, gaps[full.rows]
        self.totals, self.spread = model.output(X) - outputs.mean(), outputs.std()
        self.exact = np.array(
            [self.weights @ model.paths(x[None], self.baselines)[0] for x in X]
        )

    def report(self, workload, control):
        X, gradients, n_paths = self.X, self.model.gradient(self.X), 0

        def integrate(rows, baselines):
            nonlocal n_paths
            n_paths += len(rows) * len(baselines)
            return self.model.paths(X[rows], self.baselines[baselines])

        def linear(row, baselines):
            return gradients[row] * (X[row] - self.baselines[baselines])

        errors, covered, n_draws = [], [], []
        for seed in range(N_SEEDS):
            result = adaptive_attributions(
                self.weights,
                self.gaps,
                integrate,
                totals=self.totals,
                spread=self.spread,
                tol=0.05,
                seed=seed,
                linear=linear if control else None,
                linear_mean=gradients * (X - self.weights @ self.baselines),
            )
            errors.append(relative_error(result.values, self.exact))
            n_draws.append(result.n_draws)
            inside = np.abs(result.values - self.exact) <= 1.96 * result.std_errors
            covered.extend(inside[result.std_errors > 0])
        note = (
            f"{np.mean(n_draws):.0f} draws and {n_paths / np.size(n_draws):.0f} paths "
            f"a row, of {len(self.weights):,} baselines; "
            f"95% intervals cover {np.mean(covered):.1%}"
        )
        contender = "skcig" if control else "skcig, no control variate"
        return Result(workload, contender, error=np.mean(errors), note=note)


def train(network, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return network.set_params(max_iter=100, random_state=0).fit(X, y)


def supports(workload, make_model, X, y):
    """Each support's distance from the full one, over five splits and models."""
    options = {
        "skcig": {},
        "skcig, n_baselines=64": {"n_baselines": 64},
        "skcig, adaptive": {"support": "adaptive"},
    }
    errors, covered = {name: [] for name in options}, []
    for seed in range(5):
        rows, held_out, outcomes, _ = train_test_split(X, y, random_state=seed)
        model, held_out = make_model(seed).fit(rows, outcomes), held_out[:N_ROWS]
        exact = CIGExplainer(model, support="full").fit(rows).transform(held_out)
        for name, settings in options.items():
            result = CIGExplainer(model, **settings).fit(rows).explain(held_out)
            errors[name].append(relative_error(result.values, exact))
        inside = np.abs(result.values - exact) <= 1.96 * result.std_errors
        covered.extend(inside[result.std_errors > 1e-12])
    for name, found in errors.items():
        note = f"from {min(found):.1%} to {max(found):.1%}"
        if "adaptive" in name:
            note += f"; 95% intervals cover {np.mean(covered):.1%}"
        yield Result(workload, name, error=np.mean(found), note=note)


def ames_network(seed):
    network = MLPRegressor(hidden_layer_sizes=(128, 64), random_state=seed)
    return make_pipeline(preprocessing(), network)


def credit_booster(seed):
    return HistGradientBoostingClassifier(max_depth=4, random_state=seed)


def run():
    X, price = ames()
    y = scale(np.log(price))
    yield from supports("supports, raw Ames, MLP(128, 64)", ames_network, X, y)
    yield from supports("supports, credit, boosted trees", credit_booster, *credit())

    X, y = make_friedman1(1_000_000 + N_ROWS, random_state=0)
    X, y = scale(X), scale(y)
    frame = pd.DataFrame(X).add_prefix("x")
    model = train(MLPRegressor(hidden_layer_sizes=32), frame[:2000], y[:2000])
    for n in SIZES:
        rows = frame[:n]
        yield measure(
            f"fit, {n:,} rows of 10 features, MLP(32)",
            "skcig",
            lambda rows=rows: CIGExplainer(model).fit(rows),
            repeat=1,
        )

    samplings = {}
    for activation, sizes in [("relu", SIZES), ("tanh", SIZES[:1])]:
        network = MLPRegressor(hidden_layer_sizes=32, activation=activation)
        shallow = Shallow(train(network, X[:2000], y[:2000]))
        for n in sizes:
            name = f"Friedman, {activation} MLP(32), {n:,} training rows"
            samplings[name] = Sampling(shallow, X[:n], X[-N_ROWS:])
    X, y = load_breast_cancer(return_X_y=True)
    X, y = scale(X), y[:-N_ROWS]
    shallow = Shallow(train(MLPClassifier(hidden_layer_sizes=32), X[:-N_ROWS], y))
    name = f"breast cancer, relu MLP(32), {len(y)} training rows"
    samplings[name] = Sampling(shallow, X[:-N_ROWS], X[-N_ROWS:])
    for name, sampling in samplings.items():
        for control in (True, False):
            yield sampling.report(f"adaptive support, {name}", control)
