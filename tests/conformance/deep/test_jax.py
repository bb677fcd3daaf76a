import jax
import jax.numpy as jnp
import numpy as np

from tests.conformance.data import ARRAY, B, V, W
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor
from tests.conformance.walk import straight_after


def logits(X):
    return jnp.tanh(X @ W + B) @ V


@classifier("gradient")
def function():
    call = jax.jit(lambda X: jax.nn.softmax(logits(X)))
    return Example(logits, ARRAY, call, margin=logits, settings={"returns": "logit"})


def two(first, second):
    return logits(jnp.column_stack([first, second]))[:, 0]


@regressor("gradient")
def several_inputs():
    inputs = {"first": ARRAY[:, :3], "second": ARRAY[:, 3]}
    path = straight_after(np.float32, lambda X: (np.tanh(X @ W + B) @ V)[:, 0])
    return Example(two, inputs, lambda X: two(**X), path=path)
