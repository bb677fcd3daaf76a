"""DFAXExplainer as a scikit-learn estimator."""

import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcig import DFAXExplainer
from tests.datasets import credit

KERNELS = ["gaussian", "sinne"]
FOLDS = KFold(3, shuffle=True, random_state=0)
EXPLAINERS = [
    DFAXExplainer(LogisticRegression()),
    DFAXExplainer(LogisticRegression(), kernel="sinne", n_estimators=20),
    DFAXExplainer(),
    DFAXExplainer(Ridge()),
    DFAXExplainer(Ridge(), kernel="sinne", n_estimators=20),
]
tiny_classes = pytest.mark.filterwarnings("ignore:Fewer than 10 training rows")


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True, as_frame=True)
    return X, y, GaussianNB().fit(X, y)


@tiny_classes
@parametrize_with_checks(EXPLAINERS)
def test_estimator_checks(estimator, check):
    check(estimator)


@tiny_classes
@pytest.mark.filterwarnings("ignore:All training rows are predicted as one class")
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("explainer", EXPLAINERS[:2], ids=KERNELS)
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_output_and_feature_name_checks(explainer, name):
    getattr(estimator_checks, name)("DFAXExplainer", clone(explainer))


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("in_pipeline", [True, False])
def test_search_rejects_a_bandwidth_that_memorises(fitted, in_pipeline):
    X, y = load_wine(return_X_y=True)
    model = LogisticRegression()
    model = model.fit(scale(X), y) if fitted else model
    before = pickle.dumps(model)
    explainer, name = DFAXExplainer(model), "bandwidth_quantile"
    if in_pipeline:
        explainer = make_pipeline(StandardScaler(), explainer)
        name = f"dfaxexplainer__{name}"
    search = GridSearchCV(explainer, {name: [1e-4, 0.3]}, cv=FOLDS, error_score="raise")
    search.fit(X if in_pipeline else scale(X), None if fitted else y)
    assert search.best_params_ == {name: 0.3}
    assert search.best_score_ > 0.2  # a random order scores 0
    assert pickle.dumps(model) == before


def test_scores_of_a_fixed_target_feed_a_downstream_model():
    X, y = load_breast_cancer(return_X_y=True)
    steps = DFAXExplainer(SVC(), target=1), LogisticRegression()
    through = cross_val_score(make_pipeline(StandardScaler(), *steps), X, y, cv=FOLDS)
    direct = cross_val_score(make_pipeline(StandardScaler(), SVC()), X, y, cv=FOLDS)
    assert through.mean() > direct.mean() - 0.03


def test_weights_are_routed_to_fit_and_score(wine):
    X, _, model = wine
    weights = np.random.default_rng(0).integers(1, 5, len(X))
    direct = DFAXExplainer(model).fit(X, sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        explainer = DFAXExplainer(model).set_fit_request(sample_weight=True)
        explainer = pickle.loads(pickle.dumps(explainer))
        routed = make_pipeline(clone(explainer).set_score_request(sample_weight=True))
        score = routed.fit(X, sample_weight=weights).score(X, sample_weight=weights)
    assert score == direct.score(X, sample_weight=weights) != direct.score(X)


@pytest.mark.parametrize("kernel", KERNELS)
def test_pickle_holds_no_private_class(kernel):
    X, y = credit()
    explainer = DFAXExplainer(kernel=kernel).fit(X, y)
    stored = pickle.dumps(explainer)
    words = {arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str)}
    assert {w for w in words if w.startswith(("skcig", "pandas"))} == {"skcig"}
    assert_array_equal(pickle.loads(stored).transform(X), explainer.transform(X))


@pytest.mark.parametrize("kernel", KERNELS)
def test_scores_do_not_depend_on_batch_or_workers(wine, kernel):
    X, _, model = wine
    explainer = DFAXExplainer(model, kernel=kernel).fit(X)
    expected = explainer.transform(X)
    assert_array_equal(clone(explainer).set_params(n_jobs=2).fit_transform(X), expected)
    fresh = pickle.loads(pickle.dumps(explainer))
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(fresh.transform, [X[i : i + 15] for i in range(0, len(X), 15)])
    assert_array_equal(np.vstack(list(parts)), expected)


def test_rows_can_go_to_other_processes(wine):
    X, _, model = wine
    explainer = DFAXExplainer(model, kernel="sinne").fit(X)
    expected = explainer.transform(X)
    with parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(explainer.transform(X), expected)


def test_verbose_shows_progress(wine, capsys):
    X, _, model = wine
    DFAXExplainer(model, verbose=True).fit_transform(X)
    assert "178/178" in capsys.readouterr().err


@pytest.mark.parametrize(
    "model",
    [GaussianNB(), SVC(), GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]})],
    ids=["probabilities", "margins", "search"],
)
def test_refitted_model_is_noticed(wine, model):
    X, y, _ = wine
    model = clone(model).fit(X, y)
    explainer = DFAXExplainer(model, target=0).fit(X)
    model.fit(X, 2 - y)
    for method in (explainer.transform, explainer.explain, explainer.partial_fit):
        with pytest.raises(ValueError, match="stale"):
            method(X)
    assert_allclose(explainer.fit_transform(X), clone(explainer).fit_transform(X))


def test_model_that_raises_leaves_the_explainer_usable(wine):
    X, _, model = wine
    explainer = DFAXExplainer(model).fit(X)
    expected = explainer.transform(X)
    for method in (explainer.transform, explainer.partial_fit):
        with pytest.raises(ValueError, match="alcohol"):
            method(X.assign(alcohol=np.nan))
    assert_array_equal(explainer.transform(X), expected)


def test_failed_fit_leaves_the_explainer_unfitted(wine):
    X, y, _ = wine
    explainer = DFAXExplainer().fit(X, y)
    with pytest.raises(ValueError, match="one class"):
        explainer.fit(X, pd.Series(1, y.index))
    with pytest.raises(NotFittedError):
        explainer.explain(X)
