"""Bad input gets an error that names the cause, and no answer is silently wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge

from skcig import CIGExplainer

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(100, 3)), columns=["a", "b", "c"])
y = X["a"] + 2 * X["b"]
MODEL = Ridge().fit(X, y)


@pytest.mark.parametrize("method", ["transform", "explain", "score"])
def test_an_unfitted_explainer(method):
    with pytest.raises(NotFittedError):
        getattr(CIGExplainer(MODEL), method)(X)


def test_a_failed_fit_leaves_the_explainer_unfitted():
    explainer = CIGExplainer(MODEL).fit(X)
    with pytest.raises(ValueError, match="out of reach"):
        explainer.set_params(neutral=1e9).fit(X)
    with pytest.raises(NotFittedError):
        explainer.transform(X)


BAD_ROWS = [
    (X[["a", "c"]], r"lacks the columns \['b'\]"),
    (X.assign(b=np.inf), r"infinity in the columns \['b'\]"),
    (X.assign(c=np.nan), r"missing values in the columns \['c'\]"),
    (X.set_axis(["a", "b", "a"], axis=1), r"several columns named \['a'\]"),
    (X.to_numpy()[:, :2], "2 features"),
]


@pytest.mark.parametrize(("rows", "message"), BAD_ROWS)
def test_bad_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        CIGExplainer(MODEL).fit(rows)
    with pytest.raises(ValueError, match=message):
        CIGExplainer(MODEL).fit(X).explain(rows)


def test_fit_and_transform_need_rows():
    with pytest.raises(ValueError, match="no rows"):
        CIGExplainer(MODEL).fit(X[:0])
    with pytest.raises(ValueError, match="no rows"):
        CIGExplainer(MODEL).fit(X).transform(X[:0])


def test_text_among_numbers():
    with pytest.raises(ValueError, match=r"'b' held numbers.*n/a"):
        CIGExplainer(MODEL).fit(X).explain({"a": 1, "b": "n/a", "c": 0})


def test_a_column_that_the_model_never_saw():
    with pytest.raises(ValueError, match=r"not trained on the columns \['y'\]"):
        CIGExplainer(MODEL).fit(X.assign(y=y))


def test_transform_is_strict_about_column_order():
    with pytest.raises(ValueError, match="same order"):
        CIGExplainer(MODEL).fit(X).transform(X[["b", "a", "c"]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bandwidth_quantile", 0),
        ("bandwidth_quantile", 1.5),
        ("bandwidth_quantile", "scott"),
        ("neutral", "median"),
        ("neutral", [1, 2]),
        ("neutral", np.nan),
        ("support", "all"),
        ("n_baselines", 0),
        ("n_baselines", 2.5),
        ("support_mass", 2),
        ("support_tol", -1),
        ("output", "logit"),
        ("output", "probability"),
        ("returns", "label"),
        ("smoothing", 1),
        ("engine", "fast"),
        ("engine", "trees"),
        ("n_steps", 0),
        ("n_jobs", 0),
        ("n_jobs", "all"),
        ("context", "z"),
        ("categorical_features", ["z"]),
        ("target", 1),
    ],
)
def test_a_parameter_out_of_range(name, value):
    with pytest.raises(ValueError, match=name):
        CIGExplainer(MODEL, **{name: value}).fit(X)


def test_an_unknown_class():
    model = LogisticRegression().fit(X, np.where(y > 0, "up", "down"))
    message = r"='flat' is not one of the classes \['down', 'up'\]"
    with pytest.raises(ValueError, match="target" + message):
        CIGExplainer(model, target="flat").fit(X)
    with pytest.raises(ValueError, match="versus" + message):
        CIGExplainer(model).fit(X).explain(X, versus="flat")
    with pytest.raises(ValueError, match="one for each of the 100 rows"):
        CIGExplainer(model).fit(X).explain(X, target=["up", "down"])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (lambda X: np.where(X["a"] > 2, np.nan, 1), ValueError, "returned NaN"),
        (lambda X: X.to_numpy().sum(), ValueError, "one value.* for each row"),
        (lambda X: rng.normal(size=len(X)), ValueError, "different outputs"),
        (Ridge(), ValueError, "not fitted"),
        (Ridge, TypeError, "Pass an instance"),
        ("ridge", TypeError, "estimator must be"),
        (None, TypeError, "estimator must be"),
    ],
)
def test_a_bad_model(model, error, message):
    with pytest.raises(error, match=message):
        CIGExplainer(model).fit(X.assign(a=3 * X["a"]))


def test_a_model_that_fails_between_the_rows_points_to_categorical_features():
    codes = pd.DataFrame({"code": np.arange(100) % 3, "a": X["a"]})

    def look_up(X):
        # It takes numbers near a code, so that only a path shows that it fails.
        is_near = (X["code"] - X["code"].round()).abs() < 0.4
        return X["code"].where(is_near) * X["a"]

    with pytest.raises(ValueError, match="name it in categorical_features"):
        CIGExplainer(look_up).fit(codes).transform(codes)
    explainer = CIGExplainer(look_up, categorical_features=["code"]).fit(codes)
    assert_allclose(explainer.explain(codes).residuals, 0, atol=1e-12)


class Clipped(Ridge):
    limit = 1.0

    def predict(self, X):
        return np.minimum(super().predict(X), self.limit)


def test_an_engine_that_differs_from_the_model_gives_way_to_the_black_box():
    model = Clipped().fit(X, y)
    with pytest.warns(UserWarning, match="black box is used.*differs from the model"):
        explainer = CIGExplainer(model).fit(X)
    assert explainer.engine_ == "blackbox"
    assert_allclose(explainer.explain(X).residuals, 0, atol=1e-12)


def test_a_difference_that_fit_could_not_see_sends_that_row_to_the_black_box():
    model = Clipped().fit(X, y)
    model.limit = 100.0
    explainer = CIGExplainer(model).fit(X)
    explanation = explainer.explain(X[:2].assign(a=[1000, 1]))
    assert explainer.engine_ == "linear"
    assert explanation.outputs[0] == 100
    assert_allclose(explanation.residuals, 0, atol=1e-9)
    assert_allclose(explanation.values[1], explainer.transform(X[1:2].assign(a=1))[0])


def test_an_absurd_black_box_job_is_refused_before_it_starts():
    wide, sizes = rng.normal(size=(5000, 100)), []

    def function(X):
        sizes.append(len(X))
        return np.sin(X).sum(axis=1)

    explainer = CIGExplainer(function, support="full", n_steps=100).fit(wide)
    sizes.clear()
    with pytest.raises(ValueError, match=r"n_steps.*n_baselines"):
        explainer.transform(wide)
    assert sum(sizes) < 100


def test_transform_is_strict_about_integer_labels_too():
    numbered = X.set_axis([10, 5, 7], axis=1)
    explainer = CIGExplainer(Ridge()).fit(numbered, y)
    assert list(explainer.get_feature_names_out()) == ["10", "5", "7"]
    backward = numbered.iloc[:, ::-1]
    assert_allclose(explainer.explain(backward).values, explainer.transform(numbered))
    with pytest.raises(ValueError, match="same order"):
        explainer.transform(backward)


DAYS = pd.date_range("2020-01-01", periods=100)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (pd.Categorical(["1", "2"] * 50), 1, "holds numbers, but held text"),
        (pd.Categorical([1, 2] * 50), "1", "holds text, but held numbers"),
        (["1", "2"] * 50, 1, "holds numbers, but held text"),
        (DAYS, 20200101, "held dates.*numbers"),
        (DAYS, "01/02/2020", "held dates.*01/02/2020"),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("Asia/Tokyo")[0], "time zone"),
    ],
)
def test_a_value_that_could_be_misread(column, value, message):
    explainer = CIGExplainer(lambda X: X["a"]).fit(X[["a"]].assign(odd=column))
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        explainer.explain({"a": 0, "odd": value})


def test_weights_that_add_up_to_one_get_a_warning():
    with pytest.warns(UserWarning, match="Scale them to a mean of 1"):
        CIGExplainer(MODEL).fit(X, sample_weight=np.full(100, 0.01))


def test_a_refit_is_noticed_under_a_large_intercept():
    model = Ridge().fit(X, 1e7 + y)
    explainer = CIGExplainer(model).fit(X)
    model.fit(X, 1e7 - y)
    with pytest.raises(ValueError, match="stale"):
        explainer.transform(X)


@pytest.mark.parametrize("y", [None, [0.0, 1.0]])
def test_an_unfitted_model_that_cannot_be_cloned_must_be_trained_first(y):
    class Untrained:
        def fit(self, X, y):
            return self

        def __sklearn_is_fitted__(self):
            return False

    with pytest.raises(ValueError, match="Train it first"):
        CIGExplainer(Untrained()).fit([[0.0], [1.0]], y)
