"""A small model for every engine, and for each way of composing them."""

from functools import cache

import numpy as np
import torch
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVR

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (300, 4))
Y = np.exp(X[:, 0] * X[:, 1] + X[:, 2] / 2 + 0.1 * rng.normal(size=300)) + 1
LABELS = np.where(np.median(Y) + 0.3 * rng.normal(size=300) < Y, "high", "low")
GRADES = np.digitize(Y + 0.2 * rng.normal(size=300), [1.8, 2.3])
BASELINES = X[-3:]


def trees(kind=LGBMRegressor, **settings):
    return kind(
        n_estimators=10, num_leaves=8, learning_rate=0.3, verbose=-1, **settings
    )


def network(kind, activation="relu"):
    return kind(
        hidden_layer_sizes=(8, 4),
        activation=activation,
        solver="lbfgs",
        alpha=1.0,
        max_iter=60,
        random_state=0,
    )


class Module(torch.nn.Module):
    def forward(self, x):
        return torch.exp(x[:, 0] * x[:, 1]) + x[:, 2] ** 2 + 1


def function(X):
    return np.exp(X[:, 0] * X[:, 1]) + np.sin(X[:, 2]) + 2


REGRESSORS = {
    "linear": Ridge,
    "poisson": PoissonRegressor,
    "trees": trees,
    "poisson trees": lambda: trees(objective="poisson"),
    "log target": lambda: TransformedTargetRegressor(
        trees(), func=np.log, inverse_func=np.exp
    ),
    "relu": lambda: network(MLPRegressor),
    "tanh": lambda: make_pipeline(StandardScaler(), network(MLPRegressor, "tanh")),
    "kernel": SVR,
    "sum": lambda: VotingRegressor([("a", trees()), ("b", network(MLPRegressor))]),
    "rates": lambda: VotingRegressor(
        [("a", PoissonRegressor(alpha=0)), ("b", Ridge())]
    ),
    "polynomial": lambda: make_pipeline(PolynomialFeatures(), Ridge()),
    "module": Module,
    "function": lambda: function,
}
CLASSIFIERS = {
    "logistic": LogisticRegression,
    "boosted": lambda: trees(LGBMClassifier),
    "forest": lambda: RandomForestClassifier(5, min_samples_leaf=20, random_state=0),
    "network": lambda: network(MLPClassifier),
    "calibrated": lambda: CalibratedClassifierCV(LogisticRegression(), cv=2),
    "vote": lambda: VotingClassifier(
        [("a", trees(LGBMClassifier)), ("b", LogisticRegression())], voting="soft"
    ),
}


@cache
def regressor(name):
    model = REGRESSORS[name]()
    if isinstance(model, Module):
        return model, lambda X: model(torch.as_tensor(X)).numpy()
    return (model, model) if model is function else (model.fit(X, Y), model.predict)


@cache
def classifier(name, n_classes=2):
    return CLASSIFIERS[name]().fit(X, LABELS if n_classes == 2 else GRADES)
