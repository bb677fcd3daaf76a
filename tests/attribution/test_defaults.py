"""The scale that is explained, and the class that a neutral probability is of."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    IsolationForest,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcig import CIGExplainer, IGExplainer

pytestmark = pytest.mark.filterwarnings("ignore:The attributions are approximate")

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
SIGNAL = X[:, 0] + X[:, 1] / 2 + rng.normal(size=300)
LABELS = np.where(SIGNAL > 0.3, "bad", "good")
GRADES = np.array(list("abc"))[np.digitize(SIGNAL, [-0.5, 0.5])]


def forest():
    return RandomForestClassifier(10, random_state=0)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (forest(), "probability"),
        (DecisionTreeClassifier(max_depth=3), "probability"),
        (KNeighborsClassifier(), "probability"),
        (
            CalibratedClassifierCV(LogisticRegression(), method="isotonic"),
            "probability",
        ),
        (LogisticRegression(), "log-odds"),
        (GaussianNB(), "log-odds"),
        (CalibratedClassifierCV(forest(), cv=2), "log-odds"),
        (
            VotingClassifier(
                [("a", forest()), ("b", LogisticRegression())], voting="soft"
            ),
            "log-odds",
        ),
    ],
)
def test_votes_are_explained_as_they_are_and_scores_as_logits(model, name):
    explanation = IGExplainer(model.fit(X, LABELS)).fit(X).explain(X[:3])
    own = model.predict_proba(X[:3])[:, 1]
    assert explanation.output_name == name
    assert_allclose(explanation.outputs, own if name == "probability" else logit(own))


def test_a_forests_lead_is_a_difference_of_probabilities_and_has_no_factors():
    model = forest().fit(X, GRADES)
    explanation = CIGExplainer(model).fit(X).explain(X[:5], target="a", versus="c")
    own = model.predict_proba(X[:5])
    assert_allclose(explanation.outputs, own[:, 0] - own[:, 2])
    with pytest.raises(ValueError, match="output='logit'"):
        explanation.factors()


def test_each_label_of_a_forest_is_a_probability_too():
    model = forest().fit(X, X[:, :2] > 0)
    explanation = CIGExplainer(model, target=1).fit(X).explain(X[:5])
    assert_allclose(explanation.outputs, model.predict_proba(X[:5])[1][:, 1])


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("total", [1.0, 1e6])
def test_a_logit_is_clipped_at_half_a_vote_whatever_the_rows_and_weights(rows, total):
    model = forest().fit(X, LABELS)
    explainer = IGExplainer(model, output="logit")
    explainer.fit(X[:rows], sample_weight=np.full(rows, total / rows))
    own = model.predict_proba(X)[:, 1]
    assert_allclose(explainer.explain(X).outputs, logit(np.clip(own, 0.05, 0.95)))


@pytest.mark.parametrize("model", [Ridge(), LinearSVC()])
def test_a_logit_needs_probabilities(model):
    with pytest.raises(ValueError, match="output='logit' needs"):
        CIGExplainer(model.fit(X, SIGNAL > 0), output="logit").fit(X)


@pytest.mark.parametrize("target", ["bad", "good", None])
@pytest.mark.parametrize("model", [LogisticRegression(), forest()])
def test_one_neutral_probability_is_the_targets(model, target):
    explainer = CIGExplainer(model, target=target, neutral=0.3, output="probability")
    explanation = explainer.fit(X, LABELS).explain(X[:2])
    assert explanation.targets.tolist() == [target or "good"] * 2
    assert_allclose(explanation.base_values, 0.3)
    assert explainer.neutral_ == pytest.approx(0.3)
    assert explainer.diagnostics_["neutral_asked"].item() == pytest.approx(0.3)


def test_the_other_classes_share_what_the_target_leaves():
    model = LogisticRegression().fit(X, GRADES)
    explainer = CIGExplainer(model, target="c", neutral=0.4, output="probability").fit(
        X
    )
    mean = model.predict_proba(X).mean(axis=0)
    assert_allclose(explainer.neutral_, [*(0.6 * mean[:2] / mean[:2].sum()), 0.4])


def test_a_labels_first_class_has_its_own_neutral_probability():
    model = MultiOutputClassifier(LogisticRegression(C=0.05)).fit(X, X[:, :2] > 0)
    explainer = CIGExplainer(
        model, target=(1, False), neutral=0.4, output="probability"
    )
    assert_allclose(explainer.fit(X).explain(X[:2]).base_values, 0.4)


def test_neutral_probabilities_are_matched_by_name():
    neutral = pd.Series({"c": 0.4, "a": 0.25, "b": 0.35})
    explainer = CIGExplainer(
        LogisticRegression(), neutral=neutral, output="probability"
    )
    assert_allclose(explainer.fit(X, GRADES).neutral_, [0.25, 0.35, 0.4])


class Cautious(LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.2).astype(int)]


class Fickle(LogisticRegression):
    def predict(self, X):
        return self.classes_[(X[:, 2] > 0).astype(int)]


def test_the_threshold_is_where_predict_changes():
    last = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    stack = StackingClassifier([("a", LogisticRegression())], last, cv=2)
    for model, tolerance in [(stack, 1e-12), (Cautious(), 0.01)]:
        explainer = CIGExplainer(model, neutral="threshold").fit(X, LABELS)
        assert explainer.neutral_ == pytest.approx(0.2, abs=tolerance)
    with pytest.raises(ValueError, match="does not change its label at one value"):
        CIGExplainer(Fickle(), neutral="threshold").fit(X, LABELS)


def test_an_anomaly_score_is_named_with_its_direction():
    model = IsolationForest(n_estimators=5, random_state=0).fit(X)
    explanation = IGExplainer(model, n_steps=4).fit(X).explain(X[:2])
    assert explanation.output_name == "anomaly score (lower is more anomalous)"
    assert_allclose(explanation.outputs, model.decision_function(X[:2]))


@pytest.mark.parametrize("kind", [CIGExplainer, IGExplainer])
def test_a_row_that_is_its_own_baseline_gets_a_warning(kind):
    explainer = kind(Ridge().fit(X, SIGNAL)).fit(X[:1])
    with pytest.warns(UserWarning, match="its own baseline.*baseline='zeros'"):
        explainer.explain(X[:1])
    assert explainer.explain(X[1:2]).values.all()
