from functools import partial

import numpy as np
import xgboost

from tests.conformance.data import CATEGORIES, POSITIVE, THREE, TRAIN, TRAIN_CATEGORIES
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor


@classifier("trees")
def wrapper():
    model = xgboost.XGBClassifier(n_estimators=5, max_depth=3, enable_categorical=True)
    model.fit(TRAIN_CATEGORIES, THREE)
    return Example(model, CATEGORIES, margin=partial(model.predict, output_margin=True))


@regressor("trees")
def native():
    model = xgboost.train({"objective": "reg:gamma"}, xgboost.DMatrix(TRAIN, POSITIVE))

    def call(X):
        return model.predict(xgboost.DMatrix(X))

    return Example(model, call=call, margin=lambda X: np.log(call(X)), negligible=1e-6)
