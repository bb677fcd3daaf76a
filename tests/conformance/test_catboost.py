from functools import partial

import catboost

from tests.conformance.data import STRINGS, TRAIN, TRAIN_STRINGS, YES_NO, Y
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor

SMALL = {"iterations": 8, "depth": 3, "thread_count": 1}
QUIET = {"verbose": False, "allow_writing_files": False}


@classifier("trees")
def wrapper():
    model = catboost.CatBoostClassifier(cat_features=["kind"], **SMALL, **QUIET)
    margin = partial(model.predict, prediction_type="RawFormulaVal")
    return Example(model.fit(TRAIN_STRINGS, YES_NO), STRINGS, margin=margin)


@regressor("trees")
def native():
    model = catboost.train(catboost.Pool(TRAIN, Y), SMALL | QUIET)
    return Example(model, call=model.predict)
