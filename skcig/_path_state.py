"""What CIG and IG learn in ``fit``: how to read the model, and a reference."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import clone
from sklearn.utils.validation import check_is_fitted

from ._attribution.attributor import Attributor, Reference
from ._attribution.choosing import ENGINES, choose_route, reopen_route
from ._attribution.context import Context
from ._attribution.neutral import Population
from ._attribution.route import Route
from ._attribution.settings import Settings
from ._attribution.targets import Targets
from ._attribution.terms import Documents, Expansion, terms_of
from ._attribution.twins import (
    check_same_offset,
    check_same_terms,
    output_of,
    returns_of_other,
    route_like,
)
from ._base import BaseExplainer
from ._explanation._references import Tags, tags_of
from ._inputs import column_positions, declared_categorical, digest_of
from ._model.fitted import Calling
from ._model.fitting import is_fitted
from ._model.gaps import Gaps
from ._model.independence import check_index
from ._model.predictions import has_bounded_margins
from ._parameters import (
    check_choice,
    check_columns,
    check_jobs,
    check_number,
    draw_seed,
)
from ._types import Array, Table


class PathState(BaseExplainer):
    """Base class of the explainers that hold a route and weighted baselines.

    A subclass's ``fit`` calls :meth:`_fit_population`, chooses baselines from the
    result, and hands them to :meth:`_set_reference`.
    """

    target: Any
    offset: Any
    expand: Any
    output: str
    returns: str
    select: Any
    smoothing: float | str
    categorical_features: Any
    engine: str
    tol: float
    n_steps: int | None
    n_jobs: int | None
    verbose: bool
    random_state: Any
    _settings: Settings
    _reference: Reference

    _learned = (*BaseExplainer._learned, "_settings", "_reference")

    def for_model(self, estimator: Any) -> Any:
        """Make an explainer of another model, on the same baselines and quantity.

        The difference of the two explanations then blames only the features that the
        models treat differently.

        Parameters
        ----------
        estimator : object
            A fitted model that takes the same columns, and has the same classes. If
            this explainer has an ``offset``, it is added to that model too. So does
            ``returns`` apply, unless it is "logit" and that model gives probabilities.

        Returns
        -------
        explainer : object
            A fitted explainer of the same class. This one stays as it is.
        """
        check_is_fitted(self)
        twin = self._unfitted_twin(estimator)
        schema = self._schema
        sample = self._model.sample
        twin.estimator_, twin._features = estimator, self._features
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
            setattr(twin, name, getattr(self, name))
        if self._features.n_text_steps:
            check_same_terms(self._features, self.estimator_, estimator)
        X = replace(schema, needs_original_dtypes=bool(schema.held)).native(sample)
        calling = replace(self._calling, transform_output=None, answers=None)
        with self._features.naming_unlisted():
            if calling.returns == "logit" and not has_bounded_margins(self._model):
                twin.returns = returns_of_other(estimator, self._features, X, calling)
                calling = replace(calling, returns=twin.returns)
            twin._fit_model(X, None, sample, None, calling)
            if twin._model.dtype_probe.reading_codes(self._features.unlisted):
                raise ValueError("The model reads the codes of a category.")
        check_index(twin._model)
        check_same_offset(self._model, twin._model)
        baselines = self._attributor.baselines
        twin._route = route_like(
            self._route, self._reference, twin._model, baselines.table
        )
        baselines = replace(baselines, scores=twin._route.scores(baselines.table))
        reference = replace(self._reference, scores=baselines.scores, errors=None)
        twin._set_reference(baselines, reference)
        twin._adopt(self)
        return twin._finish_fit()

    def _fit_population(
        self, X: Any, y: Any, sample_weight: Any, context: Any = None
    ) -> tuple[Population, Context]:
        """Fit everything but the reference, and score the training rows."""
        table, frequencies = self._fit_inputs(X, y, sample_weight)
        return self._fit_route(X, y, table, frequencies, context)

    def _fit_route(
        self, X: Any, y: Any, table: Table, frequencies: Array, context: Any = None
    ) -> tuple[Population, Context]:
        schema, columns = self._schema, []
        if context is not None:
            columns = column_positions(schema, context, parameter="context").tolist()
        groups = Context.learn(columns, schema, table, frequencies)
        clips = isinstance(self.smoothing, str)
        settings = Settings(
            categorical=declared_categorical(schema, table, self.categorical_features),
            output=self.output,
            engine=self.engine,
            n_steps=self.n_steps,
            tol=self.tol,
            seed=draw_seed(self.random_state),
            smoothing=0.0 if clips else float(self.smoothing),
            expand=self._positions("expand") or (),
        )
        offset = self._positions("offset")
        optional = sorted({*columns, *(offset or ())})
        calling = Calling(optional, self.returns, offset=offset, select=self.select)
        self._fit_model(X, y, table, frequencies, calling)
        check_index(self._model)
        self._route, scores = choose_route(
            self._model, settings, table, frequencies, clips=clips
        )
        if self.target is not None:
            Targets.of(self._route, self.target, None, 1)
        _ = self._terms  # refuses a column that cannot be expanded
        return Population(table, scores, frequencies), groups

    def _positions(self, parameter: str) -> list[int] | None:
        keys = getattr(self, parameter)
        if keys is None or not np.size(keys):
            return None
        return column_positions(self._schema, keys, parameter=parameter).tolist()

    def _set_reference(self, baselines: Population, reference: Reference) -> None:
        """Store the baselines, whose frequencies are their weights within a group."""
        self._forget_identifiers(self._route.categories)
        self.baselines_ = self._schema.shaped(self._features.trimmed(baselines.table))
        self.baseline_weights_ = baselines.frequencies
        settings = replace(
            self._route.settings, was_read=not self._route.part.is_black_box
        )
        if (rows := settings.counterexamples) is not None:
            settings = replace(settings, counterexamples=self._features.trimmed(rows))
        self._settings, self._reference = settings, reference
        _ = self._attributor.integrators

    def _check_common_parameters(self) -> None:
        check_choice("output", self.output, ("auto", "logit", "probability", "margin"))
        check_choice("returns", self.returns, ("auto", "value", "logit", "probability"))
        check_choice("engine", self.engine, ("auto", *ENGINES))
        check_number("smoothing", self.smoothing, "[0, 1)", also=["auto"])
        check_number("n_steps", self.n_steps, "[1, inf)", integer=True, also=[None])
        check_number("tol", self.tol, "(0, 1)")
        check_jobs(self.n_jobs)
        check_columns("offset", self.offset)
        check_columns("expand", self.expand)
        if self.offset is not None and not is_fitted(self.estimator):
            raise ValueError(
                "offset needs a fitted model: train it with that offset first."
            )
        if not isinstance(self.target, tuple) and np.ndim(self.target):
            raise ValueError("target must be one value. For one a row, call explain.")

    @cached_property
    def _route(self) -> Route:
        return reopen_route(self._model, self._settings)

    @cached_property
    def _attributor(self) -> Attributor:
        table, weights = self.baselines_, self.baseline_weights_
        table = table.reshape(len(table), -1) if table.ndim > 2 else table
        return Attributor.of(self._route, self._reference, table, weights)

    @cached_property
    def _terms(self) -> Documents | Expansion | None:
        return terms_of(self._route)

    @property
    def _expansion(self) -> Expansion | None:
        return self._terms if isinstance(self._terms, Expansion) else None

    @property
    def _categories(self) -> list[str]:
        """The columns whose values are levels, even if they are numbers."""
        return list(self._schema.names[self._route.discrete])

    def _gaps_in(self, table: Table) -> Gaps:
        return self._route.gaps(table)

    def _term_names(self) -> Any:
        return self._terms.names.copy() if self._terms else None

    def _tags(self, table: Table, targets: Targets) -> Tags:
        """Equal for rows whose explanations can be subtracted."""
        if self._schema.is_documents:
            return tags_of("mask", np.zeros(table.shape[0], np.intp), targets.rivals)
        context, own = self._reference.context, self._reference.own
        groups = context.known_codes(table) if own is None else own.kinds(table)
        return tags_of(self._digest, groups, targets.rivals)

    @cached_property
    def _digest(self) -> str:
        table, weights = self._attributor.baselines.table, self.baseline_weights_
        if (own := self._reference.own) is None:
            return digest_of(table, weights)
        return own.digest(self._schema, table, weights)

    def _unfitted_twin(self, estimator: Any) -> Any:
        """A clone for another model, whose ``output`` names this one's quantity."""
        if not is_fitted(estimator):
            raise ValueError("for_model needs a fitted model. Fit it first.")
        return clone(self).set_params(
            estimator=estimator, output=output_of(self._route)
        )

    def _adopt(self, source: "PathState") -> None:
        """Take what else ``source`` learned with its baselines."""
