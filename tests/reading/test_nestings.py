"""Properties that hold however models are nested."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from tests.reading.data import TWO, X, booster, explain

# These hold at any number of steps, so they take few, and some models are then rough.
pytestmark = pytest.mark.filterwarnings("ignore:The attributions are approximate")


def with_product(X):
    return np.column_stack([X, X[:, 0] * X[:, 1]])


def vote(*members, weights=None):
    return VotingClassifier(
        [(f"m{i}", m) for i, m in enumerate(members)], voting="soft", weights=weights
    )


def stack(a, b, final, passthrough):
    return StackingClassifier(
        [("a", a), ("b", b)], final, cv=2, passthrough=passthrough
    )


LEAVES = st.sampled_from(
    [
        booster(4),
        LogisticRegression(),
        DecisionTreeClassifier(max_depth=3, random_state=0),
        GaussianNB(),
    ]
)
UNCHANGING = [
    lambda model: FixedThresholdClassifier(
        model, threshold=0.3, response_method="predict_proba"
    ),
    lambda model: GridSearchCV(model, {}, cv=2),
    make_pipeline,
    vote,
]
ONE_MEMBER = [
    *UNCHANGING,
    lambda model: CalibratedClassifierCV(model, cv=2),
    lambda model: CalibratedClassifierCV(
        model, method="isotonic", cv=2, ensemble=False
    ),
    lambda model: BaggingClassifier(
        model, 2, bootstrap=False, max_features=0.8, random_state=0
    ),
    OneVsRestClassifier,
    lambda model: make_pipeline(StandardScaler(), model),
    lambda model: make_pipeline(FunctionTransformer(with_product), model),
]


def nested(models):
    return st.one_of(
        st.builds(lambda wrap, model: wrap(model), st.sampled_from(ONE_MEMBER), models),
        st.builds(vote, models, models),
        st.builds(stack, models, LEAVES, LEAVES, st.booleans()),
    )


SHALLOW = st.one_of(LEAVES, nested(LEAVES))
MODELS = st.one_of(nested(LEAVES), nested(SHALLOW))


def values_of(model, **options):
    return explain(model, n_rows=2, n_baselines=3, n_steps=6, **options)[1]


def fitted(model):
    return clone(model).fit(X, TWO)


@settings(max_examples=15)
@given(MODELS, st.sampled_from(UNCHANGING))
def test_a_wrapper_that_changes_no_output_changes_no_attribution(model, wrap):
    expected = values_of(fitted(model))
    assert_allclose(values_of(fitted(wrap(model))), expected, atol=1e-10)
    assert_allclose(values_of(FrozenEstimator(fitted(model))), expected, atol=1e-10)


@settings(max_examples=15)
@given(SHALLOW, st.sampled_from(UNCHANGING), st.sampled_from(ONE_MEMBER[4:]))
def test_nor_does_it_inside_another_model(model, wrap, outer):
    inside, without = fitted(outer(wrap(model))), fitted(outer(model))
    # A calibration takes a member's margin where it has one, which a vote hides.
    if np.allclose(inside.predict_proba(X), without.predict_proba(X), atol=1e-12):
        options = {"output": "probability"}
        assert_allclose(
            values_of(inside, **options), values_of(without, **options), atol=1e-7
        )


@settings(max_examples=15)
@given(MODELS, SHALLOW, st.sampled_from([1, 3]))
def test_a_weighted_average_is_linear(first, second, weight):
    model = fitted(vote(first, second, weights=[weight, 1]))
    alone = [values_of(member, output="probability") for member in model.estimators_]
    expected = np.average(alone, axis=0, weights=[weight, 1])
    assert_allclose(values_of(model, output="probability"), expected, atol=1e-7)


@settings(max_examples=15)
@given(MODELS)
def test_an_unused_column_gets_nothing_and_a_row_is_explained_alone(model):
    unused = make_column_transformer(("drop", [2]), remainder="passthrough")
    mixed = FunctionTransformer(
        lambda X: np.column_stack([X[:, :2], X[:, 3] / X[:, 1]])
    )
    for step in (unused, mixed):
        explainer, values = explain(
            fitted(make_pipeline(step, model)), n_baselines=3, n_steps=6
        )
        assert_array_equal(values[:, 2], 0)
        assert_allclose(explainer.transform(X[1:2])[0], values[1], atol=1e-9)
