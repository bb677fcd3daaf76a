"""Rows that come as dicts, and are read into a frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import is_numeric
from .anatomy import Anatomy

_TO_RECORDS = (
    "Pass a frame, and start the Pipeline with "
    "FunctionTransformer(lambda X: X.to_dict('records'))."
)


def check_records(X: Any, model: Any) -> None:
    """A vectorizer of dicts tells NaN from an absent key, and a frame cannot."""
    records = X if isinstance(X, list) else [X]
    if _are_dicts(records) and Anatomy.of(model).takes_records:
        gaps = {k for own in records for k, v in own.items() if pd.isna(v) is True}
        if gaps:
            raise ValueError(
                f"The records hold None or NaN under {sorted(map(str, gaps))}, which "
                f"would be read as an absent key. {_TO_RECORDS}"
            )


def like_records(X: Any, model: Any, sample: pd.DataFrame) -> Any:
    """For a vectorizer of dicts, give each record the keys that it lacks, as NaN."""
    records = X if isinstance(X, list) else [X]
    if not (_are_dicts(records) and Anatomy.of(model).takes_records):
        return X
    numeric = {key for key, dtype in sample.dtypes.items() if is_numeric(dtype)}
    texts = {key for own in records for key, v in own.items() if isinstance(v, str)}
    if mixed := sorted(map(str, texts & numeric)):
        raise ValueError(
            f"The records hold text under {mixed}, where fit saw numbers. The model's "
            "vectorizer takes text for a level, and ignores a new one. Convert it."
        )
    absent = dict.fromkeys(sample.columns, np.nan)
    return [absent | own for own in X] if isinstance(X, list) else absent | X


@contextmanager
def naming_records(X: Any) -> Iterator[None]:
    """If a model fails on the frame into which dicts were read, say so."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        if not _are_dicts(X):
            raise
        raise TypeError(
            f"X is a list of dicts, which the model gets as a frame, and it failed on "
            f"that: {error}. {_TO_RECORDS}"
        ) from error


def _are_dicts(X: Any) -> bool:
    return isinstance(X, list) and bool(X) and isinstance(X[0], dict)
