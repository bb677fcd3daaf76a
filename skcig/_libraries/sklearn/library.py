"""scikit-learn's estimators, and which reader describes each."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import GammaRegressor, PoissonRegressor, RANSACRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from ..._engines.linear import LinearEngine
from ..._inputs import Schema, dense
from ..._model.anatomy import THRESHOLDS, Anatomy, is_search
from ..._model.library import Library, has_learned, library_of, package_of
from ..._model.pieces import Description, Kind
from ..._model.pipelines import encoded_columns
from ..._model.predictor import Predictor, last_column
from ..boosters import are_made_up

# For each reader, as module.function, its classes; * is Classifier and Regressor.
_READERS = {
    "network.read": "MLP*",
    "kernel.read": "SVC SVR NuSVC NuSVR OneClassSVM KernelRidge "
    "GaussianProcessRegressor",
    "trees.read": "DecisionTree* RandomForest* ExtraTrees* GradientBoosting*",
    "trees.read_isolation": "IsolationForest",
    "histogram.read": "HistGradientBoosting*",
    "wrappers.read_calibration": "CalibratedClassifierCV",
    "wrappers.read_vote": "Voting*",
    "wrappers.read_stack": "Stacking*",
    "wrappers.read_bag": "Bagging*",
    "wrappers.read_adaboost": "AdaBoost*",
    "wrappers.read_one_vs_rest": "OneVsRestClassifier",
    "wrappers.read_outputs": "MultiOutput*",
    "wrappers.read_chain": "*Chain",
    "wrappers.read_wrapper": "Pipeline FrozenEstimator TransformedTargetRegressor "
    "BaseSearchCV FixedThresholdClassifier TunedThresholdClassifierCV "
    "SelfTrainingClassifier",
}
_READER_OF = {
    name.replace("*", kind): reader
    for reader, names in _READERS.items()
    for name in names.split()
    for kind in ("Classifier", "Regressor")
}
_LINEAR = ("linear_model", "svm", "discriminant_analysis", "cross_decomposition")


class ScikitLearn(Library):
    # imbalanced-learn's Pipeline differs only in skipping its resamplers.
    trusted = ("sklearn", "imblearn")

    def is_fitted(self) -> bool:
        model = self.model
        if isinstance(model, FrozenEstimator) or not hasattr(model, "fit"):
            return True
        if isinstance(model, Pipeline):
            steps = [step for _, step in model.steps]
            # Stateless steps look unfitted, so only a frozen last one needs the others.
            frozen_last = bool(steps) and isinstance(steps[-1], FrozenEstimator)
            asked = steps if frozen_last else steps[-1:]
            return all(library_of(step).is_fitted() for step in asked)
        if isinstance(model, FixedThresholdClassifier):  # which learns nothing itself
            (member,) = self.members()
            return library_of(member).is_fitted()
        # A Gaussian process can predict from its prior, and so calls itself fitted.
        if self._inherits_predict() and not _requires_fit(model):
            return has_learned(model)
        try:
            check_is_fitted(model)
        except NotFittedError:
            return not hasattr(model, "__sklearn_is_fitted__") and has_learned(model)
        return True

    def members(self) -> list[Any]:
        model = self.model
        if isinstance(model, FrozenEstimator):  # it has every attribute of its member
            return [model.estimator]
        if is_search(model):
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"The {type(model).__name__} has no best_estimator_. Fit it with "
                    "refit=True."
                )
            return [model.best_estimator_]
        if isinstance(model, THRESHOLDS) or self._is("SelfTrainingClassifier"):
            return [getattr(model, "estimator_", model.estimator)]
        if self._is("CalibratedClassifierCV"):
            return [fold.estimator for fold in model.calibrated_classifiers_]
        is_ensemble = self._is("Voting", "Stacking", "OneVs", "MultiOutput")
        return list(getattr(model, "estimators_", ())) if is_ensemble else []

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        names = super().feature_names(schema)
        # A wrapper takes the names of its first member; older LightGBM makes some up.
        if names is not None and are_made_up(names, "Column_"):
            is_wrapper = any(
                hasattr(self.model, a) for a in ("estimator", "estimators")
            )
            if is_wrapper and not set(names) <= set(schema.names):
                return None
        return names

    def n_features(self) -> int | None:
        if package_of(type(self.model)) != "sklearn":  # a subclass may pick columns
            return None
        return getattr(self.model, "n_features_in_", None) or None

    def encodes(self) -> tuple[Collection[Any] | None, Kind]:
        if isinstance(self.model, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            return None, Kind.CATEGORY
        return super().encodes()

    def sentinel(self) -> float:
        marker = getattr(self.model, "missing_values", None)  # as the imputers call it
        return float(marker) if isinstance(marker, Real) else np.nan

    def predictor(self, X: Any) -> Predictor:
        model, predictor = self.model, super().predictor(X)
        if type(model) is MLPClassifier and predictor.classes is not None:
            margin = partial(_network_margin, model)
            if len(predictor.classes) == 2:
                margin = partial(last_column, margin)
            return replace(predictor, margin=margin)
        if hasattr(type(model), "predict_joint_log_proba") and predictor.margin is None:
            margin = partial(_bayes_margin, model)
            return replace(predictor, margin=margin, hides_margin=True)
        if isinstance(model, OutlierMixin):
            return replace(predictor, noun="anomaly score (lower is more anomalous)")
        if predictor.value is not None and self._has_log_link():
            return replace(predictor, margin=lambda X: np.log(model.predict(X)))
        return predictor

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        model = self.model
        if output is not None and self._is("MultiOutput", "ClassifierChain"):
            order = list(getattr(model, "order_", range(len(model.estimators_))))
            inner = model.estimators_[order.index(output)]
        elif self._is("Stacking"):
            inner = model.final_estimator_
        else:
            return _threshold(model) if isinstance(model, THRESHOLDS) else None
        return library_of(Anatomy.of(inner).labeller).threshold()

    def read(self, X: Any, engine: str) -> Description | None:
        reader = self._reader()
        prefers_kernel = engine == "kernel" and reader == "kernel.read"
        if not prefers_kernel and (coef := self._coefficients()) is not None:
            return LinearEngine(coef, np.zeros(coef.shape[1]))  # the check finds that
        if reader is None:
            return None
        # Imported late, as the engines for trees and networks load Numba.
        module, function = reader.split(".")
        return getattr(import_module(f".{module}", __package__), function)(
            self.model, X
        )

    def is_smooth(self) -> bool:
        has_engine = self._reader() in ("network.read", "kernel.read")
        is_svm = hasattr(self.model, "support_vectors_")
        return has_engine or is_svm or self._coefficients() is not None

    def categories(self, X: Any) -> Sequence[int]:
        if self._is("CategoricalNB"):
            return range(self.model.n_features_in_)
        if self._is("Bagging"):  # each member has some of the columns, as an array
            array, found = np.asarray(dense(X)), set()
            for member, own in zip(
                self.model.estimators_, self.model.estimators_features_
            ):
                inner = Anatomy.of(member)
                final = library_of(inner.final)
                found |= {
                    *own[encoded_columns(inner.steps, final, array[:, own], True)]
                }
            return sorted(found)
        return categorical_columns(self.model)

    def _own_classes(self) -> list[type]:
        return [cls for cls in type(self.model).__mro__ if package_of(cls) == "sklearn"]

    def _is(self, *names: str) -> bool:
        """Whether it inherits from a class whose name starts so. That imports none."""
        return any(cls.__name__.startswith(names) for cls in self._own_classes())

    def _inherits_predict(self) -> bool:
        return any(hasattr(cls, "predict") for cls in self._own_classes())

    def _reader(self) -> str | None:
        names = (cls.__name__ for cls in self._own_classes())
        return next((_READER_OF[name] for name in names if name in _READER_OF), None)

    def _coefficients(self) -> Any:
        """Those of a linear model, of shape (p, K), whatever its loss; else None."""
        model = self.model
        model = model.estimator_ if isinstance(model, RANSACRegressor) else model
        families = tuple(f"sklearn.{name}" for name in _LINEAR)
        known = any(cls.__module__.startswith(families) for cls in type(model).__mro__)
        by_pair = hasattr(model, "support_") and len(getattr(model, "classes_", ())) > 2
        if not known or by_pair or not hasattr(model, "coef_"):
            return None
        return np.array(dense(model.coef_), dtype=np.float64, ndmin=2).T

    def _has_log_link(self) -> bool:
        model, link = self.model, getattr(self.model, "link", None)
        return self._inherits_predict() and (
            isinstance(model, PoissonRegressor | GammaRegressor)
            or getattr(model, "loss", None) in ("poisson", "gamma")
            or link == "log"
            or (link == "auto" and model.power > 0)
        )


def categorical_columns(model: Any) -> list[int]:
    """The columns that a tree model itself takes as categories."""
    mask = getattr(model, "is_categorical_", None)
    return [] if mask is None else np.flatnonzero(mask).tolist()


def _requires_fit(model: Any) -> bool:
    try:
        return bool(get_tags(model).requires_fit)
    except (AttributeError, TypeError):  # a meta-estimator with a member it cannot ask
        return True


def _network_margin(network: MLPClassifier, X: Any) -> Any:
    # Its probabilities saturate at 0 and 1, so the margin can't be had from them.
    twin = copy.copy(network)
    twin.out_activation_ = "identity"
    return twin.predict_proba(X)


def _bayes_margin(model: Any, X: Any) -> Any:
    """Naive Bayes adds up logarithms, and rounds its probabilities to 0 and 1."""
    scores = model.predict_joint_log_proba(X)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _threshold(wrapper: Any) -> tuple[float, bool]:
    is_probability = wrapper.response_method == "predict_proba" or (
        wrapper.response_method == "auto" and hasattr(wrapper, "predict_proba")
    )
    if isinstance(wrapper, TunedThresholdClassifierCV):
        threshold, is_first = wrapper.best_threshold_, _tunes_first_class(wrapper)
    else:
        threshold = wrapper.threshold
        is_first = wrapper.pos_label == wrapper.classes_[0]
    if isinstance(threshold, str):
        threshold = 0.5 * is_probability
    return float(is_probability - threshold if is_first else threshold), is_probability


def _tunes_first_class(wrapper: TunedThresholdClassifierCV) -> bool:
    """No public attribute names the positive class; a threshold of 0 predicts it."""
    twin, rows = copy.copy(wrapper), [[0], [0]]
    twin.estimator_ = DummyClassifier().fit(rows, wrapper.classes_)
    twin.response_method, twin.best_threshold_ = "predict_proba", 0.0
    return bool(twin.predict(rows)[0] == wrapper.classes_[0])
