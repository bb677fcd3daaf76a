"""Warnings that point at the user's own line."""

import inspect
import warnings

_LIBRARIES = ("skcig.", "sklearn.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside skcig and scikit-learn."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
