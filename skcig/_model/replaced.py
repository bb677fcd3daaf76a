"""Finding the numbers that a step of the user's replaces, by calling it near them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._chunks import rows_per_chunk, slices
from .._engines.sentinels import Sentinels
from .._inputs import as_table, columns_of, dense, is_numeric, take_rows
from .._inputs.dtypes import to_polars
from .._types import Array, Indices, Mask, issparse
from .anatomy import run_steps

MOST_IN_A_COLUMN = 8
_MOST_COLUMNS, _MOST_ROWS = 2000, 16
_N_GRIDS = 8  # each finer than the last, on which a limit is found
#: For some columns, numbers to try.
Trials = list[tuple[int, float]]


def replaced_by(step: Any, X: Any) -> Sentinels:
    """The numbers from which no path can glide through the step.

    It gives each some other value, or NaN, and just beside it one that no row has: −998
    for an income, or a ratio near its pole. They lie at a column's ends, are 0, or are
    far commoner than the rest. Or it gives one value to all the numbers beyond some
    limit, and jumps there.
    """
    if len(getattr(X, "shape", ())) != 2 or issparse(X) or X.shape[1] > _MOST_COLUMNS:
        return Sentinels()
    try:
        caller = _Caller.of([step], X)
    except ValueError:  # its output is no table
        return Sentinels()
    apart: dict[int, list[float]] = {j: [] for j in caller.values}
    found: Trials = []
    tried: set[tuple[int, float]] = set()
    for _ in range(MOST_IN_A_COLUMN + 1):
        ends = {(j, v) for j in apart for v in _ends(caller.values[j], apart[j])}
        for (j, v), is_apart, is_replaced in caller.verdicts(sorted(ends - tried)):
            apart[j] += [v] * (is_apart and v not in apart[j])
            found += [(j, v)] * is_replaced
        tried |= ends
    found = [
        (j, v)
        for j, v in found
        if _is_no_level(np.setdiff1d(caller.values[j], apart[j]), apart[j], v)
    ]
    found += caller.replaced_spikes(tried)
    return Sentinels.union(Sentinels.of(v, np.array([j])) for j, v in found)


def passes_zero_on(steps: Sequence[Any], X: Any, columns: Indices) -> Mask:
    """The columns whose 0 is a number like those beside it, in some of the outputs."""
    near = _Caller.of(steps, X).around([(j, 0.0) for j in columns.tolist()])
    return np.asarray(near.glides.any(axis=(0, 2)))


def _ends(values: Array, apart: list[float]) -> list[float]:
    """Those of the ends of a column's rest, and of its numbers up to 0, that may be."""
    rest, low = np.setdiff1d(values, apart), values[values <= 0]
    ends = [
        *rest[:1],
        *rest[-1:],
        *(low if len(low) <= MOST_IN_A_COLUMN else low[low == 0]),
    ]
    return [v for v in ends if v == round(v) or _is_odd(values, v)]


def _spikes(numbers: Array) -> Iterator[tuple[int, float]]:
    """The whole numbers that fill far more rows of a column than most others do."""
    for j, column in enumerate(numbers.T):
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(values) > 4 * MOST_IN_A_COLUMN:
            is_spike = (counts > 4 * np.median(counts)) & (values == values.round())
            yield from ((j, v) for v in values[is_spike][:MOST_IN_A_COLUMN].tolist())


def _inward(values: Array, end: float) -> Array:
    """The numbers at one end of a column, from the outermost on."""
    positions = np.minimum(np.arange(MOST_IN_A_COLUMN + 1), len(values) - 1)
    return values[positions if end == values[0] else -1 - positions]


def _is_odd(values: Array, v: float) -> bool:
    """Whether a number is far from all the others, or is among a few below 0."""
    rest, negative = values[values != v], values[values < 0]
    is_far = len(rest) > 2 and np.abs(rest - v).min() > np.ptp(rest)
    are_codes = len(negative) == 1 or (negative == negative.round()).all()
    are_few = len(negative) <= min(MOST_IN_A_COLUMN, len(values) / 3)
    return bool(is_far or (v < 0 and are_codes and are_few))


def _is_no_level(rest: Array, apart: list[float], v: float) -> bool:
    """A step may also number a few levels anew, or merge the last with another."""
    if len(rest) < 2 or len(apart) > 2 * MOST_IN_A_COLUMN:
        return False
    distances = (np.abs(rest - own).min() for own in apart if own > 0)
    return v <= 0 or bool(min(distances) > 1.5 * np.median(np.diff(rest)))


@dataclass(frozen=True, eq=False)
class _Around:
    """The q outputs for each of n numbers, and near it on either side."""

    own: Array  # (n, q)
    near: Array  # (2, n, q)
    #: Ten times as far away.
    further: Array  # (2, n, q)
    at_nan: Array  # (n, q)
    #: For the closest ordinary number.
    at_usual: Array  # (n, q)
    #: For the real rows.
    usual: Array  # (m, q)

    @property
    def moves(self) -> Mask:
        """Unlike a flag, such an output follows the number."""
        return ~np.isnan(self.near + self.further) & (self.near != self.further)

    @property
    def jumps(self) -> Mask:
        """The distance from ``own`` does not shrink, and is more than rounding."""
        near, further = np.abs(self.near - self.own), np.abs(self.further - self.own)
        least = 1e-4 * _spreads(self.usual)
        is_far = (near > 0.9 * further) & (near > least) & ~_same(self.near, self.own)
        return self.moves & (is_far | np.isnan(self.own))

    @property
    def glides(self) -> Mask:
        return self.moves & ~self.jumps

    @property
    def is_flat(self) -> Mask:
        return np.asarray(_equal(self.further, self.own).all(axis=(0, 2)))

    @property
    def is_apart(self) -> Mask:
        return np.asarray(self._alone.any(axis=(0, 2)))

    @property
    def strays(self) -> Mask:
        low, high = np.fmin.reduce(self.usual), np.fmax.reduce(self.usual)
        is_unseen = (self.near < low) | (self.near > high) | np.isnan(self.own)
        return np.asarray((self._alone & is_unseen).any(axis=(0, 2)))

    @property
    def is_as_nan(self) -> Mask:
        """But for flags. A clip treats it as its neighbour, and a fill may be it."""
        is_flag = np.array([len(np.unique(column)) <= 2 for column in self.usual.T])
        is_same = _same(self.own, self.at_nan)
        differs = (is_same & ~_same(self.own, self.at_usual)).any(axis=1)
        is_number = self.glides.any(axis=(0, 2))
        return np.asarray(differs & (is_same | is_flag).all(axis=1) & ~is_number)

    @property
    def _alone(self) -> Mask:
        """A jump on one side, with no glide on the other, as a remainder would have."""
        return self.jumps & ~self.glides[::-1]


@dataclass(frozen=True, eq=False)
class _Caller:
    """Calls some steps on one row, with one cell changed."""

    steps: Sequence[Any]
    X: Any
    #: The distinct numbers of each column that has several.
    values: dict[int, Array]
    #: For each column, the row in which its cell is changed.
    rows: Indices
    usual: Array

    @classmethod
    def of(cls, steps: Sequence[Any], X: Any) -> "_Caller":
        numbers = numbers_of(X)
        values = (np.unique(column[np.isfinite(column)]) for column in numbers.T)
        several = {j: own for j, own in enumerate(values) if len(own) > 1}
        # Zeros and gaps would hide a change, and so would a branch that is not taken.
        fullest = np.argsort(-(np.nan_to_num(numbers) > 0).sum(axis=1), kind="stable")
        rows = np.full(numbers.shape[1], fullest[0])
        caller, idle = cls(steps, X, several, rows, _outputs(steps, X)), list(several)
        for row in fullest[:_MOST_ROWS]:
            trying = replace(caller, rows=np.full_like(rows, row))
            rows[read := trying._read_among(idle)] = row
            idle = sorted({*idle} - {*read})
        return caller

    def _read_among(self, columns: list[int]) -> list[int]:
        """Those of the columns that change an output between two usual numbers."""
        read: list[int] = []
        for some in slices(len(columns), self._n_trials):
            own = (self.values[j] for j in columns[some])
            cells = np.array([v[[len(v) // 4, len(v) // 2]] for v in own]).T
            low, middle = self._with(np.array(columns[some]), cells)
            read += np.compress(
                ~_equal(low, middle).all(axis=1), columns[some]
            ).tolist()
        return read

    def verdicts(
        self, trials: Trials
    ) -> Iterator[tuple[tuple[int, float], bool, bool]]:
        """Whether each number is unlike those beside it; and whether it is replaced."""
        for some in slices(len(trials), self._n_trials):
            near = self.around(trials[some])
            are_odd = [_is_odd(self.values[j], v) for j, v in trials[some]]
            as_nan = near.is_as_nan & are_odd
            marks = (near.is_apart | as_nan).tolist(), (near.strays | as_nan).tolist()
            yield from zip(trials[some], *marks)
            flat = list(compress(trials[some], near.is_flat))
            yield from ((own, True, True) for own in self._beyond_limits(flat))

    def replaced_spikes(self, tried: set[tuple[int, float]]) -> Trials:
        """Among many numbers, the common ones that no output takes as those beside."""
        spikes = [own for own in _spikes(numbers_of(self.X)) if own not in tried]
        found: Trials = []
        for some in slices(len(spikes), self._n_trials):
            near = self.around(spikes[some])
            is_replaced = near.is_apart & ~near.glides.any(axis=(0, 2))
            found += compress(spikes[some], is_replaced)
        return found

    @property
    def _n_trials(self) -> int:
        """How many to make in one call."""
        width = max(self.X.shape[1], self.usual.shape[1])
        return rows_per_chunk((MOST_IN_A_COLUMN + 1) * width)

    def _beyond_limits(self, trials: Trials) -> Trials:
        """The few numbers at these ends that lie past a jump. A clip has no jump."""
        ends = [(j, v) for j, v in trials if v in self.values[j][[0, -1]]]
        if not ends:
            return []
        columns, each = np.array([j for j, _ in ends]), np.arange(len(ends))
        cells = np.column_stack([_inward(self.values[j], v) for j, v in ends])
        Z = self._with(columns, cells)
        own, first = Z[0], np.argmin(_equal(Z, Z[0]).all(axis=2), axis=0)
        inner, outer, usual = cells[first, each], cells[first - 1, each], Z[first, each]
        (nudged,) = self._with(columns, (inner + 1e-3 * (inner - outer))[None])
        follows = (nudged != usual) & ~np.isnan(nudged + usual) & (first > 0)[:, None]
        if not follows.any():  # they are bins, or codes
            return []
        edge = usual
        for _ in range(_N_GRIDS):
            grid = np.linspace(inner, outer, MOST_IN_A_COLUMN + 1)
            Z = self._with(columns, grid)
            k = np.argmax(_equal(Z, own).all(axis=2), axis=0).clip(1)
            inner, outer, edge = grid[k - 1, each], grid[k, each], Z[k - 1, each]
        least = np.fmax(0.1 * np.abs(usual - own), 1e-4 * _spreads(self.usual))
        # Below 0, a clip with a flag of its own also stands for a missing value.
        are_codes = [v < 0 and _is_odd(self.values[j], v) for j, v in ends]
        counts = follows | (follows.any(axis=1) & are_codes)[:, None]
        is_far = ~(_equal(edge, own) | (np.abs(edge - own) <= least))
        jumps = (counts & is_far).any(axis=1)
        return [
            (ends[i][0], v)
            for i in np.flatnonzero(jumps)
            for v in cells[: first[i], i].tolist()
            if v == round(v) or _is_odd(self.values[ends[i][0]], v)
        ]

    def around(self, trials: Trials) -> _Around:
        cells = []
        for j, v in trials:
            others = self.values[j][self.values[j] != v]
            usual = others[others >= 0] if v < 0 <= others[-1] else others
            step = np.abs(others - v).min() * (1e-3 if v else 1e-6)
            closest = usual[np.abs(usual - v).argmin()]
            cells.append([*(v + step * np.array([0, 1, -1, 10, -10])), np.nan, closest])
        columns = np.array([j for j, _ in trials])
        Z = self._with(columns, np.array(cells).T)
        return _Around(Z[0], Z[1:3], Z[3:5], Z[5], Z[6], self.usual)

    def _with(self, columns: Indices, cells: Array) -> Array:
        """The outputs, of shape (*cells.shape, q); NaN where a cell is refused."""
        chosen = np.tile(self.rows[columns], len(cells)).tolist()
        rows = pd.DataFrame(as_table(take_rows(self.X, chosen)))
        rows = rows.reset_index(drop=True)
        for j in np.unique(columns):
            own = np.where(
                columns == j, cells, rows.iloc[: len(columns), j].to_numpy(float)
            )
            rows.isetitem(j, own.ravel())
        shape = *cells.shape, self.usual.shape[1]
        try:
            return _outputs(self.steps, _held_as(self.X, rows)).reshape(shape)
        except Exception:  # one column takes no NaN, no fraction or nothing below 0
            if columns[0] != columns[-1]:
                first = columns <= (columns[0] + columns[-1]) // 2
                halves = (self._with(columns[i], cells[:, i]) for i in (first, ~first))
                return np.hstack([*halves])
            if len(cells) > 1:
                return np.vstack([self._with(columns, own[None]) for own in cells])
            return np.full(shape, np.nan)


def _outputs(steps: Sequence[Any], X: Any) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the logarithm of a negative number
        output = run_steps(steps, X)
    shape = getattr(output, "shape", ())
    if len(shape) not in (1, 2) or prod(shape[1:]) > _MOST_COLUMNS:
        return np.zeros((len(X), 1))
    numbers = numbers_of(output if shape[1:] else np.c_[output])
    return np.where(np.isinf(numbers), np.nan, numbers)


def _same(a: Array, b: Array) -> Mask:
    return np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True)


def _equal(a: Array, b: Array) -> Mask:
    """But for the last digits, which can depend on the batch."""
    return np.isclose(a, b, rtol=1e-13, atol=0, equal_nan=True)


def _spreads(outputs: Array) -> Array:
    return np.ptp(np.nan_to_num(outputs), axis=0)


def _held_as(X: Any, frame: pd.DataFrame) -> Any:
    if nw.dependencies.is_polars_dataframe(X):
        return to_polars(frame, [])
    return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()


def numbers_of(X: Any) -> Array:
    """A table as floats, with NaN for its columns of other values."""
    table = dense(as_table(X))
    if isinstance(table, np.ndarray) and is_numeric(table.dtype):
        return table.astype(np.float64)
    blank = np.full(len(table), np.nan)
    columns = [c if is_numeric(c.dtype) else blank for c in columns_of(table)]
    return np.array(columns, np.float64).T
