"""Which features interact, and how one pair does."""

from collections.abc import Sequence

import numpy as np

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation
from .._explanation.interactions import Interactions
from . import _canvas, _dots
from ._canvas import Axes

# In a larger matrix the cells are too small to hold their numbers.
_MAX_NUMBERED = 12


def interactions(
    interactions: Interactions,
    pair: Sequence[str | int] | None = None,
    *,
    max_display: int | None = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw the matrix of interactions, or one pair's interaction in every row.

    The matrix holds mean absolute values, or one row's own. Its diagonal, which is
    what each feature does alone, is written but not coloured.

    Parameters
    ----------
    interactions : Interactions
        Many rows, or one.
    pair : tuple of two str or int, default=None
        Two features. The first goes along the x-axis, and the second colours the dots.
        None draws the matrix.
    max_display : int or None, default=10
        The most features in the matrix, by their strongest interaction. None shows all.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> from skcig import Interactions, plot
    >>> matrix = [[4.0, 0.0, 0.0], [0.0, 2.0, 0.5], [0.0, 0.5, 1.0]]
    >>> row = Interactions(values=matrix, feature_names=["age", "debt", "job"])
    >>> ax = plot.interactions(row, max_display=2)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['debt', 'job']
    """
    if not isinstance(interactions, Interactions):
        raise TypeError(
            f"Expected Interactions, got {type(interactions).__name__}. Pass what "
            "explainer.explain_interactions(X) returns."
        )
    table = interactions._table()
    if 0 in table.shape:
        raise ValueError(f"There is nothing to plot in {_labels.summary(table)}.")
    if pair is None:
        return _draw_matrix(table, max_display, ax)
    return _draw_pair(table, pair, ax)


def _draw_matrix(table: Interactions, max_display: int | None, ax: Axes | None) -> Axes:
    signed = len(table) == 1
    matrix = table.values[0] if signed else table.importance().to_numpy()
    between = np.abs(matrix - np.diag(np.diag(matrix)))
    shown = _canvas.largest(between.max(axis=1), max_display)
    matrix, n, limit = matrix[np.ix_(shown, shown)], len(shown), between.max()
    side = min(2.6 + 0.5 * n, 12)
    ax = _canvas.axes(ax, width=side + 1.2, height=side)
    scale = _canvas.heat_scale(limit, signed=signed)
    ax.imshow(np.ma.masked_array(matrix, np.eye(n, dtype=bool)), scale.cmap, scale.norm)
    if n <= _MAX_NUMBERED:
        rough = 10 * (limit or np.abs(matrix).max())  # two digits are enough
        for (i, j), value in np.ndenumerate(matrix):
            text = _labels.amount(value, rough, signed=signed)
            ink = "white" if abs(value) > 0.7 * limit else _canvas.ink(ax)
            colour = _canvas.GREY if i == j else ink
            ax.text(j, i, text, color=colour, ha="center", va="center", size="x-small")
    names = [_canvas.literal(_canvas.name(f)) for f in table.feature_names[shown]]
    ax.set_yticks(range(n), names)
    ax.set_xticks(range(n), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if n < len(table.feature_names):
        ax.set_xlabel(f"(top {n} of {len(table.feature_names):,} features)")
    _canvas.heat_key(ax, scale, "mean absolute " * (not signed) + _measure(table))
    return ax


def _draw_pair(table: Interactions, pair: Sequence[str | int], ax: Axes | None) -> Axes:
    if np.shape(pair) != (2,):
        raise ValueError(f"pair must be two features, as in ('a', 'b'); got {pair!r}.")
    if table.data is None:
        raise ValueError(
            "A pair is drawn against data, and these Interactions have none."
        )
    names = table.feature_names
    i, j = (_cells.feature_position(feature, names) for feature in pair)
    # Every feature's interaction with j, which is drawn as attributions are.
    with_j = Explanation(
        values=table._lines.line(j), feature_names=names, data=table.data
    )
    return _dots.against_values(ax, with_j, i, j, _measure(table))


def _measure(table: Interactions) -> str:
    return _canvas.literal(f"interaction\nin the {_labels.quantity(table)}")
