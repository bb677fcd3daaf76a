"""What CIG and IG share: integrating from a weighted reference, and checking it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ._attribution.attributor import Attributor, Reference
from ._attribution.change import attribute_change, check_labels, check_pairs
from ._attribution.choosing import ENGINES, choose_route, reopen_route, stage_frame
from ._attribution.context import Context
from ._attribution.gate import warn_of_errors, warn_of_residuals
from ._attribution.interactions import check_size, matrices
from ._attribution.loss import Outcomes, check_order
from ._attribution.neutral import Population
from ._attribution.results import Attributions, gather
from ._attribution.route import Route, Settings
from ._attribution.targets import Targets
from ._attribution.words import attribute_text, read_words
from ._attribution.yardstick import held_out_score
from ._base import BaseExplainer
from ._chunks import map_chunks, rows_per_chunk
from ._explanation.explanation import Explanation
from ._explanation.interactions import Interactions
from ._inputs import Schema, check_sample_weight, declared_categorical, dense
from ._model.features import Rows
from ._model.fitted import Calling
from ._model.fitting import is_fitted
from ._parameters import check_choice, check_jobs, check_number, draw_seed
from ._types import Array, Indices, Mask, Sparse, Table, issparse
from ._warnings import warn


class PathExplainer(BaseExplainer):
    """Base class of the explainers that integrate gradients along paths.

    A subclass's ``fit`` calls :meth:`_fit_population`, chooses baselines from the
    result, and hands them to :meth:`_set_reference`.
    """

    target: Any
    offset: Any
    output: str
    returns: str
    select: Any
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
    def engine_(self) -> str:
        """The engine in use; "composed" where several are combined."""
        check_is_fitted(self)
        return self._route.part.name

    @property
    def stages_(self) -> pd.DataFrame:
        """The parts of the model: the engine of each, and why any is not exact."""
        check_is_fitted(self)
        return stage_frame(self._route)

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
            Its ``values`` add up to ``outputs - base_values``. The features of a
            Hugging Face pipeline are the words of the texts.
        """
        check_is_fitted(self)
        if self._schema.is_documents:
            return self._explain_words(X, target, versus)
        rows = self._align(X)
        result, targets = self._attribute(rows.table, target, versus)
        errors = self._support_errors(rows.table)
        return self._explanation(rows, result, targets, versus, _support_errors=errors)

    def explain_change(
        self, before: Any, after: Any, *, target: Any = None, versus: Any = None
    ) -> Explanation:
        """Explain how each row's output changed. The reference plays no part.

        Parameters
        ----------
        before, after : as ``X`` in :meth:`explain`
            The same cases at two times, paired by position.
        target, versus : label or array-like of shape (n_rows,), default=None
            As in :meth:`explain`. The predicted class is that of ``after``.

        Returns
        -------
        explanation : Explanation
            Its ``base_values`` are the outputs of ``before``, and its ``data`` is
            ``after``. A feature that did not change gets 0.
        """
        old, new = self._align(before), self._align(after)
        check_pairs(old.table, new.table)
        check_labels(before, after)
        targets = self._targets(new.table, target, versus)
        result, targets = self._gather(
            self._change_chunk, targets, old.table, new.table
        )
        shown = self._schema.shaped(old.table.copy())
        return self._explanation(new, result, targets, versus, _before=shown)

    def explain_loss(
        self, X: Any, y: Any, loss: str = "auto", *, target: Any = None
    ) -> Explanation:
        """Explain the model's error: a feature that made it larger gets more than 0.

        Parameters
        ----------
        X : as in :meth:`explain`
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The true outcomes, in the order of the rows.
        loss : str, default="auto"
            "squared_error", "absolute_error" or "poisson" (the deviance) for a
            regressor, and "log_loss" for a classifier. "auto" is the first or the last
            of these.
        target : int, default=None
            For a model with several outputs, the one to use instead of ``self.target``.

        Returns
        -------
        explanation : Explanation
            Its ``outputs`` are the losses, and its ``base_values`` the mean losses of
            the baselines' predictions against the same outcomes.
        """
        rows, target = self._align(X), self.target if target is None else target
        self._check_model()
        check_order(X, y)
        y = [y] if rows.single and np.size(y) > 1 and np.ndim(y) == 1 else y
        outcomes = Outcomes.read(self._route, y, loss, target, rows.table.shape[0])
        outcomes.check(self._route, self._attributor.baselines.scores, rows.table)
        groups = self._groups(self._attributor.for_losses, rows.table)
        result, _ = self._gather(self._attribute_chunk, outcomes, groups, rows.table)
        errors = self._support_errors(rows.table, like=result.values)
        return self._explanation(
            rows, result, outcomes, None, _is_log=False, _support_errors=errors
        )

    def explain_interactions(
        self, X: Any, features: Any = None, *, target: Any = None, versus: Any = None
    ) -> Interactions:
        """Split each attribution into the feature's own part and those that it shares.

        Parameters
        ----------
        X : as in :meth:`explain`
        features : column or list of columns, default=None
            Keep to the pairs with one of these. The others stay in the diagonal.
        target, versus : label or array-like of shape (n_rows,), default=None
            As in :meth:`explain`.

        Returns
        -------
        interactions : Interactions
            A symmetric matrix for each row, whose lines add up to :meth:`explain`.
        """
        rows, names = self._align(X), self.get_feature_names_out()
        table, d = rows.table, len(names)
        check_size(table.shape[0], d)
        is_named = np.full(d, features is None)
        if features is not None:
            is_named[self._positions(features, names)] = True
        targets = self._targets(table, target, versus)
        groups = self._groups(self._attributor, table, times=1 + 2 * d)
        chunk = partial(self._interactions_chunk, is_named)
        result, targets = self._gather(
            chunk, targets, groups, table, size=rows_per_chunk(4 * d * d)
        )
        interactions = Interactions(
            values=np.empty((0, d, d)) if result.effects is None else result.effects,
            feature_names=names,
            data=table.copy(),
            output_name=targets.name(self._route, versus),
            targets=targets.labels(self._route),
        )
        return interactions[0] if rows.single else interactions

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
        schema, columns = self._schema, []
        if context is not None:
            columns = schema.positions(context, parameter="context").tolist()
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
        offset, optional = None, columns
        if self.offset is not None:
            offset = int(schema.positions([self.offset], parameter="offset")[0])
            optional = sorted({*columns, offset})
        calling = Calling(optional, self.returns, offset=offset, select=self.select)
        self._fit_model(X, table, calling)
        if self._model.caveat:
            warn(self._model.caveat)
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
        was_read = not self._route.part.is_black_box
        self._settings = replace(self._route.settings, was_read=was_read)
        self._reference = reference
        _ = self._attributor.integrators

    def _check_common_parameters(self) -> None:
        check_choice("output", self.output, ("auto", "margin", "probability"))
        check_choice("returns", self.returns, ("auto", "value", "logit", "probability"))
        check_choice("engine", self.engine, ("auto", *ENGINES))
        check_number("smoothing", self.smoothing, "[0, 1)", also=["auto"])
        check_number("n_steps", self.n_steps, "[1, inf)", integer=True, also=[None])
        check_jobs(self.n_jobs)
        if self.offset is not None and not isinstance(self.offset, str | Integral):
            raise ValueError(
                "offset must be the name or the position of a column of X."
            )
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

    def _explain_words(self, X: Any, target: Any, versus: Any) -> Explanation:
        rows, texts = read_words(self._model, X)
        ends: Sparse = rows.table
        rows = replace(rows, table=ends.sign())
        targets = self._targets(ends, target, versus)
        # Each text has an engine of its own, so a chunk is one text.
        result, targets = self._gather(self._text_chunk, targets, texts, ends, size=1)
        return self._explanation(rows, result, targets, versus, _word_ends=ends)

    def _attribute(
        self, table: Table, target: Any = None, versus: Any = None
    ) -> tuple[Attributions, Targets]:
        """Attribute any number of rows, with the checks against the real model."""
        targets = self._targets(table, target, versus)
        groups = self._groups(self._attributor, table)
        return self._gather(self._attribute_chunk, targets, groups, table)

    def _targets(self, table: Table, target: Any, versus: Any) -> Targets:
        self._check_model()
        target = self.target if target is None else target
        return Targets.of(self._route, target, versus, table.shape[0])

    def _groups(self, attributor: Attributor, table: Table, times: int = 1) -> Indices:
        """Each row's group, once the job is known not to be absurd."""
        groups = self._reference.context.known_codes(table)
        if len(groups):
            attributor.check_cost(table, groups[0], times)
        return groups

    def _positions(self, features: Any, names: NDArray[Any]) -> Indices:
        """Of some columns; or for documents, of some terms."""
        schema = Schema(pd.DataFrame(columns=names), names.shape)
        return schema.positions(features, parameter="features")

    def _gather(
        self,
        attribute: Callable[..., Attributions],
        targets: Targets,
        beside: Any,
        table: Table,
        size: int | None = None,
    ) -> tuple[Attributions, Targets]:
        """Call ``attribute(table, beside, targets)`` on chunks, and warn of doubts."""
        if table.shape[0] == 0:
            return Attributions.empty(table), targets
        chunks = map_chunks(
            attribute,
            table,
            beside,
            targets,
            size=min(self._route.chunk_size, size or table.shape[0]),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        result = gather(chunks, table)
        warn_of_residuals(self._route, result)
        warn_of_errors(self._route, result, len(getattr(self, "baseline_weights_", ())))
        assert result.targets is not None
        return result, replace(targets, chosen=result.targets)

    def _explanation(
        self,
        rows: Rows,
        result: Attributions,
        targets: Targets,
        versus: Any,
        **private: Any,
    ) -> Explanation:
        explanation = Explanation(
            values=self._schema.shaped(result.values),
            base_values=result.base_values,
            outputs=result.outputs,
            residuals=result.residuals,
            std_errors=self._schema.shaped(result.std_errors),
            targets=targets.labels(self._route),
            data=self._schema.shaped(rows.table.copy()),
            feature_names=self.get_feature_names_out()
            if rows.names is None
            else rows.names,
            output_name=targets.name(self._route, versus),
            documents=rows.documents,
            _bundle=self._schema.bundle,
            **{"_is_log": self._route.readout.is_log_margin} | private,
        )
        return explanation[0] if rows.single else explanation

    def _support_errors(self, table: Table, like: Any = None) -> Array | None:
        """The usual error of each cell that comes from having few baselines.

        Attributions in other units, ``like``, are taken to err by the same share.
        """
        errors, context = self._reference.errors, self._reference.context
        if errors is None or not errors.any() or issparse(like):
            return None
        if like is not None:
            usual = np.linalg.norm(errors, axis=0) / np.linalg.norm(errors)
            share = self.diagnostics_["support_error"].max()
            sizes = share * np.linalg.norm(like, axis=1)
            return self._schema.shaped(np.outer(sizes, usual))
        if len(errors) > 1 and not self._schema.is_sparse:
            return self._schema.shaped(errors[context.known_codes(table)])
        usual = self._schema.shaped(np.sqrt((errors**2).mean(axis=0, keepdims=True)))
        return np.broadcast_to(usual, (table.shape[0], *usual.shape[1:]))

    # What follows are methods of the explainer, which can be sent to another process.

    def _attribute_chunk(
        self, table: Table, groups: Indices, targets: Targets
    ) -> Attributions:
        is_loss = isinstance(targets, Outcomes)
        attributor = self._attributor.for_losses if is_loss else self._attributor
        return attributor.attribute(table, groups, targets)

    def _change_chunk(
        self, after: Table, before: Table, targets: Targets
    ) -> Attributions:
        return attribute_change(self._route, before, after, targets)

    def _text_chunk(self, ends: Table, texts: Any, targets: Targets) -> Attributions:
        return attribute_text(self._route, ends, texts, targets)

    def _interactions_chunk(
        self, is_named: Mask, table: Table, groups: Indices, targets: Targets
    ) -> Attributions:
        result = self._attributor.attribute(table, groups, targets, interacts=True)
        assert result.effects is not None
        return replace(
            result, effects=matrices(result.effects, dense(result.values), is_named)
        )
