"""Add up the attributions of related features."""

from collections import Counter
from collections.abc import Collection, Mapping, Set
from typing import Any

import numpy as np
from scipy import sparse

from .._types import issparse
from . import _cells
from ._view import E


def group(table: E, groups: Mapping[str, Collection[str]]) -> E:
    """Give each group one column, in an explanation with a row axis."""
    names, members = _partition(table.feature_names, groups)

    def merge(data: Any) -> Any:
        if issparse(data):
            return _cells.sum_columns(abs(data), members)
        return _cells.keep_lone_columns(data, members, "").set_axis(names, axis=1)

    values, errors, bounds = (
        None if cells is None else _cells.sum_columns(cells, members)
        for cells in (table.values, table.std_errors, table._support_errors)
    )
    if errors is not None:
        # The error of a sum depends on covariances, which are not kept. The sum of
        # the errors only bounds it, which is enough to flag close calls.
        is_sum = np.array([len(columns) > 1 for columns in members])
        bounds = _cells.hypot(bounds, _scale_columns(errors, is_sum))
        errors = _scale_columns(errors, np.where(is_sum, np.nan, 1))
    return table._map(merge, ("data", "_before"))._with(
        _word_ends=None, values=values, feature_names=names, std_errors=errors, _support_errors=bounds
    )


def _partition(
    names: np.ndarray, groups: Mapping[str, Collection[str]]
) -> tuple[list[str], list[list[int]]]:
    """Name every group and leftover feature, and list the columns of each."""
    listed = (sorted(g) if isinstance(g, Set) else g for g in groups.values())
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


def _scale_columns(table: Any, factors: np.ndarray) -> Any:
    return table @ sparse.diags_array(factors.astype(float), format="csr")
