"""Trees whose predictions pass through a link that only their reader knows."""

from .._engines.composed.build import Linked


class LinkedTrees(Linked):
    """The link is the model's own, so to the user nothing is composed."""

    name = "trees"
