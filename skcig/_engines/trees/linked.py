"""Attributions under a link: the crossings of all trees, merged in time order.

Each instant's shares of the scores are carried through the link by its mean slope
across that instant's jump.
"""

from collections.abc import Iterator

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..._models.links import Link
from .arrays import Forest
from .buffers import (
    EVENT_PATH_SHIFT,
    EVENT_TIME_SHIFT,
    Block,
    Events,
    Scratch,
    empty_events,
)
from .crossings import walk
from .routing import kernel

#: The most numbers, events times scores, to aim for in a chunk.
CHUNK = 2**18

MOST_PATHS = 2 ** (64 - int(EVENT_PATH_SHIFT))
POSITION = uint64(2 ** int(EVENT_TIME_SHIFT) - 1)
NO_INSTANT = ~uint64(0)


def walk_linked(
    forest: Forest,
    block: Block,
    scratch: Scratch,
    totals: NDArray[np.float64],
    link: Link,
    origins: NDArray[np.float64],
) -> None:
    """Add the block's credits to ``totals``; ``origins`` are its baselines' scores."""
    for rows, baselines, events in _chunks(forest, block, scratch, totals):
        keys = np.sort(events.keys[: events.size[0]])
        before, after = np.empty((2, len(keys), origins.shape[1]))
        paths = np.empty(len(keys), np.intp)
        n = _list_instants(
            forest, events, keys, origins[baselines], before, after, paths
        )
        if n == 0:
            continue
        weights, contrast = block.weights[baselines], block.contrast[rows]
        if len(contrast) == 1:
            contrast = np.broadcast_to(contrast, before[:n].shape)
        else:
            contrast = contrast.take(paths[:n] // len(weights), axis=0)
        slopes = link.mean_slope(before[:n], after[:n], contrast)
        slopes = np.require(slopes, np.float64, ["C", "W"])
        _credit_events(forest, events, keys, slopes, weights, totals[rows])


def _chunks(
    forest: Forest, block: Block, scratch: Scratch, totals: NDArray[np.float64]
) -> Iterator[tuple[slice, slice, Events]]:
    """Record the paths in order, as many at a time as there is room for.

    How many events a path has is known only afterwards, so each chunk is sized by
    the one before it, and is tried again if it overflows.
    """
    n, m = len(block.rows), len(block.weights)
    events = empty_events(max(CHUNK // len(forest.intercept), 1))
    done, per_path = 0, 4.0 * len(forest.roots) * max(forest.depth, 1)
    while done < n * m:
        room = int(np.clip(0.7 * len(events.keys) / per_path, 1, MOST_PATHS))
        row, first = divmod(done, m)
        rows = slice(row, row + (max(room // m, 1) if first == 0 else 1))
        baselines = slice(first, first + room)
        part = block._replace(
            rows=block.rows[rows],
            starts=np.ascontiguousarray(block.starts[:, baselines]),
            weights=block.weights[baselines],
        )
        events.size[0] = 0
        walk(forest, part, scratch, totals, events)
        n_paths, count = len(part.rows) * len(part.weights), int(events.size[0])
        per_path = max(count / n_paths, per_path / 2, 1.0)
        if count <= len(events.keys):
            yield rows, baselines, events
            done += n_paths
        elif n_paths == 1:
            events = empty_events(2 * count)


@kernel
def _list_instants(
    forest: Forest,
    events: Events,
    keys: NDArray[uint64],
    origins: NDArray[np.float64],
    before: NDArray[np.float64],
    after: NDArray[np.float64],
    paths: NDArray[np.intp],
) -> int:
    """Write each instant's path and its scores on either side; return their number.

    Shapley values add up, so an instant's events add up to its jump.
    """
    i, instant = -1, NO_INSTANT
    for key in keys:
        if key >> EVENT_TIME_SHIFT != instant:
            i, instant = i + 1, key >> EVENT_TIME_SHIFT
            paths[i] = key >> EVENT_PATH_SHIFT
            if i == 0 or paths[i] != paths[i - 1]:
                scores = origins[paths[i] % len(origins)]
            else:
                scores = after[i - 1]
            for k in range(len(scores)):
                before[i, k] = after[i, k] = scores[k]
        leaf, share = events.leaves[key & POSITION], events.shares[key & POSITION]
        for k in range(forest.values.shape[1]):
            after[i, forest.outputs[leaf] + k] += share * forest.values[leaf, k]
    return i + 1


@kernel
def _credit_events(
    forest: Forest,
    events: Events,
    keys: NDArray[uint64],
    slopes: NDArray[np.float64],
    weights: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> None:
    i, instant = -1, NO_INSTANT
    for key in keys:
        if key >> EVENT_TIME_SHIFT != instant:
            i, instant = i + 1, key >> EVENT_TIME_SHIFT
        row, baseline = divmod(np.int64(key >> EVENT_PATH_SHIFT), len(weights))
        e = key & POSITION
        leaf, credit = events.leaves[e], 0.0
        for k in range(forest.values.shape[1]):
            credit += slopes[i, forest.outputs[leaf] + k] * forest.values[leaf, k]
        totals[row, events.players[e]] += weights[baseline] * events.shares[e] * credit
