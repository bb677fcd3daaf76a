"""The user's own object has the last word, and ambiguity gets a warning."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostRegressor,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from skcig._libraries.sklearn.library import ScikitLearn
from tests.oracles import staircase

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, 600)
QUIET = {"thread_count": 1, "silent": True, "allow_writing_files": False}

pytestmark = pytest.mark.filterwarnings("ignore:The black box is used")


def corrected(p, X, everywhere):
    odds = p * [1, 0.1]
    odds /= odds.sum(axis=1, keepdims=True)
    return np.where(everywhere | (np.asarray(X)[:, 2:] > 6), odds, p)


def subclassed(model, everywhere):
    class Corrected(type(model)):
        def predict_proba(self, X, **options):
            return corrected(super().predict_proba(X, **options), X, everywhere)

    model.__class__ = Corrected
    return model


def patched(model, everywhere):
    original = model.predict_proba
    model.predict_proba = lambda X: corrected(original(X), X, everywhere)
    return model


CLASSIFIERS = [
    make_pipeline(StandardScaler(), LogisticRegression()),
    LogisticRegression(),
    LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1),
    CatBoostClassifier(iterations=5, **QUIET),
    CalibratedClassifierCV(LogisticRegression(), cv=2),
]


@pytest.mark.parametrize("nested", [False, True], ids=["alone", "in a vote"])
@pytest.mark.parametrize("everywhere", [True, False], ids=["everywhere", "rarely"])
@pytest.mark.parametrize("alter", [subclassed, patched])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda m: type(m).__name__)
def test_probabilities_are_the_models_own(model, alter, everywhere, nested):
    if nested:
        model = VotingClassifier(
            [("a", model), ("b", LogisticRegression())], voting="soft"
        )
        alter(model.fit(X, y > 0).estimators_[0], everywhere)
    else:
        model = alter(clone(model).fit(X, y > 0), everywhere)
    rows = np.array([[0.5, 0.1, 0.2], [0.3, 0.2, 7.0]])
    explanation = IGExplainer(model, baseline=X[:2]).fit(X).explain(rows)
    assert_allclose(
        expit(explanation.outputs), model.predict_proba(rows)[:, 1], atol=1e-9
    )
    assert_allclose(explanation.residuals, 0, atol=1e-9)
    function = lambda X: logit(model.predict_proba(X)[:, 1])  # noqa: E731
    expected = staircase(function, rows[1], X[:2], [0.5, 0.5], n_steps=2001)
    assert_allclose(explanation.values[1], expected, atol=0.03 * np.abs(expected).max())


class Shifted(LGBMRegressor):
    def predict(self, X):
        return super().predict(X) + X[:, 2]


def test_a_subclass_that_drops_the_keyword_for_margins():
    model = Shifted(n_estimators=3, verbose=-1).fit(X[:, [0, 0, 0]] * [1, 0, 0], y)
    values = IGExplainer(model, baseline=[0, 0, 0]).fit(X).transform(X[:3])
    assert_allclose(values[:, 1:], X[:3, 1:] * [0, 1], atol=1e-9)


class Lenient(XGBClassifier):
    def predict(self, X, **options):
        if options:
            return super().predict(X, **options)
        return (self.predict_proba(X)[:, 1] > 0.2).astype(int)


@pytest.mark.parametrize("explainer", [CIGExplainer, DFAXExplainer])
@pytest.mark.parametrize("name", ["catboost", "xgboost"])
def test_labels_are_those_of_the_models_predict(name, explainer):
    labels = (y > 0).astype(int)
    if name == "catboost":
        model = CatBoostClassifier(iterations=10, **QUIET).fit(X, labels)
        model.set_probability_threshold(0.2)
    else:
        model = Lenient(n_estimators=5, n_jobs=1).fit(X, labels)
    targets = explainer(model, target="predicted").fit(X).explain(X).targets
    assert_array_equal(targets, model.predict(X))
    assert (targets != (model.predict_proba(X)[:, 1] > 0.5)).any()


def test_a_difference_is_not_hidden_by_a_large_intercept():
    class Wavy(Ridge):
        def predict(self, X):
            return super().predict(X) + 0.05 * np.sin(X[:, 2])

    model = Wavy().fit(X[:, [0, 1, 1]] * [1, 1, 0], 1e9 + y)
    values = IGExplainer(model, baseline="zeros").fit(X).transform(X[:3])
    assert_allclose(values[:, 2], 0.05 * np.sin(X[:3, 2]), atol=1e-4)


RARE = np.arange(600) == 1  # in none of the samples that are probed
CHANGES = {
    "a step replaced": lambda m: m.set_params(scaler=MinMaxScaler().fit(X)),
    "a step refitted": lambda m: m[0].fit(X + 1e-9),
    "a step changed in place": lambda m: np.add(m[0].mean_, 1e-9, out=m[0].mean_),
    "refitted for one row": lambda m: m[1].fit(m[0].transform(X), (y > 0) ^ RARE),
    "patched": lambda m: patched(m[1], everywhere=False),
}


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("explainer", [CIGExplainer, DFAXExplainer])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_after_fit_is_noticed(change, explainer, stored):
    steps = [
        ("scaler", StandardScaler()),
        ("tree", DecisionTreeClassifier(random_state=0)),
    ]
    explainer = explainer(Pipeline(steps).fit(X, y > 0)).fit(X)
    explainer = pickle.loads(pickle.dumps(explainer)) if stored else explainer
    change(explainer.estimator_)
    with pytest.raises(ValueError, match="stale"):
        explainer.explain(X[:2])


def test_a_change_in_a_member_is_noticed_and_a_harmless_one_is_not():
    members = [("tree", DecisionTreeRegressor()), ("ridge", Ridge())]
    model = VotingRegressor(members).fit(X, y)
    explainer = CIGExplainer(model).fit(X)
    expected = explainer.transform(X[:2])
    model.set_params(n_jobs=2, verbose=True)
    assert_array_equal(explainer.transform(X[:2]), expected)
    model.estimators_[0].fit(X, y + RARE)
    with pytest.raises(ValueError, match="stale"):
        explainer.transform(X[:2])


def test_a_bound_method_tells_its_kind_and_a_function_is_asked():
    model = Ridge().fit(X, np.column_stack([y, X[:, 2]]))
    explanation = CIGExplainer(model.predict, target=1).fit(X).explain(X[:3])
    assert explanation.output_name == "prediction"
    assert_allclose(explanation.outputs, model.predict(X[:3])[:, 1])
    with pytest.warns(UserWarning, match="returns="):
        CIGExplainer(lambda X: model.predict(X), target=1).fit(X)


def test_probabilities_that_do_not_add_up_are_one_for_each_label():
    explainer = IGExplainer(
        lambda X: expit(X * [1, 2, 3]),
        baseline="zeros",
        returns="probability",
        target=1,
    )
    assert_allclose(explainer.fit(X).transform(X[:3]), X[:3] * [0, 2, 0], atol=1e-9)


@pytest.mark.parametrize(
    "kind", [sm.Poisson, lambda y, X: sm.GLM(y, X, sm.families.Poisson())]
)
def test_the_margin_of_statsmodels_is_the_linear_predictor(kind):
    result = kind(rng.poisson(np.exp(X[:, 0] / 2)), X).fit(disp=False)
    explainer = IGExplainer(result, baseline="zeros", output="margin").fit(X)
    assert_allclose(explainer.transform(X[:3]), X[:3] * result.params, atol=1e-9)
    outputs = explainer.set_params(output="auto").fit(X).explain(X[:3]).outputs
    assert_allclose(outputs, result.predict(X[:3]))


def test_a_model_that_needs_no_fit_is_trained_all_the_same():
    process = GaussianProcessRegressor(alpha=0.3, optimizer=None)
    outputs = IGExplainer(process).fit(X[:80], y[:80]).explain(X[:3]).outputs
    assert_allclose(outputs, clone(process).fit(X[:80], y[:80]).predict(X[:3]))


def test_a_threshold_around_a_fitted_model_is_fitted():
    model = LogisticRegression().fit(X, y > 0)
    wrapped = CIGExplainer(
        FixedThresholdClassifier(model, threshold=0.2), target="predicted"
    ).fit(X)
    targets = wrapped.explain(X).targets
    assert_array_equal(targets, model.predict_proba(X)[:, 1] >= 0.2)


@pytest.mark.parametrize("kind", [VotingRegressor, StackingRegressor])
def test_weights_reach_the_members_of_an_unfitted_ensemble(kind):
    model, weights = kind([("a", Ridge()), ("b", Ridge(alpha=99))]), 1 + 9 * (y > 0)
    explainer = IGExplainer(model).fit(X, y, sample_weight=weights)
    expected = clone(model).fit(X, y, sample_weight=weights).predict(X[:3])
    assert_allclose(explainer.explain(X[:3]).outputs, expected)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("explainer", [CIGExplainer, DFAXExplainer])
def test_a_level_in_another_spelling_gets_one_warning(explainer, dtype):
    data = pd.DataFrame({"size": X[:, 0], "town": np.where(y > 0, "North", "South")})
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder="passthrough"
    )
    data = data.astype({"town": dtype})
    explainer = explainer(make_pipeline(columns, LogisticRegression())).fit(
        data, X[:, 0] > 0
    )
    rows = data[:3].assign(town=["north ", "NORTH", "East"])
    with pytest.warns(
        UserWarning, match="'town' has 'NORTH' where fit saw 'North'"
    ) as caught:
        values = explainer.explain(rows).values
    assert len(caught) == 1
    assert_allclose(values, explainer.explain(rows.assign(town="East")).values)


@pytest.mark.parametrize("town", ["Mu\u0308nster", "Ｍünster", "Münster."])
def test_a_level_that_looks_like_a_known_one_gets_a_warning(town):
    data = pd.DataFrame({"town": np.where(y > 0, "Münster", "Kiel")})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
    explainer = CIGExplainer(model).fit(data, y)
    with pytest.warns(UserWarning, match="where fit saw 'Münster'"):
        explainer.explain(pd.DataFrame({"town": [town]}))


def test_a_reader_that_fails_leads_to_the_black_box(monkeypatch):
    monkeypatch.setattr(
        ScikitLearn,
        "read",
        lambda self, X, engine: self.model.moved_in_a_later_release_,
    )
    with pytest.warns(UserWarning, match="does not know this release.*moved_in"):
        assert CIGExplainer(Ridge()).fit(X, y).engine_ == "blackbox"


@pytest.mark.parametrize(
    "make", [DFAXExplainer, lambda model: CIGExplainer(model, neutral="threshold")]
)
def test_a_new_threshold_makes_stale_what_rests_on_labels(make):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.3)
    model.fit(X, X[:, 0] + X[:, 1] ** 2 > 1)
    explainer, other = make(model).fit(X), CIGExplainer(model).fit(X)
    before = other.transform(X[:2])
    model.set_params(threshold=0.7)
    with pytest.raises(ValueError, match="stale"):
        explainer.explain(X[:2])
    assert_allclose(other.transform(X[:2]), before)


def test_a_product_in_single_precision_keeps_its_engine():
    rows = X.astype(np.float32)
    model = SGDClassifier("log_loss", alpha=0.1, random_state=0).fit(rows, X[:, 0] > 0)
    explainer = IGExplainer(model, baseline="zeros").fit(rows)
    assert explainer.engine_ == "linear"
    assert_allclose(explainer.transform(rows), rows * model.coef_, atol=1e-6)


class Holding(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.model = Ridge().fit(X, y)
        return self

    def predict(self, X):
        return self.model.predict(X)


class Forwarding:
    def fit(self, X, y):
        self.model = Ridge().fit(X, y)
        return self

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "model"), name)


class Unmarked(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.slopes = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return X @ self.slopes


@pytest.mark.parametrize("make", [Holding, Forwarding])
def test_a_fitted_model_with_no_underscore_is_not_trained_again(make):
    model = make().fit(X, y)
    explainer = clone(IGExplainer(model)).fit(X, -y)
    assert_allclose(explainer.explain(X[:3]).outputs, model.predict(X[:3]))


def test_one_that_shows_no_sign_of_its_fit_is_not_replaced_in_silence():
    model = Unmarked().fit(X, y)
    assert IGExplainer(model).fit(X).estimator_ is model
    with pytest.warns(UserWarning, match="a copy is trained"):
        IGExplainer(model).fit(X, -y)
    for unfitted in Unmarked(), Holding():
        assert IGExplainer(unfitted).fit(X, y).estimator_ is not unfitted


def test_an_isotonic_calibration_of_unread_members_is_one_black_box():
    class Wrapped(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.tree_ = DecisionTreeClassifier(max_depth=3).fit(X, y)
            self.classes_ = self.tree_.classes_
            return self

        def predict_proba(self, X):
            return self.tree_.predict_proba(X)

        def predict(self, X):
            return self.tree_.predict(X)

    model = CalibratedClassifierCV(Wrapped(), method="isotonic", cv=2).fit(X, y > 0)
    explainer = IGExplainer(model, baseline=X[:1], output="probability").fit(X)
    assert explainer.engine_ == "blackbox"
    expected = [
        staircase(lambda X: model.predict_proba(X)[:, 1], x, X[:1], [1]) for x in X[1:4]
    ]
    assert_allclose(explainer.transform(X[1:4]), expected, atol=1e-6)


def test_a_key_that_fit_did_not_see_is_not_dropped_in_silence():
    records = [{"a": a} | ({"rare": 1} if a > 2 else {}) for a in X[:, 0]]
    model = make_pipeline(DictVectorizer(), Ridge()).fit(records, y)
    plain, rare = {"a": 0.5}, {"a": 2.5, "rare": 1}
    explainer = IGExplainer(model).fit([own for own in records if len(own) == 1])
    with pytest.warns(UserWarning, match=r"reads some of \['rare'\]"):
        explainer.explain([plain, rare])
    for own, row in (
        (explainer, plain | {"id": 7}),
        (IGExplainer(model).fit(records), plain),
    ):
        assert_allclose(own.explain(row).outputs, model.predict([plain])[0])


def test_a_long_code_that_a_series_has_rounded_is_refused():
    rows = pd.DataFrame({"x": y, "site": 2**60 + np.arange(600) % 3})
    explainer = IGExplainer(lambda X: X["x"] * (X["site"] % 2), fixed="site").fit(rows)
    with pytest.raises(ValueError, match="too large to have kept its digits"):
        explainer.explain(rows.iloc[1])


def test_a_median_of_members_that_glide_together():
    model = AdaBoostRegressor(Ridge(), n_estimators=30, random_state=0)
    model.fit(X, y + 9 * X[:, 1])
    slopes = np.array([member.coef_ for member in model.estimators_])
    explanation = IGExplainer(model, baseline="zeros").fit(X).explain(X[:10])
    for row, values in zip(X, explanation.values):
        path = np.linspace(0, 1, 5000)[:, None] * row
        each = np.array([member.predict(path) for member in model.estimators_])
        exact = (
            slopes[abs(each - model.predict(path)).argmin(axis=0)].mean(axis=0) * row
        )
        assert np.linalg.norm(values - exact) < 0.02 * np.linalg.norm(exact)


def in_years(X):
    return X.replace(-999, np.nan) / 365


def as_ratio(X):
    return X.replace(-999, np.nan).assign(a=lambda own: own["a"] / own["b"])


@pytest.mark.parametrize("step", [in_years, as_ratio])
@pytest.mark.parametrize("baseline", ["mean", "data"])
def test_a_sentinel_is_missing_though_its_step_does_more(step, baseline):
    gappy = pd.DataFrame(1 + abs(X[:60]), columns=list("abc"))
    gappy.loc[::7, "a"] = np.nan
    coded = gappy.fillna(-999)
    model = make_pipeline(FunctionTransformer(step), SimpleImputer(), Ridge())
    explainer = IGExplainer(model.fit(coded, y[:60]), baseline=baseline)
    ours, expected = (
        explainer.fit(rows).transform(rows[:3]) for rows in (coded, gappy)
    )
    assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(strategy="constant", fill_value=-999),
        FunctionTransformer(lambda X: X.fillna(0).clip(lower=1)),
    ],
)
def test_an_extreme_that_is_a_number_to_the_steps_stays_one(step):
    rows = pd.DataFrame(np.where(X < -1, -999, np.maximum(X, 1)), columns=list("abc"))
    explainer = IGExplainer(make_pipeline(step, Ridge()).fit(rows, y)).fit(rows)
    assert_allclose(explainer.baselines_.iloc[0], rows.mean())


def test_another_unit_of_time_is_warned_of_if_a_step_counts_in_it():
    rows = pd.DataFrame({"t": np.arange(600).astype("datetime64[D]").astype("M8[us]")})
    step = FunctionTransformer(lambda X: X.astype("int64") / 1e13)
    explainer = IGExplainer(make_pipeline(step, Ridge()).fit(rows, y)).fit(rows)
    with pytest.warns(UserWarning, match="other dtypes than in fit"):
        explainer.explain(rows[5:7].astype("M8[ns]"))


def test_a_pickle_of_other_columns_holds_no_hashed_words():
    rows = pd.DataFrame({"a": y[:20], "note": [f"secret{i}" for i in range(20)]})
    steps = ("passthrough", ["a"]), (HashingVectorizer(n_features=64), "note")
    model = make_pipeline(make_column_transformer(*steps), Ridge()).fit(rows, y[:20])
    explanation = IGExplainer(model, expand="note").fit(rows).explain(rows)
    assert b"secret" in pickle.dumps(explanation)
    assert b"secret" not in pickle.dumps(explanation[["a"]])
