"""Attributions of some rows, and putting those of parts back in the rows' order."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._types import Array, Indices, Matrix, Table, issparse


@dataclass(frozen=True, eq=False)
class Attributions:
    """Values of shape (n, d), and what they should add up to.

    ``allowed`` is the residual that needs no warning, and ``targets`` the position of
    what is explained among the classes or outputs.
    """

    values: Matrix
    outputs: Array
    base_values: Array
    allowed: Array
    std_errors: Array | None = None
    targets: Indices | None = None

    @classmethod
    def empty(cls, table: Table) -> "Attributions":
        """For a table with no rows."""
        values = table.copy() if issparse(table) else np.empty(table.shape)
        return cls(values, np.empty(0), np.empty(0), np.empty(0))

    @property
    def residuals(self) -> Array:
        totals = self.values @ np.ones(self.values.shape[1])
        return self.outputs - self.base_values - totals

    def take(self, rows: Indices) -> "Attributions":
        own = {name: v[rows] for name, v in vars(self).items() if v is not None}
        return Attributions(**own)


def gather(
    parts: Iterable[tuple[Indices | slice, Attributions]], table: Table
) -> Attributions:
    """Fill one result for ``table``, as those of its rows arrive."""
    n, is_sparse = table.shape[0], issparse(table)
    whole: dict[str, Any] = {}
    blocks, order = [], []
    for rows, part in parts:
        for field in fields(part):
            own = getattr(part, field.name)
            if field.name == "values" and is_sparse:
                blocks.append(sparse.csr_array(own))
                order.append(np.r_[rows])
            elif own is not None and own.shape[0] == n:
                whole[field.name] = np.require(dense(own), requirements=["C", "W"])
            elif own is not None:
                if field.name not in whole:
                    whole[field.name] = np.zeros((n, *own.shape[1:]), own.dtype)
                whole[field.name][rows] = dense(own)
    if is_sparse:
        values = sparse.vstack(blocks, format="csr")
        whole["values"] = type(table)(values[np.argsort(np.concatenate(order))])
    return Attributions(**whole)
