import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.svm import LinearSVC

from skcig import CIGExplainer, IGExplainer
from skcig._inputs import dense
from tests.attribution import cases
from tests.attribution.cases import BASELINES, GRADES, LABELS, X, Y
from tests.datasets import credit
from tests.oracles import assert_near, staircase
from tests.pipelines import credit_logistic

# The conformance suite has the squared error.
LOSSES = {
    "absolute_error": lambda f, y: abs(f - y),
    "poisson": lambda f, y: 2 * (y * np.log(y / f) - y + f),
}


def assert_explains(explanation, losses):
    """``losses(X, i)`` are those of some rows against the outcome of row i."""
    weights, rows = np.full(3, 1 / 3), range(len(explanation))
    assert_allclose(
        explanation.outputs, [losses(X[[i]], i)[0] for i in rows], 1e-5, 1e-7
    )
    assert_allclose(
        explanation.base_values, [losses(BASELINES, i).mean() for i in rows], 1e-5
    )
    expected = [
        staircase(lambda Z, i=i: losses(Z, i), X[i], BASELINES, weights, n_steps=2001)
        for i in rows
    ]
    assert_near(explanation.values, expected, 0.02)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", cases.REGRESSORS)
def test_a_regressors_loss(name, loss):
    model, predict = cases.regressor(name)
    explainer = IGExplainer(model, baseline=BASELINES).fit(X)
    explanation = explainer.explain_loss(X[:3], Y[:3], loss)
    assert_explains(explanation, lambda Z, i: LOSSES[loss](predict(Z), Y[i]))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", cases.CLASSIFIERS)
def test_a_classifiers_loss(name, n_classes):
    model, y = cases.classifier(name, n_classes), LABELS if n_classes == 2 else GRADES
    explanation = (
        IGExplainer(model, baseline=BASELINES).fit(X).explain_loss(X[:3], y[:3])
    )
    true = np.searchsorted(model.classes_, y)
    assert_explains(
        explanation, lambda Z, i: -np.log(model.predict_proba(Z)[:, true[i]])
    )


@pytest.mark.parametrize("output", ["margin", "probability"])
def test_the_explainers_output_does_not_change_the_loss(output):
    model = cases.classifier("boosted")
    plain, other = (
        IGExplainer(model, output=o).fit(X).explain_loss(X[:9], LABELS[:9])
        for o in ("auto", output)
    )
    assert_allclose(other.values, plain.values, atol=1e-12)
    with pytest.raises(ValueError, match="log loss"):
        other.factors()


def test_a_margin_explainer_has_the_loss_of_the_prediction():
    model, predict = cases.regressor("poisson trees")
    counts = np.round(Y - 1.2)
    explainer = IGExplainer(model, output="margin").fit(X)
    outputs = explainer.explain_loss(X, counts, "poisson").outputs
    assert outputs.mean() == pytest.approx(mean_poisson_deviance(counts, predict(X)))


@pytest.mark.parametrize("support", ["auto", "adaptive"])
def test_a_raw_pipeline_from_a_neutral_reference(support):
    (frame, y), model = credit(), credit_logistic()
    explainer = CIGExplainer(model, support=support, n_jobs=2).fit(frame[:500])
    explanation = pickle.loads(pickle.dumps(explainer.explain_loss(frame[:40], y[:40])))
    assert explanation.outputs.mean() == pytest.approx(
        log_loss(y[:40], model.predict_proba(frame[:40]))
    )
    bases = explainer.baseline_weights_ @ -np.log(
        model.predict_proba(explainer.baselines_)
    )
    assert_allclose(explanation.base_values, bases[(y[:40] == "good") * 1])
    assert_allclose(explanation.residuals, 0, atol=1e-9)
    assert_allclose(
        explainer.explain_loss(frame.iloc[3], y[3]).values,
        explanation.values[3],
        atol=1e-12,
    )


def test_one_of_several_outputs():
    outcomes = np.column_stack([Y, X[:, 3]])
    model = Ridge().fit(X, outcomes)
    explainer = IGExplainer(model, baseline=BASELINES, target=1).fit(X)
    for y in outcomes[:3], outcomes[:3, 1]:
        explanation = explainer.explain_loss(X[:3], y)
        assert_explains(
            explanation, lambda Z, i: (model.predict(Z)[:, 1] - X[i, 3]) ** 2
        )

    labels = np.column_stack([X[:, 3] > 0, GRADES])
    forest = RandomForestClassifier(5, min_samples_leaf=30, random_state=0).fit(
        X, labels
    )
    explainer = IGExplainer(forest, baseline=BASELINES).fit(X)
    for k in range(2):
        explanation = explainer.explain_loss(X[:3], labels[:3], target=k)
        assert_explains(
            explanation,
            lambda Z, i, k=k: -np.log(forest.predict_proba(Z)[k][:, labels[i, k]]),
        )


@pytest.mark.parametrize(
    ("model", "y", "loss", "message"),
    [
        (
            "logistic",
            ["high", "middle"],
            "auto",
            "y='middle' is not one of the classes",
        ),
        ("logistic", ["high"], "auto", "X has 2 rows, but y has 1"),
        ("logistic", ["high", None], "auto", "y has missing values"),
        ("logistic", ["high", "low"], "poisson", "needs a regressor"),
        ("decisions", ["high", "low"], "auto", "only the model's decision value"),
        ("linear", [1, 2], "log_loss", "needs a classifier"),
        ("linear", [1, 2], "huber", "loss must be"),
        ("linear", ["a", "b"], "auto", "y must hold numbers"),
        ("linear", [1, np.inf], "auto", "infinite"),
        ("linear", [[1, 2], [3, 4]], "auto", r"y has shape \(2, 2\)"),
        ("linear", [1, -2], "poisson", "y of 0 or more"),
        ("negative", [1, 2], "poisson", "needs positive predictions"),
    ],
)
def test_outcomes_and_losses_that_do_not_fit(model, y, loss, message):
    model = {
        "logistic": cases.classifier("logistic"),
        "decisions": LinearSVC().fit(X, LABELS),
        "linear": cases.regressor("linear")[0],
        "negative": Ridge().fit(X, -Y),
    }[model]
    with pytest.raises(ValueError, match=message):
        IGExplainer(model).fit(X).explain_loss(X[:2], y, loss)


def test_outcomes_in_another_order_are_refused():
    frame, y = credit()
    explainer = IGExplainer(credit_logistic()).fit(frame)
    with pytest.raises(ValueError, match="same labels in another order"):
        explainer.explain_loss(frame[:9], pd.Series(y[:9])[::-1])


def test_cohorts_of_different_outcomes_can_be_compared():
    frame, y = credit()
    losses = IGExplainer(credit_logistic()).fit(frame).explain_loss(frame, y)
    first = np.asarray(y == y[0])
    gap = losses[first].mean() - losses[~first].mean()
    expected = losses.outputs[first].mean() - losses.outputs[~first].mean()
    assert gap.outputs == pytest.approx(expected)
    assert gap.targets is None


def test_reasons_that_a_small_support_gets_wrong_are_more_often_close():
    frame, y = credit()
    model = LGBMClassifier(n_estimators=20, verbose=-1).fit(frame, y)
    few, full = (
        CIGExplainer(model, **settings)
        .fit(frame[:600])
        .explain_loss(frame[-100:], y[-100:])
        .top(1, export=True)
        for settings in ({"n_baselines": 16}, {"support": "full"})
    )
    is_wrong = few["feature"] != full["feature"]
    assert few["close"][is_wrong].mean() > 2 * few["close"][~is_wrong].mean()


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_a_row_with_a_small_loss_does_not_report_a_small_error(container):
    cells = np.random.default_rng(0).normal(size=(800, 4))
    rows, y = (
        container(cells),
        cells[:, 0] * cells[:, 1] + 3 * cells[:, 2] + cells[:, 3],
    )
    model = LGBMRegressor(n_estimators=30, verbose=-1).fit(rows, y)
    few, full = (
        CIGExplainer(model, support=support).fit(rows).explain_loss(rows[:200], y[:200])
        for support in ("auto", "full")
    )
    parts = map(dense, (few.values - full.values, few.std_errors))
    true, reported = np.linalg.norm(list(parts), axis=2)
    assert np.quantile(true / reported, 0.95) < 2


@pytest.mark.parametrize("log", [np.log, np.log1p, np.log10])
def test_outcomes_of_a_model_of_their_logarithm_are_warned_of(log):
    rows = np.random.default_rng(0).normal(size=(50, 2))
    price = np.exp(5 + rows[:, 0])
    explainer = IGExplainer(Ridge().fit(rows, log(price))).fit(rows)
    with pytest.warns(UserWarning, match="nearer to the logarithm of y"):
        explainer.explain_loss(rows, price)
    assert explainer.explain_loss(rows, log(price)).outputs.max() < 0.01


def test_one_hot_outcomes_are_their_classes():
    explainer = IGExplainer(LogisticRegression().fit(X, GRADES)).fit(X)
    expected = explainer.explain_loss(X, GRADES).values
    marks = pd.get_dummies(GRADES)
    for y in (marks.iloc[:, [1, 2, 0]], marks.to_numpy(np.float32)):
        assert_allclose(explainer.explain_loss(X, y).values, expected)
    for y in (marks.iloc[3, ::-1], marks.to_numpy()[3]):
        assert_allclose(explainer.explain_loss(X[3], y).values, expected[3])
    for y in (marks.to_numpy() / 2, marks.to_numpy()[:, :2], marks.add_prefix("is ")):
        with pytest.raises(ValueError, match=r"single 1|column of y"):
            explainer.explain_loss(X, y)
