"""Sample weights, which are frequencies: a weight of 2 is a row given twice."""

from typing import Any

import numpy as np

from .._types import Array


def check_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    """Return one finite, non-negative weight a row; ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.array(np.asarray(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, expected ({n_rows},)."
        )
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("sample_weight must be finite and non-negative.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one row needs weight.")
    return weights
