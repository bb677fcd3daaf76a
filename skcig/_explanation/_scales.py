"""What the name of an output says about its scale.

A name is a unit, such as "log-odds", after any of "difference in " and "output 2's ",
and before any " versus 'good'".
"""

import re
from typing import Any

import numpy as np

from .._types import Array
from ._view import Viewable

DIFFERENCE = "difference in "
#: How the name of a regressor's DFAX scores begins.
HIGH_SCORE = "DFAX score for high "
#: The name of each loss's output.
LOSSES = {
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "poisson": "Poisson deviance",
    "log_loss": "log loss",
}

_NAME = re.compile(
    rf"(?:{DIFFERENCE}|output(?:(?! versus ).)+?'s )*(.*?)(?: versus .*)?", re.DOTALL
)
_LOGARITHMS = ("log-odds", "centred logit", "logit", "log hazard ratio")


def unit(explanation: Viewable) -> str:
    """Name what the attributions are measured in, whichever class they are of."""
    match = _NAME.fullmatch(explanation.output_name or "output")
    assert match is not None
    return match[1]


def is_one_sided(explanation: Viewable) -> bool:
    """Tell whether only positive values are reasons, as with DFAX for a class."""
    name = explanation.output_name or ""
    is_score = explanation.base_values is None
    return is_score and not name.startswith((DIFFERENCE, HIGH_SCORE))


def outputs_of(explanation: Any) -> Any:
    """Which of a regressor's several outputs each row explains; None if unknown."""
    name = getattr(explanation, "output_name", None) or ""
    if match := re.fullmatch(rf"{HIGH_SCORE}values of output (\d+)", name):
        return int(match[1])
    return getattr(explanation, "targets", None)


def check_same_link(ours: Array | None, theirs: Array | None) -> None:
    """Refuse to compare margins that lead to different outputs."""
    if ours is None or theirs is None:
        return
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, equal_nan=True):
        raise ValueError(
            "The two models have different links, so their margins are on different "
            "scales. Fit the explainer with output='auto'."
        )


def check_same_centre(ours: int | None, theirs: int | None) -> None:
    """Refuse to compare a class's leads over the means of different classes."""
    if ours and theirs and ours != theirs:
        raise ValueError(
            f"One model has {ours} classes and the other {theirs}, so their "
            "centred outputs are on different scales. Pass versus to explain, or fit "
            "both explainers with output='probability'."
        )


def falls_as_output_rises(explanation: Viewable, output: int | None) -> bool:
    """Tell whether it is of a regressor's margin under a link such as 1/x."""
    marks = explanation._link_marks
    return marks is not None and bool(marks[-1, output or 0] < marks[0, output or 0])


def require_log(explanation: Viewable) -> None:
    """Refuse to read attributions as factors, unless they are logarithms."""
    if not explanation._is_log and unit(explanation) not in _LOGARITHMS:
        cure = "Fit the explainer with output='logit'"
        if unit(explanation) != "probability":
            cure += " for a classifier, or output='margin' for a model with a log link"
        raise ValueError(
            "Factors need a log or logit scale, but this Explanation is of the "
            f"{unit(explanation)}, which is on neither. {cure}."
        )


def exponential_name(explanation: Viewable) -> str:
    """Name the exponential of an output on a log scale, such as "odds"."""
    logarithm = unit(explanation)
    if logarithm == "log-odds":
        plain = "odds"
    elif logarithm == "log hazard ratio":
        plain = "hazard ratio"
    elif logarithm.startswith("margin") and explanation.targets is None:
        noun = logarithm.partition(" of the ")[2] or "prediction"
        marks = explanation._link_marks  # which a logit link keeps below 1
        is_logit = marks is not None and marks.max() <= 1
        plain = f"odds of the {noun}" if is_logit else noun
    else:
        plain = f"exp({logarithm})"
    name = (explanation.output_name or logarithm).replace(logarithm, plain, 1)
    return name.replace(DIFFERENCE, "ratio of ")
