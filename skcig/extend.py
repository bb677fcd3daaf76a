"""Teach skcig a model that it does not know, by describing it in a few pieces.

A *reader* is a function from a fitted model to its description. skcig reads
scikit-learn's meta-estimators in the same way. See :ref:`extending`.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ._engines.base import UnsupportedModelError
from ._engines.trees.arrays import Tree
from ._ig import IGExplainer
from ._inputs import as_table, dense, take_rows
from ._model.pieces import (
    Beside,
    Chain,
    Columnwise,
    Differentiable,
    Linear,
    Link,
    Model,
    Passthrough,
    Sum,
    Trees,
)
from ._model.registry import REGISTRATIONS, Registration

__all__ = [
    "Beside",
    "Chain",
    "Columnwise",
    "Differentiable",
    "Linear",
    "Link",
    "Model",
    "Passthrough",
    "Sum",
    "Tree",
    "Trees",
    "UnsupportedModelError",
    "check_reader",
    "register",
]

_N_ROWS, _N_STEPS, _TOLERANCE = 4, 2000, 0.05


def register(
    cls: type | str,
    reader: Callable[[Any, Any], Any],
    predict: Callable[[Any, Any], Any] | None = None,
) -> None:
    """Tell skcig how to read the models of a class, and if need be how to call them.

    A later reader comes before an earlier one, and before skcig's own. Register it
    again in any process that loads or runs the explainer.

    Parameters
    ----------
    cls : type or str
        The class; its subclasses too. A name such as ``"package.Class"``, with no
        module between the two, spares importing the package.
    reader : callable
        ``reader(model, X)`` gets the fitted model and a few rows of its input. It
        returns a piece that gives a regressor's prediction, or a classifier's decision
        values or probabilities; or a dict from the names of those methods to pieces; or
        None, to pass. For a setting that it cannot describe, it raises
        :class:`UnsupportedModelError`.
    predict : callable, default=None
        ``predict(model, X)`` calls a model that lacks scikit-learn's methods. It
        returns predictions or, if the model has ``classes_``, probabilities.

    Examples
    --------
    >>> from skcig import IGExplainer, extend
    >>> class Total:
    ...     def run(self, X):
    ...         return X.sum(axis=1)
    >>> def read(model, X):
    ...     return extend.Linear([1.0] * X.shape[1])
    >>> extend.register(Total, read, predict=Total.run)
    >>> IGExplainer(Total()).fit([[0.0, 1.0], [2.0, 5.0]]).engine_
    'linear'
    """
    functions = [reader] if predict is None else [reader, predict]
    if not isinstance(cls, type | str) or not all(map(callable, functions)):
        given = ", ".join(map(repr, [cls, *functions]))
        raise TypeError(f"register takes a class and a function or two, got {given}.")
    REGISTRATIONS.insert(0, Registration(cls, reader, predict))


def check_reader(model: Any, X: Any) -> pd.DataFrame:
    """Check that a model is read, and that each column gets the credit that it should.

    The description must give the model's own output on every row of ``X``. Its
    attributions for a few rows must then be within 5% of the black box's, which shares
    nothing with it, at 2,000 steps.

    Parameters
    ----------
    model : object
        A fitted model, or a Pipeline or meta-estimator that holds one.
    X : array-like, frame or sparse matrix
        Rows as the model takes them: a few hundred that show all its behaviours.

    Returns
    -------
    stages : DataFrame
        What the explainers' ``stages_`` would be.

    Raises
    ------
    AssertionError
        If the check fails, with the reason.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skcig.extend import check_reader
    >>> X, y = load_diabetes(return_X_y=True)
    >>> check_reader(Ridge().fit(X, y), X)["engine"].tolist()
    ['linear']
    """
    rows = take_rows(as_table(X), slice(_N_ROWS))
    baseline = take_rows(as_table(X), slice(-_N_ROWS, None))
    explainer = IGExplainer(model, baseline=baseline)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The black box is used")
        stages = explainer.fit(X).stages_
    for stage in stages[stages["engine"] == "blackbox"].itertuples():
        raise AssertionError(f"{stage.name} goes to the black box: {stage.reason}.")

    route, table = explainer._route, explainer._read(X).table
    located = (route.locate(part) for _, part in route.chunks(table))
    missed = np.concatenate(list(map(route.disagrees_with_model, located)))
    if missed.any():
        raise AssertionError(
            f"The description differs from the model on {missed.sum()} rows of X, such "
            f"as those at {np.flatnonzero(missed)[:5].tolist()}."
        )

    target = None if route.model.classes is not None else 0
    own = dense(explainer.explain(rows, target=target).values)
    explainer.set_params(engine="blackbox", n_steps=_N_STEPS).fit(X)
    probed = dense(explainer.explain(rows, target=target).values)
    errors = np.linalg.norm((own - probed).reshape(len(own), -1), axis=0)
    if np.linalg.norm(errors) > _TOLERANCE * np.linalg.norm(probed):
        raise AssertionError(
            "The description gives the model's outputs, but not its attributions. They "
            f"differ most for {explainer.get_feature_names_out()[errors.argmax()]!r}."
        )
    return stages
