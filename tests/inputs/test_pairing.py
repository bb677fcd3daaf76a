"""Whatever goes with the rows of X is held to their labels, by every method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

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
