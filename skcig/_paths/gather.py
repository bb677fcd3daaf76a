"""Putting the attributions of chunks and groups back in the order of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._inputs import Table, dense
from .attributor import Attributions


@dataclass(frozen=True, eq=False)
class Piece:
    """The result for some ``rows`` of a chunk."""

    rows: NDArray[np.intp]
    targets: NDArray[np.intp]
    result: Attributions


def gather(
    chunks: Iterable[tuple[slice, list[Piece]]], table: Table, *, sampled: bool
) -> tuple[Attributions, NDArray[np.intp]]:
    """Fill one result, and the rows' targets, as the chunks arrive."""
    n_rows, is_sparse = table.shape[0], sparse.issparse(table)
    outputs, base_values, allowed = (np.empty(n_rows) for _ in range(3))
    values: Any = None if is_sparse else np.empty(table.shape)
    errors = np.empty(table.shape) if sampled else None
    targets, blocks, order = np.empty(n_rows, dtype=np.intp), [], []
    for chunk, pieces in chunks:
        for piece in pieces:
            rows, part = chunk.start + piece.rows, piece.result
            outputs[rows], base_values[rows] = part.outputs, part.base_values
            allowed[rows], targets[rows] = part.allowed, piece.targets
            if errors is not None:
                errors[rows] = part.std_errors
            if is_sparse:
                blocks.append(sparse.csr_array(part.values))
                order.append(rows)
            else:
                values[rows] = dense(part.values)
    if is_sparse:
        values = sparse.vstack(blocks, format="csr")
        values = type(table)(values[np.argsort(np.concatenate(order))])
    return Attributions(values, outputs, base_values, allowed, errors), targets
