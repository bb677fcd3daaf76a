"""The samples that need torch or Keras. These models and rows never change."""

import keras
import numpy as np
from skorch import NeuralNetClassifier
from torch import nn

from skcig import IGExplainer
from tests.networks import fixed, text_pipeline, weights
from tests.stored.samples import Sample, explainer

X = (2 * weights((60, 4), seed=9)).astype(np.float32)
TEXTS = ["Not good, not unkindly good!", "a bad film"]
SCALE = 2.0  # Some probabilities are within 1e-6 of 0 or 1.


def module():
    layers = nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3), nn.Softmax(dim=1)
    return fixed(nn.Sequential(*layers), SCALE)


def keras_model():
    layers = keras.layers.Dense(8, "tanh"), keras.layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input((4,)), *layers])
    shapes = [array.shape for array in model.get_weights()]
    model.set_weights([SCALE * weights(s, seed) for seed, s in enumerate(shapes, 1)])
    return model


def skorch_net():
    """In double precision, the only one in which formats 1 and 2 could call it."""
    return NeuralNetClassifier(module().double(), classes=[0, 1, 2]).initialize()


FEW = {"n_baselines": 6, "target": 1}
SAMPLES = {
    "torch": explainer(module, X, **FEW),
    "torch_probability": explainer(
        module, X, IGExplainer, returns="probability", output="probability", target=1
    ),
    "keras": explainer(keras_model, X, returns="probability", **FEW),
    "skorch": explainer(skorch_net, X.astype(float), **FEW),
    "transformers": explainer(text_pipeline, TEXTS, IGExplainer, since=3),
    "words": Sample(
        lambda model: IGExplainer(model).fit(TEXTS).explain(TEXTS),
        train=text_pipeline,
        since=3,
    ),
}
