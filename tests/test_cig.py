import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from scipy.stats import norm
from sklearn.datasets import load_iris, make_classification, make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import LinearSVC

from skcig import CIGExplainer, NeutralityWarning
from tests.datasets import ames, credit
from tests.pipelines import ames_network, credit_logistic

SUPPORTS = ["auto", "full", "mass", "adaptive"]


def parabola(X):
    return (X[:, 0] - 1) ** 2 + X[:, 1]


@pytest.fixture(scope="module")
def friedman():
    X, y = make_friedman1(1500, 6, random_state=0)
    network = MLPRegressor(hidden_layer_sizes=(16, 8), max_iter=60, random_state=0)
    return X, y, network.set_params(learning_rate_init=0.02).fit(X, y)


@pytest.fixture(scope="module")
def three_classes():
    X, y = make_classification(
        900, 6, n_informative=4, n_classes=3, class_sep=0.6, random_state=0
    )
    return X, y, MLPClassifier((12,), max_iter=60, random_state=0).fit(X, y)


def test_the_papers_example():
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    explainer = CIGExplainer(parabola, bandwidth_quantile=0.05).fit(X)
    # The function is additive, so evenly spaced quantiles stand for the population.
    grid = norm.ppf((np.arange(2000) + 0.5) / 2000)
    explanation = explainer.explain(np.column_stack([grid, grid]))
    assert_allclose(explanation.importance(signed=True), [0.452, -0.452], atol=0.005)
    assert_allclose(explanation.importance(), [1.68, 0.87], atol=0.01)
    assert explainer.effective_size_ == pytest.approx(87_756, rel=0.02)


def test_raw_ames_equals_a_fine_quadrature():
    X, model = ames()[0], ames_network()
    explainer = CIGExplainer(model, n_baselines=8).fit(X)
    explanation = explainer.explain(X.iloc[:200])
    assert explainer.engine_ == "network"
    assert explanation.values.shape == (200, 79)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, model.predict(X.iloc[:200]), rtol=0, atol=1e-9)

    (W1, W2, W3), (b1, b2, _) = model[-1].coefs_, model[-1].intercepts_
    end = model[0].transform(X.iloc[:1]).toarray()[0]
    t, encoded = (np.arange(20_000)[:, None] + 0.5) / 20_000, 0
    starts = model[0].transform(explainer.baselines_).toarray()
    for start, weight in zip(starts, explainer.baseline_weights_):
        first = start @ W1 + b1 + t * ((end - start) @ W1)
        second = np.maximum(first, 0) @ W2 + b2
        gradient = (((second > 0) * W3.T) @ W2.T * (first > 0)).mean(axis=0) @ W1.T
        encoded = encoded + weight * gradient * (end - start)
    names = [name.split("__")[1] for name in model[0].get_feature_names_out()]
    expected = pd.Series(encoded).groupby([n.split("_")[0] for n in names]).sum()
    assert_allclose(explanation.values[0], expected[X.columns], atol=2e-5)


@pytest.mark.parametrize("support", SUPPORTS)
def test_every_support_is_neutral_and_complete(friedman, support):
    X, _, model = friedman
    explanation = CIGExplainer(model, support=support).fit(X).explain(X[:10])
    assert_allclose(explanation.base_values, model.predict(X).mean(), rtol=1e-10)
    gaps = model.predict(X[:10]) - model.predict(X).mean()
    assert_allclose(explanation.values.sum(axis=1), gaps, atol=1e-8)
    assert (explanation.std_errors is not None) == (support == "adaptive")


@pytest.mark.parametrize("output", ["auto", "probability", "margin"])
@pytest.mark.parametrize("support", SUPPORTS)
def test_every_support_is_neutral_for_three_classes(three_classes, support, output):
    X, _, model = three_classes
    explainer = CIGExplainer(model, support=support, output=output).fit(X)
    explanation = explainer.explain(X[:6])
    mean = model.predict_proba(X).mean(axis=0)
    assert_allclose(explainer.neutral_, mean)
    assert_allclose(explanation.residuals, 0, atol=1e-8)
    expected = {"auto": np.log(mean) - np.log(mean).mean(), "probability": mean}
    if output in expected:
        base = expected[output][model.predict(X[:6])]
        assert_allclose(explanation.base_values, base, atol=1e-9)


def test_adaptive_errors_cover_the_full_support(friedman):
    X, _, model = friedman
    full = CIGExplainer(model, support="full").fit(X).transform(X[:30])
    sampled = CIGExplainer(model, support="adaptive", support_tol=0.2).fit(X)
    explanation = sampled.explain(X[:30])
    assert explanation.std_errors.max() > 0
    inside = np.abs(explanation.values - full) <= 3 * explanation.std_errors + 1e-9
    assert inside.mean() > 0.9


def test_attributes_describe_the_reference(friedman):
    X, _, model = friedman
    explainer = CIGExplainer(model).fit(X)
    weights, outputs = explainer.weights_, model.predict(X)
    assert weights.min() >= 0
    assert weights @ outputs == pytest.approx(explainer.neutral_)
    assert explainer.effective_size_ == pytest.approx(1 / (weights**2).sum())
    distances = np.abs(outputs - outputs.mean())
    quantile = np.quantile(distances, 0.55 * len(X) ** -0.2, method="inverted_cdf")
    assert explainer.bandwidth_ == pytest.approx(quantile)
    base = explainer.baseline_weights_ @ model.predict(explainer.baselines_)
    assert base == pytest.approx(explainer.neutral_)
    row = explainer.diagnostics_.iloc[0]
    assert row["locality"] == pytest.approx(weights @ distances / distances.mean())
    assert row["support_size"] == len(explainer.baselines_)


def test_neutral_may_be_the_outcome_or_a_value(friedman):
    X, y, model = friedman
    for neutral, expected in [("outcome", y.mean()), (12.5, 12.5)]:
        explanation = CIGExplainer(model, neutral=neutral).fit(X, y).explain(X[0])
        assert explanation.base_values == pytest.approx(expected)


@pytest.mark.parametrize("neutral", ["outcome", 0.5, [0.2, 0.8]])
def test_a_classifiers_neutral_is_a_probability(neutral):
    X, y = credit()
    explainer = CIGExplainer(credit_logistic(), neutral=neutral).fit(X, y)
    expected = np.mean(y == "good") if neutral == "outcome" else np.ravel(neutral)[-1]
    assert explainer.neutral_ == pytest.approx(expected)
    base = explainer.explain(X.iloc[0]).base_values
    assert base == pytest.approx(logit(expected), abs=1e-10)


def test_without_probabilities_neutral_is_a_decision_value():
    X, y = make_classification(300, 5, random_state=0)
    model = LinearSVC().fit(X, y)
    explanation = CIGExplainer(model, neutral=0).fit(X).explain(X[:5])
    assert_allclose(explanation.values.sum(axis=1), model.decision_function(X[:5]))
    with pytest.raises(ValueError, match="needs probabilities"):
        CIGExplainer(model, neutral="outcome").fit(X, y)


def test_iris_warns_once_and_is_complete_against_the_base_reached():
    X, y = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=1000).fit(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        explainer = CIGExplainer(model).fit(X)
        explanation = explainer.explain(X, target=2)
    assert [w.category for w in caught] == [NeutralityWarning]
    logits = np.log(explainer.neutral_)
    assert_allclose(explanation.base_values, logits[2] - logits.mean())
    assert_allclose(explanation.residuals, 0, atol=1e-10)


def test_an_unreachable_value_is_refused_with_the_range():
    X = np.linspace(0, 1, 50)[:, None]
    with pytest.raises(ValueError, match=r"neutral=5 is out of reach.* 0 to 2"):
        CIGExplainer(lambda X: 2 * X[:, 0], neutral=5).fit(X)


def test_a_constant_model_gets_zeros(friedman):
    X, y, _ = friedman
    explainer = CIGExplainer(DummyRegressor().fit(X, y + 180_000.1)).fit(X)
    assert not explainer.transform(X[:3]).any()


def test_a_hundred_classes():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(3000, 120)), rng.normal(size=(120, 100)) / 20
    model = LogisticRegression().fit(X[:300], np.arange(300) % 100)
    model.coef_ = coef.T
    explainer = CIGExplainer(model).fit(X)
    explanation = explainer.explain(X[:20])
    logits = np.log(model.predict_proba(X).mean(axis=0))
    assert_allclose(
        explanation.base_values, (logits - logits.mean())[explanation.targets]
    )
    assert_allclose(explanation.residuals, 0, atol=1e-10)


@pytest.mark.parametrize("support", SUPPORTS)
def test_weights_equal_repeated_rows_in_any_order(friedman, support):
    X, _, model = friedman
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, len(X))
    weighted = CIGExplainer(model, support=support).fit(X, sample_weight=counts)
    repeated = CIGExplainer(model, support=support)
    repeated.fit(rng.permutation(X.repeat(counts, axis=0)))
    assert weighted.effective_size_ == pytest.approx(repeated.effective_size_)
    assert_allclose(weighted.transform(X[:5]), repeated.transform(X[:5]), atol=1e-7)


def test_the_support_does_not_depend_on_the_order_of_the_columns(friedman):
    X, _, model = friedman
    forward = CIGExplainer(model.predict).fit(X)
    backward = CIGExplainer(lambda X: model.predict(X[:, ::-1])).fit(X[:, ::-1])
    assert_allclose(forward.baselines_, backward.baselines_[:, ::-1])


def test_each_rows_base_is_its_groups_neutral_value():
    X = credit()[0]
    model = credit_logistic()
    explainer = CIGExplainer(model, context=["Records", "Job"])
    with pytest.warns(NeutralityWarning, match=r"fewer than 10 rows.*'no', nan"):
        explainer.fit(X)
    explanation = explainer.explain(X)
    good = pd.Series(model.predict_proba(X)[:, 1])
    keys = [X["Records"], X["Job"]]
    expected = good.groupby(keys, dropna=False, observed=True).transform("mean")
    large = X["Job"].notna().to_numpy()
    assert_allclose(explanation.base_values[large], logit(expected)[large], atol=1e-9)
    assert_allclose(explanation.residuals, 0, atol=1e-10)
    assert explainer.neutral_["no", "fixed"] == pytest.approx(
        good[(X["Records"] == "no") & (X["Job"] == "fixed")].mean()
    )
    assert explainer.diagnostics_.index.names == ["Records", "Job"]


def test_a_context_column_unknown_to_the_model_is_withheld(friedman):
    X, y, _ = friedman
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = Ridge().fit(frame, y)
    grouped = frame.assign(region=np.where(X[:, 0] > 0.5, "north", "south"))
    explainer = CIGExplainer(model, context="region").fit(grouped)
    explanation = explainer.explain(grouped)
    assert not explanation["region"].values.any()
    assert_allclose(explanation.base_values, explainer.neutral_[grouped["region"]])
    assert explainer.neutral_["north"] > explainer.neutral_["south"]
    assert explainer.score(grouped.iloc[:400]) < 0
    with pytest.raises(ValueError, match=r"\['east'\] of context=\['region'\]"):
        explainer.explain(grouped.assign(region="east"))
    with pytest.raises(ValueError, match="Bin a continuous column"):
        CIGExplainer(model, context="a").fit(frame)
