"""Which class a column or a label stands for, where the model does not list them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import SVC, LinearSVC

from skcig import CIGExplainer, DFAXExplainer, IGExplainer

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
RATINGS = 1 + np.digitize(X[:, 0] + rng.normal(size=120) / 2, [-0.5, 0.5])
RATER = LogisticRegression().fit(X, RATINGS)


@pytest.mark.parametrize(
    "function",
    [
        RATER.predict_proba,
        lambda X: pd.DataFrame(RATER.predict_proba(X), columns=RATER.classes_),
    ],
)
def test_a_position_that_is_another_columns_label_warns(function):
    with pytest.warns(UserWarning, match="1 stands for the label 2"):
        IGExplainer(function).fit(X)


@pytest.mark.parametrize("labels", [(0, 1), ("refuse", "accept")])
def test_the_threshold_of_a_model_that_lists_no_classes(labels):
    inner = LogisticRegression().fit(X, RATINGS > 1)

    class Wrapper:
        predict_proba = staticmethod(inner.predict_proba)

        def predict(self, X):
            return np.take(labels, self.predict_proba(X)[:, 1] > 0.2)

    explainer = CIGExplainer(Wrapper(), neutral="threshold").fit(X)
    assert explainer.neutral_ == pytest.approx(0.2, abs=0.02)
    is_second = Wrapper().predict(X) == labels[1]
    assert_array_equal(DFAXExplainer(Wrapper()).fit(X).explain(X).targets, is_second)


def test_scores_of_pairs_behind_a_wrapper_are_not_taken_for_classes():
    pairs = SVC(kernel="linear", decision_function_shape="ovo")
    with pytest.raises(ValueError, match="a value for each class"):
        IGExplainer(RFE(pairs, n_features_to_select=2).fit(X, RATINGS)).fit(X)


def test_a_centred_decision_value_says_so():
    model = LinearSVC().fit(X, RATINGS)
    centred = IGExplainer(model).fit(X).explain(X, target=2)
    scores = model.decision_function(X)
    assert centred.output_name == "centred decision value"
    assert_allclose(centred.outputs, scores[:, 1] - scores.mean(axis=1))


def test_labels_that_are_other_columns_positions_warn():
    inner = LogisticRegression().fit(X, RATINGS)
    served = SimpleNamespace(predict=inner.predict, predict_proba=inner.predict_proba)
    with pytest.warns(UserWarning, match="1 stands for the label 2"):
        IGExplainer(served).fit(X)


def wrapped(inner, decide):
    def predict(X):
        return decide(inner.predict_proba(X))

    return SimpleNamespace(predict_proba=inner.predict_proba, predict=predict)


def test_labels_of_text_are_placed_among_several_columns():
    names = np.array(["low", "mid", "high"])
    model = wrapped(RATER, lambda shares: names[(shares * [1, 1, 4]).argmax(axis=1)])
    assert_array_equal(
        names[IGExplainer(model).fit(X).explain(X).targets], model.predict(X)
    )


def test_a_label_that_the_sample_lacks_is_the_other_class():
    inner = LogisticRegression().fit(X, RATINGS > 2)
    model = wrapped(
        inner, lambda shares: np.where(shares[:, 1] > 0.01, "check", "pass")
    )
    explainer = IGExplainer(model, target="predicted").fit(
        X[model.predict(X) == "pass"]
    )
    rows = X[inner.predict_proba(X)[:, 1] < 0.5]
    assert_array_equal(explainer.explain(rows).targets, model.predict(rows) == "check")


def test_more_labels_than_columns_are_warned_of():
    inner, names = LogisticRegression().fit(X, RATINGS > 2), np.array([*"abc"])
    model = wrapped(inner, lambda shares: names[np.digitize(shares[:, 1], [0.1, 0.6])])
    with pytest.warns(UserWarning, match="more labels than its predict_proba has"):
        IGExplainer(model).fit(X)


def test_a_label_of_1_for_the_first_column_warns():
    inner = LogisticRegression().fit(X, RATINGS > 2)
    with pytest.warns(UserWarning, match="0 stands for the label 1"):
        DFAXExplainer(wrapped(inner, lambda shares: 1 * (shares[:, 1] < 0.2))).fit(X)


@pytest.mark.parametrize("inner", [LogisticRegression(), LinearSVC()])
def test_a_bound_method_keeps_its_models_threshold(inner):
    model = FixedThresholdClassifier(inner, threshold=0.2).fit(X, RATINGS > 2)
    scores = getattr(model, "predict_proba", None) or model.decision_function
    returns = "auto" if hasattr(model, "predict_proba") else "logit"
    explainer = IGExplainer(scores, returns=returns).fit(X)
    assert_array_equal(
        explainer.explain(X, target="predicted").targets, model.predict(X)
    )
    if returns == "auto":
        assert_allclose(
            CIGExplainer(scores, neutral="threshold").fit(X).neutral_,
            CIGExplainer(model, neutral="threshold").fit(X).neutral_,
            atol=0.01,
        )
