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

from .._inputs import Schema, as_table, missing_columns, own_copy, take_columns
from .._inputs.spelling import near_matches
from .._types import Indices, Table
from .anatomy import Anatomy, run_steps
from .library import library_of
from .pipelines import needed_columns


@dataclass(frozen=True, eq=False)
class Feed:
    """Turns a table into the input of a model's first part."""

    #: The form of the tables.
    schema: Schema
    #: The positions of the columns that the model takes, in its order.
    columns: Indices
    #: The names to put on an array, for a model that was trained on a frame.
    names: Sequence[str] | None = None
    #: Whether to strip the names, for a model that was trained without them.
    as_array: bool = False
    #: scikit-learn's global setting of that name, while the model runs.
    transform_output: str = "default"

    @classmethod
    def of(
        cls,
        first: Any,
        schema: Schema,
        optional: Sequence[int],
        offset: list[int] | None,
    ) -> "Feed":
        """Match the columns to ``first``, withholding ``optional`` ones it lacks."""
        every, library = np.arange(len(schema.names)), library_of(first)
        names = library.feature_names(schema)
        if names is None:
            expected = library.n_features()
            if expected == len(every) - len(optional):
                every = np.setdiff1d(every, optional)
            elif expected and offset is not None and not library.offset_can_be_feature:
                every = np.setdiff1d(every, offset)
            if expected not in (None, len(every)):
                beside = " beside the offset" * (len(every) < len(schema.names))
                raise ValueError(
                    f"X has {len(every)} features{beside}, but the model was trained "
                    f"on {expected}."
                )
            as_array = schema.is_frame and library.needs_array(schema)
            return cls(schema, every, as_array=as_array)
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
        return take_columns(X, self.columns.tolist())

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
    # Some libraries store a name with underscores for its spaces.
    index = {label.replace(" ", "_"): j for j, label in enumerate(labels)}
    index |= {label: j for j, label in enumerate(labels)}
    columns = [index[name] for name in names if name in index]
    missing = [name for name in names if name not in index]
    extra = [labels[j] for j in sorted(set(range(len(labels))) - {*columns, *optional})]
    picks = isinstance(first, ColumnTransformer)  # and so ignores the other columns
    if picks and missing:
        missing = [name for name in missing if name in needed_columns(first)]
    if missing:
        hint = near_matches(missing, extra)
        raise ValueError(f"X lacks the columns {missing}, which the model needs.{hint}")
    if extra and not picks:
        raise ValueError(
            f"The model was not trained on the columns {extra}. Drop them from X."
        )
    return np.array(columns, dtype=np.intp)
