"""What a stored explainer keeps of its route."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._storage import record
from .._types import Mask, Table


@record("settings")
@dataclass(frozen=True, eq=False)
class Settings:
    """All that decides how a model is read, so that it is read alike after loading."""

    #: The input columns that the user, or their dtype, makes discrete.
    categorical: Mask
    #: From the explainer's parameters.
    output: str = "auto"
    engine: str = "auto"
    n_steps: int | None = None
    seed: int = 0
    #: The share of the uniform distribution in the probabilities.
    smoothing: float = 0.0
    #: Where probabilities are clipped, for each output; empty if they are not.
    floors: tuple[float, ...] = ()
    #: See :class:`Assembler`.
    guesses: bool = True
    #: Training rows that refuted a guess, and so join the sample.
    counterexamples: Table | None = None
    #: Whether ``fit`` found an engine, so that its loss after loading can be told.
    was_read: bool = False
    tol: float = 0.02
    #: The text columns that are explained term by term.
    expand: Sequence[int] = ()
