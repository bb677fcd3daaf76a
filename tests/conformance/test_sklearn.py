import numpy as np
import pytest
from scipy.special import logit
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, OneClassSVM
from sklearn.tree import DecisionTreeRegressor

from tests.conformance.data import (
    CATEGORIES,
    GRADES,
    POSITIVE,
    STRINGS,
    TRAIN,
    TRAIN_CATEGORIES,
    TRAIN_STRINGS,
    YES_NO,
    X,
    Y,
)
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor
from tests.conformance.walk import straight_after
from tests.oracles import nearest_neighbours


def boosting():
    return GradientBoostingClassifier(n_estimators=8, random_state=0)


@classifier("linear")
def linear():
    model = LogisticRegression().fit(TRAIN, GRADES)
    return Example(model, margin=model.decision_function)


@regressor("linear")
def glm():
    model = PoissonRegressor(alpha=0.01).fit(TRAIN, POSITIVE)
    return Example(model, margin=lambda X: np.log(model.predict(X)))


@regressor("composed")
def isolation_forest():
    model = IsolationForest(n_estimators=8, max_features=3, random_state=0)
    model.fit(TRAIN_STRINGS[X.columns])
    rows = STRINGS[X.columns]
    return Example(model, rows, call=model.decision_function, negligible=1e-6)


@regressor("kernel")
def one_class_svm():
    model = OneClassSVM(nu=0.2).fit(X)
    return Example(model, call=model.decision_function, unused=None)


@classifier("network")
def mlp():
    model = MLPClassifier((6, 5), solver="lbfgs", alpha=5, max_iter=20, random_state=0)
    model.fit(TRAIN, YES_NO).coefs_[0][3] = 0
    return Example(model, margin=lambda X: logit(model.predict_proba(X)[:, 1]))


@regressor("kernel")
def svm():
    return Example(SVR().fit(X, Y), unused=None)


@classifier("trees")
def forest():
    model = RandomForestClassifier(8, random_state=0).fit(TRAIN, YES_NO)
    return Example(model, votes=True)


@classifier("trees")
def boosted():
    model = boosting().fit(TRAIN, GRADES)
    return Example(model, margin=model.decision_function)


@classifier("trees")
def histograms_with_categories_and_nan():
    model = HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5)
    model.fit(TRAIN_CATEGORIES, YES_NO)
    return Example(model, CATEGORIES, margin=model.decision_function)


class Neighbours(Example):
    walks_under_a_link = False

    def expected(self, quantity):
        """Its jumps lie across the axes, where the walk has no limit."""
        starts, weights = self.explainer.baselines_, self.explainer.baseline_weights_
        values = [
            nearest_neighbours(X.to_numpy(), Y, 5, x, starts.to_numpy(), weights)
            for x in self.rows.to_numpy()
        ]
        return np.array(values), np.full(3, self.call(starts) @ weights)


@pytest.mark.filterwarnings("ignore:The attributions are approximate")
@regressor("blackbox")
def neighbours():
    return Neighbours(KNeighborsRegressor(5, algorithm="brute").fit(X, Y), unused=None)


@regressor("kernel")
def columns_with_strings():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, ["a", "b", "c"]), (OneHotEncoder(), ["kind"])
    )
    model = make_pipeline(columns, SVR()).fit(TRAIN_STRINGS, Y)
    path = straight_after(columns.transform, model[-1].predict, [0, 1, 2, 4, 4, 4])
    return Example(model, STRINGS, path=path)


class Product(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X.assign(product=X["a"] * X["b"])


@regressor("composed")
def own_step():
    return Example(make_pipeline(Product(), Ridge()).fit(TRAIN, Y))


@classifier("composed")
def calibration():
    return Example(CalibratedClassifierCV(boosting(), cv=2).fit(TRAIN, YES_NO))


@classifier("composed")
def vote():
    members = [("linear", LogisticRegression()), ("trees", boosting())]
    return Example(VotingClassifier(members, voting="soft").fit(TRAIN, YES_NO))


@regressor("composed")
def stack():
    tree = DecisionTreeRegressor(max_depth=4, random_state=0)
    model = StackingRegressor([("linear", Ridge()), ("tree", tree)], cv=2)
    return Example(model.fit(TRAIN, Y))


@classifier("linear")
def threshold():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.3)
    return Example(model.fit(TRAIN, YES_NO), margin=model.decision_function)


@regressor("trees")
def target_transform():
    tree = DecisionTreeRegressor(max_depth=4, random_state=0)
    model = TransformedTargetRegressor(tree, func=np.log, inverse_func=np.exp)
    return Example(model.fit(TRAIN, POSITIVE), margin=model.regressor_.predict)


@classifier("linear")
def tfidf():
    words = np.array(["bad", "film", "good", "long"])
    texts = [" ".join(["the", *words[row > 0]]) for row in X.to_numpy()]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, YES_NO)
    path = straight_after(np.asarray, model[-1].predict_proba)
    return Example(model, texts, margin=model.decision_function, path=path, unused=None)
