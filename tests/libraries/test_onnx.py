import copy
import pickle

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, SVR, LinearSVC

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from tests.conformance.data import ARRAY, GRADES, STRINGS, TWO, YES_NO, N, W, Y
from tests.conformance.walk import straight, walk
from tests.sessions import converted, graph_of, run, session_of

MATRIX = {"x": [None, 4]}
DOUBLES = ARRAY.astype(float)
# skl2onnx spells the second name "_2nd_half".
FRAME = STRINGS.rename(columns={"c": "2nd half"}).assign(
    age=np.arange(N) % 40, code=np.arange(N) % 4
)
BOOSTER = GradientBoostingRegressor(n_estimators=20, random_state=0)


def columns():
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(), MinMaxScaler()),
            ["a", "b", "2nd half", "unused"],
        ),
        (OrdinalEncoder(), ["kind"]),
        (OneHotEncoder(), ["code"]),
        (StandardScaler(), ["age"]),
    )


def explain(model, X, **parameters):
    explainer = IGExplainer(model, baseline=X[7:8], **parameters).fit(X)
    return explainer, explainer.explain(X[:20])


@pytest.mark.parametrize(
    ("steps", "X", "y", "engine"),
    [
        (
            [columns(), BOOSTER],
            FRAME,
            Y + FRAME["age"] / 9 + (FRAME["code"] == 2),
            "trees",
        ),
        (
            [
                KBinsDiscretizer(encode="ordinal"),
                RandomForestRegressor(3, random_state=0),
            ],
            ARRAY,
            Y,
            "trees",
        ),
        (
            [SelectKBest(k=2), RandomForestClassifier(3, random_state=0)],
            ARRAY,
            GRADES,
            "trees",
        ),
        (
            [HistGradientBoostingClassifier(max_iter=3)],
            STRINGS.iloc[:, :4].to_numpy("f4"),
            TWO,
            "trees",
        ),
        (
            [GradientBoostingClassifier(n_estimators=3, random_state=0)],
            ARRAY,
            YES_NO,
            "trees",
        ),
        ([PowerTransformer(), Ridge()], ARRAY, Y, "linear"),
        ([OneHotEncoder(), Ridge()], ARRAY.round().astype(np.int64), Y, "linear"),
        ([StandardScaler(), LogisticRegression()], DOUBLES, GRADES, "linear"),
        (
            [SGDClassifier("log_loss", alpha=0.1, random_state=0)],
            DOUBLES,
            YES_NO,
            "linear",
        ),
        ([LinearSVC()], ARRAY, YES_NO, "linear"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_session_is_explained_as_the_model_it_came_from(steps, X, y, engine):
    model = (make_pipeline(*steps) if len(steps) > 1 else steps[0]).fit(X, y)
    is_classifier = hasattr(model, "classes_")
    options = {"zipmap": False} if hasattr(model, "predict_proba") else {}
    session = converted(model, X, **options)
    target = model.classes_[1] if is_classifier else None
    explainer, ours = explain(session, X, target=target)
    theirs = explain(model, X, target=target)[1]
    assert explainer.engine_ == engine
    assert explainer.stages_["exact"].all()
    assert_allclose(ours.values, theirs.values, atol=1e-5)
    assert_allclose(ours.outputs, theirs.outputs, atol=1e-5)


def two_trees(mode, **attributes):
    """The nodes are listed out of order, and a leaf may hold several votes."""
    return make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=2,
        nodes_treeids=[0, 0, 0, 0, 0, 1, 1, 1],
        nodes_nodeids=[0, 2, 1, 4, 3, 0, 1, 2],
        nodes_modes=[mode, mode, *["LEAF"] * 3, mode, "LEAF", "LEAF"],
        nodes_featureids=[0, 1, 0, 0, 0, 2, 0, 0],
        nodes_values=[0.5, -0.5, 0, 0, 0, 0, 0, 0],
        nodes_truenodeids=[2, 3, 0, 0, 0, 1, 0, 0],
        nodes_falsenodeids=[1, 4, 0, 0, 0, 2, 0, 0],
        nodes_missing_value_tracks_true=[1, 0, 0, 0, 0, 0, 0, 0],
        target_treeids=[0, 0, 0, 0, 1, 1],
        target_nodeids=[1, 3, 3, 4, 1, 2],
        target_ids=[1, 0, 1, 1, 1, 1],
        target_weights=[1.0, 2, 4, 8, 16, 32],
        base_values=[0.0, 5],
        **attributes,
    )  # fmt: skip


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
def test_trees_follow_the_specification(mode, aggregate):
    graph = graph_of(
        [two_trees(f"BRANCH_{mode}", aggregate_function=aggregate)], MATRIX
    )
    session, X = InferenceSession(graph.SerializeToString()), DOUBLES.copy()
    X[20:] = (2 * X[20:]).round() / 2  # on the thresholds
    X[30::7, 0] = X[31::7, 1] = np.nan
    explainer, explanation = explain(session, X, returns="value", target=1)
    assert explainer.engine_ == "trees"
    everyone = explainer.explain(X)
    (expected,) = ReferenceEvaluator(graph).run(None, {"x": X.astype(np.float32)})
    assert_allclose(everyone.values.sum(axis=1) + everyone.base_values, expected[:, 1])
    path, starts = straight(lambda X: run(session, X)[:, 1]), X[[7] * 20]
    credit = walk(lambda paths, times: path(starts, X[:20], paths, times), 20, 4)
    assert_allclose(explanation.values, credit, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "reason"),
    [
        (SVR(), Y, "0 nodes of trees or linear weights"),
        (make_pipeline(PCA(2), Ridge()), Y, "2 nodes of trees or linear weights"),
        (make_pipeline(Normalizer(), Ridge()), Y, "Normalizer in its graph may mix"),
        (CalibratedClassifierCV(ensemble=False), TWO, "after LinearClassifier"),
        (two_trees("BRANCH_EQ"), None, "its trees use BRANCH_EQ"),
        (two_trees("BRANCH_LT", aggregate_function="MAX"), None, "its trees use MAX"),
    ],
)
def test_any_other_graph_is_a_black_box_with_its_reason(model, y, reason):
    if y is None:
        session, settings = (
            session_of([model], MATRIX),
            {"returns": "value", "target": 1},
        )
    else:
        session, settings = converted(clone(model).fit(ARRAY, y), ARRAY), {}
    with pytest.warns(UserWarning, match=reason):
        explainer = IGExplainer(session, **settings).fit(ARRAY)
    assert explainer.engine_ == "blackbox"
    assert reason in explainer.stages_["reason"].item()


@pytest.mark.filterwarnings("ignore:The black box is used", "ignore::FutureWarning")
def test_decision_values_have_the_sign_of_the_labels():
    model = SVC().fit(ARRAY, YES_NO)
    explanation = explain(converted(model, ARRAY), ARRAY, target="yes")[1]
    assert_allclose(explanation.outputs, model.decision_function(ARRAY[:20]), atol=1e-5)


def test_a_zipmap_alone_names_the_classes():
    model = LogisticRegression().fit(ARRAY, TWO + 1)
    graph = to_onnx(model, ARRAY)
    del graph.graph.output[0]
    session = InferenceSession(graph.SerializeToString())
    explanation = explain(session, ARRAY, target=1)[1]
    assert_allclose(
        explanation.outputs, -model.decision_function(ARRAY[:20]), atol=1e-5
    )


def test_the_black_box_takes_nothing_between_codes_or_integers():
    one_hot = make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")
    codes = np.c_[np.arange(N) % 4, ARRAY[:, 1:]].astype(np.float32)
    for X, step in [(codes, one_hot), (FRAME.dropna(), columns())]:
        model = make_pipeline(step, Ridge()).fit(X, Y[: len(X)])
        ours = explain(converted(model, X), X, engine="blackbox")[1]
        assert_allclose(ours.values, explain(model, X)[1].values, atol=1e-4)


def test_without_onnx_it_is_called_but_not_read(monkeypatch):
    model = LogisticRegression().fit(ARRAY, GRADES)
    session = converted(model, ARRAY, zipmap=False)
    monkeypatch.setattr("skcig._libraries.onnx.library.find_spec", lambda name: None)
    with pytest.warns(UserWarning, match="pip install onnx"):
        explanation = explain(session, ARRAY, target="low", output="probability")[1]
    assert_allclose(
        explanation.outputs, model.predict_proba(ARRAY[:20])[:, 1], atol=1e-6
    )


@pytest.mark.parametrize("batch", [1, 8])
def test_a_batch_of_a_fixed_size_and_rows_with_axes(batch):
    nodes = [
        make_node("Flatten", ["x"], ["f"]),
        make_node("Gemm", ["f", "w"], ["y"], transB=1, alpha=2.0),
    ]
    session = session_of(nodes, {"x": [batch, 2, 2]}, w=W.T[:1].copy())
    explainer, explanation = explain(session, ARRAY.reshape(N, 2, 2))
    assert explainer.engine_ == "linear"
    expected = 2 * (ARRAY[:20] - ARRAY[7]) * W[:, 0]
    assert_allclose(explanation.values, expected.reshape(20, 2, 2), atol=1e-5)


def test_several_matrices_are_a_dict_and_select_names_an_output():
    nodes = [
        make_node("Concat", ["p", "q"], ["x"], axis=1),
        make_node("MatMul", ["x", "w"], ["y"]),
    ]
    inputs = {"p": [None, 1], "q": [None, 3]}
    session = session_of(nodes, inputs, ["x", "y"], w=W[:, :1].copy())
    X = {"q": ARRAY[:, 1:], "p": ARRAY[:, :1]}
    explanation = IGExplainer(session, select="y").fit(X).explain(X)
    expected = (ARRAY - ARRAY.mean(axis=0)) * W[:, 0]
    assert_allclose(explanation.values, expected[:, [1, 2, 3, 0]], atol=1e-5)
    with pytest.raises(ValueError, match=r"select=.*\['x', 'y'\]"):
        IGExplainer(session).fit(X)
    with pytest.raises(ValueError, match="dict of arrays"):
        IGExplainer(session, select="y").fit(ARRAY)
    with pytest.raises(ValueError, match=r"inputs, \['p', 'q'\]"):
        IGExplainer(session, select="y").fit({"p": X["p"], "r": X["q"]})


def test_rows_that_do_not_fit_the_inputs_are_refused():
    session = converted(make_pipeline(columns(), Ridge()).fit(FRAME, Y), FRAME)
    with pytest.raises(ValueError, match=r"lacks the columns \['age'\]"):
        CIGExplainer(session).fit(FRAME.drop(columns="age"))
    explainer = CIGExplainer(session).fit(FRAME)
    for age in (0.5, np.nan):
        with pytest.raises(ValueError, match=r"input 'age' is a tensor\(int64\)"):
            explainer.explain(FRAME[:2].assign(age=age))
    with pytest.raises(ValueError, match="The session refused the rows"):
        explainer.explain(FRAME[:2].assign(code=9))
    with pytest.raises(ValueError, match="X has 3 features"):
        CIGExplainer(converted(Ridge().fit(ARRAY, Y), ARRAY)).fit(ARRAY[:, :3])


def test_a_pickle_holds_the_graph_and_outlives_its_files(tmp_path):
    graph = graph_of(
        [make_node("MatMul", ["x", "w"], ["y"])], MATRIX, w=W[:, :1].copy()
    )
    onnx.save(graph, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    explainer, explanation = explain(InferenceSession(tmp_path / "m.onnx"), ARRAY)
    stored, twin = pickle.dumps(explainer), copy.deepcopy(explainer)
    assert b"skcig._" not in stored
    for file in tmp_path.iterdir():
        file.unlink()
    for other in (pickle.loads(stored), twin):
        assert other.estimator is other.estimator_
        assert_array_equal(other.explain(ARRAY[:20]).values, explanation.values)


def test_a_class_that_is_never_predicted_keeps_its_label():
    labels = np.where(np.arange(N) % 25, TWO + 1, 3)
    model = GaussianNB(priors=[0.5, 0.4999, 0.0001]).fit(ARRAY, labels)
    assert 3 not in model.predict(ARRAY)
    graph = to_onnx(model, ARRAY[:1], options={"zipmap": False})
    explainer = IGExplainer(
        InferenceSession(graph.SerializeToString()), engine="blackbox"
    )
    assert explainer.fit(ARRAY).classes_.tolist() == [1, 2, 3]


def test_the_mean_baseline_leaves_out_the_sentinel_of_a_graphs_imputer():
    X = ARRAY.copy()
    X[::5, 0] = -999
    model = make_pipeline(SimpleImputer(missing_values=-999.0), Ridge()).fit(X, Y)
    explainer = IGExplainer(InferenceSession(to_onnx(model, X[:1]).SerializeToString()))
    filled = model[0].transform(X)
    expected = model[-1].coef_ * (filled - filled.mean(axis=0))
    assert_allclose(explainer.fit_transform(X), expected, atol=1e-4)


@pytest.mark.parametrize("encode", ["ordinal", "onehot-dense"])
def test_a_binned_column_is_a_number_with_a_mean(encode):
    model = make_pipeline(KBinsDiscretizer(encode=encode), clone(BOOSTER)).fit(ARRAY, Y)
    ours, theirs = (
        IGExplainer(own).fit(ARRAY) for own in (converted(model, ARRAY), model)
    )
    assert_allclose(ours.baselines_[0], ARRAY.mean(axis=0), atol=1e-6)
    assert_allclose(ours.transform(ARRAY), theirs.transform(ARRAY), atol=1e-5)


@pytest.mark.parametrize("final", [Ridge(), BOOSTER])
def test_an_input_of_integers_is_a_quantity_unless_it_is_encoded(final):
    model = make_pipeline(columns(), clone(final)).fit(FRAME, Y * FRAME["age"])
    session = converted(model, FRAME)
    (start,) = IGExplainer(session).fit(FRAME.iloc[:, ::-1]).baselines_.itertuples()
    assert (start.age, start.code) == (round(FRAME["age"].mean()), 0)
    assert_allclose(
        *(DFAXExplainer(own).fit(FRAME).bandwidth_ for own in (session, model))
    )
