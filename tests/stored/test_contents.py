"""A pickle holds no more of the data than the manual says."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer

rng = np.random.default_rng(0)
N = 3000
X = pd.DataFrame(
    {
        "id": [f"secret{i:04}" for i in range(N)],
        "size": rng.normal(size=N),
        "town": np.where(np.arange(N) == 7, "Rare", "north"),
    }
)
STEP = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["town"]), ("passthrough", ["size"])
)
MODEL = make_pipeline(STEP, DecisionTreeRegressor(max_depth=3)).fit(X, X["size"])
EXPLAINERS = [CIGExplainer, IGExplainer, DFAXExplainer]


def ids_in(explainer):
    return {int(i) for i in re.findall(rb"secret(\d{4})", pickle.dumps(explainer))}


@pytest.mark.parametrize("kind", EXPLAINERS)
@pytest.mark.parametrize("form", ["text", "category", "index"])
def test_ids_are_only_those_of_the_baselines_and_the_check_rows(kind, form):
    frame = X if form == "text" else X.astype({"id": "category"})
    frame = frame.set_index("id", drop=False) if form == "index" else frame
    explainer = kind(MODEL).fit(frame)
    n_others = 256 if kind is DFAXExplainer else len(explainer.baselines_)
    assert 0 < len(ids_in(explainer)) <= 256 + n_others
    twin = pickle.loads(pickle.dumps(explainer))
    assert_allclose(twin.transform(frame[:20]), explainer.transform(frame[:20]))


@pytest.mark.parametrize("kind", EXPLAINERS)
def test_no_row_of_weight_0_is_kept(kind):
    ids = ids_in(kind(MODEL).fit(X, sample_weight=np.arange(N) % 2))
    assert {i % 2 for i in ids} == {1}


def test_the_levels_of_a_category_are_kept_for_their_spelling():
    explainer = pickle.loads(pickle.dumps(IGExplainer(MODEL).fit(X)))
    with pytest.warns(UserWarning, match="'rare' where fit saw 'Rare'"):
        explainer.explain(X[:1].assign(town="rare"))


def by_code(X):
    return X["id"].cat.codes.to_numpy() + X["size"]


def test_a_model_that_reads_codes_keeps_all_its_levels():
    frame = X.astype({"id": "category"})
    explainer = pickle.loads(pickle.dumps(IGExplainer(by_code).fit(frame)))
    assert explainer.explain(X.iloc[1234]).outputs == by_code(frame)[1234]


def test_a_result_holds_only_the_ids_of_its_own_rows():
    frame = X.astype({"id": "category"})
    explainer = IGExplainer(MODEL).fit(frame)
    for explain in explainer.explain, explainer.explain_interactions:
        assert ids_in(explain(frame[:9])[:2]) == {0, 1}
    assert ids_in(explainer.explain_change(frame[:1], frame[:1])) == {0}


def test_few_ids_that_the_model_ignores_are_left_out_too():
    rows = pd.DataFrame({"a": np.arange(40.0)})
    rows["id"] = pd.Categorical([f"secret{i}x" for i in range(40)])
    explainer = CIGExplainer(lambda X: X["a"]).fit(rows, sample_weight=rows["a"] < 20)
    stored = repr(explainer.__getstate__())
    assert "secret19x" in stored and "secret20x" not in stored


def test_no_prediction_for_a_row_of_weight_zero_is_stored():
    rows = np.random.default_rng(0).normal(size=(100, 1))
    model, weights = Ridge().fit(rows, rows[:, 0]), np.arange(100) % 2
    stored = pickle.dumps(CIGExplainer(model).fit(rows, sample_weight=weights))
    assert [v.tobytes() in stored for v in model.predict(rows)] == list(weights == 1)
