"""Plots of explanations and explainers.

Each function takes an optional ``ax``, returns the Axes that it drew on, and never
calls ``show``. Drawing needs matplotlib: ``pip install "skcig[plots]"``.
"""

from ._bar import bar
from ._curves import bandwidth_search, deletion_insertion
from ._explainers import density, reference
from ._features import beeswarm, dependence
from ._image import image
from ._interactions import interactions
from ._sequence import sequence
from ._text import text
from ._waterfall import waterfall

__all__ = [
    "bandwidth_search",
    "bar",
    "beeswarm",
    "deletion_insertion",
    "density",
    "dependence",
    "image",
    "interactions",
    "reference",
    "sequence",
    "text",
    "waterfall",
]
