import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from skcig._reference import (
    Likeness,
    UnreachableError,
    auto_quantile,
    full_support,
    herded_support,
    mass_support,
    near_weights,
    neutral_weights,
)


def solve(gaps, quantile=0.1, frequencies=None, movable=False, **options):
    gaps = np.asarray(gaps, float).reshape(len(gaps), -1)
    if frequencies is None:
        frequencies = np.ones(len(gaps))
    return neutral_weights(
        gaps, gaps, frequencies, quantile, movable=movable, **options
    )


def logit_gaps(logits):
    logits = logits - logits.mean(axis=1, keepdims=True)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    neutral = np.log(probabilities.mean(axis=0))
    return logits - (neutral - neutral.mean())


def hard_cases():
    rng = np.random.default_rng(0)
    far = rng.choice([-1, 1], 1500) * rng.uniform(1, 2, 1500)
    iris = load_iris(return_X_y=True)
    cases = {
        "skewed": rng.exponential(size=2000) - 1,
        "ties at neutral": rng.integers(-2, 3, 2000),
        "ties off neutral": rng.integers(0, 2, 2000) - 0.3,
        "one-sided": np.r_[rng.uniform(0.1, 0.2, 500), far],
        "1e-6 from neutral": np.r_[np.full(9000, 1e-6), far],
        "1e-6 with noise": np.r_[rng.uniform(1e-6, 2e-6, 9000), far],
        "all tiny": rng.normal(size=2000) * 1e-6,
        "outlier": np.r_[rng.normal(size=2000), 1e9],
        "edge of the hull": np.r_[0.0, rng.uniform(1, 2, 500)],
        "constant": np.zeros(200),
        "one row": [0.0],
        "two rows": [-1.0, 3.0],
        "mixed units": rng.normal(0.2, size=(2000, 2)) * [1e6, 1e-6],
        "100 classes": logit_gaps(rng.normal(size=(600, 100))),
        "more classes than rows": logit_gaps(rng.normal(size=(20, 30))),
        "more classes than features": logit_gaps(
            rng.normal(size=(300, 2)) @ rng.normal(size=(2, 6))
        ),
        "iris": logit_gaps(
            LogisticRegression(max_iter=500).fit(*iris).decision_function(iris[0])
        ),
    }
    return {k: np.asarray(v, float).reshape(len(v), -1) for k, v in cases.items()}


HARD = hard_cases()
UNREACHABLE = {"more classes than rows", "more classes than features", "iris"}


@pytest.mark.parametrize("case", HARD)
def test_weights_and_every_support_are_exactly_neutral(case):
    gaps = HARD[case]
    found = solve(gaps, movable=True)
    assert (found.moved > 0) == (case in UNREACHABLE)
    assert np.isfinite([found.bandwidth, found.effective_size, found.locality]).all()
    gaps = gaps - found.moved * gaps.mean(axis=0)
    points = np.random.default_rng(0).normal(size=(len(gaps), 3))
    for support in [
        full_support(found.weights),
        mass_support(found.weights, gaps, np.ones(len(gaps)), 0.5),
        herded_support(found.weights, gaps, Likeness(points.__getitem__), 16),
    ]:
        assert (support.weights > 0).all()
        assert (np.diff(support.rows) > 0).all()
        assert support.weights.sum() == pytest.approx(1, abs=1e-13)
        size = np.median(np.abs(gaps), axis=0)
        assert (np.abs(support.weights @ gaps[support.rows]) <= 1e-9 * size).all()
    assert len(support.rows) <= max(20, 1.5 * gaps.shape[1])


def test_weights_equal_the_closed_form_when_none_is_negative():
    gaps = np.random.default_rng(0).normal(0.2, size=500)
    bandwidth = np.sort(np.abs(gaps))[249]
    prior = np.exp(-0.5 * (gaps / bandwidth) ** 2)
    prior /= prior.sum()
    mean = prior @ gaps
    expected = prior * (1 - mean * (gaps - mean) / (prior @ (gaps - mean) ** 2))
    assert expected.min() > 0

    found = solve(gaps, 0.5)
    assert_allclose(near_weights(gaps[:, None], np.ones(500), 0.5).weights, prior)
    assert_allclose(found.weights, expected)
    assert found.bandwidth == bandwidth
    assert found.effective_size == pytest.approx(1 / (expected @ expected))
    distances = np.abs(gaps)
    assert found.locality == pytest.approx(expected @ distances / distances.mean())


def test_weights_solve_the_quadratic_program_when_some_are_clipped():
    gaps = np.random.default_rng(0).normal(0.7, size=(40, 2))
    found = solve(gaps, 0.7)
    prior = np.exp(-0.5 * (gaps**2).sum(axis=1) / found.bandwidth**2)
    expected = minimize(
        lambda w: w @ (w / prior),
        np.full(40, 1 / 40),
        jac=lambda w: 2 * w / prior,
        bounds=[(0, 1)] * 40,
        constraints={"type": "eq", "fun": lambda w: np.r_[w.sum() - 1, w @ gaps]},
        method="SLSQP",
        tol=1e-14,
    ).x
    assert (found.weights == 0).any()
    assert_allclose(found.weights, expected, atol=1e-6)


def test_neutral_is_reachable_exactly_when_a_linear_program_is_feasible():
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(60):
        n, k = rng.integers(5, 60), rng.integers(1, 7)
        gaps = rng.standard_t(3, (n, k)) + rng.uniform(0, 1.5)
        equalities = np.vstack([np.ones(n), gaps.T])
        feasible = linprog(np.zeros(n), A_eq=equalities, b_eq=np.eye(k + 1)[0]).success
        verdicts.add(feasible)
        if feasible:
            assert_allclose(solve(gaps).weights @ gaps, 0, atol=1e-11)
        else:
            with pytest.raises(UnreachableError, match="convex hull"):
                solve(gaps)
    assert verdicts == {True, False}


def test_an_unreachable_value_moves_only_part_of_the_way():
    gaps = np.linspace(1, 5, 400)
    found = solve(gaps, movable=True)
    assert 1 / 3 < found.moved < 0.5
    assert found.weights @ gaps == pytest.approx(found.moved * 3)


def test_ties_at_neutral_share_the_weight():
    found = solve([0, 0, 0, -1, 2], frequencies=np.array([1.0, 2, 1, 1, 1]))
    assert found.bandwidth == 0
    assert_allclose(found.weights, [0.25, 0.5, 0.25, 0, 0])


@pytest.mark.parametrize("output", [0.1, 180_000.1])
def test_a_constant_models_rounding_is_not_a_gap(output):
    gaps = np.spacing(output) * np.random.default_rng(0).integers(1, 4, 100)
    found = solve(gaps, scale=output)
    assert_allclose(found.weights, 0.01)
    support = herded_support(
        found.weights, gaps[:, None], Likeness(np.eye(100).__getitem__), 8
    )
    assert len(support.rows) == 8


def test_the_kernel_and_the_constraint_may_use_different_scales():
    logits = np.random.default_rng(0).normal(size=(500, 1))
    probabilities = 1 / (1 + np.exp(-logits))
    kernel_gaps, gaps = logits - np.log(0.7 / 0.3), probabilities - 0.7
    found = neutral_weights(kernel_gaps, gaps, np.ones(500), 0.3, movable=False)
    assert found.weights @ probabilities == pytest.approx(0.7, abs=1e-13)
    assert found.bandwidth == np.sort(np.abs(kernel_gaps), axis=0)[149]


@pytest.mark.parametrize("case", ["skewed", "one-sided", "ties off neutral", "iris"])
def test_frequencies_equal_repeated_rows_in_any_order(case):
    gaps, rng = HARD[case], np.random.default_rng(0)
    counts = rng.integers(0, 4, len(gaps))
    copies = rng.permutation(np.repeat(np.arange(len(gaps)), counts))
    weighted = solve(gaps, frequencies=counts.astype(float), movable=True)
    repeated = solve(gaps[copies], movable=True)
    merged = np.bincount(copies, repeated.weights, len(gaps))
    assert_allclose(weighted.weights, merged, atol=1e-13)
    for name in ["bandwidth", "effective_size", "locality", "moved"]:
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name))


def test_auto_quantile_shrinks_with_n_and_stays_a_quantile():
    assert auto_quantile(100_000) == pytest.approx(0.055)
    assert auto_quantile(1e-3) == auto_quantile(1) == 0.55
