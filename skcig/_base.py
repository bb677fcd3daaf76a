"""What all explainers share: the rule for fitted models, reading X, and pickles."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._inputs import Schema, Table, check_sample_weight, sample_rows, take_rows
from ._models.anatomy import Anatomy
from ._models.documents import Vectorizer
from ._models.fitting import fitted_model, is_fitted
from ._models.model import Model
from ._storage import FORMAT, check_format, pack, unpack


@dataclass(frozen=True, eq=False)
class Rows:
    """Validated input.

    Attributes
    ----------
    table : table
        The 2-D table of features; for documents, their terms.
    documents : ndarray or None
        The raw texts.
    single : bool
        Whether the user passed one row rather than a table of one row.
    """

    table: Table
    documents: NDArray[np.object_] | None = None
    single: bool = False


class BaseExplainer(TransformerMixin, BaseEstimator):
    """Base class of the explainers.

    What ``fit`` learns goes into public attributes and into ``_state``, a dict of
    plain data. Everything else is a ``cached_property``, which is left out of a
    pickle and rebuilt from those two, so that private classes are free to change.
    """

    estimator: Any
    _state: dict[str, Any]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Get the names of the attributions: the input columns, or the vocabulary.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must match those seen in ``fit``.

        Returns
        -------
        names : ndarray of shape (n_features,), dtype=object
        """
        check_is_fitted(self)
        if self._vectorizer is not None:
            terms = self._vectorizer.terms()
            return self._schema.names.copy() if terms is None else terms
        if input_features is None:
            return self._schema.names.copy()
        names = np.asarray(input_features, dtype=object)
        if not np.array_equal(getattr(self, "feature_names_in_", names), names):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(names)}."
            )
        return names

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters. Those of a fitted model are not among them.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of an unfitted model.

        Returns
        -------
        params : dict
        """
        return super().get_params(deep=deep and not is_fitted(self.estimator))

    def set_params(self, **params: Any) -> Any:
        """Set the parameters. Those of a fitted model cannot be set.

        Parameters
        ----------
        **params : dict
            Parameter names and their values.

        Returns
        -------
        self : object
        """
        nested = [key for key in params if key.startswith("estimator__")]
        model = params.get("estimator", self.estimator)
        if nested and model is not None and is_fitted(model):
            raise ValueError(
                f"Cannot set {nested}: the model is fitted, and is never changed. To "
                "tune it, pass an unfitted one, such as sklearn.clone(model)."
            )
        return super().set_params(**params)

    def _fit_inputs(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Table, NDArray[np.float64]]:
        """Start afresh: learn the columns, and train the model if it is unfitted.

        Returns the table of features and the sample weights.
        """
        self._forget()
        schema, table = Schema.learn(X)
        weights = check_sample_weight(sample_weight, table.shape[0])
        if y is not None and np.asarray(y).shape[:1] != weights.shape:
            raise ValueError(
                f"X has {len(weights)} rows, but y has shape {np.asarray(y).shape}."
            )
        given = None if sample_weight is None else weights
        self.estimator_ = fitted_model(self.estimator, X, y, given)
        self._state = {"n_text_steps": 0}
        if schema.is_documents:
            steps, _ = Anatomy.of(self.estimator_).split_documents(table[:1])
            self._state["n_text_steps"] = len(steps)
            schema, table = Schema.learn(Vectorizer(steps)(table))
        else:
            validate_data(self, table, skip_check_array=True)
        self._state["sample"] = take_rows(table, sample_rows(table)).copy()
        self._state["schema"] = schema.to_state()
        return table, weights

    def _fit_model(
        self, X: Any, table: Table, optional: Sequence[int] = (), returns: str = "auto"
    ) -> Model:
        """Inspect the model. Columns in ``optional`` are withheld if it lacks them."""
        sample, own = self._state["sample"], None
        if self._schema.held or self._schema.polars:
            own = _safe_indexing(X, sample_rows(table))
        options: dict[str, Any] = {"optional": list(optional), "returns": returns}
        self._model = Model.fit(self._anatomy(), self._schema, sample, own, **options)
        self._state["model"] = options | self._model.settings()
        if self._model.feed.names is not None:
            warnings.warn(
                "X does not have valid feature names, but the model was fitted with "
                "feature names. Check that X holds the model's own columns, in its "
                "order, and that no step before the explainer has transformed them.",
                UserWarning,
                stacklevel=4,
            )
        if self._model.predictor.classes is not None:
            self.classes_ = self._model.predictor.classes
        return self._model

    def _finish_fit(self) -> Any:
        """Mark the explainer fitted, so that a ``fit`` that fails leaves it not."""
        _ = self._vectorizer  # cached now, so that explaining changes no attribute
        self._state["fitted"] = True
        return self

    def _read(self, X: Any) -> Rows:
        """Read many rows strictly, with scikit-learn's own errors."""
        check_is_fitted(self)
        if self._vectorizer is not None:
            return self._vectorize(self._vectorizer, Schema.of_documents().read(X))
        table = self._schema.read(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        self._schema.check_labels(table)
        return Rows(self._schema.conform(table, source=X))

    def _align(self, X: Any) -> Rows:
        """Read one row or many forgivingly, matching columns by name."""
        check_is_fitted(self)
        return self._align_in_fit(X)

    def _align_in_fit(self, X: Any) -> Rows:
        if self._vectorizer is not None:
            return self._vectorize(self._vectorizer, *Schema.of_documents().align(X))
        table, single = self._schema.align(X)
        return Rows(table, single=single)

    def _vectorize(
        self, vectorizer: Vectorizer, documents: Table, single: bool = False
    ) -> Rows:
        table = vectorizer(documents)
        if table.shape[1] != self._schema.template.shape[1]:
            raise self._stale_error()
        return Rows(table, documents, single)

    def _check_same_parts(self) -> None:
        """Refitting a search or a target transform replaces the model inside it."""
        if Anatomy.of(self.estimator_).final is not self._model.anatomy.final:
            raise self._stale_error()

    def _stale_error(self) -> ValueError:
        return ValueError(
            "The model was refitted or changed after the explainer was fitted. The "
            "explainer is stale, so call its fit again."
        )

    @cached_property
    def _schema(self) -> Schema:
        """The form of the table of features; for documents, of their terms."""
        return Schema.from_state(self._state["schema"], self._state["sample"])

    @cached_property
    def _vectorizer(self) -> Vectorizer | None:
        n_steps = self._state["n_text_steps"]
        if not n_steps:
            return None
        return Vectorizer(Anatomy.of(self.estimator_).steps[:n_steps])

    @cached_property
    def _model(self) -> Model:
        """The model of the table of features. Needs :meth:`_fit_model`."""
        sample, settings = self._state["sample"], self._state["model"]
        return Model.open(self._anatomy(), self._schema, sample, **settings)

    def _anatomy(self) -> Anatomy:
        anatomy = Anatomy.of(self.estimator_)
        return replace(anatomy, steps=anatomy.steps[self._state["n_text_steps"] :])

    def _is_cached(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)

    def _forget(self) -> None:
        for name in list(vars(self)):
            if name == "_state" or name.endswith("_") or self._is_cached(name):
                delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted" in getattr(self, "_state", ())

    def __sklearn_clone__(self) -> Any:
        """Share a fitted model, which cloning would silently unfit."""
        if not is_fitted(self.estimator):
            return super().__sklearn_clone__()
        stand_in = object.__new__(type(self))
        stand_in.__dict__.update(vars(self), estimator=None)
        twin = BaseEstimator.__sklearn_clone__(stand_in)
        twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not is_fitted(self.estimator)
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        # A Pipeline's tags ignore its imputer, and other objects have none.
        if isinstance(self.estimator, BaseEstimator) and not isinstance(
            self.estimator, Pipeline
        ):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan = inner.allow_nan
            tags.input_tags.sparse = inner.sparse
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = {k: v for k, v in vars(self).items() if not self._is_cached(k)}
        routing = attributes.pop("_metadata_request", None)
        requests = {
            method: dict(getattr(routing, method).requests)
            for method in ("fit", "partial_fit", "score")
            if routing is not None
        }
        return {"format": FORMAT, "attributes": pack(attributes), "requests": requests}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, type(self).__name__)
        self.__dict__.update(unpack(state["attributes"]))
        with config_context(enable_metadata_routing=True):
            for method, requests in state["requests"].items():
                if requests:
                    getattr(self, f"set_{method}_request")(**requests)
