"""Where a classifier's own ``predict`` changes its label."""

from contextlib import suppress

import numpy as np

from .._chunks import rows_per_chunk
from .._inputs import take_rows
from .._inputs.classes import class_positions
from .._inputs.mixing import gather_cells, stack_rows
from .._model.predictions import declared_threshold, predict_labels
from .._model.readouts import Decisions, Probabilistic
from .._types import Array, Mask, Table
from .route import Route

# Rows are made from so many near the boundary, on either side; so many at a time.
_N_PARENTS, _N_MIXES, _N_ROUNDS = 32, 256, 6


def threshold_of(route: Route, table: Table, scores: Array) -> Array:
    """The natural value at which a classifier's label changes."""
    readout, model = route.readout, route.model
    outputs = model.output_classes or (model.classes,)
    if any(classes is None or len(classes) != 2 for classes in outputs):
        raise ValueError(
            "neutral='threshold' needs a classifier of two classes. Use "
            "neutral='prediction', or give a value."
        )
    thresholds = []
    for j in range(len(outputs)):
        claimed = _claimed_threshold(route, j if model.output_classes else None)
        values, is_second = _judged(route, table, scores, j)
        thresholds.append(_between(values, is_second, claimed))
        with suppress(Exception):  # made-up rows may be refused, or meet a rule
            closer = _closer(route, table, values, is_second, j)
            thresholds[j] = _between(*closer, claimed)
    if isinstance(readout, Probabilistic):
        return np.array([1 - thresholds[0], thresholds[0]])
    return np.array(thresholds)


def _judged(route: Route, table: Table, scores: Array, j: int) -> tuple[Array, Mask]:
    """For one output, each row's value, and whether it gets the second class."""
    model = route.model
    outputs = model.output_classes or (model.classes,)
    labels = predict_labels(model, table).reshape(len(scores), -1)[:, j]
    is_second = class_positions(np.asarray(outputs[j]), labels, "A prediction") == 1
    return route.readout.natural(scores)[:, j - len(outputs)], is_second


def _closer(
    route: Route, table: Table, values: Array, is_second: Mask, j: int
) -> tuple[Array, Mask]:
    """The same with rows that mix the cells of others, ever nearer to the boundary.

    A booster parts its training rows so well that none lies near its threshold.
    """
    rng = np.random.default_rng(0)
    for _ in range(_N_ROUNDS):
        order = np.argsort(values)
        low = order[~is_second[order]][-_N_PARENTS:]
        high = order[is_second[order]][:_N_PARENTS]
        kept = np.r_[low, high]
        table, values, is_second = take_rows(table, kept), values[kept], is_second[kept]
        if not (len(low) and len(high)):
            break
        n = min(_N_MIXES, rows_per_chunk(table.shape[1]))
        firsts, seconds = (rng.integers(len(own), size=(n, 1)) for own in (low, high))
        takes_first = rng.random((n, table.shape[1])) < rng.random((n, 1))
        mixes = gather_cells(table, np.where(takes_first, firsts, len(low) + seconds))
        more, more_labels = _judged(route, mixes, route.scores(mixes), j)
        table = stack_rows(route.model.schema, table, mixes)
        values, is_second = np.r_[values, more], np.r_[is_second, more_labels]
    return values, is_second


def _claimed_threshold(route: Route, output: int | None) -> float | None:
    """What the model's library says, on the natural scale; None if on another."""
    readout = route.readout
    has_probabilities = not isinstance(readout, Decisions)
    claim = declared_threshold(route.model, output)
    threshold, is_probability = claim or (0.5 * has_probabilities, has_probabilities)
    if is_probability:
        return threshold if has_probabilities else None
    if readout.method != "decision_function":
        return None
    return float(readout.natural(np.array([[threshold]]))[0, -1])


def _between(values: Array, is_second: Mask, claimed: float | None) -> float:
    """The value above which ``predict`` gives the second class.

    That is the claimed one, if the labels of these rows bear it out. Otherwise it lies
    between the highest value of the first class and the lowest of the second.
    """
    highest = values[~is_second].max(initial=-np.inf)
    lowest = values[is_second].min(initial=np.inf)
    slack = 1e-6 * np.abs(values).max()  # a model may compare in single precision
    if claimed is not None and highest - slack <= claimed <= lowest + slack:
        return claimed
    if highest <= lowest + slack and np.isfinite([highest, lowest]).all():
        middle = float(highest + lowest) / 2  # people choose round numbers
        shortest = (round(middle, digits) for digits in range(1, 5))
        return next((own for own in shortest if highest < own < lowest), middle)
    raise ValueError(
        "neutral='threshold' cannot be placed: on the rows of X, the model's predict "
        "does not change its label at one value of its output. Give neutral a value."
    )
