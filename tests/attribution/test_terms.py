"""Text beside other columns, hashed terms, and vectorizers inside wrappers."""

import pickle
import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestRegressor, VotingClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR, LinearSVC

from skcig import CIGExplainer, DFAXExplainer, Explanation, IGExplainer, Report, plot

rng = np.random.default_rng(0)
WORDS = ["awful", "cheap", "late", "lovely", "quiet"]
TEXTS = [" ".join(rng.choice(WORDS, 3)) + f" guest{i}" * (i < 9) for i in range(120)]
X = pd.DataFrame(
    {"age": rng.normal(size=120), "note": TEXTS, "town": rng.choice([*"abc"], 120)},
    index=np.arange(120) + 500,
)
HAS = {word: X["note"].str.contains(word) for word in WORDS}
Y = X["age"] + 3 * (HAS["lovely"] & ~HAS["late"] & (X["town"] == "a")) - HAS["awful"]
LABELS = (Y > 0).to_numpy()


def beside(vectorizer, *later):
    columns = make_column_transformer(
        ("passthrough", ["age"]), (vectorizer, "note"), (OneHotEncoder(), ["town"])
    )
    return make_pipeline(columns, *later)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def integral(f, start, end, n=200):
    """The mean slope in each column by central differences, times its move."""
    path = start + ((np.arange(n) + 0.5) / n)[:, None] * (end - start)
    steps = 1e-5 * np.diag(end - start)
    return np.array([(f(path + h) - f(path - h)).mean() / 2e-5 for h in steps])


@pytest.fixture(scope="module")
def explainer():
    model = beside(TfidfVectorizer(), Ridge()).fit(X, Y)
    return CIGExplainer(model, expand=["note"], n_baselines=8).fit(X)


def test_each_term_gets_its_own_credit():
    model = beside(TfidfVectorizer(), SVR()).fit(X, Y)
    explainer = IGExplainer(model, baseline=X[-1:], expand="note").fit(X)
    explanation = pickle.loads(pickle.dumps(explainer)).explain(X[:2])
    vectorizer = model[0].transformers_[1][1]
    terms = [f"note: {term}" for term in vectorizer.get_feature_names_out()]
    assert list(explanation.feature_names) == ["age", *terms, "town"]
    assert_array_equal(explainer.get_feature_names_out(), explanation.feature_names)
    points = dense(model[0].transform(X))
    for row, values in zip(points, explanation.values.toarray()):
        own = integral(model[-1].predict, points[-1], row)
        assert_allclose(values, [*own[:-3], own[-3:].sum()], atol=1e-4)
    assert_allclose(explainer.transform(X[:2]).toarray(), explanation.values.toarray())


def test_terms_share_the_jump_of_a_forest_by_shapleys_rule():
    forest = RandomForestRegressor(5, random_state=0)
    model = beside(CountVectorizer(vocabulary=WORDS), forest).fit(X, Y)
    before = X[:1].assign(note="late awful", town="a")
    after = before.assign(note="lovely quiet cheap")
    change = IGExplainer(model, expand="note").fit(X).explain_change(before, after)
    start, end = (dense(model[0].transform(rows))[0] for rows in (before, after))
    expected = np.zeros(len(start))
    for order in permutations(range(1, 6)):
        moved = np.array([np.isin(range(len(start)), order[:k]) for k in range(6)])
        expected[list(order)] += np.diff(forest.predict(np.where(moved, end, start)))
    assert_allclose(change.values.toarray()[0], expected[:7] / 120, atol=1e-5)
    assert change.top(1)[["before", "value"]].to_numpy().sum() == 1


MODELS = {
    "forest": lambda: beside(
        CountVectorizer(), RandomForestRegressor(5, random_state=0)
    ),
    "black box": lambda: beside(TfidfVectorizer(), KNeighborsRegressor()),
    "selected": lambda: beside(
        make_pipeline(CountVectorizer(), TfidfTransformer(), SelectKBest(k=4)), Ridge()
    ),
    "centred": lambda: beside(
        TfidfVectorizer(), FunctionTransformer(dense), StandardScaler(), Ridge()
    ),
    "with length": lambda: beside(
        make_union(
            CountVectorizer(), FunctionTransformer(lambda s: s.str.len().to_frame())
        ),
        Ridge(),
    ),
    "folds": lambda: CalibratedClassifierCV(
        beside(TfidfVectorizer(), LinearSVC()), cv=2
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_terms_add_up_to_the_column(name):
    model, rows = MODELS[name]().fit(X, LABELS), X[:6]
    whole, by_term = (
        IGExplainer(model, baseline=X[-4:], expand=expand, n_steps=16).fit(X)
        for expand in (None, ["note"])
    )
    for explain in (
        lambda e: e.explain(rows),
        lambda e: e.explain_loss(rows, LABELS[:6]),
    ):
        explanation = explain(by_term)
        grouped = explanation.group({"note": ["note"]})[["age", "note", "town"]]
        assert_allclose(grouped.values.toarray(), explain(whole).values, atol=1e-9)
    for word in set(WORDS) & {n[6:] for n in explanation.feature_names}:
        cells = np.asarray(explanation[f"note: {word}"].data)[:, 0]
        assert_array_equal(cells != 0, HAS[word][:6])


def test_an_explanation_keeps_the_other_columns_and_the_row_labels(explainer):
    explanation = pickle.loads(pickle.dumps(explainer.explain(X)))
    reasons = explanation.top(3, exclude="note", export=True)
    towns = reasons[reasons["feature"] == "town"].set_index("row")["label"]
    assert towns.to_dict() == X["town"].to_dict()
    assert set(reasons["feature"]) == {"age", "town"}
    for row in explanation[3], explainer.explain(X.iloc[3]):
        present = row.top(9, present=True)
        words = {f"note: {word}" for word in TEXTS[3].split()}
        assert set(present["feature"]) == {"age", "town", *words}
        assert set(present["row"]) == {503}
        assert row.data["town"] == X["town"][503]
    assert list(explanation[:9].to_shap().display_data[:, -1]) == list(X["town"][:9])
    assert list(explanation.summary(by="town").index.levels[0]) == [*"abc"]
    joined = Explanation.concat([explanation[:2], explanation[2:4]])
    pd.testing.assert_frame_equal(joined.top(2), explanation[:4].top(2))
    assert not (explanation - explanation).values.count_nonzero()
    assert explainer.explain(X[:0]).shape == (0, 16)
    assert explainer.feature_importances_.shape == (explainer.n_features_in_,)
    assert list(explainer.explain_interactions(X[:1]).feature_names) == list(X)


def test_plots_and_the_report_show_terms(explainer):
    explanation = explainer.explain(X)
    for ax in plot.bar(explanation), plot.beeswarm(explanation):
        assert "note: lovely" in [label.get_text() for label in ax.get_yticklabels()]
    labels = plot.waterfall(explanation[0]).get_yticklabels()
    assert f"town = {X['town'].iloc[0]}" in [label.get_text() for label in labels]
    plot.dependence(explanation, "note: lovely", color="town")
    with pytest.raises(ValueError, match="Name a term"):
        plot.dependence(explanation, "note")
    page = Report(explainer, X, Y, by="town", cases=2)._repr_html_()
    assert "note: lovely" in page and "guest" not in page


def test_a_column_without_terms_is_refused():
    model = beside(make_pipeline(TfidfVectorizer(), TruncatedSVD()), Ridge()).fit(X, Y)
    for column in "note", "age":
        with pytest.raises(ValueError, match=f"{column!r}, which does not reach"):
            CIGExplainer(model, expand=[column]).fit(X)
    with pytest.raises(ValueError, match=r"expand names \['notes'\]"):
        CIGExplainer(model, expand=["notes"]).fit(X)


@pytest.mark.parametrize("prefix", ["", "note: "])
def test_hashed_terms_are_named_after_the_explained_words(prefix):
    hasher = HashingVectorizer(n_features=2**10, norm=None)
    texts = ["Lovely", "awful x86", ""]
    if prefix:
        model, rows = beside(hasher, Ridge()).fit(X, Y), X[:3].assign(note=texts)
        explainer = IGExplainer(model, baseline=rows[2:], expand="note").fit(X)
    else:
        model, rows = make_pipeline(hasher, Ridge()).fit(TEXTS, Y), texts
        explainer = IGExplainer(model, baseline="zeros").fit(TEXTS)
    first, second = explainer.explain(rows[:1]), explainer.explain(rows[1:2])
    both = Explanation.concat([first, second])
    assert_array_equal(both.feature_names, explainer.explain(rows).feature_names)
    assert len(set(both.feature_names)) == len(both.feature_names)
    coef = model[-1].coef_[bool(prefix) :][: 2**10]
    for row, word in enumerate(["lovely", "awful"]):
        expected = (hasher.transform([word]) @ coef)[0]
        assert both[row, prefix + word].values == pytest.approx([expected])


def test_words_that_collide_share_a_name():
    model = make_pipeline(HashingVectorizer(n_features=1), Ridge()).fit(TEXTS, Y)
    explanation = IGExplainer(model).fit(TEXTS).explain("quiet cheap")
    assert list(explanation.feature_names) == ["cheap | quiet"]


@pytest.mark.parametrize("kind", ["calibration", "vote"])
def test_a_vectorizer_inside_a_wrapper_is_found(kind):
    if kind == "calibration":
        inner = make_pipeline(TfidfVectorizer(), LinearSVC())
        model = CalibratedClassifierCV(inner, cv=2).fit(TEXTS, LABELS)
        folds = model.calibrated_classifiers_
        members = [fold.estimator for fold in folds]
        curves = [(-f.calibrators[0].a_, -f.calibrators[0].b_) for f in folds]
    else:
        vectorizers = {"a": TfidfVectorizer(), "b": CountVectorizer(min_df=2)}
        votes = [
            (n, make_pipeline(v, LogisticRegression())) for n, v in vectorizers.items()
        ]
        model = VotingClassifier(votes, voting="soft").fit(TEXTS, LABELS)
        members, curves = model.estimators_, [(1, 0)] * 2
    wrapped = FixedThresholdClassifier(model, threshold=0.7)
    explainer = IGExplainer(wrapped, baseline=TEXTS[-1:], output="probability").fit(
        TEXTS
    )
    row = pickle.loads(pickle.dumps(explainer)).explain(TEXTS[0])
    assert row.outputs == pytest.approx(model.predict_proba(TEXTS[:1])[0, 1])
    expected = pd.Series(0.0, row.feature_names)
    for (vectorizer, linear), (a, b) in zip(members, curves):
        start, end = vectorizer.transform([TEXTS[-1], TEXTS[0]]).toarray()
        expected[vectorizer.get_feature_names_out()] += integral(
            lambda Z: 0.5 / (1 + np.exp(-a * linear.decision_function(Z) - b)),  # noqa: B023
            start,
            end,
        )
    assert_allclose(row.values, expected, atol=1e-5)
    assert set(row.top(9, present=True)["feature"]) <= set(TEXTS[0].split())
    targets = explainer.explain(TEXTS, target="predicted").targets
    assert_array_equal(targets, wrapped.predict(TEXTS))
    neutral = CIGExplainer(model, n_baselines=4).fit(TEXTS)
    assert_allclose(neutral.explain(TEXTS[:3]).residuals, 0, atol=1e-6)
    with pytest.raises(ValueError, match="share terms"):
        DFAXExplainer(model).fit(TEXTS)
    model.fit(TEXTS, ~LABELS)
    with pytest.raises(ValueError, match=r"[Ff]it"):
        neutral.explain(TEXTS[:3])


@pytest.mark.parametrize("expands", [False, True])
def test_some_rows_keep_no_hashed_words_of_the_others(expands):
    texts = [f"lovely secret{i}x" for i in range(len(X))]
    hasher, rows = HashingVectorizer(n_features=8), X.assign(note=texts)
    if expands:
        explainer = IGExplainer(beside(hasher, Ridge()).fit(rows, Y), expand="note")
    else:
        explainer, rows = (
            IGExplainer(make_pipeline(hasher, Ridge()).fit(texts, Y)),
            texts,
        )
    every = explainer.fit(rows).explain(rows)
    for some, own in [
        (every[3], {3}),
        (every[:2].mean(), {0, 1}),
        (every.mean(np.arange(len(X)) == 5), {5}),
        (Explanation.concat([every[1], every[2]]), {1, 2}),
        (every[:1] + every[:1], {0}),
        (every, set(range(len(X)))),
    ]:
        stored = pickle.dumps(some)
        assert set(map(int, re.findall(rb"secret(\d+)x", stored))) == own
        assert_array_equal(np.asarray(pickle.loads(stored)), np.asarray(some))
