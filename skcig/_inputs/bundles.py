"""Several arrays with the same rows, as one flat table; and batches, as one X."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._storage import record, without_other_ids
from .._types import Array, Indices, Mask, issparse
from .._warnings import warn
from .axes import cell_names
from .labels import by_name, check_paired
from .padding import Padding
from .tables import as_table, dense, is_numeric, is_tensor

# Hugging Face's names for what says how to read the tokens, and is no feature.
_MASKS = ("attention_mask", "token_type_ids", "position_ids")
_LABELS = {"label", "labels", "label_ids", "y", "target", "targets"}


@record("bundle")
@dataclass(frozen=True, eq=False)
class Bundle:
    """The form of a tuple or dict of inputs, whose cells lie side by side."""

    #: Those of a dict; None for a tuple.
    keys: list[Any] | None
    #: The shape of one row of each input.
    shapes: list[tuple[int, ...]]
    dtypes: list[str]
    #: The inputs that never move along a path, and so need no gradient.
    fixed: Sequence[int] = ()
    #: If one of those is an attention mask, the tokens that stay with it.
    padding: Padding | None = None
    #: By position, the column names of the inputs that were frames.
    headers: dict[int, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any) -> "Bundle":
        keys = list(X) if isinstance(X, Mapping) else None
        parts = {key: as_table(X[key]) for key in keys or range(len(X))}
        arrays = [_numbers(part, key) for key, part in parts.items()]
        shapes, dtypes = [a.shape[1:] for a in arrays], [a.dtype.name for a in arrays]
        frames = {i: p for i, p in enumerate(parts.values()) if hasattr(p, "columns")}
        return cls(keys, shapes, dtypes, headers={i: [*f] for i, f in frames.items()})

    @classmethod
    def of_one(cls, row_shape: tuple[int, ...]) -> "Bundle":
        """The form of an X that is one array."""
        return cls(None, [row_shape], ["float64"])

    @cached_property
    def runs(self) -> list[slice]:
        """The columns of each input."""
        stops = np.cumsum([0, *map(prod, self.shapes)]).tolist()
        return list(map(slice, stops, stops[1:]))

    @property
    def stems(self) -> list[str]:
        """The name of each input."""
        return list(map(str, self.keys or [f"x{i}" for i in range(len(self.shapes))]))

    @cached_property
    def names(self) -> list[str]:
        return [n for pair in zip(self.stems, self.shapes) for n in cell_names(*pair)]

    def flatten(self, X: Any) -> tuple[Array, bool]:
        """The table for inputs of this form, and whether they were a single row."""
        keys = self.keys or list(range(len(self.shapes)))
        if isinstance(X, Mapping):
            fits = self.keys is not None and all(key in X for key in keys)
        else:
            fits = self.keys is None and len(X) == len(keys)
        if not fits:
            form = (
                f"a dict of {keys}" if self.keys else f"a tuple of {len(keys)} inputs"
            )
            raise ValueError(f"X must be {form}, as it was in fit.")
        arrays = [
            _numbers(by_name(self.headers.get(i), X[key], f"X[{key!r}]"), key)
            for i, key in enumerate(keys)
        ]
        single = [array.shape for array in arrays] == self.shapes
        arrays = [array[None] for array in arrays] if single else arrays
        for key, array, shape in zip(keys, arrays, self.shapes):
            if array.shape != (expected := (*arrays[0].shape[:1], *shape)):
                raise ValueError(
                    f"X[{key!r}] has shape {array.shape}, but must have {expected}. "
                    "Give each input the same rows, shaped as they were in fit."
                )
        for a, b in () if single else combinations(keys, 2):
            check_paired(X[a], X[b], f"X[{b!r}]", rows_name=f"X[{a!r}]")
        return self.joined(arrays), single

    def joined(self, parts: list[Any]) -> Array:
        """The inputs' cells side by side, which :meth:`split` undoes."""
        flat = [a.reshape(len(a), prod(s)) for a, s in zip(parts, self.shapes)]
        return np.hstack(flat, dtype=np.float64)

    def split(self, table: Any) -> list[Any]:
        """Each input's part of a row, or of a table, with its own axes."""
        return [
            table[..., run].reshape((*table.shape[:-1], *shape))
            for run, shape in zip(self.runs, self.shapes)
        ]

    @cached_property
    def input_of_column(self) -> Indices:
        return np.arange(len(self.shapes)).repeat(list(map(prod, self.shapes)))

    @property
    def fixed_columns(self) -> Mask:
        return self.columns(self.fixed)

    def columns(self, inputs: Sequence[int]) -> Mask:
        """The columns of some of the inputs."""
        return np.isin(self.input_of_column, inputs)

    def inputs_within(self, columns: Mask) -> list[int]:
        """The inputs that have no column but these."""
        return [i for i, run in enumerate(self.runs) if columns[run].all()]

    def positions(self, model: Any) -> dict[Any, int]:
        """Each input by its position, its name, and the model's name for it."""
        each = range(len(self.shapes))
        arguments = [] if self.keys else _parameters(model, required=False)
        return {k: i for ks in (each, self.stems, arguments) for k, i in zip(ks, each)}

    def masks(self, table: Array, model: Any) -> list[int]:
        """The inputs that are masks by their names, or by never changing."""
        named = {i for k, i in self.positions(model).items() if str(k).endswith(_MASKS)}
        is_same = (table == table[0]).all(axis=0)
        same = [] if is_same.all() else self.inputs_within(is_same)
        return sorted(named | set(same) - {0})

    def holding(self, columns: Mask, table: Array, model: Any) -> "Bundle":
        """With the inputs that lie within these columns marked as fixed."""
        fixed, named, padding = self.inputs_within(columns), self.positions(model), None
        ids, mask = named.get("input_ids"), named.get("attention_mask")
        if ids is not None and ids not in fixed and mask in fixed:
            padding = Padding.of(model, self.split(table), ids, named["attention_mask"])
        return replace(self, fixed=fixed, padding=padding)

    def framed(self, parts: list[Any]) -> list[Any]:
        """The inputs, with padding and end tokens where the mask puts them."""
        if (padding := self.padding) is None:
            return parts
        codes = padding.framed(parts[padding.ids], parts[padding.mask])
        return [codes if i == padding.ids else part for i, part in enumerate(parts)]

    def marks(self, table: Array) -> Mask:
        """The cells that hold padding or an end token."""
        if self.padding is None:
            return np.zeros(table.shape, dtype=bool)
        return self.columns([self.padding.ids]) & self.padding.are_marks(table)

    def unmarked(self, table: Array) -> Array:
        """The table with a plain token in those cells."""
        return np.where(
            self.marks(table), self.padding.plain if self.padding else 0, table
        )

    def completed(self, X: Any, row: Array) -> Array:
        """The table for the inputs that are not fixed, with a row's fixed ones."""
        given = [i for i in range(len(self.shapes)) if i not in self.fixed]
        keys = self.keys and isinstance(X, Mapping) and [self.keys[i] for i in given]
        headers = {given.index(i): own for i, own in self.headers.items() if i in given}
        shapes = [self.shapes[i] for i in given]
        form = Bundle(keys or None, shapes, [], headers=headers)
        cells, _ = form.flatten(X if isinstance(X, tuple | Mapping) else (X,))
        table = row.repeat(len(cells), axis=0)
        table[:, self.columns(given)] = cells
        return table

    def pack(self, parts: list[Any]) -> Any:
        """One part for each input, in a tuple or dict."""
        return tuple(parts) if self.keys is None else dict(zip(self.keys, parts))

    def call(self, function: Any, parts: list[Any], *, spreads: bool) -> Any:
        """Pass each input as an argument, or else their tuple or dict as one."""
        if not spreads:
            return function(self.pack(parts))
        return function(**self.pack(parts)) if self.keys else function(*parts)


def is_bundle(X: Any, model: Any) -> bool:
    """Whether a tuple or dict holds several inputs, not rows or a frame's columns."""
    if not isinstance(X, tuple | Mapping) or issparse(X) or not X:  # DOK is a dict
        return False
    parts = list(X.values() if isinstance(X, Mapping) else X)
    if not all(map(_n_axes, parts)):
        return False
    if len(_parameters(model, required=True)) > 1:
        return True
    if isinstance(X, Mapping):
        return any(is_tensor(part) or _n_axes(part) > 1 for part in parts)
    return len({(part.shape, is_tensor(part)) for part in parts}) > 1 or (
        is_tensor(parts[0]) and callable(model)
    )


def unbatched(X: Any, model: Any) -> Any:
    """The inputs in a DataLoader or Dataset, without labels; other X as they are.

    A list with an array for each of the model's several arguments becomes a tuple.
    """
    if isinstance(X, list) and all(map(_n_axes, X)):
        is_inputs = 1 < len(X) == len(_parameters(model, required=True))
        return tuple(X) if is_inputs else X
    data = sys.modules.get("torch.utils.data")
    if data is None or not isinstance(X, data.DataLoader | data.Dataset):
        return X
    X = X if isinstance(X, data.DataLoader) else data.DataLoader(X, batch_size=256)
    if not (batches := list(X)):
        raise ValueError("X has no rows: the DataLoader gave no batch.")
    return _inputs_in(batches, model)


def cut_loose(X: Any, model: Any) -> Any:
    """Some rows to store, without the data set that they are a slice of."""
    X = unbatched(X, model)
    if isinstance(X, Mapping) and not issparse(X):
        return {key: cut_loose(part, None) for key, part in X.items()}
    if type(X) in (list, tuple):
        return type(X)(cut_loose(part, None) for part in X)
    if isinstance(X, pd.Series):
        return without_other_ids(X.to_frame()).iloc[:, 0].rename(X.name)
    if nw.dependencies.is_polars_dataframe(X):  # only an Enum lists all its levels
        enums = [k for k, dtype in nw.from_native(X).schema.items() if dtype == nw.Enum]
        return X.cast(dict.fromkeys(enums, str))
    if nw.dependencies.is_pyarrow_table(X):  # whose slices pickle their whole buffers
        X = as_table(X)
    return without_other_ids(X) if isinstance(X, pd.DataFrame) else X


def _inputs_in(batches: list[Any], model: Any) -> Any:
    """The model's inputs in all the batches, joined."""
    first, names = batches[0], _parameters(model, required=False)
    if not isinstance(first, Mapping | list | tuple):
        return _joined(batches)
    items = dict(first if isinstance(first, Mapping) else enumerate(first))
    numbers = {key: part for key, part in items.items() if not _is_text(part)} or items
    columns = {key: [batch[key] for batch in batches] for key in items}
    lead = next(iter(numbers))
    if isinstance(first, Mapping):
        known = _keywords(numbers, model)
        keys = [key for key in items if key in known] or list(numbers)
        taken = dict(zip(keys, keys))
    elif isinstance(first[lead], Mapping):
        return _inputs_in(columns[lead], model)
    elif is_tensor(first[lead]):
        n_required = max(len(_parameters(model, required=True)), 1)
        taken = dict(zip(names[:n_required] or ["x"], numbers))
    else:
        return _joined(columns[lead])
    inputs = {name: _joined(columns[key]) for name, key in taken.items()}
    left = {
        key: columns[key] for key in numbers if key not in {*taken.values(), *_LABELS}
    }
    spare = [name for name in names if name not in {*inputs, *_LABELS}]
    if left and (spare or _takes_any_keyword(model)):
        inputs |= _optional_inputs(next(iter(inputs.values())), left, spare)
    if isinstance(first, Mapping):
        return inputs
    if len(inputs) == 1:
        return inputs.popitem()[1]
    return tuple(inputs.values()) if list(inputs) == names[: len(inputs)] else inputs


def _optional_inputs(
    ids: Any, left: dict[Any, Any], spare: list[str]
) -> dict[str, Any]:
    """The mask and token types among the items that are ``left``. It warns of others.

    ``ids`` is the first input, and ``spare`` the arguments that have no item yet.
    """
    length = getattr(ids, "shape", ())[1:2]
    alike = [
        k for k, v in left.items() if getattr(v[0], "shape", ())[1:2] == length != ()
    ]
    keys, found = list(left), {}
    if "attention_mask" in spare:
        joined = {key: _joined(left[key]) for key in alike}
        masks = [key for key in alike if _hides_padding(joined[key], ids)]
        if len(masks) != 1:  # then only its position can tell
            is_next = spare[0] == "attention_mask" and isinstance(keys[0], int)
            masks = [key for key in keys[:1] if is_next and key in alike]
        if masks:
            found["attention_mask"] = mask = joined.pop(masks[0])
            types = [key for key in joined if _marks_second_text(joined[key], mask)]
            keys.remove(masks[0])
            if (
                "token_type_ids" in spare
                and len(types) == 1
                and isinstance(types[0], int)
            ):
                found["token_type_ids"] = joined[types[0]]
                keys.remove(types[0])
    spare = [name for name in spare if name not in found]
    doubtful = [key for key in keys if key in alike]
    if spare and len(keys) > 1 and isinstance(keys[0], int):  # one is the label
        doubtful = doubtful or keys
    if doubtful:
        name = next((name for name in spare if "mask" in name), "input")
        warn(
            f"Item {doubtful[0]!r} of each batch is taken for a label, and left out. "
            f"If it is the model's {name}, make the batches dicts, with the names of "
            "the model's arguments as keys. If not, call it 'labels', or drop it."
        )
    return found


def _hides_padding(mask: Any, ids: Any) -> bool:
    """Whether it holds ones in each row, and zeros only where one same code is."""
    if mask.shape != ids.shape or not ((mask == 0) | (mask == 1)).all():
        return False
    return bool(mask.any(1).all()) and len(ids[mask == 0].unique()) <= 1


def _marks_second_text(types: Any, mask: Any) -> bool:
    """Whether it holds zeros, and then ones as far as the padding."""
    if types.shape != mask.shape or types[:, 0].any() or types.max() > 1:
        return False
    return bool(((types == types.cummax(1).values) | (mask == 0)).all())


def _keywords(batch: Mapping[Any, Any], model: Any) -> set[str]:
    """The keys that the model takes, by name or through ``**kwargs``, less labels."""
    named = set(_parameters(model, required=False)) - {"label", "labels"}
    required = set(_parameters(model, required=True))
    if not _takes_any_keyword(model) or not required <= set(batch):
        return named
    if hasattr(type(_uncompiled(model)), "main_input_name"):
        # Hugging Face's own models ignore the other columns of a dataset, such as idx.
        return named | {key for key in batch if key.endswith(_MASKS)}
    return named | set(batch) - _LABELS


def _takes_any_keyword(model: Any) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in _signature(model))


def _is_text(part: Any) -> bool:
    """Whether part of a batch is a text for each row, such as an id."""
    return isinstance(part, list | tuple) and all(isinstance(x, str) for x in part)


def _joined(batches: list[Any]) -> Any:
    import torch

    first = batches[0]
    if isinstance(first, Mapping):
        return {key: _joined([batch[key] for batch in batches]) for key in first}
    if isinstance(first, list | tuple):
        return tuple(_joined(list(parts)) for parts in zip(*batches))
    if not is_tensor(first) or len({batch.shape[1:] for batch in batches}) > 1:
        raise ValueError(
            "The DataLoader's batches must hold tensors whose rows have one shape. Pad "
            "all sequences to the same length."
        )
    return torch.cat(batches)


def _parameters(model: Any, *, required: bool) -> list[str]:
    """The names of the arguments of a module or function; or of Keras's inputs."""
    if isinstance(inputs := getattr(model, "inputs", None), list):
        return [str(getattr(each, "name", each)) for each in inputs]
    return [
        p.name
        for p in _signature(model)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        and (p.default is p.empty or not required)
    ]


def _signature(model: Any) -> list[inspect.Parameter]:
    function = getattr(_uncompiled(model), "forward", model)
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # it is not callable, or not written in Python
        return []


def _uncompiled(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)  # torch has no public name for it


def _n_axes(part: Any) -> int:
    return len(getattr(part, "shape", ()))  # polars has no ndim


def _numbers(part: Any, key: Any) -> NDArray[Any]:
    array = np.asarray(dense(as_table(part)))
    if not is_numeric(array.dtype):
        raise ValueError(f"X[{key!r}] must hold numbers. Encode it, or leave it out.")
    if array.dtype.kind in "iu" and np.abs(array).max(initial=0) > 2**53:
        raise ValueError(
            f"X[{key!r}] holds integers above 2**53, which would lose digits. Number "
            "the ids from 0, or hash them before the model."
        )
    return array
