import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import LayerIntegratedGradients
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNetRegressor
from torch import nn

from skcig import CIGExplainer, IGExplainer
from tests.engines.smooth import assert_close
from tests.libraries.network import (
    ROWS,
    B,
    V,
    W,
    X,
    centred,
    check_questions,
    explainer_of,
    integral,
    logits,
    relu_integral,
)


def module(activation, last, *after):
    first, second = nn.Linear(4, 8), nn.Linear(8, last.shape[1], bias=False)
    first.weight.data, first.bias.data = torch.tensor(W.T), torch.tensor(B)
    second.weight.data = torch.tensor(last.T)
    return nn.Sequential(first, activation, second, *after)


def classifier(*after, criterion=nn.CrossEntropyLoss):
    return NeuralNetClassifier(
        module(nn.Tanh(), V, *after), criterion=criterion, classes=[0, 1, 2]
    ).initialize()


def test_answers_every_question_and_is_left_as_it_was(capfd):
    net, seed = classifier(nn.Dropout(0.5)), torch.get_rng_state()
    explainer = explainer_of(net, target=1)
    assert explainer.stages_["engine"].iloc[-1] == "torch"
    check_questions(explainer)
    assert capfd.readouterr() == ("", "")
    assert all(part.training for part in net.module_.modules())
    assert all(parameter.grad is None for parameter in net.module_.parameters())
    assert torch.equal(torch.get_rng_state(), seed)


@pytest.mark.parametrize("as_method", [False, True])
def test_a_module_that_ends_with_softmax(as_method):
    net = classifier(nn.Softmax(dim=1), criterion=nn.NLLLoss)
    explainer = explainer_of(net.predict_proba if as_method else net, target=1)
    assert explainer.stages_["engine"].iloc[-1] == "torch"
    assert_close(explainer.transform(ROWS), integral(centred), 1e-4)


def test_a_binary_classifier_gives_its_log_odds():
    net = NeuralNetBinaryClassifier(module(nn.Tanh(), 30 * V[:, :1])).initialize()
    expected = integral(lambda X: 30 * logits(X)[:, 0])
    assert_close(explainer_of(net).transform(ROWS), expected, 1e-4)


def test_a_stack_of_relus_is_exact():
    net = NeuralNetRegressor(module(nn.ReLU(), V[:, 1:2])).initialize()
    explainer = explainer_of(net)
    assert explainer.stages_["exact"].all()
    assert_close(explainer.transform(X[:-1]), relu_integral(), 1e-5)


@pytest.mark.parametrize("casts", [True, False])
def test_a_pipeline_interpolates_its_encoded_categories(casts):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": list("uv") * 20})
    encoder = make_column_transformer(
        (StandardScaler(), ["a", "b"]), (OneHotEncoder(dtype=np.float32), ["c"])
    )
    steps = [encoder, FunctionTransformer(np.float32)] if casts else [encoder]
    net = NeuralNetRegressor(module(nn.Tanh(), V[:, :1]), max_epochs=0, verbose=0)
    model = make_pipeline(*steps, net).fit(frame, X[:, :1])
    explanation = IGExplainer(model, baseline=frame[-1:]).fit(frame).explain(frame[:3])
    Z = model[:-1].transform(frame)
    shares = integral(lambda X: logits(X)[:, 0], Z[:3], Z[-1:])
    assert_close(explanation.values, np.add.reduceat(shares, [0, 1, 2], axis=1), 1e-4)
    assert_close(explanation.outputs, model.predict(frame[:3])[:, 0], 1e-5)


def test_an_unfitted_net_is_trained_as_a_copy():
    net = NeuralNetClassifier(
        module(nn.Tanh(), V), criterion=nn.CrossEntropyLoss, max_epochs=1, verbose=0
    )
    explainer = CIGExplainer(net, target=1, n_baselines=4).fit(X, np.arange(40) % 3)
    trained = explainer.estimator_.forward(ROWS).numpy()
    assert not net.initialized_
    expected = trained[:, 1] - trained.mean(axis=1)
    assert_close(explainer.explain(ROWS).outputs, expected, 1e-5)


def test_errors_say_what_to_pass():
    with pytest.raises(ValueError, match=r"Pass X as for net\.predict"):
        IGExplainer(classifier()).fit(X[:, :3])
    with pytest.raises(ValueError, match="Encode the other columns"):
        IGExplainer(classifier()).fit(pd.DataFrame({"a": ["text"]}))


@pytest.mark.parametrize("link", [nn.Identity(), nn.Softmax(dim=1)])
def test_integer_codes_get_captums_numbers(link):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Tanh(), nn.Linear(6, 3))
    criterion = nn.CrossEntropyLoss if isinstance(link, nn.Identity) else nn.NLLLoss
    net = NeuralNetClassifier(nn.Sequential(body, link), criterion=criterion)
    codes = torch.randint(9, (40, 3))
    explainer = IGExplainer(net.initialize(), target=1, output="margin")
    explainer.fit(codes.numpy())
    commonest = codes.mode(dim=0).values[None]
    np.testing.assert_array_equal(explainer.baselines_, commonest)
    theirs = LayerIntegratedGradients(body, body[0]).attribute(codes, commonest, 1)
    assert_close(explainer.transform(codes.numpy()), theirs.sum(dim=2).detach(), 1e-4)
    with pytest.raises(ValueError, match="codes that the model knows"):
        explainer.explain([9, 0, 0])


def test_a_module_in_half_precision():
    net = classifier(nn.Softmax(dim=1), criterion=nn.NLLLoss)
    net.module_.half()
    explainer = explainer_of(net, target=1)
    assert explainer.stages_["engine"].iloc[-1] == "torch"
    assert_close(explainer.transform(ROWS), integral(centred), 0.01)


def test_the_neutral_value_can_be_the_nets_threshold():
    body = module(nn.Tanh(), V[:, :1])
    net = NeuralNetBinaryClassifier(body, threshold=0.2).initialize()
    result = CIGExplainer(net, neutral="threshold").fit(X).explain(ROWS)
    assert_close(result.base_values, np.full(3, np.log(0.2 / 0.8)), 1e-4)


@pytest.mark.parametrize(("last", "target"), [(V, 2), (V[:, :2], 1), (V[:, 2:], 1)])
def test_each_of_several_labels_has_its_own_log_odds(last, target):
    net = NeuralNetClassifier(module(nn.Tanh(), last), criterion=nn.BCEWithLogitsLoss)
    explanation = explainer_of(net.initialize(), target=target).explain(ROWS)
    alone = NeuralNetRegressor(module(nn.Tanh(), last[:, -1:])).initialize()
    expected = explainer_of(alone).explain(ROWS)
    assert_close(explanation.outputs, expected.outputs, 1e-6)
    assert_close(explanation.values, expected.values, 1e-6)


def test_a_predict_of_the_users_own_may_give_labels():
    class Net(NeuralNetClassifier):
        def predict(self, X):
            return 1 + super().predict(X)

    net = Net(module(nn.Tanh(), V), criterion=nn.CrossEntropyLoss, classes=[1, 2, 3])
    rows = X.astype(np.float32)
    explainer = IGExplainer(net.initialize(), output="probability").fit(rows)
    explanation = explainer.explain(rows)
    assert explanation.targets.tolist() == net.predict(rows).tolist()
    assert_close(explanation.outputs, net.predict_proba(rows).max(axis=1), 1e-5)


def test_a_sigmoid_for_each_label():
    net = NeuralNetClassifier(module(nn.Tanh(), V, nn.Sigmoid()), criterion=nn.BCELoss)
    rows = X.astype(np.float32)
    explainer = IGExplainer(net.initialize(), target=1, output="probability").fit(rows)
    own = net.predict_proba(rows)[:, 1, 1]
    assert_close(explainer.explain(rows).outputs, own, 1e-5)
