"""Holding a model to the outputs that it gave in ``fit``."""

from typing import Any

from numpy.typing import NDArray

from .._types import Table
from .changes import differ, stale_error
from .fitted import FittedModel


def check_unchanged(model: FittedModel, *, thorough: bool = False) -> None:
    """Raise if the model's outputs for some of the sample, or all, have changed."""
    if (answers := model.calling.answers) is None:
        return
    if not thorough and gives(model, model.probe_rows, answers[model.probes], answers):
        return
    # In a smaller batch, a step's rounding can send a row across a split.
    if not gives(model, model.sample, answers, answers):
        raise stale_error()


def gives(
    model: FittedModel, table: Table, answers: NDArray[Any], among: NDArray[Any]
) -> bool:
    """Whether these are still its outputs, to the rounding of those ``among``."""
    try:
        now = model.answers(table)
    except ValueError as error:  # it took these rows in fit
        raise stale_error() from error
    # Of two classes, either side may hold the second's probability alone.
    now, before = (each.reshape(len(each), -1) for each in (now, answers))
    if {now.shape[1], before.shape[1]} == {1, 2} and model.classes is not None:
        now, before = now[:, -1], before[:, -1]
    return not differ(now, before, among)
