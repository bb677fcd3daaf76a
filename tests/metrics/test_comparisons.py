import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from skcig.metrics import agreement, baseline_variance

X, y = make_friedman1(120, 5, random_state=0)


@pytest.mark.parametrize("n_rows", [3, 30])
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        MLPRegressor(hidden_layer_sizes=(8, 8), max_iter=20, random_state=0),
        GradientBoostingRegressor(n_estimators=10, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_baseline_variance_equals_its_definition(model, n_rows):
    model, rows = model.fit(X, y), X[-n_rows:]
    weights = np.arange(1, 9) / 36
    explainer = IGExplainer(model, baseline="data").fit(X[:8], sample_weight=weights)
    paths = [IGExplainer(model, baseline=b).fit(X).transform(rows) for b in X[:8]]
    deviations = np.array(paths) - explainer.transform(rows)
    expected = weights @ (deviations**2).sum(axis=2)
    assert_allclose(baseline_variance(explainer, rows), expected, rtol=1e-9)


def test_the_papers_variance_ratio():
    X = np.random.default_rng(0).normal(size=(20_000, 2))

    def parabola(X):
        return (X[:, 0] - 1) ** 2 + X[:, 1]

    # The normal's quantiles stand for it better than thousands of random rows.
    quantiles = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    few = np.column_stack([quantiles, np.random.default_rng(0).permutation(quantiles)])
    expected = IGExplainer(parabola, baseline="data", n_steps=1).fit(few)
    canonical = CIGExplainer(parabola, bandwidth_quantile=0.05, n_steps=1).fit(X)
    assert baseline_variance(expected, X[0]) == pytest.approx(7, rel=0.03)
    assert baseline_variance(canonical, X[0]) == pytest.approx(1.83, rel=0.1)


def test_agreement_equals_its_definitions():
    a, noise = np.random.default_rng(0).normal(size=(2, 50, 12))
    b = a + noise
    result = agreement(a, sparse.csr_array(b), k=3)
    importances = np.abs(a).mean(axis=0), np.abs(b).mean(axis=0)
    assert result["pearson"] == pytest.approx(stats.pearsonr(*importances)[0])
    assert result["spearman"] == pytest.approx(stats.spearmanr(*importances)[0])
    cosines = [u @ v / np.sqrt((u @ u) * (v @ v)) for u, v in zip(a, b)]
    assert result["cosine"] == pytest.approx(np.median(cosines))
    tops = [[set(np.argsort(np.abs(row))[-3:]) for row in m] for m in (a, b)]
    overlaps = [len(u & v) / 3 for u, v in zip(*tops)]
    assert result["top_k_overlap"] == pytest.approx(np.mean(overlaps))


def test_agreement_matches_features_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    explanation = CIGExplainer(Ridge()).fit(frame, y).explain(frame)
    assert_allclose(agreement(explanation, explanation.to_frame().iloc[:, ::-1]), 1)
    assert_allclose(agreement(explanation[0], explanation[0]), 1)
    with pytest.raises(ValueError, match=r"\['e'\] are in one explanation only"):
        agreement(explanation, frame.iloc[:, :4])
    with pytest.raises(ValueError, match="same rows"):
        agreement(explanation, X[:5])


def test_agreement_needs_the_same_targets():
    model = LogisticRegression().fit(X, y > y.mean())
    ours, dfax = IGExplainer(model).fit(X).explain(X), DFAXExplainer(model).fit(X)
    with pytest.raises(ValueError, match="different classes"):
        agreement(ours, dfax.explain(X))
    assert agreement(ours, dfax.explain(X, target=ours.targets))["cosine"] > 0.9


def test_a_fixed_column_adds_no_variance():
    model = Ridge().fit(X, y)
    explainer = IGExplainer(model, baseline="data", fixed=[0]).fit(X[:8])
    expected = (model.coef_**2 * X[:8].var(axis=0))[1:].sum()
    assert_allclose(baseline_variance(explainer, X[-3:]), expected)
