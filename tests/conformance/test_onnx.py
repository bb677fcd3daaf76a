from functools import partial

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from tests.conformance import data
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor
from tests.conformance.walk import straight_after
from tests.sessions import converted, run

pytestmark = pytest.mark.filterwarnings(
    "ignore:The black box is used, because its graph"
)


def example(model, X, **fields):
    """The session is judged by its own answers, and by the model's margins."""
    session = converted(model, X, **fields.pop("options", {}))
    own = Example(
        session, X, partial(run, session), state=lambda s: s.get_providers(), **fields
    )
    if own.is_classifier:
        own.classes, own.labels = model.classes_, partial(run, session, output=0)
    return own


def steps():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer((numbers, list(data.X)), (OneHotEncoder(), ["kind"]))


@classifier("trees")
def boosting_on_columns():
    booster = GradientBoostingClassifier(n_estimators=5, random_state=0)
    model = make_pipeline(steps(), booster).fit(data.TRAIN_STRINGS, data.GRADES)
    X = data.STRINGS.assign(b=data.X["b"])
    return example(model, X, margin=model.decision_function)


@classifier("linear")
def logistic_on_columns():
    model = make_pipeline(steps(), LogisticRegression())
    model.fit(data.TRAIN_STRINGS, np.where(data.GRADES == "high", "yes", "no"))
    owners = [0, 1, 2, 3, 4, 4, 4]
    path = straight_after(model[0].transform, model[1].predict_proba, owners)
    return example(model, data.STRINGS, margin=model.decision_function, path=path)


@classifier("trees")
def forest_on_a_matrix():
    model = RandomForestClassifier(5, max_depth=3, random_state=0)
    model.fit(data.TRAIN.to_numpy(), data.YES_NO)
    return example(model, data.ARRAY, votes=True, options={"zipmap": False})


@regressor("linear")
def poisson():
    model = PoissonRegressor().fit(data.TRAIN.to_numpy(), data.POSITIVE)
    return example(model, data.ARRAY, margin=lambda X: np.log(model.predict(X)))


@regressor("blackbox")
def support_vectors():
    return example(SVR().fit(data.ARRAY, data.Y), data.ARRAY, unused=None)
