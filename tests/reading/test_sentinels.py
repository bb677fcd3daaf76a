"""A number that a model declares as missing is explained as NaN would be."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingRegressor, StackingRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.multioutput import RegressorChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from skcig import DFAXExplainer, IGExplainer
from skcig._model.replaced import replaced_by
from tests.reading.data import booster

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(1, 2, (150, 4)), columns=["a", "b", "c", "gappy"])
y = (X["a"] - 1.5) * np.where(X["gappy"] < 1.3, 9, -X["gappy"]) + X["b"] / X["c"]
X["gappy"] = X["gappy"].mask(X["gappy"] < 1.3)


def after_ratio(*steps):
    ratio = FunctionTransformer(lambda X: X.assign(ratio=X["b"] / X["c"]))
    return make_pipeline(ratio, *steps)


def xgboost(missing):
    return XGBRegressor(n_estimators=8, max_depth=3, missing=missing, n_jobs=1)


def tree():
    return DecisionTreeRegressor(max_depth=5, random_state=0)


def of_gappy(step):
    return make_column_transformer((step, ["gappy", "a"]), remainder="passthrough")


MODELS = {
    "XGBoost alone": xgboost,
    "XGBoost": lambda v: after_ratio(xgboost(v)),
    "LightGBM": lambda v: after_ratio(booster(regressor=True, zero_as_missing=v == 0)),
    "imputer": lambda v: after_ratio(of_gappy(SimpleImputer(missing_values=v)), tree()),
    "neighbours": lambda v: make_pipeline(
        of_gappy(KNNImputer(missing_values=v, n_neighbors=150, weights="distance")),
        tree(),
    ),
    "own step": lambda v: make_pipeline(
        FunctionTransformer(lambda X: X.replace(v, np.nan).assign(r=X["b"] / X["c"])),
        tree(),
    ),
    "stack": lambda v: StackingRegressor(
        [("trees", xgboost(v))],
        make_pipeline(SimpleImputer(missing_values=v), PolynomialFeatures(), Ridge()),
        cv=2,
        passthrough=True,
    ),
    "bag": lambda v: BaggingRegressor(xgboost(v), 2, max_features=4, random_state=0),
    "chain": lambda v: RegressorChain(xgboost(v)),
}


def explained(make, missing, engine, is_chain):
    """From a baseline that lacks the value to a row that has it, and back."""
    data = X.fillna(missing)
    model = make(missing).fit(data, np.c_[X["b"], y] if is_chain else y)
    rows = data.iloc[:2].assign(a=[1.1, 1.9], gappy=[missing, 1.8])
    explainer = IGExplainer(model, engine=engine, target=1 if is_chain else None)
    return explainer.fit(data).explain_change(rows, rows[::-1].set_axis(rows.index))


@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize("name", MODELS)
def test_the_credits_are_those_for_nan(name, engine):
    sentinel = 0 if name == "LightGBM" else -999
    other = 9 if name == "chain" else np.nan  # a chain refuses NaN
    got, expected = (
        explained(MODELS[name], missing, engine, name == "chain")
        for missing in (sentinel, other)
    )
    assert_allclose(got.outputs, expected.outputs, rtol=1e-6)
    assert_allclose(got.values, expected.values, atol=1e-3)


def test_a_bound_method_has_the_sentinel_of_its_model():
    data = X.fillna(-999)
    model = xgboost(-999).fit(data, y)
    rows = data.iloc[[0] * 4].assign(
        a=[1.1, 1.5, 1.5, 1.9], gappy=[-999] * 2 + [1.8] * 2
    )
    first, jump, last = np.diff(model.predict(rows))
    explainer = IGExplainer(model.predict, baseline=rows[:1]).fit(data)
    assert_allclose(
        explainer.transform(rows[3:])[0], [first + last, 0, 0, jump], atol=1e-5
    )


def test_the_same_number_glides_in_a_column_that_the_imputer_does_not_get():
    data = X.fillna(0).assign(b=X["b"].mask(X["b"] < 1.2, 0))
    product = FunctionTransformer(lambda X: X.assign(product=X["b"] * X["c"] ** 2))
    model = make_pipeline(product, of_gappy(SimpleImputer(missing_values=0)), Ridge())
    rows = data[:2].assign(a=1.5, b=[0, 1], c=[1, 2], gappy=1.5)
    *_, b, c, bcc = model.fit(data, y)[-1].coef_
    values = IGExplainer(model, baseline=rows[:1]).fit(data).transform(rows[1:])
    assert_allclose(values[0], [0, b + bcc * 7 / 3, c + bcc * 5 / 3, 0], atol=1e-3)


def features(X):
    return X.replace([-9, -8, -7, 99], np.nan).assign(ratio=X["b"] / X["c"])


@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize("code", [-9, -8, -7, 99])
def test_a_column_may_have_several_and_rare_ones(code, engine):
    data = pd.concat([X] * 8, ignore_index=True).fillna(-8)
    data.loc[[1, 2, 3], "gappy"] = -9, -7, 99  # between the rows of the sample

    steps = FunctionTransformer(features), SimpleImputer(), PolynomialFeatures()
    model = make_pipeline(*steps, Ridge()).fit(data, np.tile(y, 8))
    rows = data.iloc[[0] * 4].assign(
        a=[1.1, 1.5, 1.5, 1.9], gappy=[code] * 2 + [1.8] * 2
    )
    first, jump, last = np.diff(model.predict(rows))
    explainer = IGExplainer(model, baseline=rows[:1], engine=engine).fit(data)
    for own in explainer, pickle.loads(pickle.dumps(explainer)):
        assert_allclose(
            own.transform(rows[3:])[0], [first + last, 0, 0, jump], atol=1e-5
        )


@pytest.mark.parametrize(
    "guarded",
    [
        lambda X: X["a"] / X["gappy"].replace(0, np.nan),
        lambda X: (X["a"] / X["gappy"].where(X["gappy"] > 0)).fillna(0),
        lambda X: X["a"] * np.log(X["gappy"].replace(0, np.nan)),
    ],
)
def test_a_zero_that_a_step_will_not_divide_by_flips_as_nan_does(guarded):
    rows, step = X.fillna(0), FunctionTransformer(lambda X: guarded(X).to_frame("z"))
    model = make_pipeline(step, booster(regressor=True)).fit(rows, y)
    path = rows[:4].assign(a=[1.0, 1.5, 1.5, 2.0], gappy=[0, 0, 1.5, 1.5], b=1.0, c=1.0)
    first, jump, last = np.diff(model.predict(path))
    values = IGExplainer(model, baseline=path[:1]).fit(rows).transform(path[3:])
    assert_allclose(values[0], [first + last, 0, 0, jump], atol=1e-6)
    assert_allclose(IGExplainer(model).fit(rows).baselines_["gappy"], X["gappy"].mean())


@pytest.mark.parametrize("used", [np.sqrt, np.log1p, lambda cells: cells > 0])
def test_a_zero_that_is_only_filled_in_stays_a_number(used):
    rows = X.assign(gappy=(X["gappy"] - 1.3).fillna(0))
    step = FunctionTransformer(
        lambda X: X.assign(gappy=used(X["gappy"].fillna(0)) * X["a"])
    )
    explainer = IGExplainer(make_pipeline(step, Ridge()).fit(rows, y)).fit(rows)
    assert_allclose(explainer.baselines_["gappy"], rows["gappy"].mean())


@pytest.mark.parametrize(
    "step",
    [
        lambda X: X.assign(count=X["count"].where(X["card"] == 1)),
        lambda X: X.assign(z=np.where(X["count"] > 0, X["a"] / X["count"], 0)),
    ],
)
def test_a_zero_that_the_model_also_reads_as_a_number_is_no_sentinel(step):
    rows = X[["a"]].assign(card=np.arange(150) % 2)
    rows["count"] = np.arange(150) % 3 * rows["card"]
    model = make_pipeline(FunctionTransformer(step), tree()).fit(rows, y)
    assert_allclose(IGExplainer(model).fit(rows).baselines_["count"], 0.5)


def filled(cells, *codes):
    return cells.replace(list(codes), np.nan).fillna(1.5)


def assert_flips(explainer, model, code, other=1.8):
    path = X[:4].assign(a=[1.0, 1.5, 1.5, 2.0], b=1.0, c=1.0)
    path["gappy"] = [code, code, other, other]
    first, jump, last = np.diff(model.predict(path))
    change = explainer.explain_change(path.iloc[0], path.iloc[3])
    assert_allclose(change.values.ravel(), [first + last, 0, 0, jump], atol=1e-5)


@pytest.mark.parametrize(
    ("codes", "z"),
    [
        ([-999], lambda a, g: np.c_[a * filled(g, -999), g == -999]),
        ([-999], lambda a, g: np.c_[a * np.log(filled(g, -999)), g == -999]),
        ([-999, -998], lambda a, g: np.c_[a * filled(g, -999, -998)]),
        ([-9, -8, -7], lambda a, g: np.c_[a * g.where(g >= 0).fillna(1.5), g < 0]),
        ([98, 99], lambda a, g: np.c_[a * g.replace({98: 1.4, 99: 1.6})]),
        ([0], lambda a, g: np.c_[a * filled(g, 0)]),
    ],
)
def test_a_number_that_a_step_replaces_and_fills_in(codes, z):
    data = X.assign(gappy=X["gappy"].fillna(pd.Series(np.resize(codes, len(X)))))
    step = FunctionTransformer(lambda X: z(X["a"], X["gappy"]))
    model = make_pipeline(step, Ridge()).fit(data, y)
    explainer = IGExplainer(model).fit(data)
    assert_allclose(explainer.baselines_["gappy"], X["gappy"].mean())
    for code in codes:
        assert_flips(explainer, model, code)


def test_a_guarded_zero_flips_though_it_is_also_read_as_a_number():
    def step(X):
        return X.assign(z=np.where(X["gappy"] > 0, X["a"] / X["gappy"], 1))

    data = X.fillna(0)
    model = make_pipeline(FunctionTransformer(step), Ridge()).fit(data, y)
    assert_flips(IGExplainer(model).fit(data), model, 0)


def test_a_sentinel_that_fit_did_not_see():
    step = FunctionTransformer(lambda X: np.c_[X["a"] * filled(X["gappy"], -999)])
    model = make_pipeline(step, Ridge()).fit(X.fillna(-999), y)
    assert_flips(IGExplainer(model).fit(X.dropna()), model, -999)
    rows = X.fillna(-999)[:20]
    start = X.dropna()[:1]
    for baseline, ends in (start, rows), (rows, start):
        unaware, aware = (
            IGExplainer(model, baseline=baseline).fit(own).transform(ends)
            for own in (X.dropna(), X.fillna(-999))
        )
        assert_allclose(unaware, aware)


@pytest.mark.parametrize(
    "z",
    [
        lambda k: k.replace({0: 5, 1: 7, 2: 20, 3: 30, 4: 40, 5: 45}),
        lambda k: k.replace({v: v + 1 for v in range(6)}),
        lambda k: k.replace(5, 4),
        lambda k: k % 5,
        lambda k: np.where(k > 0, 3 + 2 * k, 0),
        lambda k: k.clip(1, 4),
        lambda k: np.cbrt(k),
        lambda k: 1 / (k + 1e-3),
        lambda k: (k - 2).abs(),
    ],
)
def test_ordinary_steps_show_no_sentinel(z):
    rows = X[["a"]].assign(k=np.arange(150) % 6)
    step = FunctionTransformer(lambda X: np.c_[X["a"] * z(X["k"])])
    assert not replaced_by(step, rows).columns


def test_the_negative_side_of_a_quantity_is_no_sentinel():
    step = FunctionTransformer(lambda X: np.where(X > 0, X, 0))
    assert not replaced_by(step, X[["a"]] - 1.2).columns


def test_a_column_with_a_lower_bound_hides_no_codes():
    rates = dict(zip(range(1, 5), [1.0, 4, 2, 5]))

    def step(X):
        rate = np.array([rates[int(k)] for k in X["k"]])
        return np.c_[rate * X["a"], X["n"].map(math.sqrt)]

    rows = X[["a"]].assign(k=1 + np.arange(150) % 4, n=np.arange(150) % 7)
    model = make_pipeline(FunctionTransformer(step), Ridge()).fit(rows, y)
    path = rows[:4].assign(a=[1.0, 1.5, 1.5, 2.0], k=[1, 1, 4, 4], n=2)
    first, jump, last = np.diff(model.predict(path))
    values = IGExplainer(model, baseline=path[:1]).fit(rows).transform(path[3:])
    assert_allclose(values[0], [first + last, jump, 0], atol=1e-6)


@pytest.mark.parametrize("missing", [0, -999])
def test_the_mean_of_sparse_rows_leaves_out_what_is_missing(missing):
    rows = sparse.csr_array(X.fillna(missing))
    model = xgboost(missing or np.nan).fit(rows, y)
    assert_allclose(IGExplainer(model).fit(rows).baselines_.toarray()[0], X.mean())


def test_a_sparse_baseline_is_not_made_dense_for_a_model_that_minds():
    rows = X.fillna(0).to_numpy()
    model = xgboost(np.nan).fit(sparse.csr_array(rows), y)
    with pytest.raises(ValueError, match="tells an absent entry from a zero"):
        IGExplainer(model, baseline=sparse.csr_array(rows)).fit(rows)


def test_dfax_finds_a_sentinel_in_a_later_batch():
    rows = X.sort_values("gappy").fillna(-1)
    model = XGBClassifier(n_estimators=5, missing=-1).fit(rows, rows["a"] > 1.5)
    stream = DFAXExplainer(model, bandwidth=1.0)
    stream.partial_fit(rows[:50]).partial_fit(rows[50:])
    whole = DFAXExplainer(model, bandwidth=1.0).fit(rows)
    assert_allclose(stream.transform(rows), whole.transform(rows), atol=1e-6)


def test_a_fill_from_the_batch_that_only_new_rows_need_is_refused():
    def step(X):
        ratio = (X["a"] / X["b"]).replace(np.inf, np.nan)
        return X.assign(ratio=ratio.fillna(ratio.median()))

    rows = X.dropna()
    model = make_pipeline(FunctionTransformer(step), tree()).fit(rows, rows["a"])
    explainer = IGExplainer(model).fit(rows)
    with pytest.raises(ValueError, match="other rows of the batch"):
        explainer.explain(rows[:3].assign(b=[0, 1.2, 1.4]))


@pytest.mark.parametrize(
    ("codes", "clean", "are_missing"),
    [
        ([365243], lambda v: v.mask(v > 1e5, 1.6), True),
        ([98, 99], lambda v: v.mask(v >= 97).fillna(1.6), True),
        ([-999], lambda v: v.mask(v < 0, -1), True),
        ([365243], lambda v: v.clip(upper=2.5), False),
        ([365243], lambda v: np.tanh(v), False),
    ],
)
def test_a_step_may_replace_all_that_lies_beyond_a_limit(codes, clean, are_missing):
    data = X.fillna({"gappy": pd.Series(np.resize(codes, len(X)))})
    step = FunctionTransformer(lambda X: X.assign(gappy=clean(X["gappy"]) / X["a"]))
    model = make_pipeline(step, Ridge()).fit(data, y)
    mean = (X if are_missing else data)["gappy"].mean()
    assert IGExplainer(model).fit(data).baselines_["gappy"][0] == pytest.approx(mean)
    if are_missing:
        rows = data.iloc[[0] * 4].assign(
            a=[1.1, 1.5, 1.5, 1.9], gappy=[codes[0]] * 2 + [1.8] * 2
        )
        first, jump, last = np.diff(model.predict(rows))
        values = IGExplainer(model, baseline=rows[:1]).fit(data).transform(rows[3:])
        assert_allclose(values[0], [first + last, 0, 0, jump], atol=1e-5)


def test_a_common_sentinel_may_lie_among_the_other_numbers():
    gaps = X.assign(gappy=600 * X["gappy"])
    step = FunctionTransformer(
        lambda X: X.replace(999, np.nan).fillna(800).eval("product = a * gappy")
    )
    model = make_pipeline(step, Ridge()).fit(gaps, y)
    values, expected = (
        IGExplainer(model).fit_transform(own) for own in (gaps.fillna(999), gaps)
    )
    assert_allclose(values, expected, atol=1e-6)


@pytest.mark.parametrize(
    "made",
    [
        lambda X: np.where(X["a"] > 1.7, X["gappy"].replace(-999, np.nan), 0),
        lambda X: np.where(X["a"] < 1.7, X["gappy"].replace(-999, np.nan), 0),
        lambda X: X["gappy"].clip(lower=0),
    ],
)
def test_a_sentinel_may_be_read_in_one_branch_or_be_clipped_and_flagged(made):
    step = FunctionTransformer(lambda X: X.assign(flag=X["gappy"] < 0, gappy=made(X)))
    model = make_pipeline(step, SimpleImputer(), Ridge()).fit(X.fillna(-999), y)
    start = IGExplainer(model).fit(X.fillna(-999)).baselines_["gappy"][0]
    assert start == pytest.approx(X["gappy"].mean())
