"""Reasons that can be stored as they are, and their close calls."""

import datetime
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skcig._explanation import _cells
from tests.explanation.test_explanation import FRAME, LAYOUTS, VALUES, additive

COLUMNS = ["row", "rank", "feature", "number", "label", "attribution", "close"]
INDEXES = {
    "text": pd.Index(["a", "b", "b"]),
    "integers": pd.Index([7, -1, 2**62]),
    "unsigned": pd.Index([1, 2, 3], dtype="uint64"),
    "huge": pd.Index([1, 2, 2**63 + 5], dtype="uint64"),
    "nullable": pd.Index([1, None, 3], dtype="Int64"),
    "mixed": pd.Index([1, "b", None]),
    "levels": pd.MultiIndex.from_product([["x"], [1, 2, 3]]),
    "times": pd.date_range("2024", periods=3, tz="Asia/Tokyo"),
    "dates": pd.Index([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    "spans": pd.to_timedelta([1, 2, 3], unit="D"),
    "periods": pd.period_range("2024", periods=3, freq="M"),
    "bins": pd.CategoricalIndex(pd.cut([1, 2, 3], 3)),
}


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize("index", INDEXES)
def test_reasons_survive_parquet_csv_and_sqlite(index, tmp_path):
    reasons = additive(VALUES, FRAME.set_axis(INDEXES[index])).top(3, export=True)
    assert reasons["row"].nunique(dropna=False) == INDEXES[index].nunique(dropna=False)
    reasons.to_parquet(tmp_path / "reasons.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "reasons.parquet"), reasons
    )
    reasons.to_csv(tmp_path / "reasons.csv", index=False)
    with closing(sqlite3.connect(tmp_path / "reasons.db")) as database:
        reasons.to_sql("reasons", database, index=False)
        stored = pd.read_sql("SELECT * FROM reasons", database)
    for loaded in (stored, pd.read_csv(tmp_path / "reasons.csv")):
        assert list(loaded) == COLUMNS
        assert loaded["row"].nunique() == reasons["row"].nunique()
        for name in COLUMNS[1:]:
            assert cells(loaded[name]) == cells(reasons[name])


def test_a_value_is_a_number_or_a_label_or_missing():
    row = {
        "count": 3,
        "share": 0.5,
        "job": "none",
        "flag": True,
        "day": pd.Timestamp("2024-03-01"),
        "gap": np.nan,
    }
    explanation = additive(-np.arange(6.0, 0, -1)[None], pd.DataFrame([row]), list(row))
    for reasons in (e.top(6, export=True) for e in (explanation, explanation[0])):
        assert cells(reasons["number"]) == [3, 0.5, None, None, None, None]
        labels = [None, None, "none", "True", "2024-03-01 00:00:00", None]
        assert cells(reasons["label"]) == labels
    grouped = explanation.group({"both": ["count", "share"]}).top(1, export=True)
    assert grouped[["number", "label"]].isna().all(axis=None)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [slice(None), slice(0), 1])
def test_the_types_do_not_depend_on_what_is_listed(layout, rows):
    explanation = LAYOUTS[layout]()[rows]
    reasons = explanation.top(1, export=True)
    types = ["int64", "string", "float64", "string", "float64", "bool"]
    assert reasons.dtypes.iloc[1:].map(str).tolist() == types
    assert reasons["attribution"].tolist() == explanation.top(1)["attribution"].tolist()


def close(k, values, data=None, *, by="abs", present=False, **errors):
    errors = {name: np.broadcast_to(e, (1, 4)) for name, e in errors.items()}
    explanation = additive(np.array([values]), data, list("abcd"), **errors)
    return explanation.top(k, by=by, present=present, export=True)["close"].tolist()


@pytest.mark.parametrize("source", ["std_errors", "_support_errors"])
def test_a_lead_within_the_error_is_close_also_over_an_unlisted_feature(source):
    values = [1.0, -5.0, 3.0, -2.9]
    assert close(2, values, **{source: 0.1}) == [False, True]
    assert close(4, values, **{source: 0.1}) == [False, True, False, False]
    assert close(2, values, **{source: 0.05}) == [False, False]
    assert close(1, values, **{source: [0, 0, 2.1, 0]}) == [True]


def test_the_errors_of_both_features_and_both_sources_combine():
    errors = {"std_errors": [1, 2, 0, 0], "_support_errors": [2, 4, 0, 0]}  # 5 in all
    assert close(1, [14.9, 10, 0, 0], **errors) == [True]
    assert close(1, [15.1, 10, 0, 0], **errors) == [False]


def test_without_errors_only_a_tie_is_close():
    assert close(3, [2.0, -2.0, 1.0, 1 - 1e-9]) == [True, False, False]


def test_only_a_feature_that_could_be_listed_is_a_rival():
    values, errors = [3.0, -2.9, 0.05, -0.05], {"std_errors": 0.1}
    assert close(2, values, by="positive", **errors) == [False, True]
    data = np.array([[1, 0, 1, 0]])
    assert close(2, values, data, present=True, **errors) == [False, False]


def test_a_group_is_close_within_the_sum_of_its_errors():
    values = np.array([[1.0, 1.0, 1.85], [1.0, 1.0, 1.5]])
    explanation = additive(values, None, std_errors=np.tile([0.1, 0.1, 0], (2, 1)))
    reasons = explanation.group({"both": ["age", "debt"]}).top(1, export=True)
    assert reasons["close"].tolist() == [True, False]


def test_close_calls_match_a_plain_sort_in_any_container_and_chunking(monkeypatch):
    rng = np.random.default_rng(0)
    values, errors = rng.normal(size=(40, 6)), rng.uniform(0, 0.3, (40, 6))
    expected = []
    for row, error in zip(abs(values), errors):
        order = np.argsort(-row)
        for a, b in pairwise(order[:4]):
            expected.append(row[a] - row[b] <= np.hypot(error[a], error[b]))
    explanation = additive(values, None, list("abcdef"), std_errors=errors)
    monkeypatch.setattr(_cells, "_CELLS_PER_CHUNK", 40)
    for container in (np.array, sparse.csr_array):
        twin = replace(
            explanation, values=container(values), std_errors=container(errors)
        )
        assert twin.top(3, export=True)["close"].tolist() == expected


@pytest.mark.parametrize(
    "dtype", ["int64", "uint64", "Int64", "int64[pyarrow]", object]
)
@pytest.mark.parametrize("rows", [slice(None), 0])
def test_a_long_integer_keeps_its_digits(dtype, rows):
    long = 1700000000123456789
    frame = pd.DataFrame({"id": pd.array([long], dtype), "share": 0.5}, [long])
    fields = {"_before": frame.assign(id=frame["id"] + 1)}
    change = additive(np.array([[2.0, 1]]), frame, list(frame), **fields)[rows]
    assert change.top(2)["value"].tolist() == [long, 0.5]
    first = change.top(2, export=True, wording={"id": "{value}"}).iloc[0]
    assert (first["row"], first["label"], first["text"]) == (long, str(long), str(long))
    assert first["label_before"] == str(long + 1)
    assert pd.isna(first["number"])
