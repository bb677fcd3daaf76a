"""Networks with kinks or expensive gradients, against a plain, fine integral."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from skorch import NeuralNetRegressor
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from tqdm.auto import tqdm

from skcig import IGExplainer
from skcig._libraries.torch import engine
from tests.engines.smooth import assert_close

rng = np.random.default_rng(0)
IMAGES = rng.random((9, 1, 8, 8), dtype=np.float32)
ROWS, BLACK = IMAGES[:8], 0 * IMAGES[:1]
TABLE = rng.normal(size=(8, 5))
INTO, OUT = torch.tensor(rng.normal(size=(5, 32))), torch.tensor(rng.normal(size=64))
MORE = rng.normal(size=(24, 5))
SLOPES = torch.tensor([0.3, -1.5], dtype=torch.float64)


@pytest.fixture
def cnn():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 1)),
    )


def fine_integral(function, rows, baselines, n_steps=1000, power=1):
    """The midpoint rule, from each baseline in turn. A power crowds the first steps."""
    edges = torch.linspace(0, 1, n_steps + 1).reshape(-1, *[1] * (rows.ndim - 1))
    edges, values = edges**power, np.zeros(rows.shape)
    t, widths = (edges[1:] + edges[:-1]) / 2, edges.diff(dim=0)
    for i, row in enumerate(torch.tensor(rows)):
        for baseline in torch.tensor(baselines):
            points = (baseline + t * (row - baseline)).requires_grad_()
            (slopes,) = torch.autograd.grad(function(points.clone()).sum(), points)
            values[i] += ((widths * slopes).sum(dim=0) * (row - baseline)).numpy()
    return values / len(baselines)


def error_of(explanation, exact):
    return np.linalg.norm(explanation.values - exact) / np.linalg.norm(exact)


def assert_within_tol(explanation, exact, tol=0.02):
    """And the errors that it reports are about right."""
    error = error_of(explanation, exact)
    assert error < 1.25 * tol
    assert (
        0.5 < np.linalg.norm(explanation.std_errors) / np.linalg.norm(exact) / error < 2
    )


def around(operation):
    """A function of rows, in which the operation gets levels of shape (n, 2, 4, 4)."""

    def function(x):
        levels = operation((x @ INTO).reshape(-1, 2, 4, 4)).reshape(len(x), -1)
        return levels @ OUT[: levels.shape[1]]

    return function


def through_a_view(z):
    z.transpose(1, 3)[:, 1].relu_()
    return z


def ignoring_the_result(z):
    F.leaky_relu(z, 0.2, True)
    z = z + 1
    z[:, 0].clamp_(max=0.5)
    return z


OPERATIONS = {
    "relu": F.relu,
    "relu_": torch.relu_,
    "relu6": lambda z: nn.ReLU6(inplace=True)(3 * z),
    "leaky_relu": nn.LeakyReLU(),
    "prelu": lambda z: F.prelu(z, SLOPES),
    "hardtanh": nn.Hardtanh(),
    "hardsigmoid": nn.Hardsigmoid(inplace=True),
    "threshold": nn.Threshold(0.5, 0.5, inplace=True),
    "abs": lambda z: abs(z) + z.sub(1).abs_(),
    "clamp": lambda z: z.clamp(min=-1) + z.clamp_max(1) + torch.clip(z, None, 0.2),
    "clamp by tensors": lambda z: z[:, 0].clamp(z[:, 1], SLOPES[0]),
    "maximum": lambda z: torch.maximum(z, z[:, :1]) + torch.min(z, SLOPES[0]),
    "amax": lambda z: z.amax((2, 3)) + z.amin(dim=[-1, -2], keepdim=True)[..., 0, 0],
    "max": lambda z: z.max(dim=2).values + torch.min(z, -1, True)[0][..., 0],
    "max_pool1d": lambda z: F.max_pool1d(z.flatten(2), 3, 2, ceil_mode=True),
    "max_pool2d": lambda z: nn.MaxPool2d(3, 2, 1)(z).relu_(),
    "max_pool3d": lambda z: torch.max_pool3d(z[:, None], 2),
    "adaptive": lambda z: nn.AdaptiveMaxPool2d(3)(z),
    "masked": lambda z: z.masked_fill(torch.arange(4) > 1, -torch.inf).amax(3),
    "views": through_a_view,
    "in place": ignoring_the_result,
    "rows second": lambda z: z.transpose(0, 2).relu().amax(0).transpose(0, 1),
    "rows folded": lambda z: F.max_pool1d(z.reshape(-1, 8).relu(), 2),
    "weights": lambda z: (z * (INTO[:4, :4].abs() - 0.5).relu()).relu(),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_known_kink_gives_complete_sums_and_each_column_its_credit(name):
    function, rows, baseline = around(OPERATIONS[name]), TABLE[:4], TABLE[-1:]
    explainer = IGExplainer(function, baseline=baseline, tol=0.0005)
    explanation = explainer.fit(torch.tensor(TABLE)).explain(rows)
    assert np.abs(explanation.residuals).max() < 1e-12
    assert error_of(explanation, fine_integral(function, rows, baseline)) < 0.003


def routed(z):
    """As a mixture of experts does, it gives a kink only some of the rows."""
    chosen, z = z[:, 0, 0, 0] > 0, z.clone()
    z[chosen] += z[chosen].relu() * z[chosen][:, :1, :1, :1]
    return z


OTHERS = {
    "hardswish": nn.Hardswish(inplace=True),
    "smooth after": lambda z: (z.relu() / 4).tanh(),
    "norm before": lambda z: F.layer_norm(z, [4, 4]).relu(),
    "unknown": lambda z: torch.where(z > 0, z, 0).relu(),
    "sorted": lambda z: z.sort().values.relu(),
    "routed": routed,
    "vmap": torch.vmap(torch.relu),
    "checkpoint": lambda z: checkpoint(F.relu, z.tanh(), use_reentrant=False),
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_error_covers_any_other_operation(name):
    function, rows, baseline = around(OTHERS[name]), MORE, TABLE[-1:]
    explainer = IGExplainer(function, baseline=baseline).fit(torch.tensor(TABLE))
    assert explainer.engine_ == "torch"
    explanation = explainer.explain(rows)
    assert_within_tol(explanation, fine_integral(function, rows, baseline))
    assert_close(explainer.explain(rows[2:3]).values, explanation.values[2:3], 1e-12)


def assert_each_row_within_tol(explanation, exact):
    for row, own in zip(explanation.values, exact):
        assert np.linalg.norm(row - own) < 0.025 * np.linalg.norm(own)


@pytest.mark.parametrize("scale", [1, 255])
def test_a_normalisation_makes_nearly_all_happen_as_the_path_leaves_zeros(cnn, scale):
    cnn.insert(1, nn.InstanceNorm2d(8))
    explainer = IGExplainer(cnn, baseline=BLACK).fit(scale * IMAGES)
    explanation = explainer.explain(scale * ROWS)
    exact = fine_integral(cnn.double(), scale * ROWS.astype(float), BLACK, 500, power=5)
    assert_each_row_within_tol(explanation, exact)
    assert np.linalg.norm(explanation.std_errors) > (
        np.linalg.norm(explanation.values - exact) / 2
    )


@pytest.mark.parametrize("norm", [nn.LayerNorm(6), F.normalize], ids=["layer", "unit"])
def test_kinks_behind_a_normalisation_hide_in_no_row(norm):
    """From zeros, the gradient falls as 1 / t, and a jump can cancel that curve."""
    torch.manual_seed(0)
    head = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
    rows = 2 * torch.randn(300 if isinstance(norm, nn.Module) else 20, 6)

    def function(x):
        return head(2 * norm(x))

    explanation = IGExplainer(function, baseline="zeros").fit(rows).explain(rows)
    rows = rows.numpy()
    exact = fine_integral(function, rows, 0 * rows[:1], 3000, power=8)
    assert_each_row_within_tol(explanation, exact)
    errors = np.linalg.norm(explanation.values - exact, axis=1)
    reported = np.linalg.norm(explanation.std_errors, axis=1)
    assert np.mean(errors < 2 * reported) > 0.98
    assert 0.5 < np.linalg.norm(reported) / np.linalg.norm(errors) < 2


def test_a_smooth_network_behind_a_unit_vector_adds_up_from_zeros():
    def function(x):
        return (F.normalize(x) @ INTO).tanh() @ OUT[:32]

    explainer = IGExplainer(function, baseline="zeros").fit(torch.tensor(TABLE))
    exact = fine_integral(function, TABLE, 0 * TABLE[:1], 3000, power=8)
    assert error_of(explainer.explain(TABLE), exact) < 1e-3


def test_fit_runs_a_large_network_a_few_times(cnn):
    image, sizes = np.random.default_rng(0).random((1, 1, 96, 96), np.float32), []
    cnn[-2] = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten())
    cnn.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    explainer = IGExplainer(cnn, baseline="zeros").fit(image)
    assert sum(sizes) < 30
    assert np.abs(explainer.explain(image).residuals) < 1e-5


def test_a_trial_path_that_ends_where_it_began_still_shows_the_kinks():
    def ridges(x):
        return (x @ INTO.float()).relu() @ OUT[:32].float()

    rows = torch.tensor(TABLE[:2]).float()
    rows[1] *= (ratio := ridges(rows[0]) / ridges(rows[1])).abs()
    assert ratio > 0
    middle = ridges(rows.mean(dim=0))  # so that the output gives no scale either
    explainer = IGExplainer(lambda x: ridges(x) - middle, baseline="zeros")
    explainer.fit(rows.repeat_interleave(16, dim=0))  # each trial joins the two
    assert explainer._route.part.engine.takes_mean_slopes


def test_narrow_bumps_among_few_columns():
    torch.manual_seed(0)
    head = nn.Sequential(nn.Linear(125, 16), nn.ReLU(), nn.Linear(16, 1)).double()

    def hats(x):
        distances = (4 * x[..., None] - torch.arange(-12, 13)).abs()
        return head(8 * (1 - distances).relu().flatten(1))

    explainer = IGExplainer(hats, baseline=TABLE[-1:] / 4).fit(torch.tensor(TABLE))
    explanation = explainer.explain(MORE)
    exact = fine_integral(hats, MORE, TABLE[-1:] / 4, 4000)
    assert_each_row_within_tol(explanation, exact)


def test_columns_that_stay_tied_for_a_maximum_share_its_credit():
    explainer = IGExplainer(lambda x: x.amax(dim=1), baseline=np.array([[0.0, 0, 1]]))
    values = explainer.fit(torch.tensor(TABLE[:, :3])).transform([[4.0, 4, 1]])
    assert_close(values, [[1.5, 1.5, 0]], 1e-12)


@pytest.mark.parametrize("n_baselines", [0, 1, 5], ids=["black", "real", "several"])
def test_tol_chooses_the_error(n_baselines):
    """A row's error comes of a few chance events, so it is judged over many."""
    torch.manual_seed(0)
    layers = [part for _ in range(4) for part in (nn.Linear(64, 64), nn.LeakyReLU())]
    for layer in layers[::2]:
        nn.init.kaiming_normal_(layer.weight)
    module, sizes, costs = (
        nn.Sequential(nn.Flatten(), *layers, nn.Linear(64, 1)),
        [],
        [],
    )
    rows = np.random.default_rng(1).random((24, 1, 8, 8), dtype=np.float32)
    baselines = IMAGES[-n_baselines:] if n_baselines else BLACK
    exact = fine_integral(module, rows, baselines, 2000 // len(baselines))
    module.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    for tol in 0.02, 0.005:
        explainer = IGExplainer(module, baseline=baselines, tol=tol).fit(IMAGES)
        sizes.clear()
        explanation = explainer.explain(rows)
        assert_within_tol(explanation, exact, tol)
        assert np.abs(explanation.residuals).max() < 1e-5
        costs.append(sum(sizes) / len(rows) / len(baselines))
    assert costs[0] < min(100, costs[1])


@pytest.mark.parametrize("batch_size", [1, 5, 20])
def test_a_row_is_the_same_in_any_batch(cnn, monkeypatch, batch_size):
    explainer = IGExplainer(cnn.double(), baseline=BLACK, tol=0.003).fit(IMAGES)
    together = explainer.explain(ROWS)
    monkeypatch.setattr(engine, "batch_size", lambda *_: batch_size)
    some = explainer.explain(ROWS[3:5])
    assert_close(some.values, together.values[3:5], 1e-10)
    assert_close(some.std_errors, together.std_errors[3:5], 1e-8)


@pytest.mark.parametrize("head", [nn.Identity(), nn.LogSoftmax(dim=1)])
def test_sums_are_complete_under_a_link(cnn, head):
    cnn[-1] = nn.Linear(128, 3)
    cnn[-1].weight.data *= 30
    cnn.append(head).double()
    explainer = IGExplainer(cnn, baseline=BLACK, output="probability", returns="logit")
    explanation = explainer.fit(IMAGES).explain(ROWS[:4], target=1)
    ends = ROWS[:4].astype(float), BLACK.astype(float)
    exact = fine_integral(lambda x: cnn(x).softmax(1)[:, 1], *ends)
    assert error_of(explanation, exact) < 0.02
    assert np.abs(explanation.residuals).max() < 1e-10


def test_a_tiny_move_in_single_precision_gets_the_gradient(cnn):
    row = IMAGES[:1] + np.float32(1e-6) * IMAGES[1:2]
    explanation = IGExplainer(cnn, baseline=IMAGES[:1]).fit(IMAGES).explain(row)
    assert error_of(explanation, fine_integral(cnn, row, IMAGES[:1], 10)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(cnn, dtype):
    exact = fine_integral(lambda x: cnn.to(dtype)(x.to(dtype)), ROWS[:4], BLACK, 300)
    explanation = IGExplainer(cnn, baseline=BLACK).fit(IMAGES).explain(ROWS[:4])
    assert error_of(explanation, exact) < 0.025


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("n_steps", [None, 400])
def test_a_fixed_input_reaches_the_model_unchanged(dtype, n_steps):
    torch.manual_seed(0)

    class Tagged(nn.Sequential):
        def forward(self, x, tags):
            seen.update(tags.tolist())
            return super().forward(x)

    module, seen = Tagged(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 1)).to(dtype), set()
    inputs = {"x": torch.tensor(TABLE), "tags": 2**25 + 1 + 2 * torch.arange(8)}
    explainer = IGExplainer(module, fixed=["tags"], n_steps=n_steps).fit(inputs)
    seen.clear()
    explainer.explain(inputs)
    assert seen == set(inputs["tags"].tolist())


def test_a_compiled_module_is_not_watched(cnn):
    compiled = torch.compile(cnn, backend="eager")
    assert engine.is_compiled(nn.Sequential(compiled))
    assert not engine.is_compiled(cnn)
    cnn.compile(backend="eager")
    assert engine.is_compiled(cnn)


def test_a_large_smooth_network_stops_at_tol_and_a_small_one_does_not():
    def peaked(width):
        into = torch.tensor(np.random.default_rng(0).normal(size=(5, width)))
        weights = into[0].roll(1) / width**0.5
        return lambda x: (6 * (x @ into).tanh() @ weights).tanh() * (1 + x[:, 0] / 4)

    rows, baseline = TABLE[:7], TABLE[-1:]
    small, large = (
        IGExplainer(peaked(width), baseline=baseline)
        .fit(torch.tensor(TABLE))
        .explain(rows)
        for width in (10, 15_000)
    )
    assert small.std_errors is None
    assert np.abs(small.residuals).max() < 1e-8
    assert error_of(large, fine_integral(peaked(15_000), rows, baseline, 100)) < 0.025
    assert large.std_errors.any()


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


@pytest.mark.parametrize(
    "pool", [lambda z: z.median(1).values, lambda z: z.quantile(0.7, 1)]
)
def test_a_cell_that_is_picked_for_a_short_stretch_is_not_missed(pool):
    def function(x):
        return pool(x @ OUT[:4])

    rows = np.random.default_rng(0).normal(size=(30, 10, 4))
    explainer = IGExplainer(function).fit(torch.tensor(rows))
    exact = fine_integral(function, rows, rows.mean(axis=0)[None], power=2)
    assert_each_row_within_tol(explainer.explain(rows), exact)


@pytest.mark.parametrize(
    "pool",
    [
        lambda z: z.amax(dim=1),
        lambda z: z.max(dim=1).values,
        lambda z: F.adaptive_max_pool1d(z[:, None], 1)[:, 0, 0],
    ],
)
def test_a_cell_that_wins_at_neither_end_of_a_segment_gets_its_credit(pool):
    starts = np.random.default_rng(0).normal(size=(1, 60))
    ends = np.random.default_rng(1).normal(size=(60, 60))
    explainer = IGExplainer(lambda x: pool(torch.relu(x + 9)), baseline=starts).fit(
        ends
    )
    t = np.linspace(0, 1, 20_001)[:, None]
    for row, values in zip(ends, explainer.transform(ends)):
        winners = (starts + t * (row - starts)).argmax(axis=1)
        exact = np.bincount(winners, minlength=60) / len(t) * (row - starts[0])
        assert np.linalg.norm(values - exact) < 0.02 * np.linalg.norm(exact)


def test_a_difference_that_stays_at_zero_gives_neither_side_credit():
    rows = torch.tensor(np.vstack([[1.0, 3, 3, 3, 1], MORE]))
    explainer = IGExplainer(lambda x: x.diff().abs().sum(dim=1), baseline="zeros")
    values = explainer.fit(rows).explain(rows[0]).values
    np.testing.assert_allclose(values, [-1, 3, 0, 3, -1], atol=1e-9)


def test_two_jumps_that_cancel_each_get_their_credit():
    def function(x):
        return x @ OUT[:5] + (x > 1).sum(dim=1)

    with pytest.warns(UserWarning, match="its output jumps"):
        explainer = IGExplainer(function, baseline=2 * np.eye(1, 5)).fit(
            torch.tensor(MORE)
        )
    expected = (2 * OUT[:5].numpy() + 1) * [-1, 1, 0, 0, 0]
    np.testing.assert_allclose(explainer.transform(2 * np.eye(1, 5, 1))[0], expected)
