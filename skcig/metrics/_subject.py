"""The model, rows and attributions that a fidelity curve is asked to judge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._base import BaseExplainer
from .._explanation.explanation import Explanation
from .._inputs import Schema
from .._inputs.classes import class_positions, is_predicted, per_row
from .._model.features import Features
from .._model.fitted import Calling, FittedModel
from .._model.fitting import is_fitted
from .._types import Mask, Matrix, Table, issparse


@dataclass(frozen=True, eq=False)
class Subject:
    """A fitted classifier, and the table of features that it is judged on."""

    estimator: Any
    model: FittedModel
    table: Table

    @classmethod
    def of(cls, estimator: Any, X: Any) -> "Subject":
        if estimator is None or not is_fitted(estimator):
            raise ValueError(f"estimator must be a fitted model, got {estimator!r}.")
        features, table = Features.learn(*Schema.learn(X), estimator)
        model = FittedModel.fit(estimator, features, X, table, Calling())
        return cls(estimator, model.require_classifier(), table)

    @classmethod
    def behind(cls, explainer: BaseExplainer, X: Any) -> "Subject":
        """The explainer's own view, in which some columns may bypass the model."""
        if explainer.estimator_ is None:
            raise ValueError(
                "This explainer has only precomputed predictions. Give the model to "
                "make_fidelity_scorer, or use the explainer's own score."
            )
        table = explainer._read(X).table
        return cls(explainer.estimator_, explainer._model.require_classifier(), table)

    @property
    def schema(self) -> Schema:
        return self.model.schema

    def read(self, X: Any) -> Table:
        """Other rows, in the form of the table."""
        return self.model.features.align(X, self.estimator).table

    def targets(self, target: Any) -> NDArray[Any]:
        if is_predicted(target):
            return self.model.labels(self.table)
        return per_row(target, self.table.shape[0], "target")


def read_attributions(given: Any, subject: Subject, targets: NDArray[Any]) -> Matrix:
    """A matrix shaped like the table, signed for each row's target."""
    is_explanation = hasattr(given, "base_values")
    values = given.values if is_explanation else given
    values = values.tocsr() if issparse(values) else np.asarray(values, float)
    n_rows, n_features = subject.table.shape
    classes = subject.model.classes
    shape = (n_rows, *subject.schema.row_shape)
    if classes is not None and values.shape == (*shape, len(classes)):
        positions = class_positions(classes, targets, "target")
        values, is_explanation = values[np.arange(n_rows), ..., positions], False
    if values.shape not in ((n_rows, n_features), shape):
        raise ValueError(
            f"attributions has shape {values.shape}, but X has {n_rows} rows of "
            f"{n_features} features."
        )
    if np.isnan(values.data if issparse(values) else values).any():
        raise ValueError("attributions contains NaN, which cannot be ranked.")
    values = _in_order(values.reshape(n_rows, n_features), given, subject.schema)
    if is_explanation and (other := _of_other_class(given, classes, targets)).any():
        values = sparse.diags_array(np.where(other, -1.0, 1.0), format="csr") @ values
    return values


def _in_order(values: Matrix, given: Any, schema: Schema) -> Matrix:
    """Put named attributions in the order of the table's columns."""
    is_frame = isinstance(given, pd.DataFrame)
    names = given.columns if is_frame else getattr(given, "feature_names", None)
    if not schema.is_frame or names is None or set(names) != set(schema.names):
        return values
    return values[:, pd.Index(names).get_indexer(schema.names)]


def _of_other_class(
    explanation: Any, classes: NDArray[Any] | None, targets: NDArray[Any]
) -> Mask:
    """The rows in which an explanation is of the other of two classes."""
    binary = classes is not None and len(classes) == 2
    if isinstance(explanation, Explanation):
        explained = explanation.targets
    else:
        explained = classes[1] if classes is not None and binary else None
    other = targets != (targets if explained is None else explained)
    if other.any() and not binary:
        raise ValueError(
            "The Explanation is of other classes than target. Pass "
            "target=explanation.targets, or explain with target='predicted'."
        )
    return other
