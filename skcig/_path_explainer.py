"""The questions that CIG and IG answer, by integrating from their reference."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ._attribution.attributor import Attributor
from ._attribution.change import attribute_change, check_pairs
from ._attribution.choosing import stage_frame
from ._attribution.gate import warn_of_errors, warn_of_residuals
from ._attribution.halves import with_support_errors
from ._attribution.loss import Outcomes, check_output_name
from ._attribution.results import Attributions, gather
from ._attribution.targets import Targets
from ._attribution.yardstick import held_out_score
from ._chunks import map_chunks, rows_per_chunk
from ._explanation._lines import check_size
from ._explanation.explanation import Explanation
from ._explanation.interactions import Interactions
from ._inputs import Schema, check_sample_weight, column_positions, dense, digest_of
from ._inputs.classes import from_one_hot
from ._inputs.labels import by_name, check_paired
from ._model.features import Rows
from ._path_state import PathState
from ._types import Array, Indices, Matrix, Table
from ._warnings import warn


class PathExplainer(PathState):
    """Base class of the explainers that integrate gradients along paths."""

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
            A CSR matrix if the explainer was fitted on sparse data or documents, or
            with ``expand``.
        """
        result, _ = self._attribute(self._read(X).table)
        return self._labelled(self._by_term(result).values, X)

    def explain(self, X: Any, *, target: Any = None, versus: Any = None) -> Explanation:
        """Explain one row or many.

        Parameters
        ----------
        X : array-like, frame, sparse matrix, documents, Series, dict or str
            Columns are matched by name. A 1-D array, Series, dict or str is one row.
            None in a dict stands for the kind of missing value that ``fit`` saw.
        target : label, "predicted" or array-like of shape (n_rows,), default=None
            The class, or the output, to explain instead of ``self.target``.
        versus : label or array-like of shape (n_rows,), default=None
            Explain the target's lead over this class.

        Returns
        -------
        explanation : Explanation
            Its ``values`` add up to ``outputs - base_values``. The features of a
            model of words are the words of the texts.
        """
        rows = self._align(X, target=target, versus=versus)
        result, targets = self._attribute(rows.table, target, versus)
        self._warn_if_own_baseline(rows.table)
        errors = self._attributor.support_errors(rows.table, targets)
        return self._explanation(rows, result, targets, versus, errors)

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
            ``after``. A feature that did not change gets 0. So does a ``fixed`` one,
            which is given its value from ``after`` in ``before`` too.
        """
        old, new = self._align(before), self._align(after, target=target, versus=versus)
        check_pairs(old, new)
        old = replace(old, table=self._with_fixed(old.table, new.table))
        targets = self._targets(new.table, target, versus)
        result, targets = self._gather(
            self._change_chunk, targets, old.table, new.table
        )
        return self._explanation(new, result, targets, versus, before=old)

    def explain_loss(
        self, X: Any, y: Any, loss: str = "auto", *, target: Any = None
    ) -> Explanation:
        """Explain the model's error: a feature that made it larger gets more than 0.

        Parameters
        ----------
        X : as in :meth:`explain`
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The true outcomes, in the order of the rows. Classes may be one-hot.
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
        rows = self._align(X, y=y, target=target)
        target = self.target if target is None else target
        self._check_model()
        if np.ndim(y) == 2 - rows.single and prod(np.shape(y)) > rows.table.shape[0]:
            if self._model.classes is None or self._model.predictor.names_quantities:
                y = by_name(self._model.y_names, y, "y")  # it has several outputs
                y = [y] if rows.single else y
            else:
                y = from_one_hot(self._model.classes, y)
        else:
            check_output_name(self._model.y_names, y, target)
        outcomes = Outcomes.read(self._route, y, loss, target, rows.table.shape[0])
        outcomes.check(self._route, self._attributor.baselines.scores, rows.table)
        groups = self._groups(self._attributor.for_losses, rows.table)
        result, _ = self._gather(self._attribute_chunk, outcomes, groups, rows.table)
        aims_at_tol = getattr(self, "n_baselines", None) == "auto"
        result = with_support_errors(
            self._attributor, rows.table, outcomes, result, aims_at_tol=aims_at_tol
        )
        scale: dict[str, Any] = {"_is_log": False, "_link_marks": None}
        return self._explanation(rows, result, outcomes, None, **scale)

    def explain_interactions(
        self, X: Any, features: Any = None, *, target: Any = None, versus: Any = None
    ) -> Interactions:
        """Split each attribution into the feature's own part and those that it shares.

        Parameters
        ----------
        X : as in :meth:`explain`
        features : column or list of columns, default=None
            Compute only the pairs with one of these, which saves time and memory. The
            others stay in the diagonal.
        target, versus : label or array-like of shape (n_rows,), default=None
            As in :meth:`explain`.

        Returns
        -------
        interactions : Interactions
            A symmetric matrix for each row, whose lines add up to :meth:`explain`.
            A column of ``expand`` stays whole.
        """
        rows = self._align(X, target=target, versus=versus)
        table, names = rows.table, self._column_names()
        named = np.arange(len(names))
        if features is not None:
            schema = Schema(pd.DataFrame(columns=names), names.shape)
            named = np.unique(column_positions(schema, features, parameter="features"))
        (n, d), k = table.shape, len(named)
        check_size(n, d, k)
        targets = self._targets(table, target, versus)
        groups = self._groups(self._attributor, table, times=1 + 2 * k)
        chunk = partial(self._attribute_chunk, held=named)
        size = min(self._route.chunk_size, rows_per_chunk(k * d))
        result, targets = self._gather(chunk, targets, groups, table, size)
        # Holding a feature at one end or the other shows twice what a pair shares.
        lines = np.empty((0, k, d)) if result.effects is None else result.effects / 2
        return Interactions._of_lines(
            named,
            lines,
            dense(result.values),
            feature_names=names,
            data=table.copy(),
            output_name=targets.name(self._route, versus),
            targets=targets.labels(self._route),
        )._of_rows(X, rows.single)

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
        check_paired(X, sample_weight, "sample_weight")
        self._check_model()
        return held_out_score(self._attributor, table, frequencies, self._attribute)

    def _by_term(self, result: Attributions) -> Attributions:
        return self._terms.by_term(result) if self._terms else result

    def _attribute(
        self, table: Table, target: Any = None, versus: Any = None
    ) -> tuple[Attributions, Targets]:
        """Attribute any number of rows, with the checks against the real model."""
        targets = self._targets(table, target, versus)
        groups = self._groups(self._attributor, table)
        size = self._attributor.chunk_size
        return self._gather(self._attribute_chunk, targets, groups, table, size)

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
            size=size or self._route.chunk_size,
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
        support_errors: Array | None = None,
        before: Rows | None = None,
        **private: Any,
    ) -> Explanation:
        result = self._by_term(result)
        name, select = targets.name(self._route, versus), self._calling.select
        n_scores = self._route.readout.n_scores
        private = {
            "_centred_on": n_scores if "centred" in name and versus is None else None,
            "_select": callable(select) or select,
            "_is_log": self._route.readout.is_log_margin,
            "_link_marks": self._route.readout.link_marks,
            "_reference": None if before else self._tags(rows.table, targets),
            "_before": before and self._schema.shown(before.table),
            "_support_errors": self._schema.shaped(support_errors),
        } | private
        explanation = Explanation(
            values=self._schema.shaped(result.values),
            base_values=result.base_values,
            outputs=result.outputs,
            residuals=result.residuals,
            std_errors=self._schema.shaped(result.std_errors),
            targets=targets.labels(self._route),
            data=self._schema.shown(rows.table),
            feature_names=self.get_feature_names_out()
            if rows.names is None
            else rows.names,
            output_name=name,
            documents=rows.documents,
            _bundle=self._schema.bundle,
            **private,
        )
        if self._terms:
            explanation = self._terms.shown(explanation, rows, *filter(None, [before]))
        return explanation._of_rows(rows.given, rows.single)

    def _with_fixed(self, before: Table, after: Table) -> Table:
        """Where the paths of :meth:`explain_change` start."""
        return before

    def _warn_if_own_baseline(self, table: Table) -> None:
        """Fitted on the one row that it explains, an explainer can only give zeros."""
        baseline, seen = getattr(self, "baseline", "auto"), self._model.sample
        is_learned = isinstance(baseline, str) and baseline not in ("zeros", "blur")
        if not (is_learned and seen.shape[0] == table.shape[0] == 1):
            return
        if digest_of(table, np.ones(1)) == digest_of(seen, np.ones(1)):
            warn(
                "fit saw only this row, which is therefore its own baseline, and every "
                "attribution is 0. Fit on many rows, or give IGExplainer a baseline, "
                "such as baseline='zeros'."
            )

    def _values_by_output(self, table: Table) -> list[Matrix]:
        # With no target, a model of several outputs is explained for each in turn.
        n_outputs = len(self._model.output_classes) or self._route.readout.n_scores
        has_several = self._model.classes is None and self.target is None
        targets = range(n_outputs) if has_several else [None]
        results = [self._attribute(table, target)[0] for target in targets]
        # A selector takes the columns of X, so an expanded one counts as a whole.
        return [(r if self._expansion else self._by_term(r)).values for r in results]

    # What follows are methods of the explainer, which can be sent to another process.

    def _attribute_chunk(
        self,
        table: Table,
        groups: Indices,
        targets: Targets,
        held: Indices | None = None,
    ) -> Attributions:
        is_loss = isinstance(targets, Outcomes)
        attributor = self._attributor.for_losses if is_loss else self._attributor
        return attributor.attribute(table, groups, targets, held, self._expansion)

    def _change_chunk(
        self, after: Table, before: Table, targets: Targets
    ) -> Attributions:
        return attribute_change(self._route, before, after, targets, self._expansion)
