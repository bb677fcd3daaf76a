"""Plots of fitted explainers, searches and curves, against what those report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV

from skcig import CIGExplainer, DFAXExplainer, metrics, plot

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["a", "b"])
Y = X["a"] + X["b"]
LABELS = np.where(Y + RNG.normal(size=200) > 0, "$up", "down$")
MIXED = X.assign(kind=np.where(Y > 0.5, "high", "low"), code=RNG.integers(3, size=200))
REGRESSOR = LinearRegression().fit(X, Y)


def legend(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_reference_is_a_histogram_of_the_neutral_weights():
    explainer = CIGExplainer(REGRESSOR, neutral=0.5).fit(X)
    ax = plot.reference(explainer)
    shares, edges, _ = ax.patches[1].get_data()
    expected, _ = np.histogram(REGRESSOR.predict(X), edges, weights=explainer.weights_)
    assert_allclose(shares, expected, atol=1e-12)
    assert_allclose(ax.lines[0].get_xdata(), 0.5)


def test_reference_gives_each_context_its_own_line():
    explainer = CIGExplainer(REGRESSOR, context="kind").fit(MIXED.drop(columns="code"))
    ax = plot.reference(explainer)
    groups = [label.get_text() for label in ax.get_yticklabels()]
    assert groups == ["low", "high"]
    assert_allclose(
        [line.get_xdata()[0] for line in ax.lines], explainer.neutral_[groups]
    )
    assert len(legend(ax)) == 3


def test_reference_of_a_constant_model_keeps_all_the_weight():
    explainer = CIGExplainer(lambda rows: np.full(len(rows), 180000.1)).fit(X)
    assert plot.reference(explainer).patches[1].get_data()[0].sum() == pytest.approx(1)


def test_the_gap_between_the_densities_is_the_marked_rows_score():
    explainer = DFAXExplainer().fit(MIXED, LABELS)
    ax = plot.density(explainer, "a", row=MIXED.iloc[3], target="down$")
    ours, others, mark = ax.lines
    value = MIXED.loc[3, "a"]
    gap = np.interp(value, *ours.get_data()) - np.interp(value, *others.get_data())
    score = explainer.explain(MIXED.iloc[3], target="down$").values[0]
    assert gap == pytest.approx(score, abs=2e-3)
    assert mark.get_xdata()[0] == value
    assert legend(ax)[0] == r"rows predicted 'down\$'"


@pytest.mark.parametrize("feature", ["kind", "code"])
def test_the_density_of_a_discrete_feature_is_the_share_of_each_level(feature):
    explainer = DFAXExplainer(categorical_features=["code"]).fit(MIXED, LABELS)
    ax = plot.density(explainer, feature, row=MIXED.iloc[0], target="$up")
    shares = MIXED[feature][LABELS == "$up"].astype(str).value_counts(normalize=True)
    levels = [label.get_text() for label in ax.get_xticklabels()]
    assert_allclose(ax.containers[0].datavalues, shares[levels])
    assert levels[ax.lines[0].get_xdata()[0]] == str(MIXED.loc[0, feature])


def test_density_needs_a_class_unless_there_are_two():
    assert "down" in legend(plot.density(DFAXExplainer().fit(X, LABELS), 0))[0]
    with pytest.raises(ValueError, match=r"pass target \(one of \[0, 1, 2\]"):
        plot.density(DFAXExplainer().fit(X, MIXED["code"]), "a")


def test_the_wrong_or_an_unfitted_explainer_is_refused():
    with pytest.raises(TypeError, match="needs a CIGExplainer"):
        plot.reference(DFAXExplainer())
    with pytest.raises(TypeError, match="needs a DFAXExplainer"):
        plot.density(CIGExplainer(REGRESSOR), "a")
    with pytest.raises(NotFittedError):
        plot.reference(CIGExplainer(REGRESSOR))


def test_the_curves_of_a_method_share_a_colour():
    model = LogisticRegression().fit(X, LABELS)
    rankings = {"_same": abs(X), "$opposite$": -abs(X)}
    deletion = {k: metrics.deletion_curve(model, X, v) for k, v in rankings.items()}
    insertion = {k: metrics.insertion_curve(model, X, v) for k, v in rankings.items()}
    ax = plot.deletion_insertion(deletion, insertion)
    for line, curve in zip(ax.lines, [*deletion.values(), *insertion.values()]):
        assert_array_equal(line.get_ydata(), curve.probabilities)
    colours = [line.get_color() for line in ax.lines]
    assert colours[0] == colours[2] != colours[1] == colours[3]
    assert legend(ax)[0] == f"deletion, _same: area {deletion['_same'].area:.3f}"


def test_bandwidth_search_draws_the_scores_in_order_and_names_the_best():
    grid = {"bandwidth_quantile": [0.8, 0.02, "auto", 0.3]}
    search = GridSearchCV(CIGExplainer(REGRESSOR), grid, cv=2).fit(X)
    scores = search.cv_results_["mean_test_score"]
    ax = plot.bandwidth_search(search)
    curve, auto, *_ = ax.lines
    assert_array_equal(curve.get_data(), [[0.02, 0.3, 0.8], scores[[1, 3, 0]]])
    assert auto.get_ydata()[0] == scores[2]
    assert f"best: {search.best_params_['bandwidth_quantile']}" in legend(ax)


def test_bandwidth_search_gives_each_other_setting_a_curve():
    grid = {"bandwidth": [0.1, 1], "contrast": ["difference", "relative"]}
    search = GridSearchCV(DFAXExplainer(), grid, cv=2).fit(X, LABELS)
    labels = legend(plot.bandwidth_search(search))
    assert labels[:2] == ["contrast=difference", "contrast=relative"]
    assert labels[2] == f"best: {search.best_params_['bandwidth']}"


def test_bandwidth_search_says_what_is_missing():
    search = GridSearchCV(LinearRegression(), {"positive": [True]}, cv=2)
    with pytest.raises(ValueError, match="fitted search"):
        plot.bandwidth_search(search)
    with pytest.raises(ValueError, match="add 'bandwidth_quantile'"):
        plot.bandwidth_search(search.fit(X, Y))
