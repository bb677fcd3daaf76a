"""What is explained, for each kind of model and each value of ``output``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skcig import CIGExplainer, IGExplainer
from tests.datasets import ames
from tests.oracles import staircase
from tests.pipelines import preprocessing

X, THREE = make_classification(
    300, 5, n_informative=4, n_redundant=0, n_classes=3, class_sep=0.5, random_state=0
)
TWO = THREE == 1
COUNTS = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2 + X[:, 1] / 3)) + 1.0
BASELINES, WEIGHTS = X[20:24], np.full(4, 0.25)


def centred(logits):
    return logits - logits.mean(axis=1, keepdims=True)


def assert_explains(function, model, *, versus=None, **options):
    explainer = IGExplainer(model, baseline=BASELINES, **options).fit(X)
    explanation = explainer.explain(X[:3], versus=versus)
    expected = [staircase(function, x, BASELINES, WEIGHTS) for x in X[:3]]
    assert_allclose(explanation.outputs, function(X[:3]), atol=1e-10)
    assert_allclose(explanation.residuals, 0, atol=1e-9)
    assert_allclose(explanation.values, expected, atol=2e-4 * np.abs(expected).max())
    return explainer


def test_a_binary_linear_classifier():
    model = LogisticRegression().fit(X, TWO)
    assert assert_explains(model.decision_function, model).engine_ == "linear"
    assert_explains(lambda X: -model.decision_function(X), model, target=False)
    for k in (0, 1):
        assert_explains(
            lambda X, k=k: model.predict_proba(X)[:, k],
            model,
            output="probability",
            target=bool(k),
        )


def test_a_linear_classifier_of_three_classes():
    model = LogisticRegression().fit(X, THREE)
    margin = model.decision_function
    assert_explains(lambda X: centred(margin(X))[:, 2], model, target=2)
    assert_explains(lambda X: margin(X) @ [-1, 0, 1], model, target=2, versus=0)
    assert_explains(
        lambda X: model.predict_proba(X)[:, 1], model, target=1, output="probability"
    )
    assert_explains(lambda X: margin(X)[:, 1], model, target=1, output="margin")


def test_the_default_target_is_each_rows_predicted_class():
    model = LogisticRegression().fit(X, np.array(["a", "b", "c"])[THREE])
    explainer = CIGExplainer(model).fit(X)
    explanation = explainer.explain(X)
    assert_array_equal(explanation.targets, model.predict(X))
    per_row = explainer.explain(X, target=model.predict(X))
    assert_allclose(per_row.values, explanation.values)


@pytest.mark.parametrize("labels", [("bad", "good"), (False, True), (1, 2)])
def test_labels_are_carried_through_and_signs_flip(labels):
    model = LogisticRegression().fit(X, np.array(labels)[TWO.astype(int)])
    explainer = CIGExplainer(model).fit(X)
    second, first = explainer.explain(X[0]), explainer.explain(X[0], target=labels[0])
    assert (first.targets, second.targets) == labels
    assert_allclose(first.values, -second.values)
    assert first.base_values == pytest.approx(-second.base_values)


def test_log_links_are_explained_in_the_users_units():
    poisson = PoissonRegressor(alpha=0.01).fit(X, COUNTS)
    assert assert_explains(poisson.predict, poisson).engine_ == "linear"
    assert_explains(lambda X: np.log(poisson.predict(X)), poisson, output="margin")
    margin = CIGExplainer(poisson, output="margin").fit(X)
    assert margin.neutral_ == pytest.approx(poisson.predict(X).mean())
    assert margin.explain(X[0]).base_values == pytest.approx(np.log(margin.neutral_))


def test_nested_target_transforms():
    scaled = TransformedTargetRegressor(PLSRegression(), transformer=StandardScaler())
    model = TransformedTargetRegressor(scaled, func=np.log, inverse_func=np.exp)
    assert assert_explains(model.fit(X, COUNTS).predict, model).engine_ == "linear"


def test_a_target_transform_that_mixes_outputs():
    model = TransformedTargetRegressor(Ridge(), transformer=PCA())
    model.fit(X, np.column_stack([COUNTS, COUNTS + X[:, 2]]))
    with pytest.warns(UserWarning, match="black box"):
        assert_explains(lambda X: model.predict(X)[:, 1], model, target=1)


def test_a_log_target_adds_up_in_dollars():
    X, price = ames()
    model = TransformedTargetRegressor(
        make_pipeline(preprocessing(), Ridge()), func=np.log, inverse_func=np.exp
    ).fit(X, price)
    explanation = CIGExplainer(model).fit(X).explain(X.iloc[:50])
    gaps = model.predict(X.iloc[:50]) - model.predict(X).mean()
    assert_allclose(explanation.values.sum(axis=1), gaps, atol=1e-5)


def test_one_of_several_outputs_must_be_named():
    model = Ridge().fit(X, np.column_stack([COUNTS, X[:, 2] + X[:, 3]]))
    assert_explains(lambda X: model.predict(X)[:, 1], model, target=1)
    explainer = CIGExplainer(model).fit(X)
    assert_allclose(explainer.neutral_, model.predict(X).mean(axis=0))
    with pytest.raises(ValueError, match=r"2 output.*target"):
        explainer.transform(X)


def test_probabilities_of_zero_and_one_have_finite_logits():
    model = RandomForestClassifier(5, random_state=0).fit(X, TWO)
    p = model.predict_proba(X)[:, 1]
    explainer = CIGExplainer(model, smoothing=0.02).fit(X)
    explanation = explainer.explain(X)
    assert {0, 1} <= set(p)
    assert_allclose(explanation.outputs, logit(0.98 * p + 0.01))
    assert_allclose(explanation.base_values, logit(0.98 * p.mean() + 0.01))
    assert explainer.neutral_ == pytest.approx(p.mean())


def test_a_saturated_network_keeps_its_own_margin():
    model = MLPClassifier((5,), max_iter=20, random_state=0).fit(X, TWO)
    (W1, W2), (b1, b2) = model.coefs_, model.intercepts_
    far = 1000 * X[:5]
    outputs = IGExplainer(model).fit(X).explain(far).outputs
    assert_allclose(outputs, (np.maximum(far @ W1 + b1, 0) @ W2 + b2)[:, 0])
    assert model.out_activation_ == "logistic"


def test_a_margin_that_is_half_the_log_odds():
    model = GradientBoostingClassifier(loss="exponential", n_estimators=10).fit(X, TWO)
    outputs = IGExplainer(model).fit(X).explain(X).outputs
    assert_allclose(outputs, logit(model.predict_proba(X)[:, 1]))


COEF = np.random.default_rng(1).normal(size=(5, 3))


def test_what_a_callable_returns():
    one = {"returns": "logit", "output": "probability"}
    assert_explains(lambda X: expit(X @ COEF[:, 0]), lambda X: X @ COEF[:, 0], **one)
    with pytest.warns(UserWarning, match="taken for the logits"):
        assert_explains(lambda X: centred(X @ COEF)[:, 0], lambda X: X @ COEF, target=0)
    assert_explains(
        lambda X: X @ COEF @ [-1, 1, 0], lambda X: X @ COEF[:, :2], returns="logit"
    )
    assert_explains(
        lambda X: X @ COEF[:, 2], lambda X: X @ COEF, returns="value", target=2
    )
    explainer = IGExplainer(lambda X: softmax(X @ COEF, axis=1), target=0).fit(X)
    assert_allclose(explainer.explain(X[:3]).outputs, centred(X[:3] @ COEF)[:, 0])


def test_a_duck_typed_model():
    class Duck:
        def fit(self, X, y):
            raise AssertionError("never called")

        def predict(self, X):
            return X[:, 0] * X[:, 1]

    assert_explains(Duck().predict, Duck())


@pytest.mark.parametrize(
    "model",
    [OutputCodeClassifier(LogisticRegression()), SVC(decision_function_shape="ovo")],
)
def test_a_classifier_with_no_score_for_each_class_points_to_dfax(model):
    with pytest.raises(ValueError, match="DFAXExplainer"):
        CIGExplainer(model).fit(X, THREE)
