"""Sparse rows so wide that a dense chunk would hold very few."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from skcig import IGExplainer


@pytest.mark.parametrize("baseline", ["zeros", "mean"])
def test_wide_sparse_rows_get_their_linear_terms(baseline):
    X = sparse.random_array((70, 2**16), density=1e-4, format="csr", random_state=0)
    model = Ridge().fit(X, np.arange(70))
    explainer = IGExplainer(model, baseline=baseline).fit(X)
    moves = X - sparse.csr_array(explainer.baselines_)[[0] * 70]
    assert_allclose((explainer.transform(X) - moves * model.coef_).data, 0, atol=1e-12)
    empty = sparse.csr_array((1, 2**16))
    assert_allclose(explainer.explain(empty).residuals, 0, atol=1e-12)
