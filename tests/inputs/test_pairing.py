"""Whatever goes with the rows of X is held to their labels, by every method."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skcig
from skcig import CIGExplainer, IGExplainer, metrics

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["income", "age", "debt"])
y = pd.Series(np.digitize(X["income"] + 2 * rng.normal(size=60), [-0.5, 0.5]))
WEIGHTS = pd.Series(rng.integers(1, 4, 60))
SHUFFLED = X.sample(frac=1, random_state=0)
MODEL = LogisticRegression().fit(X, y)
pytestmark = pytest.mark.filterwarnings("ignore::skcig.NeutralityWarning")
EXPLAINER = IGExplainer(MODEL).fit(X)
PIPELINE = make_pipeline(StandardScaler(), IGExplainer(LogisticRegression())).fit(X, y)

CALLS = {
    "target": lambda X: EXPLAINER.explain(X, target=y),
    "versus": lambda X: EXPLAINER.explain(X, target=0, versus=y),
    "change": lambda rows: EXPLAINER.explain_change(X, rows),
    "target of a change": lambda X: EXPLAINER.explain_change(X, X, target=y),
    "loss": lambda X: EXPLAINER.explain_loss(X, y),
    "interactions": lambda X: EXPLAINER.explain_interactions(X, target=y),
    "score": lambda X: EXPLAINER.score(X, sample_weight=WEIGHTS),
    "pipeline": lambda X: skcig.explain(PIPELINE, X, target=y),
    "variance": lambda X: metrics.baseline_variance(EXPLAINER, X, target=y),
    "curve": lambda X: metrics.deletion_curve(MODEL, X, np.ones(X.shape), target=y),
    "attributions": lambda rows: metrics.deletion_curve(MODEL, rows, X),
    "scorer": lambda X: metrics.make_fidelity_scorer()(EXPLAINER, X, None, WEIGHTS),
    "folds": lambda X: skcig.cross_val_explain(
        CIGExplainer(LogisticRegression()), X, y
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_same_labels_in_another_order_are_refused(name):
    with pytest.raises(ValueError, match="same labels in another order"):
        CALLS[name](SHUFFLED)


def test_other_labels_are_refused_and_no_labels_go_by_position():
    with pytest.raises(ValueError, match="different labels"):
        EXPLAINER.explain_loss(SHUFFLED.drop(5), y.drop(6))
    own = y.loc[SHUFFLED.index]
    for rows, target in [
        (SHUFFLED, own),
        (SHUFFLED.to_numpy(), own),
        (SHUFFLED, list(own)),
    ]:
        assert EXPLAINER.explain(rows, target=target).targets.tolist() == own.tolist()


def test_a_mask_selects_the_rows_that_meet_it():
    assert (EXPLAINER.explain(SHUFFLED)[X["age"] > 1].data["age"] > 1).all()


@pytest.mark.parametrize(
    ("explainer", "arguments"),
    [
        (CIGExplainer(LogisticRegression()), {"y": y}),
        (CIGExplainer(MODEL, neutral="outcome"), {"y": y}),
        (IGExplainer(MODEL), {"sample_weight": WEIGHTS}),
    ],
)
def test_fit_goes_by_position_and_warns(explainer, arguments):
    with pytest.warns(UserWarning, match="fit pairs them by position"):
        explainer.fit(SHUFFLED, **arguments)


def test_named_outputs_are_matched_by_name():
    outcomes = pd.DataFrame({"rent": X["income"], "tax": 5 * X["debt"]})
    explainer = CIGExplainer(LinearRegression(), target=0).fit(X, outcomes)
    turned = outcomes[["tax", "rent"]]
    assert_allclose(explainer.explain_loss(X, turned).outputs, 0, atol=1e-20)
    assert explainer.explain_loss(X.iloc[3], turned.iloc[3]).outputs < 1e-20


def test_a_mask_of_columns_selects_by_name():
    mask = pd.Series({"debt": True, "income": False, "age": False})
    explainer = IGExplainer(MODEL, categorical_features=mask).fit(X)
    assert explainer.baselines_["debt"].isin(X["debt"]).all()
    assert_allclose(explainer.baselines_["income"], X["income"].mean())


def test_a_missing_column_is_named_with_its_near_match():
    misspelt = X.rename(columns={"income": " Income"}).assign(town="north")
    for call in (EXPLAINER.explain, CIGExplainer(MODEL).fit):
        with pytest.raises(ValueError, match="It has ' Income' for 'income'"):
            call(misspelt)


def test_the_outcomes_of_a_polars_frame_are_matched_by_name():
    outcomes = pl.DataFrame({"u": X["age"], "v": -X["debt"]})
    explainer = IGExplainer(LinearRegression(), target=0).fit(X, outcomes)
    assert_allclose(
        explainer.explain_loss(X, outcomes[["v", "u"]]).outputs, 0, atol=1e-9
    )


def test_labels_match_the_classes_by_value():
    model = LogisticRegression().fit(X, 1.0 * (y > 0))
    neutral = pd.Series([0.6, 0.4], index=[1, 0])
    assert CIGExplainer(model, neutral=neutral).fit(X).neutral_ == pytest.approx(0.6)


def test_a_frame_follows_the_models_names_though_fit_saw_an_array():
    with pytest.warns(UserWarning, match="valid feature names"):
        explainer = IGExplainer(MODEL).fit(X.to_numpy())
    assert_allclose(explainer.explain(X.iloc[:, ::-1]).values, EXPLAINER.transform(X))


def test_the_made_up_names_of_an_array_count_too():
    model = LogisticRegression().fit(rows := X.to_numpy(), y)
    explanation = IGExplainer(model).fit(rows).explain(rows)
    turned = explanation[["x2", "x0", "x1"]]
    scores = [metrics.deletion_score(model, rows, e) for e in (explanation, turned)]
    assert scores[0] == scores[1]


def test_importances_count_the_weights():
    weights = np.where(X["income"] > 1, 4, 1)
    weighted = IGExplainer(MODEL).fit(X, sample_weight=weights)
    repeated = IGExplainer(MODEL).fit(X.loc[X.index.repeat(weights)])
    assert_allclose(weighted.feature_importances_, repeated.feature_importances_)


@pytest.mark.parametrize("origin", [pd.Timestamp("2020"), pd.Timedelta(0)])
def test_times_keep_a_finer_unit_than_that_of_fit(origin):
    def seconds(rows):
        return (rows["time"] - origin).dt.total_seconds()

    times = (origin + pd.to_timedelta(range(9), unit="s")).as_unit("s")
    explainer = IGExplainer(seconds).fit(pd.DataFrame({"time": times}))
    later = pd.DataFrame({"time": times + pd.Timedelta("900ms")})
    assert_allclose(explainer.explain(later).outputs, seconds(later))


def test_a_list_of_named_rows_is_matched_by_name():
    turned = X.iloc[:2, ::-1]
    for rows in [row for _, row in turned.iterrows()], list(turned.itertuples(False)):
        assert_allclose(EXPLAINER.explain(rows).values, EXPLAINER.transform(X[:2]))


def test_the_outcome_of_another_output_is_refused():
    explainer = IGExplainer(LinearRegression(), target=0).fit(X, X[["age", "debt"]])
    assert_allclose(explainer.explain_loss(X, X["age"]).outputs, 0, atol=1e-9)
    with pytest.raises(ValueError, match="'debt', which is output 1"):
        explainer.explain_loss(X, X[["debt"]])


@pytest.mark.parametrize("renumbers", [False, True])
def test_a_step_that_sorts_the_rows_is_refused(renumbers):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=[*"ab"])
    step = FunctionTransformer(lambda X: X.sort_values("a", ignore_index=renumbers))
    explainer = IGExplainer(LinearRegression().fit(data, data["a"]))
    with pytest.raises(ValueError, match="sorts the rows"):
        skcig.explain(make_pipeline(step, explainer).fit(data), data)
