"""Finding what an unknown step makes of each column, by calling it."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import (
    Encoding,
    as_table,
    dense,
    take_columns,
    take_rows,
)
from .._inputs.mixing import hybrids, same_cells, separating_sets
from .._types import Array, Indices, Mask, Table
from .anatomy import run_steps
from .casts import cast_to_codes
from .codes import takes_as_codes
from .columnwise import Lineage, declared_kinds
from .pieces import Kind

# A step that is never called between two rows must look up most of a code's values, or
# its column stays a number.
_MOST_VALUES = 0.5
# A column with more numbers than this may be put in bins, and is tried between them.
MOST_LEVELS, _N_BETWEEN = 12, 31
_MOST_CELLS = 2**24  # in the outputs that a guess compares


def guess_lineage(step: Any, X: Any, output: Any) -> Lineage | None:
    """The lineage of any step that treats each column of ``X`` on its own; else None.

    An output belongs to the column that keeps it unchanged, whichever others change.
    """
    try:
        schema, table, output = Encoding.of(X).schema, as_table(X), _as_columns(output)
        sets, n = separating_sets(table.shape[1]), table.shape[0]
        if output.ndim != 2 or len(sets) * n * output.shape[1] > _MOST_CELLS:
            return None
        with np.errstate(all="ignore"):
            changed = schema.native(hybrids(schema, table, sets, table))
            changed = dense(_as_columns(run_steps([step], changed)))
        repeats = take_rows(dense(output), np.tile(np.arange(n), len(sets)))
        if changed.shape != repeats.shape:
            return None
    except Exception:  # a column-wise step takes any mix of the values that it has seen
        return None
    kept = same_cells(changed, repeats).reshape(len(sets), n, -1).all(axis=1)
    fits = ~(sets.T @ ~kept)
    if not fits.any(axis=0).all():
        return None
    # An output that never changed fits any column. It goes by its name or position.
    owners = np.argmax(fits * (1 + _likeness(table, output)), axis=0)
    is_code = takes_as_codes(partial(run_steps, [step]), X, least_share=_MOST_VALUES)[
        owners
    ]
    kinds = declared_kinds(step, X)[owners]
    is_bin = _are_bins(step, X, output, owners)
    is_code |= _are_cast(step, X, owners, (kinds > 0) | is_code | is_bin)
    found = [kinds > 0, is_code, is_bin]
    return Lineage(owners, np.select(found, [kinds, Kind.CATEGORY, Kind.BIN]))


def _are_cast(step: Any, X: Any, owners: Indices, known: Mask) -> Mask:
    """The outputs of the codes that a step casts to integers, and then looks up."""
    encoding = Encoding.of(X)
    points, encoding = encoding.encode(as_table(X)[:_N_BETWEEN])
    is_whole = (np.nan_to_num(points) % 1 == 0).all(axis=0)
    is_whole[[*encoding.levels, *owners[known]]] = False
    if is_whole.any():
        with suppress(Exception), warnings.catch_warnings():  # it refuses fractions
            warnings.simplefilter("ignore")
            near, further = (
                dense(_as_columns(run_steps([step], encoding.decode(own, ~is_whole))))
                for own in (points + 0.2 * is_whole, points + 0.3 * is_whole)
            )
            is_whole[owners[~same_cells(near, further).all(axis=0)]] = False
            return cast_to_codes(partial(run_steps, [step]), X, ~is_whole)[0][owners]
    return np.zeros(len(owners), dtype=bool)


def _are_bins(step: Any, X: Any, output: Table, owners: Indices) -> Mask:
    """The outputs that have few values, and no others between a column's many numbers.

    So it is after ``pd.cut``. An encoder of those makes no category of the column.
    """
    encoding, found = Encoding.of(X), np.zeros(len(owners), dtype=bool)
    points, encoding = encoding.encode(as_table(X))
    counts = pd.DataFrame(points).nunique().to_numpy(copy=True)
    counts[list(encoding.levels)] = 0
    is_many = counts > MOST_LEVELS
    outputs = np.flatnonzero(is_many[owners])
    seen = pd.DataFrame(dense(take_columns(output, outputs)))
    with suppress(Exception):  # it takes only whole numbers, or gives lists
        are_few = seen.nunique().to_numpy() <= counts[owners[outputs]] / 2
        if not are_few.any():
            return found
        # Fractions are no codes, even if the sample lacks one of their bins.
        are_fractions = (np.nan_to_num(points) % 1 != 0).any(axis=0)
        found[outputs] = are_few & are_fractions[owners[outputs]]
        between = points[np.arange(_N_BETWEEN) % len(points)]
        low, high = np.nanquantile(points[:, is_many], [0.1, 0.9], axis=0)
        between[:, is_many] = np.linspace(low, high, _N_BETWEEN + 2)[1:-1]
        made = _as_columns(run_steps([step], encoding.decode(between, ~is_many)))
        new = pd.DataFrame(dense(take_columns(made, outputs)))
        for k in np.flatnonzero(are_few):
            found[outputs[k]] |= new.iloc[:, k].isin(seen.iloc[:, k]).all()
    return found


def _as_columns(output: Any) -> Table:
    """A step may pick the one column of texts that a vectorizer takes."""
    return as_table(output.to_frame() if isinstance(output, pd.Series) else output)


def _likeness(table: Table, output: Table) -> Array:
    if not (isinstance(table, pd.DataFrame) and isinstance(output, pd.DataFrame)):
        return np.eye(table.shape[1], output.shape[1])
    outputs = output.columns.to_numpy(str)
    return np.array([np.char.startswith(outputs, str(c)) * len(str(c)) for c in table])
