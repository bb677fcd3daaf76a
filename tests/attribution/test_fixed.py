"""Fixed columns, against baselines into which each row's values are written by hand."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcig import IGExplainer

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["age", "debt", "pay"])
X["town"] = pd.Categorical(rng.choice(list("abc"), 60))
NUMBERS = X.iloc[:, :3].to_numpy()
y = X["age"] * X["debt"] + X["pay"] * (X["town"] == "a")
FIXED = ["age", "town"]


def formula(X):
    return X["age"] * X["debt"] * X["pay"] + X["pay"] * (X["town"] == "a")


@cache
def model_of(engine):
    if engine == "trees":
        return HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=3).fit(X, y)
    steps = make_column_transformer(
        (OneHotEncoder(), ["town"]), remainder="passthrough"
    )
    linear = make_pipeline(steps, LogisticRegression()).fit(X, y > 0)
    return linear if engine == "linear" else formula


@pytest.mark.parametrize("n_baselines", [1, 3])
@pytest.mark.parametrize("engine", ["trees", "linear", "blackbox"])
def test_every_question_starts_from_the_rows_own_values(engine, n_baselines):
    model, baselines, rows = model_of(engine), X[-n_baselines:], X.iloc[[0, 1, 0]]
    explainer = IGExplainer(model, baseline=baselines, fixed=FIXED).fit(X)
    assert (explainer.engine_, explainer.fixed_) == (engine, FIXED)
    explainer = pickle.loads(pickle.dumps(explainer)).for_model(model)
    questions = [
        lambda e, rows: e.explain(rows),
        lambda e, rows: e.explain_loss(rows, [True] * len(rows)),
        lambda e, rows: e.explain_interactions(rows),
    ]
    results = [ask(explainer, rows) for ask in questions]
    assert_array_equal(explainer.transform(rows)[:, [0, 3]], 0)
    for i in range(3):
        own = baselines.assign(**rows[FIXED].iloc[i]).astype(X.dtypes)
        by_hand = IGExplainer(model, baseline=own).fit(X)
        for result, ask in zip(results, questions):
            wanted = ask(by_hand, rows[i : i + 1])
            assert_allclose(result.values[i], wanted.values[0], atol=1e-9)
        wanted = by_hand.explain(rows[i : i + 1])
        assert results[0].base_values[i] == pytest.approx(wanted.base_values[0])


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("baseline", ["zeros", "mean", "data"])
def test_a_linear_model_loses_only_the_fixed_term(container, baseline):
    data, scaler = container(NUMBERS[:9]), StandardScaler(with_mean=False)
    model = make_pipeline(scaler, Ridge()).fit(data, y[:9])
    values = IGExplainer(model, baseline=baseline, fixed=0).fit_transform(data)
    moves = NUMBERS[:9] - (baseline != "zeros") * NUMBERS[:9].mean(axis=0)
    wanted = moves * model[-1].coef_ / scaler.scale_ * [0, 1, 1]
    values = sparse.csr_array(values).toarray()
    assert_allclose(values, wanted, atol=1e-6)
    assert_array_equal(values[:, 0], 0)


def test_a_fixed_column_needs_no_zero_and_may_have_new_levels():
    explainer = IGExplainer(formula, baseline="zeros", fixed=FIXED).fit(X)
    rows = pd.DataFrame({"age": 2.0, "debt": 3.0, "pay": 1.0, "town": ["a", "z"]})
    assert_allclose(explainer.transform(rows), [[0, 3, 4, 0], [0, 3, 3, 0]], atol=1e-9)


def test_a_change_starts_from_the_later_fixed_values():
    explainer = IGExplainer(model_of("trees"), fixed="age").fit(X)
    before, after = X[:5], X[5:10].reset_index(drop=True)
    change = explainer.explain_change(before, after)
    plain = IGExplainer(model_of("trees")).fit(X)
    wanted = plain.explain_change(before.assign(age=after["age"]), after)
    assert_array_equal(change.values, wanted.values)
    assert_array_equal(change.base_values, wanted.base_values)


def test_the_score_leaves_out_what_is_fixed():
    def model(X):
        return X[:, 0] * 0 + X[:, 1]

    explainer = IGExplainer(model, fixed=1).fit(NUMBERS[:30])
    assert explainer.score(NUMBERS[30:]) == 0
    assert explainer.set_params(fixed=0).fit(NUMBERS[:30]).score(NUMBERS[30:]) < 0


def test_only_rows_with_the_same_baselines_are_subtracted():
    def explain(rows, seen=X, fixed="town"):
        explainer = IGExplainer(formula, baseline=X[:1], fixed=fixed)
        return explainer.fit(seen).explain(rows)

    a, b = (X[X["town"] == town].reset_index(drop=True) for town in "ab")
    assert (explain(a[:1], seen=b) - explain(a.iloc[1]).mean()).values.any()
    with pytest.raises(ValueError, match="would blame features"):
        explain(a[:1]) - explain(b[:1])
    with pytest.raises(ValueError, match="different baselines"):
        explain(a[:1]) - explain(a[:1], fixed="age")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": "agee"}, r"fixed names \['agee'\].*'age'"),
        ({"fixed": list(X)}, "nothing to explain"),
        ({"fixed": 0.5}, "fixed must be the name or the position"),
        ({"baseline": "blur"}, "needs images"),
    ],
)
def test_errors(settings, message):
    with pytest.raises(ValueError, match=message):
        IGExplainer(formula, **settings).fit(X)
