"""Seeded Pipelines that are awkward but honest, and a judge of each column's credit.

``python -m tests.awkward 1000`` tries that many, and lists any that fail.

The judge is a fine staircase through the Pipeline's own ``predict``. For it to take
the Pipeline's path, and to settle, the cases keep to four rules: a step that treats
columns alone is affine in each; a branch hangs on a flag or a gap, which flips; a
network, which would interpolate the flag, does not see it; and only smooth models
follow a product of columns.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skcig import IGExplainer
from tests.oracles import staircase

TOLERANCE = 0.015
NUMBERS, COLUMNS = list("abcd"), [*"abcd", "flag"]


class Own(TransformerMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return self.function(X)


class OwnScaler(StandardScaler):
    """Looks like a scaler, but does something else first."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def fit(self, X, y=None):
        self.centre_ = X[NUMBERS].mean()
        return self

    def transform(self, X):
        return self.function(X.assign(**(X[NUMBERS] - self.centre_ + 2)))


class Bonus(Ridge):
    def predict(self, X):
        return super().predict(X) + 3 * X["flag"].to_numpy() * X["a"].to_numpy()


class BonusTree(DecisionTreeRegressor):
    def predict(self, X):
        return super().predict(X) * (1 + X["flag"].to_numpy())


class BonusPipeline(Pipeline):
    def predict(self, X):
        return super().predict(X) - 2 * X["flag"].to_numpy()


def _functions(rng):
    """For each name: a function of a frame that keeps its columns, and may add some."""
    p, q, r = rng.permutation(NUMBERS)[:3].tolist()
    order = rng.random(99)

    def in_place(X):
        X[p] *= 3
        return X

    return {
        "reordered": lambda X: X.iloc[:, np.argsort(order[: X.shape[1]])],
        "swapped": lambda X: X.rename(columns={p: q, q: p}),
        "duplicated": lambda X: X.assign(twin=X[p]),
        "overwritten": lambda X: X.assign(**{p: X[q]}),
        "in place": in_place,
        "rare scale": lambda X: X.assign(**{p: X[p].where(X["flag"] == 0, X[p] / 2)}),
        "rare source": lambda X: X.assign(**{p: X[p].where(X["flag"] == 0, X[r])}),
        "product": lambda X: X.assign(product=X[p] * X[q]),
        "difference": lambda X: X.assign(**{r: X[p] - X[q] + 3}),
    }


def _finals(seed, is_smooth):
    tanh = MLPRegressor(
        hidden_layer_sizes=(6,),
        activation="tanh",
        max_iter=30,
        learning_rate_init=0.05,
        random_state=seed,
    )
    no_flag = make_column_transformer(("drop", ["flag"]), remainder="passthrough")
    finals = {
        "ridge": Ridge(),
        "network": make_pipeline(no_flag, tanh),
        "subclass": Bonus(),
    }
    trees = {
        "boosting": GradientBoostingRegressor(n_estimators=10, random_state=seed),
        "lightgbm": LGBMRegressor(n_estimators=8, num_leaves=6, n_jobs=1, verbose=-1),
        "tree subclass": BonusTree(max_depth=3, random_state=seed),
    }
    trees["vote"] = VotingRegressor([("trees", trees["boosting"]), ("ridge", Ridge())])
    return finals if is_smooth else finals | trees


@dataclass
class Case:
    name: str
    model: Pipeline
    X: pd.DataFrame
    rows: pd.DataFrame
    baselines: pd.DataFrame


def make_case(seed):
    rng, n = np.random.default_rng(seed), 1500
    X = pd.DataFrame(rng.uniform(1, 3, (n + 8, 4)), columns=NUMBERS)
    y = X["a"] * X["b"] + np.sin(3 * X["c"]) + X["d"] + rng.normal(0, 0.2, n + 8)
    # Rare in the training rows, or absent from them; common in those explained.
    rate = np.r_[np.full(n, rng.choice([0, 0.001, 0.02])), [0.4] * 4, [0.15] * 4]
    X["flag"] = rng.random(n + 8) < rate

    functions = _functions(rng)
    names = rng.choice(list(functions), rng.integers(1, 4), replace=False).tolist()
    chosen = [functions[name] for name in names]
    if rng.random() < 0.4:
        gappy, donor = rng.permutation(NUMBERS)[:2].tolist()
        X.loc[rng.random(n + 8) < rate, gappy] = np.nan
        names.insert(0, "fill")
        chosen.insert(0, lambda X: X.fillna({gappy: X[donor]}))
    steps = [_dressed(function, rng) for function in chosen]
    finals = _finals(seed, is_smooth=bool({"product", "difference"} & set(names)))
    final = rng.choice(list(finals))
    pipeline = BonusPipeline if rng.random() < 0.1 else Pipeline
    model = pipeline(make_pipeline(*steps, finals[final]).steps)

    train = X[:n] if rng.random() < 0.5 else X[:n].sort_values(["flag", "a"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(train.copy(), y[train.index])
    name = f"{seed}: {pipeline.__name__} of {', '.join(names)}, {final}"
    return Case(name, model, train, X[n : n + 4], X[n + 4 :])


def _dressed(function, rng):
    kind = rng.integers(4)
    if kind == 3:
        branch = FunctionTransformer(function), lambda X: list(X.columns)
        union = make_column_transformer(branch, verbose_feature_names_out=False)
        return union.set_output(transform="pandas")
    return (FunctionTransformer, Own, OwnScaler)[kind](function)


def error_of(case):
    """The largest error in any column's credit, as a share of a row's norm."""

    def predict(A):
        return case.model.predict(
            pd.DataFrame(A, columns=COLUMNS).astype({"flag": bool})
        )

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The black box is used")
        explainer = IGExplainer(case.model, baseline=case.baselines).fit(case.X)
        values = explainer.transform(case.rows)
    starts, discrete = case.baselines.to_numpy(float), np.array(COLUMNS) == "flag"
    for n_steps in (2001, 60_001):  # two splits may be crossed in one coarse step
        expected = [
            staircase(
                predict, x, starts, [0.25] * 4, n_steps=n_steps, discrete=discrete
            )
            for x in case.rows.to_numpy(float)
        ]
        error = np.abs(values - expected).max() / max(
            np.linalg.norm(expected) / 2, 1e-9
        )
        if error < TOLERANCE:
            break
    return error


def main(n_cases):
    errors = []
    for case in map(make_case, range(n_cases)):
        try:
            errors.append(error_of(case))
        except Exception as error:
            errors.append(np.inf)
            print(case.name, repr(error), flush=True)
        if TOLERANCE <= errors[-1] < np.inf:
            print(case.name, f"is off by {errors[-1]:.1%}", flush=True)
    print(f"{np.sum(np.array(errors) >= TOLERANCE)} of {n_cases} fail")
    print(f"median error {np.median(errors):.1e}, largest {max(errors):.1e}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
