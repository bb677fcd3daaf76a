"""What could be paired in two ways is refused, with the cure."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, metrics

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=[*"abc"])
Y = X @ [1, 2, 3]


def test_a_shuffling_loader_is_paired_with_nothing():
    rows = torch.tensor(X.to_numpy(), dtype=torch.float32)
    shuffled, ordered = (
        DataLoader(TensorDataset(rows), 16, shuffle=s) for s in (True, False)
    )
    explainer = IGExplainer(torch.nn.Linear(3, 1)).fit(shuffled)
    assert not explainer.explain_change(ordered, rows).values.any()
    for call in (
        lambda: explainer.explain_loss(shuffled, Y),
        lambda: explainer.explain_change(shuffled, rows),
        lambda: explainer.explain_change(rows, shuffled),
        lambda: explainer.fit(shuffled, sample_weight=np.arange(60)),
    ):
        with pytest.raises(ValueError, match="shuffle=False"):
            call()


@pytest.mark.parametrize(
    "order",
    [
        {"shuffle": True, "batch_size": 16},
        {"sampler": DistributedSampler(range(60), 1, 0)},
    ],
)
def test_nor_is_what_was_explained_from_it(order):
    rows, model = torch.tensor(X.to_numpy(), dtype=torch.float32), torch.nn.Linear(3, 1)
    loader = DataLoader(TensorDataset(rows), **order)
    explainer = IGExplainer(model).fit(rows)
    ordered, shuffled = explainer.explain(rows), explainer.explain(loader)
    for call in (
        lambda: shuffled.summary(by=np.arange(60) % 2),
        lambda: shuffled[:9].mean(np.arange(9)),
        lambda: shuffled - ordered,
        lambda: ordered + shuffled,
        lambda: metrics.agreement(ordered.values, shuffled),
        lambda: metrics.deletion_score(model, rows, shuffled),
        lambda: metrics.deletion_score(model, loader, ordered.values),
    ):
        with pytest.raises(ValueError, match="shuffle=False"):
            call()
    assert not (shuffled - shuffled).values.any()
    assert np.allclose(shuffled.importance(), ordered.importance())
    chosen = explainer.explain(DataLoader(TensorDataset(rows), sampler=[5, 2]))
    assert np.allclose((chosen - ordered[[5, 2]]).values, 0)


def test_an_integer_that_labels_another_column_is_no_position():
    frame = X.set_axis([1, 2, 3], axis=1)
    model = LinearRegression().fit(frame, Y)
    explanation = IGExplainer(model).fit(frame).explain(frame)
    assert "1" not in explanation.top(2, exclude=["1"])["feature"].tolist()
    for call in (
        lambda: CIGExplainer(model, context=1).fit(frame),
        lambda: explanation.top(2, exclude=[1]),
        lambda: explanation.group({"both": [1, 2]}),
    ):
        with pytest.raises(ValueError, match="Name columns as text, such as '1'"):
            call()


def test_a_change_between_frames_in_two_orders_needs_names():
    explainer = IGExplainer(LinearRegression()).fit(X.to_numpy(), Y)
    with pytest.raises(ValueError, match="columns in different orders"):
        explainer.explain_change(X, X[[*"cba"]])


def test_numbers_do_not_pass_for_durations():
    frame = X.assign(c=pd.to_timedelta(X["c"], unit="D"))
    explainer = DFAXExplainer().fit(frame, Y)
    assert not explainer.transform(frame.assign(c=np.nan))[:, 2].any()
    with pytest.raises(ValueError, match=r"'c' held durations.*to_timedelta"):
        explainer.transform(X)


def test_the_curves_take_neither_moved_features_nor_a_loss():
    explainer = IGExplainer(LinearRegression().fit(X, Y)).fit(X)
    for attributions, cause in (
        (explainer.explain(X).group({"C": ["c"]}), "in another place"),
        (explainer.explain_loss(X, Y), "explains a loss"),
    ):
        with pytest.raises(ValueError, match=cause):
            metrics.deletion_score(explainer.estimator_, X, attributions)


def test_a_method_with_options_bound_to_it_warns_of_its_labels_as_the_method_does():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    model = LogisticRegression().fit(rows, 1 + (rows[:, 0] > 0))
    with pytest.warns(UserWarning, match="1 stands for the label 2"):
        IGExplainer(partial(model.predict_proba), target=1).fit(rows)
