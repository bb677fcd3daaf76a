"""What a model's output means reaches every explainer, however the model is given."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from xgboost import XGBRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, metrics, plot

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "o"])
y = 2 * X["a"] + X["b"] + rng.normal(size=200)
DATA = X.assign(is_bad=y > 0, bad=(y > 0) * 1, n=rng.poisson(np.exp(X["o"])))
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()


@pytest.mark.parametrize("offset", [None, "o"])
@pytest.mark.parametrize(
    ("output", "name"),
    [("auto", "chance of False"), ("margin", "margin of the chance of False")],
)
def test_the_event_of_a_glm_is_named(offset, output, name):
    model = smf.glm("is_bad ~ a", DATA, family=BINOMIAL, offset=DATA.get(offset)).fit()
    explainer = IGExplainer(model, offset=offset, output=output).fit(X)
    assert explainer.explain(X).output_name == name
    with pytest.raises(ValueError, match="chance of False"):
        explainer.explain_loss(X, DATA["is_bad"])


def test_margins_and_scores_of_opposite_events_are_told_apart():
    first, second = (
        smf.glm(f"{name} ~ a", DATA, family=BINOMIAL).fit()
        for name in ("bad", "is_bad")
    )
    with pytest.raises(ValueError, match="chance of False"):
        IGExplainer(first, output="margin").fit(X).for_model(second)
    scores = DFAXExplainer(second).fit(X).explain(X)
    assert scores.output_name == "DFAX score for high chance of False"


@pytest.mark.parametrize(
    ("family", "name"), [(BINOMIAL, "odds of the prediction"), (POISSON, "prediction")]
)
def test_factors_of_a_margin_are_named_for_its_link(family, name):
    model = smf.glm("bad ~ a", DATA, family=family).fit()
    row = IGExplainer(model, output="margin").fit(X).explain(X.iloc[0])
    label = plot.waterfall(row, factors=True).get_xlabel()
    assert name in label
    assert ("odds" in label) == ("odds" in name)


def with_labels_from_one():
    return LogisticRegression().fit(X, DATA["bad"] + 1).predict_proba


def with_an_exposure():
    return smf.glm("n ~ a", DATA, family=POISSON, exposure=np.exp(X["o"])).fit()


@pytest.mark.parametrize(
    ("make", "like", "message"),
    [
        (with_labels_from_one, LogisticRegression(), "1 stands for the label 2"),
        (with_an_exposure, LinearRegression(), "trained with an offset"),
    ],
)
def test_what_had_to_be_assumed_is_said_by_every_way_in(make, like, message):
    model, explainer = make(), IGExplainer(like).fit(X, DATA["bad"])
    for call in (
        lambda: DFAXExplainer(model).fit(X),
        lambda: explainer.for_model(model),
        lambda: metrics.deletion_curve(model, X[:5], X[:5].to_numpy(), background=X),
    ):
        with pytest.warns(UserWarning, match=message):
            call()


@pytest.mark.parametrize("kind", [CIGExplainer, DFAXExplainer])
def test_outputs_labelled_by_other_numbers_than_their_positions_warn(kind):
    explainer = kind(LinearRegression(), target=1)
    with pytest.warns(UserWarning, match="1 stands for the one that is labelled 2"):
        explainer.fit(X, X.set_axis([1, 2, 3], axis=1))
    explainer.fit(X, X.set_axis([0, 1, 2], axis=1))


def test_an_offset_that_the_model_never_had_is_not_added_in_silence():
    with pytest.warns(UserWarning, match="trained without an offset"):
        IGExplainer(smf.glm("n ~ a", DATA, family=POISSON).fit(), offset="o").fit(X)
    settings = {"n_estimators": 2, "objective": "count:poisson"}
    first = XGBRegressor(**settings).fit(X[["a", "b"]], DATA["n"], base_margin=X["o"])
    second = XGBRegressor(**settings).fit(X, DATA["n"])
    with pytest.raises(ValueError, match=r"takes \['o'\] as features"):
        IGExplainer(first, offset="o").fit(X).for_model(second)


def test_proportional_hazards_take_their_offset():
    times, offsets = np.exp(-y / 3), X["o"].to_numpy()
    model = smf.phreg("t ~ a + b", X.assign(t=times), offset=offsets).fit()
    with pytest.warns(UserWarning, match="trained with an offset"):
        IGExplainer(model).fit(X)
    explanation = IGExplainer(model, offset="o", baseline="zeros").fit(X).explain(X)
    assert_allclose(explanation.outputs, model.predict().predicted_values)
    assert_allclose(explanation.values, X * [*model.params, 1], atol=1e-9)


@pytest.mark.parametrize("dtype", [int, float])
def test_the_labels_from_a_bound_predict_are_no_quantities(dtype):
    model = LogisticRegression().fit(X, pd.qcut(y, 3, labels=False).astype(dtype))
    bound, whole = (
        DFAXExplainer(m).fit(X).transform(X) for m in (model.predict, model)
    )
    assert_allclose(bound, whole)
    with pytest.raises(ValueError, match="neither predict_proba"):
        IGExplainer(model.predict).fit(X)
    explainer = IGExplainer(model.predict, returns="value", n_steps=64).fit(X)
    assert_allclose(explainer.explain(X[:3]).outputs, model.predict(X[:3]))


def test_a_bound_method_gets_its_columns_by_name():
    model = LGBMRegressor(n_estimators=3, verbose=-1).fit(X, y)
    rows = X[["o", "a", "b"]]
    explanation = IGExplainer(model.predict).fit(rows).explain(rows[:9])
    assert_allclose(explanation.outputs, model.predict(X[:9]))


def test_after_a_fit_on_an_array_the_models_own_names_count():
    model, turned = LinearRegression().fit(X, y), X[["o", "a", "b"]]
    with pytest.warns(UserWarning, match="valid feature names"):
        explainer = IGExplainer(model, baseline=turned[:1]).fit(X.to_numpy())
    row, expected = turned.iloc[1], model.coef_ * (X.iloc[1] - X.iloc[0])
    for given in row, row.to_dict(), [row.to_dict()], turned[1:2]:
        assert_allclose(np.ravel(explainer.explain(given).values), expected)


def test_returns_does_not_make_logits_of_another_models_probabilities():
    model = LogisticRegression().fit(X, y > 0)
    first = IGExplainer(lambda X: model.decision_function(X), returns="logit").fit(X)
    with pytest.warns(UserWarning, match="taken for probabilities"):
        second = first.for_model(lambda X: model.predict_proba(X)[:, 1])
    assert_allclose(second.explain(X[:5]).outputs, model.decision_function(X[:5]))


@pytest.mark.parametrize(
    ("labels", "objects"),
    [(["no", "yes"], partial(pytest.raises, ValueError)), ([1, 2], pytest.warns)],
)
def test_the_curves_do_not_take_a_functions_columns_for_labels(labels, objects):
    model = LogisticRegression().fit(X, np.take(labels, DATA["bad"]))
    both = IGExplainer(lambda X: model.predict_proba(X)).fit(X).explain(X)
    with objects(match="positions of its columns"):
        metrics.deletion_score(model, X, both)
    one = IGExplainer(lambda X: model.predict_proba(X)[:, 1]).fit(X).explain(X)
    with pytest.warns(UserWarning, match="name no class"):
        metrics.deletion_score(model, X, one)


def test_the_labels_of_a_wrapper_with_decision_values_are_not_positions():
    model = LogisticRegression().fit(X, pd.qcut(y, 3, labels=False) + 1)

    class Wrapper:
        def predict(self, X):
            return model.predict(X)

        def decision_function(self, X):
            return model.decision_function(X)

    with pytest.warns(UserWarning, match="stands for the label"):
        IGExplainer(Wrapper()).fit(X)
