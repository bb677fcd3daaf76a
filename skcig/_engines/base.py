"""What an engine is given, and what it must answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .._inputs import Matrix
from .._models.links import Link
from .._models.space import Affine, Space


class UnsupportedModelError(Exception):
    """An engine knows this family of models, but cannot be exact for this one.

    The message completes the sentence "The black box is used, because ...".
    """


@dataclass(frozen=True, eq=False)
class Paths:
    """Straight paths from each of m baselines to each of n rows.

    Attributes
    ----------
    rows : matrix of shape (n, p)
    baselines : matrix of shape (m, p)
        Sparse if and only if ``rows`` is. Either may be read-only.
    weights : ndarray of shape (m,)
        Positive, with sum 1.
    contrast : ndarray of shape (n, K)
        Row i explains ``contrast[i] · link(scores)``.
    link : Link
    space : Space
    """

    rows: Matrix
    baselines: Matrix
    weights: NDArray[np.float64]
    contrast: NDArray[np.float64]
    link: Link
    space: Space


class Engine(ABC):
    """Integrated gradients for one family of models.

    An engine holds no state that a call changes, so threads can share it. It bounds
    its own working memory, however many rows and baselines it gets. A row's result
    does not depend on the other rows.
    """

    #: The value of the explainer's ``engine_``.
    name: ClassVar[str]

    #: The relative precision of completeness, apart from the model's own rounding.
    tolerance: float = 1e-9

    @abstractmethod
    def scores(self, points: Matrix, space: Space) -> NDArray[np.float64]:
        """The model's own scale, of shape (n, K), as the engine computes it.

        That is the margin, before any link; or the probabilities, for a classifier
        that averages them. A binary classifier has one score, for its second class.
        """

    @abstractmethod
    def attribute(self, paths: Paths) -> Matrix:
        """The weighted mean of the paths' attributions, of shape (n, n_features)."""


class SmoothEngine(Engine):
    """An engine for models with gradients, on whose paths no column flips."""

    @abstractmethod
    def gradient(
        self, points: Matrix, contrast: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The gradient of ``contrast[i] · scores`` at each point, of shape (n, p)."""

    def after(self, affine: Affine) -> "SmoothEngine":
        """The engine for ``affine`` followed by this model."""
        raise UnsupportedModelError("the model follows a step that mixes columns")
