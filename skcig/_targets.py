"""``target`` and ``versus``, as positions among the classes or the outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._models.path_model import Located, PathModel
from ._models.readouts import Classification

#: Stands for "whichever class the model predicts for this row".
PREDICTED = -1


def positions(
    model: PathModel, target: Any, versus: Any, n_rows: int
) -> tuple[NDArray[np.intp], NDArray[np.intp] | None]:
    """The target of each row, and its rival if there is one."""
    classes = model.model.predictor.classes
    if classes is None:
        if versus is not None:
            raise ValueError("versus names a class, but the model is a regressor.")
        return _output_positions(target, model.readout.n_scores, n_rows), None
    if target is None:
        target = classes[1] if len(classes) == 2 else "predicted"
    targets = class_positions(target, classes, n_rows)
    if versus is None:
        return targets, None
    rivals = class_positions(versus, classes, n_rows, parameter="versus")
    if np.ndim(target) == np.ndim(versus) == 0 and targets[0] == rivals[0]:
        raise ValueError(f"target and versus are the same class, {versus!r}.")
    return targets, rivals


def predicted(model: PathModel, rows: Located) -> NDArray[np.intp]:
    """The class that a classifier predicts for each row."""
    predictor = model.model.predictor
    assert predictor.classes is not None and isinstance(model.readout, Classification)
    if predictor.label is None:
        return model.readout.predicted(rows.scores)
    # A tuned threshold, or a vote, can overrule the highest score.
    with model.model.feed.configured():
        labels = np.ravel(predictor.label(rows.final_input))
    return class_positions(labels, predictor.classes, len(labels))


def class_positions(
    labels: Any, classes: NDArray[Any], n_rows: int, *, parameter: str = "target"
) -> NDArray[np.intp]:
    """One position a row, from one label, one label a row, or "predicted"."""
    index = {"predicted": PREDICTED} if parameter == "target" else {}
    index |= {label: k for k, label in enumerate(classes.tolist())}
    return _look_up(labels, index, n_rows, parameter, f"classes {classes.tolist()}")


def _output_positions(target: Any, n_outputs: int, n_rows: int) -> NDArray[np.intp]:
    """One position a row among a regressor's outputs."""
    if target is None or (isinstance(target, str) and target == "predicted"):
        if n_outputs > 1:
            raise ValueError(
                f"The model has {n_outputs} outputs. Choose one with target=0, ..., "
                f"target={n_outputs - 1}."
            )
        target = 0
    index = {k: k for k in range(n_outputs)}
    return _look_up(target, index, n_rows, "target", f"outputs {list(index)}")


def _look_up(
    labels: Any, index: dict[Any, int], n_rows: int, parameter: str, options: str
) -> NDArray[np.intp]:
    given = np.asarray(labels).astype(object)
    if given.shape not in ((), (n_rows,)):
        raise ValueError(
            f"{parameter} must be one value, or one for each of the {n_rows} rows; got "
            f"shape {given.shape}."
        )
    try:
        positions = [index[label] for label in given.reshape(-1)]
    except KeyError as error:
        raise ValueError(
            f"{parameter}={error.args[0]!r} is not among the model's {options}."
        ) from None
    return np.broadcast_to(np.array(positions, dtype=np.intp), n_rows)
