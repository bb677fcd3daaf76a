"""Whether a DataLoader or a stream gives its rows out of their order."""

import sys
from collections.abc import Mapping
from itertools import islice
from operator import eq
from typing import Any

import numpy as np

from .tables import is_tensor

_MOST_BATCHES = 10**6


def shuffles(rows: Any) -> bool:
    """Other rows than those of a DataLoader or an IterableDataset never do."""
    data, is_loader = sys.modules.get("torch.utils.data"), hasattr(rows, "collate_fn")
    stream = rows.dataset if is_loader else rows
    if data and isinstance(stream, data.IterableDataset):
        if is_loader and rows.num_workers > 1:
            return True  # their batches take turns
        # It has no sampler to ask, so see whether it always starts with the same rows.
        start = _contents(list(islice(stream, 16)))
        return any(_contents(list(islice(stream, 16))) != start for _ in range(8))
    if not is_loader:
        return False
    first = () if rows.batch_sampler is None else islice(rows.batch_sampler, 8)
    if any(_sorts_batch(rows, list(batch)[:16]) for batch in first):
        return True
    order = rows.sampler if rows.batch_sampler is None else rows.batch_sampler
    # A few rows may come in order by chance, so look at the start of many passes.
    # One that sorts by length may start in order, so follow one pass to its end.
    lengths = [16] * 32 + [_MOST_BATCHES]
    passes = ([i for b in islice(order, n) for i in np.ravel(b)] for n in lengths)
    return any(None not in drawn and drawn != sorted(drawn) for drawn in passes)


def _sorts_batch(loader: Any, rows: list[Any]) -> bool:
    """Whether its ``collate_fn`` has an order of its own, as for packed sequences."""
    items = [loader.dataset[i] for i in rows]
    one, other = (_first_input(loader.collate_fn(own)) for own in (items, items[::-1]))
    return sum(map(eq, one, other)) > sum(map(eq, one, other[::-1]))


def _first_input(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping | list | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return next(filter(None, map(_first_input, parts)), [])
    return list(map(_contents, batch)) if getattr(batch, "ndim", 0) else []


def _contents(item: Any) -> Any:
    """Some of a dataset's items, in a form that ``==`` compares."""
    if isinstance(item, Mapping | list | tuple):
        return list(
            map(_contents, item.values() if isinstance(item, Mapping) else item)
        )
    array = np.asarray(item.detach().cpu().double() if is_tensor(item) else item)
    return None if array.dtype == object else array.tobytes()
