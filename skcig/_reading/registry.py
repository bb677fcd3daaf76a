"""Which reader describes which class of model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from .._model.trust import library_of
from .._types import Indices
from .pieces import Description

Reader: TypeAlias = Callable[[Any, Any], Description | None]

#: The families whose models have gradients, even where no engine can read them.
SMOOTH = ("linear", "network", "kernel", "torch", "gradient")


@dataclass(frozen=True)
class Entry:
    """A reader, the class that it serves, and the engine that it should give."""

    cls: type | str
    reader: Reader
    family: str = ""

    def serves(self, model: Any) -> bool:
        if not isinstance(self.cls, str):
            return isinstance(model, self.cls)
        names = (f"{library_of(cls)}.{cls.__name__}" for cls in type(model).__mro__)
        return self.cls in names


_ENTRIES: list[Entry] = []


def register(cls: type | str, reader: Reader) -> None:
    """Tell skcig how to read the models of a class.

    A later reader comes before an earlier one, and before skcig's own. Register it
    again in any process that loads or runs the explainer.

    Parameters
    ----------
    cls : type or str
        The class; its subclasses too. A name such as ``"package.Class"``, with no
        module between the two, spares importing the package.
    reader : callable
        ``reader(model, X)`` gets the fitted model and a few rows of its input. It
        returns a piece that gives a regressor's prediction, or a classifier's decision
        values or probabilities; or a dict from the names of those methods to pieces; or
        None, to pass.

    Examples
    --------
    >>> from skcig import IGExplainer, extend
    >>> class Total:
    ...     def predict(self, X):
    ...         return X.sum(axis=1)
    >>> extend.register(Total, lambda model, X: extend.Linear([1.0] * X.shape[1]))
    >>> IGExplainer(Total()).fit([[0.0, 1.0], [2.0, 5.0]]).engine_
    'linear'
    """
    if not isinstance(cls, type | str) or not callable(reader):
        raise TypeError(
            f"register takes a class and a function, got {cls!r} and {reader!r}."
        )
    _ENTRIES.insert(0, Entry(cls, reader))


register.__module__ = "skcig.extend"


def entries_for(model: Any) -> Iterator[Entry]:
    """The readers to try, in order."""
    return (entry for entry in _ENTRIES if entry.serves(model))


def native_categories(model: Any) -> Indices:
    """The positions of the columns that a final estimator itself takes as codes."""
    if type(model).__name__ == "CategoricalNB":
        return np.arange(model.n_features_in_)
    for entry in entries_for(model):
        if isinstance(entry.reader, _Late) and entry.family == "trees":
            return np.array(entry.reader.module.categorical_columns(model), np.intp)
    return np.empty(0, np.intp)


@dataclass(frozen=True)
class _Late:
    """A reader of this package that is imported, with its library, on first use."""

    name: str
    function: str = "read"

    @property
    def module(self) -> Any:
        return import_module(_PLACES[self.name], "skcig")

    def __call__(self, model: Any, X: Any) -> Description | None:
        return getattr(self.module, self.function)(model, X)


def _built_in(family: str, reader: _Late, library: str, names: str) -> None:
    """Register a reader for classes, where * stands for Classifier and Regressor."""
    for name in names.split():
        for cls in {name.replace("*", kind) for kind in ("Classifier", "Regressor")}:
            _ENTRIES.append(Entry(f"{library}.{cls}", reader, family))


# These come first: each may also be a BaseEstimator, or a torch module.
_built_in("gradient", _Late("skorch"), "skorch", "NeuralNet")
_built_in("gradient", _Late("keras"), "keras", "Model SKLBase")
_built_in("linear", _Late("linear"), "sklearn", "BaseEstimator")
_built_in("network", _Late("network"), "sklearn", "MLP*")
_built_in("network", _Late("network"), "torch", "Module")
_built_in("torch", _Late("torch"), "torch", "Module")
_built_in("torch", _Late("torch"), "skcig", "Network")
_built_in(
    "kernel",
    _Late("kernel"),
    "sklearn",
    "BaseLibSVM KernelRidge GaussianProcessRegressor",
)
_built_in(
    "trees",
    _Late("sklearn_trees"),
    "sklearn",
    "DecisionTree* RandomForest* ExtraTrees* GradientBoosting*",
)
_built_in("trees", _Late("histogram"), "sklearn", "HistGradientBoosting*")
_built_in("trees", _Late("xgboost"), "xgboost", "XGBModel Booster")
_built_in("trees", _Late("lightgbm"), "lightgbm", "LGBMModel Booster")
_built_in("trees", _Late("lightgbm", "read_folds"), "skcig", "Folds")
_built_in("composed", _Late("offset"), "skcig", "WithOffset")
_built_in("trees", _Late("catboost"), "catboost", "CatBoost")
for _function, _names in {
    "read_calibration": "CalibratedClassifierCV",
    "read_vote": "Voting*",
    "read_stack": "Stacking*",
    "read_bag": "Bagging*",
    "read_adaboost": "AdaBoost*",
    "read_one_vs_rest": "OneVsRestClassifier",
    "read_outputs": "MultiOutput*",
    "read_chain": "*Chain",
    "read_wrapper": "Pipeline FrozenEstimator TransformedTargetRegressor BaseSearchCV "
    "BaseThresholdClassifier SelfTrainingClassifier",
}.items():
    _built_in("composed", _Late("wrappers", _function), "sklearn", _names)
for _name in ("skorch", "keras"):
    _built_in("gradient", _Late(_name), "builtins", "method")  # such as model.predict
_built_in("gradient", _Late("jax"), "builtins", "object")  # known by what it returns

_PLACES = {
    **{name: f"._readers.{name}" for name in ("skorch", "keras", "jax")},
    **{name: f"._libraries.{name}" for name in ("xgboost", "lightgbm")},
    **{
        name: f"._libraries.sklearn.{name}"
        for name in ("linear", "network", "kernel", "histogram", "wrappers")
    },
    "sklearn_trees": "._libraries.sklearn.trees",
    "torch": "._libraries.torch.engine",
    "catboost": "._libraries.catboost.trees",
    "offset": "._reading.offset",
}
