"""Canonical Integrated Gradients."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._models.readouts import Probabilistic
from ._parameters import check_choice, check_number
from ._path_explainer import PathExplainer
from ._paths.context import members
from ._paths.neutral import (
    Neutrality,
    Population,
    in_user_units,
    neutral_source,
    unreachable,
    warn_if_not_neutral,
)
from ._reference import Support, UnreachableError


class CIGExplainer(PathExplainer):
    """Explain why a model predicts this rather than a neutral value.

    Canonical Integrated Gradients (Hentschel, 2026) averages integrated gradients
    over the training rows for which the model predicts a neutral value. Each row gets
    one attribution for each input column, and they add up to the model's output
    minus that value.

    Parameters
    ----------
    estimator : estimator, booster, torch module or callable
        The model. A fitted one is used as it is, and never changed. An unfitted one
        is cloned and trained in ``fit``.
    bandwidth_quantile : float in (0, 1] or "auto", default="auto"
        The quantile of the rows' distances from neutral that is the kernel's
        bandwidth. "auto" is ``0.55 * n_rows ** -0.2``; the paper uses 0.05.
    neutral : {"prediction", "outcome"}, float or array-like, default="prediction"
        The mean prediction, the mean of ``y``, or a value. For a classifier, the
        value is one probability for each class or, whatever ``target`` is, that of
        ``classes_[1]`` (0.5 is the decision boundary). Without probabilities, it is
        a decision value.
    context : column or list of columns, default=None
        Each group of rows that agree in these columns gets its own neutral value
        and reference. A column that a fitted model was not trained on is withheld
        from it, and gets 0.
    support : {"auto", "full", "mass", "adaptive"}, default="auto"
        The rows to integrate from. Each choice is exactly neutral.

        - "auto": about ``n_baselines`` rows that stand for all, or all where that
          costs no more;
        - "full": every row with weight;
        - "mass": the heaviest rows, which hold ``support_mass`` of Σw²;
        - "adaptive": a sample sized for each row to reach ``support_tol``. The
          explanation then has ``std_errors``.
    n_baselines : int, default=64
        The size of the "auto" support.
    support_mass : float in (0, 1], default=0.99
        The share of the squared weights that the "mass" support keeps.
    support_tol : float, default=0.05
        The half-width of the "adaptive" support's 95% intervals, as a share of the
        row's distance from neutral.
    target : label, int or "predicted", default=None
        The class to explain, or the index of a regressor's output. By default
        ``classes_[1]`` of two classes, and each row's predicted class of more.
    output : {"auto", "margin", "probability"}, default="auto"
        What to explain. "auto" is a regressor's prediction, or a classifier's
        log-odds or centred logit. "margin" is the score before any link.
    returns : {"auto", "value", "logit", "probability"}, default="auto"
        What a callable or module returns. "auto" reads one column as a value, rows
        that are distributions as probabilities, and anything else as logits.
    smoothing : float in (0, 1), default=0.01
        For a classifier with no margins behind its probabilities, the share of the
        uniform distribution that is mixed in to keep the logits finite.
    categorical_features : "from_dtype" or array-like, default="from_dtype"
        The discrete columns, as names, positions or a mask. "from_dtype" takes the
        boolean ones. Text, categories, and columns that the model encodes or treats
        as categories always are.
    engine : str, default="auto"
        "linear", "network", "trees", "kernel", "torch" or "blackbox". "auto" takes
        the exact engine for the model, and the black box if there is none.
    n_steps : int, default=None
        The steps along each path, for the black box and the torch engine. None lets
        the engine decide.
    n_jobs : int, default=None
        The number of joblib jobs, by default threads, that share the rows.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=0
        Seeds the black box and the "adaptive" support.

    Attributes
    ----------
    estimator_ : object
        The fitted model: ``estimator`` itself, or its trained clone.
    engine_ : str
        The engine in use.
    neutral_ : float or ndarray
        The neutral value reached, in the units of ``neutral``. With ``context``,
        this and the next two attributes are indexed by group.
    bandwidth_ : float
        The kernel's bandwidth, in the units of the prediction or its logits.
    effective_size_ : float
        The effective number of training rows in the reference, 1/Σw².
    weights_ : ndarray of shape (n_rows,)
        The neutral weight of each training row. They add up to 1 in each group.
    baselines_ : frame, ndarray or sparse matrix
        The rows that are integrated from; for documents, their terms.
    baseline_weights_ : ndarray of shape (n_baselines,)
        Their weights, which add up to 1 in each group.
    diagnostics_ : DataFrame
        For each reference: ``neutral_asked``, ``neutral_reached``, ``bandwidth``,
        ``effective_size``, ``support_size``, and ``locality``, the weighted mean
        distance from neutral over the unweighted one.
    classes_ : ndarray
        The class labels, for a classifier.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    See Also
    --------
    IGExplainer : Integrated gradients from other baselines.
    DFAXExplainer : Feature scores that need no queries to the model.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skcig import CIGExplainer
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> explainer = CIGExplainer(model).fit(X)
    >>> round(explainer.neutral_, 1)
    152.1
    >>> explanation = explainer.explain(X.iloc[0])
    >>> explanation.top(2)["feature"].tolist()
    ['bmi', 'sex']
    >>> print(f"{explanation.base_values + explanation.values.sum():.2f}")
    199.85
    >>> print(f"{model.predict(X)[0]:.2f}")
    199.85
    """

    __module__ = "skcig"

    def __init__(
        self,
        estimator: Any,
        *,
        bandwidth_quantile: float | str = "auto",
        neutral: Any = "prediction",
        context: Any = None,
        support: str = "auto",
        n_baselines: int = 64,
        support_mass: float = 0.99,
        support_tol: float = 0.05,
        target: Any = None,
        output: str = "auto",
        returns: str = "auto",
        smoothing: float = 0.01,
        categorical_features: Any = "from_dtype",
        engine: str = "auto",
        n_steps: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.bandwidth_quantile = bandwidth_quantile
        self.neutral = neutral
        self.context = context
        self.support = support
        self.n_baselines = n_baselines
        self.support_mass = support_mass
        self.support_tol = support_tol
        self.target = target
        self.output = output
        self.returns = returns
        self.smoothing = smoothing
        self.categorical_features = categorical_features
        self.engine = engine
        self.n_steps = n_steps
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "CIGExplainer":
        """Weight the rows of ``X`` into a neutral reference.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents, of n_rows rows
            Rows from the population to compare with, as the model takes them.
        y : array-like of shape (n_rows,), default=None
            Needed only to train an unfitted model, or for ``neutral="outcome"``.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.

        Returns
        -------
        self : CIGExplainer
        """
        self._check_parameters()
        training = self._fit_population(X, y, sample_weight, self.context)
        readout, classes = self._choice.model.readout, getattr(self, "classes_", None)
        source = neutral_source(self.neutral, readout, training.scores, y, classes)
        codes = self._context.codes(training.table)
        groups = members(codes)
        fits = [
            self._fit_weights(training.take(rows), source[rows], code)
            for code, rows in groups.items()
        ]
        warn_if_not_neutral(fits, readout, self._context)
        supports = [self._fit_support(fit) for fit in fits]
        self._set_reference(training, list(groups.values()), fits, supports)
        self._set_diagnostics(fits, supports)
        self._keep_training_outputs(training, codes)
        return self._finish_fit()

    def _check_parameters(self) -> None:
        self._check_common_parameters()
        quantile = self.bandwidth_quantile
        check_number("bandwidth_quantile", quantile, "(0, 1]", also=["auto"])
        check_choice("support", self.support, ("auto", "full", "mass", "adaptive"))
        check_number("n_baselines", self.n_baselines, "[1, inf)", integer=True)
        check_number("support_mass", self.support_mass, "(0, 1]")
        check_number("support_tol", self.support_tol, "(0, inf)")
        if self.neutral is None or isinstance(self.neutral, str):
            check_choice("neutral", self.neutral, ("prediction", "outcome"))

    def _fit_weights(
        self, group: Population, source: NDArray[np.float64], code: int
    ) -> Neutrality:
        readout, given = self._choice.model.readout, not isinstance(self.neutral, str)
        neutral = source[0] if given else group.mean(source)
        try:
            return Neutrality.solve(
                group, readout, neutral, self.bandwidth_quantile, movable=not given
            )
        except UnreachableError:
            where = self._context.describe([code])
            raise unreachable(group, readout, self.neutral, where) from None

    def _fit_support(self, fit: Neutrality) -> Support:
        free = self._attributor.needs_only_the_mean and not self._schema.is_sparse
        if self.support == "mass":
            return fit.heaviest(self.support_mass)
        if self.support == "auto" and not free:
            return fit.herded(self._attributor, self.n_baselines)
        return fit.full()

    def _set_reference(
        self,
        training: Population,
        groups: list[NDArray[np.intp]],
        fits: list[Neutrality],
        supports: list[Support],
    ) -> None:
        self.weights_ = np.zeros(len(training.scores))
        for rows, fit in zip(groups, fits):
            self.weights_[rows] = fit.solution.weights
        chosen = np.concatenate([rows[s.rows] for rows, s in zip(groups, supports)])
        weights = np.concatenate([support.weights for support in supports])
        codes = np.arange(len(groups)).repeat([len(s.rows) for s in supports])
        self._set_baselines(replace(training.take(chosen), frequencies=weights), codes)
        self._state["neutral"] = [fit.asked for fit in fits]
        self._state["reached"] = [fit.reached for fit in fits]
        self._state["moved"] = [fit.solution.moved > 0 for fit in fits]

    def _set_diagnostics(self, fits: list[Neutrality], supports: list[Support]) -> None:
        readout, context = self._choice.model.readout, self._context
        table: dict[str, list[Any]] = {
            "neutral_asked": [in_user_units(fit.asked, readout) for fit in fits],
            "neutral_reached": [in_user_units(fit.reached, readout) for fit in fits],
            "bandwidth": [fit.solution.bandwidth for fit in fits],
            "effective_size": [fit.solution.effective_size for fit in fits],
            "support_size": [len(support.rows) for support in supports],
            "locality": [fit.solution.locality for fit in fits],
        }
        self.diagnostics_ = pd.DataFrame(table, index=context.groups)
        self.neutral_ = context.collect(table["neutral_reached"])
        self.bandwidth_ = context.collect(table["bandwidth"])
        self.effective_size_ = context.collect(table["effective_size"])

    def _keep_training_outputs(
        self, training: Population, codes: NDArray[np.intp]
    ) -> None:
        """Keep what the adaptive support and the plot of the reference need."""
        readout, state = self._choice.model.readout, self._state
        position = readout.position(training.scores)
        centres = readout.position_of(np.array(state["reached"]))
        if position.shape[1] > 1:
            position = np.linalg.norm(position - centres[codes], axis=1, keepdims=True)
            centres = np.zeros_like(centres)
        state["training"] = {
            "position": position[:, 0],
            "centres": centres[:, 0],
            "frequency": training.frequencies,
            "group": codes,
        }
        if self.support == "adaptive":
            outputs = readout.link(training.scores)
            covariance = np.cov(outputs.T, aweights=training.frequencies, bias=True)
            state["sampling"] = {
                "tol": self.support_tol,
                "seed": state["engine"]["seed"],
                "covariance": np.atleast_2d(covariance),
            }

    def _reference_frame(self) -> pd.DataFrame:
        """Each training row's place among the outputs, and its weight."""
        readout, groups = self._choice.model.readout, self._context.groups
        training, codes = self._state["training"], self._state["training"]["group"]
        frame = pd.DataFrame(
            {
                "position": training["position"],
                "neutral": training["centres"][codes],
                "weight": self.weights_,
                "frequency": training["frequency"],
                "group": None if groups is None else groups.to_numpy()[codes],
            }
        )[codes >= 0]
        if np.ndim(in_user_units(self._state["reached"][0], readout)):
            frame.attrs["label"] = "distance from neutral"
        elif isinstance(readout, Probabilistic):
            first = self._positions(None, None, 1)[0][0] == 0
            frame[["position", "neutral"]] *= -1 if first else 1
            frame.attrs["label"] = f"log-odds of {self.classes_.tolist()[1 - first]!r}"
        else:
            frame.attrs["label"] = readout.name.replace("margin", "prediction")
        return frame
