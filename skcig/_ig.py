"""Integrated gradients from the paper's other baselines."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._attribution.attributor import Reference
from ._attribution.baselines import closest_neutral_row, mean_row, zero_row
from ._attribution.choosing import report, revised
from ._attribution.context import Context
from ._attribution.neutral import Neutrality, Population, warn_if_not_neutral
from ._attribution.own import (
    OwnBaselines,
    fixed_columns,
    image_columns,
    warn_if_not_zeroed,
)
from ._inputs import Bundle, take_rows
from ._inputs.dtypes import narrowed
from ._parameters import check_choice, check_columns
from ._types import Array, Mask, Table, issparse
from ._warnings import warn
from ._word_explainer import WordExplainer

_BASELINES = ("auto", "zeros", "mean", "data", "blur", "neutral_mean", "neutral_point")


class IGExplainer(WordExplainer):
    """Explain a prediction by integrated gradients from a baseline of your choice.

    The attributions add up to the model's output minus its mean output at the
    baselines. Models, paths and engines are those of :class:`CIGExplainer`.

    Parameters
    ----------
    estimator : estimator, booster, network, Hugging Face model or callable
        The model. A fitted one is used as it is, and never changed. An unfitted one
        is cloned and trained in ``fit``.
    baseline : str or rows, default="auto"
        Where the paths start.

        - "auto": "mask" for a model of words, and "mean" for any other model;
        - "mask": each text with the mask token in place of all but its special tokens;
        - "zeros": a row of zeros, or the empty document;
        - "mean": each column's mean, a time's median, or a discrete column's commonest
          level. A number that the model reads as missing, such as -999, is left out;
        - "data": every row given to ``fit``, which is Expected Gradients;
        - "blur": each image's own blurred copy. Any other input starts from its mean;
        - "neutral_mean": the mean of the neutral reference, itself seldom neutral;
        - "neutral_point": the neutral point closest to the mean. Discrete columns
          stay at their commonest level. Models without gradients are refused;
        - one row or many, in any form that ``explain`` takes, with equal weights.
          Of several inputs, they may lack the fixed ones.
    fixed : "auto", name, position, list of those, or None, default="auto"
        Inputs of a network, or columns of a table, that keep the row's own value all
        along the path, as a mask or a length must. They get 0, and base values then
        differ by row. "auto" holds Hugging Face's ``attention_mask``,
        ``token_type_ids`` and ``position_ids``, and any input after the first that is
        the same in each of two or more rows given to ``fit``, unless your baseline
        gives it another value.
    target : label, int, tuple or "predicted", default=None
        The class to explain, the index of an output, or (index, class).
    output : {"auto", "logit", "probability", "margin"}, default="auto"
        What to explain. This parameter and those below are as in
        :class:`CIGExplainer`.
    offset : column or list of columns, default=None
        A column that is added to the model's margin, or one for each class.
    expand : column or list of columns, default=None
        Text columns to explain term by term, beside the other columns.
    returns : {"auto", "value", "logit", "probability"}, default="auto"
        What a callable or module returns.
    select : key, index or callable, default=None
        Picks the tensor to explain from a module's structured output.
    smoothing : "auto" or float in [0, 1), default="auto"
        Keeps the logits of probabilities 0 and 1 finite.
    categorical_features : "from_dtype" or array-like, default="from_dtype"
        The discrete columns.
    engine : str, default="auto"
        The engine to use.
    tol : float in (0, 1), default=0.02
        The relative error allowed along the paths of an engine that is not exact.
    n_steps : int, default=None
        The steps along each path, for an engine that is not exact.
    n_jobs : int, default=None
        The number of joblib jobs that share the rows.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=0
        Seeds the black box.

    Attributes
    ----------
    estimator_ : object
        The fitted model: ``estimator`` itself, or its trained clone.
    engine_ : str
        The engine in use.
    stages_ : DataFrame
        A row for each part of the model: its engine, and why it is not exact.
    baselines_ : frame, ndarray or sparse matrix
        The rows that are integrated from; for documents, their terms. What is fixed
        or blurred comes from each row, and has only a placeholder here.
    baseline_weights_ : ndarray of shape (n_baselines,)
        Their weights, which add up to 1.
    fixed_ : list of str
        The inputs or columns that are held.
    feature_importances_ : ndarray of shape (n_features,)
        The mean absolute attribution over a few hundred training rows.
    classes_ : ndarray
        The class labels, for a classifier.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    See Also
    --------
    CIGExplainer : Integrated gradients from a neutral reference.

    Examples
    --------
    >>> import numpy as np
    >>> from skcig import IGExplainer
    >>> X = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> def area(X):
    ...     return X[:, 0] * X[:, 1]
    >>> IGExplainer(area, baseline="zeros").fit(X).transform(X).round(6)
    array([[1., 1.],
           [6., 6.]])
    """

    __module__ = "skcig"

    def __init__(
        self,
        estimator: Any,
        *,
        baseline: Any = "auto",
        fixed: Any = "auto",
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
        self.baseline = baseline
        self.fixed = fixed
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

    @property
    def fixed_(self) -> list[str]:
        """The inputs or columns that keep each row's own value along the path."""
        check_is_fitted(self)
        if self._schema.is_documents or (own := self._reference.own) is None:
            return []
        if (bundle := self._schema.bundle) is None:
            return list(self._schema.names[own.fixed])
        cells = self._schema.names[own.fixed & ~bundle.fixed_columns]
        return [*(bundle.stems[i] for i in bundle.fixed), *cells]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "IGExplainer":
        """Make the baselines from the rows of ``X``.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents, of n_rows rows
            Rows from the population to compare with, as the model takes them.
        y : array-like of shape (n_rows,), default=None
            Needed only to train an unfitted model.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.

        Returns
        -------
        self : IGExplainer
        """
        self._check_common_parameters()
        check_columns("fixed", self.fixed)
        if self._takes_texts():
            if np.ravel(self.fixed).tolist() not in (["auto"], [None], []):
                raise ValueError("For a model of words, leave fixed at 'auto'.")
            return self._fit_words(X)
        if self._baseline_is("mask"):
            raise ValueError(
                "baseline='mask' needs a pipeline of texts, whose tokenizer knows "
                "the mask. For a module, pass a row of its tokens as the baseline."
            )
        if self.baseline is None or np.isscalar(self.baseline):
            check_choice("baseline", self.baseline, _BASELINES)
        table, frequencies = self._fit_inputs(X, y, sample_weight)
        own = self._fit_own_baselines(table, frequencies)
        training, context = self._fit_route(X, y, table, frequencies)
        neutral = training.mean(self._route.readout.natural(training.scores))
        if self._baseline_is("data"):
            support = training.merged(training.frequencies)
            baselines = replace(
                training.take(support.rows), frequencies=support.weights
            )
        else:
            baselines = self._scored(self._make_rows(training, neutral, own.fixed), own)
        groups = np.zeros(len(baselines.scores), dtype=np.intp)
        reference = Reference(context, groups, baselines.scores, [neutral], [False])
        reference = replace(reference, own=own if own.columns.any() else None)
        self._set_reference(baselines, reference)
        return self._finish_fit()

    def _baseline_is(self, name: str) -> bool:
        return isinstance(self.baseline, str) and self.baseline == name

    def _fit_own_baselines(self, table: Table, frequencies: Array) -> OwnBaselines:
        """Find what comes from each row, and mark the fixed inputs for the readers."""
        schema = self._schema
        counted = table if frequencies.all() else take_rows(table, frequencies > 0)
        fixed = fixed_columns(self.fixed, schema, counted, self.estimator_)
        if schema.bundle is not None:
            if not isinstance(self.baseline, str) or self.baseline == "zeros":
                with suppress(ValueError):  # the baseline may move a constant input
                    start = self._moving_rows(schema.bundle, counted)
                    both = np.vstack([counted, start])
                    fixed &= fixed_columns(self.fixed, schema, both, self.estimator_)
            bundle = schema.bundle.holding(fixed, np.asarray(counted), self.estimator_)
            if self._baseline_is("zeros") and str(self.fixed) == "auto":
                warn_if_not_zeroed(bundle, np.asarray(counted)[0], self.estimator_)
            schema = replace(schema, bundle=bundle)
            self._features = replace(self._features, schema=schema)
        blurred = image_columns(schema) if self._baseline_is("blur") else False
        return OwnBaselines(fixed, blurred & ~fixed)

    def _make_rows(self, training: Population, neutral: Array, fixed: Mask) -> Table:
        if not isinstance(self.baseline, str):
            try:
                rows = self._given_rows()
            except ValueError as error:
                raise ValueError(f"baseline does not match X: {error}") from error
            if rows.shape[0] == 0:
                raise ValueError("baseline has no rows.")
            return rows
        if self.baseline == "zeros":
            return zero_row(self._schema, self._features.sample, fixed)
        route, weights = self._route, training.frequencies
        if self.baseline == "neutral_mean":
            fit = Neutrality.solve(training, route.readout, neutral)
            warn_if_not_neutral([fit], route.readout, Context([], None))
            weights = fit.solution.weights
        mean = mean_row(route, training.table, weights)
        if self._schema.bundle is not None:  # each row brings its own padding
            mean = self._schema.bundle.unmarked(np.asarray(mean))
        if self.baseline != "neutral_point":
            return mean
        still = route.discrete | fixed | self._model.integers
        return closest_neutral_row(route, training, mean, neutral, still)

    def _moving_rows(self, bundle: Bundle, table: Table) -> Table:
        """The given baseline; or zeros, which leave masks and lengths alone."""
        if not isinstance(self.baseline, str):
            return self._given_rows()
        row = np.asarray(table)[:1]
        flags = bundle.inputs_within(np.isin(row[0], (0, 1)))
        floats = [i for i, dtype in enumerate(bundle.dtypes) if "float" in dtype]
        return np.where(bundle.columns(sorted({*floats} - {*flags})), 0, row)

    def _given_rows(self) -> Table:
        try:
            given = self._features.as_rows(self.baseline, self.estimator_)
            rows = self._rows_in(given)
            is_held = self._schema.is_frame or self._schema.is_sparse or issparse(given)
            is_held = is_held or rows.table.dtype == np.uint8  # a model may scale bytes
            return (self._held_to(rows, given) if is_held else rows).table
        except ValueError:
            if (bundle := self._schema.bundle) is None or not bundle.fixed:
                raise
            return bundle.completed(self.baseline, self._features.sample[:1])

    def _scored(self, rows: Table, own: OwnBaselines) -> Population:
        """Baselines of equal weight, with the model read again if they need it."""
        n, route = rows.shape[0], self._route
        rows = own.with_placeholders(
            self._schema, rows, take_rows(self._model.sample, [0])
        )
        if isinstance(rows, np.ndarray) and route.discrete.all():  # codes stay integers
            rows = narrowed(rows, self._schema.template.dtype)
        self._route = revised(route, rows)
        if self._route.part.is_black_box and not route.part.is_black_box:
            report(self._route)
        return Population(rows, self._route.scores(rows), np.full(n, 1 / n))

    def _with_fixed(self, before: Table, after: Table) -> Table:
        if (own := self._reference.own) is None or not own.fixed.any():
            return before
        starts = own.held(self._schema, before, after)
        is_auto = isinstance(self.fixed, str) and self.fixed == "auto"
        if is_auto and (own.kinds(starts) != own.kinds(before)).any():
            warn(
                f"before and after differ in {self.fixed_}, which fixed='auto' holds "
                "at the values of after. So base_values are not the outputs of before, "
                "and that part of the change is left out. To confirm it, name them in "
                "fixed; to explain it too, pass fixed=None."
            )
        return starts
