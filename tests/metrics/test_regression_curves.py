"""Deletion and insertion for regressors, against curves known in closed form."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LinearRegression
from statsmodels.tools.sm_exceptions import DomainWarning

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, metrics

SLOPES = np.array([4.0, 3.0, -2.0])
X = np.random.default_rng(0).normal(size=(200, 3))


def linear(X):
    return 100 + X @ SLOPES


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
def test_high_and_low_rows_fall_toward_the_mean_alike(container, signs):
    rows = np.outer(signs, np.ones(3))
    arguments = linear, container(rows), container(rows * SLOPES)
    background = container(np.zeros((1, 3)))
    deletion = metrics.deletion_curve(*arguments, background=background)
    insertion = metrics.insertion_curve(*arguments, background=background)
    assert_allclose(deletion.probabilities, [5, 1, -2, 0])
    assert_allclose(insertion.probabilities, [0, 4, 7, 5])
    assert (deletion.area, insertion.area) == pytest.approx((0.5, 4.5))


@pytest.mark.parametrize("mask", ["marginal", "normal"])
def test_without_a_background_the_mean_is_that_of_the_rows(mask):
    curve = metrics.deletion_curve(linear, X, X * SLOPES, mask=mask)
    assert curve.probabilities[0] == pytest.approx(
        abs(linear(X) - linear(X).mean()).mean()
    )


def test_one_of_several_outputs_is_named_by_its_index():
    model = LinearRegression().fit(X, np.c_[X[:, 0], linear(X)])
    explanation = IGExplainer(model, target=1).fit(X).explain(X)
    expected = metrics.deletion_score(linear, X, explanation.values)
    for given in (explanation, np.dstack([X, explanation.values])):
        assert metrics.deletion_score(model, X, given, target=1) == pytest.approx(
            expected
        )
    with pytest.raises(ValueError, match="another output"):
        metrics.deletion_score(model, X, explanation, target=0)
    with pytest.raises(ValueError, match="2 output"):
        metrics.deletion_score(model, X, explanation)


def test_one_row_has_no_side_of_its_own_mean():
    with pytest.raises(ValueError, match="neither side"):
        metrics.deletion_curve(linear, X[:1], X[:1], mask="normal")


@pytest.mark.parametrize("explainer", [CIGExplainer, DFAXExplainer])
def test_the_scorer_is_insertion_less_deletion(explainer):
    model = LinearRegression().fit(X, np.c_[X[:, 0], linear(X)])
    fitted = explainer(model, target=1).fit(X)
    zeros, values = np.zeros((1, 3)), fitted.transform(X)
    inserted = metrics.insertion_score(linear, X, values, background=zeros)
    deleted = metrics.deletion_score(linear, X, values, background=zeros)
    score = metrics.make_fidelity_scorer(background=zeros)(fitted, X)
    assert score == pytest.approx(inserted - deleted)
    assert score > 1


def test_a_margin_under_an_inverse_link_is_turned_round():
    rows = sm.add_constant(X)
    y = 1 / (linear(X) + np.sin(np.arange(len(X))))
    with pytest.warns(DomainWarning):
        gamma = sm.GLM(y, rows, family=sm.families.Gamma()).fit()
    margin = IGExplainer(gamma, output="margin").fit(rows).explain(rows)
    area = metrics.deletion_score(gamma, rows, margin)
    assert area == metrics.deletion_score(gamma, rows, -margin.values)
    assert area < metrics.deletion_score(gamma, rows, margin.values)
    plain = IGExplainer(LinearRegression(), output="margin").fit(rows, linear(X))
    with pytest.raises(ValueError, match="different links"):
        margin - plain.explain(rows)
