"""A model as DFAX and the fidelity curves see it: labels and probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._chunks import map_chunks, rows_per_chunk
from .._inputs import Table, spaced_rows
from .._inputs.classes import class_positions
from .model import Model


@dataclass(frozen=True, eq=False)
class Classifier:
    """Any model that assigns classes, whether or not it has probabilities."""

    model: Model

    @classmethod
    def of(cls, model: Model, sample: Table) -> "Classifier":
        """Refuse a regressor. A function that returns integers returns labels."""
        if model.predictor.classes is None:
            output = np.asarray(model.call(_required(model.predictor.value), sample))
            is_label = output.dtype.kind in "biu" and output.size == len(output)
            if isinstance(model.anatomy.final, RegressorMixin) or not is_label:
                raise ValueError(
                    "A classifier is needed, but the model is a regressor: it returns "
                    "continuous values. Use CIGExplainer for a regressor. A callable "
                    "must return labels, or one column for each class."
                )
        return cls(model)

    @property
    def has_probabilities(self) -> bool:
        return self.model.predictor.probability is not None

    def labels(self, table: Table, n_jobs: int | None = None) -> NDArray[Any]:
        """The predicted class of each row."""
        # The size of a sparse matrix counts only its stored values.
        size = rows_per_chunk(table.size // table.shape[0])
        chunks = map_chunks(self._labels, table, size=size, n_jobs=n_jobs)
        return np.concatenate([labels for _, labels in chunks])

    def probability(self, table: Table, targets: NDArray[Any]) -> NDArray[np.float64]:
        """Each row's probability of its target; 0 or 1 if the model has only labels."""
        predictor = self.model.predictor
        if predictor.probability is None:
            return (self._labels(table) == targets).astype(np.float64)
        output = self._call(predictor.probability, table)
        output = np.hstack([1 - output, output]) if output.shape[1] == 1 else output
        columns = class_positions(_required(predictor.classes), targets, "target")
        return output[np.arange(len(output)), columns]

    def fingerprint(self, sample: Table) -> NDArray[Any]:
        """Outputs on ``sample`` that would change if the model were refitted."""
        function = self.model.predictor.probability or self.model.predictor.margin
        if function is None:
            return self._labels(sample).astype(str)
        return self._call(function, spaced_rows(sample, 16))

    def matches(self, sample: Table, fingerprint: NDArray[Any]) -> bool:
        """Whether the model still gives this fingerprint."""
        current = self.fingerprint(sample)
        if current.shape != fingerprint.shape or current.ndim == 1:  # or labels
            return np.array_equal(current, fingerprint)
        return np.allclose(current, fingerprint, rtol=1e-4, atol=1e-6)

    def _labels(self, table: Table) -> NDArray[Any]:
        predictor = self.model.predictor
        if (function := predictor.label or predictor.value) is not None:
            labels = np.asarray(self.model.call(function, table)).ravel()
            _check_defined(labels)
            return labels
        output = self._call(predictor.probability or predictor.margin, table)
        boundary = 0.5 if self.has_probabilities else 0.0
        best = output[:, 0] > boundary if output.shape[1] == 1 else output.argmax(1)
        return _required(predictor.classes)[best.astype(np.intp)]

    def _call(self, function: Any, table: Table) -> NDArray[np.float64]:
        output = np.asarray(self.model.call(function, table), dtype=np.float64)
        _check_defined(output)
        return output.reshape(len(output), -1)


def _check_defined(output: NDArray[Any]) -> None:
    if pd.isna(output).any():
        raise ValueError("The model returned NaN. Check it on these rows.")


def _required(value: Any) -> Any:
    assert value is not None
    return value
