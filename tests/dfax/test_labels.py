"""DFAX on shuffled frames."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

from skcig import DFAXExplainer, metrics

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
Y, WEIGHTS = (X["a"] > 0).astype(int), 1 + (X["b"] > 0)
SHUFFLED = X.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda e, X, y: e.explain(X, target=y).values,
        lambda e, X, y: e.explain(X, target=np.ones(80, int), versus=y).values,
        lambda e, X, y: e.score(X, y),
        lambda e, X, y: e.score(X, sample_weight=y),
    ],
)
def test_what_goes_with_the_rows_must_have_their_labels(call):
    explainer, y = DFAXExplainer().fit(X, Y), Y.loc[SHUFFLED.index]
    with pytest.raises(ValueError, match="same labels in another order"):
        call(explainer, SHUFFLED, Y)
    assert_allclose(call(explainer, SHUFFLED, y), call(explainer, SHUFFLED, y.values))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_fit_warns_of_labels_in_another_order(method):
    fit = getattr(DFAXExplainer(), method)
    with pytest.warns(UserWarning, match="X and y have the same labels"):
        fit(SHUFFLED, Y)
    with pytest.warns(UserWarning, match="X and sample_weight have the same labels"):
        fit(SHUFFLED, Y.loc[SHUFFLED.index], WEIGHTS)


def test_a_mask_selects_by_label_unless_the_rows_had_none():
    explainer, mask = DFAXExplainer().fit(X, Y), SHUFFLED["a"] > 1
    for rows in (X, SHUFFLED, SHUFFLED.to_numpy()):
        chosen = explainer.explain(rows)[mask].data["a"]
        assert sorted(chosen) == sorted(X["a"][X["a"] > 1])


@pytest.mark.parametrize("names", [["a", "b"], [10, 20]])
def test_named_bandwidths_are_matched_by_name(names):
    bandwidth = pd.Series([2.0, 0.5], names[::-1])
    explainer = DFAXExplainer(bandwidth=bandwidth).fit(X.set_axis(names, axis=1), Y)
    assert explainer.bandwidth_.tolist() == [0.5, 2]


def test_scores_name_their_output():
    rows = np.random.default_rng(0).normal(size=(60, 2))
    labeller = MultiOutputClassifier(LogisticRegression()).fit(rows, rows > 0)
    first, second = (
        DFAXExplainer(labeller, target=(k, True)).fit(rows) for k in (0, 1)
    )
    with pytest.raises(ValueError, match="output 0's DFAX score"):
        first.explain(rows) - second.explain(rows)
    model = LinearRegression().fit(rows, rows)
    scores = DFAXExplainer(model, target=0).fit(rows).explain(rows)
    with pytest.raises(ValueError, match="another output"):
        metrics.deletion_score(model, rows, scores, target=1)
