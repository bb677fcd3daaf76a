"""Several arrays with the same rows, as one flat table; and batches, as one X."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._storage import record
from .._types import Array, Indices, Mask, issparse
from .axes import cell_names
from .labels import by_name, check_paired
from .loaders import MASKS, count_axes, inputs_among, parameters_of
from .padding import Padding
from .tables import as_table, check_digits, dense, is_numeric, is_tensor

_MASK = re.compile(rf"\w*attention_mask|(decoder_)?({'|'.join(MASKS)})")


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
        """A frame's columns keep their names, after the input's if one is shared."""
        labels = {
            i: list(map(str, own))
            for i, own in self.headers.items()
            if own != list(range(len(own)))
        }
        uses = Counter(chain(self.stems, *labels.values()))
        names: list[str] = []
        for i, (stem, shape) in enumerate(zip(self.stems, self.shapes)):
            own = [f"{stem}[{n}]" if uses[n] > 1 else n for n in labels.get(i, ())]
            names += own or cell_names(stem, shape)
        return names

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

    def dtypes_in(self, X: Any) -> list[str]:
        """Those of the same inputs in other rows. A flat table shows none."""
        if not isinstance(X, tuple | Mapping):
            return self.dtypes
        return [_numbers(X[k], k).dtype.name for k in self.keys or range(len(X))]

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
        arguments = [] if self.keys else parameters_of(model, required=False)
        return {k: i for ks in (each, self.stems, arguments) for k, i in zip(ks, each)}

    def named(self, keys: Sequence[Any], model: Any) -> dict[Any, int]:
        """Those of the user's keys that stand for an input, with its position."""
        found = {k: i for k, i in self.positions(model).items() if k in keys}
        for key, i in found.items():
            if key in self.stems and (j := self.stems.index(key)) != i:
                raise ValueError(
                    f"{key!r} is the model's name for input {i}, and that of input {j} "
                    "in an Explanation. Give the input's position, from 0."
                )
        return found

    def masks(self, table: Array, model: Any) -> list[int]:
        """The inputs that are masks by their names, or by never changing."""
        named = {i for k, i in self.positions(model).items() if _MASK.fullmatch(str(k))}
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
        is_named = isinstance(X, Mapping) or len(given) > 1
        keys = self.keys and is_named and [self.keys[i] for i in given]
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
    if not all(map(count_axes, parts)):
        return False
    if len(parameters_of(model, required=True)) > 1:
        return True
    if isinstance(X, Mapping):
        return any(is_tensor(part) or count_axes(part) > 1 for part in parts)
    return len({(part.shape, is_tensor(part)) for part in parts}) > 1 or (
        is_tensor(parts[0]) and callable(model)
    )


def check_seen(bundle: Bundle | None, X: Any, model: Any) -> None:
    """Refuse an input that ``fit`` did not see: the model would be run without it."""
    unseen: Any = None
    if bundle is None:
        takes_several = len(parameters_of(model, required=False)) > 1
        unseen = "several inputs" if takes_several and is_bundle(X, model) else None
    elif bundle.keys and isinstance(X, Mapping):
        unseen = [key for key in inputs_among(X, model) if key not in bundle.keys]
    if unseen:
        raise ValueError(
            f"X has {unseen}, which fit did not see, and the model may read. Fit the "
            "explainer on rows like those of X, or give X only the inputs of fit."
        )


def _numbers(part: Any, key: Any) -> NDArray[Any]:
    array = np.asarray(dense(as_table(part)))
    if not is_numeric(array.dtype):
        raise ValueError(f"X[{key!r}] must hold numbers. Encode it, or leave it out.")
    check_digits(array, f"X[{key!r}]")
    return array
