from functools import partial

import joblib
import keras
import numpy as np
import pytest
from keras.layers import Dense

from tests.conformance.data import ARRAY, B, V, W
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor

pytestmark = pytest.mark.filterwarnings("ignore:__array__ impl:DeprecationWarning")


def state(model):
    return joblib.hash((model.get_weights(), model.get_config()))


def logits(X):
    return np.tanh(X @ W + B) @ V


@classifier("gradient")
def softmax_head():
    layers = Dense(6, "tanh"), Dense(3, "softmax", use_bias=False)
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.set_weights([W, B, V])
    call = partial(model.predict, batch_size=10**5, verbose=0)
    return Example(model, ARRAY, call, margin=logits, state=state)


@keras.saving.register_keras_serializable("tests")
class Doubled(keras.Sequential):
    def predict_step(self, data):
        return 2 * super().predict_step(data)[:, 0]


@regressor("gradient")
def own_predict_step():
    layers = Dense(6, "tanh"), Dense(1, "sigmoid", use_bias=False)
    model = Doubled([keras.Input((4,)), *layers])
    model.set_weights([W, B, V[:, :1]])
    call = partial(model.predict, batch_size=10**5, verbose=0)
    return Example(model, ARRAY, call, state=state)
