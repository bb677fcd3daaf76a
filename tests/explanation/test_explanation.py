import pickle
import pickletools
import tracemalloc
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcig import Explanation

VALUES = np.array([[3.0, -4.0, 0.0], [1.0, 1.0, -0.5], [-2.0, 0.5, 6.0]])
NAMES = ["age", "debt", "job"]
FRAME = pd.DataFrame(
    {
        "age": [30, 41, 0],
        "debt": [0.5, np.nan, 2.0],
        "job": pd.Categorical(["none", "fixed", None]),
    },
    index=["ann", "bo", "cy"],
)
COUNTS = np.array([[1.0, 0.0, 0.0], [0.0, 2.0, 1.0], [1.0, 1.0, 0.0]])


def additive(values, data, names=NAMES, **fields):
    n = values.shape[0]
    sums = np.asarray(values.reshape(n, -1).sum(axis=1)).ravel()
    return Explanation(
        values=values,
        feature_names=names,
        data=data,
        base_values=np.full(n, 10.0),
        outputs=10 + sums,
        residuals=np.zeros(n),
        targets=np.full(n, "bad", dtype=object),
        output_name="log-odds",
        **fields,
    )


LAYOUTS = {
    "frame": lambda: additive(VALUES, FRAME, std_errors=abs(VALUES) / 10),
    "array": lambda: additive(VALUES, COUNTS),
    "objects": lambda: additive(VALUES, FRAME.to_numpy()),
    "no data": lambda: additive(VALUES, None),
    "csr_array": lambda: additive(sparse.csr_array(VALUES), sparse.csr_array(COUNTS)),
    "csr_matrix": lambda: additive(
        sparse.csr_matrix(VALUES),
        sparse.csr_matrix(COUNTS),
        documents=np.array(["age", "debt debt job", "age debt"], dtype=object),
        std_errors=sparse.csr_matrix(abs(VALUES) / 10),
    ),
    "images": lambda: additive(VALUES.reshape(3, 1, 3), COUNTS.reshape(3, 1, 3)),
}


@pytest.fixture(params=LAYOUTS)
def explanation(request):
    return LAYOUTS[request.param]()


def flat(explanation):
    return np.asarray(explanation).reshape(-1, len(explanation.feature_names))


@pytest.mark.parametrize("row", [1, -2, np.int64(1)])
def test_an_integer_drops_the_row_axis(explanation, row):
    one = explanation[row]
    assert one.shape == explanation.shape[1:]
    assert_array_equal(one.values.ravel(), VALUES[1])
    assert (one.base_values, one.outputs, one.targets) == (10, 11.5, "bad")
    assert_array_equal(one.to_frame(), VALUES[[1]])
    with pytest.raises(IndexError, match="single row"):
        one[0]


@pytest.mark.parametrize(
    "key",
    [
        slice(None, None, 2),
        [0, 2],
        np.array([True, False, True]),
        pd.Series([True, False, True]),
    ],
)
def test_slices_masks_and_arrays_select_rows(explanation, key):
    assert_array_equal(flat(explanation[key]), VALUES[[0, 2]])
    assert_array_equal(explanation[key].outputs, [9, 14.5])


def test_an_empty_selection_is_still_usable(explanation):
    assert len(explanation[[]]) == 0
    assert explanation[:0].top(2).shape == (0, 5)


def test_names_select_features_and_leave_the_totals(explanation):
    some = explanation[["job", "age"]]
    assert list(some.feature_names) == ["job", "age"]
    assert list(explanation["job", "age"].feature_names) == ["job", "age"]
    assert_array_equal(np.asarray(some), VALUES[:, [2, 0]])
    assert_array_equal(some.outputs, explanation.outputs)
    assert_array_equal(some.residuals, 0)
    for one in explanation[0, "debt"], explanation["debt"][0], explanation[:, 1][0]:
        assert_array_equal(one.values, [-4])


def test_an_unknown_name_suggests_a_near_one(explanation):
    with pytest.raises(KeyError, match=r"'dept'.*'debt'"):
        explanation["dept"]


def test_iteration_gives_the_rows(explanation):
    assert [row.outputs for row in explanation] == [9, 11.5, 14.5]


def test_one_row_keeps_the_label_and_types_of_the_data():
    row = additive(VALUES[:, :2], FRAME[NAMES[:2]], NAMES[:2])[0]
    assert row.data.name == "ann"
    assert isinstance(row.data["age"], int)
    assert list(row.to_frame().index) == ["ann"]


def test_importance_is_the_mean_absolute_or_signed_attribution(explanation):
    assert list(explanation.importance().index) == NAMES
    assert_allclose(explanation.importance(), [2, 5.5 / 3, 6.5 / 3])
    assert_allclose(explanation.importance(signed=True), [2 / 3, -2.5 / 3, 5.5 / 3])


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("auto", ["debt", "age", "age", "debt", "job", "age"]),
        ("positive", ["age", "age", "debt", "job", "debt"]),
        ("negative", ["debt", "job", "age"]),
    ],
)
def test_top_ranks_and_never_lists_the_wrong_sign(explanation, by, expected):
    assert list(explanation.top(2, by=by)["feature"]) == expected


def test_top_carries_the_users_labels_and_values():
    assert additive(VALUES, FRAME)[:2].top(5, present=True).to_numpy().tolist() == [
        ["ann", 1, "debt", 0.5, -4.0],
        ["ann", 2, "age", 30, 3.0],
        ["bo", 1, "age", 41, 1.0],
        ["bo", 2, "job", "fixed", -0.5],
    ]


def test_top_of_scores_that_do_not_add_up_is_positive():
    scores = Explanation(values=VALUES, feature_names=NAMES)
    assert list(scores.top(1)["feature"]) == ["age", "age", "job"]


@pytest.mark.parametrize("arguments", [{"k": 0}, {"k": 1.5}, {"k": 1, "by": "size"}])
def test_top_names_a_bad_argument(arguments):
    with pytest.raises(ValueError, match=f"^{list(arguments)[-1]} must"):
        additive(VALUES, FRAME).top(**arguments)


def test_groups_add_up_and_keep_the_rest(explanation):
    grouped = explanation.group({"person": ["age", "job"]})
    assert list(grouped.feature_names) == ["person", "debt"]
    assert_array_equal(np.asarray(grouped), [[3, -4], [0.5, 1], [4, 0.5]])
    assert sparse.issparse(grouped.values) == sparse.issparse(explanation.values)
    assert_array_equal(explanation[2].group({"all": set(NAMES)}).values, [4.5])
    if explanation.std_errors is not None:
        assert_allclose(grouped[0].std_errors, [np.nan, 0.4])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["age"], "b": ["age", "job"]}, "only once.*'age'"),
        ({"a": []}, "'a' is empty"),
        ({"debt": ["age"]}, "named.*'debt'"),
    ],
)
def test_ambiguous_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        additive(VALUES, FRAME).group(groups)


def test_a_large_sparse_explanation_is_never_made_dense():
    values = sparse.random_array((4000, 3000), density=0.002, format="csr", rng=0)
    explanation = additive(values, values, [f"w{j}" for j in range(3000)])
    tracemalloc.start()
    reasons = explanation.top(1, present=True)
    explanation.importance()
    explanation.group({"pair": ["w0", "w1"]})[5:9]["pair"]
    explanation._repr_html_()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 4000 * 3000 * 8
    largest = values.max(axis=1).toarray().ravel()
    assert_array_equal(reasons["row"], np.flatnonzero(largest))
    assert_array_equal(reasons["attribution"], largest[largest > 0])


def test_to_frame_reads_sparse_zeros_as_zeros(explanation):
    assert_array_equal(explanation.to_frame(), VALUES)
    assert list(explanation.to_frame().columns) == NAMES


@pytest.mark.parametrize("key", [slice(None), 1])
def test_a_pickle_holds_only_public_names(explanation, key):
    stored = pickle.dumps(explanation[key])
    loaded = pickle.loads(stored)
    assert loaded.top(3).equals(explanation[key].top(3))
    assert type(loaded.data) is type(explanation[key].data)
    words = [arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str)]
    assert not [w for w in words if w.startswith(("skcig.", "pandas", "scipy"))]


def test_a_pickle_from_a_later_release_is_refused():
    state = {**additive(VALUES, FRAME).__getstate__(), "format": 99}
    with pytest.raises(ValueError, match="Upgrade skcig"):
        object.__new__(Explanation).__setstate__(state)


def test_fields_are_frozen_and_checked():
    explanation = additive(VALUES, FRAME)
    with pytest.raises(FrozenInstanceError):
        explanation.values = None
    with pytest.raises(ValueError, match="2 feature_names"):
        replace(explanation, feature_names=["a", "b"])


def test_the_repr_names_the_quantity_and_the_size():
    explanation = additive(VALUES, FRAME)
    assert repr(explanation) == (
        "<Explanation of the log-odds of 'bad': 3 rows, 3 features>"
    )
    versus = replace(explanation, output_name="log-odds versus 'ok'")[0]
    assert "log-odds of 'bad' versus 'ok': one row" in repr(versus)
