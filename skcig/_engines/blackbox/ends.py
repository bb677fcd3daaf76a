"""Paths that start or end on a jump in several features, as ``a > b`` does at 0, 0.

The features should share the jump by how fast each carries the path across it. A
staircase does that on average, since its knots fall at random around the jump. At an
end of the path, though, a knot is always on the jump. So what a tiny staircase up to
that end makes of the jump is taken back, and one that goes past the end shares it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._types import Array, Indices, Mask
from ..objective import Objective
from .calls import ModelOnLines
from .shapley import Credits, staircase
from .steps import Trips

# Two distances from an end, as shares of the path. Single precision resolves both.
_NEAR, _FAR = 2.0**-16, 2.0**-11
# A jump is left alone if it is less than this share of its path's credits.
_SMALL = 0.02
_N_STEPS = 8


def corrections(
    model: ModelOnLines, trips: Trips, credits: Credits
) -> Iterator[Credits]:
    """What to add to the credits of the lines' staircases. Each line's sum to 0."""
    lines = model.lines
    sizes = np.bincount(credits.line, np.abs(credits.values), len(trips.keys))
    line = np.flatnonzero((lines.n_gliding > 1) & (trips.n_steps > 1))
    for end, inward in ((lines.start, 1), (lines.end, -1)) if len(line) else ():
        objective, near = trips.objective.take(line), inward * _NEAR
        inside = end[line] + near * lines.velocity[line]
        jumps = np.abs(
            objective(model(line, inside)) - objective(model(line, end[line]))
        )
        large = jumps > _SMALL * sizes[line]
        if not large.any():
            continue
        chosen, jumps = line[large], jumps[large]
        # A model need not take points past the ends. Its credits then stay as they are.
        with suppress(Exception), np.errstate(all="ignore"):
            objective = trips.objective.take(chosen)
            oblique = is_oblique(model, objective, end, chosen, jumps)
            if oblique.any():
                yield _reshared(
                    model, trips, end, inward, chosen[oblique], jumps[oblique]
                )


def is_oblique(
    model: ModelOnLines, objective: Objective, end: Array, line: Indices, jumps: Array
) -> Mask:
    """Whether it matters how far each column is from the end, and not just its side.

    For the splits of trees it does not, and any staircase shares them rightly.
    """
    columns, velocity = np.arange(end.shape[1]), model.lines.velocity[line]
    found = np.zeros(len(line), dtype=bool)
    # Any two columns differ in some bit of their positions.
    for bit in range((len(columns) - 1).bit_length()):
        half = (columns >> bit) & 1 == 1
        leads = np.where(half, _NEAR, _FAR), np.where(half, _FAR, _NEAR)
        for sides in (1, np.where(half, 1, -1)):
            one, other = (
                objective(model(line, end[line] + sides * lead * velocity))
                for lead in leads
            )
            found |= np.abs(one - other) > jumps / 2
    return found


def _reshared(
    model: ModelOnLines,
    trips: Trips,
    end: Array,
    inward: int,
    line: Indices,
    jumps: Array,
) -> Credits:
    """The credits of a staircase across the end, less those of one that stops there."""

    def walk(early: float, late: float) -> Credits:
        lines = model.lines.stretch(line, end, early * _FAR, late * _FAR)
        n_steps = np.full(len(line), round(_N_STEPS * (late - early)))
        own = trips.keys[line], trips.shifts[line]
        tiny = Trips(trips.objective.take(line), n_steps, False, *own)
        return staircase(replace(model, lines=lines), tiny)

    across, inside = walk(-1, 1), walk(min(inward, 0), max(inward, 0))
    i, feature = np.r_[across.line, inside.line], np.r_[across.feature, inside.feature]
    values = np.r_[across.values, -inside.values]
    # The change past the end is no part of the path. It is tiny, and is spread over the
    # credits, unless the model jumps there too.
    past, sizes = np.bincount(i, values)[i], np.bincount(i, np.abs(values))[i]
    values -= past * np.abs(values) / sizes
    kept = np.abs(past) < 0.1 * jumps[i]
    return Credits(line[i[kept]], feature[kept], values[kept])
