"""Masks and lengths that keep the row's own value, against captum."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from skcig import CIGExplainer, IGExplainer

rng = np.random.default_rng(0)
LENGTHS = torch.tensor([6, 6, 5, 4, 3, 3])
MASK = (torch.arange(6) < LENGTHS[:, None]).long()
IDS = torch.tensor(rng.integers(4, 20, size=(6, 6)))
SERIES = torch.tensor(rng.normal(size=(6, 6, 2)))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def transformer(family, **settings):
    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.4, **sizes, **settings
    )
    auto = transformers.AutoModelForSequenceClassification
    return auto.from_config(config).double().eval()


def captum_of(model, X, baseline):
    def log_odds(ids, *others):
        return model(ids, **dict(zip(list(X)[1:], others))).logits.diff()[:, 0]

    ids, *others = X.values()
    rival = LayerIntegratedGradients(log_odds, model.get_input_embeddings())
    values = rival.attribute(
        ids, baseline, additional_forward_args=tuple(others), n_steps=100
    )
    return values.sum(dim=2).detach(), log_odds(baseline, *others).detach()


class Packed(nn.Module):
    def __init__(self, is_sorted=False):
        super().__init__()
        self.lstm, self.is_sorted = nn.LSTM(2, 3).double(), is_sorted

    def forward(self, series, lengths):
        packed = pack_padded_sequence(series, lengths, True, self.is_sorted)
        return self.lstm(packed)[1][0][0].sum(dim=1)


@pytest.mark.parametrize("n_rows", [1, 6])
def test_a_padded_batch_equals_captum(n_rows):
    model = transformer("bert")
    X = {"input_ids": IDS * MASK, "token_type_ids": IDS % 2, "attention_mask": MASK}
    X = {name: part[-n_rows:] for name, part in X.items()}
    explainer = IGExplainer(model, baseline="zeros").fit(X)
    assert explainer.fixed_ == ["token_type_ids", "attention_mask"]
    assert explainer.engine_ == "torch"
    result = pickle.loads(pickle.dumps(explainer)).explain(X)
    values, base_values = captum_of(model, X, 0 * X["input_ids"])
    assert_allclose(result.as_input()["input_ids"], values, atol=1e-6)
    assert_allclose(result.base_values, base_values, atol=1e-9)
    assert_array_equal(result.values[:, 6:], 0)


@pytest.mark.parametrize("baseline", ["zeros", "mean"])
@pytest.mark.parametrize("family", ["roberta", "gpt2", "bart"])
def test_tokens_that_are_found_by_their_codes_stay_with_the_mask(family, baseline):
    sizes = ("decoder_layers", 1), ("decoder_attention_heads", 2), ("init_std", 0.4)
    sizes += ("encoder_ffn_dim", 8), ("decoder_ffn_dim", 8), ("num_labels", 2)
    codes = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    model = transformer(family, **codes, **dict(sizes))
    ids = IDS.where(MASK > 0, 1).scatter(1, LENGTHS[:, None] - 1, 2)
    X = {"input_ids": ids, "attention_mask": MASK}
    explainer = IGExplainer(model, baseline=baseline).fit(X)
    result = explainer.explain(X)
    assert explainer.engine_ == "torch"

    start = torch.tensor(explainer.baselines_[:, :6]).long()
    start = ids.where((ids == 1) | ((ids == 2) & (family == "bart")), start)
    assert_allclose(result.values[:, :6], by_mixing(model, X, start), atol=1e-6)
    before = model(start, attention_mask=MASK).logits.diff()[:, 0].detach()
    assert_allclose(result.base_values, before, atol=1e-9)


def by_mixing(model, X, start):
    """Gauss's rule over the share of each token's vector, in the row's own call."""
    (ids, mask), total = X.values(), 0
    tables = {m for m in model.modules() if getattr(m, "num_embeddings", 0) == 20}

    def mix(table, codes, vectors):
        # BART's decoder reads the same tokens one place later.
        is_late = not torch.equal(codes[0], ids)
        old, share = (x.roll(int(is_late), 1) for x in (start, t))
        old[:, 0] = codes[0][:, 0] if is_late else old[:, 0]
        return table.weight[old].lerp(vectors, share[..., None])

    hooks = [table.register_forward_hook(mix) for table in tables]
    for node, weight in zip(*np.polynomial.legendre.leggauss(60)):
        t = torch.full(ids.shape, (node + 1) / 2, dtype=torch.float64).requires_grad_()
        log_odds = model(ids, attention_mask=mask).logits.diff().sum()
        total += weight / 2 * torch.autograd.grad(log_odds, t)[0]
    for hook in hooks:
        hook.remove()
    return total


def test_half_precision_does_not_round_a_length():
    def last(series, lengths):
        return scale(series[range(len(series)), lengths - 1][:, None])[:, 0]

    scale = nn.Linear(1, 1, bias=False).bfloat16()
    X = torch.ones(2, 260), torch.tensor([257, 259])
    explainer = IGExplainer(last, baseline="zeros", fixed="lengths").fit(X)
    assert explainer.transform(X).nonzero()[1].tolist() == [256, 258]


def test_masks_are_known_in_a_tuple_and_a_baseline_may_lack_them():
    model, baseline = transformer("bert"), torch.full((1, 6), 3)
    X = {"input_ids": IDS * MASK, "attention_mask": MASK}
    values, _ = captum_of(model, X, baseline.expand(6, 6))
    for inputs, given in (tuple(X.values()), baseline), (X, {"input_ids": baseline}):
        explainer = IGExplainer(model, baseline=given).fit(inputs)
        assert_allclose(explainer.transform(inputs)[:, :6], values, atol=1e-6)


@pytest.mark.parametrize(("is_sorted", "fixed"), [(True, "lengths"), (False, 1)])
def test_packed_sequences_equal_captum(is_sorted, fixed):
    model, X = Packed(is_sorted), (SERIES, LENGTHS if is_sorted else LENGTHS.flip(0))
    explainer = IGExplainer(model, baseline="zeros", fixed=fixed).fit(X)
    assert (explainer.engine_, explainer.fixed_) == ("torch", ["x1"])
    series, lengths = explainer.explain(X).as_input()
    rival = IntegratedGradients(model).attribute
    # Captum stacks its steps, which would undo the order of the lengths.
    model.is_sorted = False
    assert_allclose(series, rival(SERIES, additional_forward_args=X[1]), atol=1e-8)
    assert_array_equal(lengths, 0)


@pytest.mark.parametrize("make", [IGExplainer, CIGExplainer])
def test_an_input_that_costs_the_gradients_is_named(make):
    X = {"series": SERIES, "lengths": LENGTHS}
    with pytest.warns(UserWarning, match=r"IGExplainer with fixed=\['lengths'\]"):
        explainer = make(Packed()).fit(X)
    assert_allclose(explainer.explain(X).residuals, 0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The black box is used")
def test_a_length_of_zero_points_to_fixed():
    with pytest.raises(ValueError, match="belongs in fixed"):
        IGExplainer(Packed(), baseline="zeros").fit((SERIES[:1], LENGTHS[:1]))


def test_a_mask_that_only_the_baseline_changes_is_named():
    def masked(series, kept):
        return series.sum(dim=2).exp().masked_fill(~kept, 0).sum(dim=1)

    with pytest.warns(UserWarning, match=r"fixed=\[1\]"):
        IGExplainer(masked, baseline="zeros").fit((SERIES[:1], MASK[:1].bool()))


def test_a_change_is_explained_under_the_later_mask():
    model = transformer("bert")
    before = {"input_ids": IDS[:2], "attention_mask": MASK[:2]}
    after = {"input_ids": IDS[4:], "attention_mask": MASK[4:]}
    with pytest.warns(UserWarning, match="not the outputs of before"):
        change = IGExplainer(model).fit(before).explain_change(before, after)
    values, base_values = captum_of(model, after, IDS[:2])
    assert_allclose(change.values[:, :6], values, atol=1e-6)
    assert_allclose(change.base_values, base_values, atol=1e-9)


@pytest.mark.parametrize("channels_last", [False, True])
def test_each_image_starts_from_its_own_blur(channels_last):
    images = torch.rand(3, 3, 10, 20, dtype=torch.float64)
    net = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(288, 1))
    net, order = net.double(), (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)

    def smoothing(n):
        """A Gaussian of a tenth of the side, which the edges reflect."""
        offsets = torch.arange(-round(0.4 * n), round(0.4 * n) + 1.0).double()
        weights = (-((10 * offsets / n) ** 2) / 2).softmax(dim=0)
        at = (torch.arange(n)[:, None] + offsets.long()) % (2 * n)
        at = torch.minimum(at, 2 * n - 1 - at)
        return weights @ torch.eye(n).double()[at]

    blurred = smoothing(10) @ images @ smoothing(20).T
    X = images.permute(order)
    explainer = IGExplainer(
        lambda x: net(x.permute(*np.argsort(order))), baseline="blur"
    )
    theirs = IntegratedGradients(net).attribute(images, blurred).permute(order)
    assert_allclose(explainer.fit(X[:1]).explain(X).values, theirs.detach(), atol=1e-8)
    assert explainer.fixed_ == []
    assert explainer.explain(X[0]).base_values == pytest.approx(net(blurred)[0].item())
