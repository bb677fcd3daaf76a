from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from scipy import sparse
from scipy.special import expit
from torch import nn

from skcig import CIGExplainer, IGExplainer
from skcig._engines.base import UnsupportedModelError
from skcig._engines.links import Softmax
from skcig._libraries.torch.library import _read_stack
from skcig._libraries.torch.network import Network
from skcig._model.library import library_of
from tests.engines.smooth import assert_close, gaps, paths_between, uneven_weights

rng = np.random.default_rng(0)
ROWS, BASELINES = rng.normal(size=(3, 4)), rng.normal(size=(2, 4))
IMAGES, BACKDROPS = rng.normal(size=(3, 1, 8, 8)), rng.normal(size=(2, 1, 8, 8))
SECOND = (0.0, 1.0, 0.0)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def perceptron(activation):
    return nn.Sequential(
        nn.Linear(4, 16), activation(), nn.Linear(16, 8), activation(), nn.Linear(8, 3)
    ).double()


def convolutional(activation, pool):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), activation(), pool(2), nn.Flatten(), nn.Linear(36, 3)
    ).double()


def call_module(module, X):
    return Network.find(module, X)(X)


def read_torch(module, X):
    return library_of(module).read(X, "torch")


def read_network(module, X):
    return _read_stack(Network.find(module, X), X)


def attribute(module, rows=ROWS, baselines=BASELINES, n_steps=None, link=None):
    paths = paths_between(rows, baselines, SECOND, link, n_steps)
    return read_torch(module, rows).estimate(paths).values


def by_captum(
    module, rows=ROWS, baselines=BASELINES, n_steps=64, method="gausslegendre"
):
    values = [
        IntegratedGradients(module).attribute(
            torch.tensor(rows), torch.tensor(b[None]), 1, n_steps=n_steps, method=method
        )
        for b in baselines
    ]
    flat = torch.stack(values).detach().numpy().reshape(len(baselines), len(rows), -1)
    return np.tensordot(uneven_weights(len(baselines)), flat, 1)


# Captum rounds its nodes and weights to float32, which limits the agreement.
@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU, nn.SiLU])
def test_a_smooth_network_equals_captum(activation):
    module = perceptron(activation)
    values = attribute(module)
    assert_close(values, by_captum(module), 1e-6)
    expected = gaps(lambda X: call_module(module, X)[:, 1], ROWS, BASELINES)
    assert_close(values.sum(axis=1), expected, 1e-9)


def test_a_smooth_convolutional_network_equals_captum():
    module = convolutional(nn.Softplus, nn.AvgPool2d)
    values = attribute(module, IMAGES, BACKDROPS)
    assert_close(values, by_captum(module, IMAGES, BACKDROPS), 1e-6)


def test_a_kinked_convolutional_network_equals_captum():
    module = convolutional(nn.ReLU, nn.MaxPool2d)
    fixed = attribute(module, IMAGES, BACKDROPS, n_steps=50)
    assert_close(fixed, by_captum(module, IMAGES, BACKDROPS, 50), 1e-6)
    fine = by_captum(module, IMAGES, BACKDROPS, 4000, "riemann_middle")
    assert_close(attribute(module, IMAGES, BACKDROPS), fine, 1e-2)


def test_exact_under_a_link():
    module = perceptron(nn.Tanh)
    expected = by_captum(nn.Sequential(module, nn.Softmax(dim=1)))
    assert_close(attribute(module, link=Softmax()), expected, 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_runs_in_the_modules_dtype_to_the_stated_tolerance(dtype):
    module = perceptron(nn.Tanh).to(dtype)
    exact = attribute(deepcopy(module).double())
    assert_close(attribute(module), exact, read_torch(module, ROWS).tolerance)
    expected = np.float16 if dtype == torch.float16 else np.float32
    assert call_module(module, ROWS).dtype == expected


@pytest.mark.parametrize("activation", [nn.Tanh, nn.LeakyReLU])
def test_a_row_does_not_depend_on_its_batch_or_on_sparsity(activation):
    module = perceptron(activation)
    together = attribute(module)
    assert_close(attribute(module, ROWS[2:]), together[2:], 1e-12)
    ends = map(sparse.csr_matrix, (ROWS, BASELINES))
    assert_close(attribute(module, *ends), together, 1e-12)


def test_batches_are_bounded():
    module, sizes = perceptron(nn.Tanh), []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    attribute(module, ROWS.repeat(20, axis=0), BASELINES.repeat(20, axis=0))
    call_module(module, np.zeros((10_000, 4)))
    assert max(sizes) <= 4096


def test_gradient_and_scores_of_a_known_function():
    engine = read_torch(Apply(lambda x: (x**2).sum(dim=1).squeeze()), ROWS)
    assert_close(engine.scores(ROWS[:1], ROWS), [[(ROWS[0] ** 2).sum()]], 1e-6)
    assert_close(engine.gradient(ROWS, np.full((3, 1), 3.0)), 6 * ROWS, 1e-6)


def stateful():
    module = nn.Sequential(
        nn.SiLU(inplace=True),
        nn.Linear(4, 8),
        nn.BatchNorm1d(8),
        nn.Dropout(),
        nn.Tanh(),
        nn.Linear(8, 3),
    ).double()
    module[4].eval()
    module[1].bias.requires_grad_(False)
    module[5].weight.grad = torch.ones_like(module[5].weight)
    return module


def state_of(module):
    return (
        [part.training for part in module.modules()],
        [value.tolist() for value in module.state_dict().values()],
        [p.requires_grad for p in module.parameters()],
        [None if p.grad is None else p.grad.tolist() for p in module.parameters()],
    )


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_the_module_and_the_rows_are_left_as_they_were(mode):
    module, rows = stateful(), ROWS.copy()
    before, expected = state_of(module), attribute(deepcopy(module).eval())
    with mode():
        values = attribute(module, rows)
        call_module(module, rows)
    assert state_of(module) == before
    np.testing.assert_array_equal(rows, ROWS)
    np.testing.assert_array_equal(values, expected)


def test_threads_can_share_a_module_in_training_mode():
    module = stateful()
    before, expected = state_of(module), attribute(module)
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(attribute, [module] * 24):
            assert_close(values, expected, 1e-12)
    assert state_of(module) == before


def test_a_module_that_raises_is_left_as_it_was():
    module = stateful()
    before = state_of(module)
    with pytest.raises(ValueError, match="shapes"):
        call_module(module, np.zeros((2, 7)))
    assert state_of(module) == before


@pytest.mark.parametrize(
    "function", [torch.no_grad()(torch.neg), lambda x: torch.from_numpy(x.numpy())]
)
def test_a_module_without_a_gradient_is_refused(function):
    module = nn.Sequential(Apply(function), nn.Linear(4, 1))
    with pytest.raises(UnsupportedModelError, match=r"gradient|autograd"):
        read_torch(module, ROWS)


def test_an_output_that_is_not_one_tensor_is_named():
    with pytest.raises(TypeError, match="returns a tuple"):
        call_module(Apply(lambda x: (x, x)), ROWS)
    with pytest.raises(ValueError, match="one entry a row"):
        call_module(Apply(torch.sum), ROWS)


def test_a_plain_stack_takes_the_exact_engine():
    module = nn.Sequential(
        nn.Flatten(),
        nn.Sequential(nn.Linear(64, 9), nn.Linear(9, 8, bias=False), nn.Identity()),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(8, 3),
        nn.ReLU(),
    ).double()
    nn.init.constant_(module[4].bias, 0.05)
    paths = paths_between(IMAGES, BACKDROPS, SECOND)
    engine = read_network(module, IMAGES)
    assert (engine.name, engine.tolerance) == ("network", 1e-9)
    scores = engine.scores(paths.rows, paths.layout)
    assert_close(scores, call_module(module, IMAGES), 1e-12)
    fine = by_captum(module.eval(), IMAGES, BACKDROPS, 4000, "riemann_middle")
    assert_close(engine.estimate(paths).values, fine, 2e-3)


def test_a_stack_that_may_do_something_else_is_left_to_autograd():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked, patched = perceptron(nn.ReLU), perceptron(nn.ReLU)
    hooked[2].register_forward_hook(lambda _, inputs, output: -output)
    patched.forward = torch.sin
    others = [Residual(nn.Linear(4, 4)), Doubled(4, 1), perceptron(nn.LeakyReLU)]
    for module in [hooked, patched, *others]:
        assert read_network(module, ROWS) is None
    assert read_network(nn.Linear(8, 1), IMAGES) is None


@pytest.mark.parametrize(
    ("activation", "pool", "n_steps"),
    [(nn.Tanh, nn.AvgPool2d, None), (nn.ReLU, nn.MaxPool2d, 300)],
)
def test_explainer_equals_captum_on_images(activation, pool, n_steps):
    module = convolutional(activation, pool)
    explainer = IGExplainer(
        module, baseline=BACKDROPS[:1], target=1, returns="value", n_steps=n_steps
    ).fit(IMAGES)
    assert explainer.engine_ == "torch"
    expected = by_captum(module, IMAGES, BACKDROPS[:1], n_steps or 64)
    assert_close(explainer.transform(IMAGES), expected, 1e-6)
    assert explainer.explain(IMAGES).values.shape == IMAGES.shape
    assert module.training


@pytest.mark.parametrize(
    ("activation", "engine", "tolerance"),
    [(nn.ReLU, "network", 1e-5), (nn.GELU, "torch", 1e-4), (nn.ELU, "torch", 5e-3)],
)
def test_explainer_is_complete_for_a_float32_classifier(activation, engine, tolerance):
    module, X = (
        perceptron(activation).float(),
        np.random.default_rng(1).normal(size=(100, 4)),
    )
    explainer = CIGExplainer(module, n_baselines=8, returns="logit").fit(X)
    result = explainer.explain(ROWS, target=2, versus=0)
    assert explainer.engine_ == engine
    logits = call_module(module, ROWS)
    totals = result.base_values + result.values.sum(axis=1)
    assert_close(totals, logits[:, 2] - logits[:, 0], tolerance)


class Autocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu"):
            return super().forward(x).float()


@pytest.mark.parametrize(
    "convert", [nn.Module.half, nn.Module.bfloat16, lambda m: Autocast(*m.float())]
)
def test_a_softmax_in_half_precision_gives_probabilities(convert):
    module = perceptron(nn.Tanh).append(nn.Softmax(dim=1))
    own, exact = call_module(module, ROWS)[:, 1], attribute(module, ROWS, ROWS[:1] * 0)
    explainer = IGExplainer(convert(module), baseline="zeros", output="probability")
    result = explainer.fit(ROWS).explain(ROWS, target=1)
    assert explainer.engine_ == "torch"
    assert_close(result.outputs, own, 0.02)
    assert_close(result.values, exact, 0.05)


def forecaster(*head, **attributes):
    module = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), *head)
    vars(module).update(attributes)
    return module


def config(**attributes):
    return {"config": SimpleNamespace(**attributes)}


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"num_classes": 10},
        config(id2label={i: f"LABEL_{i}" for i in range(6)}),
    ],
)
def test_several_columns_are_not_taken_for_classes_in_silence(attributes):
    module = forecaster(**attributes)
    with pytest.warns(UserWarning, match="returns='logit', 'value'"):
        IGExplainer(module, target=2).fit(ROWS)
    result = IGExplainer(module, target=2, returns="value").fit(ROWS).explain(ROWS)
    assert_close(result.outputs, call_module(module, ROWS)[:, 2], 1e-6)


@pytest.mark.parametrize("returns", ["auto", "logit"])
@pytest.mark.parametrize("n_labels", [2, 3])
@pytest.mark.parametrize("by_loss", [False, True])
def test_declared_labels_have_a_sigmoid_each(by_loss, n_labels, returns):
    module = nn.Linear(4, n_labels)
    if by_loss:
        module.loss = nn.BCEWithLogitsLoss()
    else:
        module.config = SimpleNamespace(problem_type="multi_label_classification")
    explainer = IGExplainer(module, baseline="zeros", target=1, returns=returns)
    assert_close(explainer.fit_transform(ROWS), ROWS * module.weight[1].tolist(), 1e-6)
    result = explainer.set_params(output="probability").fit(ROWS).explain(ROWS)
    assert_close(result.outputs, expit(call_module(module, ROWS)[:, 1]), 1e-6)


class Normalised(nn.Module):
    """As RevIN does, it keeps each row's statistics, and may stop their gradient."""

    def __init__(self, stop, activation=nn.Tanh):
        super().__init__()
        self.stop, self.net = stop, perceptron(activation).float()

    def forward(self, x):
        self.mean = self.stop(lambda: x.mean(dim=1, keepdim=True))
        self.scale = self.stop(lambda: x.std(dim=1, keepdim=True)) + 1
        return self.net((x - self.mean) / self.scale) * self.scale


@pytest.mark.parametrize(
    ("stop", "activation", "dtype", "engine"),
    [
        (lambda f: f().detach(), nn.Tanh, torch.float32, "torch"),
        (lambda f: f().data, nn.ReLU, torch.float64, "torch"),
        (lambda f: f().detach(), nn.Tanh, torch.float16, "torch"),
        (lambda f: torch.no_grad()(f)(), nn.Tanh, torch.float64, "blackbox"),
    ],
)
def test_a_stopped_gradient_changes_no_share(stop, activation, dtype, engine):
    """The rows are centred, so the sums would add up with wrong shares too."""
    module, twin = Normalised(stop, activation), Normalised(lambda f: f(), activation)
    twin.load_state_dict(module.state_dict())
    rows, start = (a - a.mean(axis=1, keepdims=True) for a in (ROWS, BASELINES[:1]))
    x, x0 = torch.tensor(rows), torch.tensor(start)
    exact = IntegratedGradients(twin.double()).attribute(x, x0, 1, n_steps=500)
    explainer = IGExplainer(module.to(dtype), baseline=start, target=1, returns="value")
    is_box = engine == "blackbox"
    with pytest.warns(UserWarning, match="after detach") if is_box else nullcontext():
        values = explainer.fit(rows).transform(rows)
    assert explainer.engine_ == engine
    assert_close(values, exact.detach().numpy(), 0.03)
    assert module.mean.is_leaf
    assert module.scale.is_leaf


def test_a_large_network_is_differentiated_through_its_detach_too():
    layers = Apply(lambda x: x - x.mean(1, True).detach()), nn.Linear(4, 40_000)
    module = nn.Sequential(*layers, Apply(lambda z: z.mean(dim=1))).double()
    slopes = layers[1].weight.mean(dim=0).detach().numpy()
    values = IGExplainer(module, baseline="zeros").fit_transform(ROWS)
    assert_close(values, ROWS * (slopes - slopes.mean()), 1e-6)


def test_a_sigmoid_for_each_class_is_not_taken_for_its_logit_in_silence():
    with pytest.warns(UserWarning, match="returns='logit', 'value' or 'probability'"):
        IGExplainer(forecaster(nn.Sigmoid(), num_classes=6)).fit(ROWS)


@pytest.mark.parametrize(
    ("head", "attributes", "is_centred"),
    [
        ([nn.LogSoftmax(dim=1)], {}, True),
        ([Apply(lambda z: {"logits": z})], {}, True),
        ([], {"num_classes": 6}, True),
        ([], {"classes_": list(range(6))}, True),
        ([], config(id2label=dict(enumerate("abcdef"))), True),
        ([Apply(lambda z: {"logits": z})], config(problem_type="regression"), False),
    ],
)
def test_a_module_can_show_what_its_columns_are(head, attributes, is_centred):
    module = forecaster(*head, **attributes)
    z = call_module(module[:2], ROWS)
    result = IGExplainer(module, target=2).fit(ROWS).explain(ROWS)
    assert_close(result.outputs, z[:, 2] - is_centred * z.mean(axis=1), 1e-5)


class Padded(nn.Module):
    """Pools over all the positions, of which the fast path blanks the last two."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 1), nn.Linear(4, 1)

    def forward(self, x):
        mask = (torch.arange(4) >= 2).expand(len(x), -1)
        return self.head(self.encoder(x, src_key_padding_mask=mask).mean(dim=1))[:, 0]


def test_an_encoder_with_a_padding_mask_is_explained_as_it_was_trained():
    module, X = Padded().eval(), torch.randn(4, 4, 4)
    result = IGExplainer(module, baseline=X[3:]).fit(X).explain(X[:3])
    exact = IntegratedGradients(module).attribute(X[:3], X[3:], n_steps=100)
    assert_close(result.values, exact.detach().numpy(), 1e-3)
    assert_close(result.outputs, module(X[:3]).detach().numpy(), 1e-5)
    assert np.abs(result.residuals).max() < 1e-4


def test_a_module_that_differs_under_autograd_is_only_called():
    module = Apply(lambda x: x.sum(dim=1) * (2 if torch.is_grad_enabled() else 1))
    with pytest.warns(UserWarning, match="black box.*differs from the model"):
        explainer = IGExplainer(module, baseline="zeros").fit(ROWS)
    assert_close(explainer.transform(ROWS), ROWS, 1e-4)


@pytest.mark.parametrize(
    ("activation", "engine"), [(nn.Tanh, "torch"), (nn.ReLU, "network")]
)
def test_a_module_made_in_inference_mode_keeps_its_engine(activation, engine):
    module = perceptron(activation)
    with torch.inference_mode():
        twin = deepcopy(module)
    assert twin[0].weight.is_inference()
    explainer = IGExplainer(twin, baseline=BASELINES[:1], target=1, returns="value")
    assert explainer.fit(ROWS).engine_ == engine
    exact = by_captum(module, ROWS, BASELINES[:1], 2000, "riemann_middle")
    assert_close(explainer.transform(ROWS), exact, 2e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_frozen_script_is_called_in_its_own_precision():
    module = perceptron(nn.Tanh).eval()
    frozen = torch.jit.freeze(torch.jit.script(module))
    explainer = IGExplainer(frozen, baseline=BASELINES[:1], target=1, returns="value")
    assert explainer.fit(ROWS).engine_ == "torch"
    exact = by_captum(module, ROWS, BASELINES[:1])
    assert_close(explainer.transform(ROWS), exact, 1e-6)
