"""Meta-estimators are explained through their members."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.fixes import parse_version
from xgboost import XGBClassifier

from skcig import CIGExplainer, DFAXExplainer, IGExplainer
from skcig._libraries.sklearn.median import weighted_median
from tests.composed import through_members
from tests.oracles import shapley, staircase
from tests.reading.data import (
    FRAME,
    LABELS,
    THREE,
    TWO,
    X,
    booster,
    encoded,
    error,
    explain,
    y,
)

METHODS = ["sigmoid", "isotonic"]
if parse_version(sklearn.__version__) >= parse_version("1.8"):
    METHODS.append("temperature")


def tree(kind=DecisionTreeClassifier, depth=3):
    return kind(max_depth=depth, min_samples_leaf=20, random_state=0)


def network():
    return MLPClassifier((8,), max_iter=60, learning_rate_init=0.05, random_state=0)


def by_bisection(f, x, baselines):
    """The exact attributions of a step function whose features never cross together."""
    values = np.zeros(len(x))
    for start in baselines:
        knots = start + np.linspace(0, 1, 4097)[:, None] * (x - start)
        low, high = knots[:-1], knots[1:]
        for _ in range(14):
            changes = f(low) != f(high)
            low, high = low[changes], high[changes]
            low, high = (
                np.vstack([low, (low + high) / 2]),
                np.vstack([(low + high) / 2, high]),
            )
        for j in range(len(x)):
            values[j] += (f(np.where(np.arange(len(x)) == j, high, low)) - f(low)).sum()
    return values / len(baselines)


def log_odds(model, k=1):
    def function(X):
        logs = np.log(0.99 * model.predict_proba(X) + 0.01 / len(model.classes_))
        return (
            logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs[:, k] - logs.mean(1)
        )

    return function


OF_TREES = {
    **{m: CalibratedClassifierCV(booster(), method=m, cv=3) for m in METHODS},
    "calibrated forest": CalibratedClassifierCV(
        RandomForestClassifier(4, max_depth=3, random_state=0), cv=2
    ),
    "vote": VotingClassifier(
        [("a", booster()), ("b", tree())], voting="soft", weights=[1, 3]
    ),
    "stack": StackingClassifier([("a", booster()), ("b", tree())], booster(5), cv=2),
    "bag": BaggingClassifier(tree(), 5, max_features=3, random_state=0),
    "adaboost": AdaBoostClassifier(tree(depth=2), n_estimators=8, random_state=0),
    "one against the rest": OneVsRestClassifier(booster()),
    "nested": CalibratedClassifierCV(
        VotingClassifier(
            [("a", booster(5)), ("b", BaggingClassifier(tree(), 2, random_state=0))],
            voting="soft",
        ),
        cv=2,
    ),
}


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("name", OF_TREES)
def test_trees_under_any_function_of_their_scores_are_exact(name, labels):
    model = sklearn.clone(OF_TREES[name]).fit(X, labels)
    explainer, values = explain(
        model, n_rows=1, n_baselines=1, target=1, output="probability"
    )
    assert explainer.stages_["exact"].all()
    expected = by_bisection(lambda X: model.predict_proba(X)[:, 1], X[0], X[-1:])
    assert_allclose(values[0], expected, atol=1e-9)


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("method", METHODS)
def test_a_calibrated_forest_whose_votes_reach_zero(method, labels):
    codes, forest = np.floor(2 * X), RandomForestClassifier(3, random_state=0)
    model = CalibratedClassifierCV(forest, method=method, cv=2).fit(codes, labels)
    explainer, values = explain(model, codes, 30, output="probability")
    assert explainer.engine_ == "composed" and np.abs(values).max() < 2


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
def test_the_logits_of_calibrated_trees_are_exact(labels):
    model = CalibratedClassifierCV(booster(), method="isotonic", cv=3).fit(X, labels)
    _, values = explain(model, n_rows=1, n_baselines=2, target=1, smoothing=0.01)
    assert_allclose(values[0], by_bisection(log_odds(model), X[0], X[-2:]), atol=1e-9)


def test_the_weighted_median_of_adaboost_is_exact():
    model = AdaBoostRegressor(
        tree(DecisionTreeRegressor), n_estimators=9, random_state=0
    ).fit(X, y)
    _, values = explain(model, n_rows=1, n_baselines=3)
    assert_allclose(values[0], by_bisection(model.predict, X[0], X[-3:]), atol=1e-9)


def test_flips_are_shared_on_each_folds_margin_and_carried_by_the_mean_slope():
    codes = np.floor(1.5 * X)
    model = CalibratedClassifierCV(booster(), cv=3).fit(codes, TWO)
    _, values = explain(model, codes, 1, 1, categorical_features=range(4))
    folds, ends = model.calibrated_classifiers_, codes[[-1, 0]]
    margins = [lambda X, f=f: f.estimator.predict(X, raw_score=True) for f in folds]
    takes_margin = hasattr(folds[0].estimator, "decision_function")

    def link(S):
        S = S if takes_margin else expit(S)
        return logit(
            np.mean([f.calibrators[0].predict(s) for f, s in zip(folds, S.T)], 0)
        )

    start, end = np.column_stack([margin(ends) for margin in margins])
    slopes = staircase(link, end, start[None], [1], n_steps=2001) / (end - start)
    shares = [shapley(margin, ends[1], ends[:1], np.ones(1)) for margin in margins]
    assert_allclose(values[0], slopes @ np.array(shares), atol=1e-6)


def test_a_weighted_average_of_pipelines_is_that_of_their_explanations():
    logged = TransformedTargetRegressor(
        encoded(Ridge()), func=np.arcsinh, inverse_func=np.sinh
    )
    members = [
        ("a", encoded(booster(regressor=True))),
        ("b", encoded(Ridge())),
        ("c", logged),
        ("d", "drop"),
    ]
    model = VotingRegressor(members, weights=[1, 2, 5, 9]).fit(FRAME, y)
    explainer, values = explain(model, FRAME)
    alone = [explain(member, FRAME)[1] for member in model.estimators_]
    assert explainer.engine_ == "composed" and explainer.stages_["exact"].all()
    assert_allclose(values, np.average(alone, axis=0, weights=[1, 2, 5]), atol=1e-10)


@pytest.mark.parametrize("passthrough", [False, True])
def test_a_linear_stack_is_a_sum(passthrough):
    members = [("a", booster(regressor=True)), ("b", KNeighborsRegressor(30))]
    model = StackingRegressor(members, Ridge(), cv=2, passthrough=passthrough).fit(X, y)
    coef = model.final_estimator_.coef_
    with pytest.warns(UserWarning, match="approximate"):  # the neighbours, alone
        expected = sum(c * explain(m)[1] for c, m in zip(coef, model.estimators_))
    if passthrough:
        expected += coef[2:] * (X[:3] - X[-8:].mean(axis=0))
    assert_allclose(explain(model)[1], expected, atol=1e-10)


@pytest.mark.parametrize("member", [Ridge(), tree(DecisionTreeRegressor)])
def test_a_bag_credits_each_members_own_columns(member):
    model = BaggingRegressor(
        member, 6, max_features=3, bootstrap_features=True, random_state=0
    ).fit(X, y)
    expected = staircase(model.predict, X[0], X[-8:], np.full(8, 1 / 8), n_steps=4001)
    assert_allclose(explain(model)[1][0], expected, atol=1e-10)


SMOOTH = {
    "calibrated machine": CalibratedClassifierCV(OneVsRestClassifier(SVC()), cv=2),
    "calibrated linear": CalibratedClassifierCV(LinearSVC(), cv=3),
    "isotonic network": CalibratedClassifierCV(network(), method="isotonic", cv=2),
    "vote": VotingClassifier(
        [("a", network()), ("b", LogisticRegression()), ("c", GaussianNB())],
        voting="soft",
    ),
    "stack": StackingClassifier(
        [("a", LogisticRegression()), ("b", LinearSVC())],
        network(),
        cv=2,
        passthrough=True,
    ),
    "bag": BaggingClassifier(LogisticRegression(), 3, max_features=3, random_state=0),
    "one against the rest": OneVsRestClassifier(LogisticRegression()),
}


@pytest.mark.parametrize("labels", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("name", SMOOTH)
def test_continuous_compositions_agree_with_a_fine_staircase(name, labels):
    model = sklearn.clone(SMOOTH[name]).fit(X, labels)
    _, values = explain(model, n_rows=1, n_baselines=4, target=1, output="probability")
    function = lambda X: model.predict_proba(X)[:, 1]  # noqa: E731
    expected = staircase(
        function,
        X[0],
        X[-4:],
        np.full(4, 0.25),
        n_steps=20_001 if "isotonic" in name else 1001,
    )
    assert error(values[0], expected) < 0.015


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("final", [booster(8), network()], ids=["trees", "network"])
def test_trees_beside_a_linear_model_under_any_final_model(final, passthrough):
    members = [("a", booster()), ("b", LogisticRegression())]
    model = StackingClassifier(members, final, cv=2, passthrough=passthrough).fit(
        X, TWO
    )
    explainer, values = explain(model, n_baselines=16, output="probability")
    top = lambda Z: model.final_estimator_.predict_proba(Z)[:, 1]  # noqa: E731
    expected = [through_members(model.transform, top, x, X[-16:]) for x in X[:3]]
    assert error(values, expected) < 0.015
    assert "segments" in explainer.stages_["reason"].iloc[0]


def test_passthrough_takes_text_to_the_final_pipeline():
    columns = make_column_transformer(
        (OrdinalEncoder(), [5, 6]), remainder="passthrough"
    )
    final = make_pipeline(columns, booster(regressor=True))
    model = StackingRegressor(
        [("a", encoded(booster(regressor=True)))], final, cv=2, passthrough=True
    )
    data = FRAME.fillna(2.0)
    explainer, values = explain(
        model.fit(data, y), data, categorical_features=list("abcd")
    )
    assert "blackbox" not in set(explainer.stages_["engine"])
    _, expected = explain(model.predict, data, categorical_features=list("abcd"))
    assert error(values, expected) < 0.015


WRAPPERS = {
    "fixed threshold": lambda m: FixedThresholdClassifier(
        m, threshold=0.2, response_method="predict_proba"
    ),
    "tuned threshold": lambda m: TunedThresholdClassifierCV(m, cv=2),
    "search": lambda m: GridSearchCV(m, {}, cv=2),
    "vote of one": lambda m: VotingClassifier([("only", m)], voting="soft"),
    "frozen": lambda m: FrozenEstimator(m.fit(FRAME, np.array(["no", "yes"])[TWO])),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    "member",
    [booster(), LogisticRegression(), network()],
    ids=["trees", "linear", "network"],
)
def test_a_wrapper_that_changes_no_score_changes_nothing(member, wrap):
    labels = np.array(["no", "yes"])[TWO]
    bare = CIGExplainer(encoded(member)).fit(FRAME, labels)
    wrapped = CIGExplainer(wrap(sklearn.clone(encoded(member)))).fit(FRAME, labels)
    assert wrapped.engine_ == bare.engine_
    assert_allclose(wrapped.transform(FRAME[:5]), bare.transform(FRAME[:5]), atol=1e-12)
    targets = wrapped.explain(FRAME, target="predicted").targets
    assert_array_equal(targets, wrapped.estimator_.predict(FRAME))


TEXTS = [f"w{k % 5} w{k % 7 + 5} w{k % 3} u{k}" for k in range(2100)]
TOPICS = np.arange(2100) % 5 + np.arange(2100) % 7 > 4


def test_a_threshold_around_a_text_pipeline():
    inner = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = FixedThresholdClassifier(inner, threshold=0.9).fit(TEXTS, TOPICS)
    explainer = CIGExplainer(model, target="predicted").fit(TEXTS)
    assert explainer.engine_ == "linear"
    assert_array_equal(explainer.explain(TEXTS[:50]).targets, model.predict(TEXTS[:50]))


def test_wide_sparse_members_stay_sparse():
    calibrated = CalibratedClassifierCV(LinearSVC(), cv=2)
    vote = VotingClassifier(
        [("a", LogisticRegression()), ("b", MultinomialNB())], voting="soft"
    )
    for final, engine in (calibrated, "composed"), (vote, "blackbox"):
        model = make_pipeline(TfidfVectorizer(), final).fit(TEXTS, TOPICS)
        explainer, _ = explain(model, TEXTS, n_baselines=2)
        assert explainer.engine_ == engine
    assert "2,000 columns" in explainer.stages_["reason"].iloc[-1]


@pytest.mark.parametrize("method", METHODS[:2])
def test_outputs_are_the_logit_of_the_models_own_probabilities(method):
    model = CalibratedClassifierCV(
        XGBClassifier(n_estimators=20, n_jobs=1), method=method, cv=2
    )
    explainer = CIGExplainer(model, n_baselines=4, output="logit")
    explainer.fit(X[:300], X[:300, 0] > X[:300, 1])
    assert explainer.engine_ == "composed"
    p = explainer.estimator_.predict_proba(X)[:, 1]
    outputs, inside = explainer.explain(X).outputs, np.minimum(p, 1 - p) >= 1 / 300
    assert np.isfinite(outputs).all() and inside.all() == (method == "sigmoid")
    assert_allclose(outputs[inside], logit(p[inside].astype(float)), atol=1e-9)


def test_a_forest_is_clipped_at_half_a_vote():
    model = RandomForestClassifier(5, random_state=0).fit(X, TWO)
    outputs = IGExplainer(model, output="logit").fit(X).explain(X).outputs
    assert_allclose(outputs, logit(np.clip(model.predict_proba(X)[:, 1], 0.1, 0.9)))


@pytest.mark.parametrize(
    ("settings", "probability"),
    [
        (None, 0.5),
        ({}, 0.5),
        ({"threshold": 0.3}, 0.3),
        ({"threshold": 0.3, "pos_label": 0}, 0.7),
        ({"threshold": -0.5, "response_method": "decision_function"}, expit(-0.5)),
    ],
)
def test_neutral_at_the_threshold(settings, probability):
    model = LogisticRegression()
    model = model if settings is None else FixedThresholdClassifier(model, **settings)
    explainer = CIGExplainer(model.fit(X, TWO), neutral="threshold").fit(X)
    assert explainer.neutral_ == pytest.approx(probability)
    assert_array_equal(explainer.transform(X).sum(axis=1) > 0, model.predict(X))


@pytest.mark.parametrize("wrap", [MultiOutputClassifier, ClassifierChain])
def test_neutral_at_the_threshold_of_each_label(wrap):
    member = FixedThresholdClassifier(LogisticRegression(), threshold=0.4)
    model = wrap(member).fit(X, LABELS)
    explainer = CIGExplainer(model, neutral="threshold", target=0, n_baselines=8).fit(X)
    totals = explainer.transform(X).sum(axis=1)
    assert_array_equal(totals > 0, model.predict(X)[:, 0] == 1)


def test_neutral_at_a_tuned_threshold_of_calibrated_trees():
    calibrated = CalibratedClassifierCV(booster(), cv=2)
    model = encoded(TunedThresholdClassifierCV(calibrated, scoring="f1", cv=2)).fit(
        FRAME, TWO
    )
    explainer = CIGExplainer(model, neutral="threshold").fit(FRAME)
    assert explainer.neutral_ == pytest.approx(model[-1].best_threshold_)
    assert_array_equal(explainer.transform(FRAME).sum(axis=1) > 0, model.predict(FRAME))
    with pytest.raises(ValueError, match="two classes"):
        CIGExplainer(LogisticRegression(), neutral="threshold").fit(X, THREE)


@pytest.mark.parametrize(
    "member",
    [booster(), LogisticRegression(), network()],
    ids=["trees", "linear", "network"],
)
def test_one_of_several_outputs_is_explained_as_its_member_is(member):
    model = MultiOutputClassifier(member).fit(X, np.column_stack([TWO, THREE]))
    for target, own in (0, 1), ((0, 0), 0), ((1, 2), 2):
        alone = explain(model.estimators_[np.ravel(target)[0]], target=own)[1]
        assert error(explain(model, target=target)[1], alone) < 1e-5
    explanation = IGExplainer(model, target=1).fit(X).explain(X[:9])
    assert_array_equal(explanation.targets, model.predict(X[:9])[:, 1])
    assert "output 1" in repr(explanation)
    with pytest.raises(ValueError, match=r"2 labels a row.*\(index, class\)"):
        IGExplainer(model).fit(X).explain(X)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(3, max_depth=4, random_state=0),
        network(),
        OneVsRestClassifier(booster()),
        ClassifierChain(
            LogisticRegression(), order=[1, 0], chain_method="predict_proba"
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_multi_label_classifier(model):
    model = sklearn.clone(model).fit(X, LABELS)

    def probability(X):
        p = model.predict_proba(X)
        return p[0][:, 1] if isinstance(p, list) else p[:, 0]

    explainer, values = explain(model, target=0, output="probability")
    assert explainer.engine_ != "blackbox"
    expected = staircase(probability, X[0], X[-8:], np.full(8, 1 / 8), n_steps=2001)
    assert error(values[0], expected) < 0.005
    neutral = CIGExplainer(model, target=0, neutral="outcome").fit(X, LABELS).neutral_
    assert_allclose(neutral, LABELS.mean(axis=0))
    dfax = DFAXExplainer(model, target=(0, 1)).fit(X)
    alone = DFAXExplainer(target=1).fit(X, model.predict(X)[:, 0])
    assert_allclose(dfax.transform(X[:5]), alone.transform(X[:5]))


def test_a_bagged_member_that_takes_a_column_twice_credits_it_with_both():
    model = BaggingClassifier(network(), 2, bootstrap_features=True, random_state=0)
    assert any(len(set(own)) < 4 for own in model.fit(X, TWO).estimators_features_)

    def log_odds(X):
        return np.diff(np.log(model.predict_proba(X)))[:, 0]

    expected = staircase(log_odds, X[0], X[-8:], np.full(8, 1 / 8))
    assert error(explain(model, n_rows=1)[1][0], expected) < 0.01


def test_a_label_passed_down_a_chain_goes_to_the_features_that_changed_it():
    model = ClassifierChain(LogisticRegression()).fit(X, LABELS[:, [0, 0]])
    first, second = model.estimators_
    labels = first.predict(X)
    start, end = X[labels == 0][0], X[labels == 1][0]
    values = IGExplainer(model, baseline=start, target=1).fit(X).explain(end).values
    moves = first.coef_[0] * (end - start)
    expected = (
        second.coef_[0, :4] * (end - start) + second.coef_[0, 4] * moves / moves.sum()
    )
    assert error(values, expected) < 1e-6


@pytest.mark.parametrize("wrapper", [MultiOutputRegressor, RegressorChain])
def test_several_regressors(wrapper):
    model = wrapper(booster(regressor=True)).fit(X, np.column_stack([y, y * X[:, 3]]))
    explainer, values = explain(model, n_rows=1, n_baselines=2, target=1)
    assert explainer.engine_ == "composed"
    expected = by_bisection(lambda X: model.predict(X)[:, 1], X[0], X[-2:])
    assert error(values[0], expected) < 0.015


def test_stages_name_the_part_that_falls_to_the_black_box():
    members = [("trees", encoded(booster())), ("bayes", encoded(GaussianNB()))]
    model = VotingClassifier(members, voting="soft").fit(FRAME, TWO)
    explainer, values = explain(model, FRAME, output="probability")
    stages = explainer.stages_.set_index("name")
    assert stages["engine"].to_dict() == {
        "VotingClassifier": "composed",
        "trees__columntransformer": "columnwise",
        "trees__lgbmclassifier": "trees",
        "bayes__columntransformer": "columnwise",
        "bayes__gaussiannb": "blackbox",
    }
    assert stages.index[~stages["exact"]].tolist() == ["bayes__gaussiannb"]
    with pytest.raises(
        ValueError, match="GaussianNB 'bayes__gaussiannb': no engine reads"
    ):
        explain(model, FRAME, engine="trees")
    assert explain(model, FRAME, engine="blackbox")[0].engine_ == "blackbox"
    assert_array_equal(
        pickle.loads(pickle.dumps(explainer)).transform(FRAME[:3]), values
    )


def test_the_weighted_median_is_that_of_sorting():
    rng = np.random.default_rng(0)
    weights, values = rng.random(9), rng.integers(-4, 5, (200, 9)) / 3
    expected = np.quantile(values, 0.5, axis=1, weights=weights, method="inverted_cdf")
    assert_array_equal(weighted_median(weights, values)[:, 0], expected)
