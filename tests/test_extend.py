"""Models that skcig does not know, described by their users."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge

from skcig import IGExplainer, extend
from skcig._engines.links import Rowwise, Softmax
from skcig._model.registry import REGISTRATIONS
from skcig.extend import (
    Beside,
    Chain,
    Columnwise,
    Differentiable,
    Linear,
    Link,
    Model,
    Passthrough,
    Sum,
    Tree,
    Trees,
)
from tests.oracles import staircase
from tests.reading.data import X, error, explain, y


@pytest.fixture(autouse=True)
def own_registry():
    before = list(REGISTRATIONS)
    yield
    REGISTRATIONS[:] = before


class Formula(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return self.function(X)


def described(function, description):
    extend.register(Formula, lambda model, X: description)
    return Formula(function).fit(X, y)


def stump(column, low=1.0, high=3.0):
    return Tree(
        [1, -1, -1], [2, -1, -1], [column] * 3, [2.0] * 3, [0] * 3, [0, low, high]
    )


def steps(X, column):
    return np.where(X[:, column] <= 2, 1.0, 3.0)


def waves(X):
    return np.sin(X).sum(axis=1)


def linearise(X):
    return waves(X), lambda weights: np.cos(X) * weights[:, None]


W, RIDGE = np.array([1.0, -2.0, 0.5, 0.0]), Ridge().fit(X[:, :2], y)
CASES = {
    "linear": (lambda X: X @ W + 3, Linear(W, 3)),
    "trees": (lambda X: 1 + steps(X, 0) + steps(X, 2), Trees([stump(0), stump(2)], 1)),
    "gradient": (waves, Differentiable(linearise)),
    "columnwise": (
        lambda X: X[:, ::-1] ** 2 @ W,
        Chain([Columnwise(lambda X: X[:, ::-1] ** 2, [3, 2, 1, 0]), Linear(W)]),
    ),
    "link": (
        lambda X: np.exp(X @ W),
        Chain([Linear(W), Link(np.exp, elementwise=True, smooth=True)]),
    ),
    "sum": (
        lambda X: 2 * steps(X, 1) - RIDGE.predict(X[:, :2]),
        Sum([Trees([stump(1)]), Model(RIDGE, columns=[0, 1])], [2, -1]),
    ),
    "product": (
        lambda X: steps(X, 1) * waves(X),
        Chain(
            [
                Beside([Trees([stump(1)]), Differentiable(linearise)]),
                Link(lambda S: S[:, :1] * S[:, 1:]),
            ]
        ),
    ),
    "passthrough": (
        lambda X: waves(np.column_stack([X, X @ W])),
        Chain([Beside([Passthrough(), Linear(W)]), Differentiable(linearise)]),
    ),
}


@pytest.mark.parametrize(("function", "description"), CASES.values(), ids=CASES)
def test_a_description_gives_the_integrated_gradients(function, description):
    model = described(function, description)
    explainer, values = explain(model)
    assert "blackbox" not in set(explainer.stages_["engine"])
    expected = [
        staircase(function, x, X[-8:], np.full(8, 1 / 8), n_steps=2001) for x in X[:3]
    ]
    assert error(values, expected) < 1e-3
    assert extend.check_reader(model, X).equals(explainer.stages_)


def test_a_described_model_is_read_inside_other_models():
    model = VotingRegressor(
        [("own", described(*CASES["trees"])), ("ridge", Ridge())]
    ).fit(X, y)
    assert explain(model)[0].stages_["engine"].tolist() == [
        "composed",
        "trees",
        "linear",
    ]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (Linear(2 * W), "differs from the model"),
        (Linear(W[:3]), "do not fit its input"),
        (Linear(np.eye(4)), "parameters give 4"),
        (Trees([stump(7)]), "column that X lacks"),
        (Trees([Tree([0], [0], [0], [0.0], [0], [0.0])]), "one parent"),
        ({"predict_proba": Linear(W)}, "does not describe predict"),
    ],
)
def test_a_wrong_description_goes_to_the_black_box(description, message):
    model = described(lambda X: X @ W, description)
    with pytest.warns(UserWarning, match=message):
        _, values = explain(model)
    assert_allclose(values, W * (X[:3] - X[-8:].mean(axis=0)), atol=1e-10)
    with pytest.raises(AssertionError, match=message):
        extend.check_reader(model, X)


def test_the_check_finds_credit_in_the_wrong_column_and_a_rare_difference():
    swapped = Chain([Columnwise(lambda X: X, [1, 0, 2, 3]), Linear(W)])
    with pytest.raises(AssertionError, match="not its attributions"):
        extend.check_reader(described(lambda X: X @ W, swapped), X)
    rare = described(lambda X: X @ W + (X[:, 3] > 5), Linear(W))
    with pytest.raises(AssertionError, match=r"1 rows of X.*\[4\]"):
        extend.check_reader(rare, X + 9 * np.outer(np.arange(400) == 4, [0, 0, 0, 1]))


def test_a_stored_explainer_gains_an_engine_or_says_that_it_lost_one():
    model = Formula(waves).fit(X, y)
    black_box, values = explain(model)
    stored = pickle.dumps(black_box)
    extend.register(Formula, lambda model, X: Differentiable(linearise))
    loaded = pickle.loads(stored)
    assert loaded.engine_ == "gradient"
    np.testing.assert_allclose(loaded.transform(X[:3]), values, atol=1e-12)
    stored = pickle.dumps(explain(model)[0])
    del REGISTRATIONS[0]
    with pytest.warns(UserWarning, match="register it in this process"):
        pickle.loads(stored).transform(X[:3])


class Tariff:
    """A model with a log link, and none of scikit-learn's methods."""

    def __init__(self, cap=np.inf):
        self.cap = cap

    def rate(self, X):
        return np.minimum(np.exp(0.3 * X @ W), self.cap)


def read_tariff(model, X):
    return Chain([Linear(0.3 * W), Link(np.exp, elementwise=True, smooth=True)])


def test_a_model_without_predict_is_called_as_registered():
    extend.register(Tariff, read_tariff, predict=Tariff.rate)
    explainer = IGExplainer(Tariff(), baseline="zeros").fit(X)
    assert explainer.engine_ == "composed"
    np.testing.assert_array_equal(explainer.explain(X).outputs, Tariff().rate(X))


def test_a_registered_classifier_keeps_its_labels():
    class Screen:
        classes_ = np.array(["pass", "fail"])

    extend.register(Screen, lambda model, X: Linear(W), lambda model, X: expit(X @ W))
    explanation = IGExplainer(Screen(), baseline="zeros").fit(X).explain(X[:3])
    assert list(explanation.targets) == ["fail"] * 3
    np.testing.assert_allclose(explanation.values, X[:3] * W, atol=1e-9)


@pytest.mark.parametrize(
    ("link", "inverse"), [(np.exp, np.log), (np.arctan, np.tan)], ids=["exp", "arctan"]
)
def test_a_registered_regressors_margin_comes_before_its_last_link(link, inverse):
    description = Chain([Linear(0.3 * W), Link(link, elementwise=True)])
    model = described(lambda X: link(0.3 * X @ W), description)
    explanation = (
        IGExplainer(model, baseline="zeros", output="margin").fit(X).explain(X)
    )
    np.testing.assert_allclose(
        explanation.outputs, inverse(model.predict(X)), atol=1e-9
    )
    np.testing.assert_allclose(explanation.values, 0.3 * X * W, atol=1e-12)


def test_a_margin_that_does_not_lead_to_the_prediction_is_refused():
    extend.register(Tariff, read_tariff, predict=Tariff.rate)
    explainer = IGExplainer(Tariff(cap=1e4), output="margin").fit(X)
    with pytest.raises(ValueError, match="does not give its predictions"):
        explainer.explain(40 * np.sign(W))


def test_a_reader_can_decline_with_a_reason():
    def read(model, X):
        raise extend.UnsupportedModelError("its rates are capped")

    extend.register(Tariff, read, predict=Tariff.rate)
    with pytest.warns(UserWarning, match="black box is used, because its rates are"):
        assert IGExplainer(Tariff()).fit(X).engine_ == "blackbox"


def test_a_smooth_function_of_several_scores_is_integrated_finely():
    start, end = np.random.default_rng(0).normal(0, 2, (2, 5, 3))
    link, contrast = Softmax(), np.tile([1.0, 0, 0], (5, 1))
    slopes = Rowwise(link, is_smooth=True).mean_slope(start, end, contrast)
    assert_allclose(slopes, link.mean_slope(start, end, contrast), atol=1e-6)
