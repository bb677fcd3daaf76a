"""Rows that come as dicts, for a model that starts with a vectorizer of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skcig import IGExplainer

RECORDS = [{"age": i, **({"debt": i % 7} if i % 3 else {})} for i in range(40)]


@pytest.fixture(scope="module")
def explainer():
    y = [2 * row["age"] + row.get("debt", 0) for row in RECORDS]
    model = make_pipeline(DictVectorizer(), LinearRegression()).fit(RECORDS, y)
    return IGExplainer(model, baseline=[{"age": 1, "debt": 1}]).fit(RECORDS)


def test_a_key_may_be_absent_from_every_row(explainer):
    assert_allclose(explainer.transform([{"age": 4}]), [[6, -1]])
    assert_allclose(explainer.explain({"age": 4}).values, [6, -1])


def test_the_order_of_the_keys_is_immaterial(explainer):
    assert_allclose(explainer.transform([{"debt": 3, "age": 4}]), np.array([[6, 2]]))


def test_a_number_written_as_text_is_refused_as_the_model_would_ignore_it(explainer):
    with pytest.raises(ValueError, match=r"text under \['age'\]"):
        explainer.explain({"age": "71", "debt": 2})
