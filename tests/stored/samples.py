"""What the stored pickles were made from. These models and rows never change.

Every model here has one solution, whatever the release of scikit-learn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer


@dataclass
class Sample:
    """An explainer or a result to store."""

    make: Callable  # of the model
    X: object = None  # what an explainer is fitted on
    train: Callable = lambda: None
    n_rows: int = 8  # how many rows of X it explains
    since: int = 1  # the first format that could hold it

    @cached_property
    def model(self):
        return self.train()

    @property
    def rows(self):
        return self.X[: self.n_rows]


def explainer(train, X, kind=CIGExplainer, since=1, **settings):
    return Sample(lambda model: kind(model, **settings).fit(X), X, train, since=since)


HOUSES = pd.DataFrame(
    {
        "size": np.arange(30) * 7 % 30 / 10,
        "kind": pd.Categorical(["flat", "house", "house"] * 10),
        "town": ["north", "south"] * 15,
    }
)
LABELS = np.where(HOUSES["size"] > 1.4, "large", "small")

i = np.arange(90)
NUMBERS = pd.DataFrame({"size": 1 + i * 37 % 90 / 30, "age": 1 + i * 53 % 89 / 20})
MIXED = NUMBERS.assign(
    age=NUMBERS["age"].where(i % 7 > 0),
    kind=np.array(["flat", "house", "barn"])[i % 3],
    town=np.array(["north", "south"])[i // 4 % 2],
)
TEXTS = [f"w{k % 5} w{k % 7 + 5} w{k % 3}" for k in i]
NOTED = NUMBERS.assign(note=TEXTS)
PRICE = (NUMBERS["size"] * NUMBERS["age"] + 2 * (i % 3 == 1) + np.sin(i)).to_numpy()
DEAR = PRICE > 7


def terms(X):
    return np.column_stack(
        [X["size"] ** 2, 2.0 * (X["kind"] == "house"), 1.0 * (X["town"] == "north")]
    )


def price(X):  # The pickles name this function by its module.
    return terms(X).sum(axis=1)


def logarithms(X):
    return np.log(X)


def encoded(final, *numeric_steps):
    numbers = make_pipeline(SimpleImputer(), StandardScaler(), *numeric_steps)
    columns = make_column_transformer(
        (numbers, ["size", "age"]), (OneHotEncoder(drop="first"), ["kind", "town"])
    )
    return make_pipeline(columns, final)


def tree():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


def forest():
    """Its trees are grown on fixed weights, in place of a random draw of the rows."""
    model = RandomForestClassifier(5).fit(NUMBERS, DEAR)
    model.estimators_ = [
        tree().fit(NUMBERS.to_numpy(), 1.0 * DEAR, np.exp(2 * np.sin(k * i**2)))
        for k in range(1, 6)
    ]
    return model


def scorecard():
    return sm.Logit(1.0 * DEAR, NUMBERS).fit(disp=False)


def ratings():
    lead = NUMBERS["size"] - NUMBERS["age"] + 2 * np.sin(i)
    return sm.MNLogit(1 + (lead > -1.5) + (lead > 0.5), NUMBERS).fit(disp=False)


def with_notes():
    columns = make_column_transformer(
        (TfidfVectorizer(), "note"), remainder="passthrough", sparse_threshold=0
    )
    return make_pipeline(columns, Ridge()).fit(NOTED, PRICE)


def _of_a_function():
    def by_town():
        return CIGExplainer(price, context="town", n_baselines=4).fit(HOUSES)

    def dfax(**settings):
        return DFAXExplainer(**settings).fit(HOUSES, LABELS)

    explainers = {
        "cig": lambda _: by_town().set_output(transform="pandas"),
        "ig": lambda _: IGExplainer(price, baseline=HOUSES[:2]).fit(HOUSES),
        "dfax": lambda _: dfax(bandwidth=0.5, target="large"),
        "sinne": lambda _: dfax(kernel="sinne", n_estimators=5),
    }
    samples = {k: Sample(make, HOUSES, n_rows=30) for k, make in explainers.items()}
    return samples | {"explanation": Sample(lambda _: by_town().explain(HOUSES[:4]))}


def _of_models():
    def fitted(model, X, y, kind=CIGExplainer, **settings):
        return explainer(lambda: model.fit(X, y), X, kind, **settings)

    def few(model, X, y, **settings):
        return fitted(model, X, y, n_baselines=6, **settings)

    def kernel():
        return KernelRidge(kernel="rbf")

    lda = LinearDiscriminantAnalysis
    vote = VotingClassifier([("lda", lda()), ("tree", tree())], voting="soft")
    stumps = DecisionTreeRegressor(max_depth=2, random_state=0)
    logged = make_pipeline(FunctionTransformer(logarithms), kernel())
    threshold = FixedThresholdClassifier(encoded(lda()), threshold=0.3)
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-14)
    adaptive = {"support": "adaptive", "support_tol": 0.3, "bandwidth_quantile": 0.9}
    return {
        "mixed": few(encoded(kernel()), MIXED, PRICE),
        "polynomial": few(encoded(Ridge(), PolynomialFeatures()), MIXED, PRICE),
        "logarithms": few(logged, NUMBERS, PRICE),
        "pca": few(make_pipeline(PCA(), stumps), NUMBERS, PRICE),
        "smoothed": fitted(encoded(tree()), MIXED, DEAR, IGExplainer),
        "threshold": few(threshold, MIXED, DEAR, output="probability"),
        "vote": few(encoded(vote), MIXED, DEAR),
        "blackbox": few(encoded(GaussianNB()), MIXED, DEAR),
        "text": few(make_pipeline(TfidfVectorizer(), Ridge(tol=1e-14)), TEXTS, PRICE),
        "text_classifier": few(make_pipeline(TfidfVectorizer(), logistic), TEXTS, DEAR),
        "context": fitted(encoded(Ridge()), MIXED, PRICE, context="town"),
        "adaptive": fitted(encoded(kernel()), MIXED, PRICE, **adaptive),
        "forest": explainer(forest, NUMBERS),
        "scorecard": explainer(scorecard, NUMBERS, since=3, n_baselines=6),
        "ratings": explainer(ratings, NUMBERS, since=3, n_baselines=6, target=1),
        "ratings_dfax": explainer(ratings, NUMBERS, DFAXExplainer, since=3, target=1),
        "expanded": explainer(with_notes, NOTED, since=4, expand=["note"]),
    }


def _answers_to_questions():
    def asking(question):
        return Sample(
            lambda model: question(CIGExplainer(model, n_baselines=6).fit(MIXED)),
            train=lambda: encoded(KernelRidge(kernel="rbf")).fit(MIXED, PRICE),
            since=3,
        )

    rows, later = MIXED[:4], MIXED[4:8].reset_index(drop=True)
    return {
        "change": asking(lambda e: e.explain_change(rows, later)),
        "loss": asking(lambda e: e.explain_loss(rows, PRICE[:4])),
        "interactions": asking(lambda e: e.explain_interactions(rows)),
        "lines": asking(lambda e: e.explain_interactions(rows, ["size"])),
        "terms": Sample(
            lambda model: (
                IGExplainer(model, expand=["note"]).fit(NOTED).explain(NOTED[:4])
            ),
            train=with_notes,
            since=4,
        ),
    }


SAMPLES = _of_a_function() | _of_models() | _answers_to_questions()
