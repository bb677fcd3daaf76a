"""What is explained is the call that the user makes, whatever else a model offers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, metrics
from skcig._model.staleness import check_unchanged

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
WEIGHTS = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_a_function_that_prepares_only_frames_gets_frames():
    def predict(rows):
        if isinstance(rows, pd.DataFrame):
            rows = torch.tensor(rows[["c", "a", "b"]].to_numpy(np.float32))
        return rows @ WEIGHTS

    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    values = IGExplainer(predict, baseline="zeros").fit_transform(frame)
    assert_allclose(values, X * [2, 3, 1], atol=1e-4)


def test_a_module_that_is_an_estimator_is_explained_by_its_predict():
    class Scaled(nn.Module, RegressorMixin, BaseEstimator):
        def forward(self, x):
            return x @ WEIGHTS

        def fit(self, X, y=None):
            self.scale_ = 100
            return self

        def predict(self, X):
            return self.scale_ * self(torch.tensor(X).float()).detach().numpy()

    values = IGExplainer(Scaled().fit(X), baseline="zeros").fit_transform(X)
    assert_allclose(values, X * [100, 200, 300], atol=1e-2)


def test_an_eval_that_cannot_be_undone_is_left_to_the_user():
    class Linked(nn.Linear):
        def eval(self):
            self.bias.data += 1
            return super().eval()

    module = Linked(3, 1)
    with pytest.raises(ValueError, match=r"Call model.eval\(\) first"):
        IGExplainer(module).fit(X)
    assert IGExplainer(module.eval()).fit(X).engine_ == "torch"


def test_threads_take_turns_in_a_module_that_keeps_its_tensors():
    class Centred(nn.Module):
        meeting = None

        def forward(self, x):
            self.mean = x.mean(dim=1)
            if self.meeting is not None:  # let any other thread overwrite it
                try:
                    self.meeting.wait(0.05)
                except threading.BrokenBarrierError:
                    self.meeting = None
            return self.mean

    explainer = IGExplainer(module := Centred(), baseline="zeros").fit(X)
    check_unchanged(explainer._model)
    module.meeting = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        means = list(pool.map(explainer._model.answers, (X[:2], X[2:4])))
    assert_allclose(np.ravel(means), X[:4].mean(axis=1), atol=1e-6)


def test_a_whole_number_that_is_cut_into_buckets_stays_a_quantity():
    class Buckets(nn.Embedding):
        def forward(self, x):
            bucket = torch.bucketize(x[:, 0].contiguous(), torch.tensor([10.0, 30.0]))
            return super().forward(bucket)[:, 0] + x[:, 0]

    module, rows = Buckets(3, 1), np.c_[np.arange(40), X[:, 0]]
    assert_allclose(IGExplainer(module).fit(rows).baselines_[0, 0], 19.5)
    assert DFAXExplainer(module).fit(rows).bandwidth_[0] > 0


def test_only_hugging_faces_names_are_held_and_a_mask_of_inputs_is_refused():
    def clicks(price, ad_position_ids):
        return price.sum(1) * ad_position_ids

    inputs = torch.tensor(X), torch.arange(40.0)
    assert IGExplainer(clicks).fit(inputs).fixed_ == []
    with pytest.raises(ValueError, match="fixed takes names or positions"):
        IGExplainer(clicks, fixed=[False, True]).fit(inputs)


def test_ids_whose_rare_ones_share_a_vector_stay_codes():
    class Shops(nn.Embedding):
        def forward(self, x):
            return super().forward(x[:, 0].long().clamp(max=5))[:, 0] + x[:, 1]

    ids = np.r_[[2] * 15, range(5), range(100, 120)]
    assert IGExplainer(Shops(6, 1)).fit(np.c_[ids, X[:, 0]]).baselines_[0, 0] == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_hides_no_column_without_a_gradient(dtype):
    class Regions(nn.Linear):
        def forward(self, x):
            effects = x.new_tensor([0, 0.25, -0.25])
            return 10 + 0 * super().forward(x)[:, 0] + x[:, 0] + effects[x[:, 1].long()]

    rows = np.c_[X[:, 0], np.arange(40) % 3]
    with pytest.warns(UserWarning, match="black box is used"):
        explainer = IGExplainer(Regions(2, 1).to(dtype), baseline="zeros").fit(rows)
    assert_allclose(explainer.transform([[0, 1], [0, 2]]), [[0, 0.25], [0, -0.25]])


def test_zeros_move_an_input_that_fit_saw_constant():
    inputs = torch.tensor(X), torch.full((40, 2), 3.0)
    explainer = IGExplainer(lambda a, b: a.sum(1) + b.sum(1), baseline="zeros")
    assert_allclose(explainer.fit_transform(inputs)[:, 3:], 3, atol=1e-5)


def test_the_config_of_an_encoder_does_not_describe_another_head():
    module = nn.Linear(3, 3)
    module.config = SimpleNamespace(
        problem_type="multi_label_classification", num_labels=6
    )
    explainer = IGExplainer(module, returns="logit", output="probability", target=0)
    own = module(torch.tensor(X)).softmax(1)[:, 0].detach()
    assert_allclose(explainer.fit(X).explain(X).outputs, own, atol=1e-6)


def test_a_module_that_prepares_frames_in_its_own_way_is_refused_with_a_cure():
    class Reorders(nn.Module):
        def forward(self, rows):
            if isinstance(rows, pd.DataFrame):
                rows = torch.tensor(rows[["c", "a", "b"]].to_numpy(np.float32))
            return rows @ WEIGHTS

    frame, model = pd.DataFrame(X, columns=["a", "b", "c"]), Reorders()
    with pytest.raises(ValueError, match=r"otherwise for X as it is.*NumPy array"):
        IGExplainer(model).fit(frame)
    values = IGExplainer(
        lambda X: model(X).detach().numpy(), baseline="zeros"
    ).fit_transform(frame)
    assert_allclose(values, X * [2, 3, 1], atol=1e-4)


def test_a_function_of_several_inputs_that_scales_only_arrays_is_refused():
    def predict(pixels, others):
        if not torch.is_tensor(pixels):
            pixels, others = torch.tensor(pixels / 255), torch.tensor(others)
        return pixels.float() @ WEIGHTS + others.sum(1)

    with pytest.raises(ValueError, match="otherwise for X as it is"):
        IGExplainer(predict).fit((X, X[:, :2]))
    tensors = torch.tensor(X), torch.tensor(X[:, :2])
    values = IGExplainer(predict, baseline="zeros").fit_transform(tensors)
    assert_allclose(values, np.c_[X * [1, 2, 3], X[:, :2]], atol=1e-4)


def test_the_curves_warn_that_they_cannot_follow_a_select_that_is_a_function():
    class Heads(nn.Module):
        def forward(self, rows):
            return {"logits": rows, "other": -rows}

    model = Heads()
    explainer = IGExplainer(model, select=lambda own: own["other"], returns="logit")
    explanation = explainer.fit(X).explain(X, target=1)
    with pytest.warns(UserWarning, match="what a function picked"):
        metrics.deletion_curve(model, X, explanation, target=1)


class Labels(nn.Module):
    def __init__(self, columns):
        super().__init__()
        self.columns, self.loss = columns, nn.BCEWithLogitsLoss()

    def forward(self, rows):
        return 3 * rows[:, self.columns]


def test_labels_with_a_logit_each_are_not_classes_to_choose_among():
    model, on = Labels([0, 1, 2]), X > 0
    assert_allclose(
        DFAXExplainer(model, target=(1, 1)).fit_transform(X),
        DFAXExplainer(target=1).fit_transform(X, 1 * on[:, 1]),
    )
    explainer = CIGExplainer(model, target=1, neutral="outcome").fit(X, on)
    assert_allclose(explainer.neutral_, on.mean(axis=0), atol=1e-6)


def test_one_logit_gets_the_log_loss_if_it_is_declared_and_else_a_warning():
    y = X[:, 1] > 0
    losses = IGExplainer(Labels([1])).fit(X).explain_loss(X, y).outputs
    assert_allclose(losses, np.log1p(np.exp(-3 * abs(X[:, 1]))), atol=1e-6)
    with pytest.warns(UserWarning, match="returns='logit'"):
        IGExplainer(lambda X: 3 * X[:, 1]).fit(X).explain_loss(X, y)


@pytest.mark.parametrize("numbering", [[0, 1, 2, 3], [0, 2, 3, 1]])
@pytest.mark.parametrize("second", ["number", "code"])
def test_codes_behind_a_function_of_arrays_flip(numbering, second):
    code, rng = np.array(numbering), np.random.default_rng(0)
    effects = np.array([1.0, -8, -7, 2])[np.argsort(code)]

    def predict(rows):
        other = (
            rows[:, 1] if second == "number" else np.arange(9)[rows[:, 1].astype(int)]
        )
        return effects[rows[:, 0].astype(int)] * other

    data = np.c_[rng.choice(code, 200, p=[0.6, 0.1, 0.1, 0.2]), rng.integers(1, 5, 200)]
    explainer = IGExplainer(predict, baseline=[code[0], 1]).fit(data * 1.0)
    assert_allclose(explainer.explain([code[3], 3]).values, [2, 3], atol=0.02)
    assert IGExplainer(predict).fit(data * 1.0).baselines_[0, 0] == code[0]


def test_a_module_of_codes_alone_may_cast_them():
    class Casts(nn.Module):
        def forward(self, rows):
            return nn.functional.one_hot(rows.long(), 3).float().matmul(WEIGHTS).prod(1)

    codes = np.random.default_rng(0).choice(3, (90, 2), p=[0.3, 0.1, 0.6])
    with pytest.warns(UserWarning, match="black box"):
        assert (IGExplainer(Casts()).fit(codes).baselines_ == 2).all()


@pytest.mark.parametrize("link", [torch.sigmoid, lambda own: own.softmax(1)])
def test_probabilities_that_are_called_logits_are_warned_of(link):
    with pytest.warns(UserWarning, match="all lie between 0 and 1"):
        IGExplainer(lambda rows: link(rows * WEIGHTS), returns="logit").fit(X)


def test_another_model_whose_link_is_not_seen_is_warned_of():
    explainer = IGExplainer(lambda rows: rows @ WEIGHTS, returns="logit").fit(X)
    with pytest.warns(UserWarning, match="taken for probabilities"):
        explainer.for_model(lambda rows: 0.5 + rows @ WEIGHTS / 50)


def test_labels_in_a_batch_and_items_for_star_args_are_warned_of():
    class Forced(nn.Module):
        def forward(self, x, labels=None):
            return x.sum(1) if labels is None else labels

    class Star(nn.Module):
        def forward(self, *inputs):
            return sum(own.sum(1) for own in inputs)

    rows = torch.tensor(X)
    with pytest.warns(UserWarning, match="If it is the outcome, leave it out"):
        IGExplainer(Forced()).fit({"x": rows, "labels": rows[:, 0]})
    with pytest.warns(UserWarning, match="Item 1 of each batch"):
        IGExplainer(Star()).fit(TensorDataset(rows, rows[:, :2], rows[:, 0]))


@pytest.mark.parametrize("detaches", [False, True])
def test_an_embedding_may_be_detached_and_stand_beside_missing_values(detaches):
    table = nn.Embedding(3, 1)

    def model(rows):
        vectors = table(rows[:, 0].long())[:, 0]
        if detaches:
            return vectors.detach()
        return vectors + 2 * rows[:, 1].nan_to_num()

    rows = np.c_[np.arange(40) % 3, X[:, 0]].astype(np.float32)
    rows[5::10, 1] = 0 if detaches else np.nan
    explainer = IGExplainer(model, baseline="zeros").fit(torch.tensor(rows))
    assert explainer.engine_ == "torch"
    vectors = table.weight.detach().numpy()[:, 0]
    expected = np.c_[vectors - vectors[0], 2 * rows[:3, 1] * (not detaches)]
    assert_allclose(explainer.transform(rows[:3]), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["clips", "caps", "rounds", "nearest"])
def test_cast_codes_are_found_whatever_else_the_function_does(kind, monkeypatch):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=12)
    data = np.c_[rng.integers(12, size=300), rng.normal(size=300)]

    def predict(rows):
        codes = (
            (rows[:, 0] + 0.5 * (kind == "nearest"))
            .astype(int)
            .clip(max=7 if kind == "caps" else None)
        )
        output = effects[codes] + rows[:, 1]
        return {"clips": output.clip(-0.7), "rounds": output.round(2)}.get(kind, output)

    start = IGExplainer(predict).fit(data).baselines_[0, 0]
    assert start == np.bincount(data[:, 0].astype(int)).argmax()
    if kind == "clips":
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        with pytest.warns(UserWarning, match=r"whole number of its columns \[0\]"):
            IGExplainer(predict).fit(data)


def test_a_step_for_frames_that_only_rare_rows_meet_is_noticed_on_those():
    def predict(rows):
        if isinstance(rows, pd.DataFrame):
            rows = torch.tensor(rows.clip(-5, 5).to_numpy(np.float32))
        return rows @ WEIGHTS

    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    explainer = IGExplainer(predict, baseline="zeros").fit(frame)
    assert_allclose(explainer.explain(frame.iloc[:, ::-1]).values, X * [1, 2, 3], 1e-4)
    with pytest.raises(ValueError, match="otherwise for X as it is"):
        explainer.explain(frame.assign(b=[*X[1:, 1], 30]))


def test_sigmoids_that_add_up_to_one_in_fit_are_no_softmax():
    explainer = IGExplainer(
        lambda rows: torch.sigmoid(24 * rows - 12), baseline="zeros", target=0
    )
    explainer.set_params(returns="probability", output="probability").fit(torch.eye(3))
    assert_allclose(
        explainer.transform(torch.tensor([[1.0, 1, 0]])), [[1, 0, 0]], atol=1e-3
    )


def test_codes_with_gaps_start_from_the_commonest():
    table = nn.Embedding(10, 1)
    rows = np.c_[np.resize([1, 1, 9, 1, np.nan], 40), X[:, 0]].astype(np.float32)
    explainer = IGExplainer(
        lambda rows: table(rows[:, 0].nan_to_num().long())[:, 0] * rows[:, 1]
    )
    assert explainer.fit(torch.tensor(rows)).baselines_[0, 0] == 1


def test_a_loader_that_leaves_its_order_late_is_paired_with_nothing():
    order = [*range(30), *range(39, 29, -1)]
    loader = DataLoader(TensorDataset(torch.tensor(X)), sampler=order)
    explainer = IGExplainer(nn.Linear(3, 1)).fit(X)
    with pytest.raises(ValueError, match="dataset"):
        explainer.explain_loss(loader, X[:, 0])


def test_the_baseline_of_a_dict_of_several_moving_inputs_is_no_tuple():
    def model(a, b, attention_mask):
        return ((a + 2 * b) * attention_mask).sum(1)

    rows = torch.tensor(X)
    inputs = {"b": rows, "a": -rows, "attention_mask": torch.ones(40, 3)}
    with pytest.raises(ValueError, match="must be a dict"):
        IGExplainer(model, baseline=(rows[:1], rows[1:2])).fit(inputs)


def test_a_function_that_takes_only_integers_gets_a_baseline_of_those():
    table, ids = nn.Embedding(9, 1), np.random.default_rng(0).integers(9, size=(50, 3))

    def predict(rows):
        return table(torch.tensor(np.asarray(rows))).sum((1, 2)).detach().numpy()

    explainer = IGExplainer(predict).fit(ids)
    vectors = table.weight.detach().numpy()[:, 0]
    expected = vectors[ids] - vectors[explainer.baselines_]
    assert_allclose(explainer.transform(ids), expected, atol=1e-5)
