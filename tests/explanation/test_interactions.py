"""The Interactions class, on matrices that are written out here."""

import pickle
import pickletools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcig import Interactions
from skcig._explanation import _cells
from tests.explanation.test_explanation import COUNTS, FRAME, NAMES

MATRICES = np.array(
    [
        [[9.0, -1.0, 2.0], [-1.0, 8.0, 0.0], [2.0, 0.0, -7.0]],
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        [[2.0, 0.5, 1.0], [0.5, 0.0, -6.0], [1.0, -6.0, 1.0]],
    ]
)
INTERACTIONS = Interactions(
    values=MATRICES,
    feature_names=NAMES,
    data=FRAME,
    output_name="log-odds",
    targets=np.full(3, "bad"),
)
DATA = {
    "frame": FRAME,
    "array": COUNTS,
    "sparse": sparse.csr_array(COUNTS),
    "images": COUNTS.reshape(3, 1, 3),
    "none": None,
}


@pytest.fixture(params=DATA)
def interactions(request):
    return replace(INTERACTIONS, data=DATA[request.param])


def test_importance_is_the_mean_absolute_matrix(monkeypatch):
    monkeypatch.setattr(_cells, "_CELLS_PER_CHUNK", 18)
    importance = INTERACTIONS.importance()
    assert list(importance.index) == list(importance.columns) == NAMES
    assert_allclose(importance, abs(MATRICES).mean(axis=0))
    assert_array_equal(INTERACTIONS[2].importance(), abs(MATRICES[2]))


def test_top_lists_each_pair_once_with_the_users_values(monkeypatch):
    monkeypatch.setattr(_cells, "_CELLS_PER_CHUNK", 18)
    assert INTERACTIONS.top(2).fillna("?").to_numpy().tolist() == [
        ["ann", 1, "age", "job", 30, "none", 2],
        ["ann", 2, "age", "debt", 30, 0.5, -1],
        ["cy", 1, "debt", "job", 2, "?", -6],
        ["cy", 2, "age", "job", 0, "?", 1],
    ]


def test_one_feature_or_no_rows_have_no_pairs():
    assert Interactions(values=[[1.0]], feature_names=["a"]).top(1).shape == (0, 7)
    assert INTERACTIONS[:0].top(1).shape == (0, 7)


def test_rows_are_selected_as_in_an_explanation(interactions):
    for key in (slice(None, None, 2), [0, 2], pd.Series([True, False, True])):
        assert_array_equal(interactions[key], MATRICES[[0, 2]])
    row = interactions[-1]
    assert_array_equal(row.values, MATRICES[2])
    assert row.targets == "bad"
    assert row.top(3).iloc[:, 1:].equals(interactions[2:].top(3).iloc[:, 1:])
    assert [each.values[0, 0] for each in interactions] == [9, 1, 2]


def test_the_repr_names_the_quantity_and_the_size():
    assert repr(INTERACTIONS) == (
        "<Interactions in the log-odds of 'bad': 3 rows, 3 features>"
    )
    assert "one row" in repr(INTERACTIONS[0])


@pytest.mark.parametrize("key", [slice(None), 2])
def test_a_pickle_holds_only_public_names(interactions, key):
    stored = pickle.dumps(interactions[key])
    assert pickle.loads(stored).top(3).equals(interactions[key].top(3))
    words = [arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str)]
    assert not [w for w in words if w.startswith(("skcig.", "pandas", "scipy"))]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: replace(i, values=MATRICES[:, :2]), ValueError, r"\(n_rows, 3, 3\)"),
        (lambda i: replace(i, data=FRAME[:2]), ValueError, "3 rows, but data"),
        (lambda i: i.top(0), ValueError, "k must"),
        (lambda i: i["age", "job"], IndexError, "Only rows"),
        (lambda i: i[0][0], IndexError, "single row"),
        (lambda i: len(i[0]), TypeError, "single row"),
        (lambda i: i.__setstate__({"format": 99}), ValueError, "Upgrade skcig"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(INTERACTIONS)


def test_exported_pairs_have_one_type_a_column(interactions, tmp_path):
    pairs = interactions.top(2, export=True)
    types = ["int64", "string", "string", *["float64", "string"] * 2, "float64"]
    assert pairs.dtypes.iloc[1:].map(str).tolist() == types
    pairs.to_parquet(tmp_path / "pairs.parquet")
    assert pd.read_parquet(tmp_path / "pairs.parquet").equals(pairs)
    if interactions.data is FRAME:
        assert pairs.loc[0, ["first_number", "second_label"]].tolist() == [30, "none"]


def test_a_group_takes_its_own_pairs_into_its_diagonal(interactions):
    groups = {"means": ["job", "debt"]}
    assert_array_equal(interactions.group(groups).values[2], [[-11, 1.5], [1.5, 2]])
    row = interactions[2].group(groups)
    assert row.feature_names.tolist() == ["means", "age"]
    assert row.top(2)["interaction"].tolist() == [1.5]


def some_lines(named):
    """The same matrices, as the lines of some features and written out whole."""
    rng, names = np.random.default_rng(0), list("abcdef")
    pairs, totals = rng.normal(size=(4, 6, 6)).round(), rng.normal(size=(4, 6))
    pairs += pairs.transpose(0, 2, 1)
    lines = Interactions._of_lines(named, pairs[:, named], totals, feature_names=names)
    for i, j in np.ndindex(6, 6):
        pairs[:, i, j] *= i != j and (i in named or j in named)
    pairs += np.eye(6) * (totals - pairs.sum(axis=2))[:, None]
    return lines, Interactions(values=pairs, feature_names=names)


@pytest.mark.parametrize("named", [[3], [4, 1], [5, 0, 2], [1, 0, 2, 3, 4, 5]])
def test_a_few_lines_act_as_the_whole_matrices(named):
    lines, whole = some_lines(named)
    lines = pickle.loads(pickle.dumps(lines))
    assert lines.top(20).equals(whole.top(20))
    assert_allclose(lines.importance(), whole.importance())
    for key in (slice(None), 2, [3, 0], slice(0)):
        assert_allclose(lines[key].values, whole.values[key])
    for j in range(6):
        assert_allclose(lines._lines.line(j), whole.values[..., j])
    members = np.eye(3)[[0, 1, 2, 0, 0, 1]]
    for each in (lines, whole):
        grouped = each.group({"g": list("ade"), "h": list("bf")})
        assert_allclose(grouped.values, members.T @ whole.values @ members, atol=1e-12)


def test_two_lines_among_thousands_are_never_written_out():
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(3000)]
    cells, totals = rng.normal(size=(40, 2, 3000)), rng.normal(size=(40, 3000))
    lines = Interactions._of_lines([7, 2], cells, totals, feature_names=names)
    assert len(pickle.dumps(lines)) < 2 * cells.nbytes
    assert lines[1:].group({"g": ["x1", "x2"]}).top(3, export=True).shape[0] == 39 * 3
    assert "40 rows, 3,000 features" in repr(lines)
    with pytest.raises(ValueError, match=r"2\.9 GB.*at most 29 rows"):
        np.asarray(lines)


def test_a_pickle_of_the_last_release_opens_whole():
    stored = Path(__file__).with_name("format3_interactions.pickle").read_bytes()
    table, row = pickle.loads(stored)
    assert_allclose(table.values, [[[0, 3], [3, 0]], [[0, 10], [10, 0]]], atol=1e-9)
    assert table.data.to_dict("index") == {"u": {"a": 2, "b": 3}, "v": {"a": 4, "b": 5}}
    assert table.output_name == "prediction"
    assert row.top(1).equals(table[1].top(1))
