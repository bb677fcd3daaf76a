from functools import partial

import lightgbm

from tests.conformance.data import CATEGORIES, THREE, TRAIN, TRAIN_CATEGORIES, YES_NO
from tests.conformance.example import Example
from tests.conformance.properties import classifier

SMALL = {"min_child_samples": 5, "num_leaves": 8, "n_jobs": 1, "verbose": -1}


@classifier("trees")
def wrapper():
    model = lightgbm.LGBMClassifier(n_estimators=8, **SMALL)
    model.fit(TRAIN_CATEGORIES, YES_NO)
    return Example(model, CATEGORIES, margin=partial(model.predict, raw_score=True))


@classifier("trees")
def native():
    settings = {"objective": "multiclass", "num_class": 3, **SMALL}
    model = lightgbm.train(settings, lightgbm.Dataset(TRAIN, THREE), 5)
    return Example(model, margin=partial(model.predict, raw_score=True))
