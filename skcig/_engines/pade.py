"""The exponential of vector lanes, from sums and products alone."""

from typing import Any

from .._jit import jit


@jit(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def exp_as_ratio(x: Any, n_squarings: int) -> tuple[Any, Any]:
    """exp(2x), squared so many times, as ``rise / fall``.

    It is Padé's approximant of degree 7, so ``x`` must be small.
    """
    square = x * x
    even = 135135.0 + square * (62370.0 + square * (3150.0 + square * 28.0))
    odd = x * (135135.0 + square * (17325.0 + square * (378.0 + square)))
    rise, fall = even + odd, even - odd
    for _ in range(n_squarings):
        rise, fall = rise * rise, fall * fall
    return rise, fall
