"""Steps that mix columns, of which nothing is known but what they return."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._engines.composed.steps import MIXED, Step, recoded
from .._engines.paths import Layout, Levels, differs
from .._inputs import Encoding, as_table, dense, own_copy, take_columns
from .._types import Array, Indices, Mask

_N_PROBES = 8
_MOST_CELLS = 2**22  # in the calls that find which inputs reach which outputs


@contextmanager
def between_rows() -> Iterator[None]:
    """Run the user's code on points of a path, and say so if it fails."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            "The model failed on a point between a baseline and a row: "
            f"{str(error)[:300].rstrip('.')}. If a numeric column holds codes or "
            "may only be whole, name it in categorical_features. If the model "
            "reads the frame's index, make that a column."
        ) from error


def read_step(step: Any, X: Any, output: Any, *, rounds: bool) -> Step:
    """The engine for a step that turns the sample ``X`` into ``output``.

    If it ``rounds``, real rows get the last digits that the step gives them.
    """
    source, target = (Encoding.of(data, finite=False) for data in (X, output))

    def function(
        points: Array,
        layout: Layout,
        known: Levels,
        wanted: Indices | None = None,
        *,
        singles: bool = False,
    ) -> tuple[Array, Levels]:
        own = replace(source, levels=layout.levels)
        X = own.decode(points, layout.flips, singles=singles)
        with between_rows(), np.errstate(all="ignore"):
            output = step.transform(X if layout.levels else own_copy(X))
            table = target.schema.read(output)
        levels = {**target.levels, **known}
        if wanted is not None and len(wanted) < table.shape[1]:
            table = take_columns(table, wanted)
            levels = {i: levels[k] for i, k in enumerate(wanted) if k in levels}
        outputs, encoding = replace(target, levels=levels).encode(table)
        return np.require(dense(outputs), requirements=["W", "O"]), encoding.levels

    inputs, outputs = (
        dense(encoding.encode(as_table(data))[0])
        for encoding, data in ((source, X), (target, output))
    )
    p, q = inputs.shape[1], outputs.shape[1]
    guess = np.full(q, MIXED), np.ones(p, dtype=bool)
    if _N_PROBES * p * max(p, q) <= _MOST_CELLS:
        layout = replace(Layout.plain(p), levels=source.levels, flips=np.ones(p, bool))
        with suppress(ValueError):  # it may refuse rows that are not real
            reaches = _reaches(lambda x: function(x, layout, {})[0], inputs, outputs)
            guess = _copies(reaches, inputs, outputs, source, target)
    return Step(function, *guess, source.singles & rounds)


def _reaches(function: Any, inputs: Array, outputs: Array) -> Mask:
    """Which outputs each input changes, of shape (p, q), on a few rows."""
    (n, p), q = inputs.shape, outputs.shape[1]
    rows = np.linspace(0, n - 1, _N_PROBES).astype(np.intp)
    changed = np.tile(inputs[rows], (p, 1, 1))
    for j, column in enumerate(inputs.T):
        values = np.unique(column)  # NaN, if there is any, comes last
        after = np.searchsorted(values, column[rows]) + 1 + len(values) // 3
        changed[j, :, j] = values[after % len(values)]
    images = function(changed.reshape(-1, p)).reshape(p, -1, q)
    # Beside a time stamp, a millionth of the value is half an hour.
    sizes = np.nan_to_num(np.abs(outputs[rows]), posinf=0)
    spreads = np.ptp(np.nan_to_num(outputs, posinf=0, neginf=0), axis=0)
    rounding = np.clip(1e-6 * spreads, 1e-12 * sizes, 1e-6 * sizes)
    return ~np.isclose(images, outputs[rows], 0, rounding, equal_nan=True).all(axis=1)


def _copies(
    reaches: Mask, inputs: Array, outputs: Array, source: Encoding, target: Encoding
) -> tuple[Indices, Mask]:
    """The input that each output mostly equals; and the inputs that do more."""
    sources = np.full(outputs.shape[1], MIXED)
    mixes = np.zeros(len(reaches), dtype=bool)
    for k, column in enumerate(outputs.T):
        candidates, is_copy = np.flatnonzero(reaches[:, k]), False
        for j in candidates.tolist() if len(candidates) else range(len(reaches)):
            if (j in source.levels) == (k in target.levels):
                own = recoded(column, target.levels.get(k), source.levels.get(j))
                same = ~differs(own, inputs[:, j])
                if same.all() or (same | np.isnan(inputs[:, j])).mean() > 0.9:
                    sources[k], is_copy = j, bool(same.all()) and len(candidates) < 2
                    break
        mixes[candidates] |= not is_copy
    return sources, mixes
