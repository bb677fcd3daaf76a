"""Whatever dtype the data or their index have, a pickle gives it back."""

import pickle
import re
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from skcig import _storage
from tests.explanation.test_explanation import additive

PRICES = [Decimal("1.50"), None, Decimal("12345678901234567.89")]
DAYS = pd.date_range("2024", periods=4, tz="Asia/Tokyo")


def arrow(values, kind=None):
    return pd.arrays.ArrowExtensionArray(pa.array(values, kind))


ARRAYS = {
    "decimal": arrow(PRICES, pa.decimal128(20, 2)),
    "dictionary": arrow(["a", None, "b"], pa.dictionary(pa.int8(), pa.string(), True)),
    "arrow text": arrow(["a", None, "b"]),
    "arrow dates": arrow([date(2024, 1, 1), None, date(2025, 1, 1)]),
    "arrow times": arrow([1, None, 2], pa.timestamp("ns", "Europe/Paris")),
    "arrow bytes": arrow([b"ab", None, b"cd"], pa.binary(2)),
    "arrow lists": arrow([[1], None, [2, 3]]),
    "arrow structs": arrow([{"a": 1}, None, {"a": 2}]),
    "long integers": pd.array([2**63 - 1, None, 2**53 + 1], "Int64"),
    "unsigned": pd.array([2**64 - 1, None, 1], "UInt64"),
    "floats": pd.array([0.1, None, 2], "Float32"),
    "booleans": pd.array([True, None, False]),
    "text": pd.array(["a", None, "b"], "string"),
    "periods": pd.PeriodIndex(["2024Q1", None, "2025Q2"], freq="Q-MAR").array,
    "intervals": pd.arrays.IntervalArray.from_breaks(DAYS, "left"),
    "bins": pd.cut([1, np.nan, 3], 2),
    "decimal levels": pd.Categorical(arrow(PRICES, pa.decimal128(20, 2))),
    "sparse": pd.arrays.SparseArray([5, 1, 5], fill_value=5),
    "sparse floats": pd.arrays.SparseArray([np.nan, 1, 0]),
    "zoned": DAYS[:3].as_unit("s").array,
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("rows", [slice(None), slice(1, 2), slice(0)])
def test_a_column_and_an_index_survive_a_pickle(name, rows):
    index = None if name.startswith("sparse") else pd.Index(ARRAYS[name])
    frame = pd.DataFrame({"a": ARRAYS[name]}).set_axis(
        range(3) if index is None else index
    )
    explanation = additive(np.ones((3, 1)), frame, ["a"])[rows]
    stored = pickle.dumps(explanation)
    loaded = pickle.loads(stored)
    pd.testing.assert_frame_equal(
        loaded.data, explanation.data, check_exact=True, check_freq=False
    )
    assert loaded.top(1, export=True).equals(explanation.top(1, export=True))
    assert b"pandas" not in stored
    assert b"pyarrow" not in stored


@pytest.mark.parametrize("name", ["decimal", "dictionary"])
def test_arrow_labels_select_group_and_stand_in_a_multiindex(name):
    index = pd.Index(ARRAYS[name])[::2]
    for labels in (index, pd.MultiIndex.from_arrays([index, [1, 2]])):
        frame = pd.DataFrame({"a": index.array}, labels)
        both = pickle.loads(
            pickle.dumps(additive(np.array([[1.0], [2]]), frame, ["a"]))
        )
        assert both.data.index.tolist() == labels.tolist()
        assert both[pd.Series([True, False], labels[::-1])].values.tolist() == [[2]]
        assert both.summary("a")["mean"].tolist() == [1, 2]
        assert not (both - both[::-1]).values.any()
        assert pickle.loads(pickle.dumps(both[1])).data.name == labels[1]


def test_a_slice_of_an_arrow_column_stores_no_other_row():
    ids = arrow([f"id{i:04}" for i in range(1000)])
    for column in (ids, arrow(list(ids), pa.dictionary(pa.int16(), pa.string()))):
        stored = pickle.dumps(_storage.pack(pd.Series(column)[5:7]))
        assert re.findall(rb"id\d{4}", stored) == [b"id0005", b"id0006"]


def test_a_dtype_name_that_an_earlier_format_wrote_need_not_be_readable():
    stored = {"dtype": str(ARRAYS["decimal"].dtype), "values": np.array(PRICES, object)}
    index = _storage.unpack({"__skcig__": "index", "name": "price", **stored})
    assert index.tolist() == PRICES


@pytest.mark.parametrize("make", [pd.CategoricalIndex, lambda ids: [ids, [0] * 500]])
def test_the_frame_of_a_slice_lists_no_other_rows_labels(make):
    frame = pd.DataFrame({"a": 1.0}, make([f"id{i:04}" for i in range(500)]))
    stored = pickle.dumps(additive(frame.to_numpy(), frame, ["a"])[:2].to_frame())
    assert set(re.findall(rb"id\d{4}", stored)) == {b"id0000", b"id0001"}


def test_the_summary_of_a_slice_lists_no_other_cohorts():
    frame = pd.DataFrame({"a": pd.Categorical([f"id{i:04}" for i in range(500)])})
    stored = pickle.dumps(additive(np.ones((500, 1)), frame, ["a"])[:2].summary("a"))
    assert set(re.findall(rb"id\d{4}", stored)) == {b"id0000", b"id0001"}
