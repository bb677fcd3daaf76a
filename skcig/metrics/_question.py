"""The model, rows and attributions that a fidelity curve is asked to judge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._explanation._scales import LOSSES, unit
from .._explanation.explanation import Explanation
from .._inputs import Schema
from .._inputs.classes import class_positions, is_predicted, per_row
from .._inputs.labels import check_paired, check_places
from .._masking import Deviation, Response
from .._model.fitted import FittedModel
from .._types import Indices, Mask, Matrix, Table, issparse


@dataclass(frozen=True, eq=False)
class Question:
    """What a curve follows in each row, and how attributions are signed for it.

    Attributes
    ----------
    model : FittedModel
    table : table
        The features that it is judged on.
    response : callable
    targets : ndarray of shape (n_rows,)
        Classes, or for a regressor the sides of its mean prediction.
    rows : object
        The user's X, for its labels.
    """

    model: FittedModel
    table: Table
    response: Response
    targets: NDArray[Any]
    rows: Any = None

    @classmethod
    def of(
        cls, model: FittedModel, table: Table, target: Any, population: Table
    ) -> "Question":
        """A regressor's mean prediction is taken over ``population``."""
        if not model.is_regressor():
            labels = model.labels(table) if is_predicted(target) else target
            targets = per_row(labels, table.shape[0], "target")
            return cls(model, table, model.probability, targets)
        if population.shape[0] == 1 and population is table:
            raise ValueError(
                "One row is on neither side of its own mean prediction. Pass more "
                "rows, or a background with mask='marginal'."
            )
        output = model.output_index(target)
        deviation = Deviation(model, output, model.values(population, output).mean())
        return cls(model, table, deviation, deviation.sides(table))

    def signed(self, given: Any) -> Matrix:
        """A matrix like the table, higher where a cell speaks for the target."""
        is_explanation = hasattr(given, "base_values")
        values = given.values if is_explanation else given
        values = values.tocsr() if issparse(values) else np.asarray(values, float)
        schema, (n_rows, n_features) = self.model.schema, self.table.shape
        shape = (n_rows, *schema.row_shape)
        if values.shape[:-1] == shape and (layers := self._layers(values)) is not None:
            values, is_explanation = values[np.arange(n_rows), ..., layers], False
        if values.shape not in ((n_rows, n_features), shape):
            raise ValueError(
                f"attributions has shape {values.shape}, but X has {n_rows} rows of "
                f"{n_features} features."
            )
        if np.isnan(values.data if issparse(values) else values).any():
            raise ValueError("attributions contains NaN, which cannot be ranked.")
        if isinstance(given, Explanation) and unit(given) in LOSSES.values():
            raise ValueError(
                "attributions explains a loss, but the curves follow the model's "
                "output. Pass the result of explain."
            )
        frame = given.data if isinstance(given, Explanation) else given
        cure = "Pass X as it was explained, or pass attributions as an array."
        check_paired(self.rows, frame, "attributions", cure=cure)
        values = _in_order(values.reshape(n_rows, n_features), given, schema)
        if (against := self._against(given if is_explanation else None)).any():
            signs = sparse.diags_array(np.where(against, -1.0, 1.0), format="csr")
            return signs @ values
        return values

    def _layers(self, values: Matrix) -> Indices | int | None:
        """Where the targets are on a last axis of classes or outputs, if it is one."""
        if isinstance(self.response, Deviation):
            output = self.response.output
            return output if output is not None and output < values.shape[-1] else None
        classes = self.model.classes
        if classes is None or len(classes) != values.shape[-1]:
            return None
        return class_positions(classes, self.targets, "target")

    def _against(self, explanation: Any) -> Mask:
        """The rows in which a positive attribution speaks against the target."""
        if isinstance(self.response, Deviation):
            _check_output(explanation, self.response.output)
            return self.targets < 0
        if explanation is None:
            return np.zeros(len(self.targets), dtype=bool)
        return _of_other_class(explanation, self.model.classes, self.targets)


def _check_output(explanation: Any, output: int | None) -> None:
    explained = explanation.targets if isinstance(explanation, Explanation) else None
    if output is not None and explained is not None and np.any(explained != output):
        raise ValueError(
            f"The Explanation is of another output than target={output}. Explain that "
            "one, or pass the index of its own as target."
        )


def _in_order(values: Matrix, given: Any, schema: Schema) -> Matrix:
    """Put named attributions in the order of the table's columns."""
    is_frame = isinstance(given, pd.DataFrame)
    names = given.columns if is_frame else getattr(given, "feature_names", None)
    if not schema.is_frame or names is None:
        return values
    if set(names) != set(schema.names):
        check_places(names, schema.names, "attributions")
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
