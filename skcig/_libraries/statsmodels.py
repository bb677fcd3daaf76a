"""The results of statsmodels' ``fit``."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import Schema
from .._model.library import Library
from .._model.predictor import Predictor
from .._types import Array

_WITHOUT_OFFSET = (
    "The model was trained with an offset or an exposure, and is explained without it. "
    "Put the offset, or the logarithm of the exposure, in a column of X, and pass "
    "offset=."
)
_ONE_COLUMN_FOR_BOTH = (
    "The model was trained with both an offset and an exposure, and offset= names one "
    "column. Make sure that it holds offset + log(exposure)."
)


class Statsmodels(Library):
    offset_can_be_feature = False  # far likelier, X lacks the column of ones

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        """Its ``predict`` goes by position, so it is content with other names."""
        trained = self._matrix_columns()
        # The columns of an array get made-up names, which X may have by chance.
        is_named = trained and isinstance(self.model.model.data.orig_exog, pd.DataFrame)
        has_all = is_named and schema.is_frame and set(trained) <= set(schema.names)
        return trained if has_all else None

    def n_features(self) -> int | None:
        return len(self._matrix_columns()) or None

    def needs_array(self, schema: Schema) -> bool:
        return False

    def predictor(self, X: Any) -> Predictor:
        result = self.model
        has_margin = self._takes("which") and np.ndim(result.params) == 1
        if has_margin and self.hints.returns in ("auto", "value"):
            margin = partial(result.predict, which="linear")
            predictor = Predictor(value=result.predict, margin=margin)
        else:
            predictor = super().predictor(X)
        return replace(predictor, caveat=self._offset_caveat() or predictor.caveat)

    def margin_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets, which="linear")

    def prediction_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets)

    def _offset_caveat(self) -> str:
        """For new rows, its ``predict`` leaves out the offsets of its training."""
        names = [name for name in ("offset", "exposure") if self._takes(name)]
        n_trained = sum(getattr(self.model.model, n, None) is not None for n in names)
        if self.hints.has_offset:
            return _ONE_COLUMN_FOR_BOTH * (n_trained == 2)
        return _WITHOUT_OFFSET * (n_trained > 0)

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
