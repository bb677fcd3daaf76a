"""Means over the rows, by cohort, with intervals for the sampling of those rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .._inputs import check_sample_weight
from .._inputs.labels import check_paired
from .._types import Array, Indices, issparse
from .._warnings import warn
from . import _cells
from ._export import as_series
from ._references import start_apart
from ._view import Viewable

_MAX_COHORTS = 1000
_COLUMNS = [m + end for m in ("mean", "importance") for end in ("", "_low", "_high")]


def row_weights(table: Viewable, sample_weight: Any) -> Array:
    """Read the user's weights for the rows of an explanation."""
    _check_paired(table, sample_weight, "sample_weight")
    return check_sample_weight(sample_weight, len(table))


def average(cells: Any, weights: Array) -> Array:
    """Average each column of a dense or a sparse table."""
    if _cells.is_repeated(cells):
        return np.array(cells[0])
    return np.ravel(weights @ cells) / weights.sum()


def summarise(table: Viewable, by: Any, sample_weight: Any) -> pd.DataFrame:
    """Do the work of ``Explanation.summary``, for one that has a row axis."""
    if len(table) == 0:
        raise ValueError("This Explanation has no rows, so it has no summary.")
    weights = row_weights(table, sample_weight)
    features = pd.Index(list(table.feature_names), name="feature")
    if by is None:
        return pd.DataFrame(_statistics(table.values, weights), features, _COLUMNS)
    codes, cohorts = _cohorts(table, by)
    kept = np.unique(codes[weights > 0])  # a row of weight 0 is not there
    members = [np.flatnonzero(codes == code) for code in kept]
    if (tags := table._reference) is not None and any(
        start_apart(tags[members[0]], tags[rows]) for rows in members[1:]
    ):
        warn(
            "The cohorts start from the baselines of different explainers, groups of "
            "context or fixed values, so their means do not compare. To compare them, "
            "explain all the rows with one explainer that has neither of the last."
        )
    parts = [_statistics(table.values[rows], weights[rows]) for rows in members]
    index = pd.MultiIndex.from_product(
        [cohorts[kept], features], names=["cohort", "feature"]
    )
    return pd.DataFrame(np.vstack(parts), index, _COLUMNS)


def _check_paired(table: Viewable, other: Any, name: str) -> None:
    cure = (
        f"Pair them by label with {name}.loc[X.index], where X is what was explained, "
        f"or by position with {name}.to_numpy()."
    )
    check_paired(table._given_index, other, name, rows_name="The rows", cure=cure)


def _cohorts(table: Viewable, by: Any) -> tuple[Indices, pd.Index]:
    """Number each row's cohort, in sorted order. Missing values are the last one."""
    if isinstance(by, str):
        j = _cells.feature_position(by, table.feature_names)
        if not _cells.has_values(table.data, j):
            raise ValueError(
                f"This Explanation holds no values of {by!r}. Pass a label for each "
                "row, as in by=X[column]."
            )
        labels = _cells.column(table.data, j)
    elif np.shape(by) == (len(table),):
        _check_paired(table, by, "by")
        labels = as_series(by)
    else:
        raise ValueError(
            f"by must be a feature's name, or a label for each of the {len(table):,} "
            f"rows, but has shape {np.shape(by)}."
        )
    if not isinstance(labels.dtype, np.dtype | pd.CategoricalDtype):
        labels = labels.astype(object)  # since pandas cannot sort all of Arrow's types
    if (n_cohorts := labels.nunique()) > _MAX_COHORTS:
        raise ValueError(
            f"{f'by={by!r}' if isinstance(by, str) else 'by'} makes {n_cohorts:,} "
            f"cohorts, and the limit is {_MAX_COHORTS:,}. Put numbers into bands, as "
            "with pandas.qcut(column, 4), or merge the rare levels."
        )
    codes, cohorts = pd.factorize(labels, sort=True)
    if (codes < 0).any():
        codes = np.where(codes < 0, len(cohorts), codes)
        cohorts = pd.Index([*cohorts, np.nan], dtype=object, tupleize_cols=False)
    return codes, cohorts


def _statistics(values: Any, weights: Array) -> Array:
    """The columns of a summary, for one cohort."""
    size, low, high = _mean_with_interval(abs(values), weights, are_sizes=True)
    signed = _mean_with_interval(values, weights)
    return np.column_stack([*signed, size, np.maximum(low, 0), high])


def _mean_with_interval(
    values: Any, weights: Array, *, are_sizes: bool = False
) -> tuple[Array, Array, Array]:
    """Student's 95% interval, lengthened on the side of a long tail.

    Attributions are skewed, and a sample that lacks the rare large ones has both a
    low mean and a low variance. So Student's interval alone falls short on that side.
    """
    mean, n = average(values, weights), weights.sum()
    if n < 2:
        return mean, mean * np.nan, mean * np.nan
    variance, third = _central_moments(values, weights, mean)
    cubed = variance**1.5
    skew = np.divide(third, cubed, out=np.zeros_like(mean), where=cubed > 0)
    if are_sizes:
        # A few rows hide their skew, so grant sizes at least that of a gamma law.
        skew = np.maximum(skew, 2 * np.sqrt(variance) / np.where(mean > 0, mean, 1))
    error, t = np.sqrt(variance / (n - 1)), stdtrit(n - 1, 0.975)
    # Hall's transformation of the t statistic, u + a u² + a² u³/3 + a/2, has no skew.
    # This is its inverse at -t, written so that a = 0 needs no case of its own.
    a = np.abs(skew) / (3 * np.sqrt(n))
    root = np.cbrt(1 - 3 * a * (t + a / 2))
    longer = 3 * (t + a / 2) / (root**2 + root + 1)
    longer = np.maximum(longer, t)
    below, above = np.where(skew < 0, longer, t), np.where(skew > 0, longer, t)
    return mean, mean - below * error, mean + above * error


def _central_moments(values: Any, weights: Array, mean: Array) -> Array:
    """The second and third moments of each column about its mean."""
    sums = np.zeros((2, len(mean)))
    if issparse(values):
        cells = values.tocoo()
        gaps, held = cells.data - mean[cells.col], weights[cells.row]
        zeros = np.maximum(weights.sum() - np.bincount(cells.col, held, len(mean)), 0)
        for total, power in zip(sums, (2, 3)):
            total += np.bincount(cells.col, held * gaps**power, len(mean))
            total += zeros * (-mean) ** power
    else:
        for rows in _cells.row_chunks(values.shape):
            gaps = values[rows] - mean
            squares = gaps * gaps
            sums += weights[rows] @ squares, weights[rows] @ (squares * gaps)
    return sums / weights.sum()
