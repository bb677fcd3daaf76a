"""What a model predicts, in its user's terms: values, labels and probabilities."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._chunks import map_chunks, rows_per_chunk
from .._inputs import dense, own_copy
from .._inputs.classes import class_positions, output_positions
from .._types import Array, Table
from .fitted import FittedModel
from .library import library_of
from .outputs import untransformed
from .predictor import Call


def gives_values(model: FittedModel) -> bool:
    """Whether the model is a regressor. A function of integers gives labels."""
    if model.output_classes:
        raise ValueError(
            "The model predicts several labels a row. Name one with "
            "DFAXExplainer(model, target=index), or pass a callable that returns "
            "its probability."
        )
    if model.classes is not None:
        return False
    output = np.asarray(model.call(model.predictor.main, model.sample))
    is_label = output.dtype.kind in "biu" and output.size == len(output)
    return isinstance(model.anatomy.final, RegressorMixin) or not is_label


def output_index(model: FittedModel, target: Any) -> int | None:
    """Which of a regressor's outputs ``target`` names; None if it has only one."""
    n = _values(model, model.probe_rows).shape[1]
    index = int(output_positions(target, n, 1)[0])
    return index if n > 1 else None


def predict_values(
    model: FittedModel, table: Table, output: int | None, n_jobs: int | None = None
) -> Array:
    """A regressor's predictions, for its only output or the one of this index."""
    values = _in_chunks(
        lambda rows: _values(model, rows)[:, output or 0], table, n_jobs
    )
    if np.isinf(values).any():
        raise ValueError("The model returned infinity. Check it on these rows.")
    return values


def predict_labels(
    model: FittedModel, table: Table, n_jobs: int | None = None
) -> NDArray[Any]:
    """The predicted class of each row, by the model's own ``predict``."""
    return _in_chunks(partial(_labels, model), table, n_jobs)


def probability_of(model: FittedModel, table: Table, targets: NDArray[Any]) -> Array:
    """Each row's probability of its target; 0 or 1 if the model has only labels."""
    if model.classes is None or model.predictor.probability is None:
        return (_labels(model, table) == targets).astype(np.float64)
    output = _columns(model, model.predictor.probability, table)
    output = np.hstack([1 - output, output]) if output.shape[1] == 1 else output
    columns = class_positions(model.classes, targets, "target")
    return output[np.arange(len(output)), columns]


def declared_threshold(
    model: FittedModel, output: int | None = None
) -> tuple[float, bool] | None:
    """See :meth:`Library.threshold`."""
    is_wrapped = bool(model.anatomy.threshold_wrappers)
    library = library_of(model.anatomy.labeller) if is_wrapped else model.library
    return library.threshold(output)


def has_bounded_margins(model: FittedModel) -> bool:
    """Whether what is taken for its logits stays within 0 and 1 on the sample."""
    if (margin := model.predictor.margin) is None:
        return False
    scores = np.asarray(model.call(margin, model.sample))
    return bool(scores.min() >= 0 and scores.max() <= 1)


def _values(model: FittedModel, table: Table) -> Array:
    main, transforms = model.predictor.main, model.anatomy.target_transforms
    return _columns(model, lambda X: untransformed(main(X), transforms), table)


def _labels(model: FittedModel, table: Table) -> NDArray[Any]:
    predictor, anatomy = model.predictor, model.anatomy
    if anatomy.threshold_wrappers:
        n_steps, wrapper = anatomy.threshold_wrappers[0]
        with model.running(table) as inputs:
            X = inputs.after(anatomy.steps[:n_steps])
            return np.asarray(wrapper.predict(own_copy(X)))
    if (function := predictor.label or predictor.value) is not None:
        labels = _defined(np.asarray(dense(model.call(function, table))))
        return labels if predictor.outputs else labels.ravel()
    output = _columns(model, predictor.main, table)
    has_probabilities = predictor.probability is not None
    boundary = 0.5 if has_probabilities else 0.0
    if (claim := declared_threshold(model)) and claim[1] == has_probabilities:
        boundary = claim[0]
    if predictor.outputs:
        return (output > boundary).astype(np.intp)
    assert model.classes is not None
    best = output[:, 0] > boundary if output.shape[1] == 1 else output.argmax(1)
    return model.classes[best.astype(np.intp)]


def _in_chunks(predict: Call, table: Table, n_jobs: int | None) -> NDArray[Any]:
    # The size of a sparse matrix counts only its stored values.
    size = rows_per_chunk(table.size // table.shape[0])
    chunks = map_chunks(predict, table, size=size, n_jobs=n_jobs)
    return np.concatenate([own for _, own in chunks])


def _columns(model: FittedModel, function: Call, table: Table) -> Array:
    output = _defined(np.asarray(model.call(function, table), dtype=np.float64))
    return output.reshape(len(output), -1)


def _defined(output: NDArray[Any]) -> NDArray[Any]:
    if pd.isna(output).any():
        raise ValueError("The model returned NaN. Check it on these rows.")
    return output
