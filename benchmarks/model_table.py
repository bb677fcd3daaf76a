"""Explain every regressor and classifier in scikit-learn, and tabulate the outcome.

``python -m benchmarks.model_table`` writes the table that doc/models.rst includes.
The tests run the same sweep.
"""

import csv
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators, get_tags

from skcig import CIGExplainer, IGExplainer, NeutralityWarning

TABLE = Path(__file__).parents[1] / "doc" / "model_table.csv"
ESTIMATORS = dict(all_estimators(["classifier", "regressor"]))

# Whichever of these a model takes: to be small and seeded, and to answer everywhere.
SETTINGS = {
    "n_estimators": 10,
    "min_samples_leaf": 5,
    "random_state": 0,
    "radius": 1.0,
    "hidden_layer_sizes": (8, 8),
    "learning_rate_init": 0.02,
}
# The default penalty would leave these with no coefficients to explain.
WEAKLY_PENALISED = (
    "ElasticNet",
    "Lasso",
    "LassoLars",
    "MultiTaskElasticNet",
    "MultiTaskLasso",
    "QuantileRegressor",
)


@dataclass(frozen=True)
class Case:
    """One class of model on one kind of task."""

    name: str
    task: str

    def __str__(self):
        return f"{self.name}-{self.task}"

    def data(self):
        """Positive features, and targets in which they interact."""
        X, y = make_friedman1(120, 5, noise=0.5, random_state=0)
        other = 1 + X[:, 0] * X[:, 4] + X[:, 2]
        targets = {
            "regression": y,
            "multi-output": np.column_stack([y, other]),
            "binary": np.where(y > np.median(y), "high", "low").astype(object),
            "multi-class": np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])),
            "multi-label": np.column_stack([y > 14, other > 1.7]).astype(int),
        }
        if self.name == "IsotonicRegression":
            X = X[:, 3:4]
        elif self.name == "CategoricalNB":
            X = np.floor(3 * X).astype(int)
        elif self.name == "BernoulliNB":
            X = np.maximum(X - 0.5, 0)
        return X, targets[self.task]

    def fit(self):
        model = make_model(self.name)
        if self.task == "regression" and self.name in ("CCA", "PLSCanonical"):
            model.set_params(n_components=1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return model.fit(*self.data())


def make_model(name):
    """An instance of the class; a meta-estimator gets simple members."""
    if "Regress" in name and "Logistic" not in name:
        linear, tree = Ridge(), DecisionTreeRegressor(max_depth=3, random_state=0)
    else:
        linear = LogisticRegression()
        tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    cls = ESTIMATORS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # deprecated classes
        if name.startswith(("Stacking", "Voting")):
            model = cls([("linear", linear), ("tree", tree)])
        elif name.startswith(("MultiOutput", "OneVs", "OutputCode", "SelfTraining")):
            model = cls(linear)
        else:
            model = cls(linear) if "Chain" in name or "Threshold" in name else cls()
        settings = {**SETTINGS, "voting": "soft"}
        if name in WEAKLY_PENALISED:
            settings["alpha"] = 0.01
        if name == "GaussianProcessRegressor":
            settings.update(alpha=0.01, optimizer=None)  # or the fit is all spikes
        if name.startswith("HistGradientBoosting"):
            settings["max_iter"] = 10
        known = model.get_params(deep=False).keys() & settings.keys()
        return clone(model).set_params(**{key: settings[key] for key in known})


def cases():
    for name in ESTIMATORS:
        model = make_model(name)
        tags = get_tags(model)
        single, several = tags.target_tags.single_output, tags.target_tags.multi_output
        if is_classifier(model):
            multi_class = single and tags.classifier_tags.multi_class
            tasks = {"binary": single, "multi-class": multi_class}
            tasks["multi-label"] = not single
        else:
            tasks = {"regression": single, "multi-output": several}
        yield from (Case(name, task) for task, applies in tasks.items() if applies)


def explain(case, model):
    """Explain three rows; return the explainer too."""
    X, _ = case.data()
    target = 1 if case.task in ("multi-output", "multi-label") else None
    with warnings.catch_warnings():
        # Coarse outputs, such as a single tree's, may not surround the neutral value.
        warnings.simplefilter("ignore", NeutralityWarning)
        # The black box would spend long on neighbours, whose error falls slowly.
        n_steps = 4 if "Neighbors" in case.name else None
        explainer = CIGExplainer(model, target=target, n_steps=n_steps).fit(X)
    return explainer, explainer.explain(X[:3])


def disagreement(case, model, n_steps):
    """The distance of the black box from the model's own engine, as a share."""
    X, _ = case.data()
    target = 1 if case.task in ("multi-output", "multi-label") else None
    explainer = IGExplainer(model, baseline=X[3:7], target=target)
    exact = explainer.fit(X).transform(X[:3])
    explainer.set_params(engine="blackbox", n_steps=n_steps)
    distance = np.linalg.norm(explainer.fit(X).transform(X[:3]) - exact)
    return distance / max(np.linalg.norm(exact), 1e-12)


def outcome(case):
    """The engine, or the first sentence of the reason for a refusal."""
    model = case.fit()
    try:
        return explain(case, model)[0].engine_
    except ValueError as refusal:
        return f"refused: {str(refusal).split('. ')[0]}."


def main():
    rows = {}
    for case in cases():
        rows.setdefault((case.name, outcome(case)), []).append(case.task)
    with TABLE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["Model", "Tasks", "Engine"])
        for (name, engine), tasks in rows.items():
            writer.writerow([f"``{name}``", ", ".join(tasks), engine])
    print(f"Wrote {len(ESTIMATORS)} models to {TABLE}")


if __name__ == "__main__":
    main()
