"""Canonical Integrated Gradients."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ._attribution.attributor import Reference
from ._attribution.context import Context, members
from ._attribution.integrator import Sampling
from ._attribution.neutral import (
    Neutrality,
    Population,
    check_sizes,
    in_user_units,
    neutral_source,
    unreachable,
    warn_if_not_neutral,
)
from ._attribution.support import Choice, Herding, is_by_class, units_of
from ._attribution.targets import Targets
from ._attribution.training import TrainingOutputs
from ._model.readouts import Classification, Probabilistic, Regression
from ._parameters import check_choice, check_number
from ._path_explainer import PathExplainer
from ._path_state import PathState
from ._reference import UnreachableError
from ._types import Array, Indices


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
    neutral : str, float or array-like, default="prediction"
        "prediction" is the mean prediction, "outcome" the mean of ``y``, and
        "threshold" where a binary classifier's label changes. For a classifier, a
        value is a probability for each class, or that of ``target`` alone; with no
        target, of ``classes_[1]``. Without probabilities, it is a value of
        ``decision_function``.
    context : column or list of columns, default=None
        Each group of rows that agree in these columns gets its own neutral value
        and reference. A column that a fitted model was not trained on is withheld
        from it, and gets 0.
    support : {"auto", "full", "mass", "adaptive"}, default="auto"
        The rows to integrate from. Each choice is exactly neutral.

        - "auto": ``n_baselines`` rows that stand for all, or all where that
          costs no more;
        - "full": every row with weight;
        - "mass": the heaviest rows, which hold ``support_mass`` of Σw²;
        - "adaptive": a sample sized for each row to reach ``support_tol``. The
          explanation then has ``std_errors``.
    n_baselines : int or "auto", default="auto"
        The most rows in the "auto" support. "auto" takes enough for attributions within
        2% of the full reference's, up to 512; or 64, where paths are expensive, as for
        the black box. K classes need K rows: up to 20 classes they get them, and with
        more, a smaller support is reweighted for the class that is explained. A linear
        model keeps the full reference, which costs it no more than one row.
    support_mass : float in (0, 1], default=0.99
        The share of the squared weights that the "mass" support keeps.
    support_tol : float, default=0.05
        The half-width of the "adaptive" support's 95% intervals, as a share of the
        row's distance from neutral.
    target : label, int, tuple or "predicted", default=None
        The class to explain. By default ``classes_[1]`` of two classes, and each row's
        predicted class of more. For a model with several outputs or labels a row, the
        index of one, or (index, class).
    output : {"auto", "logit", "probability", "margin"}, default="auto"
        What to explain. "logit" is a classifier's log-odds or centred logit, and
        "margin" the score before any link. "auto" is the scale on which the model adds:
        a regressor's prediction; the logit, if there are scores behind a classifier's
        probabilities; or the probability, if that is a vote, as in a forest.
    offset : column or list of columns, default=None
        A column that is added to the model's margin, such as the logarithm of an
        exposure: XGBoost's ``base_margin``, LightGBM's ``init_score``, CatBoost's
        ``baseline`` or statsmodels' ``offset``. It gets an attribution of its own. With
        more than two classes, list a column for each, in the order of ``classes_``.
    expand : column or list of columns, default=None
        Text columns that go to a vectorizer in a ColumnTransformer. Each is replaced
        by its terms, named as in ``"note: lovely"``, whose attributions add up to the
        column's. The result is then sparse. See :ref:`text`.
    returns : {"auto", "value", "logit", "probability"}, default="auto"
        What a callable or module returns. "auto" reads one column as a value, rows
        that are distributions as probabilities, and anything else as logits, with a
        warning unless the model shows that it classifies.
    select : key, index or callable, default=None
        Picks the tensor to explain from a module's tuple, dict or other structured
        output. None takes its ``logits``.
    smoothing : "auto" or float in [0, 1), default="auto"
        Keeps logits finite for a classifier that shows only probabilities. "auto" clips
        those at or very near 0 and 1. A number is the share of the uniform distribution
        to mix in, and makes ``output="auto"`` the logit.
    categorical_features : "from_dtype" or array-like, default="from_dtype"
        The discrete columns, as names, positions or a mask. "from_dtype" takes the
        boolean ones, and names and positions add to those. Text, categories, and
        columns that the model encodes or treats as categories always are.
    engine : str, default="auto"
        "linear", "network", "trees", "kernel", "torch", "gradient" or "composed", to
        insist on that engine; or "blackbox", which takes the whole model as one. "auto"
        takes the exact engine for each part, and the black box where there is none.
    tol : float in (0, 1), default=0.02
        The relative error allowed wherever less error costs real time: in the "auto"
        support, and along the paths of an engine that is not exact.
    n_steps : int, default=None
        The steps along each path, for an engine that is not exact. None takes as many
        as ``tol`` needs.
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
        The engine in use; "composed" where several are combined.
    stages_ : DataFrame
        A row for each part of the model: its ``name`` in the model, the class of that
        ``model``, its ``engine``, whether it is ``exact``, and if not the ``reason``.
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
        ``effective_size``, ``support_size``; ``support_error``, the distance from the
        attributions of ``support="full"`` as a share of their size; and ``locality``,
        the weighted mean distance from neutral over the unweighted one.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute attribution over a few hundred training rows, computed when it
        is first read.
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

    bandwidth_: Any
    effective_size_: Any
    diagnostics_: pd.DataFrame

    _learned = (*PathExplainer._learned, "_training")

    def __init__(
        self,
        estimator: Any,
        *,
        bandwidth_quantile: float | str = "auto",
        neutral: Any = "prediction",
        context: Any = None,
        support: str = "auto",
        n_baselines: int | str = "auto",
        support_mass: float = 0.99,
        support_tol: float = 0.05,
        target: Any = None,
        output: str = "auto",
        offset: Any = None,
        expand: Any = None,
        returns: str = "auto",
        select: Any = None,
        smoothing: float | str = "auto",
        categorical_features: Any = "from_dtype",
        engine: str = "auto",
        tol: float = 0.02,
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
        self.offset = offset
        self.expand = expand
        self.returns = returns
        self.select = select
        self.smoothing = smoothing
        self.categorical_features = categorical_features
        self.engine = engine
        self.tol = tol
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
        training, context = self._fit_population(X, y, sample_weight, self.context)
        check_sizes(training, self._schema)
        source = neutral_source(self.neutral, self._route, training, y, self._own_class)
        codes = context.codes(training.table)
        groups = members(codes)
        fits = [
            self._fit_weights(
                training.take(rows), source[rows], context.describe([code])
            )
            for code, rows in groups.items()
        ]
        warn_if_not_neutral(fits, self._route.readout, context, self._own_class)
        units = units_of(self._route, training)
        choices = [self._fit_support(fit, len(fits), units) for fit in fits]
        self._set_baselines(training, context, list(groups.values()), fits, choices)
        self._set_diagnostics(fits, choices)
        self._training = TrainingOutputs.of(training, codes, fits, self._route.readout)
        return self._finish_fit()

    def _check_parameters(self) -> None:
        self._check_common_parameters()
        quantile = self.bandwidth_quantile
        check_number("bandwidth_quantile", quantile, "(0, 1]", also=["auto"])
        check_choice("support", self.support, ("auto", "full", "mass", "adaptive"))
        check_number(
            "n_baselines", self.n_baselines, "[1, inf)", integer=True, also=["auto"]
        )
        check_number("support_mass", self.support_mass, "(0, 1]")
        check_number("support_tol", self.support_tol, "(0, inf)")
        if self.neutral is None or isinstance(self.neutral, str):
            check_choice(
                "neutral", self.neutral, ("prediction", "outcome", "threshold")
            )

    def _fit_weights(self, group: Population, source: Array, where: str) -> Neutrality:
        readout = self._route.readout
        given = not isinstance(self.neutral, str) or self.neutral == "threshold"
        neutral = source[0] if given else group.mean(source)
        try:
            return Neutrality.solve(
                group,
                readout,
                neutral,
                self.bandwidth_quantile,
                movable=not given,
                by_class=self._is_by_class,
            )
        except UnreachableError:
            raise unreachable(
                group, readout, self.neutral, where, self._own_class
            ) from None

    @property
    def _rests_on_labels(self) -> bool:
        return isinstance(self.neutral, str) and self.neutral == "threshold"

    def _fit_support(
        self, fit: Neutrality, n_references: int, units: Array | None
    ) -> Choice:
        """With ``expand``, it is the terms whose attributions must be served."""
        terms = self._expansion
        route = self._route if terms is None else terms.route_by_terms
        choice = self._choose(
            Herding(route, fit, n_references, self._is_by_class, units)
        )
        if terms is None:
            return choice
        return replace(choice, feature_errors=terms.by_column(choice.feature_errors))

    def _choose(self, herding: Herding) -> Choice:
        fit, readout = herding.fit, herding.route.readout
        for_target = replace(herding, target=self._own_target)
        free = self._route.needs_only_the_mean and not self._schema.is_sparse
        if self.support == "mass":
            return for_target.measured(fit.heaviest(self.support_mass))
        if self.support == "auto" and not free:
            choice = herding.herded(self.n_baselines)
            # Of several classes, a rare one is served less well than the usual ones.
            n_alike = 2 if isinstance(readout, Classification) else 1
            differs = self._own_target is not None and readout.n_scores > n_alike
            return for_target.measured(choice.support) if differs else choice
        return herding.unmeasured(
            herding.full, np.nan if self.support == "adaptive" else 0.0
        )

    def _set_baselines(
        self,
        training: Population,
        context: Context,
        groups: list[Indices],
        fits: list[Neutrality],
        choices: list[Choice],
    ) -> None:
        supports = [choice.support for choice in choices]
        self.weights_ = np.zeros(len(training.scores))
        for rows, fit in zip(groups, fits):
            self.weights_[rows] = fit.solution.weights
        chosen = np.concatenate([rows[s.rows] for rows, s in zip(groups, supports)])
        weights = np.concatenate([support.weights for support in supports])
        baselines = replace(training.take(chosen), frequencies=weights)
        reference = Reference(
            context,
            groups=np.arange(len(groups)).repeat([len(s.rows) for s in supports]),
            scores=baselines.scores,
            neutral=[fit.asked for fit in fits],
            moved=[fit.solution.moved > 0 for fit in fits],
            sampling=self._sampling(training) if self.support == "adaptive" else None,
            errors=np.array([choice.feature_errors for choice in choices]),
            units=units_of(self._route, training),
            centres=self._centres(fits) if self._is_by_class else None,
        )
        self._set_reference(baselines, reference)

    @property
    def _own_class(self) -> int | None:
        """The position of the class that ``target`` names, if it names one."""
        return None if isinstance(self._route.readout, Regression) else self._own_target

    @property
    def _own_target(self) -> int | None:
        """The same, or that of the output of a regressor."""
        if self.target is None:
            return None
        position = int(Targets.of(self._route, self.target, None, 1).chosen[0])
        return position if position >= 0 else None

    def _adopt(self, source: PathState) -> None:
        """The baselines were neutral for another model, so say what they are now."""
        assert isinstance(source, CIGExplainer)
        readout, groups = self._route.readout, self._reference.groups
        baselines = self._attributor.baselines
        means = [
            baselines.take(rows).mean(readout.constrained(baselines.scores[rows]))
            for rows in members(groups).values()
        ]
        reached = list(readout.natural_of(np.array(means)))
        shown = [in_user_units(value, readout, self._own_class) for value in reached]
        self._reference = replace(self._reference, neutral=reached)
        self._training, self.weights_ = source._training, source.weights_
        self.bandwidth_ = source.bandwidth_
        self.effective_size_ = source.effective_size_
        self.neutral_ = self._reference.context.collect(shown)
        # A few baselines stand less well for another model, by an unknown amount.
        error = np.where(source.diagnostics_["support_error"] == 0, 0, np.nan)
        self.diagnostics_ = source.diagnostics_.assign(
            neutral_asked=np.nan, neutral_reached=shown, support_error=error
        )

    @property
    def _is_by_class(self) -> bool:
        return self.support == "auto" and is_by_class(self._route, self.n_baselines)

    def _centres(self, fits: list[Neutrality]) -> Array:
        return self._route.readout.constrained_of(np.array([f.reached for f in fits]))

    def _sampling(self, training: Population) -> Sampling:
        outputs = self._route.readout.link(training.scores)
        covariance = np.cov(outputs.T, aweights=training.frequencies, bias=True)
        return Sampling(
            self.support_tol, self._route.settings.seed, np.atleast_2d(covariance)
        )

    def _set_diagnostics(self, fits: list[Neutrality], choices: list[Choice]) -> None:
        context = self._reference.context
        shown = partial(
            in_user_units, readout=self._route.readout, target=self._own_class
        )
        table: dict[str, list[Any]] = {
            "neutral_asked": [shown(fit.asked) for fit in fits],
            "neutral_reached": [shown(fit.reached) for fit in fits],
            "bandwidth": [fit.solution.bandwidth for fit in fits],
            "effective_size": [fit.solution.effective_size for fit in fits],
            "support_size": [np.count_nonzero(c.support.weights) for c in choices],
            "support_error": [choice.error for choice in choices],
            "locality": [fit.solution.locality for fit in fits],
        }
        self.diagnostics_ = pd.DataFrame(table, index=context.groups)
        self.neutral_ = context.collect(table["neutral_reached"])
        self.bandwidth_ = context.collect(table["bandwidth"])
        self.effective_size_ = context.collect(table["effective_size"])

    def _reference_frame(self) -> pd.DataFrame:
        """Each training row's place among the outputs, and its weight."""
        frame = self._training.frame(self.weights_, self._reference.context)
        readout = self._route.readout
        if np.ndim(in_user_units(self._training.reached[0], readout)):
            frame.attrs["label"] = "distance from neutral"
        elif isinstance(readout, Probabilistic):
            first = self._own_class == 0
            frame[["position", "neutral"]] *= -1 if first else 1
            frame.attrs["label"] = f"log-odds of {self.classes_.tolist()[1 - first]!r}"
        else:
            name = readout.name.removeprefix("margin of the ")
            frame.attrs["label"] = name.replace("margin", "prediction")
        return frame
