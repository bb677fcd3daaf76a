"""The settings of models for anomalies, scorecards, survival and additive effects."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from interpret.glassbox import ExplainableBoostingRegressor
from numpy.testing import assert_allclose
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import SGDOneClassSVM
from sklearn.svm import OneClassSVM
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from tests.conformance.walk import straight, walk

rng, N = np.random.default_rng(0), 200
X = pd.DataFrame(rng.uniform(1, 2, (N, 3)), columns=["a", "b", "c"])
KINDS = X.assign(kind=rng.choice(["x", "y", "z"], N), code=rng.choice([1, 5, 7], N))
COUNTS = rng.poisson(X["a"] * X["b"] * rng.gamma(3, 1 / 3, N))
DATA = KINDS.assign(y=COUNTS, high=(COUNTS > 1) * 1, cost=COUNTS + 1.0)


def assert_walks(model, call, X, engine):
    """Each column's credit, from the last row to the first four."""
    explainer = IGExplainer(model, baseline=X[-1:]).fit(X)
    explanation = explainer.explain(X[:4])
    assert explainer.engine_ == engine
    assert_allclose(explanation.outputs, call(X[:4]), rtol=1e-6)
    path = partial(straight(call), X.iloc[[-1] * 4], X[:4])
    credit = walk(lambda *at: np.asarray(path(*at)), 4, X.shape[1])
    assert_allclose(explanation.values, credit, atol=1e-3 * np.abs(credit).max())
    return explanation


def jumps(f, start, end, grid=2000):
    """Each column's credit, from halving every step in which a step function moves."""
    credit, t = np.zeros(len(start)), np.linspace(0, 1, grid)
    low, high = t[:-1], t[1:]
    for _ in range(12):
        middle = (low + high) / 2
        low, high = np.r_[low, middle], np.r_[middle, high]
        before, after = (start + at[:, None] * (end - start) for at in (low, high))
        moves = f(before) != f(after)
        low, high, before, after = low[moves], high[moves], before[moves], after[moves]
    for j in range(len(start)):
        height = f(before)
        before[:, j] = after[:, j]
        credit[j] = (f(before) - height).sum()
    return credit


@pytest.mark.parametrize(
    "settings",
    [
        {"max_features": 2},
        {"bootstrap": True},
        {"max_samples": 9, "contamination": 0.1},
    ],
)
def test_isolation_forests(settings):
    rows = X.to_numpy()
    model = IsolationForest(n_estimators=5, random_state=0, **settings).fit(rows)
    explanation = IGExplainer(model, baseline=rows[-1:]).fit(rows).explain(rows[:4])
    assert explanation.std_errors is None
    expected = [jumps(model.decision_function, rows[-1], row) for row in rows[:4]]
    assert_allclose(explanation.values, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (OneClassSVM(kernel="poly"), "kernel"),
        (OneClassSVM(kernel="linear"), "linear"),
        (SGDOneClassSVM(random_state=0), "linear"),
    ],
)
def test_anomaly_scores_have_a_direction(model, engine):
    explanation = assert_walks(model.fit(X), model.decision_function, X, engine)
    assert explanation.output_name == "anomaly score (lower is more anomalous)"


@pytest.mark.parametrize(
    ("formula", "engine"),
    [
        ("a + C(code, Sum) + kind - 1", "linear"),
        ("bs(a, df=4) + I(b ** 2) + I(c > 1.5) + Q('kind')", "linear"),
        ("a * b * c", "gradient"),
        ("kind * C(code) + center(a):kind", "gradient"),
        ("I(a / b) + c", "composed"),
    ],
)
def test_formulas(formula, engine):
    model = smf.ols(f"y ~ {formula}", DATA).fit()
    assert_walks(model, model.predict, KINDS, engine)


def test_a_formula_of_formulaic(monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    model = smf.ols("y ~ a + kind", DATA).fit()
    assert_walks(model, model.predict, KINDS, "linear")


links = sm.families.links


@pytest.mark.filterwarnings("ignore:The Inverse.* link function does not respect")
@pytest.mark.parametrize(
    "model",
    [
        lambda: smf.wls("y ~ a + b", DATA, weights=X["c"]),
        lambda: smf.quantreg("y ~ a + b", DATA),
        lambda: smf.rlm("y ~ a + b", DATA),
        lambda: smf.gee("y ~ a + b", "kind", DATA, family=sm.families.Poisson()),
        lambda: smf.negativebinomial("y ~ a + b", DATA),
        lambda: smf.glm("cost ~ a + b", DATA, family=sm.families.Gamma()),
        lambda: smf.glm("cost ~ a + b", DATA, family=sm.families.InverseGaussian()),
        lambda: sm.GLM(DATA["high"], X, sm.families.Binomial(links.Probit())),
        lambda: sm.GLM(DATA["high"], X, sm.families.Binomial(links.CLogLog())),
    ],
)
def test_families_and_links(model):
    result = model().fit()
    assert_walks(result, result.predict, X, "linear")


def test_an_unknown_link_goes_to_the_black_box_with_its_reason():
    model = sm.GLM(DATA["high"], X, sm.families.Binomial(links.Cauchy())).fit()
    with pytest.warns(UserWarning, match="The black box is used"):
        explainer = IGExplainer(model).fit(X)
    assert "differs from the model" in explainer.stages_["reason"].iloc[-1]
    assert IGExplainer(model, output="margin").fit(X).engine_ == "linear"


@pytest.mark.parametrize("kind", [sm.Poisson, sm.NegativeBinomialP])
def test_an_exposure_is_a_factor_of_its_own(kind):
    model = kind.from_formula("y ~ a + kind", DATA, exposure=X["c"]).fit(disp=False)
    rows = KINDS.assign(c=np.log(X["c"]))
    explainer = IGExplainer(model, baseline=rows[-1:], offset="c", output="margin")
    explanation = explainer.fit(rows).explain(rows)
    assert_allclose(np.exp(explanation.outputs), model.predict())
    assert_allclose(explanation.factors()[:, 2], X["c"] / X["c"].iloc[-1])
    assert explanation.std_errors is None


def test_a_logit_is_a_classifier_in_log_odds():
    model = smf.logit("high ~ a + kind", DATA, offset=X["c"]).fit(disp=False)
    explanation = CIGExplainer(model, offset="c").fit(KINDS).explain(KINDS)
    assert explanation.output_name == "log-odds"
    assert_allclose(explanation.outputs, model.predict(which="linear"))
    assert explanation.std_errors is None


@pytest.mark.filterwarnings("ignore:Missing values detected")
def test_boosting_machines_read_every_kind_of_category_and_gap():
    rows = pd.DataFrame(
        {
            "a": X["a"].round(1).where(np.arange(N) % 7 != 1),
            "flag": X["b"] > 1.5,
            "code": KINDS["code"].astype(float).where(np.arange(N) % 9 != 2),
            "kind": KINDS["kind"].where(np.arange(N) % 8 != 3),
        }
    )
    model = ExplainableBoostingRegressor(
        feature_types=["continuous", "nominal", "nominal", "nominal"],
        interactions=[(0, 3), (1, 2), (0, 1, 3)],
        outer_bags=1,
        max_rounds=30,
        n_jobs=1,
    )
    with pytest.warns(UserWarning, match="Interactions with 3 or more"):
        model.fit(rows, COUNTS)
    rows.loc[0, ["a", "kind"]] = model.bins_[0][0][3], "new"  # on a cut; never seen
    explainer = IGExplainer(model, baseline=rows[-1:]).fit(rows)
    assert explainer.engine_ == "trees"
    explanation = explainer.explain(rows)
    assert explanation.std_errors is None
    assert_allclose(explanation.residuals, 0, atol=1e-12)


def test_a_boosting_machine_with_no_pairs_gives_its_own_terms():
    model = ExplainableBoostingRegressor(interactions=0, outer_bags=1, max_rounds=30)
    model.set_params(n_jobs=1).fit(array := KINDS.to_numpy(), COUNTS)
    terms = model.eval_terms(array)
    values = IGExplainer(model, baseline=KINDS[-1:]).fit(KINDS).transform(KINDS)
    assert_allclose(values, terms - terms[-1], atol=1e-12)


def test_a_name_in_another_place_is_not_passed_over():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=[*"ab"])
    model = sm.OLS(rows["a"], sm.add_constant(rows)).fit()
    with pytest.warns(UserWarning, match="'a' is in another place"):
        IGExplainer(model).fit(rows.assign(intercept=1.0))


RATED = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 2)), columns=[*"ab"])
SCORE = RATED["a"] + np.random.default_rng(2).logistic(size=200)


@pytest.mark.parametrize("labels", [[1, 2, 3], ["a", "b", "c"]])
@pytest.mark.parametrize("kind", ["multinomial", "formula", "ordered"])
def test_classes_are_the_outcomes_own_labels(kind, labels):
    y = pd.cut(SCORE, [-np.inf, -1, 1, np.inf], labels=labels)
    model = {
        "multinomial": lambda: sm.MNLogit(pd.Series(y.tolist()), RATED),
        "formula": lambda: sm.GLM.from_formula(
            "y ~ a",
            RATED.assign(y=y.where(y == labels[0], labels[1]).astype(str)),
            family=sm.families.Binomial(),
        ),
        "ordered": lambda: OrderedModel(y, RATED),
    }[kind]().fit(**{} if kind == "formula" else {"method": "bfgs", "disp": False})
    first = np.asarray(model.predict(RATED[:3])).reshape(3, -1)[:, 0]
    settings = {"returns": "probability", "output": "probability", "target": labels[0]}
    explainer = IGExplainer(model, **settings).fit(RATED)
    assert_allclose(explainer.explain(RATED[:3]).outputs, first)
    losses = explainer.explain_loss(RATED[:3], [labels[0]] * 3).outputs
    assert_allclose(losses, -np.log(first))


def test_the_event_of_a_boolean_formula_is_false():
    family, y = sm.families.Binomial(), SCORE > 0
    model = sm.GLM.from_formula("y ~ a", RATED.assign(y=y), family=family).fit()
    explainer = IGExplainer(model, returns="probability", target=True).fit(RATED)
    explanation, p = explainer.explain(RATED), model.predict(RATED)
    assert_allclose(explanation.outputs, np.log((1 - p) / p))
    assert np.corrcoef(explanation.values[:, 0], RATED["a"])[0, 1] > 0.99


def test_a_zero_inflated_model_goes_to_the_black_box_in_peace():
    counts = np.random.default_rng(3).poisson(np.exp(RATED["a"] / 2)) * (SCORE > -1)
    model = sm.ZeroInflatedPoisson(counts, RATED).fit(disp=False)
    explanation = IGExplainer(model).fit(RATED).explain(RATED[:3])
    assert_allclose(explanation.outputs, model.predict(RATED[:3]))


@pytest.mark.parametrize("is_stripped", [False, True])
def test_classes_keep_the_order_of_their_categories(is_stripped):
    bands = pd.qcut(X["a"] + COUNTS, 3, labels=["low", "mid", "high"])
    results = sm.MNLogit(bands, X).fit(disp=0)
    if is_stripped:
        results.remove_data()
    explainer = IGExplainer(results, output="probability").fit(X)
    outputs = explainer.explain(X[:3], target="high").outputs
    assert_allclose(outputs, np.asarray(results.predict(X[:3]))[:, 2])


@pytest.mark.parametrize("kind", [sm.OLS, sm.NegativeBinomial])
def test_names_still_count_after_remove_data(kind):
    results = kind(COUNTS, X).fit(disp=0)
    outputs = results.predict(X[:3])
    assert list(results.params.index[:3]) == list(X)
    results.remove_data()
    turned = X[["c", "a", "b"]]
    assert_allclose(
        IGExplainer(results).fit(turned).explain(turned[:3]).outputs, outputs
    )


@pytest.mark.parametrize("has_formula", [False, True])
def test_proportional_hazards(has_formula):
    model = (
        smf.phreg("cost ~ a + b + c", DATA) if has_formula else sm.PHReg(DATA.cost, X)
    )
    results = model.fit()
    explanation = assert_walks(results, lambda X: X @ results.params, X, "linear")
    assert explanation.output_name == "log hazard ratio"


def test_a_score_on_its_own_scale_has_no_loss():
    forest = IsolationForest(n_estimators=3, random_state=0).fit(X)
    with pytest.raises(ValueError, match="anomaly score"):
        IGExplainer(forest).fit(X).explain_loss(X, forest.predict(X))


def test_margins_under_different_links_are_not_compared():
    logit, probit = (
        sm.GLM(DATA["high"], X, sm.families.Binomial(link)).fit()
        for link in (sm.families.links.Logit(), sm.families.links.Probit())
    )
    with pytest.raises(ValueError, match="different links"):
        IGExplainer(logit, output="margin").fit(X).for_model(probit)


def test_the_chance_of_a_first_level_is_named_and_has_no_squared_error():
    data = DATA.assign(high=DATA["high"] > 0)
    results = smf.glm("high ~ a + b + c", data, family=sm.families.Binomial()).fit()
    explainer = IGExplainer(results).fit(X)
    assert explainer.explain(X[:1]).output_name == "chance of False"
    with pytest.raises(ValueError, match="returns='probability'"):
        explainer.explain_loss(X, data["high"])


def test_the_margin_of_a_beta_regression():
    rows = sm.add_constant(X)
    results = BetaModel(DATA["cost"] / (DATA["cost"] + 2), rows).fit(disp=0)
    values = IGExplainer(results, output="margin").fit_transform(rows)
    assert_allclose(values, (rows - rows.mean()) * results.params[:4], atol=1e-12)


@pytest.mark.parametrize("kind", ["formula", "matrix", "splines alone", "inflated"])
def test_a_second_table_is_picked_by_name(kind):
    splines, keyword = BSplines(X[["b"]], df=[4], degree=[2]), "exog_smooth"
    if kind == "formula":
        results = GLMGam.from_formula("y ~ a", DATA, smoother=splines).fit()
    elif kind == "inflated":
        model = sm.ZeroInflatedPoisson(COUNTS, X[["a"]], exog_infl=X[["b"]])
        results, keyword = model.fit(disp=False), "exog_infl"
    else:
        results = GLMGam(COUNTS, X[["a"]] if kind == "matrix" else None, splines).fit()

    def call(X):
        first = None if kind == "splines alone" else X[["a"]]
        return np.asarray(results.predict(first, **{keyword: X[["b"]]}))

    turned = X[["c", "b", "a"]]
    found = IGExplainer(results, baseline=turned[:1]).fit(turned).explain(turned[1:4])
    expected = IGExplainer(call, baseline=turned[:1]).fit(turned).explain(turned[1:4])
    assert_allclose(found.outputs, call(X[1:4]))
    assert_allclose(found.values, expected.values, atol=1e-3)
    with pytest.raises(ValueError, match=rf"{keyword}.*lacks \['b'\]"):
        IGExplainer(results).fit(X[["a"]])


def test_a_time_series_model_is_refused_by_name():
    rows = pd.DataFrame({"price": np.sin(np.arange(60.0))})
    result = sm.tsa.AutoReg(rows.price**3, 1, exog=rows).fit()
    with pytest.raises(ValueError, match="time series model"):
        IGExplainer(result).fit(rows)


def test_the_average_outcome_is_of_the_level_that_a_glm_predicts():
    is_high = X["a"] + rng.normal(size=N) > 2
    family = sm.families.Binomial()
    result = smf.glm("y ~ a", X.assign(y=is_high), family=family).fit()
    explainer = CIGExplainer(result, neutral="outcome").fit(X, is_high)
    assert_allclose(explainer.neutral_, result.predict(X).mean())
    with pytest.raises(ValueError, match="scale of its own: the anomaly score"):
        CIGExplainer(OneClassSVM().fit(X), neutral="outcome").fit(X, is_high)


def test_dfax_takes_a_formulas_codes_for_categories():
    result = smf.ols("a ~ b + C(code)", KINDS).fit()
    bandwidths = DFAXExplainer(result).fit(KINDS[["b", "code"]]).bandwidth_
    assert bandwidths[0] > 0 == bandwidths[1]


def test_the_bound_predict_of_grades_from_1_warns():
    result = sm.MNLogit(1 + np.arange(N) % 3, X).fit(disp=0)
    with pytest.warns(UserWarning, match="1 stands for the label 2"):
        IGExplainer(result.predict).fit(X)


def test_a_ratio_in_a_formula_leaves_the_path_of_other_factors_alone():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.lognormal(size=(200, 4)) + 0.1, columns=[*"uvab"])
    u, v = np.log(rows[["u", "v"]].to_numpy()).T
    data = rows.assign(y=u * v + rows["a"] / rows["b"])
    model = smf.ols("y ~ np.log(u) * np.log(v) + I(a / b)", data).fit()
    values = IGExplainer(model, baseline=rows[:1]).fit(rows).transform(rows[1:9])
    expected = np.c_[(u - u[0]) * (v + v[0]), (v - v[0]) * (u + u[0])][1:9] / 2
    assert_allclose(values[:, :2], expected, atol=1e-3)
