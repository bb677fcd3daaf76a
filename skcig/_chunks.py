"""Work on rows in bounded chunks, on threads or a cluster, with a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil
from typing import Any, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from ._inputs import take_rows

T = TypeVar("T")

_CELLS_PER_CHUNK = 2**21
_MAX_ROWS_PER_CHUNK = 2**15
_PROGRESS_TICKS = 20


def rows_per_chunk(width: int) -> int:
    """How many rows of this many floats make a chunk of about 16 MB."""
    return max(1, min(_CELLS_PER_CHUNK // max(width, 1), _MAX_ROWS_PER_CHUNK))


def slices(n_rows: int, size: int) -> list[slice]:
    """Cut the rows into runs of at most ``size``, or of 1 if that is more."""
    size = max(size, 1)
    return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]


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
    backend, default_jobs = get_active_backend(prefer="threads")
    n_jobs = (default_jobs or 1) if n_jobs is None else n_jobs
    n_workers = min(backend.effective_n_jobs(n_jobs), n_rows)
    size = min(size, ceil(n_rows / max(n_workers, _PROGRESS_TICKS if verbose else 1)))
    if n_workers == 1:
        results = _run(function, tables, size)
    else:
        local = getattr(backend, "supports_sharedmem", False)
        shares = slices(n_rows, size if local else ceil(n_rows / n_workers))
        # Bound into the task, the rows stay with a scheduler that can send them
        # again. As arguments, Dask would keep them on a worker that may be lost.
        tasks = (
            partial(_run_share, function, _take(tables, rows), size, rows.start)
            for rows in shares
        )
        parallel = Parallel(n_jobs, prefer="threads", return_as="generator")
        batches = parallel(delayed(task)() for task in tasks)
        results = (result for batch in batches for result in batch)
    return _with_progress(results, n_rows) if verbose else results


def _take(tables: Sequence[Any], rows: slice) -> list[Any]:
    return [None if table is None else take_rows(table, rows) for table in tables]


def _run(
    function: Callable[..., T], tables: Sequence[Any], size: int, start: int = 0
) -> Iterator[tuple[slice, T]]:
    chunks = slices(tables[0].shape[0], size)
    for rows in chunks:
        result = function(*(tables if len(chunks) == 1 else _take(tables, rows)))
        yield slice(start + rows.start, start + rows.stop), result


def _run_share(
    function: Callable[..., T], tables: Sequence[Any], size: int, start: int
) -> list[tuple[slice, T]]:
    return list(_run(function, tables, size, start))


def _with_progress(
    results: Iterator[tuple[slice, T]], n_rows: int
) -> Iterator[tuple[slice, T]]:
    from tqdm.auto import tqdm

    with tqdm(total=n_rows, desc="Explaining", unit="row") as bar:
        for rows, result in results:
            bar.update(rows.stop - rows.start)
            yield rows, result
