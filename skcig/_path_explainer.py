"""What CIG and IG share: integrating from a weighted reference, and checking it."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._base import BaseExplainer
from ._chunks import map_chunks
from ._engines.dispatch import ENGINES, Choice, choose_engine, native_categories
from ._explanation import Explanation
from ._inputs import (
    Table,
    check_sample_weight,
    declared_categorical,
    dense,
    spaced_rows,
    take_rows,
)
from ._inputs.classes import describe_rival
from ._models.path_model import Located, PathModel
from ._models.readouts import Question
from ._parameters import check_choice, check_jobs, check_number, draw_seed
from ._paths.attributor import Attributions, Attributor, Reference, Sampling
from ._paths.checks import check_cost, is_stale, warn_of_residuals
from ._paths.context import Context, members
from ._paths.gather import Piece, gather
from ._paths.neutral import Population
from ._paths.targets import PREDICTED, positions, predicted
from ._paths.yardstick import probe_rows, yardstick

Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class _Fitted:
    """The attributor, and a reference for each group of the context."""

    attributor: Attributor
    references: list[Reference]
    sampling: Sampling | None


class PathExplainer(BaseExplainer):
    """Base class of the explainers that integrate gradients along paths.

    A subclass's ``fit`` calls :meth:`_fit_population`, chooses baselines from the
    result, and hands them to :meth:`_set_baselines`.
    """

    target: Any
    output: str
    returns: str
    smoothing: float
    categorical_features: Any
    engine: str
    n_steps: int | None
    n_jobs: int | None
    verbose: bool
    random_state: Any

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
            The class, or a regressor's output, to explain instead of ``self.target``.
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
            targets=self._labels(targets),
            data=self._schema.shaped(rows.table.copy()),
            feature_names=self.get_feature_names_out(),
            output_name=self._output_name(versus),
            documents=rows.documents,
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
        attributor = self._fitted.attributor.knowing(table).reseeded()
        held_out = Population(table, attributor.scores(table), frequencies)
        codes, probes = self._context.known_codes(table), probe_rows(held_out)
        result, targets = self._attribute(take_rows(table, probes.rows))
        errors = np.zeros(len(targets))
        for code, some in members(codes[probes.rows]).items():
            group = held_out.take(np.flatnonzero(codes == code))
            neutral, moved = (self._state[key][code] for key in ("neutral", "moved"))
            reference = yardstick(group, attributor, neutral, movable=moved)
            located = attributor.model.locate(take_rows(table, probes.rows[some]))
            question = attributor.model.readout.question(targets[some], None)
            wanted = attributor.attribute(located, question, reference).values
            errors[some] = ((dense(result.values[some]) - dense(wanted)) ** 2).sum(
                axis=1
            )
        return -float(probes.weights @ errors)

    def _fit_population(
        self, X: Any, y: Any, sample_weight: Any, context: Any = None
    ) -> Population:
        """Fit everything but the reference, and score the training rows."""
        table, frequencies = self._fit_inputs(X, y, sample_weight)
        state, schema = self._state, self._schema
        keys = [] if context is None else context
        columns = schema.positions(keys, parameter="context").tolist()
        state["context"] = vars(Context.learn(columns, schema, table, frequencies))
        state["path"] = {
            "categorical": declared_categorical(
                schema, table, self.categorical_features
            ),
            "output": self.output,
            "smoothing": self.smoothing,
        }
        seed = draw_seed(self.random_state)
        state["engine"] = {"engine": self.engine, "n_steps": self.n_steps, "seed": seed}
        self._fit_model(X, table, optional=columns, returns=self.returns)
        self.engine_ = self._choice.engine.name
        if self._choice.objection:
            message = f"The black box is used, because {self._choice.objection}."
            warnings.warn(message, UserWarning, stacklevel=3)
        if self.target is not None:
            self._positions(self.target, None, 1)
        state["probe"] = self._choice.model.scores(self._probe_rows)
        if is_stale(self._choice.model.scores(self._probe_rows), state["probe"]):
            raise ValueError(
                "The model gives different outputs for the same rows, so they cannot "
                "be explained. Switch off its randomness, such as dropout."
            )
        return Population(table, self._attributor.scores(table), frequencies)

    def _set_baselines(
        self, baselines: Population, groups: Indices | None = None
    ) -> None:
        """Store the baselines, whose frequencies are their weights within a group."""
        self.baselines_ = self._schema.shaped(baselines.table.copy())
        self.baseline_weights_ = baselines.frequencies
        self._state["baseline_scores"] = baselines.scores
        self._state["baseline_groups"] = (
            np.zeros(len(baselines.scores), dtype=np.intp) if groups is None else groups
        )

    def _finish_fit(self) -> Any:
        _ = self._fitted
        return super()._finish_fit()

    def _check_common_parameters(self) -> None:
        check_choice("output", self.output, ("auto", "margin", "probability"))
        check_choice("returns", self.returns, ("auto", "value", "logit", "probability"))
        check_choice("engine", self.engine, ("auto", *ENGINES))
        check_number("smoothing", self.smoothing, "(0, 1)")
        check_number("n_steps", self.n_steps, "[1, inf)", integer=True, also=[None])
        check_jobs(self.n_jobs)
        if np.ndim(self.target):
            raise ValueError("target must be one value. For one a row, call explain.")

    @cached_property
    def _choice(self) -> Choice:
        sample, state = self._state["sample"], self._state
        model = PathModel.open(
            self._model, sample, native=native_categories, **state["path"]
        )
        return choose_engine(model, sample, **state["engine"])

    @property
    def _attributor(self) -> Attributor:
        return Attributor(self._choice.engine, self._choice.model)

    @property
    def _context(self) -> Context:
        return Context(**self._state["context"])

    @cached_property
    def _probe_rows(self) -> Table:
        return spaced_rows(self._state["sample"], 16)

    @cached_property
    def _fitted(self) -> _Fitted:
        sampling = self._state.get("sampling")
        attributor, references = self._locate_baselines(condense=sampling is None)
        return _Fitted(attributor, references, sampling and Sampling(**sampling))

    def _locate_baselines(self, condense: bool) -> tuple[Attributor, list[Reference]]:
        table, scores = self.baselines_, self._state["baseline_scores"]
        table = table.reshape(len(table), -1) if table.ndim > 2 else table
        baselines = Population(table, scores, self.baseline_weights_)
        attributor = self._attributor.knowing(table)
        groups = map(baselines.take, members(self._state["baseline_groups"]).values())
        return attributor, [
            attributor.reference(g.table, g.frequencies, g.scores, condense=condense)
            for g in groups
        ]

    def _attribute(
        self, table: Table, target: Any = None, versus: Any = None
    ) -> tuple[Attributions, Indices]:
        """Attribute any number of rows, with the checks against the real model."""
        n_rows, fitted = table.shape[0], self._check_fresh()
        targets, rivals = self._positions(target, versus, n_rows)
        groups = self._context.known_codes(table)
        check_cost(fitted.attributor, table, fitted.references[groups[0]])
        chunks = map_chunks(
            self._attribute_chunk,
            table,
            groups,
            targets,
            rivals,
            size=fitted.attributor.chunk_size,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        result, targets = gather(chunks, table, sampled=fitted.sampling is not None)
        warn_of_residuals(result, self.engine_)
        return result, targets

    def _check_fresh(self) -> _Fitted:
        self._check_same_parts()
        try:
            scores = self._choice.model.scores(self._probe_rows)
        except ValueError as error:  # it took these rows in fit
            raise self._stale_error() from error
        if is_stale(scores, self._state["probe"]):
            raise self._stale_error()
        return self._fitted

    def _attribute_chunk(
        self, table: Table, groups: Indices, targets: Indices, rivals: Indices | None
    ) -> list[Piece]:
        fitted = self._fitted
        located, question, targets = self._ask(table, targets, rivals)
        return [
            Piece(
                rows,
                targets[rows],
                fitted.attributor.attribute(
                    located.take(rows),
                    question.take(rows),
                    fitted.references[code],
                    fitted.sampling,
                ),
            )
            for code, rows in members(groups).items()
        ]

    def _ask(
        self, table: Table, targets: Indices, rivals: Indices | None = None
    ) -> tuple[Located, Question, Indices]:
        """Call the model on some rows, and settle what is explained for each."""
        model = self._fitted.attributor.model
        located = model.locate(table)
        if PREDICTED in targets:
            targets = np.where(targets == PREDICTED, predicted(model, located), targets)
        return located, model.readout.question(targets, rivals), targets

    def _positions(
        self, target: Any, versus: Any, n_rows: int
    ) -> tuple[Indices, Indices | None]:
        target = self.target if target is None else target
        return positions(self._choice.model, target, versus, n_rows)

    def _labels(self, targets: Indices) -> Any:
        if hasattr(self, "classes_"):
            return self.classes_[targets]
        return targets if self._choice.model.readout.n_scores > 1 else None

    def _output_name(self, versus: Any) -> str:
        name = self._choice.model.readout.name
        if versus is None:
            return name
        return name.replace("centred logit", "log-odds") + describe_rival(versus)
