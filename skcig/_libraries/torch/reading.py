"""Reading a network: which of its columns have a gradient, and which are codes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..._chunks import slices
from ..._engines.base import Engine, UnsupportedModelError
from ..._engines.paths import Layout
from ..._model.casts import cast_to_codes
from ..._reading.gradients import STOPPED, is_stopped, jumps
from ..._reading.parts import Part
from ..._types import Array, Mask
from ..batches import INPUT_ERRORS, flat_rows, may_be_codes
from ..embeddings import find_lookups, other_rows
from .embeddings import Embedder
from .engine import TorchEngine, is_compiled
from .hooks import Stops
from .modules import recording
from .network import Network

# A column counts as having no gradient if it has none on the sample, nor at this many
# points around it. Rows wider than this are images, whose pixels are not searched.
_N_PROBES, _MOST_PROBED = 32, 2000


def read_network(network: Network, X: Any) -> Engine | Part:
    """The engine, behind its embeddings if it has any."""
    try:
        embedder = _embedder(network, X)
        points = embedder.resting(embedder.transform(flat_rows(X)))
        if network.bundle.fixed:  # kinks are sought between points, which these share
            some = points[np.linspace(0, len(points) - 1, _N_PROBES).astype(int)]
            points = np.where(embedder.moves, np.vstack([some, some / 2]), some[0])
        eps, (stops, steps) = network.precision(X), _stops_and_steps(embedder, points)
        if stops and not network.attaches and _detach_matters(embedder, points, eps):
            return read_network(replace(network, attaches=True), X)
        engine = TorchEngine.of(embedder, points, eps)
        is_spared = engine.is_expensive and stops is False
        if not is_spared and is_stopped(engine.linearise, points, eps):
            raise UnsupportedModelError(STOPPED)
        # The black box is no help with an image.
        may_jump = steps is not False and len(embedder.anchor) <= _MOST_PROBED
        if (may_jump or not engine.is_expensive) and jumps(
            engine.linearise, points, eps
        ):
            raise UnsupportedModelError("its output jumps, as after a comparison")
    except INPUT_ERRORS as error:
        raise UnsupportedModelError(
            f"autograd cannot run the module: {error}"
        ) from error
    return embedder.before(engine, X)


def _stops_and_steps(embedder: Embedder, points: Array) -> tuple[bool | None, ...]:
    """Whether it stops a gradient, and compares or rounds; None if that is hidden."""
    network, module = embedder.network, embedder.network.holder
    is_script = any(isinstance(m, torch.jit.ScriptModule) for m in module.modules())
    if is_script or is_compiled(module):
        return None, None
    with recording(module), Stops() as stops:
        embedder.forward(network.tensor(points[:1]).requires_grad_().clone())
    n_own = len(network.bundle.fixed)  # which the embedder detaches
    return stops.count > n_own, stops.n_steps > 0


def _detach_matters(embedder: Embedder, points: Array, eps: float) -> bool:
    """Whether the gradient changes if it passes through what the model detaches."""

    def gradient(attaches: bool) -> Array:
        network = replace(embedder.network, attaches=attaches)
        own = Embedder(network, embedder.lookups, embedder.free, embedder.anchor)
        scores, pullback = TorchEngine(own).linearise(points[[0, -1]])
        return pullback(np.random.default_rng(0).normal(size=scores.shape))

    try:
        plain, whole = gradient(False), gradient(True)
    except INPUT_ERRORS:  # as where it goes on to NumPy
        return False
    return bool(np.abs(whole - plain).max() > max(eps, 1e-5) * np.abs(plain).max())


def code_columns(network: Network, X: Any) -> Mask:
    """The columns that a network takes as codes, which a black box must flip."""
    try:
        embedder = _embedder(network, X)
    except INPUT_ERRORS:
        return network.integers
    working = np.setdiff1d(embedder.free, embedder.idle)
    if not (len(working) or embedder.lookups) and network.is_plain(X):  # no gradient
        return network.integers | np.logical_or(*cast_to_codes(network, X))
    rows, codes = flat_rows(X), embedder.codes
    # Other whole numbers are codes if they move the output with no gradient. Where it
    # is merely flat, as past a ReLU, they are quantities.
    unclear = ~codes & may_be_codes(rows)
    unclear[working] = False
    some = rows[:_N_PROBES]
    with suppress(ValueError):  # a number that it refuses is a code too
        moved = np.where(unclear, other_rows(some, rows), some)
        unclear &= unclear.any() and not np.array_equal(network(moved), network(some))
    codes |= unclear
    return codes & may_be_codes(rows) & ~embedder.binned(rows, embedder.transform(rows))


def _embedder(network: Network, X: Any) -> Embedder:
    """Points of the embedded vectors, and of the columns that have a gradient."""
    anchor = network.bundle.unmarked(flat_rows(X, slice(1)))[0]
    fixed = network.bundle.fixed_columns
    free = np.flatnonzero(~network.integers | fixed)
    if len(anchor) > _MOST_PROBED and network.is_plain(X):
        return Embedder(network, {}, free, anchor)
    rows, probed = flat_rows(X), np.flatnonzero(~fixed[free])
    embedder = Embedder(network, find_lookups(network, rows), free, anchor)
    if not 0 < len(probed) <= _MOST_PROBED:
        return embedder
    rng = np.random.default_rng(0)
    some = np.sort(rng.integers(len(rows), size=_N_PROBES))  # packing needs their order
    moves = (other_rows(rows[some], rows) - rows[some])[:, free[probed]]
    points = embedder.transform(rows)
    probes = points[some]
    probes[:, probed] += rng.random(moves.shape) * moves
    moving = _has_gradient(embedder, probes)[probed]
    if not moving.all():
        moving |= _has_gradient(embedder, points)[probed]
    if not moving.all():
        # Behind a global maximum, each row shows the gradient of a few cells only.
        noise, cells = probes.repeat(8, axis=0), points[:, probed]
        axis = 0 if np.ndim(X) == 2 else None  # a table's columns each have a range
        low, high = (np.nan_to_num(f.reduce(cells, axis)) for f in (np.fmin, np.fmax))
        noise[:, probed] = rng.uniform(low, high, (len(noise), len(probed)))
        with suppress(*INPUT_ERRORS):
            moving |= _has_gradient(embedder, noise)[probed]
    if not moving.any():  # Where nothing at all happens, as past a ReLU, keep them all.
        scores = TorchEngine(embedder).scores(probes, Layout.plain(probes.shape[1]))
        moving[:] = (scores == scores[0]).all()
    flat, codes = free[probed[~moving]], np.flatnonzero(embedder.codes)
    idle = np.setdiff1d(flat, codes).tolist()
    return replace(
        embedder, free=np.setdiff1d(free, np.intersect1d(flat, codes)), idle=idle
    )


def _has_gradient(embedder: Embedder, points: Array) -> Mask:
    """The columns in which the gradient is other than 0 at any of the points."""
    engine, rng = TorchEngine(embedder), np.random.default_rng(0)
    found = np.zeros(points.shape[1], dtype=bool)
    for i in slices(len(points), engine.batch_size(points.shape[1])):
        scores, pullback = engine.linearise(points[i])
        # Equal weights would give probabilities, whose sum is 1, no gradient.
        found |= (pullback(rng.normal(size=scores.shape)) != 0).any(axis=0)
    return found
