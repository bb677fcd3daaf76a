"""Embeddings, several inputs and structured outputs, against integrals by hand."""

import copy
import pickle
from collections import namedtuple
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
)

from skcig import CIGExplainer, IGExplainer
from skcig._inputs import unbatched
from skcig.metrics import deletion_score

rng = np.random.default_rng(0)
NUMBERS, CODES = rng.normal(size=(40, 2)), rng.integers(6, size=(40, 3))
MATRIX = np.hstack([NUMBERS, CODES])
Output = namedtuple("Output", ["hidden", "logits"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Tabular(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(18, 4).double()
        self.head = nn.Sequential(nn.Linear(14, 8), nn.Tanh(), nn.Linear(8, 1)).double()

    def embed(self, codes):
        return self.table(codes + torch.tensor([0, 6, 12]))

    def score(self, numbers, vectors):
        return self.head(torch.cat([numbers, vectors.flatten(1)], dim=1))[:, 0]

    def forward(self, numbers, codes):
        return self.score(numbers, self.embed(codes))


class OneMatrix(Tabular):
    def forward(self, x):
        return super().forward(x[:, :2], x[:, 2:].long())


class OneDict(Tabular):
    def forward(self, batch):
        return super().forward(batch["numbers"], batch["codes"])


class Masked(Tabular):
    def forward(self, numbers, codes, mask):
        return self.score(numbers, self.embed(codes) * mask[..., None])


class Calls(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts).double()
        self.register_buffer("unit", torch.ones(1, dtype=torch.float64))

    def forward(self, x):
        return self.function(x, *self.parts)


def by_hand(model, row, baseline):
    """The midpoint rule, over the numbers and the embedded vectors."""
    t = (torch.arange(2000, dtype=torch.float64) + 0.5) / 2000
    (a, u), (b, v) = (
        (torch.tensor(x[:2]), model.embed(torch.tensor(x[2:]).long()).detach())
        for x in (baseline, row)
    )
    numbers = (a + t[:, None] * (b - a)).requires_grad_()
    vectors = (u + t[:, None, None] * (v - u)).requires_grad_()
    g, h = torch.autograd.grad(model.score(numbers, vectors).sum(), (numbers, vectors))
    return np.r_[g.mean(0) * (b - a), (h.mean(0) * (v - u)).sum(1)]


def expected(model, explainer, n_rows=3):
    baselines = np.asarray(explainer.baselines_)
    values = [[by_hand(model, x, b) for b in baselines] for x in MATRIX[:n_rows]]
    return explainer.baseline_weights_ @ np.array(values)


def shapley(function, row, baseline):
    values, orders = np.zeros(len(row)), list(permutations(range(len(row))))
    for order in orders:
        point = baseline.copy()
        for j in order:
            values[j] -= function(torch.tensor(point[None])).item()
            point[j] = row[j]
            values[j] += function(torch.tensor(point[None])).item()
    return values / len(orders)


@pytest.mark.parametrize(
    ("cls", "X"),
    [
        (OneMatrix, MATRIX),
        (OneMatrix, pd.DataFrame(MATRIX, columns=list("abcde"))),
        (Tabular, (NUMBERS, CODES)),
        (Tabular, [NUMBERS, CODES]),
        (Tabular, {"numbers": torch.tensor(NUMBERS), "codes": torch.tensor(CODES)}),
        (OneDict, {"numbers": NUMBERS, "codes": CODES}),
    ],
)
@pytest.mark.parametrize("make", [IGExplainer, CIGExplainer])
def test_each_column_gets_the_integral_over_its_vector(cls, X, make):
    model = cls()
    explainer = make(model, **{"n_baselines": 3} if make is CIGExplainer else {}).fit(X)
    assert explainer.engine_ == "torch"
    assert np.isin(np.asarray(explainer.baselines_)[:, 2:], range(6)).all()
    assert_allclose(explainer.transform(X)[:3], expected(model, explainer), atol=1e-6)


def test_columns_that_fit_saw_constant_are_credited():
    model = OneMatrix()
    explainer = IGExplainer(model).fit(MATRIX[5:6])
    values = explainer.transform(MATRIX[:3])
    assert_allclose(values, expected(model, explainer), atol=1e-6)


@pytest.mark.parametrize("time_first", [False, True])
def test_integer_tokens_equal_captum(time_first):
    def forward(x, table, places, gru):
        vectors = table(x.T).transpose(0, 1) if time_first else table(x)
        return gru(vectors + places(torch.arange(3)))[1][0].sum(dim=1)

    parts = nn.Embedding(6, 4), nn.Embedding(3, 4), nn.GRU(4, 3, batch_first=True)
    model, rows = Calls(forward, *parts), torch.tensor(CODES[:4])
    values = IGExplainer(model, baseline="zeros").fit(CODES).transform(rows)
    time_first = False  # the same function, in the form that captum needs
    theirs = LayerIntegratedGradients(model, parts[0]).attribute(rows, 0 * rows)
    assert_allclose(values, theirs.sum(dim=2).detach(), atol=1e-6)


@pytest.mark.parametrize(("mode", "share"), [("sum", 1), ("mean", 1 / 3)])
def test_a_bag_is_split_among_its_codes(mode, share):
    bag = nn.EmbeddingBag(6, 1, mode=mode).double()
    explainer = IGExplainer(bag, baseline="zeros").fit(CODES)
    weights = bag.weight.detach().numpy()[:, 0]
    assert explainer.engine_ == "torch"
    assert_allclose(explainer.transform(CODES), share * (weights[CODES] - weights[0]))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("baseline", [[0, 0, 0], [4, 0, 5]])
def test_padding_in_a_bag_counts_for_nothing(mode, baseline):
    bag = nn.EmbeddingBag(6, 2, mode=mode, padding_idx=0)
    nn.init.normal_(bag.weight)  # even if its own vector is not 0
    model = Calls(lambda x, bag: bag(x).tanh().sum(dim=1), bag)
    rows = torch.tensor([[1, 2, 3], [4, 2, 0], [5, 0, 0], [0, 0, 0]])
    explainer = IGExplainer(model, baseline=baseline).fit(CODES)
    assert explainer.engine_ == "torch"

    def by_presence(t):
        """Each word comes into the bag as far as the baseline's has left it."""
        old, new = (1 - t) * (torch.tensor(baseline) > 0), t * (rows > 0)
        vectors = old @ bag.weight[baseline] + (new[:, None] @ bag.weight[rows])[:, 0]
        size = (
            (old + new).sum(dim=1, keepdim=True).clamp(min=1) if mode == "mean" else 1
        )
        return (vectors / size).tanh().sum()

    times = torch.arange(0.5, 600, dtype=torch.float64)[:, None, None] / 600
    slopes = torch.vmap(torch.func.grad(by_presence))(times.expand(-1, 4, 3))
    assert_allclose(explainer.transform(rows), slopes.mean(0).detach(), atol=5e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.EmbeddingBag(6, 1, mode="max").double(),
        lambda: Calls(lambda x, e: e(x[:, 0] * 6 + x[:, 1]), nn.Embedding(36, 1)),
        lambda: Calls(lambda x, e: (e(x)[..., 0] * (x > 0)).sum(1), nn.Embedding(6, 1)),
    ],
)
def test_codes_without_a_path_get_their_shapley_values(make):
    model = make()
    with pytest.warns(UserWarning, match="black box.*no gradient"):
        explainer = IGExplainer(model, baseline="zeros").fit(CODES)
    exact = [shapley(model, row, 0 * row) for row in CODES[:3]]
    assert_allclose(explainer.transform(CODES[:3]), exact, atol=1e-9)


def test_the_black_box_flips_the_codes_in_a_float_matrix():
    model = Calls(lambda x, e: e(x.long()).prod(dim=1), nn.Embedding(6, 1))
    X = CODES.astype(float)
    explainer = IGExplainer(model, baseline=X[9], engine="blackbox").fit(X)
    assert_allclose(explainer.transform(X[:1])[0], shapley(model, X[0], X[9]))


@pytest.mark.parametrize("bend", [torch.clone, lambda x: (x + 1000).relu() - 1000])
def test_a_column_without_a_gradient_is_never_given_zero(bend):
    model = Calls(lambda x: bend(x[:, 0]) + 0.001 * (x[:, 1] > 50))
    explainer = IGExplainer(model, baseline="zeros").fit(NUMBERS)
    assert explainer.engine_ == "torch"
    assert_allclose(explainer.transform([[2, 1], [2, 60]]), [[2, 0], [2, 0.001]])
    with pytest.warns(UserWarning, match=r"columns among \[1\]"):
        explainer.fit(100 * NUMBERS)
    assert_allclose(explainer.transform([[2, 60]]), [[2, 0.001]])


@pytest.mark.parametrize("baseline", ["mean", "zeros"])
@pytest.mark.parametrize("dtype", [bool, float])
def test_a_constant_mask_is_no_part_of_the_path(baseline, dtype):
    model, X = Masked(), (NUMBERS, CODES, np.ones((40, 3), dtype=dtype))
    explainer = IGExplainer(model, baseline=baseline).fit(X)
    numbers, codes, mask = explainer.explain(X)[0].as_input()
    exact = by_hand(model, MATRIX[0], explainer.baselines_[0, :5])
    assert_allclose(np.r_[numbers, codes], exact, atol=1e-6)
    assert_array_equal(mask, [0, 0, 0])
    assert (explainer.engine_, explainer.fixed_) == ("torch", ["x2"])


@pytest.mark.parametrize(
    ("settings", "credit"),
    [
        ({"baseline": "zeros"}, [0, 0]),
        ({"baseline": "zeros", "fixed": None}, [1, 3]),
        ({"baseline": (np.zeros(2), np.r_[1, -1])}, [0, 4]),
    ],
)
def test_an_input_that_fit_saw_constant_moves_only_if_asked(settings, credit):
    X = torch.tensor(NUMBERS), torch.ones(40, 2)
    explainer = IGExplainer(lambda x, mask: (x + mask).sum(dim=1), **settings).fit(X)
    result = explainer.explain((NUMBERS[0], np.r_[1.0, 3.0]))
    assert_allclose(result.values, [*NUMBERS[0], *credit], atol=1e-9)
    assert result.base_values == pytest.approx(4 - sum(credit))


def test_counts_among_several_inputs_are_integrated():
    def product(counts, price):
        return counts.to(price.dtype).sum(dim=1) * price

    X = torch.tensor(CODES), torch.tensor(NUMBERS[:, 0])
    explainer = IGExplainer(product, baseline="zeros").fit(X)
    counts, price = explainer.explain(X).as_input()
    assert explainer.engine_ == "torch"
    assert_allclose(counts, CODES * NUMBERS[:, :1] / 2)
    assert_allclose(price, counts.sum(axis=1))


def test_a_dict_keeps_its_form_through_a_pickle():
    X = {"numbers": NUMBERS, "codes": CODES}
    explainer = pickle.loads(pickle.dumps(IGExplainer(Tabular()).fit(X)))
    row = explainer.explain({"codes": CODES[1], "numbers": NUMBERS[1]})
    row = pickle.loads(pickle.dumps(row))
    assert row.feature_names[[1, 2]].tolist() == ["numbers[1]", "codes[0]"]
    assert_allclose(row.as_input()["codes"], explainer.transform(X)[1, 2:])
    with pytest.raises(ValueError, match="selected or grouped"):
        row["codes[0]"].as_input()
    with pytest.raises(ValueError, match="must be a dict of"):
        explainer.explain((NUMBERS, CODES))
    with pytest.raises(ValueError, match=r"X\['codes'\] has shape \(3, 3\)"):
        explainer.explain({"numbers": NUMBERS, "codes": CODES[:3]})


@pytest.mark.parametrize(
    ("cls", "X"), [(Tabular, (NUMBERS, CODES)), (OneMatrix, (MATRIX,))]
)
def test_a_loader_equals_its_rows_without_their_labels(cls, X):
    data = TensorDataset(*map(torch.tensor, X), torch.zeros(40))
    model, loader = cls(), DataLoader(data, batch_size=16)
    explainer = IGExplainer(model).fit(loader)
    assert_allclose(explainer.baselines_[0, :2], NUMBERS.mean(axis=0))
    values = explainer.explain(data).values[:3]
    assert_allclose(values, expected(model, explainer), atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "form"), [(OneDict, dict), (Tabular, lambda row: tuple(row.values()))]
)
def test_a_loader_may_carry_a_text_id(cls, form):
    rows = zip(NUMBERS, CODES)
    data = [form({"id": f"row {c}", "numbers": x, "codes": c}) for x, c in rows]
    model, loader = cls(), DataLoader(data, batch_size=16)
    explainer = IGExplainer(model).fit(loader)
    values = explainer.transform(loader)[:3]
    assert_allclose(values, expected(model, explainer), atol=1e-6)


@pytest.mark.parametrize(
    ("wrap", "select"),
    [
        (Output, None),
        (Output, "logits"),
        (lambda h, y: (h, y), 1),
        (lambda h, y: {"h": h, "y": y}, "y"),
        (lambda h, y: [[y]], lambda output: output[0][0]),
    ],
)
def test_select_picks_the_tensor(wrap, select):
    model = Calls(lambda x: wrap(x, (x**2).sum(dim=1)))
    explainer = IGExplainer(model, baseline="zeros", select=select).fit(NUMBERS)
    assert_allclose(explainer.transform(NUMBERS), NUMBERS**2)


def test_a_function_of_tensors_gets_autograd_and_evaluation_mode():
    net = nn.Sequential(nn.Linear(2, 4), nn.Dropout(), nn.Tanh())
    explainer = IGExplainer(lambda x: net(x).sum(dim=1), baseline="zeros").fit(NUMBERS)
    values = explainer.transform(NUMBERS)
    assert explainer.engine_ == "torch"
    assert net.training
    net.eval()
    rival = IntegratedGradients(lambda x: net(x).sum(dim=1))
    assert_allclose(values, rival.attribute(torch.tensor(NUMBERS).float()), atol=1e-5)


def test_a_function_that_fails_on_arrays_gets_tensors():
    explainer = IGExplainer(lambda x: x.sin().sum(dim=1), baseline="zeros").fit(NUMBERS)
    assert explainer.engine_ == "torch"
    assert_allclose(explainer.transform(NUMBERS), np.sin(NUMBERS))


def test_a_deletion_score_of_several_inputs_is_that_of_their_table():
    several, one = Tabular(), OneMatrix()
    one.load_state_dict(several.state_dict())
    values = IGExplainer(one).fit(MATRIX).transform(MATRIX)
    score = deletion_score(several, (NUMBERS, CODES), values, random_state=0)
    assert score == pytest.approx(deletion_score(one, MATRIX, values, random_state=0))


def test_a_function_of_arrays_that_uses_torch_still_gets_arrays():
    def function(X):
        return torch.from_numpy(X).square().sum(dim=1).numpy()

    explainer = IGExplainer(function, baseline="zeros").fit(torch.tensor(NUMBERS))
    assert explainer.engine_ == "blackbox"
    assert_allclose(explainer.transform(NUMBERS), NUMBERS**2)


def test_errors_say_what_to_pass_and_leave_the_module_alone():
    model = Tabular()
    with pytest.raises(ValueError, match="tuple or dict with a tensor for each"):
        IGExplainer(model).fit(MATRIX)
    with pytest.raises(TypeError, match=r"returns a tuple\. Pass select="):
        IGExplainer(Calls(lambda x: (x, x))).fit(NUMBERS)
    with pytest.raises(TypeError, match="pass target"):
        IGExplainer(nn.Linear(2, 2), select=0).fit(NUMBERS)
    with pytest.raises(ValueError, match="Encode the other columns"):
        IGExplainer(nn.Linear(1, 1)).fit(pd.DataFrame({"job": ["none", "fixed"]}))
    explainer = IGExplainer(model).fit((NUMBERS, CODES))
    assert explainer.explain((NUMBERS[:0], CODES[:0])).shape == (0, 5)
    with pytest.raises(ValueError, match="codes that the model knows"):
        explainer.explain((NUMBERS, CODES + 50))
    with pytest.raises(ValueError, match="whole numbers"):
        explainer.explain((NUMBERS, CODES / 2))
    explainer.explain((NUMBERS, CODES))
    assert all(m.training and not m._forward_hooks for m in model.modules())
    assert all(p.grad is None for p in model.parameters())


def test_one_of_several_inputs_is_selected_and_grouped_with_its_axes():
    X = {"series": torch.randn(4, 5, 2), "age": torch.randn(4)}
    explainer = IGExplainer(
        lambda series, age: series.sum(dim=(1, 2)) + age, baseline="zeros"
    )
    explanation = explainer.fit(X).explain(X)
    assert_allclose(explanation["series"].values, X["series"], atol=1e-6)
    assert_allclose(explanation[1]["series"].data, X["series"][1])
    assert_allclose(explanation["age"].values[:, 0], X["age"], atol=1e-6)
    grouped = explanation.group(axis=1).to_frame()
    assert list(grouped) == ["series[:, 0]", "series[:, 1]", "age"]
    assert_allclose(grouped["series[:, 1]"], X["series"][..., 1].sum(1), atol=1e-6)
    steps = explanation["series"].group(axis=0)
    assert steps.feature_names[-1] == "series[4, :]"


def test_a_change_of_several_inputs_is_integrated_between_their_vectors():
    model, X = Tabular(), (NUMBERS, CODES)
    change = (
        IGExplainer(model)
        .fit(X)
        .explain_change((NUMBERS[:2], CODES[:2]), (NUMBERS[2:4], CODES[2:4]))
    )
    exact = [by_hand(model, MATRIX[i + 2], MATRIX[i]) for i in range(2)]
    assert_allclose(np.hstack(change.as_input()), exact, atol=1e-6)


def test_the_loss_of_several_inputs_is_integrated_between_their_vectors():
    model, X = Tabular(), (NUMBERS, CODES)
    explainer = IGExplainer(model).fit(X)
    loss = explainer.explain_loss((NUMBERS[:1], CODES[:1]), [3.0])
    model.head.register_forward_hook(lambda _, inputs, output: (output - 3) ** 2)
    assert_allclose(loss.values, expected(model, explainer, 1), atol=1e-6)


def test_interactions_hold_a_code_by_its_whole_vector():
    model, row, baseline = Tabular(), MATRIX[0], MATRIX[1]
    explainer = IGExplainer(model, baseline=(NUMBERS[1], CODES[1])).fit(
        (NUMBERS, CODES)
    )
    matrix = explainer.explain_interactions((NUMBERS[0], CODES[0])).values
    effects = np.array(
        [
            by_hand(model, row, np.where(held, row, baseline))
            - by_hand(model, np.where(held, baseline, row), baseline)
            for held in np.eye(5, dtype=bool)
        ]
    )
    pairs = np.triu_indices(5, 1)
    assert_allclose(matrix[pairs], (effects + effects.T)[pairs] / 4, atol=1e-6)


@pytest.mark.parametrize(
    "link",
    [
        lambda z: z.sigmoid(),
        lambda z: nn.Sigmoid()(z[:, None]).squeeze(),
        lambda z: nn.functional.softmax(torch.stack([0 * z, z], dim=1), dim=1),
    ],
)
def test_log_odds_are_read_before_a_link_that_saturates(link):
    weights, rows = torch.tensor([30.0, -4.0]), torch.tensor([[0.1, 0.2], [2.0, -1.0]])
    model = Calls(lambda x: link(x.float() @ weights))
    explainer = IGExplainer(model, baseline="zeros", returns="probability").fit(rows)
    stored = copy.deepcopy(explainer)
    np.testing.assert_allclose(stored.transform(rows), rows * weights, rtol=1e-5)


def test_a_sigmoid_that_is_not_the_last_step_stays():
    model, rows = Calls(lambda x: x[:, 0].sigmoid() / 2), torch.tensor([[0.0], [2.0]])
    explainer = IGExplainer(model, baseline="zeros", returns="probability").fit(rows)
    expected = model(rows).logit()
    np.testing.assert_allclose(explainer.transform(rows)[1], expected.diff(), rtol=1e-4)


@pytest.mark.parametrize("engine", ["auto", "blackbox"])
@pytest.mark.parametrize("spread", [(0, 0), (1, 0), (1, 1)])
def test_whole_numbers_where_the_model_is_flat_are_not_taken_for_codes(engine, spread):
    """All that happens is in the first 2/11 of the path, where a + b rises to 1."""
    row = torch.tensor([[1.5, 2, 3.3]]), torch.tensor([[3, 3.5, 2.2]])
    X = tuple(x + s * torch.arange(5.0)[:, None] for x, s in zip(row, spread))
    explainer = IGExplainer(
        lambda a, b: 1 - torch.relu(1 - (a + b))[:, 1],
        baseline=(torch.zeros(1, 3), torch.zeros(1, 3)),
        engine=engine,
        tol=0.002,
    )
    values = explainer.fit(X).transform(row)
    assert_allclose(values, [[0, 4 / 11, 0, 0, 7 / 11, 0]], atol=2e-3)


def test_a_baseline_that_is_all_padding_is_named():
    def pooled(x, table):
        return (table(x)[..., 0] * (x > 0)).sum(dim=1) / (x > 0).sum(dim=1)

    explainer = IGExplainer(Calls(pooled, nn.Embedding(7, 1)), baseline="zeros")
    with pytest.raises(ValueError, match=r"masks 0 as padding.*pass as baseline"):
        explainer.fit(CODES + 1)


def test_integers_reach_the_model_as_they_are():
    """Single precision would round these ids, and scale these pixels twice."""
    hashed = Calls(lambda x, table: table(x.long() % 7).sum((1, 2)), nn.Embedding(7, 1))
    scaled = Calls(lambda x: (x / 255 if x.dtype == torch.uint8 else x).sum(dim=1))
    codes = torch.tensor(CODES)
    for model, X in (hashed, codes + 10**8), (scaled, codes.to(torch.uint8)):
        engine = "auto" if model is hashed else "blackbox"
        outputs = IGExplainer(model, engine=engine).fit(X).explain(X[:3]).outputs
        assert_allclose(outputs, model(X[:3]).detach(), rtol=1e-5)
    counts = IGExplainer(lambda x: torch.tanh(x * 0.1).sum(dim=1)).fit(codes)
    assert counts.engine_ == "torch"
    with pytest.raises(ValueError, match="would lose digits"):
        IGExplainer(hashed).fit((codes + 2**60,))


def test_a_loaders_mask_is_taken_or_warned_of():
    def padded(input_ids=None, attention_mask=None):
        return (input_ids * attention_mask).sum(dim=1)

    def masked(x, mask=None):
        return x.sum(dim=1)

    x, mask = torch.tensor(NUMBERS), torch.tensor(CODES[:, :2] > 0)
    loader = DataLoader(TensorDataset(x, mask, torch.arange(40)), 16)
    explanation = IGExplainer(padded).fit(loader).explain(loader)
    assert_allclose(explanation.outputs, padded(x, mask))
    with pytest.warns(UserWarning, match="If it is the model's mask"):
        IGExplainer(masked).fit(loader)


def encoder(input_ids, past=None, token_type_ids=None, attention_mask=None):
    return input_ids


IDS = torch.tensor([[5, 6, 7, 8], [5, 3, 4, 0], [5, 2, 0, 0]])
TOKENS = {
    "input_ids": IDS,
    "attention_mask": (IDS > 0).long(),
    "token_type_ids": (IDS > 0) * torch.tensor([0, 0, 1, 1]),
}


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 2], [0, 2, 1]])
def test_a_loaders_mask_and_token_types_are_known_by_their_values(order):
    given = dict(list(TOKENS.items())[i] for i in order)
    loader = DataLoader(TensorDataset(*given.values(), torch.arange(3)), 1)
    torch.testing.assert_close(unbatched(loader, encoder), given)


def test_a_key_that_is_left_out_is_the_mask_or_warned_of():
    mask = TOKENS["attention_mask"]
    rows = unbatched(StackDataset(input_ids=IDS, mask=mask, labels=IDS), encoder)
    torch.testing.assert_close(rows, {"input_ids": IDS, "attention_mask": mask})
    for data in StackDataset(input_ids=IDS, tags=IDS % 2), TensorDataset(IDS, IDS % 2):
        with pytest.warns(UserWarning, match="names of the model's arguments as keys"):
            unbatched(data, encoder)


@pytest.mark.parametrize("wrap", [lambda data: data, DataLoader])
def test_a_stream_is_paired_by_position_only_if_it_keeps_its_order(wrap):
    class Stream(IterableDataset):
        order = staticmethod(torch.arange)

        def __iter__(self):
            return ((x, "id") for x in X[self.order(len(X))])

    X, y = torch.tensor(NUMBERS), NUMBERS.sum(axis=1)
    explainer = IGExplainer(lambda x: torch.sum(x, 1)).fit(X)
    assert_allclose(explainer.explain_loss(wrap(Stream()), y).outputs, 0, atol=1e-9)
    Stream.order = staticmethod(torch.randperm)
    with pytest.raises(ValueError, match="shuffles the rows"):
        explainer.explain_loss(wrap(Stream()), y)


def test_a_global_maximum_keeps_the_gradients_of_cells_that_seldom_win():
    layers = nn.Conv1d(1, 4, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(4, 1)
    explainer = IGExplainer(nn.Sequential(*layers), baseline="zeros")
    assert explainer.fit(torch.rand(3, 1, 200)).stages_["engine"].tolist() == ["torch"]


@pytest.mark.parametrize("form", [tuple, list, lambda X: dict(zip(("x", "z"), X))])
def test_frames_among_the_inputs_keep_their_names_and_labels(form):
    def model(x, z):
        return x[:, 0] + 10 * x[:, 1] + z

    x = pd.DataFrame(NUMBERS, range(100, 140), ["age", "debt"])
    z = pd.Series(CODES[:, 0] / 2, x.index)
    y, X = x["age"] + 10 * x["debt"] + z, form([x, z])
    explainer = IGExplainer(model).fit(X)
    explanation = explainer.explain(form([x[["debt", "age"]], z]))
    assert_allclose(explanation.outputs, y, atol=1e-5)
    assert explanation.top(1)["row"].tolist() == x.index.tolist()
    with pytest.raises(ValueError, match="same labels in another order"):
        explainer.explain(form([x, z[::-1]]))
    with pytest.raises(ValueError, match="same labels in another order"):
        explainer.explain_loss(X, y[::-1])
    with pytest.raises(ValueError, match=r"lacks the names \['debt'\]"):
        explainer.explain(form([x.rename(columns={"debt": "loan"}), z]))


class PassesOn(Masked):
    def forward(self, numbers, codes, **kwargs):
        return super().forward(numbers, codes, kwargs.get("kept", torch.ones(1)))


@pytest.mark.parametrize("wrap", [None, partial(torch.compile, backend="eager")])
def test_batches_keep_what_forward_takes_as_keywords_but_no_labels(wrap):
    X = {"numbers": NUMBERS, "codes": CODES, "kept": 1.0 * (CODES > 1)}
    X, model = {key: torch.tensor(part) for key, part in X.items()}, PassesOn()
    loader = DataLoader(StackDataset(**X, labels=torch.arange(40)), 16)
    rows = unbatched(loader, wrap(model) if wrap else model)
    assert list(rows) == list(X)
    if wrap is None:
        outputs = IGExplainer(model).fit(loader).explain(loader).outputs
        assert_allclose(outputs, model(**X).detach())


@pytest.mark.parametrize("form", [lambda X: X[:1], lambda X: Subset(X, [0])])
def test_a_pickle_holds_no_more_of_a_tensor_than_the_baseline(form):
    X = torch.randn(500, 2)
    explainer = IGExplainer(nn.Linear(2, 1), baseline=form(X)).fit(X[:9])
    stored = pickle.dumps(explainer)
    assert X[-1].numpy().tobytes() not in stored
    assert torch.equal(pickle.loads(stored).baseline, X[:1])


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_an_input_of_flags_moves_as_its_floats_do(dtype):
    layers = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))

    def model(numbers, flags):
        return layers(torch.cat([numbers, flags.float()], dim=1))

    numbers, flags = torch.tensor(NUMBERS).float(), torch.tensor(CODES > 2)
    whole = torch.cat([numbers, flags.float()], dim=1)
    expected = IntegratedGradients(layers).attribute(whole, target=0).detach()
    explainer = IGExplainer(model, baseline="zeros")
    values = explainer.fit_transform((numbers, flags.to(dtype)))
    assert explainer.engine_ == "torch"
    assert_allclose(values, expected, atol=1e-4)


def test_a_position_that_could_be_an_inputs_or_a_cells_is_refused():
    def model(numbers, codes):
        return numbers.sum(1) * codes.sum(1)

    X = NUMBERS, CODES * 1.0
    with pytest.raises(ValueError, match=r"inputs or their cells.*x1\[0\]"):
        IGExplainer(model, categorical_features=[1]).fit(X)
    by_name, by_position = (
        IGExplainer(model, categorical_features=own).fit(X).baselines_
        for own in (["x0[1]", "x1[0]"], [1, 2])
    )
    assert_array_equal(by_name, by_position)


class Last(nn.Module):
    def forward(self, steps, lengths=None):
        self.totals = steps.cumsum(1) ** 2
        last = -1 if lengths is None else lengths - 1
        return self.totals[torch.arange(len(steps)), last]


STEPS, LENGTHS = torch.tensor(MATRIX).float(), torch.tensor(1 + CODES[:, 0] % 5)


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_an_item_that_may_be_the_lengths_is_not_dropped_in_silence(wrap):
    with pytest.warns(UserWarning, match="If it is the model's lengths"):
        unbatched(TensorDataset(STEPS, LENGTHS), wrap(Last()))


def test_a_named_tuple_goes_by_name_and_is_stored_without_its_source():
    X = namedtuple("Batch", ["lengths", "steps"])(LENGTHS, STEPS)
    baseline = type(X)(LENGTHS[:1], STEPS.repeat(1000, 1)[:1])
    explainer = IGExplainer(Last(), baseline=baseline, fixed="lengths").fit(X)
    assert_allclose(explainer.explain(X).outputs, Last()(STEPS, LENGTHS), atol=1e-5)
    assert len(pickle.dumps(explainer)) < 50_000


def test_a_module_that_keeps_a_tensor_can_still_be_copied():
    model = Last()
    IGExplainer(model).fit(STEPS).explain(STEPS)
    assert not copy.deepcopy(model).totals.requires_grad


def test_a_baseline_of_bytes_is_not_read_as_floats_that_the_model_tells_apart():
    class Scales(nn.Module):
        def forward(self, x):
            return (x / 255 if x.dtype == torch.uint8 else x).sum(1)

    raw = torch.tensor(40 * CODES, dtype=torch.uint8)
    with pytest.raises(ValueError, match=r"baseline.*uint8"):
        IGExplainer(Scales(), baseline=raw[:1]).fit(raw / 255)


@pytest.mark.parametrize("marks", ["lengths", "mask", "padding"])
def test_the_mean_baseline_leaves_out_cells_that_the_model_does_not_read(marks):
    read = torch.arange(5) < LENGTHS[:, None]
    given, to_mask = {
        "lengths": (LENGTHS, lambda own: torch.arange(5) < own[:, None]),
        "mask": (read.long(), lambda own: own == 1),
        "padding": (~read, lambda own: own == 0),
    }[marks]

    def model(steps, own):
        return torch.where(to_mask(own), steps, 0).sum(1)

    X = torch.where(read, STEPS, -9), given
    (baseline,) = IGExplainer(model, fixed=[1]).fit(X).baselines_
    assert_allclose(baseline[:5], (STEPS * read).sum(0) / read.sum(0), atol=1e-6)
    (baseline,) = IGExplainer(lambda a, b: a.sum(1), fixed=[1]).fit(X).baselines_
    assert_allclose(baseline[:5], X[0].mean(0), atol=1e-5)


def test_integers_that_are_embedded_by_ranges_start_from_their_rounded_mean():
    table = nn.Embedding(10, 2).double()

    def model(numbers, ages):
        return (numbers * table(ages // 10)).sum(1)

    ages = 18 + np.arange(40) * 3 // 2
    explainer = IGExplainer(model).fit((NUMBERS, ages))
    assert explainer.baselines_[0, 2] == round(ages.mean())
