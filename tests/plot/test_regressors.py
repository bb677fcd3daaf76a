"""The plots of DFAX and of masking curves, for a regressor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcig import DFAXExplainer, metrics, plot
from tests.plot.test_explanations import texts

X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])


def price(X):
    return 1000 * X["a"] - 300 * X["b"]


@pytest.mark.parametrize("kernel", ["gaussian", "sinne"])
def test_the_gap_between_high_and_low_rows_is_the_score(kernel):
    explainer = DFAXExplainer(price, kernel=kernel).fit(X)
    ax = plot.density(explainer, "a")
    (values, high), (_, low) = (line.get_data() for line in ax.lines)
    scores = explainer.transform(pd.DataFrame({"a": values, "b": 0.0}))[:, 0]
    assert_allclose(high - low, scores, atol=1e-12)
    marked = plot.density(explainer, "a", row=X.iloc[0])
    labels = texts(marked.get_legend().get_texts())
    assert labels[:2] == ["rows predicted high", "rows predicted low"]
    assert marked.lines[-1].get_xdata()[0] == X["a"][0]


def test_curves_are_drawn_whole_and_never_beside_probabilities():
    curve = metrics.deletion_curve(price, X, X * [1000, -300])
    ax = plot.deletion_insertion(curve)
    low, high = ax.get_ylim()
    assert low < curve.probabilities.min() < curve.probabilities.max() < high
    assert ax.get_ylabel().startswith("prediction")
    labels = metrics.deletion_curve(lambda X: price(X) > 0, X, X)
    with pytest.raises(ValueError, match="different scales"):
        plot.deletion_insertion({"values": curve, "labels": labels})
