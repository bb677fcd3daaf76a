"""The inputs of a network among the batches of a DataLoader, less labels and ids."""

import inspect
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

from .._storage import without_other_ids
from .._types import issparse
from .._warnings import warn
from .tables import as_table, is_tensor

# Hugging Face's names for what says how to read the tokens, and is no feature.
MASKS = ("attention_mask", "token_type_ids", "position_ids")
LABELS = {"label", "labels", "label_ids", "y", "target", "targets"}
# Modules of torch that hand their arguments on to their own `module`.
_HOLDERS = ("DataParallel", "DistributedDataParallel", "AveragedModel")


def unbatched(X: Any, model: Any) -> Any:
    """The inputs in a DataLoader or Dataset, without labels; other X as they are.

    A list with an array for each of the model's several arguments becomes a tuple, and
    so does a named tuple, in the order of those arguments.
    """
    if isinstance(X, tuple) and hasattr(X, "_asdict") and all(map(count_axes, X)):
        named, names = X._asdict(), parameters_of(model, required=False)
        if {*named} == {*names[: len(X)]}:
            return tuple(named[name] for name in names[: len(X)])
        return named if {*named} <= {*names} else tuple(X)
    if isinstance(X, list) and all(map(count_axes, X)):
        is_inputs = 1 < len(X) == len(parameters_of(model, required=True))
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
    if nw.dependencies.is_polars_series(X):
        return cut_loose(X.to_frame(), None).to_series()
    if nw.dependencies.is_polars_dataframe(X):  # only an Enum lists all its levels
        enums = [k for k, dtype in nw.from_native(X).schema.items() if dtype == nw.Enum]
        return X.cast(dict.fromkeys(enums, str))
    if nw.dependencies.is_pyarrow_table(X):  # whose slices pickle their whole buffers
        X = as_table(X)
    return without_other_ids(X) if isinstance(X, pd.DataFrame) else X


def _inputs_in(batches: list[Any], model: Any) -> Any:
    """The model's inputs in all the batches, joined."""
    first, names = batches[0], parameters_of(model, required=False)
    if not isinstance(first, Mapping | list | tuple):
        return _joined(batches)
    fields = [name for name in getattr(first, "_fields", ()) if name in names]
    if fields and {*parameters_of(model, required=True)} <= {*fields}:
        return _inputs_in([batch._asdict() for batch in batches], model)
    items = dict(first if isinstance(first, Mapping) else enumerate(first))
    numbers = {key: part for key, part in items.items() if not _is_text(part)} or items
    columns = {key: [batch[key] for batch in batches] for key in items}
    lead = next(iter(numbers))
    if isinstance(first, Mapping):
        known = _keywords(numbers, model)
        keys = [key for key in items if key in known] or list(numbers)
        taken = dict(zip(keys, keys))
        for key in {*numbers} & {*names} - {*keys, "label", "labels"}:
            warn(
                f"{key!r} is taken for the outcome, and left out, though the model has "
                "such an argument. If it is an input, pass a dict of all the rows. If "
                "not, call it 'labels'."
            )
    elif isinstance(first[lead], Mapping):
        return _inputs_in(columns[lead], model)
    elif is_tensor(first[lead]):
        n_required = max(len(parameters_of(model, required=True)), 1)
        taken = dict(zip(names[:n_required] or ["x"], numbers))
        if "attention_mask" in taken:
            taken = _with_mask_in_place(taken, {key: columns[key] for key in numbers})
    else:
        return _joined(columns[lead])
    inputs = {name: _joined(columns[key]) for name, key in taken.items()}
    left = {
        key: columns[key] for key in numbers if key not in {*taken.values(), *LABELS}
    }
    spare = [name for name in names if name not in {*inputs, *LABELS}]
    if not names and any(p.kind is p.VAR_POSITIONAL for p in _signature(model)):
        spare = ["input"]
    if left and (spare or _takes_any_keyword(model)):
        inputs |= _optional_inputs(next(iter(inputs.values())), left, spare)
    if isinstance(first, Mapping):
        return inputs
    if len(inputs) == 1:
        return inputs.popitem()[1]
    return tuple(inputs.values()) if list(inputs) == names[: len(inputs)] else inputs


def _with_mask_in_place(taken: dict[str, Any], items: dict[Any, Any]) -> dict[str, Any]:
    """A tokenizer's order, with the token types first, is seldom that of a forward."""
    parts = {
        key: _joined(batches) for key, batches in items.items() if is_tensor(batches[0])
    }
    ids, own = parts[next(iter(taken.values()))], taken["attention_mask"]
    for key, part in parts.items():
        if _hides_padding(part, ids) and _marks_second_text(parts[own], part):
            swap = {own: key, key: own}
            return {name: swap.get(old, old) for name, old in taken.items()}
    return taken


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
    doubtful = [k for k in keys if k in alike or get_close_matches(str(k), spare)]
    if spare and len(keys) > 1 and isinstance(keys[0], int):  # one is the label
        doubtful = doubtful or keys
    if spare and "len" in spare[0].lower() and length:
        doubtful = doubtful or [
            k for k in keys[:1] if _may_be_lengths(left[k], *length)
        ]
    if doubtful:
        name = next(
            (name for name in spare if "mask" in name or "len" in name), "input"
        )
        warn(
            f"Item {doubtful[0]!r} of each batch is taken for a label, and left out. "
            f"If it is the model's {name}, make the batches dicts, with the names of "
            "the model's arguments as keys. If not, call it 'labels', or drop it."
        )
    return found


def _may_be_lengths(batches: list[Any], most: int) -> bool:
    first = batches[0]
    if not is_tensor(first) or first.ndim != 1 or first.is_floating_point():
        return False
    return all(batch.min() >= 1 and batch.max() <= most for batch in batches)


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


def inputs_among(batch: Mapping[Any, Any], model: Any) -> list[Any]:
    """The keys that the model takes; or may read, if it takes the whole dict."""
    known = _keywords(batch, model)
    arrays = [k for k, part in batch.items() if count_axes(part) and k not in LABELS]
    return [key for key in batch if key in known and batch[key] is not None] or arrays


def _keywords(batch: Mapping[Any, Any], model: Any) -> set[str]:
    """The keys that the model takes, by name or through ``**kwargs``, less labels."""
    required = set(parameters_of(model, required=True))
    named = set(parameters_of(model, required=False)) - LABELS
    named |= required - {"label", "labels"}
    if not _takes_any_keyword(model) or not required <= set(batch):
        return named
    home = getattr(getattr(_unwrapped(model), "forward", None), "__module__", "")
    if str(home).startswith("transformers."):
        # Hugging Face's own models ignore the other columns of a dataset, such as idx.
        return named | {key for key in batch if key.endswith(MASKS)}
    return named | set(batch) - LABELS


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


def parameters_of(model: Any, *, required: bool) -> list[str]:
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
    function = getattr(_unwrapped(model), "forward", model)
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # it is not callable, or not written in Python
        return []


def _unwrapped(model: Any) -> Any:
    """The module that has the arguments."""
    if type(model).__name__ in _HOLDERS:
        return _unwrapped(model.module)
    return getattr(model, "_orig_mod", model)  # torch has no public name for it


def count_axes(part: Any) -> int:
    return len(getattr(part, "shape", ()))  # polars has no ndim
