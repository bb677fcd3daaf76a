"""What a network with kinks costs by default, and how it shows its progress."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from skorch import NeuralNetRegressor
from torch import nn
from tqdm.auto import tqdm

from skcig import IGExplainer
from tests.engines.smooth import assert_close

IMAGES = np.random.default_rng(0).random((9, 1, 8, 8), dtype=np.float32)
ROWS, BLACK = IMAGES[:8], 0 * IMAGES[:1]


@pytest.fixture
def cnn():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 1)),
    )


def by_captum(module, baseline, **parameters):
    rows, baseline = torch.tensor(ROWS), torch.tensor(baseline)
    values = IntegratedGradients(module).attribute(rows, baseline, 0, **parameters)
    return values.detach().numpy()


@pytest.mark.parametrize("baseline", [BLACK, IMAGES[8:]], ids=["black", "real"])
def test_tol_chooses_the_error(cnn, baseline):
    exact = by_captum(cnn, baseline, n_steps=2000, method="riemann_middle")
    for tol in 0.02, 0.002:
        explainer = IGExplainer(cnn, baseline=baseline, tol=tol).fit(IMAGES)
        explanation = explainer.explain(ROWS)
        error = np.linalg.norm(explanation.values - exact)
        assert error < 1.25 * tol * np.linalg.norm(exact)
        assert 0.5 < np.linalg.norm(explanation.std_errors) / error < 2


def test_behind_a_step_that_mixes_columns():
    """Each segment of the bent path takes fewer steps than a whole path does."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 16), nn.LeakyReLU(), nn.Linear(16, 1))
    X = 4 * IMAGES.reshape(-1, 2)[:40] - 2
    products = PolynomialFeatures(interaction_only=True, include_bias=False).fit(X)
    net = NeuralNetRegressor(module).initialize()
    explainer = IGExplainer(make_pipeline(products, net), baseline=X[-1:]).fit(X)
    exact = IntegratedGradients(
        lambda x: module(torch.cat([x, x.prod(dim=1, keepdim=True)], dim=1))
    ).attribute(torch.tensor(X[:8]), torch.tensor(X[-1:]), 0, n_steps=2000)
    assert explainer.stages_["engine"].iloc[-1] == "torch"
    assert_close(explainer.transform(X[:8]), exact.numpy(), 1e-2)


@pytest.mark.parametrize("n_steps", [None, 400])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_progress_bar_moves_within_a_row(cnn, monkeypatch, n_steps, n_jobs):
    shown, rows = [], ROWS[:n_jobs]
    monkeypatch.setattr(tqdm, "update", lambda bar, n: shown.append(bar.n))
    explainer = IGExplainer(cnn, baseline=BLACK, n_steps=n_steps, n_jobs=n_jobs)
    quiet = explainer.fit(IMAGES).transform(rows)
    np.testing.assert_array_equal(
        explainer.set_params(verbose=True).transform(rows), quiet
    )
    assert shown == sorted(shown)
    assert any(0.2 < n < 0.8 for n in shown)
    assert shown[-1] == len(rows)
