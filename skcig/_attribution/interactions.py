"""Interactions: how each attribution depends on where each other feature is held."""

import numpy as np

from .._types import Array, Mask

_MOST_CELLS = 2**28


def check_size(n_rows: int, n_features: int) -> None:
    """Refuse a result that is too large to hold."""
    if n_rows * n_features**2 > _MOST_CELLS:
        n_most = _MOST_CELLS // n_features**2
        advice = (
            f"Explain at most {n_most:,} rows at a time"
            if n_most
            else "Select fewer columns before the model"
        )
        raise ValueError(
            f"The interactions of {n_features:,} features in {n_rows:,} rows "
            f"would take {8e-9 * n_rows * n_features**2:,.1f} GB, and the limit is "
            f"{8e-9 * _MOST_CELLS:.1f} GB. {advice}; features= keeps to the pairs that "
            "you need, though every row still has its whole matrix."
        )


def matrices(effects: Array, values: Array, is_named: Mask) -> Array:
    """Symmetric matrices, each line of which adds up to that feature's value.

    ``effects[:, j, i]`` is twice what holding feature j adds to the attribution of i.
    Only the pairs with a named feature are kept.
    """
    diagonal = np.arange(len(is_named))
    pairs = (effects + effects.transpose(0, 2, 1)) / 4
    pairs[:, ~(is_named | is_named[:, None])] = 0
    pairs[:, diagonal, diagonal] = 0
    pairs[:, diagonal, diagonal] = values - pairs.sum(axis=2)
    return pairs
