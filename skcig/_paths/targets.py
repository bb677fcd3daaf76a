"""``target`` and ``versus``, as positions among the classes or the outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs.classes import check_rival, class_positions, is_predicted, per_row
from .._models.path_model import Located, PathModel
from .._models.readouts import Classification

Indices = NDArray[np.intp]

#: Stands for "whichever class the model predicts for this row".
PREDICTED = -1


def positions(
    model: PathModel, target: Any, versus: Any, n_rows: int
) -> tuple[Indices, Indices | None]:
    """The target of each row, and its rival if there is one."""
    classes = model.model.predictor.classes
    if classes is None:
        if versus is not None:
            raise ValueError("versus names a class, but the model is a regressor.")
        return _output_positions(target, model.readout.n_scores, n_rows), None
    if target is None:
        target = classes.tolist()[1] if len(classes) == 2 else "predicted"
    if is_predicted(target):
        targets = np.full(n_rows, PREDICTED)
    else:
        targets = class_positions(classes, per_row(target, n_rows, "target"), "target")
    if versus is None:
        return targets, None
    check_rival(target, versus)
    return targets, class_positions(
        classes, per_row(versus, n_rows, "versus"), "versus"
    )


def predicted(model: PathModel, rows: Located) -> Indices:
    """The class that a classifier predicts for each row."""
    predictor = model.model.predictor
    assert predictor.classes is not None and isinstance(model.readout, Classification)
    if predictor.label is None:
        return model.readout.predicted(rows.scores)
    # A tuned threshold, or a vote, can overrule the highest score.
    with model.model.feed.configured():
        labels = predictor.label(rows.final_input)
    return class_positions(predictor.classes, labels, "The model's prediction")


def _output_positions(target: Any, n_outputs: int, n_rows: int) -> Indices:
    if n_outputs == 1 and (target is None or is_predicted(target)):
        target = 0
    targets = per_row(target, n_rows, "target")
    if (
        targets.dtype.kind not in "iu"
        or targets.min() < 0
        or targets.max() >= n_outputs
    ):
        raise ValueError(
            f"The model has {n_outputs} output(s), so target must be an index from 0 "
            f"to {n_outputs - 1}; got {target!r}."
        )
    return targets.astype(np.intp)
