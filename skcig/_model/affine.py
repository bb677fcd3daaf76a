"""Recognising affine steps, such as PCA or a user's own, by calling them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._chunks import rows_per_chunk, slices
from .._engines.links import Affine
from .._inputs import Encoding, as_table, dense, take_rows
from .._types import Array, Matrix, issparse
from .anatomy import run_steps
from .trust import is_trusted

_MAX_CELLS = 10**8  # inputs times outputs: beyond this, probing takes too long
_N_TRIALS = 32
_SHARE = 1e-9  # of an output's size, that rounding in doubles may explain
_AFFINE_STEPS = """
    PCA IncrementalPCA SparsePCA TruncatedSVD FactorAnalysis FastICA PLSRegression
    GaussianRandomProjection SparseRandomProjection LinearDiscriminantAnalysis
    NeighborhoodComponentsAnalysis StandardScaler RobustScaler MinMaxScaler MaxAbsScaler
""".split()  # noqa: SIM905


def is_known_affine(step: Any) -> bool:
    """Whether a step is affine by its class, if it is affine on any rows."""
    return is_trusted(step) and type(step).__name__ in _AFFINE_STEPS


def probe_affine(steps: Sequence[Any], X: Any) -> Affine | None:
    """The affine map, with a sparse matrix, that ``steps`` apply to ``X``; or None."""
    if len(np.shape(X)) != 2:
        return None
    encoding = Encoding.of(X)
    if encoding.levels:
        return None
    p, is_sparse = len(encoding.schema.names), encoding.schema.is_sparse
    apply = partial(run_on_points, steps, encoding)
    points, _ = encoding.encode(as_table(X))
    some = np.nan_to_num(dense(points[: min(_N_TRIALS, rows_per_chunk(p))]))
    try:
        affine = _measure(apply, some, is_sparse)
        if affine is None or not _leaves_nan_alone(apply, affine, p):
            return None
        for rows in slices(points.shape[0], rows_per_chunk(len(affine.offset))):
            # In the dtypes of X itself, by which a step may pick its columns.
            real = dense(as_table(run_steps(steps, take_rows(X, rows))))
            share = 1e-5 if encoding.singles.any() else _SHARE
            if not _agree(np.asarray(real, np.float64), affine(points[rows]), share):
                return None
    except Exception:  # an affine step takes any finite numbers
        return None
    return affine


def run_on_points(
    steps: Sequence[Any], encoding: Encoding, points: Matrix, *, singles: bool = False
) -> Matrix:
    """The numbers that ``steps`` make of points. See :meth:`Encoding.decode`."""
    with np.errstate(all="ignore"):
        output = as_table(run_steps(steps, encoding.decode(points, singles=singles)))
    return output if issparse(output) else np.asarray(output, np.float64)


def _measure(
    apply: Callable[[Matrix], Matrix], points: Array, is_sparse: bool
) -> Affine | None:
    # Sparse rows are measured from 0, so that a move of one column stays sparse.
    p = points.shape[1]
    centre = np.zeros(p) if is_sparse else points.mean(axis=0)
    scale = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    # Far and in all directions too, where clipping or an absolute value would show.
    noise = np.random.default_rng(0).normal(size=points.shape)
    trials = points, centre + 1e3 * (scale + np.abs(centre)) * noise
    middle = dense(apply(centre[None]))[0]
    images = [dense(apply(trial)) for trial in trials]
    mirrored = (2 * middle - dense(apply(2 * centre - trial)) for trial in trials)
    if p * len(middle) > _MAX_CELLS or not all(map(_agree, images, mirrored)):
        return None
    blocks, moves = [], sparse.diags_array(scale, format="csr")
    for rows in slices(p, rows_per_chunk(max(1 if is_sparse else p, len(middle)))):
        moved = moves[rows] if is_sparse else centre + moves[rows].toarray()
        change = dense(apply(moved)) - middle
        change[np.abs(change) <= 1e-14 * np.abs(middle)] = 0.0
        blocks.append(sparse.csr_array(change / scale[rows, None]))
    matrix = sparse.vstack(blocks, format="csr")
    affine = Affine(matrix, middle - centre @ matrix)
    return affine if all(map(_agree, images, map(affine, trials))) else None


def _agree(a: Array, b: Array, share: float = _SHARE) -> bool:
    size = np.abs(np.nan_to_num(a)).max(axis=0)
    allowed = share * (size + 1e-4 * size.max())
    return bool(((np.abs(a - b) <= allowed) | (np.isnan(a) & np.isnan(b))).all())


def _leaves_nan_alone(
    apply: Callable[[Matrix], Matrix], affine: Affine, p: int
) -> bool:
    """An imputer is the identity on complete rows, but is not affine."""
    try:
        images = dense(apply(np.full((1, p), np.nan)))
    except ValueError:  # it refuses the row, or drops it
        return True
    return bool(np.isnan(images[0, affine.matrix.nonzero()[1]]).all())
