"""The points of a torch model: its numbers, and the vectors that its codes stand for.

An embedding is an encoder. The path is straight between the embedded vectors, whose
credit is summed back to the column that chose them.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch

from ..._engines.links import runs
from ..._types import Array, Indices
from ..batches import flat_rows
from .hooks import Lookups
from .modules import predicting, to_numpy
from .network import Network

_N_PAIRS = 8  # of rows, whose mixtures show which column a code comes from


@dataclass(frozen=True, eq=False)
class Lookup:
    """One call of an embedding, each of whose codes comes from one column.

    Attributes
    ----------
    axis : int
        The axis of the codes along which the rows lie.
    owners : ndarray
        The column behind each of a row's codes.
    size : int
        The length of a vector.
    """

    axis: int
    owners: Indices
    size: int

    def flatten(self, tensor: Any, n_rows: int) -> Any:
        return tensor.movedim(self.axis, 0).reshape(n_rows, -1)

    def vectors(self, flat: Any, codes: Any) -> Any:
        """Invert :meth:`flatten`, for the vectors that take the place of ``codes``."""
        shape = codes.movedim(self.axis, 0).shape
        return flat.reshape(*shape, self.size).movedim(0, self.axis).contiguous()


@dataclass(frozen=True, eq=False)
class Embedder:
    """Turns rows into points, and runs the model at any point.

    Attributes
    ----------
    network : Network
    lookups : dict of int to Lookup
        By their place among the model's calls of embeddings.
    free : ndarray
        The columns that start a point, as they are. The vectors follow. Those of fixed
        inputs are among them, so that each point brings its own mask or length.
    anchor : ndarray of shape (p,)
        A row whose values the model is given in the other columns.
    """

    network: Network
    lookups: dict[int, Lookup]
    free: Indices
    anchor: Array

    @cached_property
    def owners(self) -> Indices:
        """The column of the input behind each column of a point."""
        repeated = (each.owners.repeat(each.size) for each in self.lookups.values())
        return np.concatenate([self.free, *repeated])

    @property
    def is_identity(self) -> bool:
        return not self.lookups and len(self.free) == len(self.anchor)

    def transform(self, X: Any) -> Array:
        """The points for some rows."""
        rows = flat_rows(X)
        if not self.lookups:
            return rows[:, self.free]
        parts = [self._points(rows[i]) for i in self.network.batches(len(rows))]
        return np.concatenate(parts)

    def forward(self, points: Any) -> Any:
        """The model's output for a tensor of points. It gets copies, to overwrite."""
        places, sizes = count(), [k.owners.size * k.size for k in self.lookups.values()]
        columns = dict(zip(self.lookups, runs([len(self.free), *sizes])[1:]))

        def substitute(codes: Any, table: Any, look_up: Callable[[Any], Any]) -> Any:
            if (place := next(places)) not in columns:
                return look_up(codes)
            flat = points[:, columns[place]].to(table.dtype, copy=True)
            return self.lookups[place].vectors(flat, codes)

        inputs = list(self._inputs(points))
        with Lookups(substitute) if self.lookups else nullcontext():
            return self.network.forward(inputs)

    def _inputs(self, points: Any) -> Iterator[Any]:
        done = 0
        for i, (anchor, free) in enumerate(self._templates):
            cells = points[:, done : (done := done + len(free))]
            cells = cells.detach() if i in self.network.bundle.fixed else cells
            tensor = cells = cells.to(anchor.dtype, copy=True)
            if len(free) < anchor.numel():
                tensor = anchor.to(points.device).reshape(1, -1).repeat(len(points), 1)
                tensor[:, free.to(points.device)] = cells
            yield tensor.reshape(len(points), *anchor.shape[1:])

    @cached_property
    def _templates(self) -> list[tuple[Any, Any]]:
        """For each input, the anchor and its free cells, kept on the device."""
        network, runs = self.network, self.network.bundle.runs
        is_free = np.isin(np.arange(len(self.anchor)), self.free)
        with torch.inference_mode(False):
            free = [
                network.tensor(np.flatnonzero(is_free[r]), torch.long) for r in runs
            ]
            return list(zip(network.tensors(self.anchor[None]), free))

    def _points(self, rows: Array) -> Array:
        calls = _watch(self.network, rows)
        vectors = (
            to_numpy(lookup.flatten(calls[place][1], len(rows)))
            for place, lookup in self.lookups.items()
        )
        return np.hstack([rows[:, self.free], *vectors], dtype=np.float64)


def find_lookups(network: Network, rows: Array) -> dict[int, Lookup]:
    """The lookups whose codes each follow one column, from a sample of flat rows."""
    one = _watch(network, rows[:1])
    if not one:
        return {}
    first = rows[np.linspace(0, len(rows) - 1, _N_PAIRS).astype(np.intp)]
    second, p = np.where(network.fixed, first, other_rows(first, rows)), rows.shape[1]
    # Each bit of a column's position splits the columns in two. A code that follows
    # one column changes with one half of each split, and these halves spell it out.
    bits = np.arange(p) >> np.arange(max(p - 1, 1).bit_length())[:, None] & 1
    base = _watch(network, first, valid=False)
    mixed = [
        _watch(network, np.where(bit == half, second, first), valid=False)
        for bit in bits
        for half in (0, 1)
    ]
    if any(len(calls) != len(base) for calls in (one, *mixed)):
        return {}
    lookups = {}
    for place, (codes, vectors) in enumerate(base):
        axes = np.flatnonzero(np.not_equal(codes.shape, one[place][0].shape))
        others = [calls[place][0] for calls in mixed]
        if len(axes) != 1 or any(other.shape != codes.shape for other in others):
            continue
        axis = int(axes[0])
        if codes.shape[axis] != _N_PAIRS * one[place][0].shape[axis]:
            continue
        changes = [(c != codes).movedim(axis, 0).reshape(_N_PAIRS, -1) for c in others]
        changed = np.array([to_numpy(change.any(dim=0)) for change in changes])
        owners = _owners(changed[::2], changed[1::2], p)
        if owners is not None:
            lookups[place] = Lookup(axis, owners, vectors.shape[-1])
    return lookups


def other_rows(some: Array, rows: Array) -> Array:
    """Rows that differ from ``some`` in every cell, by observed values if possible."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    farthest = np.where(some - low > high - some, low, high)
    return np.where(low < high, farthest, np.where(some >= 1, some - 1, some + 1))


def _owners(zeros: Any, ones: Any, p: int) -> Indices | None:
    """From whether each code changed with each bit at 0, and at 1; None if unclear."""
    moves = (zeros | ones).any(axis=0)
    owners = 2 ** np.arange(len(ones)) @ ones
    if not moves.any() or (zeros == ones)[:, moves].any() or owners.max() >= p:
        return None
    # A code that never changes, such as a class token, earns nothing for any owner.
    return np.where(moves, owners, owners[moves][0])


def _watch(
    network: Network, rows: Array, *, valid: bool = True
) -> list[tuple[Any, Any]]:
    """The codes and vectors of each lookup. Unless ``valid``, only the codes count."""
    calls = []

    def note(codes: Any, table: Any, look_up: Callable[[Any], Any]) -> Any:
        vectors = look_up(codes if valid else torch.zeros_like(codes))
        calls.append((codes.clone(), vectors.clone()))
        return vectors

    with predicting(network.holder):
        inputs = network.tensors(rows)
        with Lookups(note):
            network.forward(inputs)
    return calls
