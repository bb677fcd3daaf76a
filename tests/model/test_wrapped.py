"""A user's own class around a model, whose methods need not follow conventions."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from skcig import CIGExplainer, IGExplainer

X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)), columns=[*"abcd"])
y = np.where(X.sum(axis=1) > 0.5, "bad", "good")


class Wrapper:
    def __init__(self, model):
        self.model, self.classes_ = model, model.classes_

    def predict_proba(self, X):
        return self.model.predict_proba(X)

    def predict(self, X):
        return self.model.predict(X)


def test_a_threshold_that_no_training_row_comes_near():
    class Cautious(Wrapper):
        def predict(self, X):
            return self.classes_[1 * (self.predict_proba(X)[:, 1] >= 0.3)]

    model = Cautious(LGBMClassifier(verbose=-1).fit(X, y))
    assert np.array_equal(model.predict(X), model.model.predict(X))
    assert CIGExplainer(model, neutral="threshold").fit(X).neutral_ == 0.3


def test_probabilities_are_matched_to_the_classes_by_name():
    class Named(Wrapper):
        def predict_proba(self, X):
            shares = pd.DataFrame(self.model.predict_proba(X), columns=self.classes_)
            return shares[["good", "bad"]]

    model = LogisticRegression().fit(X, y)
    explainer = IGExplainer(Named(model), target="bad", baseline="zeros").fit(X)
    assert_allclose(explainer.transform(X[:3]), -model.coef_ * X[:3], atol=1e-3)


def test_a_lone_probability_of_the_first_class_is_refused():
    class Risk(Wrapper):
        def predict_proba(self, X):
            return self.model.predict_proba(X)[:, 0]

    with pytest.raises(ValueError, match="in the order of classes_"):
        IGExplainer(Risk(LogisticRegression().fit(X, y))).fit(X)
