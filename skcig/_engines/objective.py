"""The one number that is explained for each row, as a function of the scores."""

from dataclasses import dataclass, replace

import numpy as np

from .._types import Array, Indices
from .links import IDENTITY, Affine, Blocks, ScoreLink, links_in, runs, series


@dataclass(frozen=True, eq=False)
class Objective:
    """Row i explains ``offset[i] + contrast[i] · link(scores)``.

    Its methods take one row of scores for each of its own rows.
    """

    contrast: Array
    link: ScoreLink = IDENTITY
    offset: Array | None = None

    @property
    def is_linear(self) -> bool:
        """If so, the slope is the contrast everywhere."""
        return self.link is IDENTITY

    @property
    def is_smooth(self) -> bool:
        return self.is_linear or self.link.is_smooth

    def __call__(self, scores: Array) -> Array:
        return self.of_linked(scores if self.is_linear else self.link(scores))

    def of_linked(self, linked: Array) -> Array:
        """The value for scores that have been through the link, or for their mean."""
        # Unlike a matrix product, a sum gives equal scores exactly equal values.
        terms = self.contrast * linked
        value = terms[:, 0] if terms.shape[1] == 1 else terms.sum(axis=1)
        return value if self.offset is None else value + self.offset

    def mean_over(self, linked: Array, weights: Array) -> Array:
        """Each row's weighted mean over some scores that have been through the link."""
        return self.of_linked(weights @ linked)

    def mean_slope(self, start: Array, end: Array) -> Array:
        """The mean gradient between two scores; the gradient, where they agree."""
        if self.link is IDENTITY:
            return self.contrast
        return self.link.mean_slope(start, end, self.contrast)

    def take(self, rows: Indices | slice) -> "Objective":
        """The objective of some of the rows, which may repeat."""
        if isinstance(rows, slice):
            contrast = self.contrast[rows]
        else:
            contrast = self.contrast.take(rows, axis=0)
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, contrast=contrast, offset=offset)

    def after(self, link: ScoreLink) -> "Objective":
        """The same objective, of the scores that ``link`` is given."""
        whole = series(link, self.link)
        *earlier, last = links_in(whole) or [IDENTITY]
        if not isinstance(last, Affine) or not self.contrast.size:
            return replace(self, link=whole)
        offset = Objective.of_linked(self, last.offset)
        contrast = self.contrast @ last.matrix.T
        return replace(self, contrast=contrast, link=series(*earlier), offset=offset)

    def terms(self, widths: tuple[int, ...]) -> list["Objective"] | None:
        """If it is a sum over runs of scores of these widths, its terms; else None."""
        if self.is_linear:
            return [Objective(self.contrast[:, run]) for run in runs(widths)]
        if isinstance(self.link, Blocks) and self.link.widths == widths:
            parts = zip(self.link.links, runs(self.link.n_outputs))
            return [Objective(self.contrast[:, run], link) for link, run in parts]
        return None


def repeated(n_rows: int, times: int) -> Indices:
    """Each row's position, so many times in a row."""
    return np.arange(n_rows).repeat(times)
