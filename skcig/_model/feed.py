"""Handing a table to a model in the form in which it was trained."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing

from .._inputs import Schema, as_table, missing_columns, own_copy
from .._libraries.statsmodels import matrix_columns
from .._libraries.torch.modules import is_module
from .._types import Indices, Table
from .anatomy import Anatomy, run_steps
from .boosters import (
    are_made_up,
    booster_feature_names,
    booster_is_fitted,
    booster_library,
)


@dataclass(frozen=True, eq=False)
class Feed:
    """Turns a table into the input of a model's first part.

    Attributes
    ----------
    schema : Schema
        The form of the tables.
    columns : ndarray
        The positions of the columns that the model takes, in its order.
    names : sequence or None
        The names to put on an array, for a model that was trained on a frame.
    as_array : bool
        Whether to strip the names, for a model that was trained without them.
    transform_output : str
        scikit-learn's global setting of that name, while the model runs.
    """

    schema: Schema
    columns: Indices
    names: Sequence[str] | None = None
    as_array: bool = False
    transform_output: str = "default"

    @classmethod
    def of(cls, first: Any, schema: Schema, optional: Sequence[int] = ()) -> "Feed":
        """Match the columns to ``first``, withholding ``optional`` ones it lacks."""
        every = np.arange(len(schema.names))
        is_booster = booster_is_fitted(first) is not None
        names = booster_feature_names(first) if is_booster else _names(first, schema)
        if names is None:
            expected = getattr(first, "n_features_in_", None)
            if expected and booster_library(first) == "catboost":
                expected = len(first.feature_names_)  # A refit leaves the count stale.
            strict = is_booster or type(first).__module__.startswith("sklearn.")
            strict = strict and bool(expected)
            if strict and expected == len(every) - len(optional):
                every = np.setdiff1d(every, optional)
            if strict and expected != len(every):
                raise ValueError(
                    f"X has {len(every)} features, but the model was trained on "
                    f"{expected}."
                )
            unnamed = (strict or is_module(first)) and not _takes_codes(first, schema)
            return cls(schema, every, as_array=schema.is_frame and unnamed)
        if schema.is_frame and not _has_default_labels(schema, names):
            return cls(schema, _match(first, list(names), schema, optional))
        if len(names) != len(every):
            raise ValueError(
                f"X has {len(every)} features, but the model was trained on "
                f"{len(names)}: {list(names)}."
            )
        return cls(schema, every, names=None if schema.is_sparse else names)

    def __call__(self, table: Table) -> Any:
        if self.as_array:
            return as_table(self.select(table).to_numpy())
        if self.names is not None:
            array = np.asarray(table)
            return as_table(pd.DataFrame(array, columns=self.names, dtype=array.dtype))
        return self.select(self.schema.native(table))

    def select(self, X: Any) -> Any:
        """The columns that the model takes, of a table or of the user's own frame."""
        if np.array_equal(self.columns, np.arange(len(self.schema.names))):
            return X
        return _safe_indexing(X, self.columns.tolist(), axis=1)

    def configured(self) -> Any:
        """A context in which scikit-learn's settings are those the model needs."""
        return config_context(transform_output=self.transform_output)

    @contextmanager
    def calling(self, table: Table) -> Iterator[None]:
        """Run the model on ``table``; if it refuses NaN, say where the NaN are."""
        try:
            with self.configured():
                yield
        except ValueError as error:
            missing = np.intersect1d(missing_columns(table), self.columns)
            if "NaN" not in str(error) or not missing.size:
                raise
            raise ValueError(
                f"{str(error).splitlines()[0]} X has missing values in the columns "
                f"{self.schema.names[missing].tolist()}. If the model cannot take "
                "them, put an imputer before it in a Pipeline."
            ) from error


def working_transform_output(anatomy: Anatomy, sample: Any) -> str:
    """The global ``transform_output``, if the model runs cleanly under it.

    The setting reaches the transformers inside a model. One that was trained under
    it needs it, and one that was trained before it was made can break.
    """
    setting: str = get_config()["transform_output"]
    if setting != "default":
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", message=".*feature names")
                final = getattr(anatomy.final, "predict", anatomy.final)
                final(own_copy(run_steps(anatomy.steps, sample)))
        except Exception:  # a fault with another cause comes up again under "default"
            return "default"
    return setting


def _takes_codes(first: Any, schema: Schema) -> bool:
    """Whether a booster reads the codes of categories, which an array would lose."""
    dtypes = schema.template.dtypes if schema.is_frame else []
    return booster_library(first) in ("xgboost", "lightgbm") and any(
        isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes
    )


def _has_default_labels(schema: Schema, names: Sequence[str]) -> bool:
    labels = schema.template.columns
    unnamed = labels.equals(pd.RangeIndex(len(labels)))
    return unnamed and list(names) != [str(label) for label in labels]


def _match(
    first: Any, names: list[str], schema: Schema, optional: Sequence[int]
) -> Indices:
    labels = [
        " ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        for label in schema.template.columns
    ]
    # LightGBM stores a name with underscores for its spaces.
    index = {label.replace(" ", "_"): j for j, label in enumerate(labels)}
    index |= {label: j for j, label in enumerate(labels)}
    columns = [index[name] for name in names if name in index]
    # A ColumnTransformer picks what it needs by name, and complains by itself.
    if not isinstance(first, ColumnTransformer):
        missing = [name for name in names if name not in index]
        extra = sorted(set(range(len(labels))) - {*columns, *optional})
        if missing:
            raise ValueError(f"X lacks the columns {missing}, which the model needs.")
        if extra:
            raise ValueError(
                f"The model was not trained on the columns "
                f"{[labels[j] for j in extra]}. Drop them from X."
            )
    return np.array(columns, dtype=np.intp)


def _names(model: Any, schema: Schema) -> Any:
    """The column names that a model was trained on, if it was given any.

    A wrapper takes them from its first member, and older LightGBM makes some up.
    statsmodels goes by position, so it is content with other names.
    """
    if (trained := matrix_columns(model)) is not None:
        return (
            trained if schema.is_frame and set(trained) <= set(schema.names) else None
        )
    names = getattr(model, "feature_names_in_", None)
    if names is None or not (
        hasattr(model, "estimator") or hasattr(model, "estimators")
    ):
        return names
    return None if are_made_up(names) and not set(names) <= set(schema.names) else names
