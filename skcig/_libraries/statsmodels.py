"""The results of statsmodels, which is optional, and so is known by its name."""

import inspect
from typing import Any

from .._model.trust import library_of


def is_result(model: Any) -> bool:
    return library_of(type(model)) == "statsmodels" and hasattr(model, "model")


def is_glm(model: Any) -> bool:
    """Whether ``predict`` takes an offset, and can give the margin."""
    return is_result(model) and {"offset", "which"} <= set(
        inspect.signature(model.model.predict).parameters
    )


def has_offset(model: Any) -> bool:
    """Whether it was trained with one, which ``predict`` leaves out for new rows."""
    names = "offset", "exposure"
    return is_glm(model) and any(
        getattr(model.model, name, None) is not None for name in names
    )


def matrix_columns(model: Any) -> list[str] | None:
    """The columns that ``predict`` takes by position; None if it has a formula."""
    if not is_result(model) or hasattr(model.model, "formula"):
        return None
    exog = getattr(model.model, "exog", None)
    return None if exog is None else model.model.exog_names[: exog.shape[1]]
