"""Models of no library: plain functions, and a class that its user has described."""

import numpy as np
from scipy.special import softmax

from skcig import extend
from tests.conformance.data import ARRAY, STRINGS, B, V, W
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor


def price(X):
    return X["a"] * X["b"].fillna(2) * (X["kind"] == "flat") + np.sin(X["a"] + X["c"])


def probabilities(X):
    return softmax(np.tanh(X @ W + B) @ V, axis=1)


@regressor("blackbox")
def of_a_frame():
    return Example(price, STRINGS)


@classifier("blackbox")
def of_an_array():
    return Example(probabilities, ARRAY.astype(float))


class Waves:
    def predict(self, X):
        return np.sin(np.asarray(X) @ W).sum(axis=1)


def read_waves(model, X):
    def linearise(Z):
        return np.sin(Z).sum(axis=1), lambda weights: np.cos(Z) * weights[:, None]

    return extend.Chain([extend.Linear(W), extend.Differentiable(linearise)])


@regressor("composed")
def registered():
    extend.register(Waves, read_waves)
    return Example(Waves())
