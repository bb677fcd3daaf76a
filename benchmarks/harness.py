"""Timing and memory, measured the same way for skcig and its rivals.

Each benchmark module has a function ``run()`` that yields :class:`Result`.
"""

import time
import tracemalloc
import warnings
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Result:
    """One contender on one workload. A workload's first result is skcig's."""

    workload: str
    contender: str
    seconds: float | None = None
    error: float | None = None
    peak_mb: float | None = None
    note: str = ""


def measure(workload, contender, call, *, exact=None, repeat=3, times=1.0, note=""):
    """Warm ``call`` up, trace its memory once, then keep its best time.

    A slow rival may run on a share of the rows: ``times`` scales its time up to the
    whole, and it is compared with the first rows of ``exact``.
    """
    answer = call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = min(stopwatch(call) for _ in range(repeat))
    error = None if exact is None else relative_error(answer, exact[: len(answer)])
    return Result(workload, contender, seconds * times, error, peak / 1e6, note)


def stopwatch(call, clock=time.process_time):
    """CPU time by default, which other work on the machine disturbs least."""
    start = clock()
    call()
    return clock() - start


def relative_error(answer, exact):
    answer, exact = np.asarray(answer, float), np.asarray(exact, float)
    return float(np.linalg.norm(answer - exact) / np.linalg.norm(exact))


def true_and_reported(explainer, rows, exact):
    """The relative error, and a note that compares ``std_errors`` with it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The attributions are approximate")
        explanation = explainer.explain(rows)
    error = relative_error(explanation.values, exact)
    if explanation.std_errors is None:
        return error, "exact"
    reported = np.linalg.norm(explanation.std_errors) / np.linalg.norm(exact)
    return error, f"reports {reported:.2%}, {reported / error:.2f} x the error"
