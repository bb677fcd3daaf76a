"""One image's attributions, laid over the image."""

import re
from math import isqrt, prod
from numbers import Real

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from .._explanation import _labels
from .._explanation._images import as_colours, channels_last, is_image
from .._explanation.explanation import Explanation
from .._types import Array
from . import _canvas
from ._canvas import Axes

# From this many pixels a side, the eye sees single ones only as noise.
_LARGE = 64


def image(
    explanation: Explanation,
    *,
    shape: tuple[int, ...] | None = None,
    smooth: float | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw one image's attributions over a grey copy of it, or its outline.

    The attributions of a pixel's channels are added up. A new figure also shows a
    colour image as it is, since its colours would be taken for those of the map.

    Parameters
    ----------
    explanation : Explanation
        One row. If it was grouped by a mask, each region is drawn with its sum.
    shape : tuple of int, default=None
        (height, width), with 1, 3 or 4 channels before or after. None takes the shape
        of the values, or a square if they are flat.
    smooth : float, default=None
        The standard deviation, in pixels, of a Gaussian blur of the map, which is
        noted below it. None is a sixteenth of the shorter side if that has 64 pixels
        or more, and otherwise 0, as it is for regions.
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
    if row._regions is None:
        shape = _check_shape(row, explanation._row_shape if shape is None else shape)
        heat = channels_last(row.values, shape)[0].sum(axis=2)
        pixels = row.data
        notes = []
    else:
        shape, pixels = row._regions["mask"].shape, row._regions["pixels"]
        heat, notes = _sums_by_region(row), ["the sum in each region"]
    is_large = min(heat.shape) >= _LARGE
    if smooth is None:
        smooth = min(heat.shape) // 16 if is_large and row._regions is None else 0
    if not isinstance(smooth, Real) or not 0 <= float(smooth) <= max(heat.shape):
        raise ValueError(
            f"smooth must be a number of pixels from 0 to {max(heat.shape)}, or None; "
            f"got {smooth!r}."
        )
    if smooth:
        heat = gaussian_filter(heat, smooth)
        notes.append(f"smoothed for display (σ = {smooth:g} pixels)")

    picture = None if pixels is None else as_colours(channels_last(pixels, shape)[0])
    has_colours = picture is not None and picture.shape[2] > 1
    if ax is None and picture is not None and has_colours:
        beside, ax = _canvas.figure(7.6, 4.0).subplots(1, 2)
        beside.imshow(picture[..., :3])
        beside.set_axis_off()
    ax = _canvas.axes(ax, width=4.6, height=3.8)
    is_faded = has_colours or is_large
    if picture is not None:
        (_draw_faded if is_faded else _draw_outline)(ax, picture[..., :3].mean(axis=2))
    # In a large image, a few extreme pixels would leave all the others pale.
    limit = np.quantile(np.abs(heat), 0.998, method="higher") or np.abs(heat).max()
    scale = _canvas.heat_scale(limit, opacity=0.85 if is_faded else 1)
    drawn = ax.imshow(heat, scale.cmap, scale.norm, interpolation="nearest")
    if colorbar:
        _canvas.heat_key(ax, scale)
    left, right, bottom, top = drawn.get_extent()
    ax.set(xticks=[], yticks=[], xlim=(left, right), ylim=(bottom, top))
    ax.spines[:].set(visible=True, color=_canvas.GREY)
    ax.set_title(_canvas.literal(_labels.quantity(row)), fontsize="medium")
    ax.set_xlabel(", ".join(notes), fontsize="small")
    return ax


def _check_shape(row: Explanation, shape: tuple[int, ...]) -> tuple[int, ...]:
    # A group has "" for its value. A mean has no values, but keeps the groups' names.
    has_blanks = isinstance(row.data, pd.Series) and row.data.isin([""]).any()
    if has_blanks or all(
        re.fullmatch(r"group -?\d+", str(n)) for n in row.feature_names
    ):
        raise ValueError(
            "This Explanation does not know where its groups lie. To draw them, "
            "explain rows with a height and a width, and call group(mask) last, after "
            "any mean or difference."
        )
    size = len(row.values)
    shape = _shape_of_flat(row) if len(shape) == 1 else tuple(shape)
    if prod(shape) != size or not is_image(shape):
        raise ValueError(
            f"Cannot draw {size:,} values as an image of shape {shape}. Pass "
            "shape=(height, width), with 1, 3 or 4 channels before or after."
        )
    return shape


def _shape_of_flat(row: Explanation) -> tuple[int, ...]:
    """That of the block of cells that the names count through, or else a square."""
    cells = [tuple(map(int, re.findall(r"\d+", str(n)))) for n in row.feature_names]
    if len(set(map(len, cells))) == 1 and len(set(cells)) > 1:
        sides = [int(n) for n in np.ptp(cells, axis=0) + 1 if n > 1]
        if cells != sorted(cells) or prod(sides) != len(cells):
            raise ValueError(
                "The names of these features are not those of a whole image, in order. "
                "Draw the row before selecting any, or pass its shape."
            )
        if len(sides) > 1:
            return tuple(sides)
    return (isqrt(len(cells)),) * 2


def _sums_by_region(row: Explanation) -> Array:
    """Give each pixel the attribution of its group, or 0 if that was not selected."""
    mask = row._regions["mask"]
    labels, regions = np.unique(mask, return_inverse=True)
    regions = channels_last(regions, mask.shape)[0].astype(int)
    if np.ptp(regions, axis=2).any():
        raise ValueError(
            "The channels of a pixel are in different groups, so the groups are not "
            "regions of the image. Draw them with plot.bar."
        )
    sums = dict(zip(row.feature_names, row.values))
    return np.array([sums.get(f"group {k}", 0) for k in labels])[regions[..., 0]]


def _draw_faded(ax: Axes, grey: Array) -> None:
    """Lighten the picture, so that the map shows on its dark parts too."""
    low, high = np.nanmin(grey), np.nanmax(grey)
    ax.imshow(grey, cmap="gray", vmin=2 * low - high, vmax=high)


def _draw_outline(ax: Axes, grey: Array) -> None:
    """Outline a small grey picture, such as a digit, whose ink the map covers."""
    if np.ptp(grey) > 0:
        # A rim of the background closes the outlines that touch an edge.
        rimmed = np.pad(grey, 1, constant_values=grey[0, 0])
        y, x = (np.arange(size) - 1 for size in rimmed.shape)
        middle, ink = (grey.min() + grey.max()) / 2, _canvas.ink(ax)
        ax.contour(x, y, rimmed, [middle], colors=ink, linewidths=1, linestyles="solid")
