"""Explaining through scikit-learn's machinery: searches, Pipelines and folds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import clone
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._base import BaseExplainer
from ._explanation.explanation import Explanation
from ._inputs import Schema, as_table, dense, is_documents, take_columns, take_rows
from ._inputs.labels import check_paired
from ._inputs.mixing import same_cells
from ._model.anatomy import Anatomy, run_steps
from ._model.fitting import is_fitted
from ._types import Indices, Table, issparse
from ._warnings import warn

_N_COMPARED = 256  # rows and columns, in which the features of folds are compared
_N_REVERSED = 8
_ALIKE = 0.9  # the least rank correlation of one feature in two folds


def explain(
    estimator: Any, X: Any, *, target: Any = None, versus: Any = None
) -> Explanation:
    """Explain rows with a fitted explainer, or the one in a search or Pipeline.

    The steps before the explainer are applied to ``X`` first, so the attributions are
    those of the columns that reach it. To get them for the original columns, put the
    steps inside the explainer's model instead.

    Parameters
    ----------
    estimator : explainer, Pipeline or search
        A fitted explainer, or a fitted Pipeline or search that holds one.
    X : array-like, frame, sparse matrix, documents, Series, dict or str
        One row or many. Columns are matched by name, if the first step recorded any.
    target : label, "predicted" or array-like of shape (n_rows,), default=None
        The class, or a regressor's output, to explain.
    versus : label, default=None
        Explain the target's lead over this class.

    Returns
    -------
    explanation : Explanation

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skcig import CIGExplainer, explain
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> pipeline = make_pipeline(StandardScaler(), CIGExplainer(Ridge())).fit(X, y)
    >>> explain(pipeline, X).importance().idxmax()
    's5'
    """
    steps, explainer = _find_explainer(estimator)
    if not steps:
        return explainer.explain(X, target=target, versus=versus)
    check_is_fitted(explainer)
    schema = _input_schema(steps[0], X)
    table, single = schema.arrange(X)
    features = run_steps(steps, _for_steps(X, table, schema))
    if isinstance(X, pd.Series) and single:
        _check_whole_numbers(steps, table, features)
    elif not single:
        _check_order(steps, _for_steps(X, table, schema))
    for name, labels in () if single else (("target", target), ("versus", versus)):
        check_paired(X, labels, name)
    # The steps may have dropped the labels, or made up others.
    target, versus = (
        each.to_numpy() if isinstance(each, pd.Series) else each
        for each in (target, versus)
    )
    explanation = explainer.explain(features, target=target, versus=versus)
    if schema.is_documents:
        explanation = replace(explanation, documents=table)
    if not hasattr(explainer, "feature_names_in_") and (names := _names_out(steps)):
        explanation = replace(explanation, feature_names=np.array(names, dtype=object))
    data = explanation.data
    if isinstance(table, pd.DataFrame) and type(data) is np.ndarray and data.ndim == 2:
        # Keep the user's row labels, which steps that return arrays have dropped.
        data = pd.DataFrame(data, table.index, explanation.feature_names)
        explanation = replace(explanation, data=data)
    return explanation._of_rows(X, single)


def cross_val_explain(
    explainer: Any, X: Any, y: Any, *, cv: Any = 5, groups: Any = None
) -> Explanation:
    """Explain each row by a model that was trained without it.

    Parameters
    ----------
    explainer : explainer, Pipeline or search
        With an unfitted model. It is cloned and fitted for each fold.
    X : array-like, frame or sparse matrix, of n_rows rows
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    cv : int, cross-validation generator or iterable, default=5
        As in scikit-learn's ``cross_val_predict``: each row is in one test fold.
    groups : array-like of shape (n_rows,), default=None
        For a splitter such as ``GroupKFold``.

    Returns
    -------
    explanation : Explanation
        In the order of ``X``. Each row has the base value of its own fold.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skcig import CIGExplainer, cross_val_explain
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> cross_val_explain(CIGExplainer(Ridge(alpha=0.1)), X, y).importance().idxmax()
    'bmi'
    """
    inner = explainer
    while not isinstance(inner, BaseExplainer):  # it is unfitted, and so not opened
        is_pipeline = isinstance(inner, Pipeline)
        inner = inner[-1] if is_pipeline else getattr(inner, "estimator", None)
        if inner is None:
            raise TypeError(f"There is no explainer in {explainer!r}.")
    if inner.estimator is not None and is_fitted(inner.estimator):
        raise ValueError(
            "The explainer's model is fitted, and is never trained again, so no row "
            "would be out of fold. Pass an unfitted one, such as sklearn.clone(model)."
        )
    if frozen := [k for k, v in inner.get_params().items() if _is_frozen_model(v)]:
        warn(
            f"{frozen[0]} is frozen, and so is not trained again for each fold. If it "
            "was trained on these rows, they are not out of fold: pass it unfitted."
        )
    check_paired(X, y, "y")
    check_paired(X, groups, "groups")
    rows, outcomes = _as_rows(X), _as_rows(y)
    stratifies = inner.estimator is None or is_classifier(inner.estimator)
    folds = list(check_cv(cv, y, classifier=stratifies).split(rows, y, groups))
    order = np.concatenate([test for _, test in folds])
    if not np.array_equal(np.sort(order), np.arange(rows.shape[0])):
        raise ValueError(
            "cv must put each row in exactly one test fold, as KFold does."
        )
    parts, first = [], None
    for train, test in folds:
        own = clone(explainer).fit(_take(rows, train), _take(outcomes, train))
        parts.append(explain(own, _take(rows, test)))
        if steps := _find_explainer(own)[0]:
            made = _made_features(steps, rows, parts[-1].feature_names)
            _check_same_features(made, first := made if first is None else first)
    return Explanation.concat(parts)[np.argsort(order)]._of_rows(X, single=False)


def _made_features(steps: tuple[Any, ...], rows: Any, names: Any) -> pd.DataFrame:
    """The numbers that steps make of some rows, but for those named after a column."""
    some = _take(rows, np.arange(rows.shape[0])[:: -(-rows.shape[0] // _N_COMPARED)])
    table = as_table(run_steps(steps, some))
    if table.shape[1:] != (len(names),):  # texts, images or terms, named by a model
        return pd.DataFrame()
    is_new = ~np.isin(names, list(getattr(rows, "columns", ())))
    columns = np.flatnonzero(is_new)[:_N_COMPARED]
    frame = pd.DataFrame(dense(take_columns(table, columns))).infer_objects()
    return frame.set_axis(names[columns], axis=1).select_dtypes("number")


def _check_same_features(made: pd.DataFrame, first: pd.DataFrame) -> None:
    """A name must mean one feature in all folds, though each may scale it its way."""
    with np.errstate(all="ignore"):  # a constant is like any other
        likeness = made.rank().corrwith(first.rank()).abs()
    if unlike := likeness.index[likeness < _ALIKE].tolist():
        raise ValueError(
            f"The steps before the explainer make other features under the names "
            f"{unlike[:5]} in each fold, so these cannot be joined. Put the steps "
            "inside the explainer's model, to explain the columns of X."
        )


def _is_frozen_model(part: Any) -> bool:
    is_frozen = isinstance(part, FrozenEstimator)
    return is_frozen and (is_classifier(part) or is_regressor(part))


def _check_whole_numbers(steps: tuple[Any, ...], row: pd.DataFrame, own: Any) -> None:
    """A row's integers are floats in a Series, and the steps may tell 3 from 3.0."""
    floats = row.select_dtypes("float")
    whole = floats.columns[((floats % 1 == 0) & (floats.abs() < 2**63)).all()]
    try:
        other = run_steps(steps, row.astype(dict.fromkeys(whole, int)))
    except Exception:  # then they were not integers
        return
    ours, theirs = (dense(as_table(each)) for each in (own, other))
    if ours.shape != theirs.shape or not same_cells(ours, theirs).all():
        raise ValueError(
            f"The steps tell integers from floats in some of {whole.tolist()}, and a "
            "Series does not say which these were. Pass a frame, as in X.iloc[[i]]."
        )


def _check_order(steps: tuple[Any, ...], rows: Any) -> None:
    """A step that sorts the rows gives them back in one order, whichever they had."""
    some = np.arange(min(rows.shape[0], _N_REVERSED))
    try:
        ahead, back = (
            _first_columns(run_steps(steps, _take(_as_rows(rows), own)))
            for own in (some, len(some) - 1 - some)
        )
        turned = take_rows(back, some[::-1])
        sorts = same_cells(ahead, back).all() and not same_cells(ahead, turned).all()
    except Exception:  # a step may need more rows
        return
    if sorts:
        raise ValueError(
            "A step before the explainer sorts the rows, so they no longer pair with "
            "those of X. Sort X yourself, and take that step out of the Pipeline."
        )


def _first_columns(features: Any) -> Table:
    table = as_table(features)
    return dense(take_columns(table, np.arange(min(table.shape[1], _N_COMPARED))))


def _as_rows(items: Any) -> Any:
    """Something whose rows can be taken by position."""
    if hasattr(items, "shape"):
        return items.tocsr() if issparse(items) else items
    # A list of labels keeps its integers, which a table would make floats.
    is_flat = np.ndim(items) == 1 and np.isscalar(items[0])
    return np.asarray(items) if is_flat else as_table(items)


def _take(rows: Any, positions: Indices) -> Any:
    return getattr(rows, "iloc", rows)[positions]


def _find_explainer(estimator: Any) -> tuple[tuple[Any, ...], Any]:
    anatomy = Anatomy.of(estimator)
    parts = (*anatomy.steps, anatomy.final)
    for position in reversed(range(len(parts))):
        if isinstance(parts[position], BaseExplainer):
            return parts[:position], parts[position]
    if hasattr(estimator, "refit"):
        check_is_fitted(estimator)
    raise TypeError(
        f"There is no explainer in this {type(estimator).__name__}. To explain a "
        "model, call CIGExplainer(model).fit(X_train).explain(X)."
    )


def _input_schema(first: Any, X: Any) -> Schema:
    """As much of the form of a Pipeline's input as its first step, or ``X``, tells."""
    if hasattr(first, "feature_names_in_"):
        template = pd.DataFrame(columns=first.feature_names_in_)
    elif hasattr(first, "n_features_in_"):
        template = np.empty((0, first.n_features_in_))
    elif isinstance(X, str | bytes):
        return Schema.of_documents()
    else:
        is_record = isinstance(X, dict) and not any(map(np.ndim, X.values()))
        if is_documents(table := as_table([X] if is_record else X)):
            return Schema.of_documents()
        template = pd.DataFrame(columns=X.index) if isinstance(X, pd.Series) else table
        template = template[:0] if template.ndim > 1 else np.empty((0, len(table)))
    return Schema(template, template.shape[1:])


def _for_steps(X: Any, table: Table, schema: Schema) -> Any:
    """A frame with the right columns as it is, polars or not; else its table."""
    if isinstance(table, pd.DataFrame):
        return X if list(getattr(X, "columns", ())) == list(table.columns) else table
    if schema.is_frame and isinstance(table, np.ndarray):
        return pd.DataFrame(table, columns=schema.template.columns).infer_objects()
    return table


def _names_out(steps: tuple[Any, ...]) -> list[str]:
    """The names of the last step's output, as far as the steps know them."""
    names = None
    for step in steps:
        known = hasattr(step, "get_feature_names_out")
        names = step.get_feature_names_out(names) if known else None
    return [] if names is None else list(names)
