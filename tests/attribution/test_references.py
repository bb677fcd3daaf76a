"""Two models on one reference; and how far a support is from the full one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from skcig import CIGExplainer, Explanation, IGExplainer, Report, plot

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x0", "x1", "x2"])
LABELS = np.where(X["x0"] + X["x1"] + rng.normal(size=400) > 0, "yes", "no")
BOTH = LinearRegression().fit(X, X["x0"] + 2 * X["x1"])
FIRST = LinearRegression().fit(X, X["x0"])


def test_a_difference_needs_one_reference_and_then_blames_what_changed():
    explainer = CIGExplainer(BOTH).fit(X)
    with pytest.raises(ValueError, match="for_model"):
        explainer.explain(X) - CIGExplainer(FIRST).fit(X).explain(X)
    other = pickle.loads(pickle.dumps(explainer.for_model(FIRST)))
    difference = explainer.explain(X) - other.explain(X)
    start = explainer.baseline_weights_ @ explainer.baselines_
    assert_allclose(difference.values[:, [0, 2]], 0, atol=1e-12)
    assert_allclose(difference.values[:, 1], 2 * (X["x1"] - start["x1"]))
    assert other.neutral_ == pytest.approx(start["x0"])
    assert explainer.estimator is BOTH


def test_the_same_baseline_in_another_form_is_the_same_reference():
    a = IGExplainer(BOTH, baseline=X.iloc[:2]).fit(X).explain(X)
    b = IGExplainer(FIRST, baseline=X.iloc[[1, 0]].to_numpy()).fit(X[:9]).explain(X)
    assert_allclose((a - b).values[:, 0], 0, atol=1e-12)


@pytest.mark.parametrize("first", ["forest", "logistic"])
def test_another_model_is_explained_on_the_same_scale(first):
    models = {
        "forest": RandomForestClassifier(10, min_samples_leaf=30, random_state=0),
        "logistic": LogisticRegression(),
    }
    explainer = CIGExplainer(models.pop(first).fit(X, LABELS), n_baselines=8).fit(X)
    (model,) = models.values()
    other = explainer.for_model(model.fit(X, LABELS))
    own = model.predict_proba(X[:5])[:, 1]
    assert_allclose(
        other.explain(X[:5]).outputs, own if first == "forest" else logit(own)
    )
    assert other.baselines_.equals(explainer.baselines_)
    assert_array_equal(other.baseline_weights_, explainer.baseline_weights_)


def test_groups_keep_their_baselines():
    frame = X.assign(town=np.where(X["x2"] > 0, "north", "south"))
    explainer = CIGExplainer(BOTH, context="town").fit(frame)
    other = explainer.for_model(FIRST)
    assert_allclose(
        (explainer.explain(frame) - other.explain(frame)).values[:, 0], 0, atol=1e-12
    )
    assert list(other.neutral_.index) == ["north", "south"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(), "needs a fitted model"),
        (LogisticRegression().fit(X, LABELS == "yes"), "same classes"),
        (LinearSVC().fit(X, LABELS), "needs a model with predict_proba"),
        (FIRST, "same classes"),
        (LogisticRegression().fit(X[["x0", "x1"]], LABELS), "not trained on"),
    ],
)
def test_a_model_of_another_quantity_is_refused(model, message):
    explainer = CIGExplainer(LogisticRegression()).fit(X, LABELS)
    with pytest.raises(ValueError, match=message):
        explainer.for_model(model)


def test_texts_need_the_same_terms():
    texts, y = ["aa bb", "bb cc", "cc dd", "dd aa"], [0.0, 1.0, 2.0, 4.0]
    fitted = [make_pipeline(TfidfVectorizer(), Ridge(a)).fit(texts, y) for a in (1, 2)]
    explainer = CIGExplainer(fitted[0]).fit(texts)
    outputs = explainer.for_model(fitted[1]).explain(texts).outputs
    assert_allclose(outputs, fitted[1].predict(texts))
    other = make_pipeline(TfidfVectorizer(), Ridge()).fit([*texts[:3], "ee"], y)
    with pytest.raises(ValueError, match="same terms"):
        explainer.for_model(other)


def test_each_output_has_its_support_error_in_its_own_units():
    rows = rng.normal(size=(2000, 3))
    y = np.column_stack([rows[:, 0] * rows[:, 1], rows[:, 1] * rows[:, 2]])
    model = MLPRegressor(hidden_layer_sizes=(16,), max_iter=30, random_state=0).fit(
        rows, y
    )
    model.coefs_[-1][:, 1] *= 1000
    few, full = CIGExplainer(model, n_baselines=12), CIGExplainer(model, support="full")
    for target in (0, 1):
        own, exact = (
            e.fit(rows).explain(rows[:40], target=target) for e in (few, full)
        )
        true = np.linalg.norm(own.values - exact.values)
        assert 0.4 < np.linalg.norm(own._support_errors) / true < 2.5
        assert own.top(1, export=True)["close"].mean() < 0.5


def test_the_loss_of_a_rare_class_says_how_far_it_is_from_the_full_reference():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(6000, 6))
    y = rows[:, 0] + rows[:, 1] * rows[:, 2] + rng.normal(size=6000) > 3.5
    model = LGBMClassifier(n_estimators=30, verbose=-1).fit(rows, y)
    common, outcomes = rows[~y][:30], y[~y][:30]
    exact = CIGExplainer(model, support="full").fit(rows).explain_loss(common, outcomes)
    few = CIGExplainer(model, n_baselines=64).fit(rows).explain_loss(common, outcomes)
    with pytest.warns(UserWarning, match="from those of the full reference"):
        usual = CIGExplainer(model).fit(rows).explain_loss(common, outcomes)
    for own in few, usual:
        true = np.linalg.norm(own.values - exact.values)
        assert 0.5 < np.linalg.norm(own.std_errors) / true < 2


def test_each_row_keeps_its_own_reference():
    a, b = (CIGExplainer(model).fit(X).explain(X[:5]) for model in (BOTH, FIRST))
    joined = Explanation.concat([a, b])
    assert not (joined[:5] - a).values.any()
    for first, second in (joined[:5], joined[5:]), (joined[5:].mean(), a.mean()):
        with pytest.raises(ValueError, match="different baselines"):
            first - second


def test_groups_of_context_have_references_of_their_own():
    frame = X.assign(group=X["x0"] > 0)
    explanation = CIGExplainer(BOTH, context="group").fit(frame).explain(frame)
    with pytest.warns(UserWarning, match="in other proportions"):
        assert (explanation[:200].mean() - explanation[200:].mean()).shape == (4,)
    with pytest.raises(ValueError, match="different groups of context"):
        explanation[frame["group"]].mean() - explanation[~frame["group"]].mean()


def test_the_report_of_a_second_model_gives_its_own_error(tmp_path):
    first = LGBMRegressor(n_estimators=5, verbose=-1).fit(X, X["x0"])
    for settings, error in (
        ({"n_baselines": 8}, "not known"),
        ({"support": "full"}, "none"),
    ):
        twin = CIGExplainer(first, **settings).fit(X).for_model(BOTH)
        Report(twin, X[:40]).save(tmp_path / "twin.html")
        page = (tmp_path / "twin.html").read_text("utf-8")
        assert "chosen for another model" in page
        assert f"Error of the effects</dt><dd>{error}" in page


def test_a_second_model_has_its_outputs_in_the_same_order():
    explainer = IGExplainer(lambda X: X[["x0", "x1"]], returns="value", target=0).fit(X)
    with pytest.raises(ValueError, match="same outputs, in the same order"):
        explainer.for_model(lambda X: X[["x1", "x0"]])


@pytest.mark.parametrize("other", [TfidfVectorizer(), CountVectorizer(binary=True)])
def test_a_second_model_of_text_weights_its_terms_alike(other):
    texts, y = ["dull dull plot", "fine plot", "dull cast", "fine fine"], [0, 1, 0, 1]
    first, same, second = (
        make_pipeline(vectorizer, LogisticRegression()).fit(texts, y)
        for vectorizer in (CountVectorizer(), CountVectorizer(), other)
    )
    explainer = CIGExplainer(first).fit(texts)
    assert explainer.for_model(same).explain(texts).shape == (4, 4)
    with pytest.raises(ValueError, match="same terms and weights"):
        explainer.for_model(second)


def test_means_that_mix_the_groups_differently_warn():
    rows = X.assign(high=X["x0"] > 0)
    explanation = CIGExplainer(BOTH, context="high").fit(rows).explain(rows)
    most, few = (explanation.mean(np.where(rows["high"], w, 1)) for w in (8, 1 / 8))
    with pytest.warns(UserWarning, match="in other proportions"):
        most - few


def test_adding_a_negative_is_a_difference():
    a, b = (CIGExplainer(model).fit(X).explain(X) for model in (BOTH, FIRST))
    for negative in (-b, pickle.loads(pickle.dumps(-0.5 * b)), (b / -1)[:]):
        with pytest.raises(ValueError, match="different baselines"):
            a + negative
    assert_allclose((-a + -b).values, -(a + b).values)
    assert_allclose((a + -a + b).values, b.values)


def test_groups_of_one_name_subtract_only_if_they_hold_the_same_features():
    a = IGExplainer(BOTH).fit(X).explain(X)
    ours = a.group({"p": ["x0", "x1"], "q": ["x2"]})
    with pytest.raises(ValueError, match=r"groups \['p', 'q'\] hold other"):
        ours - a.group({"p": ["x0"], "q": ["x1", "x2"]})
    whole = ours.group({"all": ["p", "q"]}) - a.group({"all": ["x2", "x1", "x0"]})
    assert_allclose(whole.values, 0, atol=1e-12)


def test_signed_bars_say_if_their_references_differ():
    explainer = CIGExplainer(BOTH).fit(X)
    for other, differs in (
        (CIGExplainer(FIRST).fit(X), True),
        (explainer.for_model(FIRST), False),
    ):
        ax = plot.bar([own.explain(X[:9]).mean() for own in (explainer, other)])
        assert ("a reference of its own" in ax.get_xlabel()) == differs


def test_logits_that_are_centred_on_other_classes_do_not_compare():
    grades = pd.qcut(X["x0"], 4, labels=False)
    a, b = (
        IGExplainer(LogisticRegression().fit(X, own), target=0).fit(X)
        for own in (grades, grades.clip(upper=2))
    )
    with pytest.raises(ValueError, match="4 classes and the other 3"):
        a.explain(X) - b.explain(X)
    with pytest.warns(UserWarning, match="numbers of classes"):
        Explanation.concat([a.explain(X), b.explain(X)])
    slopes = [own.estimator.coef_[0] - own.estimator.coef_[1] for own in (a, b)]
    difference = a.explain(X, versus=1) - b.explain(X, versus=1)
    assert_allclose(difference.values, (slopes[0] - slopes[1]) * (X - X.mean()))


def test_cohorts_that_are_groups_of_context_do_not_compare():
    data = X.assign(region=np.where(X["x0"] > 0, "north", "south"))
    explanation = CIGExplainer(BOTH, context="region").fit(data).explain(data)
    with pytest.warns(UserWarning, match="groups of context"):
        explanation.summary(by="region")
    explanation.summary(by=X["x1"] > 0)
    means = [explanation[rows].mean() for rows in (X["x0"] > 0, X["x0"] <= 0)]
    assert "a reference of its own" in plot.bar(means).get_xlabel()


def test_a_difference_of_means_that_mix_classes_warns():
    model = LogisticRegression().fit(X, pd.qcut(X["x0"] + X["x1"], 3, labels=False))
    explainer, later = IGExplainer(model).fit(X), X.assign(x0=X["x0"] + 1)
    with pytest.warns(UserWarning, match="different targets"):
        explainer.explain(later).mean() - explainer.explain(X).mean()
    a, b = (explainer.explain(own, target=0).mean() for own in (later, X))
    assert_allclose((a - b).values[1:], 0, atol=1e-12)


def test_other_masks_do_not_subtract_and_flags_are_no_positions():
    a = IGExplainer(BOTH).fit(X).explain(X)
    with pytest.raises(ValueError, match="hold other features"):
        a.group([0, 0, 1]) - a.group([0, 1, 1])
    assert not (a.group([0, 0, 1]) - a.group([0, 0, 1])).values.any()
    with pytest.raises(IndexError, match="For a mask, pass booleans"):
        a[1 * (X["x0"] > 0)]


def test_a_group_less_everyone_warns_as_the_reverse_does():
    data = X.assign(region=X["x0"] > 0)
    explanation = CIGExplainer(BOTH, context="region").fit(data).explain(data)
    with pytest.warns(UserWarning, match="base values differ"):
        explanation[data["region"]].mean() - explanation.mean()


def test_a_mean_is_no_baseline_for_a_second_model_of_codes():
    codes = pd.DataFrame({"store": np.arange(40) % 4})
    explainer = IGExplainer(Ridge().fit(codes, codes["store"])).fit(codes)
    other = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
    with pytest.raises(ValueError, match="takes 'store' as codes"):
        explainer.for_model(other.fit(codes, codes["store"]))
