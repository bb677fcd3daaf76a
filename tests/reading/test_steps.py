"""Steps of the user's own, and of other libraries, before any model."""

import category_encoders as ce
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skrub
from feature_engine import discretisation, encoding, imputation, outliers, selection
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from skcig import IGExplainer
from skcig._reading import assemble
from tests.composed import through_a_step
from tests.oracles import shapley, staircase
from tests.reading.data import FRAME, TWO, X, booster, encoded, error, explain, y

LEVELS = {name: np.unique(FRAME[name]) for name in ("kind", "town")}
CODES = FRAME.assign(
    **{n: np.searchsorted(v, FRAME[n]) for n, v in LEVELS.items()}
).to_numpy()
SPLITS_BETWEEN = "this version of scikit-learn splits between the values of its rows"
DISCRETE = FRAME.columns.isin(list(LEVELS))


def as_frame(codes):
    frame = pd.DataFrame(codes, columns=FRAME.columns)
    return frame.assign(**{n: v[frame[n].astype(int)] for n, v in LEVELS.items()})


def add_ratios(X):
    return X.assign(ratio=X["a"] / X["b"], other=X["c"] / (X["d"] - 0.99))


class AddRatios(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return add_ratios(X).drop(columns="d")


@pytest.mark.parametrize(
    "step",
    [FunctionTransformer(add_ratios), AddRatios(), None],
    ids=["function", "class", "PCA"],
)
def test_trees_after_a_step_that_mixes_a_raw_frame(step):
    steps = (
        (step, encoded(booster(30, regressor=True))[0]) if step else (encoded(PCA(5)),)
    )
    model = make_pipeline(*clone(steps), booster(30, regressor=True)).fit(FRAME, y)
    data, codes = FRAME, CODES
    if step is None:  # the path is straight after the imputer
        data, codes = FRAME.dropna(), CODES[FRAME["b"].notna()]
    explainer, values = explain(model, data, n_rows=2, n_baselines=8)
    assert explainer.engine_ == ("composed" if step else "trees")
    function = lambda A: model[:-1].transform(as_frame(A))  # noqa: E731
    expected = [
        through_a_step(
            function,
            model[-1].booster_.predict,
            x,
            codes[-8:],
            discrete=DISCRETE,
            n_steps=128,
        )
        for x in codes[:2]
    ]
    assert error(values, expected) < (0.015 if step else 1e-4)


@pytest.mark.parametrize(
    ("step", "dtype"),
    [(PCA(), "float64"), (PCA(), "float32"), (Normalizer(), "float32")],
)
def test_splits_that_lie_exactly_on_the_training_rows(step, dtype):
    rng = np.random.default_rng(0)
    rows = rng.normal(1, size=(500, 3)).astype(dtype)
    trees = HistGradientBoostingRegressor(max_iter=20)
    model = make_pipeline(clone(step), trees).fit(rows, rows[:, 0] * rows[:, 1])
    nudged = trees.predict(model[0].transform(rows) + 1e-6)
    on_splits = rows[nudged != model.predict(rows)]
    if not len(on_splits):
        pytest.skip(SPLITS_BETWEEN)
    starts, ends = on_splits[:16], on_splits[16:20]
    explanation = IGExplainer(model, baseline=starts).fit(rows).explain(ends)
    assert (explanation.std_errors is None) == isinstance(step, PCA)
    assert_allclose(explanation.residuals, 0, atol=1e-5)

    def path(start, end):
        """In doubles, which bisection needs; with the ends' rounding spread along."""
        both = np.array([start, end])
        start, end = both.astype(np.float64)
        last_digits = model[0].transform(both) - model[0].transform([start, end])

        def function(A):
            t = (A - start) @ (end - start) / np.sum((end - start) ** 2)
            return model[0].transform(A) + np.c_[1 - t, t] @ last_digits - 1e-12

        return through_a_step(function, trees.predict, end, start[None], n_steps=64)

    expected = [np.mean([path(start, x) for start in starts], axis=0) for x in ends]
    assert error(explanation.values, expected) < 0.02


@pytest.mark.parametrize(
    "final",
    [Ridge(), MLPRegressor(hidden_layer_sizes=(8,), activation="tanh", random_state=0)],
    ids=["linear", "network"],
)
@pytest.mark.parametrize(
    "step",
    [
        PolynomialFeatures(3),
        Normalizer(),
        Nystroem(random_state=0),
        RBFSampler(random_state=0),
        KNNImputer(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_smooth_models_after_a_mixing_step_agree_with_a_fine_staircase(step, final):
    data = FRAME[list("abcd")].to_numpy() if isinstance(step, KNNImputer) else X
    data = data[np.argsort(~np.isnan(data[:, 1]), kind="stable")]
    model = clone(make_pipeline(step, StandardScaler(), final)).fit(data, y)
    explainer, values = explain(model, data, n_rows=1)
    assert explainer.stages_["engine"].tolist()[:2] == ["segments", "columnwise"]
    # At a change of neighbours a staircase is noisy however fine, so average several.
    expected = np.mean(
        [
            staircase(model.predict, data[0], data[-8:], np.full(8, 1 / 8), n_steps=n)
            for n in ([501] if data is X else range(201, 209, 2))
        ],
        axis=0,
    )
    assert error(values[0], expected) < (0.015 if data is X else 0.1)


def test_a_linear_model_is_called_together_with_a_librarys_step(
    monkeypatch,
):
    model = make_pipeline(encoded(Nystroem(random_state=0)), Ridge()).fit(FRAME, y)
    explainer, values = explain(model, FRAME)
    assert explainer.engine_ == "composed"
    assert_allclose(values, explain(model, FRAME, engine="blackbox")[1], atol=1e-9)
    monkeypatch.setattr(assemble, "_is_quicker_whole", lambda *_: False)
    assert 0 < error(values, explain(model, FRAME)[1]) < 0.005


def test_a_ratio_that_stands_still_credits_both_its_sides():
    ratio = FunctionTransformer(lambda X: np.column_stack([X[:, 0] / X[:, 1], X[:, 2]]))
    model = make_pipeline(ratio, StandardScaler(), Ridge()).fit(X, y)
    explainer = IGExplainer(model, baseline=[1, 1, 1, 1], n_steps=96).fit(X)
    credit = np.log(3) * model[-1].coef_[0] / model[1].scale_[0]
    assert error(explainer.explain([3, 3, 1, 1]).values, [credit, -credit, 0, 0]) < 1e-4


def test_a_ratio_that_is_missing_and_then_imputed():
    data = FRAME[list("abcd")]
    ratio = FunctionTransformer(lambda X: X.assign(a=X["a"] / X["b"]))
    model = make_pipeline(ratio, SimpleImputer(), Ridge()).fit(data, y)
    rows, baselines = data.to_numpy()[:12], data.to_numpy()[-8:]
    assert np.isnan(rows).any()
    explainer, values = explain(model, data, n_rows=12)
    assert explainer.engine_ == "composed"

    def predict(points):
        return model.predict(pd.DataFrame(points, columns=data.columns))

    weights = np.full(8, 1 / 8)
    expected = [staircase(predict, x, baselines, weights, n_steps=101) for x in rows]
    assert error(values, np.array(expected)) < 0.015


def test_a_path_along_the_edge_of_a_jump_gets_nothing_from_it():
    flag = FunctionTransformer(lambda X: np.column_stack([X[:, 0] >= X[:, 1], X[:, 2]]))
    model = make_pipeline(flag, Ridge()).fit(X, y)
    values = (
        IGExplainer(model, baseline=[1, 1, 1, 1]).fit(X).explain([3, 3, 2, 1]).values
    )
    assert_allclose(values, [0, 0, model[-1].coef_[1], 0], atol=1e-12)


@pytest.mark.parametrize("fill", [np.inf, np.nan])
def test_a_denominator_of_zero(fill):
    def ratio(X):
        return X.assign(ratio=(X["a"] / X["d"]).replace(np.inf, fill))

    data = FRAME[["a", "c", "d"]].assign(d=np.floor(FRAME["d"] - 1))
    model = make_pipeline(FunctionTransformer(ratio), booster(regressor=True)).fit(
        data, y
    )
    explainer, values = explain(model, data, n_rows=20)
    assert explainer.engine_ == "composed"
    assert np.abs(values).max() < 2 * np.ptp(y)


def test_folds_that_each_have_the_step_agree_with_folds_that_share_it():
    data, step = FRAME[list("abcd")], FunctionTransformer(add_ratios)
    inside = CalibratedClassifierCV(
        make_pipeline(step, booster()), method="isotonic", cv=2
    )
    outside = make_pipeline(
        step, CalibratedClassifierCV(booster(), method="isotonic", cv=2)
    )
    values = [explain(model.fit(data, TWO), data)[1] for model in (inside, outside)]
    assert error(*values) < 1e-4


def test_members_with_and_without_the_step_each_follow_their_own_path():
    bent = make_pipeline(AddRatios(), encoded(booster(regressor=True)))
    model = VotingRegressor([("bent", bent), ("straight", encoded(Ridge()))]).fit(
        FRAME, y
    )
    alone = [explain(member, FRAME)[1] for member in model.estimators_]
    assert_allclose(explain(model, FRAME)[1], np.mean(alone, axis=0), atol=1e-10)


def test_a_polars_frame_goes_through_a_mixing_step():
    data = FRAME[list("abcd")].fillna(2)
    native = FunctionTransformer(
        lambda X: X.with_columns(r=pl.col("a") / pl.col("b")).to_numpy()
    )
    twin = FunctionTransformer(lambda X: X.assign(r=X["a"] / X["b"]).to_numpy())
    values = [
        explain(make_pipeline(step, Ridge()).fit(table, y), table)[1]
        for step, table in ((native, pl.from_pandas(data)), (twin, data))
    ]
    assert_allclose(*values)


TEXT = ["kind", "town"]
COLUMN_WISE = {
    "cast": FunctionTransformer(lambda X: X.astype(dict.fromkeys(TEXT, "category"))),
    "rename and drop": FunctionTransformer(
        lambda X: X.drop(columns=TEXT).rename(columns=str.upper)
    ),
    "logarithms": FunctionTransformer(lambda X: np.log(X[["d", "a", "b"]])),
    "ce.TargetEncoder": ce.TargetEncoder(),
    "ce.OneHotEncoder": ce.OneHotEncoder(),
    "ce.BinaryEncoder": ce.BinaryEncoder(),
    "ce.CatBoostEncoder": ce.CatBoostEncoder(),
    "feature-engine": make_pipeline(
        imputation.AddMissingIndicator(),
        imputation.MeanMedianImputer(),
        outliers.Winsorizer(variables=["a"]),
        discretisation.EqualWidthDiscretiser(variables=["c"]),
        encoding.OneHotEncoder(variables=["town"]),
        encoding.MeanEncoder(),
        selection.DropFeatures(["d"]),
    ),
    "skrub": skrub.TableVectorizer(),
}


@pytest.mark.parametrize("step", COLUMN_WISE.values(), ids=COLUMN_WISE)
def test_column_wise_steps_keep_the_exact_engine(step):
    model = make_pipeline(clone(step), booster(regressor=True)).fit(FRAME, y)
    explainer, values = explain(model, FRAME, 2, 3, categorical_features=list("abcd"))
    assert explainer.engine_ == "trees" and explainer.stages_["exact"].all()
    function = lambda A: model.predict(as_frame(A))  # noqa: E731
    expected = [shapley(function, x, CODES[-3:], np.full(3, 1 / 3)) for x in CODES[:2]]
    assert_allclose(values, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("final", "engine"), [("classifier", "trees"), (LogisticRegression(), "linear")]
)
def test_skrubs_tabular_pipeline(final, engine):
    data = FRAME.assign(
        day=pd.date_range("2020", periods=400, freq="17h"),
        title=[f"{kind} grade {i % 60}" for i, kind in enumerate(FRAME["kind"])],
    )
    model = skrub.tabular_pipeline(final).fit(data, TWO)
    explainer = IGExplainer(model, baseline=data[-1:]).fit(data)
    assert explainer.engine_ == engine
    for name in ("title", "day", "a"):
        row = data[-1:].assign(**{name: data[name].iloc[3]})
        gap = np.diff(model.decision_function(pd.concat([data[-1:], row])))
        assert_allclose(
            explainer.transform(row)[0], gap * (data.columns == name), atol=1e-5
        )


@pytest.mark.parametrize(
    "encoder",
    [
        ce.TargetEncoder(cols=["a", "c"]),
        encoding.MeanEncoder(variables=["a", "c"], ignore_format=True),
    ],
)
def test_integer_codes_that_another_library_encodes_are_discrete(encoder):
    data = np.floor(3 * FRAME[["a", "c"]]).astype(int)
    model = make_pipeline(encoder, booster(regressor=True)).fit(data, y * data["c"])
    function = lambda A: model.predict(pd.DataFrame(A, columns=["a", "c"]))  # noqa: E731
    expected = shapley(
        function, data.to_numpy()[0], data.to_numpy()[-8:], np.full(8, 1 / 8)
    )
    assert_allclose(explain(model, data)[1][0], expected, atol=1e-10)
    assert IGExplainer(model).fit(data).baselines_.isin(range(10)).all(axis=None)


def test_a_few_minutes_beside_a_time_stamp_get_their_credit():
    rows = np.c_[1.7e9 + 3600 * X[:, 0], X[:, 1:3]]
    step = FunctionTransformer(lambda X: X[:, :1] + 60 * X[:, 1:2] * X[:, 2:])
    model = make_pipeline(step, Ridge(1e-9)).fit(
        rows, step.transform(rows)[:, 0] - 1.7e9
    )
    before, after = [1.7e9, 1, 2], [1.7e9 + 60, 3, 2]
    change = IGExplainer(model).fit(rows).explain_change(before, after)
    np.testing.assert_allclose(change.values, [60, 240, 0], atol=0.1)


class RoundsByTheBatch(TransformerMixin, BaseEstimator):
    """As a product of matrices does."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X * (1 + 1e-15 * (len(X) < 100))


def test_rounding_that_depends_on_the_batch_is_no_reason_to_refuse():
    rows = np.random.default_rng(0).uniform(1, 2, size=(500, 3))
    trees = HistGradientBoostingRegressor(max_iter=30)
    model = make_pipeline(RoundsByTheBatch(), trees).fit(rows, rows.prod(axis=1))
    if (model.predict(rows[:64]) == model.predict(rows)[:64]).all():
        pytest.skip(SPLITS_BETWEEN)
    new, start = rows[:5] + 1e-3, rows[5:6] + 1e-3
    explanation = IGExplainer(model, baseline=start).fit(rows).explain(new)
    plain = IGExplainer(trees, baseline=start).fit(rows).explain(new)
    assert_allclose(explanation.values, plain.values, atol=1e-9)


def test_a_member_that_minds_the_batch_is_not_excused_by_rounding_before_it():
    rows = np.random.default_rng(0).uniform(1, 2, size=(500, 3))
    centred = make_pipeline(FunctionTransformer(lambda X: X - X.mean(0)), Ridge())
    model = make_pipeline(RoundsByTheBatch(), VotingRegressor([("a", centred)]))
    with pytest.raises(ValueError, match="other rows of the batch"):
        IGExplainer(model.fit(rows, rows[:, 0])).fit(rows)


def test_trees_that_split_on_a_product_with_a_tiny_factor():
    """A mean that is imputed and then centred is 1e-17, and not 0."""
    rows = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    rows[::2, 0] = 1e-17
    y = (rows[:, 0] == 1e-17) * np.sign(rows[:, 1])
    step = FunctionTransformer(lambda X: X[:, :1] * X[:, 1:])
    model = make_pipeline(step, booster(regressor=True)).fit(rows, y)
    ends = np.array([[1e-17, -0.5], [1e-17, 0.5]])
    (change,) = np.diff(model.predict(ends))
    values = IGExplainer(model, baseline=ends[:1]).fit(rows).transform(ends[1:])
    assert change > 0.1
    assert_allclose(values, [[0, change]], atol=1e-9)


@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize("form", ["datetime", "zoned", "date", "period", "duration"])
def test_the_days_that_a_step_makes_of_times_move_as_numbers(form, engine):
    days = pd.Series(np.random.default_rng(0).integers(0, 900, len(X)))
    start = pd.Timestamp("2020-01-01")
    dates = start + pd.to_timedelta(days, unit="D")
    times, to_dates = {
        "datetime": (dates, lambda t: t),
        "zoned": (dates.dt.tz_localize("UTC"), lambda t: t.dt.tz_localize(None)),
        "date": (dates.dt.date, pd.to_datetime),
        "period": (dates.dt.to_period("D"), lambda t: t.dt.to_timestamp()),
        "duration": (dates - start, lambda t: start + t),
    }[form]
    plain = FRAME[["a", "c"]].assign(since=days)
    trees = HistGradientBoostingRegressor(max_iter=15).fit(plain, plain["a"] * days)
    step = FunctionTransformer(
        lambda X: X.assign(since=(to_dates(X["since"]) - start).dt.days)
    )
    data = plain.assign(since=times)
    model = make_pipeline(step.fit(data), trees)

    def credits(model, data, **options):
        explainer = IGExplainer(model, baseline=data[-3:], engine=engine, **options)
        return explainer.set_params(random_state=0).fit(data).explain(data[:9]).values

    assert_allclose(credits(model, data), credits(trees, plain), atol=1e-6)
    flipped = {"categorical_features": ["since"]}
    assert_allclose(
        credits(model, data, **flipped), credits(trees, plain, **flipped), atol=1e-6
    )


@pytest.mark.parametrize("encoder", [None, OneHotEncoder(sparse_output=False)])
@pytest.mark.parametrize(
    "bins",
    [
        KBinsDiscretizer(8, encode="ordinal", strategy="uniform"),
        discretisation.EqualWidthDiscretiser(bins=8),
    ],
)
def test_numbered_bins_move_unless_they_are_encoded(bins, encoder):
    data = FRAME[["a", "c"]]
    trees = HistGradientBoostingRegressor(max_iter=15)
    model = make_pipeline(clone(bins), encoder, trees).fit(data, data.prod(axis=1))
    explainer = IGExplainer(model).fit(data)
    assert_allclose(explainer.baselines_, [data.mean()])
    numbers = model[0].transform(pd.concat([explainer.baselines_, data[:9]]))
    later = IGExplainer(model[1:], baseline=numbers[:1]).fit(model[0].transform(data))
    assert_allclose(explainer.transform(data[:9]), later.transform(numbers[1:]))
