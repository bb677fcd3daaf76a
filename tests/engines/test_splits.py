"""The black box halves its steps among splits, and at no other kind of jump."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor

from skcig import IGExplainer
from skcig._engines.blackbox.splits import jumps_at_splits
from skcig._engines.paths import Layout

rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=(300, 4)), rng.integers(0, [3, 2], (300, 2))]
y = 2 * X[:, 0] * X[:, 5] + X[:, 1] * X[:, 2] + X[:, 4] * X[:, 5] + X[:, 3]
FOREST = RandomForestRegressor(8, max_depth=5, random_state=0).fit(X, y)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (FOREST.predict, True),
        (lambda X: FOREST.predict(X) + X[:, 0] * X[:, 1] / 2, True),
        (lambda X: np.sin(X[:, 0] * X[:, 1]), False),
        (lambda X: FOREST.predict(X) + np.tanh(99 * (X[:, 0] - X[:, 1])), False),
        (lambda X: 0 * X[:, 0], False),
        (lambda X: FOREST.predict(X) + (X[:, 0] > 0.3 * X[:, 1]), False),
        (lambda X: FOREST.predict(np.c_[X[:, 0] + X[:, 1], X[:, 1:]]), False),
    ],
)
def test_splits_are_told_from_oblique_jumps_and_from_none(function, expected):
    found = jumps_at_splits(lambda X: function(X)[:, None], X, Layout.plain(6))
    assert found is expected


def test_a_change_is_that_of_the_exact_engine():
    """Both looks once shared a jump evenly where one step held two splits."""
    before, after = X[60:90], X[210:240]
    exact = IGExplainer(FOREST).fit(X).explain_change(before, after)
    called = IGExplainer(FOREST.predict).fit(X).explain_change(before, after)
    assert_allclose(called.values, exact.values, atol=1e-9)
    assert_allclose(called.std_errors, 0, atol=1e-9)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("gap", "shares"), [(1e-4, [0, 1, 0]), (0, [1 / 3] * 3)])
def test_close_splits_are_parted_and_equal_ones_are_not(gap, shares, hold):
    def box(X):
        X = X.toarray() if sparse.issparse(X) else X
        return 1.0 * (X[:, :3] > [0.3, 0.3 + gap, 0.3]).all(axis=1)

    explainer = IGExplainer(box, baseline=hold(np.zeros((1, 6)))).fit(hold(abs(X)))
    values = explainer.transform(hold(np.ones((1, 6))))
    assert_allclose(sparse.csr_array(values).toarray(), [shares + [0] * 3], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_an_oblique_jump_with_a_hundredth_of_the_change_is_found(seed):
    def function(X):
        return FOREST.predict(X) + 0.08 * (X[:, seed] > 0.3 * X[:, 3])

    assert not jumps_at_splits(lambda X: function(X)[:, None], X, Layout.plain(6))
