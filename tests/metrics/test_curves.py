"""Deletion and insertion, against curves that are known in closed form."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale
from sklearn.svm import LinearSVC

from skcig import DFAXExplainer, _chunks, metrics
from tests.datasets import credit

CURVES = [metrics.deletion_curve, metrics.insertion_curve]


def fitted(load):
    X, y = load(return_X_y=True, as_frame=True)
    X = pd.DataFrame(scale(X), columns=X.columns)
    return X, LogisticRegression().fit(X, y)


@pytest.fixture(scope="module")
def wine():
    X, model = fitted(load_wine)
    return X, model, model.coef_[model.predict(X)] * X.to_numpy()


def additive(X):
    """A probability of 0.4 a + 0.3 b + 0.2 c for the second class."""
    p = X @ np.array([0.4, 0.3, 0.2])
    return np.column_stack([1 - p, p])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csr_matrix])
def test_curves_of_an_additive_model(container):
    rows, zeros = container(np.ones((1, 3))), container(np.zeros((1, 3)))
    arguments = additive, rows, container(np.array([[0.0, 5.0, -9.0]]))
    deletion = metrics.deletion_curve(*arguments, background=zeros)
    assert_allclose(deletion.fractions, [0, 1 / 3, 2 / 3, 1])
    assert_allclose(deletion.probabilities, [0.9, 0.6, 0.2, 0])
    assert deletion.area == pytest.approx(1.25 / 3)
    assert metrics.deletion_score(*arguments, background=zeros) == deletion.area
    insertion = metrics.insertion_curve(*arguments, background=zeros)
    assert_allclose(insertion.probabilities, [0, 0.3, 0.7, 0.9])
    assert metrics.insertion_score(*arguments, background=zeros) == insertion.area
    other = metrics.deletion_curve(*arguments, background=zeros, target=0)
    assert_allclose(other.probabilities, 1 - deletion.probabilities)


def test_normal_mask_draws_standard_normals():
    X = np.full((4000, 2), 5.0)
    curve = metrics.deletion_curve(lambda X: (X > 1).all(axis=1), X, X, mask="normal")
    assert_allclose(curve.probabilities, [1, 0.1587, 0.1587**2], atol=0.015)


def test_marginal_mask_draws_each_feature_on_its_own():
    X, background = np.ones((4000, 2)), [[0, 0], [1, 1]]
    curve = metrics.deletion_curve(lambda X: X.all(axis=1), X, X, background=background)
    assert_allclose(curve.probabilities, [1, 0.5, 0.25], atol=0.02)


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("mask", ["marginal", "normal"])
def test_container_and_chunking_change_nothing(wine, curve, mask, monkeypatch):
    X, model, values = wine
    X, values = X.where(X > 0, 0)[::6], values[::6]
    expected = curve(model, X, values, mask=mask).probabilities
    shuffled = pd.DataFrame(values, columns=X.columns).iloc[:, ::-1]
    assert_allclose(curve(model, X, shuffled, mask=mask).probabilities, expected)
    monkeypatch.setattr(_chunks, "_CELLS_PER_CHUNK", 200)
    model = pickle.loads(pickle.dumps(model))
    del model.feature_names_in_
    for rows in (X.to_numpy(), sparse.csr_array(X)):
        assert_allclose(curve(model, rows, values, mask=mask).probabilities, expected)


def test_rows_in_another_order_than_their_attributions_are_refused(wine):
    X, model, values = wine
    with pytest.raises(ValueError, match="same labels in another order"):
        metrics.deletion_curve(model, X[::-1], pd.DataFrame(values, X.index))


@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 3, 1], ["a", "b", "c"]])
def test_columns_of_any_frame_are_matched_by_their_labels(labels):
    X, zeros = (pd.DataFrame([[value] * 3], columns=labels) for value in (1.0, 0.0))
    values = pd.DataFrame([[0.0, 5.0, -9.0]], columns=labels).iloc[:, ::-1]
    unlabelled = pd.DataFrame([[0.0, 5.0, -9.0]])
    for given in (values, pl.from_pandas(values), unlabelled):
        curve = metrics.deletion_curve(additive, X, given, background=zeros)
        assert_allclose(curve.probabilities, [0.9, 0.6, 0.2, 0])


def test_texts_in_another_order_than_their_attributions_are_refused():
    texts = pd.Series(["good film", "bad plot"] * 10, range(5, 25))
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    scores = DFAXExplainer(model.fit(texts, [1, 0] * 10)).fit(texts).explain(texts)
    with pytest.raises(ValueError, match="same labels in another order"):
        metrics.deletion_curve(model, texts[::-1], scores)


def test_scorer_checks_the_labels_of_weights_before_a_step_drops_them(wine):
    X, model, _ = wine
    pipeline = make_pipeline(StandardScaler(), DFAXExplainer(LogisticRegression()))
    pipeline.fit(X, model.predict(X))
    with pytest.raises(ValueError, match="same labels in another order"):
        metrics.make_fidelity_scorer()(pipeline, X, sample_weight=X["ash"].abs()[::-1])


def test_model_is_called_in_batches(wine):
    X, model, values = wine
    sizes = []

    def counting(rows):
        sizes.append(len(rows))
        return model.predict_proba(rows)

    metrics.deletion_curve(counting, X, values)
    *probes, masked = sizes
    assert masked == len(X) * 14
    assert sum(probes) < 4 * len(X)


def test_raw_frame_keeps_its_dtypes():
    X, y = credit()
    columns = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    model = make_pipeline(columns, LogisticRegression()).fit(X, y)
    rows = X[:200]
    scores = DFAXExplainer(model).fit(X).explain(rows)

    def checking(frame):
        assert frame.dtypes.equals(X.dtypes)
        return model.predict_proba(frame)

    background = X.astype({"Job": object}).iloc[:, ::-1]
    curve = metrics.deletion_curve(checking, rows, scores.values, background=background)
    assert curve.probabilities[0] == pytest.approx(
        model.predict_proba(rows).max(1).mean()
    )
    assert curve.area == metrics.deletion_score(model, rows, scores, background=X)
    assert curve.area < metrics.insertion_score(model, rows, scores, background=X) - 0.1
    with pytest.raises(ValueError, match=r"Home.*marginal"):
        metrics.deletion_curve(model, rows, scores, mask="normal")


def test_documents_are_masked_term_by_term():
    texts = ["good film", "bad film", "good good plot", "bad plot"]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    model.fit(texts, [1, 0, 1, 0])
    values = [[0, 1, 2, 0]]  # bad, film, good, plot
    curve = metrics.deletion_curve(model, texts[:1], values, background=[""])
    expected = model.predict_proba(["good film", "film", "", "", ""])[:, 1]
    assert_allclose(curve.probabilities, expected)


def test_shap_explanation_is_indexed_by_the_predicted_class(wine):
    X, model, values = wine
    masker = shap.maskers.Independent(X, max_samples=len(X))
    explanation = shap.LinearExplainer(model, masker)(X)
    assert explanation.shape == (178, 13, 3)
    expected = metrics.deletion_score(model, X, values)
    assert metrics.deletion_score(model, X, explanation) == pytest.approx(expected)


def test_explanations_of_the_second_class_are_signed_for_the_predicted_one():
    X, model = fitted(load_breast_cancer)
    explainer = DFAXExplainer(model).fit(X)
    expected = metrics.deletion_score(model, X[:60], explainer.transform(X[:60]))
    second = explainer.explain(X[:60], target=1)
    predicted = explainer.explain(X[:60])
    first = explainer.explain(X[:70], target=0).to_shap()[:60]
    both = shap.Explanation(
        np.dstack([-second.values, second.values]), np.ones((60, 2))
    )
    given = second, second.to_shap()[:], predicted.to_shap(), first, both[:, :, 0]
    for explanation in given:
        found = metrics.deletion_score(model, X[:60], explanation)
        assert found == pytest.approx(expected)
    with pytest.raises(ValueError, match="which class each row explains"):
        metrics.deletion_score(model, X[:50], predicted.to_shap()[:50])


def test_without_probabilities_the_curve_counts_preserved_predictions(wine):
    X, model, values = wine
    svm = LinearSVC().fit(X, model.predict(X))
    curve = metrics.insertion_curve(svm, X, values, n_steps=2)
    assert_array_equal(curve.fractions, [0, 6 / 13, 1])
    assert curve.probabilities[0] < 0.5 < curve.probabilities[1] <= 1
    assert curve.probabilities[2] == 1


def test_bad_input_is_named(wine):
    X, model, values = wine
    for message, (arguments, options) in {
        "fitted": ((LogisticRegression(), X, values), {}),
        "regressor": ((Ridge().fit(X, X["ash"]), X, values), {"target": "high"}),
        "shape": ((model, X, values[:, 1:]), {}),
        "NaN": ((model, X, values * np.nan), {}),
        "Pass a background": ((model, X[:1], values[:1]), {}),
        "mask": ((model, X, values), {"mask": "zero"}),
        "no background": ((model, X, values), {"mask": "normal", "background": X}),
        "n_steps": ((model, X, values), {"n_steps": 0}),
        "target=7": ((model, X, values), {"target": 7}),
        "other classes": (
            (model, X, DFAXExplainer(model).fit(X).explain(X)),
            {"target": 0},
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            metrics.deletion_curve(*arguments, **options)


def test_scorer_is_insertion_less_deletion(wine):
    X, model, _ = wine
    explainer = DFAXExplainer(model, target=0).fit(X)
    scores = explainer.explain(X, target="predicted")
    inserted, deleted = (curve(model, X, scores).area for curve in CURVES[::-1])
    score = metrics.make_fidelity_scorer()(explainer, X)
    assert score == pytest.approx(inserted - deleted, abs=0.03)
    precomputed = DFAXExplainer().fit(X, model.predict(X))
    assert metrics.make_fidelity_scorer(model)(precomputed, X) == score
    with pytest.raises(ValueError, match="Give the model"):
        metrics.make_fidelity_scorer()(precomputed, X)


def test_scorer_tunes_the_last_step_of_a_pipeline():
    X, y = load_wine(return_X_y=True, as_frame=True)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), DFAXExplainer(LogisticRegression())),
        {"dfaxexplainer__bandwidth_quantile": [1e-4, 0.3]},
        scoring=metrics.make_fidelity_scorer(background=X),
        cv=KFold(3, shuffle=True, random_state=0),
        error_score="raise",
    ).fit(X, y)
    assert search.best_params_ == {"dfaxexplainer__bandwidth_quantile": 0.3}
    assert pickle.loads(pickle.dumps(search)).score(X) == search.score(X)


@pytest.mark.parametrize(
    ("kernel", "published"), [("gaussian", [0.262, 0.891]), ("sinne", [0.265, 0.882])]
)
def test_waveform_areas_match_the_dfax_paper(kernel, published):
    rng = np.random.default_rng(0)
    waves = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    y, blend = rng.integers(0, 3, 5000), rng.random((5000, 1))
    X = rng.normal(size=(5000, 40))
    X[:, :21] += blend * waves[y // 2] + (1 - blend) * waves[np.minimum(y + 1, 2)]
    rows, X = np.split(scale(X), [1000])  # more than its 100 rows, for less noise
    model = LogisticRegression().fit(X, y[1000:])
    scores = DFAXExplainer(model, kernel=kernel).fit(X).explain(rows)
    areas = [curve(model, rows, scores, mask="normal").area for curve in CURVES]
    assert_allclose(areas, published, atol=0.04)


def test_an_array_that_speaks_for_one_class_in_all_rows_is_warned_of():
    X, model = fitted(load_breast_cancer)
    for_second = model.coef_ * X.to_numpy()
    with pytest.warns(UserWarning, match="speak for 1 in all rows"):
        wrong = metrics.insertion_score(model, X, for_second)
    for_each = for_second * np.where(model.predict(X), 1, -1)[:, None]
    assert metrics.insertion_score(model, X, for_each) > wrong
    with pytest.warns(UserWarning, match="speak for 0 in all rows"):
        metrics.insertion_score(model, X, -for_second)


def test_the_explanation_of_other_rows_is_warned_of():
    X = np.random.default_rng(0).normal(size=(80, 4))
    model = LogisticRegression().fit(X, X.sum(axis=1) > 0)
    explainer = DFAXExplainer(model).fit(X)
    first, second = explainer.explain(X[:40]), explainer.explain(X[40:])
    with pytest.warns(UserWarning, match="different rows"):
        metrics.deletion_score(model, X[40:], first)
    with pytest.warns(UserWarning, match="different rows"):
        metrics.agreement(
            *(explainer.explain(own.data, target=True) for own in (first, second))
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        metrics.deletion_score(model, X[40:] * [1, 2, 3, 4], second)
