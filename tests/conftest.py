import gc
import os
import sys

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
# Keras would look for TensorFlow. test_keras.py runs itself again on JAX.
os.environ.setdefault("KERAS_BACKEND", "torch")
# The workers of `pytest -n` inherit this. With a pool each, they fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the collector the many objects of torch, JAX and the other imports."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _close_figures():
    """Leave no figure to the next test, which may count them."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
