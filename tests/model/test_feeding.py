"""Models that are particular about their input get it as the user would give it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
)

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, explain

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.uniform(1, 2, 200)})
CODE = pd.Series(rng.integers(0, 4, 200))
y = X["a"] + X["b"] + (CODE == 2)


def add_ratio(frame):
    frame["ratio"] = frame["a"] / frame["b"]
    frame["b"] = np.log(frame["b"])
    return frame


@pytest.mark.parametrize("explainer", [CIGExplainer, DFAXExplainer])
@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize(
    ("writing", "copying", "data"),
    [
        (
            FunctionTransformer(add_ratio),
            FunctionTransformer(lambda X: add_ratio(X.copy())),
            X,
        ),
        (Normalizer(copy=False), Normalizer(), np.array(X, order="C")),
        (StandardScaler(copy=False), StandardScaler(), np.array(X)),
    ],
)
def test_steps_that_write_to_their_input(explainer, fitted, writing, copying, data):
    before, values = data.copy(), []
    for step in (writing, copying):
        model = make_pipeline(step, LogisticRegression())
        model = model.fit(data.copy(), y > 2) if fitted else model
        values.append(explainer(model).fit(data, y > 2).transform(data[:5]))
    assert_allclose(*values)
    assert_array_equal(data, before)


def test_a_callable_that_writes_to_its_input():
    def function(X):
        X -= 1
        return X[:, 0] * X[:, 1]

    explainer = IGExplainer(function, baseline=[1, 1]).fit(np.array(X))
    assert_allclose(explainer.explain([3, 4]).values, [3, 3])


def as_text(frame):
    if isinstance(frame, pl.DataFrame):
        text = frame.with_columns(pl.col("code").cast(pl.String).fill_null("none"))
        return text.to_pandas()  # scikit-learn 1.6 cannot select from polars 2
    return frame.assign(code=frame["code"].astype(object).map(str))


GAPPY = CODE.astype("Int64").where(CODE > 0)
DATES = pl.from_pandas(X).with_columns(code=pl.date(2020, pl.Series(CODE + 1), 1))


@pytest.mark.parametrize(
    ("data", "step"),
    [
        (X.assign(code=CODE.astype(object)), None),
        (X.assign(code=(CODE == 2).astype(object).where(CODE > 0, None)), None),
        (X.assign(code=GAPPY), as_text),
        (X.assign(code=GAPPY.astype("string")), as_text),
        (pl.from_pandas(X.assign(code=GAPPY)), as_text),
        (DATES, as_text),
    ],
)
def test_a_model_that_needs_the_users_own_dtypes(data, step):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["code"]), remainder="passthrough"
    )
    first = FunctionTransformer(step) if step else "passthrough"
    model = make_pipeline(first, encoder, Ridge()).fit(data, y)
    explainer = IGExplainer(model, baseline=data[10:11]).fit(data)
    explanation = pickle.loads(pickle.dumps(explainer)).explain(data[:9])
    assert_allclose(explanation.outputs, model.predict(data[:9]))
    moves = (X[:9] - X.iloc[10]) * model[-1].coef_[-2:]
    assert_allclose(explanation.values[:, :2], moves, atol=1e-10)
    assert_allclose(explanation.residuals, 0, atol=1e-10)


@pytest.mark.parametrize("trained_on", ["frame", "array"])
def test_a_step_that_recorded_no_names_gets_the_form_that_it_needs(trained_on):
    frame = pd.DataFrame(X.to_numpy(), columns=[10, 20])
    step, data = {
        "frame": (lambda table: table[[20]], frame),
        "array": (lambda table: table[:, 1:], frame.to_numpy()),
    }[trained_on]
    model = make_pipeline(FunctionTransformer(step), Ridge()).fit(data, y)
    values = IGExplainer(model, baseline=frame[:1]).fit(frame).transform(frame[:9])
    moves = (X[:9] - X.iloc[0]) * [0, *model[-1].coef_]
    assert_allclose(values, moves, atol=1e-10)


def test_a_difference_that_cannot_be_kept_gets_a_warning():
    data = pl.DataFrame({"a": [1.0, float("nan"), None, 4.0] * 5})
    with pytest.warns(UserWarning, match="answers differently"):
        IGExplainer(lambda X: X["a"].fill_nan(9).fill_null(0)).fit(data)


def test_records_for_a_dict_vectorizer():
    records = [
        {"a": a} | ({"kind": f"k{k}"} if k else {}) for a, k in zip(X["a"], CODE)
    ]
    model = make_pipeline(DictVectorizer(), Ridge()).fit(records, y)
    explanation = CIGExplainer(model).fit(records).explain(records[:9])
    assert list(explanation.feature_names) == ["a", "kind"]
    assert_allclose(explanation.outputs, model.predict(records[:9]))
    with pytest.raises(ValueError, match=r"None or NaN under \['a'\]"):
        CIGExplainer(model).fit(records).explain({"a": np.nan, "kind": "k1"})


def squared(records):
    for record in records:
        record["a"] **= 2
    return records


def with_product(records):
    return [
        own | ({"b": own["a"] * len(own["kind"])} if own["a"] > 0 else {})
        for own in records
    ]


@pytest.mark.parametrize(
    "steps",
    [
        [DictVectorizer()],
        [FeatureHasher(64)],
        [FunctionTransformer(squared), DictVectorizer()],
        [FunctionTransformer(with_product), DictVectorizer()],
    ],
)
def test_steps_that_hand_on_records(steps):
    data = X[["a"]].assign(a=X["a"].mask(CODE == 1), kind=[f"k{k % 2}" for k in CODE])
    to_records = FunctionTransformer(lambda X: X.to_dict("records"))
    model = make_pipeline(to_records, *steps, SimpleImputer(), Ridge()).fit(data, y)
    explanation = IGExplainer(model, baseline=data[-1:]).fit(data).explain(data[:9])
    moved = model.predict(data[:9].assign(kind=data["kind"].iloc[-1]))
    assert_allclose(explanation.outputs, model.predict(data[:9]))
    assert_allclose(explanation.values[:, 1], explanation.outputs - moved, atol=1e-9)


def test_a_column_of_lists():
    data = X.assign(tags=[["x"] * k for k in CODE])
    count = FunctionTransformer(lambda X: X.map(len))
    steps = make_column_transformer((count, ["tags"]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(data, y)
    explainer = CIGExplainer(model).fit(data)
    expected = model[-1].coef_[0] * (CODE - explainer.weights_ @ CODE)
    assert_allclose(explainer.transform(data)[:, 2], expected)
    with pytest.raises(TypeError, match=r"'tags'.*tuples"):
        CIGExplainer(model.predict).fit(data)


def test_a_context_of_mixed_values_beside_a_model_without_names():
    model = Ridge().fit(np.array(X), y)
    data = X.assign(group=CODE.astype(object).where(CODE > 0, "other"))
    explainer = CIGExplainer(model, context="group").fit(data)
    assert list(explainer.neutral_.index) == [1, 2, 3, "other"]
    assert not explainer.transform(data)[:, 2].any()


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return 2 * X[["a", "b"]]


def test_explain_after_a_step_that_remembers_no_columns():
    steps = Doubler(), StandardScaler(), CIGExplainer(Ridge())
    pipeline = make_pipeline(*steps).fit(X, y)
    frame = explain(pipeline, X[5:7]).to_frame()
    assert (list(frame.index), list(frame.columns)) == ([5, 6], ["a", "b"])
    for row in (X.iloc[5], X.iloc[5].to_dict()):
        assert_allclose(explain(pipeline, row).values, frame.iloc[0])


def test_a_later_null_does_not_respell_the_other_rows():
    data = X[["a"]].assign(code=pd.array(CODE, "Int64"))
    is_one = FunctionTransformer(lambda X: X.assign(code=X["code"].astype(str) == "1"))
    model = make_pipeline(is_one, Ridge()).fit(data, y + CODE)
    rows = data[:9].assign(code=pd.array([None, *CODE[1:9]], "Int64"))
    explanation = CIGExplainer(model).fit(data).explain(rows)
    assert_allclose(explanation.outputs, model.predict(rows))
