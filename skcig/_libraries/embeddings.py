"""The points of a network: its numbers, and the vectors that its codes stand for.

An embedding is an encoder. The path is straight between the embedded vectors, whose
credit is summed back to the column that chose them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import ModuleType
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._chunks import rows_per_batch, slices
from .._engines.base import Engine, UnsupportedModelError
from .._engines.links import runs
from .._engines.paths import Layout
from .._inputs import Bundle
from .._model.changes import differ
from .._model.columnwise import Lineage, width
from .._model.library import Library
from .._model.pieces import Columnwise
from .._model.space import Block
from .._reading.gradients import JumpError
from .._reading.parts import Part
from .._types import Array, Indices, Mask
from .batches import flat_rows, may_be_codes

#: Given a lookup's codes, its table, and the function from codes to their vectors.
Hook: TypeAlias = Callable[[Any, Any, Callable[[Any], Any]], Any]
#: The codes and the vectors of each lookup that a model makes.
Calls: TypeAlias = list[tuple[NDArray[Any], NDArray[Any]]]

_N_PAIRS = 8  # of rows, whose mixtures show which column a code comes from


class CodesError(JumpError):
    """The same with a reason of its own. The black box flips the ``codes``."""

    def __init__(self, reason: str, codes: Mask) -> None:
        super().__init__(np.flatnonzero(codes))
        self.args = (reason,)


class Watched(Protocol):
    """A network of any framework, on flat rows."""

    @property
    def bundle(self) -> Bundle: ...

    @property
    def integers(self) -> Mask:
        """The columns that it takes as integers or booleans."""

    def __call__(self, X: Any) -> NDArray[Any]: ...

    def watch(self, rows: Array, *, valid: bool = True) -> Calls:
        """Run it. Unless the rows are ``valid``, only the codes count."""


N = TypeVar("N", bound=Watched)


@dataclass(frozen=True, eq=False)
class Lookup:
    """One call of an embedding, each of whose codes comes from one column."""

    #: The axis of the codes along which the rows lie.
    axis: int
    #: The column behind each of a row's codes.
    owners: Indices
    #: The length of a vector.
    size: int


@dataclass(frozen=True, eq=False)
class Embedding(Generic[N]):
    """Turns rows into points, and gives a model the vectors of any point."""

    network: N
    #: By their place among the model's calls of embeddings.
    lookups: dict[int, Lookup]
    #: The columns that start a point, as they are. The vectors follow. Those of fixed
    #: inputs are among them, so that each point brings its own mask or length.
    free: Indices
    #: A row whose values the model is given in the other columns.
    anchor: Array  # (p,)
    #: The free columns that are guessed to do nothing. They move along a path all the
    #: same, since one may count only midway, as under a maximum.
    idle: Sequence[int] = ()

    @cached_property
    def owners(self) -> Indices:
        """The column of the input behind each column of a point."""
        repeated = (each.owners.repeat(each.size) for each in self.lookups.values())
        return np.concatenate([self.free, *repeated])

    @property
    def moves(self) -> Mask:
        """The columns of a point that belong to no fixed input."""
        return ~self.network.bundle.fixed_columns[self.owners]

    @property
    def codes(self) -> Mask:
        """The columns of the input that have no value between two whole ones."""
        looked_up = np.isin(np.arange(len(self.anchor)), self.owners[len(self.free) :])
        return looked_up | self.network.integers

    def transform(self, X: Any) -> Array:
        """The points for some rows."""
        rows = flat_rows(X)
        if not self.lookups:
            return rows[:, self.free]
        batches = slices(len(rows), rows_per_batch(rows.shape[1]))
        return np.concatenate([self._points(rows[i]) for i in batches])

    def binned(self, rows: Array, points: Array) -> Mask:
        """The quantities among the codes: each vector is that of a range of values."""
        found = np.zeros(rows.shape[1], dtype=bool)
        is_vector = np.arange(len(self.owners)) >= len(self.free)
        for j in np.unique(self.owners[is_vector]):
            _, first = np.unique(rows[:, j], return_index=True)
            vectors = points[first][:, is_vector & (self.owners == j)]
            sizes = np.bincount(np.r_[0, np.diff(vectors, axis=0).any(axis=1).cumsum()])
            if len(sizes) > 1 and np.median(sizes) >= 2:  # rare ids share just one
                found[j] = len(sizes) == len(np.unique(vectors, axis=0))
        return found

    def resting(self, points: Array) -> Array:
        """The points with the anchor's idle columns, whose outputs test that guess."""
        if not len(self.idle):
            return points
        is_idle = np.isin(self.owners, self.idle)
        return np.where(is_idle, self.anchor[self.owners], points)

    def substitution(self, points: Any, xp: ModuleType) -> Hook:
        """The hook for one call of the model; ``xp`` is the framework of the points."""
        places, sizes = count(), [k.owners.size * k.size for k in self.lookups.values()]
        columns = dict(zip(self.lookups, runs([len(self.free), *sizes])[1:]))

        def substitute(codes: Any, table: Any, look_up: Callable[[Any], Any]) -> Any:
            if (lookup := self.lookups.get(place := next(places))) is None:
                return look_up(codes)
            shape = *xp.moveaxis(codes, lookup.axis, 0).shape, lookup.size
            return xp.moveaxis(points[:, columns[place]].reshape(shape), 0, lookup.axis)

        return substitute

    def before(self, engine: Engine, X: Any) -> Engine | Part:
        """An engine of the points as one of the rows, if the other columns do nothing.

        That is a guess, and so is checked on each row that is explained.
        """
        working = np.setdiff1d(self.free, self.idle)
        if not self.lookups and len(working) == len(self.anchor):
            return engine
        rows, owners = flat_rows(X), self.owners
        points = self.transform(rows)
        own = engine.scores(points, Layout.plain(len(owners)))
        real = self.network(rows).reshape(own.shape)
        allowed = engine.mismatch * np.ptp(real) + engine.rounding * np.abs(real).max()
        suspects = np.setdiff1d(np.flatnonzero(np.ptp(rows, axis=0)), working)
        unread = np.setdiff1d(suspects, owners[len(self.free) :])
        if np.abs(own - real).max() > allowed or self._matter(unread, rows, real):
            reason = (
                f"columns among {suspects[:10].tolist()} move the output in a way that "
                "has no gradient, as a mask or a comparison does"
                + advice_to_fix(self.network.bundle, unread)
            )
            if (codes := self.codes & may_be_codes(rows)).any():
                raise CodesError(reason, codes)
            raise UnsupportedModelError(reason)
        is_vector = np.arange(len(owners)) >= len(self.free)
        is_code = may_be_codes(rows) & ~self.binned(rows, points)
        encoded = np.flatnonzero(is_vector & is_code[owners])
        block = Block.of(points, encoded, interpolates=True)
        block = block.after([Columnwise(self.transform)], Lineage.of(owners))
        return Part.of(engine, block, own.shape[1], is_guess=True)

    def _matter(self, columns: Indices, rows: Array, outputs: Array) -> bool:
        """Nothing else moves here, so that even half precision hides no change."""
        if not len(columns):
            return False
        held = rows.copy()
        held[:, columns] = self.anchor[columns]
        try:
            return differ(self.network(held).reshape(outputs.shape), outputs, outputs)
        except ValueError:  # they must go with the others
            return False

    def _points(self, rows: Array) -> Array:
        calls = self.network.watch(rows)
        vectors = (
            np.moveaxis(calls[place][1], lookup.axis, 0).reshape(len(rows), -1)
            for place, lookup in self.lookups.items()
        )
        return np.hstack([rows[:, self.free], *vectors], dtype=np.float64)


def advice_to_fix(bundle: Bundle, columns: Indices) -> str:
    """The end of a warning, if holding the inputs with these columns would help."""
    inputs = np.unique(bundle.input_of_column[columns]).tolist()
    held = [
        bundle.keys[i] if bundle.keys else i for i in sorted({*bundle.fixed, *inputs})
    ]
    if not inputs or len(held) == len(bundle.stems):
        return ""
    names = " and ".join(bundle.stems[i] for i in inputs)
    return f". To let each row keep its own {names}, use IGExplainer with fixed={held}"


def codes_read_by(library: Library, X: Any) -> Indices:
    """The columns that a network looks up, whether or not it has a gradient."""
    try:
        part = library.read(X, "auto")
    except UnsupportedModelError as error:
        return error.codes if isinstance(error, JumpError) else np.arange(0)
    if not isinstance(part, Part):
        return np.arange(0)
    return np.flatnonzero(part.space.categories(width(X)))


def find_lookups(network: Watched, rows: Array) -> dict[int, Lookup]:
    """The lookups whose codes each follow one column, from a sample of flat rows."""
    one = network.watch(rows[:1])
    if not one:
        return {}
    first, p = rows[np.linspace(0, len(rows) - 1, _N_PAIRS).astype(int)], rows.shape[1]
    second = np.where(network.bundle.fixed_columns, first, other_rows(first, rows))
    # Each bit of a column's position splits the columns in two. A code that follows
    # one column changes with one half of each split, and these halves spell it out.
    bits = np.arange(p) >> np.arange(max(p - 1, 1).bit_length())[:, None] & 1
    base = network.watch(first, valid=False)
    mixed = [
        [codes for codes, _ in network.watch(mix, valid=False)]
        for bit in bits
        for mix in (np.where(bit, first, second), np.where(bit, second, first))
    ]
    if {len(one), *map(len, mixed)} != {len(base)}:
        return {}
    lookups = {}
    for place, (codes, vectors) in enumerate(base):
        axes = np.flatnonzero(np.not_equal(codes.shape, one[place][0].shape))
        others = [calls[place] for calls in mixed]
        if len(axes) != 1 or any(other.shape != codes.shape for other in others):
            continue
        axis = int(axes[0])
        if codes.shape[axis] != _N_PAIRS * one[place][0].shape[axis]:
            continue
        changes = np.moveaxis(np.not_equal(others, codes), axis + 1, 1)
        changed = changes.reshape(len(others), _N_PAIRS, -1).sum(axis=1) > 0
        owners = _owners(changed[::2], changed[1::2], p)
        if owners is not None:
            lookups[place] = Lookup(axis, owners, vectors.shape[-1])
    return lookups


def other_rows(some: Array, rows: Array) -> Array:
    """Rows that differ from ``some`` in every cell, by observed values if possible."""
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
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
