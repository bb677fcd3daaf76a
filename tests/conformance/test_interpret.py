import numpy as np
import pytest
from interpret.glassbox import (
    ExplainableBoostingClassifier,
    ExplainableBoostingRegressor,
)

from tests.conformance.data import (
    ARRAY,
    GRADES,
    POSITIVE,
    STRINGS,
    TRAIN,
    TRAIN_STRINGS,
    YES_NO,
)
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected")

SMALL = {
    "max_bins": 16,
    "max_interaction_bins": 8,
    "max_rounds": 30,
    "learning_rate": 0.1,
    "outer_bags": 1,
    "n_jobs": 1,
    "exclude": [(3,)],
}


@classifier("trees")
def categories_and_pairs():
    model = ExplainableBoostingClassifier(interactions=[(0, 1), (2, 4)], **SMALL)
    model.fit(TRAIN_STRINGS, YES_NO)
    return Example(model, STRINGS, margin=model.decision_function)


@classifier("trees")
def three_classes():
    model = ExplainableBoostingClassifier(interactions=0, **SMALL).fit(TRAIN, GRADES)
    return Example(model, margin=model.decision_function)


@regressor("trees")
def log_link():
    model = ExplainableBoostingRegressor(
        objective="poisson_deviance", interactions=[(0, 1)], **SMALL
    ).fit(TRAIN.to_numpy(), POSITIVE)
    X = ARRAY.astype(float)
    return Example(model, X, margin=lambda X: np.log(model.predict(X)))
