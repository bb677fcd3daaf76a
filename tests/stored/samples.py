"""The objects behind the stored pickles.

``python -m tests.stored.samples`` writes those of a new format. The files of an old
format are never rewritten, and these models and rows never change.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from skcig._storage import FORMAT

FOLDER = Path(__file__).parent

X = pd.DataFrame(
    {
        "size": np.arange(30) * 7 % 30 / 10,
        "kind": pd.Categorical(["flat", "house", "house"] * 10),
        "town": ["north", "south"] * 15,
    }
)
LABELS = np.where(X["size"] > 1.4, "large", "small")


def terms(X):
    return np.column_stack(
        [X["size"] ** 2, 2.0 * (X["kind"] == "house"), 1.0 * (X["town"] == "north")]
    )


def price(X):
    return terms(X).sum(axis=1)


def make():
    cig = CIGExplainer(price, context="town", n_baselines=4).fit(X)
    return {
        "cig": cig.set_output(transform="pandas"),
        "ig": IGExplainer(price, baseline=X.iloc[:2]).fit(X),
        "dfax": DFAXExplainer(bandwidth=0.5, target="large").fit(X, LABELS),
        "sinne": DFAXExplainer(kernel="sinne", n_estimators=5).fit(X, LABELS),
        "explanation": cig.explain(X.iloc[:4]),
    }


if __name__ == "__main__":
    from tests.stored.samples import make  # so that pickles name `price` by this module

    for name, sample in make().items():
        values = np.asarray(sample if name == "explanation" else sample.transform(X))
        with open(FOLDER / f"format{FORMAT}_{name}.pickle", "xb") as file:
            pickle.dump((sample, values), file, protocol=4)
