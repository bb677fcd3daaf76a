"""A regressor's rows as two weighted classes: predicted high, and predicted low.

The deviations from the mean prediction f̄ cancel, Σ (fᵢ − f̄)₊ = Σ (f̄ − fᵢ)₊, so

    Σ (fᵢ − f̄) K(x, Xᵢ) / Σ (fᵢ − f̄)₊

is a mean of K over the rows above f̄ less one over the rows below it, in which a row
weighs |fᵢ − f̄|. That is the paper's score, for two classes with sample weights.
"""

import numpy as np

from .._types import Array, Indices

#: The two classes, as the sign of a prediction's deviation from the mean.
SIDES = np.array([-1, 1])


def mean_prediction(predictions: Array, frequencies: Array) -> float:
    """The weighted mean, which rounding cannot move off a constant prediction."""
    seen = predictions[frequencies > 0]
    mean = np.average(predictions, weights=frequencies)
    return float(np.clip(mean, seen.min(), seen.max()))


def split_at_mean(predictions: Array, frequencies: Array) -> tuple[Indices, Array]:
    """Each row's side, and its weight there.

    The weights of a side add up to its frequencies, so they still count rows, and
    predictions of 0 and 1 leave the frequencies as they were.
    """
    deviations = predictions - mean_prediction(predictions, frequencies)
    is_high = deviations >= 0
    weights = frequencies.copy()
    for side in (is_high, ~is_high):
        if (emphasis := frequencies[side] * np.abs(deviations[side])).any():
            weights[side] = emphasis / emphasis.sum() * frequencies[side].sum()
    return SIDES[is_high.astype(np.intp)], weights
