"""Stored explainers of scikit-learn models.

scikit-learn's own pickles do not outlive its version. So these files hold a name in
place of the model, which is trained again on loading. Every model here has one
solution, whatever the release. ``python -m tests.stored.models`` writes a new format's.
"""

import pickle
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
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

from skcig import CIGExplainer, IGExplainer
from skcig._inputs import dense
from skcig._storage import FORMAT

FOLDER = Path(__file__).parent

i = np.arange(90)
NUMBERS = pd.DataFrame({"size": 1 + i * 37 % 90 / 30, "age": 1 + i * 53 % 89 / 20})
MIXED = NUMBERS.assign(
    age=NUMBERS["age"].where(i % 7 > 0),
    kind=np.array(["flat", "house", "barn"])[i % 3],
    town=np.array(["north", "south"])[i // 4 % 2],
)
TEXTS = [f"w{k % 5} w{k % 7 + 5} w{k % 3}" for k in i]
PRICE = (NUMBERS["size"] * NUMBERS["age"] + 2 * (i % 3 == 1) + np.sin(i)).to_numpy()
DEAR = PRICE > 7


def logarithms(X):
    return np.log(X)


def encoded(final, *numeric_steps):
    numbers = make_pipeline(SimpleImputer(), StandardScaler(), *numeric_steps)
    columns = make_column_transformer(
        (numbers, ["size", "age"]), (OneHotEncoder(drop="first"), ["kind", "town"])
    )
    return make_pipeline(columns, final)


def _cases():
    """For each name: the model, its X and y, and the explainer's class and settings."""
    lda = LinearDiscriminantAnalysis()
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    vote = VotingClassifier([("lda", lda), ("tree", tree)], voting="soft")
    stumps = DecisionTreeRegressor(max_depth=2, random_state=0)
    logged = make_pipeline(FunctionTransformer(logarithms), KernelRidge(kernel="rbf"))
    few = CIGExplainer, {"n_baselines": 6}
    return {
        "mixed": (encoded(KernelRidge(kernel="rbf")), MIXED, PRICE, *few),
        "polynomial": (encoded(Ridge(), PolynomialFeatures()), MIXED, PRICE, *few),
        "logarithms": (logged, NUMBERS, PRICE, *few),
        "pca": (make_pipeline(PCA(), stumps), NUMBERS, PRICE, *few),
        "smoothed": (encoded(tree), MIXED, DEAR, IGExplainer, {}),
        "threshold": (
            FixedThresholdClassifier(encoded(lda), threshold=0.3),
            *(MIXED, DEAR, CIGExplainer, {"n_baselines": 6, "output": "probability"}),
        ),
        "vote": (encoded(vote), MIXED, DEAR, *few),
        "blackbox": (encoded(GaussianNB()), MIXED, DEAR, *few),
        "text": (
            make_pipeline(TfidfVectorizer(), Ridge(tol=1e-14)),
            *(TEXTS, PRICE, *few),
        ),
        "context": (encoded(Ridge()), MIXED, PRICE, CIGExplainer, {"context": "town"}),
        "adaptive": (
            encoded(KernelRidge(kernel="rbf")),
            *(MIXED, PRICE, CIGExplainer),
            {"support": "adaptive", "support_tol": 0.3, "bandwidth_quantile": 0.9},
        ),
    }


NAMES = list(_cases())


@cache
def model(name):
    estimator, X, y, *_ = _cases()[name]
    return estimator.fit(X, y)


def rows(name):
    return _cases()[name][1][:8]


def load(version, name):
    """The stored explainer, and the values and outputs that it gave."""
    with open(FOLDER / f"format{version}_{name}.pickle", "rb") as file:
        unpickler = type("Loader", (pickle.Unpickler,), {"persistent_load": _trained})
        return unpickler(file).load()


def _trained(unpickler, name):
    return model(name)


def _write(name):
    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            return name if value is model(name) else None

    _, X, _, kind, settings = _cases()[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        explainer = kind(model(name), **settings).fit(X)
    explanation = explainer.explain(rows(name))
    stored = explainer, dense(explanation.values), explanation.outputs
    with open(FOLDER / f"format{FORMAT}_{name}.pickle", "xb") as file:
        Writer(file, protocol=4).dump(stored)


if __name__ == "__main__":
    for name in NAMES:
        _write(name)
