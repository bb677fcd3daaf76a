"""Rows that are images, laid out for drawing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs.axes import channel_axis
from .._types import Array


def is_image(shape: Sequence[int]) -> bool:
    """Tell whether rows have a height and a width, with channels or without."""
    return len(shape) == 2 or channel_axis(shape) is not None


def channels_last(cells: Any, shape: Sequence[int]) -> Array:
    """Copy rows of this shape into an array of shape (n, height, width, channels)."""
    shape = (1, *shape)[-3:]
    images = np.array(cells, float).reshape(-1, *shape)
    return np.moveaxis(images, 1 + (channel_axis(shape) or 0), 3)


def as_colours(pixels: Array) -> Array:
    """Bring pixels between 0 and 1, beyond which matplotlib would clip them.

    One scale for all channels undoes the usual normalisations closely enough. A scale
    for each would turn a photograph with little blue in it into one with plenty.
    """
    low, high = np.nanmin(pixels, initial=np.inf), np.nanmax(pixels, initial=-np.inf)
    return pixels if low >= 0 and high <= 1 else (pixels - low) / (high - low or 1)
