"""Choosing a model's readout, by comparing its outputs with one another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr, ndtri, softmax

from .._engines.tolerance import slack
from .._types import Array, Mask
from .predictor import Predictor
from .readouts import (
    Decisions,
    Margins,
    Probabilities,
    Readout,
    Regression,
    SeveralOutputs,
)

Function = Callable[[Array], Array]

# The links of the regressors in the known libraries, with their inverses.
_VALUE_LINKS: list[tuple[Function, Function]] = [
    (np.exp, np.log),
    (expit, logit),
    (lambda s: np.logaddexp(0, s), lambda v: np.log(np.expm1(v))),
    (lambda s: s * np.abs(s), lambda v: np.sign(v) * np.sqrt(np.abs(v))),
    (ndtr, ndtri),
    (lambda s: -np.expm1(-np.exp(s)), lambda v: np.log(-np.log1p(-v))),
    (np.reciprocal, np.reciprocal),
    (lambda s: s**-0.5, lambda v: v**-2.0),
]


def choose_readout(
    predictor: Predictor,
    target_transforms: Sequence[Any],
    sample: Any,
    *,
    output: str,
    smoothing: float = 0.0,
    floors: Sequence[float] = (),
) -> Readout:
    """Decide what to explain. ``sample`` is a valid input of the final estimator."""
    if predictor.hides_margin and (smoothing or floors):
        predictor = replace(predictor, margin=None)  # they act on what the user sees
    if predictor.value is not None:
        if output in ("probability", "logit"):
            raise ValueError(
                f"output={output!r} needs a classifier. If the model is a function "
                "that returns a probability or a logit, say so with `returns`."
            )
        values = _regression(predictor.value, predictor.margin, sample, output)
        values = _through_targets(values, target_transforms, sample)
        return replace(values, noun=predictor.noun)
    if predictor.probability is None and output in ("probability", "logit"):
        raise ValueError(
            f"output={output!r} needs a model with predict_proba. Calibrate it, or "
            "explain its decision values with output='auto'."
        )
    # To a readout, "auto" is the logit. Only `fit` tells whether votes are better.
    output = "auto" if output == "logit" else output
    readout: Readout
    if predictor.outputs and predictor.probability is not None:
        readout = _several_outputs(predictor, sample, output, smoothing)
    elif predictor.exclusive:
        readout = _classification(predictor, sample, output, smoothing)
    else:
        readout = _independent_classes(predictor, output)
    return readout.with_floors(floors) if floors else readout


def agree(linked: NDArray[Any], own: NDArray[Any], precision: float = 0.0) -> Mask:
    """The rows in which a margin, through its link, gives the model's own output."""
    eps = max(float(np.finfo(own.dtype).eps), precision)
    # Of two classes, the model may give the second's probability alone.
    linked = linked[:, -own.shape[1] :]
    return np.isclose(linked, own, max(1e-7, slack(200, eps)), slack(10, eps)).all(
        axis=1
    )


def as_scores(output: Any, n_rows: int) -> NDArray[np.floating[Any]]:
    """A model's output as floats of shape (n, K), keeping its precision."""
    scores = np.asarray(output)
    if scores.shape[:1] != (n_rows,) or scores.ndim > 2:
        raise ValueError(
            f"The model returned shape {scores.shape} for {n_rows} rows. It must "
            "return one value, or one row of values, for each row."
        )
    scores = scores.reshape(n_rows, -1)
    return scores if scores.dtype.kind == "f" else scores.astype(np.float64)


def untransformed(values: Any, transforms: Sequence[Any]) -> Any:
    """The prediction of a model that was trained on transformed targets."""
    for transform in transforms if len(values) else ():
        values = _call(transform.inverse_transform, as_scores(values, len(values)))
    return values


def _call(function: Callable[[Any], Any], X: Any) -> NDArray[Any]:
    return as_scores(function(X), np.shape(X)[0])


def _regression(
    value: Callable[[Any], Any],
    margin: Callable[[Any], Any] | None,
    sample: Any,
    output: str,
) -> Regression:
    values = _call(value, sample)
    readout = partial(
        Regression, method="predict", n_scores=values.shape[1], output=output
    )
    margins = values if margin is None else _call(margin, sample).astype(np.float64)
    if margin is None or margins.shape != values.shape:
        return readout(function=value)
    for to_value, to_score in [] if _close(margins, values) else _VALUE_LINKS:
        with np.errstate(all="ignore"):
            if _close(to_value(margins), values):
                return readout(
                    function=margin, own=value, to_value=to_value, to_score=to_score
                )
    if output == "margin":  # a reader may have to tell it from the prediction
        return readout(function=margin, method="decision_function")
    return readout(function=value)


def _through_targets(
    inner: Regression, transforms: Sequence[Any], sample: Any
) -> Regression:
    if not transforms:
        return inner

    def to_value(scores: Array) -> Array:
        return untransformed(inner.natural(scores), transforms)

    def own(X: Any) -> Array:
        return untransformed((inner.own or inner.function)(X), transforms)

    def to_score(values: Array) -> Array:
        for transform in reversed(transforms):
            values = _call(transform.transform, values)
        return values if inner.to_score is None else inner.to_score(values)

    scores = _call(inner.function, sample).astype(np.float64)
    values = to_value(scores)
    readout = partial(
        Regression, method="predict", n_scores=values.shape[1], output=inner.output
    )
    if values.shape == scores.shape and _close(to_value(_skew(scores)), _skew(values)):
        return readout(
            function=inner.function,
            own=inner.own and own,
            to_value=to_value,
            to_score=to_score,
        )
    # The transform mixes the outputs, so it is no link, but part of the model.
    return readout(function=own)


def _skew(values: Array) -> Array:
    """Shift each column's rows by a different amount."""
    return np.column_stack([np.roll(column, k) for k, column in enumerate(values.T)])


def _classification(
    predictor: Predictor, sample: Any, output: str, smoothing: float
) -> Readout:
    probability, margin = predictor.probability, predictor.margin
    if predictor.classes is not None and len(predictor.classes) < 2:
        raise ValueError("The classifier knows one class only: nothing to explain.")
    if margin is not None:
        margins = _call(margin, sample).astype(np.float64)
        common: dict[str, Any] = {
            "method": "decision_function",
            "n_scores": margins.shape[1],
            "output": output,
        }
        if probability is not None:
            probabilities = _call(probability, sample)
            if scale := _logit_scale(margins, probabilities, predictor.precision):
                return Margins(function=margin, own=probability, scale=scale, **common)
        # A margin taken from inside the model counts only if it leads to the outputs.
        if probability is None or (output == "margin" and not predictor.hides_margin):
            return Decisions(function=margin, **common)
    if probability is None:
        raise ValueError(
            "The model has neither predict_proba nor a decision_function with a value "
            "for each class, so there is no quantity to share out. DFAXExplainer needs "
            "only predict. A VotingClassifier needs voting='soft'."
        )
    probabilities = _call(probability, sample)
    if probabilities.min() < -1e-6 or probabilities.max() > 1 + 1e-6:
        raise ValueError(
            "The model's probabilities are not all between 0 and 1. If it returns "
            "logits or values, say so with `returns`."
        )
    return Probabilities(
        function=probability,
        method="predict_proba",
        n_scores=probabilities.shape[1],
        output=output,
        smoothing=smoothing,
    )


def _independent_classes(predictor: Predictor, output: str) -> Regression:
    """Each class has a logit of its own, and a sigmoid of that."""
    assert predictor.classes is not None and predictor.margin is not None
    return Regression(
        function=predictor.margin,
        own=predictor.probability,
        method="decision_function",
        n_scores=len(predictor.classes),
        output="margin" if output == "auto" else output,
        to_value=expit,
        to_score=logit,
    )


def _several_outputs(
    predictor: Predictor, sample: Any, output: str, smoothing: float
) -> SeveralOutputs:
    assert predictor.probability is not None
    if _call(predictor.probability, sample).shape[1] != sum(predictor.widths):
        raise ValueError(
            "The model's predict_proba does not give the probability of every class of "
            "every output. Explain one output, with a callable that returns them."
        )
    common: dict[str, Any] = {
        "function": predictor.probability,
        "method": "predict_proba",
        "output": output,
    }
    parts = (
        Probabilities(n_scores=width, smoothing=smoothing, **common)
        for width in predictor.widths
    )
    return SeveralOutputs(n_scores=sum(predictor.widths), parts=tuple(parts), **common)


def _logit_scale(
    margins: Array, probabilities: NDArray[Any], precision: float
) -> float | None:
    """The factor that makes margins the logits of these probabilities, if any."""
    if margins.shape[1] == 1:
        margins, p = np.hstack([0 * margins, margins]), probabilities[:, -1:]
        probabilities = np.hstack([1 - p, p])
    if margins.shape != probabilities.shape:
        return None
    scales = [1.0]
    unsaturated = probabilities.min(axis=1) > 1e-4
    if unsaturated.any():
        x = np.diff(margins[unsaturated]).ravel()
        y = np.diff(np.log(probabilities[unsaturated].astype(np.float64))).ravel()
        estimate = float(np.linalg.lstsq(x[:, None], y)[0][0])
        scales += [round(estimate, 4), estimate]
    eps = max(float(np.finfo(probabilities.dtype).eps), precision)
    tolerance = np.clip(50 * eps, 1e-9, 0.02)
    for scale in scales:
        error = np.abs(softmax(scale * margins, axis=1) - probabilities).max()
        if scale > 0 and error <= tolerance:
            return scale
    return None


def _close(a: Array, b: Array) -> bool:
    """Equal to a share of their spread, or to their own rounding."""
    eps = max(np.finfo(values.dtype).eps for values in (a, b))
    allowed = np.minimum(2e-5 * np.abs(b), 2e-5 * np.ptp(b) + 256 * eps * np.abs(b))
    return bool((np.abs(a - b) <= allowed).all())
