"""Work on rows in bounded chunks, on threads or a cluster, with a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from math import ceil, inf
from threading import Event, Lock, local
from typing import Any, TypeVar

from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from ._inputs import take_rows

T = TypeVar("T")

_CELLS_PER_CHUNK = 2**21
_MAX_ROWS_PER_CHUNK = 2**15
_PROGRESS_TICKS = 20


def rows_per_chunk(width: int) -> int:
    """How many rows of this many floats make a chunk of about 16 MB."""
    return max(1, min(_CELLS_PER_CHUNK // max(width, 1), _MAX_ROWS_PER_CHUNK))


def rows_per_batch(width: int, *, accelerated: bool = False) -> int:
    """How many rows to give a network, whose activations far outgrow its input."""
    scale = 8 if accelerated else 1
    return max(1, min(scale * 2**17 // max(width, 1), scale * 4096))


@dataclass
class _Meter:
    """How many of a running chunk's rows are done, as far as its work tells."""

    n_rows: int
    show: Callable[[], None]
    work_per_row: float = inf
    done: float = 0.0


class _Job(local):
    """In a thread, the signal that its caller was interrupted, and its progress."""

    abandoned = Event()
    meter: _Meter | None = None


_job = _Job()


def check_abandoned() -> None:
    """End a worker thread's task if nobody waits for it. Ctrl-C reaches only one."""
    if _job.abandoned.is_set():
        raise CancelledError


def expect_work(per_row: float) -> None:
    """Tell the progress bar, if any, about how much :func:`count_work` a row takes."""
    if _job.meter is not None:
        _job.meter.work_per_row = per_row


def count_work(amount: float) -> None:
    """Move the progress bar, if any, though never to the end of the running chunk."""
    if (meter := _job.meter) is not None:
        meter.done = min(meter.done + amount / meter.work_per_row, meter.n_rows - 0.01)
        meter.show()


def slices(n_rows: int, size: int) -> Iterator[slice]:
    """Cut the rows into runs of at most ``size``, or of 1 if that is more.

    All long work goes by these, so between two of them is where a thread can stop.
    """
    size = max(size, 1)
    for start in range(0, n_rows, size):
        check_abandoned()
        yield slice(start, min(start + size, n_rows))


def map_chunks(
    function: Callable[..., T],
    *tables: Any,
    size: int,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Iterator[tuple[slice, T]]:
    """Yield ``rows, function(*(table[rows] for table in tables))``, in row order.

    Threads are the default. Under another joblib backend each worker gets one share
    of the rows, so that ``function``, with the model in it, travels to it once.
    """
    n_rows = tables[0].shape[0]
    if n_rows == 0:
        return iter(())
    backend, default_jobs = get_active_backend(prefer="threads")
    n_jobs = (default_jobs or 1) if n_jobs is None else n_jobs
    n_workers = min(backend.effective_n_jobs(n_jobs), n_rows)
    size = min(size, ceil(n_rows / max(n_workers, _PROGRESS_TICKS if verbose else 1)))
    is_local = n_workers == 1 or getattr(backend, "supports_sharedmem", False)

    def run(function: Callable[..., T]) -> Iterator[tuple[slice, T]]:
        if n_workers == 1:
            yield from _run(function, tables, size)
            return
        abandoned = Event()
        # Bound into the task, the rows stay with a scheduler that can send them again.
        # As arguments, Dask would keep them on a worker that may be lost.
        shares = (
            partial(_run, function, _take(tables, rows), size, rows.start)
            for rows in slices(n_rows, size if is_local else ceil(n_rows / n_workers))
        )
        signal = abandoned if is_local else None
        tasks = (delayed(partial(_finish, share, signal))() for share in shares)
        streams = getattr(backend, "supports_return_generator", False)
        return_as = "generator" if streams else "list"
        try:
            for batch in Parallel(n_jobs, prefer="threads", return_as=return_as)(tasks):
                yield from batch
        finally:
            abandoned.set()

    return _with_progress(run, function, n_rows, is_local) if verbose else run(function)


def _take(tables: Sequence[Any], rows: slice) -> list[Any]:
    return [None if table is None else take_rows(table, rows) for table in tables]


def _run(
    function: Callable[..., T], tables: Sequence[Any], size: int, start: int = 0
) -> Iterator[tuple[slice, T]]:
    n_rows = tables[0].shape[0]
    for rows in slices(n_rows, size):
        result = function(*(tables if n_rows <= size else _take(tables, rows)))
        yield slice(start + rows.start, start + rows.stop), result


def _finish(run: Callable[[], Iterator[T]], abandoned: Event | None) -> list[T]:
    """All of a worker's share, unless its caller abandons it."""
    outer, _job.abandoned = _job.abandoned, abandoned or _job.abandoned
    try:
        return list(run())
    finally:
        _job.abandoned = outer


def _with_progress(
    run: Callable[[Callable[..., T]], Iterator[tuple[slice, T]]],
    function: Callable[..., T],
    n_rows: int,
    is_local: bool,
) -> Iterator[tuple[slice, T]]:
    """Chunks in this process report as they go; others count when they come back."""
    from tqdm.auto import tqdm

    meters: list[_Meter] = []
    lock, n_returned = Lock(), 0

    def show() -> None:
        with lock:
            done = max(n_returned, round(sum(meter.done for meter in meters), 2))
            if done > bar.n:
                bar.n = done  # a sum of updates would show its rounding
                bar.update(0)

    def metered(*tables: Any) -> T:
        meter = _Meter(tables[0].shape[0], show)
        meters.append(meter)
        outer, _job.meter = _job.meter, meter
        try:
            result = function(*tables)
        finally:
            _job.meter = outer
        meter.done = meter.n_rows
        return result

    with tqdm(total=n_rows, desc="Explaining", unit="row", miniters=0) as bar:
        for rows, result in run(metered if is_local else function):
            n_returned = rows.stop
            show()
            yield rows, result
