"""DFAX for regressors, against sums of kernels that are written out here."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV

from skcig import CIGExplainer, DFAXExplainer

both_kernels = pytest.mark.parametrize("kernel", ["gaussian", "sinne"])


def friedman(X):
    a, b, c, d, e = np.asarray(X).T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


@pytest.fixture(scope="module")
def X():
    return make_friedman1(300, 6, random_state=0)[0]


def test_gaussian_scores_are_the_direct_sum_of_kernels(X):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    explainer = DFAXExplainer(friedman).fit(X, sample_weight=weights)
    deviations = weights * (friedman(X) - np.average(friedman(X), weights=weights))
    kernels = np.exp(-0.5 * ((X[:40, None] - X) / explainer.bandwidth_) ** 2)
    expected = deviations @ kernels / deviations.clip(min=0).sum()
    assert_allclose(explainer.transform(X[:40]), expected, atol=1e-4)
    of_classes = DFAXExplainer().fit(X, X[:, 0] > 0.5, weights)
    assert_array_equal(explainer.bandwidth_, of_classes.bandwidth_)


def test_levels_and_gaps_match_only_themselves():
    rng = np.random.default_rng(0)
    town = pd.Series(rng.choice(np.array(["a", "b", None]), 200))
    predictions = rng.normal(size=200) + 2 * town.isna()
    scores = DFAXExplainer().fit_transform(town.to_frame("town"), predictions)
    deviations = predictions - predictions.mean()
    sums = deviations.groupby(town.fillna("gap")).transform("sum")
    assert_allclose(scores[:, 0], sums / deviations.clip(lower=0).sum(), atol=1e-12)


def test_sinne_scores_are_the_cover_of_draws_weighted_by_deviation():
    rng = np.random.default_rng(0)
    x, values = rng.normal(size=4000), np.linspace(-2, 2, 9)
    deviations = np.exp(x) - np.exp(x).mean()

    def cover(weights):
        draws = rng.choice(x, (20_000, 2), p=weights / weights.sum())
        radii = np.ptp(draws, axis=1)
        return (abs(values[:, None, None] - draws).min(axis=2) <= radii).mean(axis=1)

    expected = cover(deviations.clip(min=0)) - cover((-deviations).clip(min=0))
    explainer = DFAXExplainer(kernel="sinne", max_samples=2, n_estimators=5000)
    scores = explainer.fit(x[:, None], np.exp(x)).transform(values[:, None])
    assert_allclose(scores[:, 0], expected, atol=0.03)  # three standard errors


@both_kernels
@pytest.mark.parametrize("contrast", ["difference", "relative"])
def test_predictions_of_0_and_1_give_the_papers_score(X, kernel, contrast):
    def is_high(X):
        return friedman(X) > 17

    settings = {"kernel": kernel, "contrast": contrast}
    regression = DFAXExplainer(lambda X: 1.0 * is_high(X), **settings).fit(X)
    expected = DFAXExplainer(is_high, target=True, **settings).fit_transform(X)
    assert not hasattr(regression, "classes_")
    assert_allclose(regression.transform(X), expected, atol=1e-12)


@both_kernels
def test_units_containers_weights_and_pickles_change_nothing(X, kernel):
    X, explainer = np.where(X > 0.3, X, 0), DFAXExplainer(kernel=kernel)
    predictions, counts = friedman(X), 1 + np.arange(len(X)) % 3
    expected = (
        DFAXExplainer(friedman, kernel=kernel).fit(X.repeat(counts, 0)).transform(X)
    )
    for rows in (X, sparse.csr_array(X)):
        explainer.fit(rows, 1e6 + 0.5 * predictions, counts)
        assert_allclose(
            pickle.loads(pickle.dumps(explainer)).transform(rows), expected, atol=1e-9
        )


def test_negated_predictions_negate_the_scores(X):
    high, low = (DFAXExplainer().fit_transform(X, s * friedman(X)) for s in (1, -1))
    assert_allclose(low, -high, atol=1e-12)


def test_scores_follow_cig_on_friedman_1(X):
    scores = DFAXExplainer(friedman).fit_transform(X)
    attributions = CIGExplainer(friedman).fit(X).transform(X[:60])
    assert np.corrcoef(scores[:60].ravel(), attributions.ravel())[0, 1] > 0.85


def test_a_low_row_has_negative_reasons(X):
    row = DFAXExplainer(friedman).fit(X).explain(X[friedman(X).argmin()])
    assert row.targets is row.base_values is None
    assert "DFAX score for high predictions" in repr(row)
    assert row.top(1)["attribution"].item() == row.values.min() < 0


def test_one_of_several_outputs_is_named_by_its_index(X):
    model = LinearRegression().fit(X, X[:, :2])
    explainer = DFAXExplainer(model, target=1).fit(X)
    alone = DFAXExplainer(lambda X: X[:, 1]).fit(X)
    loaded = pickle.loads(pickle.dumps(explainer))
    assert_allclose(loaded.transform(X), alone.transform(X), atol=1e-9)
    assert loaded.score(X) == pytest.approx(alone.score(X))
    assert "output 1" in loaded.explain(X).output_name
    with pytest.raises(ValueError, match="tabulated output 1"):
        explainer.explain(X, target=0)
    with pytest.raises(ValueError, match="2 output"):
        DFAXExplainer(model).fit(X)


def test_score_is_insertion_less_deletion_in_the_predictions_units():
    """Only x0 matters and ranks first, so the areas are 7/8 and 1/8 of |3 x0|."""
    X = np.random.default_rng(0).normal(size=(3000, 4))
    explainer = DFAXExplainer(lambda X: 50 + 3 * X[:, 0]).fit(X)
    rows = X[abs(abs(X[:, 0]) - 1.2) < 0.6]
    expected = 0.75 * abs(3 * rows[:, 0]).mean()
    assert explainer.score(rows) == pytest.approx(expected, rel=0.08)


def test_score_without_a_model_is_the_mean_score_toward_each_rows_side(X):
    predictions = friedman(X)
    explainer = DFAXExplainer().fit(X, predictions)
    signed = np.sign(predictions - predictions.mean())[:, None] * explainer.transform(X)
    assert explainer.score(X, predictions) == pytest.approx(signed.mean())
    assert explainer.score(X) == pytest.approx(signed.mean(), rel=0.2)


def test_a_search_rejects_a_bandwidth_that_memorises(X):
    search = GridSearchCV(
        DFAXExplainer(Ridge()), {"bandwidth_quantile": [1e-4, 0.3]}, cv=2
    )
    assert search.fit(X, friedman(X)).best_params_ == {"bandwidth_quantile": 0.3}


@both_kernels
def test_a_constant_prediction_has_nothing_to_contrast(X, kernel):
    with pytest.raises(ValueError, match=r"same prediction, 0\.1"):
        DFAXExplainer(kernel=kernel).fit(X, np.full(len(X), 0.1))
    with pytest.warns(UserWarning, match="Every score will be 0"):
        scores = DFAXExplainer(DummyRegressor(), kernel=kernel).fit_transform(
            X, X[:, 0]
        )
    assert not scores.any()


def test_a_few_rows_that_outweigh_the_rest_get_a_warning(X):
    with pytest.warns(UserWarning, match="Fewer than 10 .* above the mean"):
        DFAXExplainer().fit(X, np.r_[1e9, X[1:, 0]])


def test_bad_input_is_named(X):
    explainer = DFAXExplainer(friedman).fit(X)
    for message, call in {
        "versus names a class": lambda: explainer.explain(X, versus=0),
        "no classes": lambda: explainer.explain(X, target="high"),
        "target must": lambda: DFAXExplainer(target=1).fit(X, X[:, 0]),
        "partial_fit needs classes": lambda: explainer.partial_fit(X),
        "not continuous": lambda: DFAXExplainer().partial_fit(X, X[:, 0]),
        "y contains infinity": lambda: DFAXExplainer().fit(X, X[:, 0] * np.inf),
        "returned infinity": lambda: DFAXExplainer(
            lambda X: np.where(X[:, 0] > 0.99, np.inf, X[:, 0])
        ).fit(X),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
