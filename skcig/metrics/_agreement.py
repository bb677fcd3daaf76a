"""How far two explanations of the same rows agree."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .._chunks import rows_per_chunk, slices
from .._inputs import dense
from .._inputs.labels import check_paired
from .._inputs.rows import check_same_rows
from .._masking import ranks_of
from .._parameters import check_number
from .._types import Array, issparse
from ._given import names_of, rows_in, rows_of, values_of


def agreement(a: Any, b: Any, *, k: int = 5) -> pd.Series:
    """Compare two explanations of the same rows, overall and row by row.

    Parameters
    ----------
    a, b : Explanation, frame, array or sparse matrix of shape (n_rows, n_features)
        The attributions; shap's explanations will do too. If both name their
        features, they are matched by name. Rows go by position, and are refused if
        their labels or their targets disagree.
    k : int, default=5
        How many of each row's largest absolute attributions to compare.

    Returns
    -------
    agreement : Series
        - ``pearson``, ``spearman``: correlations between the features' importances,
          their mean absolute attributions;
        - ``cosine``: the median, over the rows, of the cosine similarity;
        - ``top_k_overlap``: the mean share of a row's top ``k`` that both have.
          Features with attribution 0 are never among the top.

    Examples
    --------
    >>> from skcig.metrics import agreement
    >>> a = [[3.0, -2.0, 1.0], [4.0, 0.5, 1.0]]
    >>> b = [[3.0, -1.0, 2.0], [4.0, 0.5, 1.0]]
    >>> agreement(a, b, k=2).round(2).to_dict()
    {'pearson': 0.94, 'spearman': 0.5, 'cosine': 0.96, 'top_k_overlap': 0.75}
    """
    check_number("k", k, "[1, inf)", integer=True)
    first, second = _matched(a, b)
    n_rows, n_features = first.shape
    importance, cosines, overlaps = np.zeros((2, n_features)), [], []
    for rows in slices(n_rows, rows_per_chunk(n_features)):
        x, y = dense(first[rows]), dense(second[rows])
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise ValueError("The attributions contain NaN or infinity.")
        importance += np.abs(x).sum(axis=0), np.abs(y).sum(axis=0)
        cosines.append(_cosines(x, y))
        overlaps.append(_overlaps(x, y, k))
    importances = pd.DataFrame(importance.T)
    return pd.Series(
        {
            "pearson": importances.corr("pearson").iloc[0, 1],
            "spearman": importances.corr("spearman").iloc[0, 1],
            "cosine": np.median(np.concatenate(cosines)),
            "top_k_overlap": np.concatenate(overlaps).mean(),
        }
    )


def _matched(a: Any, b: Any) -> tuple[Any, Any]:
    (first, names), (second, others) = _read(a), _read(b)
    if names is not None and others is not None and not names.equals(others):
        if len(unmatched := names.symmetric_difference(others)):
            raise ValueError(
                f"The features {unmatched[:10].tolist()} are in one explanation only."
            )
        second = second[:, others.get_indexer(names)]
    if first.shape != second.shape or 0 in first.shape:
        raise ValueError(
            "The explanations must cover the same rows and features, but have shapes "
            f"{first.shape} and {second.shape}."
        )
    check_paired(
        rows_of(a),
        rows_of(b),
        "b",
        rows_name="a",
        cure="Pair them by label with b.loc[a.index], on their to_frame() if they are "
        "Explanations, or by position with np.asarray(b).",
    )
    check_same_rows(rows_in(a), rows_in(b, names_of(a)), "a and b")
    ours, theirs = (getattr(each, "targets", None) for each in (a, b))
    if ours is not None and theirs is not None and not np.all(ours == theirs):
        raise ValueError(
            "The explanations are of different classes or outputs in some rows, so "
            "their signs do not compare. Explain the second with target=a.targets."
        )
    return first, second


def _read(given: Any) -> tuple[Any, pd.Index | None]:
    """A matrix with a line for each row, and the names of its columns."""
    if isinstance(given, pd.Series):  # one row, or importances
        given = given.to_frame().T
    values, names = values_of(given), names_of(given)
    is_row = values.ndim < 2 or (names is not None and prod(values.shape) == len(names))
    values = values.reshape(1 if is_row else values.shape[0], -1)
    return values.tocsr() if issparse(values) else values, names


def _cosines(x: Array, y: Array) -> Array:
    """Two rows of zeros agree; one row of zeros does not."""
    norms = np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1)
    both_zero = (x == y).all(axis=1).astype(np.float64)
    return np.divide((x * y).sum(axis=1), norms, out=both_zero, where=norms > 0)


def _overlaps(x: Array, y: Array, k: int) -> Array:
    ours, theirs = ((ranks_of(np.abs(each)) < k) & (each != 0) for each in (x, y))
    size = np.maximum(ours.sum(axis=1), theirs.sum(axis=1))
    return np.where(size > 0, (ours & theirs).sum(axis=1) / np.maximum(size, 1), 1.0)
