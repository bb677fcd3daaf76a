import jax
import jax.numpy as jnp

from tests.conformance.data import ARRAY, B, V, W
from tests.conformance.example import Example
from tests.conformance.properties import classifier


def logits(X):
    return jnp.tanh(X @ W + B) @ V


@classifier("gradient")
def function():
    call = jax.jit(lambda X: jax.nn.softmax(logits(X)))
    return Example(logits, ARRAY, call, margin=logits, settings={"returns": "logit"})
