"""A torch module or a function of tensors, called on one flat table."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, softmax
from torch import Tensor, nn

from ..._inputs import Bundle
from ..._types import Array, Mask
from ..batches import (
    INPUT_ERRORS,
    as_numbers,
    check_padding,
    flat_rows,
    gist,
    integer_inputs,
    is_whole,
)
from ..embeddings import Calls
from .hooks import Attached, LastLink, Lookups, Precision
from .modules import (
    Group,
    batch_size,
    on_device,
    placement,
    predicting,
    releasing,
    run,
    to_numpy,
)

_turns = threading.RLock()


class OutputError(TypeError):
    """The model ran, but it is not clear which tensor is to be explained."""


@dataclass(frozen=True, eq=False)
class Network:
    """How to call a model that takes tensors. Called on an array, it returns one."""

    model: Any
    #: All the modules that the model is known to run.
    holder: Any
    #: Its inputs, of which there may be just one.
    bundle: Bundle
    #: That of its floats.
    floats: Any
    #: That in which it takes each input.
    dtypes: tuple[Any, ...]
    #: Whether each input is an argument, or their tuple or dict is the only one.
    spreads: bool = True
    #: The explainer's parameter.
    select: Any = None
    #: Whether the output is taken from before the model's last sigmoid or softmax.
    before_link: bool = False
    #: Whether the gradient passes through what the model detaches.
    attaches: bool = False
    #: Keywords for each call.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it keeps tensors during a call, as RevIN does. Threads then take turns.
    keeps_tensors: bool = False

    @classmethod
    def find(
        cls,
        model: Any,
        X: Any,
        bundle: Bundle | None = None,
        select: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> "Network":
        """Try the forms that the input may need on some rows, until the model runs."""
        rows, errors = flat_rows(X, slice(2)), []
        inputs = bundle or Bundle.of_one(np.shape(X)[1:])
        ways = (True, False) if bundle else (True,)
        for holder in _holders(model):
            dtype = placement(holder)[1]
            for spreads, dtypes in product(ways, _dtypes_to_try(bundle, X, dtype)):
                network = cls(model, holder, inputs, dtype, dtypes, spreads, select)
                network = replace(network, options=dict(options or {}))
                held = _held(holder)
                try:
                    network._outputs(rows)
                except OutputError:
                    raise
                except Exception as error:
                    errors.append(error)
                else:
                    keeps = any(held.get(k) is not v for k, v in _held(holder).items())
                    network = replace(network, keeps_tensors=keeps)
                    network = network._with_quantities(flat_rows(X, slice(256)))
                    given = bundle.dtypes if bundle else [as_numbers(X).dtype.name]
                    return network._unrounded(given, rows)
        # A TypeError is more often about the form that was tried than about X.
        cause = min(errors, key=lambda error: isinstance(error, TypeError))
        shapes = ", ".join(str(shape) for shape in inputs.shapes)
        raise ValueError(
            f"The model cannot be called on X, whose rows have shape {shapes}: "
            f"{gist(cause)}. Pass X as the model takes it, with rows on the first "
            "axis: one array, or a tuple or dict with a tensor for each argument."
        ) from None

    @property
    def integers(self) -> Mask:
        """The columns that the model takes as integers or booleans."""
        is_integer = [not dtype.is_floating_point for dtype in self.dtypes]
        return self.bundle.columns(np.flatnonzero(is_integer).tolist())

    @property
    def dtype(self) -> Any:
        """That of its points. Half precision would round a fixed length or position."""
        least = torch.float32 if self.bundle.fixed else self.floats
        return reduce(torch.promote_types, (self.floats, least, *self.dtypes))

    def __call__(self, X: Any) -> NDArray[Any]:
        try:
            outputs = self._outputs(X)
        except (IndexError, RuntimeError) as error:
            advice = " An input that must keep the row's own value belongs in fixed."
            raise ValueError(
                f"The model cannot be called on these rows: {gist(error)}. Check that "
                "X and the baseline hold only codes that the model knows."
                + advice
                * (len(self.dtypes) > 1)
            ) from None
        check_padding(outputs, X, self.bundle.runs)
        return outputs

    def precision(self, X: Any) -> float:
        """Its machine epsilon, which autocast or a cast of its own can coarsen."""
        with predicting(self.holder), Precision() as seen:
            self.forward(self.tensors(flat_rows(X, slice(2))))
        return max(seen.eps, torch.finfo(self.floats).eps)

    def picks_logits(self, X: Any) -> bool:
        """Whether the model itself calls the explained tensor its ``logits``."""
        if self.select is not None:
            return self.select == "logits"
        with predicting(self.holder):
            output = self._call(self.tensors(flat_rows(X, slice(2))))
        return not torch.is_tensor(output)

    def is_plain(self, X: Any) -> bool:
        """Whether the model is a module from one tensor of floats to one tensor."""
        is_whole_module = self.holder is self.model and not self.before_link
        if not is_whole_module or self.select is not None or self.bundle.keys:
            return False
        tables = nn.Embedding | nn.EmbeddingBag
        if (self.dtypes, self.spreads) != ((self.dtype,), True) or any(
            isinstance(part, tables) for part in self.model.modules()
        ):
            return False
        with predicting(self.holder):
            return torch.is_tensor(self._call(self.tensors(flat_rows(X, slice(1)))))

    def before_last_link(self, X: Any) -> "Network | None":
        """The network without its last sigmoid or softmax, if it ends in one.

        Probabilities round to 0 and 1 in single precision, and their logits do not.
        """
        before = replace(self, before_link=True)
        try:
            logits = flat_rows(before(X))
        except ValueError:
            return None
        linked = expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
        return before if np.allclose(linked, flat_rows(self(X)), atol=1e-2) else None

    def ends_in_sigmoids(self, X: Any) -> bool:
        with predicting(self.holder), suppress(ValueError), LastLink() as link:
            link.logits_of(self.forward(self.tensors(flat_rows(X, slice(2)))))
            return link.is_sigmoid
        return False

    def watch(self, rows: Array, *, valid: bool = True) -> Calls:
        """The codes and vectors of each lookup. Unless ``valid``, only codes count."""
        calls = []

        def note(codes: Tensor, table: Tensor, look_up: Callable[[Any], Any]) -> Any:
            vectors = look_up(codes if valid else torch.zeros_like(codes))
            calls.append((to_numpy(codes.clone()), to_numpy(vectors.clone())))
            return vectors

        # A model may refuse made-up rows after its lookups, as BART does.
        with predicting(self.holder), suppress(*() if valid else INPUT_ERRORS):
            inputs = self.tensors(rows)
            with Lookups(note):
                self.forward(inputs)
        return calls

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
            with LastLink() as link:
                output = replace(self, before_link=False).forward(tensors)
            return link.logits_of(output)
        return _by_row(_selected(self._call(tensors), self.select), len(tensors[0]))

    def on_own_inputs(self, inputs: list[Any]) -> Any:
        """Its output for inputs that need not be tensors."""
        with predicting(self.holder):
            output = self._call(inputs)
        is_array = hasattr(output, "shape") and not torch.is_tensor(output)
        return output if is_array else _selected(output, self.select)

    def _call(self, tensors: list[Any]) -> Any:
        function = partial(self.model, **self.options)
        may_keep = self.keeps_tensors or self.attaches
        with (
            _turns if self.keeps_tensors else nullcontext(),
            releasing(self.holder) if may_keep else nullcontext(),
            Attached() if self.attaches else nullcontext(),
        ):
            return self.bundle.call(function, tensors, spreads=self.spreads)

    def _outputs(self, X: Any) -> NDArray[Any]:
        def forward(rows: slice) -> Tensor:
            return self.forward(self.tensors(flat_rows(X, rows)))

        size = batch_size(self.holder, self.bundle.runs[-1].stop)
        return run(self.holder, forward, np.shape(X)[0], size)

    def given(self, dtypes: Sequence[str]) -> "Network":
        """The call that passes each input in the dtype in which the user holds it."""
        own = (getattr(torch, name, self.floats) for name in dtypes)
        return replace(self, dtypes=tuple(own))

    def _unrounded(self, dtypes: Sequence[str], rows: Array) -> "Network":
        """Pass floats as wide as the numbers came, if it lets us: they may be ids."""
        network = self
        for i, given in enumerate(self.given(dtypes).dtypes):
            own = network.dtypes
            needs_doubles = given.itemsize >= (8 if given.is_floating_point else 4)
            least = torch.float64 if needs_doubles else torch.float32
            wide = torch.promote_types(own[i], least) if given.itemsize > 1 else own[i]
            if own[i].is_floating_point and own[i] not in (given, wide):
                wider = replace(self, dtypes=(*own[:i], wide, *own[i + 1 :]))
                with suppress(Exception):
                    wider._outputs(rows)
                    network = wider
        return network

    def _with_quantities(self, rows: Array) -> "Network":
        """Pass counts as floats, which have gradients, if that changes no output."""

        def taking(integers: list[int]) -> Network:
            own = enumerate(self.dtypes)
            dtypes = tuple(d if i in integers else self.floats for i, d in own)
            return replace(self, dtypes=dtypes)

        form = replace(self.bundle, dtypes=list(map(str, self.dtypes)))
        return taking(integer_inputs(form, rows, lambda i: taking(i)._outputs(rows)))


def _held(module: nn.Module) -> dict[tuple[int, str], Tensor]:
    """The tensors that its parts have as plain attributes."""
    return {
        (id(part), name): value
        for part in module.modules()
        for name, value in vars(part).items()
        if torch.is_tensor(value)
    }


def _holders(model: Any) -> Iterator[nn.Module]:
    """The modules that a model runs, with each device and dtype that it may need."""
    named = [model] if isinstance(model, nn.Module) else objects_named_by(model)
    modules = [item for item in named if isinstance(item, nn.Module)]
    tensors = [item for item in named if torch.is_tensor(item)]
    holder = model if isinstance(model, nn.Module) else Group(modules, tensors)
    has_parameters = bool(list(holder.parameters()))
    if holder is model or has_parameters:
        yield holder
    if has_parameters:
        return
    # A function, or a frozen script, can keep its weights where they cannot be seen.
    devices = [tensor.device for tensor in holder.buffers()] + [torch.device("cpu")]
    devices += [torch.device("cuda")] * torch.cuda.is_available()
    dtypes = torch.float64, torch.float32, torch.float16, torch.bfloat16
    for device, dtype in product(dict.fromkeys(devices), dtypes):
        with suppress(TypeError):  # Apple's GPUs have no doubles
            yield Group(modules, [torch.empty(0, device=device, dtype=dtype), *tensors])


def _dtypes_to_try(bundle: Bundle | None, X: Any, floats: Any) -> list[tuple[Any, ...]]:
    if bundle is None:
        # Integers come first as they are: as floats, they may give other outputs.
        are_integers = isinstance(X, np.ndarray) and X.dtype.kind in "biu"
        given = [(getattr(torch, X.dtype.name),)] if are_integers else []
        codes = [(torch.int64,)] if is_whole(flat_rows(X, slice(2))).all() else []
        return [*given, (floats,), *codes]
    own = [floats if "float" in d else getattr(torch, d) for d in bundle.dtypes]
    return list(dict.fromkeys([tuple(own), (floats,) * len(own)]))


def objects_named_by(function: Any) -> list[Any]:
    """The objects that a function is bound to, closes over, or names as globals."""
    if isinstance(function, partial):
        given = [function.func, *function.args, *function.keywords.values()]
        return given + objects_named_by(function.func)
    if inspect.ismethod(function):
        return [function.__self__, *_held_by(function.__self__)]
    if not inspect.isfunction(function):
        return []
    try:
        found = inspect.getclosurevars(function)
    except ValueError:  # a variable that it closes over is not yet set
        return []
    named = [*found.nonlocals.values(), *found.globals.values()]
    return named + [own for item in named for own in _held_by(item)]


def _held_by(item: Any) -> list[Any]:
    """The modules and tensors in a dict, or the modules in a list or a plain object."""
    if type(item) is dict:
        return [own for own in item.values() if isinstance(own, Tensor | nn.Module)]
    if isinstance(item, nn.Module | type) or inspect.ismodule(item):
        return []
    parts = (
        item if type(item) in (list, tuple) else getattr(item, "__dict__", {}).values()
    )
    return [own for own in parts if isinstance(own, nn.Module)]


def _by_row(output: Tensor, n_rows: int) -> Tensor:
    """An output, with one entry of its first axis for each row."""
    if output.ndim and len(output) == n_rows:
        return output
    if n_rows == 1:  # forward ends with squeeze(), which drops a lone row's axis
        return output[None]
    raise ValueError(
        f"The module returns shape {tuple(output.shape)} for {n_rows} rows. Its "
        "first axis must have one entry a row."
    )


def _selected(output: Any, select: Any) -> Any:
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
