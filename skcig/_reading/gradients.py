"""Whether a framework's gradient tells all that its function does, and has kinks.

A lookup, a cast or a rounding moves the output with no gradient. Both that and a kink
survive when a path is halved again and again, while all that is smooth dies away. A
stopped gradient misses the same share of the change on every short stretch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._chunks import slices
from .._engines.base import Engine, UnsupportedModelError
from .._engines.quadrature import Pullback
from .._engines.smooth import KINKED_TOLERANCE, GradientEngine
from .._engines.tolerance import slack
from .._types import Array, Indices

Linearise: TypeAlias = Callable[[Array], tuple[Array, Pullback]]

_HALVINGS = 12  # many more would leave a stretch within single precision's rounding
_MOST_PATHS, _MOST_CELLS = 16, 2**15
STOPPED = (
    "its gradient is not the slope of its output, as after detach, stop_gradient or "
    "no_grad"
)


class JumpError(UnsupportedModelError):
    """The output moves with no gradient. ``codes`` are the flat columns of integers."""

    def __init__(self, codes: Indices, reason: str = "") -> None:
        super().__init__(
            reason
            or "a column moves its output with no gradient, as through an embedding, a "
            "cast or a rounding"
        )
        self.codes = codes


def tolerance_for(eps: float) -> float:
    """How complete a smooth path can be made, at this machine epsilon."""
    return max(slack(1000, eps), Engine.tolerance)


def differentiable(linearise: Linearise, rows: Array, eps: float) -> GradientEngine:
    """The engine for a function, once its gradient has been tried between flat rows."""
    probe, (starts, ends) = _Probe(linearise, eps), trial_paths(rows)
    # Among all the columns, a small jump can hide behind the others' curves. So those
    # with no gradient also cross their range alone, or leave their only value.
    flat = ~probe.at(np.vstack([starts, ends])).gradients.any(axis=0)
    low, high = rows.min(axis=0), rows.max(axis=0)
    high = np.where(low < high, high, low == 0)
    alone = np.where(flat, low, starts), np.where(flat, high, starts)
    # Nothing else moves then, so even half precision adds no noise.
    finer = _Probe(linearise, min(eps, float(np.finfo(np.float32).eps)))
    if (flat.any() and finer.jumps(*alone)) or probe.jumps(starts, ends):
        raise JumpError(np.flatnonzero(flat & (rows == rows.round()).all(axis=0)))
    if is_stopped(linearise, rows, eps):
        raise JumpError(np.empty(0, np.intp), STOPPED)
    kinked = has_kinks(linearise, rows, eps)
    tolerance = max(tolerance_for(eps), KINKED_TOLERANCE * kinked)
    steps = steps_for_picks(linearise, rows, eps) if kinked else 0
    rounding = max(slack(16, eps), Engine.rounding)
    return GradientEngine(linearise, kinked, tolerance, rounding, steps)


def jumps(linearise: Linearise, rows: Array, eps: float) -> bool:
    """Whether the output jumps between some of the rows. Two jumps can cancel."""
    return _Probe(linearise, eps).jumps(*trial_paths(rows))


def is_stopped(linearise: Linearise, rows: Array, eps: float) -> bool:
    """Whether the gradient misses a part of the slope, in random directions.

    What a curve, a kink or rounding misses of it changes with the length of the step,
    and this does not. Half precision has too few lengths between those to tell.
    """
    if eps > 1e-4:
        return False
    starts, ends = trial_paths(rows)
    n = max(len(starts), 4)
    rng = np.random.default_rng(0)
    probe = _Probe(linearise, eps)
    starts, spans = (np.resize(a, (n, rows.shape[1])) for a in (starts, ends - starts))
    centres = starts + rng.uniform(0.2, 0.8, (n, 1)) * spans
    moves = rng.normal(size=spans.shape) * spans / 4096
    first, left = probe.missed(centres, moves), np.arange(n)
    for length in 4, 16:
        if len(left := left[first[left] != 0]) < max(n / 4, 2):
            return False
        missed = probe.missed(centres[left], length * moves[left]) / length
        left = left[np.isclose(missed, first[left], rtol=0.25, atol=0)]
    return len(left) >= max(n / 4, 2)


def has_kinks(linearise: Linearise, rows: Array, eps: float) -> bool:
    """Whether the gradient jumps between some of the rows, as after a ReLU.

    A kink that is missed is still integrated to tolerance, by a slower rule. In half
    precision, rounding alone makes it jump.
    """
    return eps > 1e-4 or _Probe(linearise, eps).has_kinks(*trial_paths(rows))


def steps_for_picks(linearise: Linearise, rows: Array, eps: float) -> int:
    """The steps that a path needs if the model picks a few cells, as a median does.

    It may pick another for a short stretch and then the first again. That shows in
    neither the gradient nor the output at any other point, and yet is much of the row.
    """
    if len(rows) < _MOST_PATHS:  # so few pick too few cells to tell
        shares = np.random.default_rng(0).uniform(0.25, 1, (_MOST_PATHS, rows.shape[1]))
        rows = np.resize(rows, shares.shape) * shares
    starts, ends = trial_paths(rows)
    gradients = _Probe(linearise, eps).at(np.vstack([starts, ends])).gradients
    squares = (gradients * np.std([*starts, *ends], axis=0)) ** 2
    shares = squares / (squares.sum(axis=1, keepdims=True) + 1e-200)
    # In effect, how many cells hold the gradient: at one point, and at all of them.
    at_one = 1 / ((shares**2).sum(axis=1).mean() + 1e-200)
    at_all = 1 / ((shares.mean(axis=0) ** 2).sum() + 1e-200)
    return min(int(512 / at_one), 256) if at_all > 3 * at_one else 0


def trial_paths(rows: Array) -> tuple[Array, Array]:
    n = min(max(_MOST_CELLS // rows.shape[1], 2), _MOST_PATHS, len(rows))
    starts, ends = np.split(rows[np.linspace(0, len(rows) - 1, 2 * n).astype(int)], 2)
    is_still = (starts == ends).all(axis=1, keepdims=True)
    # Unevenly, or a normalisation would undo the move.
    shrunk = starts * np.random.default_rng(0).uniform(0.25, 0.75, rows.shape[1])
    return starts, np.where(is_still, shrunk, ends)


@dataclass(frozen=True, eq=False)
class _Ends:
    """One end of each of some stretches, with a fixed mix of the scores there."""

    points: Array
    values: Array
    sizes: Array
    gradients: Array

    def where(self, kept: Any, other: "_Ends") -> "_Ends":
        pairs = zip(vars(self).values(), vars(other).values())
        return _Ends(*(np.where(kept, own.T, theirs.T).T for own, theirs in pairs))


def _excess(a: _Ends, b: _Ends) -> Array:
    """The change in value that the gradients at both ends do not account for."""
    expected = np.vecdot(a.gradients + b.gradients, b.points - a.points) / 2
    return b.values - a.values - expected


def _defect(a: _Ends, b: _Ends) -> Array:
    return np.abs(_excess(a, b))


def _turn(a: _Ends, b: _Ends) -> Array:
    return np.linalg.norm(b.gradients - a.gradients, axis=1)


@dataclass(frozen=True)
class _Probe:
    linearise: Linearise
    eps: float

    def at(self, points: Array) -> _Ends:
        # The points that a function in single precision is really given.
        points, parts = points.astype(np.float32 if self.eps > 1e-9 else float), []
        for i in slices(len(points), _MOST_CELLS // points.shape[1]):
            scores, pullback = self.linearise(points[i])
            mix = np.random.default_rng(0).normal(size=scores.shape[1])
            weights = np.tile(mix, (len(scores), 1))
            parts.append((scores @ mix, np.abs(scores) @ abs(mix), pullback(weights)))
        columns = (np.concatenate(part, dtype=np.float64) for part in zip(*parts))
        return _Ends(points.astype(np.float64), *columns)

    def jumps(self, starts: Array, ends: Array) -> bool:
        """Whether some short stretch changes by more than all its gradients could."""
        first, last = self.at(starts), self.at(ends)
        a, b = self._narrowed(first, last, _defect, _HALVINGS)
        slopes = np.abs(a.gradients) + np.abs(b.gradients)
        travel = np.vecdot(slopes, np.abs(b.points - a.points))
        noise = self._rounding * max(first.sizes.max(), last.sizes.max())
        if self.eps > 1e-4:  # it rounds its inputs too
            noise += self._rounding * np.vecdot(slopes, np.abs(a.points)).max() / 2
        # Behind a stopped gradient the change is smooth, and shrinks with the stretch.
        creeps = (travel == 0) & (_defect(a, b) > 0) & (_defect(first, last) > noise)
        return bool((creeps | (_defect(a, b) > travel + noise)).any())

    def missed(self, centres: Array, moves: Array) -> Array:
        """The excess of each short stretch; 0 if it is slight, or may be rounding."""
        a, b = self.at(centres - moves), self.at(centres + moves)
        usual = np.linalg.norm(a.gradients * (b.points - a.points), axis=1)
        is_clear = _defect(a, b) > usual / 200 + 4 * self.eps * a.sizes
        return np.where(is_clear & (a.values != b.values), _excess(a, b), 0)

    def has_kinks(self, starts: Array, ends: Array) -> bool:
        """On 1/16 of a stretch a smooth gradient turns 1/16 as far; with kinks, 1/4."""
        wide = self._narrowed(self.at(starts), self.at(ends), _turn, _HALVINGS - 4)
        a, b = self._narrowed(*wide, _turn, 4)
        noise = self._rounding * np.linalg.norm(a.gradients, axis=1).max()
        return bool((_turn(a, b) > _turn(*wide) / 8 + noise).any())

    @property
    def _rounding(self) -> float:
        return slack(100, self.eps)

    def _narrowed(
        self, a: _Ends, b: _Ends, measure: Callable[[_Ends, _Ends], Array], times: int
    ) -> tuple[_Ends, _Ends]:
        """Halve each stretch so many times, keeping the half that measures more."""
        for _ in range(times):
            middle = self.at((a.points + b.points) / 2)
            is_first = measure(a, middle) >= measure(middle, b)
            a, b = a.where(is_first, middle), middle.where(is_first, b)
        return a, b
