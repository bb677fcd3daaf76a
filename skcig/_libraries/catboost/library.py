"""CatBoost's models, all of which are their own native boosters."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import catboost
import numpy as np
import pandas as pd

from ..._inputs import Schema, as_table, dtypes_of
from ..._model.pieces import Chain, Columnwise, Description
from ..._model.predictor import Call, Predictor
from ..._types import issparse
from ..boosters import Booster, classifier
from .trees import categorical_columns, loss_of, read


class CatBoost(Booster):
    trusted = ("sklearn", "catboost")

    def is_fitted(self) -> bool:
        return bool(self.model.is_fitted())

    def stamp(self) -> Any:
        model = self.model
        if not model.is_fitted():
            return False
        return (
            model.tree_count_,
            model.get_metadata().get("model_guid"),
            self.threshold(),
        )

    def stored_names(self) -> Sequence[str]:
        return self.model.feature_names_ or []

    def n_features(self) -> int | None:
        # A refit leaves `n_features_in_` stale.
        was_told = getattr(self.model, "n_features_in_", None)
        return len(self.model.feature_names_) if was_told else None

    def needs_array(self, schema: Schema) -> bool:
        return self.n_features() is not None  # it reads levels, and never their codes

    @cached_property
    def calls(self) -> Predictor:
        model, loss = self.model, loss_of(self.model)
        # A ranker's own `predict` has no `prediction_type`.
        predict = partial(catboost.CatBoost.predict, model)
        margin = partial(predict, prediction_type="RawFormulaVal")
        probability = partial(predict, prediction_type="Probability")
        if loss.startswith(("MultiLogloss", "MultiCrossEntropy")):
            return Predictor(value=probability, margin=margin)
        if len(model.classes_):
            seen = self._seen_classes()
            if len(seen) < len(model.classes_):  # The others have a margin of -inf.
                margin = partial(_columns, margin, seen)
                probability = partial(_columns, probability, seen)
            return classifier(model.classes_[seen], probability, margin)
        if loss.startswith(("Logloss", "CrossEntropy")):
            return classifier(np.arange(2), probability, margin)
        noun = "log hazard ratio" if loss == "Cox" else "prediction"
        return Predictor(value=model.predict, margin=margin, noun=noun)

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        if not hasattr(self.model, "get_probability_threshold"):  # the base class
            return None
        return self.model.get_probability_threshold(), True

    def trees(self, X: Any) -> Description:
        trees, columns = read(self.model), self.categories(X)
        dtypes = [] if issparse(X) else dtypes_of(as_table(X))
        if not any(
            dtype.kind in "iu" for j, dtype in enumerate(dtypes) if j in columns
        ):
            return trees
        # It hashes an integer's digits, some of which a point of floats would lose.
        step = Columnwise(partial(_spelled, columns), categorical=columns)
        return Chain({"levels": step, "": trees})

    def categories(self, X: Any) -> list[int]:
        return categorical_columns(self.model)

    def _seen_classes(self) -> list[int]:
        """The positions in ``classes_`` of those that it has trees for.

        ``classes_count`` and ``class_names`` can declare more than training met.
        """
        settings = json.loads(self.model.get_metadata().get("class_params", "{}"))
        every = range(len(self.model.classes_))
        return [int(k) for k in settings.get("class_to_label", every)]


def _columns(output: Call, columns: list[int], X: Any) -> Any:
    return output(X)[:, columns]


def _spelled(columns: list[int], X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(as_table(X)).copy(deep=False)
    for j in columns:
        if frame.dtypes.iloc[j].kind in "iu":
            frame.isetitem(j, frame.iloc[:, j].astype(str))
    return frame
