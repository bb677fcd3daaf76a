"""Convert an explanation into the object that shap's plots take."""

from typing import Any

import numpy as np
import pandas as pd

from .._types import issparse
from . import _cells
from ._view import Viewable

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
    has_base, has_errors = table.base_values is not None, table.std_errors is not None
    return shap.Explanation(
        # Copies, because some of shap's plots write to what they are given.
        values=_cells.dense(table.values).copy(),
        base_values=np.array(table.base_values) if has_base else np.zeros(n_rows),
        data=data,
        display_data=display_data,
        feature_names=list(table.feature_names),
        error_std=_cells.dense(table.std_errors).copy() if has_errors else None,
    )


def _code(data: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the data as floats and, if some are not numbers, as they were given."""
    frame = pd.DataFrame(data.toarray() if issparse(data) else data)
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
