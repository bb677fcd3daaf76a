"""DFAXExplainer on every kind of data and model."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skcig import DFAXExplainer
from tests.datasets import credit

both_kernels = pytest.mark.parametrize("kernel", ["gaussian", "sinne"])


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True, as_frame=True)
    return X, y, GaussianNB().fit(X, y)


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    X = pd.DataFrame(
        {
            "amount": np.where(rng.random(200) < 0.2, np.nan, rng.normal(y)),
            "count": rng.poisson(2 + y),
            "colour": np.array(["red", "green", "blue", None])[rng.integers(0, 3 + y)],
            "flag": rng.random(200) < 0.2 + 0.5 * y,
            "constant": 7.0,
        }
    )
    return X, y


class Counting:
    """A duck-typed classifier with nothing but ``predict``."""

    calls = 0

    def predict(self, X):
        self.calls += 1
        return (np.asarray(X)[:, 0] > 13).astype(int)


@both_kernels
def test_precomputed_predictions_equal_the_model(wine, kernel):
    X, _, model = wine
    predictions = model.predict(X)
    explainer = DFAXExplainer(kernel=kernel).fit(X, predictions)
    expected = DFAXExplainer(model, kernel=kernel).fit(X).transform(X)
    assert explainer.estimator_ is None
    assert_array_equal(explainer.explain(X, target=predictions).values, expected)


@both_kernels
def test_without_a_model_a_row_takes_the_class_its_densities_favour(wine, kernel):
    X, y, _ = wine
    explainer = DFAXExplainer(kernel=kernel)
    scores = explainer.fit_transform(X, y)
    targets = explainer.explain(X).targets
    assert np.mean(targets == y) > 0.95
    assert_array_equal(scores, explainer.explain(X, target=targets).values)


def test_model_sees_only_real_rows(wine):
    X, seen = wine[0].to_numpy(), []

    def model(rows):
        seen.extend(map(tuple, rows))
        return np.where(rows[:, 0] > 13, "strong", "weak")

    explanation = DFAXExplainer(model).fit(X).explain(X)
    assert set(seen) == set(map(tuple, X))
    assert set(explanation.targets) == {"strong", "weak"}
    assert explanation.importance().idxmax() == "x0"


def test_any_object_with_predict_will_do(wine):
    X = wine[0]
    explainer = DFAXExplainer(Counting(), target=1).fit(X)
    expected = DFAXExplainer(target=1).fit_transform(X, X["alcohol"] > 13)
    assert_array_equal(explainer.transform(X), expected)


@pytest.mark.parametrize("labels", [["bad", "good"], [False, True], [1, 2]])
@both_kernels
def test_labels_are_carried_through_and_the_other_class_flips_signs(
    mixed, labels, kernel
):
    X, y = mixed
    explainer = DFAXExplainer(kernel=kernel).fit(X, np.array(labels)[y])
    first, second = (explainer.explain(X, target=label) for label in labels)
    assert explainer.classes_.tolist() == labels
    assert set(first.targets) == {labels[0]}
    assert_allclose(first.values, -second.values, atol=1e-12)
    assert first.base_values is first.outputs is first.residuals is None


@pytest.mark.parametrize("name", ["colour", "flag"])
def test_categories_score_the_difference_in_their_frequencies(mixed, name):
    X, y = mixed
    column = X[name].astype(object).fillna("missing")
    shares = pd.crosstab(column, y, normalize="columns")
    explainer = DFAXExplainer(target=1).fit(X, y)
    expected = (shares[1] - shares[0]).reindex(column.tolist())
    assert_allclose(explainer.explain(X).to_frame()[name], expected, atol=1e-12)
    assert explainer.bandwidth_[X.columns.get_loc(name)] == 0


@both_kernels
def test_constant_columns_and_new_levels_score_zero(mixed, kernel):
    X, y = mixed
    explainer = DFAXExplainer(kernel=kernel, target=1).fit(X, y)
    scores = explainer.explain(X.assign(colour="mauve")).to_frame()
    assert not scores[["colour", "constant"]].any(axis=None)
    assert explainer.explain(X.assign(colour=None)).values[:, 2].min() > 0.1


def test_columns_sent_to_an_encoder_or_named_are_discrete(mixed):
    X, y = mixed[0][["count", "constant"]], mixed[1]
    encoder = make_column_transformer((OneHotEncoder(), ["count"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    assert DFAXExplainer(model).fit(X).bandwidth_[0] == 0
    assert DFAXExplainer(model, categorical_features=None).fit(X).bandwidth_[0] > 0
    assert DFAXExplainer(categorical_features=["count"]).fit(X, y).bandwidth_[0] == 0


@both_kernels
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.astype(
            {"colour": pd.CategoricalDtype(["z", "red", "blue", "green"])}
        ),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_dict("records"),
        pl.from_pandas,
    ],
    ids=[
        "nullable",
        "arrow",
        "object",
        "category",
        "array",
        "lists",
        "dicts",
        "polars",
    ],
)
def test_every_container_gives_the_same_scores(mixed, kernel, convert):
    X, y = mixed
    explainer = DFAXExplainer(kernel=kernel)
    expected = explainer.fit_transform(X, y)
    assert_allclose(explainer.explain(convert(X)).values, expected, atol=1e-12)
    assert_allclose(explainer.fit_transform(convert(X), y), expected, atol=1e-12)


def test_one_row_equals_a_table_of_one_row():
    X, y = credit()
    explainer = DFAXExplainer().fit(X, y)
    expected = explainer.transform(X.iloc[[29]])[0]
    for row in (X.iloc[29], X.iloc[29].to_dict(), X.iloc[29][::-1]):
        assert_array_equal(explainer.explain(row).values, expected)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_are_continuous(mixed, zone):
    days, y = mixed[0][["amount"]].round(2), mixed[1]
    spans = pd.to_timedelta(days["amount"], unit="D")
    X = pd.DataFrame({"date": pd.Timestamp("2024", tz=zone) + spans, "span": spans})
    explainer = DFAXExplainer(target=1)
    expected = explainer.fit_transform(days, y)
    assert_allclose(explainer.fit_transform(X, y), np.tile(expected, 2), atol=2e-4)
    assert explainer._densities("date", 1)["value"].dt.tz == X["date"].dt.tz


def test_images_keep_their_shape():
    digits = load_digits()
    explainer = DFAXExplainer().fit(digits.images, digits.target)
    expected = (
        DFAXExplainer().fit(digits.data, digits.target).transform(digits.data[:3])
    )
    assert_array_equal(
        explainer.explain(digits.images[:3]).values.ravel(), expected.ravel()
    )
    assert explainer.explain(digits.images[0]).shape == (8, 8)


@both_kernels
def test_documents_get_a_score_for_each_term(kernel):
    rng = np.random.default_rng(0)
    y = np.tile([0, 1], 50)
    filler = ["plot", "actor", "scene", "film", "the"]
    texts = [" ".join([["dull", "great"][k], *rng.choice(filler, 3)]) for k in y]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, y)
    explainer = DFAXExplainer(model, kernel=kernel).fit(texts)
    terms = model[0].transform(texts)
    expected = DFAXExplainer(model[-1], kernel=kernel).fit_transform(terms)
    assert_array_equal(explainer.transform(texts), expected)
    assert_array_equal(
        explainer.get_feature_names_out(), model[0].get_feature_names_out()
    )
    top = explainer.explain("the film plot: great scene").top(1, present=True)
    assert top["feature"].tolist() == ["great"]
    assert explainer.score(texts) > 0.1


def test_sparse_input_is_not_densified():
    X = sparse.random_array((50_000, 1000), density=1e-3, format="csr", rng=0)
    y = np.arange(50_000) % 2
    DFAXExplainer().fit(X[:1000, :5], y[:1000])  # compile
    tracemalloc.start()
    DFAXExplainer().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # against 400 MB when dense


@both_kernels
def test_a_hundred_classes(kernel):
    y = np.repeat(np.arange(100), 10)
    X, new = np.random.default_rng(0).normal(size=(2, 1000, 2)) + np.outer(y, [50, 0])
    explainer = DFAXExplainer(kernel=kernel, bandwidth=3.0, n_estimators=20).fit(X, y)
    explanation = explainer.explain(X)
    assert np.mean(explanation.targets == y) > 0.95
    against_next = explainer.explain(new, target=y, versus=(y + 1) % 100)
    signal, noise = against_next.importance(signed=True)
    assert signal > 0.5 > 0.1 > abs(noise)


def test_a_class_that_is_never_predicted_gets_a_warning_and_finite_scores(wine):
    X, y, model = wine
    with pytest.warns(UserWarning, match=r"Fewer than 10 .* classes \[2\]"):
        explainer = DFAXExplainer(model).fit(X[model.predict(X) < 2])
    assert (explainer.transform(X[y == 2]) <= 0).all()


def test_a_model_trained_here_that_predicts_one_class_scores_zero(wine):
    X, y, _ = wine
    with pytest.warns(UserWarning, match="one class, 1"):
        scores = DFAXExplainer(DecisionTreeClassifier(ccp_alpha=1)).fit_transform(X, y)
    assert not scores.any()


def test_streaming_equals_one_fit_at_the_same_bandwidths(mixed):
    X, y = mixed
    # Later batches bring a new class and level, far values, and a column's variation.
    order = np.argsort(-y, kind="stable")
    X, y = X.iloc[order].reset_index(drop=True), y[order]
    X.loc[150:, "amount"] += 1e6
    X.loc[150:, "colour"] = "amber"
    X.loc[150:, "constant"] = np.linspace(0, 9, 50)
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    streamed = DFAXExplainer(target=1, contrast="relative")
    streamed.partial_fit(X[:50], y[:50], weights[:50])
    first = streamed.bandwidth_
    with pytest.raises(ValueError, match="one class"):
        streamed.transform(X)
    for rows in np.split(np.arange(50, 200), 3):
        streamed.partial_fit(X.iloc[rows], y[rows], weights[rows])
    assert_array_equal(streamed.bandwidth_[:4], first[:4])
    assert first[4] == 0 < streamed.bandwidth_[4]
    whole = DFAXExplainer(target=1, contrast="relative", bandwidth=streamed.bandwidth_)
    expected = whole.fit(X, y, weights).transform(X)
    assert_allclose(streamed.transform(X), expected, atol=1e-9)


def test_streaming_with_a_model_masks_with_all_batches(wine):
    X, _, model = wine
    streamed = DFAXExplainer(model, bandwidth=X.std())
    for start in range(0, len(X), 30):
        streamed.partial_fit(X[start : start + 30])
    whole = DFAXExplainer(model, bandwidth=X.std()).fit(X)
    assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-9)
    assert streamed.score(X) == pytest.approx(whole.score(X), abs=0.03)


def test_only_gaussian_sums_of_a_fitted_model_can_stream():
    assert not hasattr(DFAXExplainer(kernel="sinne"), "partial_fit")
    assert not hasattr(DFAXExplainer(LogisticRegression()), "partial_fit")


def test_score_is_insertion_less_deletion():
    """Only x0 matters and it ranks first, so the areas differ by a known amount."""
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = DecisionTreeClassifier().fit(X, X[:, 0] > 0)
    explainer = DFAXExplainer(model, bandwidth=0.2).fit(X)
    # Masking x0 halves the probability: the areas are 15/16 and 9/16.
    typical = X[np.abs(np.abs(X[:, 0]) - 0.7) < 0.4]
    assert explainer.score(typical) == pytest.approx(6 / 16, abs=0.02)


def test_score_without_probabilities_is_the_mean_attribution(wine):
    X, y, _ = wine
    explainer = DFAXExplainer(SVC()).fit(X, y)
    assert explainer.score(X) == pytest.approx(explainer.transform(X).mean())
    explainer = DFAXExplainer().fit(X, y)
    expected = explainer.explain(X, target=y).values.mean()
    assert explainer.score(X, y) == pytest.approx(expected)


@both_kernels
@pytest.mark.parametrize("name", ["amount", "colour", "flag", "constant"])
def test_densities_for_plots_give_the_scores(mixed, kernel, name):
    X, y = mixed
    explainer = DFAXExplainer(kernel=kernel, target=1).fit(X, y)
    curve = explainer._densities(name, 1)
    rows = X.iloc[[0] * len(curve)].assign(**{name: curve["value"].to_numpy()})
    scores = explainer.explain(rows).to_frame()[name]
    assert_allclose(curve["target"] - curve["others"], scores, atol=1e-12)
    if name == "amount":
        assert_allclose(
            curve["value"].iloc[[0, -1]], X[name].agg(["min", "max"]), atol=1
        )
    else:
        assert len(curve) == X[name].nunique(dropna=False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kernel", "box"),
        ("contrast", "ratio"),
        ("bandwidth_quantile", 0),
        ("bandwidth", -1),
        ("bandwidth", [1, 2]),
        ("bandwidth", "scott"),
        ("max_samples", 1),
        ("n_estimators", 0.5),
        ("target", "port"),
        ("categorical_features", ["vintage"]),
    ],
)
def test_bad_parameter_is_named(wine, name, value):
    X, _, model = wine
    with pytest.raises(ValueError, match=name):
        DFAXExplainer(model, **{name: value}).fit(X)


def test_a_class_of_one_output_is_not_its_own_rival(wine):
    X, y, _ = wine
    model = DecisionTreeClassifier().fit(X, np.column_stack([y > 0, y]))
    explainer = DFAXExplainer(model, target=(1, 2)).fit(X)
    assert explainer.explain(X, versus=0).values.any()
    with pytest.raises(ValueError, match="same class, 2"):
        explainer.explain(X, versus=2)


def test_bad_input_is_named(wine):
    X, _, model = wine
    explainer = DFAXExplainer(model).fit(X)
    for message, call in {
        "predictions as y": lambda: DFAXExplainer().fit(X),
        "one class, 0": lambda: DFAXExplainer(model).fit(X[:20]),
        "returned NaN": lambda: DFAXExplainer(lambda X: X["ash"] * np.nan).fit(X),
        "versus=9": lambda: explainer.explain(X, versus=9),
        "same class": lambda: explainer.explain(X, target=1, versus=1),
        "178 rows": lambda: explainer.explain(X, target=[0, 1]),
        "infinity.*ash": lambda: explainer.transform(X.assign(ash=np.inf)),
        "ash": lambda: explainer.explain(X.drop(columns="ash")),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
