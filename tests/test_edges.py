"""Extreme sizes and values, other containers, and other ways of running."""

import _thread
import signal
import threading
import time

import catboost
import joblib
import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, plot

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
y = X["a"] - X["b"] * X["c"]
TEXTS = [f"w{k % 5} w{k % 7 + 5}" for k in range(200)]


@pytest.mark.parametrize("explainer", [CIGExplainer, IGExplainer, DFAXExplainer])
@pytest.mark.parametrize(
    "data", [X, X.to_numpy(), sparse.csr_array(X.to_numpy()), TEXTS], ids=type
)
def test_no_rows_give_an_empty_explanation(explainer, data):
    steps = [TfidfVectorizer()] if data is TEXTS else []
    explainer = explainer(make_pipeline(*steps, LogisticRegression()))
    explainer.fit(data, np.arange(200) % 5 > 1 if steps else y > 0)
    explanation = explainer.explain(data[:0])
    assert explanation.shape == (0, len(explainer.get_feature_names_out()))
    assert (
        len(explanation.targets)
        == len(explanation.top(2))
        == len(explanation.to_frame())
        == 0
    )
    assert "0 rows" in repr(explanation) and "0 rows" in explanation._repr_html_()


@pytest.mark.parametrize("make", [xgboost.DMatrix, catboost.Pool, lightgbm.Dataset])
def test_a_boosters_own_container_is_named(make):
    with pytest.raises(TypeError, match=f"X is a {make.__name__}"):
        CIGExplainer(Ridge().fit(X, y)).fit(make(X))


def test_a_huge_value_is_explained_or_refused_by_the_name_of_its_column():
    data = X.copy()
    data.loc[7, "b"] = 1e300
    with pytest.raises(ValueError, match=r"row 7.*'b' holds 1e\+300.*limit"):
        CIGExplainer(Ridge().fit(X, y)).fit(data)
    trees = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(X, y)
    explanation = CIGExplainer(trees, n_baselines=8).fit(data).explain(data[5:9])
    assert_allclose(explanation.residuals, 0, atol=1e-12)


def test_too_many_draws_are_refused():
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        DFAXExplainer(kernel="sinne", n_estimators=10**8).fit(X, y > 0)


def test_an_affine_step_on_many_terms_is_read_without_dense_rows():
    class Counting(TruncatedSVD):
        def transform(self, X):
            cells.append(X.nnz)
            return super().transform(X)

    cells, data = (
        [],
        sparse.random_array((300, 15_000), density=1e-3, format="csr", rng=0),
    )
    model = make_pipeline(Counting(10, random_state=0), Ridge()).fit(
        data, rng.normal(size=300)
    )
    explainer = IGExplainer(model, baseline="zeros").fit(data)
    assert explainer.engine_ == "linear" and sum(cells) < 0.1 * 15_000**2
    expected = data[:2].toarray() * (model[-1].coef_ @ model[0].components_)
    assert_allclose(explainer.transform(data[:2]).toarray(), expected, atol=1e-12)


def test_a_font_without_a_minus_sign_gets_a_hyphen():
    explanation = IGExplainer(Ridge().fit(X, y)).fit(X).explain(-X.abs())
    with plt.rc_context({"axes.unicode_minus": False}):
        ax = plot.waterfall(explanation[0])
        ax.figure.canvas.draw()
        text = " ".join(t.get_text() for t in ax.figure.findobj(plt.Text))
    assert "-" in text and "−" not in text


def test_the_message_about_a_date_is_whole():
    explainer = IGExplainer(lambda X: X["a"]).fit(
        X.assign(day=pd.Timestamp("2020-01-01"))
    )
    with pytest.raises(ValueError, match=r"01/02/2020.*\.$") as caught:
        explainer.explain(X[:1].assign(day="01/02/2020"))
    assert "might want" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend():
    explainer = CIGExplainer(Ridge(), n_jobs=2).fit(X, y)
    with joblib.parallel_config(backend="multiprocessing"):
        values = explainer.transform(X)
    assert_allclose(values, explainer.set_params(n_jobs=1).transform(X))


def test_scikit_learns_settings_reach_the_threads():
    seen = set()

    def model(X):
        seen.add(sklearn.get_config()["working_memory"])
        return X["a"]

    with sklearn.config_context(working_memory=7):
        IGExplainer(model, n_jobs=2).fit(X).transform(X)
    assert seen == {7}


def test_the_threads_stop_when_the_caller_is_interrupted():
    calls, stopped = [], threading.Event()

    def model(X):
        if threading.current_thread() is not threading.main_thread():
            calls.append(len(X))
            if len(calls) == 3:
                _thread.interrupt_main()
            if len(calls) >= 3:
                stopped.wait()
        return np.sin(X).prod(axis=1)

    data = rng.normal(size=(1500, 8))
    explainer = CIGExplainer(model, n_jobs=2).fit(data)
    # A background job starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        explainer.transform(data)
    stopped.set()
    time.sleep(0.5)  # a chance to run on, which would make hundreds of calls
    assert len(calls) < 12
