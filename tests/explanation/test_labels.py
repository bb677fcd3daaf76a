"""The rule for pandas' labels, and the results that follow it."""

import pickle
from dataclasses import replace
from operator import sub

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from skcig import Explanation, IGExplainer
from skcig._inputs.labels import by_name, check_paired
from skcig.metrics import agreement, deletion_score
from tests.explanation.test_explanation import COUNTS, FRAME, NAMES, VALUES, additive
from tests.explanation.test_interactions import INTERACTIONS

EXPLANATION = additive(VALUES, FRAME)
SHUFFLED = additive(VALUES, FRAME.set_axis([2, 0, 1]))
PAIRS = pd.MultiIndex.from_product([["x"], [1, 2, 3]])


def labelled(labels):
    return pd.Series(1.0, labels)


@pytest.mark.parametrize(
    ("ours", "theirs", "refusal"),
    [
        ([2, 0, 1], [2, 0, 1], None),
        ([2, 0, 1], pd.Index([2, 0, 1], dtype="int64[pyarrow]"), None),
        ([2, 0, 1], pd.CategoricalIndex([2, 0, 1]), None),
        ([7, 7, np.nan], [7, 7, np.nan], None),
        ([0, 1, 2], [5, 0, 1], None),
        ([0, 1, 2], PAIRS, None),
        ([0, 1, 2], [2, 0, 1], "another order"),
        (list("abc"), list("cab"), "another order"),
        (PAIRS, PAIRS[::-1], "another order"),
        ([4, 6, 7], [4, 5, 7], "different labels"),
        ([4, 5, 6], list("abc"), "different labels"),
    ],
)
def test_the_rule_is_the_same_from_either_side(ours, theirs, refusal):
    for X, y in [map(labelled, pair) for pair in [(ours, theirs), (theirs, ours)]]:
        check_paired(X.to_numpy(), y, "y")
        check_paired(X, y.to_numpy(), "y")
        if refusal:
            with pytest.raises(ValueError, match=refusal + r".*y.loc.*y.to_numpy"):
                check_paired(X, y, "y")
        else:
            check_paired(X, y, "y")
        if refusal == "another order":
            with pytest.warns(UserWarning, match="fit pairs them by position"):
                check_paired(X, y, "y", fitting=True)
        else:
            check_paired(X, y, "y", fitting=True)


def test_named_columns_are_matched_by_name():
    y = pd.DataFrame({"b": [2], "c": [3], "a": [1]})
    assert by_name(["a", "b"], y, "y").to_numpy().tolist() == [[1, 2]]
    assert by_name(["a", "b"], pd.Series([2, 1]), "y").tolist() == [2, 1]
    assert by_name(None, y, "y") is y
    with pytest.raises(ValueError, match=r"lacks the names \['d'\].*to_numpy"):
        by_name(["a", "d"], y, "y")


@pytest.mark.parametrize("result", [EXPLANATION, INTERACTIONS])
@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_a_mask_selects_the_rows_that_pandas_does(result, dtype):
    mask = pd.Series({"cy": True, "di": True, "ann": False, "bo": True}, dtype=dtype)
    assert result[mask].data.equals(FRAME.loc[mask.astype(bool)])
    with pytest.raises(IndexError, match=r"lacks 'cy'.*to_numpy"):
        result[mask[1:]]


def test_a_missing_entry_of_a_mask_selects_nothing():
    mask = pd.Series([None, True, False], FRAME.index, dtype="boolean")
    assert EXPLANATION[mask].data.index.tolist() == ["bo"]


def test_features_are_selected_and_grouped_by_label():
    importance = EXPLANATION.importance().sort_values()
    assert EXPLANATION[:, importance > 1.9].feature_names.tolist() == ["age", "job"]
    for groups in {"g": importance > 1.9}, pd.Series({"debt": 1, "job": 0, "age": 0}):
        assert_array_equal(EXPLANATION.group(groups).values[:, 0], [3, 0.5, 4])


def test_an_index_of_other_rows_labels_is_not_read_as_positions():
    with pytest.raises(IndexError, match=r"isin.*to_numpy"):
        SHUFFLED[SHUFFLED.data.index[:1]]
    numbered = additive(VALUES, FRAME.reset_index(drop=True))
    assert_array_equal(numbered[pd.Index([2, 0])].values, VALUES[[2, 0]])


def test_rows_without_labels_go_by_position_even_once_they_are_in_a_frame():
    mask, groups = pd.Series([True, False, False], [2, 0, 1]), {"g": ["age", "job"]}
    framed = additive(VALUES, pd.DataFrame(COUNTS))._of_rows(COUNTS, single=False)
    for explanation in (framed, additive(VALUES, COUNTS).group(groups)):
        assert explanation[mask].outputs.tolist() == [9]


def test_the_labels_of_a_series_of_texts_are_kept():
    texts = pd.Series(["age", "debt job", "age debt"], [2, 0, 1])
    explanation = additive(VALUES, COUNTS, documents=texts.to_numpy(object))
    explanation = pickle.loads(pickle.dumps(explanation._of_rows(texts, single=False)))
    joined = Explanation.concat([explanation[1:], explanation[0]])
    assert joined[texts.sort_index() == "age"].documents.tolist() == ["age"]
    assert not (explanation - joined).values.any()


@pytest.mark.parametrize(
    "call",
    [
        lambda other: SHUFFLED.mean(other),
        lambda other: SHUFFLED.importance(other),
        lambda other: SHUFFLED.summary(by=other),
        lambda other: SHUFFLED.summary(sample_weight=other),
        lambda other: replace(SHUFFLED, outputs=other),
        lambda other: SHUFFLED + additive(VALUES, FRAME.set_axis(other.index)),
        lambda other: agreement(SHUFFLED, pd.DataFrame(VALUES, other.index, NAMES)),
    ],
)
def test_whatever_goes_with_the_rows_is_held_to_their_labels(call):
    call(labelled([2, 0, 1]))
    with pytest.raises(ValueError, match="different labels"):
        call(labelled([2, 0, 5]))


def test_two_sides_in_another_order_pair_up_only_if_their_data_prove_it():
    assert_allclose((SHUFFLED + SHUFFLED[::-1]).values, 2 * VALUES)
    older = additive(VALUES, SHUFFLED.data.assign(age=[31, 42, 1]))
    with pytest.raises(ValueError, match=r"another order.*reset_index"):
        SHUFFLED - older[::-1]
    with pytest.raises(ValueError, match="another order"):
        agreement(SHUFFLED, SHUFFLED[::-1])


def test_rows_keep_their_labels_where_the_data_has_no_index():
    explanation = additive(VALUES, np.ones(VALUES.shape))
    explanation = explanation._of_rows(labelled([7, 2, 5]), single=False)
    assert explanation.to_frame().index.tolist() == [7, 2, 5]
    assert explanation[1:].top(1)["row"].tolist() == [2, 5]


def test_rows_that_had_no_labels_are_numbered_through_when_joined():
    part = EXPLANATION._of_rows(VALUES, single=False)
    assert Explanation.concat([part, part]).to_frame().index.tolist() == list(range(6))


def test_long_integers_beside_a_gap_stay_apart_as_cohorts():
    ids = [2**60 + 1, None, 2**60 + 2]
    explanation = additive(VALUES, FRAME.assign(**{NAMES[0]: pd.array(ids, object)}))
    explanation = Explanation.concat([explanation[:2], explanation[2:]])
    for by in NAMES[0], ids, pl.Series(ids):
        cohorts = explanation.summary(by=by).index.unique("cohort")
        assert cohorts[:2].tolist() == [2**60 + 1, 2**60 + 2]


def test_a_mask_of_renumbered_batches_is_warned_of():
    both = Explanation.concat([additive(VALUES, FRAME.reset_index(drop=True))] * 2)
    with pytest.warns(UserWarning, match="repeat their labels"):
        both[pd.Series(np.arange(6) == 4)]


def test_the_rows_that_top_names_are_not_taken_for_positions():
    with pytest.raises(IndexError, match="labels of other rows"):
        SHUFFLED[SHUFFLED.top(1)["row"][:1]]
    numbered = EXPLANATION._of_rows(pl.DataFrame(), single=False)[::-1]
    with pytest.raises(IndexError, match="labels of other rows"):
        numbered[numbered.top(1)["row"][:1]]


def test_the_same_rows_in_another_order_are_not_paired_for_lack_of_labels():
    X = pl.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), ["a", "b"])
    model = LinearRegression().fit(X, X["a"])
    a, b = map(IGExplainer(model).fit(X).explain, (X, X.sort("a")))
    for pair in agreement, sub, lambda a, b: deletion_score(model, X, b):
        with pytest.raises(ValueError, match="same rows in another order"):
            pair(a, b)
    frames = X.to_pandas(), X.sort("a").to_pandas()  # both are numbered from 0
    with pytest.raises(ValueError, match="same rows in another order"):
        sub(*map(IGExplainer(model).fit(frames[0]).explain, frames))


@pytest.mark.parametrize(
    "hold", [pa.RecordBatch.from_pandas, lambda X: X.to_records(index=False)]
)
def test_any_named_columns_are_matched_by_name(hold):
    X = pd.DataFrame({"a": [0.0, 1, 3], "b": [5.0, 2, 4]})
    explainer = IGExplainer(LinearRegression().fit(X, X["a"])).fit(X)
    assert_allclose(
        explainer.explain(hold(X[["b", "a"]])).values, explainer.transform(X)
    )


def test_cohorts_from_different_explainers_are_not_compared_in_silence():
    X = pd.DataFrame({"age": np.arange(40.0)})
    model = LinearRegression().fit(X, X["age"])
    both = Explanation.concat(
        [IGExplainer(model).fit(x).explain(x) for x in (X[:20], X[20:])]
    )
    with pytest.warns(UserWarning, match="different explainers"):
        both.summary(by=X["age"] < 20)
    with pytest.warns(UserWarning, match="mix explainers"):
        both[:25].mean() - both[15:].mean()
