"""One face for every kind of final model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Predictor:
    """The ways in which a model can be called, each None if it has no such output.

    Each function takes the model's own input and calls the real model, never a copy
    read from its parameters. It returns shape (n,) or (n, K), in the model's own
    float dtype, which tells how precise it is.

    Attributes
    ----------
    classes : ndarray or None
        The class labels; None for a regressor.
    value : callable or None
        A regressor's prediction.
    probability : callable or None
        A classifier's probabilities: one column a class, or the second class's alone.
    margin : callable or None
        The score before the model's own link. A binary classifier has one, for the
        second class. Which link leads from it to ``value`` or ``probability`` is
        found from the outputs themselves.
    label : callable or None
        A classifier's predicted label, where it has a ``predict`` of its own.
    """

    classes: NDArray[Any] | None = None
    value: Callable[[Any], Any] | None = None
    probability: Callable[[Any], Any] | None = None
    margin: Callable[[Any], Any] | None = None
    label: Callable[[Any], Any] | None = None
