import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcig import IGExplainer
from tests.attribution import cases
from tests.attribution.cases import X
from tests.datasets import credit
from tests.oracles import assert_near, staircase


def staircases(f, before, after):
    return [
        staircase(f, x, b[None], np.ones(1), n_steps=2001)
        for b, x in zip(before, after)
    ]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", cases.CLASSIFIERS)
def test_the_change_in_a_probability(name, n_classes):
    model = cases.classifier(name, n_classes)
    explainer = IGExplainer(model, output="probability").fit(X)
    change = explainer.explain_change(X[:4], X[4:8], target=model.classes_[0])
    expected = staircases(lambda X: model.predict_proba(X)[:, 0], X[:4], X[4:8])
    assert_near(change.values, expected)


def test_only_the_column_that_changed_gets_credit():
    frame, y = credit()
    model = LGBMClassifier(n_estimators=20, verbose=-1).fit(frame, y)
    before = frame[:50]
    explainer = IGExplainer(model, n_jobs=2).fit(frame)
    change = explainer.explain_change(
        before, before.assign(Income=before["Income"] * 2)
    )
    change = pickle.loads(pickle.dumps(change))
    assert_array_equal(change.to_frame().drop(columns="Income"), 0)
    assert_allclose(
        change["Income"].values[:, 0], change.outputs - change.base_values, atol=1e-12
    )
    assert "→" in change[0]._repr_html_()


def test_a_guess_is_checked_on_both_rows():
    def fill(X):
        return X[["declared"]].fillna({"declared": X["estimated"]})

    frame = pd.DataFrame({"declared": [1.0, 2, 3], "estimated": [5.0, 4, 9]})
    model = make_pipeline(FunctionTransformer(fill), LinearRegression())
    explainer = IGExplainer(model.fit(frame, 2 * frame["declared"])).fit(frame)
    before = pd.DataFrame({"declared": [1, np.nan], "estimated": [3.0, 50]})
    after = pd.DataFrame({"declared": [4, np.nan], "estimated": [7.0, 80]})
    assert_allclose(
        explainer.explain_change(before, after).values, [[6, 0], [0, 60]], atol=1e-6
    )


def test_documents_one_row_and_none():
    texts = ["good film", "bad film", "good plot", "bad plot"]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(
        texts, [1, 0, 1, 0]
    )
    explainer = IGExplainer(model).fit(texts)
    change = explainer.explain_change("bad film", "good film")
    assert set(change.top(4)["feature"]) == {"bad", "good"}
    assert len(IGExplainer(cases.function).fit(X).explain_change(X[:0], X[:0])) == 0


def test_rows_that_do_not_pair_up_are_refused():
    frame = pd.DataFrame(X)
    explainer = IGExplainer(LinearRegression()).fit(frame, cases.Y)
    with pytest.raises(ValueError, match="before has 3 rows and after has 4"):
        explainer.explain_change(frame[:3], frame[:4])
    for after, cause in (frame[3:0:-1], "another order"), (frame[2:5], "different"):
        with pytest.raises(ValueError, match=cause):
            explainer.explain_change(frame[1:4], after)
    turned = frame[2::-1]
    assert not explainer.explain_change(turned, turned.to_numpy()).values.any()
