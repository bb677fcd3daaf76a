"""Any PyTorch module or function of tensors, differentiated by autograd."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._chunks import slices
from ..._engines.base import Layout, UnsupportedModelError
from ..._engines.smooth import KINKED_TOLERANCE, SmoothEngine
from ..._model.columnwise import Columnwise, Lineage
from ..._model.space import Block
from ..._reading.parts import Part
from ..._types import Array, Mask
from ..batches import INPUT_ERRORS, flat_rows, is_whole
from ..skorch import scoring_module, skorch_net
from .autograd import AutogradEngine
from .embeddings import Embedder, find_lookups, other_rows
from .modules import batch_size, is_module, placement, to_numpy
from .network import Network

# Autograd's names for operations that are only piecewise smooth. One that is missing
# here is still integrated to tolerance, but by a rule that is slower for it.
_KINKED = (
    *("Abs", "AdaptiveMax", "Amax", "Amin", "Celu", "Clamp", "Elu", "Hard"),
    *("LeakyRelu", "Max", "Median", "Min", "Prelu", "Relu", "Rrelu", "Softshrink"),
    *("Sort", "Threshold", "Topk", "Where"),
)

_cudnn_lock = threading.Lock()  # its switch is global

# A column counts as having no gradient if it has none on the sample, nor at this many
# points around it. Rows wider than this are images, whose pixels are not searched.
_N_PROBES, _MOST_PROBED = 32, 2000


def read(model: Any, X: Any) -> "TorchEngine | Part | None":
    """The engine for a module or a Network; None for any other model."""
    if (network := _network(model, X)) is None:
        return None
    import torch

    try:
        embedder = _embedder(network, X)
        operations = _operations(embedder, embedder.transform(embedder.anchor[None]))
    except INPUT_ERRORS as error:
        raise UnsupportedModelError(
            f"autograd cannot run the module: {error}"
        ) from error
    has_kinks = any(name.startswith(_KINKED) for name in operations)
    eps = float(torch.finfo(network.dtype).eps)
    precision = float(np.clip(1000 * eps, SmoothEngine.tolerance, 0.05))
    if _may_use_tf32(network.holder, operations):
        precision = max(precision, KINKED_TOLERANCE)
    tolerance = max(precision, KINKED_TOLERANCE * has_kinks)
    engine = TorchEngine(embedder, precision, has_kinks, tolerance, 16 * eps)
    return engine if embedder.is_identity else _embedded(engine, X)


def code_columns(model: Any, X: Any) -> Mask:
    """The columns that a torch model takes as codes, which a black box must flip."""
    if (net := skorch_net(model)) is not None:
        model = scoring_module(net, X)
    if (network := _network(model, X)) is None:
        return np.zeros(np.prod(np.shape(X)[1:]), dtype=bool)
    try:
        embedder = _embedder(network, X)
    except INPUT_ERRORS:
        return network.integers
    codes = np.ones(len(embedder.anchor), dtype=bool)
    codes[embedder.free] = False
    codes[embedder.owners[len(embedder.free) :]] = True
    if not len(embedder.owners) and is_module(model):  # it has no gradient at all
        return network.integers
    return codes & is_whole(flat_rows(X)) if codes.any() else codes


@dataclass(frozen=True, eq=False)
class TorchEngine(AutogradEngine):
    """Runs the module itself, on its own device and in its own dtype."""

    embedder: Embedder
    precision: float
    has_kinks: bool
    tolerance: float
    rounding: float

    @property
    def mismatch(self) -> float:
        """Kinks loosen the integral, but must not hide a column that it leaves out."""
        return self.precision

    @property
    def placement(self) -> tuple[Any, Any]:
        network = self.embedder.network
        return placement(network.holder)[0], network.dtype

    def batch_size(self, p: int) -> int:
        return batch_size(self.embedder.network.holder, p)

    def evaluating(self) -> AbstractContextManager[None]:
        return self.embedder.network.evaluating()

    def forward(self, points: Any) -> Any:
        with _differentiable(self.embedder.network.holder):
            return self.embedder.forward(points)


def _network(model: Any, X: Any) -> Network | None:
    if is_module(model):
        return Network.plain(model, X)
    return model if isinstance(model, Network) else None


def _embedder(network: Network, X: Any) -> Embedder:
    """Points of the embedded vectors, and of the columns that have a gradient."""
    anchor, floats = flat_rows(X, slice(1))[0], np.flatnonzero(~network.integers)
    if len(anchor) > _MOST_PROBED and network.is_plain(X):
        return Embedder(network, {}, floats, anchor)
    rows = flat_rows(X)
    floats = floats[~network.bundle.constant(rows)[floats]]
    embedder = Embedder(network, find_lookups(network, rows), floats, anchor)
    if not 0 < len(floats) <= _MOST_PROBED:
        return embedder
    rng = np.random.default_rng(0)
    some = rng.integers(len(rows), size=_N_PROBES)
    moves = (other_rows(rows[some], rows) - rows[some])[:, floats]
    points = embedder.transform(rows)
    probes = points[some]
    probes[:, : len(floats)] += rng.random(moves.shape) * moves
    moving = _has_gradient(embedder, probes)[: len(floats)]
    if not moving.all():
        moving |= _has_gradient(embedder, points)[: len(floats)]
    return replace(embedder, free=floats[moving])


def _has_gradient(embedder: Embedder, points: Array) -> Mask:
    """The columns in which the gradient is other than 0 at any of the points."""
    import torch

    found, rng = np.zeros(points.shape[1], dtype=bool), np.random.default_rng(0)
    for i in slices(len(points), batch_size(embedder.network.holder, points.shape[1])):
        inputs, outputs = _record(embedder, points[i])
        if outputs.requires_grad:
            # Equal weights would give probabilities, whose sum is 1, no gradient.
            weights = outputs.new_tensor(rng.normal(size=tuple(outputs.shape)))
            (slopes,) = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
            if slopes is not None:
                found |= (to_numpy(slopes) != 0).any(axis=0)
    return found


def _embedded(engine: TorchEngine, X: Any) -> Part:
    """The engine behind its embedder, if the columns that it leaves out do nothing.

    That is a guess, and so is checked on each row that is explained.
    """
    embedder, rows = engine.embedder, flat_rows(X)
    points, owners = embedder.transform(rows), embedder.owners
    own = engine.scores(points, Layout.plain(len(owners)))
    real = embedder.network(rows).reshape(own.shape)
    allowed = engine.mismatch * np.ptp(real) + engine.rounding * np.abs(real).max()
    if np.abs(own - real).max() > allowed:
        suspects = np.setdiff1d(np.flatnonzero(np.ptp(rows, axis=0)), embedder.free)
        raise UnsupportedModelError(
            f"columns among {suspects[:10].tolist()} move the output in a way that has "
            "no gradient, as a mask or a comparison does"
        )
    is_vector = np.arange(len(owners)) >= len(embedder.free)
    codes = np.flatnonzero(is_vector & is_whole(rows)[owners])
    block = Block.of(points, codes, interpolates=True)
    block = block.after([Columnwise(embedder.transform)], Lineage.of(owners))
    return Part.of(engine, block, own.shape[1], is_guess=True)


def _record(embedder: Embedder, points: Array) -> tuple[Any, Any]:
    """Input and output tensors joined by autograd, whatever the caller's grad mode."""
    import torch

    network = embedder.network
    with (
        network.evaluating(),
        torch.inference_mode(False),
        torch.enable_grad(),
        _differentiable(network.holder),
    ):
        inputs = network.tensor(points).requires_grad_()
        return inputs, embedder.forward(inputs)


@contextmanager
def _differentiable(module: Any) -> Iterator[None]:
    """Keep recurrent layers off cuDNN, which has no gradient in evaluation mode."""
    import torch

    if placement(module)[0].type == "cuda" and any(
        isinstance(part, torch.nn.RNNBase) for part in module.modules()
    ):
        with _cudnn_lock, torch.backends.cudnn.flags(enabled=False):
            yield
    else:
        yield


def _may_use_tf32(module: Any, operations: set[str]) -> bool:
    """Whether float32 convolutions may be rounded to 10 bits, as is CUDA's default."""
    import torch

    device, dtype = placement(module)
    convolves = any(name.startswith("Convolution") for name in operations)
    return convolves and device.type == "cuda" and dtype == torch.float32


def _operations(embedder: Embedder, point: Array) -> set[str]:
    """The names of the operations through which the module's gradient flows."""
    import torch

    inputs, outputs = _record(embedder, point.repeat(2, axis=0))
    if outputs.requires_grad:  # a quantised layer fails only on the way back
        with torch.inference_mode(False), torch.enable_grad():
            torch.autograd.grad(outputs.sum(), inputs, allow_unused=True)
    nodes, unvisited = set(), [outputs.grad_fn]
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            unvisited.extend(child for child, _ in node.next_functions)
    if not any(getattr(node, "variable", None) is inputs for node in nodes):
        raise UnsupportedModelError("the module's output has no gradient in its input")
    return {node.name() for node in nodes}
