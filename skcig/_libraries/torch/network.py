"""A torch module or a function of tensors, called on one flat table."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from ..._chunks import slices
from ..._inputs import Bundle
from ..._types import Array, Mask
from ..batches import flat_rows, gist, is_whole
from ..keras import check_built, has_embeddings, keras_model
from .modules import (
    batch_size,
    by_row,
    evaluating,
    is_module,
    on_device,
    placement,
    to_numpy,
)


class OutputError(TypeError):
    """The model ran, but it is not clear which tensor is to be explained."""


@dataclass(frozen=True, eq=False)
class Network:
    """How to call a model that takes tensors. Called on an array, it returns one.

    Attributes
    ----------
    model : module or callable
    holder : module
        All the modules that the model is known to run.
    bundle : Bundle
        Its inputs, of which there may be just one.
    dtype : torch.dtype
        That of its floats.
    dtypes : tuple of torch.dtype
        That in which it takes each input.
    spreads : bool
        Whether each input is an argument, or their tuple or dict is the only one.
    select : key, index, callable or None
        The explainer's parameter.
    before_link : bool
        Whether the output is taken from before the model's last sigmoid or softmax.
    """

    model: Any
    holder: Any
    bundle: Bundle
    dtype: Any
    dtypes: tuple[Any, ...]
    spreads: bool = True
    select: Any = None
    before_link: bool = False

    @classmethod
    def plain(cls, module: Any, X: Any) -> "Network":
        """For a module that takes one tensor of floats."""
        dtype = placement(module)[1]
        return cls(module, module, _lone(X), dtype, (dtype,))

    @classmethod
    def find(
        cls, model: Any, X: Any, bundle: Bundle | None = None, select: Any = None
    ) -> "Network":
        """Try the forms that the input may need on some rows, until the model runs."""
        import torch

        rows, errors = flat_rows(X, slice(2)), []
        holder = model if is_module(model) else torch.nn.ModuleList(_modules_in(model))
        inputs, dtype = bundle or _lone(X), placement(holder)[1]
        floats = [dtype]
        if not list(holder.parameters()) and not is_module(model):
            floats = [torch.float64, torch.float32]
        for dtype, spreads in product(floats, (True, False) if bundle else (True,)):
            for dtypes in _dtypes_to_try(bundle, rows, dtype):
                network = cls(model, holder, inputs, dtype, dtypes, spreads, select)
                try:
                    network._outputs(rows)
                except OutputError:
                    raise
                except Exception as error:
                    errors.append(error)
                else:
                    return network._with_quantities(flat_rows(X, slice(256)))
        # A TypeError is more often about the form that was tried than about X.
        cause = min(errors, key=lambda error: isinstance(error, TypeError))
        shapes = ", ".join(str(shape) for shape in inputs.shapes)
        raise ValueError(
            f"The model cannot be called on X, whose rows have shape {shapes}: "
            f"{gist(cause)}. Pass X as the model takes it, with rows on the first "
            "axis: one array, or a tuple or dict with a tensor for each argument."
        ) from None

    @property
    def __name__(self) -> str:
        return getattr(self.model, "__name__", type(self.model).__name__)

    @property
    def integers(self) -> Mask:
        """The columns that the model takes as integers or booleans."""
        widths = [run.stop - run.start for run in self.bundle.runs]
        return np.repeat([not d.is_floating_point for d in self.dtypes], widths)

    def __call__(self, X: Any) -> NDArray[Any]:
        try:
            return self._outputs(X)
        except (IndexError, RuntimeError) as error:
            raise ValueError(
                f"The model cannot be called on these rows: {gist(error)}. Check that "
                "X and the baseline hold only codes that the model knows."
            ) from None

    def is_plain(self, X: Any) -> bool:
        """Whether the model is a module from one tensor of floats to one tensor."""
        import torch

        if not is_module(self.model) or self.select is not None or self.bundle.keys:
            return False
        tables = torch.nn.Embedding | torch.nn.EmbeddingBag
        if (self.dtypes, self.spreads) != ((self.dtype,), True) or any(
            isinstance(part, tables) for part in self.model.modules()
        ):
            return False
        with self.evaluating(), torch.no_grad():
            return torch.is_tensor(self.model(*self.tensors(flat_rows(X, slice(1)))))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in [self.model] if is_module(self.model) else self.holder:
                stack.enter_context(evaluating(module))
            yield

    def batches(self, n_rows: int) -> Iterator[slice]:
        return iter(slices(n_rows, batch_size(self.holder, self.bundle.runs[-1].stop)))

    def tensor(self, array: Any, dtype: Any = None) -> Any:
        """A copy of an array on the model's device, by default as its floats."""
        return on_device(array, placement(self.holder)[0], dtype or self.dtype)

    def tensors(self, rows: Array) -> list[Any]:
        """The model's inputs for some flat rows."""
        columns = np.flatnonzero(self.integers)
        if (odd := columns[~is_whole(rows[:, columns])]).size:
            raise ValueError(
                f"The model takes integers in the columns {odd[:10].tolist()}, but is "
                "given fractions or NaN. Pass whole numbers there, in a baseline too."
            )
        return list(map(self.tensor, self.bundle.split(rows), self.dtypes))

    def forward(self, tensors: list[Any]) -> Any:
        """The tensor to explain, with one entry of its first axis for each row."""
        if self.before_link:
            from .hooks import LastLink

            with LastLink() as link:
                output = replace(self, before_link=False).forward(tensors)
            return link.logits_of(output)
        inputs = self.bundle.pack(tensors)
        if not self.spreads:
            output = self.model(inputs)
        else:
            output = self.model(**inputs) if self.bundle.keys else self.model(*inputs)
        return by_row(_selected(output, self.select), len(tensors[0]))

    def _outputs(self, X: Any) -> NDArray[Any]:
        import torch

        with self.evaluating(), torch.no_grad():
            outputs = [
                to_numpy(self.forward(self.tensors(flat_rows(X, rows))))
                for rows in self.batches(np.shape(X)[0])
            ]
        return np.concatenate(outputs)

    def _with_quantities(self, rows: Array) -> "Network":
        """Pass counts as floats, which have gradients, if that changes no output."""
        network = self
        for i, run in enumerate(self.bundle.runs):
            if self.dtypes[i].is_floating_point or np.isin(rows[:, run], (0, 1)).all():
                continue
            dtypes = (*network.dtypes[:i], self.dtype, *network.dtypes[i + 1 :])
            other = replace(network, dtypes=dtypes)
            try:
                if np.array_equal(other._outputs(rows), self._outputs(rows)):
                    network = other
            except Exception:  # they are codes
                continue
        return network


def as_network(
    model: Any, X: Any, bundle: Bundle | None, select: Any, *, tensors: bool
) -> Any:
    """The model as a Network, if it needs to be one; else the model itself.

    ``X`` is a sample of its input, and ``tensors`` tells whether the user gave it so.
    """
    is_function = (
        callable(model)
        and not isinstance(model, type)
        and not any(hasattr(model, name) for name in ("predict", "predict_proba"))
        and "torch" in sys.modules
    )
    is_asked = bundle is not None or select is not None
    if (keras := keras_model(model)) is not None:
        check_built(keras)
        is_bare = not hasattr(model, "model_")  # a wrapper has classes of its own
        if is_module(keras) and is_bare and (is_asked or has_embeddings(keras)):
            return Network.find(keras, X, bundle, select)
    elif is_module(model) or (is_function and is_asked):
        network = Network.find(model, X, bundle, select)
        return model if network.is_plain(X) else network
    if is_asked:
        what = "select" if bundle is None else "A tuple or dict of inputs"
        raise ValueError(
            f"{what} needs a torch module or a function of tensors; for a skorch net, "
            "pass net.module_. For any other model pass one table, and a function that "
            "returns one array."
        )
    if (
        keras is None
        and is_function
        and (tensors or _modules_in(model) or _names_torch(model))
    ):
        return _with_gradient(model, X) or model
    return model


def logits_of(model: Any, X: Any) -> Network | None:
    """A module or Network without its last sigmoid or softmax, if it ends in one.

    Probabilities round to 0 and 1 in single precision, and their logits do not.
    """
    if not isinstance(model, Network) and not is_module(model):
        return None
    network = model if isinstance(model, Network) else Network.plain(model, X)
    before = replace(network, before_link=True)
    try:
        logits = flat_rows(before(X))
    except ValueError:
        return None
    linked = expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
    return before if np.allclose(linked, flat_rows(network(X)), atol=1e-2) else None


def _with_gradient(function: Any, X: Any) -> Network | None:
    """A function that takes tensors, unless it is written for arrays after all."""
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of torch.tensor(tensor), for one
            network = Network.find(function, X)
            with network.evaluating(), torch.inference_mode(False), torch.enable_grad():
                (x,) = network.tensors(flat_rows(X, slice(2)))
                x = x.requires_grad_().clone() if x.is_floating_point() else x
                output = network.forward([x])
                if x.requires_grad:
                    torch.autograd.grad(output.sum(), x, allow_unused=True)
    except Exception:
        return None
    return network if output.requires_grad else None


def _lone(X: Any) -> Bundle:
    return Bundle(None, [np.shape(X)[1:]], ["float64"])


def _dtypes_to_try(
    bundle: Bundle | None, rows: Array, floats: Any
) -> list[tuple[Any, ...]]:
    import torch

    if bundle is None:
        return [(floats,), (torch.int64,)] if is_whole(rows).all() else [(floats,)]
    own = [floats if "float" in d else getattr(torch, d) for d in bundle.dtypes]
    return list(dict.fromkeys([tuple(own), (floats,) * len(own)]))


def _named_by(function: Any) -> list[Any]:
    """The objects that a function is bound to, closes over, or names as globals."""
    if isinstance(function, partial):
        given = [function.func, *function.args, *function.keywords.values()]
        return given + _named_by(function.func)
    if inspect.ismethod(function):
        return [function.__self__] if is_module(function.__self__) else []
    if not inspect.isfunction(function):
        return []
    try:
        found = inspect.getclosurevars(function)
    except ValueError:  # a variable that it closes over is not yet set
        return []
    return [*found.nonlocals.values(), *found.globals.values()]


def _modules_in(function: Any) -> list[Any]:
    return [item for item in _named_by(function) if is_module(item)]


def _names_torch(function: Any) -> bool:
    import torch

    libraries = torch, torch.nn, torch.nn.functional
    return any(
        torch.is_tensor(item) or any(item is library for library in libraries)
        for item in _named_by(function)
    )


def _selected(output: Any, select: Any) -> Any:
    import torch

    chosen = output
    try:
        if callable(select):
            chosen = select(output)
        elif select is None and isinstance(output, Mapping):
            chosen = output.get("logits")
        elif select is None:
            chosen = getattr(output, "logits", output)
        elif torch.is_tensor(output):
            raise OutputError(
                f"select={select!r} picks from a tuple or dict, but the model returns "
                "one tensor. To choose one of its columns, pass target."
            )
        elif isinstance(select, str) and not isinstance(output, Mapping):
            chosen = getattr(output, select)
        else:
            chosen = output[select]
    except OutputError:
        raise
    except (LookupError, AttributeError, TypeError):
        chosen = None
    if torch.is_tensor(chosen):
        return chosen
    keys = f" of {list(output)}" if isinstance(output, Mapping) else ""
    failed = "" if select is None else f", in which select={select!r} finds no tensor"
    raise OutputError(
        f"The model returns a {type(output).__name__}{keys}{failed}. Pass select= a "
        "key, an index or a function that gives the one tensor to explain."
    )
