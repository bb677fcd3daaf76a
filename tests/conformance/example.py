"""A fitted model, how its user calls it, and the explainer that the tests share."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

from skcig import CIGExplainer
from tests.conformance import data
from tests.conformance.walk import straight, walk


def contents(model):
    """A digest of its pickle, less what merely looking at an object can change."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, partial):  # It gets a __dict__ when asked for one.
                return tuple, ([value.func, value.args, value.keywords],)
            return NotImplemented

    pickler = Pickler(file := io.BytesIO())
    pickler.fast = True  # No memo, which records whether equal strings are one object.
    pickler.dump(model)
    return joblib.hash(file.getvalue())


@dataclass
class Example:
    """Whatever is left out follows scikit-learn's conventions."""

    model: object
    X: object = field(default_factory=data.X.copy)
    # How the user gets a regressor's predictions, or the probability of every class.
    call: Callable | None = None
    # And the scores before the link, if it has any.
    margin: Callable | None = None
    # And a classifier's labels. A model with no `predict` gives the likeliest class.
    labels: Callable | None = None
    # And its classes, in the order of the probabilities, if it has no `classes_`.
    classes: object = None
    # What must stay the same while the model is explained.
    state: Callable = contents
    # The path, if it is not straight between the rows themselves.
    path: Callable | None = None
    # The position of the column that the model ignores, if it has one.
    unused: int | None = 3
    # Whether its probabilities are votes, which are clipped to keep logits finite.
    votes: bool = False
    # The share of a row's total by which the manual lets its sum be off.
    incomplete: float = 0.0
    # The interaction that the walk may ignore. A gentle link makes many small ones.
    negligible: float = 1e-4
    # Parameters of the explainer.
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        self.call = self.call or getattr(self.model, "predict_proba", None)
        self.call = self.call or getattr(self.model, "predict", self.model)
        self.path = self.path or straight(self.call)
        shape = np.shape(self.call(self.rows))
        self.is_classifier = len(shape) == 2
        if self.is_classifier:
            if self.classes is None:
                self.classes = getattr(self.model, "classes_", range(shape[1]))
            self.classes = np.asarray(self.classes)
        self.at_first = self.fingerprint()

    def fingerprint(self):
        return self.state(self.model), joblib.hash(self.X)

    @property
    def rows(self):
        return take(self.X, [0, 1, 2])

    def own_labels(self, X):
        if self.labels is None and hasattr(self.model, "classes_"):
            return np.ravel(self.model.predict(X))
        if self.labels is None:
            return self.classes[np.argmax(self.call(X), axis=1)]
        return self.labels(X)

    def own_margin(self, X):
        """Where there is no link, it is the prediction or the probability itself."""
        if self.margin is None:
            return self.quantity(self.call(X), "probability")
        scores = np.asarray(self.margin(X))
        if scores.ndim == 1:
            return scores
        return scores[:, 1]

    def unclipped(self, X):
        """The rows whose logits are the model's own."""
        if not self.votes:
            return slice(None)
        kept = self.call(X).min(axis=1) > 0.01
        assert kept.any()
        return kept

    @property
    def walks_under_a_link(self):
        """Features that flip together share a jump before the link, unlike the walk."""
        flips = isinstance(self.X, pd.DataFrame) and self.X.isna().to_numpy().any()
        return not (flips or self.votes)

    @property
    def output(self):
        """What the default explains. A clipped logit is not the model's own."""
        return "probability" if self.votes else "auto"

    @property
    def parameters(self):
        target = self.classes[1] if self.is_classifier else None
        return {"target": target} | self.settings

    def fit(self, **parameters):
        parameters = self.parameters | parameters
        return CIGExplainer(self.model, n_baselines=4, **parameters).fit(self.X)

    @cached_property
    def explainer(self):
        return self.fit()

    @cached_property
    def explanation(self):
        return self.explainer.explain(self.rows)

    def quantity(self, answers, output=None):
        """What is explained, from what ``call`` returns. The target is class 1."""
        answers = np.asarray(answers, dtype=float)
        if not self.is_classifier:
            return answers
        if (output or self.output) == "probability":
            return answers[:, 1]
        logs = np.log(answers)
        return logs[:, 1] - (logs[:, 0] if logs.shape[1] == 2 else logs.mean(axis=1))

    def expected(self, quantity):
        """The values and base values of ``rows``, for a function of the answers."""
        weights, ends = self.explainer.baseline_weights_, dense(self.explanation.data)
        (n_rows, d), n_baselines = ends.shape, len(weights)
        row, baseline = np.divmod(np.arange(n_rows * n_baselines), n_baselines)
        starts, ends = take(dense(self.explainer.baselines_), baseline), take(ends, row)

        def height(paths, times):
            return quantity(self.path(starts, ends, paths, times))

        credit = walk(height, len(row), d, self.negligible)
        credit = credit.reshape(n_rows, n_baselines, d)
        bases = height(np.arange(len(row)), np.zeros((len(row), d)))
        return weights @ credit, bases.reshape(n_rows, -1) @ weights


def take(X, positions):
    """Some rows, in the container that they came in."""
    if isinstance(X, dict):
        return {name: take(part, positions) for name, part in X.items()}
    if isinstance(X, list):
        return [X[i] for i in positions]
    if isinstance(X, pd.DataFrame):
        return X.iloc[positions].reset_index(drop=True)
    return X[positions]


def dense(table):
    return table.toarray() if sparse.issparse(table) else table
