"""The columns that a parameter names."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._types import Indices, Mask, Table, issparse
from .axes import flat_names
from .dtypes import as_times
from .labels import check_not_labels, is_mask, selected
from .schema import Schema
from .spelling import near_matches
from .tables import columns_of, dtypes_of, is_numeric, take_columns


def column_positions(schema: Schema, keys: Any, *, parameter: str) -> Indices:
    """Positions of the columns that a parameter gives by name, index or mask."""
    if is_mask(keys) and schema.is_frame:
        keys = selected(schema.template.columns, keys)
    keys = [keys] if np.ndim(keys) == 0 else list(keys)
    names = schema.names.tolist()
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(names):
            raise ValueError(
                f"{parameter} is a mask of length {len(keys)}, but X has "
                f"{len(names)} columns."
            )
        return np.flatnonzero(keys)
    if len(keys) == len(names) > 2 and all(str(key) in ("0", "1") for key in keys):
        raise ValueError(
            f"{parameter} repeats the positions 0 and 1. For a mask, pass booleans."
        )
    check_not_labels(keys, names)
    if schema.bundle is not None and _may_count_inputs(keys, schema.bundle.runs):
        raise ValueError(
            f"{parameter}={keys} may count the inputs or their cells. Name the cells, "
            f"as in {names[schema.bundle.runs[keys[-1]].start]!r}."
        )
    index: dict[Any, int] = {name: j for j, name in enumerate(names)}
    index |= {j: j for j in range(len(names))}
    index |= flat_names(names)
    unknown = [key for key in keys if key not in index]
    if unknown:
        raise ValueError(
            f"{parameter} names {unknown}, which X does not have. Give column "
            "names as text, or positions as integers."
            + near_matches(unknown, names, or_all=False)
        )
    return np.array([index[key] for key in keys], dtype=np.intp)


def _may_count_inputs(keys: list[Any], runs: list[slice]) -> bool:
    are_few = all(
        isinstance(key, Integral) and 0 <= int(key) < len(runs) for key in keys
    )
    return are_few and any(runs[key] != slice(key, key + 1) for key in keys)


def declared_categorical(schema: Schema, table: Table, setting: Any) -> Mask:
    """Mask of the columns that ``categorical_features`` makes discrete.

    A column that holds neither numbers nor times is discrete whatever the setting.
    """
    mask = np.zeros(table.shape[1], dtype=bool)
    if from_dtype := adds_to_dtypes(setting):
        # A missing value has turned these into floats.
        mask[[j for j, casts in schema.held.items() if "bool" in casts[0]]] = True
    if setting is not None and not (
        isinstance(setting, str) and setting == "from_dtype"
    ):
        mask[column_positions(schema, setting, parameter="categorical_features")] = True
    if issparse(table):  # all its columns hold numbers, and they may be a million
        return mask
    others = np.flatnonzero(not_numbers(table))
    for j, column in zip(others, columns_of(take_columns(table, others))):
        mask[j] |= as_times(column).dtype.kind not in "mM"
    return mask | [from_dtype and dtype.kind == "b" for dtype in dtypes_of(table)]


def adds_to_dtypes(setting: Any) -> bool:
    """Whether the columns that are found discrete stay so. A mask speaks of all."""
    kind = pd.api.types.infer_dtype(np.ravel(np.asarray(setting, dtype=object)))
    return setting is not None and kind != "boolean"


def not_numbers(table: Table) -> Mask:
    """Mask of the columns that hold texts, categories, times or other objects."""
    if issparse(table):
        return np.zeros(table.shape[1], dtype=bool)
    return np.array([not is_numeric(dtype) for dtype in dtypes_of(table)], dtype=bool)
