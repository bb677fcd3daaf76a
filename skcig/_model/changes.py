"""Noticing that a model has changed, without calling it.

Outputs on a few rows miss a change that few rows show. But fitting replaces the
objects in which a model keeps what it learned, and that is quick to see.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from .._libraries.torch.modules import is_module
from .boosters import booster_library, training_stamp
from .trust import is_library_model

_MOST_PARTS = 64  # a longer list, such as a forest's, is watched as a whole
_MOST_COPIED = 2**12  # a smaller array is watched cell by cell


class Change(IntEnum):
    NONE = 0
    #: Something is different that may not matter, such as ``n_jobs`` or a counter.
    POSSIBLE = 1
    CERTAIN = 2


def stale_error() -> ValueError:
    return ValueError(
        "The model was refitted or changed after the explainer was fitted. The "
        "explainer is stale, so call its fit again."
    )


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A check for each part of a model, of whether it is still what it was."""

    checks: tuple[Callable[[], Change], ...]

    @classmethod
    def of(cls, model: Any) -> "Snapshot":
        return cls(tuple(_watch(getattr(model, "__self__", model), set(), True)))

    def change(self) -> Change:
        return max((check() for check in self.checks), default=Change.NONE)


def _watch(part: Any, seen: set[int], matters: bool) -> Iterator[Callable[[], Change]]:
    if id(part) in seen:
        return
    seen.add(id(part))
    level = Change.CERTAIN if matters else Change.POSSIBLE
    if isinstance(part, np.ndarray):
        if part.dtype.kind == "f" and part.size <= _MOST_COPIED:
            yield _stamped(part.tobytes, level)
    elif isinstance(part, list | tuple):
        yield _stamped(partial(_identities, part), level, keep=tuple(part))
        for item in part if len(part) <= _MOST_PARTS else ():
            yield from _watch(item, seen, matters)
    elif is_module(part):
        yield _stamped(lambda: [t._version for t in part.parameters()], Change.POSSIBLE)
    elif hasattr(part, "__dict__") and _is_model(part):
        if booster_library(part):
            yield _stamped(partial(training_stamp, part), Change.CERTAIN)
        # A user's own class may keep a log in any attribute.
        attributes, is_known = dict(vars(part)), is_library_model(part)
        yield partial(_compare, vars(part), attributes, is_known)
        for name, value in attributes.items():
            yield from _watch(value, seen, is_known and not name.startswith("_"))


def _is_model(part: Any) -> bool:
    methods = ("predict", "predict_proba", "transform")
    return not isinstance(part, type) and any(hasattr(type(part), m) for m in methods)


def _identities(items: Any) -> list[int]:
    return list(map(id, items))


def _stamped(
    stamp: Callable[[], Any], level: Change, keep: Any = None
) -> Callable[[], Change]:
    """``keep`` holds the objects whose identities are the stamp, so none is reused."""
    before = stamp(), keep
    return lambda: Change.NONE if stamp() == before[0] else level


def _compare(now: dict[str, Any], before: dict[str, Any], is_known: bool) -> Change:
    change = Change.NONE if len(now) == len(before) else Change.POSSIBLE
    for name, value in list(now.items()):
        old: Any = before.get(name)
        if value is old:
            continue
        is_learned = (
            name.endswith("_") or name in ("steps", "_Booster") or _is_model(old)
        )
        is_setting = isinstance(value, Number | str | None)
        if is_known and is_learned and not is_setting and name in before:
            if not (isinstance(value, np.ndarray) and np.array_equal(value, old)):
                return Change.CERTAIN
        elif callable(value) and name in ("predict", "predict_proba", "transform"):
            return Change.CERTAIN
        change = Change.POSSIBLE
    return change
