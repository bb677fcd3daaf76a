"""Choosing a model's engine, and checking the engine against the real model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._inputs import Table
from .._models.affine import probe_affine
from .._models.path_model import Located, PathModel
from .._models.readouts import Probabilities
from .._models.space import Affine, Space
from .base import Engine, SmoothEngine, UnsupportedModelError
from .blackbox import BlackBoxEngine
from .kernel import read_kernel
from .linear import LinearEngine, read_linear
from .network import read_network
from .pullback import PullbackEngine
from .torch import read_torch
from .trees import categorical_columns, read_trees

ENGINES = ("linear", "network", "trees", "kernel", "torch", "blackbox")

Reader = Callable[[Any, Space], Engine | None]


@dataclass(frozen=True, eq=False)
class Choice:
    """An engine and the model as it sees it.

    ``objection`` says why the black box stands in for a model's usual engine.
    """

    engine: Engine
    model: PathModel
    objection: str | None = None


def choose_engine(
    model: PathModel, sample: Table, *, engine: str, n_steps: int | None, seed: int
) -> Choice:
    """The exact engine that reproduces ``model`` on ``sample``, else the black box."""
    final = model.model.anatomy.final
    with model.model.feed.configured():
        affine = (
            probe_affine(model.tail, model.features(sample)) if model.tail else None
        )
    space = model.space if affine is None else Space.of(affine.offset[None])
    readers: dict[str, Reader] = {
        "linear": read_linear,
        "network": read_network,
        "kernel": read_kernel,
        "torch": partial(read_torch, n_steps=n_steps),
        "trees": read_trees,
    }
    if engine == "blackbox":
        del readers["trees"]  # the others still tell whether the model is smooth
    elif engine != "auto":
        readers = {engine: readers[engine]}
    found = _Finding()
    if affine is not None or not model.tail:
        found = _read(readers, final, space)
        # An SVC of many classes is a kernel machine too, though no engine reads it.
        if found.is_smooth or hasattr(final, "support_vectors_"):
            model = model.interpolating(sample)
    objection = found.objection
    if found.engine is not None and engine != "blackbox":
        try:
            return Choice(_verified(found.engine, space, affine, model, sample), model)
        except UnsupportedModelError as error:
            objection = str(error)
    if engine not in ("auto", "blackbox"):
        reason = objection or "it is not a model of that kind"
        raise ValueError(
            f"engine={engine!r} cannot explain this {type(final).__name__}: {reason}. "
            "Use engine='auto'."
        )
    black_box = BlackBoxEngine(model.scores_after_head, n_steps, seed)
    return Choice(black_box, model, objection if engine == "auto" else None)


def native_categories(model: Any) -> Any:
    """The positions of the columns that a final estimator itself takes as codes."""
    if type(model).__name__ == "CategoricalNB":
        return np.arange(model.n_features_in_)
    return categorical_columns(model)


def allowed_error(engine: Engine, precision: float) -> float:
    """The relative residual that the engine's and the model's rounding explain."""
    return max(engine.tolerance, 100 * precision)


@dataclass(frozen=True, eq=False)
class _Finding:
    family: str | None = None
    engine: Engine | None = None
    objection: str | None = None

    @property
    def is_smooth(self) -> bool:
        return self.family not in (None, "trees")


def _read(readers: dict[str, Reader], final: Any, space: Space) -> _Finding:
    for family, read in readers.items():
        try:
            if (engine := read(final, space)) is not None:
                return _Finding(family, engine)
        except UnsupportedModelError as error:
            return _Finding(family, objection=str(error))
    return _Finding()


def _verified(
    engine: Engine, space: Space, affine: Affine | None, model: PathModel, sample: Table
) -> Engine:
    """Put ``affine`` before the engine, and compare the result with the real model."""
    if isinstance(model.readout, Probabilities) and model.model.predictor.margin:
        raise UnsupportedModelError(
            "the model's probabilities are not the sigmoid or softmax of its margins "
            "(output='margin' explains those exactly)"
        )
    real = model.locate(sample)
    if affine is not None:
        engine = _after(engine, space, affine.densified(), real)
    own = engine.scores(real.points, real.space)
    if own.shape != real.scores.shape:
        raise UnsupportedModelError(
            f"the model returns {real.scores.shape[1]} scores a row, but its "
            f"parameters give {own.shape[1]}"
        )
    if isinstance(engine, LinearEngine):
        engine = engine.anchored(real.points, real.scores)
        size = np.abs(own).max()  # an intercept can cancel much larger terms
        own = engine.scores(real.points, real.space)
    else:
        size = 0.0
    error = np.abs(own - real.scores).max()
    size = max(size, np.abs(real.scores).max())
    if not error <= allowed_error(engine, real.precision) * size:
        raise UnsupportedModelError(
            f"the {engine.name} engine's copy of the model differs from the model by "
            f"up to {error:.3g} on training rows: a setting, or a subclass, changes "
            "how it predicts"
        )
    return engine


def _after(engine: Engine, space: Space, affine: Affine, real: Located) -> Engine:
    if isinstance(engine, SmoothEngine):
        return engine.after(affine)
    if real.space.flips.any() or np.isnan(affine(real.points)).any():
        raise UnsupportedModelError(
            "a step mixes discrete or missing values with others before the trees"
        )
    return PullbackEngine(engine, space, affine, engine.tolerance)
