import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcig import CIGExplainer, IGExplainer
from tests.oracles import assert_near, staircase

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.uniform(0, 2, (400, 3)), columns=["age", "exposure", "power"])
OWN, OFFSET = FRAME[["age", "power"]], FRAME["exposure"].to_numpy(copy=True)
COUNTS = rng.poisson(np.exp(FRAME["age"] * FRAME["power"] / 2 + OFFSET))
CAT = {
    "iterations": 10,
    "silent": True,
    "allow_writing_files": False,
    "thread_count": 1,
}


def split(frame):
    return frame[["age", "power"]], frame["exposure"].to_numpy()


def xgb(native=False):
    model = xgboost.XGBRegressor(
        n_estimators=10, objective="count:poisson", base_score=3.0
    )
    model.fit(OWN, COUNTS, base_margin=OFFSET)
    return model.get_booster() if native else model, lambda X, o: model.predict(
        X, base_margin=o
    )


def lgbm():
    model = lightgbm.LGBMRegressor(n_estimators=10, objective="poisson", verbose=-1)
    model.fit(OWN, COUNTS, init_score=OFFSET)
    return model, lambda X, o: np.exp(model.predict(X, raw_score=True) + o)


def cat():
    model = catboost.CatBoostRegressor(loss_function="Poisson", **CAT)
    model.fit(OWN, COUNTS, baseline=OFFSET)
    return model, lambda X, o: model.predict(catboost.Pool(X, baseline=o))


def formula():
    data = FRAME.assign(counts=COUNTS)
    model = smf.glm(
        "counts ~ age * power", data, family=sm.families.Poisson(), offset=OFFSET
    ).fit()
    return model, lambda X, o: np.asarray(model.predict(X, offset=o))


def matrix():
    model = sm.Poisson(COUNTS, OWN, offset=OFFSET).fit(disp=False)
    return model, lambda X, o: np.asarray(model.predict(X, offset=o))


MODELS = {
    "xgboost": xgb,
    "booster": lambda: xgb(True),
    "lightgbm": lgbm,
    "catboost": cat,
    "formula": formula,
    "matrix": matrix,
}


@pytest.mark.parametrize("output", ["auto", "margin"])
@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_explained_with_its_offset(name, output):
    model, predict = MODELS[name]()

    def f(X):
        rates = predict(*split(pd.DataFrame(X, columns=FRAME.columns))).astype(float)
        return np.log(rates) if output == "margin" else rates

    explainer = IGExplainer(
        model, baseline=FRAME[-3:], offset="exposure", output=output
    )
    explanation = pickle.loads(pickle.dumps(explainer.fit(FRAME))).explain(FRAME[:3])
    rows, baselines = FRAME[:3].to_numpy(), FRAME[-3:].to_numpy()
    assert_allclose(explanation.outputs, f(rows), rtol=1e-5)
    expected = [
        staircase(f, x, baselines, np.full(3, 1 / 3), n_steps=1001) for x in rows
    ]
    assert_near(explanation.values, expected)
    if name not in ("formula", "matrix"):
        assert "trees" in set(explainer.stages_["engine"])
    if output == "margin":
        assert_allclose(
            explanation.values[:, 1], OFFSET[:3] - OFFSET[-3:].mean(), atol=1e-6
        )
        rates = np.exp(explanation.base_values) * explanation.factors().prod(axis=1)
        assert_allclose(rates, predict(*split(FRAME[:3])), rtol=1e-5)


def test_a_pipeline_with_text_under_a_neutral_reference():
    frame = FRAME.assign(area=np.where(FRAME["power"] > 1, "town", "country"))
    steps = make_column_transformer(
        (OneHotEncoder(), ["area"]), ("passthrough", ["age"])
    )
    model = make_pipeline(
        steps, xgboost.XGBRegressor(n_estimators=5, objective="count:poisson")
    )
    model.fit(frame[["area", "age"]], COUNTS, xgbregressor__base_margin=OFFSET)
    frame = frame[["exposure", "area", "age"]]
    rates = model.predict(frame[["area", "age"]], base_margin=OFFSET)
    explainer = CIGExplainer(model, offset="exposure", output="margin").fit(frame)
    assert explainer.neutral_ == pytest.approx(rates.mean(), rel=1e-5)
    assert explainer.stages_["exact"].all()
    assert_allclose(np.exp(explainer.explain(frame).outputs), rates, rtol=1e-5)
    losses = explainer.explain_loss(frame[:3], COUNTS[:3]).outputs
    assert_allclose(losses, (rates[:3] - COUNTS[:3]) ** 2, rtol=1e-3)


def test_a_classifier_on_an_array():
    array, y = FRAME.to_numpy(), COUNTS > 4
    model = xgboost.XGBClassifier(n_estimators=5).fit(
        array[:, ::2], y, base_margin=OFFSET
    )
    explanation = IGExplainer(model, offset=1).fit(array).explain(array)
    expected = model.predict_proba(array[:, ::2], base_margin=OFFSET)[:, 1]
    assert_allclose(expit(explanation.outputs), expected, atol=1e-6)
    assert_allclose(explanation.values[:, 1], OFFSET - OFFSET.mean(), atol=1e-6)


def test_what_cannot_take_an_offset_is_refused():
    def fit(model, frame=FRAME, offset="exposure"):
        return IGExplainer(model, offset=offset).fit(frame, COUNTS)

    with pytest.raises(ValueError, match="got a PoissonRegressor"):
        fit(PoissonRegressor().fit(OWN, COUNTS))
    with pytest.raises(ValueError, match="needs a fitted model"):
        fit(xgboost.XGBRegressor())
    with pytest.raises(ValueError, match="margins: 3, and not 1"):
        fit(xgboost.XGBClassifier(n_estimators=2).fit(OWN, COUNTS % 3))
    with pytest.raises(ValueError, match=r"offset names \['years'\]"):
        fit(lgbm()[0], offset="years")
    with pytest.raises(ValueError, match="name or the position"):
        fit(lgbm()[0], offset=OFFSET)
    with pytest.raises(ValueError, match="'exposure' is missing"):
        fit(lgbm()[0]).explain(FRAME.assign(exposure=np.nan))


@pytest.mark.parametrize("output", ["auto", "margin"])
def test_a_regressor_with_no_link(output):
    xgb = xgboost.XGBRegressor(n_estimators=5).fit(OWN, COUNTS, base_margin=OFFSET)
    lgbm = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)
    lgbm.fit(OWN, COUNTS, init_score=OFFSET)
    cat = catboost.CatBoostRegressor(**CAT).fit(OWN, COUNTS, baseline=OFFSET)
    for model, expected in [
        (xgb, xgb.predict(OWN, base_margin=OFFSET)),
        (lgbm, lgbm.predict(OWN) + OFFSET),
        (cat, cat.predict(catboost.Pool(OWN, baseline=OFFSET))),
    ]:
        explainer = IGExplainer(model, offset="exposure", output=output).fit(FRAME)
        explanation = explainer.explain(FRAME)
        assert explainer.stages_["exact"].all()
        assert_allclose(explanation.outputs, expected, atol=1e-4)
        assert_allclose(explanation.values[:, 1], OFFSET - OFFSET.mean(), atol=1e-5)


def several_classes(name, y, offsets):
    """A model, and its probabilities for some rows and their offsets."""
    if name == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=4).fit(OWN, y, base_margin=offsets)
        return model, lambda X, o: model.predict_proba(X, base_margin=o)
    if name == "catboost":
        model = catboost.CatBoostClassifier(**CAT).fit(OWN, y, baseline=offsets)
        return model, lambda X, o: model.predict_proba(catboost.Pool(X, baseline=o))
    model = lightgbm.LGBMClassifier(n_estimators=4, verbose=-1)
    model.fit(OWN, y, init_score=offsets)
    return model, lambda X, o: softmax(model.predict(X, raw_score=True) + o, axis=1)


@pytest.mark.parametrize("output", ["logit", "probability"])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
def test_each_class_has_an_offset(name, output):
    frame = OWN.assign(c=OFFSET, a=OFFSET[::-1], b=np.roll(OFFSET, 7))
    model, predict = several_classes(
        name, COUNTS % 3, frame[["a", "b", "c"]].to_numpy()
    )

    def f(X):
        own = pd.DataFrame(X[:, :2], columns=OWN.columns)
        p = predict(own, X[:, [3, 4, 2]]).astype(float)
        return (
            np.log(p[:, 2]) - np.log(p).mean(axis=1) if output == "logit" else p[:, 2]
        )

    explainer = IGExplainer(
        model, baseline=frame[-3:], offset=["a", "b", "c"], output=output, target=2
    )
    explanation = pickle.loads(pickle.dumps(explainer.fit(frame))).explain(frame[:4])
    rows, baselines = frame[:4].to_numpy(), frame[-3:].to_numpy()
    assert_allclose(explanation.outputs, f(rows), atol=1e-5)
    weights = np.full(3, 1 / 3)
    # Under XGBoost's softmax, the order of two crossings 1e-4 apart moves much credit.
    n = 15_001 if (name, output) == ("xgboost", "probability") else 1001
    expected = [staircase(f, x, baselines, weights, n_steps=n) for x in rows]
    assert_near(explanation.values, expected)
    assert "trees" in set(explainer.stages_["engine"])


def test_a_binomial_glm_has_a_log_loss():
    y = COUNTS > 4
    model = sm.GLM(y, OWN, sm.families.Binomial(), offset=OFFSET).fit()
    explainer = IGExplainer(model, offset="exposure", returns="probability").fit(FRAME)
    p = model.fittedvalues
    losses = explainer.explain_loss(FRAME, y.astype(int)).outputs
    assert_allclose(losses, -np.log(np.where(y, p, 1 - p)), rtol=1e-6)


def test_a_glm_gets_its_columns_by_name_and_never_the_offset():
    model = sm.Poisson(COUNTS, sm.add_constant(OWN), offset=OFFSET).fit(disp=False)
    with pytest.raises(ValueError, match="beside the offset, but the model was"):
        IGExplainer(model, offset="exposure").fit(FRAME)
    turned = OWN.assign(const=1.0)
    with pytest.warns(UserWarning, match="trained with an offset"):
        explanation = IGExplainer(model).fit(turned).explain(turned)
    assert_allclose(explanation.outputs, model.predict(sm.add_constant(OWN)))


@pytest.mark.parametrize("library", ["dart", "xgboost", "lightgbm"])
def test_a_native_booster_that_was_trained_on_an_array(library):
    own = OWN.to_numpy()
    if library == "lightgbm":
        data = lightgbm.Dataset(own, COUNTS, init_score=OFFSET)
        model = lightgbm.train({"objective": "poisson", "verbose": -1}, data, 4)
        expected = model.predict(own) * np.exp(OFFSET)
    else:
        data = xgboost.DMatrix(own, COUNTS, base_margin=OFFSET)
        booster = "dart" if library == "dart" else "gbtree"
        model = xgboost.train(
            {"objective": "count:poisson", "booster": booster}, data, 4
        )
        expected = model.predict(data)
    rows = FRAME.to_numpy()
    explainer = IGExplainer(model, offset=1).fit(rows)
    assert_allclose(explainer.explain(rows[:5]).outputs, expected[:5], rtol=1e-5)


def test_a_threshold_holds_with_an_offset():
    model = catboost.CatBoostClassifier(**CAT).fit(OWN, COUNTS > 4, baseline=OFFSET)
    model.set_probability_threshold(0.3)
    explainer = CIGExplainer(model, offset="exposure", neutral="threshold").fit(FRAME)
    assert explainer.neutral_ == pytest.approx(0.3)


def test_polars_categories_reach_a_booster_that_needs_pandas():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": pd.Categorical(rng.choice(["a", "b"], 100))})
    offset = rng.normal(size=100)
    model = lightgbm.LGBMRegressor(n_estimators=3, min_data_per_group=1, verbose=-1)
    model.fit(X, offset + (X["kind"] == "a"), init_score=offset)
    rows = pl.from_pandas(X.assign(offset=offset))
    outputs = IGExplainer(model, offset="offset").fit(rows).explain(rows).outputs
    assert_allclose(outputs, model.predict(X) + offset)
