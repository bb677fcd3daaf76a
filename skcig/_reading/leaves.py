"""The engines for the pieces that hold no other piece."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._engines import links
from .._engines.base import Engine, UnsupportedModelError
from .._engines.linear import LinearEngine
from .._engines.quadrature import Pullback
from .._engines.smooth import KINKED_TOLERANCE, GradientEngine
from .._engines.trees.arrays import Tree, join
from .._engines.trees.reading import Reading
from .._model.pieces import Differentiable, Linear, Link, Trees
from .._types import Array


def engine_of(piece: Any, n_columns: int) -> Engine:
    match piece:
        case Linear():
            coef = np.array(piece.coef, np.float64)
            coef = coef.reshape(len(coef), -1)
            return LinearEngine(
                coef, np.zeros(coef.shape[1]) + np.asarray(piece.intercept, np.float64)
            )
        case Trees():
            return _trees(piece, n_columns)
        case Differentiable():
            return _differentiable(piece)
    raise TypeError(f"A reader must return pieces of skcig.extend, got {piece!r}.")


def link_of(piece: Link) -> links.ScoreLink:
    if isinstance(piece.function, links.ScoreLink):  # it knows its own slopes
        return piece.function
    kind = links.Elementwise if piece.elementwise else links.Rowwise
    return kind(piece.function, piece.smooth)


def _trees(piece: Trees, n_columns: int) -> Engine:
    from .._engines.trees.engine import TreeEngine  # late, as it imports Numba

    trees = [_checked(tree, n_columns) for tree in piece.trees]
    if len({tree.values.shape[1] for tree in trees}) != 1:
        raise UnsupportedModelError("it has no trees, or their leaves differ in size")
    n_scores = max(tree.output + tree.values.shape[1] for tree in trees)
    forest = join(
        trees,
        np.zeros(max(n_scores, np.size(piece.intercept)))
        + np.asarray(piece.intercept, np.float64),
    )
    return TreeEngine(forest, Reading(np.dtype(piece.dtype).type))


def _checked(tree: Tree, n_columns: int) -> Tree:
    """A tree of arrays. The kernels check no bounds, so a faulty one must not pass."""
    names = ("left", "right", "column", "threshold", "missing_left")
    arrays: dict[str, Any] = {name: np.asarray(getattr(tree, name)) for name in names}
    values = np.asarray(tree.values, np.float64).reshape(len(tree.values), -1)
    tree = replace(tree, values=values, **arrays)
    n, is_split = len(tree.values), tree.left >= 0
    if any(getattr(tree, name).shape != (n,) for name in names):
        raise UnsupportedModelError("the arrays of one of its trees differ in length")
    children = np.r_[tree.left[is_split], tree.right[is_split]]
    columns = tree.column[is_split]
    if not np.array_equal(np.sort(children), np.arange(1, n)) or tree.output < 0:
        raise UnsupportedModelError(
            "in one of its trees, not every node has one parent"
        )
    if not ((columns >= 0) & (columns < n_columns)).all():
        raise UnsupportedModelError("one of its trees splits on a column that X lacks")
    return tree


def _differentiable(piece: Differentiable) -> Engine:
    def linearise(points: Array) -> tuple[Array, Pullback]:
        scores, pullback = piece.linearise(points.astype(piece.dtype))

        def to_points(weights: Array) -> Array:
            weights = weights.astype(piece.dtype).reshape(np.shape(scores))
            return np.array(pullback(weights), np.float64).reshape(points.shape)

        return np.array(scores, np.float64).reshape(len(points), -1), to_points

    eps = float(np.finfo(piece.dtype).eps)
    tolerance = max(1000 * eps, Engine.tolerance if piece.smooth else KINKED_TOLERANCE)
    return GradientEngine(linearise, not piece.smooth, tolerance)
