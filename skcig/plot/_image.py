"""One image's attributions, laid over the image."""

from __future__ import annotations

from math import isqrt, prod
from typing import TYPE_CHECKING

import numpy as np

from .._explanation import _labels
from .._explanation.explanation import Explanation
from .._inputs.axes import channel_axis
from . import _canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def image(
    explanation: Explanation,
    *,
    shape: tuple[int, ...] | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw one image's attributions over the image's outline, or a faint copy of it.

    The attributions of a pixel's channels are added up.

    Parameters
    ----------
    explanation : Explanation
        One row.
    shape : tuple of int, default=None
        (height, width), with 1, 3 or 4 channels before or after. None takes the shape
        of the values, or a square if they are flat.
    colorbar : bool, default=True
        Whether to add a key to the colours.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcig import DFAXExplainer, plot
    >>> X, y = load_digits(return_X_y=True)
    >>> explanation = DFAXExplainer(GaussianNB()).fit(X, y).explain(X[0])
    >>> plot.image(explanation).get_title()
    'DFAX score for class 0'
    """
    row = _canvas.as_row(explanation, "image")
    own = explanation._row_shape
    shape = _check_shape(own if shape is None else tuple(shape), len(row.values))
    ax = _canvas.axes(ax, width=4.4, height=3.6)
    from matplotlib.colors import LinearSegmentedColormap

    if row.data is not None:
        _draw_picture(ax, np.asarray(row.data, dtype=float).reshape(shape))
    heat = _merge_channels(row.values.reshape(shape))
    # In a large image, a few extreme pixels would leave all the others pale.
    limit = np.quantile(np.abs(heat), 0.998, method="higher") or np.abs(heat).max() or 1
    clear = [(0.5, f"{_labels.NEGATIVE}00"), (0.5, f"{_labels.POSITIVE}00")]
    stops = [(0, _labels.NEGATIVE), *clear, (1, _labels.POSITIVE)]
    colours = LinearSegmentedColormap.from_list("signs", stops)
    drawn = ax.imshow(heat, colours, vmin=-limit, vmax=limit, interpolation="nearest")
    if colorbar:
        key = ax.figure.colorbar(drawn, cax=ax.inset_axes((1.04, 0, 0.04, 1)))
        key.ax.spines[:].set_visible(False)
    left, right, bottom, top = drawn.get_extent()
    ax.set(xticks=[], yticks=[], xlim=(left, right), ylim=(bottom, top))
    ax.spines[:].set(visible=True, color=_canvas.GREY)
    ax.set_title(_canvas.literal(_labels.quantity(row)), fontsize="medium")
    return ax


def _draw_picture(ax: Axes, pixels: np.ndarray) -> None:
    """Fade a colour picture to grey. Outline a grey one, whose ink the heat covers."""
    picture = _merge_channels(pixels)
    if pixels.size > picture.size:
        ax.imshow(picture, cmap="gray", alpha=0.4, interpolation="nearest")
    elif np.ptp(picture) > 0:
        # A rim of the background closes the outlines that touch an edge.
        rimmed = np.pad(picture, 1, constant_values=picture[0, 0])
        y, x = (np.arange(size) - 1 for size in rimmed.shape)
        middle, ink = (picture.min() + picture.max()) / 2, _canvas.ink(ax)
        ax.contour(x, y, rimmed, [middle], colors=ink, linewidths=1, linestyles="solid")


def _check_shape(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    if len(shape) == 1:
        shape = (isqrt(size), isqrt(size))
    has_channels = channel_axis(shape) is not None
    if prod(shape) != size or not (len(shape) == 2 or has_channels):
        raise ValueError(
            f"Cannot draw {size:,} values as an image of shape {shape}. Pass "
            "shape=(height, width), with 1, 3 or 4 channels before or after."
        )
    return shape


def _merge_channels(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else pixels.sum(axis=channel_axis(pixels.shape))
