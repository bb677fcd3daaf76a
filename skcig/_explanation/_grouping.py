"""Add up the attributions of related features."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from functools import partial
from operator import index
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy import sparse

from .._inputs import Bundle
from .._inputs.labels import check_not_labels
from .._types import issparse
from . import _cells
from ._images import is_image
from ._mixed import MixedTable
from ._rows import R
from ._view import DATA, E, Viewable

#: The name of each group, and its columns.
Partition: TypeAlias = tuple[list[str], list[list[int]]]


def group(table: E, partition: Partition, regions: Any = None) -> E:
    """Give each group one column, in an explanation with a row axis."""
    names, members = partition

    values, errors, bounds = (
        None if cells is None else _cells.sum_columns(cells, members)
        for cells in (table.values, table.std_errors, table._support_errors)
    )
    if errors is not None:
        # The error of a sum depends on covariances, which are not kept. The sum of
        # the errors only bounds it, which is enough to flag close calls.
        is_sum = np.array([len(columns) > 1 for columns in members])
        bounds = _cells.add(bounds, _scale_columns(errors, is_sum), in_quadrature=True)
        errors = _scale_columns(errors, np.where(is_sum, np.nan, 1))
    return with_grouped_data(table, partition, DATA)._with(
        values=values,
        feature_names=names,
        std_errors=errors,
        _support_errors=bounds,
        _word_ends=None,
        _regions=regions,
    )


def with_grouped_data(table: R, partition: Partition, fields: tuple[str, ...]) -> R:
    """Group the fields that hold the user's values."""
    # An array becomes a frame, whose index must not pass for the user's.
    labels = False if table._given_index is None else table._row_labels
    are_terms = getattr(table, "documents", None) is not None
    merged = partial(_merged, partition=partition, are_terms=are_terms)
    return table._map(merged, fields, _row_labels=labels)


def _merged(data: Any, partition: Partition, are_terms: bool) -> Any:
    """Keep the values of lone features. Dense data become a frame."""
    names, members = partition
    if issparse(data) and are_terms:  # a group is present if any of its terms is
        return _cells.sum_columns(abs(data), members)
    if issparse(data):
        data = MixedTable(
            sparse.csr_array(data), pd.DataFrame(index=range(data.shape[0]))
        )
    if isinstance(data, MixedTable):
        lone = [g[0] if len(g) == 1 else -1 for g in members]
        table = data.with_columns(_cells.sum_columns(data.terms, members), lone)
        return table.blanked(np.less(lone, 0))
    frame = pd.DataFrame(data)
    columns = [frame.iloc[:, g[0]].array if len(g) == 1 else "" for g in members]
    return pd.DataFrame(dict(enumerate(columns)), frame.index).set_axis(names, axis=1)


def by_names(names: np.ndarray, groups: Mapping[str, Collection[str]]) -> Partition:
    """Name every group and leftover feature, and list the columns of each."""
    listed = [sorted(g) if isinstance(g, Set) else g for g in groups.values()]
    for group in listed:
        check_not_labels(group, names)
    members = [_cells.feature_positions(group, names) for group in listed]
    if empty := [name for name, group in zip(groups, members) if not group]:
        raise ValueError(f"The group {empty[0]!r} is empty. Give it a feature.")
    uses = Counter(j for group in members for j in group)
    if twice := [names[j] for j in uses if uses[j] > 1]:
        raise ValueError(f"Each feature can be grouped only once: check {twice}.")
    rest = [j for j in range(len(names)) if j not in uses]
    if taken := sorted(set(groups) & set(names[rest])):
        raise ValueError(f"Features outside the groups are named {taken}: rename.")
    return [*groups, *names[rest]], members + [[j] for j in rest]


def digests(table: Viewable, groups: Partition) -> dict[str, int]:
    """A number for each group, which depends only on the input features in it."""
    known, names = table._members or {}, table.feature_names
    own = hash_array(names, categorize=False) >> 24
    is_group = pd.Index(names, tupleize_cols=False).isin(list(known))
    own[is_group] = [known[name] for name in names[is_group]]
    return known | {name: int(own[columns].sum()) for name, columns in zip(*groups)}


def by_mask(shape: tuple[int, ...], mask: np.ndarray, n_rows: int) -> Partition:
    """A group for each integer in a mask, which is broadcast to the shape of a row."""
    if mask.dtype.kind not in "iu":
        raise TypeError(
            "groups must be a dict from names to lists of features, or an array of "
            "integers that gives each cell of a row its group."
        )
    if (
        len(shape) == 3
        and mask.shape == (n_rows, *shape[1:])
        and (mask != mask[0]).any()
    ):
        raise ValueError(
            f"The mask may hold the regions of each of the {n_rows} images, but all "
            "rows share one. Group each by itself: explanation[i].group(masks[i])."
        )
    try:
        cells = np.broadcast_to(mask, shape).ravel()
    except ValueError:
        raise ValueError(
            f"A mask of shape {mask.shape} does not fit rows of shape {shape}. Give it "
            "an axis of length 1 wherever the groups repeat, as in mask[..., None]."
        ) from None
    order = np.argsort(cells, kind="stable")
    labels, starts = np.unique(cells[order], return_index=True)
    members = [columns.tolist() for columns in np.split(order, starts[1:])]
    return [f"group {label}" for label in labels], members


def regions_of(table: Viewable, shape: tuple[int, ...], mask: np.ndarray) -> Any:
    """What it takes to draw grouped rows of this shape, if they are images."""
    if not is_image(shape):
        return None
    mask = np.broadcast_to(mask, shape).copy()
    images = [None] * len(table) if table.data is None else table.data
    return np.array([{"mask": mask, "pixels": pixels} for pixels in images], object)


def by_axis(inputs: Bundle, axis: int | tuple[int, ...]) -> Partition:
    """A group for each position on some axes. An input that lacks one is kept whole."""
    axes = [index(a) for a in np.ravel(axis).tolist()]
    if not all(-(n := max(map(len, inputs.shapes))) <= a < n for a in axes):
        shapes = " and ".join(map(str, inputs.shapes))
        raise ValueError(
            f"axis={axis} is not among those of a row, whose shape is {shapes}. The "
            "axis of the rows is not counted."
        )
    names, members = [], []
    for stem, shape, run in zip(inputs.stems, inputs.shapes, inputs.runs):
        n = len(shape)
        kept = sorted({a % n for a in axes}) if all(-n <= a < n for a in axes) else []
        columns = np.arange(run.start, run.stop).reshape(shape)
        for place in np.ndindex(*(shape[a] for a in kept)):
            at = dict(zip(kept, place))
            cell = ", ".join(str(at.get(a, ":")) for a in range(n))
            cells = columns[tuple(at.get(a, slice(None)) for a in range(n))]
            name = f"{stem}[{cell}]" if kept else stem
            names.append(name if np.ndim(cells) else inputs.names[cells])
            members.append(np.ravel(cells).tolist())
    return names, members


def _scale_columns(table: Any, factors: np.ndarray) -> Any:
    return table @ sparse.diags_array(factors.astype(float), format="csr")
