"""What a stored explainer keeps of its route."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._storage import record
from .._types import Mask, Table


@record("settings")
@dataclass(frozen=True, eq=False)
class Settings:
    """All that decides how a model is read, so that it is read alike after loading.

    Attributes
    ----------
    categorical : ndarray of bool
        The input columns that the user, or their dtype, makes discrete.
    output, engine, n_steps, seed, tol
        From the explainer's parameters.
    smoothing : float
        The share of the uniform distribution in the probabilities.
    floors : sequence of float
        Where probabilities are clipped, for each output; empty if they are not.
    guesses : bool
        See :class:`Assembler`.
    counterexamples : table or None
        Training rows that refuted a guess, and so join the sample.
    was_read : bool
        Whether ``fit`` found an engine, so that its loss after loading can be told.
    expand : sequence of int
        The text columns that are explained term by term.
    """

    categorical: Mask
    output: str = "auto"
    engine: str = "auto"
    n_steps: int | None = None
    seed: int = 0
    smoothing: float = 0.0
    floors: tuple[float, ...] = ()
    guesses: bool = True
    counterexamples: Table | None = None
    was_read: bool = False
    tol: float = 0.02
    expand: Sequence[int] = ()
