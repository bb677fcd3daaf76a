"""Example models of every library, crossed with one list of properties.

A library has one file here, ``test_<library>.py``, which holds nothing but examples::

    @classifier("trees")
    def wrapper():
        model = XGBClassifier(n_estimators=5).fit(TRAIN, TWO)
        return Example(model, margin=partial(model.predict, output_margin=True))

The decorator names the engine to expect, and turns the function into a class with the
tests of ``properties.py``. So ``pytest tests/conformance/test_xgboost.py::wrapper``
runs one example, and ``-k credit`` one property. The libraries that need torch, Keras
or JAX are in ``deep``, so that ``--ignore tests/conformance/deep`` runs without them.
"""

import pytest

pytest.register_assert_rewrite("tests.conformance.properties")
