"""The DFAX estimator."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._base import BaseExplainer
from .._chunks import map_chunks, rows_per_chunk, slices
from .._explanation.explanation import Explanation
from .._inputs import (
    check_sample_weight,
    column_positions,
    declared_categorical,
    not_numbers,
    take_rows,
)
from .._inputs.classes import (
    are_continuous,
    check_predictions,
    split_target,
    warn_of_whole_floats,
)
from .._inputs.columns import adds_to_dtypes
from .._inputs.labels import by_name, check_paired
from .._masking import Masking, Response, update_background
from .._model.fitted import Calling, FittedModel
from .._model.fitting import is_fitted
from .._model.gaps import Gaps, find_gaps, with_nan
from .._model.predictions import (
    gives_values,
    output_index,
    predict_labels,
    predict_values,
)
from .._parameters import check_choice, check_jobs, check_number
from .._storage import pack
from .._types import Array, Indices, Table
from .groups import Groups
from .tables import Tables

if TYPE_CHECKING:
    from .._density import Profile


_SCORE_STEPS = 20
_MOST_DRAWN = 10**6  # rows, in all of SiNNE's draws for one class


def _can_stream(explainer: "DFAXExplainer") -> bool:
    if explainer.kernel != "gaussian" or not is_fitted(explainer.estimator):
        raise AttributeError(
            "partial_fit needs kernel='gaussian', and a fitted model or estimator=None."
        )
    return True


class DFAXExplainer(BaseExplainer):
    """Score each value by how much more typical it is of one class than of the others.

    The score is the value's mean kernel similarity to the training rows that the model
    assigns to the target class, less that to all other rows. It lies in [-1, 1]. The
    model sees only real rows, and the scores do not add up to its output.

    For a regressor, the rows predicted above the mean are set against those below it,
    each weighted by its distance from the mean. A positive score marks a value that is
    typical of high predictions.

    Parameters
    ----------
    estimator : object, default=None
        A classifier or a regressor. A fitted one is used as it is; an unfitted one is
        cloned and trained. With None, ``y`` holds its predictions, and no model is
        called. They are classes, unless they are floats that are not all whole;
        whole floats bring a warning that says how to choose.
    kernel : {"gaussian", "sinne"}, default="gaussian"
        exp(-d²/2h²), or the share of random draws of rows in which some row is at
        least as near to the value as to its nearest fellow.
    bandwidth_quantile : float in (0, 1], default=0.5
        Gaussian only: h is this quantile of a feature's non-zero pairwise distances.
    bandwidth : float or array-like of shape (n_features,), default=None
        Gaussian only: h itself, in the feature's units (seconds for times). At 0,
        values match only themselves.
    max_samples : int, default=4
        SiNNE only: the rows in a draw.
    n_estimators : int, default=200
        SiNNE only: the number of draws.
    contrast : {"difference", "relative"}, default="difference"
        p - q, or (p - q) / (p + q + 2/n), which gives rare values their due.
    target : class label or "predicted", default="predicted"
        The class to explain. Name one if the scores feed another model. With no
        estimator, "predicted" is the class that a row's own densities favour. For a
        model with several labels a row, the index of one, or (index, class). For a
        regressor with several outputs, the index of one.
    categorical_features : "from_dtype", None or array-like, default="from_dtype"
        The columns whose values match only themselves, by name, position or mask.
        "from_dtype" takes booleans, and columns that the model encodes or looks up.
        Names and positions add to those. Text and category columns always count.
    n_jobs : int, default=None
        The number of joblib workers.
    verbose : bool, default=False
        Whether to show a progress bar while explaining.
    random_state : int, RandomState or None, default=0
        Seeds the draws of SiNNE.

    Attributes
    ----------
    estimator_ : object or None
        The fitted model.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute score over a few hundred training rows, computed when read.
    classes_ : ndarray of shape (n_classes,)
        The class labels, of a classifier.
    bandwidth_ : ndarray of shape (n_features,)
        Each feature's h: 0 if it is discrete or constant, and NaN under SiNNE.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> explainer = DFAXExplainer(GaussianNB().fit(X, y)).fit(X)
    >>> explainer.explain(X.iloc[0]).top(2)["feature"].tolist()
    ['flavanoids', 'proline']
    """

    __module__ = "skcig"

    _learned = (*BaseExplainer._learned, "_tables")

    def __init__(
        self,
        estimator: Any = None,
        *,
        kernel: str = "gaussian",
        bandwidth_quantile: float = 0.5,
        bandwidth: Any = None,
        max_samples: int = 4,
        n_estimators: int = 200,
        contrast: str = "difference",
        target: Any = "predicted",
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.kernel = kernel
        self.bandwidth_quantile = bandwidth_quantile
        self.bandwidth = bandwidth
        self.max_samples = max_samples
        self.n_estimators = n_estimators
        self.contrast = contrast
        self.target = target
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "DFAXExplainer":
        """Tabulate each feature's density within each predicted class.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents
            Rows from the distribution on which the model is used.
        y : array-like of shape (n_rows,), default=None
            The predictions if ``estimator`` is None; the labels if it is unfitted.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.

        Returns
        -------
        self : DFAXExplainer
        """
        table, weights = self._start(X, y, sample_weight)
        self._absorb(table, y, weights)
        self._check_groups()
        return self._finish_fit()

    @available_if(_can_stream)
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> "DFAXExplainer":
        """Add a batch of rows, as if ``fit`` had seen them at the same bandwidths.

        The first batch fixes the columns, and the first in which a feature varies
        fixes its bandwidth. Later values, levels and classes may be anything: the
        tables grow to hold them. SiNNE, regressors and unfitted models cannot be
        streamed.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents
            The batch.
        y : array-like of shape (n_rows,), default=None
            Its predictions, if ``estimator`` is None.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies.

        Returns
        -------
        self : DFAXExplainer
        """
        if self.__sklearn_is_fitted__():
            if self._tables.profile["kernel"] != "gaussian":
                raise ValueError("fit used kernel='sinne', so call fit again first.")
            table = self._read(X).table
            weights = check_sample_weight(sample_weight, table.shape[0])
            self._check_order(X, y, sample_weight)
            self._check_model()
        else:
            table, weights = self._start(X, y, sample_weight)
        if self._tables.mean is not None or self._is_regression(table, y):
            raise ValueError(
                "partial_fit needs classes, not continuous predictions: a regressor's "
                "rows are split at their mean, which each batch would move. Call fit."
            )
        self._absorb(table, y, weights)
        return self._finish_fit()

    def transform(self, X: Any) -> Array:
        """Score every value of X.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents
            Rows with the columns seen in ``fit``.

        Returns
        -------
        scores : ndarray of shape (n_rows, n_features)
            Dense, since a zero has a score too.
        """
        return self._labelled(self._values_by_output(self._read(X).table)[0], X)

    def explain(self, X: Any, *, target: Any = None, versus: Any = None) -> Explanation:
        """Explain one row or many, matching columns by name.

        Parameters
        ----------
        X : rows, or a single row as a 1-D array, Series, dict or str
            What to explain.
        target : class label, "predicted" or one label a row, default=None
            Replaces the explainer's own ``target``.
        versus : class label or one label a row, default=None
            The class to compare with, in place of all the others.

        Returns
        -------
        explanation : Explanation
        """
        rows = self._align(X, target=target, versus=versus)
        table, target = rows.table, self.target if target is None else target
        groups = self._checked_groups()
        rivals = None if versus is None else groups.rivals(table, target, versus)
        targets = groups.targets(table, target)
        explanation = Explanation(
            values=self._schema.shaped(self._scores(table, targets, rivals)),
            feature_names=self.get_feature_names_out(),
            targets=self._profile.classes[targets] if groups.mean is None else None,
            data=self._schema.shown(table),
            output_name=groups.name(versus),
            documents=rows.documents,
            _bundle=self._schema.bundle,
        )
        return explanation._of_rows(X, rows.single)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the insertion area less the deletion area; higher is better.

        Masked values come from the training marginals. A regressor's prediction, and
        its scores, are signed toward each row's side of the mean. If there is no model
        or no probability to follow, this is the mean score instead.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents
            Held-out rows.
        y : array-like of shape (n_rows,), default=None
            Their predictions, if ``estimator`` is None. Otherwise ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies.

        Returns
        -------
        score : float
        """
        table = self._read(X).table
        weights = check_sample_weight(sample_weight, table.shape[0])
        check_paired(X, sample_weight, "sample_weight")
        check_paired(X, y if self.estimator_ is None else None, "y")
        groups = self._checked_groups()
        targets = groups.judged(table, self.target, y)
        rng, gains = np.random.default_rng(0), []
        for rows in slices(table.shape[0], 4 * rows_per_chunk(table.shape[1])):
            chunk = take_rows(table, rows)
            scores = self._scores(chunk, targets[rows])
            if (background := self._tables.background) is None:
                gains.append(scores.mean(axis=1))
            else:
                response = Response(self._model, groups.mean, groups.output)
                masking = Masking(response, background, _SCORE_STEPS, rng)
                labels = self._profile.classes[targets[rows]]
                gains.append(masking.gain(chunk, scores, labels))
        return float(np.average(np.concatenate(gains), weights=weights))

    def _start(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table, Array]:
        """Learn all that does not change from one batch to the next."""
        from .._density import Profile  # late, as it imports Numba

        check_choice("kernel", self.kernel, ("gaussian", "sinne"))
        check_choice("contrast", self.contrast, ("difference", "relative"))
        check_number("bandwidth_quantile", self.bandwidth_quantile, "(0, 1]")
        check_number("max_samples", self.max_samples, "[2, inf)", integer=True)
        check_number("n_estimators", self.n_estimators, "[1, inf)", integer=True)
        n_drawn = self.n_estimators * self.max_samples
        if self.kernel == "sinne" and n_drawn > _MOST_DRAWN:
            raise ValueError(
                f"n_estimators * max_samples is {n_drawn:,}, and the limit is "
                f"{_MOST_DRAWN:,}. A few hundred draws are usually enough."
            )
        check_jobs(self.n_jobs)
        table, weights = self._fit_inputs(X, y, sample_weight)
        self._column_names()  # refuses a term that has several columns
        setting = self.categorical_features
        discrete = declared_categorical(self._schema, table, setting)
        discrete |= not_numbers(table)
        encoded, gaps = np.zeros(table.shape[1], dtype=bool), {}
        if self.estimator_ is not None:
            self._fit_model(X, y, table, weights, Calling())
            if outputs := self._model.predictor.by_label.outputs:
                output, _ = split_target(self.target, len(outputs))
                self._fit_model(X, y, table, weights, Calling(output=output))
            encoded, gaps = self._model.encoded(), find_gaps(self._model, table)
            if adds_to_dtypes(setting):
                discrete |= encoded
        self._forget_identifiers(encoded)
        self._tables = Tables({}, gaps=gaps)
        classes = getattr(self, "classes_", np.empty(0))
        self._profile = Profile.empty(classes, discrete, table)
        return table, weights

    def _is_regression(self, table: Table, y: Any) -> bool:
        if self.estimator_ is None:
            return are_continuous(check_predictions(y, table.shape[0]))
        return gives_values(self._model)

    def _absorb(self, table: Table, y: Any, weights: Array) -> None:
        """Add rows to the state, which changes only once nothing can fail."""
        from .._density import Gaussian, Sinne, mean_prediction

        names = self._schema.template.columns if self._schema.is_frame else None
        bandwidth = by_name(names, self.bandwidth, "bandwidth")
        kernel = (
            Gaussian(self.bandwidth_quantile, bandwidth, self.n_jobs)
            if self.kernel == "gaussian"
            else Sinne(self.n_estimators, self.max_samples, self.random_state)
        )
        model, earlier, mean, output = self._callable, self._profile, None, None
        gaps = dict(self._tables.gaps)
        if model is not None and earlier.density.counts.sum():  # of a later batch
            for j, numbers in find_gaps(model, table).items():
                gaps[j] = sorted({*gaps.get(j, ()), *numbers})
        known = with_nan(table, gaps)
        if self._is_regression(table, y):
            if model is None:
                values = check_predictions(y, len(weights)).astype(np.float64)
            else:
                output = output_index(model, self.target)
                values = predict_values(model, table, output, self.n_jobs)
            mean = mean_prediction(values, weights)
            profile = earlier.of_regressor(kernel, known, values - mean, weights)
        else:
            if model is None:
                warn_of_whole_floats(labels := check_predictions(y, len(weights)))
            else:
                labels = predict_labels(model, table, self.n_jobs)
            profile = earlier.add(kernel, known, labels, weights)
        rows, seen = self._tables.background, earlier.density.counts.sum()
        if model is not None and (mean is not None or model.predictor.probability):
            rows = update_background(model.features.schema, rows, seen, table, weights)
        if mean is None:
            self.classes_ = profile.classes
        self._tables = Tables(profile.to_state(), rows, False, mean, output, gaps)
        self._profile = profile
        self.__dict__.pop("feature_importances_", None)  # a batch may have changed it
        self.bandwidth_ = profile.bandwidths

    @property
    def _callable(self) -> FittedModel | None:
        """The model, unless only its predictions were given."""
        return None if self.estimator_ is None else self._model

    @property
    def _groups(self) -> Groups:
        model, tables = self._callable, self._tables
        is_classifier = model is not None and tables.mean is None
        output = self._calling.output if is_classifier else tables.output
        return Groups(self._profile, model, tables.mean, output, self.n_jobs)

    def _check_groups(self) -> None:
        """Once for each fit; not for each batch, as a stream may be sorted."""
        if not self._tables.checked:
            # A model that is trained here may collapse in one fold of a search.
            self._groups.check(self.target, strict=is_fitted(self.estimator))
            self._tables = replace(self._tables, checked=True)

    @property
    def _rests_on_labels(self) -> bool:
        return self._model.classes is not None

    def _values_by_output(self, table: Table) -> list[Array]:
        return [self._scores(table, self._checked_groups().targets(table, self.target))]

    def _checked_groups(self) -> Groups:
        self._check_groups()
        self._check_model()
        return self._groups

    def _scores(
        self, table: Table, targets: Indices, rivals: Indices | None = None
    ) -> Array:
        scores = np.empty(table.shape)
        for rows, chunk in map_chunks(
            partial(self._profile.scores, relative=self.contrast == "relative"),
            with_nan(table, self._tables.gaps),
            targets,
            rivals,
            size=self._profile.chunk_size(table),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        ):
            scores[rows] = chunk
        return scores

    def _gaps_in(self, table: Table) -> Gaps:
        return self._tables.gaps

    def _densities(self, feature: Any, target: Any) -> pd.DataFrame:
        """The kernel means across a feature: columns value, target and others."""
        names = self.get_feature_names_out().tolist()
        if feature in names:
            j = names.index(feature)
        else:
            (j,) = column_positions(self._schema, feature, parameter="feature")
        k = self._groups.position(target)
        return self._profile.densities(j, k, self._features.sample)

    @cached_property
    def _profile(self) -> "Profile":
        from .._density import Profile

        return Profile.from_state(self._tables.profile)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if hasattr(self, "_tables"):
            tables = self._tables.to_store(self._features.sample)
            state["attributes"]["_tables"] = pack(tables)
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required |= self.estimator is None
        return tags
