"""Deletion and insertion: how well attributions rank what a model relies on."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from .._base import BaseExplainer
from .._inputs import Schema, check_sample_weight, not_numbers
from .._inputs.classes import is_predicted, per_row
from .._inputs.labels import check_paired
from .._inputs.rows import check_same_rows
from .._masking import Masking, Response
from .._model.fitted import FittedModel
from .._model.predictions import gives_values, output_index, predict_values
from .._parameters import check_choice, check_number, draw_seed
from .._types import Array, Table
from ._given import rows_in, signed
from ._opening import opened, opened_as_explained


@dataclass(frozen=True, kw_only=True, eq=False)
class FidelityCurve:
    """The result of :func:`deletion_curve` or :func:`insertion_curve`.

    Attributes
    ----------
    fractions : ndarray of shape (n_points,)
        The share of the features deleted or inserted, from 0 to 1.
    probabilities : ndarray of shape (n_points,)
        The target's probability at each fraction, averaged over the rows. For a
        regressor, the prediction's distance from the mean, toward the row's own side.
    area : float
        The area under the curve, by the trapezoidal rule.
    """

    __module__ = "skcig.metrics"

    fractions: Array
    probabilities: Array
    area: float
    _is_regression: bool = field(default=False, repr=False)


def deletion_curve(
    estimator: Any,
    X: Any,
    attributions: Any,
    *,
    mask: str = "marginal",
    background: Any = None,
    target: Any = "predicted",
    n_steps: int = 100,
    random_state: Any = 0,
) -> FidelityCurve:
    """Mask each row's features, highest attribution first, and follow the probability.

    The faster it falls, the better the attributions: a lower area is better.

    For a regressor, the curve follows the prediction less the background's mean
    prediction. In a row that is predicted below that mean, both this difference and
    the attributions are negated, so that all rows fall toward 0.

    Parameters
    ----------
    estimator : object
        A fitted classifier or regressor. If a classifier has no probabilities, the
        curve is the share of the rows that are predicted as their target.
    X : array-like, frame, sparse matrix or documents
        The explained rows. Documents are masked term by term.
    attributions : array-like, sparse matrix or Explanation of skcig or shap
        A value for each cell of X, higher where it speaks more for the target, or for
        a high prediction. Ties go to the earlier column. A last axis of classes or
        outputs is indexed by the target. An Explanation of the other of two classes is
        negated; one of shap with no class axis is taken to explain the second of two.
    mask : {"marginal", "normal"}, default="marginal"
        Replace a value by that feature's in a random background row, or by a draw
        from N(0, 1), which suits only standardised features.
    background : same kind as X, default=None
        The rows that ``mask="marginal"`` draws from, such as the training rows. X
        itself by default.
    target : class label, "predicted" or one label a row, default="predicted"
        The class whose probability is followed, or the index of one of a regressor's
        several outputs.
    n_steps : int, default=100
        The most steps. With more features than this, a step masks several.
    random_state : int, RandomState or None, default=0
        Seeds the masks. Attributions compared under one seed meet the same masks.

    Returns
    -------
    curve : FidelityCurve

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> scores = DFAXExplainer(model).fit_transform(X)
    >>> curve = metrics.deletion_curve(model, X, scores, n_steps=2)
    >>> curve.probabilities.round(1)
    array([1. , 0.4, 0.3])
    """
    protocol = _Protocol(mask, background, n_steps, random_state)
    return protocol.curve(estimator, X, attributions, target, insert=False)


def insertion_curve(
    estimator: Any,
    X: Any,
    attributions: Any,
    *,
    mask: str = "marginal",
    background: Any = None,
    target: Any = "predicted",
    n_steps: int = 100,
    random_state: Any = 0,
) -> FidelityCurve:
    """Restore a masked row's features, highest attribution first.

    The faster the probability rises, the better: a higher area is better.

    Parameters
    ----------
    estimator, X, attributions, mask, background, target, n_steps, random_state
        See :func:`deletion_curve`.

    Returns
    -------
    curve : FidelityCurve

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> scores = DFAXExplainer(model).fit_transform(X)
    >>> metrics.insertion_curve(model, X, scores, n_steps=2).probabilities.round(1)
    array([0.3, 0.9, 1. ])
    """
    protocol = _Protocol(mask, background, n_steps, random_state)
    return protocol.curve(estimator, X, attributions, target, insert=True)


def deletion_score(estimator: Any, X: Any, attributions: Any, **options: Any) -> float:
    """Compute the area under the deletion curve. Lower is better.

    Parameters
    ----------
    estimator, X, attributions, **options
        See :func:`deletion_curve`.

    Returns
    -------
    area : float

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> scores = DFAXExplainer(model).fit_transform(X)
    >>> [round(metrics.deletion_score(model, X, s), 1) for s in (scores, -scores)]
    [0.5, 0.9]
    """
    return deletion_curve(estimator, X, attributions, **options).area


def insertion_score(estimator: Any, X: Any, attributions: Any, **options: Any) -> float:
    """Compute the area under the insertion curve. Higher is better.

    Parameters
    ----------
    estimator, X, attributions, **options
        See :func:`deletion_curve`.

    Returns
    -------
    area : float

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics
    >>> X, y = load_wine(return_X_y=True)
    >>> model = GaussianNB().fit(X, y)
    >>> scores = DFAXExplainer(model).fit_transform(X)
    >>> [round(metrics.insertion_score(model, X, s), 1) for s in (scores, -scores)]
    [0.9, 0.5]
    """
    return insertion_curve(estimator, X, attributions, **options).area


def make_fidelity_scorer(
    estimator: Any = None,
    *,
    mask: str = "marginal",
    background: Any = None,
    n_steps: int = 20,
    random_state: Any = 0,
) -> Any:
    """Make a scorer of explainers: the insertion area less the deletion area.

    It explains each held-out row's predicted class, or a regressor's prediction. It
    takes any skcig explainer, alone or as the last step of a Pipeline. Higher is
    better.

    Parameters
    ----------
    estimator : object, default=None
        The fitted model of the rows that reach the explainer. By default, the
        explainer's own; a ``DFAXExplainer`` of precomputed predictions has none.
    mask, background, n_steps, random_state
        See :func:`deletion_curve`. The background has the form of the search's X, and
        is the held-out rows by default.

    Returns
    -------
    scorer : callable
        For the ``scoring`` of a search or of ``cross_val_score``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import GridSearchCV, KFold
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, metrics
    >>> X, y = load_wine(return_X_y=True)
    >>> search = GridSearchCV(
    ...     DFAXExplainer(GaussianNB().fit(X, y)),
    ...     {"bandwidth_quantile": [0.001, 0.3]},
    ...     scoring=metrics.make_fidelity_scorer(),
    ...     cv=KFold(3, shuffle=True, random_state=0),
    ... )
    >>> search.fit(X).best_params_
    {'bandwidth_quantile': 0.3}
    """
    return _FidelityScorer(
        estimator, _Protocol(mask, background, n_steps, random_state)
    )


make_fidelity_scorer.__module__ = "skcig.metrics"


@dataclass(frozen=True, eq=False)
class _Protocol:
    """The options that all the functions above share."""

    mask: str
    background: Any
    n_steps: int
    random_state: Any

    def __post_init__(self) -> None:
        check_choice("mask", self.mask, ("marginal", "normal"))
        check_number("n_steps", self.n_steps, "[1, inf)", integer=True)
        if self.mask == "normal" and self.background is not None:
            raise ValueError("mask='normal' uses no background. Leave it out.")

    def prepare(
        self, model: FittedModel, table: Table, target: Any
    ) -> tuple[Masking, NDArray[Any]]:
        """How the rows are masked, and the class or the side to follow in each."""
        background = table if self.mask == "marginal" else None
        if self.background is not None:
            background = model.features.align(
                self.background, model.estimator, model.lacking_names
            ).table
        elif background is None:
            _check_continuous(model.schema, table)
        elif table.shape[0] == 1:
            raise ValueError("One row cannot mask itself. Pass a background.")
        response = Response(model)
        if gives_values(model):
            if background is None and table.shape[0] == 1:
                raise ValueError(
                    "One row is on neither side of its own mean prediction. Pass more "
                    "rows, or a background with mask='marginal'."
                )
            output, target = output_index(model, target), "predicted"
            values = predict_values(
                model, table if background is None else background, output
            )
            response = Response(model, values.mean(), output)
        labels = response.predicted(table) if is_predicted(target) else target
        rng = np.random.default_rng(draw_seed(self.random_state))
        masking = Masking(response, background, self.n_steps, rng)
        return masking, per_row(labels, table.shape[0], "target")

    def curve(
        self, estimator: Any, X: Any, attributions: Any, target: Any, insert: bool
    ) -> FidelityCurve:
        model, table = opened_as_explained(estimator, X, attributions)
        check_paired(X, target, "target")
        masking, targets = self.prepare(model, table, target)
        values = signed(attributions, X, masking.response, targets)
        check_same_rows(
            table, rows_in(attributions, model.schema.names), "X and attributions"
        )
        means = masking.curves(table, values, targets, insert).mean(axis=0)
        area = float(np.trapezoid(means, masking.fractions))
        return FidelityCurve(
            fractions=masking.fractions,
            probabilities=means,
            area=area,
            _is_regression=masking.response.mean is not None,
        )


@dataclass(frozen=True, eq=False)
class _FidelityScorer:
    estimator: Any
    protocol: _Protocol

    def __call__(
        self, explainer: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        check_paired(X, sample_weight, "sample_weight")  # a step may drop the labels
        protocol = self.protocol
        while isinstance(explainer, Pipeline):
            if len(explainer) > 1:
                X = explainer[:-1].transform(X)
                if protocol.background is not None:
                    background = explainer[:-1].transform(protocol.background)
                    protocol = replace(protocol, background=background)
            explainer = explainer[-1]
        if not isinstance(explainer, BaseExplainer):
            raise TypeError(f"This scorer takes a skcig explainer, got {explainer!r}.")
        if self.estimator is not None:
            returns = explainer.get_params(deep=False).get("returns", "auto")
            model, table = opened(self.estimator, X, returns)
        elif explainer.estimator_ is None:
            raise ValueError(
                "This explainer has only precomputed predictions. Give the model to "
                "make_fidelity_scorer, or use the explainer's own score."
            )
        else:  # the explainer's own view, in which some columns may bypass the model
            model, table = explainer._model, explainer._read(X).table
        # A regressor is judged on the output that its explainer was given.
        is_regressor = gives_values(model)
        own = explainer.get_params(deep=False)["target"]
        target = own if is_regressor else "predicted"
        masking, targets = protocol.prepare(model, table, target)
        explanation = explainer.explain(X, target=None if is_regressor else targets)
        values = signed(explanation, None, masking.response, targets)
        weights = check_sample_weight(sample_weight, len(targets))
        return float(np.average(masking.gain(table, values, targets), weights=weights))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled search then names only the public function."""
        return partial(make_fidelity_scorer, **vars(self.protocol)), (self.estimator,)

    def __repr__(self) -> str:
        return f"make_fidelity_scorer(mask={self.protocol.mask!r})"


def _check_continuous(schema: Schema, table: Table) -> None:
    if (discrete := not_numbers(table)).any():
        raise ValueError(
            f"mask='normal' needs standardised numbers, but the columns "
            f"{schema.names[discrete].tolist()} are not numeric. Use mask='marginal'."
        )
