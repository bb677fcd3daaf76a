import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction import text
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcig import CIGExplainer, IGExplainer

rng = np.random.default_rng(0)
WORDS = ["great", "awful", *(f"word{i}" for i in range(40))]
TEXTS = [" ".join(rng.choice(WORDS, 8)) for _ in range(300)]
LABELS = ["great" in document for document in TEXTS]


@pytest.fixture(scope="module")
def model():
    steps = text.TfidfVectorizer(), LogisticRegression(C=10)
    return make_pipeline(*steps).fit(TEXTS, LABELS)


def test_documents_get_one_sparse_attribution_a_term(model):
    explainer = CIGExplainer(model).fit(TEXTS)
    values = explainer.transform(pd.Series(TEXTS[:5]))
    mean = explainer.baseline_weights_ @ explainer.baselines_
    expected = model[-1].coef_ * (model[0].transform(TEXTS[:5]).toarray() - mean)
    assert sparse.issparse(values)
    assert_allclose(values.toarray(), expected, atol=1e-12)
    assert list(explainer.get_feature_names_out()) == sorted(WORDS)


def test_only_a_str_is_one_document(model):
    explainer = CIGExplainer(model).fit(TEXTS)
    assert explainer.explain(["a great word3"]).outputs.shape == (1,)
    explanation = explainer.explain("a great word3")
    assert explanation.outputs == model.decision_function(["a great word3"])[0]
    assert list(explanation.top(5, present=True)["feature"]) == ["great", "word3"]
    with pytest.raises(ValueError, match="list or Series of documents"):
        explainer.transform("a great word3")


def test_counts_then_tfidf_equal_the_tfidf_vectorizer(model):
    steps = text.CountVectorizer(), text.TfidfTransformer(), LogisticRegression(C=10)
    two_steps = make_pipeline(*steps).fit(TEXTS, LABELS)
    a, b = (IGExplainer(m).fit(TEXTS).explain(TEXTS[:5]) for m in (model, two_steps))
    assert list(a.feature_names) == list(b.feature_names)
    assert_allclose(a.values.toarray(), b.values.toarray(), atol=1e-10)


def test_a_black_box_on_hashed_terms():
    vectorizer = text.HashingVectorizer(n_features=2**12, alternate_sign=False)
    model = make_pipeline(vectorizer, MultinomialNB()).fit(TEXTS, LABELS)
    explainer = IGExplainer(model, baseline="zeros").fit(TEXTS)
    explanation = explainer.explain(["great awful"])
    assert explanation.values.count_nonzero() == 2
    assert_allclose(explanation.residuals, 0, atol=1e-12)


def test_text_needs_a_vectorizer():
    with pytest.raises(ValueError, match="starts with a vectorizer"):
        CIGExplainer(lambda texts: [len(t) for t in texts]).fit(TEXTS)


def test_a_large_sparse_matrix_is_never_densified_whole():
    X = sparse.random_array((8500, 6000), density=0.003, format="csr", rng=0)
    model = LogisticRegression().fit(X, X @ rng.normal(size=6000) > 0)
    tracemalloc.start()
    values = CIGExplainer(model, n_baselines=16).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(values, sparse.csr_array)
    assert peak < 8500 * 6000 * 8 / 2


def test_reasons_keep_the_labels_of_their_texts():
    texts = pd.Series(["aa", "bb", "cc"], [2, 0, 1])
    model = make_pipeline(text.CountVectorizer(), LogisticRegression()).fit(
        texts, [0, 1, 1]
    )
    explanation = IGExplainer(model, baseline="zeros").fit(texts).explain(texts)
    assert explanation.top(1).set_index("row")["feature"].to_dict() == texts.to_dict()
    assert explanation.to_frame().index.equals(texts.index)


def test_a_pipeline_with_methods_of_its_own_and_lists_of_tokens_name_their_cures():
    class Strict(Pipeline):
        def predict(self, X):
            return self.predict_proba(X)[:, 1] > 0.9

    texts = ["good film", "bad", "so good", "a bad film"]
    model = Strict([("words", text.CountVectorizer()), ("model", LogisticRegression())])
    explainer = IGExplainer(model.fit(texts, [1, 0, 1, 0]))
    with pytest.raises(ValueError, match="Strict replaces methods of Pipeline"):
        explainer.fit(texts)
    with pytest.raises(ValueError, match="If they are tokens"):
        explainer.fit([each.split() for each in texts])


def test_a_step_may_pick_the_column_of_texts(model):
    frame = pd.DataFrame({"size": range(len(TEXTS)), "note": TEXTS})
    picking = make_pipeline(FunctionTransformer(lambda X: X["note"]), model)
    values = IGExplainer(picking, baseline=frame[:1]).fit(frame).transform(frame[:5])
    margins = model.decision_function(TEXTS[:5])
    assert_allclose(values, np.c_[0 * margins, margins - margins[0]], atol=1e-9)
