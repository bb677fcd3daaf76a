"""The one rule for pandas' labels, for whatever goes with rows or with features.

A mask selects by label, as in pandas, and what has an entry for each named feature or
output is matched by name. Anything else goes by position, unless its labels say that
this would pair the wrong things.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._types import Mask
from .._warnings import warn
from .shuffling import shuffles
from .tables import as_table

#: The name of a result's row numbers, if they are not those of the user's dataset.
SHUFFLED = "shuffled row"


def labels_of(rows: Any) -> pd.Index | None:
    """The row labels of a frame or a Series, or those that several inputs share."""
    if not isinstance(rows, list | tuple | Mapping):
        return rows.index if isinstance(rows, pd.DataFrame | pd.Series) else None
    parts = rows.values() if isinstance(rows, Mapping) else rows
    if parts is rows and all(getattr(p, "shape", 0) == (len(rows),) for p in rows):
        return None  # they may be rows; if not square, the length of the labels tells
    found = [part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)]
    found = [labels for labels in found if not _is_numbered(labels)] or found
    is_shared = all(plain_labels(own).equals(plain_labels(found[0])) for own in found)
    return found[0] if found and is_shared else None


def check_not_labels(keys: Any, names: Any) -> None:
    """Integers are positions, which is ambiguous if they are other columns' labels."""
    places = {str(name): j for j, name in enumerate(names)}
    for key in np.ravel(np.asarray(keys, dtype=object)):
        is_position = isinstance(key, Integral) and not isinstance(key, bool)
        if is_position and places.get(str(key), key) != key:
            raise ValueError(
                f"{key} may be a position, or the label of the column at position "
                f"{places[str(key)]}. Name columns as text, such as '{key}'."
            )


def displaced(names: Any, columns: Any) -> list[Any]:
    """The names that are among the columns too, but at another position."""
    places = {column: j for j, column in enumerate(columns)}
    return [name for j, name in enumerate(names) if places.get(name, j) != j]


def is_shuffled(rows: Any) -> bool:
    """Whether a DataLoader leaves its dataset's order; or these rows came from one."""
    labels = rows if isinstance(rows, pd.Index) else labels_of(rows)
    return shuffles(rows) if labels is None else labels.name == SHUFFLED


def check_paired(
    rows: Any,
    other: Any,
    name: str,
    *,
    rows_name: str = "X",
    cure: str | None = None,
    fitting: bool = False,
) -> None:
    """Refuse to pair ``other`` with some rows by position, if their labels object.

    They do not if either side has none, if they agree, or if one side is numbered 0 to
    n - 1 and the other is no rearrangement of that. The caller checks the lengths.

    Parameters
    ----------
    rows : object or Index
        The rows as the user gave them, since a converted array gains numbers that are
        not labels. Pass None for a single row, whose labels are its features.
    other : object
        The argument that goes with them.
    name, rows_name : str
        What the user calls the two.
    cure : str, default=None
        The advice, where that for a Series does not fit.
    fitting : bool, default=False
        ``fit`` goes by position, as in scikit-learn. It only warns, and only of the
        same labels in another order.
    """
    if is_shuffled(other) or (_is_by_row(other) and is_shuffled(rows)):
        raise ValueError(
            f"{rows_name} and {name} are paired by position, but a DataLoader shuffles "
            "the rows. Pass its dataset, or one with shuffle=False. Of an "
            "IterableDataset, collect both in one pass, and pass them as tensors."
        )
    ours = rows if isinstance(rows, pd.Index) else labels_of(rows)
    theirs = labels_of(other)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return
    ours, theirs = plain_labels(ours), plain_labels(theirs)
    if ours.equals(theirs):
        return
    cure = cure or (
        f"Pair them by label with {name}.loc[{rows_name}.index], or by position with "
        f"{name}.to_numpy()."
    )
    strays = [*ours[~ours.isin(theirs)][:1], *theirs[~theirs.isin(ours)][:1]]
    if not strays:
        cause = f"{rows_name} and {name} have the same labels in another order"
        if not fitting:
            raise ValueError(f"{cause}. {cure}")
        warn(f"{cause}, but fit pairs them by position. {cure}")
    elif not (fitting or _is_numbered(ours) or _is_numbered(theirs)):
        raise ValueError(
            f"{rows_name} and {name} have different labels: only one of them has "
            f"{strays[0]!r}, for one. {cure}"
        )


def by_name(names: Any, given: Any, name: str) -> Any:
    """Put a Series' entries, or a frame's columns, in the order of ``names``.

    Anything else is returned as it is, as is everything if ``names`` is None.
    """
    if names is not None and nw.dependencies.is_polars_dataframe(given):
        given = as_table(given)
    if names is None or not isinstance(given, pd.Series | pd.DataFrame):
        return given
    places = {label: j for j, label in enumerate(given.axes[-1])}  # where 1 equals 1.0
    if len(places) == len(given.axes[-1]) and places.keys() >= set(names):
        return given.take([places[own] for own in names], axis=given.ndim - 1)
    ours, theirs = (pd.Index(list(map(str, each))) for each in (names, given.axes[-1]))
    if ours.equals(theirs):
        return given
    if theirs.is_unique and ours.isin(theirs).all():
        return given.take(theirs.get_indexer(ours), axis=given.ndim - 1)
    if _is_numbered(given.axes[-1]) or _is_numbered(pd.Index(list(names))):
        return given
    lacking = ours[~ours.isin(theirs)][:5].tolist()
    cause = f"lacks the names {lacking}" if lacking else "has some names twice"
    raise ValueError(
        f"{name} {cause}. Give it each name once, or pair it by position with "
        f"{name}.to_numpy()."
    )


def is_mask(key: Any) -> bool:
    """Whether ``key`` is a Series of booleans."""
    return isinstance(key, pd.Series) and pd.api.types.infer_dtype(key) == "boolean"


def selected(labels: pd.Index | None, mask: pd.Series) -> Mask:
    """Which of some rows or features a mask selects. A missing entry selects none."""
    chosen = mask.to_numpy(bool, na_value=False)
    if labels is None:
        return chosen
    ours, theirs = plain_labels(labels), plain_labels(mask.index)
    if ours.equals(theirs):
        return chosen
    lacking = ours[~ours.isin(theirs)]
    if len(lacking) == 0 and theirs.is_unique:
        if len(ours) == len(theirs) and not ours.is_unique:
            warn(
                "The mask selects by label, but these rows repeat their labels, as "
                "batches do once joined. To select by position, pass mask.to_numpy()."
            )
        return chosen[theirs.get_indexer(ours)]
    if len(ours) == len(theirs) and (_is_numbered(ours) or _is_numbered(theirs)):
        return chosen
    cause = f"lacks {lacking[:1].tolist()[0]!r}" if len(lacking) else "repeats labels"
    raise IndexError(
        f"A pandas mask selects by label, and this one {cause}. Give it each label "
        "once, or select by position with mask.to_numpy()."
    )


def plain_labels(labels: pd.Index) -> pd.Index:
    """Labels that compare by their values, whichever dtype held them."""
    flat = labels.to_flat_index()
    return flat if isinstance(flat.dtype, np.dtype) else flat.astype(object)


def _is_by_row(given: Any) -> bool:
    """If not, it is one value for all the rows, such as a target."""
    first = given[0] if type(given) is tuple and given else given
    is_sized = hasattr(first, "__len__") and not np.isscalar(first)
    return is_sized and getattr(first, "ndim", 1) > 0


def _is_numbered(labels: pd.Index) -> bool:
    return plain_labels(labels).equals(pd.RangeIndex(len(labels)))
