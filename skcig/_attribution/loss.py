"""A loss against the rows' outcomes, in the place of a target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from .._engines.links import Blocks, Logits, ScoreLink, series
from .._engines.losses import BinaryLogProbabilities, LogProbabilities, Loss
from .._engines.objective import Objective
from .._explanation._scales import LOSSES
from .._inputs import dense, take_rows
from .._inputs.classes import class_positions, split_target
from .._inputs.rows import spread
from .._model.readouts import (
    Margins,
    Probabilistic,
    Probabilities,
    Readout,
    Regression,
    SeveralOutputs,
)
from .._parameters import check_choice
from .._types import Array, Indices, Table
from .._warnings import warn
from .route import Route
from .targets import Targets

#: What a regressor's output must be for its distance from y to mean something.
OUTCOMES = ("prediction", "survival time")
_N_ROWS = 256


@dataclass(frozen=True, eq=False)
class Outcomes(Targets):
    """A classifier's ``chosen`` are the true classes; a regressor has ``values``."""

    loss: str = "log_loss"
    values: Array | None = None

    @classmethod
    def read(cls, route: Route, y: Any, loss: str, target: Any, n: int) -> "Outcomes":
        """``target`` picks the output, of a model that has several."""
        readout = route.readout
        loss = _check_loss(loss, readout)
        y = np.atleast_1d(np.asarray(dense(y), dtype=object if _is_list(y) else None))
        if len(y) != n:
            raise ValueError(f"X has {n} rows, but y has {len(y)}.")
        if pd.isna(y).any():
            raise ValueError("y has missing values. Leave out the rows that have none.")
        if isinstance(readout, Regression):
            chosen = Targets.of(route, target, None, n).chosen
            values = _numbers(_column(y, chosen, readout.n_scores), loss)
            return cls(chosen, loss=loss, values=values)
        outputs: Any = route.model.output_classes or (route.model.classes,)
        output = split_target(target, len(outputs))[0] if len(outputs) > 1 else 0
        labels = _column(y, np.full(n, output), len(outputs))
        first = sum(map(len, outputs[:output]))
        chosen = first + class_positions(outputs[output], labels, "y")
        return cls(chosen, output=output if len(outputs) > 1 else None)

    def __getitem__(self, rows: Indices | slice) -> "Outcomes":
        values = None if self.values is None else self.values[rows]
        return replace(self, chosen=self.chosen[rows], values=values)

    def objective(self, readout: Readout) -> Objective:
        if self.values is not None:
            plain = replace(readout, output="auto").objective(self.chosen, None)
            return Loss(
                plain.contrast, plain.link, name=self.loss, outcomes=self.values
            )
        link, n_classes = _log_probabilities(readout)
        return Objective(-1.0 * (self.chosen[:, None] == np.arange(n_classes)), link)

    def check(self, route: Route, baseline_scores: Array, table: Table) -> None:
        """Refuse predictions for which the loss is not defined, or warn of them."""
        if self.values is not None and len(self.values) >= 5:
            rows = spread(len(self.values), _N_ROWS)
            own = route.readout.natural(route.scores(take_rows(table, rows)))
            own = own[np.arange(len(rows)), self.chosen[rows]]
            _warn_if_logarithms(own, self.values[rows])
            if route.model.calling.returns == "auto" and self.loss == "squared_error":
                _warn_if_logits(own, self.values[rows])
        if self.loss != "poisson" or not table.shape[0]:
            return
        scores = np.vstack([baseline_scores, route.scores(table)])
        predictions = route.readout.natural(scores)[:, np.unique(self.chosen)]
        if (predictions <= 0).any():
            raise ValueError(
                "loss='poisson' needs positive predictions, and the model predicts "
                f"{predictions.min():.3g} for a row or a baseline. Use "
                "loss='squared_error'."
            )

    def name(self, route: Route, versus: Any) -> str:
        return LOSSES[self.loss]


def _warn_if_logarithms(predictions: Array, y: Array) -> None:
    """A model that was trained on log(y) has a huge loss, which no feature moves."""
    if y.min() < 0:
        return
    loss = np.mean((predictions - y) ** 2)
    for log in (np.log1p, np.log, np.log10)[: 3 if y.all() else 1]:
        if np.mean((predictions - log(y)) ** 2) < min(log(y).var(), loss / 10):
            warn(
                "The model's predictions are far nearer to the logarithm of y than to "
                "y. Pass y on the scale on which the model was trained."
            )
            return


def _warn_if_logits(predictions: Array, y: Array) -> None:
    """One column of a network does not show what it is, but beside y it may."""
    if {*y} == {0, 1} and np.mean(np.abs(predictions - 0.5) > 1.5) > 0.1:
        warn(
            "y holds two classes, and the model's output, which is taken for a value, "
            "lies far outside 0 to 1. For the log loss of a logit, pass "
            "returns='logit'; for the squared error, returns='value'."
        )


def check_output_name(names: Any, y: Any, target: Any) -> None:
    """Refuse a lone column of outcomes that is named after another output."""
    if names is None:
        return
    (name, *_) = getattr(y, "columns", [getattr(y, "name", None)])
    index = target[0] if isinstance(target, tuple) else target
    if name in names and np.ndim(index) == 0 and names.index(name) != index:
        raise ValueError(
            f"y is the outcome {name!r}, which is output {names.index(name)}, but "
            f"target is {target!r}."
        )


def _check_loss(loss: str, readout: Readout) -> str:
    check_choice("loss", loss, ("auto", *LOSSES))
    if isinstance(readout, Regression) and readout.noun not in OUTCOMES:
        raise ValueError(
            "A loss compares predictions with y, but the model's output is on a scale "
            f"of its own: the {readout.noun}. Leave y out, and call explain; or if "
            "that is a probability, pass returns='probability'."
        )
    if isinstance(readout, Regression) and readout.method == "predict":
        if loss == "log_loss":
            raise ValueError(
                "loss='log_loss' needs a classifier. If the model is a function that "
                "returns a probability or a logit, say so with `returns`."
            )
        return "squared_error" if loss == "auto" else loss
    if isinstance(readout, Regression) and readout.to_value is expit:
        raise ValueError(
            "A loss needs classes that exclude each other, and each of the model's has "
            "a sigmoid of its own. Pass a function that returns the logit of one, with "
            "returns='logit'."
        )
    if not isinstance(readout, Probabilistic | SeveralOutputs):
        raise ValueError(
            "A loss needs predictions or probabilities, but the explainer has only "
            f"the model's {readout.name}. Fit it with output='auto', or calibrate the "
            "model."
        )
    if loss not in ("auto", "log_loss"):
        raise ValueError(f"loss={loss!r} needs a regressor. Use loss='log_loss'.")
    return "log_loss"


def _log_probabilities(readout: Any) -> tuple[ScoreLink, int]:
    """The link to the logarithm of each class's probability, and how many there are."""
    if isinstance(readout, SeveralOutputs):
        links, counts = zip(*map(_log_probabilities, readout.parts))
        widths = tuple(part.n_scores for part in readout.parts)
        return Blocks(links, widths, counts), sum(counts)
    kind = BinaryLogProbabilities if readout.n_scores == 1 else LogProbabilities
    if isinstance(readout, Margins):
        return kind(readout.scale), readout.n_classes
    assert isinstance(readout, Probabilities)
    logits = Logits(0.0, max(readout.floor, readout.smoothing / readout.n_classes))
    link = series(logits, kind()) if readout.n_scores == 1 else logits
    return link, readout.n_classes


def _is_list(y: Any) -> bool:
    """Labels in a list keep their own types, where NumPy would make them all text."""
    return isinstance(y, list | tuple)


def _column(y: Any, columns: Indices, n_outputs: int) -> Any:
    """Each row's outcome, from one column or from one for each output."""
    if y.size == len(y):
        return y.ravel()
    if y.shape[1:] != (n_outputs,):
        raise ValueError(
            f"The model has {n_outputs} output(s), but y has shape {y.shape}."
        )
    return y[np.arange(len(y)), columns]


def _numbers(y: Any, loss: str) -> Array:
    try:
        values = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The model is a regressor, so y must hold numbers: {error}."
        ) from error
    if not np.isfinite(values).all():
        raise ValueError("y has infinite values.")
    if loss == "poisson" and (values < 0).any():
        raise ValueError(
            f"loss='poisson' needs y of 0 or more, got {values.min():.3g}."
        )
    return values
