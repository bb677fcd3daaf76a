"""Importances for scikit-learn's selectors, and explanations out of fold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, cross_val_explain

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 5)), rng.permutation(200) + 1000, list("abcde"))
y = 3 * X["b"] - 2 * X["d"] + rng.normal(size=200) / 2
EXPLAINERS = [CIGExplainer, IGExplainer, DFAXExplainer]


@pytest.mark.parametrize("kind", EXPLAINERS)
def test_importances_are_the_mean_absolute_attributions(kind):
    explainer = kind(LinearRegression())
    assert not hasattr(explainer, "feature_importances_")
    assert "feature_importances_" in dir(explainer.fit(X, y))
    assert "feature_importances_" not in vars(explainer)  # until it is read
    expected = np.abs(explainer.transform(X)).mean(axis=0)
    assert_allclose(explainer.feature_importances_, expected)
    assert explainer.fit(X, X["a"]).feature_importances_.argmax() == 0


@pytest.mark.parametrize("kind", EXPLAINERS)
def test_selectors_take_an_explainer_as_it_is(kind):
    explainer = kind(LogisticRegression())
    by_count = SelectFromModel(explainer, max_features=2, threshold=-np.inf)
    for selector in (by_count, RFE(explainer, n_features_to_select=2)):
        assert selector.fit(X, y > 0).get_feature_names_out().tolist() == ["b", "d"]


def test_importances_without_a_target_are_of_all_the_outputs():
    explainer = IGExplainer(LinearRegression()).fit(X, X[["a", "e"]])
    assert_allclose(explainer.feature_importances_[1:4], 0, atol=1e-12)
    assert explainer.feature_importances_[[0, 4]].min() > 0.3


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_each_row_is_explained_by_the_model_that_did_not_see_it(container):
    cv, model = KFold(4, shuffle=True, random_state=0), LinearRegression()
    explanation = cross_val_explain(IGExplainer(model), container(X), list(y), cv=cv)
    assert_allclose(explanation.outputs, cross_val_predict(model, X, y, cv=cv))
    train, test = next(cv.split(X))
    own = model.fit(X.iloc[train], y.iloc[train])
    expected = (X.iloc[test] - X.iloc[train].mean()) * own.coef_
    assert_allclose(explanation.values[test], expected)


def test_folds_keep_the_labels_and_take_groups_and_pipelines():
    pipeline = make_pipeline(StandardScaler(), CIGExplainer(LogisticRegression()))
    folds = {"cv": GroupKFold(3), "groups": np.arange(200) % 7}
    explanation = cross_val_explain(pipeline, X, y > 0, **folds)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    margins = cross_val_predict(model, X, y > 0, method="decision_function", **folds)
    assert_allclose(explanation.outputs, margins)
    assert explanation.data.index.equals(X.index)


def test_folds_need_an_unfitted_model_and_a_partition():
    with pytest.raises(ValueError, match=r"sklearn\.clone"):
        cross_val_explain(CIGExplainer(LinearRegression().fit(X, y)), X, y)
    with pytest.raises(ValueError, match="exactly one test fold"):
        cross_val_explain(CIGExplainer(LinearRegression()), X, y, cv=ShuffleSplit(3))
    with pytest.raises(TypeError, match="no explainer"):
        cross_val_explain(LinearRegression(), X, y)


def test_rows_out_of_fold_are_numbered_as_in_a_polars_frame():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(30, 2)))
    folds = KFold(3, shuffle=True, random_state=0)
    explanation = cross_val_explain(IGExplainer(Ridge()), rows, rows[:, 0], cv=folds)
    assert explanation.top(1)["row"].tolist() == list(range(30))


def test_a_frozen_model_inside_is_not_out_of_fold():
    rows = np.random.default_rng(0).normal(size=(60, 2))
    frozen = FrozenEstimator(LogisticRegression().fit(rows, rows[:, 0] > 0))
    explainer = IGExplainer(CalibratedClassifierCV(frozen, cv=2))
    with pytest.warns(UserWarning, match="estimator__estimator is frozen"):
        cross_val_explain(explainer, rows, rows[:, 0] > 0, cv=2)


def test_folds_whose_steps_make_other_features_are_not_joined():
    def through(*steps):
        nameless = FunctionTransformer(np.arcsinh)
        pipeline = make_pipeline(*steps, nameless, CIGExplainer(Ridge()))
        return cross_val_explain(pipeline, X, y)

    assert through(StandardScaler()).shape == X.shape
    with pytest.raises(ValueError, match="other features under the names"):
        through(SelectKBest(lambda X, y: X[0], k=1))
