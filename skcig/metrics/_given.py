"""Attributions as users hold them: arrays, frames, and skcig's or shap's results."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._explanation._scales import LOSSES, falls_as_output_rises, outputs_of, unit
from .._explanation._shap import OWN_TARGETS
from .._explanation.explanation import Explanation
from .._inputs import Schema, take_columns
from .._inputs.classes import class_positions
from .._inputs.labels import check_paired, displaced
from .._masking import Response
from .._types import Indices, Mask, Matrix, issparse
from .._warnings import warn


def values_of(given: Any) -> Matrix:
    """The attributions alone, in the shape that they have."""
    values = given.values if hasattr(given, "base_values") else given
    return values.tocsr() if issparse(values) else np.asarray(values, dtype=np.float64)


def names_of(given: Any) -> pd.Index | None:
    """The names of the features, as text, if they have any."""
    names = getattr(given, "feature_names", getattr(given, "columns", None))
    return None if names is None else pd.Index(list(map(str, names)))


def rows_of(given: Any) -> Any:
    """A frame with the labels of the rows, if they have any; else what was given."""
    labels = given._given_index if isinstance(given, Explanation) else None
    return given if labels is None else pd.DataFrame(index=labels)


def rows_in(given: Any, order: Any = None) -> Any:
    """The table that was explained, if it is known; with its columns in this order."""
    if not hasattr(given, "base_values"):
        return None
    rows, names = given.data, names_of(given)
    is_table = isinstance(rows, pd.DataFrame | np.ndarray) and rows.ndim == 2
    if is_table and names is not None and order is not None and names.is_unique:
        positions = names.get_indexer(order)
        return take_columns(rows, positions) if (positions >= 0).all() else rows
    return rows


def signed(given: Any, X: Any, response: Response, targets: NDArray[Any]) -> Matrix:
    """A value for each cell of ``X``, higher where it speaks for its row's target."""
    values, schema = values_of(given), response.model.schema
    explanation = given if hasattr(given, "base_values") else None
    n_rows, n_features = len(targets), len(schema.names)
    shape = (n_rows, *schema.row_shape)
    if values.shape[:-1] == shape:
        layers = _layers(response, targets, values.shape[-1])
        if layers is not None:
            values, explanation = values[np.arange(n_rows), ..., layers], None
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
    cure = "Pass X as it was explained, or pass attributions as an array."
    check_paired(X, rows_of(given), "attributions", cure=cure)
    values = _in_order(values.reshape(n_rows, n_features), names_of(given), schema)
    is_unnamed = explanation is None or getattr(explanation, "targets", 0) is None
    if is_unnamed and values_of(given).shape in (values.shape, shape):
        _warn_if_for_one_class(values, response.model.classes, targets)
    signs = np.where(_against(explanation, response, targets), -1.0, 1.0)
    return sparse.diags_array(signs, format="csr") @ values


def _warn_if_for_one_class(values: Matrix, classes: Any, targets: NDArray[Any]) -> None:
    """Sums that part two classes at 0 are those of one class's output in all rows."""
    if classes is None or len(classes) != 2:
        return
    sums = values @ np.ones(values.shape[1])
    for label in classes.tolist():
        own, others = sums[targets == label], sums[targets != label]
        if min(len(own), len(others)) < 5 or np.median(others) >= 0:
            continue
        if np.quantile(others, 0.9) < np.quantile(own, 0.1):
            warn(
                "Attributions that name no class are taken to speak for each row's "
                f"target, but these seem to speak for {label!r} in all rows, as those "
                "of transform do. Pass an Explanation of the classifier itself."
            )


def _layers(response: Response, targets: NDArray[Any], n: int) -> Indices | int | None:
    """Where the targets are on a last axis, if it is of ``n`` classes or outputs."""
    output, classes = response.output, response.model.classes
    if classes is not None and len(classes) == n:
        return class_positions(classes, targets, "target")
    return output if output is not None and output < n else None


def _in_order(values: Matrix, names: pd.Index | None, schema: Schema) -> Matrix:
    """Put named attributions in the order of the table's columns."""
    if names is None:
        return values
    if not schema.is_frame:
        is_all = set(names) == set(schema.names)
        return values[:, names.get_indexer(schema.names)] if is_all else values
    # Columns that are labelled 0, 1, ... are known as x0, x1, ... too.
    for columns in (list(schema.names), list(map(str, schema.template.columns))):
        if set(names) == set(columns):
            return values[:, names.get_indexer(columns)]
    is_numbered = names.tolist() == [str(j) for j in range(len(names))]
    if not is_numbered and (moved := displaced(names, schema.names)):
        raise ValueError(
            "Not all the features of attributions are columns of X, so they cannot be "
            f"matched by name; nor by position, since {moved[0]!r} is in another "
            "place. Give both the same names."
        )
    return values


def _against(explanation: Any, response: Response, targets: NDArray[Any]) -> Mask:
    """The rows in which a positive attribution speaks against the target."""
    output, classes = response.output, response.model.classes
    if response.mean is not None:
        explained = outputs_of(explanation)
        if output is not None and explained is not None and np.any(explained != output):
            raise ValueError(
                f"The Explanation is of another output than target={output}. Explain "
                "that one, or pass the index of its own as target."
            )
        is_ours = isinstance(explanation, Explanation)
        falls = is_ours and falls_as_output_rises(explanation, output)
        if is_ours and output is None and explanation.targets is not None:
            return (targets < 0) ^ _are_of_first_class(explanation.targets)
        return (targets < 0) ^ falls
    second = classes[1] if classes is not None and len(classes) == 2 else None
    explained = (
        None if explanation is None else _classes_of(explanation, classes, second)
    )
    if isinstance(explanation, Explanation) and explained is not None:
        _check_classes(explanation, classes, targets)
    other = targets != (targets if explained is None else explained)
    if other.any() and (second is None or not _are_opposite(response, classes)):
        raise ValueError(
            "The Explanation is of other classes than target. Pass "
            "target=explanation.targets, or explain with target='predicted'."
        )
    return other


def _are_opposite(response: Response, classes: Any) -> bool:
    """Whether two classes exclude each other, as two labels of one row do not."""
    rows = response.model.sample
    total = sum(response(rows, np.repeat(c, rows.shape[0])) for c in classes[:, None])
    return bool(np.allclose(total, 1, atol=0.02))


def _are_of_first_class(explained: Any) -> Mask:
    """A model's one column speaks for the second of two classes, numbered 0 and 1."""
    labels = set(np.ravel(explained).tolist())
    if len(labels) > 1 and labels != {0, 1}:
        raise ValueError(
            "The Explanation is of several classes, but the model gives one number a "
            "row. Explain the class of that number, or pass the classifier itself."
        )
    return np.ravel(explained).astype(object) == 0


def _check_classes(explanation: Explanation, classes: Any, targets: Any) -> None:
    """A function's classes are the positions of its columns, and not their labels."""
    explained, outputs = explanation.targets, explanation.outputs
    cause = (
        "The targets of a function's Explanation are the positions of its columns, "
        "and not the model's classes. Explain the classifier itself."
    )
    if classes is not None and not {*np.ravel(explained)} <= {*classes}:
        raise ValueError(f"The model lacks a class of the Explanation. {cause}")
    if outputs is not None:
        own, others = outputs[targets == explained], outputs[targets != explained]
        if min(len(own), len(others)) >= 5 and own.max() < others.min():
            warn(f"The Explanation's outputs are lowest for its own class. {cause}")


def _classes_of(explanation: Any, classes: Any, default: Any) -> Any:
    """The classes that it explains. shap's results at most name their one output."""
    if hasattr(explanation, "targets"):
        return explanation.targets
    name = getattr(explanation, "output_names", None)
    if classes is None or not isinstance(name, str):
        return default
    if name == OWN_TARGETS:
        raise ValueError(
            "A slice of to_shap() no longer says which class each row explains. Slice "
            "the Explanation itself, and pass that."
        )
    named = (c for k, c in enumerate(classes) if name in (str(c), f"Output {k}"))
    return next(named, default)
