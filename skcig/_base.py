"""What all explainers share: reading X, and holding it to the model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._inputs import Schema, check_sample_weight, is_documents, sample_rows
from ._inputs.labels import check_paired, labels_of
from ._meta import MetaEstimator
from ._model.changes import Change, stale_error
from ._model.checks import check_conversion, check_rows, warn_of_outcomes
from ._model.features import Features, Rows, as_rows
from ._model.fitted import Calling, FittedModel
from ._model.fitting import fitted_model, is_fitted
from ._model.forms import in_its_form
from ._model.gaps import Gaps
from ._model.independence import check_filling, check_repeatable
from ._model.library import library_of, refusing_text_networks
from ._model.predictions import predict_labels
from ._model.staleness import check_unchanged
from ._storage import FEW_LEVELS
from ._types import Array, Mask, Matrix, Table, issparse
from ._warnings import warn


class BaseExplainer(TransformerMixin, MetaEstimator):
    """Base class of the explainers."""

    classes_: Any
    _features: Features
    _calling: Calling

    _learned: ClassVar[tuple[str, ...]] = ("_features", "_calling", "_is_fitted")

    @cached_property
    def feature_importances_(self) -> Array:
        """The mean absolute attribution over the training rows that ``fit`` kept."""
        self._check_has_columns()
        sample, weights = self._features.sample, self._features.weights
        weights = np.ones(sample.shape[0]) if weights is None else weights
        parts = [np.ravel(weights @ abs(v)) for v in self._values_by_output(sample)]
        return np.mean(parts, axis=0) / weights.sum()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Get the names of the attributions: the input columns, or their terms.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must match those seen in ``fit``.

        Returns
        -------
        names : ndarray of shape (n_features,), dtype=object
        """
        self._check_has_columns()
        if (terms := self._term_names()) is not None:
            return terms
        if input_features is None or self._features.n_text_steps:
            return self._column_names()
        names = np.asarray(input_features, dtype=object)
        if not np.array_equal(getattr(self, "feature_names_in_", names), names):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(names)}."
            )
        return names

    def _term_names(self) -> Any:
        """The names of the attributions, if these are not by column of the table."""
        return None

    def _gaps_in(self, table: Table) -> Gaps:
        """The numbers in a table that the model reads as missing."""
        raise NotImplementedError

    def _column_names(self) -> NDArray[np.object_]:
        if not self._features.n_text_steps:
            return self._schema.names.copy()
        names = self._features.terms(self.estimator_)
        if len(set(names)) < len(names):
            raise ValueError(
                "Several vectorizers in the model share terms, so there are no DFAX "
                "scores and no interactions. Put one before the calibration or vote."
            )
        return names

    def _fit_inputs(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table, Array]:
        """Start afresh: learn the columns, and train the model if it is unfitted.

        Returns the table of features and the sample weights.
        """
        self._forget()
        if library_of(self.estimator).takes_texts:
            raise ValueError(
                f"{type(self).__name__} compares a row with others, column by column, "
                "and texts of different lengths have no columns in common. Use "
                "IGExplainer(pipeline), which starts from the same text, masked."
            )
        given_rows, X = X, as_rows(X, self.estimator)
        schema, table = Schema.learn(X, model=self.estimator)
        weights = check_sample_weight(sample_weight, table.shape[0])
        if y is not None and np.asarray(y).shape[:1] != weights.shape:
            raise ValueError(
                f"X has {len(weights)} rows, but y has shape {np.asarray(y).shape}."
            )
        self._check_order(given_rows, y, sample_weight)
        given = None if sample_weight is None else weights
        with _without_encoders(table):
            model = self.estimator_ = fitted_model(self.estimator, X, y, given)
            if not schema.is_documents:
                validate_data(self, table, skip_check_array=True)
            self._features, table = Features.learn(schema, table, model, weights)
        return table, weights

    def _check_order(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Warn if what goes with the training rows has their labels, reordered."""
        # Beside a fitted model, only `neutral="outcome"` reads y.
        is_read = self.estimator is None or not is_fitted(self.estimator)
        is_read |= str(getattr(self, "neutral", "")) == "outcome"
        check_paired(X, y if is_read else None, "y", fitting=True)
        check_paired(X, sample_weight, "sample_weight", fitting=True)

    def _fit_model(
        self, X: Any, y: Any, table: Table, weights: Array | None, calling: Calling
    ) -> None:
        """Find out how the model must be called."""
        if len(y_names := list(getattr(y, "columns", ()))) > 1:
            calling = replace(calling, y_names=y_names)
        rows = sample_rows(table, weights)
        with _without_encoders(self._features.sample):
            self._model = in_its_form(self.estimator_, self._features, X, rows, calling)
        check_repeatable(self._model, table)
        check_conversion(self._model, X, table)
        warn_of_outcomes(self._model)
        check_filling(self._model, table)
        self._model.keep_answers()
        self._calling = self._model.calling
        if self._model.caveat:
            warn(self._model.caveat)
        if self._model.lacking_names is not None:
            warn(
                "X does not have valid feature names, but the model was fitted with "
                "feature names. Check that X holds the model's own columns, in its "
                "order, and that no step before the explainer has transformed them."
            )
        if self._model.classes is not None:
            self.classes_ = self._model.classes
        elif self._model.output_classes:
            self.classes_ = list(self._model.output_classes)

    def _forget_identifiers(self, categories: Mask) -> None:
        """Keep the levels of the model's categories, and not those of ids or text."""
        if self.estimator_ is not None and self._model.has_own_steps:
            # Such a step may keep only a part of each, as the domain of an address.
            many = [
                j for j, own in self._features.levels.items() if len(own) > FEW_LEVELS
            ]
            categories = categories & ~np.isin(range(len(categories)), many)
        unread = self._features.with_category_dtype(~categories)
        if self.estimator_ is not None:
            unread = sorted(
                {*unread} - {*self._model.dtype_probe.reading_codes(unread)}
            )
        self._features = self._features.without_levels(~categories, unread)

    def _values_by_output(self, table: Table) -> list[Matrix]:
        """The attributions behind ``feature_importances_``, for each output."""
        raise NotImplementedError

    def _finish_fit(self) -> Any:
        """Mark the explainer fitted, so that a ``fit`` that fails leaves it not."""
        _ = self._change, self._sample_labels
        self._labels_held = True
        self._is_fitted = True
        return self

    def _read(self, X: Any) -> Rows:
        """Read many rows strictly, with scikit-learn's own errors."""
        self._check_has_columns()
        if self._features.n_text_steps:
            return self._features.align(Schema.of_documents().read(X), self.estimator_)
        X = self._features.as_rows(X, self.estimator_)
        table = self._schema.read(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        self._schema.check_labels(table)
        table = self._features.checked(self._schema.conform(table, source=X))
        return self._held_to(Rows(table), X)

    def _labelled(self, values: Matrix, X: Any) -> Any:
        """scikit-learn's frames get the index of one input, and not that of several."""
        asked = getattr(self, "_sklearn_output_config", {}).get("transform")
        is_frame = (asked or get_config()["transform_output"]) == "pandas"
        if is_frame and self._schema.bundle is not None:
            return pd.DataFrame(values, labels_of(X))
        return values

    def _align(self, X: Any, **by_row: Any) -> Rows:
        """Read one row or many forgivingly, matching columns by name."""
        self._check_has_columns()
        own = self._features.as_rows(X, self.estimator_)
        return self._paired(self._held_to(self._rows_in(own), own), X, **by_row)

    def _rows_in(self, X: Any) -> Rows:
        """``X`` has been through :meth:`Features.as_rows`."""
        has_names = self.estimator_ is not None and self._schema.bundle is None
        order = self._model.lacking_names if has_names else None
        return self._features.rows_of(X, self.estimator_, order)

    def _held_to(self, rows: Rows, X: Any) -> Rows:
        """The rows, if the model answers for them as it does for the user's own."""
        if self.estimator_ is not None:
            check_rows(self._model, X, rows.table)
        return rows

    @staticmethod
    def _paired(rows: Rows, X: Any, **by_row: Any) -> Rows:
        """Hold the arguments that have an entry for each row to the labels of X."""
        for name, values in by_row.items() if not rows.single else ():
            check_paired(X, values, name)
        return replace(rows, given=X)

    def _check_has_columns(self) -> None:
        check_is_fitted(self)
        if self._schema.is_documents:
            raise ValueError(
                "Each text has words of its own, and this method needs columns that "
                "all rows share. Call explain."
            )

    def _check_model(self) -> None:
        """Raise if the model has changed since ``fit``."""
        if (change := self._change()) == Change.CERTAIN:
            raise stale_error()
        if self.estimator_ is not None:
            check_unchanged(self._model, thorough=change == Change.POSSIBLE)
        # A new threshold changes the labels, and none of the outputs.
        if not (self._labels_hold() if change else self._labels_held):
            raise stale_error()

    @property
    def _rests_on_labels(self) -> bool:
        """Whether what ``fit`` learned depends on the model's predicted labels."""
        return False

    @cached_property
    def _sample_labels(self) -> NDArray[Any] | None:
        is_needed = self.estimator_ is not None and self._rests_on_labels
        return predict_labels(self._model, self._model.sample) if is_needed else None

    def _labels_hold(self) -> bool:
        before = self._sample_labels
        return (
            before is None
            or (predict_labels(self._model, self._model.sample) == before).all()
        )

    @cached_property
    def _labels_held(self) -> bool:
        """When they were first checked, which after loading is at the first call."""
        return self._labels_hold()

    @property
    def _schema(self) -> Schema:
        """The form of the table of features; for documents, of their terms."""
        return self._features.schema

    @cached_property
    def _model(self) -> FittedModel:
        return FittedModel(self.estimator_, self._features, self._calling)


def _without_encoders(table: Table) -> AbstractContextManager[Any]:
    """Where a row is just a text, refuse a model whose vectors would hide its words."""
    is_lone = not issparse(table) and table.size == table.shape[0]
    is_text = is_lone and is_documents(np.ravel(table))
    return refusing_text_networks() if is_text else nullcontext()
