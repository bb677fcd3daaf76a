"""CatBoost's target statistics, and the models whose attributes mislead."""

import pickle

import catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from numpy.testing import assert_allclose, assert_array_equal

from skcig import CIGExplainer, IGExplainer
from skcig._libraries.catboost import statistics as statistics
from skcig._libraries.catboost import trees as reader
from tests.datasets import credit
from tests.oracles import shapley, staircase

CATEGORIES = ["a", "b", "c", "d"]


def cat(kind=CatBoostRegressor, **settings):
    """A small model that combines its categories freely."""
    quiet = {"thread_count": 1, "silent": True, "allow_writing_files": False}
    small = {"iterations": 25, "depth": 5, "learning_rate": 0.3, "model_size_reg": 0}
    return kind(**{**quiet, **small, "max_ctr_complexity": 4, **settings})


def levels(n=400):
    """Text, integers, and a column that CatBoost one-hot encodes, all interacting."""
    rng, shape = np.random.default_rng(0), (5, 11, 3, 2)
    codes = rng.integers(0, shape, (n, 4)).T
    y = (
        rng.normal(size=shape)[tuple(codes)]
        + rng.normal(size=shape[:2])[tuple(codes[:2])]
    )
    y += 2 * (codes[0] % 2 == codes[3]) + (codes[2] == codes[0] % 3)
    a, b, c, d = codes
    text = np.array(list("qmzbé"), dtype=object)
    return pd.DataFrame({"a": text[a], "b": 7 * b - 20, "c": text[c], "d": d}), y


def with_numbers():
    X, y = levels()
    u, v = np.random.default_rng(1).normal(size=(2, len(X)))
    u[::7] = np.nan
    y = y + 4 * (u > 0) * (X["b"] % 2) + 3 * (v > 0.3) * (X["a"] < "n") * X["d"]
    return X.assign(u=u, v=v)[["u", "a", "b", "v", "c", "d"]], y


def recombined(X, n):
    """Rows with combinations, and levels, that are not in X."""
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({name: rng.choice(X[name], n) for name in X})
    rows.loc[::4, "a"], rows.loc[1::5, "b"], rows.loc[2::7, "d"] = "new", 1000, 2
    return rows


def combinations(model):
    """The kinds of factor in each of the combinations on which a model splits."""
    ctrs = reader._export(model)["features_info"]["ctrs"]
    return [[e["combination_element"] for e in ctr["elements"]] for ctr in ctrs]


def on_points(function, X):
    return lambda points: function(pd.DataFrame(points, columns=X.columns))


def margin_of(model, X, target=None):
    def margin(rows):
        scores = model.predict(rows, prediction_type="RawFormulaVal")
        return scores if target is None else scores[:, target]

    return on_points(margin, X)


def assert_shapley(model, X, function=None, **settings):
    """Complete on many rows, and each column has its Shapley value on a few."""
    baselines, rows = recombined(X, 306)[300:], recombined(X, 300)
    explainer = IGExplainer(model, baseline=baselines, **settings).fit(X)
    assert explainer.engine_ == "trees"
    explanation = explainer.explain(rows)
    assert_allclose(explanation.residuals, 0, atol=1e-10)
    function, starts = function or margin_of(model, X), baselines.to_numpy(object)
    expected = [
        shapley(function, x, starts, np.full(6, 1 / 6)) for x in rows[:8].to_numpy()
    ]
    assert np.abs(expected).max() > 0.01
    assert_allclose(explanation.values[:8], expected, atol=1e-10)


def test_combinations_of_categories_get_their_shapley_values():
    X, y = levels()
    model = cat(cat_features=CATEGORIES).fit(X, y)
    assert ["cat_feature_value"] * 3 in combinations(model)
    assert any("cat_feature_exact_value" in kinds for kinds in combinations(model))
    assert_shapley(model, X)


@pytest.mark.parametrize(
    "ctr",
    [
        "Borders:TargetBorderCount=3",
        "Borders:Prior=-2:Prior=0.3:Prior=7:CtrBorderCount=100",
        "Buckets:TargetBorderCount=2",
        "BinarizedTargetMeanValue:TargetBorderCount=3",
        "Counter",
        "Counter:Prior=30",
    ],
)
def test_every_kind_of_statistic(ctr):
    X, y = levels()
    model = cat(cat_features=CATEGORIES, simple_ctr=[ctr], combinations_ctr=[ctr])
    assert_shapley(model.fit(X, y), X)


@pytest.mark.parametrize(
    "settings",
    [
        {"grow_policy": "Depthwise"},
        {"grow_policy": "Lossguide"},
        {"boosting_type": "Ordered"},
        {"one_hot_max_size": 5},
        {"ctr_leaf_count_limit": 8},
    ],
    ids=str,
)
def test_settings(settings):
    X, y = levels()
    assert_shapley(cat(cat_features=CATEGORIES, **settings).fit(X, y), X)


def test_binary_classifier():
    X, y = levels()
    model = cat(CatBoostClassifier, cat_features=CATEGORIES).fit(X, y > 1)
    assert_shapley(model, X, output="margin")


def test_multi_class_classifier():
    X, y = levels()
    model = cat(CatBoostClassifier, cat_features=CATEGORIES, iterations=10)
    model.fit(X, np.digitize(y, [0.5, 2]))
    assert_shapley(model, X, margin_of(model, X, 2), output="margin", target=2)


def test_a_sum_of_models_that_encode_a_column_differently():
    X, y = levels()
    parts = [
        cat(cat_features=CATEGORIES, one_hot_max_size=size).fit(X, y) for size in (2, 5)
    ]
    assert_shapley(catboost.sum_models(parts), X)


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_combinations_with_numbers_follow_the_staircase(nan_mode):
    X, y = with_numbers()
    model = cat(cat_features=CATEGORIES, nan_mode=nan_mode, border_count=6).fit(X, y)
    assert any("float_feature" in kinds for kinds in combinations(model))
    explainer = IGExplainer(model, baseline=X[:3]).fit(X)
    assert explainer.engine_ == "trees"
    rows = recombined(X, 300)
    rows.loc[1, "u"] = np.nan
    explanation = explainer.explain(rows)
    assert_allclose(explanation.residuals, 0, atol=1e-10)

    # With one category to flip, and no NaN, the order of the steps cannot matter.
    start, predict = X[1:2], on_points(model.predict, X)
    explainer = IGExplainer(model, baseline=start).fit(X)
    for name in CATEGORIES:
        row = start.assign(u=-1.3, v=1.7, **{name: rows[name][0]})
        expected = steps_of(predict, row, start)
        assert_allclose(explainer.explain(row).values[0], expected, atol=1e-10)


def steps_of(predict, row, start):
    """The staircase, which needs numbers, between two rows that hold text."""
    is_category = row.columns.isin(CATEGORIES)
    x, baseline = row.to_numpy()[0], start.to_numpy()[0]

    def of_numbers(points):
        return predict(np.where(is_category, np.where(points, x, baseline), points))

    end = np.where(is_category, 1, x).astype(float)
    starts = np.where(is_category, 0, baseline).astype(float)[None]
    return staircase(of_numbers, end, starts, [1], discrete=is_category)


def test_a_missing_number_flips_with_the_categories():
    X, y = with_numbers()
    model = cat(cat_features=CATEGORIES, nan_mode="Max").fit(X, y)
    baselines, rows = X[:28:7].assign(v=0.5), X[1:6].assign(v=0.5)
    assert baselines["u"].isna().all()
    values = IGExplainer(model, baseline=baselines).fit(X).explain(rows).values
    predict, starts = on_points(model.predict, X), baselines.to_numpy()
    expected = [shapley(predict, x, starts, np.full(4, 0.25)) for x in rows.to_numpy()]
    assert_allclose(values, expected, atol=1e-10)


def test_levels_that_only_the_model_knows_survive_a_pickle():
    X, y = levels()
    model = cat(cat_features=CATEGORIES).fit(X, y)
    few = X[(X["a"] == "q") & (X["b"] < 10)]
    fitted = pickle.loads(pickle.dumps(IGExplainer(model, baseline=few[:5]).fit(few)))
    assert fitted.engine_ == "trees"
    expected = IGExplainer(model, baseline=few[:5]).fit(X).explain(X).values
    assert_allclose(fitted.explain(X).values, expected, atol=1e-12)


def test_a_level_is_recovered_from_a_combination_alone():
    X, y = levels()
    export = reader._export(cat(cat_features=CATEGORIES).fit(X, y))
    expected = statistics.ExportedFeatures(export).hashes[1]
    tables = export["ctr_data"]
    for name in list(tables):
        if name.count("_index") == 1 and '"cat_feature_index":1' in name:
            del tables[name]
    assert len(expected) == 11
    assert sorted(statistics.ExportedFeatures(export).hashes[1]) == sorted(expected)


def test_complete_on_the_credit_data():
    X, status = credit()
    text = X.select_dtypes("category").columns.tolist()
    X = X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "none"))
    model = cat(CatBoostClassifier, cat_features=text).fit(X, status == "good")
    explainer = CIGExplainer(model, output="probability").fit(X[:600])
    assert explainer.engine_ == "trees"
    reference = model.predict_proba(explainer.baselines_)[:, 1]
    rows = X[::20]
    expected = model.predict_proba(rows)[:, 1] - explainer.baseline_weights_ @ reference
    assert_allclose(explainer.transform(rows).sum(axis=1), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("module", "limit", "reason"),
    [
        (statistics, "MOST_CELLS", "combinations of levels"),
        (reader, "MOST_NODES", "nodes to spell out"),
        (reader, "MOST_TABLE_BYTES", "MB"),
    ],
)
def test_statistics_past_a_limit_go_to_the_black_box(
    monkeypatch, module, limit, reason
):
    X, y = levels()
    model = cat(cat_features=CATEGORIES).fit(X, y)
    monkeypatch.setattr(module, limit, 500)
    with pytest.warns(UserWarning, match=f"because its target statistics .* {reason}"):
        explainer = IGExplainer(model, baseline=X[:3]).fit(X)
    assert explainer.engine_ == "blackbox"


def test_statistics_of_several_targets_go_to_the_black_box():
    X, y = levels()
    model = cat(cat_features=CATEGORIES, loss_function="MultiRMSE", iterations=5)
    model.fit(X, np.c_[y, y**2])
    with pytest.warns(UserWarning, match="several targets"):
        explainer = IGExplainer(model, baseline=X[:3], target=0).fit(X)
    assert explainer.engine_ == "blackbox"


@pytest.mark.parametrize(
    ("seen", "settings"),
    [
        ([0, 1, 2], {"classes_count": 5}),
        ([1, 2, 4], {"classes_count": 5}),
        ([0, 3], {"classes_count": 4}),
        (["z", "x", "w"], {"class_names": ["z", "y", "x", "w"]}),
    ],
)
def test_classes_that_training_never_saw_are_left_out(seen, settings):
    X, y = levels()
    labels = np.array(seen)[np.digitize(y, [0.5, 2][: len(seen) - 1])]
    model = cat(CatBoostClassifier, loss_function="MultiClass", iterations=8)
    model.set_params(cat_features=CATEGORIES, **settings).fit(X, labels)
    explainer = CIGExplainer(
        model, output="probability", target=seen[-1], n_baselines=8
    )
    explainer.fit(X)
    assert explainer.engine_ == "trees"
    assert_array_equal(explainer.classes_, seen)
    explanation = explainer.explain(X[:20])
    column = model.classes_.tolist().index(seen[-1])
    assert_allclose(explanation.outputs, model.predict_proba(X[:20])[:, column])
    assert_allclose(explanation.residuals, 0, atol=1e-10)


def test_a_model_refitted_on_fewer_columns():
    X = np.random.default_rng(0).normal(size=(100, 4))
    y, fewer = X[:, 0] * X[:, 1], X[:, :2]
    refitted, fresh = cat().fit(X, y).fit(fewer, y), cat().fit(fewer, y)
    values = [IGExplainer(m).fit(fewer).transform(fewer) for m in (refitted, fresh)]
    assert_allclose(*values)
    with pytest.raises(ValueError, match="was trained on 2"):
        IGExplainer(refitted).fit(X)


def test_a_new_threshold_makes_the_explainer_stale():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    model = CatBoostClassifier(5, silent=True, allow_writing_files=False)
    explainer = CIGExplainer(model.fit(rows, rows[:, 0] > 0)).fit(rows)
    model.set_probability_threshold(0.7)
    with pytest.raises(ValueError, match="stale"):
        explainer.explain(rows[:1])
