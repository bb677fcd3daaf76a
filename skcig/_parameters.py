"""Checks of constructor parameters, with errors that name the one at fault."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from pandas.api.types import is_list_like
from sklearn.utils import check_random_state


def check_choice(name: str, value: Any, options: Collection[str]) -> None:
    """Require one of the strings in ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_number(
    name: str,
    value: Any,
    interval: str,
    *,
    integer: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a number in an interval such as ``"(0, 1]"``, or a value in ``also``."""
    if (value is None or isinstance(value, str)) and value in also:
        return
    low, high = map(float, interval[1:-1].split(","))
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        above = number > low or (number == low and interval[0] == "[")
        below = number < high or (number == high and interval[-1] == "]")
        if above and below:
            return
    kinds = [f"{'an integer' if integer else 'a number'} in {interval}"]
    raise ValueError(
        f"{name} must be {' or '.join([*kinds, *map(repr, also)])}, got {value!r}."
    )


def check_jobs(n_jobs: Any) -> None:
    """Require what joblib takes, before the work that it would refuse."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None, got {n_jobs!r}.")


def draw_seed(random_state: Any) -> int:
    """One integer from a ``random_state``, to seed all that follows."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_columns(name: str, value: Any) -> None:
    """Require None, a column or a list of columns, and so not a column's values."""
    keys = value if is_list_like(value) else [value]
    if value is not None and not all(isinstance(k, str | Integral) for k in keys):
        raise ValueError(
            f"{name} must be the name or the position of a column of X, or a list of "
            "those."
        )
