"""The results of statsmodels' ``fit``."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._inputs import Schema
from .._model.library import Library
from .._model.predictor import Predictor
from .._types import Array

_WITHOUT_OFFSET = (
    "The model was trained with an offset or an exposure, and is explained without it. "
    "Put the offset in a column of X, and pass offset=."
)


class Statsmodels(Library):
    offset_can_be_feature = False  # far likelier, X lacks the column of ones

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        """Its ``predict`` goes by position, so it is content with other names."""
        trained = self._matrix_columns()
        has_all = trained and schema.is_frame and set(trained) <= set(schema.names)
        return trained if has_all else None

    def n_features(self) -> int | None:
        return len(self._matrix_columns()) or None

    def needs_array(self, schema: Schema) -> bool:
        return False

    def predictor(self, X: Any) -> Predictor:
        result = self.model
        has_margin = self._takes("which") and np.ndim(result.params) == 1
        if not has_margin or self.hints.returns not in ("auto", "value"):
            return super().predictor(X)
        # For new rows, its `predict` leaves out the offset that it was trained with.
        trained = (getattr(result.model, name, None) for name in ("offset", "exposure"))
        had_offset = self._takes("offset") and any(own is not None for own in trained)
        return Predictor(
            value=result.predict,
            margin=partial(result.predict, which="linear"),
            caveat=_WITHOUT_OFFSET if had_offset else "",
        )

    def margin_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets, which="linear")

    def prediction_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets)

    def _with_offset(self, X: Any, offsets: Array, **options: str) -> Array | None:
        if not (self._takes("offset") and self._takes("which")):
            return None
        return np.asarray(self.model.predict(X, offset=offsets, **options))

    def _takes(self, parameter: str) -> bool:
        predict = getattr(getattr(self.model, "model", None), "predict", None)
        return bool(predict and parameter in inspect.signature(predict).parameters)

    def _matrix_columns(self) -> list[str]:
        """The columns that ``predict`` takes by position; none if it has a formula."""
        model = getattr(self.model, "model", None)
        if hasattr(model, "formula") or getattr(model, "exog", None) is None:
            return []
        return list(self.model.model.exog_names[: self.model.model.exog.shape[1]])
