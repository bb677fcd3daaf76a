"""The stored form of explainers and explanations.

A pickle holds public class names, parameters, the user's model, plain arrays and a
format number. Frames and sparse matrices are taken apart, because their own pickles
name private classes that move between releases of pandas and SciPy.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ._types import issparse

FORMAT = 4

#: A column with more levels than this may hold ids.
FEW_LEVELS = 256
_TAG = "__skcig__"
_RECORDS: dict[str, Any] = {}

T = TypeVar("T", bound=type)


def record(name: str) -> Callable[[T], T]:
    """Let a dataclass of plain data be stored, as its fields and this lasting name."""

    def register(cls: T) -> T:
        _RECORDS[name] = cls
        return cls

    return register


def stored_record(name: str, **values: Any) -> dict[str, Any]:
    """The stored form of a record, from those of its fields."""
    return {_TAG: "record", "name": name, "fields": values}


def check_format(state: dict[str, Any], what: str) -> None:
    """Refuse a state that a later release wrote."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This {what} was stored in format {state['format']}, but this version of "
            f"skcig reads formats up to {FORMAT}. Upgrade skcig to open it."
        )


def pack(value: Any) -> Any:
    """Replace the records, frames and sparse matrices in ``value`` by plain dicts."""
    if isinstance(value, pd.DataFrame):
        columns = [_pack_values(column) for _, column in value.items()]
        axes = {"index": pack(value.index), "labels": pack(value.columns)}
        return {_TAG: "frame", "columns": columns, **axes}
    if isinstance(value, pd.Series):
        return {_TAG: "series", "index": pack(value.index), **_pack_named(value)}
    if isinstance(value, pd.MultiIndex):
        levels = [pack(value.get_level_values(i)) for i in range(value.nlevels)]
        return {_TAG: "multiindex", "levels": levels}
    if isinstance(value, pd.Index):
        value = without_other_labels(value)
        return {_TAG: "index", **_pack_named(value)}
    if hasattr(type(value), "untyped_storage"):  # a tensor's slice pickles the whole
        return value.detach().clone()
    if issparse(value):
        csr = value.tocsr()
        return {
            _TAG: "csr_array" if isinstance(value, sparse.sparray) else "csr_matrix",
            "arrays": (csr.data, csr.indices, csr.indptr),
            "shape": csr.shape,
        }
    for name, cls in _RECORDS.items():
        if type(value) is cls:
            plain = {f.name: pack(getattr(value, f.name)) for f in fields(value)}
            return stored_record(name, **plain)
    if type(value) is dict:
        return {key: pack(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(pack(item) for item in value)
    return value


def pack_rows(fields: dict[str, Any]) -> Any:
    """As :func:`pack`, for results, whose frames need not list other rows' ids."""
    frames = {k: v for k, v in fields.items() if isinstance(v, pd.DataFrame)}
    return pack(fields | {k: without_other_ids(v) for k, v in frames.items()})


def without_other_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, whose long lists of categories are cut to those that occur."""
    ids = [j for j, dtype in enumerate(frame.dtypes) if _lists_ids(dtype)]
    return without_unused(frame, ids) if ids else frame


def without_other_labels(labels: pd.Index) -> pd.Index:
    """An index that does not list the labels of the rows from which it was cut."""
    if isinstance(labels, pd.MultiIndex):
        labels = labels.remove_unused_levels()
        return labels.set_levels([without_other_labels(own) for own in labels.levels])
    if isinstance(labels, pd.CategoricalIndex) and _lists_ids(labels.dtype):
        return labels.remove_unused_categories()
    return labels


def _lists_ids(dtype: Any) -> bool:
    """Whether a dtype has so many categories that they may be ids."""
    return len(getattr(dtype, "categories", ())) > FEW_LEVELS


def without_unused(frame: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    """A copy, in which these columns have only the categories that occur."""
    frame = frame.copy()
    for j in columns:
        frame.isetitem(j, frame.iloc[:, j].cat.remove_unused_categories())
    return frame


def unpack(value: Any) -> Any:
    """Invert :func:`pack`."""
    if type(value) in (list, tuple):
        return type(value)(unpack(item) for item in value)
    if type(value) is not dict:
        return value
    match value.get(_TAG):
        case "record":
            return _RECORDS[value["name"]](**unpack(value["fields"]))
        case "frame":
            columns = dict(enumerate(map(_unpack_values, value["columns"])))
            index = unpack(value["index"])
            frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
            return frame.set_axis(index).set_axis(unpack(value["labels"]), axis=1)
        case "series":
            series = _unpack_values(value).set_axis(unpack(value["index"]))
            return series.rename(value["name"])
        case "multiindex":
            return pd.MultiIndex.from_arrays(unpack(value["levels"]))
        case "index":
            series = _unpack_values(value)
            return pd.Index(series, dtype=series.dtype, name=value["name"])
        case "csr_array" | "csr_matrix" as name:
            return getattr(sparse, name)(value["arrays"], shape=value["shape"])
    return {key: unpack(item) for key, item in value.items()}


def _pack_named(values: pd.Series | pd.Index) -> dict[str, Any]:
    return {"name": values.name, **_pack_values(values)}


def _pack_values(values: pd.Series | pd.Index) -> dict[str, Any]:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "dtype": "category",
            "values": np.asarray(values.array.codes),
            "categories": pack(dtype.categories),
            "ordered": dtype.ordered,
        }
    if isinstance(dtype, np.dtype):
        return {"dtype": None, "values": values.to_numpy()}
    if isinstance(dtype, pd.DatetimeTZDtype):
        utc = values.array.tz_convert(None).to_numpy()
        return {"dtype": "zoned", "values": utc, "zone": dtype.tz}
    if isinstance(dtype, pd.ArrowDtype):
        return {"dtype": "arrow", "values": _to_arrow_stream(values.array)}
    if isinstance(dtype, pd.SparseDtype):
        cells = np.asarray(values, dtype.subtype)
        fill = None if dtype.fill_value is pd.NA else dtype.fill_value
        return {"dtype": "sparse", "values": cells, "fill": fill}
    if isinstance(dtype, pd.PeriodDtype):
        return {"dtype": "period", "values": values.array.asi8, "frequency": str(dtype)}
    if isinstance(dtype, pd.IntervalDtype):
        ends = pack([values.array.left, values.array.right])
        return {"dtype": "interval", "values": ends, "closed": dtype.closed}
    if _named_dtype(str(dtype)) is None:  # another library's, which must store it
        return {"dtype": "foreign", "values": values.array}
    return {"dtype": str(dtype), "values": values.to_numpy(object, na_value=np.nan)}


def _unpack_values(stored: dict[str, Any]) -> pd.Series:
    values = stored["values"]
    match stored["dtype"]:
        case None:
            return pd.Series(values, dtype=values.dtype)
        case "category":
            dtype = pd.CategoricalDtype(unpack(stored["categories"]), stored["ordered"])
            return pd.Series(pd.Categorical.from_codes(values, dtype=dtype))
        case "zoned":
            return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(stored["zone"])
        case "str":  # whichever dtype the installed pandas gives to text
            return pd.Series(values, dtype=pd.Series([""]).dtype)
        case "arrow":
            return pd.Series(_from_arrow_stream(values))
        case "sparse":
            return pd.Series(pd.arrays.SparseArray(values, fill_value=stored["fill"]))
        case "period":
            dtype = pd.PeriodDtype(stored["frequency"])
            return pd.Series(pd.arrays.PeriodArray(values, dtype=dtype))
        case "interval":
            left, right = unpack(values)
            return pd.Series(
                pd.IntervalIndex.from_arrays(left, right, stored["closed"])
            )
        case "foreign":
            return pd.Series(values)
    # Formats 1 to 3 wrote every dtype's name, though pandas cannot read them all.
    return pd.Series(values, dtype=_named_dtype(stored["dtype"]) or object)


def _named_dtype(name: str) -> Any:
    """The dtype of this name, or None if pandas does not know it."""
    try:
        return pd.api.types.pandas_dtype(name)
    except (TypeError, ValueError, NotImplementedError):
        return None


def _to_arrow_stream(array: Any) -> bytes:
    """Arrow's own format, which holds any of its types and lasts between releases."""
    import pyarrow as pa

    # A slice shares its buffers, and its dictionary, with rows that must not be stored.
    cells = pa.array(array).take(np.arange(len(array)))
    if pa.types.is_dictionary(kind := cells.type) and not kind.ordered:
        cells = cells.cast(kind.value_type).dictionary_encode().cast(kind)
    table, sink = pa.table({"values": cells}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _from_arrow_stream(stream: bytes) -> Any:
    import pyarrow as pa

    return pd.arrays.ArrowExtensionArray(pa.ipc.open_stream(stream).read_all()[0])
