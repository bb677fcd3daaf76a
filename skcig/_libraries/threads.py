"""Hooks on a model that other threads may be using."""

import threading
from collections.abc import Callable
from typing import Any


def for_this_thread(
    hook: Callable[..., Any], otherwise: Callable[..., Any] = lambda *_: None
) -> Callable[..., Any]:
    """The hook, where the present thread calls it. To torch, None changes nothing."""
    thread = threading.get_ident()

    def guarded(*args: Any, **kwargs: Any) -> Any:
        return (hook if threading.get_ident() == thread else otherwise)(*args, **kwargs)

    return guarded
