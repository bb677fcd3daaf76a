"""What CIG and IG share: integrating from a weighted reference, and checking it."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ._attribution.attributor import Attributor, Reference
from ._attribution.choosing import ENGINES, choose_route, reopen_route
from ._attribution.context import Context
from ._attribution.neutral import Population
from ._attribution.results import Attributions, gather
from ._attribution.route import Route, Settings
from ._attribution.targets import Targets
from ._attribution.yardstick import held_out_score
from ._base import BaseExplainer
from ._chunks import map_chunks
from ._explanation.explanation import Explanation
from ._inputs import check_sample_weight, declared_categorical
from ._model.fitted import Calling
from ._parameters import check_choice, check_jobs, check_number, draw_seed
from ._types import Array, Indices, Table


class PathExplainer(BaseExplainer):
    """Base class of the explainers that integrate gradients along paths.

    A subclass's ``fit`` calls :meth:`_fit_population`, chooses baselines from the
    result, and hands them to :meth:`_set_reference`.
    """

    target: Any
    output: str
    returns: str
    smoothing: float | str
    categorical_features: Any
    engine: str
    n_steps: int | None
    n_jobs: int | None
    verbose: bool
    random_state: Any
    _settings: Settings
    _reference: Reference

    _learned = (*BaseExplainer._learned, "_settings", "_reference")

    @property
    def stages_(self) -> pd.DataFrame:
        """The parts of the model: the engine of each, and why any is not exact."""
        check_is_fitted(self)
        return self._route.stage_frame()

    def transform(self, X: Any) -> Any:
        """Compute the attributions of rows whose columns are those of ``fit``.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents, of n_rows rows

        Returns
        -------
        values : ndarray of shape (n_rows, n_features)
            A CSR matrix if the explainer was fitted on sparse data or documents.
        """
        return self._attribute(self._read(X).table)[0].values

    def explain(self, X: Any, *, target: Any = None, versus: Any = None) -> Explanation:
        """Explain one row or many.

        Parameters
        ----------
        X : array-like, frame, sparse matrix, documents, Series, dict or str
            Columns are matched by name. A 1-D array, Series, dict or str is one row.
        target : label, "predicted" or array-like of shape (n_rows,), default=None
            The class, or the output, to explain instead of ``self.target``.
        versus : label or array-like of shape (n_rows,), default=None
            Explain the target's lead over this class.

        Returns
        -------
        explanation : Explanation
            Its ``values`` add up to ``outputs - base_values``.
        """
        rows = self._align(X)
        result, targets = self._attribute(rows.table, target, versus)
        explanation = Explanation(
            values=self._schema.shaped(result.values),
            base_values=result.base_values,
            outputs=result.outputs,
            residuals=result.residuals,
            std_errors=self._schema.shaped(result.std_errors),
            targets=targets.labels(self._route),
            data=self._schema.shaped(rows.table.copy()),
            feature_names=self.get_feature_names_out(),
            output_name=targets.name(self._route, versus),
            documents=rows.documents,
            _support_errors=self._support_errors(rows.table),
        )
        return explanation[0] if rows.single else explanation

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure how close the attributions are to those that held-out rows give.

        The rows of ``X`` are weighted into a neutral reference of their own, at a
        fixed bandwidth, and up to 64 of them are explained against both references.
        Scores compare bandwidths, supports and baselines. They do not compare models,
        preprocessing, ``neutral``, ``context``, ``target`` or ``output``.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or documents, of n_rows rows
            Rows that ``fit`` did not see, drawn from the same population.
        y : ignored
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies of the rows.

        Returns
        -------
        score : float
            Minus the mean squared distance between the two explanations.
        """
        table = self._read(X).table
        frequencies = check_sample_weight(sample_weight, table.shape[0])
        self._check_model()
        return held_out_score(self._attributor, table, frequencies, self._attribute)

    def _fit_population(
        self, X: Any, y: Any, sample_weight: Any, context: Any = None
    ) -> tuple[Population, Context]:
        """Fit everything but the reference, and score the training rows."""
        table, frequencies = self._fit_inputs(X, y, sample_weight)
        schema, keys = self._schema, [] if context is None else context
        columns = schema.positions(keys, parameter="context").tolist()
        groups = Context.learn(columns, schema, table, frequencies)
        clips = isinstance(self.smoothing, str)
        settings = Settings(
            categorical=declared_categorical(schema, table, self.categorical_features),
            output=self.output,
            engine=self.engine,
            n_steps=self.n_steps,
            seed=draw_seed(self.random_state),
            smoothing=0.0 if clips else float(self.smoothing),
        )
        self._fit_model(X, table, Calling(optional=columns, returns=self.returns))
        if self._model.predictor.is_assumed:
            warnings.warn(
                "The model returns several columns, which are taken for the logits of "
                "classes. Say what they are with returns='logit', 'value' or "
                "'probability'.",
                UserWarning,
                stacklevel=3,
            )
        self._route, scores = choose_route(
            self._model, settings, table, frequencies, clips=clips
        )
        if self.target is not None:
            Targets.of(self._route, self.target, None, 1)
        return Population(table, scores, frequencies), groups

    def _set_reference(self, baselines: Population, reference: Reference) -> None:
        """Store the baselines, whose frequencies are their weights within a group."""
        self.baselines_ = self._schema.shaped(baselines.table.copy())
        self.baseline_weights_ = baselines.frequencies
        self.engine_ = self._route.part.name
        self._settings, self._reference = self._route.settings, reference

    def _finish_fit(self) -> Any:
        _ = self._attributor.integrators
        return super()._finish_fit()

    def _check_common_parameters(self) -> None:
        check_choice("output", self.output, ("auto", "margin", "probability"))
        check_choice("returns", self.returns, ("auto", "value", "logit", "probability"))
        check_choice("engine", self.engine, ("auto", *ENGINES))
        check_number("smoothing", self.smoothing, "[0, 1)", also=["auto"])
        check_number("n_steps", self.n_steps, "[1, inf)", integer=True, also=[None])
        check_jobs(self.n_jobs)
        if not isinstance(self.target, tuple) and np.ndim(self.target):
            raise ValueError("target must be one value. For one a row, call explain.")

    @cached_property
    def _route(self) -> Route:
        return reopen_route(self._model, self._settings, self.engine_)

    @cached_property
    def _attributor(self) -> Attributor:
        table = self.baselines_
        table = table.reshape(len(table), -1) if table.ndim > 2 else table
        return Attributor.of(
            self._route, self._reference, table, self.baseline_weights_
        )

    def _attribute(
        self, table: Table, target: Any = None, versus: Any = None
    ) -> tuple[Attributions, Targets]:
        """Attribute any number of rows, with the checks against the real model."""
        self._check_model()
        attributor, target = self._attributor, self.target if target is None else target
        targets = Targets.of(attributor.route, target, versus, table.shape[0])
        if table.shape[0] == 0:
            return Attributions.empty(table), targets
        groups = self._reference.context.known_codes(table)
        attributor.check_cost(table, groups[0])
        chunks = map_chunks(
            self._attribute_chunk,
            *(table, groups, targets),
            size=attributor.route.chunk_size,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        result = gather(chunks, table)
        attributor.warn_of_residuals(result)
        attributor.warn_of_errors(result)
        assert result.targets is not None
        return result, replace(targets, chosen=result.targets)

    def _support_errors(self, table: Table) -> Array | None:
        """The usual error of each cell that comes from having few baselines."""
        errors, context = self._reference.errors, self._reference.context
        if errors is None or not errors.any():
            return None
        if len(errors) > 1 and not self._schema.is_sparse:
            return self._schema.shaped(errors[context.known_codes(table)])
        usual = self._schema.shaped(np.sqrt((errors**2).mean(axis=0, keepdims=True)))
        return np.broadcast_to(usual, (table.shape[0], *usual.shape[1:]))

    def _attribute_chunk(
        self, table: Table, groups: Indices, targets: Targets
    ) -> Attributions:
        # A method of the explainer, which can be sent to another process.
        return self._attributor.attribute(table, groups, targets)
