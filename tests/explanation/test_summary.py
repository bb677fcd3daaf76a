"""Summaries by cohort, and how often their intervals hold the truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats

from skcig import Explanation
from tests.explanation.test_explanation import FRAME, LAYOUTS, NAMES, VALUES, additive

EXPLANATION = additive(VALUES, FRAME)
N_TRIALS = 3000  # so that a coverage is known to within 0.4%


def trials(values):
    """Each feature is a sample of its own."""
    return Explanation(values=values, feature_names=list(map(str, range(N_TRIALS))))


def coverage(summary, name, truth):
    return (summary[f"{name}_low"].le(truth) & summary[f"{name}_high"].ge(truth)).mean()


@pytest.mark.parametrize(
    ("law", "n_rows"),
    [
        (stats.norm(0.5), 5),
        (stats.norm(0.5), 300),
        (stats.expon(-1), 10),
        (stats.expon(-1), 100),
        (stats.lognorm(1, -1), 50),  # where Student's interval covers 90%
        (stats.lognorm(1, -1), 300),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_intervals_cover_95_percent(law, n_rows, sign):
    summary = trials(sign * law.rvs((n_rows, N_TRIALS), random_state=0)).summary()
    assert 0.925 < coverage(summary, "mean", sign * law.mean()) < 0.975
    most = 0.99 if n_rows <= 10 else 0.975  # so few sizes are presumed to be skewed
    assert 0.925 < coverage(summary, "importance", law.expect(abs)) < most


def test_each_cohort_is_covered_at_its_own_size():
    cohorts = np.repeat([0, 1], [200, 12])
    values = np.random.default_rng(0).exponential(size=(212, N_TRIALS))
    summary = trials(values + 5 * cohorts[:, None]).summary(by=cohorts)
    for cohort in (0, 1):
        assert 0.935 < coverage(summary.loc[cohort], "mean", 1 + 5 * cohort) < 0.975


def test_counts_of_distinct_rows_are_covered_as_weights():
    rng, values = np.random.default_rng(0), np.array([[-1.0], [0], [2], [9]])
    shares, explanation = [0.5, 0.3, 0.15, 0.05], additive(values, None, ["a"])
    counts = rng.multinomial(150, shares, size=2000)
    summary = pd.concat(explanation.summary(sample_weight=each) for each in counts)
    assert 0.925 < coverage(summary, "mean", shares @ values[:, 0]) < 0.98


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_weight_is_a_repeat_in_every_layout(layout):
    explanation, weights, rows = LAYOUTS[layout](), [2, 0, 3], [0, 0, 2, 2, 2]
    summary = explanation.summary(sample_weight=weights)
    assert_frame_equal(summary, EXPLANATION[rows].summary(), rtol=1e-9)
    assert_allclose(summary["mean"], VALUES[rows].mean(axis=0))
    assert_allclose(summary["importance"], abs(VALUES[rows]).mean(axis=0))
    assert_allclose(explanation.importance(weights), summary["importance"])
    mean = explanation.mean(weights)
    assert_allclose(mean.values.ravel(), summary["mean"])
    assert mean.outputs == pytest.approx(mean.base_values + mean.values.sum())


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_large_mean_costs_the_interval_no_digits(container):
    small, large = (additive(container(VALUES + k), None).summary() for k in (0, 1e8))
    assert_allclose(large["mean_high"] - 1e8, small["mean_high"], rtol=1e-5)


def test_cohorts_keep_their_order_and_missing_values_come_last():
    summary = EXPLANATION[[0, 1, 2, 0]].summary("job")
    assert summary.index.names == ["cohort", "feature"]
    cohorts = summary.index.get_level_values(0)[::3].fillna("?")
    assert cohorts.tolist() == ["fixed", "none", "?"]
    assert summary.loc["none"].index.tolist() == NAMES
    assert_allclose(summary["mean"], VALUES[[1, 0, 2]].ravel())
    assert summary.loc["fixed", "mean_low"].isna().all()
    sizes = pd.Categorical(["large", "small", "none"], ["small", "large", "none"])
    summary = EXPLANATION.summary(sizes, sample_weight=[1, 1, 0])
    assert summary.index.unique("cohort").tolist() == ["small", "large"]


def test_bad_cohorts_are_named():
    many = additive(np.zeros((5000, 1)), pd.DataFrame({"id": range(5000)}), ["id"])
    for message, call in {
        "'id' makes 5,000 cohorts.*qcut": lambda: many.summary("id"),
        "each of the 3 rows": lambda: EXPLANATION.summary([1, 2]),
        "no values of 'g'": lambda: EXPLANATION.group({"g": NAMES}).summary("g"),
        "no rows": EXPLANATION[:0].summary,
        "non-negative": lambda: EXPLANATION.summary(sample_weight=[1, -1, 1]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(KeyError, match="Did you mean 'job'"):
        EXPLANATION.summary("jobs")
