"""The neutral value, and the weights that make some rows average to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._inputs import Schema, dense, distinct_rows, take_rows
from .._inputs.classes import class_positions
from .._inputs.labels import by_name
from .._model.readouts import Decisions, Probabilistic, Readout, SeveralOutputs
from .._reference import (
    NeutralityWarning,
    NeutralWeights,
    Support,
    auto_quantile,
    mass_support,
    near_weights,
    neutral_weights,
)
from .._types import Array, Indices, Table
from .._warnings import warn
from .context import Context
from .loss import OUTCOMES
from .route import Route
from .threshold import threshold_of

_SMALL_GROUP = 10
_LARGEST_OUTPUT = 1e150


@dataclass(frozen=True, eq=False)
class Population:
    """Rows, with the model's scores for them and their frequencies."""

    table: Table
    scores: Array
    frequencies: Array

    def take(self, rows: Indices) -> "Population":
        if len(rows) == len(self.scores) and (np.diff(rows) > 0).all():
            return self
        table = take_rows(self.table, rows)
        return Population(table, self.scores[rows], self.frequencies[rows])

    def mean(self, values: Array) -> Array:
        return self.frequencies @ values / self.frequencies.sum()

    def merged(self, weights: NDArray[Any]) -> Support:
        """The distinct rows that have weight, in canonical order."""
        rows = np.flatnonzero(weights)
        some = self.take(rows)
        shares = weights[rows] / weights.sum()
        first, totals = distinct_rows(some.table, shares, some.scores[:, -1])
        return Support(rows[first], totals)


@dataclass(frozen=True, eq=False)
class Neutrality:
    """A population weighted to be neutral. Values are on the natural scale."""

    population: Population
    asked: Array
    reached: Array
    gaps: Array
    solution: NeutralWeights

    @classmethod
    def solve(
        cls,
        population: Population,
        readout: Readout,
        neutral: Array,
        quantile: float | str = "auto",
        *,
        movable: bool = True,
        by_class: bool = False,
    ) -> "Neutrality":
        """Kernel weights (eq. 19), projected to exact neutrality (eq. 20).

        If ``by_class``, the projection is left for when a class is explained, provided
        that each class has rows on both sides of its neutral value.
        """
        frequencies = population.frequencies
        outputs = readout.constrained(population.scores)
        centre = readout.constrained_of(neutral[None])
        kernel_gaps, gaps = _kernel_gaps(population, readout, neutral), outputs - centre
        if isinstance(quantile, str):
            quantile = auto_quantile(frequencies.sum())
        if by_class:
            solution = near_weights(kernel_gaps, frequencies, quantile)
            weighted = gaps[solution.weights > 0]
            if ((weighted.min(axis=0) <= 0) & (weighted.max(axis=0) >= 0)).all():
                return cls(population, neutral, neutral, gaps, solution)
        solution = neutral_weights(
            kernel_gaps,
            gaps,
            frequencies,
            quantile,
            movable=movable,
            scale=np.abs(outputs).max(axis=0),
        )
        reached = neutral
        if solution.moved:
            centre = (solution.weights @ outputs)[None]
            reached = readout.natural_of(centre)[0]
        return cls(population, neutral, reached, outputs - centre, solution)

    def full(self) -> Support:
        return self.population.merged(self.solution.weights)

    def heaviest(self, mass: float) -> Support:
        frequencies = self.population.frequencies
        kept = mass_support(self.solution.weights, self.gaps, frequencies, mass)
        return self.population.merged(
            np.bincount(kept.rows, kept.weights, len(self.gaps))
        )


def plain_weights(
    population: Population, readout: Readout, neutral: Array, quantile: float
) -> Array:
    """The kernel's weights, without the projection that makes them neutral."""
    gaps = _kernel_gaps(population, readout, neutral)
    return near_weights(gaps, population.frequencies, quantile).weights


def _kernel_gaps(population: Population, readout: Readout, neutral: Array) -> Array:
    return readout.position(population.scores) - readout.position_of(neutral[None])


def check_sizes(training: Population, schema: Schema) -> None:
    """Refuse outputs whose squares overflow, and name the likely cause."""
    row = np.abs(training.scores).max(axis=1).argmax()
    if (size := np.abs(training.scores[row]).max()) > _LARGEST_OUTPUT:
        cells = pd.Series(
            np.asarray(dense(take_rows(training.table, [row])), object)[0]
        )
        column = pd.to_numeric(cells, errors="coerce").abs().fillna(0).argmax()
        raise ValueError(
            f"The model returns {size:.3g} for row {row} of X, whose column "
            f"{schema.names[column]!r} holds {cells[column]!r}. The limit is "
            f"{_LARGEST_OUTPUT:.0e}: correct that value, or leave the row out."
        )


def neutral_source(
    neutral: Any, route: Route, training: Population, y: Any, target: int | None
) -> Array:
    """A natural value for each row, such that their mean is the neutral one.

    ``target`` is the position of the explainer's own class, if it names one.
    """
    readout, classes = route.readout, route.model.classes
    predictions = readout.natural(training.scores)
    if isinstance(neutral, str) and neutral == "threshold":
        return np.broadcast_to(
            threshold_of(route, training.table, training.scores), predictions.shape
        )
    if not isinstance(neutral, str):
        names = classes if isinstance(readout, Probabilistic) else route.model.y_names
        neutral = by_name(names, neutral, "neutral")
        value = _given_value(neutral, readout, training.mean(predictions), target)
        return np.broadcast_to(value, predictions.shape)
    if neutral == "prediction":
        return predictions
    if isinstance(readout, Decisions):
        raise ValueError(
            "neutral='outcome' needs probabilities, and the model gives only decision "
            "values. Use neutral='prediction', or a value: 0 is the decision boundary."
        )
    if y is None:
        raise ValueError("neutral='outcome' needs y: call fit(X, y).")
    if classes is None and not route.model.output_classes:
        labels = route.model.library.class_labels()
        if labels is not None and len(labels) == 2:  # it gives the second's chance
            y = class_positions(labels, y, "y")
        elif route.model.noun not in OUTCOMES:
            raise ValueError(
                "neutral='outcome' is the mean of y, but the model's output is on a "
                f"scale of its own: the {route.model.noun}. Use neutral='prediction'."
            )
    if np.ndim(y) > 1:
        y = by_name(route.model.y_names, y, "y")
    if classes is not None and route.model.predictor.exclusive:
        labels = class_positions(classes, y, "y")
        return np.eye(len(classes))[labels]
    if outputs := route.model.output_classes:
        labels = np.asarray(dense(y)).T
        one_hot = (
            np.eye(len(c))[class_positions(c, own, "y")]
            for c, own in zip(outputs, labels)
        )
        return np.hstack([part[:, part.shape[1] == 2 :] for part in one_hot])
    outcomes = np.asarray(y, dtype=np.float64).reshape(len(predictions), -1)
    if outcomes.shape != predictions.shape or not np.isfinite(outcomes).all():
        raise ValueError(
            f"neutral='outcome' needs a finite y with {predictions.shape[1]} "
            "column(s), one for each of the model's outputs."
        )
    return outcomes


def _given_value(
    neutral: Any, readout: Readout, mean: Array, target: int | None
) -> Array:
    value, width = np.atleast_1d(np.asarray(neutral, dtype=np.float64)), len(mean)
    is_probability = isinstance(readout, Probabilistic)
    if value.shape == (1,) and is_probability and (width == 2 or target is not None):
        # The other classes share the rest, as they share the mean prediction.
        is_own = np.arange(width) == (1 if target is None else target)
        others = np.where(is_own, 0, np.maximum(mean, 1e-300))
        value = np.where(is_own, value, (1 - value) * (others / others.sum()))
    elif value.shape == (1,) and isinstance(readout, Decisions | SeveralOutputs):
        value = value.repeat(width)
        if isinstance(readout, SeveralOutputs) and width == len(readout.parts):
            # Each column is a second class's, and the target may be a first.
            is_first = 2 * np.arange(width) == target
            value = np.where(is_first, 1 - value, value)
    if value.shape != (width,) or not np.isfinite(value).all():
        raise ValueError(f"neutral must be {width} finite value(s), got {neutral!r}.")
    if is_probability and (value.min() < 0 or abs(value.sum() - 1) > 1e-6):
        raise ValueError(
            "neutral must be a probability, or probabilities with sum 1, for a "
            f"classifier; got {neutral!r}."
        )
    return value / value.sum() if is_probability else value


def in_user_units(natural: Array, readout: Readout, target: int | None = None) -> Any:
    """A natural value as ``neutral`` takes it: a float wherever one will do."""
    if isinstance(readout, Probabilistic) and len(natural) == 2:
        return float(natural[1 if target is None else target])
    return float(natural[0]) if len(natural) == 1 else natural


def unreachable(
    group: Population, readout: Readout, neutral: Any, where: str, target: int | None
) -> ValueError:
    """The error for a given value that no weighting of the rows averages to."""
    values = readout.natural(group.scores[group.frequencies > 0])
    low, high = (_format(v, readout, target) for v in (values.min(0), values.max(0)))
    return ValueError(
        f"neutral={neutral!r} is out of reach{where}: no weighting of the training "
        f"rows averages to it. The model's outputs for them run from {low} to {high}."
    )


def warn_if_not_neutral(
    fits: list[Neutrality],
    readout: Readout,
    context: Context,
    target: int | None = None,
) -> None:
    """Warn, once, of references that are not what was asked for."""
    moved = [code for code, fit in enumerate(fits) if fit.solution.moved]
    small = [
        code
        for code, fit in enumerate(fits)
        if context.columns and fit.population.frequencies.sum() < _SMALL_GROUP
    ]
    messages = []
    frequencies = np.concatenate([fit.population.frequencies for fit in fits])
    if frequencies.sum() < min(2, np.count_nonzero(frequencies) / _SMALL_GROUP):
        small = []
        messages.append(
            f"sample_weight adds up to {frequencies.sum():.3g}, but weights count "
            "rows, so the bandwidth is set for that many. Scale them to a mean of 1."
        )
    if small:
        messages.append(
            f"There are fewer than {_SMALL_GROUP} rows{context.describe(small)}: too "
            "few for a neutral reference. Merge them with others."
        )
    if moved:
        first = fits[moved[0]]
        asked, reached = (
            _format(v, readout, target) for v in (first.asked, first.reached)
        )
        messages.append(
            "No broad weighting of the training rows averages to the neutral value"
            f"{context.describe(moved)}, so it was moved toward the mean output, from "
            f"{asked} to {reached}"
            f"{' in the first of them' if len(moved) > 1 else ''}. Attributions add up "
            "against the value reached; see diagnostics_."
        )
    if messages:
        warn(" ".join(messages), NeutralityWarning)


def _format(natural: Array, readout: Readout, target: int | None) -> str:
    value = np.asarray(in_user_units(natural, readout, target))
    return np.array2string(value, threshold=10, formatter={"all": "{:.6g}".format})
