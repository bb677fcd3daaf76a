"""Jumps that depend on several features, in a step or in a black box."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingRegressor, VotingClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skcig import IGExplainer
from tests import oracles
from tests.engines.test_std_errors import (
    assert_typically_within_a_factor_of_two,
    assert_within_a_factor_of_two,
)
from tests.reading.data import X, booster, error, y

pytestmark = pytest.mark.filterwarnings("ignore:The attributions are approximate")

# a passes b half-way, at other times, at a grazing angle, and at the very start.
BEFORE = np.array([[0, 1, 1], [0, 0.7, 1], [0, 0.3, 1], [0, 0.1, 1], [0, 0, 1]])
AFTER = np.array([[3, 2, 2], [3, 2, 2], [2.3, 1, 2], [1.7, 1.6, 2], [3, 1, 2]])
MOVES = AFTER - BEFORE
SPEED = MOVES[:, :1] - MOVES[:, 1:2]
WHEN = (BEFORE[:, 1:2] - BEFORE[:, :1]) / SPEED
SHARES = MOVES * [1, -1, 0] / SPEED


def appending(column, dtype=np.float64):
    """A model that is twice the column which its step appends."""
    step = FunctionTransformer(lambda X: np.column_stack([X, column(*X.T)]))
    data = X[:, :3].astype(dtype)
    return make_pipeline(step, LinearRegression()).fit(
        data, 2.0 * column(*data.T)
    ), data


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_flag_is_shared_as_a_split_on_the_difference_would_be(dtype):
    model, data = appending(lambda a, b, c: a > b, dtype)
    change = IGExplainer(model).fit(data).explain_change(BEFORE, AFTER)
    assert_allclose(change.values[0], [3, -1, 0], atol=1e-3)
    assert_allclose(change.values, 2 * SHARES, atol=1e-2)


def test_an_output_that_jumps_and_also_glides():
    model, data = appending(lambda a, b, c: (a > b) * c)
    change = IGExplainer(model).fit(data).explain_change(BEFORE, AFTER)
    exact = 2 * SHARES * (1 + WHEN) + 2 * (1 - WHEN) * [0, 0, 1]
    assert_allclose(change.values, exact, atol=1e-2)


def test_inputs_that_cross_together_share_a_flag_evenly():
    model, data = appending(lambda a, b, c: (a > 2) & (b > 2))
    values = IGExplainer(model, baseline=[1, 0, 1]).fit(data).transform([[4, 6, 2]])
    assert_allclose(values, [[1, 1, 0]], atol=1e-3)


@pytest.mark.parametrize("height", [0.25, 0.02, 0.002])
def test_each_stair_of_two_rounded_ratios_is_shared_as_a_flag_would_be(height):
    data = np.exp(X[:40, :3] / 2)
    step = FunctionTransformer(lambda X: X[:, :2] / X[:, 2:] // height * height)
    model = make_pipeline(step, LinearRegression())
    model.fit(data, step.transform(data).sum(axis=1))
    start, rows = data[0], data[1:]
    exact = np.zeros(rows.shape)
    for row, credits in zip(rows, exact):
        for j in (0, 1):
            first, last = (x[j] / x[2] // height for x in (start, row))
            edges = height * (1 + np.arange(min(first, last), max(first, last)))
            # The stair at an edge is the flag: numerator - edge * denominator > 0.
            move, rise = row - start, height * np.sign(last - first)
            shares = move[j] / (move[j] - edges * move[2])
            credits[[j, 2]] += rise * shares.sum(), rise * (1 - shares).sum()
    values = IGExplainer(model, baseline=start).fit(data).transform(rows)
    assert_allclose(values, exact, rtol=0.01, atol=0.005)


@pytest.mark.parametrize("height", [0.1, 0.01])
def test_a_rounded_ratio_times_a_column_that_glides(height):
    data = np.exp(X[:40, :3] / 2)
    step = FunctionTransformer(lambda X: X[:, :1] / X[:, 1:2] // height * X[:, 2:])
    model = make_pipeline(step, LinearRegression())
    model.fit(data, step.transform(data)[:, 0])
    # In the last rows, the inputs of the ratio pull against each other.
    start = data[0]
    rows = np.vstack([data[1:20], start * [2, 2, 1] * data[20:] ** [0.1, 0.1, 1]])
    exact = np.zeros(rows.shape)
    for row, credits in zip(rows, exact):
        first, last = (x[0] / x[1] // height for x in (start, row))
        edges = height * (1 + np.arange(min(first, last), max(first, last)))
        move, sign = row - start, np.sign(last - first)
        speeds = move[0] - edges * move[1]
        times = (edges * start[1] - start[0]) / speeds
        rises, shares = sign * (start[2] + times * move[2]), move[0] / speeds
        mean_stair = first + sign * (1 - times).sum()
        credits[:] = rises @ shares, rises @ (1 - shares), mean_stair * move[2]
    values = IGExplainer(model, baseline=start).fit(data).transform(rows)
    assert_allclose(values * height, exact * height, rtol=0.01, atol=0.005)


def test_stairs_of_separate_inputs_keep_their_credit_where_they_cancel():
    model, data = appending(lambda a, b, c: a.round(2) - b.round(2))
    values = IGExplainer(model, baseline=[0, 0, 0]).fit(data).transform(AFTER)
    assert_allclose(values, 2 * AFTER * [1, -1, 0], atol=1e-6)


def test_the_loss_of_a_flag():
    model, data = appending(lambda a, b, c: a > b)
    loss = (
        IGExplainer(model, baseline=BEFORE[1]).fit(data).explain_loss(AFTER[1:2], [3])
    )
    assert_allclose(loss.values, ((2 - 3) ** 2 - 3**2) * SHARES[1:2], atol=1e-2)


def test_the_black_box_reports_its_error_on_a_flag_from_lone_baselines():
    before, after = X[X[:, 0] < X[:, 1] - 0.3][:30], X[X[:, 0] > X[:, 1] + 0.3][:30]
    explainer = IGExplainer(lambda X: 2.0 * (X[:, 0] > X[:, 1])).fit(X)
    after = after + 1.5 * (np.arange(4) < 2)  # so that a and b pull against each other
    speeds = (after - before) * [1, -1, 0, 0]
    exact = 2 * speeds / speeds.sum(axis=1, keepdims=True)
    assert_within_a_factor_of_two(explainer.explain_change(before, after), exact)


@pytest.mark.parametrize("other", [1, -1])
@pytest.mark.parametrize("at_start", [True, False])
def test_the_black_box_shares_a_flag_on_which_its_paths_start_or_end(at_start, other):
    """Every path has the same fault, so that no number of them would show it."""
    ties, row = X[:64] * [0, 0, 1, 1], np.array([[3, other, 2, 2]])
    rows, baselines = (row, ties) if at_start else (ties[:1], row + ties)
    exact = (2 if at_start else -2) * row * [1, -1, 0, 0] / (3 - other)

    explainer = IGExplainer(
        lambda X: 2.0 * (X[:, 0] > X[:, 1]), baseline=baselines, n_steps=4
    )
    explanations = [
        explainer.set_params(random_state=seed).fit(X[:20] - 2).explain(rows)
        for seed in range(20)
    ]
    assert_allclose(explanations[0].residuals, 0, atol=1e-12)
    errors = np.array([e.values - exact for e in explanations])
    assert np.linalg.norm(errors.mean(axis=0)) < 0.05 * np.linalg.norm(exact)
    reported = np.linalg.norm([e.std_errors for e in explanations])
    assert reported > np.linalg.norm(errors) / 2


def test_a_black_box_may_refuse_points_past_the_ends():
    def model(X):
        assert (X >= 0).all()
        return 2.0 * (X[:, 0] > X[:, 1])

    explainer = IGExplainer(model, baseline=np.zeros(4)).fit(X)
    assert_allclose(explainer.transform([[3, 1, 0, 0]]).sum(), 2)


def test_a_change_of_neighbours_in_an_imputer():
    data, known = X[:70].copy(), [0, 2, 3]
    data[60:, 1] = np.nan
    model = make_pipeline(KNNImputer(n_neighbors=3), LinearRegression())
    coef = model.fit(data, y[:70])[-1].coef_
    row, baselines, weights = data[60], data[62:], np.full(8, 1 / 8)
    exact = coef * np.nan_to_num(row - baselines.mean(axis=0))
    exact[known] += coef[1] * oracles.nearest_neighbours(
        data[:60, known], data[:60, 1], 3, row[known], baselines[:, known], weights
    )
    values = IGExplainer(model, baseline=baselines).fit(data).transform(row[None])
    assert error(values[0], exact) < 0.02


def test_a_members_crossings_that_are_close_do_not_share_a_segment():
    """The first jump takes the final model over its split, so it has all the credit."""
    corners = np.array([[0, 0], [0, 2], [2, 0], [2, 2]] * 5, dtype=float)
    tree = DecisionTreeRegressor().fit(corners, corners.sum(axis=1))
    members = [("tree", tree), ("line", LinearRegression().fit(corners, corners[:, 0]))]
    stack = StackingRegressor(members, DecisionTreeRegressor(max_depth=1), cv="prefit")
    stack.fit(corners, corners.any(axis=1).astype(float))
    explainer = IGExplainer(stack, baseline=[0, 0]).fit(corners)
    assert_allclose(explainer.transform([[1 / 0.3, 1 / 0.300005]]), [[1, 0]], atol=1e-6)


def test_a_members_large_jumps_that_cancel_are_each_carried_through_the_link():
    corners = np.array([[0, 0], [0, 2], [2, 0], [2, 2]] * 5, dtype=float)
    members = [("tree", DecisionTreeClassifier()), ("line", LogisticRegression())]
    vote = VotingClassifier(members, voting="soft", weights=[9, 1])
    vote.fit(corners, corners[:, 0] != corners[:, 1])
    explainer = IGExplainer(vote, baseline=[0, 0], output="logit").fit(corners)
    jump = logit(0.95) - logit(0.05)
    values = explainer.transform([[1 / 0.3, 1 / 0.3001]])
    assert_allclose(values, [[jump, -jump]], rtol=1e-6)


@pytest.mark.parametrize("question", ["explain", "explain_loss"])
def test_a_black_box_whose_error_falls_slowly(question):
    """Steps leave the path by far more than the small components' spread."""
    data = X[:, :1] + 0.03 * X
    model = make_pipeline(PCA(), booster(regressor=True)).fit(data, y)
    rows = [data[:4], y[:4]] if question == "explain_loss" else [data[:4]]

    def ask(**settings):
        explainer = IGExplainer(model, baseline=data[-32:], **settings).fit(data)
        return getattr(explainer, question)(*rows)

    exact = ask()
    assert exact.std_errors is None
    assert_typically_within_a_factor_of_two(
        lambda seed: ask(engine="blackbox", random_state=seed), exact.values
    )
