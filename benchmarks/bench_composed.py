"""Production models on the credit data, against the bare boosters inside them.

Each contender has 64 baselines and is timed for one row. A cost is the first time of
its workload over the second's. The errors are against the fine integrations of
``tests/composed.py``, which share no code with skcig.
"""

from functools import partial

import category_encoders
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.impute import KNNImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.utils import shuffle

from skcig import CIGExplainer, IGExplainer
from tests import composed, datasets, oracles

from .harness import Result, measure, stopwatch, true_and_reported

N_BASELINES, N_JUDGED = 64, 6


def booster(n_estimators=150, **settings):
    return LGBMClassifier(n_estimators=n_estimators, n_jobs=1, verbose=-1, **settings)


def add_ratios(X):
    return X.assign(ltv=X["Amount"] / X["Price"], burden=X["Amount"] / X["Income"])


def add_sharp_ratio(X):
    """A denominator that runs from 1 to thousands, and is 1 for a third of the rows."""
    return X.assign(leverage=X["Amount"] / (X["Assets"] + 1))


def run():
    X, y = shuffle(*datasets.credit(), random_state=0)
    yield from costs(X, y)
    yield from steps_before_trees(X, y)
    yield from numeric_compositions(X, y)


def per_row(workload, name, model, X, n_rows, **settings):
    explainer = CIGExplainer(model, n_baselines=N_BASELINES, **settings).fit(X)
    call = partial(explainer.transform, X[:n_rows])
    return measure(workload, name, call, times=1 / n_rows, note=explainer.engine_)


def costs(X, y):
    plain = booster().fit(X, y)
    for method in ("sigmoid", "isotonic"):
        workload = f"Five calibrated folds of 150 trees, {method}"
        model = CalibratedClassifierCV(booster(), method=method, cv=5).fit(X, y)
        folds = [fold.estimator for fold in model.calibrated_classifiers_]
        alone = sum(per_row("", "", fold, X, 500).seconds for fold in folds)
        yield Result(workload, "the five boosters alone", alone)
        yield per_row(workload, "calibrated", model, X, 200)
        yield per_row(workload, "as one black box", model, X, 2, engine="blackbox")

    text = X.astype(dict.fromkeys(X.select_dtypes("category"), "str"))
    for workload, step, data, n_rows in (
        ("Two ratio features", FunctionTransformer(add_ratios), X, 200),
        (
            "category_encoders' TargetEncoder",
            category_encoders.TargetEncoder(),
            text,
            500,
        ),
    ):
        model = make_pipeline(step, booster()).fit(data, y == "bad")
        yield per_row(workload, "the plain booster", plain, X, 500)
        yield per_row(workload, "with the step", model, data, n_rows)
        yield per_row(workload, "as one black box", model, data, 5, engine="blackbox")

    workload = "CatBoost with its defaults, and categories"
    quiet = {"silent": True, "allow_writing_files": False, "thread_count": 1}
    filled = text.fillna(dict.fromkeys(X.select_dtypes("category"), "none"))
    model = CatBoostClassifier(cat_features=list(X.select_dtypes("category")), **quiet)
    yield per_row(workload, "skcig", model.fit(filled, y), filled, 200)
    yield per_row(workload, "as one black box", model, filled, 10, engine="blackbox")


def judged(name, model, X, oracle, **settings):
    """The errors against an oracle, and those that ``std_errors`` reports."""
    rows, baselines, codes = X[:N_JUDGED], X[-N_BASELINES:], as_codes(X)
    exact = [oracle(x, codes[-N_BASELINES:]) for x in codes[:N_JUDGED]]
    for engine, n_steps in (("auto", None), ("auto", 4), ("blackbox", None)):
        explainer = IGExplainer(
            model, baseline=baselines, engine=engine, n_steps=n_steps, **settings
        ).fit(X)
        error, note = true_and_reported(explainer, rows, exact)
        seconds = stopwatch(partial(explainer.transform, rows)) / N_JUDGED
        contender = f"{explainer.engine_}, n_steps={n_steps}"
        yield Result(f"Error: {name}", contender, seconds, error, note=note)


def as_codes(X):
    categories = X.select_dtypes("category")
    codes = {name: c.cat.codes.where(c.notna()) for name, c in categories.items()}
    return X.assign(**codes).to_numpy(float)


def as_frame(like, codes):
    frame = pd.DataFrame(codes, columns=like.columns)
    for name, column in like.select_dtypes("category").items():
        known = frame[name].fillna(-1).astype(int)
        frame[name] = pd.Categorical.from_codes(known, dtype=column.dtype)
    return frame


def steps_before_trees(X, y):
    # Jitter keeps splits from being crossed together with the flips, at t = ½, where
    # the oracle cannot share them.
    numbers = X.select_dtypes("number")
    X = X.assign(**numbers * np.random.default_rng(0).normal(1, 0.01, numbers.shape))

    def oracle(model, data, link=None):
        made = pd.DataFrame(model[:-1].transform(data))
        trees = (
            model[-1]
            if link is None
            else model[-1].calibrated_classifiers_[0].estimator
        )
        return partial(
            composed.through_a_step,
            lambda A: as_codes(pd.DataFrame(model[:-1].transform(as_frame(data, A)))),
            lambda Z: trees.booster_.predict(Z, raw_score=True),
            discrete=data.columns.isin(data.select_dtypes("category").columns),
            link=link,
            n_steps=2048 if "leverage" in made else 256,
        )

    for name, function in (
        ("two ratios", add_ratios),
        ("a sharp ratio", add_sharp_ratio),
    ):
        model = make_pipeline(FunctionTransformer(function), booster()).fit(X, y)
        yield from judged(f"{name}, LightGBM", model, X, oracle(model, X))

    calibrated = CalibratedClassifierCV(booster(), method="isotonic", ensemble=False)
    model = make_pipeline(FunctionTransformer(add_ratios), calibrated).fit(X, y)
    (curve,) = calibrated.calibrated_classifiers_[0].calibrators
    on_margin = hasattr(booster(), "decision_function")
    link = lambda s: curve.predict(s if on_margin else expit(s))  # noqa: E731
    name = "two ratios, LightGBM, isotonic calibration"
    yield from judged(name, model, X, oracle(model, X, link), output="probability")

    numbers = X.select_dtypes("number").dropna()
    labels, numbers = (
        y[X.index.get_indexer(numbers.index)],
        (numbers - numbers.mean()) / numbers.std(),
    )
    for step in PolynomialFeatures(), Normalizer(), PCA():
        model = make_pipeline(step, booster(60)).fit(numbers, labels)
        yield from judged(
            f"{type(step).__name__}, LightGBM", model, numbers, oracle(model, numbers)
        )


def numeric_compositions(X, y):
    gappy = X.select_dtypes("number")
    gappy = (gappy - gappy.mean()) / gappy.std()
    # Jitter keeps features from crossing together, which the oracle cannot share.
    X = gappy.fillna(0) + np.random.default_rng(0).normal(0, 0.01, gappy.shape)

    def frame(A):
        return pd.DataFrame(A, columns=X.columns)

    for step, data in (
        (PolynomialFeatures(), X),
        (Nystroem(gamma=0.1, random_state=0), X),
        (KNNImputer(), gappy[:1000]),
    ):
        model = make_pipeline(step, LogisticRegression(max_iter=500)).fit(
            data, y[: len(data)]
        )

        def oracle(x, baselines, model=model):
            weights = np.full(len(baselines), 1 / len(baselines))
            margin = lambda A: model.decision_function(frame(A))  # noqa: E731
            return oracles.staircase(margin, x, baselines, weights, n_steps=129)

        yield from judged(
            f"{type(step).__name__}, logistic regression", model, data, oracle
        )

    def probabilities(model):
        return lambda A: np.column_stack(
            [m.predict_proba(frame(A))[:, 1] for m in model.estimators_]
        )

    pair = [
        ("trees", booster(60)),
        ("linear", make_pipeline(StandardScaler(), LogisticRegression())),
    ]
    vote = VotingClassifier(pair, voting="soft").fit(X, y)
    oracle = partial(
        composed.through_members, probabilities(vote), lambda P: logit(P.mean(axis=1))
    )
    yield from judged("a soft vote of LightGBM and a linear model", vote, X, oracle)

    isotonic = CalibratedClassifierCV(
        vote, method="isotonic", ensemble=False, cv=3
    ).fit(X, y)
    (fold,) = isotonic.calibrated_classifiers_
    top = lambda P: fold.calibrators[0].predict(P.mean(axis=1))  # noqa: E731
    oracle = partial(composed.through_members, probabilities(fold.estimator), top)
    yield from judged(
        "the same, with isotonic calibration", isotonic, X, oracle, output="probability"
    )

    for name, final, passthrough in (
        ("a linear model", LogisticRegression(), False),
        ("LightGBM", booster(30, num_leaves=8), False),
        ("LightGBM, with passthrough", booster(30, num_leaves=8), True),
    ):
        stack = StackingClassifier(pair, final, cv=3, passthrough=passthrough).fit(X, y)
        final = stack.final_estimator_
        margin = getattr(final, "booster_", None) and partial(
            final.booster_.predict, raw_score=True
        )
        members = lambda A, stack=stack: stack.transform(frame(A))  # noqa: E731
        oracle = partial(
            composed.through_members,
            members,
            margin or final.decision_function,
            n_steps=1024,
        )
        yield from judged(f"a stack of the two, under {name}", stack, X, oracle)
