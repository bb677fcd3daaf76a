"""Black boxes, for the parts of a model that can only be called."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._engines.blackbox import BlackBoxEngine
from .._engines.paths import Layout
from .._inputs import Encoding, own_copy
from .._inputs.classes import class_positions
from .._model import pieces
from .._model.anatomy import Anatomy, run_steps
from .._model.casts import cast_to_codes
from .._model.codes import takes_as_codes
from .._model.library import Library, library_of
from .._model.outputs import as_scores
from .._model.pipelines import encoded_columns
from .._model.sentinels import sentinels_before, sentinels_of
from .._model.space import Block, Space, StepCache
from .._model.trust import is_trusted
from .._types import Array, Indices, Mask, Matrix
from .._warnings import warn
from .checking import Final
from .mixing import between_rows
from .parts import Part, Stage, kind_of


def opaque_model(
    steps: Sequence[Any], final: Final, X: Any, guesses: bool, **fields: Any
) -> Part:
    """Some steps and the model after them, as one black box."""

    def function(X: Any) -> Any:
        return final.readout.function(run_steps(steps, X))

    return _black_box(
        function, steps, final.library, X, guesses, discrete=final.discrete, **fields
    )


def opaque_member(piece: pieces.Model, X: Any, name: str, guesses: bool) -> Part:
    """One method of a member, as a black box."""
    inner, reason = Anatomy.of(piece.estimator), f"only its {piece.method} is known"
    stages = (Stage(name, kind_of(piece.estimator), "blackbox", reason),)
    function, library = partial(call_member, piece), library_of(inner.final)
    return _black_box(function, inner.steps, library, X, guesses, stages=stages)


def call_member(piece: pieces.Model, X: Any) -> Any:
    """What a piece stands for, by the member's own method."""
    model = piece.estimator
    output = getattr(model, piece.method)(own_copy(X))
    if piece.method == "predict" and is_classifier(model):
        output = class_positions(model.classes_, output, "The member's prediction")
    output = as_scores(output, np.shape(X)[0])
    is_binary = piece.method == "predict_proba" and output.shape[1] == 2
    return output[:, 1:] if is_binary else output


def _black_box(
    function: Callable[[Any], Any],
    steps: Sequence[Any],
    library: Library,
    X: Any,
    guesses: bool,
    *,
    interpolates: bool = False,
    codes: Indices | None = None,
    discrete: Mask | bool = False,
    **fields: Any,
) -> Part:
    """``codes`` flip, as do the columns that a step or the model takes as levels."""
    encoded = encoded_columns(steps, library, X, guesses)
    if not interpolates:  # a model with gradients takes any number
        encoded |= takes_as_codes(function, X, encoded | discrete)
        if not is_trusted(library.model):
            encoded |= _cast_for_certain(function, X, encoded | discrete)
    if codes is not None:
        encoded[codes] = True
    interpolates = interpolates and not encoded.any()
    block = Block.of(X, np.flatnonzero(encoded), interpolates=interpolates)
    later = sentinels_of(library, run_steps(steps, X))
    block = replace(block, sentinels=sentinels_before(steps, X, later))
    n_scores = as_scores(function(X), np.shape(X)[0]).shape[1]

    def scores(points: Matrix, layout: Layout) -> Array:
        X = Encoding(block.encoding.schema, layout.levels).decode(points, layout.flips)
        with between_rows():
            scores = as_scores(function(X), points.shape[0]).astype(np.float64)
            if not np.isfinite(scores).all():
                raise ValueError("it returned NaN or infinity")
        return scores

    sample, _ = Space((block,)).points(StepCache(X), {})
    return Part.of(BlackBoxEngine(scores, sample), block, n_scores, **fields)


def _cast_for_certain(function: Callable[[Any], Any], X: Any, known: Mask) -> Mask:
    found, doubtful = cast_to_codes(function, X, known)
    if doubtful.any():
        warn(
            "The model's output jumps at each whole number of its columns "
            f"{np.flatnonzero(doubtful).tolist()}. They are taken for quantities. If "
            "they are codes, as for an embedding, name them in categorical_features."
        )
    return found
