"""The readers and calls that users have registered for their own models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .library import class_name
from .pieces import Description


@dataclass(frozen=True)
class Registration:
    """The arguments of one call of ``skcig.extend.register``."""

    cls: type | str
    reader: Callable[[Any, Any], Description | None]
    predict: Callable[[Any, Any], Any] | None


#: The latest comes first.
REGISTRATIONS: list[Registration] = []


def registered(model: Any) -> list[Registration]:
    """What the user has registered for a model."""
    return [
        own
        for own in REGISTRATIONS
        if (
            own.cls in map(class_name, type(model).__mro__)
            if isinstance(own.cls, str)
            else isinstance(model, own.cls)
        )
    ]
