"""A network answers in an explanation as it does for the user's own inputs."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch import NeuralNetRegressor
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset, default_collate

from skcig import DFAXExplainer, Explanation, IGExplainer, metrics
from skcig._inputs import unbatched

rng = np.random.default_rng(0)
X = torch.tensor(rng.normal(size=(30, 3)), dtype=torch.float32)
BYTES = rng.integers(256, size=(30, 3), dtype=np.uint8)
TIMES = 1.7e9 + rng.integers(100, size=(30, 1))
MASK = 1 * (torch.arange(3) <= torch.arange(30)[:, None] % 3)


class Weighted(nn.Module):
    """Each subclass says what it sums, with the weights 1, 2 and 3."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 1, bias=False)
        self.head.weight.data[:] = torch.tensor([1.0, 2.0, 3.0])

    def total(self, cells):
        return self.head(cells.to(self.head.weight.dtype))


class Optional(Weighted):
    def forward(self, x, attention_mask=None):
        return self.total(x if attention_mask is None else x * attention_mask)


class WholeDict(Weighted):
    def forward(self, batch):
        return self.total(batch["x"] * batch.get("attention_mask", 1))


@pytest.mark.parametrize("model", [Optional(), WholeDict()])
def test_an_input_that_fit_did_not_see_is_not_dropped(model):
    explainer, rows = IGExplainer(model).fit({"x": X}), {"x": X, "attention_mask": MASK}
    for call in explainer.explain, explainer.transform:
        for given in rows, DataLoader(StackDataset(**rows), batch_size=8):
            with pytest.raises(ValueError, match=r"\['attention_mask'\], which fit"):
                call(given)
    labelled = {"x": X, "labels": MASK[:, 0], "id": list("abc" * 10)}
    assert_array_equal(explainer.transform(labelled), explainer.transform({"x": X}))


def test_a_row_and_its_mask_are_not_two_rows():
    with pytest.raises(ValueError, match="several inputs, which fit did not see"):
        IGExplainer(Optional()).fit(X).explain((X[0], MASK[0]))


class Timed(Weighted):
    def forward(self, x, time):
        return self.total(x * (time - 1.7e9))


class TimeInTable(Weighted):
    def forward(self, x):
        return self.total(x - 1.7e9)


def test_a_time_in_double_precision_is_not_rounded_to_the_weights():
    explainer = IGExplainer(Timed(), baseline="zeros", fixed="time").fit((X, TIMES))
    expected = X.numpy() * (TIMES - 1.7e9) * [1, 2, 3]
    assert_allclose(explainer.transform((X, TIMES))[:, :3], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: NeuralNetRegressor(m).initialize()]
)
def test_nor_is_one_in_a_table(wrap):
    times = TIMES + BYTES
    values = IGExplainer(wrap(TimeInTable())).fit(times).transform(times)
    assert_allclose(values, (times - times.mean(axis=0)) * [1, 2, 3], atol=1e-3)


def test_codes_are_not_rounded_to_half_precision():
    class Coded(nn.Embedding):
        def forward(self, x):
            return super().forward(x.long()).sum(dim=1)

    model = Coded(2000, 1).bfloat16()
    codes = torch.tensor(1000.0 + BYTES[:, :1], dtype=torch.float32)
    outputs = IGExplainer(model, baseline=codes[:1]).fit(codes).explain(codes).outputs
    assert_allclose(outputs, model(codes).detach().float()[:, 0])


class Scaling(Weighted):
    def forward(self, x):
        return self.total(x if x.is_floating_point() else x / 255)


def scaling(x):
    return (x / 255 if x.dtype == np.uint8 else x) @ np.arange(3.0)


@pytest.mark.filterwarnings("ignore:The black box is used")
@pytest.mark.parametrize("model", [Scaling(), scaling])
def test_bytes_and_floats_do_not_mix_if_the_model_scales_only_bytes(model):
    floats = BYTES.astype(np.float32)
    for seen, given in (floats / 255, BYTES), (BYTES, floats):
        with pytest.raises(ValueError, match=f"{given.dtype} where fit saw"):
            IGExplainer(model, baseline=seen[:1]).fit(seen).explain(given)


def test_otherwise_they_do():
    explainer = IGExplainer(Optional(), baseline="zeros").fit(X)
    for given in BYTES, BYTES.astype(float), BYTES[0].tolist():
        assert_allclose(
            explainer.explain(given)._table().values[0], BYTES[0] * [1, 2, 3]
        )


@pytest.mark.parametrize("order", ["types, mask", "mask, types"])
@pytest.mark.parametrize(
    "model",
    [
        lambda input_ids, attention_mask: 0,
        lambda input_ids, attention_mask, token_type_ids: 0,
        lambda input_ids, token_type_ids, attention_mask: 0,
    ],
)
def test_a_mask_that_is_required_is_known_by_its_values(model, order):
    ids, types = (torch.tensor(BYTES).long() + 1) * MASK, MASK * torch.tensor([0, 0, 1])
    parts = [{"types": types, "mask": MASK}[name] for name in order.split(", ")]
    inputs = unbatched(TensorDataset(ids, *parts, X[:, 0]), model)
    expected = {"input_ids": ids, "attention_mask": MASK, "token_type_ids": types}
    for name, given in zip(model.__code__.co_varnames, inputs, strict=True):
        assert_array_equal(given, expected[name])


def test_a_name_that_stands_for_two_inputs_is_refused():
    class Two(Weighted):
        def forward(self, x1, x2):
            return self.total(x1 * x2)

    with pytest.raises(ValueError, match="name for input 0, and that of input 1"):
        IGExplainer(Two(), fixed="x1").fit((X, X + 1))
    values = IGExplainer(Two(), fixed="x2").fit((X, X + 1)).transform((X, X + 1))
    assert values[:, :3].all()
    assert not values[:, 3:].any()


def test_a_mask_of_the_data_does_not_select_shuffled_rows():
    loader = DataLoader(TensorDataset(X), batch_size=8, shuffle=True)
    explanation = IGExplainer(Optional()).fit(X).explain(loader)
    for mask in X[:, 0] > 0, pd.Series(X[:, 0].numpy() > 0):
        with pytest.raises(IndexError, match="shuffled these rows"):
            explanation[mask]
    with pytest.warns(UserWarning, match="flatnonzero"):
        assert (explanation[explanation.outputs > 0].outputs > 0).all()
    assert (explanation[explanation.to_frame()["x0"] > 0].values[:, 0] > 0).all()


def test_outcomes_may_be_a_tensor_of_one_column():
    explainer = IGExplainer(model := Optional()).fit(X)
    expected = (model(X).detach() - X[:, :1]).square()[:, 0]
    assert_allclose(explainer.explain_loss(X, X[:, :1]).outputs, expected, rtol=1e-4)


def test_a_row_that_leaves_the_path_of_the_others_is_warned_of():
    class Seasonal(nn.Embedding):
        def forward(self, x):
            level = super().forward(x[:, 0].long()).sum(dim=1) + x[:, 1]
            return level.tanh() * (1 + (x[:, 2].long() - 1) // 3)

    february, july = (np.c_[BYTES[:, 0] % 4, X[:, 0], [m] * 30] for m in (2, 7))
    explainer = IGExplainer(Seasonal(4, 2)).fit(february)
    with pytest.warns(UserWarning, match="refute what fit found"):
        assert explainer.transform(july[:2])[:, 2].all()


def test_a_loader_that_sorts_each_batch_is_paired_with_nothing():
    def sorting(items):
        return default_collate(sorted(items, key=lambda item: item[0][0]))

    explainer = IGExplainer(Optional()).fit(X)
    with pytest.raises(ValueError, match="a DataLoader shuffles"):
        explainer.explain_loss(
            DataLoader(TensorDataset(X), 8, collate_fn=sorting), X[:, 0]
        )


def test_a_key_that_is_almost_an_argument_is_warned_of():
    with pytest.warns(UserWarning, match="'length' of each batch"):
        unbatched(StackDataset(x=X, length=MASK[:, 0]), lambda x, lengths=None: 0)


class Hashed(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids.long() % 97).sum(dim=(1, 2))


def test_ids_keep_their_digits_though_fit_saw_small_ones():
    model, ids = Hashed(97, 2), torch.randint(2 * 10**7, 10**12, (4, 3))
    explainer = IGExplainer(model).fit(torch.randint(10**6, (50, 3)))
    assert_allclose(explainer.explain(ids).outputs, model(ids).detach(), atol=1e-6)
    with pytest.raises(ValueError, match=r"above 2\*\*53"):
        explainer.explain(ids + 2**60)


def test_a_function_under_no_grad_gets_tensors():
    model = Optional()
    with pytest.warns(UserWarning, match="has no gradient"):
        explainer = IGExplainer(
            torch.no_grad(lambda x: model(x)), baseline="zeros"
        ).fit(X)
    assert_allclose(explainer.transform(X), X.numpy() * [1, 2, 3], atol=1e-4)


def test_an_outcome_in_a_batch_is_not_fed_to_the_model():
    with pytest.warns(UserWarning, match="'target' is taken for the outcome"):
        inputs = unbatched(StackDataset(x=X, target=X), lambda x, target=None: 0)
    assert list(inputs) == ["x"]


@pytest.mark.parametrize("others", [[], [nn.MSELoss()]])
@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss()])
def test_the_loss_of_one_head_does_not_say_what_another_is(loss, others):
    class Heads(nn.ModuleList):
        def forward(self, x):
            return {"kind": x.tanh(), "forecast": 3 * x}

    model = Heads([loss, *others])
    with pytest.warns(UserWarning, match="taken for the logits"):
        IGExplainer(model, select="forecast").fit(X)


@pytest.mark.parametrize("order", [[0, 2, 4], [4, 0, 2]])
def test_a_list_as_sampler_shuffles_only_if_it_is_out_of_order(order):
    loader = DataLoader(TensorDataset(X), batch_size=2, sampler=order)
    explanation = IGExplainer(lambda x: x.tanh().sum(1)).fit(X).explain(loader)
    mask = torch.tensor([True, False, False])
    if order == sorted(order):
        assert_allclose(explanation[mask].data, X[:1])
    else:
        with pytest.raises(IndexError, match="shuffled"):
            explanation[mask]


def of_two(numbers, history):
    return numbers @ torch.tensor([1.0, 100.0]) + history.sum(axis=1)


@pytest.mark.parametrize("kind", [IGExplainer, DFAXExplainer])
def test_a_frame_among_the_inputs_keeps_its_labels(kind):
    frame = pd.DataFrame(X[:, :2].numpy(), np.arange(30)[::-1], ["age", "history"])
    inputs = {"numbers": frame, "history": X[:, 2:]}
    explainer = kind(of_two).set_output(transform="pandas").fit(inputs)
    explanation = explainer.explain(inputs | {"numbers": frame.iloc[:, ::-1]})
    names = ["age", "numbers[history]", "history[0]"]
    assert explanation.group(axis=0).feature_names.tolist() == names
    pd.testing.assert_frame_equal(explainer.transform(inputs), explanation.to_frame())
    by_input = explanation.as_input()["numbers"]
    assert_array_equal(
        by_input.loc[frame.index, "age"], explanation["age"].values[:, 0]
    )


@pytest.mark.parametrize("attribute", ["classes_", "config"])
def test_a_modules_labels_that_are_other_positions_are_warned_of(attribute):
    module, config = nn.Linear(3, 3), SimpleNamespace(id2label=dict(enumerate("123")))
    setattr(module, attribute, config if attribute == "config" else [1, 2, 3])
    with pytest.warns(UserWarning, match="1 stands for the label 2"):
        IGExplainer(module).fit(X)


def test_a_blur_across_the_channels_of_a_series_is_warned_of():
    with pytest.warns(UserWarning, match="blurred along both axes"):
        IGExplainer(lambda x: x[:, :, 0].mean(1), baseline="blur").fit(X[None])


@pytest.mark.parametrize(
    ("extra", "credit"),
    [
        (lambda x: 1.0 * (x[:, 0] > 0.5) - 1.0 * (x[:, 1] > 0.5), [1, -1, 0]),
        (lambda x: x[:, 0] * x.new_tensor(x[:, 1].tolist()), [1, 1, 0]),
    ],
)
def test_a_large_module_is_checked_if_it_compares_or_copies_its_values(extra, credit):
    class Large(nn.Linear):
        def forward(self, x):
            return 0 * super().forward(x).tanh().sum(axis=1) + extra(x)

    with pytest.warns(UserWarning, match="black box is used"):
        explainer = IGExplainer(Large(3, 30_000), baseline="zeros").fit(X)
    assert_allclose(explainer.explain([1.0, 2.0, 0.0]).values, credit, atol=1e-2)


def test_one_frame_in_place_of_several_is_matched_by_name():
    frame = pd.DataFrame(X.numpy(), columns=["age", "debt", "income"])
    inputs = {"numbers": frame[["income", "age"]], "history": frame[["debt"]]}
    explainer = IGExplainer(of_two, baseline=frame.iloc[0]).fit(inputs)
    expected = (frame - frame.iloc[0]) * [100, 1, 1]
    for rows in (inputs, frame):
        assert_allclose(
            explainer.explain(rows).to_frame()[[*frame]], expected, atol=1e-3
        )
    with pytest.raises(ValueError, match="X lacks the names"):
        explainer.explain(frame.rename(columns=str.upper))


def test_the_columns_of_windows_are_matched_by_name():
    window = pd.DataFrame({"sales": [1.0, 2, 3], "price": [10.0, 20, 30]})
    explainer = IGExplainer(lambda X: X[:, :, 0].sum(1)).fit([window, 2 * window])
    assert_allclose(explainer.explain([window.iloc[:, ::-1]]).outputs, [6])


def test_a_batch_that_is_a_named_tuple_goes_by_name():
    batch = namedtuple("Batch", ["history", "numbers", "rating"])
    loader = DataLoader([batch(row[2:], row[:2], 0.0) for row in X], batch_size=8)
    outputs = IGExplainer(of_two).fit(loader).explain(loader).outputs
    assert_allclose(outputs, of_two(X[:, :2], X[:, 2:]), rtol=1e-5)


def test_a_loader_may_begin_to_sort_in_a_later_batch():
    keys = torch.cat([torch.zeros(8), X[8:, 0]])
    loader = DataLoader(
        TensorDataset(X, keys),
        batch_size=8,
        collate_fn=lambda rows: default_collate(sorted(rows, key=lambda row: row[1])),
    )
    with pytest.raises(ValueError, match="a DataLoader shuffles"):
        IGExplainer(nn.Linear(3, 1)).fit(loader).explain_loss(loader, keys)


def test_a_selected_head_is_named_and_owes_nothing_to_the_count_of_classes():
    class Heads(nn.Module):
        num_classes = 3

        def forward(self, x):
            return {"price": x[:, 0], "days": x[:, 1], "box": 3 * x}

    price, days = (
        IGExplainer(Heads(), select=head).fit(X).explain(X)
        for head in ("price", "days")
    )
    with pytest.raises(ValueError, match=r"output price's prediction.*output days's"):
        price - days
    with pytest.warns(UserWarning, match="taken for the logits"):
        IGExplainer(Heads(), select="box").fit(X)


def test_for_model_refuses_a_module_whose_labels_are_in_another_order():
    one, other = nn.Linear(3, 2), nn.Linear(3, 2)
    one.classes_, other.classes_ = ["no", "yes"], ["yes", "no"]
    with pytest.raises(ValueError, match="has 'no' in another place"):
        IGExplainer(one).fit(X).for_model(other)


def test_the_name_of_a_head_may_hold_a_space():
    def heads(x):
        return {"will churn": x[:, 0].sigmoid()}

    explainer = IGExplainer(heads, select="will churn", returns="probability").fit(X)
    explanation = explainer.explain(X[:2])
    assert_allclose(explanation.factors(), np.exp(explanation.values))


def test_rows_joined_to_shuffled_ones_are_not_paired_by_position():
    explainer = IGExplainer(nn.Linear(3, 1)).fit(X)
    loader = DataLoader(TensorDataset(X[:20]), batch_size=8, shuffle=True)
    both = Explanation.concat([explainer.explain(loader), explainer.explain(X[20:])])
    with pytest.raises(ValueError, match="a DataLoader shuffles"):
        both.summary(by=(X[:, 0] > 0).numpy())


def test_a_module_is_called_as_after_its_own_eval():
    class Averaged(nn.Module):
        scale = 1

        def train(self, mode=True):
            self.scale = 1 if mode else self.scale
            return super().train(mode)

        def eval(self):
            self.scale = 2
            return super().eval()

        def forward(self, x):
            return self.scale * x.sum(1)

    values = IGExplainer(model := Averaged(), baseline="zeros").fit(X).transform(X)
    assert_allclose(values, 2 * X, rtol=1e-5)
    assert (model.training, model.scale) == (True, 1)


def test_a_module_in_a_dict_is_evaluated_and_left_as_it_was():
    models = {"a": nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))}
    IGExplainer(lambda x: models["a"](x)).fit(X + 1)
    assert not models["a"][0].running_mean.any()


@pytest.mark.parametrize("target", [0, "predicted"])
def test_the_curves_follow_the_class_of_a_model_with_one_column(target):
    model = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())
    explainer = IGExplainer(model, returns="probability").fit(X)
    own, second = (explainer.explain(X, target=each) for each in (target, 1))
    assert_allclose(
        metrics.deletion_score(model, X, own), metrics.deletion_score(model, X, second)
    )


class Head(nn.Linear):
    def __init__(self, n, **attributes):
        super().__init__(3, n)
        for name, value in attributes.items():
            setattr(self, name, value)


def test_the_curves_follow_values_that_were_explained_as_such():
    model = Head(3, num_classes=3)
    explanation = IGExplainer(model, returns="value", target=1).fit(X).explain(X)
    curve = metrics.deletion_curve(model, X, explanation, target=1)
    values = model(X)[:, 1].detach().numpy()
    assert_allclose(curve.probabilities[0], abs(values - values.mean()).mean(), 1e-4)


def test_the_curves_do_not_take_one_label_for_the_opposite_of_another():
    model = Head(2, loss=nn.BCEWithLogitsLoss())
    explanation = IGExplainer(model, target=1).fit(X).explain(X)
    with pytest.raises(ValueError, match="other classes than target"):
        metrics.deletion_score(model, X, explanation, target=0)


def test_a_confident_softmax_is_not_clipped_until_it_rounds():
    def model(x):
        return x.exp() / x.exp().sum(1, keepdim=True)

    explainer = IGExplainer(model, baseline="zeros").fit(X)
    explanation = explainer.explain(torch.tensor([60.0, 0, 3]), target=0, versus=1)
    assert_allclose(explanation.values, [60, 0, 0], atol=0.6)
    with pytest.warns(UserWarning) as caught:
        explainer.explain(torch.tensor([50.0, -50, 3]))
    assert any("logits are lost" in str(own.message) for own in caught)


def test_padding_to_the_longest_row_is_refused_whichever_row_is_last():
    def model(x, lengths):
        return (x * (torch.arange(3) < lengths.max())).sum(1)

    lengths = torch.tensor([3, 1] * 14 + [3, 3])
    with pytest.raises(ValueError, match="other rows of the batch"):
        IGExplainer(model, fixed="lengths").fit((X, lengths))


def test_zeros_that_leave_a_constant_flag_alone_say_so():
    rows = X, torch.ones(30, 1)
    with pytest.warns(UserWarning, match=r"\['x1'\] never change in X"):
        IGExplainer(lambda x, promo: (x * promo).sum(1), baseline="zeros").fit(rows)
    IGExplainer(lambda x, mask: (x * mask).sum(1), baseline="zeros").fit(rows)


def test_a_module_behind_the_method_of_a_plain_object_is_left_as_it_was():
    class Service:
        def __init__(self):
            self.net = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))

        def score(self, x):
            return self.net(x)

    IGExplainer((service := Service()).score).fit(X + 1)
    assert service.net.training and not service.net[0].running_mean.any()


def test_the_curves_of_one_logit_are_of_probabilities():
    model = nn.Linear(3, 1)
    nn.init.ones_(model.weight)
    explanation = IGExplainer(model, returns="logit").fit(X).explain(X)
    curve = metrics.deletion_curve(model, X, explanation, target=0)
    assert_allclose(curve.probabilities[0], 1 - model(X).sigmoid().mean().item(), 1e-5)


def test_the_curves_follow_the_head_that_was_explained():
    def heads(x):
        return {"logits": x, "aux": (-2 * x).softmax(1)}

    explanation = IGExplainer(heads, select="aux").fit(X).explain(X, target=0)
    curve = metrics.deletion_curve(heads, X, explanation, target=0)
    assert_allclose(curve.probabilities[0], heads(X)["aux"][:, 0].mean(), 1e-5)


def test_the_modules_of_a_list_are_left_as_they_were():
    nets = [nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)) for _ in range(2)]
    IGExplainer(lambda x: sum(net(x) for net in nets)).fit(X + 1)
    assert not nets[1][0].running_mean.any()
