"""What differs between the releases of a library, or between its installations."""

import pickle
import sys
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import calibration
from sklearn._loss.loss import HalfBinomialLoss, HalfTweedieLoss, HuberLoss
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeRegressor,
)
from sklearn.utils.fixes import parse_version

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from skcig._engines.base import UnsupportedModelError
from skcig._libraries import treelite
from skcig._libraries.sklearn import trees as sklearn_trees
from tests.oracles import shapley, staircase

needs_categorical_trees = pytest.mark.skipif(
    "categorical_features" not in RandomForestRegressor().get_params(),
    reason="forests take categories from scikit-learn 1.10 on",
)
needs_expectiles = pytest.mark.skipif(
    parse_version(xgboost.__version__) < parse_version("3.4"),
    reason="XGBoost has expectiles from 3.4 on",
)

ONE = np.ones(1)
SINGLE = 2e-5  # XGBoost adds in single precision.


def xgb(**settings):
    return xgboost.XGBRegressor(**{"n_estimators": 8, "n_jobs": 1, **settings})


def lgbm():
    small = {"min_child_samples": 5, "min_data_per_group": 5, "n_estimators": 5}
    return lightgbm.LGBMRegressor(**small, n_jobs=1, verbose=-1)


def numbers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=300)


def categories(*levels):
    """A category for each list of levels, and a target in which they interact."""
    rng, sizes = np.random.default_rng(0), [len(own) for own in levels]
    codes = rng.integers(0, sizes, (400, len(sizes)))
    columns = zip("abc", codes.T, levels)
    X = pd.DataFrame({n: pd.Categorical.from_codes(c, own) for n, c, own in columns})
    return X, rng.normal(size=sizes)[tuple(codes.T)] + (codes % 2).sum(axis=1)


def explain_exactly(model, X, baseline, rows, **settings):
    settings = {"engine": "trees", **settings}
    explainer = IGExplainer(model, baseline=baseline, **settings).fit(X)
    assert explainer.stages_["exact"].all()
    return explainer.explain(rows)


def assert_shapley(model, X, rows, predict=None, atol=1e-9, **settings):
    """Where every column is a category, each gets its Shapley value."""
    predict = predict or model.predict

    def f(points):
        frame = pd.DataFrame(points, columns=X.columns, dtype=object)
        return predict(frame.astype(rows.dtypes))

    values = explain_exactly(model, X, X[:10], rows, **settings).values
    starts, weights = np.asarray(X[:10]), np.full(10, 0.1)
    expected = [shapley(f, x, starts, weights) for x in np.asarray(rows)]
    assert np.abs(expected).max() > 0.01
    assert_allclose(values, expected, atol=atol)


def assert_staircase(model, X, f, atol=1e-9, discrete=False, **settings):
    """The steps are fine enough that no two columns cross splits within one."""
    values = explain_exactly(model, X, X[:1], X[1:4], **settings).values
    expected = [
        staircase(f, x, X[:1], ONE, n_steps=20_001, discrete=discrete) for x in X[1:4]
    ]
    assert np.abs(expected).max() > 0.01
    assert_allclose(values, expected, atol=atol)


CATEGORICAL_TREES = [
    DecisionTreeRegressor(max_depth=5),
    DecisionTreeRegressor(ccp_alpha=0.01),
    ExtraTreeRegressor(),
    RandomForestRegressor(3),
    ExtraTreesRegressor(3),
]


def fitted_with(columns, model, X, y):
    model = clone(model).set_params(categorical_features=columns, random_state=0)
    with warnings.catch_warnings():  # In 1.10.0, a forest warns of its own encoding.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return model.fit(X, y)


@needs_categorical_trees
@pytest.mark.parametrize("model", CATEGORICAL_TREES, ids=repr)
@pytest.mark.parametrize("blank", [np.nan, None])
def test_trees_take_text_with_missing_and_new_levels(model, blank):
    X, y = categories(list("qmzbe"), list("uvw"), [f"l{k}" for k in range(40)])
    X = X.astype(object)
    X.loc[::6, "a"] = blank
    rows = X[10:20].copy()
    rows.loc[::3, "b"] = "new"
    assert_shapley(fitted_with(list(X), model, X, y), X, rows)


@needs_categorical_trees
@pytest.mark.parametrize("model", CATEGORICAL_TREES, ids=repr)
def test_trees_do_not_interpolate_integer_codes(model):
    X, y = numbers()
    X[:, 1] = np.random.default_rng(1).choice([-3, 2, 7, 40, 500], len(X))
    # Between two training rows, splits would tie at the middle of the path.
    model = fitted_with([1], model, X[4:], (y + X[:, 0] * (X[:, 1] % 2))[4:])
    assert_staircase(model, X, model.predict, discrete=np.array([False, True, False]))


@needs_categorical_trees
@pytest.mark.parametrize(
    ("model", "cuts"),
    [(RandomForestClassifier(3), [1]), (ExtraTreesClassifier(3), [0, 2])],
)
def test_forest_classifiers_take_categories(model, cuts):
    X, y = categories(list("qmzbe"), [30, 10, 20], list("uvw"))
    model = fitted_with("from_dtype", model, X, np.digitize(y, cuts))

    def predict(X):
        return model.predict_proba(X)[:, 1]

    assert_shapley(model, X, X[10:16], predict, output="probability", target=1)


@needs_categorical_trees
def test_random_splits_take_more_categories_than_a_bitset_holds(monkeypatch):
    X, y = categories(range(1000), list("uvw"))
    model = fitted_with("from_dtype", ExtraTreesRegressor(2), X, y)
    assert_shapley(model, X, X[10:16])

    monkeypatch.setattr(sklearn_trees, "_MOST_HASHED", 1000)
    with pytest.warns(UserWarning, match="over 1,000 categories"):
        assert IGExplainer(model, baseline=X[:1]).fit(X).engine_ == "blackbox"


@pytest.mark.parametrize("output", ["auto", "margin"])
@pytest.mark.parametrize(
    "kind", ["quantile", pytest.param("expectile", marks=needs_expectiles)]
)
@pytest.mark.parametrize("alphas", [[0.3], [0.45, 0.5, 0.55]], ids=["one", "three"])
def test_xgboost_quantiles_and_expectiles(kind, alphas, output):
    X, y = numbers()
    model = xgb(objective=f"reg:{kind}error", **{f"{kind}_alpha": alphas}).fit(X, y)

    def predict(X):
        return model.predict(X, output_margin=output == "margin").reshape(len(X), -1)

    last = len(alphas) - 1
    settings = {"output": output, "target": last or None}
    assert_staircase(model, X, lambda X: predict(X)[:, last], SINGLE, **settings)


@pytest.mark.parametrize("output", ["auto", "margin"])
def test_quantiles_may_cross_only_after_fit(output):
    X, y = numbers()
    model = xgb(objective="reg:quantileerror", quantile_alpha=[0.45, 0.55]).fit(X, y)
    crossed = np.diff(model.predict(X, output_margin=True))[:, 0] < 0
    plain, rows = X[~crossed], X[crossed]
    explanation = explain_exactly(
        model, plain, plain[:5], rows, target=0, output=output
    )
    expected = model.predict(rows, output_margin=output == "margin")[:, 0]
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, expected, atol=SINGLE)


@pytest.mark.parametrize(
    "levels", [["é", "ß", "Ω"], ["a", "né", "東京", "ü", "zz"], ["Ωa", "Ωb", "x"]]
)
def test_xgboost_levels_need_not_be_ascii(levels):
    X, y = categories(levels, list("uvw"), [30, 10, 20])
    model = xgb(enable_categorical=True).fit(X, y)
    assert_shapley(model, X, X[10:18], atol=SINGLE)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("xgboost", ["a", "b", "c"]),
        ("xgboost", ["é", "ß", "Ω"]),
        ("xgboost on codes", ["a", "b", "c"]),
        ("lightgbm on codes", ["a", "b", "c"]),
    ],
)
def test_a_frame_with_fewer_levels_is_explained_as_it_is_predicted(name, levels):
    X, y = categories(levels, list("uvw"))
    codes = np.column_stack([X[column].cat.codes for column in X])
    if name == "xgboost":
        model = xgb(enable_categorical=True).fit(X, y)
    elif name == "xgboost on codes":
        model = xgb(enable_categorical=True, feature_types=["c", "c"]).fit(codes, y)
    else:
        model = lgbm().fit(codes, y, categorical_feature=[0, 1]).booster_
    start, rows = X[X["a"] == levels[0]][:1], X[X["a"] != levels[0]][:12]
    rows = rows.assign(a=rows["a"].cat.remove_unused_categories())

    # Each cell keeps the levels of its own frame, on which its code may depend.
    starts = start.iloc[[0] * len(rows)].set_axis(rows.index)
    f = [
        [model.predict(a.assign(b=b["b"])) for b in (starts, rows)]
        for a in (starts, rows)
    ]
    first = (f[1][0] - f[0][0] + f[1][1] - f[0][1]) / 2
    second = (f[0][1] - f[0][0] + f[1][1] - f[1][0]) / 2

    explanation = explain_exactly(model, X, start, rows)
    assert_array_equal(explanation.outputs, model.predict(rows))
    assert_allclose(explanation.values, np.c_[first, second], atol=SINGLE)


@pytest.mark.parametrize("levels", [[1, 2, 3, 4, 5], list("qmzbe")])
@pytest.mark.parametrize("engine", ["auto", "blackbox"])
def test_a_booster_gets_a_frame_without_names_as_it_came(levels, engine):
    X, y = categories(levels, [7, 8, 9])
    X.columns = range(2)
    model = xgb(enable_categorical=True).fit(X, y)
    explainer = IGExplainer(model, baseline=X[:10], engine=engine).fit(X)
    assert_array_equal(explainer.explain(X[10:40]).outputs, model.predict(X[10:40]))
    if engine == "auto":
        assert_shapley(model, X, X[10:16], atol=SINGLE)


@pytest.mark.parametrize(
    "loss", [HuberLoss(), HalfTweedieLoss(power=1.5), HalfBinomialLoss()], ids=type
)
def test_histogram_boosting_takes_a_loss_object(loss):
    X, y = numbers()
    model = HistGradientBoostingRegressor(loss=loss, max_iter=5)
    assert_staircase(model.fit(X, 1 / (1 + np.exp(-y))), X, model.predict)


def test_a_histogram_classifier_takes_a_loss_object():
    X, y = numbers()
    model = HistGradientBoostingClassifier(loss=HalfBinomialLoss(), max_iter=5)
    assert_staircase(model.fit(X, y > 0), X, model.decision_function, target=True)


@needs_categorical_trees
def test_adaboost_over_trees_with_categories():
    X, y = numbers()
    X[:, 1] = np.random.default_rng(1).choice([-3, 2, 7, 40, 500], len(X))
    tree = DecisionTreeClassifier(max_depth=2, categorical_features=[1])
    model = AdaBoostClassifier(tree, n_estimators=4, random_state=0)
    model.fit(X[4:], (y + 3 * (X[:, 1] % 2))[4:] > 1)
    settings = {"output": "margin", "target": True, "engine": "auto"}
    flips = np.array([False, True, False])
    assert_staircase(model, X, model.decision_function, discrete=flips, **settings)


def cross_validated(X, y, **settings):
    settings |= {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    folds = {"nfold": 3, "stratified": False, "return_cvbooster": True}
    return lightgbm.cv(settings, lightgbm.Dataset(X, y), 5, **folds)["cvbooster"]


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ({"objective": "regression"}, "auto"),
        ({"objective": "poisson"}, "auto"),
        ({"objective": "poisson"}, "margin"),
        ({"objective": "binary"}, "probability"),
        ({"objective": "binary"}, "margin"),
        ({"objective": "multiclass", "num_class": 3}, "probability"),
    ],
    ids=str,
)
def test_a_cv_booster_is_the_mean_of_its_folds(settings, output):
    X, y = numbers()
    is_classifier = settings["objective"] in ("binary", "multiclass")
    labels = np.digitize(y, [0, 1][: settings.get("num_class", 2) - 1])
    model = cross_validated(X, labels, **settings)

    def predict(X):
        mean = np.mean(model.predict(X, raw_score=output == "margin"), axis=0)
        return mean if mean.ndim == 1 else mean[:, 1]

    target = 1 if is_classifier else None
    assert_staircase(
        model, X + 0.01, predict, output=output, target=target, engine="auto"
    )


def test_a_cv_booster_takes_categories():
    X, y = categories(list("qmzbe"), [30, 10, 20], list("uvw"))
    model = cross_validated(X, y)
    assert_shapley(
        model, X, X[10:16], lambda X: np.mean(model.predict(X), axis=0), engine="auto"
    )


def test_a_cv_booster_serves_every_explainer():
    X, y = numbers()
    model = cross_validated(X, y > 0, objective="binary")
    p = np.mean(model.predict(X[:5]), axis=0)
    for engine in ("auto", "blackbox"):
        explainer = clone(CIGExplainer(model, engine=engine, target=1)).fit(X)
        assert explainer.stages_["model"].tolist() == ["CVBooster"]
        explanation = pickle.loads(pickle.dumps(explainer)).explain(X[:5])
        totals = explanation.base_values + explanation.values.sum(axis=1)
        assert_allclose(totals, np.log(p / (1 - p)), atol=1e-9)
    assert DFAXExplainer(model).fit(X).transform(X[:5]).shape == (5, 3)


@pytest.fixture
def without_openmp(monkeypatch):
    """Treelite as on a Mac without libomp: importing it raises OSError."""

    class Finder:
        def find_spec(self, name, *_):
            if name == "treelite":
                raise OSError("Library not loaded: libomp.dylib")

    for name in [name for name in sys.modules if name.split(".")[0] == "treelite"]:
        monkeypatch.delitem(sys.modules, name)
    # The readers must be imported anew, as they would be in such a process.
    for name in ("histogram", "lightgbm", "xgboost", "treelite"):
        monkeypatch.delitem(sys.modules, f"skcig._libraries.{name}", raising=False)
    monkeypatch.setattr(sys, "meta_path", [Finder(), *sys.meta_path])


def test_histogram_boosting_needs_no_treelite(without_openmp):
    X, y = numbers()
    model = HistGradientBoostingRegressor(max_iter=5).fit(X, y)
    assert_staircase(model, X, model.predict)
    IGExplainer(model, engine="blackbox").fit(X).explain(X[:2])


@pytest.mark.parametrize("model", [xgb(enable_categorical=True), lgbm()], ids=type)
def test_boosters_are_explained_without_treelite(without_openmp, model):
    X, y = categories(list("qmzbe"), list("uvw"))
    model = clone(model).fit(X, y)
    with pytest.warns(UserWarning, match="libomp.dylib.*brew install libomp"):
        fallen = IGExplainer(model, baseline=X[:1]).fit(X)
    asked = IGExplainer(model, baseline=X[:1], engine="blackbox").fit(X)  # in silence

    def predict(points):
        return model.predict(pd.DataFrame(points, columns=X.columns).astype(X.dtypes))

    points = X.to_numpy(object)
    expected = [shapley(predict, x, points[:1], ONE) for x in points[1:6]]
    for explainer in (fallen, asked):
        assert explainer.engine_ == "blackbox"
        assert_allclose(explainer.transform(X[1:6]), expected, atol=SINGLE)


class Renamed:
    """A private object of a later release, which still predicts."""

    def __init__(self, inner, *kept):
        vars(self).update({name: getattr(inner, name) for name in kept})


def test_histogram_boosting_with_other_internals_goes_to_the_black_box():
    X, y = numbers()
    X[:, 1] = X[:, 1] > 0
    model = HistGradientBoostingRegressor(max_iter=2, categorical_features=[1])
    model.fit(X, y)
    model._preprocessor = Renamed(model._preprocessor, "transform")
    with pytest.warns(UserWarning, match="encoder of its categories"):
        assert IGExplainer(model).fit(X).engine_ == "blackbox"

    model._predictors = [[Renamed(tree, "predict")] for (tree,) in model._predictors]
    with pytest.warns(UserWarning, match="not stored as skcig expects"):
        assert IGExplainer(model).fit(X).engine_ == "blackbox"


def test_an_unknown_kind_of_split_is_refused():
    fitted = DecisionTreeRegressor(max_depth=1).fit(*numbers())
    fields = "children_left children_right feature threshold missing_go_to_left value"
    fitted.tree_ = Renamed(fitted.tree_, *fields.split(), "node_count")
    fitted.tree_.split_kind = np.array([9, -1, -1])
    with pytest.raises(UnsupportedModelError, match="kind of split"):
        sklearn_trees.read_tree(fitted)

    equality = {"node_type": np.array([1, 0, 0]), "cmp": np.array([1, 0, 0])}
    with pytest.raises(UnsupportedModelError, match="kind of split"):
        treelite._tree(equality.get, output=0, width=1)


def test_an_objective_that_treelite_lacks_goes_to_the_black_box(monkeypatch):
    X, y = numbers()
    model = xgb(enable_categorical=True, feature_types=["c", "q", "q"])
    X[:, 0] = X[:, 0] > 0
    export = model.fit(X, y).get_booster().save_raw("json")
    export = export.replace(b"reg:squarederror", b"reg:future")
    monkeypatch.setattr(xgboost.Booster, "save_raw", lambda *_: export)
    with pytest.warns(UserWarning, match="reg:future"):
        assert IGExplainer(model).fit(X).engine_ == "blackbox"


def test_the_remainder_of_a_column_transformer_gives_no_warning():
    X, y = numbers()
    X = pd.DataFrame(X, columns=list("abc"))
    steps = make_column_transformer((StandardScaler(), ["a"]), remainder="passthrough")
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        model = make_pipeline(steps, DecisionTreeRegressor(max_depth=3)).fit(X, y)
        explain_exactly(model, X, X[:1], X[1:4])


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("cuts", [[0], [0, 1]], ids=["binary", "three classes"])
@pytest.mark.parametrize(
    "member",
    [
        RandomForestClassifier(3, max_depth=2, random_state=0),
        HistGradientBoostingClassifier(max_iter=3),
    ],
    ids=type,
)
def test_calibration_starts_from_the_scores_that_its_release_takes(
    member, cuts, method
):
    if method == "temperature" and not hasattr(calibration, "_TemperatureScaling"):
        pytest.skip("scikit-learn has temperature scaling from 1.8 on")
    X, y = numbers()
    model = calibration.CalibratedClassifierCV(member, method=method, cv=2)
    model.fit(X[4:], np.digitize(y[4:], cuts))
    settings = {"output": "probability", "target": 1, "engine": "auto"}
    assert_staircase(model, X, lambda X: model.predict_proba(X)[:, 1], **settings)
