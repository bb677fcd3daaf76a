"""Comparing what a reader made of a model with the model itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from .._engines.base import UnsupportedModelError
from .._engines.links import Affine, Elementwise, Softmax
from .._engines.paths import Layout
from .._engines.tolerance import slack
from .._inputs import as_table, dtypes_of
from .._model.columnwise import width
from .._model.library import Library
from .._model.outputs import as_scores
from .._model.pieces import Description
from .._model.readouts import Readout
from .._model.sentinels import declared_sentinels
from .._model.trust import is_altered
from .._types import Array, Mask, Matrix
from .parts import Part, Stage, kind_of

# Rounding in one stage can send a few rows across a split in the next. They are
# caught, and given to the black box, when they are explained.
_MOST_MISSED = 0.05

_STOPS = "its gradient jumps or is expensive, so its paths are refined only to tol"


@dataclass(frozen=True, eq=False)
class Final:
    """A model with no steps before it, and the call whose scores are wanted.

    The columns of its input that are ``discrete`` are never tried between levels.
    """

    library: Library
    readout: Readout
    name: str
    discrete: Mask | bool = False

    def piece_of(self, description: Description) -> Description:
        if not isinstance(description, Mapping):
            return description
        if (method := self.readout.method) not in description:
            raise UnsupportedModelError(f"its reader does not describe {method}")
        return description[method]

    def stage(self, engine: str, reason: str = "", **flags: bool) -> Stage:
        return Stage(self.name, kind_of(self.library.model), engine, reason, **flags)


def checked(part: Part, final: Final, X: Any) -> Part:
    """The part, with the model's own stage, if it gives the model's scores for X."""
    real = as_scores(final.readout.function(X), np.shape(X)[0])
    if part.n_scores != real.shape[1]:
        raise UnsupportedModelError(
            f"the model returns {real.shape[1]} scores a row, but its parameters give "
            f"{part.n_scores}"
        )
    is_leaf, altered = not part.stages, is_altered(final.library.model)
    # A product in single precision becomes double if only the intercept is.
    is_single = part.engine.is_affine and set(dtypes_of(as_table(X))) == {
        np.dtype("f4")
    }
    eps = max(np.finfo(real.dtype).eps, is_single * np.finfo(np.float32).eps)
    part = replace(part, precision=max(part.precision, float(eps)))
    codes = np.zeros(width(X), dtype=bool)
    if is_leaf and part.is_direct and not part.engine.has_gradient:
        codes[list(final.library.categories(X))] = True
    part = part.marked(codes, declared_sentinels(final.library, X))
    points, layout = part.locate(X)
    own, options = part.engine.scores(points, layout), [part]
    if part.engine.is_affine:  # take the intercept from wherever the model keeps it
        gap = (real - own).mean(axis=0)
        options = [part.linked(Affine(np.eye(len(gap)), gap), len(gap))]
    if final.readout.method == "predict_proba":  # it may be read as far as its margin
        for link in (Elementwise(expit), Softmax(1.0)):
            linked = part.linked(link, part.n_scores)
            options.append(replace(linked, can_be_certain=False))
    for option in options:
        missed = disagreements(option, points, layout, real, np.ptp(real)).mean()
        if missed <= (0 if is_leaf or altered else _MOST_MISSED):
            stops = is_leaf and getattr(part.engine, "stops_at_tol", False)
            takes_steps = is_leaf and part.engine.takes_steps
            stage = final.stage(part.name, _STOPS * stops, takes_steps=takes_steps)
            stages = (stage, *part.stages)
            return replace(option, stages=stages, is_guess=part.is_guess or altered)
    raise UnsupportedModelError(_difference(part, final, own, real))


def disagreements(
    part: Part, points: Matrix, layout: Layout, real: Any, spread: float
) -> Mask:
    """The points at which an engine is not the model, whose scores there are ``real``.

    The difference allowed follows the spread of the scores. Their size counts only
    for as much as it must, in the precision that the model computes in.
    """
    engine, eps = part.engine, max(np.finfo(real.dtype).eps, part.precision)
    errors = np.abs(engine.scores(points, layout) - real)
    allowed = max(engine.mismatch, slack(100, eps)) * spread
    doubtful = np.flatnonzero(~(errors <= allowed).all(axis=1))
    missed = np.zeros(len(real), dtype=bool)
    if len(doubtful):
        size = np.maximum(
            engine.magnitude(points[doubtful], layout), np.abs(real).max()
        )
        allowed += max(engine.rounding, slack(16, eps)) * size
        missed[doubtful] = ~(errors[doubtful] <= allowed).all(axis=1)
    return missed


def _difference(part: Part, final: Final, own: Array, real: Any) -> str:
    if final.readout.method == "predict_proba" and not (
        0 <= own.min() <= own.max() <= 1
    ):
        return (
            "the model's probabilities are not the sigmoid or softmax of its margins "
            "(output='margin' explains those exactly)"
        )
    return (
        f"the {part.name} engine's copy of the model differs from the model by up to "
        f"{np.abs(own - real).max():.3g} on the rows of fit: a setting, or a subclass, "
        "changes how it predicts"
    )
