"""Steps of the user's own that read more of a frame than its values."""

import pickle
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from xgboost import XGBRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, Report, explain, plot

rng, N = np.random.default_rng(0), 2000
X = pd.DataFrame({"income": rng.lognormal(3, 0.5, N), "age": rng.integers(20, 70, N)})


def behind(step, X, y):
    return make_pipeline(FunctionTransformer(step), LinearRegression()).fit(X, y)


@pytest.mark.parametrize("is_function", [False, True])
@pytest.mark.parametrize("kind", [IGExplainer, CIGExplainer])
def test_integers_stay_integers_for_a_step_that_picks_floats(kind, is_function):
    y = np.log(X["income"]) + 0.05 * X["age"]
    model = behind(lambda X: X.assign(**np.log(X.select_dtypes("float"))), X, y)
    explainer = kind((lambda X: model.predict(X)) if is_function else model).fit(X)
    start = explainer.baseline_weights_ @ explainer.baselines_["age"]
    assert_allclose(explainer.transform(X[:5])[:, 1], 0.05 * (X["age"][:5] - start))


@pytest.mark.parametrize("n_missing", [1, 500])
@pytest.mark.parametrize("reader", ["imputer", "booster", "own step"])
def test_the_mean_baseline_leaves_out_a_sentinel(reader, n_missing):
    rows, is_missing = X.copy(), X.index.isin(range(3, 3 + n_missing))
    rows.loc[is_missing, "age"] = -999
    replacing = FunctionTransformer(lambda X: X.replace(-999, np.nan))
    steps = {
        "imputer": [SimpleImputer(missing_values=-999), LinearRegression()],
        "booster": [XGBRegressor(n_estimators=2, missing=-999)],
        "own step": [replacing, SimpleImputer(), LinearRegression()],
    }
    explainer = IGExplainer(make_pipeline(*steps[reader])).fit(rows, X["age"])
    assert_allclose(explainer.baselines_["age"], X["age"][~is_missing].mean())


def test_nan_in_polars_is_no_null():
    clean = pl.from_pandas(X)
    gappy = clean.with_columns(pl.Series("income", X["income"].mask(X["age"] > 60)))
    gappy = gappy.fill_null(np.nan)
    model = behind(lambda X: X.fill_nan(0).fill_null(99), clean, X["income"])
    outputs = IGExplainer(model).fit(gappy).explain(gappy).outputs
    assert_allclose(outputs, model.predict(gappy))
    with pytest.raises(ValueError, match=r"kind of missing value in \['income'\]"):
        IGExplainer(model).fit(clean).explain(gappy)
    with pytest.raises(ValueError, match=r"kind of missing value in \['income'\]"):
        Report(IGExplainer(model).fit(clean), gappy)._repr_html_()


def test_na_that_fit_did_not_see_is_held_to_the_model():
    def flag(X):
        return (X > 30).astype("Float64").fillna(0.5).astype(float)

    clean = X.convert_dtypes()
    gappy = clean.mask(clean > 60)
    model = behind(flag, clean, X["income"])
    outputs = IGExplainer(model).fit(gappy).explain(gappy[:50]).outputs
    assert_allclose(outputs, model.predict(gappy[:50]))
    with pytest.raises(ValueError, match=r"tells NaN from a null or pd\.NA"):
        IGExplainer(model).fit(clean).transform(gappy)
    with pytest.raises(ValueError, match=r"baseline .* tells NaN from a null"):
        IGExplainer(model, baseline=gappy[:50]).fit(clean)


def test_a_polars_enum_keeps_its_codes():
    levels = pl.Enum(["low", "mid", "high"])
    rows = pl.DataFrame([pl.Series("e", ["high", "low", "mid", "high"], levels)])
    model = behind(lambda X: X.select(pl.col("e").to_physical()), rows, [2, 0, 1, 2])
    values = IGExplainer(model).fit(rows).transform(rows)
    assert_allclose(values[:, 0], [0, -2, -1, 0], atol=1e-9)


def test_a_baseline_of_polars_enums_is_stored_without_their_levels():
    ids = [f"id-{i}" for i in range(2000)]
    rows = pl.DataFrame(
        [pl.Series("id", ids, pl.Enum(ids)), pl.Series("x", range(2000))]
    )
    model = make_pipeline(
        make_column_transformer(("passthrough", ["x"])), LinearRegression()
    )
    baseline = rows[:1].to_dict()
    explainer = IGExplainer(model.fit(rows, rows["x"]), baseline=baseline).fit(rows)
    stored = pickle.dumps(explainer)
    assert stored.count(b"id-") < 1000
    assert_allclose(pickle.loads(stored).transform(rows[5:6]), [[0, 5]], atol=1e-6)


def test_rare_levels_are_kept_for_a_step_that_reads_codes():
    grades = np.full(N, "A")
    grades[::2], grades[3], grades[5] = "B", "C", "D"
    rows = X.assign(grade=pd.Categorical(grades), id=pd.Categorical(X.index))

    def coded(X):
        return X[["age"]].assign(grade=X["grade"].cat.codes)

    model = behind(coded, rows, rows["grade"].cat.codes)
    explainer = IGExplainer(model).fit(rows)
    assert explainer.explain(rows.iloc[5]).outputs == pytest.approx(3)
    assert len(explainer.baselines_["id"].cat.categories) < 300
    blind = IGExplainer(behind(lambda X: X[["age"]], rows, X["age"])).fit(rows)
    with pytest.raises(ValueError, match=r"only some levels of \['grade', 'id'\]"):
        blind.for_model(model)


def test_a_step_that_groups_neighbouring_rows_is_refused():
    rows = X.assign(customer=X.index // 4)
    model = behind(lambda X: X.groupby("customer").transform("mean"), rows, X["age"])
    with pytest.raises(ValueError, match="depends on the other rows"):
        CIGExplainer(model).fit(rows)


def test_a_series_cannot_tell_a_pipelines_steps_its_integers():
    as_text = FunctionTransformer(lambda X: X.astype({"age": str}))
    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = as_text, make_column_transformer((codes, ["age"]))
    pipeline = make_pipeline(*steps, IGExplainer(LinearRegression())).fit(X, X["age"])
    assert explain(pipeline, X[:1]).outputs == pytest.approx(X["age"][0])
    with pytest.raises(ValueError, match=r"\['age'\].*Pass a frame"):
        explain(pipeline, X.iloc[0])


@pytest.mark.parametrize("is_changed_first", [False, True])
def test_a_new_threshold_is_noticed_across_a_pickle(is_changed_first):
    labels = X["age"] + 10 * rng.normal(size=N) > 45
    model = FixedThresholdClassifier(LogisticRegression()).fit(X, labels)
    explainer = DFAXExplainer(model).fit(X)
    loaded = pickle.loads(pickle.dumps(explainer))
    assert_array_equal(
        pickle.loads(pickle.dumps(loaded)).transform(X), explainer.transform(X)
    )
    (explainer if is_changed_first else loaded).estimator.set_params(threshold=0.8)
    if is_changed_first:
        loaded = pickle.loads(pickle.dumps(explainer))
    with pytest.raises(ValueError, match="stale"):
        loaded.transform(X)


def test_two_sentinels_in_a_column_are_both_left_out():
    rows = X.assign(age=X["age"].mask(X.index % 9 == 0, -999).mask(X.index == 4, -998))
    step = FunctionTransformer(lambda X: X.replace([-999, -998], np.nan))
    model = make_pipeline(step, SimpleImputer(), LinearRegression()).fit(rows, X["age"])
    mean = rows["age"][rows["age"] > 0].mean()
    assert_allclose(IGExplainer(model).fit(rows).baselines_["age"], mean)


def test_densities_and_reports_take_a_sentinel_as_they_take_nan():
    is_gap, found = X.index % 4 == 0, []
    for marker in (np.nan, -999):
        rows = X.assign(age=X["age"].mask(is_gap, marker))[:400]
        imputer = SimpleImputer(missing_values=marker, add_indicator=True)
        y = np.where(is_gap, 200, X["age"])[:400]
        model = make_pipeline(imputer, LinearRegression()).fit(rows, y)
        dfax = pickle.loads(pickle.dumps(DFAXExplainer(model).fit(rows)))
        found.append(dfax.transform(rows))
        page = Report(IGExplainer(model).fit(rows), rows)._repr_html_()
        assert "A missing value gets +1" in page
    assert_allclose(*found)


@pytest.mark.parametrize(
    "rate",
    [
        lambda day: day.isin([5, 6]),
        lambda day: day.replace({0: 0.5, 1: 3.0, 2: 7.0, 5: 1.0, 6: 1.0}),
        lambda day: day.map({5: 1.0, 6: 1.0}).fillna(0),
    ],
)
def test_a_code_that_a_mixing_step_looks_up_flips(rate):
    rows = X[["income"]].assign(day=X["age"] % 7)
    y = rows["income"] * rate(rows["day"].astype(float))
    model = behind(
        lambda X: X.assign(income=X["income"] * rate(X["day"] * 1.0)), rows, y
    )
    saturday, sunday = {"income": 20.0, "day": 5}, {"income": 80.0, "day": 6}
    change = IGExplainer(model).fit(rows).explain_change(saturday, sunday)
    assert_allclose(change.values, [60, 0], atol=1e-6)


def test_a_flag_for_zero_makes_no_code_of_an_amount():
    rows = X.assign(age=X["age"].where(X.index % 4 == 0, 0))
    model = behind(lambda X: X.assign(has=X["age"] != 0), rows, rows["age"])
    assert_allclose(IGExplainer(model).fit(rows).baselines_["age"], rows["age"].mean())


def test_a_step_may_pick_its_columns_by_dtype_and_mix_them():
    def step(X):
        return X.select_dtypes("float").assign(n=X.select_dtypes("int").sum(axis=1))

    rows = X.assign(children=X["age"] % 3)
    model = behind(step, rows, rows.sum(axis=1))
    values = IGExplainer(model, baseline=rows[:1]).fit(rows).transform(rows[:4])
    assert_allclose(values, rows[:4] - rows.iloc[0], atol=1e-6)


def test_times_start_from_their_median():
    start = pd.Timestamp("2020")
    rows = pd.DataFrame({"opened": start + pd.to_timedelta(np.arange(101), "D")})
    model = behind(lambda X: (X - start) / pd.Timedelta("1D"), rows, np.arange(101))
    explainer = IGExplainer(model).fit(rows)
    assert_allclose(explainer.transform(rows)[:, 0], np.arange(101) - 50, atol=1e-9)
    assert "Later values" in Report(explainer, rows)._repr_html_()


def test_levels_under_other_codes_are_noticed():
    rows = pd.DataFrame({"region": pd.Categorical(list("NSWS"))})
    model = behind(lambda X: X["region"].cat.codes.to_frame(), rows, [0, 1, 2, 1])
    explainer = IGExplainer(model).fit(rows)
    with pytest.warns(UserWarning, match=r"codes of \['region'\]"):
        explainer.explain(rows["region"].cat.set_categories(list("WSN")).to_frame())
    with pytest.warns(UserWarning, match="levels are new"):
        explainer.explain({"region": "E"})


def test_the_model_inside_a_feature_elimination_is_read():
    rows = X.to_numpy()
    model = RFE(LinearRegression(), n_features_to_select=1).fit(rows, 2 * X["age"])
    explainer = IGExplainer(model).fit(rows)
    assert explainer.engine_ == "linear"
    assert_allclose(explainer.transform(rows), (X - X.mean()) * [0, 2], atol=1e-9)
    named = IGExplainer(model.fit(X, 2 * X["age"])).fit(X)
    assert_allclose(named.transform(X[:3]), (X - X.mean())[:3] * [0, 2], atol=1e-6)


def test_a_first_step_that_takes_dicts_is_told_the_cure():
    records = X[:20].to_dict("records")
    model = behind(lambda rows: [[r["age"]] for r in rows], records, X["age"][:20])
    with pytest.raises(TypeError, match=r"list of dicts.*to_dict"):
        IGExplainer(model).fit(records)


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool"])
@pytest.mark.parametrize("engine", ["auto", "blackbox"])
def test_a_later_null_leaves_the_other_rows_integers_alone(dtype, engine):
    rows = pd.DataFrame({"code": (X["age"] % 2).astype(dtype)})
    as_text = FunctionTransformer(lambda X: X.astype(str))
    model = make_pipeline(
        as_text, OneHotEncoder(handle_unknown="ignore"), LinearRegression()
    )
    explainer = IGExplainer(model.fit(rows, 5 * (X["age"] % 2)), engine=engine).fit(
        rows
    )
    later = [True, None] if dtype == "bool" else [1, None, 77]
    batch = explainer.explain(pd.DataFrame({"code": pd.array(later)}))
    assert batch.outputs[0] == pytest.approx(5)
    assert_allclose(batch.values[0], explainer.explain({"code": later[0]}).values)


@pytest.mark.parametrize("fill", [lambda X: X.fillna(X.mean()), lambda X: X.ffill()])
def test_filling_from_the_batch_is_refused_once_there_is_a_gap(fill):
    explainer = IGExplainer(behind(fill, X, X["income"])).fit(X)
    assert_allclose(explainer.explain(X[:5]).outputs, X["income"][:5])
    with pytest.raises(ValueError, match=r"missing values in \['income'\].*imputer"):
        explainer.explain(X[:5].assign(income=[1, np.nan, 3, 4, 5]))


def test_polars_integers_keep_their_width():
    rows = pl.from_pandas(X).cast({"age": pl.Int32})
    model = behind(
        lambda X: X.select(pl.col(pl.Int32).cast(pl.String).cast(int)), rows, X["age"]
    )
    assert_allclose(
        IGExplainer(model).fit(rows).explain(rows[:3]).outputs, X["age"][:3]
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_step_that_encodes_by_the_batch_is_refused(seed):
    rows = pd.DataFrame({"kind": np.where(X["age"] > 64, "rare", "common")})
    rows = rows.sample(frac=1, random_state=seed)
    model = behind(
        lambda X: X["kind"].astype("category").cat.codes.to_frame(),
        rows,
        rows["kind"] == "rare",
    )
    with pytest.raises(ValueError, match="depends on the other rows"):
        IGExplainer(model).fit(rows)


def test_a_cast_that_changes_the_models_answer_is_named():
    small = pd.DataFrame({"k": np.arange(8, dtype=np.int8)})
    explainer = IGExplainer(behind(np.square, small, small["k"] ** 2)).fit(small)
    assert_allclose(explainer.explain(pd.DataFrame({"k": [5]})).outputs, 25)
    with pytest.warns(UserWarning, match=r"\['k'\] have other dtypes than in fit"):
        explainer.explain(pd.DataFrame({"k": [12]}))


def test_a_named_tuple_is_matched_by_name():
    explainer = IGExplainer(LinearRegression()).fit(X, X["age"])
    for row in (next(X[["age", "income"]].itertuples(False)), next(X.itertuples())):
        assert explainer.explain(row).outputs == pytest.approx(X["age"][0])


@pytest.mark.parametrize("held", [lambda d: d.dt.date, lambda d: d.dt.to_period("D")])
def test_dates_are_continuous_however_they_are_held(held):
    days = pd.Timestamp("2020") + pd.to_timedelta(X["age"][:200] * 9, "D")
    labels, rows = X["age"][:200] > 45, held(days).to_frame()
    expected = DFAXExplainer().fit_transform(days.to_frame(), labels)
    explainer = pickle.loads(pickle.dumps(DFAXExplainer().fit(rows, labels)))
    assert_allclose(explainer.transform(rows), expected)
    assert "values near" in Report(explainer, rows)._repr_html_()
    assert plot.density(explainer, "age", row=rows.iloc[0]).lines


@pytest.mark.parametrize(
    ("index", "read"),
    [
        (pd.date_range("2020", periods=N, freq="h"), lambda index: index.hour),
        (3 * np.arange(N), lambda index: index % 7),
        (pd.RangeIndex(N), lambda index: index),
    ],
)
def test_a_model_that_reads_the_index_is_refused_where_paths_have_none(index, read):
    rows = X.set_axis(index)
    y = rows.age + np.asarray(read(rows.index))
    model = behind(lambda X: X.assign(t=read(X.index)), rows, y)
    with pytest.raises(ValueError, match="reads the index"):
        CIGExplainer(model).fit(rows)
    assert DFAXExplainer(model).fit(rows).explain(rows[:3]).values.shape == (3, 2)


def test_a_step_may_sort_and_join_by_the_index():
    rows = X.rename_axis("id")

    def step(X):
        return X[["age"]].join(2 * X[["income"]]).sort_index()

    model = behind(step, rows, X.age + X.income)
    explanation = IGExplainer(model, baseline=rows[:1]).fit(rows).explain(rows[5:9])
    assert_allclose(explanation.values, rows[5:9] - rows.iloc[0])


def test_none_beside_nan_is_a_level_of_its_own():
    levels = np.array(["x", None, np.nan], object)[X["age"] % 3]
    rows = X[["income"]].assign(kind=pd.Series(levels, dtype=object))
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(columns, LinearRegression()).fit(rows, X["age"] % 3)
    outputs = CIGExplainer(model).fit(rows).explain(rows[:9]).outputs
    assert_allclose(outputs, X["age"][:9] % 3, atol=1e-6)


def test_a_wide_frame_reaches_a_step_in_one_piece():
    counts = rng.integers(9, size=(50, 110))
    rows = pd.concat([X[:50], pd.DataFrame(counts).add_prefix("n")], axis=1)
    model = behind(lambda X: X.assign(r=X["income"] / X["age"]), rows, rows["age"])
    explainer = IGExplainer(model, categorical_features=["n0"]).fit(rows)
    assert_allclose(explainer.explain(rows[:1]).residuals, 0, atol=1e-6)  # in silence


@pytest.mark.parametrize("kind", [IGExplainer, DFAXExplainer])
def test_a_first_null_leaves_the_other_rows_flags_and_counts_as_they_are(kind):
    def step(X):
        return X.assign(owner=~X["owner"]).astype(float).fillna(0)

    rows = X[["age"]].assign(owner=X["income"] > 20).convert_dtypes()
    explainer = kind(behind(step, rows, X["income"])).fit(rows)
    batch = rows[:3].copy()
    batch.loc[2] = pd.NA
    together, alone = (explainer.explain(own)[:1] for own in (batch, batch[:1]))
    pd.testing.assert_frame_equal(
        together.top(2, export=True), alone.top(2, export=True)
    )


def test_a_clip_by_the_batch_is_refused_though_trees_hide_it():
    step = FunctionTransformer(lambda X: X.clip(upper=X.quantile(0.95), axis=1))
    model = make_pipeline(step, XGBRegressor(n_estimators=2)).fit(X, X["income"] > 20)
    with pytest.raises(ValueError, match="depends on the other rows"):
        IGExplainer(model).fit(X)


@pytest.mark.parametrize("kind", [IGExplainer, DFAXExplainer])
def test_a_pickle_lists_no_addresses_of_which_a_step_keeps_the_domain(kind):
    rows = X.assign(mail=[f"user{i}@{'abc'[i % 3]}" for i in range(N)])
    model = make_pipeline(
        FunctionTransformer(domains), OneHotEncoder(), LinearRegression()
    )
    explainer = kind(model.fit(rows, X.index % 3)).fit(rows)
    assert len(set(re.findall(rb"user\d+@", pickle.dumps(explainer)))) < 600


def domains(X):
    return X["mail"].str.partition("@")[[2]].set_axis(["domain"], axis=1)


def test_an_array_that_a_booster_would_read_as_codes_is_warned_of():
    rows = X[["income"]].assign(grade=(1 + X["age"] % 4).astype("category"))
    model = XGBRegressor(n_estimators=3, enable_categorical=True).fit(
        rows, X["age"] % 4
    )
    with pytest.warns(UserWarning, match="reads them as their codes"):
        IGExplainer(model).fit(rows).explain(np.array([[20.0, 1], [20, 2]]))


def test_a_frame_whose_codes_a_booster_would_read_is_warned_of():
    rows = X[["income"]].assign(grade=X["age"] % 3)
    model = LGBMRegressor(n_estimators=3, verbose=-1).fit(rows.values, rows["grade"])
    explainer = IGExplainer(model).fit(rows.values)
    with pytest.warns(UserWarning, match="itself reads their codes"):
        explainer.explain(rows.assign(grade=pd.Categorical(rows["grade"], [2, 0, 1])))


@pytest.mark.parametrize("library", [pd, pl])
def test_any_other_dtype_that_a_step_minds_is_warned_of(library):
    def step(X):
        return np.c_[[cell * len(str(cell)) for cell in X["age"]], X["income"]]

    rows = library.DataFrame(X[:50].astype(float).to_dict("list"))
    explainer = IGExplainer(behind(step, rows, X["age"][:50])).fit(rows)
    other = X[:3].convert_dtypes() if library is pd else pl.from_pandas(X[:3])
    with pytest.warns(UserWarning, match="other dtypes than in fit"):
        explainer.explain(other)


def test_a_decimal_that_a_rule_tells_from_its_float_is_warned_of():
    rows = X.assign(ltv=[Decimal(int(age) | 1) / 50 for age in X["age"]])
    model = behind(lambda X: (X[["ltv"]] > Decimal("0.8")) * 1.0, rows, X["age"])
    with pytest.warns(UserWarning, match=r"decimals in \['ltv'\]"):
        IGExplainer(model).fit(rows).explain(rows[:1].assign(ltv=Decimal("0.8")))


def test_long_decimal_ids_stay_apart():
    rows = X.assign(shop=[Decimal(10**18 + i % 3) for i in range(N)])
    model = behind(lambda X: X[["age"]], rows, X["age"])
    assert len(CIGExplainer(model, context="shop").fit(rows).diagnostics_) == 3


def test_zeros_and_ones_are_not_taken_for_positions():
    rows = X.assign(k=1)
    model = LinearRegression().fit(rows, X["age"])
    with pytest.raises(ValueError, match="For a mask, pass booleans"):
        IGExplainer(model, categorical_features=[0, 0, 1]).fit(rows)
