"""One face for every kind of final model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._inputs import dense
from .._types import Mask

#: A call of the real model, on its own kind of input.
Call: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class Predictor:
    """The ways in which a model can be called, each None if it has no such output.

    Each function takes the model's own input and calls the real model, never a copy
    read from its parameters. It returns shape (n,) or (n, K), in the model's own
    float dtype, which tells how precise it is.
    """

    #: The class labels; None for a regressor.
    classes: NDArray[Any] | None = None
    #: A regressor's prediction.
    value: Call | None = None
    #: A classifier's probabilities: one column a class, or the second class's alone.
    probability: Call | None = None
    #: The score before the model's own link. A binary classifier has one, for the
    #: second class. Which link leads from it to ``value`` or ``probability`` is found
    #: from the outputs themselves.
    margin: Call | None = None
    #: A classifier's predicted label, where it has a ``predict`` of its own.
    label: Call | None = None
    #: For a classifier with several labels a row, the classes of each. It has no
    #: ``classes``, and ``probability`` gives all the outputs' columns side by side.
    outputs: tuple[NDArray[Any], ...] = ()
    #: Whether the ``classes`` exclude each other. If not, each has its own sigmoid.
    exclusive: bool = True
    #: Whether the user sees only probabilities, and ``margin`` is taken from inside.
    hides_margin: bool = False
    #: The model's machine epsilon, where the dtype of its outputs does not show it.
    precision: float = 0.0
    #: The columns that it takes only as whole numbers.
    integers: Mask | bool = False
    #: What ``value`` is, in words.
    noun: str = "prediction"
    #: A warning for the user, of something that had to be assumed or left out.
    caveat: str = ""

    @property
    def widths(self) -> tuple[int, ...]:
        """How many columns of ``probability`` each of ``outputs`` has."""
        return tuple(len(c) if len(c) > 2 else 1 for c in self.outputs)

    @property
    def main(self) -> Call:
        """The call that stands for the model."""
        function = self.value or self.probability or self.margin or self.label
        assert function is not None
        return function

    @property
    def names_quantities(self) -> bool:
        """Whether its ``classes`` are only the names of a regressor's outputs."""
        return self.value is not None and self.label is None

    @property
    def by_label(self) -> "Predictor":
        """The same, with classes that do not exclude each other as ``outputs``."""
        if self.exclusive or self.classes is None or self.value is not None:
            return self
        outputs = (np.arange(2),) * len(self.classes)
        return Predictor(probability=self.probability, outputs=outputs)

    def of_output(self, index: int) -> "Predictor":
        """The ordinary classifier that gives one of ``outputs``."""
        start = sum(self.widths[:index])
        probability = self.probability
        label = self.label
        columns = slice(start, start + self.widths[index])
        return Predictor(
            classes=self.outputs[index],
            probability=probability and (lambda X: probability(X)[:, columns]),
            label=label and (lambda X: dense(label(X))[:, index]),
        )


def last_column(function: Call, X: Any) -> Any:
    """Of two classes' probabilities, the second's."""
    output = np.asarray(function(X))
    return output[:, -1] if output.ndim == 2 else output
