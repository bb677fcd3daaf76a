"""Attributions of some rows, and putting those of parts back in the rows' order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._engines.errors import squared_norms
from .._engines.paths import Estimate
from .._inputs import dense
from .._types import Array, Indices, Matrix, Table, issparse


@dataclass(frozen=True, eq=False)
class Attributions:
    """Values of shape (n, d), and what they should add up to.

    ``allowed`` is the residual that needs no warning, and ``targets`` the position of
    what is explained among the classes or outputs. ``step_errors`` is each row's norm
    of the part of ``std_errors`` that the engine makes, and more steps would shrink.
    ``effects``, of shape (n, k, d), are for interactions. ``terms`` and ``term_errors``
    are ``values`` and ``std_errors`` with the columns of ``expand`` as their terms.
    """

    values: Matrix
    outputs: Array
    base_values: Array
    allowed: Array
    std_errors: Matrix | None = None
    targets: Indices | None = None
    step_errors: Array | None = None
    effects: Array | None = None
    terms: Matrix | None = None
    term_errors: Matrix | None = None

    @classmethod
    def of(
        cls, estimate: Estimate, outputs: Array, base_values: Array
    ) -> "Attributions":
        """With no residual allowed yet."""
        errors, allowed = estimate.std_errors, np.zeros(len(outputs))
        norms = None if errors is None else np.sqrt(squared_norms(errors))
        return cls(
            estimate.values, outputs, base_values, allowed, errors, step_errors=norms
        )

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
    names = ["terms", "term_errors"] + ["values", "std_errors"] * is_sparse
    blocks: dict[str, list[tuple[Indices, Matrix]]] = {name: [] for name in names}
    for rows, part in parts:
        for name, own in vars(part).items():
            if own is None:
                continue
            if name in blocks:
                blocks[name].append((np.r_[rows], sparse.csr_array(own)))
            elif own.shape[0] == n:
                whole[name] = np.require(dense(own), requirements=["C", "W"])
            else:
                if name not in whole:
                    whole[name] = np.zeros((n, *own.shape[1:]), own.dtype)
                whole[name][rows] = dense(own)
    kind = type(table) if is_sparse else sparse.csr_array
    whole |= {name: kind(_in_order(b, n)) for name, b in blocks.items() if b}
    return Attributions(**whole)


def _in_order(blocks: list[tuple[Indices, Matrix]], n: int) -> Any:
    """A sparse matrix of n rows, from blocks of them. Any others are 0."""
    rows, matrices = zip(*blocks)
    order = np.concatenate(rows)
    rest = np.setdiff1d(np.arange(n), order)
    zeros = sparse.csr_array((len(rest), matrices[0].shape[1]))
    stack = sparse.vstack([*matrices, zeros], format="csr")
    return stack[np.argsort(np.append(order, rest))]
