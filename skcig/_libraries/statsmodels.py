"""The results of statsmodels' ``fit``."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.preprocessing import FunctionTransformer

from .._inputs import Schema, as_table
from .._inputs.labels import displaced
from .._model.conventions import predictor_of_function
from .._model.library import Library, package_of
from .._model.pieces import Chain, Description, Linear, Link
from .._model.predictor import Predictor
from .._types import Array

_LINKED = "GLM", "DiscreteModel", "BetaModel"
_LINEAR = "RegressionModel", "RLM", "MixedLM", "PHReg", *_LINKED
_LEVEL = re.compile(r".*\[(.*)\]")
_WITHOUT_OFFSET = (
    "The model was trained with an offset or an exposure, and is explained without it. "
    "Put the offset, or the logarithm of the exposure, in a column of X, and pass "
    "offset=; or pass a function that calls predict with it."
)
_NEW_OFFSET = (
    "The model was trained without an offset, and is explained with one added to its "
    "margin. For its own predictions, leave offset= out."
)
_ONE_COLUMN_FOR_BOTH = (
    "The model was trained with both an offset and an exposure, and offset= names one "
    "column. Make sure that it holds offset + log(exposure)."
)


class Statsmodels(Library):
    offset_can_be_feature = False  # far likelier, X lacks the column of ones

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        """Its ``predict`` goes by position, so it is content with other names."""
        trained = self._trained_names()
        has_all = trained and schema.is_frame and set(trained) <= set(schema.names)
        return trained if has_all else None

    def n_features(self) -> int | None:
        return None if self._second_table else len(self._matrix_columns()) or None

    def needs_array(self, schema: Schema) -> bool:
        return False

    def class_labels(self) -> NDArray[Any] | None:
        model: Any = getattr(self.model, "model", None)
        if self._is("OrderedModel"):
            return np.asarray(model.labels)
        if self._is("MultinomialModel"):
            outcomes = model.data.orig_endog
            if outcomes is not None and np.size(outcomes) == len(outcomes):
                # As statsmodels orders them, which for categories is not by name.
                column = pd.DataFrame(outcomes).iloc[:, 0]
                return np.array(pd.get_dummies(column).columns.tolist())
            # After `remove_data`, or for a column of each level, only this tells.
            return np.array([_label(str(name)) for name in model._ynames_map.values()])
        names = getattr(model.data.orig_endog, "columns", ()) if self._is("GLM") else ()
        if len(names) > 1 and all(_LEVEL.fullmatch(str(name)) for name in names):
            return np.array(list(map(_label, names)))[::-1]  # its event comes first
        return None

    def predictor(self, X: Any) -> Predictor:
        if self._is("TimeSeriesModel"):
            raise ValueError(
                "A time series model predicts from earlier values, and not from a row "
                "alone. For the part that is due to exog, pass a function such as "
                "lambda X: X @ result.params[X.columns]."
            )
        predictor = self._calls(X)
        caveat = self._order_caveat(X) or self._offset_caveat() or predictor.caveat
        return replace(predictor, caveat=caveat)

    def _calls(self, X: Any) -> Predictor:
        if self._is("PHReg"):
            hazard = self._log_hazard_ratio
            return Predictor(value=hazard, margin=hazard, noun="log hazard ratio")
        returns, is_multinomial = self.hints.returns, self._is("MultinomialModel")
        if returns == "auto" and self._is("BinaryModel"):
            returns = "probability"
        has_margin = self._takes("which") and self._is(*_LINKED)
        if not has_margin or returns == "logit":
            predictor = super().predictor(X)
        else:
            predictor = predictor_of_function(self._predict, X, returns)
            if predictor.classes is not None or not is_multinomial:
                margin = partial(self._predict, which="linear")
                predictor = replace(predictor, margin=margin)
        labels, classes = self.class_labels(), predictor.classes
        if labels is not None and classes is not None and len(labels) == len(classes):
            predictor = replace(predictor, classes=labels)
        elif labels is not None and self._is("GLM"):  # which is seldom the one expected
            predictor = replace(predictor, noun=f"chance of {labels.tolist()[-1]!r}")
        return predictor

    def read(self, X: Any, engine: str) -> Description | None:
        if not self._is(*_LINEAR):
            return None
        if self._is("GenericZeroInflated", "HurdleCountModel", "GLMGam"):
            return None  # they have two predictors, or splines
        model, linear = self.model.model, self._linear_predictor(X)
        if self._is("MultinomialModel") or not self._is("BinaryModel", "GLM"):
            return linear
        inverse = model.family.fitted if self._is("GLM") else model.cdf
        link = Link(inverse, elementwise=True, smooth=True, can_be_certain=False)
        linked = Chain([linear, link])
        return {"predict": linear, "decision_function": linear, "predict_proba": linked}

    def categories(self, X: Any) -> Sequence[int]:
        if package_of(type(self._design)) != "patsy":
            return []
        from . import patsy

        return patsy.categories(self._design, as_table(X))

    def margin_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets, which="linear")

    def prediction_with_offset(self, X: Any, offsets: Array) -> Array | None:
        return self._with_offset(X, offsets)

    @property
    def _design(self) -> Any:
        """What its formula makes of a frame; None if it has no formula."""
        data = getattr(getattr(self.model, "model", None), "data", None)
        return getattr(data, "model_spec", None) or getattr(data, "design_info", None)

    def _linear_predictor(self, X: Any) -> Description:
        """Parameters such as a dispersion come after those of the columns."""
        model, coef = self.model.model, np.array(self.model.params, np.float64)
        coef = coef.reshape(len(coef), -1)
        if self._is("MultinomialModel"):  # the first class is the reference
            coef = np.pad(coef, [(0, 0), (1, 0)])
        if not hasattr(model, "formula"):
            return Linear(coef[: np.shape(X)[1]])
        design = self._design
        coef = coef[: len(design.column_names)]
        if package_of(type(design)) == "patsy":
            from . import patsy  # late, as statsmodels can use formulaic in its place

            return patsy.read(design, coef, X)
        step = FunctionTransformer(lambda X: np.asarray(design.get_model_matrix(X)))
        return Chain({"formula": step, "": Linear(coef)})

    def _log_hazard_ratio(self, X: Any, **options: Any) -> Any:
        return self.model.predict(exog=X, **options).predicted_values

    def _predict(self, X: Any, **options: Any) -> Any:
        """Some count models would use the offsets of their training, unless told."""
        options = self._no_offsets() | options
        if self._second_table is None:
            return self.model.predict(X, **options)
        model, (keyword, second) = self.model.model, self._second_table
        first = self._matrix_columns()[: getattr(model, "k_exog_linear", None)]
        if hasattr(model, "formula") or hasattr(model, "formula_linear"):
            first = list(getattr(X, "columns", ()))
        if lacking := sorted({*first, *second} - set(getattr(X, "columns", ()))):
            raise ValueError(
                f"The model takes a second table, {keyword}, so its columns are picked "
                f"by name, and X lacks {lacking}. Pass a frame with those, or a "
                f"function that calls predict with {keyword}."
            )
        options[keyword] = X[second]
        return self.model.predict(X[first] if first else None, **options)

    @cached_property
    def _second_table(self) -> tuple[str, list[str]] | None:
        """The keyword under which ``predict`` takes more columns, and their names."""
        if self._is("GLMGam"):
            return "exog_smooth", list(self.model.model.smoother.variable_names)
        if not self._is("GenericZeroInflated"):
            return None
        names = self.model.model.exog_names[: self.model.model.k_inflate]
        names = [name.removeprefix("inflate_") for name in names]
        return None if names == ["const"] else ("exog_infl", names)

    def _no_offsets(self) -> dict[str, float]:
        """The kinds of offset that it was trained with, and a value that adds 0."""
        return {
            name: value
            for name, value in {"offset": 0.0, "exposure": 1.0}.items()
            if self._takes(name) and getattr(self.model.model, name, None) is not None
        }

    def _order_caveat(self, X: Any) -> str:
        trained = self._trained_names()
        if not (moved := displaced(getattr(X, "columns", ()), trained)):
            return ""
        return (
            f"X lacks some of the model's columns, {trained}, so it is read by "
            f"position, though {moved[0]!r} is in another place. Give X those names."
        )

    def _offset_caveat(self) -> str:
        n_trained = len(self._no_offsets())
        if self.hints.has_offset:
            return (_NEW_OFFSET, "", _ONE_COLUMN_FOR_BOTH)[n_trained]
        return _WITHOUT_OFFSET * (n_trained > 0)

    def _with_offset(self, X: Any, offsets: Array, **options: str) -> Array | None:
        if self._is("PHReg"):
            return self._log_hazard_ratio(X, offset=offsets)
        if not (self._takes("offset") and self._takes("which")):
            return None
        return np.asarray(self._predict(X, offset=offsets, **options))

    def _is(self, *names: str) -> bool:
        """Whether the results are of a model that inherits from such a class."""
        classes = type(getattr(self.model, "model", None)).__mro__
        return any(cls.__name__ in names for cls in classes)

    def _takes(self, parameter: str) -> bool:
        predict = getattr(getattr(self.model, "model", None), "predict", None)
        return bool(predict and parameter in inspect.signature(predict).parameters)

    def _trained_names(self) -> list[str]:
        """The columns of an array get made-up names, which X may have by chance."""
        columns = [] if self._second_table else self._matrix_columns()
        given = self.model.model.data.orig_exog if columns else None
        if isinstance(given, pd.DataFrame):
            return list(map(str, given.columns))
        own = [name for name in columns if name != "const"]
        are_made_up = own == [f"x{j + 1}" for j in range(len(own))]
        return columns if given is None and not are_made_up else []

    def _matrix_columns(self) -> list[str]:
        """The columns that ``predict`` takes by position; none if it has a formula."""
        model: Any = getattr(self.model, "model", None)
        if hasattr(model, "formula") or not hasattr(model, "exog"):
            return []
        names = list(map(str, model.exog_names or ()))
        # After `remove_data`, only the names are left, among those of other parameters.
        n_columns = len(names) - getattr(model, "k_extra", 0)
        n_columns = n_columns if model.exog is None else model.exog.shape[1]
        return [name for name in names if not name.startswith("inflate_")][:n_columns]


def _label(name: str) -> Any:
    """A level as it was before it was written into a column's name."""
    level = match[1] if (match := _LEVEL.fullmatch(name)) else name
    if level in ("False", "True"):
        return level == "True"
    return int(level) if level.lstrip("-").isdigit() else level
