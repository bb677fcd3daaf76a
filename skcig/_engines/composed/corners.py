"""The corners of a segment, at which some of a step's inputs have moved and others not.

They need care where an output jumps, as the flag ``a > b`` does. The jump lies on a
surface, and the inputs share it by how fast each carries the path across. Corners do
not show that, however short the segment: they fall on either side by chance, and those
of the segments nearby reach over too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._types import Array, Indices, Mask
from ..paths import differs

# The share of the path by which inputs are put ahead, to see how much sooner they jump.
# The search reaches sinh(5) = 74 such leads each way, and is finest near 0.
_LEAD, _REACH = 2.0**-14, 5.0
_SHRINK = 32


@dataclass(frozen=True, eq=False)
class Corners:
    """K outputs on n segments, as q inputs move in turn, and then move back in turn.

    *Progress* is how far each output has come at each corner, of shape (2, q, n, K).
    """

    #: Maps points, (c, n, p), to the outputs there, (c, n, K).
    function: Callable[[Array], Array]
    has_moved: Mask  # (2q, 1, p)
    is_coded: Mask  # (K,)
    origins: Array  # (n, p)
    #: Of the inputs, but 0 for those that flip.
    velocities: Array  # (n, p)
    spans: Array  # (n,)
    #: Of the outputs.
    start: Array  # (n, K)
    end: Array  # (n, K)
    move: Array  # (n, K)

    def progress(self, values: Array) -> Array:
        """How far the outputs have come. A third level, or a gap, is half-way."""
        with np.errstate(invalid="ignore"):
            progress = values - self.start
            is_odd = self.is_coded | ~np.isfinite(self.end - self.start)
            if is_odd.any() or not np.isfinite(progress.sum()):
                sides = 1.0 + differs(values, self.start) - differs(values, self.end)
                is_odd = is_odd | ~np.isfinite(progress)
                return np.where(is_odd, sides / 2 * self.move, progress)
        return progress

    def mind_jumps(self, progress: Array, halfway: Array, slopes: Array) -> Mask:
        """Correct the progress of the outputs that have ``slopes``, in place.

        Returns the segments with a jump that also depends on inputs without a turn.
        """
        move, others_matter = self.move, np.zeros(len(self.move), dtype=bool)
        # An output that jumps has made all of its change half-way, or none.
        jumps = np.abs(np.abs(2 * halfway - move) - np.abs(move)) < 0.1 * np.abs(move)
        moves = (slopes != 0) & (move != 0) & ~jumps
        near = np.flatnonzero(orders_disagree(np.vecdot(progress, slopes * moves)))
        if len(near):
            better = self._take(near)._beside_jump()
            is_better = moves[near] & ~np.isnan(better).any(axis=(0, 1))
            progress[:, :, near] = np.where(is_better, better, progress[:, :, near])

        sizes = np.abs(slopes * move)
        i = np.flatnonzero((sizes * jumps).sum(axis=1) > 0.1 * sizes.sum(axis=1))
        if len(i):
            sooner = self._take(i)._across_jump((sizes * jumps)[i].argmax(axis=1))
            # With all the inputs ahead, the jump comes one lead sooner than with none.
            off = np.abs(sooner[0, -1] - 1)
            others_matter[i] = off > 0.01 + 4 * _REACH * 0.5**self._n_halvings
            i, sooner = i[off < 0.2], sooner[:, :, off < 0.2, None]
            better = sooner / sooner[0, -1] * move[i]
            progress[:, :, i] = np.where(jumps[i], better, progress[:, :, i])
        return others_matter

    @property
    def _n_halvings(self) -> int:
        """Fewer for many inputs, which make each one expensive."""
        return int(np.clip(128 // len(self.has_moved), 8, 20))

    def _across_jump(self, output: Indices) -> Array:
        """How much sooner an output jumps with each corner's inputs ahead, in leads.

        That is their share of the jump. It is NaN unless there is just one.
        """
        n, c = len(output), len(self.has_moved)
        low, sooner = np.zeros((c, n)), np.full((c, n), np.nan)
        time, is_jump = self._bisect(output, lambda t: t[..., None], low[:1], 14)
        i = np.flatnonzero(is_jump)
        # An input may itself jump on the segment, so a lead is only a few segments.
        lead = _LEAD / np.maximum(self.spans[i, None], _LEAD / 16)

        def delays(u: Array) -> Array:
            return np.sinh(_REACH * (2 * u - 1))

        def times(u: Array) -> Array:
            return time[:, i, None] + lead * (delays(u)[..., None] + self.has_moved)

        if len(i):
            some = self._take(i)
            u, is_jump = some._bisect(output[i], times, low[:, i], self._n_halvings)
            sooner[:, i] = np.where(is_jump, delays(u[-1]) - delays(u), np.nan)
        return sooner.reshape(2, -1, n)

    def _beside_jump(self) -> Array:
        """The progress from corners close to the path; NaN if they cross a jump."""
        near = self._progress_at(0.5 + (self.has_moved - 0.5) / _SHRINK)
        progress = _SHRINK * (near - near[-1]).reshape(2, -1, *self.move.shape)
        both = progress[0] - progress[1]
        shares = np.diff(both, axis=0, prepend=-progress[:1, -1]) / 2
        # Those are the slopes in the middle. What a bend adds goes by their sizes.
        sizes, rest = np.abs(shares).sum(axis=0), self.move - shares.sum(axis=0)
        is_valid = (np.abs(rest) < 0.1 * sizes) & ~orders_disagree(progress)
        shares += rest * np.abs(shares) / np.where(is_valid, sizes, np.nan)
        forward = shares.cumsum(axis=0)
        return np.array([forward, forward[-1] - forward])

    def _bisect(
        self, output: Indices, times: Callable[[Array], Array], low: Array, n: int
    ) -> tuple[Array, Mask]:
        """Where, from 0 to 1, half of the change is made; and whether all of it is."""
        each, before, after = np.arange(len(output)), low, low + 1
        for width in 0.5 ** np.arange(1, n + 1):
            progress = self._progress_at(times(low + width))
            share = progress[:, each, output] / self.move[each, output]
            is_past = share > 0.5
            low, before = np.where(is_past, [low, before], [low + width, share])
            after = np.where(is_past, share, after)
        return low + width / 2, np.abs(after - before - 1).max(axis=0) < 0.1

    def _progress_at(self, times: Array) -> Array:
        """With each input at a time of its own, as a share of the segment."""
        return self.progress(self.function(self.origins + times * self.velocities))

    def _take(self, i: Indices) -> "Corners":
        names = "origins", "velocities", "spans", "start", "end", "move"
        return replace(self, **{name: getattr(self, name)[i] for name in names})


def orders_disagree(progress: Array) -> Mask:
    """Whether the two orders share a change very differently, as near a jump."""
    forward = np.diff(progress[0], axis=0, prepend=0)
    backward = -np.diff(progress[1], axis=0, prepend=progress[0, -1:])
    disagreement = np.abs(forward - backward).sum(axis=0)
    # Even if both orders meet the jump, they agree on at most half of it.
    return 3 * disagreement > np.abs(forward + backward).sum(axis=0)
