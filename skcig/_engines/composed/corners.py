"""The corners of a segment, at which some of a step's inputs have moved and others not.

They need care where an output jumps, as the flag ``a > b`` does. The jump lies on a
surface, and the inputs share it by how fast each carries the path across. Corners do
not show that, however short the segment: they fall on either side by chance, and those
of the segments nearby reach over too. A rounded ratio is a staircase of such jumps,
and those on one segment are shared as the middle one is. Where an output glides between
its stairs, the glide is taken off first.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._types import Array, Indices, Mask
from ..paths import differs

# The share of the path by which inputs are put ahead, to see how much sooner they jump.
_LEAD = 2.0**-14
_SHRINK = 32
# Shares of a segment. Corners do well enough on stairs that are shorter than _TREAD.
_INSTANT, _TREAD = 2.0**-14, 2.0**-6
# A share of a value. Smaller stairs, such as those of float32, are not worth a search.
_FINE = 2.0**-14
# A share of a segment, which seldom holds a stair.
_NUDGE = _TREAD / 8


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
    #: What each input adds to each output between stairs, if that is to be left out.
    glide: Array | None = None  # (n, q, K)

    def middles(self) -> Array:
        """The middle; and the same nudged along the path, and nudged off it."""
        off_path = self.has_moved[: len(self.has_moved) // 2].mean(axis=0)
        nudges = np.array([0 * off_path, np.ones_like(off_path), off_path])
        return self.origins + (0.5 + _NUDGE * nudges) * self.velocities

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

    def mind_jumps(self, progress: Array, middles: Array, slopes: Array) -> Mask:
        """Correct the progress of the outputs that have ``slopes``, in place.

        Returns the segments with a jump that also depends on inputs without a turn.
        """
        is_done, others_matter = self._mind_glides(progress, middles, slopes)
        move, slopes = self.move, slopes * ~is_done
        # An output that jumps has made all of its change half-way, or none.
        jumps = np.abs(np.abs(2 * middles[0] - move) - abs(move)) < 0.1 * abs(move)
        moves = (slopes != 0) & (move != 0) & ~jumps
        near = np.flatnonzero(orders_disagree(np.vecdot(progress, slopes * moves)))
        if len(near):
            better = self._take(near)._beside_jump()
            is_better = moves[near] & ~np.isnan(better).any(axis=(0, 1))
            progress[:, :, near] = np.where(is_better, better, progress[:, :, near])

        self._stay_on_stair(progress, (slopes != 0) & (move == 0))
        sizes = np.abs(slopes * move)
        least = 0.02 * sizes.sum(axis=1)
        is_coarse = np.abs(move) > _FINE * np.abs(self.start)
        sizes *= jumps | (is_coarse & (middles[0] == middles[1]))
        return others_matter | self._share_jumps(progress, sizes, least)[1]

    def _mind_glides(
        self, progress: Array, middles: Array, slopes: Array
    ) -> tuple[Mask, Mask]:
        """Correct the outputs that glide between stairs. Returns as _share_jumps."""
        is_done = np.zeros(self.move.shape, dtype=bool)
        others_matter = np.zeros(len(is_done), dtype=bool)
        glides = (middles[0] != middles[1]) & ~self.is_coded
        slopes = slopes * (glides & np.isfinite(self.end - self.start))
        # On a smooth output, the corners foretell what the nudges do.
        shares = _shares(np.vecdot(progress, slopes))
        nudged = np.vecdot(middles[1:] - middles[0], slopes) / _NUDGE
        miss = np.abs(nudged - [shares.sum(axis=0), shares.cumsum(axis=0).mean(axis=0)])
        least = 0.02 * np.abs(shares).sum(axis=0)
        size = np.vecdot(np.abs(np.nan_to_num(self.start)), np.abs(slopes))
        noise = 2 * _FINE * size  # what float32's rounding can make of a nudge
        i = np.flatnonzero(miss.max(axis=0) > np.maximum(least, noise))
        if not len(i):
            return is_done, others_matter

        glide = self._take(i)._slopes_between_stairs()
        shares = _shares(progress[:, :, i])
        is_off = np.abs(shares - glide) > np.abs(shares) / 2
        weights = np.abs(slopes[i]) * is_off.any(axis=0)
        rest, total = self.move[i] - glide.sum(axis=0), np.abs(glide).sum(axis=0)
        stairs = replace(self._take(i), move=rest, glide=glide.swapaxes(0, 1))
        own = progress[:, :, i] - _progress(glide)
        is_idle = stairs._stay_on_stair(own, (weights > 0) & (abs(rest) < 0.02 * total))
        # What a bend adds goes by the sizes of the slopes.
        bend = rest * np.abs(glide) / np.where(is_idle, total, np.inf)
        own += _progress(bend)
        sizes = weights * np.abs(rest) * (np.abs(rest) > _FINE * np.abs(stairs.start))
        is_shared, others_matter[i] = stairs._share_jumps(own, sizes, least[i] / 4)
        is_done[i] = is_idle | is_shared
        better = own + _progress(glide)
        progress[:, :, i] = np.where(is_done[i], better, progress[:, :, i])
        return is_done, others_matter

    def _slopes_between_stairs(self) -> Array:
        """Of shape (q, n, K). The median of three ignores a nudge that meets one."""
        turns = np.roll(self.has_moved, 1, axis=0)[: len(self.has_moved) // 2 + 1]
        nudged = [self._progress_at(t + _NUDGE / 4 * turns) for t in (0.4, 0.5, 0.6)]
        return np.median(np.diff(nudged, axis=1), axis=0) / (_NUDGE / 4)

    def _stay_on_stair(self, progress: Array, is_still: Mask) -> Mask:
        """Where the path stays on one stair, others that corners reach do not count."""
        i, k = np.nonzero(is_still)
        reached = np.abs(progress[:, :, i, k]).max(axis=(0, 1))
        i, k = np.compress(reached > _FINE * np.abs(self.start[i, k]), [i, k], axis=1)
        is_idle = np.zeros_like(is_still)
        if len(i):
            is_idle[i, k] = self._take(i)._is_on_shared_stair(k, progress[:, :, i, k])
            progress[:, :, is_idle] = 0
        return is_idle

    def _share_jumps(
        self, progress: Array, sizes: Array, least: Array
    ) -> tuple[Mask, Mask]:
        """Correct the outputs that jump, until the others' sizes add up to ``least``.

        Returns those outputs, and the segments on which inputs without a turn matter.
        """
        is_shared = np.zeros(sizes.shape, dtype=bool)
        move, others_matter = self.move, np.zeros(len(sizes), dtype=bool)
        while len(i := np.flatnonzero(sizes.sum(axis=1) > least)):
            output = sizes[i].argmax(axis=1)
            sooner, together = self._take(i)._across_jump(output)
            sizes[i, output] = 0
            # With all the inputs ahead, the jump comes one lead sooner than with none.
            off = np.abs(sooner[0, -1] - 1)
            others_matter[i] |= off > 0.01 + 4 * self._reach * 0.5**self._n_halvings
            found = off < 0.2
            i, sooner, together = i[found], sooner[:, :, found, None], together[found]
            better = sooner / sooner[0, -1] * move[i]
            progress[:, :, i] = np.where(together, better, progress[:, :, i])
            sizes[i] *= ~together
            is_shared[i] |= together
        return is_shared, others_matter

    @property
    def _alone(self) -> Mask:
        """The input of each turn, of shape (q, 1, p)."""
        return np.diff(
            self.has_moved[: len(self.has_moved) // 2], axis=0, prepend=False
        )

    @property
    def _n_halvings(self) -> int:
        """Fewer for many inputs, which make each one expensive."""
        return int(np.clip(128 // len(self.has_moved), 8, 20))

    @property
    def _reach(self) -> float:
        """A search covers sinh of this in leads, 74 to 1490, and is finest near 0."""
        return 3 + self._n_halvings / 4

    def _across_jump(self, output: Indices) -> tuple[Array, Mask]:
        """How much sooner an output jumps with each corner's inputs ahead, in leads.

        That is their share of the jump. It is NaN unless there is just one, or a
        staircase. Also returns the outputs that jump with it.
        """
        n, c = len(output), len(self.has_moved)
        low, sooner = np.zeros((c, n)), np.full((c, n), np.nan)
        time, rises, is_stair = self._middle_jump(output)
        rise = rises[np.arange(n), output]
        i = np.flatnonzero(is_stair | (np.abs(rise - 1) < 0.1))
        if len(i):
            i = i[~self._take(i)._is_of_one_input(output[i], time[i])]
        # An input may itself jump on the segment, so a lead is only a few segments.
        lead = _LEAD / np.maximum(self.spans[i, None], _LEAD / 16)

        def delays(u: Array) -> Array:
            return np.sinh(self._reach * (2 * u - 1))

        def times(u: Array) -> Array:
            return time[i, None] + lead * (delays(u)[..., None] + self.has_moved)

        if len(i):
            some = self._take(i)
            u, seen = some._bisect(output[i], times, low[:, i], self._n_halvings)
            is_same = np.abs(seen / rise[i] - 1).max(axis=0) < 0.1
            sooner[:, i] = np.where(is_same, delays(u[-1]) - delays(u), np.nan)
        together = np.abs(rises - rise[:, None]) < 0.1 * rise[:, None]
        return sooner.reshape(2, -1, n), together

    def _is_on_shared_stair(self, output: Indices, progress: Array) -> Mask:
        """Whether the way to the furthest corner has stairs of several inputs."""
        each, progress = np.arange(len(output)), progress.reshape(-1, len(output))
        corner, move = np.abs(progress).argmax(axis=0), np.zeros_like(self.move)
        move[each, output] = progress[corner, each]
        velocities = self.velocities * self.has_moved[corner, 0]
        way = replace(self, velocities=velocities, move=move)
        if self.glide is not None:
            has_moved = (self.has_moved[corner] & self._alone[:, 0]).any(axis=2)
            way = replace(way, glide=self.glide * has_moved[..., None])
        time, _, is_stair = way._middle_jump(output)
        return is_stair & ~replace(self, move=move)._is_of_one_input(output, time)

    def _middle_jump(self, output: Indices) -> tuple[Array, Array, Mask]:
        """When an output has made half of its move, and the share of its move that
        each output makes in that instant; and whether it is level on either side.
        """
        each, low = np.arange(len(output)), np.zeros((1, len(output)))
        time, _ = self._bisect(output, lambda t: t[..., None], low, 14)
        around = time + np.c_[[-_TREAD, -_INSTANT / 2, _INSTANT / 2, _TREAD]]
        changes = np.diff(self._progress_at(around.clip(0, 1)[..., None]), axis=0)
        before, across, after = np.abs(changes[:, each, output])
        rises = changes[1] / np.where(self.move != 0, self.move, np.inf)
        return time[0], rises, before + after < 0.1 * across

    def _is_of_one_input(self, output: Indices, time: Array) -> Mask:
        """Whether an input makes the jump at this time wherever the others are.

        The corners are then right, as for ``a.round() - b.round()``.
        """
        alone = self._alone
        sides = [time[:, None] + side * _INSTANT / 2 for side in (-1, 1)]
        times = [np.where(alone, own, others) for own in sides for others in (0, 1)]
        progress = self._progress_at(np.vstack(times))[:, range(len(output)), output]
        before, after = progress.reshape(2, 2, len(alone), -1)
        # An input that glides changes the output too, but by next to nothing.
        least = _TREAD / 2 * np.abs(self.move[range(len(output)), output])
        return np.logical_or.reduce((np.abs(after - before) > least).all(axis=0))

    def _beside_jump(self) -> Array:
        """The progress from corners close to the path; NaN if they cross a jump."""
        near = self._progress_at(0.5 + (self.has_moved - 0.5) / _SHRINK)
        progress = _SHRINK * (near - near[-1]).reshape(2, -1, *self.move.shape)
        shares = _shares(progress)
        # Those are the slopes in the middle. What a bend adds goes by their sizes.
        sizes, rest = np.abs(shares).sum(axis=0), self.move - shares.sum(axis=0)
        is_valid = (np.abs(rest) < 0.1 * sizes) & ~orders_disagree(progress)
        shares += rest * np.abs(shares) / np.where(is_valid, sizes, np.nan)
        return _progress(shares)

    def _bisect(
        self, output: Indices, times: Callable[[Array], Array], low: Array, n: int
    ) -> tuple[Array, Array]:
        """Where, from 0 to 1, half of the change is made; and the share made there."""
        each, before, after = np.arange(len(output)), low, low + 1
        for width in 0.5 ** np.arange(1, n + 1):
            progress = self._progress_at(times(low + width))
            share = progress[:, each, output] / self.move[each, output]
            is_past = share > 0.5
            low, before = np.where(is_past, [low, before], [low + width, share])
            after = np.where(is_past, share, after)
        return low + width / 2, after - before

    def _progress_at(self, times: Array) -> Array:
        """With each input at a time of its own, as a share of the segment."""
        progress = self.progress(self.function(self.origins + times * self.velocities))
        if self.glide is None:
            return progress
        times = np.broadcast_to(times, (len(times), *self.origins.shape))
        own = times[..., self._alone[:, 0].argmax(axis=1)]
        return progress - np.einsum("cnq,nqk->cnk", own, self.glide)

    def _take(self, i: Indices) -> "Corners":
        names = "origins", "velocities", "spans", "start", "end", "move"
        parts = {name: getattr(self, name)[i] for name in names}
        return replace(
            self, **parts, glide=None if self.glide is None else self.glide[i]
        )


def _shares(progress: Array) -> Array:
    """Each input's share of the change, as the mean of the two orders."""
    return np.diff(progress[0] - progress[1], axis=0, prepend=-progress[:1, -1]) / 2


def _progress(shares: Array) -> Array:
    """The progress, if each input has the same share in both orders."""
    forward = shares.cumsum(axis=0)
    return np.array([forward, forward[-1] - forward])


def orders_disagree(progress: Array) -> Mask:
    """Whether the two orders share a change very differently, as near a jump."""
    forward = np.diff(progress[0], axis=0, prepend=0)
    backward = -np.diff(progress[1], axis=0, prepend=progress[0, -1:])
    disagreement = np.abs(forward - backward).sum(axis=0)
    # Even if both orders meet the jump, they agree on at most half of it.
    return 3 * disagreement > np.abs(forward + backward).sum(axis=0)
