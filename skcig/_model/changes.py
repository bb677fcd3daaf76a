"""Noticing that a model has changed.

Outputs on a few rows miss a change that few rows show. But fitting replaces the
objects in which a model keeps what it learned, and that is quick to see.
"""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .library import library_of
from .trust import is_trusted

_MOST_PARTS = 64  # a longer list, such as a forest's, is watched as a whole
_MOST_COPIED = 2**12  # a smaller array is watched cell by cell
_MOST_BYTES = 2**18  # of the steps' state, which is then quicker to read than to run
_PLAIN_PACKAGES = ("sklearn", "numpy", "scipy", "pandas", "builtins", "copyreg")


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


def differ(
    now: NDArray[Any],
    before: NDArray[Any],
    population: NDArray[Any],
    spread: float = 0.0,
    eps: float = 0.0,
) -> bool:
    """Whether outputs differ by more than single precision on another machine does.

    Or by more than a few times ``eps``, for a model that is coarser.
    """
    if now.shape != before.shape or "U" in (now.dtype.kind, before.dtype.kind):
        return not np.array_equal(now, before)
    # A large intercept must not hide a change, yet its own rounding must pass.
    values = population[np.isfinite(population)]
    size = np.abs(values).max(initial=0)
    spread = max(spread, np.ptp(values) if values.size else 0)
    with np.errstate(over="ignore"):
        single = np.array_equal(values, values.astype(np.float32))
    allowed = 1e-4 * spread + max(2e-6 if single else 1e-13, 2 * eps) * size
    return not np.allclose(now, before, rtol=0, atol=allowed, equal_nan=True)


def watch(model: Any) -> Callable[[], Change]:
    """A check of whether each part of a model is still what it is now."""
    checks = list(_watch(getattr(model, "__self__", model), set(), True))
    return lambda: max((check() for check in checks), default=Change.NONE)


def _watch(part: Any, seen: set[int], matters: bool) -> Iterator[Callable[[], Change]]:
    if id(part) in seen:
        return
    seen.add(id(part))
    level = Change.CERTAIN if matters else Change.POSSIBLE
    if isinstance(part, np.ndarray):
        if part.dtype.kind == "f" and part.size <= _MOST_COPIED:
            yield _stamped(part.tobytes, level)
    elif isinstance(part, list | tuple):
        yield _stamped(lambda: list(map(id, part)), level, keep=tuple(part))
        for item in part if len(part) <= _MOST_PARTS else ():
            yield from _watch(item, seen, matters)
    elif hasattr(part, "__dict__") and not isinstance(part, type):
        if (library := library_of(part)).stamp() is not None:
            # Loading the same weights into a network, for one, changes its stamp too.
            certainty = Change.CERTAIN if is_trusted(part) else Change.POSSIBLE
            yield _stamped(library.stamp, certainty)
        if _is_model(part):
            # A user's own class may keep a log in any attribute.
            attributes, is_known = dict(vars(part)), is_trusted(part)
            yield partial(_compare, vars(part), attributes, is_known)
            for name, value in attributes.items():
                yield from _watch(value, seen, is_known and not name.startswith("_"))


def _is_model(part: Any) -> bool:
    methods = ("predict", "predict_proba", "transform")
    return not isinstance(part, type) and any(hasattr(type(part), m) for m in methods)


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
        is_learned = name.endswith("_") or name == "steps" or _is_model(old)
        is_setting = isinstance(value, Number | str | None)
        if is_known and is_learned and not is_setting and name in before:
            if not (isinstance(value, np.ndarray) and np.array_equal(value, old)):
                return Change.CERTAIN
        elif callable(value) and name in ("predict", "predict_proba", "transform"):
            return Change.CERTAIN
        change = Change.POSSIBLE
    return change


class _LibraryPickler(pickle.Pickler):
    """Refuses the user's own code, whose results may depend on more than its state."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType)
        if is_code and value.__module__.partition(".")[0] not in _PLAIN_PACKAGES:
            raise pickle.PicklingError
        return NotImplemented


def state_of(steps: Sequence[Any]) -> bytes | None:
    """All that decides what some steps return; None if that is unknown, or large."""
    try:
        _LibraryPickler(file := io.BytesIO()).dump(steps)
    except Exception:
        return None
    return file.getvalue() if file.tell() <= _MOST_BYTES else None


def may_be_own_code(steps: Sequence[Any]) -> bool:
    """Whether some steps may be other than scikit-learn's own."""
    state = state_of(steps)
    return state is None or b"FunctionTransformer" in state
