"""Convert an explanation into the object that shap's plots take."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._types import issparse
from . import _cells
from ._images import as_colours, channels_last, is_image
from ._shading import shaded_words, unshaded
from ._view import Viewable

OWN_TARGETS = "each row's target"
_MAX_DENSE_CELLS = 2**24


def to_shap(table: Viewable) -> Any:
    """Convert an explanation that has a row axis and flat features."""
    import shap

    n_rows, n_features = table.shape
    is_sparse = issparse(table.values) or issparse(table.data)
    if is_sparse and n_rows * n_features > _MAX_DENSE_CELLS:
        raise ValueError(
            f"shap's plots need dense arrays, and this sparse Explanation has "
            f"{n_rows:,} rows of {n_features:,} features. Select some first, as in "
            "explanation[explanation.importance().nlargest(100).index].to_shap()."
        )
    data, display_data = (None, None) if table.data is None else _code(table.data)
    has_errors = table.std_errors is not None
    converted = shap.Explanation(
        # Copies, because some of shap's plots write to what they are given.
        values=_cells.dense(table.values).copy(),
        base_values=_bases(table),
        data=data,
        display_data=display_data,
        feature_names=list(table.feature_names),
        output_names=_output_name(table),
        error_std=_cells.dense(table.std_errors).copy() if has_errors else None,
    )
    if table.targets is not None:  # shap has no place for them, and the metrics ask
        converted.targets = np.array(table.targets)
    return converted


def _output_name(table: Viewable) -> str | None:
    """All that shap keeps of the targets when rows are sliced."""
    if table.targets is None:
        return None
    distinct = pd.unique(np.ravel(table.targets))
    return str(distinct[0]) if len(distinct) == 1 else OWN_TARGETS


def to_shap_images(table: Viewable, shape: tuple[int, ...]) -> Any:
    """The same, for flat rows that are images of some shape. Channels come last."""
    import shap

    if not is_image(shape):
        raise ValueError(
            f"Rows of shape {shape} are not images, which have a height, a width, and "
            "maybe 1, 3 or 4 channels before or after."
        )
    data = np.zeros(table.shape) if table.data is None else table.data
    values, pixels = channels_last(table.values, shape), channels_last(data, shape)
    return shap.Explanation(values, _bases(table), as_colours(pixels))


def to_shap_texts(table: Viewable) -> Any:
    """The same, for texts: a row has its own words, each with the space after it."""
    import shap

    values, tokens = np.empty((2, len(table)), dtype=object)
    for i, row in enumerate(table):
        text, words = shaded_words(row)
        starts = [0, *(word.start for word in words[1:])]
        pieces = [text[a:b] for a, b in pairwise([*starts, len(text)])]
        shares = [word.share for word in words] or [0.0]
        if rest := unshaded(row, words):  # or shap would show another output
            pieces, shares = [*pieces, " (other terms)"], [*shares, rest]
        values[i], tokens[i] = np.array(shares), np.array(pieces, dtype=object)
    names = [[token.strip() for token in own] for own in tokens]
    return shap.Explanation(values, _bases(table), tuple(tokens), feature_names=names)


def _bases(table: Viewable) -> np.ndarray:
    bases = table.base_values
    return np.zeros(len(table)) if bases is None else np.array(bases)


def _code(data: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the data as floats and, if some are not numbers, as they were given."""
    frame = pd.DataFrame(data if isinstance(data, pd.DataFrame) else _cells.dense(data))
    frame = frame.infer_objects()
    is_number = frame.dtypes.map(pd.api.types.is_numeric_dtype).to_numpy(bool)
    numbers = np.empty(frame.shape)
    numbers[:, is_number] = frame.loc[:, is_number].to_numpy(float, na_value=np.nan)
    if is_number.all():
        return numbers, None
    shown = frame.to_numpy(object, na_value=np.nan, copy=True)
    for j in np.flatnonzero(~is_number):
        codes = pd.factorize(frame.iloc[:, j], sort=True)[0]
        # shap's scatter looks up labels by code, so "missing" needs a code too.
        numbers[:, j] = np.where(codes < 0, codes.max(initial=-1) + 1, codes)
        shown[:, j] = np.where(codes < 0, "missing", shown[:, j].astype(str))
    return numbers, shown
