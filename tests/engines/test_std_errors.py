"""An approximate answer says how approximate it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor, VotingClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVR

from skcig import CIGExplainer, IGExplainer
from skcig._attribution.results import Attributions, gather
from skcig._engines import errors
from tests import composed, oracles
from tests.engines.smooth import by_differences, values_of
from tests.reading.data import FRAME, TWO, X, booster, y

ROWS, BASELINES, WEIGHTS = X[:12], X[-64:], np.full(64, 1 / 64)
NEIGHBOURS = KNeighborsRegressor(5, algorithm="brute").fit(X, y)
LARGE = "approximate, with an estimated error of"
# For the tests whose subject is the size of an error that may be large.
may_warn = pytest.mark.filterwarnings(f"ignore:.*{LARGE}")


def explain(model, data=X, **settings):
    explainer = IGExplainer(model, baseline=data[-64:], **settings)
    return explainer.fit(data).explain(data[:12])


def reported_over_true(explanation, exact):
    error = np.linalg.norm(explanation.values - exact)
    return np.linalg.norm(explanation.std_errors) / error


def assert_within_a_factor_of_two(explanation, exact):
    assert 0.5 < reported_over_true(explanation, exact) < 2


def assert_typically_within_a_factor_of_two(explain_with_seed, exact):
    """Which paths are checked is random, and about one draw in ten is further off."""
    ratios = [reported_over_true(explain_with_seed(seed), exact) for seed in range(5)]
    assert 0.5 < np.median(ratios) < 2


def smooth(X):
    return np.sin(X[:, 0] * X[:, 1]) * np.exp(X[:, 2] / X[:, 3])


def by_swaps(baselines, weights):
    return [oracles.nearest_neighbours(X, y, 5, x, baselines, weights) for x in ROWS]


@pytest.mark.parametrize("n_steps", [None, 4, 1])
@pytest.mark.parametrize(
    "data", [X, FRAME.astype(dict.fromkeys(["kind", "town"], "category"))]
)
@may_warn
def test_trees_as_a_black_box(data, n_steps):
    model = booster(30, regressor=True).fit(data, y)
    settings = {"engine": "blackbox", "n_steps": n_steps}
    assert_typically_within_a_factor_of_two(
        lambda seed: explain(model, data, random_state=seed, **settings),
        explain(model, data).values,
    )


@pytest.mark.parametrize("n_steps", [None, 3])
@pytest.mark.parametrize("m", [1, 64])
def test_a_smooth_function_from_uneven_baselines(m, n_steps):
    explainer = IGExplainer(smooth, baseline="data", n_steps=n_steps)
    explainer.fit(X[-m:], sample_weight=np.arange(1, m + 1))
    exact = by_differences(smooth, ROWS, X[-m:])
    assert_within_a_factor_of_two(explainer.explain(ROWS), exact)


@may_warn
def test_an_error_that_sits_in_two_paths_is_found_in_every_row():
    def model(X):
        return X[:, 2] + 0.3 * np.sin(30 * X[:, 0] * X[:, 1]) * (X[:, 3] > 5)

    data = X.copy()
    data[-64:-62, 3] = 20
    explanation = explain(model, data, n_steps=4)
    assert (explanation.std_errors[:, :2] > 1e-6).all()


def test_nearest_neighbours_warn_once_a_call():
    explainer = IGExplainer(NEIGHBOURS, baseline=BASELINES, n_steps=8, n_jobs=2).fit(X)
    for call in (explainer.transform, explainer.explain):
        with pytest.warns(UserWarning, match=rf"{LARGE} \d+%.*Raise n_steps") as caught:
            result = call(ROWS)
        assert len(caught) == 1
    assert caught[0].filename == __file__
    assert_within_a_factor_of_two(result, by_swaps(BASELINES, WEIGHTS))


@pytest.mark.parametrize("n_steps", [None, 2])
def test_segments(n_steps):
    model = make_pipeline(Normalizer(), booster(regressor=True)).fit(X, y)
    step, trees = model[0].transform, model[1].booster_.predict
    exact = [
        composed.through_a_step(step, trees, x, BASELINES, n_steps=128) for x in ROWS
    ]
    assert_typically_within_a_factor_of_two(
        lambda seed: explain(model, n_steps=n_steps, random_state=seed), exact
    )


def test_linear_models_under_isotonic_curves():
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=3)
    folds = model.fit(X, TWO).calibrated_classifiers_

    # Each fold's change in a fine step goes to the features by its coefficients.
    moves = ROWS[:, None] - BASELINES
    points = BASELINES + np.linspace(0, 1, 2001)[:, None, None, None] * moves
    coefs = [fold.estimator.coef_[0] for fold in folds]
    curves = [
        fold.calibrators[0].predict((points @ coef).ravel() + fold.estimator.intercept_)
        for fold, coef in zip(folds, coefs)
    ]
    curves = 0.005 + 0.99 * np.reshape(curves, (3, *points.shape[:-1]))
    mean = curves.mean(axis=0)
    rise, run = np.diff(logit(mean), axis=0), np.diff(mean, axis=0)
    slopes = np.divide(rise, run, out=np.zeros(run.shape), where=run != 0)
    changes = (slopes * np.diff(curves, axis=1)).sum(axis=1) / 3
    exact = sum(
        (change / (moves @ coef))[..., None] * moves * coef
        for change, coef in zip(changes, coefs)
    )
    assert_typically_within_a_factor_of_two(
        lambda seed: explain(model, smoothing=0.01, random_state=seed),
        exact.mean(axis=1),
    )


def test_the_mean_of_isotonic_curves_is_exact():
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=3)
    moves, exact = ROWS[:, None] - BASELINES, 0
    for fold in model.fit(X, TWO).calibrated_classifiers_:
        coef, score = fold.estimator.coef_[0], fold.estimator.decision_function
        ends, starts = (
            fold.calibrators[0].predict(score(Z)) for Z in (ROWS, BASELINES)
        )
        secants = (ends[:, None] - starts) / (moves @ coef)
        exact += (secants[..., None] * moves * coef).mean(axis=1) / 3
    explanation = explain(model)
    assert explanation.std_errors is None
    assert_allclose(explanation.values, exact, atol=1e-12)


def test_linear_models_have_the_same_errors_on_sparse_rows():
    data = np.where(X > 1.5, X, 0)
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=3)
    full = explain(model.fit(data, TWO), data, output="logit")
    stored = explain(model, sparse.csr_array(data), output="logit")
    assert_allclose(stored.values.toarray(), full.values, atol=1e-9)
    assert_allclose(stored.std_errors.toarray(), full.std_errors, atol=1e-9)


@may_warn
def test_a_sum_has_the_errors_of_its_approximate_member():
    members = [("exact", Ridge()), ("rough", NEIGHBOURS)]
    vote = VotingRegressor(members, weights=[3, 1]).fit(X, y)
    whole, member = (explain(m, n_steps=4).std_errors for m in (vote, NEIGHBOURS))
    assert_allclose(whole, member / 4)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (Ridge(), y),
        (SVR(), y),
        (make_pipeline(PCA(), booster(regressor=True)), y),
        (VotingRegressor([("a", Ridge()), ("b", booster(regressor=True))]), y),
        (CalibratedClassifierCV(booster(), method="isotonic", cv=2), TWO),
        (make_pipeline(Normalizer(), Ridge()), y),
        (
            VotingClassifier(
                [("a", LogisticRegression()), ("b", booster())], voting="soft"
            ),
            TWO,
        ),
    ],
)
def test_there_are_errors_if_and_only_if_a_stage_is_not_exact(model, target):
    explainer = IGExplainer(model.fit(X, target), baseline=X[-4:]).fit(X)
    is_exact = explainer.stages_["exact"].all()
    assert (explainer.explain(ROWS).std_errors is None) == is_exact


def test_an_exact_member_of_an_approximate_model_has_errors_of_zero():
    model = MultiOutputRegressor(Ridge()).fit(X, np.column_stack([y, y]))
    model.estimators_[1] = NEIGHBOURS
    assert_array_equal(explain(model, target=0).std_errors, np.zeros(ROWS.shape))


@may_warn
@pytest.mark.parametrize("model", [NEIGHBOURS, make_pipeline(Normalizer(), SVR())])
def test_errors_depend_on_neither_other_rows_nor_jobs(model):
    together = explain(model.fit(X, y), n_steps=3).std_errors
    explainer = IGExplainer(model, baseline=BASELINES, n_steps=3, n_jobs=2).fit(X)
    assert_allclose(explainer.explain(ROWS[::-3]).std_errors, together[::-3])
    assert_allclose(explainer.explain(ROWS[5]).std_errors, together[5])


@may_warn
def test_baselines_may_be_taken_a_few_at_a_time(monkeypatch):
    whole = explain(NEIGHBOURS, n_steps=8)
    monkeypatch.setattr(errors, "_CELLS", 64)
    in_parts = explain(NEIGHBOURS, n_steps=8)
    assert_allclose(in_parts.values, whole.values, atol=1e-12)
    assert_within_a_factor_of_two(in_parts, by_swaps(BASELINES, WEIGHTS))


def test_the_check_of_given_steps_costs_about_half_more_calls():
    sizes = []

    def counted(X):
        sizes.append(len(X))
        return smooth(X)

    explainer = IGExplainer(counted, baseline=BASELINES, n_steps=18).fit(X)
    (integrator,) = explainer._attributor.integrators
    route = integrator.route
    objective = route.readout.objective(np.zeros(len(ROWS), dtype=int), None)
    paths = integrator.paths(route.locate(ROWS), objective)
    sizes.clear()
    values, alone = values_of(route.part.engine, paths), sum(sizes)
    assert_array_equal(route.part.engine.estimate(paths).values, values)
    assert alone < sum(sizes) - alone < 1.6 * alone


@may_warn
def test_sparse_rows_have_sparse_errors():
    rng = np.random.default_rng(0)
    data = sparse.csr_matrix(np.where(rng.random((400, 40)) < 0.4, X.repeat(10, 1), 0))
    model = RandomForestRegressor(5, max_depth=8, random_state=0).fit(data, y)
    explanation = explain(model, data, engine="blackbox", n_steps=4)
    assert type(explanation.std_errors) is type(explanation.values) is sparse.csr_matrix
    error = sparse.linalg.norm(explanation.values - explain(model, data).values)
    assert error / 2 < sparse.linalg.norm(explanation.std_errors) < 2 * error


def test_sparse_rows_of_an_exact_route_join_those_of_an_approximate_one():
    def part(values, errors=None):
        return Attributions(values, *np.zeros((3, values.shape[0])), errors)

    table = sparse.csr_array(np.eye(3))
    parts = [(np.r_[0, 2], part(table[[0, 2]])), (np.r_[1], part(*[table[[1]]] * 2))]
    result = gather(parts, table)
    assert_array_equal(result.values.toarray(), np.eye(3))
    assert_array_equal(result.std_errors.toarray(), np.diag([0, 1, 0]))


@may_warn
@pytest.mark.parametrize("tol", [0.3, 1e-6])
def test_an_adaptive_support_adds_the_engines_error_to_that_of_sampling(tol):
    model = booster(30, regressor=True).fit(X, y)
    exact = CIGExplainer(model, support="full").fit(X).transform(ROWS)
    explainer = CIGExplainer(
        model, support="adaptive", support_tol=tol, engine="blackbox", n_steps=1
    )
    assert_within_a_factor_of_two(explainer.fit(X).explain(ROWS), exact)


def test_attributions_that_are_only_rounding_do_not_warn():
    explanation = explain(lambda X: X.sum(axis=1) - X[:, ::-1].sum(axis=1) + 1)
    assert_allclose(explanation.std_errors, 0, atol=1e-12)


@pytest.fixture
def module():
    """A ReLU network, which the exact engine reads too."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    return torch.nn.Sequential(
        linear(4, 32), relu(), linear(32, 32), relu(), linear(32, 1)
    ).double()


@pytest.mark.filterwarnings("ignore:.*do not add up")
@may_warn
@pytest.mark.parametrize("n_steps", [None, 16, 2])
@pytest.mark.parametrize("m", [1, 64])
def test_a_module_with_kinks(module, m, n_steps):
    explainer = IGExplainer(module, baseline=X[-m:] - 2).fit(X - 2)
    exact = explainer.explain(ROWS - 2)
    assert exact.std_errors is None
    explainer.set_params(engine="torch", n_steps=n_steps)
    if m == 1 and n_steps is None:
        # So small a network is cut finely, and errs too little to tell how much.
        own = explainer.fit(X - 2).explain(ROWS - 2)
        errors = np.linalg.norm(
            [own.values - exact.values, own.std_errors], axis=(1, 2)
        )
        assert errors[0] < 2 * errors[1] < 2e-3 * np.linalg.norm(exact.values)
        return
    assert_typically_within_a_factor_of_two(
        lambda seed: (
            explainer.set_params(random_state=seed).fit(X - 2).explain(ROWS - 2)
        ),
        exact.values,
    )


def test_a_residual_is_judged_against_its_own_row():
    torch = pytest.importorskip("torch")

    class Cubes(torch.nn.Module):
        def forward(self, X):
            return (X**3).sum(dim=1)

    # One node finds 3/4 of each cube, so it errs by a third of what it finds. That is
    # little beside the other rows' outputs.
    data = np.vstack([np.ones(4), 3 * X])
    explainer = IGExplainer(Cubes(), baseline=np.zeros(4), n_steps=1).fit(data)
    assert not explainer.stages_["exact"].all()
    with (
        pytest.warns(UserWarning, match=f"{LARGE} 40%"),
        pytest.warns(UserWarning, match="largest residual is 1. Raise n_steps"),
    ):
        explainer.explain(data[0])
