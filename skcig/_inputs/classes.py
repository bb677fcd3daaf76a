"""Class labels as users give them, and their positions among the classes."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from .._types import Indices
from .._warnings import warn
from .tables import as_table, dense


def class_positions(classes: NDArray[Any], labels: Any, name: str) -> Indices:
    """The position in ``classes`` of each label, given by the parameter ``name``."""
    codes, distinct = pd.factorize(np.ravel(labels), use_na_sentinel=False)
    index = {label: k for k, label in enumerate(classes.tolist())}
    for label in distinct.tolist():
        if label not in index:
            raise ValueError(
                f"{name}={label!r} is not one of the classes {classes.tolist()}."
            )
    return np.array([index[label] for label in distinct.tolist()], np.intp)[codes]


def per_row(labels: Any, n_rows: int, name: str) -> NDArray[Any]:
    """One label for all rows, or one for each, as one for each."""
    labels = np.asarray(labels)
    if labels.shape not in ((), (n_rows,)):
        raise ValueError(
            f"{name} must be one class, or one for each of the {n_rows} rows, but has "
            f"shape {labels.shape}."
        )
    return np.broadcast_to(labels, n_rows)


def is_predicted(target: Any) -> bool:
    """Whether ``target`` asks for each row's predicted class."""
    return isinstance(target, str) and target == "predicted"


def split_target(target: Any, n_outputs: int) -> tuple[int, Any]:
    """For a classifier with several outputs, the one named, and its class or None."""
    index, label = (
        target if isinstance(target, tuple) and len(target) == 2 else (target, None)
    )
    if not isinstance(index, Integral) or not 0 <= int(index) < n_outputs:
        raise ValueError(
            f"The model predicts {n_outputs} labels a row, so target must be an index "
            f"from 0 to {n_outputs - 1}, or a tuple (index, class); got {target!r}."
        )
    return int(index), label


def output_positions(target: Any, n_outputs: int, n_rows: int) -> Indices:
    """For a regressor, the output that ``target`` names in each row."""
    if n_outputs == 1 and (target is None or is_predicted(target)):
        target = 0
    targets = per_row(target, n_rows, "target")
    if targets.dtype.kind not in "iu" or ((targets < 0) | (targets >= n_outputs)).any():
        raise ValueError(
            f"The model is a regressor with {n_outputs} output(s), so target must be "
            f"an index from 0 to {n_outputs - 1}; got {target!r}."
        )
    return targets.astype(np.intp)


def check_rival(target: Any, versus: Any) -> None:
    """Refuse to compare a class with itself in every row."""
    if np.ndim(target) == np.ndim(versus) == 0 and target == versus:
        raise ValueError(f"target and versus are the same class, {versus!r}.")


def describe_rival(versus: Any) -> str:
    """The end of an output's name, where all rows have one rival class."""
    if versus is None or np.ndim(versus) > 0:
        return ""
    return f" versus {np.asarray(versus).item()!r}"


def check_predictions(y: Any, n_rows: int) -> NDArray[Any]:
    """Read ``y`` as a model's precomputed predictions."""
    if y is None:
        raise ValueError(
            "With estimator=None, fit requires y to be passed, but the target y is "
            "None. Pass the model's predictions as y, or the model as estimator."
        )
    labels = column_or_1d(np.asarray(y), warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}.")
    if pd.isna(labels).any():
        raise ValueError("y contains NaN. Give every row a prediction.")
    if labels.dtype == object and "float" in pd.api.types.infer_dtype(labels):
        labels = labels.astype(np.float64)
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("y contains infinity. Give every row a finite prediction.")
    return labels


def are_continuous(predictions: NDArray[Any]) -> bool:
    """Whether precomputed predictions are a regressor's: floats, not all whole."""
    return predictions.dtype.kind == "f" and (predictions != predictions.round()).any()


def warn_of_whole_floats(y: NDArray[Any]) -> None:
    """Two values give the same two groups either way, but more are ambiguous."""
    if y.dtype.kind == "f" and (n_values := len(np.unique(y))) > 2:
        warn(
            f"y holds whole floats, from {y.min():g} to {y.max():g}, which are read as "
            f"{n_values:,} classes. If they are classes, pass y.astype(int). If they "
            "are a regressor's predictions, pass the model as estimator, or pass "
            "y + 0.5, since a shift changes no score."
        )


def merge_classes(classes: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """``classes`` as they are if they hold every label; else all of both, sorted."""
    seen = pd.unique(labels).astype(labels.dtype)
    if set(seen.tolist()) <= set(classes.tolist()):
        return classes
    return np.unique(np.concatenate([classes, seen]) if len(classes) else seen)


def from_one_hot(classes: NDArray[Any], y: Any) -> NDArray[Any]:
    """The class of each row, from a column of zeros and ones for each class."""
    y = y.to_frame().T if isinstance(y, pd.Series) else dense(as_table(y))
    if isinstance(y, pd.DataFrame) and not isinstance(y.columns, pd.RangeIndex):
        y = y.iloc[:, np.argsort(class_positions(classes, y.columns, "A column of y"))]
    marks = np.atleast_2d(y)
    is_one_hot = np.isin(marks, (0, 1)).all() and (marks.sum(axis=1) == 1).all()
    if not is_one_hot or marks.shape[1] != len(classes):
        raise ValueError(
            f"y has shape {marks.shape}. Give each row's class; or a column for each "
            f"of the {len(classes)} classes, with a single 1 in each row."
        )
    return classes[marks.argmax(axis=1)]
