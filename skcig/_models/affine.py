"""Recognising affine steps, such as PCA or a user's own, by calling them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._inputs import Matrix, as_table, dense
from .anatomy import run_steps
from .space import Affine, Space

_MAX_CELLS = 10**8  # inputs times outputs: beyond this, probing takes too long
_N_TRIALS = 32


def probe_affine(steps: Sequence[Any], X: Any) -> Affine | None:
    """The affine map that ``steps`` apply to input like ``X``, or None."""
    if len(np.shape(X)) != 2:
        return None
    space = Space.of(X)
    if space.encoding.levels:
        return None

    def apply(points: Matrix) -> NDArray[np.float64]:
        if space.encoding.schema.is_sparse:
            points = sparse.csr_array(points)
        with np.errstate(all="ignore"):
            output = as_table(run_steps(steps, space.decode(points)))
        return np.asarray(dense(output), dtype=np.float64)

    size = min(_N_TRIALS, rows_per_chunk(space.n_features))
    points = np.nan_to_num(dense(space.encoding.encode(as_table(X))[:size]))
    try:
        affine = _measure(apply, points)
    except Exception:  # an affine step takes any finite numbers
        return None
    return affine if affine and _leaves_nan_alone(apply, affine, points) else None


def _measure(
    apply: Callable[[Matrix], NDArray[np.float64]], points: NDArray[np.float64]
) -> Affine | None:
    centre, p = points.mean(axis=0), points.shape[1]
    scale = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    # Far and in all directions too, where clipping or an absolute value would show.
    noise = np.random.default_rng(0).normal(size=points.shape)
    trials = np.vstack([points, centre + 1e3 * (scale + np.abs(centre)) * noise])
    images, middle = apply(trials), apply(centre[None])[0]
    mirrored = apply(2 * centre - trials)
    if p * len(middle) > _MAX_CELLS or not _agree(images, 2 * middle - mirrored):
        return None
    blocks = []
    for rows in slices(p, rows_per_chunk(max(p, len(middle)))):
        moves = np.eye(rows.stop - rows.start, p, rows.start) * scale
        change = apply(centre + moves) - middle
        change[np.abs(change) <= 1e-14 * np.abs(middle)] = 0.0
        blocks.append(sparse.csr_array(change / scale[rows, None]))
    matrix = sparse.vstack(blocks, format="csr")
    affine = Affine(matrix, middle - centre @ matrix)
    return affine if _agree(images, affine(trials)) else None


def _agree(a: NDArray[np.float64], b: NDArray[np.float64]) -> bool:
    """Whether two results match, on the near half of the trials and on the far."""
    return all(
        (np.abs(x - y) <= 1e-9 * np.abs(x).max(axis=0) + 1e-13 * np.abs(x).max()).all()
        for x, y in zip(np.split(a, 2), np.split(b, 2))
    )


def _leaves_nan_alone(
    apply: Callable[[Matrix], NDArray[np.float64]],
    affine: Affine,
    points: NDArray[np.float64],
) -> bool:
    """An imputer is the identity on complete rows, but is not affine."""
    try:
        images = apply(np.full_like(points[:1], np.nan))
    except ValueError:
        return True
    return bool(np.isnan(images[0, affine.matrix.indices]).all())
