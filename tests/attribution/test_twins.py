"""What ``for_model`` knows of its error."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.tree import DecisionTreeRegressor

from skcig import CIGExplainer


def test_the_support_error_of_another_model_is_near_the_true_one():
    X, y = make_friedman1(300, random_state=0)
    first, second = (
        DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, outcome)
        for outcome in (y, X[:, 7] * X[:, 8] + X[:, 9])
    )
    twin = CIGExplainer(first, n_baselines=16).fit(X).for_model(second)
    wanted = CIGExplainer(first, support="full").fit(X).for_model(second).transform(X)
    result = twin.explain(X)
    error = np.linalg.norm(result.values - wanted)
    share = twin.diagnostics_["support_error"].item()
    assert 0.5 < share * np.linalg.norm(wanted) / error < 2
    assert 0.5 < np.linalg.norm(result._support_errors) / error < 2
