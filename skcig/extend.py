"""Teach skcig a model that it does not know, by describing it in a few pieces.

A *reader* is a function from a fitted model to its description. skcig reads
scikit-learn's meta-estimators in the same way. See :ref:`extending`.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from ._engines.trees.arrays import Tree
from ._ig import IGExplainer
from ._inputs import dense
from ._model.columnwise import Columnwise
from ._reading.pieces import (
    Beside,
    Chain,
    Differentiable,
    Linear,
    Link,
    Model,
    Passthrough,
    Sum,
    Trees,
)
from ._reading.registry import register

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
    "check_reader",
    "register",
]

_N_ROWS, _N_STEPS, _TOLERANCE = 4, 2000, 0.05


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
    n_rows = np.shape(X)[0]
    rows = _safe_indexing(X, np.arange(n_rows)[:_N_ROWS])
    explainer = IGExplainer(
        model, baseline=_safe_indexing(X, np.arange(n_rows)[-_N_ROWS:])
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The black box is used")
        stages = explainer.fit(X).stages_
    for stage in stages[stages["engine"] == "blackbox"].itertuples():
        raise AssertionError(f"{stage.name} goes to the black box: {stage.reason}.")

    route, table = explainer._route, explainer._read(X).table
    missed = np.concatenate(
        [route.misses(route.locate(part)) for _, part in route.chunks(table)]
    )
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
