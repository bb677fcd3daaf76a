"""Predictions that may be classes or numbers, and the ids that a pickle must lack."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcig import DFAXExplainer, _storage

X = pd.DataFrame(
    {
        "a": np.random.default_rng(0).uniform(-4.5, 4.5, 3000),
        "id": [f"customer{i // 2:04}" for i in range(3000)],
    }
)
Y = X["a"] > 0


def test_whole_floats_say_how_to_choose():
    y, numbers = X["a"].round(), X[["a"]]
    with pytest.warns(UserWarning, match=r"9 classes.*astype\(int\).*y \+ 0.5"):
        DFAXExplainer().fit(numbers, y)
    assert len(DFAXExplainer().fit(numbers, y.astype(int)).classes_) == 9
    expected = DFAXExplainer(lambda X: X["a"].round()).fit(numbers).transform(numbers)
    for shifted in (y + 0.5, (y + 0.5).astype(object)):
        assert_allclose(DFAXExplainer().fit_transform(numbers, shifted), expected)


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_ids_too_long_for_floats_are_told_apart(kernel, container):
    ids = container(2**60 + Y.to_numpy(np.int64)[:100, None])
    explainer = DFAXExplainer(kernel=kernel, target=True, categorical_features=[0])
    scores = explainer.fit_transform(ids, Y[:100])
    assert_allclose(scores[:, 0], np.where(Y[:100], 1, -1))


def stored_ids(explainer):
    tables = _storage.unpack(explainer.__getstate__()["attributes"]["_tables"])
    return set(re.findall(rb"customer\d{4}", pickle.dumps(tables)))


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_the_tables_hold_the_ids_of_few_rows_and_lose_no_score(kernel, dtype):
    rows = X.astype({"id": dtype})
    columns = make_column_transformer(("passthrough", ["a"]))
    model = make_pipeline(columns, LogisticRegression()).fit(rows, Y)
    explainer = DFAXExplainer(model, kernel=kernel, contrast="relative").fit(rows)
    assert 0 < len(stored_ids(explainer)) <= 512
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(explainer))))
    assert explainer.transform(rows)[:, 1].any()
    assert_array_equal(loaded.transform(rows), explainer.transform(rows))
    assert loaded.score(rows[:20]) == explainer.score(rows[:20])
    assert loaded._densities("id", True)["value"].isin(X["id"]).all()


@pytest.mark.parametrize("ids", [X["id"], pd.Categorical(X.index // 2)])
def test_a_stream_goes_on_after_a_pickle(ids):
    rows = X.assign(id=ids)
    whole = DFAXExplainer(bandwidth=1).fit(rows, Y)
    half = pickle.dumps(DFAXExplainer(bandwidth=1).partial_fit(rows[::2], Y[::2]))
    streamed = pickle.loads(half).partial_fit(rows[1::2], Y[1::2])
    assert_allclose(streamed.transform(rows), whole.transform(rows), atol=1e-12)


def test_a_loaded_explainer_still_masks_with_the_models_own_categories():
    band = pd.cut(X["a"], 4, labels=[30, 10, 20, 0]).where(X.index % 9 > 0)
    rows = X[["a"]].assign(a=X["a"] % 1, band=band)
    model = HistGradientBoostingClassifier(max_iter=3).fit(rows, Y)
    explainer = DFAXExplainer(model).fit(rows)
    loaded = pickle.loads(pickle.dumps(explainer))
    assert loaded.score(rows[:50]) == explainer.score(rows[:50]) > 0


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_long_integers_score_as_their_distances_from_an_origin(kernel, dtype):
    short = (5 * X[["a"]] + 30).astype(dtype)
    long = short + dtype(2**60)
    expected = DFAXExplainer(kernel=kernel).fit(short[:100], Y[:100]).transform(short)
    stored = pickle.dumps(DFAXExplainer(kernel=kernel).fit(long[:100], Y[:100]))
    assert_allclose(pickle.loads(stored).transform(long), expected, atol=1e-4)


def test_integer_codes_that_the_model_declares_have_no_order():
    rows = X.assign(id=np.arange(3000) % 20)
    model = HistGradientBoostingClassifier(max_iter=3, categorical_features=["id"])
    model.fit(rows, rows["id"] % 2)
    scores = DFAXExplainer(model, target=1).fit(rows).transform(rows)[:, 1]
    assert_allclose(scores, np.where(rows["id"] % 2, 0.1, -0.1))


@pytest.mark.parametrize("wrap", ["method", "bagging"])
def test_codes_that_a_wrapped_pipeline_encodes_are_categories(wrap):
    rows = np.c_[X["a"], np.arange(len(X)) % 12]
    columns = make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression())
    model = BaggingClassifier(model, 2) if wrap == "bagging" else model
    model.fit(rows, rows[:, 1] % 2 == 0)
    explainer = DFAXExplainer(model.predict_proba if wrap == "method" else model)
    assert_array_equal(explainer.fit(rows).bandwidth_ == 0, [False, True])
